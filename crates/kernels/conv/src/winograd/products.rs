//! The register kernel that multiplies transformed tiles by transformed weights, at one point.
//!
//! Transformed weights are several times larger than the kernel they came from, and a small field
//! has few tiles to spend them on. So they may be held untransformed along the innermost
//! dimension: a point's weight is then a polynomial in the taps, evaluated in registers.

use tremula_kernel::{Level, Tile, for_level, instances, prefetch, prelude::*, unroll};

use crate::index::odd_lines;

/// Vectors of output channels in a panel of weights.
pub const PANEL_VECTORS: usize = 2;
/// The most taps that a weight is evaluated from.
pub const MOST_HELD_TAPS: usize = 3;
const MOST_HEIGHT: usize = 14;

/// A matrix for each point, laid out as `[vector of channels, tile, lane]`. All the rows of a
/// register tile are then a constant distance from one pointer. Strides count floats.
#[derive(Clone, Copy)]
pub struct PointMatrices {
    pub vector: usize,
    pub point: usize,
}

impl PointMatrices {
    pub fn new(tiles: usize, vectors: usize, level: Level) -> Self {
        let vector = odd_lines(tiles * level.lanes());
        Self {
            vector,
            point: odd_lines(vectors * vector),
        }
    }
}

/// One chunk of the sums of one panel at one point. Strides count floats.
pub struct PointProduct<'a> {
    /// The first tile's values, and where each step of the sum lies among them.
    pub input: *const f32,
    pub steps: &'a [u32],
    /// The polynomial's constant term, and the strides between steps and between terms.
    pub weights: *const f32,
    pub weights_step: usize,
    pub weights_term: usize,
    /// Where the polynomial is evaluated, and the factor that its value lacks.
    pub at: f32,
    pub scale: f32,
    pub sums: *mut f32,
    pub sums_vector: usize,
    pub accumulate: bool,
    /// The next address to prefetch, and the bytes that each step moves it on.
    pub ahead: *const u8,
    pub ahead_step: usize,
}

type StripFn = unsafe fn(&mut PointProduct, usize);

/// The register tiles of one instruction set, by terms, vectors and rows.
pub struct PointKernel([[[StripFn; MOST_HEIGHT]; PANEL_VECTORS]; MOST_HELD_TAPS]);

/// The most rows in a register tile, which leaves four registers for the operands.
const fn tallest(level: Level, vectors: usize) -> usize {
    let rows = (level.registers() - 4) / vectors;
    if rows < MOST_HEIGHT {
        rows
    } else {
        MOST_HEIGHT
    }
}

/// Rows cut into register tiles of near-equal height.
#[derive(Clone, Copy)]
pub struct Cut {
    pub tiles: usize,
    height: usize,
    /// How many of the tiles have a row more.
    taller: usize,
    vectors: usize,
}

impl Cut {
    pub fn new(rows: usize, vectors: usize, level: Level) -> Self {
        let tiles = rows.div_ceil(tallest(level, vectors));
        Self {
            tiles,
            height: rows / tiles,
            taller: rows % tiles,
            vectors,
        }
    }

    /// The cycles of a product of so many steps, whose polynomials have so many terms.
    pub fn cycles(self, steps: f64, terms: usize) -> f64 {
        let tile = |height: usize| {
            let multiplies = (height + terms - 1) * self.vectors;
            let loads = height + terms * self.vectors + 1;
            steps * (multiplies.max(loads) as f64 / 2.0).max(4.3)
                + 6.0
                + (height * self.vectors) as f64
        };
        25.0 + self.taller as f64 * tile(self.height + 1)
            + (self.tiles - self.taller) as f64 * tile(self.height)
    }
}

impl PointKernel {
    pub fn of(level: Level) -> &'static Self {
        for_level!(level, S => &const { Self([panels::<S, 1>(), panels::<S, 2>(), panels::<S, 3>()]) })
    }

    /// Computes a product whose polynomials have so many terms.
    ///
    /// # Safety
    /// The processor has the level that `cut` is for, and all of the product can be accessed.
    #[inline]
    pub unsafe fn run(&self, product: &mut PointProduct, terms: usize, cut: Cut) {
        let strips = &self.0[terms - 1][cut.vectors - 1];
        // SAFETY: the two strips cover the rows once.
        unsafe {
            if cut.taller > 0 {
                strips[cut.height](product, cut.taller);
            }
            strips[cut.height - 1](product, cut.tiles - cut.taller);
        }
    }
}

const fn panels<S: Isa, const TERMS: usize>() -> [[StripFn; MOST_HEIGHT]; PANEL_VECTORS] {
    instances!(VECTORS in [1, 2] => instances!(ROWS in [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14] => {
        strip::<S, ROWS, VECTORS, TERMS> as StripFn
    }))
}

/// Computes so many register tiles, and moves the product past them.
unsafe fn strip<S: Isa, const ROWS: usize, const VECTORS: usize, const TERMS: usize>(
    product: &mut PointProduct,
    tiles: usize,
) {
    if const { ROWS > tallest(S::LEVEL, VECTORS) } {
        unreachable!("the tile does not fit in the registers");
    }
    // SAFETY: `PointKernel::run` passes on its contract.
    unsafe {
        S::enter(
            #[inline(always)]
            move |simd| {
                for _ in 0..tiles {
                    let tile = sum::<S, ROWS, VECTORS, TERMS>(simd, product);
                    let (scale, sums, apart) =
                        (simd.splat(product.scale), product.sums, product.sums_vector);
                    let place =
                        |row: usize, vector: usize| sums.add(vector * apart + row * S::LANES);
                    if product.accumulate {
                        unroll!(row < ROWS => for vector in 0..VECTORS {
                            let old = simd.load(place(row, vector));
                            simd.store(place(row, vector), tile.sums[row][vector].mul_add(scale, old));
                        });
                    } else {
                        unroll!(row < ROWS => for vector in 0..VECTORS {
                            simd.store(place(row, vector), tile.sums[row][vector] * scale);
                        });
                    }
                    product.input = product.input.add(ROWS * S::LANES);
                    product.sums = sums.add(ROWS * S::LANES);
                }
            },
        )
    }
}

#[inline(always)]
unsafe fn sum<S: Isa, const ROWS: usize, const VECTORS: usize, const TERMS: usize>(
    simd: S,
    product: &mut PointProduct,
) -> Tile<S, ROWS, VECTORS> {
    let PointProduct {
        input,
        mut weights,
        weights_step,
        weights_term,
        mut ahead,
        ahead_step,
        ..
    } = *product;
    let (at, mut tile) = (simd.splat(product.at), Tile::zero(simd));
    for &step in product.steps {
        prefetch(ahead);
        // SAFETY: the caller vouches for each step of the input and of the weights.
        unsafe {
            let values = input.add(step as usize);
            tile.add_outer(
                #[inline(always)]
                |row| *values.add(row * S::LANES),
                #[inline(always)]
                |vector| {
                    let term = |term: usize| weights.add(term * weights_term + vector * S::LANES);
                    let mut weight = simd.load(term(TERMS - 1));
                    for lower in (0..TERMS - 1).rev() {
                        weight = weight.mul_add(at, simd.load(term(lower)));
                    }
                    weight
                },
            );
        }
        (weights, ahead) = (
            weights.wrapping_add(weights_step),
            ahead.wrapping_add(ahead_step),
        );
    }
    product.ahead = ahead;
    tile
}
