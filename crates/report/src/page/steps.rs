//! The list of a program's steps, each of which opens to show its plans.

use std::fmt::{self, Write};

use html_escape::encode_safe;

use super::{Palette, bar, name};
use crate::timeline::PHASES;
use crate::{Hardware, Profile, ProgramProfile, Step, units};

/// A longer program's list keeps its slowest steps, in order.
const MOST_ROWS: usize = 2000;

/// `first_step` is the number of the program's first step on the page.
pub(super) fn list(
    out: &mut String,
    profile: &Profile,
    program: &ProgramProfile,
    first_step: usize,
    palette: &Palette,
) -> fmt::Result {
    let mut steps: Vec<_> = (first_step..).zip(&program.steps).collect();
    steps.sort_by(|a, b| b.1.seconds.total_cmp(&a.1.seconds));
    let longest = steps.first().map_or(0.0, |step| step.1.seconds);
    let opened = steps
        .iter()
        .find(|step| !step.1.plans.is_empty())
        .map(|step| step.0);
    if steps.len() > MOST_ROWS {
        let count = units::count(steps.len() as u64);
        writeln!(out, "<p>The slowest {MOST_ROWS} of {count} steps.</p>")?;
        steps.truncate(MOST_ROWS);
    }
    steps.sort_by_key(|step| step.0);

    let (columns, seconds) = (profile.step_columns(), program.seconds());
    let numbers = columns.len() - 2;
    write!(
        out,
        r#"<div class="steps" style="--numbers:{numbers}"><div class="row head"><span></span>"#
    )?;
    cells(out, columns)?;
    writeln!(out, "<span></span></div>")?;
    for (index, step) in steps {
        let plans = profile.plans.get(step.plans.clone()).unwrap_or_default();
        let tag = if plans.is_empty() { "div" } else { "summary" };
        if !plans.is_empty() {
            write!(
                out,
                "<details{}>",
                if opened == Some(index) { " open" } else { "" }
            )?;
        }
        write!(
            out,
            r#"<{tag} class="row" id="step{index}"><span>{index}</span>"#
        )?;
        cells(out, &profile.step_row(step, seconds))?;
        step_bar(out, profile, step, longest, palette)?;
        writeln!(out, "</{tag}>")?;
        for plan in plans {
            if plans.len() > 1 {
                write!(out, "<h3>{}</h3>", name(&plan.name))?;
            }
            // Each heading of a plan starts a block, so that the blocks can stand side by side.
            let lines: Vec<_> = plan.text.lines().collect();
            write!(out, r#"<div class="plan">"#)?;
            for block in lines.chunk_by(|_, line| {
                !line.starts_with("  ") || line.starts_with("   ") || !line.ends_with(':')
            }) {
                write!(out, "<pre>{}</pre>", encode_safe(&block.join("\n")))?;
            }
            writeln!(out, "</div>")?;
        }
        if !plans.is_empty() {
            writeln!(out, "</details>")?;
        }
    }
    writeln!(out, "</div>")
}

fn cells(out: &mut String, cells: &[impl AsRef<str>]) -> fmt::Result {
    let mut cells = cells.iter().map(|cell| name(cell.as_ref()));
    let step = cells.next().unwrap_or_default();
    write!(
        out,
        r#"<span class="name" title="{step}"><bdi>{step}</bdi></span>"#
    )?;
    cells.try_for_each(|cell| write!(out, "<span>{cell}</span>"))
}

/// On tiles, the step's phases beside the longest step; on a CPU, how near it came to the limit.
fn step_bar(
    out: &mut String,
    profile: &Profile,
    step: &Step,
    longest: f64,
    palette: &Palette,
) -> fmt::Result {
    match &profile.hardware {
        Hardware::Host(host) => {
            let share = step.speed(host).and_then(|speed| speed.share);
            bar(out, share.map(|share| (share, palette.class(&step.kind))))
        }
        Hardware::Tiles(_) => {
            let scale = step.seconds / longest / step.cycles.total() as f64;
            let phases = step.cycles.by_phase().into_iter().zip(PHASES);
            bar(
                out,
                phases.map(|(cycles, phase)| (cycles as f64 * scale, palette.class(phase))),
            )
        }
    }
}
