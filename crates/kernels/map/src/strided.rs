//! A formula over two dimensions with any strides. Operands that a [`BlockKernel`] cannot reach
//! are staged through scratch, a cache-sized tile at a time.

use std::{fmt, slice};

use tremula_kernel::{Level, Machine};
use tremula_moves::BlockCopy;
use tremula_types::{Formula, Term};

use crate::{
    Along, BlockKernel, Rows,
    block::{Lowered, Workload, pass_lanes},
    lane::Program,
};

/// The staged operands of a tile, together.
const STAGED_BYTES: usize = 16 << 10;
/// A transposed operand is read in runs of at least this many elements.
const TRANSPOSED_ROWS: usize = 32;
/// Longer rows keep a kernel's main loop busy as they are.
const LONGEST_JOINED_ROW: usize = 256;

/// A compiled formula and the copies that bring it operands of any strides.
#[derive(Clone, Debug)]
pub struct StridedBlock {
    kernel: BlockKernel,
    operands: Vec<Access>,
    inputs: usize,
    tile: [usize; 2],
    /// Whether the rows of a full-width tile follow each other in every operand, and so run as one.
    joins_rows: bool,
    scratch_bytes: usize,
}

#[derive(Clone, Debug)]
struct Access {
    /// Bytes between rows, and between columns.
    strides: [isize; 2],
    stage: Option<Stage>,
}

#[derive(Clone, Debug)]
struct Stage {
    copy: BlockCopy,
    /// Where its tile lies in scratch.
    offset: usize,
    row_stride: isize,
}

/// The strides of an operand in bytes, and the size of its elements.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    pub strides: [isize; 2],
    pub size: usize,
    pub is_result: bool,
}

impl Layout {
    /// Whether its own memory will do for a kernel that runs rows one by one or, given their
    /// length, joined.
    fn is_direct(self, joined: Option<usize>) -> bool {
        let size = self.size as isize;
        match (self.strides, joined) {
            ([row, column], Some(columns)) if column == size => row == size * columns as isize,
            ([row, 0], _) => !self.is_result && (joined.is_none() || row == 0),
            ([_, column], _) => column == size,
        }
    }

    fn along(self, joined: Option<usize>) -> Along {
        if self.strides[1] == 0 && self.is_direct(joined) {
            Along::Rows
        } else {
            Along::Columns
        }
    }

    /// Whether it is nearer to contiguous down the rows than along them.
    pub fn is_transposed(self) -> bool {
        let [down, across] = self.strides.map(isize::unsigned_abs);
        down != 0 && down < across && across > self.size
    }
}

impl StridedBlock {
    /// Plans for blocks of up to `max_rows` by `max_columns`; it is fastest at that full width.
    /// Strides count elements, between rows and then between columns. They have any sign, and an
    /// input's may be 0.
    pub fn new(
        formula: &Formula,
        inputs: &[[isize; 2]],
        outputs: &[[isize; 2]],
        max_rows: usize,
        max_columns: usize,
        machine: &Machine,
    ) -> Self {
        let mut sizes = vec![0; inputs.len()];
        for node in &formula.nodes {
            if let Term::Input(index) = node.term {
                sizes[index] = node.ty.size();
            }
        }
        sizes.extend(
            formula
                .outputs
                .iter()
                .map(|&output| formula.nodes[output].ty.size()),
        );
        let layout = |(index, (strides, size)): (usize, (&[isize; 2], usize))| Layout {
            strides: strides.map(|stride| stride * size as isize),
            size: size.max(1),
            is_result: index >= inputs.len(),
        };
        let layouts: Vec<_> = inputs
            .iter()
            .chain(outputs)
            .zip(sizes)
            .enumerate()
            .map(layout)
            .collect();
        Self::plan(
            formula,
            &layouts,
            [max_rows, max_columns],
            Workload::UNKNOWN,
            machine,
        )
    }

