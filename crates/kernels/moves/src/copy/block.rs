//! The copy of a two-dimensional block, and the choice of a loop for its strides.

use tremula_kernel::{Isa, Level, for_level};

use super::{runs, transpose};
use crate::number::{Word, with_word};

/// One block to copy. Strides are in bytes, between rows and then between columns.
///
/// Every loop that takes a block needs its source readable, its destination writable and apart
/// from the source, and the processor to have the loop's instruction set. None needs alignment.
#[derive(Clone, Copy)]
pub struct Block {
    pub from: *const u8,
    pub to: *mut u8,
    pub from_strides: [isize; 2],
    pub to_strides: [isize; 2],
    pub rows: usize,
    pub columns: usize,
}

impl Block {
    /// The source's element at a position.
    #[inline(always)]
    pub fn source<T>(&self, row: usize, column: usize) -> *const T {
        let [down, across] = self.from_strides;
        let offset = row as isize * down + column as isize * across;
        self.from.wrapping_offset(offset).cast()
    }

    /// The destination's element at a position.
    #[inline(always)]
    pub fn destination<T>(&self, row: usize, column: usize) -> *mut T {
        let [down, across] = self.to_strides;
        let offset = row as isize * down + column as isize * across;
        self.to.wrapping_offset(offset).cast()
    }

    /// The same elements with rows called columns.
    #[inline(always)]
    pub fn exchanged(mut self) -> Self {
        self.from_strides.reverse();
        self.to_strides.reverse();
        (self.rows, self.columns) = (self.columns, self.rows);
        self
    }
}

type Loop = unsafe fn(&Block);

/// A copy of blocks whose strides are known ahead and whose size is not. It is fastest when the
/// destination is contiguous along either axis, and the block fits in the first-level cache.
#[derive(Clone, Copy, Debug)]
pub struct BlockCopy {
    body: Loop,
    method: &'static str,
    /// Whether `body` runs on the exchanged block.
    exchanges: bool,
    from_strides: [isize; 2],
    to_strides: [isize; 2],
}

impl BlockCopy {
    /// Plans for elements of 1, 2, 4 or 8 bytes. Strides count elements, between rows and then
    /// between columns; they have any sign, and the source's may be 0.
    pub fn new(
        level: Level,
        element_bytes: usize,
        source_strides: [isize; 2],
        destination_strides: [isize; 2],
    ) -> Self {
        let [from, to] = [source_strides, destination_strides]
            .map(|strides| strides.map(|stride| stride * element_bytes as isize));
        Self::with_byte_strides(level, element_bytes, from, to)
    }

    /// As [`new`](Self::new), with strides in bytes.
    pub fn with_byte_strides(
        level: Level,
        element_bytes: usize,
        from_strides: [isize; 2],
        to_strides: [isize; 2],
    ) -> Self {
        let element = element_bytes as isize;
        let exchanges = to_strides[0] == element && to_strides[1] != element;
        let (row, column) = (usize::from(exchanges), usize::from(!exchanges));
        let from = [from_strides[row], from_strides[column]];
        let (method, body) = for_level!(level, S => with_word!(element_bytes, T => {
            choose::<S, T>(from, to_strides[column])
        }));
        Self {
            body,
            method,
            exchanges,
            from_strides,
            to_strides,
        }
    }

    /// A copy of contiguous rows that writes past the cache. A fence must follow its runs.
    pub(super) fn streaming(level: Level, element_bytes: usize, from: isize, to: isize) -> Self {
        let element = element_bytes as isize;
        Self {
            body: for_level!(level, S => runs::stream::<S> as Loop),
            ..Self::with_byte_strides(level, element_bytes, [from, element], [to, element])
        }
    }

    /// The name of the loop that was chosen.
    pub fn method(&self) -> &'static str {
        self.method
    }

    /// Copies one block, given the addresses of its first elements.
    ///
    /// # Safety
    /// The processor has the planned level. The source's elements, and the bytes between those of
    /// a row, can be read. The destination's can be written, and are none of the source's.
    #[inline]
    pub unsafe fn run(&self, source: *const u8, destination: *mut u8, rows: usize, columns: usize) {
        let block = Block {
            from: source,
            to: destination,
            from_strides: self.from_strides,
            to_strides: self.to_strides,
            rows,
            columns,
        };
        let block = if self.exchanges {
            block.exchanged()
        } else {
            block
        };
        // SAFETY: the caller vouches for the block, and `body` was chosen for its strides.
        unsafe { (self.body)(&block) }
    }
}

fn choose<S: Isa, T: Word>(from: [isize; 2], to_column: isize) -> (&'static str, Loop) {
    let element = size_of::<T>() as isize;
    let step = (from[1] % element == 0).then_some(from[1] / element);
    match step {
        _ if to_column != element => ("elements", elements::<T>),
        Some(1) => ("runs", runs::copy::<S>),
        Some(0) => ("fills", runs::fill::<S, T>),
        _ if from[0] == element => ("transposes", transpose::transpose::<S, T>),
        Some(-1) => ("reversed runs", runs::stepped::<S, T, -1>),
        Some(2) => ("every second element", runs::stepped::<S, T, 2>),
        Some(3) => ("every third element", runs::stepped::<S, T, 3>),
        Some(4) => ("every fourth element", runs::stepped::<S, T, 4>),
        _ => ("elements", elements::<T>),
    }
}

/// Copies one element at a time, whatever the strides.
///
/// # Safety
/// See [`Block`].
#[inline(never)]
pub unsafe fn elements<T: Word>(block: &Block) {
    let short_rows = block.columns < 8 && block.columns < block.rows;
    let block = if short_rows {
        block.exchanged()
    } else {
        *block
    };
    for row in 0..block.rows {
        for column in 0..block.columns {
            // SAFETY: the position is in the block.
            unsafe {
                let element = block.source::<T>(row, column).read_unaligned();
                block.destination::<T>(row, column).write_unaligned(element);
            }
        }
    }
}
