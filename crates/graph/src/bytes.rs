//! Shared, read-only data.

use std::fmt;
use std::hash::Hash;
use std::ops::{Deref, Range};
use std::sync::{Arc, OnceLock};

use bytemuck::NoUninit;

use crate::{Error, Result, ensure};

/// Read-only bytes that graphs and engines share without copying.
#[derive(Clone)]
pub struct Bytes {
    owner: Arc<Owner>,
    range: Range<usize>,
}

enum Owner {
    Held(Box<dyn AsRef<[u8]> + Send + Sync>),
    OnDemand {
        kept: OnceLock<Bytes>,
        fetch: Box<dyn Fn() -> Result<Bytes> + Send + Sync>,
    },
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
            owner: Arc::new(Owner::Held(Box::new(owner))),
            range,
        }
    }

    /// The `len` bytes that `fetch` gives, each time the same and aligned for every element type.
    ///
    /// A device that only packs them lets go of what it fetched, so the weights are not in memory
    /// twice. Any other use keeps them. Dereferencing panics if it has to fetch and cannot;
    /// [`keep`](Self::keep) gives the error instead.
    pub fn on_demand(len: usize, fetch: impl Fn() -> Result<Self> + Send + Sync + 'static) -> Self {
        let (kept, fetch) = (OnceLock::new(), Box::new(fetch));
        Self {
            owner: Arc::new(Owner::OnDemand { kept, fetch }),
            range: 0..len,
        }
    }

    /// The number of bytes.
    pub fn len(&self) -> usize {
        self.range.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.range.is_empty()
    }

    /// A value that is the same for clones, and differs for all other bytes alive at the same time.
    pub fn identity(&self) -> impl Hash + use<> {
        (Arc::as_ptr(&self.owner).addr(), self.range.clone())
    }

    /// The bytes, unless they would have to be fetched.
    pub fn resident(&self) -> Option<&[u8]> {
        let all = match &*self.owner {
            Owner::Held(owner) => (**owner).as_ref(),
            Owner::OnDemand { kept, .. } => kept.get()?,
        };
        Some(&all[self.range.clone()])
    }

    /// The bytes, which stay in memory from now on.
    pub fn keep(&self) -> Result<&[u8]> {
        if let Owner::OnDemand { kept, fetch } = &*self.owner
            && kept.get().is_none()
        {
            // A thread that got there first has the same bytes.
            kept.set(fetch()?).ok();
        }
        Ok(self.resident().unwrap_or_default())
    }

    /// The same bytes, in memory at least until the result is dropped.
    pub fn for_now(&self) -> Result<Self> {
        match &*self.owner {
            Owner::OnDemand { kept, fetch } if kept.get().is_none() => {
                fetch()?.slice(self.range.clone())
            }
            _ => Ok(self.clone()),
        }
    }

    pub(crate) fn is_aligned_to(&self, size: usize) -> bool {
        let start = self.resident().map(|bytes| bytes.as_ptr().addr());
        start.unwrap_or(self.range.start).is_multiple_of(size)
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
            range.start <= range.end && range.end <= self.len(),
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
        self.keep().unwrap_or_else(|error| panic!("{error}"))
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.len())
    }
}
