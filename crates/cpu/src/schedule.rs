//! Turns a module's steps into instructions, whose operands are entries in one table of addresses.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use tremula_graph::{ElementType, Result};
use tremula_kernel::Machine;

use crate::arena::{self, Arena};
use crate::crew::LEAST_EFFORT;
use crate::ir::{BufferId, Flow, Module, Op, Problem, Scope, ScopeId, Step, View};
use crate::memory::Extent;
use crate::plan::{Change, Plan, Planner};

/// What an address counts from.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Base {
    Buffer(BufferId),
    Arena,
    /// An entry of [`Schedule::packs`].
    Pack(usize),
}

/// When a routine's packed buffer is filled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Packing {
    AtLoad,
    /// When the entry of [`Schedule::packs`] is out of date.
    AfterWrite(usize),
    EachTime,
}

pub struct Launch {
    pub plan: Arc<Plan>,
    /// The next two entries of the table are the packed buffer and the workspace.
    pub operands: Range<usize>,
    pub packing: Packing,
    pub effort: u64,
}

/// Instruction `i` is step `i`. Each scope has a register: a loop's count, or where a call returns.
pub enum Instruction {
    Launch(Launch),
    Host {
        action: usize,
        operands: Range<usize>,
    },
    Continue,
    Jump(usize),
    SetCount {
        scope: ScopeId,
        count: u64,
    },
    CountDown {
        scope: ScopeId,
        body: usize,
    },
    Leave {
        operand: usize,
        if_zero: bool,
        exit: usize,
    },
    Select {
        operand: usize,
        ty: ElementType,
        cases: Vec<(i64, usize)>,
        otherwise: usize,
    },
    Call {
        function: ScopeId,
        entry: usize,
    },
    Return(ScopeId),
    Stop,
}

/// A packed buffer that lasts from run to run.
pub struct Pack {
    pub step: usize,
    pub plan: Arc<Plan>,
    /// It is made of constants, so engines can share it.
    pub is_shared: bool,
}

/// The buffers that a program or function touches, temporaries aside.
#[derive(Default)]
pub struct Footprint {
    pub reads: FxHashSet<BufferId>,
    pub writes: FxHashSet<BufferId>,
}

pub struct Schedule {
    pub instructions: Vec<Instruction>,
    /// Each is a base and a number of bytes.
    pub addresses: Vec<(Base, usize)>,
    /// By scope: where it opens and closes.
    pub spans: Vec<(usize, usize)>,
    pub packs: Vec<Pack>,
    pub arena: Arena,
    /// By program. All functions count as one, under `None`.
    pub footprints: FxHashMap<Option<ScopeId>, Footprint>,
}

/// Each step with the program that it is in, or `None` in a function.
pub fn with_programs(module: &Module) -> impl Iterator<Item = (Option<ScopeId>, &Step)> {
    module.steps.iter().scan(None, |program, step| {
        if let Op::Flow(Flow::Open(scope)) = step.op {
            match module.scopes[scope.0] {
                Scope::Program => *program = Some(scope),
                Scope::Function => *program = None,
                _ => {}
            }
        }
        Some((*program, step))
    })
}

fn footprints(module: &Module) -> FxHashMap<Option<ScopeId>, Footprint> {
    let mut footprints = FxHashMap::from_iter([(None, Footprint::default())]);
    let lasting = |view: &View| Some(view.buffer).filter(|id| !module.buffers[id.0].is_temporary());
    for (program, step) in with_programs(module) {
        let footprint = footprints.entry(program).or_default();
        footprint.reads.extend(step.reads().filter_map(lasting));
        footprint
            .writes
            .extend(step.outputs.iter().filter_map(lasting));
    }
    footprints
}

fn address(view: &View) -> (Base, usize) {
    (Base::Buffer(view.buffer), view.offset * view.ty.size())
}

impl Schedule {
    pub fn new(module: &Module, planner: &mut Planner, machine: &Machine) -> Result<Self> {
        let footprints = footprints(module);
        let change = |program: Option<ScopeId>, view: &View| {
            let buffer = &module.buffers[view.buffer.0];
            let writes = |footprint: &Footprint| footprint.writes.contains(&view.buffer);
            let is_written = || match program {
                Some(_) => writes(&footprints[&program]) || writes(&footprints[&None]),
                None => footprints.values().any(writes),
            };
            match buffer {
                _ if buffer.is_constant() => Change::Never,
                _ if buffer.is_temporary() || is_written() => Change::DuringRuns,
                _ if buffer.holds_weights => Change::Seldom,
                _ => Change::BetweenRuns,
            }
        };

        let mut spans = vec![(0, 0); module.scopes.len()];
        let mut plans = Vec::with_capacity(module.steps.len());
        for (at, (program, step)) in with_programs(module).enumerate() {
            match step.op {
                Op::Flow(Flow::Open(scope)) => spans[scope.0].0 = at,
                Op::Flow(Flow::Close(scope)) => spans[scope.0].1 = at,
                _ => {}
            }
            let plan = || -> Result<_> {
                let packs = matches!(step.op, Op::Convolve(_) | Op::Together(_) | Op::Bands(_));
                let changes = step
                    .inputs
                    .iter()
                    .filter(|_| packs)
                    .map(|view| change(program, view));
                let plan = planner
                    .plan(Problem::of(step), changes.collect(), machine)
                    .map_err(|error| step.blame(error))?;
                let most = plan
                    .packed_from
                    .iter()
                    .map(|&input| change(program, &step.inputs[input]))
                    .max();
                Ok((plan, most))
            };
            plans.push(step.is_pure().then(plan).transpose()?);
        }

        let arena = arena::place(module, |at| match &plans[at] {
            Some((plan, None | Some(Change::DuringRuns))) => transient(plan).0,
            Some((plan, _)) => plan.routine.workspace_bytes,
            None => 0,
        });
        let (instructions, addresses, packs) = Default::default();
        let mut schedule = Self {
            instructions,
            addresses,
            spans,
            packs,
            arena,
            footprints,
        };
        for (step, plan) in module.steps.iter().zip(plans) {
            let instruction = match plan {
                Some((plan, change)) => Instruction::Launch(schedule.launch(step, plan, change)),
                None => schedule.control(module, step),
            };
            schedule.instructions.push(instruction);
        }
        Ok(schedule)
    }

