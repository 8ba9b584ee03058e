//! The page's charts, as inline SVG. A chart's size is bounded, whatever it is given.

use std::fmt::{self, Write};

use html_escape::encode_safe as text;

use crate::timeline::{PHASES, Span};
use crate::units;

const WIDTH: f64 = 1040.0;
/// The room for labels on the left, and the width of the plot.
const LEFT: f64 = 104.0;
const PLOT: f64 = WIDTH - LEFT;
const LANE_HEIGHT: f64 = 24.0;
const COLUMNS_HEIGHT: f64 = 130.0;
const AXIS_HEIGHT: f64 = 20.0;
const TICKS: usize = 4;
const MOST_COLUMNS: usize = 368;
/// The colours of the style sheet; the last is grey.
const COLOURS: usize = 5;

fn open(out: &mut String, label: &str, height: f64) -> fmt::Result {
    write!(
        out,
        r#"<svg viewBox="0 0 {WIDTH} {}" role="img" aria-label="{label}">"#,
        height + AXIS_HEIGHT
    )
}

fn label(out: &mut String, x: f64, y: f64, anchor: &str, words: &str) -> fmt::Result {
    write!(
        out,
        r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{}</text>"#,
        text(words)
    )
}

/// Labels the horizontal axis, given the words for each fraction of its length, and ends the chart.
fn close(out: &mut String, height: f64, words: impl Fn(f64) -> String) -> fmt::Result {
    for tick in 0..=TICKS {
        let anchor = if tick == 0 {
            "start"
        } else if tick == TICKS {
            "end"
        } else {
            "middle"
        };
        let fraction = tick as f64 / TICKS as f64;
        label(
            out,
            LEFT + fraction * PLOT,
            height + 15.0,
            anchor,
            &words(fraction),
        )?;
    }
    writeln!(out, "</svg>")
}

/// One lane for each phase or kind of step, along the program's time.
pub(super) fn timeline(out: &mut String, spans: &[Span], seconds: f64) -> fmt::Result {
    let mut lanes: Vec<_> = spans.iter().map(|span| span.lane).collect();
    lanes.sort_by_key(|lane| {
        (
            std::cmp::Reverse(PHASES.iter().position(|phase| phase == lane)),
            *lane,
        )
    });
    lanes.dedup();
    let height = lanes.len() as f64 * LANE_HEIGHT;
    open(out, "Timeline", height)?;
    for (index, &lane) in lanes.iter().enumerate() {
        let (top, bottom) = (
            index as f64 * LANE_HEIGHT + 3.0,
            (index + 1) as f64 * LANE_HEIGHT,
        );
        let colour = if lane == PHASES[0] {
            COLOURS - 1
        } else {
            index % (COLOURS - 1)
        };
        label(out, LEFT - 8.0, bottom - 7.0, "end", lane)?;
        write!(
            out,
            r#"<line x1="{LEFT}" x2="{WIDTH}" y1="{bottom}" y2="{bottom}"/>"#
        )?;
        let mut drawn = 0.0;
        for span in spans.iter().filter(|span| span.lane == lane) {
            let (x, width) = (
                LEFT + span.start / seconds * PLOT,
                span.seconds / seconds * PLOT,
            );
            if x + width <= drawn {
                continue;
            }
            // A sliver stands for all the spans under it, and a wide span leaves a gap to the next.
            let width = if width > 4.0 {
                width - 1.0
            } else {
                width.max(1.0)
            };
            drawn = x + width;
            let title = format!(
                "{} ({}): {} of {lane}",
                span.step.name,
                span.step.kind,
                units::time(span.seconds)
            );
            let place = format!(
                r#"x="{x:.1}" y="{top}" width="{width:.1}" height="{}""#,
                LANE_HEIGHT - 6.0
            );
            write!(
                out,
                r#"<g><title>{}</title><rect class="c{colour}" {place}/></g>"#,
                text(&title)
            )?;
        }
    }
    close(out, height, |fraction| units::time(fraction * seconds))
}

/// Stacked columns of bytes. Where there are too many, the tallest of each few stands for them.
pub(super) struct Columns<'a, const PARTS: usize> {
    /// What one column is: a tile or a step.
    pub unit: &'a str,
    pub bytes: &'a [[u64; PARTS]],
    pub colours: [usize; PARTS],
    pub capacity: Option<u64>,
    pub describe: &'a dyn Fn(usize) -> String,
}

impl<const PARTS: usize> Columns<'_, PARTS> {
    pub fn draw(&self, out: &mut String) -> fmt::Result {
        let total = |index: &usize| self.bytes[*index].into_iter().fold(0, u64::saturating_add);
        let count = self.bytes.len();
        let top = (0..count)
            .map(|index| total(&index))
            .chain(self.capacity)
            .max()
            .unwrap_or(0)
            .max(1) as f64;
        let y = |bytes: f64| COLUMNS_HEIGHT - bytes / top * (COLUMNS_HEIGHT - 16.0);
        open(out, &format!("Memory by {}", self.unit), COLUMNS_HEIGHT)?;
        for bytes in (0..=TICKS).map(|tick| top * tick as f64 / TICKS as f64) {
            write!(
                out,
                r#"<line x1="{LEFT}" x2="{WIDTH}" y1="{0:.1}" y2="{0:.1}"/>"#,
                y(bytes)
            )?;
            label(
                out,
                LEFT - 8.0,
                y(bytes) + 4.0,
                "end",
                &units::bytes(bytes as u64),
            )?;
        }
        let columns = count.min(MOST_COLUMNS);
        let pitch = PLOT / columns as f64;
        let width = if pitch > 8.0 {
            pitch - 2.0
        } else {
            pitch + 0.1
        };
        for column in 0..columns {
            let Some(index) = (column * count / columns..(column + 1) * count / columns)
                .rev()
                .max_by_key(total)
            else {
                continue;
            };
            let title = format!(
                "{}: {}",
                (self.describe)(index),
                units::bytes(total(&index))
            );
            write!(out, "<g><title>{}</title>", text(&title))?;
            let (x, mut below) = (LEFT + column as f64 * pitch, 0.0);
            for (bytes, colour) in self.bytes[index]
                .into_iter()
                .zip(self.colours)
                .filter(|part| part.0 > 0)
            {
                let above = below + bytes as f64;
                write!(
                    out,
                    r#"<rect class="c{colour}" x="{x:.1}" y="{:.1}" width="{width:.1}" height="{:.1}"/>"#,
                    y(above),
                    y(below) - y(above)
                )?;
                below = above;
            }
            write!(out, "</g>")?;
        }
        if let Some(capacity) = self.capacity {
            let level = y(capacity as f64);
            write!(
                out,
                r#"<line class="limit" x1="{LEFT}" x2="{WIDTH}" y1="{level:.1}" y2="{level:.1}"/>"#
            )?;
            write!(
                out,
                r#"<text class="limit" x="{WIDTH}" y="11" text-anchor="end">a tile has {}</text>"#,
                units::bytes(capacity)
            )?;
        }
        let at = |fraction: f64| ((fraction * count as f64) as usize).min(count.saturating_sub(1));
        close(out, COLUMNS_HEIGHT, |fraction| {
            format!("{} {}", self.unit, at(fraction))
        })
    }
}
