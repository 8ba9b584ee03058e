//! The packed method for doubles, which need no widening and have a register tile of their own.

use std::mem;

use tremula_kernel::{
    Floats, Level, Machine, Routine, TILE_ROWS, for_level, prefetch, prelude::*, unroll,
};
use tremula_moves::BlockCopy;
use tremula_types::ElementType;

use super::{Candidate, blocks, cost, even_block};
use crate::{
    Matrix, Sums,
    grid::{self, Grain, Job, Multiplier},
    shape::Shape,
    widen::load_some,
};

/// A few rows of A, and the panels of B that they cross.
struct Strip {
    a: Matrix,
    b: Matrix,
    /// Doubles from one panel to the next.
    b_panel: usize,
    /// Doubles from each row of B to one that is fetched meanwhile.
    ahead: isize,
    rows: usize,
    depth: usize,
    columns: usize,
    sums: Matrix,
    accumulate: bool,
}

pub struct Double {
    /// By the number of rows.
    strips: [unsafe fn(&Strip); TILE_ROWS],
    /// Depth and columns of a block of B.
    block: [usize; 2],
    /// Whether B is read where it lies, which pays when it is small or few rows meet it.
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
        let panel = machine.level.lanes() / 2 * vectors(machine.level);
        let adjacent = shape.b.matrix_strides()[1] == 1;
        let small =
            depth.saturating_mul(shape.b.matrix_strides()[0].unsigned_abs()) <= machine.l1 / 8;
        let in_place = adjacent && (small || rows <= 4 * TILE_ROWS);
        let along_depth = shape.a.matrix_strides()[1] == 1 && shape.b.matrix_strides()[0] == 1;
        let inner_products = columns == 1 && along_depth && depth >= 2 * machine.level.lanes();
        let in_place = in_place || inner_products;
        let (most_depth, bytes) = match rows {
            _ if inner_products => (1 << 14, 1 << 17),
            // A few rows of B at a time make streams that the processor follows.
            ..=TILE_ROWS if in_place && !small && columns > 8 * panel => (8, machine.l2 / 4),
            _ if in_place && !small && columns > 8 * panel => (16, machine.l1 / 2),
            ..48 => (64, machine.l1),
            _ => (256, machine.l2 / 2),
        };
        let block_depth = even_block(depth, most_depth, 1);
        let block_columns = (bytes / size_of::<f64>() / block_depth)
            .min(columns)
            .min(1024)
            .next_multiple_of(panel);
        let strips = rows.div_ceil(TILE_ROWS) as f64;
        let vectors = columns.min(panel).div_ceil(machine.level.lanes() / 2);
        let steps = strips
            * columns.div_ceil(panel) as f64
            * cost::step(rows as f64 / strips, vectors as f64);
        let copy = if in_place {
            0.0
        } else {
            columns as f64 * if adjacent { 0.3 } else { 1.0 }
        };
        let steps = if inner_products {
            4.0 * rows as f64 / machine.level.lanes() as f64
        } else {
            steps
        };
        let each = depth as f64 * (steps + copy) + cost::JOB + cost::output(shape);
        Self {
            strips: for_level!(machine.level, S => match inner_products {
                true => [dots::<S> as _; TILE_ROWS],
                false => [strip::<S, 1>, strip::<S, 2>, strip::<S, 3>, strip::<S, 4>, strip::<S, 5>, strip::<S, 6>],
            }),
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
        let doubles = usize::from(!self.in_place) * self.block[0] * self.block[1];
        (doubles * size_of::<f64>()).next_multiple_of(64)
    }

    unsafe fn multiply(&self, job: &Job, scratch: *mut u8) {
        let panel = self.grain.panel;
        for (start, depth) in blocks(job.depth, self.block[0]) {
            let (mut b, mut b_panel) = (job.b.moved(start, 0), panel);
            // SAFETY: the grain makes a job one block wide, and the scratch holds a block.
            unsafe {
                if !self.in_place {
                    let copy = Matrix::new(scratch, ElementType::Double, [panel as isize, 1]);
                    for (column, columns) in blocks(job.columns, panel) {
                        let to = copy.offset((column * depth) as isize);
                        self.copy.run(b.moved(0, column).at, to.at, depth, columns);
                    }
                    (b, b_panel) = (copy, panel * depth);
                }
                for (row, rows) in blocks(job.rows, even_block(job.rows, TILE_ROWS, 1)) {
                    let (a, sums) = (job.a.moved(row, start), job.sums.moved(row, 0));
                    let (columns, accumulate) = (job.columns, start > 0);
                    let fetches = self.in_place && row == 0 && rows < job.rows;
                    let ahead = if fetches {
                        depth as isize * b.strides[0]
                    } else {
                        0
                    };
                    self.strips[rows - 1](&Strip {
                        a,
                        b,
                        b_panel,
                        ahead,
                        rows,
                        depth,
                        columns,
                        sums,
                        accumulate,
                    });
                    if start + depth == job.depth {
                        job.complete(sums, [row, 0], [rows, columns]);
                    }
                }
            }
        }
    }
}

/// Vectors in a row of a panel.
const fn vectors(level: Level) -> usize {
    level.registers() / 8
}

