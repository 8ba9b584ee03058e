//! Maps, casts and fills.

use std::sync::Arc;

use tremula_types::{ElementType, Formula, Scalar, Term};

use crate::expr::{Lowered, lower};
use crate::ir::{Map, Op};
use crate::options::MapOptions;
use crate::tensor::overlap::find_overlap;
use crate::{Expr, Graph, Result, Sequence, Tensor, broadcast_shapes, ensure};

/// Element-wise operations. Where an output overlaps an input, the result is that of reading first.
impl Graph {
    /// A new tensor that holds `expr`, in the shape that its tensors broadcast to.
    pub fn map(&self, sequence: &mut Sequence, expr: impl Into<Expr>) -> Result<Tensor> {
        Ok(self.map_many(sequence, &[expr.into()])?.swap_remove(0))
    }

    /// Several expressions in one loop. The results share the shape that all the tensors broadcast
    /// to.
    pub fn map_many(&self, sequence: &mut Sequence, exprs: &[Expr]) -> Result<Vec<Tensor>> {
        let with_new_outputs = || {
            let lowered = lower(exprs, &[])?;
            let shape = lowered.inputs.iter().try_fold(Vec::new(), |shape, input| {
                broadcast_shapes(&shape, input.shape())
            })?;
            let output = |node: &usize| match lowered.metadata.get(node) {
                Some(metadata) => self
                    .variable(ElementType::U8, &shape, "map")?
                    .with_metadata(metadata),
                None => self.variable(lowered.formula.nodes[*node].ty, &shape, "map"),
            };
            let outputs = lowered
                .formula
                .outputs
                .iter()
                .map(output)
                .collect::<Result<Vec<_>>>()?;
            Ok((
                broadcast_map(lowered, outputs.clone(), &self.map_options)?,
                outputs,
            ))
        };
        let (map, outputs) = with_new_outputs()
            .map_err(|error: crate::Error| error.context(self.full_name("map")))?;
        self.record_map(sequence, map)?;
        Ok(outputs)
    }

    /// Writes `expr` to `output`, which has its type and a shape that its tensors broadcast to.
    pub fn map_with_output(
        &self,
        sequence: &mut Sequence,
        expr: impl Into<Expr>,
        output: &Tensor,
    ) -> Result<()> {
        self.map_many_with_outputs(sequence, &[expr.into()], &[output])
    }

    /// Writes each expression to its output. All are computed before any is stored.
    pub fn map_many_with_outputs<T: AsRef<Tensor>>(
        &self,
        sequence: &mut Sequence,
        exprs: &[Expr],
        outputs: &[T],
    ) -> Result<()> {
        let outputs: Vec<&Tensor> = outputs.iter().map(T::as_ref).collect();
        let checked = || {
            ensure!(
                exprs.len() == outputs.len(),
                "there are {} expressions for {} outputs",
                exprs.len(),
                outputs.len()
            );
            let lowered = lower(exprs, &outputs)?;
            check_outputs(&lowered, &outputs)?;
            broadcast_map(
                lowered,
                outputs.iter().copied().cloned().collect(),
                &self.map_options,
            )
        };
        self.record_map(
            sequence,
            checked().map_err(|error| error.context(self.full_name("map")))?,
        )
    }

    /// Binds the placeholders of each expression to `tensors`, and writes result `i` to tensor `i`.
    pub fn map_in_place<T: AsRef<Tensor>>(
        &self,
        sequence: &mut Sequence,
        exprs: &[Expr],
        tensors: &[T],
    ) -> Result<()> {
        let bound = exprs
            .iter()
            .map(|expr| expr.bind(tensors))
            .collect::<Result<Vec<_>>>()?;
        self.map_many_with_outputs(sequence, &bound, &tensors[..exprs.len().min(tensors.len())])
    }

    /// A new tensor with the values of `input` converted. For quarter, see
    /// [`Tensor::cast_quarter`].
    pub fn cast(
        &self,
        sequence: &mut Sequence,
        input: &Tensor,
        element_type: ElementType,
    ) -> Result<Tensor> {
        self.map(sequence, input.cast(element_type))
    }

    /// Converts the values of `input` to the type of `output`, which has the same shape.
    pub fn cast_with_output(
        &self,
        sequence: &mut Sequence,
        input: &Tensor,
        output: &Tensor,
    ) -> Result<()> {
        ensure!(
            input.shape() == output.shape(),
            "cast: {input} and {output} differ in shape"
        );
        self.map_with_output(sequence, cast_for(input.into(), output), output)
    }

