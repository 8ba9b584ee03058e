//! Kernels that move elements about: strided copies and transposes, gather, scatter, sort and
//! scan.
//!
//! Each operation is a plain description whose `plan` method gives a
//! [`Routine`](tremula_kernel::Routine). [`BlockCopy`] and [`nest`] serve other kernel crates too.

mod copy;
mod indexed;
mod lines;
pub mod nest;
mod number;
mod scan;
mod sort;

pub use copy::{BlockCopy, StridedCopy};
pub use indexed::{Index, Indexing};
pub use scan::Scan;
pub use sort::Sort;

/// The routine of an operation with no elements.
fn nothing(operation: &str) -> tremula_kernel::Routine {
    tremula_kernel::Routine {
        description: format!("{operation} of nothing"),
        ..Default::default()
    }
}
