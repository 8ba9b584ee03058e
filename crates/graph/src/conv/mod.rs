//! Convolutions and matrix multiplications: their parameters, and the calls that record them.
//!
//! A matmul and both gradients of a convolution are convolutions too, so a device implements one
//! primitive, [`Convolution`].

mod builder;
mod calls;
mod canonical;
mod dim;
mod json;
mod matmul;
mod multi;
mod params;
mod recorded;
mod task;

pub use builder::ConvParamsBuilder;
pub use canonical::{CanonicalDim, Span};
pub use dim::{ConvDim, InputTransform, OutputTransform};
pub use json::ConvDescription;
pub use matmul::MatMulParams;
pub use params::ConvParams;
pub use recorded::{CanonicalConvolution, ConvOperand, ConvRole, Convolution};
pub use task::{ConvTask, Direction};
