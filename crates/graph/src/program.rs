//! Programs: sequences of steps, and the control flow that nests them.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use tremula_types::{ElementType, Scalar};

use crate::ir::{If, Op, Step, Switch, While};
use crate::{Error, Graph, Result, Tensor, ensure, limits};

/// A program: steps that run in order. It is cheap to clone, and whatever uses one takes it as it
/// is then.
#[derive(Clone, Debug, Default)]
pub struct Sequence {
    steps: Arc<Vec<Step>>,
    depth: usize,
    total_steps: usize,
}

impl Sequence {
    /// A program that does nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether there are no steps.
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    /// Adds the steps of `other` at the end.
    pub fn append(&mut self, other: &Sequence) -> Result<()> {
        self.grow(other.depth, other.steps.len(), other.total_steps)?
            .extend_from_slice(&other.steps);
        Ok(())
    }

    /// Makes room for `listed` more steps, which with their bodies come to `steps`.
    fn grow(&mut self, depth: usize, listed: usize, steps: usize) -> Result<&mut Vec<Step>> {
        limits::check(
            "nested loops, branches and calls",
            depth,
            limits::MAX_PROGRAM_DEPTH,
        )?;
        limits::check(
            "steps in one program",
            self.total_steps + steps,
            limits::MAX_PROGRAM_STEPS,
        )?;
        let list = Arc::make_mut(&mut self.steps);
        list.try_reserve(listed).map_err(Error::out_of_memory)?;
        self.depth = self.depth.max(depth);
        self.total_steps += steps;
        Ok(list)
    }
}

/// What devices need.
impl Sequence {
    /// The steps, in order.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// Adds a step unchecked, but for the limits on a program's size.
    pub fn push(&mut self, step: Step) -> Result<()> {
        let bodies = step.op.bodies();
        let depth = bodies.iter().map(|body| body.depth + 1).max().unwrap_or(0);
        let nested: usize = bodies.iter().map(|body| body.total_steps).sum();
        self.grow(depth, 1, nested + 1)?.push(step);
        Ok(())
    }

    /// Calls `visitor` with every step, each before those nested in it.
    pub fn walk<'a>(&'a self, visitor: &mut impl FnMut(&'a Step)) {
        for step in self.steps() {
            visitor(step);
            step.op
                .bodies()
                .into_iter()
                .for_each(|body| body.walk(visitor));
        }
    }
}

impl AsRef<Sequence> for Sequence {
    fn as_ref(&self) -> &Sequence {
        self
    }
}

/// A program whose code is shared by every [`call`](Graph::call) of it. It has no arguments and
/// cannot call itself.
#[derive(Clone, Debug)]
pub struct Function(Arc<Sequence>);

impl Function {
    /// A function that runs `body`.
    pub fn new(body: &Sequence) -> Self {
        Self(Arc::new(body.clone()))
    }

    /// What a call runs.
    pub fn body(&self) -> &Sequence {
        &self.0
    }

    /// A number that the function shares with its clones and with no other living function.
    pub fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }
}

/// Copies and control flow. A predicate is a one-element tensor, true unless it is zero.
impl Graph {
    /// Copies between views of one type and element count, in row-major order. They may overlap.
    ///
    /// Quarter values are encoded again if the two have different metadata.
    pub fn copy(
        &self,
        sequence: &mut Sequence,
        source: &Tensor,
        destination: &Tensor,
    ) -> Result<()> {
        let fits = source.element_type() == destination.element_type()
            && source.num_elements() == destination.num_elements();
        ensure!(
            fits,
            "copy: {source} and {destination} differ in type or element count"
        );
        let source = source.reshape(destination.shape())?;
        if source.metadata() != destination.metadata() {
            return self.cast_with_output(sequence, &source, destination);
        }
        self.record(
            sequence,
            "copy",
            Op::Copy {
                source,
                destination: destination.clone(),
            },
        )
    }

    /// A new tensor that holds the present values of `source`.
    pub fn duplicate(&self, sequence: &mut Sequence, source: &Tensor) -> Result<Tensor> {
        let duplicate = self.result_like(source, source.shape(), "duplicate")?;
        self.copy(sequence, source, &duplicate)?;
        Ok(duplicate)
    }

    /// Runs `body` `count` times.
    pub fn repeat(&self, sequence: &mut Sequence, count: u64, body: &Sequence) -> Result<()> {
        self.record(
            sequence,
            "repeat",
            Op::Repeat {
                count,
                body: body.clone(),
            },
        )
    }

