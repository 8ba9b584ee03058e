//! For few rows, where reading B is most of the cost. A few of its rows are read side by side, each
//! element once. They are widened and held in registers while the rows of the sums pass by.

use tremula_kernel::{Machine, Routine, for_level, prefetch_near, prelude::*, unroll, with_codec};

use super::{Candidate, blocks, cost, float_bytes};
use crate::{
    Copier, Matrix, Panels, Sums,
    grid::{self, Grain, Job, Multiplier, padded},
    shape::Shape,
    widen::load_some,
};

/// Rows of B in a sweep. Two vectors of each, two sums and a factor fill 15 registers.
const STREAMS: usize = 6;
/// The same for one row of sums, which needs only bandwidth. Fewer streams get more of it.
const LONE_STREAMS: usize = 4;
/// Terms that are added one after another, within the error bound. Sweeps divide it.
const STRETCH: usize = 504;
const MOST_ROWS: usize = 48;

/// A part of a job's depth, with its A as floats with adjacent columns.
struct Stretch {
    job: Job<'static>,
    /// Zeros to sum in: for each two vectors of columns, all their rows.
    running: *mut f32,
    /// Whether the job's sums hold earlier stretches.
    accumulate: bool,
    ahead: usize,
}

pub struct Stream {
    kernel: unsafe fn(&Stretch),
    copy_a: bool,
    /// Bytes to prefetch B ahead by, or zero.
    ahead: usize,
    /// Floats in the running sums.
    running: usize,
    grain: Grain,
    cycles: f64,
    copier: Copier,
}

impl Stream {
    /// `None` unless B has adjacent columns.
    pub fn new(shape: &Shape, machine: &Machine) -> Option<Self> {
        if shape.b.matrix_strides()[1] != 1 {
            return None;
        }
        let Shape {
            rows,
            depth,
            columns,
            ..
        } = *shape;
        let (panel, height) = (2 * machine.level.lanes(), rows.min(MOST_ROWS));
        let most_columns = (machine.l2 / 16 / height).min(8192).next_multiple_of(panel);

        let passes = rows.div_ceil(MOST_ROWS) as f64;
        let steps = columns.div_ceil(panel) as f64;
        let ragged = if columns.is_multiple_of(panel) {
            0.0
        } else {
            8.0 / shape.b.ty.size() as f64
        };
        let per_pass = steps * (1.0 + 2.0 * cost::decode(shape.b.ty)) + ragged + 3.0;
        let arithmetic = depth as f64 * (passes * per_pass + steps * rows as f64 * 1.1);
        let flushes = depth.div_ceil(STRETCH) as f64 * steps * rows as f64 * 6.0;
        let read =
            passes * cost::read((depth * shape.b.ty.size()) as f64 * columns as f64, machine);
        // Many rows of A, as they lie, may share too few sets of the cache.
        let copy_a = !shape.a.is_float_rows() || (rows > 4 && columns >= 16 * panel);
        let copy = if copy_a {
            cost::widen_factor(&shape.a, [rows, depth], machine)
        } else {
            0.0
        };
        let each = arithmetic.max(read) + flushes + copy + passes * (cost::JOB + cost::CALL);
        Some(Self {
            kernel: for_level!(machine.level, S => sum::<S>),
            copy_a,
            ahead: ahead(shape, machine),
            running: height * most_columns.min(columns.next_multiple_of(panel)),
            grain: Grain {
                most: [height, most_columns],
                least: [height, (4096 / (height * height)).max(256)],
                panel,
                edge: 8,
                depth: 128 * STRETCH,
                sums: Sums::Raw,
            },
            cycles: shape.products() as f64 * (each + cost::output(shape)),
            copier: Copier::of(machine.level),
        })
    }
}

/// The processor's own prefetchers do best, with two exceptions. A lone row of floats can outrun them
/// in the last-level cache, and the arithmetic of several rows keeps them from covering memory's delay.
fn ahead(shape: &Shape, machine: &Machine) -> usize {
    let own =
        shape.products() as f64 * shape.depth as f64 * (shape.columns * shape.b.ty.size()) as f64;
    let bytes = (own as usize).max(if shape.b.constant {
        machine.constant_bytes
    } else {
        0
    });
    match shape.rows {
        1 if shape.b.is_float_rows() && (4 * machine.l2..machine.l3 * 3 / 4).contains(&bytes) => {
            1024
        }
        2.. if bytes > machine.l3 => 1536,
        _ => 0,
    }
}

impl Candidate for Stream {
    fn cycles(&self) -> f64 {
        self.cycles
    }

    fn build(self: Box<Self>, shape: Shape, machine: &Machine, routine: &mut Routine) {
        let (grain, cycles) = (self.grain, self.cycles);
        grid::schedule(*self, grain, shape, cycles, machine, routine);
    }
}

impl Multiplier for Stream {
    fn scratch_bytes(&self) -> usize {
        let copy = usize::from(self.copy_a) * self.grain.most[0] * padded(STRETCH);
        float_bytes(self.running + copy)
    }

