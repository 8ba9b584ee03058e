//! The library calls, which check their arguments and record primitives.

mod indexing;
mod map;
mod random;
mod reduce;
mod scaled_add;
mod sort;

pub use random::Seed;
pub use reduce::Reduction;
pub use scaled_add::Scale;
