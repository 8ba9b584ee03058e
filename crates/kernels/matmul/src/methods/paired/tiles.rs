//! The register tiles, which take the depth three steps at a time: one pair, and one plain step.

use tremula_kernel::{
    Level, Product, Tile, for_level, instances, opaque, prefetch, prelude::*, unroll,
};

use super::{MOST_DEPTH, PANEL_VECTORS, left::RowNotes, right::PanelNotes};

/// The most rows in any level's tile.
const MOST_HEIGHT: usize = 10;
/// Cache lines that a tile may fetch in every three steps: enough for three to fetch a whole panel.
const FETCHES: usize = 2;
const LINE: usize = 64;
/// Rows between a row's pair and its plain step, which would otherwise wait for the pair's sum.
const LAG: usize = 2;

/// Rows in a level's tile.
#[inline(always)]
pub const fn height(level: Level) -> usize {
    if matches!(level, Level::Avx512) {
        MOST_HEIGHT
    } else {
        4
    }
}

/// A product of scaled rows, [`MOST_DEPTH`] apart, and balanced panels. It passes over the panels
/// that are not balanced.
pub struct Crossing<'a> {
    pub product: Product<'a>,
    pub rows: &'a RowNotes,
    pub panels: &'a [PanelNotes],
    /// Panels like the product's, to fetch meanwhile.
    pub ahead: Option<*const f32>,
}

/// A row of equal tiles.
struct Strip {
    row: usize,
    panels: std::ops::Range<usize>,
    /// Zero for plain rows, whose sums only need finishing.
    depth: usize,
    /// Where its part of the first panel to fetch starts, and the turns of the loop that it takes.
    ahead: *const f32,
    fetching: usize,
}

type StripFn = unsafe fn(&Crossing, &Strip);

pub struct Tiles {
    lanes: usize,
    pub height: usize,
    /// By vectors, then by rows.
    strips: [[StripFn; MOST_HEIGHT]; PANEL_VECTORS],
}

impl Tiles {
    pub fn of(level: Level) -> Self {
        Self {
            lanes: level.lanes(),
            height: height(level),
            strips: for_level!(level, S => instances!(VECTORS in [1, 2] => {
                instances!(ROWS in [1, 2, 3, 4, 5, 6, 7, 8, 9, 10] => strip::<S, ROWS, VECTORS> as StripFn)
            })),
        }
    }

    /// Columns in a panel.
    pub fn panel(&self) -> usize {
        PANEL_VECTORS * self.lanes
    }

    /// Has each few rows cross all the panels.
    ///
    /// # Safety
    /// The processor has the level, and all that the product describes can be accessed.
    pub unsafe fn run(&self, crossing: &Crossing) {
        let Product {
            rows,
            depth,
            columns,
            ..
        } = crossing.product;
        let strips = rows.div_ceil(self.height);

        let (wide, all) = (columns.div_ceil(self.lanes) / 2, crossing.panels.len());
        let bytes = crossing
            .ahead
            .map_or(0, |_| depth * self.panel() * size_of::<f32>());
        let mut strip = Strip {
            row: 0,
            panels: 0..0,
            depth,
            ahead: crossing.ahead.unwrap_or(crossing.product.b),
            fetching: bytes.div_ceil(FETCHES * LINE * strips).min(depth / 3),
        };
        while strip.row < rows {
            // Near-equal heights, since a tile of few rows waits on the latency of its sums.
            let left = rows - strip.row;
            let most = left.div_ceil(left.div_ceil(self.height));
            let (height, paired) = crossing.rows.next_strip(strip.row..strip.row + most);
            strip.depth = if paired { depth } else { 0 };
            for (kernels, panels) in [(&self.strips[1], 0..wide), (&self.strips[0], wide..all)] {
                if !panels.is_empty() {
                    strip.panels = panels;
                    // SAFETY: the strips cover the product once; the caller vouches for the rest.
                    unsafe { kernels[height - 1](crossing, &strip) };
                }
            }
            strip.row += height;
            let fetched = usize::from(paired) * strip.fetching * FETCHES * LINE;
            strip.ahead = strip.ahead.wrapping_byte_add(fetched);
        }
    }
}

