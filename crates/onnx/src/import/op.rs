//! All that an operator needs to lower one node.

use tremula_graph::{
    Distribution, Element, ElementType, Error, Expr, Graph, ReduceOp, Reduction, Result, Scalar,
    Seed, Sequence, Tensor, ensure, limits,
};

use super::{Importer, Value};
use crate::model::{Body, Node};
use crate::{Array, DataType, SessionOptions};

/// Odd and large, so that the turns of nested loops do not meet the same seeds.
const SEED_MULTIPLIER: u64 = 0x9e37_79b1;

/// The dimension that `axis` names among `rank`, counting from the end if it is negative.
pub(crate) fn axis(axis: i64, rank: usize) -> Result<usize> {
    let dim = usize::try_from(if axis < 0 { axis + rank as i64 } else { axis })
        .ok()
        .filter(|&dim| dim < rank);
    dim.ok_or_else(|| Error::invalid(format_args!("axis {axis} is out of range for rank {rank}")))
}

/// A number from the model as a size, small enough that a few can be added.
pub(crate) fn size(value: i64) -> Result<usize> {
    let size = usize::try_from(value)
        .map_err(|_| Error::invalid(format_args!("size {value} is negative")))?;
    limits::check("elements", size, limits::MAX_ELEMENTS)?;
    Ok(size)
}

/// One node while it is lowered.
pub(crate) struct Op<'a, 'm> {
    pub node: &'a Node,
    /// The graph, under the node's name.
    pub graph: Graph,
    pub steps: Sequence,
    pub inputs: Vec<Option<Value>>,
    pub(super) importer: &'a mut Importer<'m>,
    /// The number of the first variable made since `steps` was last empty.
    first_variable: usize,
}

impl<'a, 'm> Op<'a, 'm> {
    pub(super) fn new(
        importer: &'a mut Importer<'m>,
        node: &'a Node,
        inputs: Vec<Option<Value>>,
    ) -> Self {
        let first_variable = importer.graph.definition().variables.len();
        Self {
            node,
            graph: importer.graph.named(&node.name),
            steps: Sequence::new(),
            inputs,
            importer,
            first_variable,
        }
    }

    pub(super) fn lower(mut self) -> Result<Vec<Value>> {
        let results = self.node.operator.lower(&mut self)?;
        if let Some(constants) =
            self.importer
                .fold(&self.steps, &results, self.first_variable, &self.node.name)?
        {
            return Ok(constants);
        }
        self.flush()?;
        Ok(results)
    }

    /// Hands the steps so far to the program.
    pub(super) fn flush(&mut self) -> Result<()> {
        self.first_variable = self.graph.definition().variables.len();
        self.importer
            .program
            .append(&std::mem::take(&mut self.steps))
    }

    pub fn options(&self) -> &'m SessionOptions {
        self.importer.options
    }

    /// Lowers a subgraph in place.
    pub fn inline(&mut self, body: &Body, arguments: Vec<Value>) -> Result<Vec<Value>> {
        ensure!(
            arguments.len() == body.inputs.len(),
            "its subgraph has {} inputs, not {}",
            body.inputs.len(),
            arguments.len()
        );
        self.flush()?;
        for (&id, argument) in body.inputs.iter().zip(arguments) {
            self.importer.values[id] = Some(argument);
        }
        let results = self.importer.body(body)?;
        self.flush()?;
        Ok(results)
    }
}

/// The node's inputs.
impl Op<'_, '_> {
    pub fn value(&self, index: usize) -> Result<Value> {
        self.inputs
            .get(index)
            .cloned()
            .flatten()
            .ok_or_else(|| Error::invalid(format_args!("input {index} is missing")))
    }

    pub fn input(&self, index: usize) -> Result<Tensor> {
        self.value(index)?.tensor()
    }

    pub fn optional(&self, index: usize) -> Option<Tensor> {
        self.inputs.get(index)?.as_ref()?.tensor().ok()
    }

    /// The inputs of a node that takes one or more.
    pub fn all_inputs(&self) -> Result<Vec<Tensor>> {
        (0..self.inputs.len().max(1))
            .map(|index| self.input(index))
            .collect()
    }

