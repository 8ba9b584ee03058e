//! Matmul against its definition.

mod check;
mod numbers;
mod paired;
#[cfg(target_arch = "x86_64")]
mod plans;
mod random;
