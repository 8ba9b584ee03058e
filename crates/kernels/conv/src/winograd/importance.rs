//! How much each input channel counts in the outputs.
//!
//! Outliers are judged by what they contribute. Otherwise a channel of large values and small
//! weights, such as a pressure, would hide a no-data marker in the channel beside it. Each output
//! channel gives an input channel its own share, so both the most and the least are kept.

use std::{iter, slice};

use tremula_kernel::{Buffers, Kernel, MAX_LANES};

use super::{products::PANEL_VECTORS, weights::WeightLayout};

/// The most importance runs from 1 to this, so a weighted input overflows no later than the input.
const RANGE: f32 = (1u32 << 30) as f32;
/// From here up, a transform of the weights might overflow.
const TOO_LARGE: f32 = 1e20;
/// Shares within this factor of one another count as equal. Those of random weights nearly are.
const SLACK: f32 = 4.0;

/// Writes the most and the least importance of each input channel in one panel. `magnitudes` has a
/// row for each, with the sum over its taps for each of the panel's columns.
///
/// Weights that cannot be transformed give a NaN, which makes an outlier of every input.
pub fn of_panel(magnitudes: &[f32], panel: usize, importances: &mut [f32]) {
    let mut totals = [0.0; PANEL_VECTORS * MAX_LANES];
    for row in magnitudes.chunks(panel) {
        iter::zip(&mut totals, row).for_each(|(total, part)| *total += part);
    }
    if !totals.iter().all(|&total| total < TOO_LARGE) {
        return importances.fill(f32::NAN);
    }
    // A column of zeros has no error to bound, so it never has the least share.
    let unused = totals.map(|total| if total == 0.0 { RANGE } else { 0.0 });
    let scales = totals.map(|total| 1.0 / total.max(f32::MIN_POSITIVE));
    let (most, least) = importances.split_at_mut(importances.len() / 2);
    for (row, (most, least)) in magnitudes.chunks(panel).zip(iter::zip(most, least)) {
        // The bits of magnitudes have their order, and integers vectorise.
        let (mut high, mut low) = (1f32.to_bits() as i32, i32::MAX);
        for (magnitude, (scale, unused)) in iter::zip(row, iter::zip(scales, unused)) {
            let share = magnitude * scale * RANGE;
            high = high.max(share.to_bits() as i32);
            low = low.min((share + unused).to_bits() as i32);
        }
        [*most, *least] = [high, low].map(|bits| f32::from_bits(bits as u32));
    }
}

/// Merges the importances of a group's panels, in the first panel's place.
pub struct Weigh(pub WeightLayout);

impl Kernel for Weigh {
    fn tasks(&self) -> usize {
        self.0.groups
    }

    unsafe fn run(&self, group: usize, buffers: &Buffers, _: *mut u8) {
        let WeightLayout {
            panels,
            in_channels,
            ..
        } = self.0;
        // SAFETY: each panel has filled its rows, and the group's rows are this task's alone.
        let rows = unsafe {
            slice::from_raw_parts_mut(
                self.0.importances(buffers, group, 0),
                2 * panels * in_channels,
            )
        };
        let (merged, others) = rows.split_at_mut(2 * in_channels);
        let (most, least) = merged.split_at_mut(in_channels);
        for panel in others.chunks(2 * in_channels) {
            let (highs, lows) = panel.split_at(in_channels);
            for (most, high) in iter::zip(&mut *most, highs) {
                *most = f32::from_bits(most.to_bits().max(high.to_bits()));
            }
            iter::zip(&mut *least, lows).for_each(|(least, &low)| *least = least.min(low));
        }
        iter::zip(least, most).for_each(|(least, most)| *least = most.min(SLACK * *least));
    }
}
