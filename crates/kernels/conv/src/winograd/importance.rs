//! How much each input channel counts in the outputs.
//!
//! Outliers are judged by what they contribute. Otherwise a channel of large values and small
//! weights, such as a pressure, would hide a no-data marker in the channel beside it.

use std::slice;

use tremula_kernel::{Buffers, Kernel};

use super::weights::WeightLayout;

/// Importances run from 1 to this, so a weighted input overflows no later than the input itself.
const RANGE: f32 = (1u32 << 30) as f32;
/// From here up, a transform of the weights might overflow.
const TOO_LARGE: f32 = 1e20;

/// The sum of the magnitudes of a row of staged weights, whose length is a multiple of four.
pub fn magnitude(weights: &[f32]) -> f32 {
    let mut lanes = [0.0; 4];
    for four in weights.as_chunks::<4>().0 {
        for (lane, weight) in lanes.iter_mut().zip(four) {
            *lane += weight.abs();
        }
    }
    lanes.iter().sum()
}

/// Turns the magnitudes that each panel of a group left into importances, in the first panel's place.
/// Weights that cannot be transformed give a NaN, which makes an outlier of every input.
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
        // SAFETY: each panel has filled its row, and the group's rows are this task's alone.
        let rows = unsafe {
            slice::from_raw_parts_mut(self.0.magnitudes(buffers, group, 0), panels * in_channels)
        };
        let (totals, others) = rows.split_at_mut(in_channels);
        for row in others.chunks(in_channels) {
            totals
                .iter_mut()
                .zip(row)
                .for_each(|(total, part)| *total += part);
        }
        let largest = totals.iter().copied().fold(f32::MIN_POSITIVE, f32::max);
        for total in totals {
            *total = if *total < TOO_LARGE {
                (*total / largest * RANGE).max(1.0)
            } else {
                f32::NAN
            };
        }
    }
}
