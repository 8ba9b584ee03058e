//! The pipeline from a graph to everything that is known before there is any data.

use std::sync::{Arc, Mutex, PoisonError};

use rustc_hash::FxHashSet;
use tremula_graph::ir::{self, Definition};
use tremula_graph::{Result, Sequence};
use tremula_kernel::Machine;

use crate::cache::WeightCache;
use crate::constants::Constants;
use crate::crew::Interrupt;
use crate::ir::{BufferId, Module, Problem, Step, Storage};
use crate::lower::{Handles, lower};
use crate::memory::{Extent, check_memory, staggered};
use crate::passes;
use crate::plan::{Change, Plan, Planner};
use crate::schedule::{Base, Instruction, Packing, Schedule};

/// About what compiling needs for each strided piece of each operand.
const BYTES_PER_VIEW: usize = 768;

/// The strided pieces of all operands, with those of each function counted once.
fn count_views<'a>(
    programs: impl IntoIterator<Item = &'a Sequence>,
    functions: &mut FxHashSet<usize>,
) -> usize {
    let mut count = 0;
    for step in programs.into_iter().flat_map(Sequence::steps) {
        step.op.visit(|tensor, _| count += tensor.regions().len());
        if !matches!(&step.op, ir::Op::Call(function) if !functions.insert(function.id())) {
            count += count_views(step.op.bodies(), functions);
        }
    }
    count
}

/// How to compile.
#[derive(Clone)]
pub struct Options {
    /// The processor, and how many threads run the programs.
    pub machine: Machine,
    /// Whether to run the optimising passes.
    pub optimise: bool,
    /// Where packed weights are looked for and kept.
    pub weight_cache: WeightCache,
    /// Asked from time to time whether a long run should stop.
    pub interrupt: Option<Interrupt>,
}

/// Programs that are planned and placed, and that any number of [`Instance`](crate::Instance)s run.
pub struct Compiled {
    pub(crate) definition: Arc<Definition>,
    pub(crate) options: Options,
    pub(crate) programs: usize,
    pub(crate) module: Module,
    pub(crate) handles: Handles,
    pub(crate) schedule: Schedule,
    /// A plan for each step of the module's setup.
    pub(crate) setup: Vec<Arc<Plan>>,
    /// The persistent buffers and the packs made from them, and where each lies in an instance.
    pub(crate) state: Vec<(Base, usize)>,
    pub(crate) state_bytes: usize,
    pub(crate) scratch_bytes: usize,
    constants: Mutex<Option<Arc<Constants>>>,
}

