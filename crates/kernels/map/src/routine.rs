//! A formula over any number of dimensions: the order of the loops, and their cut into tasks.

use std::{cmp::Reverse, slice};

use tremula_kernel::{Buffers, Kernel, Machine, Operand, Routine, share};
use tremula_moves::nest::{self, Axis, Blocked};
use tremula_types::Formula;

use crate::{
    StridedBlock,
    block::{Workload, pass_lanes},
    strided::Layout,
};

/// A block that is smaller than this does not repay the work of starting it.
const LEAST_BLOCK: usize = 256;
/// Tasks meet at multiples of this many columns, so that they share few cache lines and each runs
/// only the main loop.
const COLUMN_GRAIN: usize = 384;
/// Rows shorter than this spend more time starting and ending than in the main loop.
const SHORT_ROW: usize = 64;
/// The columns of a repeated row that a block takes.
const REPEATED_COLUMNS: usize = 4096;
/// Rows of a transposed operand that fill whole cache lines.
const ROW_GRAIN: usize = 32;
/// What a core moves in a cycle, which makes arithmetic comparable with memory traffic.
const BYTES_PER_CYCLE: f64 = 16.0;

/// Plans `formula` over `shape`. The routine's operands are the inputs and then the outputs. An
/// output may be exactly one of the inputs.
pub fn map(
    formula: &Formula,
    shape: &[usize],
    inputs: &[Operand],
    outputs: &[Operand],
    machine: &Machine,
) -> Routine {
    let elements: usize = if shape.contains(&0) {
        0
    } else {
        shape.iter().product()
    };
    if elements == 0 || outputs.is_empty() {
        return Routine {
            description: "map of nothing".into(),
            ..Routine::default()
        };
    }
    let operands: Vec<_> = inputs.iter().chain(outputs).collect();
    let sizes: Vec<_> = operands.iter().map(|operand| operand.ty.size()).collect();
    let mut origins = vec![0; operands.len()];
    let mut axes: Vec<_> = (0..shape.len())
        .map(|dimension| Axis::of(shape, dimension, &operands))
        .collect();
    axes.iter_mut()
        .for_each(|axis| axis.ascend(inputs.len(), &mut origins));
    axes.sort_by_key(|axis| Reverse(axis.strides[inputs.len()]));
    let mut axes = nest::coalesce(axes);
    let reach = |operand: usize| -> usize {
        let moving = axes.iter().filter(|axis| axis.strides[operand] != 0);
        moving
            .map(|axis| axis.size)
            .product::<usize>()
            .saturating_mul(sizes[operand])
    };
    let bytes = (0..operands.len())
        .map(reach)
        .fold(0, usize::saturating_add);

    let [rows, columns] = take_block(&mut axes, &sizes, inputs.len());
    let layouts = layouts(&rows, &columns, &sizes, inputs.len());
    let workload = Workload {
        columns: columns.size,
        has_rows: rows.size > 1,
        elements,
        prefetches: bytes > machine.l2,
        streams: bytes > machine.l3,
    };
    let block = StridedBlock::plan(
        formula,
        &layouts,
        [rows.size, columns.size],
        workload,
        machine,
    );

    let arithmetic = block.kernel().program().cycles()
        * BYTES_PER_CYCLE
        * (elements / pass_lanes(machine)) as f64;
    let tasks = match machine.threads {
        1 => 1,
        _ => nest::task_count(elements, bytes.max(arithmetic as usize), machine),
    };
    let transposes = layouts.iter().any(|layout| layout.is_transposed());
    // A row that is read again for each other row must stay in the cache meanwhile.
    let repeats_long_row = |layout: &Layout| {
        layout.strides[0] == 0 && layout.strides[1].unsigned_abs() * columns.size > machine.l1 / 2
    };
    let [rows, columns] = if rows.size > 1 && !transposes && layouts.iter().any(repeats_long_row) {
        let parts = columns
            .size
            .div_ceil(REPEATED_COLUMNS)
            .next_multiple_of(tasks);
        let widest = columns.size.div_ceil(parts).next_multiple_of(COLUMN_GRAIN);
        [
            Blocked::new(rows, usize::MAX, 1),
            Blocked::new(columns, widest, COLUMN_GRAIN),
        ]
    } else {
        cut([rows, columns], nest::volume(&axes), tasks, transposes)
    };
    let mut tiles = nest::tiles(&axes, &[&rows, &columns]);
    tiles.retain(|axis| axis.size > 1);
    tiles.sort_by_key(|axis| Reverse(axis.strides[inputs.len()]));

    let description = format!("map of {elements} elements by {block}");
    if tiles.is_empty() && origins.iter().all(|&origin| origin == 0) {
        let (rows, columns) = (rows.block, columns.block);
        return Routine::single(
            OneBlock {
                block,
                rows,
                columns,
            },
            description,
        );
    }
    let pieces = nest::volume(&tiles);
    origins.extend([0, 0]);
    let kernel = Blocks {
        tasks: tasks.min(pieces),
        pieces,
        tiles,
        origins,
        rows,
        columns,
        block,
    };
    Routine::single(kernel, description)
}

fn layouts(rows: &Axis, columns: &Axis, sizes: &[usize], inputs: usize) -> Vec<Layout> {
    let layout = |(operand, &size): (usize, &usize)| Layout {
        strides: [rows.strides[operand], columns.strides[operand]],
        size,
        is_result: operand >= inputs,
    };
    sizes.iter().enumerate().map(layout).collect()
}

