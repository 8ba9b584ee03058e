//! Copies between strided views of any rank, as a nest of two-dimensional blocks.

mod block;
mod runs;
mod transpose;

use std::cmp::Reverse;

pub use block::BlockCopy;
use tremula_kernel::{Buffers, Kernel, Machine, Operand, Routine};

use crate::nest::{self, Axis, Blocked};

const SOURCE: usize = 0;
const DESTINATION: usize = 1;

/// A block that is read and written within the first-level cache.
const BLOCK_BYTES: usize = 16 << 10;
/// The run of a transpose's destination that one block writes: whole cache lines, but few enough
/// source rows for the prefetchers to follow.
const TRANSPOSED_COLUMNS: usize = 64;
/// Shorter runs are mostly partial cache lines, which streaming stores make slower.
const LEAST_STREAMED_BYTES: usize = 256;

/// A copy between two views of one shape and element size.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct StridedCopy {
    /// The shape of both.
    pub shape: Vec<usize>,
    /// Operand 0, which is read.
    pub source: Operand,
    /// Operand 1, which is written.
    pub destination: Operand,
}

impl StridedCopy {
    /// Plans the copy.
    pub fn plan(&self, machine: &Machine) -> Routine {
        let bytes = self.shape.iter().product::<usize>() * self.source.ty.size();
        if bytes == 0 {
            return crate::nothing("copy");
        }
        let (mut axes, origins, element) = self.loops();
        let columns = axes.pop().unwrap_or(Axis {
            size: 1,
            strides: vec![element as isize; 2],
        });
        let rows = take_rows(&mut axes, &columns, element);
        let reach = |axis: &Axis| axis.strides[SOURCE].unsigned_abs();
        let transposes = rows.size > 1 && (1..reach(&columns)).contains(&reach(&rows));
        let area = BLOCK_BYTES / element;
        let widest = if transposes {
            TRANSPOSED_COLUMNS.max(area / rows.size)
        } else {
            4 * area
        };
        let columns = Blocked::new(columns, widest, 64 / element);
        let rows = Blocked::new(rows, area / columns.block, if transposes { 16 } else { 1 });

        let strides = |operand: usize| [&rows, &columns].map(|side| side.axis.strides[operand]);
        let (from, to) = (strides(SOURCE), strides(DESTINATION));
        let packed = [(columns.block * element) as isize, element as isize];
        let run_bytes = packed[0] as usize * if to == packed { rows.block } else { 1 };
        let streams =
            2 * bytes > machine.l3 && to[1] == packed[1] && run_bytes >= LEAST_STREAMED_BYTES;
        let copy = |from, to| BlockCopy::with_byte_strides(machine.level, element, from, to);
        let stream = |from| BlockCopy::streaming(machine.level, element, from, to[0]);
        // Rows a multiple of a kibibyte apart compete for a few sets of the cache.
        let collides = transposes && to[1] == packed[1] && rows.block > 8 && to[0] % 1024 == 0;
        let (stage, finish) = match (streams, from[1] == packed[1]) {
            (true, true) => (None, stream(from[0])),
            (true, false) => (Some(copy(from, packed)), stream(packed[0])),
            _ if collides => (Some(copy(from, packed)), copy(packed, to)),
            _ => (None, copy(from, to)),
        };

        let description = format!(
            "copy of {bytes} bytes by {}, in blocks of {}x{}{}",
            stage.unwrap_or(finish).method(),
            rows.block,
            columns.block,
            if streams { ", past the cache" } else { "" },
        );
        let tiles = nest::tiles(&axes, &[&rows, &columns]);
        let kernel = Blocks {
            tasks: nest::task_count(nest::volume(&tiles), 2 * bytes, machine),
            scratch_bytes: stage.map_or(0, |_| rows.block * columns.block * element),
            tiles,
            origins,
            rows,
            columns,
            stage,
            finish,
            streams,
        };
        Routine::single(kernel, description)
    }

    /// The loops in the destination's order, where they start, and the bytes that move as one.
    fn loops(&self) -> (Vec<Axis>, [isize; 2], usize) {
        let operands = [&self.source, &self.destination];
        let axis = |dimension| Axis::of(&self.shape, dimension, &operands);
        let mut axes: Vec<_> = (0..self.shape.len()).map(axis).collect();
        let mut origins = [0; 2];
        for axis in &mut axes {
            axis.ascend(DESTINATION, &mut origins);
        }
        axes.sort_by_key(|axis| Reverse(axis.strides[DESTINATION]));
        let mut axes = nest::coalesce(axes);
        let element = self.source.ty.size();
        let is_word = |run: &mut Axis| {
            run.strides == [element as isize; 2] && matches!(run.size * element, 2 | 4 | 8)
        };
        let element = axes.pop_if(is_word).map_or(1, |run| run.size) * element;
        (axes, origins, element)
    }
}

/// Removes the axis that makes the best block with `columns`: the source's own innermost if the
/// columns jump about in it, and otherwise the next one out.
fn take_rows(axes: &mut Vec<Axis>, columns: &Axis, element: usize) -> Axis {
    let reach = |axis: &Axis| axis.strides[SOURCE].unsigned_abs();
    let moving = (0..axes.len()).filter(|&at| reach(&axes[at]) != 0);
    match moving.min_by_key(|&at| reach(&axes[at])) {
        Some(at) if reach(&axes[at]).max(element) < reach(columns) => axes.remove(at),
        _ => axes.pop().unwrap_or(Axis::unit(2)),
    }
}

struct Blocks {
    tiles: Vec<Axis>,
    origins: [isize; 2],
    rows: Blocked,
    columns: Blocked,
    /// Packs a block into scratch, for `finish` to read.
    stage: Option<BlockCopy>,
    finish: BlockCopy,
    streams: bool,
    tasks: usize,
    scratch_bytes: usize,
}

impl Kernel for Blocks {
    fn tasks(&self) -> usize {
        self.tasks
    }

    fn scratch_bytes(&self) -> usize {
        self.scratch_bytes
    }

    unsafe fn run(&self, task: usize, buffers: &Buffers, scratch: *mut u8) {
        let mine = nest::portion(nest::volume(&self.tiles), self.tasks, task);
        for [from, to, row, column] in nest::walk(&self.tiles, mine) {
            let (rows, columns) = (self.rows.length(row), self.columns.length(column));
            // SAFETY: the tiles partition the planned operands, and scratch holds one.
            unsafe {
                let mut from = buffers.operands[SOURCE].offset(self.origins[SOURCE] + from);
                let to = buffers.operands[DESTINATION].offset(self.origins[DESTINATION] + to);
                if let Some(stage) = &self.stage {
                    stage.run(from, scratch, rows, columns);
                    from = scratch;
                }
                self.finish.run(from, to, rows, columns);
            }
        }
        if self.streams {
            tremula_kernel::stream_fence();
        }
    }
}