impl Compiled {
    /// Compiles programs. It neither allocates nor reads any tensor's data but for scalars.
    pub fn new(
        definition: Arc<Definition>,
        programs: &[Sequence],
        options: Options,
    ) -> Result<Self> {
        programs
            .iter()
            .try_for_each(|program| definition.check_program(program))?;
        let views = count_views(programs, &mut FxHashSet::default());
        check_memory(views.saturating_mul(BYTES_PER_VIEW))
            .map_err(|error| error.context("compiling"))?;
        let (mut module, handles) = lower(&definition, programs)?;
        passes::run(&mut module, &options.machine, options.optimise);

        let viewed = module
            .steps
            .iter()
            .chain(&module.setup)
            .flat_map(Step::views)
            .map(|view| view.buffer);
        let mut used: Vec<_> = viewed
            .chain(handles.all().map(|handle| handle.buffer))
            .collect();
        used.sort_unstable();
        used.dedup();
        // Planners need not cope with sizes that no machine has.
        let needs_memory = used
            .iter()
            .map(|id| &module.buffers[id.0])
            .filter(|buffer| !buffer.is_constant());
        if let Some(largest) = needs_memory.max_by_key(|buffer| buffer.bytes()) {
            let name = largest.name.as_deref().unwrap_or("a temporary");
            check_memory(largest.bytes()).map_err(|error| error.context(name))?;
        }

        let constants = module
            .buffers
            .iter()
            .filter(|buffer| matches!(buffer.storage, Storage::Constant(_)));
        let constant_bytes = constants.map(|buffer| buffer.bytes()).sum();
        let planner = &mut Planner::default();
        let schedule = Schedule::new(
            &module,
            planner,
            &Machine {
                constant_bytes,
                ..options.machine
            },
        )?;
        let plan = |step: &Step| {
            let changes = step.inputs.iter().map(|_| Change::DuringRuns).collect();
            planner
                .plan(Problem::of(step), changes, &options.machine)
                .map_err(|error| step.blame(error))
        };
        let setup = module.setup.iter().map(plan).collect::<Result<_>>()?;

        let persistent = used
            .into_iter()
            .filter(|id| matches!(module.buffers[id.0].storage, Storage::Persistent));
        let persistent = persistent.map(|id| (Base::Buffer(id), module.buffers[id.0].bytes()));
        let packs = schedule
            .packs
            .iter()
            .enumerate()
            .filter(|(_, pack)| !pack.is_shared);
        let packs = packs.map(|(index, pack)| (Base::Pack(index), pack.plan.routine.packed_bytes));
        let mut extent = Extent::default();
        let state = persistent
            .chain(packs)
            .map(|(base, bytes)| (base, extent.add(staggered(bytes))))
            .collect();
        let scratch_bytes = schedule
            .launches()
            .map(|launch| launch.plan.routine.scratch_bytes())
            .max();
        let compiled = Self {
            definition,
            options,
            programs: programs.len(),
            module,
            handles,
            schedule,
            setup,
            state,
            state_bytes: extent.0,
            scratch_bytes: scratch_bytes.unwrap_or(0),
            constants: Mutex::default(),
        };
        check_memory(compiled.instance_bytes())?;
        Ok(compiled)
    }

    /// What each instance needs for itself.
    pub fn instance_bytes(&self) -> usize {
        let scratch = self
            .scratch_bytes
            .saturating_mul(self.options.machine.threads);
        self.state_bytes
            .saturating_add(self.schedule.arena.bytes)
            .saturating_add(scratch)
    }

    /// The constant buffers that runs read where they lie, not just to pack them.
    pub(crate) fn constants_in_use(&self) -> Vec<BufferId> {
        let mut seen = FxHashSet::default();
        let steps = self.module.steps.iter().zip(&self.schedule.instructions);
        let inputs = steps.flat_map(|(step, instruction)| {
            let packed = match instruction {
                Instruction::Launch(launch)
                    if launch.packing == Packing::AtLoad && !launch.plan.rereads_packed =>
                {
                    &launch.plan.packed_from[..]
                }
                _ => &[],
            };
            step.inputs
                .iter()
                .enumerate()
                .filter(|(index, _)| !packed.contains(index))
                .map(|(_, view)| view.buffer)
        });
        inputs
            .filter(|&id| self.module.buffers[id.0].is_constant() && seen.insert(id))
            .collect()
    }

    /// What loading computes and keeps for all instances, with its size.
    pub(crate) fn shared_data(&self) -> Vec<(Base, usize)> {
        let buffers = self
            .constants_in_use()
            .into_iter()
            .map(|id| (id, &self.module.buffers[id.0]));
        let folded = buffers.filter(|(_, buffer)| matches!(buffer.storage, Storage::Folded));
        let packs = self
            .schedule
            .packs
            .iter()
            .enumerate()
            .filter(|(_, pack)| pack.is_shared);
        let packs = packs.map(|(index, pack)| (Base::Pack(index), pack.plan.routine.packed_bytes));
        folded
            .map(|(id, buffer)| (Base::Buffer(id), buffer.bytes()))
            .chain(packs)
            .collect()
    }

    pub(crate) fn constants(&self) -> Result<Arc<Constants>> {
        let mut constants = self
            .constants
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        match &*constants {
            Some(loaded) => Ok(loaded.clone()),
            None => Ok(constants.insert(Arc::new(Constants::load(self)?)).clone()),
        }
    }
}
