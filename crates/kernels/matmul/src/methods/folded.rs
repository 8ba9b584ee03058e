//! Register tiles for a B of few columns, which would leave lanes empty.
//!
//! A vector holds four columns at several successive depths, and meets as many elements of A at
//! once. A finished tile is folded: the lanes of each column are added together.

use tremula_kernel::{
    Level, Product, TILE_ROWS, Tile, for_level, opaque, prefetch, prelude::*, share, unroll,
};

use super::cost;
use crate::{Copier, Matrix, Panels};

/// Columns in a vector.
const COLUMNS: usize = 4;
/// Prefetches in each step, which cover the bytes of A that it reads.
const FETCHES: usize = 2;

/// A column of equal tiles, at most a vector of C wide.
struct Strip {
    row: usize,
    tiles: usize,
    column: usize,
    columns: usize,
    b: *const f32,
    a_stride: isize,
    /// The next address to prefetch, and the bytes from each to the next.
    ahead: *const u8,
    ahead_step: usize,
}

type StripFn = unsafe fn(&Product, &mut Strip);

pub struct Folded {
    lanes: usize,
    /// By vectors, then by rows.
    strips: [[StripFn; TILE_ROWS]; 4],
    interleave: unsafe fn(*mut f32, usize),
}

impl Folded {
    /// `None` where a vector has no more lanes than columns.
    pub fn of(level: Level) -> Option<Self> {
        fn heights<S: Isa, const VECTORS: usize>() -> [StripFn; TILE_ROWS] {
            [
                strip::<S, 1, VECTORS>,
                strip::<S, 2, VECTORS>,
                strip::<S, 3, VECTORS>,
                strip::<S, 4, VECTORS>,
                strip::<S, 5, VECTORS>,
                strip::<S, 6, VECTORS>,
            ]
        }
        (level.lanes() > COLUMNS).then(|| for_level!(level, S => Self {
            lanes: S::LANES,
            strips: [heights::<S, 1>(), heights::<S, 2>(), heights::<S, 3>(), heights::<S, 4>()],
            interleave: interleave::<S>,
        }))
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
    /// adjacent columns and rows `a_stride` apart. The `bytes` at `ahead` are fetched meanwhile.
    ///
    /// # Safety
    /// As for [`Microkernel::run`](tremula_kernel::Microkernel::run).
    pub unsafe fn run(
        &self,
        product: &Product,
        a_stride: isize,
        mut ahead: *const u8,
        bytes: usize,
    ) {
        let tiles = product.rows.div_ceil(TILE_ROWS);
        let (height, taller) = (product.rows / tiles, product.rows % tiles);
        let steps = tiles * product.columns.div_ceil(self.lanes) * (product.depth / self.fold());
        let ahead_step = bytes.div_ceil(FETCHES * steps.max(1)).min(64);
        for (panel, (column, columns)) in self.panels(product.columns).enumerate() {
            let strips = &self.strips[(columns - 1) / COLUMNS];
            let mut strip = Strip {
                row: 0,
                tiles: taller,
                column,
                columns,
                b: product.b.wrapping_add(panel * product.depth * self.lanes),
                a_stride,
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
            ahead = strip.ahead;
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

unsafe fn strip<S: Isa, const ROWS: usize, const VECTORS: usize>(
    product: &Product,
    strip: &mut Strip,
) {
    if const { S::LANES == COLUMNS || VECTORS * COLUMNS > S::LANES } {
        unreachable!("the tile does not fold into one vector");
    }
    // SAFETY: `Folded::run` passes on its contract, and keeps the strip within the product.
    unsafe {
        S::enter(
            #[inline(always)]
            move |simd| {
                let Strip {
                    column,
                    columns,
                    a_stride,
                    mut ahead,
                    ahead_step,
                    ..
                } = *strip;
                let (depth, fold) = (product.depth as isize, (S::LANES / COLUMNS) as isize);
                for row in (0..strip.tiles).map(|tile| strip.row + tile * ROWS) {
                    let a = product.a.offset(row as isize * a_stride);
                    let (mut k, mut b) = (0, strip.b);
                    let mut wide = Tile::<S, ROWS, VECTORS>::zero(simd);
                    while k < depth - depth % fold {
                        for _ in 0..FETCHES {
                            prefetch(ahead);
                            ahead = ahead.wrapping_add(ahead_step);
                        }
                        wide.add_products(
                            #[inline(always)]
                            |at| simd.load_repeated(a.offset(at as isize * a_stride).offset(k)),
                            #[inline(always)]
                            |vector| simd.load(b.add(vector * S::LANES)),
                        );
                        (k, b) = (opaque(k + fold), b.add(fold as usize * S::LANES));
                    }
                    let mut tile = Tile::<S, ROWS, 1>::zero(simd);
                    unroll!(at < ROWS => tile.sums[at][0] = fold_row(simd, &wide.sums[at]));
                    while k < depth {
                        tile.add_outer(
                            #[inline(always)]
                            |at| *a.offset(at as isize * a_stride).offset(k),
                            #[inline(always)]
                            |_| simd.load(b),
                        );
                        (k, b) = (opaque(k + 1), b.add(S::LANES));
                    }
                    tile.complete(product, row, column, columns);
                }
                (strip.row, strip.ahead) = (strip.row + strip.tiles * ROWS, ahead);
            },
        );
    }
}
