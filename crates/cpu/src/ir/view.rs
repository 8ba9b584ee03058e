//! Strided views of buffers.

use std::cmp::Reverse;
use std::ops::Range;

use smallvec::SmallVec;
use tremula_types::ElementType;

use super::BufferId;

pub type Shape = SmallVec<[usize; 5]>;
pub type Strides = SmallVec<[isize; 5]>;

/// Elements of one buffer, one stride apart along each axis. An axis of size 1 has stride 0.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    pub buffer: BufferId,
    pub ty: ElementType,
    pub offset: usize,
    pub shape: Shape,
    pub strides: Strides,
}

impl View {
    /// The start of a buffer, in row-major order.
    pub fn dense(buffer: BufferId, ty: ElementType, shape: &[usize]) -> Self {
        let mut view = Self::scalar(buffer, ty, 0, shape);
        view.pack((0..shape.len()).rev());
        view
    }

    /// One element, repeated over a shape.
    pub fn scalar(buffer: BufferId, ty: ElementType, offset: usize, shape: &[usize]) -> Self {
        let strides = Strides::from_elem(0, shape.len());
        Self {
            buffer,
            ty,
            offset,
            shape: shape.into(),
            strides,
        }
    }

    /// Lays the given axes end to end, innermost first.
    pub fn pack(&mut self, axes: impl IntoIterator<Item = usize>) {
        let mut stride = 1;
        for axis in axes {
            self.strides[axis] = if self.shape[axis] > 1 { stride } else { 0 };
            stride *= self.shape[axis].max(1) as isize;
        }
    }

    /// The size and stride of each axis.
    pub fn axes(&self) -> impl Iterator<Item = (usize, isize)> + '_ {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    /// The axes that move through memory, innermost first.
    pub fn memory_order(&self) -> Shape {
        let mut axes: Shape = (0..self.shape.len())
            .filter(|&a| self.strides[a] != 0)
            .collect();
        axes.sort_by_key(|&axis| (self.strides[axis].unsigned_abs(), Reverse(axis)));
        axes
    }

    /// The number of positions.
    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    /// The same elements with every broadcast axis cut to size 1.
    pub fn without_broadcasts(&self) -> Self {
        let size = |(size, stride): (usize, isize)| if stride == 0 { size.min(1) } else { size };
        Self {
            shape: self.axes().map(size).collect(),
            ..self.clone()
        }
    }

    /// The number of elements, counting broadcast ones once. Overlapping windows make it a bound.
    pub fn distinct(&self) -> usize {
        let moving = self
            .axes()
            .filter(|&(size, stride)| stride != 0 || size == 0);
        moving
            .map(|(size, _)| size)
            .product::<usize>()
            .min(self.extent().len())
    }

    pub fn distinct_bytes(&self) -> usize {
        self.distinct() * self.ty.size()
    }

    /// Whether some element is met more than once.
    pub fn repeats(&self) -> bool {
        self.distinct() < self.count()
    }

    /// The least range of the buffer that holds every element.
    pub fn extent(&self) -> Range<usize> {
        let mut extent = self.offset..self.offset + 1;
        for (size, stride) in self.axes() {
            match size.checked_sub(1).map(|last| last * stride.unsigned_abs()) {
                None => return self.offset..self.offset,
                Some(reach) if stride < 0 => extent.start -= reach,
                Some(reach) => extent.end += reach,
            }
        }
        extent
    }

    /// Whether both views meet the same element at each position.
    pub fn coincides(&self, other: &Self) -> bool {
        (self.buffer, self.offset, &self.shape, &self.strides)
            == (other.buffer, other.offset, &other.shape, &other.strides)
    }

    /// False only if the views share no element.
    pub fn may_overlap(&self, other: &Self) -> bool {
        if self.buffer != other.buffer {
            return false;
        }
        let (ours, theirs) = (self.extent(), other.extent());
        if ours.start.max(theirs.start) >= ours.end.min(theirs.end) {
            return false;
        }
        // Interleaved views, such as two groups of columns, are apart modulo some stride.
        let apart_modulo = |period: usize| {
            let span = |view: &Self| -> usize {
                let inner = view
                    .axes()
                    .filter(|axis| axis.1.unsigned_abs() % period != 0);
                inner
                    .map(|(size, stride)| (size - 1) * stride.unsigned_abs())
                    .sum()
            };
            let gap = (theirs.start % period + period - ours.start % period) % period;
            span(self) < gap && gap + span(other) < period
        };
        let periods = self
            .strides
            .iter()
            .chain(&other.strides)
            .map(|s| s.unsigned_abs());
        !periods.filter(|&period| period > 1).any(apart_modulo)
    }

    /// Cuts an axis in two, the inner part of size `inner`, which divides it.
    pub fn split(&mut self, axis: usize, inner: usize) {
        let stride = self.strides[axis];
        self.shape[axis] /= inner;
        self.strides[axis] = if self.shape[axis] > 1 {
            stride * inner as isize
        } else {
            0
        };
        self.shape.insert(axis + 1, inner);
        self.strides.insert(axis + 1, stride);
    }
}
