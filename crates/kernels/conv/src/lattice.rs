//! Which positions of an input dimension are gathered, and how outputs and taps step over them.

use num_integer::Integer;
use tremula_types::Window;

/// The positions of one dimension that are staged: only those that an output and a tap can meet.
#[derive(Clone, Copy)]
pub struct Lattice {
    /// Input elements between staged ones.
    pub step: usize,
    /// Staged elements between neighbouring outputs.
    pub output: usize,
    /// Staged elements between a tap and the next one in its phase.
    pub tap: usize,
    /// Consecutive taps that are staged apart, so that neighbouring outputs can be adjacent.
    pub phases: usize,
}

impl Lattice {
    /// Every position, as an operand itself has them.
    pub fn whole(window: &Window) -> Self {
        Self {
            step: 1,
            output: window.stride,
            tap: window.dilation,
            phases: 1,
        }
    }

    pub fn new(window: &Window, taps: usize, adjacent_outputs: bool) -> Self {
        let common = window.stride.gcd(&window.dilation);
        let (output, tap) = (window.stride / common, window.dilation / common);
        match (taps, adjacent_outputs) {
            (1, _) => Self {
                step: window.stride,
                output: 1,
                tap: 0,
                phases: 1,
            },
            (_, true) => Self {
                step: window.stride,
                output: 1,
                tap,
                phases: output.min(taps),
            },
            (_, false) => Self {
                step: common,
                output,
                tap,
                phases: 1,
            },
        }
    }

    /// Staged elements for so many outputs and taps.
    pub fn extent(&self, outputs: usize, taps: usize) -> usize {
        (outputs - 1) * self.output + (taps - 1) / self.phases * self.tap + 1
    }
}
