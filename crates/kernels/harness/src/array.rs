//! Guarded arrays with random layouts, read and written one element at a time.

use fastrand::Rng;
use tremula_kernel::Operand;
use tremula_types::{ElementType, Scalar};

use crate::Guarded;

/// Every index of a shape, in row-major order.
pub fn indices(shape: &[usize]) -> impl Iterator<Item = Vec<usize>> + use<> {
    let shape = shape.to_vec();
    (0..shape.iter().product()).map(move |mut flat: usize| {
        let mut index = shape.clone();
        for size in index.iter_mut().rev() {
            (*size, flat) = (flat % *size, flat / *size);
        }
        index
    })
}

/// A shape of at most about `elements`, whose sizes are often tiny and often awkward.
pub fn random_shape(rank: usize, mut elements: usize, rng: &mut Rng) -> Vec<usize> {
    let size = |_| {
        let most = [4, 12, 70, elements][rng.usize(..4)].min(elements);
        let size = rng.usize(1..=most);
        elements /= size;
        size
    };
    let mut shape: Vec<_> = (0..rank).map(size).collect();
    rng.shuffle(&mut shape);
    shape
}

/// A layout whose elements are distinct: row-major, or permuted, or with gaps and reversals too.
pub fn random_layout(ty: ElementType, shape: &[usize], rng: &mut Rng) -> Operand {
    let (mut order, wildness) = (Vec::from_iter((0..shape.len()).rev()), rng.usize(..3));
    if wildness > 0 {
        rng.shuffle(&mut order);
    }
    let (mut strides, mut stride) = (vec![0; shape.len()], 1);
    for dimension in order {
        let mut sometimes = || wildness > 1 && rng.usize(..4) == 0;
        let (skips, pads, reverses) = (sometimes(), sometimes(), sometimes());
        stride *= if skips { rng.isize(2..=5) } else { 1 };
        strides[dimension] = if reverses { -stride } else { stride };
        stride *= shape[dimension].max(1) as isize + isize::from(pads);
    }
    Operand { ty, strides }
}

/// As [`random_layout`], but now and then broadcast along some dimensions.
pub fn random_input_layout(ty: ElementType, shape: &[usize], rng: &mut Rng) -> Operand {
    let broadcasts = rng.usize(..4) == 0;
    let stored = |&size: &usize| if broadcasts && rng.bool() { 1 } else { size };
    let stored: Vec<_> = shape.iter().map(stored).collect();
    let mut operand = random_layout(ty, &stored, rng);
    for (stride, _) in (operand.strides.iter_mut().zip(stored)).filter(|&(_, size)| size == 1) {
        *stride = 0;
    }
    operand
}

/// An operand in memory of its own, which has a guard page against one end.
pub struct Array {
    /// Its layout.
    pub operand: Operand,
    memory: Guarded,
    origin: isize,
}

impl Array {
    /// Fills all that the layout spans, gaps too, with `value`.
    pub fn new(
        operand: Operand,
        shape: &[usize],
        at_end: bool,
        mut value: impl FnMut() -> Scalar,
    ) -> Self {
        let extent = |(&size, stride): (&usize, &isize)| size.saturating_sub(1) as isize * stride;
        let extents = || shape.iter().zip(&operand.strides).map(extent);
        let origin = -extents().filter(|&extent| extent < 0).sum::<isize>();
        let span = extents().map(isize::unsigned_abs).sum::<usize>() + 1;
        let mut bytes = vec![
            0;
            if shape.contains(&0) {
                0
            } else {
                span * operand.ty.size()
            }
        ];
        for element in bytes.chunks_mut(operand.ty.size()) {
            value().write(operand.ty, element);
        }
        let memory = Guarded::new(&bytes, at_end);
        Self {
            operand,
            memory,
            origin,
        }
    }

    /// Where in [`bytes`](Self::bytes) an element starts.
    pub fn offset(&self, index: &[usize]) -> usize {
        let steps = index.iter().zip(&self.operand.strides);
        let element = self.origin
            + steps
                .map(|(&at, stride)| at as isize * stride)
                .sum::<isize>();
        element as usize * self.operand.ty.size()
    }

    /// An element's value.
    pub fn get(&self, index: &[usize]) -> Scalar {
        Scalar::read(self.operand.ty, &self.bytes()[self.offset(index)..])
    }

    /// All that it spans.
    pub fn bytes(&self) -> &[u8] {
        self.memory.bytes()
    }

    /// The element at index zero, as a routine takes it.
    pub fn as_mut_ptr(&mut self) -> *mut u8 {
        let origin = self.origin * self.operand.ty.size() as isize;
        self.memory.as_mut_ptr().wrapping_offset(origin)
    }
}
