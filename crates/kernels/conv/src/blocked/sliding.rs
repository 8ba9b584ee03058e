//! The register kernel for outputs that share no weights across a vector's worth of channels.
//!
//! A tile is a column of outputs. Where a tap of one meets the same input as the tap before it of
//! the next, the taps form a chain, and each input is loaded once for the whole chain.

use tremula_kernel::{Finish, Level, Segment, Tile, for_level, prelude::*, unroll};

/// A tile of eight hides the latency of multiply-adds, and with a chain of seven fills sixteen
/// registers.
const HEIGHTS: [usize; 6] = [8, 7, 4, 3, 2, 1];
const CHAINS: [usize; 5] = [7, 5, 3, 2, 1];

/// A matrix of outputs to sum. Strides count floats.
pub struct Slide<'a> {
    pub rows: usize,
    pub columns: usize,
    pub input: *const f32,
    pub input_row: usize,
    pub weights: *const f32,
    /// Taps in a chain, and the stride of their weights.
    pub chain: usize,
    pub link: usize,
    /// Where each chain starts.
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

/// The longest chain that divides so many taps.
pub fn chain_for(taps: usize) -> usize {
    CHAINS
        .into_iter()
        .find(|&chain| taps.is_multiple_of(chain))
        .unwrap_or(1)
}

/// The heights and numbers of the tiles that cover so many rows.
pub fn strips(mut rows: usize) -> impl Iterator<Item = (usize, usize)> {
    let sevens = (8 - rows % 8) % 8;
    let spared = if 7 * sevens <= rows { 7 * sevens } else { 0 };
    HEIGHTS.into_iter().map(move |height| {
        let tiles = if height == 8 {
            (rows - spared) / 8
        } else {
            rows / height
        };
        rows -= tiles * height;
        (height, tiles)
    })
}

unsafe fn slide<S: Isa, const SCALAR: bool>(slide: &Slide) {
    macro_rules! by_height {
        ($chain:literal) => {
            [
                strip::<S, SCALAR, 8, $chain> as unsafe fn(&Slide, usize, usize),
                strip::<S, SCALAR, 7, $chain>,
                strip::<S, SCALAR, 4, $chain>,
                strip::<S, SCALAR, 3, $chain>,
                strip::<S, SCALAR, 2, $chain>,
                strip::<S, SCALAR, 1, $chain>,
            ]
        };
    }
    let kernels = match slide.chain {
        7 => &const { by_height!(7) },
        5 => &const { by_height!(5) },
        3 => &const { by_height!(3) },
        2 => &const { by_height!(2) },
        _ => &const { by_height!(1) },
    };
    let mut row = 0;
    for (kernel, (height, tiles)) in kernels.iter().zip(strips(slide.rows)) {
        if tiles > 0 {
            // SAFETY: the strips cover the rows once, and the caller vouches for the rest.
            unsafe { kernel(slide, row, tiles) };
            row += height * tiles;
        }
        if row == slide.rows {
            return;
        }
    }
}

unsafe fn strip<S: Isa, const SCALAR: bool, const ROWS: usize, const CHAIN: usize>(
    slide: &Slide,
    first: usize,
    tiles: usize,
) {
    // SAFETY: `slide` passes on its contract, and every chain is within the boxes.
    unsafe {
        S::enter(
            #[inline(always)]
            move |simd| {
                for row in (0..tiles).map(|tile| first + tile * ROWS) {
                    let mut lane = 0;
                    while lane < slide.columns {
                        let input = slide.input.add(row * slide.input_row + lane);
                        let weights = slide.weights.add(if SCALAR { 0 } else { lane });
                        let mut tile = Tile::<S, ROWS, 1>::zero(simd);
                        for segment in slide.segments {
                            let (input, weights) =
                                (input.offset(segment.a), weights.offset(segment.b));
                            let mut chain = [simd.splat(0.0); CHAIN];
                            unroll!(tap < CHAIN => {
                                let weight = weights.add(tap * slide.link);
                                chain[tap] = if SCALAR { simd.splat(*weight) } else { simd.load(weight) };
                            });
                            add_chain(simd, &mut tile, &chain, input, slide.input_row);
                        }
                        let sums = slide.sums.offset(row as isize * slide.sums_row).add(lane);
                        let last = S::LANES.min(slide.columns - lane);
                        if slide.accumulate {
                            tile.add_matrix(sums, slide.sums_row, last);
                        }
                        tile.finish(&slide.finish, row, lane, last);
                        tile.store(sums, slide.sums_row, last);
                        lane += S::LANES;
                    }
                }
            },
        );
    }
}

#[inline(always)]
unsafe fn add_chain<S: Isa, const ROWS: usize, const CHAIN: usize>(
    simd: S,
    tile: &mut Tile<S, ROWS, 1>,
    chain: &[Vector<S>; CHAIN],
    input: *const f32,
    input_row: usize,
) {
    unroll!(at < ROWS + CHAIN - 1 => {
        // SAFETY: the caller vouches for the rows that the chain meets.
        let value = unsafe { simd.load(input.add(at * input_row)) };
        for (tap, &weight) in chain.iter().enumerate() {
            if let Some([sum]) = tile.sums.get_mut(at.wrapping_sub(tap)) {
                *sum = simd.settle(value.mul_add(weight, *sum));
            }
        }

    });
}
