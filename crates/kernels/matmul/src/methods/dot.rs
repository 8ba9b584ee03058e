//! Inner products, with vectors along the depth. No lane is wasted however few the rows or columns
//! are, and a B whose columns lie along the depth is read where it is and widened in registers.

use tremula_kernel::{Machine, Routine, for_level, prefetch, prelude::*, unroll, with_codec};

use super::{Candidate, blocks, cost, even_block, float_bytes};
use crate::{
    Copier, Matrix, Panels, Sums,
    grid::{self, Grain, Job, Multiplier, padded},
    shape::Shape,
};

/// The tile: with three vectors of A and one of B it fills 16 registers.
const ROWS: usize = 3;
const COLUMNS: usize = 4;

/// A block whose A is floats, with both factors' elements adjacent along the depth.
struct Dots {
    a: Matrix,
    b: Matrix,
    rows: usize,
    depth: usize,
    columns: usize,
    sums: Matrix,
    accumulate: bool,
}

pub struct Dot {
    /// By the height of the tile.
    kernels: [unsafe fn(&Dots); ROWS],
    /// Whether A and B are copied.
    copy: [bool; 2],
    /// Rows, depth and columns of a block.
    block: [usize; 3],
    grain: Grain,
    cycles: f64,
    copier: Copier,
}

impl Dot {
    pub fn new(shape: &Shape, machine: &Machine) -> Self {
        let Shape {
            rows,
            depth,
            columns,
            ..
        } = *shape;
        let lanes = machine.level.lanes();
        let tall = rows > columns;
        // A narrow B that many rows meet is better widened once.
        let copy_b = shape.b.matrix_strides()[0] != 1 || (tall && shape.b.ty.size() < 4);
        let copy = [!shape.a.is_float_rows(), copy_b];

        // The shorter side stays in the first-level cache while the longer one passes.
        let short = rows.min(columns).min(48);
        let most_depth = (machine.l1 * 3 / 16 / short)
            .clamp(256, 256 * lanes)
            .next_multiple_of(lanes);
        let block_depth = even_block(depth, most_depth, lanes);
        let long = if copy[usize::from(!tall)] {
            24
        } else {
            1 << 12
        };
        let (block, most, least) = if tall {
            (
                [long, block_depth, 48],
                [(machine.l2 / 16 / short).min(1 << 12), 48],
                [48, 48],
            )
        } else {
            (
                [48, block_depth, long],
                [
                    48,
                    (machine.l2 / 16 / short)
                        .min(1 << 12)
                        .next_multiple_of(COLUMNS),
                ],
                [48, 32],
            )
        };

        let strips = rows.div_ceil(ROWS) as f64;
        let (height, depth_blocks) = (rows as f64 / strips, depth.div_ceil(block_depth) as f64);
        let decode = if copy_b {
            0.0
        } else {
            cost::decode(shape.b.ty)
        };
        // The longer side's vectors may lie across two cache lines, and then take two loads.
        let split = if tall { height } else { COLUMNS as f64 } * lanes as f64 / 64.0;
        let step = cost::step(height, COLUMNS as f64) + split + COLUMNS as f64 * decode;
        let tile = depth.div_ceil(lanes) as f64 * step + depth_blocks * (10.0 + 5.0 * height);
        let arithmetic = strips * columns.div_ceil(COLUMNS) as f64 * tile;
        let b_strides = [shape.b.matrix_strides()[1], shape.b.matrix_strides()[0]];
        let copies = [
            cost::widen_factor(&shape.a, [rows, depth], machine) * columns.div_ceil(most[1]) as f64,
            cost::widen(shape.b.ty, b_strides, [columns, depth], machine)
                * rows.div_ceil(most[0]) as f64,
        ];
        let copies: f64 = copies
            .iter()
            .zip(copy)
            .map(|(it, copy)| if copy { *it } else { 0.0 })
            .sum();
        let read = cost::read((depth * shape.b.ty.size()) as f64 * columns as f64, machine);
        // Past one block of the shorter side, the tile's seven loads come from further away.
        let crowded = if rows.min(columns) > short { 1.2 } else { 1.0 };
        // Neighbouring short lines make poor streams from memory.
        let long_bytes = (depth * size_of::<f32>()) as f64 * rows.max(columns) as f64;
        let from_memory =
            depth < 1024 && long_bytes > machine.l3 as f64 / 2.0 && shape.b.ty.size() == 4;
        let waiting = if from_memory { long_bytes / 16.0 } else { 0.0 };
        let each =
            (crowded * arithmetic).max(read) + waiting + copies + cost::JOB + cost::output(shape);
        Self {
            kernels: for_level!(machine.level, S => [dots::<S, 1>, dots::<S, 2>, dots::<S, 3>]),
            copy,
            block,
            grain: Grain {
                most,
                least,
                panel: COLUMNS,
                edge: 8,
                depth: 64 * block_depth,
                sums: Sums::Raw,
            },
            cycles: shape.products() as f64 * each,
            copier: Copier::of(machine.level),
        }
    }

