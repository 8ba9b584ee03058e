//! Reduction CPU kernels for tremula.
