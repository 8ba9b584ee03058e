//! The register kernel: each pixel adds up the rows of weights that its nonzero channels select.
//! Pixels go in pairs, which may load the rows that both select only once.

use tremula_kernel::{
    Finish, Level, Tile, for_level, instances, opaque, prefetch, prelude::*, unroll,
};

/// The most input channels in a block of weights: one for each bit of a mask.
pub const MOST_DEPTH: usize = u64::BITS as usize;
const MOST_VECTORS: usize = 10;
/// Pixels past the last pair that a sweep looks at.
pub const LOOKAHEAD: usize = 2;
/// Floats in a cache line.
const LINE: usize = 16;

/// One block of weights, and the pixels that meet it. Strides count floats.
pub struct Sweep<'a> {
    /// Where each pixel's channels start: whole pairs, and [`LOOKAHEAD`] more that can be read.
    pub pixels: &'a [*const f32],
    /// The pixels that have sums.
    pub rows: usize,

    /// The block's first input channel, and how many it has.
    pub channel: usize,
    pub depth: usize,
    /// A row of whole vectors for each.
    pub weights: *const f32,
    /// The rows that even a zero is multiplied by.
    pub unskippable: u64,
    /// Whether a pair adds the rows that it shares first. If not, each pixel adds its own in order.
    pub shares: bool,
    /// The next block, and those of its rows to fetch meanwhile.
    pub ahead: (*const f32, u64),
    /// The next block's pixels and first channel, if they are worth fetching too.
    pub next_input: Option<(&'a [*const f32], usize)>,
    /// The sums of earlier blocks, if any, in rows of whole vectors.
    pub earlier: Option<*const f32>,
    /// Where the sums go, the stride between their rows, and the lanes of their last vector.
    pub sums: *mut f32,
    pub sums_row: isize,
    pub last: usize,
    /// What is done to the sums of the last block.
    pub finish: Option<Finish>,
}

/// Runs a sweep. It needs the processor to have the level, and the sweep to be accessible.
pub type SweepFn = unsafe fn(&Sweep);
/// A bit for each of so many floats that is not zero. It needs the same.
pub type NonzerosFn = unsafe fn(*const f32, usize) -> u64;

/// The most vectors in a panel, which leaves four registers for the operands.
pub const fn widest(level: Level) -> usize {
    let fits = (level.registers() - 4) / 2;
    if fits < MOST_VECTORS {
        fits
    } else {
        MOST_VECTORS
    }
}

/// The kernel for panels of so many vectors.
pub fn kernel(level: Level, vectors: usize) -> SweepFn {
    for_level!(level, S => {
        instances!(VECTORS in [1, 2, 3, 4, 5, 6, 7, 8, 9, 10] => sweep::<S, VECTORS> as SweepFn)[vectors - 1]
    })
}

pub fn nonzeros_kernel(level: Level) -> NonzerosFn {
    unsafe fn kernel<S: Isa>(from: *const f32, count: usize) -> u64 {
        // SAFETY: the caller vouches for the processor and the floats.
        unsafe {
            S::enter(
                #[inline(always)]
                move |simd| nonzeros(simd, from, count),
            )
        }
    }
    for_level!(level, S => kernel::<S>)
}

/// The cycles that a pair takes over so many channels, of which a share `density` are not zero.
pub fn cycles(depth: f64, density: f64, vectors: f64, shares: bool, level: Level) -> f64 {
    let shared = vectors.max(4.0);
    let alone = ((vectors + 1.0) / 2.0).max(3.5);
    let both = if shares { density * density } else { 0.0 };
    let each = both * shared + 2.0 * (density - both) * alone;
    depth * each + 2.0 * (vectors + (MOST_DEPTH / level.lanes()) as f64) + 16.0
}

/// A mask of the first `count` bits, of which there is at least one.
pub fn first_bits(count: usize) -> u64 {
    u64::MAX >> (MOST_DEPTH - count)
}

#[inline(always)]
unsafe fn nonzeros<S: Isa>(simd: S, from: *const f32, count: usize) -> u64 {
    let mut zeros = 0;
    // SAFETY: the caller vouches for `count` floats.
    unsafe {
        if count == MOST_DEPTH {
            unroll!(vector < MOST_DEPTH / S::LANES => {
                zeros |= simd.load(from.add(vector * S::LANES)).simd_eq(0.0).to_bitmask() << (vector * S::LANES);
            });
            return !zeros;
        }
        let mut at = 0;
        while at + S::LANES <= count {
            zeros |= simd.load(from.add(at)).simd_eq(0.0).to_bitmask() << at;
            at = opaque(at as isize) as usize + S::LANES;
        }
        if at < count {
            zeros |= simd
                .load_first(from.add(at), count - at)
                .simd_eq(0.0)
                .to_bitmask()
                << at;
        }
    }
    !zeros & first_bits(count)
}

/// Clears a mask's lowest bit, and returns its place.
#[inline(always)]
fn take_lowest(mask: &mut u64) -> usize {
    let place = mask.trailing_zeros() as usize;
    *mask &= *mask - 1;
    place
}

