//! The packed method for doubles, which need no widening and have a register tile of their own.

use tremula_kernel::{Machine, Routine, TILE_ROWS, for_level, prelude::*, unroll};
use tremula_moves::BlockCopy;
use tremula_types::ElementType;

use super::{Candidate, blocks, cost, even_block};
use crate::{
    Matrix, Sums,
    grid::{self, Grain, Job, Multiplier},
    shape::Shape,
};

/// Computes up to [`TILE_ROWS`] rows of a job by one panel of its B, adding to the sums or not.
type TileFn = unsafe fn(&Job, bool);

pub struct Double {
    /// By the number of rows.
    tiles: [TileFn; TILE_ROWS],
    /// Depth and columns of a block of B.
    block: [usize; 2],
    /// Whether B's whole panels are read where they lie, which pays when each is read once.
    in_place: bool,
    grain: Grain,
    cycles: f64,
    copy: BlockCopy,
}

impl Double {
    pub fn new(shape: &Shape, machine: &Machine) -> Self {
        let Shape {
            rows,
            depth,
            columns,
            ..
        } = *shape;
        // Two vectors of doubles.
        let panel = machine.level.lanes();
        let adjacent = shape.b.matrix_strides()[1] == 1;
        let in_place = adjacent && rows <= TILE_ROWS;
        let (most_depth, bytes) = match rows {
            _ if in_place && columns > 8 * panel => (8, machine.l2 / 4),
            ..48 => (64, machine.l1),
            _ => (256, machine.l2 / 2),
        };
        let block_depth = even_block(depth, most_depth, 1);
        let block_columns = (bytes / size_of::<f64>() / block_depth)
            .min(columns)
            .min(1024)
            .next_multiple_of(panel);
        let strips = rows.div_ceil(TILE_ROWS) as f64;
        let steps = strips * columns.div_ceil(panel) as f64 * cost::step(rows as f64 / strips, 2.0);
        let copy = if in_place {
            0.0
        } else {
            columns as f64 * if adjacent { 0.5 } else { 1.5 }
        };
        let each = depth as f64 * (steps + copy) + cost::JOB + cost::output(shape);
        Self {
            tiles: for_level!(machine.level, S => [
                tile::<S, 1>, tile::<S, 2>, tile::<S, 3>, tile::<S, 4>, tile::<S, 5>, tile::<S, 6>,
            ]),
            block: [block_depth, block_columns],
            in_place,
            grain: Grain {
                most: [(1 << 17) / block_columns, block_columns],
                least: [1, 1],
                panel,
                edge: 12,
                depth: usize::MAX,
                sums: Sums::Double,
            },
            cycles: shape.products() as f64 * each,
            copy: BlockCopy::new(
                machine.level,
                size_of::<f64>(),
                shape.b.matrix_strides(),
                [panel as isize, 1],
            ),
        }
    }
}

impl Candidate for Double {
    fn cycles(&self) -> f64 {
        self.cycles
    }

    fn build(self: Box<Self>, shape: Shape, machine: &Machine, routine: &mut Routine) {
        routine.description += &format!(", B in blocks of {}x{}", self.block[0], self.block[1]);
        let (grain, cycles) = (self.grain, self.cycles);
        grid::schedule(*self, grain, shape, cycles, machine, routine);
    }
}

impl Multiplier for Double {
    fn scratch_bytes(&self) -> usize {
        (self.block[0] * self.block[1] * size_of::<f64>()).next_multiple_of(64)
    }

    unsafe fn multiply(&self, job: &Job, scratch: *mut u8) {
        let panel = self.grain.panel;
        let copies = Matrix::new(scratch, ElementType::Double, [panel as isize, 1]);
        let copied = if self.in_place {
            job.columns - job.columns % panel
        } else {
            0
        };
        for (start, depth) in blocks(job.depth, self.block[0]) {
            let panel_at = |column: usize| match column < copied {
                true => job.b.moved(start, column),
                false => copies.offset((column * depth) as isize),
            };
            // SAFETY: the grain makes a job one block wide, and the scratch holds a block.
            unsafe {
                for (column, columns) in blocks(job.columns, panel).skip(copied / panel) {
                    let to = panel_at(column);
                    if columns < panel {
                        to.at.cast::<f64>().write_bytes(0, depth * panel);
                    }
                    self.copy
                        .run(job.b.moved(start, column).at, to.at, depth, columns);
                }
                for (row, rows) in blocks(job.rows, TILE_ROWS) {
                    let mut part = Job {
                        a: job.a.moved(row, start),
                        depth,
                        ..*job
                    };
                    for (column, columns) in blocks(job.columns, panel) {
                        (part.b, part.sums, part.columns) =
                            (panel_at(column), job.sums.moved(row, column), columns);
                        self.tiles[rows - 1](&part, start > 0);
                    }
                    if start + depth == job.depth {
                        job.complete(job.sums.moved(row, 0), [row, 0], [rows, job.columns]);
                    }
                }
            }
        }
    }
}

unsafe fn tile<S: Isa, const ROWS: usize>(job: &Job, accumulate: bool) {
    let (mut a, mut b) = (job.a.at.cast::<f64>(), job.b.at.cast::<[S::f64s; 2]>());
    // SAFETY: the caller vouches for `ROWS` rows of A and of the sums, and for a whole panel of B.
    // A vector is laid out as its lanes.
    unsafe {
        S::enter(
            #[inline(always)]
            move |simd| {
                let mut sums = [[S::f64s::splat(simd, 0.0); 2]; ROWS];
                for _ in 0..job.depth {
                    let right = b.read_unaligned();
                    unroll!(row < ROWS => {
                        let left = S::f64s::splat(simd, *a.offset(row as isize * job.a.strides[0]));
                        unroll!(at < 2 => sums[row][at] = left.mul_add(right[at], sums[row][at]));
                    });
                    a = a.wrapping_offset(job.a.strides[1]);
                    b = b.cast::<f64>().wrapping_offset(job.b.strides[0]).cast();
                }
                unroll!(row < ROWS => {
                    let to = job.sums.at.cast::<f64>().offset(row as isize * job.sums.strides[0]);
                    let mut sums = sums[row];
                    if job.columns == S::LANES {
                        if accumulate {
                            let before = to.cast::<[S::f64s; 2]>().read_unaligned();
                            unroll!(at < 2 => sums[at] += before[at]);
                        }
                        to.cast::<[S::f64s; 2]>().write_unaligned(sums);
                    } else {
                        let lanes = sums.iter().flat_map(|vector| vector.as_slice());
                        for (column, &sum) in lanes.take(job.columns).enumerate() {
                            *to.add(column) = if accumulate { sum + *to.add(column) } else { sum };
                        }
                    }
                });
            },
        )
    }
}
