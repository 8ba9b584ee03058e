//! What the summary, the trace and the page all derive from the steps.

use std::collections::BTreeMap;

use crate::{Cycles, Hardware, Host, Profile, ProgramProfile, Step, units};

const LONGEST_DESCRIPTION: usize = 80;

/// The phases of a step on tiles, in the order in which they happen.
pub(crate) const PHASES: [&str; 5] = [
    "sync",
    "exchange",
    "global exchange",
    "host exchange",
    "compute",
];

impl Cycles {
    pub(crate) fn by_phase(&self) -> [u64; 5] {
        [
            self.sync,
            self.exchange,
            self.global_exchange,
            self.host_exchange,
            self.compute,
        ]
    }
}

/// A stretch of a program's time. All executions of a step are laid together.
#[derive(Clone, Copy)]
pub(crate) struct Span<'a> {
    pub step: &'a Step,
    /// The step's place in its program.
    pub index: usize,
    /// The phase on tiles, and the step's kind on a CPU.
    pub lane: &'a str,
    pub start: f64,
    pub seconds: f64,
}

impl ProgramProfile {
    pub(crate) fn seconds(&self) -> f64 {
        self.steps.iter().map(|step| step.seconds).sum()
    }

    pub(crate) fn spans(&self) -> Vec<Span<'_>> {
        let (mut spans, mut start) = (Vec::new(), 0.0);
        for (index, step) in self
            .steps
            .iter()
            .enumerate()
            .filter(|(_, step)| step.seconds > 0.0)
        {
            let mut push = |lane, seconds| {
                spans.push(Span {
                    step,
                    index,
                    lane,
                    start,
                    seconds,
                });
                start += seconds;
            };
            match step.cycles.total() as f64 {
                0.0 => push(&step.kind, step.seconds),
                total => (PHASES.into_iter().zip(step.cycles.by_phase()))
                    .filter(|(_, cycles)| *cycles > 0)
                    .for_each(|(phase, cycles)| push(phase, step.seconds * cycles as f64 / total)),
            }
        }
        spans
    }
}

/// How fast a measured step ran, by whichever of the machine's limits is nearer.
pub(crate) struct Speed {
    pub text: String,
    /// The share of that limit that it reached, if the limit is known.
    pub share: Option<f64>,
}

impl Step {
    pub(crate) fn speed(&self, host: &Host) -> Option<Speed> {
        if self.seconds <= 0.0 || (self.flops == 0 && self.bytes == 0) {
            return None;
        }
        let [flops, bytes] = [self.flops, self.bytes]
            .map(|work| work as f64 * self.executions as f64 / self.seconds);
        let share = |rate: f64, limit: f64| (limit > 0.0).then(|| rate / limit);
        let (arithmetic, memory) = (
            share(flops, host.peak_flops),
            share(bytes, host.memory_bandwidth),
        );
        Some(match flops > 0.0 && arithmetic >= memory {
            true => Speed {
                text: units::flop_rate(flops),
                share: arithmetic,
            },
            false => Speed {
                text: units::byte_rate(bytes),
                share: memory,
            },
        })
    }
}

/// All the steps of one kind.
pub(crate) struct Kind<'a> {
    pub name: &'a str,
    pub executions: u64,
    pub seconds: f64,
}

impl Profile {
    /// The kinds of step that ran, the slowest first.
    pub(crate) fn kinds(&self) -> Vec<Kind<'_>> {
        let mut kinds = BTreeMap::new();
        for step in self.steps().filter(|step| step.executions > 0) {
            let name = &*step.kind;
            let kind = kinds.entry(name).or_insert(Kind {
                name,
                executions: 0,
                seconds: 0.0,
            });
            kind.executions = kind.executions.saturating_add(step.executions);
            kind.seconds += step.seconds;
        }
        let mut kinds: Vec<_> = kinds.into_values().collect();
        kinds.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        kinds
    }

    pub(crate) fn runs(&self) -> u64 {
        self.programs.iter().map(|program| program.runs).sum()
    }

    /// One line that describes the machine.
    pub(crate) fn machine(&self) -> String {
        let plural = |count: usize| if count == 1 { "" } else { "s" };
        match &self.hardware {
            Hardware::Host(host) => {
                let mut line = format!(
                    "{}, {} thread{}",
                    units::name(&host.description, LONGEST_DESCRIPTION),
                    host.threads,
                    plural(host.threads)
                );
                if host.peak_flops > 0.0 {
                    line += &format!(
                        "; its limits are {} and {}",
                        units::flop_rate(host.peak_flops),
                        units::byte_rate(host.memory_bandwidth)
                    );
                }
                line
            }
            Hardware::Tiles(tiles) => format!(
                "{} chip{} at {}, with {} tile{} of {} ({} in all)",
                tiles.chips,
                plural(tiles.chips),
                units::clock(tiles.clock_hz),
                units::count(tiles.usage.len() as u64),
                plural(tiles.usage.len()),
                units::bytes(tiles.bytes_per_tile),
                units::bytes(
                    tiles
                        .bytes_per_tile
                        .saturating_mul(tiles.usage.len() as u64)
                ),
            ),
        }
    }

    /// The cycles of all executions of all steps, by phase.
    pub(crate) fn cycles_by_phase(&self) -> [u64; 5] {
        self.steps().fold([0; 5], |sums, step| {
            let cycles = step.cycles.by_phase();
            std::array::from_fn(|phase| {
                sums[phase].saturating_add(cycles[phase].saturating_mul(step.executions))
            })
        })
    }

    pub(crate) fn seconds(&self) -> f64 {
        self.programs.iter().map(ProgramProfile::seconds).sum()
    }

    /// The steps of a program as a table whose first two columns are text and the rest numbers.
    pub(crate) fn step_columns(&self) -> &'static [&'static str] {
        match self.hardware {
            Hardware::Host(_) => &[
                "step", "kind", "runs", "time", "share", "speed", "of limit", "memory",
            ],
            Hardware::Tiles(_) => &[
                "step",
                "kind",
                "runs",
                "cycles",
                "share",
                "sync",
                "exchange",
                "compute",
                "tiles",
                "fullest tile",
            ],
        }
    }

    /// A step's row of that table, in a program that took `seconds`.
    pub(crate) fn step_row(&self, step: &Step, seconds: f64) -> Vec<String> {
        let mut row = vec![
            step.name.clone(),
            step.kind.clone(),
            units::count(step.executions),
        ];
        let share = units::percent(step.seconds, seconds);
        match &self.hardware {
            Hardware::Host(_) if step.executions == 0 => row.extend(["-"; 4].map(String::from)),
            Hardware::Host(host) => {
                let speed = step.speed(host);
                let of_limit = speed
                    .as_ref()
                    .and_then(|speed| speed.share)
                    .map(|share| units::percent(share, 1.0));
                let [speed, of_limit] = [speed.map(|speed| speed.text), of_limit]
                    .map(|cell| cell.unwrap_or("-".into()));
                row.extend([
                    units::time(step.seconds / step.executions as f64),
                    share,
                    speed,
                    of_limit,
                ]);
            }
            Hardware::Tiles(_) => {
                let Cycles { sync, compute, .. } = step.cycles;
                let exchange = step
                    .cycles
                    .total()
                    .saturating_sub(sync)
                    .saturating_sub(compute);
                row.extend([units::count(step.cycles.total()), share]);
                row.extend([sync, exchange, compute, step.active_tiles as u64].map(units::count));
            }
        }
        row.push(units::bytes(step.live_bytes));
        row
    }
}
