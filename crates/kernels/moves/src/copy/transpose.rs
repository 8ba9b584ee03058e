//! Loops for a block that is contiguous down the source's columns and along the destination's
//! rows. [`Block`] states their contract.

use tremula_kernel::{Isa, MAX_LANES, fearless_simd::u8x16, prelude::*};

use super::block::{Block, elements};
use crate::number::Word;

/// Transposes with the widest squares that fit.
pub unsafe fn transpose<S: Isa, T: Word>(block: &Block) {
    let (side, shorter) = (16 / size_of::<T>(), block.rows.min(block.columns));
    // SAFETY: each loop's conditions are tested before it runs.
    unsafe {
        if interleave::<S, T>(block) || deinterleave::<S, T>(block) {
        } else if size_of::<T>() == 4 && shorter >= S::LANES {
            wide_squares::<S>(*block);
        } else if shorter >= side {
            narrow_squares::<S, T>(*block);
        } else {
            elements::<T>(block);
        }
    }
}

/// Visits the corners of squares that cover the block. Those at its far edges overlap the others.
#[inline(always)]
fn for_each_square(block: &Block, side: usize, mut visit: impl FnMut(usize, usize)) {
    for row in (0..block.rows).step_by(side) {
        for column in (0..block.columns).step_by(side) {
            visit(row.min(block.rows - side), column.min(block.columns - side));
        }
    }
}

/// Squares of 4-byte elements, a full vector on a side.
unsafe fn wide_squares<S: Isa>(block: Block) {
    // SAFETY: each square lies in the block.
    unsafe {
        S::enter(
            #[inline(always)]
            move |simd| {
                for_each_square(
                    &block,
                    S::LANES,
                    #[inline(always)]
                    |row, column| {
                        let mut square = [simd.splat(0.0); MAX_LANES];
                        for (at, vector) in square[..S::LANES].iter_mut().enumerate() {
                            *vector = simd.load(block.source(row, column + at));
                        }
                        simd.transpose(&mut square);
                        for (at, vector) in square[..S::LANES].iter().enumerate() {
                            simd.store(block.destination(row + at, column), *vector);
                        }
                    },
                )
            },
        )
    }
}

/// Squares of any element, 16 bytes on a side.
unsafe fn narrow_squares<S: Isa, T: Word>(block: Block) {
    // SAFETY: each square lies in the block.
    unsafe {
        S::enter(
            #[inline(always)]
            move |simd| {
                for_each_square(
                    &block,
                    16 / size_of::<T>(),
                    #[inline(always)]
                    |row, column| {
                        let side = 16 / size_of::<T>();
                        let mut square = [u8x16::splat(simd, 0); 16];
                        for (at, vector) in square[..side].iter_mut().enumerate() {
                            *vector = u8x16::load_array(simd, *block.source(row, column + at));
                        }
                        // The loop is written out because the compiler stops short of unrolling it.
                        square = shuffle::<S, T, 2>(shuffle::<S, T, 4>(square));
                        square = shuffle::<S, T, 8>(shuffle::<S, T, 16>(square));
                        for (at, vector) in square[..side].iter().enumerate() {
                            *block.destination(row + at, column) = vector.to_array();
                        }
                    },
                )
            },
        )
    }
}

/// One round of perfect shuffles, which only squares of at least `SIDE` take part in.
#[inline(always)]
fn shuffle<S: Isa, T: Word, const SIDE: usize>(before: [u8x16<S>; 16]) -> [u8x16<S>; 16] {
    let (side, mut after) = (16 / size_of::<T>(), before);
    if side >= SIDE {
        for at in 0..side / 2 {
            (after[2 * at], after[2 * at + 1]) = T::interleave(before[at], before[at + side / 2]);
        }
    }
    after
}

/// Defines a function that runs `$body` with `$count` as the constant `$name`, and says whether it
/// did: only counts from 2 to 4 are compiled. The compiler makes vector shuffles of such loops.
macro_rules! few_channels {
    ($(#[$doc:meta])* $function:ident($block:ident) if $applies:expr, $name:ident = $count:expr, $body:block) => {
        $(#[$doc])*
        #[inline(never)]
        pub unsafe fn $function<S: Isa, T: Word>($block: &Block) -> bool {
            unsafe fn fixed<S: Isa, T: Word, const $name: usize>($block: Block) {
                // SAFETY: every position is in the block.
                unsafe { S::enter(#[inline(always)] move |_| $body) }
            }
            let body = match $count {
                _ if !$applies => return false,
                2 => fixed::<S, T, 2>,
                3 => fixed::<S, T, 3>,
                4 => fixed::<S, T, 4>,
                _ => return false,
            };
            // SAFETY: the block has the layout and count that the loop assumes.
            unsafe { body(*$block) };
            true
        }
    };
}

few_channels! {
    /// Weaves a few contiguous columns into rows that touch, as planes become pixels.
    interleave(block)
    if block.from_strides[0] == size_of::<T>() as isize
        && block.to_strides[0] == (block.columns * size_of::<T>()) as isize,
    COLUMNS = block.columns,
    {
        for row in 0..block.rows {
            for column in 0..COLUMNS {
                let element = block.source::<T>(0, column).add(row).read_unaligned();
                block.to.cast::<T>().add(row * COLUMNS + column).write_unaligned(element);
            }
        }
    }
}

few_channels! {
    /// Parts short columns that touch into a few contiguous rows, as pixels become planes.
    deinterleave(block)
    if block.from_strides[1] == (block.rows * size_of::<T>()) as isize,
    ROWS = block.rows,
    {
        for column in 0..block.columns {
            for row in 0..ROWS {
                let element = block.from.cast::<T>().add(column * ROWS + row).read_unaligned();
                block.destination::<T>(row, 0).add(column).write_unaligned(element);
            }
        }
    }
}
