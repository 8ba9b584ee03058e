//! Matmul against its definition.

mod check;
mod numbers;
mod paired;
mod plans;
mod random;
