//! Convolutions and matrix multiplications: their parameters, and the calls that record them.
//!
//! A matmul and both gradients of a convolution are convolutions too, so a device implements one
//! primitive, [`Convolution`].

mod builder;
mod canonical;
mod dim;
mod json;
mod params;
mod recorded;

pub use builder::ConvParamsBuilder;
pub use canonical::{CanonicalDim, Span};
pub use dim::{ConvDim, InputTransform, OutputTransform};
pub use json::ConvDescription;
pub use params::ConvParams;
pub use recorded::{CanonicalConvolution, ConvOperand, ConvRole, Convolution};