    /// Sets every element of a view.
    pub fn fill(
        &self,
        sequence: &mut Sequence,
        tensor: &Tensor,
        value: impl Into<Scalar>,
    ) -> Result<()> {
        let expr = match tensor.metadata() {
            Some(metadata) => Expr::constant(ElementType::Float, value).cast_quarter(metadata),
            None => Expr::constant(tensor.element_type(), value),
        };
        self.named("fill").map_with_output(sequence, expr, tensor)
    }

    /// Sets every element of a view to zero.
    pub fn zero(&self, sequence: &mut Sequence, tensor: &Tensor) -> Result<()> {
        self.fill(sequence, tensor, 0)
    }

    fn record_map(&self, sequence: &mut Sequence, map: Map) -> Result<()> {
        if map.outputs.is_empty() {
            return Ok(());
        }
        if map.options.enable_generate_codelet {
            return self.record(sequence, "map", Op::Map(map));
        }
        let mut steps = Sequence::new();
        self.record_each_operation(&mut steps, &map)?;
        sequence.append(&steps)
    }

    /// Records a map for each operation, with a temporary for each value.
    fn record_each_operation(&self, sequence: &mut Sequence, map: &Map) -> Result<()> {
        let mut values: Vec<Tensor> = Vec::new();
        for (id, node) in map.formula.nodes.iter().enumerate() {
            let (mut formula, mut inputs) = (Formula::default(), Vec::new());
            let mut read = |tensor: &Tensor| {
                inputs.push(tensor.clone());
                formula.push(tensor.element_type(), Term::Input(inputs.len() - 1))
            };
            let result = match node.term {
                // An input that is a result is copied, since an earlier output may overlap it.
                Term::Input(index) if map.formula.outputs.contains(&id) => read(&map.inputs[index]),
                Term::Input(index) => {
                    values.push(map.inputs[index].clone());
                    continue;
                }
                term => {
                    let term = term.map_operands(|operand| read(&values[operand]));
                    formula.push(node.ty, term)
                }
            };
            formula.outputs.push(result);
            let value = self.variable(node.ty, map.outputs[0].shape(), "map")?;
            let single = Map {
                formula: formula.into(),
                inputs,
                outputs: vec![value.clone()],
                options: map.options.clone(),
            };
            self.record(sequence, "map", Op::Map(single))?;
            values.push(value);
        }
        for (&node, output) in map.formula.outputs.iter().zip(&map.outputs) {
            let (source, destination) = (values[node].clone(), output.clone());
            self.record(
                sequence,
                "map",
                Op::Copy {
                    source,
                    destination,
                },
            )?;
        }
        Ok(())
    }
}

/// `expr` converted to the type of `output`.
pub(super) fn cast_for(expr: Expr, output: &Tensor) -> Expr {
    output.metadata().map_or_else(
        || expr.cast(output.element_type()),
        |metadata| expr.cast_quarter(metadata),
    )
}

fn check_outputs(lowered: &Lowered, outputs: &[&Tensor]) -> Result<()> {
    for (node, output) in lowered.formula.outputs.iter().zip(outputs) {
        let result = lowered.formula.nodes[*node].ty;
        ensure!(
            result == output.element_type(),
            "a result of type {result} cannot be stored in {output}"
        );
        ensure!(
            lowered.metadata.get(node) == output.metadata(),
            "a quarter result must be cast to its output's metadata"
        );
        ensure!(
            output.shape() == outputs[0].shape(),
            "outputs {} and {output} differ in shape",
            outputs[0]
        );
    }
    if outputs.len() > 1 {
        let regions = outputs.iter().enumerate().flat_map(|(number, output)| {
            output.regions().iter().map(move |region| (region, number))
        });
        ensure!(
            find_overlap(regions.collect(), |_| true, |a, b| a != b).is_none(),
            "two outputs share an element"
        );
    }
    Ok(())
}

fn broadcast_map(lowered: Lowered, outputs: Vec<Tensor>, options: &MapOptions) -> Result<Map> {
    let shape = outputs.first().map_or(&[][..], Tensor::shape);
    let inputs = lowered
        .inputs
        .iter()
        .map(|input| input.broadcast_to(shape))
        .collect::<Result<_>>()?;
    Ok(Map {
        formula: Arc::new(lowered.formula),
        inputs,
        outputs,
        options: options.clone(),
    })
}
