//! Scales rows of A to the size of the balanced B, and finds those that cannot be paired.

use std::ops::Range;

use tremula_kernel::{MAX_LANES, prelude::*, unroll};

use super::{EXPONENT, MOST_DEPTH, MOST_GROUP, reciprocal};

/// How many times the mean of its other elements a row's largest may be. Past that, its rounding
/// errors would swamp a column that gives it little weight.
const MOST_PEAK: f32 = 48.0;
/// A row's largest element is within this factor of one, so no step overflows or underflows.
const RANGE: f32 = (1u128 << 80) as f32;

/// The most rows that any level scales at a time.
pub const MOST_TOGETHER: usize = 8;

/// Rows that are scaled at a time, a power of two. Each has a lane, and two registers.
#[inline(always)]
const fn together<S: Isa>() -> usize {
    if S::LANES == 16 { MOST_TOGETHER } else { 4 }
}

/// What the tiles need to know of a group's rows.
#[repr(C, align(64))]
pub struct RowNotes {
    /// What each row was divided by. A row that takes the plain product has zeros throughout.
    pub scales: [f32; MOST_GROUP + MAX_LANES],
    /// Minus the sum of the products within its pairs.
    pub corrections: [f32; MOST_GROUP + MAX_LANES],
}

impl RowNotes {
    #[inline]
    fn is_plain(&self, row: usize) -> bool {
        self.scales[row] == 0.0
    }

    /// Those of the first `rows` that take the plain product.
    pub fn plain_rows(&self, rows: usize) -> impl Iterator<Item = usize> {
        (0..rows).filter(|&row| self.is_plain(row))
    }

    /// How many of these rows to take in one tile, and whether they are paired. A paired tile may
    /// carry plain rows along, but neither starts nor ends with one.
    #[inline]
    pub fn next_strip(&self, rows: Range<usize>) -> (usize, bool) {
        let scales = &self.scales[rows];
        match scales.iter().position(|&it| it != 0.0) {
            Some(0) => (
                scales
                    .iter()
                    .rposition(|&it| it != 0.0)
                    .map_or(1, |last| last + 1),
                true,
            ),
            first => (first.unwrap_or(scales.len()), false),
        }
    }
}

/// Rows of floats, at these offsets from a pointer.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub at: *const f32,
    pub offsets: &'a [isize],
    pub depth: usize,
}

/// Writes the rows, times `factors` and their own scales, [`MOST_DEPTH`] apart from `to` on.
/// Returns whether any takes the plain product.
///
/// # Safety
/// The processor has the level, and the rows can be read. `to` has room for a multiple of
/// [`MOST_TOGETHER`].
pub unsafe fn scale_rows<S: Isa>(
    source: Source,
    factors: &[f32; MOST_DEPTH],
    to: *mut f32,
    notes: &mut RowNotes,
) -> bool {
    let Source { at, offsets, depth } = source;
    // SAFETY: the caller vouches for the rows, and the notes have a vector to spare.
    unsafe {
        S::enter(
            #[inline(always)]
            move |simd| {
                let mut any_plain = false;
                for first in (0..offsets.len()).step_by(together::<S>()) {
                    // The last row stands in for those past the end.
                    let mut from = [at; MOST_TOGETHER];
                    for (row, from) in from.iter_mut().enumerate() {
                        *from = at.wrapping_offset(offsets[(first + row).min(offsets.len() - 1)]);
                    }
                    let to = to.add(first * MOST_DEPTH);
                    let [peak, total] = weigh(simd, from, factors, to, depth);
                    let scales = choose_scales(simd, peak, total, depth);
                    simd.store(notes.scales.as_mut_ptr().add(first), scales);
                    multiply(simd, to, reciprocal(simd, scales), depth);
                    if scales.simd_eq(0.0).any_true() {
                        any_plain = true;
                        for row in (0..together::<S>()).filter(|row| notes.is_plain(first + row)) {
                            to.add(row * MOST_DEPTH).write_bytes(0, depth);
                        }
                    }
                    let corrections = -sum_pairs(simd, to, depth / 3);
                    simd.store(notes.corrections.as_mut_ptr().add(first), corrections);
                }
                any_plain
            },
        )
    }
}

