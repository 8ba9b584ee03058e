//! Strided pieces of a view, and the arithmetic that cuts and moves them.

use std::ops::Range;

use smallvec::SmallVec;

use crate::ir::VariableId;
use crate::{Result, limits};

/// One loop of a [`Region`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Axis {
    /// The number of iterations.
    pub size: usize,
    /// The elements of the variable between iterations; 0 repeats an element.
    pub stride: isize,
    /// The positions in the tensor's row-major order between iterations.
    pub step: usize,
}

impl Axis {
    /// The positions from the first iteration to the last.
    pub(super) fn span(&self) -> usize {
        (self.size - 1) * self.step
    }

    /// The elements of the variable from the first iteration to the last.
    pub(crate) fn reach(&self) -> isize {
        (self.size - 1) as isize * self.stride
    }
}

/// A nest of loops that pairs positions of a tensor with elements of one variable.
///
/// Iteration `i` puts element `offset + Σ i·stride` at row-major position `position + Σ i·step`.
/// The regions of a tensor cover each of its positions once. In a tensor's regions every axis has
/// at least two iterations, and its step exceeds the whole span of the axes after it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Region {
    /// The variable that holds the elements.
    pub variable: VariableId,
    /// The first iteration's element of the variable.
    pub offset: usize,
    /// The first iteration's position in the tensor.
    pub position: usize,
    /// The loops, outermost first.
    pub axes: SmallVec<[Axis; 4]>,
}

impl Region {
    /// The number of positions covered.
    pub fn num_elements(&self) -> usize {
        self.axes.iter().map(|axis| axis.size).product()
    }

    /// The smallest range of the variable that holds every element.
    pub fn extent(&self) -> Range<usize> {
        let below: isize = self.axes.iter().map(|axis| axis.reach().min(0)).sum();
        let above: isize = self.axes.iter().map(|axis| axis.reach().max(0)).sum();
        self.offset.wrapping_add_signed(below)..self.offset.wrapping_add_signed(above) + 1
    }

    /// Calls `visit(position, offset, axis)` at the start of each run of the innermost axis.
    pub fn for_each_run(&self, mut visit: impl FnMut(usize, usize, Axis)) {
        fn walk(
            position: usize,
            offset: usize,
            axes: &[Axis],
            visit: &mut impl FnMut(usize, usize, Axis),
        ) {
            match axes {
                [] => visit(
                    position,
                    offset,
                    Axis {
                        size: 1,
                        stride: 1,
                        step: 1,
                    },
                ),
                [axis] => visit(position, offset, *axis),
                [axis, inner @ ..] => (0..axis.size).for_each(|i| {
                    let offset = offset.wrapping_add_signed(i as isize * axis.stride);
                    walk(position + i * axis.step, offset, inner, visit)
                }),
            }
        }
        walk(self.position, self.offset, &self.axes, &mut visit);
    }

    /// Orders the axes, drops those of one iteration, and joins those that continue each other.
    pub(crate) fn normalise(&mut self) {
        self.axes.retain(|axis| axis.size > 1);
        self.axes
            .sort_unstable_by_key(|axis| std::cmp::Reverse(axis.step));
        self.axes.dedup_by(|inner, outer| {
            let continues = outer.step == inner.step * inner.size
                && outer.stride == inner.stride * inner.size as isize;
            if continues {
                *outer = Axis {
                    size: outer.size * inner.size,
                    ..*inner
                };
            }
            continues
        });
    }

    /// The iterations `range` of one axis.
    pub(super) fn part(&self, index: usize, range: Range<usize>) -> Self {
        let Axis { stride, step, .. } = self.axes[index];
        let mut part = self.clone();
        part.offset = self
            .offset
            .wrapping_add_signed(range.start as isize * stride);
        part.position += range.start * step;
        part.axes[index].size = range.len();
        part.axes.retain(|axis| axis.size > 1);
        part
    }

