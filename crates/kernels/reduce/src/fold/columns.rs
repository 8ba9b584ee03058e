//! The loop that folds layers of rows into each other.

use std::{marker::PhantomData, slice};

use tremula_kernel::prelude::*;

use super::{
    Block, Fold, four,
    lanes::{Source, Totals},
    padded,
};

impl<S: Isa, T: Source, const OP: u8> Fold<S, T, OP> {
    /// The totals over the layers of the four vectors that start at `columns` of one row.
    #[inline(always)]
    unsafe fn fold_layers(
        self,
        &Block { layers, ahead, .. }: &Block,
        from: *const T::Element,
        columns: [usize; 4],
    ) -> [Totals<S, T>; 4] {
        // SAFETY: the caller vouches for the vectors in every layer.
        unsafe {
            let from = four!(at => from.add(columns[at]));
            Self::read_ahead(from[0].byte_offset(layers[0]), 4, ahead);
            let mut totals = four!(at => self.load(from[at].byte_offset(layers[0])));
            for &layer in &layers[1..] {
                Self::read_ahead(from[0].byte_offset(layer), 4, ahead);
                totals =
                    four!(at => Self::combine(totals[at], self.load(from[at].byte_offset(layer))));
            }
            totals
        }
    }

    /// Folds the layers of one row of at least a vector's elements.
    #[inline(always)]
    unsafe fn wide_row(self, block: &Block, from: *const T::Element, to: *mut T::Total) {
        let whole = block.columns - block.columns % (4 * Self::LANES);
        let edge = four!(at => (whole + at * Self::LANES).min(block.columns - Self::LANES));
        // SAFETY: every vector is within the row, in each layer and among the totals.
        unsafe {
            // The vectors of the ragged end overlap others, so their totals are read first.
            let mut earlier = [self.identity(); 4];
            if block.accumulates && whole < block.columns {
                earlier = four!(at => self.read_totals(to.add(edge[at])));
            }
            for column in (0..whole).step_by(4 * Self::LANES) {
                let (from, to) = (from.add(column), to.add(column));
                let mut totals = self.fold_layers(block, from, four!(at => at * Self::LANES));
                if block.accumulates {
                    totals = four!(at => Self::combine(totals[at], self.read_totals(to.add(at * Self::LANES))));
                }
                four!(at => Self::write_totals(totals[at], to.add(at * Self::LANES)));
            }
            if whole < block.columns {
                let mut totals = self.fold_layers(block, from, edge);
                if block.accumulates {
                    totals = four!(at => Self::combine(totals[at], earlier[at]));
                }
                four!(at => Self::write_totals(totals[at], to.add(edge[at])));
            }
        }
    }

    /// Folds the layers of one row shorter than a vector, with anything in the other lanes.
    #[inline(always)]
    unsafe fn narrow_row(self, block: &Block, from: *const T::Element, to: *mut T::Total) {
        // SAFETY: the row can be read, and so can all that lies between it and the end.
        unsafe {
            let mut total = self.identity();
            for &layer in block.layers {
                let from = from.byte_offset(layer);
                let elements = if from.wrapping_add(Self::LANES).cast() <= block.end {
                    self.load(from)
                } else {
                    self.load(padded(from, block.columns).as_ptr())
                };
                total = Self::combine(total, elements);
            }
            if block.accumulates {
                total = Self::combine(total, self.read_totals(to));
            }
            Self::write_totals(total, to);
        }
    }

    #[inline(always)]
    unsafe fn read_totals(self, from: *const T::Total) -> Totals<S, T> {
        // SAFETY: the caller vouches for a vector of totals.
        Totals::<S, T>::from_slice(self.0, unsafe { slice::from_raw_parts(from, Self::LANES) })
    }

    #[inline(always)]
    unsafe fn write_totals(totals: Totals<S, T>, to: *mut T::Total) {
        // SAFETY: the caller vouches for a vector of totals.
        totals.store_slice(unsafe { slice::from_raw_parts_mut(to, Self::LANES) });
    }

    pub unsafe fn down_columns(block: &Block) {
        let block = *block;
        // SAFETY: these are the block's rows.
        unsafe {
            S::enter(
                #[inline(always)]
                move |simd| {
                    let (this, block) = (Self(simd, PhantomData), &{ block });
                    for row in 0..block.rows as isize {
                        let from = block.from.offset(row * block.from_stride).cast();
                        let to = block.to.offset(row * block.to_stride).cast();
                        if block.columns < Self::LANES {
                            this.narrow_row(block, from, to);
                        } else {
                            this.wide_row(block, from, to);
                        }
                    }
                },
            )
        }
    }
}
