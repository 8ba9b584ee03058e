//! Convolution on the CPU.
//!
//! [`plan`] takes a [`Convolution`] apart into dense pieces, one for each phase of an input
//! dilation. A piece with no window to speak of is a matmul. Any other gets the cheapest
//! [`Method`] under a cost model. Methods widen cache-sized boxes of the input into scratch,
//! so they take any type and strides, and none unfolds an image. Floats whose channels are adjacent,
//! as they are inside a network, are read and written in place where that pays.

mod blocked;
mod channelwise;
mod cost;
mod index;
mod lattice;
mod pieces;
mod planner;
mod problem;
mod sliding;
mod sparse;
mod stage;
mod winograd;

pub use planner::{plan, plan_sparse_matmul};
pub use problem::{Convolution, Method};
