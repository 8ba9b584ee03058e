//! From the sums at each point to the output.

use std::ops::Range;

use tremula_kernel::{Buffers, Machine};
use tremula_matmul::{Blocks, Finisher, Sums};

use super::{
    Run, Winograd,
    scheme::Scheme,
    strip::Strip,
    transform::{Loop, Pass},
};
use crate::problem::{CHANNEL, Convolution, FIELD, OUTPUT};

pub struct OutputStage {
    pub strip: Strip,
    finisher: Finisher,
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
        let blocks = Blocks {
            sums: Sums::Raw,
            axes: [FIELD + 2, CHANNEL],
            most: [pixels(strip.longest_run), strip.channels],
            stride: strip.channels as isize,
        };
        Self {
            strip,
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
        let (staged, pixels) = (scratch.cast::<f32>(), run.groups * inner.group_outputs());
        let loops = [
            Loop {
                count: strip.rows(),
                from: inner.points() * matrices.point,
                to: strip.row,
            },
            Loop {
                count: inner.spread,
                from: matrices.row,
                to: strip.channels,
            },
            Loop {
                count: run.groups,
                from: inner.spread * matrices.row,
                to: inner.group_outputs() * strip.channels,
            },
        ];
        let line = Loop {
            count: inner.outputs,
            from: matrices.point,
            to: inner.spread * strip.channels,
        };
        let real_pixels = pixels.min(inner.window.output - run.origin[2]);
        for channel in channels.clone().step_by(strip.channels) {
            let width = strip.channels.min(channels.end - channel);
            // SAFETY: the strip has room for the longest run, and only real outputs are stored.
            unsafe {
                let from = sums.add(channel - channels.start);
                (strip.transforms[2].output)(&Pass {
                    from,
                    to: staged,
                    line,
                    loops,
                    width,
                });
                let floats = real_pixels * strip.channels;
                strip.across_rows(
                    staged,
                    1,
                    strip.transforms[1].output,
                    [middle.outputs, outer.points()],
                    floats,
                );
                strip.across_rows(
                    staged,
                    0,
                    strip.transforms[0].output,
                    [outer.outputs, middle.outputs],
                    floats,
                );
                let finisher = staged.add(strip.rows() * strip.row).cast();
                for plane in 0..outer.real_outputs(run.origin[0]) {
                    for row in 0..middle.real_outputs(run.origin[1]) {
                        let [z, y, x] = run.origin;
                        let index = [
                            run.sample,
                            group,
                            channel,
                            z + plane * outer.spread,
                            y + row * middle.spread,
                            x,
                        ];
                        let values = staged.add((plane * middle.points() + row) * strip.row);
                        let block = self.finisher.at(&buffers.operands[OUTPUT..], &index);
                        block.complete(values, real_pixels, width, finisher);
                    }
                }
            }
        }
    }
}
