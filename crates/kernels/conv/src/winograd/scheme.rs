//! Chooses the tiles, and how they are blocked and shared among threads.

use num_integer::Integer;
use tremula_kernel::Machine;
use tremula_types::Window;

use super::{
    points::{MAX_POINTS, MOST_EXACT_POINTS},
    products::{Cut, MOST_HELD_TAPS, PANEL_VECTORS},
    tiling::Tiling,
};
use crate::{
    cost,
    problem::{CHANNEL, Convolution},
};

/// The most that the predicted error may be, relative to the result's norm. The promise is 1e-5, and
/// structured weights, such as a shift, come out up to 1.7 times the prediction.
const ERROR_BUDGET: f64 = 5.6e-6;
/// The longest runs of products that are summed in a row. Shorter ones are slower but round less.
const CHUNKS: [usize; 4] = [256, 128, 64, 32];
const MOST_SCRATCH: f64 = (3 << 20) as f64;

/// Larger kernels belong to weight gradients, whose outputs are too few to repay the transforms.
const MOST_TAPS: usize = 4096;
/// Weighing a panel takes scratch for each input channel.
const MOST_CHANNELS: usize = 1 << 14;
/// How many tilings, of those with the least arithmetic, have their blockings weighed.
const SHORTLIST: usize = 24;

/// Tiles in a block of the schedule that the shortlist is drawn up with.
const ROUGH_BLOCK: usize = 24;

