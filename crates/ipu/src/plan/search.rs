//! Branch and bound over the partitions of every candidate.
//!
//! The dimensions that shape a tile's weights are fixed first. The cost of sharing the positions
//! perfectly among the tiles left over then bounds every way of really cutting them, and is tight
//! enough that few are tried. Serial loops are bounded a range of lengths at a time, and the
//! positions are cut one dimension at a time, with a tighter bound after each.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::RangeInclusive;

use super::goal::{Estimate, Goal, Limit, Score};
use super::piece::{Partition, Piece};
use super::space::{Loops, Space};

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
        .map(|space| space.least(tiles))
        .enumerate()
        .collect();
    order.sort_by_key(|(_, (bound, _))| goal.score(*bound, Limit::NONE));
    let mut search = Search {
        tiles,
        goal,
        limit,
        prunes,
        overhead: 0.0,
        best: None,
    };
    for (index, (bound, overhead)) in order {
        search.overhead = overhead;
        if search.could_win(bound).is_some() {
            search.explore(index, &spaces[index]);
        }
    }
    search.best
}

/// The plans that share a cut of the weights.
#[derive(Clone)]
struct Branch {
    /// With the fewest tiles for the positions, and the shortest loop.
    partition: Partition,
    position_tiles: RangeInclusive<u64>,
    loops: Loops,
    /// None of them takes fewer.
    cycles: f64,
}

/// Branches that could win, the most promising first.
#[derive(Default)]
struct Frontier {
    branches: Vec<Branch>,
    order: BinaryHeap<Reverse<(Score, usize)>>,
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
    /// The least cycles outside the vertices, in the space being explored.
    overhead: f64,
    best: Option<Found>,
}

impl Search {
    /// The score of a lower bound, if a plan at that bound would be the new best.
    fn could_win(&self, bound: Estimate) -> Option<Score> {
        if !self.prunes {
            return Some(Score::default());
        }
        self.goal
            .score(bound, self.limit)
            .filter(|score| self.beats_best(score))
    }

    /// Most cuts leave tiles idle, which their vertices give away at little cost.
    fn is_too_slow(&self, space: &Space, partition: &Partition, piece: &Piece) -> bool {
        let cycles = space.pricer.vertex_cycles(piece) * partition.iterations() as f64;
        self.could_win(Estimate::at_least(cycles + self.overhead))
            .is_none()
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
        let mut frontier = Frontier::default();
        for_each_pick(&choices.weights, self.budget() / reserved, &mut |pick| {
            (
                partition.groups,
                partition.out_channels.parallel,
                partition.in_channels.parallel,
            ) = (pick[0], pick[1], pick[2]);
            partition.kernel.copy_from_slice(&pick[3..]);
            self.open_weights(space, &partition, &mut frontier);
        });
        while let Some(Reverse((bound, branch))) = frontier.order.pop() {
            if self.prunes && !self.beats_best(&bound) {
                break;
            }
            let mut branch = frontier.branches[branch].clone();
            match branch.loops.halves() {
                None => {
                    branch.partition.batch = 1;
                    self.cut_positions(index, space, &mut branch, &choices.positions, 0);
                }
                Some(halves) => {
                    for loops in halves {
                        self.open(
                            space,
                            Branch {
                                loops,
                                ..branch.clone()
                            },
                            &mut frontier,
                        );
                    }
                }
            }
        }
    }

    /// Opens the branches of a cut of the weights, which has no other split yet.
    fn open_weights(&self, space: &Space, weights: &Partition, frontier: &mut Frontier) {
        for position_tiles in space.position_tiles(weights, self.budget() / weights.tiles()) {
            let partition = Partition {
                batch: *position_tiles.start(),
                ..weights.clone()
            };
            let piece = space
                .sizes
                .least_piece(&partition, 0, *position_tiles.end());
            if self.is_too_slow(space, &partition, &piece) {
                continue;
            }
            // A loop saves memory but never cycles.
            let Estimate { cycles, tiles, .. } = space.estimate(&partition, &piece, true);
            if self
                .could_win(Estimate {
                    tiles,
                    ..Estimate::at_least(cycles)
                })
                .is_none()
            {
                continue;
            }
            for loops in space.loops(&partition) {
                let (partition, position_tiles) = (partition.clone(), position_tiles.clone());
                self.open(
                    space,
                    Branch {
                        partition,
                        position_tiles,
                        loops,
                        cycles,
                    },
                    frontier,
                );
            }
        }
    }

    /// Adds `branch` if it could win with the pieces of its longest loop and the iterations of its
    /// shortest.
    fn open(&self, space: &Space, mut branch: Branch, frontier: &mut Frontier) {
        let (partition, loops) = (&mut branch.partition, branch.loops);
        loops.set(partition, loops.last);
        let piece = space
            .sizes
            .least_piece(partition, 0, *branch.position_tiles.end());
        if !space.takes_weights(&piece) {
            return;
        }
        loops.set(partition, loops.first);
        let bound = space.estimate(partition, &piece, true);
        branch.cycles = branch.cycles.max(bound.cycles);
        if let Some(score) = self.could_win(Estimate {
            cycles: branch.cycles,
            ..bound
        }) {
            frontier
                .order
                .push(Reverse((score, frontier.branches.len())));
            frontier.branches.push(branch);
        }
    }

    /// Tries the splits of the dimension after the `settled` ones, which are cut as `branch` says.
    fn cut_positions(
        &mut self,
        index: usize,
        space: &Space,
        branch: &mut Branch,
        lists: &[Vec<u64>],
        settled: usize,
    ) {
        let spare = branch.position_tiles.end() / branch.partition.position_tiles();
        for &split in lists[settled].iter().take_while(|&&split| split <= spare) {
            *branch.partition.position_split(settled) = split;
            let partition = &branch.partition;
            let piece = space
                .sizes
                .least_piece(partition, settled + 1, spare / split);
            if self.is_too_slow(space, partition, &piece) {
                continue;
            }
            if settled + 1 < lists.len() {
                if self
                    .could_win(space.estimate(partition, &piece, true))
                    .is_some()
                {
                    self.cut_positions(index, space, branch, lists, settled + 1);
                }
            } else if branch.position_tiles.contains(&partition.position_tiles())
                && space.takes_positions(&piece)
            {
                let estimate = space.estimate(partition, &piece, false);
                let score = self.goal.score(estimate, self.limit);
                if let Some(score) = score.filter(|score| self.beats_best(score)) {
                    self.best = Some(Found {
                        space: index,
                        partition: partition.clone(),
                        estimate,
                        score,
                    });
                }
            }
        }
        *branch.partition.position_split(settled) = 1;
    }
}