unsafe fn strip<S: Isa, const ROWS: usize, const VECTORS: usize>(
    crossing: &Crossing,
    strip: &Strip,
) {
    if const { ROWS > height(S::LEVEL) } {
        unreachable!("the tile is taller than the level's");
    }
    // SAFETY: `Tiles::run` passes on its contract, and keeps the strip within the product.
    unsafe {
        S::enter(
            #[inline(always)]
            move |simd| {
                for panel in strip.panels.clone() {
                    // What depends on the row is cheaper to find again than to keep on the stack.
                    let (product, row) = (&crossing.product, opaque(strip.row as isize) as usize);
                    let scales = &crossing.rows.scales[row..][..ROWS];
                    let corrections = &crossing.rows.corrections[row..][..ROWS];
                    let notes = &crossing.panels[panel];
                    if !notes.balanced {
                        continue;
                    }
                    let column = panel * PANEL_VECTORS * S::LANES;
                    let last = (product.columns - column - (VECTORS - 1) * S::LANES).min(S::LANES);

                    let mut tile = Tile::<S, ROWS, VECTORS>::zero(simd);
                    tile.update(
                        #[inline(always)]
                        |at, vector, _| {
                            simd.load(notes.corrections.as_ptr().add(vector * S::LANES))
                                + corrections[at]
                        },
                    );
                    let a = product.a.add(row * MOST_DEPTH);
                    let b = product.b.offset(panel as isize * product.b_panel);
                    let ahead = strip
                        .ahead
                        .wrapping_offset(panel as isize * product.b_panel);
                    add_terms(simd, &mut tile, [a, b, ahead], strip);
                    // Adding zero gives a zero the sign that adding an empty C would.
                    tile.update(
                        #[inline(always)]
                        |at, vector, sum| {
                            let scale = simd.load(notes.scales.as_ptr().add(vector * S::LANES));
                            (sum * scales[at]).mul_add(scale, 0.0)
                        },
                    );
                    tile.complete(product, row, column, last);
                }
            },
        )
    }
}

/// Step `k` of the first third of the depth is paired with step `k` of the second.
#[inline(always)]
unsafe fn add_terms<S: Isa, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    tile: &mut Tile<S, ROWS, VECTORS>,
    [a, b, ahead]: [*const f32; 3],
    strip: &Strip,
) {
    let (third, width) = (strip.depth / 3, PANEL_VECTORS * S::LANES);
    let fetching = strip.fetching.min(third);
    // SAFETY: every step is within the depth, for which the caller vouches.
    unsafe {
        macro_rules! row_of_b {
            ($step:expr) => {{
                let mut row = [simd.splat(0.0); VECTORS];
                unroll!(vector < VECTORS => {
                    row[vector] = simd.settle(simd.load(b.add($step * width + vector * S::LANES)));
                });
                row
            }};
        }
        macro_rules! plain_step {
            ($row:expr, $step:expr, $b:expr) => {
                let a = simd.splat(*a.add($step).add($row * MOST_DEPTH));
                unroll!(vector < VECTORS => {
                    let sum = &mut tile.sums[$row][vector];
                    *sum = simd.accumulate(*sum, a, $b[vector]);
                });
            };
        }
        macro_rules! three_steps {
            ($first:expr) => {
                let [first, second, last] = [$first, $first + third, $first + 2 * third];
                let (b0, b1, b2) = (row_of_b!(first), row_of_b!(second), row_of_b!(last));
                unroll!(row < ROWS => {
                    let a0 = simd.splat(*a.add(first).add(row * MOST_DEPTH));
                    let a1 = simd.splat(*a.add(second).add(row * MOST_DEPTH));
                    unroll!(vector < VECTORS => {
                        let sum = &mut tile.sums[row][vector];
                        *sum = simd.accumulate(*sum, a0 + b1[vector], a1 + b0[vector]);
                    });
                    // Plain steps between the pairs keep all the pipes busy.
                    if row >= LAG {
                        plain_step!(row - LAG, last, b2);
                    }
                });
                unroll!(row < ROWS => if row + LAG >= ROWS {
                    plain_step!(row, last, b2);
                });
            };
        }
        for step in 3 * third..strip.depth {
            let b = row_of_b!(step);
            unroll!(row < ROWS => {
                plain_step!(row, step, b);
            });
        }
        for first in 0..fetching {
            unroll!(line < FETCHES => prefetch(ahead.wrapping_byte_add((first * FETCHES + line) * LINE)));
            three_steps!(first);
        }
        for first in fetching..third {
            three_steps!(first);
        }
    }
}
