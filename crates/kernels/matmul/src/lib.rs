//! Matrix multiplication CPU kernels for tremula.
