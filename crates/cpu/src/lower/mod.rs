//! From a graph and its programs to a module.

mod handles;
mod operations;
mod tensors;

use std::sync::Arc;

use rustc_hash::FxHashMap;
use tremula_graph::ir::{self as graph, Definition, Region, Role};
use tremula_graph::{Function, Result, Sequence, Tensor};

pub use handles::{Handle, Handles};

use crate::ir::{Buffer, BufferId, Flow, Module, Op, Scope, ScopeId, Step, Storage, View};

/// Variable `i` of the graph is buffer `i` of the module.
struct Lowering<'a> {
    definition: &'a Definition,
    module: Module,
    /// The name of the operation at hand.
    name: Option<Arc<str>>,
    /// Copies out of temporaries that must follow the next step.
    pending: Vec<Step>,
    /// Concatenations that lie in a temporary already, and the position at which they were made.
    gathered: FxHashMap<Vec<Region>, (BufferId, usize)>,
    /// The position just after the last write to each variable, and after the last control flow.
    written_at: Vec<usize>,
    straight_from: usize,
    functions: FxHashMap<usize, ScopeId>,
    unlowered: Vec<(ScopeId, Function)>,
    random_state: Option<View>,
}

/// Lowers the user's programs, which become the module's first, and adds those that the host's
/// reads and writes need.
pub fn lower(definition: &Definition, programs: &[Sequence]) -> Result<(Module, Handles)> {
    let buffer = |variable: &graph::Variable| {
        let storage = variable
            .constant
            .clone()
            .map_or(Storage::Persistent, Storage::Constant);
        let weights = |role| role == tremula_graph::conv::ConvRole::Weights;
        Buffer {
            name: Some(variable.name.clone()),
            holds_weights: matches!(&variable.role, Role::ConvOperand(operand) if weights(operand.role)),
            ..Buffer::new(
                variable.tensor.element_type(),
                variable.tensor.num_elements(),
                storage,
            )
        }
    };
    let buffers = definition.variables.iter().map(buffer).collect();
    let mut lowering = Lowering {
        definition,
        module: Module {
            buffers,
            ..Module::default()
        },
        name: None,
        pending: Vec::new(),
        gathered: FxHashMap::default(),
        written_at: vec![0; definition.variables.len()],
        straight_from: 0,
        functions: FxHashMap::default(),
        unlowered: Vec::new(),
        random_state: None,
    };
    let handles = lowering.programs(programs)?;
    Ok((lowering.module, handles))
}

impl Lowering<'_> {
    fn emit(&mut self, step: Step) {
        for step in [step].into_iter().chain(std::mem::take(&mut self.pending)) {
            let after = self.module.steps.len() + 1;
            for output in &step.outputs {
                if let Some(written_at) = self.written_at.get_mut(output.buffer.0) {
                    *written_at = after;
                }
            }
            self.module.steps.push(Step {
                name: self.name.clone(),
                ..step
            });
        }
    }

    fn flow(&mut self, flow: Flow, scalar: Option<&Tensor>) -> Result<()> {
        let inputs = self.read_all(scalar)?;
        self.emit(Step::new(Op::Flow(flow), inputs, Vec::new()));
        self.straight_from = self.module.steps.len();
        Ok(())
    }

    fn scope(&mut self, scope: ScopeId, body: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.flow(Flow::Open(scope), None)?;
        body(self)?;
        self.flow(Flow::Close(scope), None)
    }

    /// Lowers the functions that have been called so far, and those that they call.
    fn called_functions(&mut self) -> Result<()> {
        while let Some((scope, function)) = self.unlowered.pop() {
            self.scope(scope, |this| this.sequence(function.body()))?;
        }
        Ok(())
    }

    /// The graph bounds the depth of this recursion.
    fn sequence(&mut self, sequence: &Sequence) -> Result<()> {
        for step in sequence.steps() {
            self.name = Some(step.name.clone());
            self.operation(&step.op)?;
        }
        Ok(())
    }

    fn repeat(&mut self, count: u64, body: &Sequence) -> Result<()> {
        match count {
            0 => Ok(()),
            1 => self.sequence(body),
            _ => {
                let scope = self.module.add_scope(Scope::Repeat(count));
                self.scope(scope, |this| this.sequence(body))
            }
        }
    }

    fn repeat_while(&mut self, repeat: &graph::While) -> Result<()> {
        let scope = self.module.add_scope(Scope::Loop);
        self.scope(scope, |this| {
            this.sequence(&repeat.condition)?;
            this.flow(
                Flow::Leave {
                    scope,
                    if_zero: repeat.proceed_if,
                },
                Some(&repeat.predicate),
            )?;
            this.sequence(&repeat.body)
        })
    }

    fn select(
        &mut self,
        control: &Tensor,
        cases: &[(i64, Sequence)],
        default: &Sequence,
    ) -> Result<()> {
        let last = ScopeId(self.module.scopes.len() + cases.len());
        let arms: Vec<_> = (0..=cases.len())
            .map(|_| self.module.add_scope(Scope::Arm { last }))
            .collect();
        let mut values: Vec<_> = cases
            .iter()
            .zip(&arms)
            .map(|(case, &arm)| (case.0, arm))
            .collect();
        values.sort_unstable_by_key(|&(value, _)| value);
        self.flow(
            Flow::Select {
                cases: values,
                otherwise: last,
            },
            Some(control),
        )?;
        let mut bodies = cases
            .iter()
            .map(|(_, body)| body)
            .chain([default])
            .zip(arms);
        bodies.try_for_each(|(body, arm)| self.scope(arm, |this| this.sequence(body)))
    }

    fn call(&mut self, function: &Function) -> Result<()> {
        let scope = *self.functions.entry(function.id()).or_insert_with(|| {
            let scope = self.module.add_scope(Scope::Function);
            self.unlowered.push((scope, function.clone()));
            scope
        });
        self.flow(Flow::Call(scope), None)
    }
}
