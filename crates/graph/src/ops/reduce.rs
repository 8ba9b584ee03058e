//! Reductions and scans.

use tremula_types::{ElementType, ReduceOp, Scalar};

use crate::ir::{Op, Reduce, Scan};
use crate::options::ReduceOptions;
use crate::{Expr, Graph, Result, Sequence, Tensor, ensure};

/// How to reduce. A plain [`ReduceOp`] converts into one.
#[derive(Clone, Debug)]
pub struct Reduction {
    op: ReduceOp,
    scale: Option<Tensor>,
    update: bool,
    output_type: Option<ElementType>,
    options: ReduceOptions,
}

impl Reduction {
    /// A reduction with no scale, whose result has the input's type.
    pub fn new(op: ReduceOp) -> Self {
        Self {
            op,
            scale: None,
            update: false,
            output_type: None,
            options: ReduceOptions::default(),
        }
    }

    /// Multiplies a sum by this one-element float tensor, or adds it to a `LogAdd`.
    #[must_use]
    pub fn scale(self, scale: &Tensor) -> Self {
        Self {
            scale: Some(scale.clone()),
            ..self
        }
    }

    /// Whether to combine the result with what the output holds. Only sums and `LogAdd` can.
    #[must_use]
    pub fn update(self, update: bool) -> Self {
        Self { update, ..self }
    }

    /// The type of a new result. A float may be reduced to any float type; a given output keeps its
    /// own.
    #[must_use]
    pub fn output_type(self, element_type: ElementType) -> Self {
        Self {
            output_type: Some(element_type),
            ..self
        }
    }

    /// The types of partial results.
    #[must_use]
    pub fn options(self, options: ReduceOptions) -> Self {
        Self { options, ..self }
    }

    fn check(&self, input: &Tensor, output: &Tensor) -> Result<()> {
        let (op, from, to) = (self.op, input.element_type(), output.element_type());
        ensure!(op.accepts(from), "reduce: {op} is not defined on {input}");
        ensure!(
            from == to || from.is_float() && to.is_float(),
            "reduce: {input} cannot be reduced to {to}"
        );
        let is_sum = matches!(op, ReduceOp::Add | ReduceOp::SquareAdd | ReduceOp::LogAdd);
        ensure!(
            is_sum || self.scale.is_none() && !self.update,
            "reduce: {op} takes no scale and cannot update"
        );
        if let Some(scale) = &self.scale {
            let is_float = scale.element_type() == ElementType::Float && scale.num_elements() == 1;
            ensure!(is_float, "reduce: the scale must be one float, not {scale}");
        }
        Ok(())
    }

    /// The plain result `plain`, of type `working`, after the scale and the update of `output`.
    fn finish(&self, plain: Expr, working: ElementType, output: &Tensor) -> Result<Expr> {
        let in_logs = self.op == ReduceOp::LogAdd;
        let scaled = match &self.scale {
            Some(scale) if in_logs => plain + scale.reshape(&[])?.cast(working),
            Some(scale) => plain * scale.reshape(&[])?.cast(working),
            None => plain,
        };
        let old = output.cast(working);
        let updated = match self.update {
            true if in_logs => {
                let (high, low) = (old.max(&scaled), old.min(&scaled));
                Expr::select(&high, &high + (low - &high).exp().log1p(), high.is_inf())
            }
            true => old + scaled,
            false => scaled,
        };
        Ok(updated.cast(output.element_type()))
    }
}

impl From<ReduceOp> for Reduction {
    fn from(op: ReduceOp) -> Self {
        Self::new(op)
    }
}

/// Reductions. `dims` is a set, and the result has the input's shape without those dimensions.
impl Graph {
    /// Reduces to a new tensor.
    pub fn reduce(
        &self,
        sequence: &mut Sequence,
        input: &Tensor,
        dims: &[usize],
        how: impl Into<Reduction>,
    ) -> Result<Tensor> {
        let how = how.into();
        ensure!(!how.update, "reduce: an update needs an output to update");
        let element_type = how.output_type.unwrap_or(input.element_type());
        let output = self.variable(element_type, &split_dims(input, dims)?.1, "reduce")?;
        self.reduce_with_output(sequence, input, dims, how, &output)?;
        Ok(output)
    }

