//! The page's headline figures, and its short rankings.

use std::fmt::{self, Write};

use super::{Palette, bar, name};
use crate::timeline::PHASES;
use crate::{Hardware, Host, Profile, Tiles, units};

const MOST_RANKED: usize = 7;

/// One figure, with a bar and a line that put it in proportion.
struct Fact<'a> {
    title: &'a str,
    value: String,
    class: &'a str,
    parts: Vec<(f64, &'a str)>,
    note: String,
}

pub(super) fn headlines(out: &mut String, profile: &Profile, palette: &Palette) -> fmt::Result {
    let facts = match &profile.hardware {
        Hardware::Host(host) => on_host(profile, host, palette),
        Hardware::Tiles(tiles) => on_tiles(profile, tiles, palette),
    };
    write!(out, r#"<dl class="cards">"#)?;
    for Fact {
        title,
        value,
        class,
        parts,
        note,
    } in facts
    {
        write!(
            out,
            r#"<div><dt>{title}</dt><dd class="figure {class}">{value}</dd><dd>"#
        )?;
        bar(out, parts)?;
        write!(out, "{note}</dd></div>")?;
    }
    writeln!(out, "</dl>")
}

fn flop_rate(profile: &Profile) -> f64 {
    let flops = profile
        .steps()
        .map(|step| step.flops as f64 * step.executions as f64);
    flops.sum::<f64>() / profile.seconds().max(f64::MIN_POSITIVE)
}

fn by_kind<'a>(profile: &Profile, palette: &Palette) -> Vec<(f64, &'a str)> {
    let (kinds, seconds) = (profile.kinds().into_iter(), profile.seconds());
    kinds
        .map(|kind| (kind.seconds / seconds, palette.class(kind.name)))
        .collect()
}

fn on_tiles<'a>(profile: &Profile, tiles: &Tiles, palette: &Palette) -> Vec<Fact<'a>> {
    let (needs, has) = (tiles.max_tile_bytes(), tiles.bytes_per_tile);
    let (verdict, class) = if tiles.fits() {
        ("Fits", "green")
    } else {
        ("Does not fit", "red")
    };
    let phases = profile.cycles_by_phase();
    let cycles = phases.into_iter().fold(0, u64::saturating_add);
    let [sync, .., compute] = phases;
    let share = |part: u64| units::percent(part as f64, cycles as f64);
    let by_phase = phases.into_iter().zip(PHASES).rev();
    let busy: f64 = profile
        .steps()
        .map(|step| step.active_tiles as f64 * step.seconds)
        .sum();
    let all = tiles.usage.len() as f64 * profile.seconds();
    vec![
        Fact {
            title: "Tile memory",
            value: verdict.into(),
            class,
            parts: vec![(needs as f64 / has as f64, class)],
            note: format!(
                "tile {} needs {} of {}",
                tiles.fullest(),
                units::bytes(needs),
                units::bytes(has)
            ),
        },
        Fact {
            title: "Cycles",
            value: units::count(cycles),
            class: "",
            parts: by_phase
                .map(|(part, phase)| (part as f64 / cycles as f64, palette.class(phase)))
                .collect(),
            note: format!(
                "{} compute, {} exchange, {} sync",
                share(compute),
                share(cycles.saturating_sub(compute).saturating_sub(sync)),
                share(sync)
            ),
        },
        Fact {
            title: "Time on the chip",
            value: units::time(profile.seconds()),
            class: "",
            parts: vec![(busy / all, "violet")],
            note: format!(
                "{}, with {} of the tiles at work",
                units::flop_rate(flop_rate(profile)),
                units::percent(busy, all)
            ),
        },
    ]
}

fn on_host<'a>(profile: &Profile, host: &Host, palette: &Palette) -> Vec<Fact<'a>> {
    let (total, runs, rate) = (profile.memory.total(), profile.runs(), flop_rate(profile));
    let parts = profile
        .memory
        .parts
        .iter()
        .zip(Palette::COLOURS.into_iter().cycle());
    let most = profile.memory.parts.iter().max_by_key(|part| part.1);
    let mut facts = vec![Fact {
        title: "Memory",
        value: units::bytes(total),
        class: "",
        parts: parts
            .map(|((_, bytes), colour)| (*bytes as f64 / total as f64, colour))
            .collect(),
        note: most.map_or(String::new(), |(part, bytes)| {
            format!(
                "{} of it {}",
                units::percent(*bytes as f64, total as f64),
                name(part)
            )
        }),
    }];
    if runs > 0 {
        facts.push(Fact {
            title: "Time of a run",
            value: units::time(profile.seconds() / runs as f64),
            class: "",
            parts: by_kind(profile, palette),
            note: format!("the mean of the recorded runs: {}", units::count(runs)),
        });
        facts.push(Fact {
            title: "Speed",
            value: units::flop_rate(rate),
            class: "",
            parts: vec![(rate / host.peak_flops, "violet")],
            note: format!(
                "{} of the machine's arithmetic limit",
                units::percent(rate, host.peak_flops)
            ),
        });
    }
    facts
}

/// The kinds of step by time, the parts of the memory, and the largest variables.
pub(super) fn rankings(out: &mut String, profile: &Profile, palette: &Palette) -> fmt::Result {
    let of_bytes = |name, bytes: u64, colour| (name, bytes as f64, units::bytes(bytes), colour);
    let kinds = profile.kinds().into_iter();
    let kinds = kinds.map(|kind| {
        (
            kind.name,
            kind.seconds,
            units::time(kind.seconds),
            profile.tiles().map_or(palette.class(kind.name), |_| "blue"),
        )
    });
    let colours = match profile.tiles() {
        Some(_) => &["violet", "blue", "green"][..],
        None => &Palette::COLOURS,
    };
    let parts = profile.memory.parts.iter().zip(colours.iter().cycle());
    let parts = parts.map(|((name, bytes), colour)| of_bytes(name.as_str(), *bytes, *colour));
    let largest = profile.memory.largest.iter();
    let largest = largest.map(|variable| of_bytes(&variable.name, variable.bytes, "green"));
    let place = profile
        .tiles()
        .map(|tiles| format!(" on tile {}", tiles.fullest()));
    let lists: [(String, Vec<_>); 3] = [
        ("Time by kind of step".into(), kinds.collect()),
        ("Memory of the device".into(), parts.collect()),
        (
            format!("Largest variables{}", place.unwrap_or_default()),
            largest.collect(),
        ),
    ];
    write!(out, r#"<div class="cards">"#)?;
    for (title, entries) in lists.into_iter().filter(|list| !list.1.is_empty()) {
        let most = entries.iter().map(|entry| entry.1).fold(0.0, f64::max);
        write!(out, r#"<section><h2>{title}</h2><div class="ranking">"#)?;
        for (entry, amount, words, colour) in entries.into_iter().take(MOST_RANKED) {
            write!(
                out,
                r#"<span class="name" title="{0}"><bdi>{0}</bdi></span>"#,
                name(entry)
            )?;
            bar(out, [(amount / most, colour)])?;
            writeln!(out, "<span>{words}</span>")?;
        }
        writeln!(out, "</div></section>")?;
    }
    writeln!(out, "</div>")
}
