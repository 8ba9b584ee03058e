//! How a problem is cut over tiles, and the largest piece that results.

use smallvec::SmallVec;

use super::method::Method;
use super::problem::{Axis, Problem};
use crate::timing::ceil_div;

pub(crate) type PerAxis<T> = SmallVec<[T; 4]>;

/// The pieces that channels are cut into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ChannelSplit {
    pub parallel: u64,
    pub serial: u64,
}

impl ChannelSplit {
    pub fn pieces(&self) -> u64 {
        self.parallel * self.serial
    }
}

/// The pieces that each dimension is cut into.
///
/// Tiles are numbered with output channels innermost, so that neighbours on one bus share their
/// input; then come the summed dimensions, the positions and the groups.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Partition {
    pub groups: u64,
    pub out_channels: ChannelSplit,
    pub in_channels: ChannelSplit,
    pub kernel: PerAxis<u64>,
    pub batch: u64,
    pub field: PerAxis<u64>,
}

impl Partition {
    pub fn whole(rank: usize) -> Self {
        let uncut = ChannelSplit {
            parallel: 1,
            serial: 1,
        };
        let ones = PerAxis::from_elem(1, rank);
        Self {
            groups: 1,
            out_channels: uncut,
            in_channels: uncut,
            kernel: ones.clone(),
            batch: 1,
            field: ones,
        }
    }

    /// The tiles whose partial sums add up to one output.
    pub fn depth(&self) -> u64 {
        self.in_channels.parallel * self.kernel.iter().product::<u64>()
    }

    /// The tiles that use the same weights.
    pub fn position_tiles(&self) -> u64 {
        self.batch * self.field.iter().product::<u64>()
    }

    pub fn tiles(&self) -> u64 {
        self.groups * self.out_channels.parallel * self.depth() * self.position_tiles()
    }

    /// The split of the batch for 0, and then of each field dimension.
    pub(super) fn position_split(&mut self, index: usize) -> &mut u64 {
        index
            .checked_sub(1)
            .map_or(&mut self.batch, |dim| &mut self.field[dim])
    }

    pub fn iterations(&self) -> u64 {
        self.in_channels.serial * self.out_channels.serial
    }
}

/// The largest piece of work of one tile in one serial iteration.
#[derive(Clone, Copy, Debug)]
pub(super) struct Piece {
    pub group_blocks: f64,
    pub in_blocks: f64,
    pub out_blocks: f64,
    /// Steps through the kernel's outer dimensions; AMP takes several rows in one.
    pub outer_taps: f64,
    pub inner_taps: f64,
    pub inner_stride: f64,
    /// Whether inputs and outputs pair off in one flat run, with one tap.
    pub is_pointwise: bool,
    pub positions: f64,
    /// The positions to which one tap contributes.
    pub positions_per_tap: f64,
    /// How many of those follow each other in a row.
    pub row_length: f64,
    /// Elements, padded to whole blocks.
    pub inputs: f64,
    pub weights: f64,
    pub partials: f64,
    /// Input elements once the tile has unfolded them; 0 if it does not.
    pub unfolded_inputs: f64,
    /// The elements of the input and of the weights that lie in blocks filled up with zeros.
    pub padded: [f64; 2],
    /// The real elements that lie side by side in such a block.
    pub padded_run: f64,
    /// The tiles that use the same weights.
    pub position_tiles: f64,
}

/// The sizes along one axis, as plain numbers for the search's inner loop.
#[derive(Clone, Copy, Debug)]
pub(super) struct AxisSizes {
    input: u64,
    pub kernel: u64,
    pub output: u64,
    stride: u64,
    input_dilation: u64,
    kernel_dilation: u64,
    /// One tap meets an input at one output in this many.
    output_gap: u64,
    /// The outputs that one tap can reach at all.
    reach: u64,
    is_pointwise: bool,
    /// Whether the tile folds its taps into input channels.
    is_unfolded: bool,
}

