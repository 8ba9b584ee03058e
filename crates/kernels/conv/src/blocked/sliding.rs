//! The register kernel for outputs that share no weights across a vector's worth of channels.
//!
//! A tile is a column of outputs. Where a tap of one meets the same input as the tap before it of
//! the next, the taps form a chain, and each input is loaded once for the whole chain.

use tremula_kernel::{Finish, Level, Segment, Tile, for_level, prelude::*, unroll};

/// Enough independent sums to hide the latency of multiply-adds, leaving registers for a chain.
pub const TILE_ROWS: usize = 8;
pub const LONGEST_CHAIN: usize = 4;

/// A matrix of outputs to sum. Strides count floats.
pub struct Slide<'a> {
    pub rows: usize,
    pub columns: usize,
    pub input: *const f32,
    pub input_row: usize,
    pub weights: *const f32,
    /// Taps along the rows, and their strides in the input and the weights.
    pub taps: usize,
    pub tap: (isize, isize),
    /// Taps between two that are one row apart in the input.
    pub chains: usize,
    /// The rest of the sum.
    pub segments: &'a [Segment],
    pub sums: *mut f32,
    pub sums_row: isize,
    pub accumulate: bool,
    pub finish: Finish,
}

/// Sums a matrix. It needs the processor to have the level, and the matrix to be accessible.
pub type SlideFn = unsafe fn(&Slide);

/// The kernel in which a weight is one float for all lanes, or else a vector.
pub fn kernel(level: Level, scalar_weights: bool) -> SlideFn {
    for_level!(level, S => match scalar_weights {
        true => slide::<S, true> as SlideFn,
        false => slide::<S, false>,
    })
}

unsafe fn slide<S: Isa, const SCALAR: bool>(slide: &Slide) {
    let strips = const {
        [
            strip::<S, SCALAR, 1>,
            strip::<S, SCALAR, 2>,
            strip::<S, SCALAR, 3>,
            strip::<S, SCALAR, 4>,
            strip::<S, SCALAR, 5>,
            strip::<S, SCALAR, 6>,
            strip::<S, SCALAR, 7>,
            strip::<S, SCALAR, TILE_ROWS>,
        ]
    };
    let mut row = 0;
    for tiles in (1..=slide.rows.div_ceil(TILE_ROWS)).rev() {
        let height = (slide.rows - row).div_ceil(tiles);
        // SAFETY: the strips cover the rows once, and the caller vouches for the rest.
        unsafe { strips[height - 1](slide, row) };
        row += height;
    }
}

unsafe fn strip<S: Isa, const SCALAR: bool, const ROWS: usize>(slide: &Slide, row: usize) {
    // SAFETY: `slide` passes on its contract, and every tap and segment is within the boxes.
    unsafe {
        S::enter(
            #[inline(always)]
            move |simd| {
                for lane in (0..slide.columns).step_by(S::LANES) {
                    let input = slide.input.add(row * slide.input_row + lane);
                    let weights = slide.weights.add(if SCALAR { 0 } else { lane });
                    let mut tile = Tile::<S, ROWS, 1>::zero(simd);
                    for first in 0..slide.chains.min(slide.taps) {
                        let mut tap = first;
                        while tap < slide.taps {
                            let at = (
                                input.offset(tap as isize * slide.tap.0),
                                weights.offset(tap as isize * slide.tap.1),
                            );
                            let reaches =
                                |length: usize| tap + (length - 1) * slide.chains < slide.taps;
                            // Five or six taps go as three and the rest: no chain is left with one.
                            let length = if reaches(LONGEST_CHAIN) && (reaches(7) || !reaches(5)) {
                                add_chain::<S, SCALAR, ROWS, LONGEST_CHAIN>(
                                    simd, &mut tile, slide, at,
                                )
                            } else if reaches(3) {
                                add_chain::<S, SCALAR, ROWS, 3>(simd, &mut tile, slide, at)
                            } else if reaches(2) {
                                add_chain::<S, SCALAR, ROWS, 2>(simd, &mut tile, slide, at)
                            } else {
                                add_chain::<S, SCALAR, ROWS, 1>(simd, &mut tile, slide, at)
                            };
                            tap += length * slide.chains;
                        }
                    }
                    let sums = slide.sums.offset(row as isize * slide.sums_row).add(lane);
                    let last = S::LANES.min(slide.columns - lane);
                    if slide.accumulate {
                        tile.add_matrix(sums, slide.sums_row, last);
                    }
                    tile.finish(&slide.finish, row, lane, last);
                    tile.store(sums, slide.sums_row, last);
                }
            },
        );
    }
}

/// Adds a chain of `LENGTH` taps for every segment, and returns that length.
#[inline(always)]
unsafe fn add_chain<S: Isa, const SCALAR: bool, const ROWS: usize, const LENGTH: usize>(
    simd: S,
    tile: &mut Tile<S, ROWS, 1>,
    slide: &Slide,
    (input, weights): (*const f32, *const f32),
) -> usize {
    let (input_row, link) = (slide.input_row, slide.chains as isize * slide.tap.1);
    for segment in slide.segments {
        // SAFETY: the caller vouches for the chain in each segment.
        unsafe {
            let (input, weights) = (input.offset(segment.a), weights.offset(segment.b));
            let mut chain = [simd.splat(0.0); LENGTH];
            unroll!(tap < LENGTH => {
                let weight = weights.offset(tap as isize * link);
                chain[tap] = if SCALAR { simd.splat(*weight) } else { simd.load(weight) };
            });
            unroll!(at < ROWS + LENGTH - 1 => {
                let value = simd.load(input.add(at * input_row));
                for (tap, &weight) in chain.iter().enumerate() {
                    if let Some([sum]) = tile.sums.get_mut(at.wrapping_sub(tap)) {
                        *sum = value.mul_add(weight, *sum);
                    }
                }
            });
        }
    }
    LENGTH
}