    /// Runs `condition`, leaves if `predicate` is false, runs `body`, and starts again.
    pub fn repeat_while_true(
        &self,
        sequence: &mut Sequence,
        condition: &Sequence,
        predicate: &Tensor,
        body: &Sequence,
    ) -> Result<()> {
        self.repeat_while(sequence, condition, predicate, true, body)
    }

    /// Runs `condition`, leaves if `predicate` is true, runs `body`, and starts again.
    pub fn repeat_while_false(
        &self,
        sequence: &mut Sequence,
        condition: &Sequence,
        predicate: &Tensor,
        body: &Sequence,
    ) -> Result<()> {
        self.repeat_while(sequence, condition, predicate, false, body)
    }

    /// Runs `then` if `predicate` is true, and `otherwise` if it is not.
    pub fn if_else(
        &self,
        sequence: &mut Sequence,
        predicate: &Tensor,
        then: &Sequence,
        otherwise: &Sequence,
    ) -> Result<()> {
        let predicate = self.control_value(sequence, "if", predicate, ElementType::Bool)?;
        self.record(
            sequence,
            "if",
            Op::If(If {
                predicate,
                then: then.clone(),
                otherwise: otherwise.clone(),
            }),
        )
    }

    /// Runs the case whose value the one-element integer `control` holds, or else `default`.
    pub fn switch(
        &self,
        sequence: &mut Sequence,
        control: &Tensor,
        cases: &[(i64, Sequence)],
        default: &Sequence,
    ) -> Result<()> {
        let element_type = control.element_type();
        ensure!(
            element_type.is_integer(),
            "switch: the control must be an integer, not {control}"
        );
        let mut seen = FxHashSet::default();
        for &(value, _) in cases {
            ensure!(
                Scalar::from(value).is_exact_in(element_type),
                "switch: {element_type} cannot hold case {value}"
            );
            ensure!(seen.insert(value), "switch: case {value} appears twice");
        }
        let control = self.control_value(sequence, "switch", control, ElementType::I64)?;
        self.record(
            sequence,
            "switch",
            Op::Switch(Switch {
                control,
                cases: cases.to_vec(),
                default: default.clone(),
            }),
        )
    }

    /// Runs a function.
    pub fn call(&self, sequence: &mut Sequence, function: &Function) -> Result<()> {
        self.record(sequence, "call", Op::Call(function.clone()))
    }

    /// Prints `title` and the values of `tensor` on the host.
    pub fn print(&self, sequence: &mut Sequence, title: &str, tensor: &Tensor) -> Result<()> {
        let tensor = match tensor.element_type() {
            ElementType::Quarter => self.map(sequence, tensor.cast(ElementType::Float))?,
            _ => tensor.clone(),
        };
        self.record(
            sequence,
            "print",
            Op::Print {
                title: title.into(),
                tensor,
            },
        )
    }

    /// Declares the contents of `tensor` dead, so that its memory can be reused until it is next
    /// written.
    pub fn write_undef(&self, sequence: &mut Sequence, tensor: &Tensor) -> Result<()> {
        self.record(sequence, "write_undef", Op::WriteUndef(tensor.clone()))
    }

    fn repeat_while(
        &self,
        sequence: &mut Sequence,
        condition: &Sequence,
        predicate: &Tensor,
        proceed_if: bool,
        body: &Sequence,
    ) -> Result<()> {
        let mut condition = condition.clone();
        let predicate =
            self.control_value(&mut condition, "while", predicate, ElementType::Bool)?;
        self.record(
            sequence,
            "while",
            Op::While(While {
                condition,
                predicate,
                proceed_if,
                body: body.clone(),
            }),
        )
    }

    /// A one-element tensor as a scalar of the one type that devices branch on.
    fn control_value(
        &self,
        sequence: &mut Sequence,
        operation: &str,
        tensor: &Tensor,
        element_type: ElementType,
    ) -> Result<Tensor> {
        ensure!(
            tensor.num_elements() == 1,
            "{operation}: {tensor} must have exactly one element"
        );
        let scalar = tensor.reshape(&[])?;
        if scalar.element_type() == element_type {
            Ok(scalar)
        } else {
            self.named(operation)
                .map(sequence, scalar.cast(element_type))
        }
    }
}
