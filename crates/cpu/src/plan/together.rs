//! One routine for several independent ones, so that they share each parallel region.

use std::ops::Range;

use tremula_graph::Result;
use tremula_kernel::{Buffers, Kernel, Machine, Routine};

use super::{Change, Plan, listing, plan_single};
use crate::ir::Problem;
use crate::memory::Extent;

/// A kernel, and where its memory lies within that of the whole.
struct Member {
    kernel: Box<dyn Kernel>,
    tasks: Range<usize>,
    operands: Range<usize>,
    packed: usize,
    workspace: usize,
}

/// The tasks of several kernels, one kernel after another.
#[derive(Default)]
struct Phase(Vec<Member>);

impl Kernel for Phase {
    fn tasks(&self) -> usize {
        self.0.last().map_or(0, |member| member.tasks.end)
    }

    fn scratch_bytes(&self) -> usize {
        self.0
            .iter()
            .map(|member| member.kernel.scratch_bytes())
            .max()
            .unwrap_or(0)
    }

    fn listing(&self) -> Option<String> {
        listing(self.0.iter().map(|member| &*member.kernel))
    }

    unsafe fn run(&self, task: usize, buffers: &Buffers, scratch: *mut u8) {
        let member = &self.0[self.0.partition_point(|member| member.tasks.end <= task)];
        let buffers = Buffers {
            operands: &buffers.operands[member.operands.clone()],
            packed: buffers.packed.wrapping_add(member.packed),
            workspace: buffers.workspace.wrapping_add(member.workspace),
        };
        // SAFETY: each member has its own part of what the caller vouches for.
        unsafe {
            member
                .kernel
                .run(task - member.tasks.start, &buffers, scratch)
        };
    }
}

pub fn plan(members: &[Problem], changes: &[Change], machine: &Machine) -> Result<Plan> {
    let mut whole = Plan::new("multi-convolution", Routine::default(), []);
    let (mut prepare, mut phases) = (Vec::<Phase>::new(), Vec::<Phase>::new());
    let (mut packed_bytes, mut workspace_bytes) = (Extent::default(), Extent::default());
    let (mut first_input, mut descriptions) = (0, Vec::new());
    for (number, problem) in members.iter().enumerate() {
        let inputs = first_input..first_input + problem.inputs.len();
        let Plan {
            routine,
            operands,
            packed_from,
            rereads_packed,
            flops,
            ..
        } = plan_single(problem, &changes[inputs.clone()], machine)?;
        let place = |own: usize| inputs.clone().nth(own).unwrap_or(changes.len() + number);
        let first_operand = whole.operands.len();
        whole.operands.extend(operands.into_iter().map(place));
        whole.packed_from.extend(packed_from.into_iter().map(place));
        whole.rereads_packed |= rereads_packed;
        whole.flops = whole.flops.saturating_add(flops);
        whole.routine.packing += &format!("{};", routine.packing);
        descriptions.push(routine.description);

        let (packed, workspace) = (
            packed_bytes.add(routine.packed_bytes),
            workspace_bytes.add(routine.workspace_bytes),
        );
        for (joint, kernels) in [
            (&mut prepare, routine.prepare),
            (&mut phases, routine.phases),
        ] {
            joint.resize_with(joint.len().max(kernels.len()), Phase::default);
            for (phase, kernel) in joint.iter_mut().zip(kernels) {
                let tasks = phase.tasks()..phase.tasks() + kernel.tasks();
                let operands = first_operand..whole.operands.len();
                phase.0.push(Member {
                    kernel,
                    tasks,
                    operands,
                    packed,
                    workspace,
                });
            }
        }
        first_input = inputs.end;
    }
    let boxed = |phases: Vec<Phase>| {
        phases
            .into_iter()
            .map(|phase| Box::new(phase) as _)
            .collect()
    };
    whole.routine = Routine {
        prepare: boxed(prepare),
        phases: boxed(phases),
        packed_bytes: packed_bytes.0,
        workspace_bytes: workspace_bytes.0,
        description: descriptions.join("\n"),
        ..whole.routine
    };
    Ok(whole)
}
