//! The ways to cut up one transformed problem under one method, and what each costs.

use std::ops::RangeInclusive;

use tremula_graph::options::{ChannelSplitConstraints, PartitionConstraints};

use super::cost::Pricer;
use super::goal::Estimate;
use super::method::Family;
use super::piece::{Partition, Piece, Sizes};

/// Serial loops are tried up to this length, unless a constraint asks for a longer one.
const MOST_ITERATIONS: u64 = 4096;
/// Bytes of a tile that a plan leaves for stacks and code.
const CODE_ALLOWANCE: f64 = 8192.0;

/// One transform and method, whose partitions are searched.
pub(super) struct Space<'a> {
    pub sizes: Sizes,
    pub pricer: Pricer<'a>,
    pub pinned: &'a PartitionConstraints,
    /// Merged groups keep their channels on one tile.
    pub splits_channels: bool,
    /// The bytes of the operands and the result, which the plan's tiles hold between them.
    pub resident_bytes: f64,
}

/// The splits worth trying of `blocks` blocks, in rising order: the least that gives each size
/// of piece.
fn splits(blocks: u64, pinned: Option<u32>, most: u64) -> Vec<u64> {
    let most = most.min(blocks);
    if let Some(split) = pinned.map(u64::from) {
        return Vec::from_iter((1..=most).contains(&split).then_some(split));
    }
    std::iter::successors(Some(1), |&split| next_split(blocks, split))
        .take_while(|&split| split <= most)
        .collect()
}

/// The least split of `blocks` whose pieces are smaller than those of `split`.
fn next_split(blocks: u64, split: u64) -> Option<u64> {
    let size = blocks.div_ceil(split);
    (size > 1).then(|| blocks.div_ceil(size - 1))
}

/// The least split of `blocks` whose pieces are as large as those of `split`.
fn least_split_like(blocks: u64, split: u64) -> u64 {
    blocks.div_ceil(blocks.div_ceil(split))
}

/// Serial loops of `first` to `last` iterations over a tile's `blocks` blocks of channels.
#[derive(Clone, Copy)]
pub(super) struct Loops {
    over_outputs: bool,
    blocks: u64,
    pub first: u64,
    pub last: u64,
}

impl Loops {
    const NONE: Self = Self {
        over_outputs: false,
        blocks: 1,
        first: 1,
        last: 1,
    };

    pub fn set(self, partition: &mut Partition, length: u64) {
        (partition.in_channels.serial, partition.out_channels.serial) = if self.over_outputs {
            (1, length)
        } else {
            (length, 1)
        };
    }

    /// The shorter loops and the longer ones, unless there is only one.
    pub fn halves(self) -> Option<[Self; 2]> {
        let middle = least_split_like(self.blocks, (self.first * self.last).isqrt());
        let next = next_split(self.blocks, middle).filter(|_| self.first < self.last)?;
        Some([
            Self {
                last: middle,
                ..self
            },
            Self {
                first: next,
                ..self
            },
        ])
    }
}

/// The candidates for each dimension's split.
pub(super) struct Choices {
    /// Groups, output channels, input channels, then each kernel dimension.
    pub weights: Vec<Vec<u64>>,
    /// The batch, then each field dimension.
    pub positions: Vec<Vec<u64>>,
}

