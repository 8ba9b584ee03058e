//! One walk over a job's sources, tile by tile: produce, fold, consume.

use std::{fmt, ops::Range, slice};

use tremula_kernel::{Buffers, Machine};
use tremula_moves::nest::{self, Axis, Blocked};
use tremula_types::{Formula, UnaryOp};

use crate::{
    evaluator::Evaluator,
    fold::{Block, LANES, Loops, Op},
    job::{Job, Place, followed_by, is_identity, result_type},
};

/// The size of a strip of produced elements, and of a tile's totals: half a first-level cache.
pub const STRIP_BYTES: usize = 16 << 10;
/// The most groups of layers that are added into one total.
pub const MOST_GROUPS: usize = 64;
/// Columns up to this many elements apart are folded with the gaps between them, which is faster
/// than picking them out first.
pub const MOST_SPREAD: usize = 4;
/// The elements that a tile reads, where that can be chosen.
const TILE_ELEMENTS: usize = 16 << 10;

/// How many layers are folded in registers before they meet their totals in memory. Each wide row
/// is a stream for the prefetchers to follow, so there are few of those.
pub fn group_size(row_bytes: usize) -> usize {
    (4096 / row_bytes).clamp(8, 32)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// The one reduced axis is the innermost.
    AlongRows,
    /// A kept axis is the innermost.
    DownColumns,
}

/// The reduced positions of a sweep down columns, as groups of layers.
struct Layers {
    groups: Vec<Axis>,
    /// The axis that a group takes a block of.
    group: Blocked,
    /// The layers for each step of that axis.
    taps: usize,
    /// For each place, the offset of each layer of a whole group.
    offsets: Vec<Vec<isize>>,
}

impl Layers {
    fn new(mut axes: Vec<Axis>, row_bytes: usize, places: usize) -> Self {
        let total = nest::volume(&axes);
        let size = if total <= 16 {
            total
        } else {
            group_size(row_bytes)
        };
        let mut inner = Vec::new();
        while axes.len() > 1
            && let Some(axis) = axes.pop_if(|axis| axis.size * nest::volume(&inner) <= size)
        {
            inner.insert(0, axis);
        }
        let taps = nest::volume(&inner);
        let group = Blocked::new(axes.pop().unwrap_or(Axis::unit(places)), size / taps, 1);
        inner.insert(0, group.axis.stepped(group.block, 1));
        let mut offsets = vec![Vec::new(); places];
        for layer in 0..nest::volume(&inner) {
            let mut found = vec![0; places];
            nest::locate(&inner, layer, &mut found);
            offsets
                .iter_mut()
                .zip(found)
                .for_each(|(list, offset)| list.push(offset));
        }
        Self {
            groups: nest::tiles(&axes, &[&group]),
            group,
            taps,
            offsets,
        }
    }
}

/// Evaluates the producer into the strip.
struct Staging {
    evaluator: Evaluator,
    /// Bytes between the strip's rows.
    pitch: usize,
    /// Along rows, the rows in a strip.
    rows: usize,
    /// Down columns, where the strip's layers lie.
    layers: Vec<isize>,
    /// Down columns, whether a tile has one row, so that a group is evaluated as one block.
    by_groups: bool,
}

/// A planned walk. A tile is a block of `rows` and `columns`; the latter are the reduced axis if
/// there are no `layers`.
pub struct Sweep {
    places: Vec<Place>,
    sources: usize,
    tiles: Vec<Axis>,
    rows: Blocked,
    columns: Blocked,
    layers: Option<Layers>,
    /// The elements between columns that the loop sees.
    spread: usize,
    /// Where the first source ends.
    end: isize,
    body: unsafe fn(&Block),
    staging: Option<Staging>,
    /// Absent when the totals are the results, and are folded where they belong.
    consumer: Option<Evaluator>,
    total_bytes: usize,
    /// Bytes between rows of totals.
    total_pitch: isize,
    work: usize,
}

