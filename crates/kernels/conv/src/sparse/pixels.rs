//! The output's pixels as one list, and where their inputs lie.

use std::ops::Range;

use crate::{
    index::{Dims, for_each_index, point, unravel},
    problem::{BATCH, Convolution, FIELD},
};

/// The pixels of all the samples, in row-major order.
#[derive(Clone)]
pub struct Pixels {
    /// The output's axes that count them, outermost first.
    axes: Dims,
    /// How many in turn are evenly spaced in the output and the epilogue's operands.
    pub run: usize,
    pub runs: usize,
}

impl Pixels {
    pub fn of(conv: &Convolution) -> Self {
        let shape = conv.output_shape();
        let mut axes: Dims = [BATCH].into_iter().chain(FIELD..shape.len()).collect();
        axes.retain(|axis| *axis == BATCH || shape[*axis] > 1);
        let (inner, mut run) = (axes[axes.len() - 1], 1);
        for &axis in axes.iter().rev() {
            let mut results = conv.results().map(|it| &it.strides);
            if results.any(|it| it[axis] != it[inner].wrapping_mul(run as isize)) {
                break;
            }
            run *= shape[axis];
        }
        let all: usize = axes.iter().map(|&axis| shape[axis]).product();
        Self {
            axes,
            run,
            runs: all / run,
        }
    }

    /// The output's axis between neighbours.
    pub fn along(&self) -> usize {
        self.axes[self.axes.len() - 1]
    }

    /// A pixel's index in an output of this shape.
    pub fn index(&self, pixel: usize, shape: &[usize]) -> Dims {
        unravel(pixel, shape, &self.axes)
    }

    /// Gives each tap a `line` of the table, which points to where the tap meets each of these
    /// pixels in a group's `input`. Padding, and the rest of the table, point to `zeros`.
    pub fn list(
        &self,
        conv: &Convolution,
        pixels: Range<usize>,
        [input, zeros]: [*const f32; 2],
        line: usize,
        table: &mut [*const f32],
    ) {
        let (shape, kernel, strides, along) = (
            conv.output_shape(),
            conv.sum_shape(),
            &conv.input.strides,
            self.along(),
        );
        let (step, length) = match along.checked_sub(FIELD) {
            Some(dim) => (conv.windows[dim].stride, conv.windows[dim].input),
            None => (1, conv.batch),
        };
        table.fill(zeros);
        let mut done = 0;
        while done < pixels.len() {
            let first = self.index(pixels.start + done, &shape);
            let count = (shape[along] - first[along]).min(pixels.len() - done);
            let mut lines = table[done..].chunks_mut(line);
            for_each_index(&kernel[1..], |taps| {
                let field =
                    (FIELD..)
                        .zip(conv.windows.iter().zip(taps))
                        .map(|(axis, (window, tap))| {
                            let at = (first[axis] * window.stride + tap * window.dilation) as isize;
                            (axis, at - window.padding, window.input)
                        });
                let (mut origin, mut start) = (Some(input), 0);
                for (axis, at, size) in [(BATCH, first[BATCH] as isize, conv.batch)]
                    .into_iter()
                    .chain(field)
                {
                    match axis == along {
                        true => start = at,
                        false if (at as usize) < size => {
                            origin = origin.map(|it| it.wrapping_offset(at * strides[axis]))
                        }
                        false => origin = None,
                    }
                }
                let line = &mut lines.next().expect("each tap has a line")[..count];
                point(
                    line,
                    origin.map(|it| (it, strides[along])),
                    (start, step),
                    length,
                    zeros,
                );
            });
            done += count;
        }
    }
}
