//! Finds the tiles whose transform would carry a NaN, an infinity or a huge value into outputs
//! whose windows do not hold it.
//!
//! A tile's error is in proportion to its largest input. It is accepted when every output's own
//! window holds something nearly as large. Magnitudes are compared as integers, where a NaN is
//! the largest of all.

use tremula_kernel::{Level, for_level, opaque, prelude::*};

use super::{Run, scheme::Scheme, strip::Strip, tiling::Tiling};

/// A window may be this many binades below its tile.
const BINADES: i32 = 6;
/// From here up, a transform might overflow.
const TOO_LARGE: i32 = 1e30f32.to_bits() as i32;

type NoteFn = unsafe fn(&Outliers, &Strip, [*const f32; 2], [usize; 2], bool, *mut f32) -> i32;
type MarkFn = unsafe fn(&Outliers, &Run, i32, *const f32, *mut bool);

/// Works on *peaks*: for each outer fold, row and pixel of a run, a vector whose largest lane is
/// the largest magnitude among the pixel's channels, each times its importance.
pub struct Outliers {
    tilings: [Tiling; 3],
    lanes: usize,
    /// Rows of all the folds, and floats between them.
    rows: usize,
    row: usize,
    /// Where each tap's peak lies from its output's. The middle one, which nearly always settles
    /// the matter, comes first.
    window: Vec<usize>,
    note: NoteFn,
    mark: MarkFn,
}

impl Outliers {
    pub fn new(scheme: &Scheme, outer_folds: &[[usize; 2]], pixels: usize, level: Level) -> Self {
        let ([outer, middle, inner], lanes) = (&scheme.tilings, level.lanes());
        let (rows, row) = (outer.points() * middle.points(), pixels * lanes);
        let off_centre = |tiling: &Tiling, tap: usize| tap.abs_diff(tiling.window.kernel / 2);
        let taps = |tiling: Tiling, first: usize| {
            let taps = (first..tiling.window.kernel)
                .step_by(tiling.tap_step)
                .take(tiling.taps);
            taps.map(move |tap| off_centre(&tiling, tap)).enumerate()
        };
        let mut window = Vec::new();
        for (fold, firsts) in outer_folds.iter().enumerate() {
            for (plane, far) in taps(*outer, firsts[0]) {
                for (line, further) in taps(*middle, firsts[1]) {
                    let start = (fold * rows + plane * middle.points() + line) * row;
                    let place = |tap| {
                        (
                            far + further + off_centre(inner, tap),
                            start + tap * inner.window.dilation * lanes,
                        )
                    };
                    window.extend((0..inner.window.kernel).map(place));
                }
            }
        }
        window.sort_unstable();
        let (note, mark) = for_level!(level, S => (note::<S> as NoteFn, mark::<S> as MarkFn));
        let window = window.into_iter().map(|(_, offset)| offset).collect();
        Self {
            tilings: scheme.tilings,
            lanes,
            rows: outer_folds.len() * rows,
            row,
            window,
            note,
            mark,
        }
    }

    /// The size of the peaks.
    pub fn floats(&self) -> usize {
        self.rows * self.row
    }

    /// Raises a fold's peaks to a staged strip's, or sets them when it is the `first`, and returns
    /// the highest.
    ///
    /// # Safety
    /// The strip holds so many pixels and channels, their importances fill whole vectors, and
    /// `peaks` has [`Self::floats`].
    pub unsafe fn note(
        &self,
        strip: &Strip,
        staged: [*const f32; 2],
        size: [usize; 2],
        fold: usize,
        first: bool,
        peaks: *mut f32,
    ) -> i32 {
        // SAFETY: the fold's rows are among the peaks.
        unsafe {
            (self.note)(
                self,
                strip,
                staged,
                size,
                first,
                peaks.add(fold * strip.rows() * self.row),
            )
        }
    }

    /// Marks each group of a run that is not accepted. `highest` is the largest peak.
    ///
    /// # Safety
    /// All the run's peaks have been noted, and there is a mark for each group.
    pub unsafe fn mark(&self, run: &Run, highest: i32, peaks: *const f32, marks: *mut bool) {
        // SAFETY: the contracts are the same.
        unsafe { (self.mark)(self, run, highest, peaks, marks) }
    }
}

#[inline(always)]
unsafe fn load_bits<S: Isa>(simd: S, from: *const f32) -> S::i32s {
    // SAFETY: the caller vouches for a vector.
    unsafe { simd.load(from) }.to_bits().cast_signed()
}

