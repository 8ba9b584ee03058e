//! Memory for results, aligned to cache lines.
//!
//! The first write to fresh memory costs more than most kernels do, so the memory of a large result
//! that the caller has let go is kept for the next one.

use std::collections::VecDeque;

use std::sync::Mutex;

use memmap2::MmapMut;
use pyo3::prelude::*;
use tremula::{Error, check_memory};

use crate::error::Result;
use crate::lock;

/// Below this size, stores that straddle cache lines cost less than a block does.
pub const SMALLEST_BLOCK: usize = 8 << 10;
/// Below this size the C allocator reuses memory well by itself.
const SMALLEST_MAPPING: usize = 64 << 10;
const MAX_IDLE_BYTES: usize = 1 << 30;
const MAX_IDLE_MAPPINGS: usize = 256;
const CACHE_LINE: usize = 64;
const HUGE_PAGE: usize = 2 << 20;

/// It is locked only with the GIL held, so a fork never finds it locked.
static POOL: Mutex<Pool> = Mutex::new(Pool {
    idle: VecDeque::new(),
    idle_bytes: 0,
});

struct Pool {
    /// Oldest first.
    idle: VecDeque<Mapping>,
    idle_bytes: usize,
}

struct Mapping {
    pages: MmapMut,
    /// The most that a result has used.
    used: usize,
}

impl Mapping {
    fn new(size: usize) -> std::io::Result<Self> {
        // The system aligns a mapping of whole huge pages. What is not touched costs nothing.
        let unit = if size < HUGE_PAGE / 2 {
            SMALLEST_MAPPING
        } else {
            HUGE_PAGE
        };
        let pages = MmapMut::map_anon(size.next_multiple_of(unit))?;
        // A last huge page would be mostly waste unless it is nearly full. This is only a hint.
        #[cfg(target_os = "linux")]
        pages
            .advise_range(
                memmap2::Advice::HugePage,
                0,
                (size + HUGE_PAGE / 4) / HUGE_PAGE * HUGE_PAGE,
            )
            .ok();
        Ok(Self { pages, used: size })
    }
}

impl Pool {
    fn take(&mut self, size: usize) -> Result<Mapping> {
        // The newest that fits is the likeliest to be in cache.
        let fits = |idle: &Mapping| size <= idle.pages.len() && idle.used <= size + size / 2;
        if let Some(mut mapping) = self
            .idle
            .iter()
            .rposition(fits)
            .and_then(|place| self.idle.remove(place))
        {
            self.idle_bytes -= mapping.used;
            mapping.used = mapping.used.max(size);
            return Ok(mapping);
        }
        // Results that grow from run to run would otherwise leave every smaller size behind.
        let is_outgrown = |idle: &Mapping| (size / 2..size).contains(&idle.used);
        self.idle.retain(|idle| !is_outgrown(idle));
        self.idle_bytes = self.idle.iter().map(|idle| idle.used).sum();
        let map = || {
            check_memory(size)
                .ok()
                .and_then(|()| Mapping::new(size).ok())
        };
        let mapping = map().or_else(|| {
            (self.idle, self.idle_bytes) = Default::default();
            map()
        });
        Ok(mapping.ok_or_else(|| {
            Error::out_of_memory(format_args!(
                "there is no memory for a result of {size} bytes"
            ))
        })?)
    }

    fn put(&mut self, mapping: Mapping) {
        self.idle_bytes += mapping.used;
        self.idle.push_back(mapping);
        while self.idle.len() > MAX_IDLE_MAPPINGS || self.idle_bytes > MAX_IDLE_BYTES {
            self.idle_bytes -= self.idle.pop_front().map_or(0, |oldest| oldest.used);
        }
    }
}

/// The owner of a result's memory, which NumPy keeps alive as the array's base.
#[pyclass(frozen, module = "tremula._native")]
pub struct Block {
    _heap: Vec<u8>,
    mapping: Option<Mapping>,
}

impl Block {
    /// At least `size` bytes, and their address.
    pub fn take(_: Python<'_>, size: usize) -> Result<(Self, *mut u8)> {
        if size < SMALLEST_MAPPING {
            let mut heap = Vec::<u8>::with_capacity(size + CACHE_LINE);
            let address = heap
                .as_mut_ptr()
                .map_addr(|start| start.next_multiple_of(CACHE_LINE));
            return Ok((
                Self {
                    _heap: heap,
                    mapping: None,
                },
                address,
            ));
        }
        let mut mapping = lock(&POOL).take(size)?;
        let address = mapping.pages.as_mut_ptr();
        Ok((
            Self {
                _heap: Vec::new(),
                mapping: Some(mapping),
            },
            address,
        ))
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if let Some(mapping) = self.mapping.take() {
            lock(&POOL).put(mapping);
        }
    }
}
