//! Chooses the tiles, and how they are blocked and shared among threads.

use num_integer::Integer;
use tremula_kernel::{Machine, Microkernel, TILE_ROWS};
use tremula_types::Window;

use super::{
    points::{MAX_POINTS, MOST_EXACT_POINTS},
    tiling::Tiling,
};
use crate::{
    cost,
    problem::{CHANNEL, Convolution},
};

/// The most that the predicted error may be, relative to the result's norm. The promise is 1e-5.
const ERROR_BUDGET: f64 = 7e-6;
/// The longest runs of products that are summed in a row. Shorter ones are slower but round less.
const CHUNKS: [usize; 2] = [256, 64];
const MOST_SCRATCH: f64 = (3 << 20) as f64;

/// Larger kernels belong to weight gradients, whose outputs are too few to repay the transforms.
const MOST_TAPS: usize = 4096;
/// How many tilings, of those with the least arithmetic, have their blockings weighed.
const SHORTLIST: usize = 24;

/// The choices that decide a result's bits.
#[derive(Clone, Debug)]
pub struct Scheme {
    /// Three dimensions; the field's own come last.
    pub(super) tilings: [Tiling; 3],
    /// The length of each point's sum: the folds of every input channel.
    pub(super) depth: usize,
    pub(super) chunk: usize,
    /// The estimated time.
    pub cycles: f64,
}

/// The choices that do not.
#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    /// Blocks that the groups of tiles are cut into.
    pub blocks: usize,
    /// Output channels that are summed before they are transformed back.
    pub width: usize,
    /// Tasks that divide a block's output channels, and so the weights. Each transforms the input
    /// for itself, which costs less than passing it between cores.
    pub column_parts: usize,
}

impl Scheme {
    /// The fastest scheme that keeps the rules on numbers, if any transforms something.
    pub fn best(conv: &Convolution, machine: &Machine) -> Option<Self> {
        let missing = 3usize.checked_sub(conv.windows.len())?;
        if !(1..=MOST_TAPS).contains(&conv.sum_shape()[1..].iter().product())
            || conv.in_channels == 0
        {
            return None;
        }
        let most_points = if conv.exact {
            MOST_EXACT_POINTS
        } else {
            MAX_POINTS
        };
        let [outer, middle, inner] = [0usize, 1, 2].map(|dim| {
            let window = dim
                .checked_sub(missing)
                .map_or(Window::pointwise(1), |dim| conv.windows[dim]);
            let choices = Tiling::choices(window, most_points).into_iter();
            choices
                .map(|tiling| (tiling, tiling.amplification()))
                .collect::<Vec<_>>()
        });
        let mut schemes = Vec::new();
        for outer in &outer {
            for middle in &middle {
                for inner in &inner {
                    let amplification = outer.1 * middle.1 * inner.1;
                    schemes.extend(Self::new(
                        conv,
                        [outer.0, middle.0, inner.0],
                        amplification,
                        machine,
                    ));
                }
            }
        }
        let by_cycles = |a: &Self, b: &Self| a.cycles.total_cmp(&b.cycles);
        schemes.sort_by(by_cycles);
        let scheduled = schemes.into_iter().filter_map(|scheme| {
            let (cycles, _) = scheme.schedule(conv, machine)?;
            Some(Self { cycles, ..scheme })
        });
        scheduled.take(SHORTLIST).min_by(by_cycles)
    }

    fn new(
        conv: &Convolution,
        tilings: [Tiling; 3],
        amplification: f64,
        machine: &Machine,
    ) -> Option<Self> {
        let depth = tilings.iter().map(Tiling::fold_count).product::<usize>() * conv.in_channels;
        let chunks = CHUNKS.map(|longest| depth.div_ceil(depth.div_ceil(longest)));
        let chunk = chunks
            .into_iter()
            .find(|&chunk| amplification * rounding(depth, chunk) <= ERROR_BUDGET)?;
        let mut scheme = Self {
            tilings,
            depth,
            chunk,
            cycles: 0.0,
        };
        let panel = Microkernel::of(machine.level).panel;
        let rough = Schedule {
            blocks: scheme.tiles(conv).div_ceil(4 * TILE_ROWS),
            width: 2 * panel,
            column_parts: 1,
        };
        scheme.cycles = scheme.time(
            conv,
            &Machine {
                threads: 1,
                ..*machine
            },
            rough,
        );
        (scheme.points() > 1).then_some(scheme)
    }

    pub(super) fn points(&self) -> usize {
        self.tilings.iter().map(Tiling::points).product()
    }

    /// Groups of tiles along the innermost dimension, in all the rows of all the samples.
    pub(super) fn groups(&self, conv: &Convolution) -> usize {
        let rows: usize = self.tilings[..2]
            .iter()
            .map(|it| it.groups() * it.spread)
            .product();
        conv.batch * rows * self.tilings[2].groups()
    }

    fn tiles(&self, conv: &Convolution) -> usize {
        self.groups(conv) * self.tilings[2].spread
    }

    /// Tiles in the largest block.
    pub(super) fn block_tiles(&self, conv: &Convolution, blocks: usize) -> usize {
        self.groups(conv).div_ceil(blocks) * self.tilings[2].spread
    }

