//! The kernel that takes each block of rows through all the stages of a chain.

use std::ptr;
use std::sync::Arc;

use tremula_graph::Result;
use tremula_kernel::{Buffers, Kernel, Machine, Routine, share};

use super::{Change, Changes, Plan, Planner, listing};
use crate::ir::{Op, Place, Problem, RowChain, Shape, Stage, Strides};
use crate::memory::Extent;

/// The most operands of one stage, whose addresses are worked out on the stack.
pub const MAX_STAGE_OPERANDS: usize = 12;

/// A product's right factor has no rows. It is the same for all the blocks of a head.
const RIGHT_FACTOR: usize = 1;

enum Source {
    /// An operand of the chain, and the bytes from one of its blocks to the next and along each
    /// batch axis.
    Operand(usize, isize, Strides),
    Scratch(usize),
}

struct PlannedStage {
    /// For a whole block, and for the last one.
    plans: [Arc<Plan>; 2],
    /// Whether the last block needs its right factor packed in another way.
    repacks: bool,
    /// Where that is packed in the scratch.
    packed: usize,
    sources: Vec<Source>,
}

struct Blocks {
    stages: Vec<PlannedStage>,
    /// Each position in the batch is a head, and has `count` blocks.
    batch: Shape,
    count: usize,
    tasks: usize,
    /// The scratch holds the chain's values and packed factors, then a stage's workspace, then
    /// its scratch.
    workspace: usize,
    stage_scratch: usize,
    scratch_bytes: usize,
}

impl Blocks {
    fn address(
        &self,
        source: &Source,
        [mut head, block]: [usize; 2],
        buffers: &Buffers,
        scratch: *mut u8,
    ) -> *mut u8 {
        match source {
            Source::Operand(index, stride, strides) => {
                let mut offset = block as isize * stride;
                for (size, stride) in self.batch.iter().zip(strides).rev() {
                    offset += (head % size) as isize * stride;
                    head /= size;
                }
                buffers.operands[*index].wrapping_offset(offset)
            }
            Source::Scratch(offset) => scratch.wrapping_add(*offset),
        }
    }
}