/// For one column, which lies along the depth as the rows of A do.
unsafe fn dots<S: Isa>(strip: &Strip) {
    let (lanes, b) = (S::LANES / 2, strip.b.at.cast::<f64>());
    // SAFETY: the caller vouches for the rows, the column and the sums.
    unsafe {
        S::enter(
            #[inline(always)]
            move |simd| {
                for row in 0..strip.rows {
                    let a = strip.a.moved(row, 0).at.cast::<f64>();
                    let (mut sums, mut k) = ([S::f64s::splat(simd, 0.0); 4], 0);
                    while k + 4 * lanes <= strip.depth {
                        for sum in &mut sums {
                            *sum = load(simd, a.add(k), lanes)
                                .mul_add(load(simd, b.add(k), lanes), *sum);
                            k += lanes;
                        }
                    }
                    let mut sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
                    for (start, count) in blocks(strip.depth - k, lanes) {
                        sum = load(simd, a.add(k + start), count)
                            .mul_add(load(simd, b.add(k + start), count), sum);
                    }
                    let to = strip.sums.moved(row, 0).at.cast::<f64>();
                    *to = sum.reduce_sum() + if strip.accumulate { *to } else { 0.0 };
                }
            },
        );
    }
}

/// Loads `count` doubles, at most a vector of them, and zeroes the rest.
#[inline(always)]
unsafe fn load<S: Isa>(simd: S, from: *const f64, count: usize) -> S::f64s {
    // SAFETY: the caller vouches for the doubles, each of which is moved as two floats.
    unsafe { mem::transmute_copy(&load_some(simd, Floats, from.cast(), 2 * count)) }
}

unsafe fn strip<S: Isa, const ROWS: usize>(strip: &Strip) {
    let (lanes, widest) = (S::LANES / 2, vectors(S::LEVEL));
    // SAFETY: each tile lies within the strip, for which the caller vouches.
    unsafe {
        S::enter(
            #[inline(always)]
            move |simd| {
                let mut b = strip.b.at.cast::<f64>();
                for (column, columns) in blocks(strip.columns, lanes * widest) {
                    let last = (columns - 1) % lanes + 1;
                    match columns.div_ceil(lanes) {
                        4 if widest == 4 && last == lanes => {
                            tile::<S, ROWS, 4>(simd, strip, b, column, lanes)
                        }
                        4 if widest == 4 => tile::<S, ROWS, 4>(simd, strip, b, column, last),
                        3 if widest == 4 => tile::<S, ROWS, 3>(simd, strip, b, column, last),
                        2 if widest == 2 && last == lanes => {
                            tile::<S, ROWS, 2>(simd, strip, b, column, lanes)
                        }
                        2 => tile::<S, ROWS, 2>(simd, strip, b, column, last),
                        _ => tile::<S, ROWS, 1>(simd, strip, b, column, last),
                    }
                    b = b.wrapping_add(strip.b_panel);
                }
            },
        )
    }
}

/// Computes the tile at `column` from the panel `b`. Its last vector has `last` lanes.
#[inline(always)]
unsafe fn tile<S: Isa, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    strip: &Strip,
    mut b: *const f64,
    column: usize,
    last: usize,
) {
    let (lanes, zero) = (S::LANES / 2, S::f64s::splat(simd, 0.0));
    let Strip {
        a:
            Matrix {
                at: a,
                strides: [a_stride, a_step],
                ..
            },
        b: Matrix {
            strides: [b_step, _],
            ..
        },
        ahead,
        ..
    } = *strip;
    // SAFETY: the caller vouches for the tile. A double is moved as two floats.
    unsafe {
        let count = |vector: usize| if vector + 1 < VECTORS { lanes } else { last };
        let (mut sums, mut a) = ([[zero; VECTORS]; ROWS], a.cast::<f64>());
        for _ in 0..strip.depth {
            let mut right = [zero; VECTORS];
            unroll!(at < VECTORS => right[at] = load(simd, b.add(at * lanes), count(at)));
            unroll!(line < (VECTORS * S::LANES).div_ceil(16) => prefetch(b.wrapping_offset(ahead).wrapping_add(8 * line)));
            unroll!(row < ROWS => {
                let left = S::f64s::splat(simd, *a.offset(row as isize * a_stride));
                unroll!(at < VECTORS => sums[row][at] = left.mul_add(right[at], sums[row][at]));
            });
            (a, b) = (a.wrapping_offset(a_step), b.wrapping_offset(b_step));
        }
        let (first, stride, accumulate) = (
            strip.sums.at.cast::<f64>().add(column),
            strip.sums.strides[0],
            strip.accumulate,
        );
        for (row, sums) in sums.into_iter().enumerate() {
            let line = first.offset(row as isize * stride);
            for (at, sum) in sums.into_iter().enumerate() {
                let sum = if accumulate {
                    sum + load(simd, line.add(at * lanes), count(at))
                } else {
                    sum
                };
                let (to, sum) = (line.add(at * lanes).cast(), mem::transmute_copy(&sum));
                if count(at) == lanes {
                    simd.store(to, sum);
                } else {
                    simd.store_first(to, 2 * last, sum);
                }
            }
        }
    }
}