/// Folds the lanes of each row into the lane with that row's index, and repeats
/// those over any further lanes.
#[inline(always)]
fn fold_each<S: Isa>(
    mut rows: [Vector<S>; MOST_TOGETHER],
    fold: impl Fn(Vector<S>, Vector<S>) -> Vector<S>,
) -> Vector<S> {
    unroll!(round < S::LANES.ilog2() => {
        let left = together::<S>() >> round;
        unroll!(row < MOST_TOGETHER / 2 => if row < (left / 2).max(1) {
            let (even, odd) = rows[2 * row].deinterleave(rows[2 * row + usize::from(left > 1)]);
            rows[row] = fold(even, odd);
        });
    });
    rows[0]
}

/// Copies the rows times the factors. Returns each one's largest magnitude, and their sum.
#[inline(always)]
unsafe fn weigh<S: Isa>(
    simd: S,
    from: [*const f32; MOST_TOGETHER],
    factors: &[f32; MOST_DEPTH],
    to: *mut f32,
    depth: usize,
) -> [Vector<S>; 2] {
    let [mut peaks, mut totals] = [[simd.splat(0.0); MOST_TOGETHER]; 2];
    macro_rules! step {
        ($at:expr, $load:ident $(, $count:expr)?) => {
            // SAFETY: the step is within the rows, and the factors and copies are whole vectors.
            unsafe {
                let factor = simd.load(factors.as_ptr().add($at));
                unroll!(row < together::<S>() => {
                    let value = simd.$load(from[row].add($at) $(, $count)?) * factor;
                    simd.store(to.add(row * MOST_DEPTH + $at), value);
                    peaks[row] = peaks[row].max(value.abs());
                    totals[row] += value.abs();
                });
            }
        };
    }
    for vector in 0..depth / S::LANES {
        step!(vector * S::LANES, load);
    }
    let left_over = depth % S::LANES;
    if left_over > 0 {
        step!(depth - left_over, load_first, left_over);
    }
    [
        fold_each::<S>(
            peaks,
            #[inline(always)]
            |a, b| a.max(b),
        ),
        fold_each::<S>(
            totals,
            #[inline(always)]
            |a, b| a + b,
        ),
    ]
}

/// A power of two for each row, or zero if it cannot be paired. A NaN in `total` fails its test.
#[inline(always)]
fn choose_scales<S: Isa>(simd: S, peak: Vector<S>, total: Vector<S>, depth: usize) -> Vector<S> {
    let is_even = (total - peak - peak).simd_ge(peak * (depth as f32 / MOST_PEAK));
    let in_range = peak.simd_ge(1.0 / RANGE) & peak.simd_le(RANGE);
    // Scaling by the mean would let two peaks in one pair swamp the sums, and scaling by the peak
    // would let B's own pairs do so. Averaging their bits gives a size between the two.
    let mean = total * (1.0 / depth as f32);
    let size = (peak.to_bits() >> 3) * 5 + (mean.to_bits() >> 3) * 3;
    let scale = S::f32s::from_bits(size & EXPONENT) * 0.5;
    (is_even & in_range).select(scale, simd.splat(0.0))
}

/// Multiplies each row by its lane of `by`.
#[inline(always)]
unsafe fn multiply<S: Isa>(simd: S, rows: *mut f32, by: Vector<S>, depth: usize) {
    for vector in 0..depth.div_ceil(S::LANES) {
        // SAFETY: the rows are whole vectors.
        unroll!(row < together::<S>() => unsafe {
            let at = rows.add(row * MOST_DEPTH + vector * S::LANES);
            simd.store(at, simd.load(at) * by[row]);
        });
    }
}

/// For each row, the inner product of its first two thirds.
#[inline(always)]
unsafe fn sum_pairs<S: Isa>(simd: S, rows: *const f32, third: usize) -> Vector<S> {
    let mut sums = [simd.splat(0.0); MOST_TOGETHER];
    for start in (0..third).step_by(S::LANES) {
        let count = S::LANES.min(third - start);
        // SAFETY: both runs are within the row.
        unroll!(row < together::<S>() => unsafe {
            let at = rows.add(row * MOST_DEPTH + start);
            let second = simd.load_first(at.add(third), count);
            sums[row] = simd.load(at).mul_add(second, sums[row]);
        });
    }
    fold_each::<S>(
        sums,
        #[inline(always)]
        |a, b| a + b,
    )
}
