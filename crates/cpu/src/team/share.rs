//! One thread's contiguous share of a region's tasks.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

/// The tasks not yet taken, packed into one word so that both ends move atomically.
#[derive(Default)]
pub(super) struct Share(AtomicU64);

/// A claim takes this fraction of what is left: few atomics at first, single tasks at the end.
const CLAIM_DIVISOR: u32 = 8;

fn pack(tasks: Range<u32>) -> u64 {
    u64::from(tasks.start) | u64::from(tasks.end) << 32
}

impl Share {
    pub(super) fn deal(&self, tasks: Range<u32>) {
        self.0.store(pack(tasks), Ordering::Relaxed);
    }

    /// Claims some tasks: the owner from the front, a thief from the back.
    pub(super) fn take(&self, front: bool) -> Option<Range<usize>> {
        let mut taken = 0..0;
        let claim = |word: u64| {
            let (start, end) = (word as u32, (word >> 32) as u32);
            let count = (end - start).div_ceil(CLAIM_DIVISOR);
            let left;
            (taken, left) = if front {
                (start..start + count, start + count..end)
            } else {
                (end - count..end, start..end - count)
            };
            (count > 0).then(|| pack(left))
        };
        self.0
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, claim)
            .ok()?;
        Some(taken.start as usize..taken.end as usize)
    }
}