    /// An input of a given rank, and its shape.
    pub fn shaped<const RANK: usize>(&self, index: usize) -> Result<(Tensor, [usize; RANK])> {
        let tensor = self.input(index)?;
        let shape = tensor.shape().try_into().map_err(|_| {
            Error::invalid(format_args!(
                "input {index} is {tensor}, not of rank {RANK}"
            ))
        })?;
        Ok((tensor, shape))
    }

    /// The dimension of `tensor` that the `axis` attribute names.
    pub fn axis(&self, tensor: &Tensor, default: i64) -> Result<usize> {
        axis(self.node.int_or("axis", default), tensor.rank())
    }

    pub fn data_type(&self, tensor: &Tensor) -> DataType {
        self.importer.data_type(tensor)
    }

    /// Whether `tensor` is one of the model's inputs, as it was given.
    pub fn is_model_input(&self, tensor: &Tensor) -> bool {
        self.graph
            .definition()
            .host_writes
            .iter()
            .any(|input| input.tensor.regions() == tensor.regions())
    }
}

/// Values that are needed now. One that depends on the model's inputs ties the engine to theirs.
impl Op<'_, '_> {
    /// The value of a small constant, which costs nothing and ties nothing.
    pub fn peek(&self, tensor: &Tensor) -> Option<Array> {
        self.importer.peek(tensor)
    }

    /// The value of a constant that has one element.
    pub fn peek_number(&self, tensor: &Tensor) -> Option<f64> {
        (tensor.num_elements() == 1)
            .then(|| self.peek(tensor))?
            .map(|array| array.floats()[0])
    }

    pub fn evaluate(&mut self, tensor: &Tensor) -> Result<Array> {
        if !self.steps.is_empty() {
            self.flush()?;
        }
        self.importer.evaluate(tensor)
    }

    pub fn known(&mut self, index: usize) -> Result<Array> {
        self.evaluate(&self.input(index)?)
    }

    /// Numbers that later opsets take as input `index`, and earlier ones as an attribute.
    pub fn ints_or_attribute(&mut self, index: usize, name: &str) -> Result<Option<Vec<i64>>> {
        match self.optional(index) {
            Some(_) => Ok(Some(self.known(index)?.ints())),
            None => Ok(self.node.ints(name).map(<[i64]>::to_vec)),
        }
    }

    pub fn sizes(&mut self, index: usize) -> Result<Vec<usize>> {
        self.known(index)?.ints().into_iter().map(size).collect()
    }

    fn single(&mut self, index: usize) -> Result<Array> {
        let tensor = self.input(index)?;
        ensure!(
            tensor.num_elements() == 1,
            "input {index} must be one number, not {tensor}"
        );
        self.evaluate(&tensor)
    }

    pub fn int(&mut self, index: usize) -> Result<i64> {
        Ok(self.single(index)?.ints()[0])
    }

    pub fn float(&mut self, index: usize) -> Result<f64> {
        Ok(self.single(index)?.floats()[0])
    }

    pub fn optional_int(&mut self, index: usize) -> Result<Option<i64>> {
        self.optional(index).map(|_| self.int(index)).transpose()
    }
}

/// Short forms of the graph's calls.
impl Op<'_, '_> {
    pub fn map(&mut self, expr: impl Into<Expr>) -> Result<Tensor> {
        self.graph.map(&mut self.steps, expr)
    }

    /// `tensor` itself if it has that type already.
    pub fn cast(&mut self, tensor: &Tensor, ty: ElementType) -> Result<Tensor> {
        if tensor.element_type() == ty {
            Ok(tensor.clone())
        } else {
            self.map(tensor.cast(ty))
        }
    }

    /// `tensor` in the type that it is computed in.
    pub fn widen(&mut self, tensor: &Tensor) -> Result<Tensor> {
        self.cast(tensor, tremula_layers::working_type(tensor.element_type()))
    }

    /// `expr` rounded to any type, the quarter ones too.
    pub fn converted(&self, expr: Expr, data_type: DataType) -> Expr {
        match self.importer.metadata(data_type) {
            Some(metadata) => expr.cast(ElementType::Float).cast_quarter(metadata),
            None => expr.cast(data_type.element_type()),
        }
    }

