//! Stable sorts along one dimension, of which only the first few results may be wanted.

mod key;
mod network;

use std::{ops::Range, slice};

use key::{Key, Ranking};
use tremula_kernel::{Buffers, Kernel, Machine, Operand, Routine, for_level, prelude::*};
use tremula_types::SortOrder;

use crate::{
    lines::{BUNDLE, Lines},
    number::{Word, with_word},
};

const INPUT: usize = 0;
const VALUES: usize = 1;
const POSITIONS: usize = 2;

/// Keys that are tested together against the worst one kept so far.
const BATCH: usize = 32;

/// The first `k` elements of each line in sorted order, and where they came from.
///
/// The operands are the input, then those of `values` and `indices` that are present.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Sort {
    /// The input's shape. That of the outputs has `k` along the axis.
    pub shape: Vec<usize>,
    /// The dimension to sort along.
    pub axis: usize,
    /// How many elements to keep, at most the axis's size.
    pub k: usize,
    /// The direction. Equal elements, the two zeros among them, keep their order in both.
    pub order: SortOrder,
    /// Whether NaN comes first in either direction, as arg-min needs. Otherwise it is the greatest.
    pub nan_first: bool,
    /// Elements of any type but quarter.
    pub input: Operand,
    /// The elements kept, of the input's type.
    pub values: Option<Operand>,
    /// Their positions along the axis, of an integer type that holds them.
    pub indices: Option<Operand>,
}

impl Sort {
    /// Plans the sort.
    ///
    /// # Panics
    /// If `k` is beyond the axis's size, or the type is quarter.
    pub fn plan(&self, machine: &Machine) -> Routine {
        let length = self.shape[self.axis];
        assert!(self.k <= length, "a line of {length} has no top {}", self.k);
        if self.k == 0 || self.shape.contains(&0) {
            crate::nothing("sort")
        } else if self.input.ty.size() <= 4 && u32::try_from(length).is_ok() {
            self.plan_with::<u32>(machine)
        } else {
            self.plan_with::<u64>(machine)
        }
    }

    fn plan_with<K: Key>(&self, machine: &Machine) -> Routine {
        let outputs = [&self.values, &self.indices].map(Option::as_ref);
        let [values, indices] = outputs.map(|output| output.unwrap_or(&self.input));
        let effort = 16 + 32 * self.k.ilog2() as usize;
        let lines = Lines::new(
            &self.shape,
            self.axis,
            [&self.input, values, indices],
            effort,
            machine,
        );
        let description = format!("sort keeping {} of lines of {}", self.k, lines.length);
        let element = self.input.ty.size();
        let room = lines.length.min(2 * self.k + 2 * BATCH);
        let keys_suffice = self.values.is_some()
            && self.indices.is_none()
            && self.k > 1
            && room == lines.length
            && room >= BATCH;
        let kernel = Sorter::<K> {
            k: self.k,
            room,
            ranking: Ranking::new(self.input.ty, self.order, self.nan_first),
            read: for_level!(machine.level, S => with_word!(element, T => Ranking::read::<S, T> as Read<K>)),
            write: for_level!(machine.level, S => with_word!(element, T => Ranking::write::<S, T> as Write<K>)),
            body: match keys_suffice {
                true => for_level!(machine.level, S => Sorter::sort_values::<S> as Body<K>),
                false => for_level!(machine.level, S => Sorter::sort::<S> as Body<K>),
            },
            values: self
                .values
                .as_ref()
                .map(|_| with_word!(element, T => copy::<T> as unsafe fn(_, _))),
            position_bytes: self.indices.as_ref().map(|indices| indices.ty.size()),
            lines,
        };
        Routine::single(kernel, description)
    }
}

unsafe fn copy<T: Word>(from: *const u8, to: *mut u8) {
    // SAFETY: the caller gives an element of each operand.
    unsafe { to.cast::<T>().write(from.cast::<T>().read()) }
}

type Read<K> = unsafe fn(Ranking<K>, *const u8, isize, &mut [K]);
type Write<K> = unsafe fn(Ranking<K>, &[K], *mut u8, isize);
type Body<K> = unsafe fn(&Sorter<K>, &[*mut u8; 3], usize, *mut u8);

/// Its unsafe methods take the first elements of a bundle of the planned operands.
struct Sorter<K> {
    lines: Lines<3>,
    k: usize,
    /// The entries that a line keeps before it drops all but the best `k`.
    room: usize,
    ranking: Ranking<K>,
    read: Read<K>,
    write: Write<K>,
    body: Body<K>,
    values: Option<unsafe fn(*const u8, *mut u8)>,
    position_bytes: Option<usize>,
}