    fn add_addresses(
        &mut self,
        addresses: impl IntoIterator<Item = (Base, usize)>,
    ) -> Range<usize> {
        let start = self.addresses.len();
        self.addresses.extend(addresses);
        start..self.addresses.len()
    }

    /// `change` is how often the packed inputs change, if there are any.
    fn launch(&mut self, step: &Step, plan: Arc<Plan>, change: Option<Change>) -> Launch {
        let at = self.instructions.len();
        let workspace = self.arena.workspaces[at];
        let (packing, packed) = match change {
            None | Some(Change::DuringRuns) => (
                Packing::EachTime,
                (Base::Arena, workspace + transient(&plan).1),
            ),
            Some(change) => {
                let (pack, is_shared) = (self.packs.len(), change == Change::Never);
                self.packs.push(Pack {
                    step: at,
                    plan: plan.clone(),
                    is_shared,
                });
                (
                    if is_shared {
                        Packing::AtLoad
                    } else {
                        Packing::AfterWrite(pack)
                    },
                    (Base::Pack(pack), 0),
                )
            }
        };
        let operands =
            self.add_addresses(plan.operands.iter().map(|&place| address(step.view(place))));
        self.addresses.extend([packed, (Base::Arena, workspace)]);
        let effort = plan
            .flops
            .saturating_add(step.bytes_moved())
            .max(LEAST_EFFORT);
        Launch {
            plan,
            operands,
            packing,
            effort,
        }
    }

    fn control(&mut self, module: &Module, step: &Step) -> Instruction {
        let operands = self.add_addresses(step.views().map(address));
        let (open, close) = (
            |scope: &ScopeId| self.spans[scope.0].0,
            |scope: &ScopeId| self.spans[scope.0].1,
        );
        let operand = operands.start;
        match &step.op {
            Op::Host { action, .. } => Instruction::Host {
                action: *action,
                operands,
            },
            Op::Flow(Flow::Open(scope)) => match module.scopes[scope.0] {
                Scope::Repeat(count) => Instruction::SetCount {
                    scope: *scope,
                    count,
                },
                _ => Instruction::Continue,
            },
            Op::Flow(Flow::Close(scope)) => match module.scopes[scope.0] {
                Scope::Program => Instruction::Stop,
                Scope::Function => Instruction::Return(*scope),
                Scope::Repeat(_) => Instruction::CountDown {
                    scope: *scope,
                    body: open(scope) + 1,
                },
                Scope::Loop => Instruction::Jump(open(scope) + 1),
                Scope::Arm { last } => Instruction::Jump(close(&last) + 1),
            },
            Op::Flow(Flow::Leave { scope, if_zero }) => Instruction::Leave {
                operand,
                if_zero: *if_zero,
                exit: close(scope) + 1,
            },
            Op::Flow(Flow::Select { cases, otherwise }) => Instruction::Select {
                operand,
                ty: step.inputs[0].ty,
                cases: cases
                    .iter()
                    .map(|(value, arm)| (*value, open(arm) + 1))
                    .collect(),
                otherwise: open(otherwise) + 1,
            },
            Op::Flow(Flow::Call(function)) => Instruction::Call {
                function: *function,
                entry: open(function) + 1,
            },
            _ => Instruction::Continue,
        }
    }

    pub fn launches(&self) -> impl Iterator<Item = &Launch> {
        self.instructions
            .iter()
            .filter_map(|instruction| match instruction {
                Instruction::Launch(launch) => Some(launch),
                _ => None,
            })
    }
}

/// The bytes of a workspace followed by a packed buffer, and where the latter starts.
pub fn transient(plan: &Plan) -> (usize, usize) {
    let mut extent = Extent::default();
    extent.add(plan.routine.workspace_bytes);
    let packed = extent.add(plan.routine.packed_bytes);
    (extent.0, packed)
}