    pub(crate) fn plan(
        formula: &Formula,
        layouts: &[Layout],
        [rows, columns]: [usize; 2],
        workload: Workload,
        machine: &Machine,
    ) -> Self {
        let (rows, columns) = (rows.max(1), columns.max(1));
        let (inputs, lanes) = (layouts.len() - formula.outputs.len(), pass_lanes(machine));
        let lower_for = |joined| {
            let along: Vec<_> = layouts[..inputs]
                .iter()
                .map(|layout| layout.along(joined))
                .collect();
            Lowered::new(formula, along, machine)
        };
        let mut lowered = lower_for(None);
        let joined =
            joining_pays(&lowered.program, layouts, [rows, columns], machine).then_some(columns);
        if layouts
            .iter()
            .any(|layout| layout.along(joined) != layout.along(None))
        {
            lowered = lower_for(joined);
        }

        let staged = || layouts.iter().filter(|layout| !layout.is_direct(joined));
        let tile = match staged().map(|layout| layout.size).sum() {
            0 => [usize::MAX, usize::MAX],
            staged_size => {
                let area = (STAGED_BYTES / staged_size).max(LONGEST_JOINED_ROW);
                let transposes = joined.is_none() && staged().any(|layout| layout.is_transposed());
                let least_rows = if transposes {
                    TRANSPOSED_ROWS.min(rows)
                } else {
                    1
                };
                let width = columns.min((area / least_rows).next_multiple_of(2 * lanes));
                let height = (area / width).max(least_rows);
                [
                    rows.min(if height > lanes {
                        height - height % lanes
                    } else {
                        height
                    }),
                    width,
                ]
            }
        };

        let mut scratch_bytes = (layouts.len() * size_of::<Rows>()).next_multiple_of(64);
        let access = |layout: &Layout| {
            let stage = (!layout.is_direct(joined)).then(|| {
                let (offset, packed) = (
                    scratch_bytes,
                    [tile[1] * layout.size, layout.size].map(usize::cast_signed),
                );
                scratch_bytes += (tile[0] * tile[1] * layout.size).next_multiple_of(64);
                let (from, to) = if layout.is_result {
                    (packed, layout.strides)
                } else {
                    (layout.strides, packed)
                };
                let copy = BlockCopy::with_byte_strides(machine.level, layout.size, from, to);
                Stage {
                    copy,
                    offset,
                    row_stride: packed[0],
                }
            });
            Access {
                strides: layout.strides,
                stage,
            }
        };
        let operands: Vec<_> = layouts.iter().map(access).collect();
        let workload = Workload {
            columns: if joined.is_some() {
                rows.min(tile[0]) * columns
            } else {
                columns.min(tile[1])
            },
            has_rows: workload.has_rows && joined.is_none() && tile[0] > 1,
            streams: workload.streams
                && operands[inputs..]
                    .iter()
                    .all(|access| access.stage.is_none()),
            ..workload
        };
        Self {
            kernel: BlockKernel::for_workload(lowered, workload, machine),
            operands,
            inputs,
            tile: [tile[0], joined.unwrap_or(tile[1])],
            joins_rows: joined.is_some(),
            scratch_bytes,
        }
    }

    /// The bytes of scratch that a run needs.
    pub fn scratch_bytes(&self) -> usize {
        self.scratch_bytes
    }

    /// The kernel that does the arithmetic.
    pub fn kernel(&self) -> &BlockKernel {
        &self.kernel
    }

    /// Computes a block, given the first element of each input and then of each result.
    ///
    /// # Safety
    /// As for [`BlockKernel::run`], with the planned strides. `scratch` is aligned to 64 and holds
    /// [`Self::scratch_bytes`].
    pub unsafe fn run(&self, pointers: &[*mut u8], rows: usize, columns: usize, scratch: *mut u8) {
        let [height, width] = self.tile;
        if (1..=height).contains(&rows) && (1..=width).contains(&columns) {
            // SAFETY: the block is one tile.
            return unsafe { self.run_tile(pointers, [0, 0], [rows, columns], scratch) };
        }
        let mut column = 0;
        while column < columns {
            let (mut row, tile_columns) = (0, width.min(columns - column));
            while row < rows {
                let tile_rows = height.min(rows - row);
                // SAFETY: the tile is part of the block, and no larger than planned.
                unsafe {
                    self.run_tile(pointers, [row, column], [tile_rows, tile_columns], scratch)
                };
                row += tile_rows;
            }
            column += tile_columns;
        }
    }

