//! Finds the tiles whose transform would carry a NaN, an infinity or a huge value into outputs
//! whose windows do not hold it.
//!
//! A tile's error is in proportion to its largest input. It is accepted when every output's own
//! window holds something nearly as large. Magnitudes are compared as integers, where a NaN is
//! the largest of all.
//!
//! Channels first count with their most importance, so that any of them can vouch for a window. But
//! an output that ignores that channel would still meet a marker's error. So in a tile that may
//! hold a marker, a channel vouches only with its least importance.

use tremula_kernel::{Level, for_level, opaque, prelude::*};

use super::{Run, scheme::Scheme, strip::Strip, tiling::Tiling};

/// A window may be this many binades below its tile.
const BINADES: i32 = 6;
/// From here up, a transform might overflow.
const TOO_LARGE: i32 = 1e30f32.to_bits() as i32;

/// No-data markers, from -999 up, are larger than this, and a network's activations seldom are.
const LEAST_MARKER: i32 = 512f32.to_bits() as i32;

type NoteFn = unsafe fn(&Outliers, &Strip, [*const f32; 2], [usize; 2], bool, *mut f32) -> Survey;
type MarkFn = unsafe fn(&Outliers, &Run, Survey, *const f32, *mut bool);

/// The largest magnitudes in a run so far.
#[derive(Clone, Copy, Default)]
pub struct Survey {
    weighted: i32,
    plain: i32,
}

impl Survey {
    pub fn may_hold_marker(self) -> bool {
        self.plain >= LEAST_MARKER
    }
}

/// The sets of peaks, by the importances that they take. Only a marker needs any but the first.
#[derive(Clone, Copy)]
enum Peaks {
    Most,
    Least,
    Plain,
}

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
    /// The importances of the plain peaks.
    ones: Vec<f32>,
    note: NoteFn,
    mark: MarkFn,
}

impl Outliers {
    pub fn new(scheme: &Scheme, outer_folds: &[[usize; 2]], strip: &Strip, level: Level) -> Self {
        let ([outer, middle, inner], lanes) = (&scheme.tilings, level.lanes());
        let (rows, row) = (strip.rows(), inner.extent(strip.longest_run) * lanes);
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
            ones: vec![1.0; strip.channels + lanes],
            note,
            mark,
        }
    }

    /// The size of all the sets of peaks.
    pub fn floats(&self) -> usize {
        self.start(Peaks::Plain) + self.rows * self.row
    }

    fn start(&self, set: Peaks) -> usize {
        set as usize * self.rows * self.row
    }

    /// Raises a fold's peaks to a staged strip's, or sets them when it is the `first`, and adds the
    /// strip to the survey. It notes every set if the survey had found a possible marker before.
    ///
    /// # Safety
    /// The strip holds so many pixels and channels, their most and least importances fill whole
    /// vectors, and `peaks` has [`Self::floats`].
    pub unsafe fn note(
        &self,
        strip: &Strip,
        [staged, most, least]: [*const f32; 3],
        size: [usize; 2],
        (fold, first): (usize, bool),
        survey: &mut Survey,
        peaks: *mut f32,
    ) {
        // SAFETY: the fold's rows are among the peaks.
        let note = |set: Peaks, importances: *const f32| unsafe {
            let to = peaks.add(self.start(set) + fold * strip.rows() * self.row);
            (self.note)(self, strip, [staged, importances], size, first, to)
        };
        if survey.may_hold_marker() {
            note(Peaks::Least, least);
            note(Peaks::Plain, self.ones.as_ptr());
        }
        let found = note(Peaks::Most, most);
        survey.weighted = survey.weighted.max(found.weighted);
        survey.plain = survey.plain.max(found.plain);
    }

    /// Marks each group of a run that is not accepted.
    ///
    /// # Safety
    /// Every set of peaks that the survey calls for has been noted, and there is a mark for each
    /// group.
    pub unsafe fn mark(&self, run: &Run, survey: Survey, peaks: *const f32, marks: *mut bool) {
        // SAFETY: the contracts are the same.
        unsafe { (self.mark)(self, run, survey, peaks, marks) }
    }
}

#[inline(always)]
unsafe fn load_bits<S: Isa>(simd: S, from: *const f32) -> S::i32s {
    // SAFETY: the caller vouches for a vector.
    unsafe { simd.load(from) }.to_bits().cast_signed()
}

unsafe fn note<S: Isa>(
    outliers: &Outliers,
    strip: &Strip,
    [staged, importances]: [*const f32; 2],
    [pixels, channels]: [usize; 2],
    first: bool,
    peaks: *mut f32,
) -> Survey {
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
                let [mut highest, mut largest] = [S::i32s::splat(simd, 0); 2];
                for line in 0..rows {
                    for pixel in 0..pixels {
                        let (from, to) = (
                            staged.add(line * row + pixel * pitch),
                            peaks.add(line * peaks_row + pixel * S::LANES),
                        );
                        macro_rules! weighted {
                            ($plain:expr, $lane:expr) => {{
                                let plain = S::f32s::from_bits($plain.cast_unsigned());
                                (plain * simd.load(importances.add($lane)))
                                    .to_bits()
                                    .cast_signed()
                            }};
                        }
                        let mut plain = load_bits(simd, from.add(last)) & ragged;
                        let mut peak = weighted!(plain, last) & ragged;
                        let mut lane = 0;
                        while lane < last {
                            let magnitudes = load_bits(simd, from.add(lane)) & i32::MAX;
                            (plain, peak) =
                                (plain.max(magnitudes), peak.max(weighted!(magnitudes, lane)));
                            lane = opaque(lane as isize) as usize + S::LANES;
                        }
                        (highest, largest) = (highest.max(peak), largest.max(plain));
                        if !first {
                            peak = peak.max(load_bits(simd, to));
                        }
                        simd.store(to, S::f32s::from_bits(peak.cast_unsigned()));
                    }
                }
                Survey {
                    weighted: highest.reduce_max(),
                    plain: largest.reduce_max(),
                }
            },
        )
    }
}

unsafe fn mark<S: Isa>(
    outliers: &Outliers,
    run: &Run,
    survey: Survey,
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
                    // The run's peaks are known already. Only the group's own may decide against it,
                    // so that the verdict does not depend on how groups are cut into runs.
                    let is_suspect = survey.may_hold_marker()
                        && group_peak(simd, outliers, peaks.add(outliers.start(Peaks::Plain)))
                            >= LEAST_MARKER;
                    let windows = peaks.add(outliers.start(if is_suspect {
                        Peaks::Least
                    } else {
                        Peaks::Most
                    }));
                    let accepted = accepts(simd, outliers, run, outputs, survey.weighted, windows)
                        || {
                            let own = group_peak(simd, outliers, peaks);
                            accepts(simd, outliers, run, outputs, own, windows)
                        };
                    marks.add(group).write(!accepted);
                }
            },
        );
    }
}

/// The highest of the peaks of the group that starts at `peaks`.
#[inline(always)]
unsafe fn group_peak<S: Isa>(simd: S, outliers: &Outliers, peaks: *const f32) -> i32 {
    let mut highest = S::i32s::splat(simd, 0);
    for row in 0..outliers.rows {
        for pixel in 0..outliers.tilings[2].extent(1) {
            // SAFETY: the caller vouches for the group's peaks.
            highest = highest
                .max(unsafe { load_bits(simd, peaks.add(row * outliers.row + pixel * S::LANES)) });
        }
    }
    highest.reduce_max()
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