    /// Bytes for the copies of A's block and of B's.
    fn copy_bytes(&self) -> [usize; 2] {
        let bytes = |copy, lines| usize::from(copy) * float_bytes(lines * padded(self.block[1]));
        [
            bytes(self.copy[0], self.block[0]),
            bytes(self.copy[1], self.block[2]),
        ]
    }
}

impl Candidate for Dot {
    fn cycles(&self) -> f64 {
        self.cycles
    }

    fn build(self: Box<Self>, shape: Shape, machine: &Machine, routine: &mut Routine) {
        let [a, b] = self.copy.map(|it| if it { "copied" } else { "in place" });
        routine.description += &format!(", A {a}, B {b}, {} deep at a time", self.block[1]);
        let (grain, cycles) = (self.grain, self.cycles);
        grid::schedule(*self, grain, shape, cycles, machine, routine);
    }
}

impl Multiplier for Dot {
    fn scratch_bytes(&self) -> usize {
        self.copy_bytes().iter().sum()
    }

    unsafe fn multiply(&self, job: &Job, scratch: *mut u8) {
        let places = [scratch, scratch.wrapping_add(self.copy_bytes()[0])];
        for (start, depth) in blocks(job.depth, self.block[1]) {
            // The lines of A or of B's transpose. The shorter side is one block, so each of its
            // lines is copied once.
            let lines = |factor: usize, from: Matrix, count: usize, stale: bool| {
                if !self.copy[factor] {
                    return from;
                }
                let to = Panels::rows(places[factor].cast(), padded(depth));
                if stale {
                    // SAFETY: the lines are within the job, and the scratch has room for a block.
                    unsafe { self.copier.widen(from, to, [count, depth]) };
                }
                Matrix::floats(to.at, to.stride)
            };
            for (row, rows) in blocks(job.rows, self.block[0]) {
                let a = lines(0, job.a.moved(row, start), rows, true);
                for (column, columns) in blocks(job.columns, self.block[2]) {
                    let stale = row == 0 || columns < job.columns;
                    let b = lines(1, job.b.moved(start, column).transposed(), columns, stale);
                    let (sums, accumulate) = (job.sums.moved(row, column), start > 0);
                    let dots = Dots {
                        a,
                        b,
                        rows,
                        depth,
                        columns,
                        sums,
                        accumulate,
                    };
                    let height = rows.div_ceil(rows.div_ceil(ROWS));
                    // SAFETY: the block is within the job.
                    unsafe {
                        self.kernels[height - 1](&dots);
                        if start + depth == job.depth {
                            job.complete(sums, [row, column], [rows, columns]);
                        }
                    }
                }
            }
        }
    }
}

