//! The register kernel for outputs that share no weights across a vector's worth of channels.
//!
//! A tile is a column of outputs. Where a tap of one meets the same input as the tap before it of
//! the next, the taps form a chain, and each input is loaded once for the whole chain.

use tremula_kernel::{
    Finish, Level, Segment, Tile, for_level, instances, opaque, prelude::*, unroll,
};

use crate::lattice::Lattice;

/// A tile of eight hides the latency of multiply-adds, and with a chain of seven fills sixteen
/// registers.
const HEIGHTS: [usize; 5] = [8, 7, 4, 2, 1];

/// Taps that meet consecutive inputs, for outputs that are `stride` inputs apart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Chain {
    pub taps: usize,
    pub stride: usize,
}

impl Chain {
    /// One tap, whose "inputs" are only those that it meets.
    pub const NONE: Self = Self { taps: 1, stride: 1 };

    /// The longest chain that divides so many taps.
    pub fn new(lattice: &Lattice, taps: usize) -> Self {
        let slides = lattice.tap == 1 && lattice.output <= 2;
        let length = [7, 5, 3]
            .into_iter()
            .find(|&length| slides && taps.is_multiple_of(length));
        length.map_or(Self::NONE, |taps| Self {
            taps,
            stride: lattice.output,
        })
    }
}

/// Where a matrix of outputs lies over a plane of the input itself. Pairs are of row and column.
#[derive(Clone, Copy, Default)]
pub struct Clip<'a> {
    pub size: [usize; 2],
    /// Where the first tap meets the first output.
    pub corner: [isize; 2],
    /// How many rows and columns further on each chain starts.
    pub shifts: &'a [Segment],
}

/// A matrix of outputs to sum. Strides count floats.
pub struct Slide<'a> {
    pub rows: usize,
    pub columns: usize,
    /// Floats, or a table of pointers to pixels, which the segments then count in.
    pub input: *const f32,
    /// From one output's first input to the next's.
    pub input_row: usize,
    pub weights: *const f32,
    pub chain: Chain,
    /// The stride of the weights along a chain.
    pub link: usize,
    /// For [`Feed::Mixed`], the channels in a group and the stride of their weights.
    pub members: [usize; 2],
    /// Where each chain starts.
    pub segments: &'a [Segment],
    /// For [`Feed::Clipped`].
    pub clip: Clip<'a>,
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
    /// The same in the input itself, with masks for its padding. Both its dimensions have the
    /// chain's stride.
    Clipped,
    /// Staged groups.
    Staged,
    /// Channels of the input itself, of which there are at least a vector.
    Pointed,
    /// The same, but each lane sums over the channels of its group, which lies within the vector.
    Mixed,
}

const PLANAR: u8 = Feed::Planar as u8;
const CLIPPED: u8 = Feed::Clipped as u8;
const STAGED: u8 = Feed::Staged as u8;
const POINTED: u8 = Feed::Pointed as u8;
const MIXED: u8 = Feed::Mixed as u8;

pub fn kernel(level: Level, feed: Feed) -> SlideFn {
    for_level!(level, S => [slide::<S, PLANAR>, slide::<S, CLIPPED>, slide::<S, STAGED>, slide::<S, POINTED>, slide::<S, MIXED>][feed as usize])
}

/// The cycles of a matrix of so many vectors, with so many chains.
pub fn cycles(rows: usize, vectors: usize, chains: usize, chain: Chain) -> f64 {
    let strip = |(height, tiles): (usize, usize)| {
        let loads = (height - 1) * chain.stride + 2 * chain.taps;
        let (height, setup) = (height as f64, 20.0 * tiles.min(1) as f64);
        let each_chain = (chain.taps as f64 * (height / 2.0).max(5.0)).max(loads as f64 * 1.15);
        setup + (tiles * vectors) as f64 * (chains as f64 * each_chain + height + 4.0)
    };
    strips(rows).map(strip).sum()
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
    // Where there are registers for it, a tile two vectors wide waits less on its sums.
    let mut paired = 0;
    // SAFETY: the two parts cover the columns once, and the caller vouches for the rest.
    unsafe {
        if const { S::LEVEL.registers() >= 32 } {
            let whole = if FEED >= POINTED {
                slide.columns
            } else {
                slide.columns.next_multiple_of(S::LANES)
            };
            paired = slide.columns.min(whole - whole % (2 * S::LANES));
            columns::<S, FEED, 2>(slide, [0, paired]);
        }
        columns::<S, FEED, 1>(slide, [paired, slide.columns]);
    }
}

