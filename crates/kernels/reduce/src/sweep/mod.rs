//! One walk over a job's sources, tile by tile: produce, fold, consume.

mod evaluator;
mod layers;
mod plan;

use std::{fmt, ops::Range, slice};

use evaluator::Evaluator;
use layers::Layers;
pub use layers::group_size;
use tremula_kernel::Buffers;
use tremula_moves::nest::{self, Axis, Blocked};

use crate::{fold::Block, job::Place};

/// The size of a strip of produced elements, and of a tile's totals: half a first-level cache.
pub const STRIP_BYTES: usize = 16 << 10;
/// The most groups of layers that are added into one total.
pub const MOST_GROUPS: usize = 64;
/// Columns up to this many elements apart are folded with the gaps between them, which is faster
/// than picking them out first.
pub const MOST_SPREAD: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// The one reduced axis is the innermost.
    AlongRows,
    /// A kept axis is the innermost.
    DownColumns,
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
    /// The elements that each total takes.
    depth: usize,
    work: usize,
}

impl Sweep {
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

    /// The producer's machine code, if it has any.
    pub fn listing(&self) -> Option<String> {
        match &self.staging.as_ref()?.evaluator {
            Evaluator::Copy(_) => None,
            Evaluator::Formula { block, .. } => block.kernel().listing(),
        }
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
                    ahead: 0,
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
            let count = layers.count(group[self.places.len()]);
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
                    block.ahead = layers.ahead;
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
        let (columns, depth) = (self.columns.axis.size, self.depth);
        match self.layers {
            None => write!(f, "along rows of {depth}"),
            Some(_) => write!(f, "down {columns} columns of {depth}"),
        }?;
        f.write_str(if self.staging.is_some() {
            " through strips"
        } else {
            ""
        })
    }
}
