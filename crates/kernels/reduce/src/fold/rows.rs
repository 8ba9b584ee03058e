//! The loop that folds each row of a block into one total.
//!
//! Folding the lanes of one vector wastes most of each shuffle. So vectors are folded in pairs,
//! and a vector takes two or four rows if they are short enough.

use std::marker::PhantomData;

use tremula_kernel::{prelude::*, unroll};

use super::{
    Block, Fold, Op, four,
    lanes::{Source, Totals},
    padded,
    shuffles::{starts, unzip},
};

/// How far ahead short rows are asked for.
const AHEAD_BYTES: isize = 2048;

type Mask<S, T> = <Totals<S, T> as SimdBase<S>>::Mask;

impl<S: Isa, T: Source, const OP: u8> Fold<S, T, OP> {
    /// Folds each even run of `RUN` lanes with the next, as [`unzip`] pairs them.
    #[inline(always)]
    fn merge<const RUN: usize, const SPAN: usize>(
        self,
        a: Totals<S, T>,
        b: Totals<S, T>,
    ) -> Totals<S, T> {
        Self::combine(
            unzip::<S, _, RUN, SPAN, 0>(self.0, [a, b]),
            unzip::<S, _, RUN, SPAN, 1>(self.0, [a, b]),
        )
    }

    /// Each four lanes of the result have the total of those lanes in each vector.
    #[inline(always)]
    fn by_fours(self, [a, b, c, d]: [Totals<S, T>; 4]) -> Totals<S, T> {
        self.merge::<1, 4>(self.merge::<1, 4>(a, b), self.merge::<1, 4>(c, d))
    }

    /// Finishes what [`Self::by_fours`] began for rows of which `SHARING` were in a vector. It
    /// asks for as many groups of four vectors as fill the result.
    #[inline(always)]
    fn across<const SHARING: usize>(self, group: impl Fn(usize) -> Totals<S, T>) -> Totals<S, T> {
        if const { Self::LANES <= 4 * SHARING } {
            group(0)
        } else if const { Self::LANES == 8 * SHARING } {
            self.merge::<4, 16>(group(0), group(1))
        } else {
            self.merge::<4, 16>(
                self.merge::<4, 16>(group(0), group(1)),
                self.merge::<4, 16>(group(2), group(3)),
            )
        }
    }

    /// The totals of four vectors, in the first lanes.
    #[inline(always)]
    fn totals(self, vectors: [Totals<S, T>; 4]) -> Totals<S, T> {
        let fours = self.by_fours(vectors);
        self.across::<1>(
            #[inline(always)]
            |_| fours,
        )
    }

    /// Folds in the lanes of the vector that ends a row which the whole vectors did not cover.
    #[inline(always)]
    unsafe fn with_tail(
        self,
        total: Totals<S, T>,
        end: *const T::Element,
        unseen: Mask<S, T>,
    ) -> Totals<S, T> {
        // SAFETY: the caller vouches for the vector before `end`.
        let tail = unsafe { self.load(end.sub(Self::LANES)) };
        let repeats_harmlessly = matches!(Self::OP, Op::Min | Op::Max);
        Self::combine(
            total,
            if repeats_harmlessly {
                tail
            } else {
                unseen.select(tail, self.identity())
            },
        )
    }

    /// The starts of `SHARING` rows, side by side.
    #[inline(always)]
    unsafe fn side_by_side<const SHARING: usize>(
        self,
        from: *const T::Element,
        stride: isize,
    ) -> Totals<S, T> {
        // SAFETY: the caller vouches for a vector at the start of each row.
        unsafe {
            let mut rows = [T::load(self.0, from); SHARING];
            unroll!(at < SHARING => rows[at] = T::load(self.0, from.byte_offset(at as isize * stride)));
            Self::prepared(starts(self.0, rows))
        }
    }

    /// Folds rows of which `SHARING` fit in a vector.
    #[inline(always)]
    unsafe fn sharing_rows<const SHARING: usize>(self, block: &Block) {
        let span = Self::LANES / SHARING;
        let own = (0..SHARING).fold(0, |bits, _| bits << span | ((1 << block.columns) - 1));
        let own = Mask::<S, T>::from_bitmask(self.0, own);
        // SAFETY: `short_rows` gives only rows with room for a vector.
        unsafe {
            self.short_rows::<SHARING>(
                block,
                #[inline(always)]
                |from, stride| {
                    own.select(self.side_by_side::<SHARING>(from, stride), self.identity())
                },
            );
        }
    }

