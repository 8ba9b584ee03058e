//! Tensors, programs and operations for tremula.
