//! Guarded buffers and a timer, for the tests and benchmarks of the kernel crates.

mod array;
mod guarded;
mod timer;

pub use array::{Array, indices, random_input_layout, random_layout, random_shape};
pub use guarded::{Guarded, run_guarded};
pub use timer::{huge_pages, time};
