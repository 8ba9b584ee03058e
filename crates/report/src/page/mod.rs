//! The profile as one self-contained page. It has no script, and every name on it is escaped.

mod charts;

use std::fmt::{self, Write};

use html_escape::encode_safe as text;

use self::charts::Columns;
use crate::{Hardware, Profile, ProgramProfile, Tiles, units};

/// A longer program's table keeps its slowest steps, in order.
const MOST_ROWS: usize = 500;
const MOST_PLANS: usize = 2000;

const HEAD: &str = r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"#;

fn section(
    out: &mut String,
    title: &str,
    body: impl FnOnce(&mut String) -> fmt::Result,
) -> fmt::Result {
    writeln!(out, "<section><h2>{title}</h2>")?;
    body(out)?;
    writeln!(out, "</section>")
}

fn row(
    out: &mut String,
    tag: &str,
    text_columns: usize,
    cells: &[impl AsRef<str>],
    share: Option<f64>,
) -> fmt::Result {
    write!(out, "<tr>")?;
    for (column, cell) in cells.iter().enumerate() {
        let class = if column < text_columns {
            r#" class="text""#
        } else {
            ""
        };
        write!(out, "<{tag}{class}>{}</{tag}>", text(cell.as_ref()))?;
    }
    match share {
        Some(share) => writeln!(out, r#"<td><meter value="{share:.3}"></meter></td></tr>"#),
        None => writeln!(out, "<{tag}></{tag}></tr>"),
    }
}

impl Profile {
    /// A page with the timeline, the memory, every step and every plan. It loads nothing else.
    pub fn html(&self) -> String {
        let mut page = String::new();
        self.write_page(&mut page).expect("a string takes any text");
        page
    }

    fn write_page(&self, out: &mut String) -> fmt::Result {
        let (device, style) = (text(&self.device), include_str!("style.css"));
        writeln!(
            out,
            "{HEAD}\n<title>tremula on {device}</title>\n<style>\n{style}</style>"
        )?;
        writeln!(
            out,
            "<h1>tremula on {device}</h1>\n<p>{}</p>",
            text(&self.machine())
        )?;
        self.facts(out)?;
        if !self.warnings.is_empty() {
            section(out, "Warnings", |out| {
                self.warnings
                    .iter()
                    .take(MOST_ROWS)
                    .try_for_each(|warning| writeln!(out, "<p>{}</p>", text(warning)))
            })?;
        }
        section(out, "Timeline", |out| self.timelines(out))?;
        if let Some(tiles) = self.tiles() {
            section(out, "Memory by tile", |out| memory_by_tile(out, tiles))?;
        }
        section(out, "Live memory over the steps", |out| {
            self.live_memory(out)
        })?;
        section(out, "Steps", |out| {
            self.programs
                .iter()
                .enumerate()
                .try_for_each(|(index, program)| self.step_table(out, index, program))
        })?;
        section(out, "Memory", |out| self.memory_tables(out))?;
        section(out, "Plans", |out| self.plan_list(out))?;
        writeln!(out, "</html>")
    }

    fn facts(&self, out: &mut String) -> fmt::Result {
        let seconds = self.seconds();
        let flops: f64 = self
            .steps()
            .map(|step| step.flops as f64 * step.executions as f64)
            .sum();
        let mut facts = Vec::new();
        if let Some(tiles) = self.tiles() {
            let (verdict, class) = if tiles.fits() {
                ("Fits", "good")
            } else {
                ("Does not fit", "bad")
            };
            facts.push(("Tile memory", verdict.into(), class));
            facts.push(("Fullest tile", units::bytes(tiles.max_tile_bytes()), ""));
            facts.push((
                "Cycles",
                units::count(
                    self.cycles_by_phase()
                        .into_iter()
                        .fold(0, u64::saturating_add),
                ),
                "",
            ));
        } else {
            facts.push(("Memory", units::bytes(self.memory.total()), ""));
            facts.push((
                "Recorded runs",
                units::count(self.programs.iter().map(|program| program.runs).sum()),
                "",
            ));
        }
        if seconds > 0.0 {
            facts.extend([
                ("Time", units::time(seconds), ""),
                ("Speed", units::flop_rate(flops / seconds), ""),
            ]);
        }
        write!(out, r#"<dl class="facts">"#)?;
        for (name, value, class) in facts {
            write!(
                out,
                r#"<div><dt>{name}</dt><dd class="{class}">{value}</dd></div>"#
            )?;
        }
        writeln!(out, "</dl>")
    }

    fn timelines(&self, out: &mut String) -> fmt::Result {
        let timed: Vec<_> = self
            .programs
            .iter()
            .enumerate()
            .filter(|(_, program)| program.seconds() > 0.0)
            .collect();
        if timed.is_empty() {
            return writeln!(out, "<p>No run was recorded.</p>");
        }
        for (index, program) in timed {
            self.program_heading(out, index)?;
            charts::timeline(out, &program.spans(), program.seconds())?;
        }
        Ok(())
    }

    fn program_heading(&self, out: &mut String, index: usize) -> fmt::Result {
        if self.programs.len() > 1 {
            writeln!(out, "<h3>Program {index}</h3>")
        } else {
            Ok(())
        }
    }

    fn live_memory(&self, out: &mut String) -> fmt::Result {
        let steps: Vec<_> = self.steps().collect();
        if steps.is_empty() {
            return writeln!(out, "<p>There are no steps.</p>");
        }
        if self.tiles().is_some() {
            writeln!(
                out,
                "<p>On the tile that is fullest in each step, without gaps.</p>"
            )?;
        }
        let bytes: Vec<_> = steps.iter().map(|step| [step.live_bytes]).collect();
        let describe = |index: usize| {
            format!(
                "step {index}, {} ({})",
                steps[index].name, steps[index].kind
            )
        };
        let capacity = self.tiles().map(|tiles| tiles.bytes_per_tile);
        Columns {
            unit: "step",
            bytes: &bytes,
            colours: [2],
            capacity,
            describe: &describe,
        }
        .draw(out)
    }

    /// The bar of each row is the step's share of its program on tiles, and of the limit on a CPU.
    fn step_table(&self, out: &mut String, index: usize, program: &ProgramProfile) -> fmt::Result {
        self.program_heading(out, index)?;
        let (seconds, mut steps) = (
            program.seconds(),
            program.steps.iter().enumerate().collect::<Vec<_>>(),
        );
        if steps.len() > MOST_ROWS {
            writeln!(
                out,
                "<p>The slowest {MOST_ROWS} of {} steps.</p>",
                units::count(steps.len() as u64)
            )?;
            steps.sort_by(|a, b| b.1.seconds.total_cmp(&a.1.seconds));
            steps.truncate(MOST_ROWS);
            steps.sort_by_key(|step| step.0);
        }
        let bar = if self.tiles().is_some() {
            "share of the time"
        } else {
            "nearness to the limit"
        };
        write!(out, "<table>")?;
        row(out, "th", 2, self.step_columns(), None)?;
        for (_, step) in steps {
            let share = match &self.hardware {
                Hardware::Host(host) => step.speed(host).and_then(|speed| speed.share),
                Hardware::Tiles(_) => (seconds > 0.0).then(|| step.seconds / seconds),
            };
            row(out, "td", 2, &self.step_row(step, seconds), share)?;
        }
        writeln!(out, "</table><p>Each bar shows the step's {bar}.</p>")
    }

    fn memory_tables(&self, out: &mut String) -> fmt::Result {
        let parts: Vec<_> = self
            .memory
            .parts
            .iter()
            .map(|(name, bytes)| (name, *bytes))
            .collect();
        let largest: Vec<_> = self
            .memory
            .largest
            .iter()
            .map(|variable| (&variable.name, variable.bytes))
            .collect();
        let place = self
            .tiles()
            .map(|tiles| format!(" at the peak of tile {}", tiles.fullest()))
            .unwrap_or_default();
        for (title, entries) in [
            ("The whole device".into(), parts),
            (format!("Largest variables{place}"), largest),
        ] {
            let Some(most) = entries.iter().map(|entry| entry.1).max() else {
                continue;
            };
            write!(out, "<h3>{title}</h3><table>")?;
            for (name, bytes) in entries {
                row(
                    out,
                    "td",
                    1,
                    &[name, &units::bytes(bytes)],
                    Some(bytes as f64 / most.max(1) as f64),
                )?;
            }
            writeln!(out, "</table>")?;
        }
        Ok(())
    }

    fn plan_list(&self, out: &mut String) -> fmt::Result {
        match self.plans.len() {
            0 => writeln!(out, "<p>No operation needs a plan.</p>")?,
            count if count > MOST_PLANS => writeln!(
                out,
                "<p>The first {MOST_PLANS} of {}.</p>",
                units::count(count as u64)
            )?,
            _ => {}
        }
        for (index, plan) in self.plans.iter().take(MOST_PLANS).enumerate() {
            let open = if index == 0 { " open" } else { "" };
            writeln!(
                out,
                "<details{open}><summary>{}</summary><pre>{}</pre></details>",
                text(&plan.name),
                text(&plan.text)
            )?;
        }
        Ok(())
    }
}

fn memory_by_tile(out: &mut String, tiles: &Tiles) -> fmt::Result {
    let (parts, colours) = (
        [
            "code and stacks",
            "always live",
            "temporaries at their peak",
            "gaps",
        ],
        [3, 0, 2, 4],
    );
    write!(out, "<p>")?;
    for (part, colour) in parts.into_iter().zip(colours) {
        write!(out, r#"<span class="key c{colour}">{part}</span> "#)?;
    }
    writeln!(out, "</p>")?;
    let bytes: Vec<_> = tiles
        .usage
        .iter()
        .map(|tile| [tile.code, tile.always_live, tile.temporary, tile.gaps])
        .collect();
    Columns {
        unit: "tile",
        bytes: &bytes,
        colours,
        capacity: Some(tiles.bytes_per_tile),
        describe: &|tile| format!("tile {tile}"),
    }
    .draw(out)
}