    /// Folds rows that `vector` takes `SHARING` at a time, given the first and their stride. Each
    /// has room for a vector.
    #[inline(always)]
    unsafe fn short_rows<const SHARING: usize>(
        self,
        block: &Block,
        vector: impl Fn(*const T::Element, isize) -> Totals<S, T>,
    ) {
        let (to, stride) = (block.to.cast::<T::Total>(), block.from_stride);
        let start = |row: usize| {
            block
                .from
                .wrapping_offset(row as isize * stride)
                .cast::<T::Element>()
        };
        let roomy = block.rows_with_room(Self::LANES * size_of::<T::Element>());
        let together = if roomy < Self::LANES { 0 } else { roomy };
        // SAFETY: these are the block's rows and totals, and rows near the end are copied first.
        unsafe {
            let mut row = 0;
            while row < together {
                // The last step overlaps the one before.
                row = row.min(together - Self::LANES);
                let totals = self.across::<SHARING>(
                    #[inline(always)]
                    |group| {
                        let first = start(row + 4 * SHARING * group);
                        Self::read_ahead(first, 4, AHEAD_BYTES);
                        self.by_fours(four!(at => vector(first.byte_offset(at as isize * stride), 4 * stride)))
                    },
                );
                to.add(row).cast::<Totals<S, T>>().write_unaligned(totals);
                row += Self::LANES;
            }
            for row in together..block.rows {
                let copy = (row >= roomy).then(|| padded(start(row), block.columns));
                let from = copy.as_ref().map_or(start(row), |copy| copy.as_ptr());
                let fours = self.by_fours([vector(from, 0); 4]);
                *to.add(row) = self.across::<SHARING>(
                    #[inline(always)]
                    |_| fours,
                )[0];
            }
        }
    }

    /// Folds `N` rows of at least a vector's elements in step with each other.
    #[inline(always)]
    unsafe fn in_step<const N: usize>(
        self,
        rows: [*const T::Element; N],
        columns: usize,
        unseen: Mask<S, T>,
    ) -> [Totals<S, T>; N] {
        let lanes = Self::LANES;
        let (mut totals, rounds) = ([self.identity(); N], columns / (8 * lanes));
        // SAFETY: every vector ends within its row.
        unsafe {
            // A tree of eight vectors keeps the chain of additions short, and its error small.
            for round in 0..rounds {
                for (total, row) in totals.iter_mut().zip(rows) {
                    let [a, b, c, d] = four!(at => {
                        let from = row.add((8 * round + 2 * at) * lanes);
                        Self::combine(self.load(from), self.load(from.add(lanes)))
                    });
                    let tree = Self::combine(Self::combine(a, b), Self::combine(c, d));
                    *total = Self::combine(*total, tree);
                }
            }
            for vector in 8 * rounds..columns / lanes {
                for (total, row) in totals.iter_mut().zip(rows) {
                    *total = Self::combine(*total, self.load(row.add(vector * lanes)));
                }
            }
            if !columns.is_multiple_of(lanes) {
                for (total, row) in totals.iter_mut().zip(rows) {
                    *total = self.with_tail(*total, row.add(columns), unseen);
                }
            }
        }
        totals
    }

    /// Four streams that are far apart keep more loads in flight than one does.
    #[inline(always)]
    unsafe fn long_rows(self, block: &Block, unseen: Mask<S, T>) {
        let to = block.to.cast::<T::Total>();
        let quarter = if const { Self::IS_COMMON } {
            block.rows / 4
        } else {
            0
        };
        // SAFETY: these are the block's rows and totals.
        unsafe {
            let start = |row: usize| block.from.offset(row as isize * block.from_stride).cast();
            let mut row = 0;
            while const { Self::IS_COMMON } && row < quarter {
                let rows = four!(at => start(row + at * quarter));
                let totals = self.totals(self.in_step(rows, block.columns, unseen));
                four!(at => *to.add(row + at * quarter) = totals[at]);
                row += 1;
            }
            for row in 4 * quarter..block.rows {
                let [total] = self.in_step([start(row)], block.columns, unseen);
                *to.add(row) = self.totals([total; 4])[0];
            }
        }
    }

    pub unsafe fn along_rows(block: &Block) {
        let block = *block;
        // SAFETY: every load is within a row, but for those that `short_rows` allows.
        unsafe {
            S::enter(
                #[inline(always)]
                move |simd| {
                    let (this, block) = (Self(simd, PhantomData), &{ block });
                    let (columns, lanes) = (block.columns, Self::LANES);
                    let unseen =
                        Mask::<S, T>::from_bitmask(simd, !0 << (lanes - 1 - (columns - 1) % lanes));
                    if const { Self::IS_COMMON && Self::LANES >= 16 } && columns <= lanes / 4 {
                        this.sharing_rows::<4>(block);
                    } else if const { Self::IS_COMMON && Self::LANES >= 8 } && columns <= lanes / 2
                    {
                        this.sharing_rows::<2>(block);
                    } else if columns <= lanes {
                        this.sharing_rows::<1>(block);
                    } else if const { Self::IS_COMMON } && columns <= 2 * lanes {
                        this.short_rows::<1>(
                            block,
                            #[inline(always)]
                            |row, _| this.with_tail(this.load(row), row.add(columns), unseen),
                        );
                    } else {
                        this.long_rows(block, unseen);
                    }
                },
            )
        }
    }
}
