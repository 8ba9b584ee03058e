//! Runs register tiles along the rows of a product, where the microkernel runs them down its
//! columns. That suits a B that is in the cache, and an A and a C that are not.

use tremula_kernel::{
    Fetch, Level, Microkernel, Product, Rows, TILE_ROWS, Tile, for_level, instances, opaque,
    prelude::*, unroll,
};

/// Steps between turns at fetching. Many lines at once would stall the tile.
pub const TURN: usize = 128;

/// Computes the whole panels of the rows from this one on, given A's stride.
type StripFn = unsafe fn(&Product, usize, isize, &mut [Fetch; 2]);

pub struct Across {
    pub kernel: &'static Microkernel,
    /// By the number of rows.
    strips: [StripFn; TILE_ROWS],
}

impl Across {
    pub fn of(level: Level) -> Self {
        Self {
            kernel: Microkernel::of(level),
            strips: for_level!(level, S => {
             instances!(ROWS in [1, 2, 3, 4, 5, 6] => strip::<S, ROWS, { S::LEVEL.registers() / 8 }> as StripFn)
            }),
        }
    }

    /// Computes the same bits as [`Microkernel::run`], for a product of one segment whose A has
    /// adjacent columns and rows `stride` apart. Each of `ahead` gets a turn every [`TURN`] steps.
    ///
    /// # Safety
    /// As for [`Microkernel::run`].
    pub unsafe fn run(&self, product: &Product, stride: isize, ahead: &mut [Fetch; 2]) {
        let panels = product.columns >> self.kernel.panel.trailing_zeros();
        let whole = panels * self.kernel.panel;
        let (mut row, mut strips) = (0, product.rows.div_ceil(TILE_ROWS));
        while strips > 0 && whole > 0 {
            // Near-equal heights, since a tile of few rows waits on the latency of its sums.
            let height = (product.rows - row).div_ceil(strips);
            // SAFETY: the strips cover the rows once; the caller vouches for the rest.
            unsafe { self.strips[height - 1](product, row, stride, ahead) };
            (row, strips) = (row + height, strips - 1);
        }
        if whole < product.columns {
            let mut edge = Product {
                columns: product.columns - whole,
                a_rows: Rows::Strided(stride),
                b: product.b.wrapping_offset(panels as isize * product.b_panel),
                c: product.c.wrapping_add(whole),
                ..*product
            };
            let finish = &mut edge.finish;
            finish.column_bias = finish.column_bias.map(|at| at.wrapping_add(whole));
            finish.residual = finish
                .residual
                .map(|(at, stride)| (at.wrapping_add(whole), stride));
            // SAFETY: this is the product's last panel.
            unsafe { self.kernel.run(&edge) };
        }
    }
}

unsafe fn strip<S: Isa, const ROWS: usize, const VECTORS: usize>(
    product: &Product,
    row: usize,
    stride: isize,
    ahead: &mut [Fetch; 2],
) {
    let width = VECTORS * S::LANES;
    // SAFETY: `Across::run` passes on its contract, and each tile is a whole panel of the product.
    unsafe {
        S::enter(
            #[inline(always)]
            move |simd| {
                let Product { depth, b_step, .. } = *product;
                let a = product.a.offset(row as isize * stride);
                for panel in 0..product.columns / width {
                    if product.fetch_result {
                        Tile::<S, ROWS, VECTORS>::fetch_result(product, row, panel * width);
                    }
                    let mut tile = Tile::<S, ROWS, VECTORS>::zero(simd);
                    let (mut k, mut b) = (0, product.b.offset(panel as isize * product.b_panel));
                    macro_rules! steps {
                        ($count:literal until $end:expr) => {
                            while k < $end as isize {
                                unroll!(step < $count => {
                                    tile.add_outer(
                                        #[inline(always)]
                                        |at| *a.offset(at as isize * stride).offset(k).add(step),
                                        #[inline(always)]
                                        |vector| simd.load(b.add(vector * S::LANES)),
                                    );
                                    b = b.wrapping_offset(b_step);
                                });
                                k = opaque(k + $count);
                            }
                        };
                    }
                    steps!(1 until depth % 4);
                    while k < depth as isize {
                        ahead.iter_mut().for_each(Fetch::turn);
                        let end = depth.min(k as usize + TURN);
                        steps!(4 until end);
                    }
                    tile.complete(product, row, panel * width, S::LANES);
                }
            },
        )
    }
}
