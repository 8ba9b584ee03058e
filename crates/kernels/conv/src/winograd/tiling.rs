//! How one dimension of any stride, dilation and kernel size becomes dense tiles.

use num_integer::Integer;
use tremula_types::Window;

use super::points::{self, MAX_POINTS};

/// One dimension's tiles.
///
/// The kernel is cut into *folds* of `taps` taps. Within a fold, taps lie as far apart in the
/// input as the tile's outputs do, so it is a dense filter; the folds are summed as if they were
/// more input channels. A stride gives one fold for each phase, and a long kernel several.
#[derive(Clone, Copy, Debug)]
pub struct Tiling {
    pub window: Window,
    /// Outputs of a tile.
    pub outputs: usize,
    /// Taps of a fold. Those beyond the kernel are zero.
    pub taps: usize,
    /// Taps of the kernel between neighbours in a fold.
    pub tap_step: usize,
    /// Outputs between neighbours in a tile. That many tiles interleave to make a *group*.
    pub spread: usize,
}

impl Tiling {
    /// Every tiling worth weighing. The first transforms nothing.
    pub fn choices(window: Window, most_points: usize) -> Vec<Self> {
        let mut choices = vec![Self {
            window,
            outputs: 1,
            taps: 1,
            tap_step: 1,
            spread: 1,
        }];
        let common = window.stride.gcd(&window.dilation);
        let (tap_step, spread) = (window.stride / common, window.dilation / common);
        let longest = window.kernel.div_ceil(tap_step);
        for taps in (2..=longest.min(MAX_POINTS - 1))
            .filter(|&taps| longest.div_ceil(longest.div_ceil(taps)) == taps)
        {
            let most = (most_points + 1)
                .saturating_sub(taps)
                .min(window.output.div_ceil(spread));
            choices.extend((2..=most).map(|outputs| Self {
                window,
                outputs,
                taps,
                tap_step,
                spread,
            }));
        }
        choices
    }

    pub fn points(&self) -> usize {
        self.outputs + self.taps - 1
    }

    /// The first tap of each fold, in order.
    pub fn folds(&self) -> impl Iterator<Item = usize> + use<> {
        let (phases, span, kernel) = (self.tap_step, self.taps * self.tap_step, self.window.kernel);
        (0..kernel)
            .step_by(span)
            .flat_map(move |first| first..(first + phases).min(kernel))
    }

    pub fn fold_count(&self) -> usize {
        let (whole, rest) = self.window.kernel.div_rem(&(self.taps * self.tap_step));
        whole * self.tap_step + rest.min(self.tap_step)
    }

    /// Input elements between a tile's neighbouring points.
    pub fn spacing(&self) -> usize {
        self.tap_step * self.window.dilation
    }

    /// Outputs of a group.
    pub fn group_outputs(&self) -> usize {
        self.outputs * self.spread
    }

    pub fn groups(&self) -> usize {
        self.window.output.div_ceil(self.group_outputs())
    }

    /// A tile's first output.
    pub fn origin(&self, tile: usize) -> usize {
        tile / self.spread * self.group_outputs() + tile % self.spread
    }

    /// How many outputs of the tile that starts at `origin` exist.
    pub fn real_outputs(&self, origin: usize) -> usize {
        self.window
            .output
            .saturating_sub(origin)
            .div_ceil(self.spread)
            .min(self.outputs)
    }

    /// The input element where an output meets a tap.
    pub fn position(&self, output: usize, tap: usize) -> isize {
        (output * self.window.stride + tap * self.window.dilation) as isize - self.window.padding
    }

    /// Input elements that so many consecutive groups read.
    pub fn extent(&self, groups: usize) -> usize {
        let (rounds, phase) = (self.fold_count() - 1).div_rem(&self.tap_step);
        let last_tap = ((rounds + 1) * self.taps - 1) * self.tap_step + phase;
        (groups * self.group_outputs() - 1) * self.window.stride
            + last_tap * self.window.dilation
            + 1
    }

    pub fn amplification(&self) -> f64 {
        points::amplification(self.points(), self.taps)
    }
}