impl AxisSizes {
    fn new(axis: &Axis, is_unfolded: bool) -> Self {
        let common = gcd(axis.stride, axis.input_dilation);
        Self {
            input: axis.input.size(),
            kernel: axis.kernel.size(),
            output: axis.output.size(),
            stride: axis.stride,
            input_dilation: axis.input_dilation,
            kernel_dilation: axis.kernel_dilation,
            output_gap: axis.input_dilation / common,
            reach: axis.input.size().div_ceil(axis.stride / common),
            is_pointwise: axis.is_pointwise(),
            is_unfolded,
        }
    }

    /// The inputs that a tile receives for so many outputs and taps: their whole span.
    fn inputs(&self, outputs: u64, taps: u64) -> u64 {
        let span = (outputs - 1) * self.stride + (taps - 1) * self.kernel_dilation + 1;
        span.div_ceil(self.input_dilation).min(self.input)
    }

    fn outputs_per_tap(&self, outputs: u64) -> u64 {
        if self.is_unfolded {
            outputs
        } else {
            outputs.div_ceil(self.output_gap).min(self.reach)
        }
    }

    /// The least inputs that the pieces of any cut receive together.
    fn least_inputs(&self, taps: u64) -> u64 {
        let alone = self.inputs(1, taps).saturating_mul(self.output);
        let dense = self.output.saturating_mul(self.stride.min(taps)) / self.input_dilation;
        alone.min(dense).min(self.inputs(self.output, taps)).max(1)
    }
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// A problem measured in one method's blocks.
#[derive(Clone, Debug)]
pub(super) struct Sizes {
    pub method: Method,
    pub group_blocks: u64,
    pub in_blocks: u64,
    pub out_blocks: u64,
    in_channels: u64,
    /// The real groups and input channels of the last block of each, if it is not full.
    ragged: [u64; 2],
    /// Merged groups have block-diagonal weights, so all their blocks hold zeros.
    is_diagonal: bool,
    pub batch: u64,
    pub axes: PerAxis<AxisSizes>,
}

impl Sizes {
    pub fn new(problem: &Problem, method: Method, tile_expand_dims: &[usize]) -> Self {
        let axes = problem.axes.iter().enumerate();
        Self {
            method,
            group_blocks: problem.groups.div_ceil(method.groups),
            in_blocks: problem.in_channel_count().div_ceil(method.in_channels),
            out_blocks: problem.out_channel_count().div_ceil(method.out_channels),
            in_channels: problem.in_channel_count(),
            ragged: [
                problem.groups % method.groups,
                problem.in_channel_count() % method.in_channels,
            ],
            is_diagonal: problem.combined > 1,
            batch: problem.batch.size(),
            axes: axes
                .map(|(dim, axis)| AxisSizes::new(axis, tile_expand_dims.contains(&dim)))
                .collect(),
        }
    }

    /// The piece that `partition` gives.
    pub fn piece(&self, partition: &Partition) -> Piece {
        self.least_piece(partition, 1 + self.axes.len(), 1)
    }

    /// A piece no larger than any that comes of cutting the first `settled` of the batch and the
    /// field's dimensions as `partition` does, and the others over at most `tiles` tiles.
    pub fn least_piece(&self, partition: &Partition, settled: usize, tiles: u64) -> Piece {
        // Positions, those of one tap, and inputs: in the settled dimensions, and in the others.
        let (mut cut, mut uncut) = ([1.0; 3], [1.0; 3]);
        let (mut row, mut position_tiles) = (1.0, 1);
        if settled > 0 {
            (cut, position_tiles) = (
                [self.batch.div_ceil(partition.batch) as f64; 3],
                partition.position_tiles(),
            );
        } else {
            uncut = [self.batch as f64; 3];
        }
        for (dim, axis) in self.axes.iter().enumerate() {
            let taps = axis.kernel.div_ceil(partition.kernel[dim]);
            let (counts, outputs, inputs) = if dim + 1 < settled {
                let outputs = axis.output.div_ceil(partition.field[dim]);
                (&mut cut, outputs, axis.inputs(outputs, taps))
            } else {
                (&mut uncut, axis.output, axis.least_inputs(taps))
            };
            row = axis.outputs_per_tap(outputs) as f64;
            *counts = [
                counts[0] * outputs as f64,
                counts[1] * row,
                counts[2] * inputs as f64,
            ];
        }
        let tiles = tiles.min(uncut[0] as u64);
        let [positions, per_tap, inputs] =
            [0, 1, 2].map(|count| cut[count] * ceil_div(uncut[count], tiles as f64));
        self.piece_with(
            partition,
            Field {
                positions,
                per_tap,
                inputs,
                row,
            },
            position_tiles * tiles,
        )
    }

