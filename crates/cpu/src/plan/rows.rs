//! The kernel that takes each block of rows through all the stages of a chain.

use std::ptr;
use std::sync::Arc;

use tremula_graph::Result;
use tremula_kernel::{Buffers, Kernel, Machine, Routine};

use super::{Changes, Plan, Planner, listing};
use crate::ir::{Place, Problem, RowChain, Stage};
use crate::memory::Extent;

/// The most operands of one stage, whose addresses are worked out on the stack.
pub const MAX_STAGE_OPERANDS: usize = 12;

enum Source {
    /// An operand of the chain, and the bytes from one of its blocks to the next.
    Operand(usize, isize),
    Scratch(usize),
}

struct PlannedStage {
    /// For a whole block, and for the last one.
    plans: [Arc<Plan>; 2],
    sources: Vec<Source>,
}

struct Blocks {
    stages: Vec<PlannedStage>,
    count: usize,
    /// The scratch holds the chain's values, then a stage's workspace, then its scratch.
    workspace: usize,
    stage_scratch: usize,
    scratch_bytes: usize,
}

impl Kernel for Blocks {
    fn tasks(&self) -> usize {
        self.count
    }

    fn scratch_bytes(&self) -> usize {
        self.scratch_bytes
    }

    fn listing(&self) -> Option<String> {
        listing(
            self.stages
                .iter()
                .flat_map(|stage| &stage.plans[0].routine.phases)
                .map(Box::as_ref),
        )
    }

    unsafe fn run(&self, block: usize, buffers: &Buffers, scratch: *mut u8) {
        let mut operands = [ptr::null_mut(); MAX_STAGE_OPERANDS];
        for stage in &self.stages {
            let plan = &stage.plans[usize::from(block + 1 == self.count)];
            for (operand, &place) in operands.iter_mut().zip(&plan.operands) {
                *operand = match stage.sources[place] {
                    Source::Operand(index, stride) => {
                        buffers.operands[index].wrapping_offset(block as isize * stride)
                    }
                    Source::Scratch(offset) => scratch.wrapping_add(offset),
                };
            }
            let buffers = Buffers {
                operands: &operands[..plan.operands.len()],
                packed: buffers.packed,
                workspace: scratch.wrapping_add(self.workspace),
            };
            for kernel in &plan.routine.phases {
                for task in 0..kernel.tasks() {
                    // SAFETY: no other block touches these rows, and the scratch was sized for this.
                    unsafe { kernel.run(task, &buffers, scratch.wrapping_add(self.stage_scratch)) };
                }
            }
        }
    }
}

pub fn plan(
    planner: &mut Planner,
    problem: &Problem,
    chain: &RowChain,
    machine: &Machine,
) -> Result<Plan> {
    let rows = chain.stages[0].problem.outputs[0].shape[0];
    let count = rows.div_ceil(chain.block);
    let one_core = Machine {
        threads: 1,
        ..*machine
    };
    let mut plan_stage = |Stage {
                              problem: stage,
                              places,
                          }: &Stage|
     -> Result<PlannedStage> {
        let mut plan_for = |rows: usize| {
            let mut block = stage.clone();
            for view in block.inputs.iter_mut().chain(&mut block.outputs) {
                view.shape[0] = rows;
                view.strides[0] *= isize::from(rows > 1);
            }
            planner.plan(block, Changes::new(), &one_core)
        };
        let sources = stage
            .inputs
            .iter()
            .chain(&stage.outputs)
            .zip(places)
            .map(|(view, place)| {
                let stride = view.strides[0] * (chain.block * view.ty.size()) as isize;
                match *place {
                    Place::Input(index) => Source::Operand(index, stride),
                    Place::Output(index) => Source::Operand(problem.inputs.len() + index, stride),
                    Place::Scratch(offset) => Source::Scratch(offset),
                }
            });
        let plans = [
            plan_for(chain.block)?,
            plan_for(rows - (count - 1) * chain.block)?,
        ];
        Ok(PlannedStage {
            plans,
            sources: sources.collect(),
        })
    };
    let stages = chain
        .stages
        .iter()
        .map(&mut plan_stage)
        .collect::<Result<Vec<_>>>()?;

    let most = |bytes: fn(&Routine) -> usize| {
        stages
            .iter()
            .flat_map(|stage| &stage.plans)
            .map(|plan| bytes(&plan.routine))
            .max()
            .unwrap_or(0)
    };
    let mut scratch = Extent(chain.scratch_bytes);
    let workspace = scratch.add(most(|routine| routine.workspace_bytes));
    let stage_scratch = scratch.add(most(Routine::scratch_bytes));
    let mut description = format!(
        "rows: {count} blocks of {} pass through {} stages",
        chain.block,
        stages.len()
    );
    let mut flops = 0;
    for PlannedStage {
        plans: [whole, last],
        ..
    } in &stages
    {
        description += &format!("\n{}", whole.routine.description);
        flops += whole.flops * (count as u64 - 1) + last.flops;
    }
    let blocks = Blocks {
        stages,
        count,
        workspace,
        stage_scratch,
        scratch_bytes: scratch.0,
    };
    let operands = 0..problem.inputs.len() + problem.outputs.len();
    Ok(Plan {
        flops,
        ..Plan::new("row chain", Routine::single(blocks, description), operands)
    })
}
