//! Places each lease in the middle of a slot that it has to itself.
//!
//! Threads take contiguous shares of a tensor. When the tensors that follow one another in a slot
//! have the same midpoint, each half of the team writes only memory that it wrote before, and no
//! cache line has to be taken from the other half, which may be on another die.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::{Allocator, Lease, Placement};
use crate::memory::{ALIGNMENT, Extent};

/// A lease leaves a slot this many times its size to larger ones.
const MOST_WASTE: usize = 64;

pub fn place(leases: &[Lease]) -> Placement {
    let (mut slots, mut extent) = (Slots::default(), Extent::default());
    let taken = slots.serve(leases);
    let starts: Vec<_> = slots.sizes.iter().map(|&size| extent.add(size)).collect();
    let offset = |(slot, lease): (usize, &Lease)| {
        let margin = (slots.sizes[slot] - lease.bytes) / 2;
        starts[slot].saturating_add(margin / ALIGNMENT * ALIGNMENT)
    };
    (
        taken.into_iter().zip(leases).map(offset).collect(),
        extent.0,
    )
}

#[derive(Default)]
struct Slots {
    sizes: Vec<usize>,
    /// The size, the time of freeing and the number of each free slot.
    free: BTreeSet<(usize, Reverse<usize>, usize)>,
    clock: usize,
}

impl Allocator for Slots {
    /// Takes the tightest free slot, or else widens the largest that is too small.
    fn take(&mut self, bytes: usize) -> usize {
        let least = (bytes, Reverse(usize::MAX), 0);
        let roomy = self
            .free
            .range(least..)
            .next()
            .filter(|slot| slot.0 / MOST_WASTE < bytes);
        let Some(&found @ (size, _, slot)) = roomy.or(self.free.range(..least).next_back()) else {
            self.sizes.push(bytes);
            return self.sizes.len() - 1;
        };
        self.free.remove(&found);
        self.sizes[slot] = size.max(bytes);
        slot
    }

    fn free(&mut self, slot: usize, _: usize) {
        self.clock += 1;
        self.free
            .insert((self.sizes[slot], Reverse(self.clock), slot));
    }
}