    fn piece_with(&self, partition: &Partition, field: Field, position_tiles: u64) -> Piece {
        let method = &self.method;
        let group_blocks = self.group_blocks.div_ceil(partition.groups) as f64;
        let out_blocks = self.out_blocks.div_ceil(partition.out_channels.pieces()) as f64;
        let mut in_blocks = self.in_blocks.div_ceil(partition.in_channels.pieces()) as f64;
        let groups = group_blocks * method.groups as f64;
        let out_channels = out_blocks * method.out_channels as f64;
        let mut in_channels = in_blocks * method.in_channels as f64;

        let height = method.filter_height();
        let (mut outer_taps, mut inner_taps, mut taps, mut unfolded_taps) = (1.0, 1.0, 1.0, 1.0);
        let (mut is_pointwise, mut unfolds) = (height == 1, false);
        for (dim, axis) in self.axes.iter().enumerate() {
            let own = axis.kernel.div_ceil(partition.kernel[dim]);
            outer_taps *= inner_taps;
            if axis.is_unfolded {
                (inner_taps, unfolds) = (1.0, true);
                unfolded_taps *= own as f64;
                continue;
            }
            let rows = if dim == 0 { height } else { 1 };
            inner_taps = own.div_ceil(rows) as f64;
            taps *= own as f64;
            is_pointwise &= axis.is_pointwise;
        }
        let mut unfolded_inputs = 0.0;
        if unfolds {
            // The tile receives only real channels, and makes whole blocks as it unfolds them.
            in_channels = in_channels.min(self.in_channels as f64);
            in_blocks = ceil_div(in_channels * unfolded_taps, method.in_channels as f64);
            unfolded_inputs = groups * in_blocks * method.in_channels as f64 * field.positions;
        }
        let inputs = groups * in_channels * field.inputs;
        let weights = groups * out_channels * in_blocks * method.in_channels as f64 * taps;
        let (ragged_share, padded_run) = match self.ragged {
            [0, 0] => (0.0, 1),
            _ if unfolds => (0.0, 1),
            [real, 0] => (1.0 / group_blocks, real * method.in_channels),
            [_, real] => (method.in_channels as f64 / in_channels, real),
        };
        let padded_weights = if self.is_diagonal { 1.0 } else { ragged_share };
        Piece {
            group_blocks,
            in_blocks,
            out_blocks,
            outer_taps,
            inner_taps,
            inner_stride: self.axes.last().map_or(1.0, |axis| axis.stride as f64),
            is_pointwise,
            positions: field.positions,
            positions_per_tap: field.per_tap,
            row_length: field.row,
            inputs,
            weights,
            padded: [
                (inputs * ragged_share).round(),
                (weights * padded_weights).round(),
            ],
            padded_run: padded_run as f64,
            partials: groups * out_channels * field.positions,
            unfolded_inputs,
            position_tiles: position_tiles as f64,
        }
    }
}

/// A tile's share of the batch and the field, per channel.
struct Field {
    positions: f64,
    per_tap: f64,
    inputs: f64,
    row: f64,
}
