//! The loop that folds each row of a block into one total.

use std::marker::PhantomData;

use tremula_kernel::prelude::*;

use super::{
    Block, Fold, LANES, Op, Total, four,
    lanes::{Lanes, Source},
    padded,
};

type Half<S, T> = <<T as Source>::Totals<S> as SimdSplit<S>>::Split;
type Mask<S, T> = <<T as Source>::Totals<S> as SimdBase<S>>::Mask;

impl<S: Isa, T: Source + Copy, const OP: u8> Fold<S, T, OP> {
    #[inline(always)]
    fn halve(totals: T::Totals<S>) -> Half<S, T> {
        let (low, high) = totals.split();
        Self::combine(low, high)
    }

    /// A lane for the total of each vector.
    #[inline(always)]
    fn across([a, b, c, d]: [Half<S, T>; 4]) -> [Total<S, T>; 4] {
        let totals = Self::merge(Self::merge(a, c), Self::merge(b, d));
        // SAFETY: half a vector has four lanes.
        unsafe { *totals.as_slice().as_ptr().cast() }
    }

    /// Folds the halves of each vector together, and gives the lanes of the two in turn.
    #[inline(always)]
    fn merge<V: Lanes<S>>(a: V, b: V) -> V {
        let (low, high) = a.interleave(b);
        Self::combine(low, high)
    }

    /// Folds in the lanes of the vector that ends a row which the whole vectors did not cover.
    #[inline(always)]
    unsafe fn with_tail(
        self,
        total: T::Totals<S>,
        end: *const T::Element,
        unseen: Mask<S, T>,
    ) -> T::Totals<S> {
        // SAFETY: the caller vouches for the vector before `end`.
        let tail = unsafe { self.load(end.sub(LANES)) };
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

    /// Folds rows that `fold` takes in one step, from a pointer to at least a vector's elements.
    #[inline(always)]
    unsafe fn short_rows(self, block: &Block, fold: impl Fn(*const T::Element) -> Half<S, T>) {
        let (to, stride) = (block.to.cast::<Total<S, T>>(), block.from_stride);
        let start = |row: usize| {
            block
                .from
                .wrapping_offset(row as isize * stride)
                .cast::<T::Element>()
        };
        let ends_too_late = |&row: &usize| start(row).wrapping_add(LANES).cast() > block.end;
        let roomy = block.rows - (0..block.rows).rev().take_while(ends_too_late).count();
        // SAFETY: these are the block's rows and totals, and rows near the end are copied first.
        unsafe {
            for row in (0..roomy / 4).map(|four| 4 * four) {
                *to.add(row).cast() = Self::across(four!(at => fold(start(row + at))));
            }
            for row in roomy - roomy % 4..block.rows {
                let copy = (row >= roomy).then(|| padded(start(row), block.columns));
                let from = copy.as_ref().map_or(start(row), |copy| copy.as_ptr());
                *to.add(row) = Self::across([fold(from); 4])[0];
            }
        }
    }

    /// Folds `N` rows of at least a vector's elements in step with each other.
    #[inline(always)]
    unsafe fn long_rows<const N: usize>(
        self,
        rows: [*const T::Element; N],
        columns: usize,
        unseen: Mask<S, T>,
    ) -> [T::Totals<S>; N] {
        let (mut totals, rounds) = ([self.identity(); N], columns / (8 * LANES));
        // SAFETY: every vector ends within its row.
        unsafe {
            // A tree of eight vectors keeps the chain of additions short, and its error small.
            for round in 0..rounds {
                for (total, row) in totals.iter_mut().zip(rows) {
                    let [a, b, c, d] = four!(at => {
                        let from = row.add((8 * round + 2 * at) * LANES);
                        Self::combine(self.load(from), self.load(from.add(LANES)))
                    });
                    *total = Self::combine(
                        *total,
                        Self::combine(Self::combine(a, b), Self::combine(c, d)),
                    );
                }
            }
            for vector in 8 * rounds..columns / LANES {
                for (total, row) in totals.iter_mut().zip(rows) {
                    *total = Self::combine(*total, self.load(row.add(vector * LANES)));
                }
            }
            if !columns.is_multiple_of(LANES) {
                for (total, row) in totals.iter_mut().zip(rows) {
                    *total = self.with_tail(*total, row.add(columns), unseen);
                }
            }
        }
        totals
    }

    pub unsafe fn along_rows(block: &Block) {
        let block = *block;
        // SAFETY: every load is within a row, but for those that `short_rows` allows.
        unsafe {
            S::enter(
                #[inline(always)]
                move |simd| {
                    let (this, block, columns) =
                        (Self(simd, PhantomData), &{ block }, block.columns);
                    let own = Mask::<S, T>::from_bitmask(simd, (1 << columns.min(LANES)) - 1);
                    let unseen = Mask::<S, T>::from_bitmask(
                        simd,
                        0xff00 >> ((columns - 1) % LANES + 1) & 0xff,
                    );
                    if columns <= LANES / 2 {
                        this.short_rows(
                            block,
                            #[inline(always)]
                            |row| {
                                own.select(this.load(row), this.identity::<T::Totals<S>>())
                                    .split()
                                    .0
                            },
                        );
                    } else if columns <= LANES {
                        this.short_rows(
                            block,
                            #[inline(always)]
                            |row| Self::halve(own.select(this.load(row), this.identity())),
                        );
                    } else if columns <= 2 * LANES {
                        this.short_rows(
                            block,
                            #[inline(always)]
                            |row| {
                                Self::halve(this.with_tail(
                                    this.load(row),
                                    row.add(columns),
                                    unseen,
                                ))
                            },
                        );
                    } else {
                        // Four streams that are far apart keep more loads in flight than one does.
                        let start =
                            |row: usize| block.from.offset(row as isize * block.from_stride).cast();
                        let (to, quarter) = (block.to.cast::<Total<S, T>>(), block.rows / 4);
                        for row in 0..quarter {
                            let totals = this.long_rows(
                                four!(at => start(row + at * quarter)),
                                columns,
                                unseen,
                            );
                            let totals = Self::across(four!(at => Self::halve(totals[at])));
                            four!(at => *to.add(row + at * quarter) = totals[at]);
                        }
                        for row in 4 * quarter..block.rows {
                            let [total] = this.long_rows([start(row)], columns, unseen);
                            *to.add(row) = Self::across([Self::halve(total); 4])[0];
                        }
                    }
                },
            )
        }
    }
}
