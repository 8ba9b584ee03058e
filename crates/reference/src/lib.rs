//! Slow, obvious definitions that tremula is tested against.
//!
//! Casts are defined by [`Scalar`](tremula_types::Scalar).
#![forbid(unsafe_code)]

pub mod conv;
mod elementwise;
mod interpreter;
mod reduction;

pub use elementwise::{
    binary, binary_exact, decode_quarter, encode_quarter, formula, ternary, unary, unary_exact,
};
pub use interpreter::Interpreter;
pub use reduction::{reduce, reduce_axes};
