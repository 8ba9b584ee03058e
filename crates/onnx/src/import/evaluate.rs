//! Finds the values of tensors while the graph is still being built.

use rustc_hash::FxHashSet;
use tremula::Engine;
use tremula_graph::ir::{Access, Op, Step, VariableId};
use tremula_graph::{Bytes, Error, Graph, Result, Sequence, Tensor, ensure};
use tremula_reference::Interpreter;

use super::{Importer, Value};
use crate::Array;

/// The most elements that the interpreter is asked to touch. It takes tens of nanoseconds for
/// each, so beyond this a device is quicker.
const MAX_INTERPRETED: usize = 4096;

fn variables(tensor: &Tensor) -> impl Iterator<Item = VariableId> {
    tensor
        .regions()
        .iter()
        .map(|region| region.variable)
        .filter(|variable| !variable.is_constant())
}

/// Calls `visitor` with each tensor of a step and of the steps inside it.
fn visit_all<'a>(step: &'a Step, visitor: &mut impl FnMut(&'a Tensor, Access)) {
    step.op.visit(&mut *visitor);
    step.op
        .bodies()
        .into_iter()
        .flat_map(Sequence::steps)
        .for_each(|inner| visit_all(inner, visitor));
}

fn is_quick_to_interpret(steps: &Sequence, tensors: &[&Tensor]) -> bool {
    let mut elements: usize = tensors
        .iter()
        .map(|tensor| tensor.num_elements().min(MAX_INTERPRETED + 1))
        .sum();
    steps.steps().iter().all(|step| {
        step.op
            .visit(|tensor, _| elements = elements.saturating_add(tensor.num_elements()));
        elements <= MAX_INTERPRETED
            && step.op.bodies().is_empty()
            && !matches!(step.op, Op::Random(_))
    }) && elements <= MAX_INTERPRETED
}

impl Importer<'_> {
    fn read(&self, interpreter: &Interpreter, tensor: &Tensor) -> Result<Array> {
        Array::new(
            self.data_type(tensor),
            tensor.shape(),
            Bytes::copy_of(&interpreter.read_bytes(tensor))?,
        )
    }

    /// The value of a small view of constants.
    pub(super) fn peek(&self, tensor: &Tensor) -> Option<Array> {
        let is_plain =
            tensor.num_elements() <= MAX_INTERPRETED && variables(tensor).next().is_none();
        is_plain.then(|| self.read(&Interpreter::new(&self.graph), tensor).ok())?
    }

    /// The `results` of one node's `steps` as constants, if they are small and use no variable
    /// older than number `first_variable`.
    pub(super) fn fold(
        &self,
        steps: &Sequence,
        results: &[Value],
        first_variable: usize,
        name: &str,
    ) -> Result<Option<Vec<Value>>> {
        let mut is_closed = !steps.is_empty();
        let mut check = |tensor: &Tensor| {
            is_closed &= variables(tensor).all(|variable| variable.index() >= first_variable)
        };
        steps
            .steps()
            .iter()
            .for_each(|step| step.op.visit(|tensor, _| check(tensor)));
        let mut tensors = Vec::new();
        for result in results {
            let Value::Tensor(tensor) = result else {
                return Ok(None);
            };
            check(tensor);
            tensors.push(tensor);
        }
        if !is_closed || !is_quick_to_interpret(steps, &tensors) {
            return Ok(None);
        }
        let mut interpreter = Interpreter::new(&self.graph);
        interpreter.run(steps)?;
        let constant = |tensor| {
            self.constant(&self.read(&interpreter, tensor)?, name)
                .map(Value::Tensor)
        };
        tensors
            .into_iter()
            .map(constant)
            .collect::<Result<_>>()
            .map(Some)
    }

    /// The value of any tensor. The inputs that it depends on become part of the engine's key.
    pub(super) fn evaluate(&mut self, tensor: &Tensor) -> Result<Array> {
        if let Some(array) = self
            .peek(tensor)
            .or_else(|| self.known.get(tensor).cloned())
        {
            return Ok(array);
        }
        let (steps, sources) = self.steps_behind(tensor)?;
        let mut inputs = Vec::new();
        for (index, (array, &id)) in self.given.iter().zip(&self.model.body.inputs).enumerate() {
            if let (Some(array), Some(Value::Tensor(input))) = (array, &self.values[id])
                && variables(input).any(|variable| sources.contains(&variable))
            {
                let name = &self.model.inputs[index].name;
                ensure!(
                    array.bytes.len() == input.num_bytes(),
                    "the values of input {name:?} decide a shape, so they must be given"
                );
                self.deciding[index] = true;
                inputs.push((input.clone(), array.bytes));
            }
        }
        let seed = self.random.seed;
        if variables(&self.random.tensor).any(|variable| sources.contains(&variable)) {
            self.random.is_deciding = true;
            inputs.push((self.random.tensor.clone(), bytemuck::cast_slice(&seed)));
        }
        let touched: Vec<_> = inputs
            .iter()
            .map(|(input, _)| input)
            .chain([tensor])
            .collect();
        let array = if is_quick_to_interpret(&steps, &touched) {
            let mut interpreter = Interpreter::new(&self.graph);
            inputs
                .iter()
                .for_each(|(input, bytes)| interpreter.write_bytes(input, bytes));
            interpreter.run(&steps)?;
            self.read(&interpreter, tensor)?
        } else {
            Array::new(
                self.data_type(tensor),
                tensor.shape(),
                self.run_on_cpu(&steps, &inputs, tensor)?,
            )?
        };
        self.known.insert(tensor.clone(), array.clone());
        Ok(array)
    }

    /// The steps that `tensor` depends on, and every variable that they use.
    fn steps_behind(&self, tensor: &Tensor) -> Result<(Sequence, FxHashSet<VariableId>)> {
        let mut sources: FxHashSet<_> = variables(tensor).collect();
        let mut needed = Vec::new();
        for step in self
            .enclosing
            .iter()
            .chain([&self.program])
            .flat_map(Sequence::steps)
            .rev()
        {
            let mut is_needed = false;
            visit_all(step, &mut |tensor, access| {
                is_needed |= access != Access::Read
                    && variables(tensor).any(|variable| sources.contains(&variable));
            });
            if is_needed {
                visit_all(step, &mut |tensor, _| sources.extend(variables(tensor)));
                needed.push(step);
            }
        }
        let mut steps = Sequence::new();
        needed
            .into_iter()
            .rev()
            .try_for_each(|step| steps.push(step.clone()))?;
        if !sources.is_disjoint(&self.looping) {
            return Err(Error::unsupported(
                "a shape changes from one turn of a loop to the next",
            ));
        }
        Ok((steps, sources))
    }

    fn run_on_cpu(
        &mut self,
        steps: &Sequence,
        inputs: &[(Tensor, &[u8])],
        tensor: &Tensor,
    ) -> Result<Bytes> {
        let graph = Graph::from_definition(self.graph.definition());
        for (input, bytes) in inputs {
            graph.set_initial_bytes(input, Bytes::copy_of(bytes)?)?;
        }
        let handle = graph.host_read_bytes(tensor, "value")?;
        let mut engine = Engine::with_options(self.host, &graph, [steps], &self.options.engine)?;
        engine.run(0)?;
        self.probes.push(engine.executable().clone());
        Bytes::copy_of(&engine.read(&handle)?)
    }
}
