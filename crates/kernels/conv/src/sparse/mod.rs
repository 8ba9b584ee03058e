//! Skips the zeros of an input whose channels are adjacent. After a ReLU about half are zeros, and
//! in a trained network's later layers far more.
//!
//! Zeros fall differently in each pixel, so many pixels cannot share a register tile. Instead a block
//! of weights stays in the first-level cache, and pixels cross it two at a time. A core loads about
//! as fast as it multiplies, so it takes few zeros for this to beat a dense product.

mod pixels;
mod run;
mod sweep;
mod weights;

use pixels::Pixels;
use run::Compute;
use sweep::MOST_DEPTH;
use tremula_kernel::{Level, Machine, Routine};
use tremula_types::ElementType;
use weights::{PackWeights, WeightLayout};

use crate::{
    cost,
    problem::{CHANNEL, Convolution, FIELD, Method},
};

/// Blocks are added one after another.
const MOST_BLOCKS: usize = cost::LONGEST_SUM;
/// The most entries in a table of pixels by taps.
const MOST_POINTERS: usize = 1 << 16;
/// The most pixels that meet a block of weights in turn.
const MOST_ROWS: usize = 256;
/// Up to this many pixels, it pays to find the weights that none of them needs, and not fetch those.
const FEW_ROWS: usize = 4;

/// A convolution that this method applies to, with the choices that decide its bits.
pub struct Sparse {
    weights: WeightLayout,
    pixels: Pixels,
    /// Whether pairs share their loads.
    shares: bool,
    /// The estimated time.
    pub cycles: f64,
}

impl Sparse {
    pub fn new(conv: &Convolution, machine: &Machine) -> Option<Self> {
        let (taps, shape) = (
            conv.sum_shape()[1..]
                .iter()
                .copied()
                .fold(1, usize::saturating_mul),
            conv.output_shape(),
        );
        // Other levels have no quick way from a comparison to its bits.
        let is_promising = conv.nonzero_percent < 100 && machine.level >= Level::Avx2;
        let applies = conv.constant_weights
            && !shape.contains(&0)
            && conv.input.ty == ElementType::Float
            && conv.input.strides[CHANNEL] == 1
            && (1..=MOST_BLOCKS)
                .contains(&conv.in_channels.div_ceil(MOST_DEPTH).saturating_mul(taps));
        if !applies || !(is_promising || conv.method == Some(Method::Sparse)) {
            return None;
        }
        let pixels = Pixels::of(conv);
        // Sharing lets one pixel's zeros change the order of the other's sum. Like a Winograd tile, that
        // is only for a network layer, and stays within a sample.
        let field: usize = shape[FIELD..].iter().product();
        let shares = !conv.exact && (pixels.run <= field || field.is_multiple_of(2));

        let lanes = machine.level.lanes();
        let block = conv.in_channels.min(MOST_DEPTH) * lanes * size_of::<f32>();
        let widest = (machine.l1 * 5 / 6 / block).clamp(1, sweep::widest(machine.level));
        let vectors = conv.out_channels.div_ceil(lanes);
        let fewest = vectors.div_ceil(widest);
        let with_panels = |panels: usize| {
            let weights = WeightLayout::new(conv, panels.min(vectors), machine.level);
            let sparse = Self {
                weights,
                pixels: pixels.clone(),
                shares,
                cycles: 0.0,
            };
            Self {
                cycles: sparse.cut(conv, machine).0,
                ..sparse
            }
        };
        (fewest..fewest + 2 * machine.threads)
            .map(with_panels)
            .min_by(|a, b| a.cycles.total_cmp(&b.cycles))
    }

    /// Into how many parts each run of pixels is best cut, with the time.
    fn cut(&self, conv: &Convolution, machine: &Machine) -> (f64, usize) {
        let (run, most) = (
            self.pixels.run,
            MOST_ROWS.min(MOST_POINTERS / self.weights.taps),
        );
        let fewest = run.div_ceil(most);
        let even = fewest
            .next_multiple_of(machine.threads)
            .min(run.div_ceil(2));
        [fewest, even]
            .map(|parts| (self.time(conv, machine, parts), parts))
            .into_iter()
            .min_by(|a, b| a.0.total_cmp(&b.0))
            .expect("there are two")
    }

    /// The most pixels in a part. A cut never parts a pair, whose sums depend on each other's zeros.
    fn rows(&self, parts: usize) -> usize {
        self.pixels
            .run
            .min(2 * self.pixels.run.div_ceil(2).div_ceil(parts))
    }

    fn time(&self, conv: &Convolution, machine: &Machine, parts: usize) -> f64 {
        let (weights, rows) = (&self.weights, self.rows(parts));
        let (density, vectors) = (
            f64::from(conv.nonzero_percent) / 100.0,
            conv.out_channels.div_ceil(machine.level.lanes()) as f64 / weights.panels as f64,
        );
        let depth = conv.in_channels as f64 / weights.slabs as f64;
        let fetched = if rows <= FEW_ROWS {
            1.0 - (1.0 - density).powi(rows as i32)
        } else {
            1.0
        };
        let bytes = fetched * depth * vectors * (machine.level.lanes() * size_of::<f32>()) as f64;
        let pixels =
            rows as f64 / 2.0 * sweep::cycles(depth, density, vectors, self.shares, machine.level);
        // A block that nearly fills the cache loses some of its lines to the pixels and their sums.
        let crowding = if bytes > 0.7 * machine.l1 as f64 {
            1.08
        } else {
            1.0
        };
        let arithmetic = crowding * pixels + bytes / 64.0 + 60.0;
        let all_parts = (self.pixels.runs * parts) as f64;
        let rounds = (all_parts / machine.threads as f64).max(1.0);
        let shared = (machine.threads as f64 / all_parts).max(1.0);
        let block = cost::with_weights(
            machine,
            arithmetic,
            [bytes, weights.bytes() as f64 / shared],
            rounds,
            0.0,
        );
        let each = cost::TASK
            + weights.blocks() as f64 * block
            + rows as f64 * (vectors + 2.0 * weights.taps as f64);
        // Threads that share pixels fetch their input from each other, and the next step their sums.
        let channels = (conv.groups * conv.in_channels + conv.out_channels) as f64;
        let crossing = (1.0 - 1.0 / shared) * rows as f64 * channels * 0.4;
        crossing
            + cost::on_threads(
                each,
                all_parts * (conv.groups * weights.panels) as f64,
                machine.threads,
            )
    }

    /// The routine that runs it on a machine's threads.
    pub fn routine(self, conv: &Convolution, machine: &Machine) -> Routine {
        let ((cycles, parts), weights) = (self.cut(conv, machine), self.weights);
        let (rows, compute) = (
            self.rows(parts),
            Compute::new(conv, self, parts, cycles, machine),
        );
        let description = format!(
            "sparse for {}% nonzeros, in blocks of {rows} pixels and {}x{} weights, in {} tasks",
            conv.nonzero_percent,
            weights.depth,
            weights.stride(0),
            compute.tasks
        );
        Routine {
            prepare: vec![Box::new(PackWeights {
                conv: conv.clone(),
                layout: weights,
                level: machine.level,
            })],
            packed_bytes: weights.bytes(),
            packing: format!("sparse {weights:?}"),
            ..Routine::single(compute, description)
        }
    }
}