type StripFn = unsafe fn(&Slide, [usize; 2], [usize; 2]);

/// Sums the columns from the first of `span` up to the second.
#[inline(always)]
unsafe fn columns<S: Isa, const FEED: u8, const VECTORS: usize>(slide: &Slide, span: [usize; 2]) {
    macro_rules! by_height {
        ($taps:literal, $stride:literal) => {
            &const {
                instances!(ROWS in [8, 7, 4, 2, 1] => strip::<S, FEED, ROWS, VECTORS, $taps, $stride> as StripFn)
            }
        };
    }
    if span[0] == span[1] {
        return;
    }
    let kernels = match (slide.chain.taps, slide.chain.stride) {
        (7, 1) => by_height!(7, 1),
        (5, 1) => by_height!(5, 1),
        (3, 1) => by_height!(3, 1),
        (7, _) => by_height!(7, 2),
        (5, _) => by_height!(5, 2),
        (3, _) => by_height!(3, 2),
        _ => by_height!(1, 1),
    };
    let mut row = 0;
    for (kernel, (height, tiles)) in kernels.iter().zip(strips(slide.rows)) {
        if tiles > 0 {
            // SAFETY: the strips cover the rows once, and the caller vouches for the rest.
            unsafe { kernel(slide, [row, tiles], span) };
            row += height * tiles;
        }
        if row == slide.rows {
            return;
        }
    }
}

unsafe fn strip<
    S: Isa,
    const FEED: u8,
    const ROWS: usize,
    const VECTORS: usize,
    const TAPS: usize,
    const STRIDE: usize,
>(
    slide: &Slide,
    [first, tiles]: [usize; 2],
    [start, end]: [usize; 2],
) {
    // SAFETY: `slide` passes on its contract, and every chain is within the boxes.
    unsafe {
        S::enter(
            #[inline(always)]
            move |simd| {
                for row in (0..tiles).map(|tile| first + tile * ROWS) {
                    let mut lane = start;
                    while lane < end {
                        let mut last = S::LANES.min(end - lane - (VECTORS - 1) * S::LANES);
                        if FEED >= POINTED {
                            // The input has no spare lanes, so the last vector overlaps the one before.
                            (lane, last) = (lane + last - S::LANES, S::LANES);
                        }
                        let mut tile =
                            sum::<S, FEED, ROWS, VECTORS, TAPS, STRIDE>(simd, slide, row, lane);
                        let sums = slide.sums.offset(row as isize * slide.sums_row).add(lane);
                        if FEED < POINTED && slide.accumulate {
                            tile.add_matrix(sums, slide.sums_row, last);
                        }
                        tile.finish(&slide.finish, row, lane, last);
                        tile.store(sums, slide.sums_row, last);
                        lane += VECTORS * S::LANES;
                    }
                }
            },
        );
    }
}

/// Every `STRIDE`th float of the input itself, with zeros where the masks leave it out.
#[inline(always)]
unsafe fn load_clipped<S: Isa, const STRIDE: usize>(
    simd: S,
    from: *const f32,
    masks: [S::mask32s; 2],
) -> Vector<S> {
    // SAFETY: the caller vouches for the lanes that the masks hold.
    unsafe {
        let low = simd.load_where(from, masks[0]);
        match STRIDE {
            1 => low,
            _ => low.unzip_low(simd.load_where(from.wrapping_add(S::LANES), masks[1])),
        }
    }
}

#[inline(always)]
unsafe fn sum<
    S: Isa,
    const FEED: u8,
    const ROWS: usize,
    const VECTORS: usize,
    const TAPS: usize,
    const STRIDE: usize,
