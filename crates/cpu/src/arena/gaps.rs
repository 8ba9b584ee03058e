//! Packs leases tightly, each into the gap that fits it best.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::{Allocator, Lease, Placement};

pub fn place(leases: &[Lease]) -> Placement {
    let mut gaps = Gaps::default();
    (gaps.serve(leases), gaps.end)
}

/// The unused stretches of an arena that grows as needed.
#[derive(Default)]
struct Gaps {
    /// Size and time of freeing, by offset.
    by_offset: BTreeMap<usize, (usize, usize)>,
    by_fit: BTreeSet<(usize, Reverse<usize>, usize)>,
    end: usize,
    clock: usize,
}

impl Gaps {
    fn insert(&mut self, offset: usize, size: usize) {
        self.clock += 1;
        self.by_offset.insert(offset, (size, self.clock));
        self.by_fit.insert((size, Reverse(self.clock), offset));
    }

    fn remove(&mut self, offset: usize) -> usize {
        let Some((size, time)) = self.by_offset.remove(&offset) else {
            return 0;
        };
        self.by_fit.remove(&(size, Reverse(time), offset));
        size
    }

    /// Removes the gap that ends at `end`, and returns where it starts.
    fn remove_before(&mut self, end: usize) -> usize {
        match self.by_offset.range(..end).next_back() {
            Some((&offset, &(size, _))) if offset + size == end => end - self.remove(offset),
            _ => end,
        }
    }
}

impl Allocator for Gaps {
    /// Takes the tightest gap and, of equal ones, the one freed last, which is still in cache.
    fn take(&mut self, size: usize) -> usize {
        let Some(&(found, _, offset)) = self.by_fit.range((size, Reverse(usize::MAX), 0)..).next()
        else {
            let offset = self.remove_before(self.end);
            self.end = offset.saturating_add(size);
            return offset;
        };
        self.remove(offset);
        if found > size {
            self.insert(offset + size, found - size);
        }
        offset
    }

    fn free(&mut self, offset: usize, size: usize) {
        let start = self.remove_before(offset);
        let end = offset.saturating_add(size);
        let end = end + self.remove(end);
        self.insert(start, end - start);
    }
}
