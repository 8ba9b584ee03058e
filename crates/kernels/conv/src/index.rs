//! Index arithmetic over boxes of any rank.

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
        let Some(axis) = (0..sizes.len()).rfind(|&axis| index[axis] + 1 < sizes[axis]) else {
            return;
        };
        index[axis] += 1;
        index[axis + 1..].fill(0);
    }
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
