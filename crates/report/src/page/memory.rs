//! Memory by tile, and over the steps.

use std::fmt;

use super::svg::{Plot, round_pitch, ticks};
use super::{HALF_CHART, describe, legend};
use crate::{Profile, Tiles, units};

/// Where there are more columns, the tallest of each few stands for them.
const MOST_COLUMNS: usize = 220;

pub(super) fn by_tile(out: &mut String, tiles: &Tiles) -> fmt::Result {
    let bytes: Vec<_> = (tiles.usage.iter())
        .map(|tile| [tile.code, tile.always_live, tile.temporary, tile.gaps])
        .collect();
    Columns {
        unit: "tile",
        parts: [
            ("code", "violet"),
            ("always live", "blue"),
            ("temporaries", "green"),
            ("gaps", "pale"),
        ],
        bytes: &bytes,
        capacity: Some(tiles.bytes_per_tile),
        describe: &|tile| (format!("tile {tile}"), None),
    }
    .draw(out)
}

pub(super) fn over_steps(out: &mut String, profile: &Profile) -> fmt::Result {
    let steps: Vec<_> = profile.steps().collect();
    let live = || steps.iter().map(|step| step.live_bytes);
    let (least, most) = (live().min().unwrap_or(0), live().max().unwrap_or(0));
    let bytes: Vec<_> = live().map(|bytes| [least, bytes - least]).collect();
    let capacity = profile.tiles().map(|tiles| tiles.bytes_per_tile);
    Columns {
        unit: "step",
        parts: [
            ("the least of any step", "blue"),
            ("more in this one", "green"),
        ],
        bytes: &bytes,
        // A limit that is far off would flatten the chart.
        capacity: capacity.filter(|&capacity| most > capacity / 2),
        describe: &|step| (describe(steps[step]), Some(step)),
    }
    .draw(out)
}

/// Stacked columns of bytes.
struct Columns<'a, const PARTS: usize> {
    /// What one column is: a tile or a step.
    unit: &'a str,
    /// The name and the colour of each part, from the bottom up.
    parts: [(&'a str, &'a str); PARTS],
    bytes: &'a [[u64; PARTS]],
    capacity: Option<u64>,
    /// A column's name, and the step that it leads to.
    describe: &'a dyn Fn(usize) -> (String, Option<usize>),
}

impl<const PARTS: usize> Columns<'_, PARTS> {
    fn draw(&self, out: &mut String) -> fmt::Result {
        legend(out, self.parts)?;
        let total = |index: &usize| self.bytes[*index].into_iter().fold(0, u64::saturating_add);
        let count = self.bytes.len();
        let top = (0..count)
            .map(|index| total(&index))
            .chain(self.capacity)
            .fold(1, u64::max);
        let [width, height] = HALF_CHART;
        let scale = height / (top as f64 * 1.08);

        let mut plot = Plot::open(out, &format!("Memory by {}", self.unit), HALF_CHART)?;
        for bytes in ticks((top / 5).next_power_of_two() as f64, top as f64) {
            plot.y_tick(height - bytes * scale, &units::bytes(bytes as u64))?;
        }
        for index in ticks(
            round_pitch((count as f64 / 6.0).max(1.0)),
            count as f64 - 1.0,
        ) {
            let x = (index + 0.5) / count.max(1) as f64 * width;
            plot.text(
                "middle",
                [x, height + 16.0],
                &format!("{} {index}", self.unit),
            )?;
        }
        let columns = count.min(MOST_COLUMNS);
        let pitch = width / columns as f64;
        let thickness = if pitch > 8.0 {
            pitch - 1.5
        } else {
            pitch + 0.2
        };
        for column in 0..columns {
            let merged = column * count / columns..(column + 1) * count / columns;
            let index = merged.rev().max_by_key(total).unwrap_or(0);
            let (name, step) = (self.describe)(index);
            plot.mark(
                &format!("{name}: {}", units::bytes(total(&index))),
                step,
                |plot| {
                    let mut y = height;
                    let parts = self.bytes[index].into_iter().zip(self.parts);
                    parts
                        .filter(|part| part.0 > 0)
                        .try_for_each(|(bytes, (_, colour))| {
                            let tall = bytes as f64 * scale;
                            y -= tall;
                            plot.rect(colour, [column as f64 * pitch, y], [thickness, tall])
                        })
                },
            )?;
        }
        if let Some(capacity) = self.capacity {
            let y = height - capacity as f64 * scale;
            plot.line("limit", [0.0, y], [width, y])?;
            plot.text(
                "limit end",
                [width, y - 5.0],
                &format!("a tile has {}", units::bytes(capacity)),
            )?;
        }
        plot.close()
    }
}
