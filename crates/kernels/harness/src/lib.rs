//! Guarded buffers and a timer, for the tests and benchmarks of the kernel crates.

mod guarded;
mod timer;

pub use guarded::{Guarded, run_guarded};
pub use timer::{huge_pages, time};
