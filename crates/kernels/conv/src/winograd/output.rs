//! From the sums at each point to the output.

use std::ops::Range;

use tremula_kernel::{Buffers, Machine, Operand};
use tremula_matmul::{Blocks, Finisher, Sums};
use tremula_types::ElementType;

use super::{
    Run, Winograd,
    scheme::Scheme,
    strip::Strip,
    tiling::Tiling,
    transform::{Delivery, Loop, Pass},
};
use crate::problem::{CHANNEL, Convolution, FIELD, OUTPUT};

/// The finisher's blocks are pixels by channels.
const AXES: [usize; 2] = [FIELD + 2, CHANNEL];

/// One bias must serve all the pixels, and one offset both the output and a residual.
fn in_place(conv: &Convolution, scheme: &Scheme) -> Option<[usize; 2]> {
    let steps =
        |operand: &Operand| [FIELD + 1, FIELD + 2, CHANNEL].map(|axis| operand.strides[axis]);
    let [row, pixel, channel] = steps(&conv.output);
    let agrees = |operand| matches!(steps(operand), [0, 0, _]) || steps(operand) == [row, pixel, 1];
    let strides = [
        usize::try_from(row).ok()? * scheme.tilings[1].spread,
        usize::try_from(pixel).ok()?,
    ];
    (conv.output.ty == ElementType::Float
        && channel == 1
        && pixel != 0
        && conv.results().all(agrees))
    .then_some(strides)
}

pub struct OutputStage {
    pub strip: Strip,
    finisher: Finisher,
    /// The output's strides between a tile's rows and between pixels, if the last pass stores there.
    in_place: Option<[usize; 2]>,
}

impl OutputStage {
    pub fn new(
        conv: &Convolution,
        scheme: &Scheme,
        groups: usize,
        width: usize,
        machine: &Machine,
    ) -> Self {
        let pixels = |groups| groups * scheme.tilings[2].group_outputs();
        let strip = Strip::new(
            scheme,
            [groups, width],
            conv.output.strides[CHANNEL] == 1,
            pixels,
            machine,
        );
        let in_place = in_place(conv, scheme);
        let blocks = Blocks {
            sums: if in_place.is_some() {
                Sums::Finished
            } else {
                Sums::Raw
            },
            axes: AXES,
            most: [pixels(strip.longest_run), strip.channels],
            stride: in_place.map_or(strip.channels, |[_, pixel]| pixel) as isize,
        };
        Self {
            strip,
            in_place,
            finisher: Finisher::new(&conv.output, conv.epilogue.as_ref(), blocks, machine),
        }
    }

    pub fn scratch_bytes(&self) -> usize {
        self.strip.rows() * self.strip.row * size_of::<f32>() + self.finisher.scratch_bytes()
    }

    /// Transforms a run's `sums` for some channels of a group, and stores them.
    ///
    /// # Safety
    /// As for [`Kernel::run`](tremula_kernel::Kernel::run), and `sums` is the run's first row.
    pub unsafe fn run(
        &self,
        plan: &Winograd,
        (group, channels): (usize, Range<usize>),
        run: &Run,
        sums: *const f32,
        buffers: &Buffers,
        scratch: *mut u8,
    ) {
        let ([outer, middle, inner], strip, matrices) =
            (&plan.scheme.tilings, &self.strip, plan.sums);
        let (staged, lanes) = (scratch.cast::<f32>(), strip.lanes);
        let [rows_of_points, interleaved, groups] = [
            Loop {
                count: strip.rows(),
                from: inner.points() * matrices.point,
                to: strip.row,
            },
            Loop {
                count: inner.spread,
                from: lanes,
                to: strip.channels,
            },
            Loop {
                count: run.groups,
                from: inner.spread * lanes,
                to: inner.group_outputs() * strip.channels,
            },
        ];
        let line = Loop {
            count: inner.outputs,
            from: matrices.point,
            to: inner.spread * strip.channels,
        };
        let [z, y, x] = run.origin;
        let pixels = (run.groups * inner.group_outputs()).min(inner.window.output - x);
        for channel in channels.clone().step_by(strip.channels) {
            let width = strip.channels.min(channels.end - channel);
            let vectors = Loop::vectors(width, lanes, [matrices.vector, lanes]);
            // SAFETY: the strip has room for the longest run, and only real outputs are stored.
            unsafe {
                (strip.transforms[2].output)(&Pass {
                    from: sums.add((channel - channels.start) / lanes * matrices.vector),
                    to: staged,
                    line,
                    loops: [rows_of_points, interleaved, groups, vectors],
                });
                let (across, floats) = ([outer.outputs, middle.points()], pixels * strip.channels);
                strip.across_rows(staged, 0, strip.transforms[0].output, across, floats);
                for plane in 0..outer.real_outputs(z) {
                    let corner = [run.sample, group, channel, z + plane * outer.spread, y, x];
                    let values = staged.add(plane * middle.points() * strip.row);
                    let finisher = staged.add(strip.rows() * strip.row).cast();
                    self.finish_plane(
                        middle,
                        values,
                        corner,
                        [pixels, width],
                        &buffers.operands[OUTPUT..],
                        finisher,
                    );
                }
            }
        }
    }

    /// Transforms one plane of the strip along its rows, and stores it from `corner` on.
    unsafe fn finish_plane(
        &self,
        middle: &Tiling,
        values: *mut f32,
        mut corner: [usize; 6],
        [pixels, channels]: [usize; 2],
        results: &[*mut u8],
        scratch: *mut u8,
    ) {
        let (strip, real) = (&self.strip, middle.real_outputs(corner[FIELD + 1]));
        // The last of several interleaved tiles may lie wholly outside the output.
        if real == 0 {
            return;
        }
        // SAFETY: the caller vouches for the plane, and for these outputs.
        unsafe {
            let (mut sums, mut sums_row) = (values, strip.row);
            if let Some([row, pixel]) = self.in_place {
                let block = self.finisher.at(results, &corner);
                (sums, sums_row) = (block.output().at.cast(), row);
                let along = Loop {
                    count: pixels,
                    from: strip.channels,
                    to: pixel,
                };
                let vectors = Loop::vectors(channels, strip.lanes, [strip.lanes; 2]);
                let line = Loop {
                    count: middle.outputs,
                    from: strip.row,
                    to: row,
                };
                let pass = Pass {
                    from: values,
                    to: sums,
                    line,
                    loops: [Loop::ONCE, Loop::ONCE, along, vectors],
                };
                (strip.transforms[1].deliver)(&Delivery {
                    pass,
                    real,
                    channels,
                    finish: block.finish(),
                });
                if !self.finisher.has_formula() {
                    return;
                }
            } else {
                let floats = pixels * strip.channels;
                strip.across_rows(
                    values,
                    1,
                    strip.transforms[1].output,
                    [middle.outputs, 1],
                    floats,
                );
            }
            for row in 0..real {
                let block = self.finisher.at(results, &corner);
                block.complete(sums.add(row * sums_row), pixels, channels, scratch);
                corner[FIELD + 1] += middle.spread;
            }
        }
    }
}
