//! Convolutions that pass bands of rows from one to the next.

use std::ops::Range;

use tremula_types::Window;

use super::{Op, Problem};

/// The axis of a convolution's input and output that bands divide: the field's outermost.
pub const BAND_AXIS: usize = 3;

/// Each stage's input is the output of the one before. The chain's inputs are the first stage's
/// input, then the other inputs of each stage in turn.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BandChain {
    pub stages: Vec<Problem>,
    /// Rows of the last output in a band.
    pub band: usize,
}

impl BandChain {
    pub fn window(stage: &Problem) -> Window {
        match &stage.op {
            Op::Convolve(convolution) => convolution.windows[0],
            _ => unreachable!("bands pass only through convolutions"),
        }
    }

    /// Bands in one sample.
    pub fn count(&self) -> usize {
        Self::window(&self.stages[self.stages.len() - 1])
            .output
            .div_ceil(self.band)
    }

    /// The rows that a band needs of the first input, then of each stage's output.
    pub fn rows(&self, band: usize) -> Vec<Range<usize>> {
        let all = Self::window(&self.stages[self.stages.len() - 1]).output;
        let mut rows = vec![0..0; self.stages.len() + 1];
        rows[self.stages.len()] = band * self.band..all.min((band + 1) * self.band);
        for (at, window) in self.stages.iter().map(Self::window).enumerate().rev() {
            let meets = |output: usize, tap: usize| {
                (output * window.stride + tap * window.dilation)
                    .saturating_add_signed(-window.padding)
            };
            let Range { start, end } = rows[at + 1];
            rows[at] = meets(start, 0)..window.input.min(meets(end - 1, window.kernel - 1) + 1);
        }
        rows
    }
}
