//! Element-wise kernels: a [`Formula`](tremula_types::Formula) becomes one vector loop.
//!
//! `lower` translates the formula to the language of `lane`, in which `maths` defines each vector
//! function once. `x86` turns that program into machine code; where it cannot, `interpreter` runs
//! it, with the same results. Three layers apply a program to memory, each on the one before:
//!
//! - [`BlockKernel`], for rows that are contiguous or a single value;
//! - [`StridedBlock`], for two dimensions with any strides;
//! - [`map`], for any number of dimensions, cut into tasks.

mod block;
mod interpreter;
mod lane;
mod lower;
mod maths;
mod routine;
mod strided;
mod table;
#[cfg_attr(not(all(target_arch = "x86_64", unix)), path = "x86/absent.rs")]
mod x86;

pub use block::{Along, BlockKernel, Rows};
pub use routine::map;
pub use strided::StridedBlock;
