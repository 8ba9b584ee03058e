//! The steps of the programs as they are priced, with the code and the temporaries that they need.

use std::ops::{Range, RangeInclusive};
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashSet;
use tremula_report::{Cycles, Step};

use super::exchange::Traffic;
use super::layout::Shares;
use super::memory::Claim;
use crate::Chip;
use crate::timing::Round;

/// What every tile holds even for a trivial graph: stacks, control code and host exchange code.
const RUNTIME_BYTES: u64 = 3168 + 700 + 290;
/// The code of one kind of vertex, on each tile.
const VERTEX_CODE_BYTES: u64 = 140;
/// One vertex's pointers and sizes.
const VERTEX_STATE_BYTES: u64 = 12;
/// Two instructions on every tile to reach a step: its sync and its call.
const CONTROL_CODE_BYTES: u64 = 8;
/// Four instructions to send and four to receive, on each tile that takes part.
const EXCHANGE_CODE_BYTES: u64 = 32;

/// How often a step runs: `times` for each entry into a body, or else for each run of its program.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Frequency {
    /// The bodies of `While`, `If` and `Switch` are numbered in the order of a walk.
    pub body: Option<usize>,
    pub times: u64,
}

/// What one step does.
pub(super) struct Work {
    pub kind: String,
    /// The sum of its rounds, of which a serial split makes several.
    pub round: Round,
    pub rounds: f64,
    pub host_cycles: f64,
    /// The tiles that take part, each with one vertex.
    pub tiles: Rc<Shares>,
    pub flops: u64,
    pub exchanged_bytes: u64,
    /// What it receives, and holds until it ends.
    pub incoming: Vec<Traffic>,
    /// The plans of the profile that it carries out.
    pub plans: Range<usize>,
}

impl Work {
    pub fn new(kind: impl Into<String>, tiles: &Rc<Shares>, round: Round) -> Self {
        Self {
            kind: kind.into(),
            round,
            rounds: 1.0,
            host_cycles: 0.0,
            tiles: tiles.clone(),
            flops: 0,
            exchanged_bytes: 0,
            incoming: Vec::new(),
            plans: 0..0,
        }
    }
}

pub(super) struct Ledger<'a> {
    chip: &'a Chip,
    pub steps: Vec<(Step, Frequency)>,
    pub claims: Vec<Claim>,
    pub interleaved: Vec<u64>,
    pub vertices: u64,
    pub compute_sets: u64,
    /// The name and the frequency of the operation being priced.
    pub name: Arc<str>,
    pub frequency: Frequency,
    /// Set while a function is called again, as its code exists once.
    pub reuses_code: bool,
    /// The change in bytes of code from each tile to the next.
    code_changes: Vec<i64>,
    vertex_kinds: FxHashSet<String>,
}

impl<'a> Ledger<'a> {
    pub fn new(chip: &'a Chip) -> Self {
        let mut code_changes = vec![0; chip.tiles() + 1];
        code_changes[0] = RUNTIME_BYTES as i64;
        Self {
            chip,
            steps: Vec::new(),
            claims: Vec::new(),
            interleaved: vec![0; chip.tiles()],
            vertices: 0,
            compute_sets: 0,
            name: "".into(),
            frequency: Frequency {
                body: None,
                times: 1,
            },
            reuses_code: false,
            code_changes,
            vertex_kinds: FxHashSet::default(),
        }
    }

    /// The number that the next step will have.
    pub fn next(&self) -> usize {
        self.steps.len()
    }

    /// Adds a step, unless it has nothing to do.
    pub fn push(&mut self, mut work: Work) {
        let step = self.next();
        for traffic in std::mem::take(&mut work.incoming) {
            work.round = work.round.then(traffic.round(self.chip));
            work.exchanged_bytes = work.exchanged_bytes.saturating_add(traffic.bytes());
            let name = format!("{} (received)", self.name).into();
            self.claims.push(Claim {
                name,
                shares: traffic.received,
                unit: traffic.unit,
                most: traffic.most_received,
                steps: Some(step..=step),
            });
        }
        if work.round.is_empty() && work.host_cycles == 0.0 {
            return;
        }
        self.add_code(&work);
        let Round {
            exchange,
            link,
            compute,
        } = work.round;
        let cycles = Cycles {
            sync: (self.chip.sync_before(work.round) * work.rounds) as u64,
            exchange: exchange as u64,
            global_exchange: link as u64,
            host_exchange: work.host_cycles as u64,
            compute: compute as u64,
        };
        let step = Step {
            name: self.name.to_string(),
            kind: work.kind,
            cycles,
            flops: work.flops,
            bytes: if exchange + link + work.host_cycles > 0.0 {
                work.exchanged_bytes
            } else {
                0
            },
            active_tiles: work.tiles.tiles.len(),
            plans: work.plans,
            ..Step::default()
        };
        self.steps.push((step, self.frequency));
    }

    fn add_code(&mut self, work: &Work) {
        if self.reuses_code {
            return;
        }
        let mut own = if work.round.exchange > 0.0 {
            EXCHANGE_CODE_BYTES
        } else {
            0
        };
        let mut everywhere = CONTROL_CODE_BYTES;
        if work.round.compute > 0.0 {
            own += VERTEX_STATE_BYTES;
            self.compute_sets += 1;
            self.vertices += work.tiles.tiles.len() as u64;
            if !self.vertex_kinds.contains(&work.kind) {
                self.vertex_kinds.insert(work.kind.clone());
                everywhere += VERTEX_CODE_BYTES;
            }
        }
        let span = work.tiles.span();
        self.code_changes[0] += everywhere as i64;
        self.code_changes[span.start] += own as i64;
        self.code_changes[span.end] -= own as i64;
    }

    /// Claims `bytes` on each of `tiles` during `steps`.
    pub fn claim(
        &mut self,
        what: &str,
        tiles: &Rc<Shares>,
        bytes: f64,
        steps: RangeInclusive<usize>,
    ) {
        if bytes > 0.0 && !steps.is_empty() {
            let name = format!("{} ({what})", self.name).into();
            self.claims.push(Claim {
                name,
                shares: tiles.clone(),
                unit: bytes as u64,
                most: 1,
                steps: Some(steps),
            });
        }
    }

    /// Claims each tile's own number of bytes during `steps`.
    pub fn claim_bytes(&mut self, what: &str, bytes: Rc<Shares>, steps: RangeInclusive<usize>) {
        let name = format!("{} ({what})", self.name).into();
        self.claims.push(Claim {
            name,
            shares: bytes,
            unit: 1,
            most: u64::MAX,
            steps: Some(steps),
        });
    }

    /// The bytes of code on each tile.
    pub fn code(&self) -> Vec<u64> {
        let running = self.code_changes[..self.chip.tiles()]
            .iter()
            .scan(0, |bytes, change| {
                *bytes += change;
                Some(*bytes as u64)
            });
        running.collect()
    }
}