/// The loops for a job, and the formula that gives them their elements.
fn loops(job: &Job, machine: &Machine) -> (Loops, Formula) {
    let find = |op, element| Loops::find(machine.level, op, element, job.total);
    if let Some(loops) = find(job.op, result_type(&job.producer)) {
        return (loops, job.producer.clone());
    }
    let squares = job.op == Op::SquareAdd;
    let producer = followed_by(&job.producer, |f, x| {
        let x = f.cast(x, job.total);
        if squares {
            f.unary(UnaryOp::Square, x)
        } else {
            x
        }
    });
    let loops = find(if squares { Op::Add } else { job.op }, job.total);
    (
        loops.expect("every type of totals has its own loops"),
        producer,
    )
}

impl Sweep {
    /// Plans a normalised job that needs no cutting.
    pub fn new(mut job: Job, leader: usize, direction: Direction, machine: &Machine) -> Self {
        let (loops, producer) = loops(&job, machine);
        let (element, total) = (result_type(&producer).size(), job.total.size());
        let (places, down) = (job.places.len(), direction == Direction::DownColumns);
        let extent = |axis: &Axis| (axis.size as isize - 1) * axis.strides[0].max(0);
        let end = job
            .kept
            .iter()
            .chain(&job.reduced)
            .map(extent)
            .sum::<isize>()
            + element as isize;
        let (results, depth) = (nest::volume(&job.kept), nest::volume(&job.reduced));

        let inner = if down {
            job.kept.pop()
        } else {
            job.reduced.pop()
        };
        let [columns, rows] =
            [inner, job.kept.pop()].map(|axis| axis.unwrap_or(Axis::unit(places)));
        let step = if columns.size == 1 {
            1
        } else {
            columns.strides[0] as usize / element
        };
        let spreads = down && (2..=MOST_SPREAD).contains(&step) && columns.size >= LANES;
        let is_direct = is_identity(&producer) && leader == 0 && (step == 1 || spreads);
        let spread = if is_direct { step } else { 1 };
        let effort = if is_direct {
            element * spread
        } else {
            2 * element + 2 * producer.nodes.len()
        };
        let work = (results * depth).saturating_mul(effort) + results * 16;
        let tasks = nest::task_count(usize::MAX, work, machine);

        let layers =
            down.then(|| Layers::new(job.reduced.split_off(0), columns.size * total, places));
        let group = layers.as_ref().map_or(1, |layers| layers.offsets[0].len());
        let (strip, others) = (STRIP_BYTES / total, nest::volume(&job.kept));
        let columns = if down {
            // Threads share a wide row only as far as they must, to keep its runs long.
            let sharers = tasks.min(machine.threads).div_ceil(others * rows.size);
            let fair = columns.size.div_ceil(sharers).max(8 * LANES);
            let fits = if is_direct {
                strip / spread
            } else {
                strip / group
            };
            Blocked::new(columns, fair.min(fits), 4 * LANES)
        } else {
            Blocked::new(columns, strip, 1)
        };
        let seen = (columns.block - 1) * spread + 1;
        let pitch = if down { seen.max(LANES) } else { 1 };
        let mut most_rows = (TILE_ELEMENTS / (depth * if down { seen } else { 1 }))
            .min(strip / pitch)
            .min((rows.size * others).div_ceil(tasks));

        let staging = (!is_direct).then(|| {
            let pitch = columns.block * element;
            let fitting = strip / (group * columns.block);
            let whole = layers
                .as_ref()
                .filter(|layers| layers.taps == 1 && group >= fitting.min(rows.size));
            let (outer, count) = match whole {
                Some(layers) => (&layers.group.axis, group),
                None if fitting >= 4 && !down => (&rows, fitting - fitting % 4),
                None => (&rows, fitting),
            };
            if down {
                most_rows = most_rows.min(if whole.is_some() { 1 } else { fitting });
            }
            let strides = |at: usize| {
                (
                    job.places[at].ty,
                    [outer.strides[at], columns.axis.strides[at]],
                )
            };
            let output = (result_type(&producer), [pitch as isize, element as isize]);
            let operands: Vec<_> = (0..job.sources).map(strides).chain([output]).collect();
            let layer_bytes = if whole.is_some() {
                pitch
            } else {
                pitch * fitting
            };
            Staging {
                evaluator: Evaluator::new(
                    &producer,
                    &operands,
                    [count.min(outer.size), columns.block],
                    machine,
                ),
                pitch,
                rows: count,
                layers: (0..group)
                    .map(|layer| (layer * layer_bytes) as isize)
                    .collect(),
                by_groups: whole.is_some(),
            }
        });
        let rows = Blocked::new(rows, most_rows, if down || most_rows < 8 { 1 } else { 4 });

        let strides = |at: usize| match direction {
            Direction::AlongRows => [0, rows.axis.strides[at]],
            Direction::DownColumns => [rows.axis.strides[at], columns.axis.strides[at]],
        };
        let output = strides(places - 1);
        let fills_vectors = !down || columns.last() >= LANES && spread == 1;
        let in_place = is_identity(&job.consumer) && output[1] == total as isize && fills_vectors;
        let total_pitch = if in_place {
            output[0]
        } else {
            (pitch * total) as isize
        };
        let consumer = (!in_place).then(|| {
            let totals = (job.total, [total_pitch, (spread * total) as isize]);
            let others = (job.sources..places).map(|at| (job.places[at].ty, strides(at)));
            let operands: Vec<_> = [totals].into_iter().chain(others).collect();
            let block = if down {
                [rows.block, columns.block]
            } else {
                [1, rows.block]
            };
            Evaluator::new(&job.consumer, &operands, block, machine)
        });
        Self {
            tiles: nest::tiles(&job.kept, &[&rows, &columns]),
            body: if down {
                loops.down_columns
            } else {
                loops.along_rows
            },
            places: job.places,
            sources: job.sources,
            total_bytes: total,
            rows,
            columns,
            layers,
            spread,
            end,
            staging,
            consumer,
            total_pitch,
            work,
        }
    }