/// Removes the two axes that make the best block. They are usually the first output's innermost.
fn take_block(axes: &mut Vec<Axis>, sizes: &[usize], inputs: usize) -> [Axis; 2] {
    let one_element = || Axis {
        size: 1,
        strides: sizes.iter().map(|&size| size as isize).collect(),
    };
    let columns = axes.pop().unwrap_or_else(one_element);
    // Among equals the last, which is the innermost, wins.
    let merit = |rows: &Axis| {
        let layouts = layouts(rows, &columns, sizes, inputs);
        let contiguous = |layout: &&Layout| {
            layout.is_transposed() && layout.strides[0].unsigned_abs() == layout.size
        };
        (
            (rows.size * columns.size).min(LEAST_BLOCK),
            layouts.iter().filter(contiguous).count(),
        )
    };
    let Some(best) = (0..axes.len()).max_by_key(|&at| merit(&axes[at])) else {
        return [Axis::unit(sizes.len()), columns];
    };
    let rows = axes.remove(best);
    // The first output's order is given up if the other one stages fewer operands.
    let scattered = |axis: &Axis| {
        let is_scattered =
            |&(stride, &size): &(&isize, &usize)| *stride != 0 && *stride != size as isize;
        axis.strides.iter().zip(sizes).filter(is_scattered).count()
    };
    if rows.size >= SHORT_ROW / 2 && scattered(&rows) < scattered(&columns) {
        [columns, rows]
    } else {
        [rows, columns]
    }
}

/// Cuts the blocks, of which there are `count`, until they can be shared evenly among the tasks.
fn cut([rows, columns]: [Axis; 2], count: usize, tasks: usize, transposes: bool) -> [Blocked; 2] {
    let parts_for = |count: usize| match count {
        _ if count.is_multiple_of(tasks) || count >= 8 * tasks => 1,
        _ => (1..=tasks)
            .find(|parts| (count * parts).is_multiple_of(tasks))
            .unwrap_or(tasks),
    };
    let row_grain = if transposes || columns.size < SHORT_ROW {
        ROW_GRAIN
    } else {
        1
    };
    let row_limit = rows.size.div_ceil(parts_for(count));
    let rows = Blocked::new(rows, row_limit, row_grain);
    let count = count * rows.axis.size.div_ceil(rows.block);
    let parts = if columns.size < 4 * COLUMN_GRAIN && count >= tasks {
        1
    } else {
        parts_for(count)
    };
    let column_limit = columns.size.div_ceil(parts).max(COLUMN_GRAIN);
    [rows, Blocked::new(columns, column_limit, COLUMN_GRAIN)]
}

/// A map with no loops around its block. For a tiny one, they would be most of the time.
struct OneBlock {
    block: StridedBlock,
    rows: usize,
    columns: usize,
}

impl Kernel for OneBlock {
    fn tasks(&self) -> usize {
        1
    }

    fn scratch_bytes(&self) -> usize {
        self.block.scratch_bytes()
    }

    fn listing(&self) -> Option<String> {
        self.block.kernel().listing()
    }

    unsafe fn run(&self, _: usize, buffers: &Buffers, scratch: *mut u8) {
        // SAFETY: the block is the whole of the planned operands.
        unsafe {
            self.block
                .run(buffers.operands, self.rows, self.columns, scratch)
        }
    }
}

struct Blocks {
    block: StridedBlock,
    /// The loops over blocks. They step each operand's offset, then the block's row and column.
    tiles: Vec<Axis>,
    origins: Vec<isize>,
    rows: Blocked,
    columns: Blocked,
    pieces: usize,
    tasks: usize,
}

impl Kernel for Blocks {
    fn tasks(&self) -> usize {
        self.tasks
    }

    fn scratch_bytes(&self) -> usize {
        self.block.scratch_bytes() + 2 * size_of_val(&*self.origins)
    }

    fn listing(&self) -> Option<String> {
        self.block.kernel().listing()
    }

    unsafe fn run(&self, task: usize, buffers: &Buffers, scratch: *mut u8) {
        let operands = self.origins.len() - 2;
        // SAFETY: the two arrays follow the block's scratch, which is a multiple of 64 bytes.
        let (offsets, pointers) = unsafe {
            let offsets = scratch.add(self.block.scratch_bytes()).cast::<isize>();
            let pointers = offsets.add(operands + 2).cast::<*mut u8>();
            (
                slice::from_raw_parts_mut(offsets, operands + 2),
                slice::from_raw_parts_mut(pointers, operands),
            )
        };
        for piece in share(self.pieces, self.tasks, task) {
            offsets.copy_from_slice(&self.origins);
            nest::locate(&self.tiles, piece, offsets);
            for ((pointer, first), &offset) in
                pointers.iter_mut().zip(buffers.operands).zip(&*offsets)
            {
                *pointer = first.wrapping_offset(offset);
            }
            let (rows, columns) = (
                self.rows.length(offsets[operands]),
                self.columns.length(offsets[operands + 1]),
            );
            // SAFETY: the blocks partition the planned operands.
            unsafe { self.block.run(pointers, rows, columns, scratch) };
        }
    }
}
