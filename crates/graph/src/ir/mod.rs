//! What a graph and its programs record, for devices to compile. Users do not need this module.

mod definition;
mod op;

pub use definition::{
    Definition, HandleId, HostAccess, InitialValue, Role, Stream, Variable, VariableId,
};
pub use op::{
    Access, Addressing, Gather, If, Map, Op, Random, Reduce, Scan, Scatter, Sort, Step, Switch,
    While,
};

pub use crate::error::catch_panic;
pub use crate::mapping::{Placement, linear_intervals};
pub use crate::tensor::Strided;
pub use crate::tensor::region::{Axis, Region};
pub use crate::vertex::{Field, FieldData};
