//! Convolution CPU kernels for tremula.
