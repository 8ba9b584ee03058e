//! What a model declares about its inputs and outputs.

use std::fmt;

use tremula_graph::{Error, Result};

use super::proto;
use crate::DataType;

/// The name, type and shape of a model's input or output.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ValueInfo {
    /// The name in the model.
    pub name: String,
    /// The type of the elements. Only an output can lack one.
    pub data_type: Option<DataType>,
    /// The dimensions, if the model gives even their number.
    pub shape: Option<Vec<Dim>>,
}

/// One dimension of a model's input or output.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dim {
    /// A size that the model fixes.
    Fixed(usize),
    /// A size that each run may choose, known by a name such as `batch`.
    Named(String),
    /// A size that each run may choose, with no name.
    Unknown,
}

impl ValueInfo {
    pub(super) fn read(info: &proto::ValueInfo) -> Result<Self> {
        let tensor =
            match &info.ty {
                Some(ty) => Some(ty.tensor.as_ref().ok_or_else(|| {
                    Error::unsupported("inputs and outputs that are not tensors")
                })?),
                None => None,
            };
        let code = tensor
            .map(|tensor| tensor.data_type.into())
            .filter(|&code| code != 0);
        let shape = tensor.and_then(|tensor| tensor.shape.as_ref());
        Ok(Self {
            name: info.name.clone(),
            data_type: code.map(DataType::from_code).transpose()?,
            shape: shape.map(|shape| shape.dims.iter().map(Dim::read).collect()),
        })
    }

    /// The shape with each named dimension at the size that `size_of` gives it.
    pub fn bound_shape(&self, size_of: impl Fn(&str) -> Option<usize>) -> Result<Vec<usize>> {
        let unbound = |what: fmt::Arguments| {
            Error::invalid(format_args!("{what} of {self} is not bound to a size"))
        };
        let dims = self
            .shape
            .as_ref()
            .ok_or_else(|| unbound(format_args!("the shape")))?;
        let size = |(index, dim): (usize, &Dim)| match dim {
            Dim::Fixed(size) => Ok(*size),
            Dim::Named(name) => {
                size_of(name).ok_or_else(|| unbound(format_args!("dimension {name:?}")))
            }
            Dim::Unknown => Err(unbound(format_args!("dimension {index}"))),
        };
        dims.iter().enumerate().map(size).collect()
    }

    /// Whether an array of this shape may be given. As in ONNX Runtime, a name binds nothing:
    /// exporters reuse one name for sizes that differ.
    pub fn admits(&self, shape: &[usize]) -> bool {
        let admits =
            |(dim, size): (&Dim, &usize)| !matches!(dim, Dim::Fixed(fixed) if fixed != size);
        self.shape
            .as_ref()
            .is_none_or(|dims| dims.len() == shape.len() && dims.iter().zip(shape).all(admits))
    }
}

impl Dim {
    fn read(dim: &proto::Dim) -> Self {
        match dim.size.and_then(|size| size.try_into().ok()) {
            Some(size) => Self::Fixed(size),
            None if dim.name.is_empty() => Self::Unknown,
            None => Self::Named(dim.name.clone()),
        }
    }
}

/// Prints as in `"x": float[batch, 3]`.
impl fmt::Display for ValueInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.name)?;
        if let Some(data_type) = self.data_type {
            write!(f, ": {data_type}")?;
        }
        if let Some(dims) = &self.shape {
            write!(
                f,
                "[{}]",
                dims.iter()
                    .map(Dim::to_string)
                    .collect::<Vec<_>>()
                    .join(", ")
            )?;
        }
        Ok(())
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => size.fmt(f),
            Self::Named(name) => name.escape_debug().fmt(f),
            Self::Unknown => f.pad("?"),
        }
    }
}