impl<K: Key> Kernel for Sorter<K> {
    fn tasks(&self) -> usize {
        self.lines.tasks
    }

    fn scratch_bytes(&self) -> usize {
        3 * BUNDLE * size_of::<K>()
            + (self.room * size_of::<K::Entry>()).next_multiple_of(network::LEAF * 64)
    }

    unsafe fn run(&self, task: usize, buffers: &Buffers, scratch: *mut u8) {
        // An output that is absent borrows another operand's address, and is never written.
        let values = usize::from(self.values.is_some());
        let positions = values + usize::from(self.position_bytes.is_some());
        let operands = [INPUT, values, positions].map(|operand| buffers.operands[operand]);
        for (first, count) in self.lines.of_task(task, operands) {
            // SAFETY: the bundle lies in the planned operands, and scratch has the planned size.
            unsafe { (self.body)(self, &first, count, scratch) };
        }
    }
}

impl<K: Key> Sorter<K> {
    unsafe fn sort<S: Isa>(&self, first: &[*mut u8; 3], count: usize, scratch: *mut u8) {
        // SAFETY: the parts are those that `scratch_bytes` counts, and the lines are the bundle's.
        unsafe {
            let keys = slice::from_raw_parts_mut(scratch.cast::<K>(), 3 * BUNDLE);
            let entries = scratch.cast::<K>().add(3 * BUNDLE).cast();
            let entries = slice::from_raw_parts_mut(entries, self.room);
            S::enter(
                #[inline(always)]
                move |_| {
                    if self.k == 1 && (self.lines.are_interleaved() || self.lines.length < BATCH) {
                        return self.best_of_each(first, count, keys);
                    }
                    for line in 0..count {
                        if self.k == 1 {
                            self.emit(first, line, 0, self.best(first, line, keys));
                            continue;
                        }
                        let candidates = self.candidates(first, line, keys, entries);
                        for (rank, &entry) in sorted(candidates, self.k).iter().enumerate() {
                            self.emit(first, line, rank, K::split(entry).1);
                        }
                    }
                },
            )
        }
    }

    /// Sorts whole lines of which no positions are wanted, so that keys alone need to move.
    unsafe fn sort_values<S: Isa>(&self, first: &[*mut u8; 3], count: usize, scratch: *mut u8) {
        let (length, leaf) = (self.lines.length, network::LEAF * K::Vector::<S>::LEN);
        // SAFETY: the parts are those that `scratch_bytes` counts, and the lines are the bundle's.
        unsafe {
            let spare = slice::from_raw_parts_mut(scratch.cast::<K>(), 3 * BUNDLE);
            let keys = slice::from_raw_parts_mut(
                scratch.cast::<K>().add(3 * BUNDLE),
                length.next_multiple_of(leaf),
            );
            for line in 0..count {
                self.keys(first, line, 0, keys);
                keys[length..].fill(!K::default());
                let leaves = slice::from_raw_parts_mut(keys.as_mut_ptr().cast(), keys.len() / leaf);
                S::enter(
                    #[inline(always)]
                    |simd| network::sort::<S, K::Vector<S>>(simd, leaves),
                );
                let (kept, to) = (&keys[..self.k], self.lines.element(first, VALUES, line, 0));
                (self.write)(self.ranking, kept, to, self.lines.along[VALUES]);
                for shared in self.ranking.shared_keys() {
                    let ranks = kept.partition_point(|&key| key < shared)
                        ..kept.partition_point(|&key| key <= shared);
                    self.emit_equals(first, line, shared, ranks, spare);
                }
            }
        }
    }

    /// Fills `ranks` with the first elements of a line that have a key.
    unsafe fn emit_equals(
        &self,
        first: &[*mut u8; 3],
        line: usize,
        wanted: K,
        mut ranks: Range<usize>,
        keys: &mut [K],
    ) {
        let mut start = 0;
        while !ranks.is_empty() {
            // SAFETY: the line has an element for each rank, so `start` is in it.
            unsafe {
                let keys = self.keys(first, line, start, keys);
                let equals = (start..).zip(keys).filter(|&(_, &key)| key == wanted);
                for ((position, _), rank) in equals.zip(&mut ranks) {
                    self.emit(first, line, rank, position);
                }
                start += keys.len();
            }
        }
    }

