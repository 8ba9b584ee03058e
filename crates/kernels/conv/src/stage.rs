//! Widens a box of an operand into scratch, with zeros wherever the box reaches outside it.

use std::ops::Range;

use tremula_kernel::Level;
use tremula_matmul::{Copier, Matrix, Panels};
use tremula_types::ElementType;

use crate::{
    index::{Dims, PerAxis, for_each_index},
    problem::Convolution,
};

/// A slab of up to this many floats is quicker to zero whole than edge by edge.
const SMALL_SLAB: usize = 512;

/// An operand during a run.
#[derive(Clone, Copy)]
pub struct Source {
    pub at: *mut u8,
    pub ty: ElementType,
    pub metadata: u8,
}

/// One axis of an operand.
#[derive(Clone, Copy)]
pub struct Axis {
    /// Elements that the operand has.
    pub size: usize,
    /// Its stride.
    pub from: isize,
    /// Elements of the operand between neighbours in the box.
    pub step: usize,
    /// Floats between neighbours in the scratch.
    pub to: usize,
}

/// A box along one axis: its first element, which may lie outside the operand, and its length.
pub type Span = (isize, usize);

/// A box's length along each axis, and the part of that which lies inside the operand.
pub type Clip = PerAxis<(usize, Range<usize>)>;

/// Stages boxes of one operand. Up to a vector of zeros may be written past the last row.
pub struct Stager {
    axes: PerAxis<Axis>,
    /// Outermost first. The last has adjacent floats.
    order: Dims,
    lanes: usize,
    copier: Copier,
}

/// An axis, or several that follow one another on both sides.
#[derive(Clone, Copy)]
struct Run {
    count: usize,
    from: isize,
    to: usize,
}

impl Stager {
    pub fn new(axes: PerAxis<Axis>, order: &[usize], level: Level) -> Self {
        Self {
            axes,
            order: order.into(),
            lanes: level.lanes(),
            copier: Copier::of(level),
        }
    }

    /// For the weights, which take the strides `to`.
    pub fn of_weights(conv: &Convolution, to: &[usize], order: &[usize], level: Level) -> Self {
        let axes = conv
            .weights_shape()
            .into_iter()
            .zip(&conv.weights.strides)
            .zip(to);
        let axes = axes.map(|((size, &from), &to)| Axis {
            size,
            from,
            step: 1,
            to,
        });
        Self::new(axes.collect(), order, level)
    }

    /// Stages a box. `zeroed` is the clip whose zeros the scratch holds already, if any, and
    /// becomes this one.
    ///
    /// # Safety
    /// The processor has the level, `source` is the operand, and the box fits at `to`.
    pub unsafe fn run(&self, source: Source, spans: &[Span], to: *mut f32, zeroed: &mut Clip) {
        let (mut clip, mut first, mut inside) = (Clip::new(), 0isize, 0);
        let mut runs = PerAxis::<Run>::new();
        for &index in &self.order {
            let (axis, (start, count)) = (self.axes[index], spans[index]);
            let steps_to = |end: isize| {
                let distance = (end - start).max(0).unsigned_abs();
                if axis.step == 1 {
                    distance
                } else {
                    distance.div_ceil(axis.step)
                }
                .min(count)
            };
            let within = steps_to(0)..steps_to(axis.size as isize);
            let element = start + (within.start * axis.step) as isize;
            first = first.wrapping_add(element.wrapping_mul(axis.from));
            inside += within.start * axis.to;
            let from = axis.from.wrapping_mul(axis.step as isize);
            let run = Run {
                count: within.len(),
                from,
                to: axis.to,
            };
            match runs.last_mut() {
                _ if run.count == 1 => {}
                Some(outer) if outer.is_followed_by(&run) => {
                    *outer = Run {
                        count: outer.count * run.count,
                        ..run
                    };
                }
                _ => runs.push(run),
            }
            clip.push((count, within));
        }
        // SAFETY: both write within the box, and only elements inside the operand are read.
        unsafe {
            if *zeroed != clip {
                self.zero_outside(&clip, 0, to);
                *zeroed = clip;
            }
            if runs.iter().all(|run| run.count > 0) {
                let corner = Matrix {
                    metadata: source.metadata,
                    ..Matrix::new(source.at, source.ty, [0; 2])
                };
                self.copy(corner.offset(first), runs, to.add(inside), inside);
            }
        }
    }

    unsafe fn zero_outside(&self, clip: &Clip, depth: usize, to: *mut f32) {
        let is_whole = |(count, within): &(usize, Range<usize>)| within.len() == *count;
        let (stride, (count, within)) = (self.axes[self.order[depth]].to, clip[depth].clone());
        // SAFETY: each range is of slabs of the box.
        let zero = |slabs: Range<usize>| unsafe {
            if !slabs.is_empty() {
                to.add(slabs.start * stride)
                    .write_bytes(0, slabs.len() * stride);
            }
        };
        let padded_within = !clip[depth + 1..].iter().all(is_whole);
        if padded_within && stride <= SMALL_SLAB {
            return zero(0..count);
        }
        zero(0..within.start);
        zero(within.end..count);
        for slab in within.filter(|_| padded_within) {
            // SAFETY: the slab is within the box.
            unsafe { self.zero_outside(clip, depth + 1, to.add(slab * stride)) };
        }
    }

    /// Copies matrix by matrix to `to`, which is `lead` floats into the box. Where a row's last
    /// vector spills into the next row, they go in the order of the scratch.
    unsafe fn copy(&self, mut from: Matrix, mut runs: PerAxis<Run>, mut to: *mut f32, lead: usize) {
        let single = Run {
            count: 1,
            from: 1,
            to: 1,
        };
        let columns = if runs.last().is_some_and(|run| run.to == 1) {
            runs.pop()
        } else {
            None
        };
        let columns = columns.unwrap_or(single);
        let room = columns.count.next_multiple_of(self.lanes);
        let spills = runs.iter().any(|run| lead % run.to + room > run.to);
        // Columns that are far apart are read by transposing along an axis that is adjacent.
        let adjacent = runs.iter().rposition(|run| run.from.abs() == 1);
        let rows = match adjacent.filter(|_| !spills && !matches!(columns.from, 1 | 2)) {
            Some(axis) => runs.remove(axis),
            None => runs.pop().unwrap_or(Run { to: room, ..single }),
        };
        from.strides = [rows.from, columns.from];
        let mut stride = rows.to as isize;
        if rows.from == -1 && !spills {
            (from, to) = (
                from.moved(rows.count - 1, 0),
                to.wrapping_add((rows.count - 1) * rows.to),
            );
            (from.strides[0], stride) = (1, -stride);
        }
        let counts: Dims = runs.iter().map(|run| run.count).collect();
        for_each_index(&counts, |index| {
            let (mut from, mut to) = (from, to);
            for (&at, run) in index.iter().zip(&runs) {
                (from, to) = (
                    from.offset(at as isize * run.from),
                    to.wrapping_add(at * run.to),
                );
            }
            let to = Panels::rows(to, stride as usize);
            // SAFETY: `run` passes on its contract.
            unsafe { self.copier.widen(from, to, [rows.count, columns.count]) };
        });
    }
}

impl Run {
    fn is_followed_by(&self, inner: &Self) -> bool {
        self.to == inner.count * inner.to
            && self.from == inner.from.wrapping_mul(inner.count as isize)
    }
}
