//! The microkernel under matmul and convolution: rows of A times a panel of B.

use std::ptr;

use crate::{Isa, Level, Tile, for_level, instances, opaque, prefetch};

/// Rows of the register tile. With two vectors a row it fills 16 registers, and with four, 32.
pub const TILE_ROWS: usize = 6;

const MAX_TILE_VECTORS: usize = 4;

/// Where the rows of A start, in floats from its pointer.
#[derive(Clone, Copy, Debug)]
pub enum Rows<'a> {
    /// This far apart.
    Strided(isize),
    /// At these offsets.
    Listed(&'a [isize]),
}

/// Where one run of the inner dimension starts, in floats from the pointers of A and B. A matmul
/// has one; a convolution has one for each tap or row of taps.
#[derive(Clone, Copy, Debug, Default)]
pub struct Segment {
    /// The offset in each row of A.
    pub a: isize,
    /// The offset in B.
    pub b: isize,
}

impl std::ops::Add for Segment {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            a: self.a + other.a,
            b: self.b + other.b,
        }
    }
}

/// What is done to finished sums before they leave the registers, in the order of the fields.
#[derive(Clone, Copy, Debug, Default)]
pub struct Finish {
    /// Adds one float per column.
    pub column_bias: Option<*const f32>,
    /// Adds one float per row.
    pub row_bias: Option<*const f32>,
    /// Adds a matrix with this stride between rows.
    pub residual: Option<(*const f32, isize)>,
    /// Raises to the first bound, then lowers to the second. A NaN passes.
    pub clamp: Option<[f32; 2]>,
}

/// `C = finish(A x B [+ C])`, in floats. Strides count floats.
#[derive(Clone, Copy, Debug)]
pub struct Product<'a> {
    /// Rows of A and C.
    pub rows: usize,
    /// Columns of B and C.
    pub columns: usize,
    /// Length of each segment of the inner dimension.
    pub depth: usize,
    /// The segments, summed in order.
    pub segments: &'a [Segment],
    /// The left operand.
    pub a: *const f32,
    /// Where its rows start.
    pub a_rows: Rows<'a>,
    /// Its stride along the inner dimension.
    pub a_step: isize,
    /// The right operand. Columns are adjacent within a panel of [`Microkernel::panel`] of them,
    /// and are read in whole vectors, past `columns` if need be.
    pub b: *const f32,
    /// Its stride along the inner dimension.
    pub b_step: isize,
    /// Its stride from one panel to the next.
    pub b_panel: isize,
    /// The result, with adjacent columns.
    pub c: *mut f32,
    /// Its stride between rows.
    pub c_stride: isize,
    /// Whether C's old values are added. They are added last, which keeps long sums accurate.
    pub accumulate: bool,
    /// Applied after that.
    pub finish: Finish,
    /// Set it when B is packed and far from the core: while a panel is in use, the one `b_panel`
    /// further on is fetched, a little for each step of the loop.
    pub fetch_ahead: bool,
    /// What to fetch during the last panel, where the next product's B does not lie there.
    pub next_b: Option<*const f32>,
    /// Set it when C or the residual is far from the core: each tile fetches its part first.
    pub fetch_result: bool,
}

impl Product<'_> {
    /// An empty product of one segment, to fill in with `..Product::EMPTY`.
    pub const EMPTY: Self = Self {
        rows: 0,
        columns: 0,
        depth: 0,
        segments: &[Segment { a: 0, b: 0 }],
        a: ptr::null(),
        a_rows: Rows::Strided(0),
        a_step: 1,
        b: ptr::null(),
        b_step: 0,
        b_panel: 0,
        c: ptr::null_mut(),
        c_stride: 0,
        accumulate: false,
        finish: Finish {
            column_bias: None,
            row_bias: None,
            residual: None,
            clamp: None,
        },
        fetch_ahead: false,
        next_b: None,
        fetch_result: false,
    };
}

/// A column of equal tiles within a product.
struct Strip {
    row: usize,
    tiles: usize,
    column: usize,
    b: *const f32,
    /// The next address to prefetch, and the bytes from each to the next.
    ahead: *const u8,
    ahead_step: usize,
}

type StripFn = unsafe fn(&Product, &mut Strip);

/// The register tiles of one instruction set.
#[derive(Debug)]
pub struct Microkernel {
    /// Floats in a vector.
    pub lanes: usize,
    /// Columns in a panel of B.
    pub panel: usize,
    /// By vectors, then by rows.
    strips: [[StripFn; TILE_ROWS]; MAX_TILE_VECTORS],
}