    /// The keys of as much of a line, from `start` on, as `keys` holds.
    #[inline(always)]
    unsafe fn keys<'a>(
        &self,
        first: &[*mut u8; 3],
        line: usize,
        start: usize,
        keys: &'a mut [K],
    ) -> &'a [K] {
        let count = keys.len().min(self.lines.length - start);
        let from = self.lines.element(first, INPUT, line, start);
        // SAFETY: these elements are in the line.
        unsafe {
            (self.read)(
                self.ranking,
                from,
                self.lines.along[INPUT],
                &mut keys[..count],
            )
        };
        &keys[..count]
    }

    /// The position of a line's first element in sorted order.
    #[inline(always)]
    unsafe fn best(&self, first: &[*mut u8; 3], line: usize, keys: &mut [K]) -> usize {
        let (mut best, mut position) = (!K::default(), 0);
        for start in (0..self.lines.length).step_by(keys.len()) {
            // SAFETY: `start` is in the line.
            let keys = unsafe { self.keys(first, line, start, keys) };
            let challenger = least(keys);
            if challenger < best {
                let batches = keys
                    .chunks(BATCH)
                    .take_while(|batch| least(batch) != challenger);
                let before = batches.count() * BATCH;
                let within = keys[before..].iter().take_while(|&&key| key != challenger);
                (best, position) = (challenger, start + before + within.count());
            }
        }
        position
    }

    /// Emits the first element in sorted order of every line, advancing them all together.
    #[inline(always)]
    unsafe fn best_of_each(&self, first: &[*mut u8; 3], count: usize, room: &mut [K]) {
        let (keys, room) = room.split_at_mut(count);
        let (bests, room) = room.split_at_mut(count);
        let ages = &mut room[..count];
        bests.fill(!K::default());
        ages.fill(!K::default());
        for at in 0..self.lines.length {
            let from = self.lines.element(first, INPUT, 0, at);
            // SAFETY: these are the elements at one position of the bundle's lines.
            unsafe { (self.read)(self.ranking, from, self.lines.across[INPUT], keys) };
            // Keeping the best one's position, not its age, would compile to slow masked stores.
            for ((&key, best), age) in keys.iter().zip(&mut *bests).zip(&mut *ages) {
                *age = K::truncate(if key < *best {
                    0
                } else {
                    (*age).into().wrapping_add(1)
                });
                *best = key.min(*best);
            }
        }
        for (line, &age) in ages.iter().enumerate() {
            // SAFETY: the position is in the line.
            unsafe { self.emit(first, line, 0, self.lines.length - 1 - age.into() as usize) };
        }
    }

    /// Entries of a line that include its best `k`. Once that many are known, most batches hold
    /// nothing better, and are passed over after one vector test.
    #[inline(always)]
    unsafe fn candidates<'a>(
        &self,
        first: &[*mut u8; 3],
        line: usize,
        keys: &mut [K],
        entries: &'a mut [K::Entry],
    ) -> &'a mut [K::Entry] {
        let (mut count, mut worst) = (0, None);
        for start in (0..self.lines.length).step_by(keys.len()) {
            // SAFETY: `start` is in the line.
            let keys = unsafe { self.keys(first, line, start, keys) };
            for (start, batch) in (start..).step_by(BATCH).zip(keys.chunks(BATCH)) {
                if worst.is_some_and(|worst| least(batch) >= worst) {
                    continue;
                }
                if count + batch.len() > entries.len() {
                    worst = Some(K::split(keep_best(&mut entries[..count], self.k)).0);
                    count = self.k;
                }
                for (position, &key) in (start..).zip(batch) {
                    entries[count] = key.entry(position);
                    count += usize::from(worst.is_none_or(|worst| key < worst));
                }
            }
        }
        &mut entries[..count]
    }

    /// Writes the result of one rank, which is the line's element at `position`.
    #[inline(always)]
    unsafe fn emit(&self, first: &[*mut u8; 3], line: usize, rank: usize, position: usize) {
        let at = |operand, at| self.lines.element::<u8>(first, operand, line, at);
        // SAFETY: the position is in the input's line, and the rank in each output's.
        unsafe {
            if let Some(copy) = self.values {
                copy(at(INPUT, position), at(VALUES, rank));
            }
            if let Some(bytes) = self.position_bytes {
                with_word!(bytes, T => at(POSITIONS, rank).cast::<T>().write(position as T));
            }
        }
    }
}

#[inline(always)]
fn least<K: Key>(keys: &[K]) -> K {
    keys.iter().copied().fold(!K::default(), K::min)
}

/// Moves the least `k` entries to the front, and returns the greatest of them.
#[inline(never)]
fn keep_best<E: Copy + Ord>(entries: &mut [E], k: usize) -> E {
    *entries.select_nth_unstable(k - 1).1
}

#[inline(never)]
fn sorted<E: Copy + Ord>(entries: &mut [E], k: usize) -> &[E] {
    if k < entries.len() {
        keep_best(entries, k);
    }
    entries[..k].sort_unstable();
    &entries[..k]
}
