//! Neural network layers, written on the graph's primitives so that every device has them.
//!
//! Each layer appends its steps to a program and returns a new tensor. Half and bfloat16 data is
//! computed in float and rounded once. Gathers, scatters, `arg_max`, `arg_min`, `top_k` and running
//! sums are primitives, so they are methods of [`Graph`](tremula_graph::Graph).
//!
//! ```
//! use tremula_graph::{ElementType, Graph, Sequence};
//! use tremula_layers::{Activation, PoolDim, Pooling, pool, softmax};
//!
//! let graph = Graph::default();
//! let mut program = Sequence::new();
//! let image = graph.variable(ElementType::Float, &[1, 10, 8, 8], "image")?;
//! let active = Activation::HardSwish.apply(&graph, &mut program, &image)?;
//! let pooled = pool(&graph, &mut program, &active, Pooling::Max, &[PoolDim::new(2); 2])?;
//! let classes = softmax(&graph, &mut program, &pooled, 1)?;
//! assert_eq!(classes.shape(), [1, 10, 4, 4]);
//! # Ok::<(), tremula_graph::Error>(())
//! ```
#![forbid(unsafe_code)]

mod activation;
mod attention;
mod dynamic;
mod einsum;
mod matmul;
mod norm;
mod pad;
mod pool;
mod precision;
mod resize;
mod softmax;

pub use activation::Activation;
pub use attention::attention;
pub use dynamic::{dynamic_slice, dynamic_update, iota};
pub use einsum::einsum;
pub use matmul::batched_matmul;
pub use norm::{
    Affine, Moments, batch_norm, group_norm, instance_norm, layer_norm, mean, moments, rms_norm,
};
pub use pad::{PadMode, pad};
pub use pool::{PoolDim, Pooling, pool};
pub use precision::{lowest, widened, working_type};
pub use resize::{Coordinates, Interpolation, ResizeDim, Rounding, resize};
pub use softmax::{log_softmax, softmax};
