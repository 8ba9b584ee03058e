//! The words that graphs and kernels share: element types, exact scalar conversions, formulas
//! and convolution windows.
#![forbid(unsafe_code)]

mod element;
mod formula;
mod indexing;
mod minifloat;
mod ops;
mod random;
mod scalar;
mod window;

pub use element::{Element, ElementType};
pub use formula::{Formula, Node, NodeId, Term};
pub use half::{bf16, f16};
pub use indexing::{ScatterOp, SortOrder};
pub use minifloat::{Minifloat, QuarterFormat, QuarterMetadata, Specials};
pub use ops::{BinaryOp, ReduceOp, TernaryOp, UnaryOp};
pub use random::Distribution;
pub use scalar::Scalar;
pub use window::Window;
