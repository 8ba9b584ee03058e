//! Random number CPU kernels for tremula.
