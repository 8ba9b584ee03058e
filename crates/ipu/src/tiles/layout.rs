//! Which tile holds each element of a variable, and so of any view.

use std::ops::Range;
use std::rc::Rc;

use tremula_graph::Tensor;
use tremula_graph::ir::{Axis, Region};

/// An amount for each of some tiles, in rising order of tile.
#[derive(Debug, Default)]
pub(super) struct Shares {
    pub tiles: Vec<(usize, u64)>,
    /// The greatest amount.
    pub most: u64,
}

impl Shares {
    pub fn on(&self, tile: usize) -> u64 {
        let found = self.tiles.binary_search_by_key(&tile, |share| share.0);
        found.map_or(0, |index| self.tiles[index].1)
    }

    pub fn total(&self) -> u64 {
        self.tiles.iter().map(|share| share.1).sum()
    }

    /// The least range that holds all the tiles.
    pub fn span(&self) -> Range<usize> {
        match (self.tiles.first(), self.tiles.last()) {
            (Some(first), Some(last)) => first.0..last.0 + 1,
            _ => 0..0,
        }
    }
}

/// Amounts for one tile add up.
impl FromIterator<(usize, u64)> for Shares {
    fn from_iter<I: IntoIterator<Item = (usize, u64)>>(amounts: I) -> Self {
        let mut tiles: Vec<_> = amounts.into_iter().filter(|share| share.1 > 0).collect();
        tiles.sort_unstable_by_key(|share| share.0);
        tiles.dedup_by(|next, kept| {
            if next.0 == kept.0 {
                kept.1 = kept.1.saturating_add(next.1);
            }
            next.0 == kept.0
        });
        tiles.shrink_to_fit();
        Self {
            most: tiles.iter().map(|share| share.1).max().unwrap_or(0),
            tiles,
        }
    }
}

/// Consecutive runs of a variable's elements, each with its tile.
#[derive(Debug)]
pub(super) struct Spread {
    runs: Vec<(Range<usize>, usize)>,
    pub shares: Rc<Shares>,
}

impl Spread {
    /// `runs` must cover the variable, in order.
    pub fn new(runs: Vec<(Range<usize>, usize)>) -> Rc<Self> {
        let shares = runs
            .iter()
            .map(|(run, tile)| (*tile, run.len() as u64))
            .collect();
        Rc::new(Self {
            runs,
            shares: Rc::new(shares),
        })
    }

    /// The parts of `elements` on each tile in turn.
    pub fn cut(&self, elements: Range<usize>) -> impl Iterator<Item = (Range<usize>, usize)> {
        let first = self
            .runs
            .partition_point(|(run, _)| run.end <= elements.start);
        let runs = self.runs[first..]
            .iter()
            .take_while(move |(run, _)| run.start < elements.end);
        runs.map(move |(run, tile)| {
            (
                run.start.max(elements.start)..run.end.min(elements.end),
                *tile,
            )
        })
    }

    /// The distinct elements of `region` on each tile. Those of a strided region are taken to lie
    /// evenly between its first and its last.
    pub fn holders(&self, region: &Region) -> impl Iterator<Item = (usize, u64)> {
        let extent = region.extent();
        let (count, length) = (
            distinct_elements(region).min(extent.len()) as u128,
            extent.len() as u128,
        );
        let before = move |element: usize| {
            ((element - extent.start) as u128 * count).div_ceil(length) as u64
        };
        self.cut(region.extent())
            .map(move |(run, tile)| (tile, before(run.end) - before(run.start)))
    }
}

pub(super) fn distinct_elements(region: &Region) -> usize {
    region
        .axes
        .iter()
        .filter(|axis| axis.stride != 0)
        .map(|axis| axis.size)
        .product()
}

/// Where a variable lives. Two variables with the same `Rc<Layout>` have each element on the same tile.
#[derive(Debug)]
pub(super) struct Layout {
    pub spread: Rc<Spread>,
    /// Whether the spread's runs are the variable's own. If not, the variable is cut into blocks,
    /// and only each tile's share is known.
    pub is_in_order: bool,
    /// The elements of the variable between neighbours in a tile's memory.
    pub innermost: usize,
}

impl Layout {
    pub fn in_order(spread: Rc<Spread>) -> Rc<Self> {
        Rc::new(Self {
            spread,
            is_in_order: true,
            innermost: 1,
        })
    }

    /// Blocks of the variable behind `view`, in which neighbours in memory are `step` positions of
    /// the view apart.
    pub fn blocked(spread: Rc<Spread>, view: &Tensor, step: usize) -> Rc<Self> {
        let axis = view
            .regions()
            .first()
            .and_then(|region| region.axes.iter().find(|axis| axis.step <= step));
        let innermost = axis.map_or(1, |axis| axis.stride.unsigned_abs() * (step / axis.step));
        Rc::new(Self {
            spread,
            is_in_order: false,
            innermost: innermost.max(1),
        })
    }

    /// The positions of the view that `region` belongs to between neighbours in a tile's memory.
    pub fn innermost_step(&self, region: &Region) -> Option<usize> {
        let step = |axis: &Axis| {
            let stride = axis.stride.unsigned_abs();
            let turns = self.innermost.checked_div(stride)?;
            (turns * stride == self.innermost && turns < axis.size).then(|| turns * axis.step)
        };
        region.axes.iter().rev().find_map(step)
    }
}

/// Whether the two views name the same places, each in its own variable.
pub(super) fn same_places(a: &Tensor, b: &Tensor) -> bool {
    matches!((a.regions(), b.regions()), ([a], [b]) if (a.offset, &a.axes) == (b.offset, &b.axes))
}
