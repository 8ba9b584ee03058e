//! Reductions over any set of dimensions, with element-wise work fused before and after.
//!
//! Two vector loops do all the arithmetic: one folds each row of a block into a value, and one
//! folds rows into each other. A plan is a list of passes of those. A pass takes only as many
//! elements into one total as keeps a sum within 1e-5, and leaves partial results for the next.
//! That cascade also gives threads their work, so the order of a sum depends on the shape and the
//! strides alone.

mod fold;
mod job;

mod passes;
mod sweep;

use tremula_kernel::{Epilogue, Machine, Operand, Routine};
use tremula_types::{Formula, ReduceOp};

/// A reduction. Its operands are the inputs, then the epilogue's operands, then the output.
///
/// Floating-point elements are combined in float, or in double if either side is double. Integers
/// wrap. With nothing to combine, the result is the operation's identity.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reduction {
    /// How elements combine. It must accept their type.
    pub op: ReduceOp,
    /// The shape of every input.
    pub shape: Vec<usize>,
    /// The dimensions to reduce. The output has the others, in order.
    pub axes: Vec<usize>,
    /// What is reduced, or else the producer's inputs.
    pub inputs: Vec<Operand>,
    /// A formula whose one result is what is reduced. It is never stored whole.
    pub producer: Option<Formula>,
    /// Work on each result before it is stored, such as the scale of a mean.
    pub epilogue: Option<Epilogue>,
    /// The results. Without an epilogue they are cast to its type.
    pub output: Operand,
}

impl Reduction {
    /// Plans the reduction.
    pub fn plan(&self, machine: &Machine) -> Routine {
        let mut workspace = job::Workspace::default();
        let jobs = job::jobs(self, &mut workspace);
        passes::plan(jobs, workspace, machine)
    }
}