    unsafe fn multiply(&self, job: &Job, scratch: *mut u8) {
        let running = scratch.cast::<f32>();
        // SAFETY: the grain bounds the job, and the scratch was sized for that.
        unsafe {
            running.write_bytes(0, job.rows * job.columns.next_multiple_of(self.grain.panel));
            for (start, depth) in blocks(job.depth, STRETCH) {
                let (mut a, b) = (job.a.moved(0, start), job.b.moved(start, 0));
                if self.copy_a {
                    let to = Panels::rows(running.add(self.running), padded(STRETCH));
                    self.copier.widen(a, to, [job.rows, depth]);
                    a = Matrix::floats(to.at, to.stride);
                }
                let Job {
                    rows,
                    columns,
                    sums,
                    ..
                } = *job;
                let job = Job {
                    a,
                    b,
                    rows,
                    depth,
                    columns,
                    sums,
                    target: None,
                    ..*job
                };
                (self.kernel)(&Stretch {
                    job,
                    running,
                    accumulate: start > 0,
                    ahead: self.ahead,
                });
            }
            job.complete(job.sums, [0, 0], [job.rows, job.columns]);
        }
    }
}

/// Adds a stretch to the job's sums, and leaves the running sums zero again.
unsafe fn sum<S: Isa>(stretch: &Stretch) {
    let Job { rows, depth, b, .. } = stretch.job;
    // SAFETY: the sweeps meet each row of the stretch's B once; the caller vouches for the rest.
    unsafe {
        with_codec!(b.format(), codec => {
            let swept = if rows == 1 {
                // Rows from distant parts of B make long streams, however short a row is.
                let gap = depth / LONE_STREAMS;
                sweeps::<S, _, LONE_STREAMS>(codec, stretch, 0..gap, gap)
            } else {
                sweeps::<S, _, STREAMS>(codec, stretch, 0..depth / STREAMS, 1)
            };
            sweeps::<S, _, 1>(codec, stretch, swept..depth, 1);
        });
        flush::<S>(stretch);
    }
}

/// Runs the sweeps with these numbers, each of `COUNT` rows of B, and returns how many rows that
/// was. A lone row's sweeps take rows `gap` apart, and the others take neighbours.
#[inline(always)]
unsafe fn sweeps<S: Isa, C: Codec, const COUNT: usize>(
    codec: C,
    stretch: &Stretch,
    numbers: std::ops::Range<usize>,
    gap: usize,
) -> usize {
    let swept = numbers.len() * COUNT;
    // SAFETY: the rows are within the stretch, and the running sums have whole vectors.
    unsafe {
        S::enter(
            #[inline(always)]
            move |simd| {
                let Job {
                    a,
                    b,
                    rows,
                    columns,
                    ..
                } = stretch.job;
                let lone = COUNT == LONE_STREAMS;
                let (rows, gap, advance) = if lone { (1, gap, 1) } else { (rows, 1, COUNT) };
                let (apart, ahead) = (gap as isize * b.strides[0], stretch.ahead);
                for first in numbers.map(|number| number * advance) {
                    let factors = a.at.cast::<f32>().add(first);
                    let mut from =
                        b.at.cast::<C::Element>()
                            .offset(first as isize * b.strides[0]);
                    let mut running = stretch.running;
                    macro_rules! step {
                        (|$at:ident, $vector:ident| $load:expr) => {
                            let mut held = [[simd.splat(0.0); 2]; COUNT];
                            unroll!(stream < COUNT => unroll!($vector < 2 => {
                                let $at = from.offset(stream as isize * apart).wrapping_add($vector * S::LANES);
                                held[stream][$vector] = $load;
                            }));
                            for row in 0..rows {
                                let factors = factors.offset(row as isize * a.strides[0]);
                                let mut sums = [simd.load(running), simd.load(running.add(S::LANES))];
                                unroll!(stream < COUNT => {
                                    let factor = simd.splat(*factors.add(stream * gap));
                                    unroll!(at < 2 => sums[at] = factor.mul_add(held[stream][at], sums[at]));
                                });
                                unroll!(at < 2 => simd.store(running.add(at * S::LANES), sums[at]));
                                running = running.add(2 * S::LANES);
                            }
                        };
                    }
                    for _ in 0..columns / (2 * S::LANES) {
                        if ahead > 0 {
                            let lines = (2 * S::LANES * size_of::<C::Element>()).div_ceil(64);
                            unroll!(stream < COUNT => for line in 0..lines {
                                prefetch_near(from.offset(stream as isize * apart).wrapping_byte_add(ahead + 64 * line));
                            });
                        }
                        step!(|at, vector| codec.load(simd, at));
                        from = from.wrapping_add(2 * S::LANES);
                    }
                    let left = columns % (2 * S::LANES);
                    if left > 0 {
                        let counts = [left.min(S::LANES), left.saturating_sub(S::LANES)];
                        step!(|at, vector| match counts[vector] {
                            0 => simd.splat(0.0),
                            count => load_some(simd, codec, at, count),
                        });
                    }
                }
            },
        );
    }
    swept
}

unsafe fn flush<S: Isa>(stretch: &Stretch) {
    // SAFETY: only the job's own columns of its sums are touched.
    unsafe {
        S::enter(
            #[inline(always)]
            move |simd| {
                let Job {
                    rows,
                    columns,
                    sums,
                    ..
                } = stretch.job;
                for row in 0..rows {
                    let line = sums.moved(row, 0).at.cast::<f32>();
                    for vector in 0..columns.div_ceil(S::LANES) {
                        let place = (vector / 2 * rows + row) * 2 + vector % 2;
                        let (from, to) = (
                            stretch.running.add(place * S::LANES),
                            line.add(vector * S::LANES),
                        );
                        let (mut sum, count) =
                            (simd.load(from), S::LANES.min(columns - vector * S::LANES));
                        simd.store(from, simd.splat(0.0));
                        if stretch.accumulate {
                            sum += simd.load_first(to, count);
                        }
                        if count == S::LANES {
                            simd.store(to, sum);
                        } else {
                            simd.store_first(to, count, sum);
                        }
                    }
                }
            },
        );
    }
}
