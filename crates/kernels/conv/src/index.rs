//! Index arithmetic over boxes of any rank.

use std::{ops::Add, slice};

use smallvec::{SmallVec, smallvec};

/// One value per axis. Fields of up to nine dimensions need no allocation.
pub type PerAxis<T> = SmallVec<[T; 12]>;

/// Sizes or an index.
pub type Dims = PerAxis<usize>;

/// Calls `visit` with each index of a box, last axis fastest.
pub fn for_each_index(sizes: &[usize], mut visit: impl FnMut(&[usize])) {
    if sizes.contains(&0) {
        return;
    }
    let mut index: Dims = smallvec![0; sizes.len()];
    let index = index.as_mut_slice();
    loop {
        visit(index);
        let mut carries = index.iter_mut().zip(sizes).rev();
        if carries.all(|(at, &size)| {
            *at = if *at + 1 < size { *at + 1 } else { 0 };
            *at == 0
        }) {
            return;
        }
    }
}

/// Lists the sum of one offset from each axis, for every combination, last axis fastest. An axis
/// is its length and what gives its offsets.
///
/// # Safety
/// `table` has room for every combination, and is not otherwise used during `'a`.
pub unsafe fn tabulate<'a, T: Copy + Default + Add<Output = T>>(
    axes: impl DoubleEndedIterator<Item = (usize, impl Fn(usize) -> T)>,
    table: *mut T,
) -> &'a [T] {
    let mut len = 1;
    // SAFETY: the caller vouches for the room, and each entry is written before it is read.
    unsafe {
        table.write(T::default());
        for (count, offset) in axes.rev() {
            for at in 1..count {
                let offset = offset(at);
                for inner in 0..len {
                    table
                        .add(at * len + inner)
                        .write(table.add(inner).read() + offset);
                }
            }
            len *= count;
        }
        slice::from_raw_parts(table, len)
    }
}

/// Points each entry of a line to a pixel, or to `zeros` where it lies outside `0..length`. The line
/// starts at pixel `first` and takes every `step`th. `pixels` is pixel 0 and the stride, unless the
/// whole line is padding.
pub fn point(
    line: &mut [*const f32],
    pixels: Option<(*const f32, isize)>,
    (first, step): (isize, usize),
    length: usize,
    zeros: *const f32,
) {
    let Some((origin, stride)) = pixels else {
        return line.fill(zeros);
    };
    let mut pixel = origin.wrapping_offset(first.wrapping_mul(stride));
    for entry in line.iter_mut() {
        *entry = pixel;
        pixel = pixel.wrapping_offset(stride.wrapping_mul(step as isize));
    }
    // Padding lies only at the ends, so most entries need no test.
    let is_outside = |at: &usize| (at * step).wrapping_add_signed(first) >= length;
    let before = (0..line.len()).take_while(is_outside).count();
    let after = (before..line.len()).rev().take_while(is_outside);
    (0..before).chain(after).for_each(|at| line[at] = zeros);
}

/// The strides of a box that is laid out in `order`, outermost first, and its whole size.
pub fn lay_out(sizes: &[usize], order: &[usize]) -> (Dims, usize) {
    let mut strides: Dims = smallvec![0; sizes.len()];
    let mut total = 1usize;
    for &axis in order.iter().rev() {
        strides[axis] = total;
        total = total.saturating_mul(sizes[axis]);
    }
    (strides, total)
}

/// The index in a grid of its `flat`th cell, with `order` outermost first.
pub fn unravel(mut flat: usize, grid: &[usize], order: &[usize]) -> Dims {
    let mut index: Dims = smallvec![0; grid.len()];
    for &axis in order.iter().rev().filter(|&&axis| grid[axis] > 1) {
        (flat, index[axis]) = (flat / grid[axis], flat % grid[axis]);
    }
    index
}

/// Room for so many floats in an odd number of cache lines. Rows that far apart fall in different
/// sets of the cache.
pub fn odd_lines(floats: usize) -> usize {
    (floats.div_ceil(16) | 1) * 16
}

/// The place of an index.
pub fn place(index: &[usize], strides: &[usize]) -> usize {
    index
        .iter()
        .zip(strides)
        .map(|(at, stride)| at * stride)
        .sum()
}

/// Hands out consecutive parts of a buffer, each starting on a cache line.
#[derive(Default)]
pub struct Carver {
    /// Bytes handed out so far.
    pub bytes: usize,
}

impl Carver {
    /// The offset of room for `count` values.
    pub fn take<T>(&mut self, count: usize) -> usize {
        let offset = self.bytes;
        self.bytes += (count * size_of::<T>()).next_multiple_of(64);
        offset
    }
}
