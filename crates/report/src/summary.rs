//! The profile as text for a terminal.

use std::fmt::{self, Write};

use crate::timeline::{Kind, PHASES};
use crate::{Profile, Tiles, units};

const HISTOGRAM_ROWS: u64 = 8;
const HISTOGRAM_WIDTH: usize = 40;
const FULLEST_TILES: usize = 3;
const LONGEST_CELL: usize = 48;

/// The optional parts of a summary. A profile's `Display` has both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SummaryOptions {
    /// Lists every step, in order.
    pub show_execution_steps: bool,
    /// Lists the largest live variables.
    pub show_var_storage: bool,
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_summary(
            f,
            SummaryOptions {
                show_execution_steps: true,
                show_var_storage: true,
            },
        )
    }
}

impl Profile {
    /// The target, the graph, the memory and the execution, as text.
    pub fn summary(&self, options: SummaryOptions) -> String {
        let mut text = String::new();
        self.write_summary(&mut text, options)
            .expect("a string takes any text");
        text
    }

    fn write_summary(&self, out: &mut dyn Write, options: SummaryOptions) -> fmt::Result {
        writeln!(
            out,
            "Target\n  {}: {}",
            units::name(&self.device, LONGEST_CELL),
            self.machine()
        )?;
        if let Some(tiles) = self.tiles() {
            let [vertices, sets, variables] =
                [tiles.vertices, tiles.compute_sets, tiles.variables].map(units::count);
            writeln!(
                out,
                "\nGraph\n  {vertices} vertices, {sets} compute sets, {variables} variables"
            )?;
        }
        self.write_memory(out, options)?;
        self.write_execution(out)?;
        for (index, program) in self
            .programs
            .iter()
            .enumerate()
            .filter(|_| options.show_execution_steps)
        {
            writeln!(out, "\nSteps of program {index}")?;
            let (header, seconds) = (
                self.step_columns()
                    .iter()
                    .map(|name| name.to_string())
                    .collect(),
                program.seconds(),
            );
            let rows = program
                .steps
                .iter()
                .map(|step| self.step_row(step, seconds));
            table(out, 2, std::iter::once(header).chain(rows).collect())?;
        }
        Ok(())
    }

    fn write_memory(&self, out: &mut dyn Write, options: SummaryOptions) -> fmt::Result {
        let total = self.memory.total();
        writeln!(out, "\nMemory: {}", units::bytes(total))?;
        let row = |(name, bytes): &(String, u64)| {
            vec![
                name.clone(),
                units::bytes(*bytes),
                units::percent(*bytes as f64, total as f64),
            ]
        };
        table(out, 1, self.memory.parts.iter().map(row).collect())?;
        self.tiles()
            .map_or(Ok(()), |tiles| write_tiles(out, tiles))?;
        if options.show_var_storage && !self.memory.largest.is_empty() {
            let place = self
                .tiles()
                .map(|tiles| format!(" at the peak of tile {}", tiles.fullest()));
            writeln!(out, "\nLargest variables{}", place.unwrap_or_default())?;
            table(
                out,
                1,
                self.memory
                    .largest
                    .iter()
                    .map(|variable| vec![variable.name.clone(), units::bytes(variable.bytes)])
                    .collect(),
            )?;
        }
        Ok(())
    }

    fn write_execution(&self, out: &mut dyn Write) -> fmt::Result {
        let (seconds, runs) = (self.seconds(), self.runs());
        let basis = match (runs, self.tiles()) {
            (0, None) => return writeln!(out, "\nExecution: no run was recorded"),
            (0, Some(_)) => "estimated for one run of each program".into(),
            (1, _) => "in 1 recorded run".into(),
            _ => format!("in {} recorded runs", units::count(runs)),
        };
        writeln!(out, "\nExecution: {}, {basis}", units::time(seconds))?;
        if self.tiles().is_some() {
            let phases = self.cycles_by_phase();
            let total = phases.into_iter().fold(0, u64::saturating_add);
            let row = |(name, cycles): (&str, u64)| {
                vec![
                    name.into(),
                    units::count(cycles),
                    units::percent(cycles as f64, total as f64),
                ]
            };
            let phases = PHASES
                .into_iter()
                .zip(phases)
                .filter(|(_, cycles)| *cycles > 0);
            table(
                out,
                1,
                phases.chain([("total cycles", total)]).map(row).collect(),
            )?;
            writeln!(out, "\nBy kind of step")?;
        }
        let row = |Kind {
                       name,
                       executions,
                       seconds: time,
                   }| {
            vec![
                name.into(),
                format!("{}x", units::count(executions)),
                units::time(time),
                units::percent(time, seconds),
            ]
        };
        table(out, 1, self.kinds().into_iter().map(row).collect())
    }
}

fn write_tiles(out: &mut dyn Write, tiles: &Tiles) -> fmt::Result {
    let most = tiles.max_tile_bytes();
    let verdict = match tiles.overflowing() {
        0 => "it fits".into(),
        count => format!(
            "it does not fit, as {} tiles overflow",
            units::count(count as u64)
        ),
    };
    writeln!(
        out,
        "\nFullest tiles: {} of {} bytes with gaps; {verdict}",
        units::count(most),
        units::count(tiles.bytes_per_tile)
    )?;
    let mut order: Vec<_> = tiles.usage.iter().enumerate().collect();
    order.sort_by_key(|(_, tile)| std::cmp::Reverse((tile.with_gaps(), tile.used())));
    let mut rows = vec![
        [
            "tile",
            "code",
            "always live",
            "temporaries",
            "without gaps",
            "with gaps",
        ]
        .map(String::from)
        .to_vec(),
    ];
    for (index, tile) in order.into_iter().take(FULLEST_TILES) {
        rows.push(
            [
                index as u64,
                tile.code,
                tile.always_live,
                tile.temporary,
                tile.used(),
                tile.with_gaps(),
            ]
            .map(units::count)
            .to_vec(),
        );
    }
    table(out, 0, rows)?;

    writeln!(out, "\nTiles by bytes used, without gaps")?;
    let width = tiles
        .usage
        .iter()
        .map(|tile| tile.used())
        .max()
        .unwrap_or(0)
        / HISTOGRAM_ROWS
        + 1;
    for row in 0..HISTOGRAM_ROWS {
        let count = tiles
            .usage
            .iter()
            .filter(|tile| tile.used() / width == row)
            .count();
        let bar = "#".repeat((count * HISTOGRAM_WIDTH).div_ceil(tiles.usage.len().max(1)));
        let line = format!(
            "  under {:>9} {count:>6} {bar}",
            units::bytes(width.saturating_mul(row + 1))
        );
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(())
}

/// Aligns the first `text_columns` columns to the left, and the rest to the right.
fn table(out: &mut dyn Write, text_columns: usize, mut rows: Vec<Vec<String>>) -> fmt::Result {
    let mut widths = vec![0; rows.first().map_or(0, Vec::len)];
    for (column, cell) in rows.iter_mut().flat_map(|row| row.iter_mut().enumerate()) {
        *cell = units::name(cell, LONGEST_CELL);
        widths[column] = widths[column].max(cell.chars().count());
    }
    for row in rows {
        for (column, (cell, width)) in row.iter().zip(&widths).enumerate() {
            if column < text_columns {
                write!(out, "  {cell:<width$}")?
            } else {
                write!(out, "  {cell:>width$}")?
            }
        }
        writeln!(out)?;
    }
    Ok(())
}
