//! Shared, read-only data.

use std::fmt;
use std::ops::{Deref, Range};
use std::sync::Arc;

use bytemuck::NoUninit;

use crate::{Error, Result, ensure};

/// Read-only bytes that graphs and engines share without copying: a vector, or part of a mapped
/// file.
#[derive(Clone)]
pub struct Bytes {
    owner: Arc<dyn AsRef<[u8]> + Send + Sync>,
    range: Range<usize>,
}

struct Elements<T>(Vec<T>);

impl<T: NoUninit> AsRef<[u8]> for Elements<T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

impl Bytes {
    /// All the bytes of `owner`, which must give the same slice whenever it is asked.
    pub fn new(owner: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        let range = 0..owner.as_ref().len();
        Self {
            owner: Arc::new(owner),
            range,
        }
    }

    /// A copy of `bytes` that is aligned for every element type.
    pub fn copy_of(bytes: &[u8]) -> Result<Self> {
        let mut words = Vec::<u64>::new();
        let count = bytes.len().div_ceil(size_of::<u64>());
        words.try_reserve_exact(count).map_err(|_| {
            Error::out_of_memory(format_args!(
                "there is no memory for {} bytes of data",
                bytes.len()
            ))
        })?;
        words.resize(count, 0);
        bytemuck::cast_slice_mut(&mut words)[..bytes.len()].copy_from_slice(bytes);
        Self::from(words).slice(0..bytes.len())
    }

    /// A part of these bytes, which keeps the whole alive.
    pub fn slice(&self, range: Range<usize>) -> Result<Self> {
        ensure!(
            self.get(range.clone()).is_some(),
            "bytes {range:?} lie outside the {} there are",
            self.len()
        );
        let start = self.range.start;
        Ok(Self {
            owner: self.owner.clone(),
            range: start + range.start..start + range.end,
        })
    }
}

impl<T: NoUninit + Send + Sync> From<Vec<T>> for Bytes {
    fn from(elements: Vec<T>) -> Self {
        Self::new(Elements(elements))
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &(*self.owner).as_ref()[self.range.clone()]
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.len())
    }
}
