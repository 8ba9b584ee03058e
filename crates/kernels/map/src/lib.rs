//! Element-wise CPU kernels for tremula.