#[inline(always)]
unsafe fn weighted<S: Isa>(simd: S, values: *const f32, importances: *const f32) -> S::i32s {
    // SAFETY: the caller vouches for a vector of each.
    unsafe { simd.load(values) * simd.load(importances) }
        .to_bits()
        .cast_signed()
}

unsafe fn note<S: Isa>(
    outliers: &Outliers,
    strip: &Strip,
    [staged, importances]: [*const f32; 2],
    [pixels, channels]: [usize; 2],
    first: bool,
    peaks: *mut f32,
) -> i32 {
    let (rows, row, pitch, peaks_row) = (strip.rows(), strip.row, strip.channels, outliers.row);
    // SAFETY: the caller vouches for the strip, whose rows have a vector to spare, and the peaks.
    unsafe {
        S::enter(
            #[inline(always)]
            move |simd| {
                let last = (channels - 1) / S::LANES * S::LANES;
                let ragged =
                    S::i32s::from_fn(
                        simd,
                        |lane| if last + lane < channels { i32::MAX } else { 0 },
                    );
                let mut highest = S::i32s::splat(simd, 0);
                for line in 0..rows {
                    for pixel in 0..pixels {
                        let (from, to) = (
                            staged.add(line * row + pixel * pitch),
                            peaks.add(line * peaks_row + pixel * S::LANES),
                        );
                        let mut peak =
                            weighted(simd, from.add(last), importances.add(last)) & ragged;
                        let mut lane = 0;
                        while lane < last {
                            peak = peak.max(
                                weighted(simd, from.add(lane), importances.add(lane)) & i32::MAX,
                            );
                            lane = opaque(lane as isize) as usize + S::LANES;
                        }
                        highest = highest.max(peak);
                        if !first {
                            peak = peak.max(load_bits(simd, to));
                        }
                        simd.store(to, S::f32s::from_bits(peak.cast_unsigned()));
                    }
                }
                highest.reduce_max()
            },
        )
    }
}

unsafe fn mark<S: Isa>(
    outliers: &Outliers,
    run: &Run,
    highest: i32,
    peaks: *const f32,
    marks: *mut bool,
) {
    let inner = &outliers.tilings[2];
    // SAFETY: the caller vouches for the peaks of each group, and for its mark.
    unsafe {
        S::enter(
            #[inline(always)]
            move |simd| {
                for group in 0..run.groups {
                    let first = group * inner.group_outputs();
                    let outputs = inner
                        .group_outputs()
                        .min(inner.window.output - run.origin[2] - first);
                    let peaks = peaks.add(first * inner.window.stride * S::LANES);
                    // The run's peak is known already. Only the group's own may decide against it,
                    // so that the verdict does not depend on how groups are cut into runs.
                    let accepted = accepts(simd, outliers, run, outputs, highest, peaks) || {
                        let mut own = S::i32s::splat(simd, 0);
                        for row in 0..outliers.rows {
                            for pixel in 0..inner.extent(1) {
                                own = own.max(load_bits(
                                    simd,
                                    peaks.add(row * outliers.row + pixel * S::LANES),
                                ));
                            }
                        }
                        accepts(simd, outliers, run, outputs, own.reduce_max(), peaks)
                    };
                    marks.add(group).write(!accepted);
                }
            },
        );
    }
}

/// Whether the window of each output in a group comes near enough to `highest`.
#[inline(always)]
unsafe fn accepts<S: Isa>(
    simd: S,
    outliers: &Outliers,
    run: &Run,
    outputs: usize,
    highest: i32,
    peaks: *const f32,
) -> bool {
    let [outer, middle, inner] = &outliers.tilings;
    let floor = S::i32s::splat(simd, highest - (BINADES << 23));
    for plane in 0..outer.real_outputs(run.origin[0]) {
        for line in 0..middle.real_outputs(run.origin[1]) {
            'outputs: for output in 0..outputs {
                let start = (plane * middle.points() + line) * outliers.row
                    + output * inner.window.stride * outliers.lanes;
                for &tap in &outliers.window {
                    // SAFETY: an output's window lies within the peaks of its group.
                    if unsafe { load_bits(simd, peaks.add(start + tap)) }
                        .simd_gt(floor)
                        .any_true()
                    {
                        continue 'outputs;
                    }
                }
                return false;
            }
        }
    }
    highest < TOO_LARGE
}
