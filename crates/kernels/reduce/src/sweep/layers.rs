//! The order in which a sweep down columns takes the reduced positions.

use tremula_moves::nest::{self, Axis, Blocked};

/// A window of up to this many elements is one group.
const MOST_TAPS: usize = 16;

/// How many layers are folded in registers before they meet their totals in memory. Each is a
/// stream for the prefetchers to follow, and four are best; narrow rows need more to repay a group.
pub fn group_size(row_bytes: usize) -> usize {
    (4096 / row_bytes).clamp(4, if row_bytes < 256 { 32 } else { 8 })
}

/// The reduced positions of a sweep down columns, as groups of layers. The groups take the steps
/// of one axis in turn, so each layer of a group continues a stream that the last group read.
pub struct Layers {
    /// The loop over the groups. After the places' offsets it counts the turn.
    pub groups: Vec<Axis>,
    /// The steps of that axis that one group takes, if it has the most.
    pub steps: Axis,
    /// The turns before this one have the most steps, and the rest have one fewer.
    full_turns: usize,
    /// The layers for each step.
    pub taps: usize,
    /// For each place, the offset of each layer of a group.
    pub offsets: Vec<Vec<isize>>,
}

impl Layers {
    pub fn new(mut axes: Vec<Axis>, row_bytes: usize, places: usize) -> Self {
        let total = nest::volume(&axes);
        let size = if total <= MOST_TAPS {
            total
        } else {
            group_size(row_bytes)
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
        let steps = shared.stepped(shared.size.div_ceil(turns), turns);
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
            groups: nest::tiles(&axes, &[&Blocked::new(shared.stepped(turns, 1), 1, 1)]),
            full_turns: shared.size - (steps.size - 1) * turns,
            steps,
            taps,
            offsets,
        }
    }

    /// The layers in the group of a turn.
    pub fn count(&self, turn: isize) -> usize {
        (self.steps.size - usize::from(turn as usize >= self.full_turns)) * self.taps
    }
}
