//! Matrix multiplication on the CPU.
//!
//! [`plan`] puts a [`Matmul`] in its simplest form, and weighs each [`Method`] on the product and
//! on its transpose. The winner's work is cut into jobs by rows and columns, and into slices of the
//! depth when the output is too small to share. Only the slices affect a result's bits, so they
//! never depend on the number of threads.
//!
//! [`Finisher`] applies an epilogue to blocks of sums, for convolutions too.

mod finish;
mod grid;
mod matrix;
mod methods;
mod planner;
mod prepack;
mod problem;
mod shape;
mod slices;
mod widen;

pub use finish::{Block, Blocks, Finisher, Sums};
pub use matrix::{Matrix, offset};
pub use planner::plan;
pub use problem::{Matmul, Method};
pub use widen::{Copier, Panels};
