//! For few rows, where reading B is all the cost. Eight of its rows are read side by side, widened
//! in registers, and added to sums that stay in the first-level cache.

use tremula_kernel::{Machine, Routine, TILE_ROWS, Tile, for_level, prelude::*, with_codec};

use super::{Candidate, blocks, cost, float_bytes};
use crate::{
    Copier, Matrix, Panels, Sums,
    grid::{self, Grain, Job, Multiplier, padded},
    shape::Shape,
    widen::load_some,
};

/// Rows of B that are read at once. They may all fall in one set of the cache, which has eight ways.
const STREAMS: usize = 8;
/// The deepest job: each sum is then added to 512 times.
const DEPTH: usize = 4096;

/// Computes up to [`TILE_ROWS`] rows of a job whose A is floats with adjacent columns.
type RowsFn = unsafe fn(&Job);

pub struct Stream {
    /// By the number of rows.
    kernels: [RowsFn; TILE_ROWS],
    /// The stride of A's copy, if it needs one.
    copy_a: Option<usize>,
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
        let (lanes, height) = (machine.level.lanes(), rows.min(TILE_ROWS));
        let panel = 4 * lanes;
        let most_columns = (machine.l1 / 8 / height).next_multiple_of(panel);

        let passes = rows.div_ceil(TILE_ROWS) as f64;
        let wide = tile_vectors(height) * lanes;
        let vector = (0.65 * height as f64).max(0.8) + cost::decode(shape.b.ty);
        let tail = (columns % wide).div_ceil(lanes) as f64 * (1.5 + vector);
        let per_row = (columns / wide * tile_vectors(height)) as f64 * vector + tail + 4.0;
        let read = cost::read((depth * shape.b.ty.size()) as f64 * columns as f64, machine);
        let copy_a = (!shape.a.is_float_rows()).then(|| padded(depth.min(DEPTH)));
        let copy = copy_a.map_or(0.0, |_| {
            cost::widen_factor(&shape.a, [rows, depth], machine)
        });
        let each = passes * ((depth as f64 * per_row).max(read) + cost::CALL) + copy;
        Some(Self {
            kernels: for_level!(machine.level, S => [
                sum_rows::<S, 1, 4>, sum_rows::<S, 2, 4>, sum_rows::<S, 3, 2>,
                sum_rows::<S, 4, 2>, sum_rows::<S, 5, 2>, sum_rows::<S, 6, 2>,
            ]),
            copy_a,
            grain: Grain {
                most: [TILE_ROWS, most_columns],
                least: [TILE_ROWS, most_columns],
                panel,
                depth: DEPTH,
                sums: Sums::Raw,
            },
            cycles: shape.products() as f64 * (each + passes * cost::JOB + cost::output(shape)),
            copier: Copier::of(machine.level),
        })
    }
}

const fn tile_vectors(rows: usize) -> usize {
    if rows <= 2 { 4 } else { 2 }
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
        self.copy_a.map_or(0, |it| float_bytes(TILE_ROWS * it))
    }

    unsafe fn multiply(&self, job: &Job, scratch: *mut u8) {
        let mut job = *job;
        // SAFETY: the grain bounds the job, and the scratch was sized for that.
        unsafe {
            if let Some(stride) = self.copy_a {
                let to = Panels::rows(scratch.cast(), stride);
                self.copier.widen(job.a, to, [job.rows, job.depth]);
                job.a = Matrix::floats(to.at, stride);
            }
            self.kernels[job.rows - 1](&job);
            job.complete(job.sums, [0, 0], [job.rows, job.columns]);
        }
    }
}

unsafe fn sum_rows<S: Isa, const ROWS: usize, const VECTORS: usize>(job: &Job) {
    // Rows from eight distant parts of B make eight long streams, however short a row is. An odd
    // distance spreads them over the sets of the cache.
    let gap = (job.depth / STREAMS).saturating_sub(1) | usize::from(job.depth >= STREAMS);
    let spread = (0..gap).map(|first| (first, gap, STREAMS));
    let left = blocks(job.depth - gap * STREAMS, STREAMS);
    let sweeps = spread.chain(left.map(|(first, count)| (gap * STREAMS + first, 1, count)));
    // SAFETY: the sweeps meet each row of the job's B once; the caller vouches for the job.
    with_codec!(job.b.format(), codec => unsafe {
        S::enter(
            #[inline(always)]
            move |simd| {
                for (first, gap, count) in sweeps {
                    sweep::<S, _, ROWS, VECTORS>(simd, codec, job, first, gap, count);
                }
            },
        )
    })
}

/// Adds to the sums the terms of `count` rows of B, which start at `first` and are `gap` apart.
#[inline(always)]
unsafe fn sweep<S: Isa, C: Codec, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    codec: C,
    job: &Job,
    first: usize,
    gap: usize,
    count: usize,
) {
    let mut factors = [[0.0; ROWS]; STREAMS];
    for (stream, factors) in factors[..count].iter_mut().enumerate() {
        for (row, factor) in factors.iter_mut().enumerate() {
            let place = row as isize * job.a.strides[0] + (first + stream * gap) as isize;
            // SAFETY: the element is within the job's A.
            *factor = unsafe { *job.a.at.cast::<f32>().offset(place) };
        }
    }
    let b = job
        .b
        .at
        .cast::<C::Element>()
        .wrapping_offset(first as isize * job.b.strides[0]);
    let (apart, columns) = (gap as isize * job.b.strides[0], job.columns);
    let (sums, stride) = (job.sums.at.cast::<f32>(), job.sums.strides[0]);
    let mut column = 0;
    macro_rules! tile {
        ($vectors:expr, $last:expr) => {
            let mut tile = Tile::<S, ROWS, $vectors>::zero(simd);
            let mut at = b.wrapping_add(column);
            // SAFETY: the tile's columns are within the job, in B and in the sums.
            unsafe {
                for factors in &factors[..count] {
                    tile.add_outer(
                        #[inline(always)]
                        |row| factors[row],
                        #[inline(always)]
                        |vector| load_some(simd, codec, at.add(vector * S::LANES), $last),
                    );
                    at = at.wrapping_offset(apart);
                }
                if first > 0 {
                    tile.add_matrix(sums.add(column), stride, $last);
                }
                tile.store(sums.add(column), stride, $last);
            }
            column += $vectors * S::LANES;
        };
    }
    while column + VECTORS * S::LANES <= columns {
        tile!(VECTORS, S::LANES);
    }
    while column < columns {
        tile!(1, S::LANES.min(columns - column));
    }
}
