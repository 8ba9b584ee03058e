//! The profile as one self-contained page. It has no script, every name on it is escaped, and its
//! size is bounded.

mod facts;
mod memory;
mod roofline;
mod steps;
mod svg;
mod timeline;

use std::fmt::{self, Write};

use html_escape::encode_safe;

use crate::timeline::PHASES;
use crate::{Hardware, Profile, ProgramProfile, Step, units};

const LONGEST_NAME: usize = 160;
const MOST_WARNINGS: usize = 100;
/// The plot of a chart that shares its row with another.
const HALF_CHART: [f64; 2] = [426.0, 150.0];

const HEAD: &str = r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"#;

impl Profile {
    /// A page with the timeline, the memory, every step and every plan. It loads nothing else.
    pub fn html(&self) -> String {
        let mut page = String::new();
        self.write_page(&mut page).expect("a string takes any text");
        page
    }

    fn write_page(&self, out: &mut String) -> fmt::Result {
        let (device, style, palette) = (
            name(&self.device),
            include_str!("style.css"),
            &Palette::new(self),
        );
        writeln!(
            out,
            "{HEAD}\n<title>tremula on {device}</title>\n<style>\n{style}</style>"
        )?;
        let machine = self.machine();
        writeln!(
            out,
            "<header><h1><b>tremula</b> on {device}</h1><p>{}</p></header>",
            encode_safe(&machine)
        )?;
        facts::headlines(out, self, palette)?;
        if !self.warnings.is_empty() {
            section(out, "Warnings", "", |out| {
                let mut warnings = self.warnings.iter().take(MOST_WARNINGS);
                warnings.try_for_each(|warning| writeln!(out, "<p>{}</p>", encode_safe(warning)))
            })?;
        }
        section(out, "Timeline", "A bar leads to its step.", |out| {
            match self.seconds() > 0.0 {
                true => self.for_each_program(
                    out,
                    |program| program.seconds() > 0.0,
                    |out, program, first_step| timeline::draw(out, program, first_step, palette),
                ),
                false => writeln!(out, "<p>No run was recorded.</p>"),
            }
        })?;
        self.write_charts(out, palette)?;
        facts::rankings(out, self, palette)?;
        let note = match self.hardware {
            Hardware::Host(_) => {
                "A step opens to show its plan. Its bar is the share of the nearer limit that it reached."
            }
            Hardware::Tiles(_) => {
                "A marked step opens to show its plan. Cycles are those of one execution."
            }
        };
        section(out, "Steps and plans", note, |out| {
            self.for_each_program(
                out,
                |program| !program.steps.is_empty(),
                |out, program, first_step| steps::list(out, self, program, first_step, palette),
            )
        })?;
        writeln!(out, "</html>")
    }

    fn write_charts(&self, out: &mut String, palette: &Palette) -> fmt::Result {
        write!(out, r#"<div class="cards charts">"#)?;
        match &self.hardware {
            Hardware::Tiles(tiles) => {
                section(out, "Memory by tile", "Each at its own peak.", |out| {
                    memory::by_tile(out, tiles)
                })?
            }
            Hardware::Host(host) if host.peak_flops > 0.0 && host.memory_bandwidth > 0.0 => {
                let note = "Winograd saves operations, so it can pass the roof.";
                section(out, "Distance from the limit", note, |out| {
                    roofline::draw(out, self, host, palette)
                })?
            }
            Hardware::Host(_) => {}
        }
        let note = self
            .tiles()
            .map_or("", |_| "On the fullest tile, without gaps.");
        section(out, "Live memory over the steps", note, |out| {
            memory::over_steps(out, self)
        })?;
        writeln!(out, "</div>")
    }

    /// Steps are numbered through all the programs, so `write` is given the number of the first.
    fn for_each_program(
        &self,
        out: &mut String,
        is_shown: impl Fn(&ProgramProfile) -> bool,
        write: impl Fn(&mut String, &ProgramProfile, usize) -> fmt::Result,
    ) -> fmt::Result {
        let mut first_step = 0;
        for (index, program) in self.programs.iter().enumerate() {
            if is_shown(program) {
                if self.programs.len() > 1 {
                    writeln!(out, "<h3>Program {index}</h3>")?;
                }
                write(out, program, first_step)?;
            }
            first_step += program.steps.len();
        }
        Ok(())
    }
}

/// The colour of each phase and of each kind of step, as a class of the style sheet.
struct Palette<'a> {
    kinds: Vec<&'a str>,
}

impl<'a> Palette<'a> {
    const COLOURS: [&'static str; 5] = ["blue", "green", "orange", "violet", "pink"];
    const OF_PHASES: [&'static str; 5] = ["grey", "orange", "pink", "violet", "blue"];

    /// On a CPU, the slowest kinds get a colour each and the rest are grey.
    fn new(profile: &'a Profile) -> Self {
        let kinds = profile.kinds().into_iter().map(|kind| kind.name);
        Self {
            kinds: kinds.filter(|_| profile.tiles().is_none()).collect(),
        }
    }

    fn class(&self, name: &str) -> &'static str {
        let phases = PHASES.into_iter().zip(Self::OF_PHASES);
        let mut known = phases.chain(self.kinds.iter().copied().zip(Self::COLOURS));
        known
            .find(|known| known.0 == name)
            .map_or("grey", |known| known.1)
    }
}

/// A user's name, safe within an element or a quoted attribute.
fn name(text: &str) -> String {
    encode_safe(&units::name(text, LONGEST_NAME)).into_owned()
}

/// A step in plain text, for a tooltip.
fn describe(step: &Step) -> String {
    format!("{} ({})", units::name(&step.name, LONGEST_NAME), step.kind)
}

fn section(
    out: &mut String,
    title: &str,
    note: &str,
    body: impl FnOnce(&mut String) -> fmt::Result,
) -> fmt::Result {
    writeln!(out, "<section><h2>{title} <small>{note}</small></h2>")?;
    body(out)?;
    writeln!(out, "</section>")
}

/// The names and the colours of a chart's parts.
fn legend<'a>(
    out: &mut String,
    parts: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> fmt::Result {
    write!(out, r#"<p class="legend">"#)?;
    for (part, colour) in parts {
        write!(out, r#"<span class="{colour}">{}</span>"#, name(part))?;
    }
    writeln!(out, "</p>")
}

/// A bar of coloured parts, each a share of its whole length.
fn bar<'a>(out: &mut String, parts: impl IntoIterator<Item = (f64, &'a str)>) -> fmt::Result {
    write!(out, r#"<span class="bar">"#)?;
    for (share, colour) in parts.into_iter().filter(|part| part.0 > 0.0) {
        let percent = 100.0 * share.min(1.0);
        write!(
            out,
            r#"<i class="{colour}" style="width:{percent:.1}%"></i>"#
        )?;
    }
    write!(out, "</span>")
}