/// The choices that decide a result's bits.
#[derive(Clone, Debug)]
pub struct Scheme {
    /// Three dimensions; the field's own come last.
    pub(super) tilings: [Tiling; 3],
    /// The length of each point's sum: the folds of every input channel.
    pub(super) depth: usize,
    pub(super) chunk: usize,
    /// Taps of the innermost dimension that weights are evaluated from as they are used, or 1 if
    /// they are transformed ahead.
    pub(super) held: usize,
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
            || !(1..=MOST_CHANNELS).contains(&conv.in_channels)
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
                    let tilings = [outer.0, middle.0, inner.0];
                    let held = [
                        Some(1),
                        Some(inner.0.taps).filter(|taps| (2..=MOST_HELD_TAPS).contains(taps)),
                    ];
                    schemes.extend(held.into_iter().filter_map(|held| {
                        Self::new(conv, tilings, held?, amplification, machine)
                    }));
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
        held: usize,
        amplification: f64,
        machine: &Machine,
    ) -> Option<Self> {
        let depth = tilings.iter().map(Tiling::fold_count).product::<usize>() * conv.in_channels;
        let panel = PANEL_VECTORS * machine.level.lanes();
        // Held taps serve several points, so they must stay in the first-level cache.
        let most = if held > 1 {
            (machine.l1 / 2 / (held * panel * size_of::<f32>())).max(1)
        } else {
            depth
        };
        let chunks = CHUNKS.map(|longest| depth.div_ceil(depth.div_ceil(longest.min(most))));
        let chunk = chunks
            .into_iter()
            .find(|&chunk| amplification * rounding(depth, chunk) <= ERROR_BUDGET)?;
        let mut scheme = Self {
            tilings,
            depth,
            chunk,
            held,
            cycles: 0.0,
        };
        let few = scheme.tiles(conv) < 2 * ROUGH_BLOCK && conv.out_channels > panel;
        let rough = Schedule {
            blocks: if few {
                1
            } else {
                scheme.tiles(conv).div_ceil(2 * ROUGH_BLOCK) * 2
            }
            .min(scheme.groups(conv)),
            width: (2 * panel).min(conv.out_channels.next_multiple_of(machine.level.lanes())),
            column_parts: 1 + usize::from(few),
        };
        scheme.cycles = scheme.time(conv, machine, rough);
        (scheme.points() > 1).then_some(scheme)
    }

    pub(super) fn points(&self) -> usize {
        self.tilings.iter().map(Tiling::points).product()
    }

    /// Points that take their weights from the same stored values.
    pub(super) fn points_in_set(&self) -> usize {
        if self.held > 1 {
            self.tilings[2].points()
        } else {
            1
        }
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
        let (tiles, lanes) = (self.tiles(conv), machine.level.lanes());
        let whole = if conv.out_channels > lanes {
            conv.out_channels.next_multiple_of(PANEL_VECTORS * lanes)
        } else {
            lanes
        };
        let mut best: Option<(f64, Schedule)> = None;
        let mut tried = Vec::new();
        for rows in [6, 12, 14, 18, 24, 28, 36, 42, 56, 72, 112] {
            let least = tiles.div_ceil(rows);
            for blocks in [least, least.next_multiple_of(machine.threads)] {
                if tried.contains(&blocks) {
                    continue;
                }
                tried.push(blocks);
                let sharing = machine.threads / machine.threads.gcd(&(blocks * conv.groups));
                for (panels, parts) in [1, 2, 4, 8]
                    .into_iter()
                    .flat_map(|it| [(it, 1), (it, sharing)])
                {
                    // An output that is far away is best written in runs of several cache lines.
                    let least = if conv.output.strides[CHANNEL] == 1 {
                        64
                    } else {
                        0
                    };
                    let width = (panels * PANEL_VECTORS * lanes).max(least).min(whole);
                    let column_parts = parts.min(conv.out_channels.div_ceil(width));
                    let schedule = Schedule {
                        blocks: blocks.min(self.groups(conv)),
                        width,
                        column_parts,
                    };
                    if self.fits(conv, machine, schedule) {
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

    /// The vectors that hold a tile's input at one point. Few channels share theirs among folds.
    fn input_vectors(&self, conv: &Convolution, lanes: usize) -> usize {
        let inner = &self.tilings[2];
        let dense = conv.in_channels < lanes && inner.window.dilation == 1;
        let together = conv.in_channels
            * if dense {
                inner.tap_step.min(inner.fold_count())
            } else {
                1
            };
        self.depth.div_ceil(together) * together.div_ceil(lanes)
    }

    /// Bytes of a block's transformed input, and of its sums.
    fn block_bytes(&self, conv: &Convolution, machine: &Machine, schedule: Schedule) -> [f64; 2] {
        let (values, lanes) = (
            (self.block_tiles(conv, schedule.blocks) * self.points()) as f64,
            machine.level.lanes(),
        );
        [self.input_vectors(conv, lanes) * lanes, schedule.width]
            .map(|length| 4.0 * values * length as f64)
    }

    fn fits(&self, conv: &Convolution, machine: &Machine, schedule: Schedule) -> bool {
        let [input, sums] = self.block_bytes(conv, machine, schedule);
        let rows = (self.points() / self.tilings[2].points()
            * (2 + 3 * self.depth / conv.in_channels)) as f64;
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
        let [input, sums] = self.block_bytes(conv, machine, schedule);
        let vector = 4.0 * lanes as f64;
        let pass = |tiling: &Tiling| {
            if tiling.points() > 1 {
                1.0 + 0.19 * tiling.points() as f64
            } else {
                0.0
            }
        };
        let transposing = if conv.input.strides[CHANNEL] == 1 {
            0.0
        } else {
            1.2
        };
        let run = inner.groups().min(rows / inner.spread).min(8);
        let runs = (rows / inner.spread) as f64 / run as f64;

        let folds = (outer.fold_count() * middle.fold_count()) as f64;
        let pixels = folds * rows_of_points * runs * inner.extent(run) as f64;
        let staged = pixels * conv.in_channels as f64 / lanes as f64;

        let transform_input = 8.0 * pixels
            + staged * (1.5 + transposing + pass(outer) + pass(middle))
            + input / vector * (pass(inner).max(1.0) + cost::spill(machine, input + sums))
            + runs * folds * 500.0;

        let column_blocks = conv.out_channels.div_ceil(schedule.width) as f64;
        let columns = conv.out_channels.min(schedule.width);
        let (blocks, threads) = ((schedule.blocks * conv.groups) as f64, machine.threads);
        let parts = schedule.column_parts as f64;
        let arithmetic = self.arithmetic(machine, [rows, columns]);
        let weights = 4.0
            * (self.points() / self.points_in_set() * self.held * self.depth * schedule.width)
                as f64;
        let all_weights = weights * column_blocks * conv.groups as f64;
        let rounds = (schedule.blocks as f64 * parts / threads as f64).max(1.0);
        let far_input = 0.17 * input / cost::rate(machine, input + sums + weights);
        let multiply = cost::with_weights(
            machine,
            arithmetic,
            [weights, all_weights / parts],
            rounds,
            input + sums,
        ) + far_input;

        let vectors = tiles * columns.div_ceil(lanes) as f64;
        // Short rows of channels that are pages apart, as in a weight gradient, each miss the cache.
        let is_scattered =
            conv.output.strides[CHANNEL].unsigned_abs() >= 1024 && inner.window.output < 16;
        let scattering = if is_scattered {
            40.0 * lanes as f64 / inner.window.output as f64
        } else {
            0.0
        };
        let outputs = (outer.outputs * middle.outputs * inner.outputs) as f64;
        let transform_output = vectors
            * (points * (pass(inner).max(1.0) + 0.7 * cost::spill(machine, 0.65 * sums))
                + rows_of_points * inner.outputs as f64 * (pass(middle) + pass(outer))
                + outputs * (2.7 + scattering))
            + runs * (100.0 + 30.0 * (outer.outputs * middle.outputs) as f64);

        let each_column_block = multiply + transform_output;
        let repack = if conv.constant_weights {
            0.0
        } else {
            // Weights that outgrow the caches are written to memory, and read back.
            let each = if all_weights > 4.0 * machine.l2 as f64 {
                45.0
            } else {
                20.0
            };
            all_weights / vector * each / threads as f64
        };
        let each = transform_input + (column_blocks / parts).ceil() * each_column_block;
        repack + cost::on_threads(each, blocks * parts, threads)
    }

    /// The cycles of a block's products at all the points.
    fn arithmetic(&self, machine: &Machine, [rows, columns]: [usize; 2]) -> f64 {
        let (chunks, vectors) = (
            self.depth.div_ceil(self.chunk) as f64,
            columns.div_ceil(machine.level.lanes()),
        );
        // The weights at zero and at infinity are single taps.
        let inner = self.tilings[2].points();
        let single = (2 - inner % 2) as f64 / inner as f64;
        let panel = |vectors: usize| {
            let cycles = |terms| {
                Cut::new(rows, vectors, machine.level).cycles(self.depth as f64 / chunks, terms)
            };
            single * cycles(1) + (1.0 - single) * cycles(self.held)
        };
        let panels = (vectors / PANEL_VECTORS) as f64 * panel(PANEL_VECTORS)
            + (vectors % PANEL_VECTORS) as f64 * panel(1);
        self.points() as f64 * chunks * panels
    }
}

/// The relative error of one point's sum: a few roundings in the transforms, then one for each
/// addition, of a partial sum that grows as a random walk.
fn rounding(depth: usize, chunk: usize) -> f64 {
    1.9e-8 * (24.0 + (chunk + depth / chunk) as f64).sqrt()
}
