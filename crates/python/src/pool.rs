//! Memory for large results.
//!
//! The first write to fresh memory costs more than most kernels do, so the memory of a result that
//! the caller has let go is kept for the next one.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

use memmap2::MmapMut;
use pyo3::prelude::*;
use tremula::Error;

use crate::error::Result;

/// Below this size the C allocator reuses memory well by itself.
pub const SMALLEST_BLOCK: usize = 64 << 10;
const MAX_IDLE_BYTES: usize = 512 << 20;
const MAX_IDLE_BLOCKS: usize = 64;
const HUGE_PAGE: usize = 2 << 20;

/// The idle memory, oldest first. It is locked only with the GIL held, so a fork never finds it locked.
fn idle() -> MutexGuard<'static, VecDeque<MmapMut>> {
    static IDLE: Mutex<VecDeque<MmapMut>> = Mutex::new(VecDeque::new());
    IDLE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The owner of a result's memory, which NumPy keeps alive as the array's base.
#[pyclass(frozen, module = "tremula._native")]
pub struct Block(Option<MmapMut>);

impl Block {
    /// At least `size` bytes, and their address.
    pub fn take(_: Python<'_>, size: usize) -> Result<(Self, *mut u8)> {
        let mut idle = idle();
        // The newest block that fits is the likeliest to be in cache.
        let fitting = idle
            .iter()
            .rposition(|memory| (size..=size + size / 2).contains(&memory.len()));
        let mut memory = match fitting.and_then(|index| idle.remove(index)) {
            Some(memory) => memory,
            None => map(size).or_else(|_| {
                idle.clear();
                map(size).map_err(|_| {
                    Error::out_of_memory(format_args!(
                        "there is no memory for a result of {size} bytes"
                    ))
                })
            })?,
        };
        let address = memory.as_mut_ptr();
        Ok((Self(Some(memory)), address))
    }
}

fn map(size: usize) -> std::io::Result<MmapMut> {
    if size < 2 * HUGE_PAGE {
        return MmapMut::map_anon(size);
    }
    let memory = MmapMut::map_anon(size.next_multiple_of(HUGE_PAGE))?;
    // Only a hint: without huge pages the memory works all the same.
    #[cfg(target_os = "linux")]
    let _ = memory.advise(memmap2::Advice::HugePage);
    Ok(memory)
}

impl Drop for Block {
    fn drop(&mut self) {
        let mut idle = idle();
        idle.extend(
            self.0
                .take()
                .filter(|memory| memory.len() <= MAX_IDLE_BYTES),
        );
        while idle.len() > MAX_IDLE_BLOCKS
            || idle.iter().map(|memory| memory.len()).sum::<usize>() > MAX_IDLE_BYTES
        {
            idle.pop_front();
        }
    }
}
