//! The rows of pixels that a run of tiles passes through, on its way in or out.

use tremula_kernel::Machine;

use super::{
    scheme::Scheme,
    transform::{Loop, Pass, Transforms},
};

use crate::index::odd_lines;

/// A box of `[outer points, middle points, pixels, channels]`, sized for the first-level cache.
pub struct Strip {
    /// Groups of tiles that it holds.
    pub longest_run: usize,
    /// Channels that it holds, which is also the stride of its pixels.
    pub channels: usize,
    /// Floats between rows.
    pub row: usize,
    pub transforms: [Transforms; 3],
    pub lanes: usize,
    points: [usize; 2],
}

impl Strip {
    /// Takes as much as fits of the operand's adjacent axis, and the least useful of the other.
    /// `pixels` gives the length of a row for so many groups.
    pub fn new(
        scheme: &Scheme,
        [groups, channels]: [usize; 2],
        channels_adjacent: bool,
        pixels: impl Fn(usize) -> usize,
        machine: &Machine,
    ) -> Self {
        let (points, lanes) = (scheme.tilings.map(|it| it.points()), machine.level.lanes());
        let room = machine.l1 * 5 / 8 / size_of::<f32>() / (points[0] * points[1]);
        let groups = groups.min(scheme.tilings[2].groups());
        let (line, fewest_groups) = (16, if channels_adjacent { 3 } else { 8 }.min(groups));
        let least = if channels_adjacent {
            fewest_groups
        } else {
            groups
        };
        let most = (room / pixels(least) / line).max(1) * line;
        let channels = match channels.div_ceil(channels.div_ceil(most)) {
            few if few == channels && few < lanes => few,
            even => even.next_multiple_of(if channels <= most { lanes } else { line }),
        };
        let fits = |&groups: &usize| pixels(groups) * channels <= room;
        let spread_out = pixels(fewest_groups) * channels > 8 * room;
        let longest_run =
            (1..=groups)
                .rfind(fits)
                .unwrap_or(1)
                .max(if spread_out { 1 } else { fewest_groups });
        Self {
            longest_run,
            channels,
            row: odd_lines(pixels(longest_run) * channels + lanes),
            transforms: points.map(|points| Transforms::new(machine.level, points)),
            lanes,
            points: [points[0], points[1]],
        }
    }

    pub fn rows(&self) -> usize {
        self.points[0] * self.points[1]
    }

    /// Transforms the first `width` floats of each row in place, along the outer (0) or the middle
    /// (1) dimension, giving `results` values. The other dimension has `others` values.
    ///
    /// # Safety
    /// `strip` is such a box, and `transform` is one of its own for that dimension.
    pub unsafe fn across_rows(
        &self,
        strip: *mut f32,
        dim: usize,
        transform: unsafe fn(&Pass),
        [results, others]: [usize; 2],
        width: usize,
    ) {
        let strides = [self.points[1] * self.row, self.row];
        let along = |count: usize, stride: usize| Loop {
            count,
            from: stride,
            to: stride,
        };
        let vectors = Loop::vectors(width, self.lanes, [self.lanes; 2]);
        let loops = [
            Loop::ONCE,
            Loop::ONCE,
            along(others, strides[1 - dim]),
            vectors,
        ];
        if self.points[dim] > 1 {
            // SAFETY: the lines are the box's own.
            unsafe {
                transform(&Pass {
                    from: strip,
                    to: strip,
                    line: along(results, strides[dim]),
                    loops,
                })
            };
        }
    }
}