unsafe fn dots<S: Isa, const HEIGHT: usize>(dots: &Dots) {
    let tiles = [dots.rows.div_ceil(HEIGHT), dots.columns.div_ceil(COLUMNS)];
    let tall = dots.rows > dots.columns;
    let (long, height, [outer, inner]) = match tall {
        true => (dots.a, HEIGHT, tiles),
        false => (dots.b, COLUMNS, [tiles[1], tiles[0]]),
    };
    // The longer side's next lines are fetched as one run, which they are when it is dense.
    let line_bytes = dots.depth * long.ty.size();
    // The processor does better by itself with long lines that are read once.
    let dense = long.strides[0] == dots.depth as isize && (inner > 1 || line_bytes < 2048);
    let steps = inner * dots.depth.div_ceil(S::LANES);
    let ahead_step = if dense {
        (height * line_bytes).div_ceil(steps).min(64)
    } else {
        0
    };
    // SAFETY: each tile starts within the block, for which the caller vouches.
    with_codec!(dots.b.format(), codec => unsafe {
        S::enter(
            #[inline(always)]
            move |simd| {
                for far in 0..outer {
                    let mut ahead = (long.moved((far + 1) * height, 0).at.cast_const(), ahead_step);
                    for near in 0..inner {
                        let (row, column) = if tall { (far, near) } else { (near, far) };
                        tile::<S, _, HEIGHT>(simd, codec, dots, row * HEIGHT, column * COLUMNS, &mut ahead);
                    }
                }
            },
        )
    })
}

/// Computes the tile at `row` and `column`. At an edge it repeats the last line and drops the result.
#[inline(always)]
unsafe fn tile<S: Isa, C: Codec, const HEIGHT: usize>(
    simd: S,
    codec: C,
    dots: &Dots,
    row: usize,
    column: usize,
    ahead: &mut (*const u8, usize),
) {
    let (mut a, mut b) = (
        [dots.a.at.cast::<f32>(); HEIGHT],
        [dots.b.at.cast::<C::Element>(); COLUMNS],
    );
    let start =
        |of: &Matrix, line: usize, lines: usize| line.min(lines - 1) as isize * of.strides[0];
    unroll!(i < HEIGHT => a[i] = a[i].wrapping_offset(start(&dots.a, row + i, dots.rows)));
    unroll!(j < COLUMNS => b[j] = b[j].wrapping_offset(start(&dots.b, column + j, dots.columns)));

    let mut sums = [[simd.splat(0.0); COLUMNS]; HEIGHT];
    macro_rules! step {
        (|$at:ident| $load_a:expr, $load_b:expr, $offset:expr) => {
            let mut left = [simd.splat(0.0); HEIGHT];
            // SAFETY: each line has `depth` elements, and the loads stop there.
            unsafe {
                unroll!(i < HEIGHT => left[i] = { let $at = a[i].add($offset); $load_a });
                unroll!(j < COLUMNS => {
                    let right = { let $at = b[j].add($offset); $load_b };
                    unroll!(i < HEIGHT => sums[i][j] = left[i].mul_add(right, sums[i][j]));
                });
            }
        };
    }
    let (whole, left_over) = (dots.depth - dots.depth % S::LANES, dots.depth % S::LANES);
    if left_over > 0 {
        step!(
            |at| simd.load_first(at, left_over),
            codec.load_first(simd, at, left_over),
            whole
        );
    }
    let mut offset = 0;
    while offset < whole {
        prefetch(ahead.0);
        ahead.0 = ahead.0.wrapping_add(ahead.1);
        step!(|at| simd.load(at), codec.load(simd, at), offset);
        offset += S::LANES;
    }

    let columns = COLUMNS.min(dots.columns - column);
    unroll!(i < HEIGHT => if row + i < dots.rows {
        let to = dots.sums.at.cast::<f32>().wrapping_offset((row + i) as isize * dots.sums.strides[0]);
        // SAFETY: only the columns within the block are touched.
        unsafe { put(simd.sum_each(sums[i]), to.add(column), columns, dots.accumulate) };
    });
}

#[inline(always)]
unsafe fn put(mut totals: [f32; COLUMNS], to: *mut f32, count: usize, accumulate: bool) {
    // SAFETY: the caller vouches for `count` floats.
    unsafe {
        if count == COLUMNS {
            let to = to.cast::<[f32; COLUMNS]>();
            if accumulate {
                unroll!(j < COLUMNS => totals[j] += (*to)[j]);
            }
            *to = totals;
        } else {
            unroll!(j < COLUMNS - 1 => if j < count {
                *to.add(j) = if accumulate { totals[j] + *to.add(j) } else { totals[j] };
            });
        }
    }
}
