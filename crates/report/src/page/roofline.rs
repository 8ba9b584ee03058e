//! Each measured step under the roof that the machine's two limits make.

use std::fmt::{self, Write};

use super::svg::Plot;
use super::{HALF_CHART, Palette, describe, legend};
use crate::{Host, Profile, Step, units};

/// The powers of ten of operations per byte, from left to right.
const INTENSITIES: [i32; 2] = [-2, 3];
/// The powers of ten that the chart reaches below and above the arithmetic limit.
const BELOW_PEAK: f64 = 3.0;
const ABOVE_PEAK: f64 = 0.7;
/// Only the slowest steps are drawn.
const MOST_POINTS: usize = 400;

pub(super) fn draw(
    out: &mut String,
    profile: &Profile,
    host: &Host,
    palette: &Palette,
) -> fmt::Result {
    let is_placed = |step: &Step| step.seconds > 0.0 && step.flops > 0 && step.bytes > 0;
    let mut steps: Vec<_> = profile
        .steps()
        .enumerate()
        .filter(|step| is_placed(step.1))
        .collect();
    steps.sort_by(|a, b| b.1.seconds.total_cmp(&a.1.seconds));
    steps.truncate(MOST_POINTS);
    let mut kinds: Vec<_> = steps.iter().map(|(_, step)| &*step.kind).collect();
    kinds.sort_unstable();
    kinds.dedup();
    legend(
        out,
        kinds.into_iter().map(|kind| (kind, palette.class(kind))),
    )?;

    let ([width, height], [left, right]) = (HALF_CHART, INTENSITIES.map(f64::from));
    let top = host.peak_flops.log10() + ABOVE_PEAK;
    let x = |intensity: f64| ((intensity.log10() - left) / (right - left)).clamp(0.0, 1.0) * width;
    let y = |rate: f64| ((top - rate.log10()) / (ABOVE_PEAK + BELOW_PEAK)).clamp(0.0, 1.0) * height;
    let mut plot = Plot::open(out, "Speed against operations per byte", HALF_CHART)?;
    for intensity in (INTENSITIES[0]..=INTENSITIES[1]).map(|power| 10f64.powi(power)) {
        let unit = if intensity == 1.0 { " FLOP/B" } else { "" };
        plot.x_tick(x(intensity), &format!("{intensity}{unit}"))?;
    }
    for power in (top - ABOVE_PEAK - BELOW_PEAK).ceil() as i32..=top.floor() as i32 {
        plot.y_tick(y(10f64.powi(power)), &units::flop_rate(10f64.powi(power)))?;
    }
    let (roof, least) = (y(host.peak_flops), 10f64.powf(left));
    let ridge = [x(host.peak_flops / host.memory_bandwidth), roof];
    plot.line("limit", [0.0, y(least * host.memory_bandwidth)], ridge)?;
    plot.line("limit", ridge, [width, roof])?;

    let seconds = profile.seconds();
    for (index, step) in steps {
        let rate = step.flops as f64 * step.executions as f64 / step.seconds;
        let (cx, cy) = (x(step.flops as f64 / step.bytes as f64), y(rate));
        let (radius, colour) = (
            2.5 + 12.0 * (step.seconds / seconds).sqrt(),
            palette.class(&step.kind),
        );
        let tip = format!("{}: {}", describe(step), units::flop_rate(rate));
        plot.mark(&tip, Some(index), |plot| {
            write!(
                plot.out,
                r#"<circle class="{colour}" cx="{cx:.1}" cy="{cy:.1}" r="{radius:.1}"/>"#
            )
        })?;
    }
    plot.close()
}
