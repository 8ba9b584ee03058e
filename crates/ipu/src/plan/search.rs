//! Branch and bound over the partitions of every candidate.
//!
//! The dimensions that shape a tile's weights are fixed first. The cost of sharing the positions
//! perfectly among the tiles left over then bounds every way of really cutting them, and is tight
//! enough that few are tried.

use tremula_graph::options::{ChannelSplitConstraints, PartitionConstraints};

use super::cost::Pricer;
use super::method::Family;
use super::piece::{Partition, PerAxis, Piece, Sizes};

/// Serial loops are tried up to this length, unless a constraint asks for a longer one.
const MOST_ITERATIONS: u64 = 4096;
/// Bytes of a tile that a plan leaves for stacks and code.
const CODE_ALLOWANCE: f64 = 8192.0;

/// What a plan costs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Estimate {
    pub cycles: f64,
    /// Temporary bytes on a tile.
    pub bytes: f64,
    /// The highest address on a tile that also holds its share of the operands and the result.
    pub footprint: f64,
    pub tiles: u64,
}

impl Estimate {
    /// A lower bound that knows only of cycles.
    fn at_least(cycles: f64) -> Self {
        Self {
            cycles,
            bytes: 0.0,
            footprint: 0.0,
            tiles: 1,
        }
    }
}

/// The most memory that a plan may take, in the terms of an [`Estimate`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Limit {
    pub bytes: f64,
    pub footprint: f64,
}

impl Limit {
    pub const NONE: Self = Self {
        bytes: f64::INFINITY,
        footprint: f64::INFINITY,
    };

    pub fn admits(self, estimate: Estimate) -> bool {
        estimate.bytes <= self.bytes && estimate.footprint <= self.footprint
    }
}

/// What the search minimises.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Goal {
    Cycles,
    Memory,
    /// The fewest tiles that finish within `cycles`.
    Tiles {
        cycles: f64,
    },
    /// Nothing: the first plan ends the search.
    Any,
}

type Score = [f64; 3];

impl Goal {
    /// Lower is better; `None` is out of bounds.
    fn score(self, estimate: Estimate, limit: Limit) -> Option<Score> {
        let Estimate {
            cycles,
            bytes,
            tiles,
            ..
        } = estimate;
        match self {
            _ if !limit.admits(estimate) => None,
            Self::Cycles => Some([cycles, bytes, 0.0]),
            Self::Memory => Some([bytes, cycles, 0.0]),
            Self::Tiles { cycles: most } => {
                (cycles <= most).then_some([tiles as f64, cycles, bytes])
            }
            Self::Any => Some([0.0; 3]),
        }
    }
}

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

/// The best partition found, and the index of its space.
pub(super) struct Found {
    pub space: usize,
    pub partition: Partition,
    pub estimate: Estimate,
    score: Score,
}

/// The best plan of all `spaces` on `tiles` tiles. `prunes` is off only to test the bounds.
pub(super) fn search(
    spaces: &[Space],
    tiles: u64,
    goal: Goal,
    limit: Limit,
    prunes: bool,
) -> Option<Found> {
    let mut order: Vec<_> = spaces
        .iter()
        .map(|space| space.least_cycles(tiles))
        .enumerate()
        .collect();
    order.sort_by(|a, b| a.1.total_cmp(&b.1));
    let mut search = Search {
        tiles,
        goal,
        limit,
        prunes,
        best: None,
    };
    for (index, cycles) in order {
        if search.could_win(Estimate::at_least(cycles)).is_some() {
            search.explore(index, &spaces[index]);
        }
    }
    search.best
}

/// The splits worth trying of `blocks` blocks, in rising order: the least that gives each size
/// of piece.
fn splits(blocks: u64, pinned: Option<u32>, most: u64) -> Vec<u64> {
    let most = most.min(blocks);
    if let Some(split) = pinned.map(u64::from) {
        return Vec::from_iter((1..=most).contains(&split).then_some(split));
    }
    let next = |split: &u64| match blocks.div_ceil(*split) {
        0 | 1 => None,
        size => Some(blocks.div_ceil(size - 1)),
    };
    std::iter::successors(Some(1), next)
        .take_while(|&split| split <= most)
        .collect()
}

