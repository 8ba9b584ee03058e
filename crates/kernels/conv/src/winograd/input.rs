//! From the input to its value at each point.

use tremula_kernel::{Buffers, Machine};

use super::{
    Run, Winograd,
    outliers::Outliers,
    scheme::Scheme,
    strip::Strip,
    transform::{Loop, Pass},
};
use crate::{
    index::{Carver, PerAxis},
    problem::{CHANNEL, Convolution, FIELD, INPUT},
    stage::{Axis, Clip, Stager},
};

pub struct InputStage {
    pub strip: Strip,
    stager: Stager,
    outliers: Outliers,
    /// The first taps of each fold of the two outer dimensions.
    outer_folds: Vec<[usize; 2]>,
    /// The innermost dimension's folds: the number of each, its first tap, and how many from it
    /// are neighbours in the strip and so fill vectors together.
    inner_folds: Vec<[usize; 3]>,
    peaks: usize,
    scratch_bytes: usize,
}

impl InputStage {
    pub fn new(conv: &Convolution, scheme: &Scheme, groups: usize, machine: &Machine) -> Self {
        let ([outer, middle, inner], strides) = (&scheme.tilings, &conv.input.strides);
        let pixels = |groups| inner.extent(groups);
        let strip = Strip::new(
            scheme,
            [groups, conv.in_channels],
            strides[CHANNEL] == 1,
            pixels,
            machine,
        );
        let plane = middle.points() * strip.row;
        let axes = [
            (conv.batch, 1, outer.points() * plane),
            (conv.groups, 1, outer.points() * plane),
            (conv.in_channels, 1, 1),
            (outer.window.input, outer.spacing(), plane),
            (middle.window.input, middle.spacing(), strip.row),
            (inner.window.input, 1, strip.channels),
        ];
        let axes: PerAxis<_> = axes
            .iter()
            .zip(strides)
            .map(|(&(size, step, to), &from)| Axis {
                size,
                from,
                step,
                to,
            })
            .collect();

        let outer_folds: Vec<_> = outer
            .folds()
            .flat_map(|first| middle.folds().map(move |second| [first, second]))
            .collect();
        let mut inner_folds: Vec<[usize; 3]> = Vec::new();
        let dense = strip.channels == conv.in_channels && inner.window.dilation == 1;
        for (fold, tap) in inner.folds().enumerate() {
            match inner_folds.last_mut() {
                Some([_, first, count]) if dense && *first + *count == tap => *count += 1,
                _ => inner_folds.push([fold, tap, 1]),
            }
        }
        let outliers = Outliers::new(
            scheme,
            &outer_folds,
            pixels(strip.longest_run),
            machine.level,
        );
        let mut carver = Carver::default();
        carver.take::<f32>(strip.rows() * strip.row);
        Self {
            peaks: carver.take::<f32>(outliers.floats()),
            scratch_bytes: carver.bytes,
            stager: Stager::new(
                axes,
                &[0, 1, FIELD, FIELD + 1, FIELD + 2, CHANNEL],
                machine.level,
            ),
            strip,
            outliers,
            outer_folds,
            inner_folds,
        }
    }

    pub fn scratch_bytes(&self) -> usize {
        self.scratch_bytes
    }

    /// Transforms a run into `rows` of the point matrices, and marks its groups that hold an
    /// outlier.
    ///
    /// # Safety
    /// As for [`Kernel::run`](tremula_kernel::Kernel::run), and the rows and marks can be written.
    pub unsafe fn run(
        &self,
        plan: &Winograd,
        group: usize,
        run: &Run,
        (rows, marks): (*mut f32, *mut bool),
        buffers: &Buffers,
        scratch: *mut u8,
    ) {
        let ([outer, middle, inner], strip, matrices) =
            (&plan.scheme.tilings, &self.strip, plan.transformed);
        let (all_channels, pixels) = (plan.conv.in_channels, inner.extent(run.groups));
        let (staged, peaks) = (
            scratch.cast::<f32>(),
            scratch.wrapping_add(self.peaks).cast::<f32>(),
        );
        let pixel = inner.window.stride * strip.channels;
        let loops = [
            Loop {
                count: strip.rows(),
                from: strip.row,
                to: inner.points() * matrices.point,
            },
            Loop {
                count: inner.spread,
                from: pixel,
                to: matrices.row,
            },
            Loop {
                count: run.groups,
                from: inner.group_outputs() * pixel,
                to: inner.spread * matrices.row,
            },
        ];
        let line = Loop {
            count: inner.points(),
            from: inner.spacing() * strip.channels,
            to: matrices.point,
        };
        let mut highest = 0;
        // The last channels go first: their ragged vector spills into the next fold's columns.
        for (turn, channel) in (0..all_channels).step_by(strip.channels).rev().enumerate() {
            let channels = strip.channels.min(all_channels - channel);
            for (outer_fold, taps) in self.outer_folds.iter().enumerate() {
                let spans = [
                    (run.sample as isize, 1),
                    (group as isize, 1),
                    (channel as isize, channels),
                    (outer.position(run.origin[0], taps[0]), outer.points()),
                    (middle.position(run.origin[1], taps[1]), middle.points()),
                    (inner.position(run.origin[2], 0), pixels),
                ];
                // SAFETY: the strip and the peaks have room for the longest run, and the matrices'
                // rows for every fold and a spilled vector.
                unsafe {
                    self.stager.run(
                        plan.conv.source(INPUT, buffers),
                        &spans,
                        staged,
                        &mut Clip::new(),
                    );
                    highest = highest.max(self.outliers.note(
                        strip,
                        staged,
                        [pixels, channels],
                        outer_fold,
                        turn == 0,
                        peaks,
                    ));
                    let width = pixels * strip.channels;
                    strip.across_rows(
                        staged,
                        0,
                        strip.transforms[0].input,
                        [outer.points(), middle.points()],
                        width,
                    );
                    strip.across_rows(
                        staged,
                        1,
                        strip.transforms[1].input,
                        [middle.points(), outer.points()],
                        width,
                    );
                    for &[fold, tap, count] in &self.inner_folds {
                        (strip.transforms[2].input)(&Pass {
                            from: staged.add(tap * inner.window.dilation * strip.channels),
                            to: rows.add(
                                (outer_fold * inner.fold_count() + fold) * all_channels + channel,
                            ),
                            line,
                            loops,
                            width: count * channels,
                        });
                    }
                }
            }
        }
        // SAFETY: every peak of the run has been noted, and there is a mark for each group.
        unsafe { self.outliers.mark(run, highest, peaks, marks) };
    }
}
