//! What the page's charts share: a plot area with labelled axes, as inline SVG.

use std::fmt::{self, Write};

use html_escape::encode_safe;

/// Room for the labels to the left of a plot, and below it.
const LEFT: f64 = 84.0;
const BELOW: f64 = 22.0;
/// Room for half a label to its right, and above it.
const RIGHT: f64 = 24.0;
const ABOVE: f64 = 8.0;

/// A chart that is being written. Coordinates start at the plot's top left corner.
pub(super) struct Plot<'a> {
    pub out: &'a mut String,
    pub width: f64,
    pub height: f64,
}

impl<'a> Plot<'a> {
    pub fn open(
        out: &'a mut String,
        label: &str,
        [width, height]: [f64; 2],
    ) -> Result<Self, fmt::Error> {
        let (across, down) = (LEFT + width + RIGHT, ABOVE + height + BELOW);
        write!(
            out,
            r#"<svg viewBox="-{LEFT} -{ABOVE} {across} {down}" role="img" "#
        )?;
        write!(out, r#"aria-label="{label}">"#)?;
        Ok(Self { out, width, height })
    }

    pub fn close(self) -> fmt::Result {
        writeln!(self.out, "</svg>")
    }

    pub fn text(&mut self, class: &str, [x, y]: [f64; 2], words: &str) -> fmt::Result {
        let words = encode_safe(words);
        write!(
            self.out,
            r#"<text class="{class}" x="{x:.1}" y="{y:.1}">{words}</text>"#
        )
    }

    pub fn line(&mut self, class: &str, [x1, y1]: [f64; 2], [x2, y2]: [f64; 2]) -> fmt::Result {
        write!(
            self.out,
            r#"<path class="{class}" d="M{x1:.1} {y1:.1}L{x2:.1} {y2:.1}"/>"#
        )
    }

    pub fn rect(
        &mut self,
        class: &str,
        [x, y]: [f64; 2],
        [width, height]: [f64; 2],
    ) -> fmt::Result {
        write!(self.out, r#"<rect class="{class}" x="{x:.1}" y="{y:.1}" "#)?;
        write!(self.out, r#"width="{width:.1}" height="{height:.1}"/>"#)
    }

    /// A mark on the horizontal axis, with its grid line.
    pub fn x_tick(&mut self, x: f64, words: &str) -> fmt::Result {
        self.line("grid", [x, 0.0], [x, self.height + 3.0])?;
        self.text("middle", [x, self.height + 16.0], words)
    }

    /// A mark on the vertical axis, with its grid line.
    pub fn y_tick(&mut self, y: f64, words: &str) -> fmt::Result {
        self.line("grid", [0.0, y], [self.width, y])?;
        self.text("end", [-8.0, y + 4.0], words)
    }

    /// Shapes with a tooltip, which lead to the row of a step if they stand for one.
    pub fn mark(
        &mut self,
        tip: &str,
        step: Option<usize>,
        shapes: impl FnOnce(&mut Self) -> fmt::Result,
    ) -> fmt::Result {
        match step {
            Some(step) => write!(self.out, r##"<a href="#step{step}" tabindex="-1">"##)?,
            None => write!(self.out, "<a>")?,
        }
        write!(self.out, "<title>{}</title>", encode_safe(tip))?;
        shapes(self)?;
        write!(self.out, "</a>")
    }
}

/// The multiples of `pitch` from 0 up to `end`.
pub(super) fn ticks(pitch: f64, end: f64) -> impl Iterator<Item = f64> {
    (0..=(end / pitch) as u32).map(move |tick| f64::from(tick) * pitch)
}

/// The least of 1, 2 and 5 times a power of ten that is at least `least`.
pub(super) fn round_pitch(least: f64) -> f64 {
    let power = 10f64.powf(least.log10().floor());
    let mut pitches = [1.0, 2.0, 5.0].into_iter().map(|factor| factor * power);
    pitches
        .find(|&pitch| pitch >= least)
        .unwrap_or(10.0 * power)
}
