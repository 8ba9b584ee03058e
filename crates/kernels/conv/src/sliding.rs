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
    /// Floats, or a table of pointers to pixels, which the segments then count in.
    pub input: *const f32,
    pub input_row: usize,
    pub weights: *const f32,
    /// Taps in a chain, and the stride of their weights.
    pub chain: usize,
    pub link: usize,
    /// For [`Feed::Mixed`], the channels in a group and the stride of their weights.
    pub members: [usize; 2],
    /// Where each chain starts.
    pub segments: &'a [Segment],
    pub sums: *mut f32,
    pub sums_row: isize,
    pub accumulate: bool,
    pub finish: Finish,
}

/// Sums a matrix. It needs the processor to have the level, and the matrix to be accessible.
pub type SlideFn = unsafe fn(&Slide);

/// What the lanes of a vector are, and where they come from.
#[derive(Clone, Copy)]
pub enum Feed {
    /// Staged neighbours in a row of the field, which share one weight.
    Planar,
    /// Staged groups.
    Staged,
    /// Channels of the input itself, of which there are at least a vector.
    Pointed,
    /// The same, but each lane sums over the channels of its group, which lies within the vector.
    Mixed,
}

const PLANAR: u8 = Feed::Planar as u8;
const STAGED: u8 = Feed::Staged as u8;
const POINTED: u8 = Feed::Pointed as u8;
const MIXED: u8 = Feed::Mixed as u8;

pub fn kernel(level: Level, feed: Feed) -> SlideFn {
    for_level!(level, S => [slide::<S, PLANAR>, slide::<S, STAGED>, slide::<S, POINTED>, slide::<S, MIXED>][feed as usize])
}

/// The cycles of a matrix of so many vectors, with so many chains of so many taps. Each input takes
/// `load` cycles to arrive.
pub fn cycles(rows: usize, vectors: usize, [chains, chain]: [usize; 2], load: f64) -> f64 {
    let strip = |(height, tiles): (usize, usize)| {
        let (height, chain, setup) = (height as f64, chain as f64, 20.0 * tiles.min(1) as f64);
        let each_chain = (chain * (height / 2.0).max(4.0)).max((height + 2.0 * chain - 1.0) * load);
        setup + (tiles * vectors) as f64 * (chains as f64 * each_chain + height + 5.0)
    };
    strips(rows).map(strip).sum()
}

/// The longest chain that divides so many taps.
pub fn chain_for(taps: usize) -> usize {
    CHAINS
        .into_iter()
        .find(|&chain| taps.is_multiple_of(chain))
        .unwrap_or(1)
}

/// The heights and numbers of the tiles that cover so many rows.
fn strips(mut rows: usize) -> impl Iterator<Item = (usize, usize)> {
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

unsafe fn slide<S: Isa, const FEED: u8>(slide: &Slide) {
    macro_rules! by_height {
        ($chain:literal) => {
            [
                strip::<S, FEED, 8, $chain> as unsafe fn(&Slide, usize, usize),
                strip::<S, FEED, 7, $chain>,
                strip::<S, FEED, 4, $chain>,
                strip::<S, FEED, 3, $chain>,
                strip::<S, FEED, 2, $chain>,
                strip::<S, FEED, 1, $chain>,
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

unsafe fn strip<S: Isa, const FEED: u8, const ROWS: usize, const CHAIN: usize>(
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
                        let mut last = S::LANES.min(slide.columns - lane);
                        if FEED >= POINTED {
                            // The input has no spare lanes, so the last vector overlaps the one before.
                            (lane, last) = (lane + last - S::LANES, S::LANES);
                        }
                        let mut tile = sum::<S, FEED, ROWS, CHAIN>(simd, slide, row, lane);
                        let sums = slide.sums.offset(row as isize * slide.sums_row).add(lane);
                        if FEED < POINTED && slide.accumulate {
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
unsafe fn sum<S: Isa, const FEED: u8, const ROWS: usize, const CHAIN: usize>(
    simd: S,
    slide: &Slide,
    row: usize,
    lane: usize,
) -> Tile<S, ROWS, 1> {
    let [members, member_stride] = if FEED == MIXED { slide.members } else { [1, 0] };
    let first_members = S::u32s::from_fn(simd, |lane| lane as u32) & !(members as u32 - 1);
    let mut tile = Tile::zero(simd);
    // SAFETY: the caller vouches for the weights of each chain, and for the rows that it meets.
    unsafe {
        let weights = slide.weights.add(if FEED == PLANAR { 0 } else { lane });
        for segment in slide.segments {
            for member in 0..members {
                let (weights, sources) = (
                    weights.offset(segment.b).add(member * member_stride),
                    first_members + member as u32,
                );
                let mut chain = [simd.splat(0.0); CHAIN];
                unroll!(tap < CHAIN => {
                    let weight = weights.add(tap * slide.link);
                    chain[tap] = if FEED == PLANAR { simd.splat(*weight) } else { simd.load(weight) };
                });
                unroll!(at < ROWS + CHAIN - 1 => {
                    let from = match FEED >= POINTED {
                        true => *slide.input.cast::<*const f32>().offset(segment.a).add(row + at),
                        false => slide.input.offset(segment.a).add((row + at) * slide.input_row),
                    };
                    let value = simd.load(from.add(lane));
                    let value = if FEED == MIXED { simd.shuffle(value, sources) } else { value };
                    for (tap, &weight) in chain.iter().enumerate() {
                        if let Some([sum]) = tile.sums.get_mut(at.wrapping_sub(tap)) {
                            *sum = simd.settle(value.mul_add(weight, *sum));
                        }
                    }
                });
            }
        }
    }
    tile
}