impl Kernel for Blocks {
    fn tasks(&self) -> usize {
        self.tasks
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

    unsafe fn run(&self, task: usize, buffers: &Buffers, scratch: *mut u8) {
        let mut operands = [ptr::null_mut(); MAX_STAGE_OPERANDS];
        let units = share(
            self.batch.iter().product::<usize>() * self.count,
            self.tasks,
            task,
        );
        for unit in units.clone() {
            let (head, block) = (unit / self.count, unit % self.count);
            let is_last = block + 1 == self.count;
            for stage in &self.stages {
                let plan = &stage.plans[usize::from(is_last)];
                for (operand, &place) in operands.iter_mut().zip(&plan.operands) {
                    *operand = self.address(&stage.sources[place], [head, block], buffers, scratch);
                }
                let buffers = Buffers {
                    operands: &operands[..plan.operands.len()],
                    packed: scratch.wrapping_add(stage.packed),
                    workspace: scratch.wrapping_add(self.workspace),
                };
                let packs = unit == units.start || block == 0 || (is_last && stage.repacks);
                let prepare = plan.routine.prepare.iter().filter(|_| packs);
                for kernel in prepare.chain(&plan.routine.phases) {
                    for task in 0..kernel.tasks() {
                        // SAFETY: no other block touches these rows, and the scratch was sized for this.
                        unsafe {
                            kernel.run(task, &buffers, scratch.wrapping_add(self.stage_scratch))
                        };
                    }
                }
            }
        }
    }
}

fn is_product(stage: &Stage) -> bool {
    matches!(stage.problem.op, Op::Convolve(_))
}

/// Plans a stage for so many rows of one head, on one thread.
fn plan_block(
    planner: &mut Planner,
    stage: &Stage,
    batch: usize,
    rows: usize,
    machine: &Machine,
) -> Result<Arc<Plan>> {
    let mut block = stage.problem.clone();
    let mut changes = Changes::new();
    if let Op::Convolve(product) = &mut block.op {
        // A network layer's weights may be transformed at a cost that one head would not repay.
        product.network_layer = false;
        changes.resize(block.inputs.len(), Change::DuringRuns);
        changes[RIGHT_FACTOR] = Change::Never;
    }
    for (index, view) in block
        .inputs
        .iter_mut()
        .chain(&mut block.outputs)
        .enumerate()
    {
        view.shape[..batch].fill(1);
        view.strides[..batch].fill(0);
        if !is_product(stage) || index != RIGHT_FACTOR {
            view.shape[batch] = rows;
            view.strides[batch] *= isize::from(rows > 1);
        }
    }
    planner.plan(
        block,
        changes,
        &Machine {
            threads: 1,
            ..*machine
        },
    )
}

fn sources(problem: &Problem, chain: &RowChain, stage: &Stage) -> Vec<Source> {
    let views = stage.problem.inputs.iter().chain(&stage.problem.outputs);
    let sources = views
        .zip(&stage.places)
        .enumerate()
        .map(|(index, (view, place))| {
            let bytes = |stride: &isize| stride * view.ty.size() as isize;
            let rows = if is_product(stage) && index == RIGHT_FACTOR {
                0
            } else {
                chain.block
            };
            let operand = |index| {
                let strides = view.strides[..chain.batch].iter().map(bytes).collect();
                Source::Operand(
                    index,
                    bytes(&view.strides[chain.batch]) * rows as isize,
                    strides,
                )
            };
            match *place {
                Place::Input(index) => operand(index),
                Place::Output(index) => operand(problem.inputs.len() + index),
                Place::Scratch(offset) => Source::Scratch(offset),
            }
        });
    sources.collect()
}

pub fn plan(
    planner: &mut Planner,
    problem: &Problem,
    chain: &RowChain,
    machine: &Machine,
) -> Result<Plan> {
    let shape = &chain.stages[0].problem.outputs[0].shape;
    let (batch, rows) = (Shape::from(&shape[..chain.batch]), shape[chain.batch]);
    let (heads, count) = (batch.iter().product::<usize>(), rows.div_ceil(chain.block));
    let (mut scratch, mut stages) = (Extent(chain.scratch_bytes), Vec::new());
    for stage in &chain.stages {
        let whole = plan_block(planner, stage, chain.batch, chain.block, machine)?;
        let last = plan_block(
            planner,
            stage,
            chain.batch,
            rows - (count - 1) * chain.block,
            machine,
        )?;
        stages.push(PlannedStage {
            repacks: whole.routine.packing != last.routine.packing,
            packed: scratch.add(whole.routine.packed_bytes.max(last.routine.packed_bytes)),
            plans: [whole, last],
            sources: sources(problem, chain, stage),
        });
    }

    let most = |bytes: fn(&Routine) -> usize| {
        let plans = stages.iter().flat_map(|stage| &stage.plans);
        plans.map(|plan| bytes(&plan.routine)).max().unwrap_or(0)
    };
    let workspace = scratch.add(most(|routine| routine.workspace_bytes));
    let stage_scratch = scratch.add(most(Routine::scratch_bytes));
    let mut description = format!(
        "rows: {} blocks of {} pass through {} stages",
        heads * count,
        chain.block,
        stages.len()
    );
    let mut flops = 0;
    for [whole, last] in stages.iter().map(|stage| &stage.plans) {
        description += &format!("\n{}", whole.routine.description);
        flops += heads as u64 * (whole.flops * (count as u64 - 1) + last.flops);
    }
    // Each task packs the heads that it meets, so as few as possible should share one.
    let (kind, tasks) = match is_product(&chain.stages[0]) {
        true if heads.is_multiple_of(machine.threads) || heads >= 8 * machine.threads => {
            ("attention", heads)
        }
        true => ("attention", machine.threads.min(heads * count)),
        false => ("row chain", count),
    };
    let blocks = Blocks {
        stages,
        batch,
        count,
        tasks,
        workspace,
        stage_scratch,
        scratch_bytes: scratch.0,
    };
    let operands = 0..problem.inputs.len() + problem.outputs.len();
    Ok(Plan {
        flops,
        ..Plan::new(kind, Routine::single(blocks, description), operands)
    })
}