    /// Reduces into `output`, whose shape need match only once dimensions of size 1 are dropped.
    pub fn reduce_with_output(
        &self,
        sequence: &mut Sequence,
        input: &Tensor,
        dims: &[usize],
        how: impl Into<Reduction>,
        output: &Tensor,
    ) -> Result<()> {
        let how = how.into();
        how.check(input, output)?;
        let (axes, shape) = split_dims(input, dims)?;
        let fits = shape
            .iter()
            .filter(|&&size| size != 1)
            .eq(output.shape().iter().filter(|&&size| size != 1));
        ensure!(
            fits,
            "reduce: dimensions {dims:?} of {input} reduce to {shape:?}, not to {output}"
        );
        let output = output.reshape(&shape)?;
        self.check_destination(&output)
            .map_err(|error| error.context("reduce"))?;
        let working = match (input.element_type(), output.element_type()) {
            (ElementType::Double, _) | (_, ElementType::Double) => ElementType::Double,
            (ty, _) if ty.is_float() => ElementType::Float,
            (ty, _) => ty,
        };
        let plain = match axes.iter().map(|&axis| input.shape()[axis]).product() {
            0usize if how.update => return Ok(()),
            0 => return self.fill(sequence, &output, identity(how.op, working)),
            1 if how.op == ReduceOp::SquareAdd => input.reshape(&shape)?.cast(working).square(),
            1 => input.reshape(&shape)?.cast(working),
            _ => {
                let is_final = how.scale.is_none() && !how.update;
                let sums = if is_final {
                    output.clone()
                } else {
                    self.variable(working, &shape, "reduce")?
                };
                let reduce = Reduce {
                    op: how.op,
                    input: input.clone(),
                    axes,
                    output: sums.clone(),
                    options: how.options.clone(),
                };
                self.record(sequence, "reduce", Op::Reduce(reduce))?;
                if is_final {
                    return Ok(());
                }
                sums.into()
            }
        };
        self.named("reduce").map_with_output(
            sequence,
            how.finish(plain, working, &output)?,
            &output,
        )
    }

    /// Independent reductions, each an input, its dimensions and how to reduce, to new tensors.
    pub fn reduce_many(
        &self,
        sequence: &mut Sequence,
        reductions: &[(&Tensor, &[usize], Reduction)],
    ) -> Result<Vec<Tensor>> {
        reductions
            .iter()
            .map(|(input, dims, how)| self.reduce(sequence, input, dims, how.clone()))
            .collect()
    }

    /// Independent reductions, each into its entry of `outputs`.
    pub fn reduce_many_with_outputs<T: AsRef<Tensor>>(
        &self,
        sequence: &mut Sequence,
        reductions: &[(&Tensor, &[usize], Reduction)],
        outputs: &[T],
    ) -> Result<()> {
        ensure!(
            reductions.len() == outputs.len(),
            "reduce: there are {} reductions for {} outputs",
            reductions.len(),
            outputs.len()
        );
        let mut each = reductions.iter().zip(outputs);
        each.try_for_each(|((input, dims, how), output)| {
            self.reduce_with_output(sequence, input, dims, how.clone(), output.as_ref())
        })
    }

    /// The running `Add`, `Mul`, `Min` or `Max` along `dim`. An exclusive scan leaves each element
    /// out of its own result.
    pub fn scan(
        &self,
        sequence: &mut Sequence,
        input: &Tensor,
        dim: usize,
        op: ReduceOp,
        exclusive: bool,
    ) -> Result<Tensor> {
        input.dim(dim).map_err(|error| error.context("scan"))?;
        let is_scan = matches!(
            op,
            ReduceOp::Add | ReduceOp::Mul | ReduceOp::Min | ReduceOp::Max
        );
        ensure!(
            is_scan && op.accepts(input.element_type()),
            "scan: {op} is not defined on {input}"
        );
        let output = self.result_like(input, input.shape(), "scan")?;
        self.record(
            sequence,
            "scan",
            Op::Scan(Scan {
                op,
                input: input.clone(),
                axis: dim,
                exclusive,
                output: output.clone(),
            }),
        )?;
        Ok(output)
    }
}

/// The reduced dimensions in order, and the sizes of the others.
fn split_dims(input: &Tensor, dims: &[usize]) -> Result<(Vec<usize>, Vec<usize>)> {
    dims.iter()
        .try_for_each(|&dim| input.dim(dim).map(drop))
        .map_err(|error| error.context("reduce"))?;
    let (axes, kept): (Vec<_>, Vec<_>) = (0..input.rank()).partition(|dim| dims.contains(dim));
    Ok((
        axes,
        kept.into_iter().map(|dim| input.shape()[dim]).collect(),
    ))
}

/// The result of reducing nothing.
fn identity(op: ReduceOp, element_type: ElementType) -> Scalar {
    let value = match op {
        ReduceOp::Add | ReduceOp::SquareAdd | ReduceOp::LogicalOr => 0.0,
        ReduceOp::Mul | ReduceOp::LogicalAnd => 1.0,
        ReduceOp::Min => f64::INFINITY,
        ReduceOp::Max | ReduceOp::LogAdd => f64::NEG_INFINITY,
    };
    Scalar::from(value).cast(element_type)
}
