//! The order in which a sweep down columns takes the reduced positions.

use tremula_moves::nest::{self, Axis, Blocked};

/// A window of up to this many elements is one group.
const MOST_TAPS: usize = 16;

/// How many layers are folded in registers before they meet their totals in memory. Each is a
/// stream for the prefetchers to follow, and four are best; narrow rows need more to repay a group,
/// and so do narrow elements, beside which the totals weigh more.
pub fn group_size(row_bytes: usize, element: usize) -> usize {
    let least = if element < 4 { 8 } else { 4 };
    (4096 / row_bytes).clamp(least, if row_bytes < 256 { 32 } else { 8 })
}

/// The most that is prefetched a whole group ahead: half a first-level cache.
const MOST_AHEAD_BYTES: isize = 16 << 10;
/// How far ahead a stream is asked for.
const AHEAD_BYTES: isize = 512;

/// The reduced positions of a sweep down columns, as groups of layers. A group takes neighbouring
/// steps of one axis if the next group can be prefetched meanwhile. Otherwise the groups take the
/// steps in turn, so that each layer of a group continues a stream that the last group read.
pub struct Layers {
    /// The loop over the groups. After the places' offsets it counts the turn.
    pub groups: Vec<Axis>,
    /// The steps of that axis that one group takes, if it has the most.
    pub steps: Axis,
    /// The steps of the whole axis, and how many of them lie between one turn and the next.
    total: usize,
    advance: usize,
    /// The steps between a group's layers.
    spacing: usize,
    /// The bytes from a layer of the first source to what will be read soon after it.
    pub ahead: isize,
    /// The layers for each step.
    pub taps: usize,
    /// For each place, the offset of each layer of a group.
    pub offsets: Vec<Vec<isize>>,
}

impl Layers {
    pub fn new(mut axes: Vec<Axis>, group_size: usize, places: usize) -> Self {
        let total = nest::volume(&axes);
        let size = if total <= MOST_TAPS {
            total
        } else {
            group_size
        };
        let mut inner = Vec::new();
        while axes.len() > 1
            && let Some(axis) = axes.pop_if(|axis| axis.size * nest::volume(&inner) <= size)
        {
            inner.insert(0, axis);
        }
        let (taps, shared) = (
            nest::volume(&inner),
            axes.pop().unwrap_or(Axis::unit(places)),
        );
        let turns = shared.size.div_ceil(size / taps);
        let each = shared.size.div_ceil(turns);
        let span = shared.strides[0] * each as isize;
        let (advance, spacing, ahead) = match span {
            ..=MOST_AHEAD_BYTES => (each, 1, span.max(AHEAD_BYTES)),
            _ => (1, turns, AHEAD_BYTES),
        };
        let steps = shared.stepped(each, spacing);
        inner.insert(0, steps.clone());
        let mut offsets = vec![Vec::new(); places];
        for layer in 0..nest::volume(&inner) {
            let mut found = vec![0; places];
            nest::locate(&inner, layer, &mut found);
            offsets
                .iter_mut()
                .zip(found)
                .for_each(|(list, offset)| list.push(offset));
        }
        Self {
            groups: nest::tiles(
                &axes,
                &[&Blocked::new(shared.stepped(turns, advance), 1, 1)],
            ),
            total: shared.size,
            advance,
            spacing,
            ahead,
            steps,
            taps,
            offsets,
        }
    }

    /// The layers in the group of a turn.
    pub fn count(&self, turn: isize) -> usize {
        let left = self.total - turn as usize * self.advance;
        left.div_ceil(self.spacing).min(self.steps.size) * self.taps
    }
}