>(
    simd: S,
    slide: &Slide,
    row: usize,
    lane: usize,
) -> Tile<S, ROWS, VECTORS> {
    let Slide {
        input,
        input_row,
        link,
        clip,
        ..
    } = *slide;
    let [members, member_stride] = if FEED == MIXED { slide.members } else { [1, 0] };
    let lanes = S::u32s::from_fn(simd, |lane| lane as u32);
    let first_members = lanes & !(members as u32 - 1);
    let next_input = if FEED >= POINTED && TAPS > 1 {
        1
    } else {
        input_row / STRIDE
    };
    // Floats of the input between one lane and the next.
    let pitch = if FEED == CLIPPED { STRIDE } else { 1 };

    let mut tile = Tile::<S, ROWS, VECTORS>::zero(simd);
    // SAFETY: the caller vouches for the weights of each chain, and for the inputs that it meets.
    unsafe {
        let weights = slide.weights.add(if FEED <= CLIPPED { 0 } else { lane });
        for (index, &Segment { a, b }) in slide.segments.iter().enumerate() {
            let first = a + (row * input_row) as isize;
            let shift = if FEED == CLIPPED {
                clip.shifts[index]
            } else {
                Segment::default()
            };
            let mut input_y = (row * STRIDE) as isize + clip.corner[0] + shift.a;
            let columns =
                lanes + (lane * STRIDE).wrapping_add_signed(clip.corner[1] + shift.b) as u32;
            let mut masks = [[columns.simd_lt(0); 2]; VECTORS];
            unroll!(vector < VECTORS => unroll!(half < STRIDE => {
                let further = (vector * STRIDE + half) * S::LANES;
                masks[vector][half] = (columns + further as u32).simd_lt(clip.size[1] as u32);
            }));
            for member in 0..members {
                let weights = weights.offset(b).add(member * member_stride);
                let sources = first_members + member as u32;
                let mut chain = [[simd.splat(0.0); VECTORS]; TAPS];
                for (tap, vectors) in chain.iter_mut().enumerate() {
                    for (vector, weight) in vectors.iter_mut().enumerate() {
                        *weight = match FEED <= CLIPPED {
                            true => simd.splat(*weights.add(tap * link)),
                            false => simd.load(weights.add(tap * link + vector * S::LANES)),
                        };
                    }
                }
                let mut offset = first + (lane * pitch) as isize;
                macro_rules! meet_input {
                    ($output:expr, $phase:expr) => {
                        let at = $output * STRIDE + $phase;
                        // Counting up keeps the optimiser from holding each input's place in a register.
                        if at > 0 {
                            (offset, input_y) = (opaque(offset + next_input as isize), opaque(input_y + 1));
                        }
                        let is_padding = FEED == CLIPPED && input_y as usize >= clip.size[0];
                        if at < (ROWS - 1) * STRIDE + TAPS && !is_padding {
                            let from = match FEED >= POINTED {
                                true => (*input.cast::<*const f32>().offset(first).add(at * next_input)).add(lane),
                                false => input.wrapping_offset(offset),
                            };
                            for vector in 0..VECTORS {
                                let from = from.wrapping_add(vector * pitch * S::LANES);
                                let value = match FEED {
                                    CLIPPED => load_clipped::<S, STRIDE>(simd, from, masks[vector]),
                                    MIXED => simd.shuffle(simd.load(from), sources),
                                    _ => simd.load(from),
                                };
                                for back in 0..(TAPS - $phase).div_ceil(STRIDE) {
                                    if let Some(sums) = tile.sums.get_mut($output.wrapping_sub(back)) {
                                        let weight = chain[back * STRIDE + $phase][vector];
                                        sums[vector] = simd.settle(value.mul_add(weight, sums[vector]));
                                    }
                                }
                            }
                        }
                    };
                }
                unroll!(output < ROWS + (TAPS - 1) / STRIDE => unroll!(phase < STRIDE => {
                    meet_input!(output, phase);
                }));
            }
        }
    }
    tile
}