    pub fn tiles(&self) -> usize {
        nest::volume(&self.tiles)
    }

    /// Its cost, as the bytes that could be read meanwhile.
    pub fn work(&self) -> usize {
        self.work
    }

    /// Where in scratch the totals, the strip and the evaluators' own part start. Two lists of
    /// offsets come first.
    fn scratch_layout(&self) -> [usize; 3] {
        let totals = (2 * (self.places.len() + 2) * size_of::<isize>()).next_multiple_of(64);
        [totals, totals + STRIP_BYTES, totals + 2 * STRIP_BYTES + 64]
    }

    pub fn scratch_bytes(&self) -> usize {
        let evaluators = self
            .staging
            .iter()
            .map(|staging| &staging.evaluator)
            .chain(&self.consumer);
        self.scratch_layout()[2] + evaluators.map(Evaluator::scratch_bytes).max().unwrap_or(0)
    }

    /// Runs some of the tiles.
    ///
    /// # Safety
    /// As for [`Kernel::run`](tremula_kernel::Kernel::run).
    pub unsafe fn run(&self, tiles: Range<usize>, buffers: &Buffers, scratch: *mut u8) {
        let places = self.places.len();
        // SAFETY: scratch is laid out as planned. Tiles partition the results, and each reads
        // only positions of the job's axes.
        unsafe {
            let [totals, strip, spare] = self.scratch_layout().map(|start| scratch.add(start));
            let offsets = slice::from_raw_parts_mut(scratch.cast::<isize>(), 2 * (places + 2));
            let (corner, group) = offsets.split_at_mut(places + 2);
            for tile in tiles {
                corner.fill(0);
                nest::locate(&self.tiles, tile, corner);
                let address =
                    |at: usize| self.places[at].address(buffers).wrapping_offset(corner[at]);
                let (rows, columns) = (
                    self.rows.length(corner[places]),
                    self.columns.length(corner[places + 1]),
                );
                let mut block = Block {
                    from: address(0),
                    from_stride: self.rows.axis.strides[0],
                    end: self.places[0].address(buffers).wrapping_offset(self.end),
                    rows,
                    columns: (columns - 1) * self.spread + 1,
                    to: if self.consumer.is_some() {
                        totals
                    } else {
                        address(places - 1)
                    },
                    to_stride: self.total_pitch,
                    layers: &[],
                    accumulates: false,
                };
                if let Some(staging) = &self.staging {
                    (block.from, block.from_stride, block.end) =
                        (strip, staging.pitch as isize, spare);
                }
                let results = match &self.layers {
                    None => {
                        self.along_rows(block, address, spare);
                        [1, rows]
                    }
                    Some(layers) => {
                        self.down_columns(layers, block, address, group, spare);
                        [rows, columns]
                    }
                };
                if let Some(consumer) = &self.consumer {
                    let address = |at| {
                        if at == 0 {
                            totals
                        } else {
                            address(self.sources + at - 1)
                        }
                    };
                    consumer.run(address, results[0], results[1], spare);
                }
            }
        }
    }