    /// The bits of `tensor` as another type of the same size.
    pub fn reinterpret(&self, tensor: &Tensor, data_type: DataType) -> Result<Tensor> {
        self.importer.typed(data_type, |ty| tensor.reinterpret(ty))
    }

    pub fn reduce(
        &mut self,
        tensor: &Tensor,
        dims: &[usize],
        how: impl Into<Reduction>,
    ) -> Result<Tensor> {
        let how = how.into().options(self.options().reduce.clone());
        self.graph.reduce(&mut self.steps, tensor, dims, how)
    }

    /// Reduces all of an expression to one element.
    pub fn reduce_all(&mut self, expr: impl Into<Expr>, how: ReduceOp) -> Result<Tensor> {
        let values = self.map(expr)?;
        self.reduce(&values.flatten(), &[0], how)
    }

    pub fn matmul(&mut self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        tremula_layers::batched_matmul(
            &self.graph,
            &mut self.steps,
            a,
            b,
            &self.importer.options.matmul,
        )
    }

    pub fn duplicate(&mut self, tensor: &Tensor) -> Result<Tensor> {
        self.graph.duplicate(&mut self.steps, tensor)
    }

    pub fn gather(&mut self, data: &Tensor, indices: &Tensor, dim: usize) -> Result<Tensor> {
        self.graph.gather(&mut self.steps, data, indices, dim)
    }

    pub fn array(&self, array: &Array) -> Result<Tensor> {
        self.importer.constant(array, &self.node.name)
    }

    pub fn vector<T: Element>(&self, values: Vec<T>) -> Result<Tensor> {
        self.array(&Array::from_vec(&[values.len()], values)?)
    }

    /// One value, broadcast.
    pub fn full(
        &self,
        ty: ElementType,
        shape: &[usize],
        value: impl Into<Scalar>,
    ) -> Result<Tensor> {
        self.graph.scalar(ty, value)?.broadcast_to(shape)
    }

    /// `0..count`, followed by `trailing` dimensions of size 1.
    pub fn iota(&self, count: usize, trailing: usize) -> Result<Tensor> {
        tremula_layers::iota(&self.graph, count)?.reshape_partial(1..1, &vec![1; trailing])
    }

    /// Fresh random numbers at each run, and at each turn of the loops that this node is in.
    pub fn random(
        &mut self,
        distribution: Distribution,
        ty: ElementType,
        shape: &[usize],
    ) -> Result<Tensor> {
        let Importer { random, turns, .. } = &mut *self.importer;
        random.streams += 1;
        let mut words = random.tensor.clone();
        for turn in turns {
            let mixed = &words * SEED_MULTIPLIER + turn.cast(ElementType::U32);
            words = self.graph.map(&mut self.steps, mixed)?;
        }
        let (seed, output) = (
            Seed::new(&words, random.streams)?,
            self.graph.variable(ty, shape, "random")?,
        );
        self.graph
            .random_with_output(&mut self.steps, distribution, &output, Some(&seed))?;
        Ok(output)
    }

    /// Makes a run fail with `message` if `is_wrong` holds anywhere.
    pub fn fail_if(&mut self, is_wrong: Expr, message: String) -> Result<()> {
        let is_wrong = self.reduce_all(is_wrong, ReduceOp::LogicalOr)?;
        let Importer {
            fault,
            fault_messages,
            ..
        } = &mut *self.importer;
        fault_messages.push(format!("{}: {message}", self.node));
        let first_fault = Expr::select(
            fault_messages.len() as u64,
            &*fault,
            is_wrong & fault.equal(0),
        );
        self.graph
            .map_with_output(&mut self.steps, first_fault, fault)
    }

    /// Remembers that `padded` is `source` with zeros round it, which a convolution can add itself.
    pub fn note_zero_padding(&mut self, padded: &Tensor, source: Tensor, padding: Vec<[usize; 2]>) {
        self.importer
            .zero_padded
            .insert(padded.clone(), (source, padding));
    }

    pub fn zero_padding(&self, tensor: &Tensor) -> Option<(Tensor, Vec<[usize; 2]>)> {
        self.importer.zero_padded.get(tensor).cloned()
    }
}
