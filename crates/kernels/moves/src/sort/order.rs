//! Puts the entries of one line in order.

use std::mem;

use super::key::Key;

/// Shorter lines do not repay the counting of a radix sort.
const LEAST_RADIX_LENGTH: usize = 192;

/// Moves the least `k` entries to the front, and returns the greatest of them.
#[inline(never)]
pub fn keep_best<E: Copy + Ord>(entries: &mut [E], k: usize) -> E {
    *entries.select_nth_unstable(k - 1).1
}

/// Whether a whole line is faster sorted [`by_radix`].
pub fn radix_pays<K>(length: usize) -> bool {
    size_of::<K>() == 4 && length >= LEAST_RADIX_LENGTH
}

/// The least `k` entries, in order.
#[inline(never)]
pub fn by_comparison<E: Copy + Ord>(entries: &mut [E], k: usize) -> &[E] {
    if k < entries.len() {
        keep_best(entries, k);
    }
    entries[..k].sort_unstable();
    &entries[..k]
}

/// Sorts entries that are in order of position by their four-byte keys, a byte at a time.
#[inline(never)]
pub fn by_radix<'a, K: Key>(
    mut entries: &'a mut [K::Entry],
    mut spare: &'a mut [K::Entry],
) -> &'a [K::Entry] {
    let digit = |entry, byte: usize| (K::split(entry).0.into() >> (8 * byte)) as u8 as usize;
    let mut counts = [[0u32; 256]; 4];
    for &entry in &*entries {
        for (byte, counts) in counts.iter_mut().enumerate() {
            counts[digit(entry, byte)] += 1;
        }
    }
    for (byte, places) in counts.iter_mut().enumerate() {
        if places[digit(entries[0], byte)] as usize == entries.len() {
            continue;
        }
        places
            .iter_mut()
            .fold(0, |start, place| start + mem::replace(place, start));
        for &entry in &*entries {
            let place = &mut places[digit(entry, byte)];
            spare[*place as usize] = entry;
            *place += 1;
        }
        mem::swap(&mut entries, &mut spare);
    }
    entries
}
