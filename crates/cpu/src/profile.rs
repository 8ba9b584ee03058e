//! What is recorded of runs, and the profile that is made from it.

use std::cmp::Reverse;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use tremula_kernel::{Machine, Peak};
use tremula_report::{
    Hardware, Host, LiveVariable, Memory, PlanReport, Profile, ProgramProfile, Step,
};

use crate::compiled::Compiled;
use crate::ir::{Flow, Op, ScopeId};
use crate::schedule::Instruction;

const LARGEST_VARIABLES: usize = 20;

/// For each instruction, how often it ran and for how long.
#[derive(Default)]
pub struct Timings {
    is_on: bool,
    totals: Vec<(u64, Duration)>,
}

impl Timings {
    pub fn switch(&mut self, on: bool, instructions: usize) {
        self.is_on = on;
        if on {
            self.totals.resize(instructions, Default::default());
        }
    }

    pub fn is_on(&self) -> bool {
        self.is_on
    }

    pub fn record(&mut self, at: usize, time: Duration) {
        self.totals[at].0 += 1;
        self.totals[at].1 += time;
    }

    fn of(&self, at: usize) -> (u64, Duration) {
        self.totals.get(at).copied().unwrap_or_default()
    }
}

/// The machine's limits, measured once.
pub fn peak(machine: &Machine) -> Peak {
    static MEASURED: Mutex<Vec<(Machine, Peak)>> = Mutex::new(Vec::new());
    let mut measured = MEASURED.lock().unwrap_or_else(PoisonError::into_inner);
    let known = measured
        .iter()
        .find(|(known, _)| known == machine)
        .map(|&(_, peak)| peak);
    known.unwrap_or_else(|| {
        measured.push((*machine, Peak::measure(machine)));
        measured[measured.len() - 1].1
    })
}

impl Compiled {
    /// The steps, plans and memory, with no times.
    pub fn profile(&self) -> Profile {
        self.profile_with(&Timings::default())
    }

    pub(crate) fn profile_with(&self, timings: &Timings) -> Profile {
        let machine = &self.options.machine;
        let memory = self.memory();
        let lasting = memory.total() - self.schedule.arena.bytes as u64;
        let (mut plans, mut planned) = (Vec::new(), FxHashMap::default());
        let mut step = |at: usize| {
            let step = &self.module.steps[at];
            let name = step.name.as_deref().unwrap_or_default().to_owned();
            let (kind, flops) = match &self.schedule.instructions[at] {
                Instruction::Launch(launch) => {
                    let plan = || PlanReport {
                        name: name.clone(),
                        text: launch.plan.report(),
                    };
                    planned.entry(at).or_insert_with(|| {
                        plans.push(plan());
                        plans.len() - 1..plans.len()
                    });
                    (launch.plan.kind, launch.plan.flops)
                }
                Instruction::Host { action, .. } => (self.module.actions[*action].kind(), 0),
                _ => return None,
            };
            let (executions, time) = timings.of(at);
            Some(Step {
                name,
                kind: kind.to_owned(),
                executions,
                seconds: time.as_secs_f64(),
                flops,
                bytes: step.bytes_moved(),
                live_bytes: lasting + self.schedule.arena.live[at] as u64,
                plans: planned.get(&at).cloned().unwrap_or_default(),
                ..Step::default()
            })
        };
        let program = |index: usize| {
            let mut positions = Vec::new();
            self.list_steps(ScopeId(index), &mut FxHashSet::default(), &mut positions);
            let runs = timings.of(self.schedule.spans[index].1).0;
            ProgramProfile {
                runs,
                steps: positions.into_iter().filter_map(&mut step).collect(),
            }
        };
        let programs: Vec<_> = (0..self.programs).map(program).collect();
        let peak = programs
            .iter()
            .any(|program| program.runs > 0)
            .then(|| peak(machine));
        let hardware = Hardware::Host(Host {
            description: machine.level.name().to_owned(),
            threads: machine.threads,
            peak_flops: peak.map_or(0.0, |peak| peak.flops),
            memory_bandwidth: peak.map_or(0.0, |peak| peak.bytes),
        });
        Profile {
            device: "Cpu".to_owned(),
            hardware,
            programs,
            plans,
            memory,
            warnings: Vec::new(),
        }
    }

    /// The steps of a scope in order, with those of each function at its first call.
    fn list_steps(
        &self,
        scope: ScopeId,
        listed: &mut FxHashSet<ScopeId>,
        positions: &mut Vec<usize>,
    ) {
        let (open, close) = self.schedule.spans[scope.0];
        for at in open..close {
            match self.module.steps[at].op {
                Op::Flow(Flow::Call(function)) if listed.insert(function) => {
                    self.list_steps(function, listed, positions)
                }
                _ => positions.push(at),
            }
        }
    }

    fn memory(&self) -> Memory {
        let buffers = &self.module.buffers;
        let constants = self
            .constants_in_use()
            .into_iter()
            .map(|id| buffers[id.0].bytes())
            .sum();
        let packs = self.schedule.packs.iter().filter(|pack| pack.is_shared);
        let parts = [
            ("constants", constants),
            (
                "packed weights",
                packs.map(|pack| pack.plan.routine.packed_bytes).sum(),
            ),
            ("variables", self.state_bytes),
            ("temporaries", self.schedule.arena.bytes),
            ("scratch", self.scratch_bytes * self.options.machine.threads),
        ];
        let used: FxHashSet<_> = self
            .module
            .steps
            .iter()
            .flat_map(|step| step.views())
            .map(|view| view.buffer)
            .collect();
        let mut used: Vec<_> = used.into_iter().collect();
        used.sort_unstable_by_key(|id| (Reverse(buffers[id.0].bytes()), *id));
        let largest = used
            .into_iter()
            .take(LARGEST_VARIABLES)
            .map(|id| LiveVariable {
                name: buffers[id.0]
                    .name
                    .as_deref()
                    .unwrap_or("temporary")
                    .to_owned(),
                bytes: buffers[id.0].bytes() as u64,
            });
        Memory {
            parts: parts
                .map(|(name, bytes)| (name.to_owned(), bytes as u64))
                .into(),
            largest: largest.collect(),
        }
    }
}
