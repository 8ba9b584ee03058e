//! A program's steps along its time.

use std::cmp::Reverse;
use std::fmt;

use super::svg::{Plot, round_pitch, ticks};
use super::{LONGEST_NAME, Palette, describe};
use crate::timeline::{PHASES, Span};
use crate::{ProgramProfile, units};

const WIDTH: f64 = 1000.0;
const LANE_HEIGHT: f64 = 22.0;
const LETTER_WIDTH: f64 = 6.2;
/// A bar with room for fewer letters of its name goes without.
const LEAST_LETTERS: usize = 6;
const LONGEST_LANE: usize = 12;

/// A lane of named operations, and one for each phase or kind of step. `first_step` is the number
/// of the program's first step on the page.
pub(super) fn draw(
    out: &mut String,
    program: &ProgramProfile,
    first_step: usize,
    palette: &Palette,
) -> fmt::Result {
    let (spans, seconds) = (program.spans(), program.seconds());
    let mut lanes: Vec<_> = spans.iter().map(|span| span.lane).collect();
    lanes.sort_by_key(|lane| {
        (
            Reverse(PHASES.iter().position(|phase| phase == lane)),
            *lane,
        )
    });
    lanes.dedup();
    let mut plot = Plot::open(
        out,
        "Timeline",
        [WIDTH, (lanes.len() + 1) as f64 * LANE_HEIGHT],
    )?;
    for time in ticks(round_pitch(seconds / 9.0), seconds) {
        plot.x_tick(time / seconds * WIDTH, &units::time(time))?;
    }
    let scale = WIDTH / seconds;
    let mut lane = Lane {
        plot,
        scale,
        first_step,
        top: 0.0,
    };

    let operations = spans.chunk_by(|a, b| a.step.name == b.step.name);
    let operations = operations.map(|spans| Span {
        lane: "operation",
        seconds: spans.iter().map(|span| span.seconds).sum(),
        ..spans[0]
    });
    lane.draw("operation", None, operations)?;
    for name in lanes {
        let own = spans.iter().filter(|span| span.lane == name).copied();
        lane.draw(name, Some(palette.class(name)), own)?;
    }
    lane.plot.close()
}

/// Draws lanes from the top down.
struct Lane<'a> {
    plot: Plot<'a>,
    scale: f64,
    first_step: usize,
    top: f64,
}

impl Lane<'_> {
    /// Bars with no colour of their own carry their names.
    fn draw<'a>(
        &mut self,
        name: &str,
        colour: Option<&str>,
        spans: impl Iterator<Item = Span<'a>>,
    ) -> fmt::Result {
        let (top, mut drawn) = (self.top, 0.0);
        self.top += LANE_HEIGHT;
        self.plot
            .text("end", [-8.0, top + 14.0], &units::name(name, LONGEST_LANE))?;
        for span in spans {
            let (x, width) = (span.start * self.scale, span.seconds * self.scale);
            if x + width <= drawn {
                continue;
            }
            // A sliver stands for all the spans under it, and a wide span leaves a gap to the next.
            let width = if width > 3.0 {
                width - 1.0
            } else {
                width.max(0.8)
            };
            drawn = x + width;
            let time = units::time(span.seconds);
            let tip = match colour {
                Some(_) => format!("{}: {time} of {name}", describe(span.step)),
                None => format!("{}: {time}", units::name(&span.step.name, LONGEST_NAME)),
            };
            let letters = ((width - 6.0) / LETTER_WIDTH) as usize;
            self.plot
                .mark(&tip, Some(self.first_step + span.index), |plot| {
                    plot.rect(
                        colour.unwrap_or("named"),
                        [x, top + 1.0],
                        [width, LANE_HEIGHT - 4.0],
                    )?;
                    match colour {
                        None if letters >= LEAST_LETTERS => plot.text(
                            "inside",
                            [x + 3.0, top + 14.0],
                            &label(&span.step.name, letters),
                        ),
                        _ => Ok(()),
                    }
                })?;
        }
        Ok(())
    }
}

/// The first parts of a name, which in a network say which layer it is.
fn label(name: &str, letters: usize) -> String {
    let start: String = name
        .trim_start_matches('/')
        .chars()
        .chain(['/'])
        .take(letters + 1)
        .collect();
    units::name(
        start.rsplit_once('/').map_or(&start, |whole| whole.0),
        letters,
    )
}