impl Microkernel {
    /// The tiles of a level.
    pub fn of(level: Level) -> &'static Self {
        for_level!(level, S => &const { Self::new::<S>() })
    }

    const fn new<S: Isa>() -> Self {
        let strips = instances!(VECTORS in [1, 2, 3, 4] => instances!(ROWS in [1, 2, 3, 4, 5, 6] => strip::<S, ROWS, VECTORS> as StripFn));
        Self {
            lanes: S::LANES,
            panel: S::LANES * tile_vectors::<S>(),
            strips,
        }
    }

    /// Computes a product, panel by panel. An element's bits do not depend on how rows and
    /// columns are divided between calls.
    ///
    /// # Safety
    /// The processor has the level, and every element that `product` describes can be accessed.
    pub unsafe fn run(&self, product: &Product) {
        if product.rows == 0 {
            return;
        }
        // Near-equal heights, since a tile of few rows waits on the latency of its sums.
        let tiles = product.rows.div_ceil(TILE_ROWS);
        let (height, taller) = (product.rows / tiles, product.rows % tiles);
        let ahead_step = if product.fetch_ahead {
            (2 * self.panel * size_of::<f32>())
                .div_ceil(tiles * fetches(self.lanes))
                .min(64)
        } else {
            0
        };
        let (mut b, mut column) = (product.b, 0);
        while column < product.columns {
            let width = self.panel.min(product.columns - column);
            let strips = &self.strips[(width - 1) >> self.lanes.trailing_zeros()];
            let mut next = b.wrapping_offset(product.b_panel);
            if column + width == product.columns {
                next = product.next_b.unwrap_or(next);
            }
            let ahead = if product.fetch_ahead { next } else { b }.cast();
            let mut strip = Strip {
                row: 0,
                tiles: taller,
                column,
                b,
                ahead,
                ahead_step,
            };
            // SAFETY: the two strips cover this panel's rows once; the caller vouches for the rest.
            unsafe {
                if taller > 0 {
                    strips[height](product, &mut strip);
                }
                strip.tiles = tiles - taller;
                strips[height - 1](product, &mut strip);
            }
            (b, column) = (next, column + self.panel);
        }
    }
}

/// Prefetches in every two steps of the loop: enough for four tiles to fetch a whole panel.
const fn fetches(lanes: usize) -> usize {
    lanes.div_ceil(8)
}

const fn tile_vectors<S: Isa>() -> usize {
    S::LEVEL.registers() / 8
}

unsafe fn strip<S: Isa, const ROWS: usize, const VECTORS: usize>(
    product: &Product,
    strip: &mut Strip,
) {
    if const { VECTORS > tile_vectors::<S>() } {
        unreachable!("the tile is wider than a panel");
    }
    // SAFETY: `Microkernel::run` passes on its contract, and keeps the strip within the product.
    unsafe {
        S::enter(
            #[inline(always)]
            move |simd| {
                let last =
                    (product.columns - strip.column - (VECTORS - 1) * S::LANES).min(S::LANES);
                for _ in 0..strip.tiles {
                    let (row, column) = (strip.row, strip.column);

                    if product.fetch_result {
                        Tile::<S, ROWS, VECTORS>::fetch_result(product, row, column);
                    }
                    sum::<S, ROWS, VECTORS>(simd, product, strip)
                        .complete(product, row, column, last);
                    strip.row += ROWS;
                }
            },
        )
    }
}

/// The sums of the tile at the strip's current row.
#[inline(always)]
unsafe fn sum<S: Isa, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    product: &Product,
    strip: &mut Strip,
) -> Tile<S, ROWS, VECTORS> {
    let mut rows = [product.a; ROWS];
    for (index, row) in rows.iter_mut().enumerate() {
        *row = row.wrapping_offset(match product.a_rows {
            Rows::Strided(stride) => (strip.row + index) as isize * stride,
            Rows::Listed(offsets) => offsets[strip.row + index],
        });
    }
    let (a_step, b_step, ahead_step) = (product.a_step, product.b_step, strip.ahead_step);
    let mut ahead = strip.ahead;
    let mut tile = Tile::zero(simd);
    for segment in product.segments {
        let (mut a, mut b) = (segment.a, strip.b.wrapping_offset(segment.b));
        macro_rules! step {
            () => {
                // SAFETY: `a` and `b` are within the segment, for which the caller vouches.
                unsafe {
                    tile.add_outer(
                        #[inline(always)]
                        |row| *rows[row].wrapping_offset(a),
                        #[inline(always)]
                        |vector| simd.load(b.add(vector * S::LANES)),
                    );
                }
                (a, b) = (opaque(a + a_step), b.wrapping_offset(b_step));
            };
        }
        if product.depth % 2 == 1 {
            step!();
        }
        for _ in 0..product.depth / 2 {
            for _ in 0..fetches(S::LANES) {
                prefetch(ahead);
                ahead = ahead.wrapping_add(ahead_step);
            }
            step!();
            step!();
        }
    }
    strip.ahead = ahead;
    tile
}
