//! A user's compute set: fetch what is remote, run the vertices, and send the results home.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use tremula_graph::ir::Access;
use tremula_graph::{ComputeSet, Result, Vertex};

use super::Compiler;
use super::exchange::Traffic;
use super::layout::Shares;
use super::ledger::Work;
use crate::timing::{Round, ceil_div};

/// The supervisor's cycles to hand one vertex to a worker.
const LAUNCH_CYCLES: f64 = 6.0;

/// The estimates of the vertices on one tile, in a worker's cycles.
#[derive(Default)]
struct Load {
    vertices: f64,
    on_all_workers: f64,
    on_one_worker: f64,
    longest_on_one: f64,
}

/// Bytes on the tiles where fields live, and on the tiles of their vertices.
#[derive(Default)]
struct Remote {
    homes: Vec<(usize, u64)>,
    users: Vec<(usize, u64)>,
}

fn shares(bytes: Vec<(usize, u64)>) -> Rc<Shares> {
    Rc::new(bytes.into_iter().collect())
}

impl Compiler<'_> {
    pub(super) fn execute(&mut self, set: &ComputeSet) -> Result<()> {
        let mut loads: FxHashMap<usize, Load> = FxHashMap::default();
        let (mut inputs, mut outputs, mut copies) =
            (Remote::default(), Remote::default(), Vec::new());
        let (mut sent, mut received) = (FxHashSet::default(), FxHashSet::default());
        for vertex in set.vertices() {
            let tile = self.vertex_tile(vertex)?;
            loads.entry(tile).or_default().add(vertex);
            for field in vertex.fields() {
                // One send feeds every tile that reads a view, and a tile's vertices share a copy.
                if !received.insert((tile, &field.tensor)) {
                    continue;
                }
                let (holders, size) = (
                    self.placement.holders(&field.tensor),
                    field.tensor.element_type().size() as u64,
                );
                let homes = holders
                    .tiles
                    .iter()
                    .map(|&(home, elements)| (home, elements * size));
                let remote = (tile, (holders.total() - holders.on(tile)) * size);
                if field.access != Access::Write && remote.1 > 0 {
                    inputs.users.push(remote);
                    if sent.insert(&field.tensor) {
                        inputs
                            .homes
                            .extend(homes.clone().filter(|home| home.0 != tile));
                    }
                }
                if field.access != Access::Read {
                    outputs.users.push(remote);
                    outputs.homes.extend(homes.filter(|home| home.0 != tile));
                }
                copies.push(remote);
            }
        }
        if set
            .vertices()
            .iter()
            .any(|vertex| vertex.cycle_estimate().is_none())
        {
            self.warn(
                "a vertex with no cycle estimate is charged a cycle for each element of its fields",
            );
        }
        let tiles = shares(loads.keys().map(|&tile| (tile, 1)).collect());
        let compute = loads
            .values()
            .map(|load| load.cycles(self.chip.workers as f64))
            .fold(0.0, f64::max);
        let fetching = Traffic::all(shares(inputs.homes), shares(inputs.users), 1);
        let returning = Traffic::all(shares(outputs.users), shares(outputs.homes), 1);
        let first = self.ledger.next();
        let round = fetching.round(self.chip).then(Round::compute(compute));
        self.ledger.push(Work {
            exchanged_bytes: fetching.bytes(),
            ..Work::new("vertices", &tiles, round)
        });
        self.ledger.push(Work {
            exchanged_bytes: returning.bytes(),
            ..Work::new("copy", &tiles, returning.round(self.chip))
        });
        if !self.ledger.reuses_code {
            self.ledger.vertices += (set.vertices().len() - loads.len()) as u64;
        }
        if self.ledger.next() > first {
            self.ledger.claim_bytes(
                "copies of remote fields",
                shares(copies),
                first..=self.ledger.next() - 1,
            );
        }
        Ok(())
    }

    /// The vertex's own tile, or else the one with most of what it writes, or of what it reads.
    fn vertex_tile(&mut self, vertex: &Vertex) -> Result<usize> {
        vertex
            .fields()
            .iter()
            .try_for_each(|field| self.placement.place(&field.tensor))?;
        if let Some(tile) = vertex.tile().map(|tile| self.pool.start + tile) {
            return self.placement.check_tile(tile).map(|()| tile);
        }
        let largest = vertex
            .fields()
            .iter()
            .max_by_key(|field| (field.access != Access::Read, field.tensor.num_bytes()));
        let holders = largest
            .map(|field| self.placement.holders(&field.tensor))
            .unwrap_or_default();
        let fullest = holders
            .tiles
            .iter()
            .filter(|share| self.pool.contains(&share.0))
            .max_by_key(|share| share.1);
        Ok(fullest.map_or(self.pool.start, |share| share.0))
    }
}

impl Load {
    fn add(&mut self, vertex: &Vertex) {
        let elements = || {
            vertex
                .fields()
                .iter()
                .map(|field| field.tensor.num_elements() as f64)
                .sum()
        };
        let cycles = vertex
            .cycle_estimate()
            .map_or_else(elements, |cycles| cycles as f64);
        self.vertices += 1.0;
        if vertex.is_multi_worker() {
            self.on_all_workers += cycles;
        } else {
            self.on_one_worker += cycles;
            self.longest_on_one = self.longest_on_one.max(cycles);
        }
    }

    /// A worker issues once in `workers` cycles, however many of the others are idle.
    fn cycles(&self, workers: f64) -> f64 {
        let slowest =
            self.on_all_workers + ceil_div(self.on_one_worker, workers).max(self.longest_on_one);
        workers * slowest + self.vertices * LAUNCH_CYCLES
    }
}
