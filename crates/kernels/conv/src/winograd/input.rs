//! From the input to its value at each point.

use tremula_kernel::{Buffers, Machine};

use super::{
    Run, Winograd,
    outliers::{Outliers, Survey},
    products::PointMatrices,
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
    /// The innermost dimension's folds that are neighbours in the strip, and so fill vectors
    /// together: the first's tap, how many they are, and where they start among a tile's vectors.
    inner_folds: Vec<[usize; 3]>,
    /// A tile's vectors for each outer fold.
    fold_vectors: usize,
    pub matrices: PointMatrices,
    /// Where each step of a point's sum lies in its matrix.
    pub steps: Vec<u32>,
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
        for tap in inner.folds() {
            match inner_folds.last_mut() {
                Some([first, count, _]) if dense && *first + *count == tap => *count += 1,
                _ => inner_folds.push([tap, 1, 0]),
            }
        }
        let (lanes, mut fold_vectors) = (strip.lanes, 0);
        for [_, count, start] in &mut inner_folds {
            *start = fold_vectors;
            fold_vectors += (*count * conv.in_channels).div_ceil(lanes);
        }
        let matrices = PointMatrices::new(
            groups * inner.spread,
            outer_folds.len() * fold_vectors,
            machine.level,
        );
        let mut steps = Vec::with_capacity(scheme.depth);
        for outer_fold in 0..outer_folds.len() {
            for &[_, count, start] in &inner_folds {
                let place = |at: usize| {
                    (outer_fold * fold_vectors + start + at / lanes) * matrices.vector + at % lanes
                };
                steps.extend((0..count * conv.in_channels).map(|at| place(at) as u32));
            }
        }
        let outliers = Outliers::new(scheme, &outer_folds, &strip, machine.level);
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
            fold_vectors,
            matrices,
            steps,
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
        let mut survey = Survey::default();
        // SAFETY: the contract is passed on, and a pass that ends has noted all that its survey needs.
        unsafe {
            while !self.transform(plan, (group, run), rows, &mut survey, buffers, scratch) {}
            self.outliers
                .mark(run, survey, scratch.add(self.peaks).cast(), marks);
        }
    }

    /// Transforms a run and notes its peaks. At the first sign of a marker it gives up and returns
    /// false, since more has to be noted from the start.
    unsafe fn transform(
        &self,
        plan: &Winograd,
        (group, run): (usize, &Run),
        rows: *mut f32,
        survey: &mut Survey,
        buffers: &Buffers,
        scratch: *mut u8,
    ) -> bool {
        let ([outer, middle, inner], strip, matrices) =
            (&plan.scheme.tilings, &self.strip, self.matrices);
        let (all_channels, pixels) = (plan.conv.in_channels, inner.extent(run.groups));
        let (staged, peaks) = (
            scratch.cast::<f32>(),
            scratch.wrapping_add(self.peaks).cast::<f32>(),
        );
        let pixel = inner.window.stride * strip.channels;
        let lanes = strip.lanes;
        let [rows_of_points, interleaved, groups] = [
            Loop {
                count: strip.rows(),
                from: strip.row,
                to: inner.points() * matrices.point,
            },
            Loop {
                count: inner.spread,
                from: pixel,
                to: lanes,
            },
            Loop {
                count: run.groups,
                from: inner.group_outputs() * pixel,
                to: inner.spread * lanes,
            },
        ];
        let line = Loop {
            count: inner.points(),
            from: inner.spacing() * strip.channels,
            to: matrices.point,
        };
        let is_thorough = survey.may_hold_marker();
        for channel in (0..all_channels).step_by(strip.channels) {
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
                // SAFETY: the strip and the peaks have room for the longest run, and the matrices
                // for every fold.
                unsafe {
                    self.stager.run(
                        plan.conv.source(INPUT, buffers),
                        &spans,
                        staged,
                        &mut Clip::new(),
                    );
                    let most = plan.weights.importances(buffers, group, 0).add(channel);
                    self.outliers.note(
                        strip,
                        [staged, most, most.add(all_channels)],
                        [pixels, channels],
                        (outer_fold, channel == 0),
                        survey,
                        peaks,
                    );
                    if survey.may_hold_marker() != is_thorough {
                        return false;
                    }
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
                    for &[tap, count, start] in &self.inner_folds {
                        let first = outer_fold * self.fold_vectors + start + channel / lanes;
                        let vectors =
                            Loop::vectors(count * channels, lanes, [lanes, matrices.vector]);
                        (strip.transforms[2].input)(&Pass {
                            from: staged.add(tap * inner.window.dilation * strip.channels),
                            to: rows.add(first * matrices.vector),
                            line,
                            loops: [rows_of_points, interleaved, groups, vectors],
                        });
                    }
                }
            }
        }
        true
    }
}