unsafe fn sweep<S: Isa, const VECTORS: usize>(sweep: &Sweep) {
    if const { VECTORS > widest(S::LEVEL) } {
        unreachable!("the panel does not fit in the registers");
    }
    let Sweep {
        pixels,
        rows,
        channel,
        depth,
        unskippable,
        ..
    } = *sweep;
    let (pairs, (next_block, mut wanted)) = (rows.div_ceil(2), sweep.ahead);
    // SAFETY: the caller vouches for the processor, and for each pixel's channels and sums.
    unsafe {
        S::enter(
            #[inline(always)]
            move |simd| {
                let width = VECTORS * S::LANES;
                // The rows to fetch are spread evenly over the pairs.
                let (to_fetch, mut credit) = (wanted.count_ones() as usize, 0);
                macro_rules! masks {
                    ($pair:expr) => {
                        [
                            nonzeros(simd, $pair[0].add(channel), depth) | unskippable,
                            nonzeros(simd, $pair[1].add(channel), depth) | unskippable,
                        ]
                    };
                }
                // Masks are made a pair ahead, so that the loops over their bits need not wait.
                let mut upcoming = masks!(pixels);
                for row in (0..pairs).map(|pair| 2 * pair) {
                    let (window, masks) = (&pixels[row..row + 2 + LOOKAHEAD], upcoming);
                    upcoming = masks!(window[2..]);
                    if let Some((pixels, channel)) = sweep.next_input {
                        for pixel in &pixels[row..row + 2] {
                            fetch(pixel.wrapping_add(channel), MOST_DEPTH);
                        }
                    }
                    credit += to_fetch;
                    while credit >= pairs {
                        fetch(
                            next_block.wrapping_add(take_lowest(&mut wanted) * width),
                            width,
                        );
                        credit -= pairs;
                    }
                    if let Some(finish) = &sweep.finish {
                        let results = [
                            Some((sweep.sums.cast_const(), sweep.sums_row)),
                            finish.residual,
                        ];
                        for (first, apart) in results.into_iter().flatten() {
                            unroll!(at < 2 => fetch(first.wrapping_offset((row + 2 + at) as isize * apart), width));
                        }
                    }
                    let values = [window[0].add(channel), window[1].add(channel)];
                    let [first, second] =
                        select::<S, VECTORS>(simd, values, masks, sweep.shares, sweep.weights);
                    deliver(first, sweep, row);
                    if row + 1 < rows {
                        deliver(second, sweep, row + 1);
                    }
                }
            },
        );
    }
}

#[inline(always)]
fn fetch(first: *const f32, floats: usize) {
    for line in 0..floats.div_ceil(LINE) {
        prefetch(first.wrapping_add(line * LINE));
    }
}

/// For each of a pair, the sum of the rows of weights that its mask holds, each times its value.
#[inline(always)]
unsafe fn select<S: Isa, const VECTORS: usize>(
    simd: S,
    values: [*const f32; 2],
    [first, second]: [u64; 2],
    shares: bool,
    weights: *const f32,
) -> [Tile<S, 1, VECTORS>; 2] {
    let mut tiles = [Tile::<S, 1, VECTORS>::zero(simd); 2];
    macro_rules! add_rows {
        ($mask:expr, $($pixel:literal),*) => {
            let mut mask = $mask;
            while mask != 0 {
                let at = take_lowest(&mut mask);
                // SAFETY: the caller vouches for the values and the row of each bit.
                unsafe {
                    // An address of one register keeps each load fused with its multiply-add.
                    let row = weights.add(at * VECTORS * S::LANES);
                    let row = row.with_addr(opaque(row.addr() as isize) as usize);
                    unroll!(vector < VECTORS => {
                        let weight = simd.load(row.add(vector * S::LANES));
                        $(let sum = &mut tiles[$pixel].sums[0][vector];
                        *sum = simd.splat(*values[$pixel].add(at)).mul_add(weight, *sum);)*
                    });
                }
            }
        };
    }
    let both = if shares { first & second } else { 0 };
    add_rows!(both, 0, 1);
    add_rows!(first ^ both, 0);
    add_rows!(second ^ both, 1);
    tiles
}

/// Adds a pixel's earlier sums to its new ones, and stores them.
#[inline(always)]
unsafe fn deliver<S: Isa, const VECTORS: usize>(
    mut tile: Tile<S, 1, VECTORS>,
    sweep: &Sweep,
    row: usize,
) {
    // SAFETY: the caller vouches for the pixel's sums, and for the operands that finish them.
    unsafe {
        if let Some(earlier) = sweep.earlier {
            tile.add_matrix(earlier.add(row * VECTORS * S::LANES), 0, S::LANES);
        }
        let sums = sweep.sums.offset(row as isize * sweep.sums_row);
        match &sweep.finish {
            Some(finish) => {
                tile.finish(finish, row, 0, sweep.last);
                tile.store(sums, 0, sweep.last);
            }
            None => tile.store(sums, 0, S::LANES),
        }
    }
}
