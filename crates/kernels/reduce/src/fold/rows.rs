//! The loop that folds each row of a block into one total.
//!
//! Folding the lanes of one vector wastes most of each shuffle. So four vectors are folded at once,
//! and a vector takes two or four rows if they are short enough.

use std::marker::PhantomData;

use tremula_kernel::prelude::*;

use super::{
    Block, Fold, Op, four,
    lanes::{Source, Totals},
    padded,
};

type Mask<S, T> = <Totals<S, T> as SimdBase<S>>::Mask;

impl<S: Isa, T: Source, const OP: u8> Fold<S, T, OP> {
    /// The vector whose lanes `place` picks from the two, end to end. It is one shuffle.
    #[inline(always)]
    fn shuffle(self, pair: [Totals<S, T>; 2], place: impl Fn(usize) -> usize) -> Totals<S, T> {
        Totals::<S, T>::from_fn(
            self.0,
            #[inline(always)]
            |lane| pair[place(lane) / Self::LANES][place(lane) % Self::LANES],
        )
    }

    /// Folds neighbouring lanes. Each four lanes of the result have two of `a` and then two of `b`.
    #[inline(always)]
    fn merge(self, a: Totals<S, T>, b: Totals<S, T>) -> Totals<S, T> {
        let even = |lane: usize| lane / 2 % 2 * Self::LANES + lane / 4 * 4 + lane % 2 * 2;
        let odd = |lane| even(lane) + 1;
        Self::combine(self.shuffle([a, b], even), self.shuffle([a, b], odd))
    }

    /// Folds vectors of `SHARING` rows each. Lane `4 * i + j` gets row `i` of vector `j`.
    #[inline(always)]
    fn across<const SHARING: usize>(self, [a, b, c, d]: [Totals<S, T>; 4]) -> Totals<S, T> {
        let mut totals = self.merge(self.merge(a, b), self.merge(c, d));
        let span = Self::LANES / SHARING;
        if span == 16 {
            totals = Self::combine(totals, self.shuffle([totals; 2], |lane| lane ^ 8));
        }
        if span >= 8 {
            totals = Self::combine(totals, self.shuffle([totals; 2], |lane| lane ^ 4));
        }
        self.shuffle([totals; 2], |lane| {
            (lane / 4 * span + lane % 4) % Self::LANES
        })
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
        let span = Self::LANES / SHARING;
        // SAFETY: the caller vouches for a vector at the start of each row.
        let rows = four!(at => unsafe { T::load(self.0, from.byte_offset((at % SHARING) as isize * stride)) });
        Self::prepared(Totals::<S, T>::from_fn(
            self.0,
            #[inline(always)]
            |lane| rows[lane / span][lane % span],
        ))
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
        let (to, stride, step) = (block.to.cast::<T::Total>(), block.from_stride, 4 * SHARING);
        let start = |row: usize| {
            block
                .from
                .wrapping_offset(row as isize * stride)
                .cast::<T::Element>()
        };
        let ends_too_late = |&row: &usize| start(row).wrapping_add(Self::LANES).cast() > block.end;
        let roomy = block.rows - (0..block.rows).rev().take_while(ends_too_late).count();
        let together = if roomy < step { 0 } else { roomy };
        // SAFETY: these are the block's rows and totals, and rows near the end are copied first.
        unsafe {
            let mut row = 0;
            while row < together {
                // The last step overlaps the one before.
                row = row.min(together - step);
                let totals =
                    self.across::<SHARING>(four!(at => vector(start(row + at), 4 * stride)));
                to.add(row)
                    .copy_from_nonoverlapping(totals.as_slice().as_ptr(), step);
                row += step;
            }
            for row in together..block.rows {
                let copy = (row >= roomy).then(|| padded(start(row), block.columns));
                let from = copy.as_ref().map_or(start(row), |copy| copy.as_ptr());
                *to.add(row) = self.across::<SHARING>([vector(from, 0); 4])[0];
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
        let (to, quarter) = (block.to.cast::<T::Total>(), block.rows / 4);
        // SAFETY: these are the block's rows and totals.
        unsafe {
            let start = |row: usize| block.from.offset(row as isize * block.from_stride).cast();
            for row in 0..quarter {
                let rows = four!(at => start(row + at * quarter));
                let totals = self.across::<1>(self.in_step(rows, block.columns, unseen));
                four!(at => *to.add(row + at * quarter) = totals[at]);
            }
            for row in 4 * quarter..block.rows {
                let [total] = self.in_step([start(row)], block.columns, unseen);
                *to.add(row) = self.across::<1>([total; 4])[0];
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
                    if const { Self::LANES >= 16 } && columns <= lanes / 4 {
                        this.sharing_rows::<4>(block);
                    } else if const { Self::LANES >= 8 } && columns <= lanes / 2 {
                        this.sharing_rows::<2>(block);
                    } else if columns <= lanes {
                        this.sharing_rows::<1>(block);
                    } else if columns <= 2 * lanes {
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
