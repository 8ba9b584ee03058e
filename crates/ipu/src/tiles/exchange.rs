//! What must cross the exchange for the elements of one view to reach those of another.

use std::ops::Range;
use std::rc::Rc;

use tremula_graph::Tensor;
use tremula_graph::ir::Axis;

use super::layout::{Shares, distinct_elements, same_places};
use super::placement::Placement;
use crate::Chip;
use crate::timing::{Round, TRANSPOSED_RUN_BYTES};

/// Views of up to this many contiguous runs are followed element by element. With more, so few
/// elements stay on their tile that all are taken to move.
const MOST_TRACED_RUNS: usize = 4096;

/// The bytes that leave and reach each tile in one exchange.
pub(super) struct Traffic {
    pub sent: Rc<Shares>,
    pub received: Rc<Shares>,
    /// The bytes that one unit of those shares stands for.
    pub unit: u64,
    /// No tile receives more units than this, because its elements repeat.
    pub most_received: u64,
    /// The length of a message.
    pub run_bytes: f64,
    /// Whether the receivers must transpose what they get.
    pub is_transposed: bool,
}

impl Traffic {
    /// Everything that `senders` hold goes to `receivers`, in long messages.
    pub fn all(senders: Rc<Shares>, receivers: Rc<Shares>, unit: usize) -> Self {
        Self {
            sent: senders,
            received: receivers,
            unit: unit as u64,
            most_received: u64::MAX,
            run_bytes: f64::INFINITY,
            is_transposed: false,
        }
    }

    pub fn bytes(&self) -> u64 {
        let units = self
            .received
            .tiles
            .iter()
            .map(|share| share.1.min(self.most_received));
        units.fold(0, u64::saturating_add).saturating_mul(self.unit)
    }

    pub fn round(&self, chip: &Chip) -> Round {
        let bytes = |units: u64| units as f64 * self.unit as f64;
        let received = bytes(self.received.most.min(self.most_received));
        Round {
            exchange: chip
                .fragmented_exchange_cycles(received.max(bytes(self.sent.most)), self.run_bytes),
            link: chip.link_cycles(self.link_units(chip) * self.unit as f64),
            compute: if self.is_transposed {
                chip.transpose_cycles(received)
            } else {
                0.0
            },
        }
    }

    /// The most that one chip takes from, or gives to, the others, if it serves itself first.
    fn link_units(&self, chip: &Chip) -> f64 {
        if chip.ipus == 1 {
            return 0.0;
        }
        let by_chip = |shares: &Shares, most: u64| -> Shares {
            shares
                .tiles
                .iter()
                .map(|&(tile, units)| (tile / chip.tiles_per_ipu, units.min(most)))
                .collect()
        };
        let (sent, received) = (
            by_chip(&self.sent, u64::MAX),
            by_chip(&self.received, self.most_received),
        );
        let all = sent.total();
        let taken = received
            .tiles
            .iter()
            .map(|&(chip, units)| units.min(all).saturating_sub(sent.on(chip)));
        let given = sent
            .tiles
            .iter()
            .map(|&(chip, units)| units.saturating_sub(received.on(chip)));
        taken.chain(given).max().unwrap_or(0) as f64
    }
}

impl Placement<'_> {
    /// The traffic that brings each element of `from` to the tile of its counterpart in `to`, a
    /// view of the same shape; `None` if all are there already.
    pub fn traffic(&self, from: &Tensor, to: &Tensor) -> Option<Traffic> {
        let layout = |view: &Tensor| self.of(view.regions()[0].variable);
        if same_places(from, to) && Rc::ptr_eq(layout(from), layout(to)) {
            return None;
        }
        let size = from.element_type().size();
        let mut traffic = Traffic::all(self.holders(from), self.holders(to), size);
        let tiles = traffic.sent.span();
        if tiles.len() == 1 && tiles == traffic.received.span() {
            return None;
        }
        let distinct: usize = from.regions().iter().map(distinct_elements).sum();
        if distinct < from.num_elements() {
            // One message feeds every tile that needs it, and a tile takes each element once.
            let innermost = self.innermost_step(to);
            let repeats = |axis: &&Axis| axis.stride == 0 && Some(axis.step) == innermost;
            let repeats = from.regions()[0]
                .axes
                .iter()
                .find(repeats)
                .map_or(1, |axis| axis.size as u64);
            traffic.most_received =
                (traffic.received.most.div_ceil(repeats) + 1).min(distinct as u64);
        } else if let (Some(sources), Some(targets)) = (self.trace(from), self.trace(to)) {
            let moves = moves(&sources, &targets);
            traffic.sent = Rc::new(
                moves
                    .iter()
                    .map(|&(from, _, count)| (from, count))
                    .collect(),
            );
            traffic.received = Rc::new(moves.iter().map(|&(_, to, count)| (to, count)).collect());
            traffic.run_bytes = (traffic.bytes().checked_div(moves.len() as u64)?) as f64;
        } else {
            traffic.is_transposed = self.innermost_step(from) != self.innermost_step(to);
            traffic.run_bytes = TRANSPOSED_RUN_BYTES;
        }
        Some(traffic)
    }

    /// The runs of a view's positions, in order, each with its tile; if they are known and few.
    fn trace(&self, view: &Tensor) -> Option<Vec<(Range<usize>, usize)>> {
        let (mut runs, mut budget) = (Vec::new(), MOST_TRACED_RUNS);
        for region in view.regions() {
            let layout = self.of(region.variable);
            let length = match region.axes.last() {
                None => 1,
                Some(&Axis {
                    size,
                    stride: 1,
                    step: 1,
                }) => size,
                Some(_) => return None,
            };
            budget = budget
                .checked_sub(region.num_elements() / length)
                .filter(|_| layout.is_in_order)?;
            region.for_each_run(|position, offset, _| {
                let at = |element: usize| position + element - offset;
                runs.extend(
                    layout
                        .spread
                        .cut(offset..offset + length)
                        .map(|(run, tile)| (at(run.start)..at(run.end), tile)),
                );
            });
        }
        runs.sort_by_key(|(run, _)| run.start);
        Some(runs)
    }
}

/// The sender, the receiver and the length of each run whose tile differs between two traces.
fn moves(
    sources: &[(Range<usize>, usize)],
    targets: &[(Range<usize>, usize)],
) -> Vec<(usize, usize, u64)> {
    let (mut moves, mut position) = (Vec::new(), 0);
    let (mut sources, mut targets) = (sources.iter().peekable(), targets.iter().peekable());
    while let (Some((source, from)), Some((target, to))) = (sources.peek(), targets.peek()) {
        let end = source.end.min(target.end);
        if from != to {
            moves.push((*from, *to, (end - position) as u64));
        }
        position = end;
        sources.next_if(|(run, _)| run.end == end);
        targets.next_if(|(run, _)| run.end == end);
    }
    moves
}
