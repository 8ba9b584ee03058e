//! Convolution on the CPU.
//!
//! [`plan`] takes a [`Convolution`] apart into dense pieces, one for each phase of an input
//! dilation. A piece with no window to speak of is a matmul. Any other gets the cheapest
//! [`Method`] under a cost model. Every method widens cache-sized boxes of the input into scratch,
//! so none depends on an operand's type or strides, and none unfolds an image.

mod blocked;
mod cost;
mod index;
mod pieces;
mod planner;
mod problem;
mod stage;
mod winograd;

pub use planner::plan;
pub use problem::{Convolution, Method};
