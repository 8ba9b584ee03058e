//! A block of sums that lives in vector registers.

use fearless_simd::prelude::*;

use crate::{Finish, Isa, Product, Vector, prefetch};

/// `ROWS` rows of `VECTORS` vectors of sums.
#[derive(Clone, Copy)]
pub struct Tile<S: Isa, const ROWS: usize, const VECTORS: usize> {
    simd: S,
    /// The sums.
    pub sums: [[Vector<S>; VECTORS]; ROWS],
}

/// Repeats a statement for each index below a constant of at most 16. A loop that the optimiser
/// leaves rolled would put the whole tile in memory.
#[macro_export]
macro_rules! unroll {
    ($index:ident < $count:expr => $body:expr) => {
        $crate::unroll!($index, $count, $body, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)
    };
    ($index:ident, $count:expr, $body:expr, $($value:literal)*) => {{
        $(if const { $value < $count } {
            // Opaque to the lint on constant indices, which also looks at the branches not taken.
            let $index = ::std::convert::identity::<usize>($value);
            $body;
        })*
    }};
}

/// A table of a kernel for each of some constants, such as the heights of a tile:
/// `instances!(ROWS in [1, 2, 3] => strip::<S, ROWS>)`.
#[macro_export]
macro_rules! instances {
    ($name:ident in [$($value:literal),*] => $kernel:expr) => {
        [$({
            const $name: usize = $value;
            $kernel
        }),*]
    };
}

impl<S: Isa, const ROWS: usize, const VECTORS: usize> Tile<S, ROWS, VECTORS> {
    /// All zeros.
    #[inline(always)]
    pub fn zero(simd: S) -> Self {
        Self {
            simd,
            sums: [[simd.splat(0.0); VECTORS]; ROWS],
        }
    }

    /// Adds the outer product of a column of scalars and a row of vectors.
    #[inline(always)]
    pub fn add_outer(&mut self, a: impl Fn(usize) -> f32, b: impl Fn(usize) -> Vector<S>) {
        let simd = self.simd;
        self.add_products(
            #[inline(always)]
            |row| simd.splat(a(row)),
            b,
        );
    }

    /// Adds, lane by lane, the products of a column of vectors and a row of vectors.
    #[inline(always)]
    pub fn add_products(&mut self, a: impl Fn(usize) -> Vector<S>, b: impl Fn(usize) -> Vector<S>) {
        let mut row_of_b = [self.simd.splat(0.0); VECTORS];
        for (vector, slot) in row_of_b.iter_mut().enumerate() {
            *slot = b(vector);
        }
        for (row, sums) in self.sums.iter_mut().enumerate() {
            let a = a(row);
            for (sum, b) in sums.iter_mut().zip(row_of_b) {
                *sum = a.mul_add(b, *sum);
            }
        }
    }

    /// Asks for the lines of C and of the residual that the tile at `row` and `column` will need.
    #[inline(always)]
    pub fn fetch_result(product: &Product, row: usize, column: usize) {
        let c = (product.c.cast_const(), product.c_stride);
        for (first, stride) in [Some(c), product.finish.residual].into_iter().flatten() {
            let mut line = first
                .wrapping_offset(row as isize * stride)
                .wrapping_add(column);
            for _ in 0..ROWS {
                // Counted from the end, since the tile before has met a line that both share.
                for back in 0..(VECTORS * S::LANES).div_ceil(16) {
                    prefetch(line.wrapping_add(VECTORS * S::LANES - 1 - 16 * back));
                }
                line = line.wrapping_offset(stride);
            }
        }
    }

    /// Replaces each sum by a function of its row, its vector and itself.
    #[inline(always)]
    pub fn update(&mut self, mut f: impl FnMut(usize, usize, Vector<S>) -> Vector<S>) {
        for (row, sums) in self.sums.iter_mut().enumerate() {
            for (vector, sum) in sums.iter_mut().enumerate() {
                *sum = f(row, vector, *sum);
            }
        }
    }

    /// Adds a matrix with rows `stride` apart. Its last vector has `last` lanes.
    ///
    /// # Safety
    /// The matrix can be read.
    #[inline(always)]
    pub unsafe fn add_matrix(&mut self, from: *const f32, stride: isize, last: usize) {
        let simd = self.simd;
        self.update(
            #[inline(always)]
            // SAFETY: the caller vouches for the matrix.
            |row, vector, sum| unsafe {
                let at = from.offset(row as isize * stride).add(vector * S::LANES);
                sum + if vector + 1 < VECTORS {
                    simd.load(at)
                } else {
                    simd.load_first(at, last)
                }
            },
        );
    }

    /// Applies `finish`, in which this tile starts at `row` and `column`. Its last vector has
    /// `last` lanes.
    ///
    /// # Safety
    /// The operands of `finish` cover the tile.
    #[inline(always)]
    pub unsafe fn finish(&mut self, finish: &Finish, row: usize, column: usize, last: usize) {
        let simd = self.simd;
        // SAFETY: the caller vouches for the operands.
        unsafe {
            if let Some(bias) = finish.column_bias {
                self.add_matrix(bias.add(column), 0, last);
            }
            if let Some(bias) = finish.row_bias {
                self.update(
                    #[inline(always)]
                    |at, _, sum| sum + *bias.add(row + at),
                );
            }
            if let Some((residual, stride)) = finish.residual {
                self.add_matrix(
                    residual.offset(row as isize * stride).add(column),
                    stride,
                    last,
                );
            }
        }
        if let Some([low, high]) = finish.clamp {
            let (low, high) = (simd.splat(low), simd.splat(high));
            self.update(
                #[inline(always)]
                |_, _, sum| simd.clamp(sum, low, high),
            );
        }
    }

    /// Does all that `product` asks for with the sums at `row` and `column` of its C. The last
    /// vector has `last` lanes.
    ///
    /// # Safety
    /// The tile lies within the product, whose result and finish can be accessed.
    #[inline(always)]
    pub unsafe fn complete(mut self, product: &Product, row: usize, column: usize, last: usize) {
        // SAFETY: the caller vouches for the operands.
        unsafe {
            let c = product
                .c
                .offset(row as isize * product.c_stride)
                .add(column);
            if product.accumulate {
                self.add_matrix(c, product.c_stride, last);
            }
            self.finish(&product.finish, row, column, last);
            self.store(c, product.c_stride, last);
        }
    }

    /// Stores as a matrix with rows `stride` apart. Its last vector has `last` lanes.
    ///
    /// # Safety
    /// The matrix can be written.
    #[inline(always)]
    pub unsafe fn store(mut self, to: *mut f32, stride: isize, last: usize) {
        let simd = self.simd;
        let mut ragged = [simd.splat(0.0); ROWS];
        // SAFETY: the caller vouches for the matrix.
        let at = |row: usize, vector: usize| unsafe {
            to.offset(row as isize * stride).add(vector * S::LANES)
        };
        self.update(
            #[inline(always)]
            |row, vector, sum| {
                if vector + 1 < VECTORS || last == S::LANES {
                    // SAFETY: this vector is whole.
                    unsafe { simd.store(at(row, vector), sum) };
                }
                sum
            },
        );
        if last < S::LANES {
            for (slot, sums) in ragged.iter_mut().zip(&self.sums) {
                *slot = sums[VECTORS - 1];
            }
            for (row, &sum) in ragged.iter().enumerate() {
                // SAFETY: the last vector has `last` lanes.
                unsafe { simd.store_first(at(row, VECTORS - 1), last, sum) };
            }
        }
    }
}
