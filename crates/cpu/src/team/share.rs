//! The claims on one thread's share of a region.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::notice::Region;

const COUNT_BITS: u32 = Region::UNIT_BITS / 2;
/// The most units in a share.
pub(super) const MAX_UNITS: usize = (1 << COUNT_BITS) - 1;
/// A claim takes this fraction of what is left: few atomics at first, single units at the end.
const CLAIM_DIVISOR: usize = 8;

/// A region's number and the units taken from each end, in one word.
///
/// The caller does not reset it, which would take the line from its owner's cache: the first claim
/// of a later region does. A region ends only once all its units are claimed, so a thread that
/// comes late gets nothing.
#[derive(Default)]
pub(super) struct Claims(AtomicU64);

impl Claims {
    /// Claims some of `share`: its owner from the front, a thief from the back.
    pub(super) fn take(
        &self,
        region: Region,
        share: &Range<usize>,
        is_owner: bool,
    ) -> Option<Range<usize>> {
        let mut taken = 0..0;
        let claim = |word: u64| {
            let word = word.max(region.number() << Region::UNIT_BITS);
            if word >> Region::UNIT_BITS != region.number() {
                return None;
            }
            let start = share.start + (word as usize & MAX_UNITS);
            let end = share.end - ((word >> COUNT_BITS) as usize & MAX_UNITS);
            let count = (end - start).div_ceil(CLAIM_DIVISOR);
            let shift;
            (taken, shift) = match is_owner {
                true => (start..start + count, 0),
                false => (end - count..end, COUNT_BITS),
            };
            (count > 0).then_some(word + ((count as u64) << shift))
        };
        self.0.fetch_update(Relaxed, Relaxed, claim).ok()?;
        Some(taken)
    }
}
