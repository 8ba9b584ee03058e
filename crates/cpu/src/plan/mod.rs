//! From a step to the kernels that compute it.

mod bands;
mod moves;
mod products;
mod rows;
mod together;

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tremula_graph::Result;
use tremula_kernel::{Kernel, Machine, Operand, Routine};
use tremula_types::{Formula, Term};

pub use rows::MAX_STAGE_OPERANDS;

use crate::ir::{Epilogue, Op, Problem, Reduction, View, identity};

/// How often an input changes, which decides whether packing it ahead of the runs pays.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Change {
    Never,
    /// Between runs, and it is known to hold weights.
    Seldom,
    BetweenRuns,
    DuringRuns,
}

pub struct Plan {
    pub routine: Routine,
    /// The routine's operands, as places among the step's inputs and then outputs.
    pub operands: Vec<usize>,
    /// The inputs that the packed buffer is made from, and whether runs may still read them.
    pub packed_from: Vec<usize>,
    pub rereads_packed: bool,
    pub flops: u64,
    /// What the step does, in a word or two.
    pub kind: &'static str,
}

impl Plan {
    fn new(
        kind: &'static str,
        routine: Routine,
        operands: impl IntoIterator<Item = usize>,
    ) -> Self {
        Self {
            routine,
            operands: operands.into_iter().collect(),
            packed_from: Vec::new(),
            rereads_packed: false,
            flops: 0,
            kind,
        }
    }

    /// The plan for people, with any generated code.
    pub fn report(&self) -> String {
        let code = listing(self.routine.phases.iter().map(Box::as_ref));
        [self.routine.description.clone()]
            .into_iter()
            .chain(code)
            .collect::<Vec<_>>()
            .join("\n")
    }

    fn with_flops(self, elements: usize, each: usize) -> Self {
        Self {
            flops: (elements as u64).saturating_mul(each as u64),
            ..self
        }
    }
}

fn listing<'a>(kernels: impl Iterator<Item = &'a dyn Kernel>) -> Option<String> {
    kernels
        .filter_map(Kernel::listing)
        .reduce(|all, next| all + "\n" + &next)
}

pub type Changes = SmallVec<[Change; 8]>;

/// Plans each distinct problem once.
#[derive(Default)]
pub struct Planner {
    plans: FxHashMap<(Problem, Changes, usize), Arc<Plan>>,
}

impl Planner {
    /// `changes` has an entry for each input of a convolution, and may be empty for other steps.
    pub fn plan(
        &mut self,
        problem: Problem,
        changes: Changes,
        machine: &Machine,
    ) -> Result<Arc<Plan>> {
        let key = (problem, changes, machine.threads);
        if let Some(plan) = self.plans.get(&key) {
            return Ok(plan.clone());
        }
        let plan = Arc::new(match &key.0.op {
            Op::Together(members) => together::plan(members, &key.1, machine)?,
            Op::Bands(chain) => bands::plan(chain, &key.1, machine),
            Op::Rows(chain) => rows::plan(self, &key.0, chain, machine)?,
            _ => plan_single(&key.0, &key.1, machine)?,
        });
        self.plans.insert(key, plan.clone());
        Ok(plan)
    }
}

fn operand(view: &View) -> Operand {
    Operand {
        ty: view.ty,
        strides: view.strides.to_vec(),
    }
}

fn operands(views: &[View]) -> Vec<Operand> {
    views.iter().map(operand).collect()
}

fn operations(formula: &Formula) -> usize {
    formula
        .nodes
        .iter()
        .filter(|node| !matches!(node.term, Term::Input(_) | Term::Constant(_)))
        .count()
}

fn plan_single(problem: &Problem, changes: &[Change], machine: &Machine) -> Result<Plan> {
    let Problem {
        op,
        inputs,
        outputs,
    } = problem;
    let (output, in_order) = (&outputs[0], 0..inputs.len() + outputs.len());
    Ok(match op {
        Op::Map(formula) => {
            let routine = tremula_map::map(
                formula,
                &output.shape,
                &operands(inputs),
                &operands(outputs),
                machine,
            );
            Plan::new("map", routine, in_order).with_flops(output.count(), operations(formula))
        }
        Op::Reduce(reduction) => {
            let routine = reduce(reduction, inputs, output).plan(machine);
            Plan::new("reduce", routine, in_order)
                .with_flops(output.count(), 1 + operations(&reduction.producer))
        }
        Op::Convolve(convolution) => {
            products::check_phases(convolution)?;
            products::plan(convolution, problem, changes, machine)
        }
        Op::Random(draw) => {
            let (entropy, source) = match inputs.is_empty() {
                true => (tremula_random::Entropy::State, [1, 0]),
                false => (
                    tremula_random::Entropy::Seed {
                        modifier: draw.modifier,
                    },
                    [0, 1],
                ),
            };
            let (distribution, ty, count) = (draw.distribution, output.ty, output.count());
            Plan::new(
                "random",
                tremula_random::Draw {
                    distribution,
                    ty,
                    count,
                    entropy,
                }
                .plan(machine),
                source,
            )
        }
        Op::SetSeed(modifier) => Plan::new(
            "seed",
            tremula_random::plan_set_seed(*modifier, machine),
            in_order,
        ),
        _ => moves::plan(problem, machine),
    })
}

fn epilogue(epilogue: &Epilogue, operands: Vec<Operand>) -> Option<tremula_kernel::Epilogue> {
    (!epilogue.is_none()).then(|| tremula_kernel::Epilogue {
        formula: epilogue.0.clone(),
        operands,
    })
}

fn reduce(reduction: &Reduction, inputs: &[View], output: &View) -> tremula_reduce::Reduction {
    let is_reduced = |axis: &usize| output.shape[*axis] > 1 && output.strides[*axis] == 0;
    let (axes, kept): (Vec<_>, Vec<_>) = (0..output.shape.len()).partition(is_reduced);
    let over_results = |view: &View| Operand {
        ty: view.ty,
        strides: kept.iter().map(|&axis| view.strides[axis]).collect(),
    };
    let (inputs, after) = reduction.epilogue.split(inputs);
    tremula_reduce::Reduction {
        op: reduction.op,
        shape: output.shape.to_vec(),
        axes,
        inputs: operands(inputs),
        producer: Some(reduction.producer.clone())
            .filter(|producer| *producer != identity(inputs[0].ty)),
        epilogue: epilogue(
            &reduction.epilogue,
            after.iter().map(over_results).collect(),
        ),
        output: over_results(output),
    }
}
