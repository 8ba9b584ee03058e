//! Copy, gather, scatter, sort and scan CPU kernels for tremula.
