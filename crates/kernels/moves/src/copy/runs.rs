//! Loops that write each row of a block as one contiguous run. [`Block`] states their contract.

use tremula_kernel::prelude::*;

use super::{
    block::{Block, elements},
    transpose::interleave,
};
use crate::number::Word;

/// From here on, the C library's copy repays its call.
const LONG_RUN_BYTES: usize = 2048;
const CACHE_LINE: usize = 64;

/// Writes rows of `$bytes` bytes in pieces of the largest size that fits, the last overlapping.
/// `$piece` gives the `[u8; N]` for a row and an offset.
macro_rules! write_pieces {
    ($block:ident, $bytes:ident, |$row:pat_param, $at:pat_param| $piece:expr) => {
        write_pieces!($block, $bytes, $row, $at, $piece, 64 32 16 8 4 2 1)
    };
    ($block:ident, $bytes:ident, $row:pat, $at:pat, $piece:expr, $($size:literal)*) => {
        match $bytes {
            $($size.. => for row in 0..$block.rows {
                const N: usize = $size;
                let to = $block.destination::<u8>(row, 0);
                let write = |at| {
                    let ($row, $at) = (row, at);
                    to.add(at).cast::<[u8; N]>().write($piece)
                };
                write(0);
                if N == 64 {
                    (N..$bytes - N).step_by(N).for_each(write);
                }
                write($bytes - N);
            },)*
            0 => {}
        }
    };
}

/// The block as one row if its rows touch on both sides, and the bytes in a row.
#[inline(always)]
fn joined(block: &Block) -> (Block, usize) {
    let bytes = block.columns * block.to_strides[1] as usize;
    if [block.from_strides[0], block.to_strides[0]] == [bytes as isize; 2] {
        (Block { rows: 1, ..*block }, bytes * block.rows)
    } else {
        (*block, bytes)
    }
}

/// Copies rows that are contiguous in the source too.
pub unsafe fn copy<S: Isa>(block: &Block) {
    let (block, bytes) = joined(block);
    // SAFETY: every piece lies within its row.
    unsafe {
        S::enter(
            #[inline(always)]
            move |_| {
                if bytes < LONG_RUN_BYTES {
                    return write_pieces!(block, bytes, |row, at| {
                        block.source::<u8>(row, 0).add(at).cast::<[u8; N]>().read()
                    });
                }
                for row in 0..block.rows {
                    let to = block.destination::<u8>(row, 0);
                    to.copy_from_nonoverlapping(block.source(row, 0), bytes);
                }
            },
        )
    }
}

/// As [`copy`], with whole cache lines written past the cache.
pub unsafe fn stream<S: Isa>(block: &Block) {
    let (block, bytes) = joined(block);
    // SAFETY: the head, the lines and the tail partition the row, and the lines are aligned.
    unsafe {
        S::enter(
            #[inline(always)]
            move |simd| {
                for row in 0..block.rows {
                    let (from, to) = (block.source::<u8>(row, 0), block.destination::<u8>(row, 0));
                    let head = to.align_offset(CACHE_LINE).min(bytes);
                    let tail = bytes - (bytes - head) % CACHE_LINE;
                    for at in (head..tail).step_by(size_of::<S::f32s>()) {
                        simd.stream(to.add(at).cast(), simd.load(from.add(at).cast()));
                    }
                    for edge in [0..head, tail..bytes] {
                        if !edge.is_empty() {
                            to.add(edge.start)
                                .copy_from_nonoverlapping(from.add(edge.start), edge.len());
                        }
                    }
                }
            },
        )
    }
}

/// Fills each row with the source's one element for it.
pub unsafe fn fill<S: Isa, T: Word>(block: &Block) {
    let (block, bytes) = (*block, block.columns * size_of::<T>());
    // SAFETY: every piece lies within its row. It starts a whole number of elements in, since both
    // its size and the row's are multiples of an element's.
    unsafe {
        if interleave::<S, T>(&block) {
            return;
        }
        S::enter(
            #[inline(always)]
            move |_| {
                write_pieces!(block, bytes, |row, _| {
                    let element = block.source::<T>(row, 0).read_unaligned();
                    T::repeat(element).as_ptr().cast::<[u8; N]>().read()
                })
            },
        )
    }
}

/// Copies rows whose elements are `STEP` apart in the source. With the step a constant, the
/// compiler turns the loop into vector loads and shuffles.
pub unsafe fn stepped<S: Isa, T: Word, const STEP: isize>(block: &Block) {
    let block = *block;
    // SAFETY: every position is in the block.
    unsafe {
        if block.columns < 8 {
            return elements::<T>(&block);
        }
        if STEP == 2 && size_of::<T>() == 4 && block.columns > S::LANES {
            return every_second_word::<S>(block);
        }
        S::enter(
            #[inline(always)]
            move |_| {
                for row in 0..block.rows {
                    let (from, to) = (block.source::<T>(row, 0), block.destination::<T>(row, 0));
                    for column in 0..block.columns {
                        let element = from.offset(column as isize * STEP).read_unaligned();
                        to.add(column).write_unaligned(element);
                    }
                }
            },
        )
    }
}

/// The compiler would end each row element by element, lest it read past the end. Pooling has
/// short rows, in which that is most of the time.
unsafe fn every_second_word<S: Isa>(block: Block) {
    // SAFETY: a row is longer than a vector, so every load is between its first and last element.
    unsafe {
        S::enter(
            #[inline(always)]
            move |simd| {
                let last = block.columns - S::LANES;
                for row in 0..block.rows {
                    let (from, to) = (
                        block.source::<f32>(row, 0),
                        block.destination::<f32>(row, 0),
                    );
                    for column in (0..last.div_ceil(S::LANES)).map(|vector| vector * S::LANES) {
                        let from = from.add(2 * column);
                        simd.store(
                            to.add(column),
                            simd.load(from).unzip_low(simd.load(from.add(S::LANES))),
                        );
                    }
                    let from = from.add(2 * last - 1);
                    simd.store(
                        to.add(last),
                        simd.load(from).unzip_high(simd.load(from.add(S::LANES))),
                    );
                }
            },
        )
    }
}
