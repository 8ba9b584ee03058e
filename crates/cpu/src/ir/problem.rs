//! Steps apart from where their data lies, as the planner sees them.

use super::{BufferId, Op, Step, View};

/// An operation and the types, shapes and strides of its operands. Equal problems share a plan.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Problem {
    pub op: Op,
    pub inputs: Vec<View>,
    pub outputs: Vec<View>,
}

impl Problem {
    pub fn of(step: &Step) -> Self {
        let anywhere = |view: &View| {
            let below = view.offset - view.extent().start;
            View {
                buffer: BufferId(0),
                offset: below,
                ..view.clone()
            }
        };
        Self {
            op: step.op.clone(),
            inputs: step.inputs.iter().map(anywhere).collect(),
            outputs: step.outputs.iter().map(anywhere).collect(),
        }
    }
}

/// Stages that run over the same independent rows.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RowChain {
    pub stages: Vec<Stage>,
    /// How many batch axes come before the axis of the rows.
    pub batch: usize,
    /// The rows that pass through all stages together.
    pub block: usize,
    /// What a block needs for the values that no later step reads.
    pub scratch_bytes: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Stage {
    pub problem: Problem,
    /// Where the inputs lie, then the outputs.
    pub places: Vec<Place>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    /// In this input of the chain.
    Input(usize),
    /// In this output of the chain.
    Output(usize),
    /// This many bytes into the thread's scratch, for the current block only.
    Scratch(usize),
}