/// The candidates for each dimension's split.
struct Choices {
    /// Groups, output channels, input channels, then each kernel dimension.
    weights: Vec<Vec<u64>>,
    /// The batch, then each field dimension.
    positions: Vec<Vec<u64>>,
}

impl Space<'_> {
    fn choices(&self, tiles: u64) -> Choices {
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

    /// The cycles of the multiply-adds alone, at the method's peak rate on all tiles.
    fn least_cycles(&self, tiles: u64) -> f64 {
        let piece = self
            .sizes
            .least_piece(&Partition::whole(self.sizes.axes.len()), 1);
        self.pricer.steady_cycles(&piece) / tiles as f64
    }

    fn estimate(&self, partition: &Partition, piece: &Piece, is_bound: bool) -> Estimate {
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

    /// The serial splits of input and output channels worth trying, of which one is always 1.
    fn serial_splits(&self, partition: &Partition) -> impl Iterator<Item = (u64, u64)> + use<> {
        let (inputs, outputs) = (&self.pinned.in_chan_split, &self.pinned.out_chan_split);
        let list = |blocks: u64, parallel: u64, pinned: Option<u32>, other: Option<u32>| {
            let most = match pinned {
                _ if !self.splits_channels => 1,
                Some(_) => blocks / parallel,
                None => (blocks / parallel).min(MOST_ITERATIONS),
            };
            match other {
                None | Some(1) => splits(blocks.div_ceil(parallel), pinned, most),
                Some(_) => Vec::new(),
            }
        };
        let over_inputs = list(
            self.sizes.in_blocks,
            partition.in_channels.parallel,
            inputs.serial,
            outputs.serial,
        );
        let over_outputs = list(
            self.sizes.out_blocks,
            partition.out_channels.parallel,
            outputs.serial,
            inputs.serial,
        );
        let over_outputs = over_outputs
            .into_iter()
            .filter(|&serial| serial > 1)
            .map(|serial| (1, serial));
        over_inputs
            .into_iter()
            .map(|serial| (serial, 1))
            .chain(over_outputs)
    }

    /// Whether the method's kernel can take a tile's weights.
    fn takes_weights(&self, piece: &Piece) -> bool {
        match self.sizes.method.family {
            Family::Slic { .. } => piece.in_blocks == 1.0 && piece.out_blocks == 1.0,
            Family::Vmac => piece.out_blocks == 1.0,
            Family::OuterProduct => piece.in_blocks * piece.outer_taps * piece.inner_taps == 1.0,
            Family::Amp { .. } | Family::Hmac { .. } => true,
        }
    }

    fn takes_positions(&self, piece: &Piece) -> bool {
        self.sizes.method.family != Family::OuterProduct
            || piece.positions_per_tap == piece.row_length
    }
}

/// Calls `visit` with every pick of one split per list whose product is at most `tiles`.
fn for_each_pick(lists: &[Vec<u64>], tiles: u64, visit: &mut impl FnMut(&[u64])) {
    fn extend(lists: &[Vec<u64>], tiles: u64, pick: &mut Vec<u64>, visit: &mut impl FnMut(&[u64])) {
        let Some((list, rest)) = lists.split_first() else {
            return visit(pick);
        };
        for &split in list.iter().take_while(|&&split| split <= tiles) {
            pick.push(split);
            extend(rest, tiles / split, pick, visit);
            pick.pop();
        }
    }
    extend(lists, tiles, &mut Vec::with_capacity(lists.len()), visit);
}

struct Search {
    tiles: u64,
    goal: Goal,
    limit: Limit,
    prunes: bool,
    best: Option<Found>,
}

impl Search {
    /// The score of a lower bound, if a plan at that bound would be the new best.
    fn could_win(&self, bound: Estimate) -> Option<Score> {
        if !self.prunes {
            return Some([0.0; 3]);
        }
        self.goal
            .score(bound, self.limit)
            .filter(|score| self.beats_best(score))
    }

    fn beats_best(&self, score: &Score) -> bool {
        self.best.as_ref().is_none_or(|best| *score < best.score)
    }

    /// The tiles that a winning plan may use.
    fn budget(&self) -> u64 {
        match (self.goal, &self.best) {
            (Goal::Tiles { .. }, Some(best)) => best.estimate.tiles,
            _ => self.tiles,
        }
    }

    fn explore(&mut self, index: usize, space: &Space) {
        let choices = space.choices(self.budget());
        let least_split = |list: &Vec<u64>| list.first().copied().unwrap_or(u64::MAX);
        let reserved = choices
            .positions
            .iter()
            .map(least_split)
            .fold(1, u64::saturating_mul);
        let mut partition = Partition::whole(space.sizes.axes.len());
        let mut open = Vec::new();
        for_each_pick(&choices.weights, self.budget() / reserved, &mut |pick| {
            (
                partition.groups,
                partition.out_channels.parallel,
                partition.in_channels.parallel,
            ) = (pick[0], pick[1], pick[2]);
            partition.kernel.copy_from_slice(&pick[3..]);
            self.open_serial_splits(space, &mut partition, &mut open);
        });
        open.sort_by(|a, b| a.0.partial_cmp(&b.0).unwrap_or(std::cmp::Ordering::Equal));
        for (bound, partition) in open {
            if self.prunes && !self.beats_best(&bound) {
                break;
            }
            self.cut_positions(index, space, partition, &choices.positions);
        }
    }

    /// Adds to `open` the serial splits of `partition` that could win, with their bounds.
    fn open_serial_splits(
        &self,
        space: &Space,
        partition: &mut Partition,
        open: &mut Vec<(Score, Partition)>,
    ) {
        (partition.in_channels.serial, partition.out_channels.serial) = (1, 1);
        let spare = self.budget() / partition.tiles();
        // A loop saves memory but never cycles.
        let unlooped = space.estimate(partition, &space.sizes.least_piece(partition, spare), true);
        if self
            .could_win(Estimate {
                tiles: unlooped.tiles,
                ..Estimate::at_least(unlooped.cycles)
            })
            .is_none()
        {
            return;
        }
        for serial in space.serial_splits(partition) {
            (partition.in_channels.serial, partition.out_channels.serial) = serial;
            let piece = space.sizes.least_piece(partition, spare);
            if space.takes_weights(&piece)
                && let Some(bound) = self.could_win(space.estimate(partition, &piece, true))
            {
                open.push((bound, partition.clone()));
            }
        }
    }

    fn cut_positions(
        &mut self,
        index: usize,
        space: &Space,
        mut partition: Partition,
        lists: &[Vec<u64>],
    ) {
        for_each_pick(lists, self.budget() / partition.tiles(), &mut |pick| {
            (partition.batch, partition.field) = (pick[0], PerAxis::from_slice(&pick[1..]));
            let piece = space.sizes.piece(&partition);
            // Most cuts leave tiles idle, which the multiply-adds alone give away.
            let cycles = space.pricer.steady_cycles(&piece) * partition.iterations() as f64;
            if !space.takes_positions(&piece)
                || self.could_win(Estimate::at_least(cycles)).is_none()
            {
                return;
            }
            let estimate = space.estimate(&partition, &piece, false);
            if let Some(score) = self
                .goal
                .score(estimate, self.limit)
                .filter(|score| self.beats_best(score))
            {
                self.best = Some(Found {
                    space: index,
                    partition: partition.clone(),
                    estimate,
                    score,
                });
            }
        });
    }
}