impl Space<'_> {
    pub fn choices(&self, tiles: u64) -> Choices {
        let (sizes, pinned) = (&self.sizes, self.pinned);
        let channel_tiles = if self.splits_channels { tiles } else { 1 };
        let channels = |blocks: u64, pinned: &ChannelSplitConstraints| {
            let serial = pinned.serial.map_or(1, u64::from).max(1);
            splits(blocks.div_ceil(serial), pinned.parallel, channel_tiles)
        };
        let mut out_channels = channels(sizes.out_blocks, &pinned.out_chan_split);
        if pinned.out_chan_split.parallel.is_none() {
            // A split that fills whole buses may be worth an idle tile or two.
            let bus = self.pricer.chip.tiles_per_bus;
            let rounded: Vec<_> = out_channels
                .iter()
                .map(|split| split.next_multiple_of(bus))
                .collect();
            out_channels.extend(
                rounded
                    .into_iter()
                    .filter(|&split| split <= sizes.out_blocks.min(channel_tiles)),
            );
            out_channels.sort_unstable();
            out_channels.dedup();
        }
        let mut weights = vec![
            splits(sizes.group_blocks, pinned.conv_group_split, tiles),
            out_channels,
            channels(sizes.in_blocks, &pinned.in_chan_split),
        ];
        let mut positions = vec![splits(sizes.batch, pinned.batch_split, tiles)];
        for (dim, axis) in (0..).zip(&sizes.axes) {
            weights.push(splits(
                axis.kernel,
                pinned.kernel_split.get(&dim).copied(),
                tiles,
            ));
            positions.push(splits(
                axis.output,
                pinned.field_split.get(&dim).copied(),
                tiles,
            ));
        }
        Choices { weights, positions }
    }

    /// A bound on every plan on `tiles` tiles, and those of its cycles that are outside the vertices.
    pub fn least(&self, tiles: u64) -> (Estimate, f64) {
        let whole = self
            .sizes
            .least_piece(&Partition::whole(self.sizes.axes.len()), 0, 1);
        let tiles = tiles as f64;
        let cost = self.pricer.least_cost(&whole, tiles);
        let (overhead, bytes) = (cost.cycles(self.pricer.chip), cost.temporary_bytes());
        let bound = Estimate {
            cycles: self.pricer.steady_cycles(&whole) / tiles + overhead,
            bytes,
            footprint: bytes + self.resident_bytes / tiles + CODE_ALLOWANCE,
            tiles: 1,
        };
        (bound, overhead)
    }

    pub fn estimate(&self, partition: &Partition, piece: &Piece, is_bound: bool) -> Estimate {
        let cost = self.pricer.cost(partition, piece, is_bound);
        let (chip, bytes) = (self.pricer.chip, cost.temporary_bytes());
        let holders =
            (partition.tiles() / partition.position_tiles()) as f64 * piece.position_tiles;
        let interleaved_top = chip.interleaved_base() as f64 + cost.interleaved_bytes;
        let footprint =
            (bytes + self.resident_bytes / holders + CODE_ALLOWANCE).max(interleaved_top);
        Estimate {
            cycles: cost.cycles(chip),
            bytes,
            footprint,
            tiles: partition.tiles(),
        }
    }

    /// The numbers of tiles, up to `most`, that could share the positions of `partition`. Weights
    /// cross between chips as that number grows, so there is a range for each doubling of the chips.
    pub fn position_tiles(
        &self,
        partition: &Partition,
        most: u64,
    ) -> impl Iterator<Item = RangeInclusive<u64>> + use<> {
        let on_one_chip =
            (self.pricer.chip.tiles_per_ipu as u64 / partition.tiles()).clamp(1, most.max(1));
        let next =
            move |range: &RangeInclusive<u64>| Some(range.end() + 1..=most.min(range.end() * 2));
        std::iter::successors(Some(1..=on_one_chip), next)
            .take_while(move |range| *range.start() <= most)
    }

    /// The serial loops worth trying with `partition`: none, and a range of lengths over each kind
    /// of channel.
    pub fn loops(&self, partition: &Partition) -> impl Iterator<Item = Loops> + use<> {
        let (inputs, outputs) = (&self.pinned.in_chan_split, &self.pinned.out_chan_split);
        let allows_one =
            |split: &ChannelSplitConstraints| split.serial.is_none_or(|length| length == 1);
        let over = |over_outputs: bool| {
            let (all, split, own, other) = match over_outputs {
                true => (
                    self.sizes.out_blocks,
                    partition.out_channels,
                    outputs,
                    inputs,
                ),
                false => (self.sizes.in_blocks, partition.in_channels, inputs, outputs),
            };
            let (blocks, most) = (all.div_ceil(split.parallel), all / split.parallel);
            let (first, last) = match own.serial.map(u64::from) {
                Some(length) => (length, length),
                None => (2, least_split_like(blocks, most.clamp(1, MOST_ITERATIONS))),
            };
            let is_possible = self.splits_channels
                && allows_one(other)
                && 1 < first
                && first <= last
                && last <= most;
            is_possible.then_some(Loops {
                over_outputs,
                blocks,
                first,
                last,
            })
        };
        let unlooped = (allows_one(inputs) && allows_one(outputs)).then_some(Loops::NONE);
        [unlooped, over(false), over(true)].into_iter().flatten()
    }

    /// Whether the method's kernel can take a tile's weights.
    pub fn takes_weights(&self, piece: &Piece) -> bool {
        match self.sizes.method.family {
            Family::Slic { .. } => piece.in_blocks == 1.0 && piece.out_blocks == 1.0,
            Family::Vmac => piece.out_blocks == 1.0,
            Family::OuterProduct => piece.in_blocks * piece.outer_taps * piece.inner_taps == 1.0,
            Family::Amp { .. } | Family::Hmac { .. } => true,
        }
    }

    pub fn takes_positions(&self, piece: &Piece) -> bool {
        self.sizes.method.family != Family::OuterProduct
            || piece.positions_per_tap == piece.row_length
    }
}
