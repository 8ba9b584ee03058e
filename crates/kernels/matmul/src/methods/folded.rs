//! Register tiles for a B of few columns, which would leave lanes empty.
//!
//! A vector holds four columns at several successive depths, and meets as many elements of A at
//! once. A finished tile is folded: the lanes of each column are added together.

use tremula_kernel::{
    Level, Product, TILE_ROWS, Tile, for_level, instances, opaque, prefetch_near, prelude::*,
    share, unroll,
};

use super::cost;
use crate::{Copier, Matrix, Panels};

/// Columns in a vector.
const COLUMNS: usize = 4;
/// Steps between prefetches, and how many floats ahead those reach in each row.
const UNROLL: usize = 4;
const AHEAD: usize = 128;

/// A column of equal tiles, at most a vector of C wide.
struct Strip {
    row: usize,
    tiles: usize,
    /// Whether each tile takes one row from each of as many equal parts of the strip, and not
    /// neighbours. The short rows of a dense A then join into long streams.
    spread: bool,
    column: usize,
    columns: usize,
    b: *const f32,
    a_stride: isize,
}

type StripFn = unsafe fn(&Product, &Strip);

pub struct Folded {
    lanes: usize,
    /// By vectors, then by rows.
    strips: [[StripFn; TILE_ROWS]; 4],
    interleave: unsafe fn(*mut f32, usize),
}

impl Folded {
    /// `None` where a vector has no more lanes than columns.
    pub fn of(level: Level) -> Option<Self> {
        (level.lanes() > COLUMNS).then(|| {
            for_level!(level, S => Self {
                lanes: S::LANES,
                strips: instances!(VECTORS in [1, 2, 3, 4] => {
                    instances!(ROWS in [1, 2, 3, 4, 5, 6] => strip::<S, ROWS, VECTORS> as StripFn)
                }),
                interleave: interleave::<S>,
            })
        })
    }

    /// The depths in a vector.
    pub fn fold(&self) -> usize {
        self.lanes / COLUMNS
    }

    /// The first column and the width of each panel. They are near equal, since a tile of one
    /// vector waits on the latency of its sums.
    fn panels(&self, columns: usize) -> impl Iterator<Item = (usize, usize)> {
        let count = (columns + self.lanes - 1) >> self.lanes.trailing_zeros();
        (0..count).map(move |panel| {
            let vectors = share(columns.div_ceil(COLUMNS), count, panel);
            let first = vectors.start * COLUMNS;
            (first, columns.min(vectors.end * COLUMNS) - first)
        })
    }

    /// Cycles for `height` rows to cross a block of B.
    pub fn cycles(&self, height: f64, [depth, columns]: [usize; 2]) -> f64 {
        let panel = |(_, columns): (usize, usize)| {
            let vectors = columns.div_ceil(COLUMNS) as f64;
            let steps = (depth / self.fold() + depth % self.fold()) as f64;
            let ragged = cost::partial_store(columns, self.lanes);
            steps * cost::step(height, vectors) + 16.0 + height * (2.0 + vectors + ragged)
        };
        self.panels(columns).map(panel).sum()
    }

    /// Packs a block of B, as a vector for each depth and panel.
    ///
    /// # Safety
    /// The processor has the level, the block can be read, and `to` has that much room.
    pub unsafe fn pack(
        &self,
        copier: Copier,
        b: Matrix,
        [depth, columns]: [usize; 2],
        mut to: *mut f32,
    ) {
        for (column, columns) in self.panels(columns) {
            // SAFETY: the caller vouches for the panel and for its room.
            unsafe {
                copier.widen(
                    b.moved(0, column),
                    Panels::rows(to, self.lanes),
                    [depth, columns],
                );
                (self.interleave)(to, depth);
                to = to.add(depth * self.lanes);
            }
        }
    }

    /// Computes a product of one segment whose B came from [`Folded::pack`], and whose A has
    /// adjacent columns and rows `a_stride` apart.
    ///
    /// # Safety
    /// As for [`Microkernel::run`](tremula_kernel::Microkernel::run).
    pub unsafe fn run(&self, product: &Product, a_stride: isize) {
        let (tiles, left_over) = (product.rows / TILE_ROWS, product.rows % TILE_ROWS);
        for (panel, (column, columns)) in self.panels(product.columns).enumerate() {
            let strips = &self.strips[(columns - 1) / COLUMNS];
            let mut strip = Strip {
                row: 0,
                tiles,
                spread: product.finish.row_bias.is_none(),
                column,
                columns,
                b: product.b.wrapping_add(panel * product.depth * self.lanes),
                a_stride,
            };
            // SAFETY: the two strips cover this panel's rows once; the caller vouches for the rest.
            unsafe {
                strips[TILE_ROWS - 1](product, &strip);
                if left_over > 0 {
                    (strip.row, strip.tiles) = (tiles * TILE_ROWS, 1);
                    strips[left_over - 1](product, &strip);
                }
            }
        }
    }
}