    /// # Safety
    /// As for [`Self::run`], for a part of the block that is no larger than a tile.
    #[inline(always)]
    unsafe fn run_tile(
        &self,
        pointers: &[*mut u8],
        [row, column]: [usize; 2],
        [rows, columns]: [usize; 2],
        scratch: *mut u8,
    ) {
        let located = self.operands.iter().zip(pointers).map(|(access, first)| {
            let offset = row as isize * access.strides[0] + column as isize * access.strides[1];
            (access, first.wrapping_offset(offset))
        });
        let table = scratch.cast::<Rows>();
        // SAFETY: scratch starts with a table of all the operands, and holds each staged tile.
        unsafe {
            for (index, (access, first)) in located.clone().enumerate() {
                table.add(index).write(match &access.stage {
                    None => Rows::new(first, access.strides[0]),
                    Some(stage) => {
                        let repeats_tile_above = row > 0 && access.strides[0] == 0;
                        if index < self.inputs && !repeats_tile_above {
                            stage
                                .copy
                                .run(first, scratch.add(stage.offset), rows, columns);
                        }
                        Rows::new(scratch.add(stage.offset), stage.row_stride)
                    }
                });
            }
            let table = slice::from_raw_parts(table, self.operands.len());
            if self.joins_rows && columns == self.tile[1] {
                self.kernel.run(table, 1, rows * columns);
            } else {
                self.kernel.run(table, rows, columns);
            }
            for (access, first) in located.skip(self.inputs) {
                if let Some(stage) = &access.stage {
                    stage
                        .copy
                        .run(scratch.add(stage.offset), first, rows, columns);
                }
            }
        }
    }
}

/// Whether short rows are better run as one long row, at the price of staging more operands.
fn joining_pays(
    program: &Program,
    layouts: &[Layout],
    [rows, columns]: [usize; 2],
    machine: &Machine,
) -> bool {
    if rows == 1 || columns > LONGEST_JOINED_ROW {
        return false;
    }
    // All in cycles per row.
    let lanes = pass_lanes(machine);
    let (pass, passes) = (program.cycles(), columns as f64 / lanes as f64);
    let copies = |layout: &Layout| match layout.strides[0] {
        // A repeated row is staged for the first tile only.
        0 => (STAGED_BYTES as f64 / (rows * columns * layout.size) as f64).clamp(0.1, 1.0),
        _ => 1.0,
    };
    let staging = |joined| {
        let staged = layouts.iter().filter(|layout| !layout.is_direct(joined));
        staged.map(copies).sum::<f64>() * (2.0 + passes)
    };
    // What a row's end costs, with the wait for passes that overlap too little to hide their latency.
    let is_ragged = f64::from(!columns.is_multiple_of(lanes));
    let ending = if machine.level == Level::Avx512 {
        is_ragged + pass / 2.0 * (4.0 - passes.ceil()).max(0.0)
    } else {
        let is_left_over = f64::from(!columns.is_multiple_of(4 * lanes));
        is_ragged * 1.5 * layouts.len() as f64 + is_left_over * 2.0 * pass
    };
    let separate = 2.0 + ending + pass * passes.ceil() + staging(None);
    pass * passes + staging(Some(columns)) < separate
}

/// Names the method.
impl fmt::Display for StridedBlock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.kernel)?;
        if self.joins_rows {
            write!(f, ", with rows of {} joined", self.tile[1])?;
        }
        match self
            .operands
            .iter()
            .filter(|access| access.stage.is_some())
            .count()
        {
            0 => Ok(()),
            staged => write!(
                f,
                ", staging {staged} of {} operands in tiles of {}x{}",
                self.operands.len(),
                self.tile[0],
                self.tile[1]
            ),
        }
    }
}
