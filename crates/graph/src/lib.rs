//! Tensors, programs and operations: what to compute, apart from any device.
//!
//! ```
//! use tremula_graph::{ElementType, Graph, ReduceOp, Sequence};
//!
//! let graph = Graph::default();
//! let mut program = Sequence::new();
//! let x = graph.variable(ElementType::Float, &[4, 3], "x")?;
//! let bias = graph.constant(&[3], &[1.0f32, 2.0, 3.0], "bias")?;
//! let y = graph.map(&mut program, (2.0 * &x + &bias).relu())?;
//! let sums = graph.reduce(&mut program, &y.transpose()?, &[1], ReduceOp::Add)?;
//! assert_eq!(sums.shape(), [3]);
//! # Ok::<(), tremula_graph::Error>(())
//! ```
#![forbid(unsafe_code)]

mod bytes;
pub mod conv;
mod error;
pub mod expr;
mod graph;
mod host;
pub mod ir;
pub mod limits;
mod mapping;
mod ops;
pub mod options;
mod program;
mod target;
mod tensor;
mod vertex;

pub use bytes::Bytes;
pub use error::{Error, ErrorKind, Result};
pub use expr::Expr;
pub use graph::Graph;
pub use host::{HostRead, HostWrite, InputStream, OutputStream};
pub use ops::{Reduction, Scale, Seed};
pub use program::{Function, Sequence};
pub use target::Target;
pub use tensor::{Tensor, broadcast_shapes};
pub use tremula_types::{
    BinaryOp, Distribution, Element, ElementType, QuarterFormat, QuarterMetadata, ReduceOp, Scalar,
    ScatterOp, SortOrder, TernaryOp, UnaryOp, bf16, f16,
};
pub use vertex::{Codelet, ComputeSet, Fields, Vertex};