    /// The fastest schedule within the limits on memory, with its time.
    pub(super) fn schedule(
        &self,
        conv: &Convolution,
        machine: &Machine,
    ) -> Option<(f64, Schedule)> {
        let (tiles, panel) = (self.tiles(conv), Microkernel::of(machine.level).panel);
        let mut best: Option<(f64, Schedule)> = None;
        for rows in [1, 2, 3, 4, 5, 6, 8, 12, 20].map(|tiles| tiles * TILE_ROWS) {
            let least = tiles.div_ceil(rows);
            for blocks in [least, least.next_multiple_of(machine.threads)] {
                let sharing = machine.threads / machine.threads.gcd(&(blocks * conv.groups));
                for (panels, parts) in [1, 2, 4, 8]
                    .into_iter()
                    .flat_map(|it| [(it, 1), (it, sharing)])
                {
                    let width = (panels * panel).min(conv.out_channels.next_multiple_of(panel));
                    let column_parts = parts.min(conv.out_channels.div_ceil(width));
                    let schedule = Schedule {
                        blocks: blocks.min(self.groups(conv)),
                        width,
                        column_parts,
                    };
                    if self.fits(conv, schedule) {
                        let cycles = self.time(conv, machine, schedule);
                        best = best
                            .filter(|best| best.0 <= cycles)
                            .or(Some((cycles, schedule)));
                    }
                }
            }
        }
        best
    }

    /// Bytes of a block's transformed input, and of its sums.
    fn block_bytes(&self, conv: &Convolution, schedule: Schedule) -> [f64; 2] {
        let values = (self.block_tiles(conv, schedule.blocks) * self.points()) as f64;
        [self.depth, schedule.width].map(|length| 4.0 * values * length as f64)
    }

    fn fits(&self, conv: &Convolution, schedule: Schedule) -> bool {
        let [input, sums] = self.block_bytes(conv, schedule);

        let rows =
            (self.points() / self.tilings[2].points() * (2 + self.depth / conv.in_channels)) as f64;
        let strip = 64.0 * rows * self.tilings[2].extent(1) as f64;
        input + sums + strip <= MOST_SCRATCH
    }

    fn time(&self, conv: &Convolution, machine: &Machine, schedule: Schedule) -> f64 {
        let ([outer, middle, inner], lanes) = (&self.tilings, machine.level.lanes());
        let (rows, points) = (
            self.block_tiles(conv, schedule.blocks),
            self.points() as f64,
        );
        let (tiles, rows_of_points) = (rows as f64, points / inner.points() as f64);
        let [input, sums] = self.block_bytes(conv, schedule);
        let vector = 4.0 * lanes as f64;
        let pass = |tiling: &Tiling| {
            if tiling.points() > 1 {
                0.7 + 0.11 * tiling.points() as f64
            } else {
                0.0
            }
        };
        let transposing = |strides: &[isize]| if strides[CHANNEL] == 1 { 0.0 } else { 2.0 };
        let run = inner.groups().min(rows / inner.spread).min(8);
        let runs = (rows / inner.spread) as f64 / run as f64;

        let folds = (outer.fold_count() * middle.fold_count()) as f64;
        let pixels = folds * rows_of_points * runs * inner.extent(run) as f64;
        let staged = pixels * conv.in_channels as f64 / lanes as f64;
        let row = (self.depth as f64 / folds / lanes as f64).ceil();
        let transform_input = 1.5 * pixels
            + staged * (2.3 + transposing(&conv.input.strides) + pass(outer) + pass(middle))
            + tiles
                * points
                * folds
                * row
                * (pass(inner).max(1.0) + cost::spill(machine, input + sums))
            + runs * folds * 500.0;

        let columns = conv.out_channels.min(schedule.width);
        let column_blocks = conv.out_channels.div_ceil(schedule.width) as f64;
        let chunks = self.depth.div_ceil(self.chunk) as f64;
        let arithmetic =
            points * chunks * (40.0 + cost::product(machine, [rows, columns], self.chunk, 1));
        let weights = 4.0 * points * (self.depth * schedule.width) as f64;
        let all_weights = weights * column_blocks * conv.groups as f64;
        let far_input = (cost::spill(machine, input + sums) - 1.2).max(0.0) * 0.4 * input / vector;
        let multiply = cost::with_weights(machine, arithmetic, weights, all_weights) + far_input;

        let vectors = tiles * columns.div_ceil(lanes) as f64;
        let outputs = (outer.outputs * middle.outputs * inner.outputs) as f64;
        let transform_output = vectors
            * (points * (pass(inner).max(1.0) + 0.6 * cost::spill(machine, 1.5 * sums))
                + rows_of_points * inner.outputs as f64 * (pass(middle) + pass(outer))
                + outputs * (1.5 + transposing(&conv.output.strides)))
            + runs * (200.0 + 50.0 * (outer.outputs * middle.outputs) as f64);

        let (blocks, threads) = ((schedule.blocks * conv.groups) as f64, machine.threads);
        let each_column_block = multiply + transform_output;
        let repack = if conv.constant_weights {
            0.0
        } else {
            all_weights / vector * 7.0 / threads as f64
        };
        let parts = schedule.column_parts as f64;
        let each = transform_input + (column_blocks / parts).ceil() * each_column_block;
        repack + cost::on_threads(each, blocks * parts, threads)
    }
}

/// The relative error of one point's sum: a few roundings in the transforms, then one for each
/// addition, of a partial sum that grows as a random walk.
fn rounding(depth: usize, chunk: usize) -> f64 {
    1.9e-8 * (24.0 + (chunk + depth / chunk) as f64).sqrt()
}