/// Interleaves each whole fold of a panel's rows. The rows left over stay as they are.
unsafe fn interleave<S: Isa>(panel: *mut f32, depth: usize) {
    let fold = S::LANES / COLUMNS;
    // SAFETY: the caller vouches for `depth` vectors.
    unsafe {
        S::enter(
            #[inline(always)]
            move |simd| {
                for step in 0..depth / fold {
                    let at = panel.add(step * fold * S::LANES);
                    let mut rows = [simd.splat(0.0); 4];
                    unroll!(row < S::LANES / COLUMNS => rows[row] = simd.load(at.add(row * S::LANES)));
                    for _ in 0..fold.ilog2() {
                        let before = rows;
                        for row in 0..fold / 2 {
                            (rows[2 * row], rows[2 * row + 1]) =
                                before[row].interleave(before[row + fold / 2]);
                        }
                    }
                    unroll!(row < S::LANES / COLUMNS => simd.store(at.add(row * S::LANES), rows[row]));
                }
            },
        );
    }
}

/// Adds the neighbouring lanes of each column, and joins the vectors.
#[inline(always)]
fn fold_row<S: Isa>(simd: S, sums: &[Vector<S>]) -> Vector<S> {
    let mut vectors = [simd.splat(0.0); 4];
    vectors[..sums.len()].copy_from_slice(sums);
    for _ in 0..(S::LANES / COLUMNS).ilog2() {
        unroll!(at < 2 => {
            let (low, high) = (vectors[2 * at], vectors[2 * at + 1]);
            vectors[at] = low.unzip_low(high) + low.unzip_high(high);
        });
    }
    vectors[0]
}

unsafe fn strip<S: Isa, const ROWS: usize, const VECTORS: usize>(product: &Product, strip: &Strip) {
    if const { S::LANES == COLUMNS || VECTORS * COLUMNS > S::LANES } {
        unreachable!("the tile does not fold into one vector");
    }
    let (gap, advance) = if strip.spread {
        (strip.tiles as isize, 1)
    } else {
        (1, ROWS)
    };
    // SAFETY: `Folded::run` passes on its contract, and keeps the strip within the product.
    unsafe {
        S::enter(
            #[inline(always)]
            move |simd| {
                for row in (0..strip.tiles).map(|tile| strip.row + tile * advance) {
                    let a = product.a.offset(row as isize * strip.a_stride);
                    let tile = sum::<S, ROWS, VECTORS>(
                        simd,
                        a,
                        gap * strip.a_stride,
                        strip.b,
                        product.depth as isize,
                    );
                    let from_row = |(at, stride): (*const f32, isize)| {
                        (at.offset(row as isize * stride), gap * stride)
                    };
                    let (c, c_stride) = from_row((product.c, product.c_stride));
                    let mut own = Product {
                        c: c.cast_mut(),
                        c_stride,
                        ..*product
                    };
                    own.finish.residual = own.finish.residual.map(from_row);
                    own.finish.row_bias = own.finish.row_bias.map(|at| at.add(row));
                    tile.complete(&own, 0, strip.column, strip.columns);
                }
            },
        );
    }
}

/// The folded sums of the rows of A that are `stride` apart, and a panel of B.
#[inline(always)]
unsafe fn sum<S: Isa, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    a: *const f32,
    stride: isize,
    mut b: *const f32,
    depth: isize,
) -> Tile<S, ROWS, 1> {
    let (fold, mut k) = ((S::LANES / COLUMNS) as isize, 0);
    let mut wide = Tile::<S, ROWS, VECTORS>::zero(simd);
    // SAFETY: the caller vouches for the rows and the panel, and no step passes the depth.
    unsafe {
        macro_rules! steps {
            ($count:expr) => {
                unroll!(step < $count => {
                    wide.add_products(
                        #[inline(always)]
                        |row| simd.load_repeated(a.offset(row as isize * stride + k + step as isize * fold)),
                        #[inline(always)]
                        |vector| simd.load(b.add(vector * S::LANES)),
                    );
                    b = b.add(fold as usize * S::LANES);
                });
                k = opaque(k + $count as isize * fold);
            };
        }
        while k + UNROLL as isize * fold <= depth {
            unroll!(row < ROWS => prefetch_near(a.offset(row as isize * stride + k).wrapping_add(AHEAD)));
            steps!(UNROLL);
        }
        while k + fold <= depth {
            steps!(1);
        }
        let mut tile = Tile::zero(simd);
        unroll!(row < ROWS => tile.sums[row][0] = fold_row(simd, &wide.sums[row]));
        while k < depth {
            tile.add_outer(
                #[inline(always)]
                |row| *a.offset(row as isize * stride + k),
                #[inline(always)]
                |_| simd.load(b),
            );
            (k, b) = (opaque(k + 1), b.add(S::LANES));
        }
        tile
    }
}
