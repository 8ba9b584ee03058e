//! Tensors on the host: a session's inputs and outputs, and a model's weights.

use std::fmt;

use tremula_graph::{Bytes, Error, Result, ensure, limits};
use tremula_types::{Element, Scalar};

use crate::DataType;

/// A borrowed row-major array.
#[derive(Clone, Copy, Debug)]
pub struct ArrayView<'a> {
    /// The type of the elements.
    pub data_type: DataType,
    /// The size of each dimension.
    pub shape: &'a [usize],
    /// The elements, aligned for their type. Bools must be 0 or 1.
    pub bytes: &'a [u8],
}

impl<'a> ArrayView<'a> {
    /// A view of `elements` with the given shape.
    pub fn new<T: Element>(shape: &'a [usize], elements: &'a [T]) -> Self {
        Self {
            data_type: T::TYPE.into(),
            shape,
            bytes: bytemuck::cast_slice(elements),
        }
    }
}

/// A row-major array that is cheap to clone.
#[derive(Clone, Debug)]
pub struct Array {
    pub(crate) data_type: DataType,
    pub(crate) shape: Vec<usize>,
    pub(crate) bytes: Bytes,
}

impl Array {
    pub(crate) fn new(data_type: DataType, shape: &[usize], bytes: Bytes) -> Result<Self> {
        let expected = limits::element_count(shape)? * data_type.element_type().size();
        ensure!(
            bytes.len() == expected,
            "{data_type}{shape:?} takes {expected} bytes, but there are {}",
            bytes.len()
        );
        Ok(Self {
            data_type,
            shape: shape.to_vec(),
            bytes,
        })
    }

    pub(crate) fn from_vec<T: Element>(shape: &[usize], elements: Vec<T>) -> Result<Self> {
        Self::new(T::TYPE.into(), shape, elements.into())
    }

    /// The type of the elements.
    pub fn data_type(&self) -> DataType {
        self.data_type
    }

    /// The size of each dimension.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The array as another run's input, or as plain bytes.
    pub fn view(&self) -> ArrayView<'_> {
        ArrayView {
            data_type: self.data_type,
            shape: &self.shape,
            bytes: &self.bytes,
        }
    }

    /// The elements, which must be of type `T`.
    pub fn elements<T: Element>(&self) -> Result<&[T]> {
        ensure!(
            self.data_type == T::TYPE.into(),
            "{self} does not hold {}",
            DataType::from(T::TYPE)
        );
        if self.bytes.is_empty() {
            return Ok(&[]);
        }
        bytemuck::checked::try_cast_slice(&self.bytes).map_err(Error::invalid)
    }

    pub(crate) fn scalars(&self) -> impl ExactSizeIterator<Item = Scalar> {
        let ty = self.data_type.element_type();
        let format = self
            .data_type
            .metadata()
            .map(|metadata| metadata.minifloat());
        self.bytes
            .chunks_exact(ty.size())
            .map(move |bytes| match format {
                Some(format) => Scalar::Float(format.decode(bytes[0].into())),
                None => Scalar::read(ty, bytes),
            })
    }

    pub(crate) fn floats(&self) -> Vec<f64> {
        self.scalars().map(Scalar::to_f64).collect()
    }

    /// The elements as whole numbers, truncated and saturated.
    pub(crate) fn ints(&self) -> Vec<i64> {
        let int = |scalar| match scalar {
            Scalar::Int(value) => value.min(i64::MAX.into()) as i64,
            _ => scalar.to_f64() as i64,
        };
        self.scalars().map(int).collect()
    }
}

/// Prints the type and shape, as in `float[2, 3]`.
impl fmt::Display for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.data_type, self.shape)
    }
}