    unsafe fn along_rows(&self, tile: Block, address: impl Fn(usize) -> *mut u8, spare: *mut u8) {
        // SAFETY: the strips partition the tile.
        unsafe {
            let Some(staging) = &self.staging else {
                return (self.body)(&tile);
            };
            for row in (0..tile.rows).step_by(staging.rows) {
                let rows = staging.rows.min(tile.rows - row);
                let source =
                    |at: usize| address(at).offset(row as isize * self.rows.axis.strides[at]);
                let address = |at| {
                    if at < self.sources {
                        source(at)
                    } else {
                        tile.from.cast_mut()
                    }
                };
                staging.evaluator.run(address, rows, tile.columns, spare);
                let to = tile.to.add(row * self.total_bytes);
                (self.body)(&Block { rows, to, ..tile });
            }
        }
    }

    unsafe fn down_columns(
        &self,
        layers: &Layers,
        tile: Block,
        address: impl Fn(usize) -> *mut u8,
        group: &mut [isize],
        spare: *mut u8,
    ) {
        for index in 0..nest::volume(&layers.groups) {
            group.fill(0);
            nest::locate(&layers.groups, index, group);
            let count = layers.group.length(group[self.places.len()]) * layers.taps;
            let mut block = Block {
                accumulates: index > 0,
                ..tile
            };
            // SAFETY: the groups partition the reduced positions, and the strip holds one.
            unsafe {
                if let Some(staging) = &self.staging {
                    let (blocks, rows) = if staging.by_groups {
                        (1, count)
                    } else {
                        (count, tile.rows)
                    };
                    for layer in 0..blocks {
                        let source =
                            |at: usize| address(at).offset(group[at] + layers.offsets[at][layer]);
                        let strip = tile.from.offset(staging.layers[layer]).cast_mut();
                        let address = |at| if at < self.sources { source(at) } else { strip };
                        staging.evaluator.run(address, rows, tile.columns, spare);
                    }
                    block.layers = &staging.layers[..count];
                } else {
                    (block.from, block.layers) =
                        (tile.from.offset(group[0]), &layers.offsets[0][..count]);
                }
                (self.body)(&block);
            }
        }
    }
}

impl fmt::Display for Sweep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let columns = self.columns.axis.size;
        match &self.layers {
            None => write!(f, "along rows of {columns}"),
            Some(layers) => {
                let depth = nest::volume(&layers.groups[..layers.groups.len() - 1])
                    * layers.group.axis.size
                    * layers.taps;
                write!(f, "down {columns} columns of {depth}")
            }
        }?;
        f.write_str(if self.staging.is_some() {
            " through strips"
        } else {
            ""
        })
    }
}