    /// Splits into pieces whose every axis either steps by whole rows of `row` positions or stays
    /// inside a row.
    fn align(self, row: usize, pieces: &mut Vec<Self>) -> Result<()> {
        let column = self.position % row;
        let is_partial = |axis: &Axis| !axis.step.is_multiple_of(row);
        let span: usize = self
            .axes
            .iter()
            .filter(|axis| is_partial(axis))
            .map(Axis::span)
            .sum();
        let Some(index) = self
            .axes
            .iter()
            .position(is_partial)
            .filter(|_| column + span >= row)
        else {
            pieces.push(self);
            return limits::check("pieces in one view", pieces.len(), limits::MAX_REGIONS);
        };
        let axis @ Axis { size, stride, step } = self.axes[index];
        // After this many iterations the axis is back in the same column.
        let period = row / gcd(row, step);
        let to_next_row = (row - column).div_ceil(step);
        if row.is_multiple_of(step) && column >= step && to_next_row < size {
            self.part(index, 0..to_next_row).align(row, pieces)?;
            return self.part(index, to_next_row..size).align(row, pieces);
        }
        if size > period {
            let whole = size - size % period;
            let mut periods = self.part(index, 0..period);
            if whole > period {
                let outer = Axis {
                    size: size / period,
                    stride: stride * period as isize,
                    step: step * period,
                };
                periods.axes.insert(index, outer);
            }
            periods.align(row, pieces)?;
            return if whole < size {
                self.part(index, whole..size).align(row, pieces)
            } else {
                Ok(())
            };
        }
        let inner_span = span - axis.span();
        let mut start = 0;
        while start < size {
            let room = (row - 1).saturating_sub((column + start * step) % row + inner_span);
            let end = size.min(start + 1 + room / step);
            self.part(index, start..end).align(row, pieces)?;
            start = end;
        }
        Ok(())
    }

    /// Moves an aligned region of `shape` so that one index along each dimension is `steps`
    /// positions.
    pub(super) fn respace(&mut self, shape: &[usize], steps: &[usize]) {
        let respaced = |mut position: usize| {
            let mut sum = 0;
            for (size, step) in shape.iter().zip(steps).rev() {
                sum += position % size * step;
                position /= size;
            }
            sum
        };
        self.position = respaced(self.position);
        self.axes
            .iter_mut()
            .for_each(|axis| axis.step = respaced(axis.step));
    }

    /// Collects the parts of an aligned region whose index along `dim` lies in `range`.
    pub(super) fn clip(self, dim: Dimension, range: &Range<usize>, parts: &mut Vec<Self>) {
        let (first, last) = dim.bounds(&self);
        if last < range.start || first >= range.end {
            return;
        }
        let cut = first < range.start || last >= range.end;
        let Some(index) = self
            .axes
            .iter()
            .position(|axis| dim.holds(axis))
            .filter(|_| cut)
        else {
            return parts.push(self);
        };
        let (size, step) = (self.axes[index].size, self.axes[index].step / dim.step);
        let inner_span = last - first - (size - 1) * step;
        let before =
            |bound: usize, from: usize| bound.saturating_sub(from).div_ceil(step).min(size);
        let touching = before(range.start, first + inner_span)..before(range.end, first);
        let inside_start = before(range.start, first).min(touching.end);
        let inside_end = before(range.end, first + inner_span).max(inside_start);
        for part in [
            touching.start..inside_start,
            inside_start..inside_end,
            inside_end..touching.end,
        ] {
            if !part.is_empty() {
                self.part(index, part).clip(dim, range, parts);
            }
        }
    }

    /// Mirrors an aligned region along `dim`.
    pub(super) fn reverse(&mut self, dim: Dimension) {
        let (first, last) = dim.bounds(self);
        self.position = self.position - first * dim.step + (dim.size - 1 - last) * dim.step;
        for axis in self.axes.iter_mut().filter(|axis| dim.holds(axis)) {
            self.offset = self.offset.wrapping_add_signed(axis.reach());
            axis.stride = -axis.stride;
        }
    }
}

/// A dimension of a tensor: its size, and the positions from one index to the next.
#[derive(Clone, Copy)]
pub(super) struct Dimension {
    pub size: usize,
    pub step: usize,
}

impl Dimension {
    fn holds(self, axis: &Axis) -> bool {
        (self.step..self.step * self.size).contains(&axis.step)
    }

    /// The first and last index of an aligned region.
    fn bounds(self, region: &Region) -> (usize, usize) {
        let first = region.position / self.step % self.size;
        let span: usize = region
            .axes
            .iter()
            .filter(|axis| self.holds(axis))
            .map(Axis::span)
            .sum();
        (first, first + span / self.step)
    }
}

/// Splits `regions` until each axis runs along a single dimension of `shape`.
pub(super) fn align(mut regions: Vec<Region>, shape: &[usize]) -> Result<Vec<Region>> {
    // Outer boundaries come first, since a piece aligned to one stays so when it is cut further.
    for dim in 1..shape.len() {
        let mut pieces = Vec::with_capacity(regions.len());
        for region in regions {
            region.align(shape[dim..].iter().product(), &mut pieces)?;
        }
        regions = pieces;
    }
    Ok(regions)
}

pub(super) fn gcd(mut a: usize, mut b: usize) -> usize {
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}
