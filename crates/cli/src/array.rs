//! Arrays on the host, in the format that a device takes and gives.

use std::fmt;

use anyhow::Result;
use tremula::{ElementType, QuarterMetadata, Scalar};

/// How values are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encoding {
    pub ty: ElementType,
    /// It matters only for quarter.
    metadata: QuarterMetadata,
}

impl Encoding {
    pub fn new(ty: ElementType, metadata: QuarterMetadata) -> Self {
        Self {
            ty,
            metadata: if ty == ElementType::Quarter {
                metadata
            } else {
                QuarterMetadata::default()
            },
        }
    }

    /// The value that `value` is stored as.
    pub fn round(self, value: impl Into<Scalar>) -> Scalar {
        let mut bytes = [0; size_of::<u64>()];
        self.write(value.into(), &mut bytes);
        self.read(&bytes)
    }

    fn read(self, bytes: &[u8]) -> Scalar {
        match self.ty {
            ElementType::Quarter => self.metadata.minifloat().decode(bytes[0].into()).into(),
            ty => Scalar::read(ty, bytes),
        }
    }

    fn write(self, value: Scalar, bytes: &mut [u8]) {
        match self.ty {
            ElementType::Quarter => {
                bytes[0] = self.metadata.minifloat().encode(value.to_f64()) as u8
            }
            ty => value.write(ty, bytes),
        }
    }
}

impl From<ElementType> for Encoding {
    fn from(ty: ElementType) -> Self {
        Self::new(ty, QuarterMetadata::default())
    }
}

/// A row-major array.
pub struct Array {
    pub encoding: Encoding,
    pub shape: Vec<usize>,
    /// Words, so that every type is aligned.
    storage: Vec<u64>,
}

impl Array {
    pub fn zeros(encoding: impl Into<Encoding>, shape: &[usize]) -> Result<Self> {
        let encoding = encoding.into();
        let bytes = tremula::limits::element_count(shape)? * encoding.ty.size();
        ensure_memory(bytes, &format!("an array of {}{shape:?}", encoding.ty))?;
        Ok(Self {
            encoding,
            shape: shape.to_vec(),
            storage: vec![0; bytes.div_ceil(size_of::<u64>())],
        })
    }

    /// `value` gets each position in turn.
    pub fn from_fn<T: Into<Scalar>>(
        encoding: impl Into<Encoding>,
        shape: &[usize],
        mut value: impl FnMut(usize) -> T,
    ) -> Result<Self> {
        let mut array = Self::zeros(encoding, shape)?;
        let encoding = array.encoding;
        for (position, bytes) in array
            .bytes_mut()
            .chunks_exact_mut(encoding.ty.size())
            .enumerate()
        {
            encoding.write(value(position).into(), bytes);
        }
        Ok(array)
    }

    pub fn converted(&self, encoding: impl Into<Encoding>) -> Result<Self> {
        let (bytes, size) = (self.bytes(), self.encoding.ty.size());
        Self::from_fn(encoding, &self.shape, |position| {
            self.encoding.read(&bytes[position * size..])
        })
    }

    pub fn scalars(&self) -> impl Iterator<Item = Scalar> {
        self.bytes()
            .chunks_exact(self.encoding.ty.size())
            .map(|bytes| self.encoding.read(bytes))
    }

    pub fn values(&self) -> Vec<f64> {
        self.scalars().map(Scalar::to_f64).collect()
    }

    pub fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.storage)[..self.byte_count()]
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        let count = self.byte_count();
        &mut bytemuck::cast_slice_mut(&mut self.storage)[..count]
    }

    fn byte_count(&self) -> usize {
        self.shape.iter().product::<usize>() * self.encoding.ty.size()
    }
}

impl AsRef<[u8]> for Array {
    fn as_ref(&self) -> &[u8] {
        self.bytes()
    }
}

impl fmt::Display for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.encoding.ty, self.shape)
    }
}

/// Refuses work that needs more of the host's memory than is free.
pub fn ensure_memory(bytes: usize, purpose: &str) -> Result<()> {
    Ok(tremula::check_memory(bytes).map_err(|error| error.context(purpose))?)
}
