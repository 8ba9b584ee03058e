//! What tremula's CPU kernels share: the vector vocabulary and the task contract.
