//! Matmul against its definition.

mod check;
mod numbers;
mod plans;
mod random;
