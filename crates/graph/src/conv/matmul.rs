//! Matrix multiplication, recorded as a convolution with a field and a kernel of one element.

use tremula_types::ElementType;

use super::multi::{SLOTS, together};
use super::{ConvParams, ConvTask, Convolution, Direction};
use crate::options::{FullyConnectedPass, MatMulOptions, MultiConvOptions, PlanConstraints};
use crate::{Error, Graph, Result, Scale, Sequence, Tensor, ensure};

/// The types and shapes of a product: `[m, k]` by `[k, n]`, or `[groups, m, k]` by `[groups, k, n]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MatMulParams {
    input_type: ElementType,
    output_type: ElementType,
    grouped: bool,
    sizes: [usize; 4],
}

impl MatMulParams {
    /// The product of operands with these shapes. Nothing is broadcast.
    pub fn new(
        input_type: ElementType,
        output_type: ElementType,
        a: &[usize],
        b: &[usize],
    ) -> Result<Self> {
        let sizes = match (a, b) {
            (&[m, k], &[rows, n]) if k == rows => [1, m, k, n],
            (&[groups, m, k], &[others, rows, n]) if (groups, k) == (others, rows) => {
                [groups, m, k, n]
            }
            _ => {
                let forms = "[m, k] by [k, n], or [groups, m, k] by [groups, k, n]";
                return Err(Error::invalid(format_args!(
                    "matmul: {a:?} by {b:?} is not {forms}"
                )));
            }
        };
        let params = Self {
            input_type,
            output_type,
            grouped: a.len() == 3,
            sizes,
        };
        params
            .convolution()
            .check()
            .map_err(|error| error.context("matmul"))?;
        Ok(params)
    }

    /// The equivalent convolution.
    pub fn convolution(&self) -> ConvParams {
        ConvParams::matmul(self.input_type, self.output_type, self.sizes)
    }

    fn of(a: &Tensor, b: &Tensor, output_type: ElementType) -> Result<Self> {
        Self::new(a.element_type(), output_type, a.shape(), b.shape())
    }

    /// The type and shape of the left operand, the right one or the result.
    fn tensor(&self, slot: usize) -> (ElementType, Vec<usize>) {
        let [groups, m, k, n] = self.sizes;
        let shape = [[groups, m, k], [groups, k, n], [groups, m, n]][slot];
        (
            [self.input_type, self.input_type, self.output_type][slot],
            shape[usize::from(!self.grouped)..].to_vec(),
        )
    }

    /// That tensor as the convolution takes it.
    fn view(&self, slot: usize, tensor: &Tensor) -> Result<Tensor> {
        let (ty, shape) = self.tensor(slot);
        let name = ["left operand", "right operand", "result"][slot];
        let fits = tensor.element_type() == ty && tensor.shape() == shape;
        ensure!(
            fits,
            "matmul: the {name} must be {ty}{shape:?}, not {tensor}"
        );
        let tensor = tensor.expand(if self.grouped { &[3] } else { &[0, 3] })?;
        tensor.dim_shuffle(if slot == 1 {
            &[0, 2, 1, 3]
        } else {
            &[1, 0, 2, 3]
        })
    }

    fn task(&self, options: &MatMulOptions) -> Result<ConvTask> {
        ConvTask::new(Direction::Forward, &self.convolution(), &options.into())
    }
}

/// Matrix products, plain or grouped as [`MatMulParams`] describes. To transpose an operand, pass a transposed view.
impl Graph {
    /// `a × b`, in the operands' type.
    pub fn matmul(
        &self,
        sequence: &mut Sequence,
        a: &Tensor,
        b: &Tensor,
        options: &MatMulOptions,
    ) -> Result<Tensor> {
        self.matmul_as(sequence, a, b, a.element_type(), options)
    }

    /// `a × b`, in `output_type`.
    pub fn matmul_as(
        &self,
        sequence: &mut Sequence,
        a: &Tensor,
        b: &Tensor,
        output_type: ElementType,
        options: &MatMulOptions,
    ) -> Result<Tensor> {
        let output =
            self.create_matmul_output(&MatMulParams::of(a, b, output_type)?, options, "matmul")?;
        self.matmul_with_output(sequence, a, b, options, &output)?;
        Ok(output)
    }

    /// `output = a × b`.
    pub fn matmul_with_output(
        &self,
        sequence: &mut Sequence,
        a: &Tensor,
        b: &Tensor,
        options: &MatMulOptions,
        output: &Tensor,
    ) -> Result<()> {
        let shapes = MatMulParams::of(a, b, output.element_type())?;
        let ConvTask {
            params, options, ..
        } = shapes.task(options)?;
        let (input, weights, output) = (
            shapes.view(0, a)?,
            shapes.view(1, b)?,
            shapes.view(2, output)?,
        );
        let product = Convolution {
            params,
            options,
            input,
            weights,
            output,
        };
        self.record_convolutions(
            sequence,
            "matmul",
            vec![product],
            &MultiConvOptions::default(),
        )
    }

    /// `sum += scale × (a × b)`, with the product first formed in the type of `sum`.
    pub fn matmul_acc(
        &self,
        sequence: &mut Sequence,
        sum: &Tensor,
        scale: impl Into<Scale>,
        a: &Tensor,
        b: &Tensor,
        options: &MatMulOptions,
    ) -> Result<()> {
        let mut steps = Sequence::new();
        let product = self.matmul_as(&mut steps, a, b, sum.element_type(), options)?;
        self.named("matmul")
            .accumulate(&mut steps, sum, &product, scale.into())?;
        sequence.append(&steps)
    }

    /// A variable for the left operand, laid out for the plan.
    pub fn create_matmul_lhs(
        &self,
        params: &MatMulParams,
        options: &MatMulOptions,
        name: &str,
    ) -> Result<Tensor> {
        self.create_for_matmul(params, options, 0, name)
    }

    /// A variable for the right operand, laid out for the plan. Under `TRAINING_BWD` it is the transpose of the
    /// forward pass's weights and lies as those do, unless `inputRHSIsPreArranged` is set.
    pub fn create_matmul_rhs(
        &self,
        params: &MatMulParams,
        options: &MatMulOptions,
        name: &str,
    ) -> Result<Tensor> {
        if options.fully_connected_pass != FullyConnectedPass::TrainingBwd
            || options.input_rhs_is_pre_arranged
        {
            return self.create_for_matmul(params, options, 1, name);
        }
        let [groups, m, k, n] = params.sizes;
        let forward = MatMulParams {
            sizes: [groups, m, n, k],
            ..*params
        };
        let options = options
            .clone()
            .fully_connected_pass(FullyConnectedPass::TrainingFwd)
            .plan_constraints(PlanConstraints::default());
        let weights = self.create_for_matmul(&forward, &options, 1, name)?;
        weights.dim_roll(weights.rank() - 1, weights.rank() - 2)
    }

    /// A variable for the result, laid out for the plan.
    pub fn create_matmul_output(
        &self,
        params: &MatMulParams,
        options: &MatMulOptions,
        name: &str,
    ) -> Result<Tensor> {
        self.create_for_matmul(params, options, 2, name)
    }

    /// A copy of the right operand `b` in the layout that the plan wants.
    pub fn pre_arrange_matmul_rhs(
        &self,
        sequence: &mut Sequence,
        b: &Tensor,
        params: &MatMulParams,
        options: &MatMulOptions,
    ) -> Result<Tensor> {
        params.view(1, b)?;
        let arranged = self.create_for_matmul(params, options, 1, "pre_arranged")?;
        self.copy_with_metadata(sequence, b, &arranged)?;
        Ok(arranged)
    }

    fn create_for_matmul(
        &self,
        params: &MatMulParams,
        options: &MatMulOptions,
        slot: usize,
        name: &str,
    ) -> Result<Tensor> {
        let (task, (ty, shape)) = (params.task(options)?, params.tensor(slot));
        let tensor = self.variable(ty, &shape, name)?;
        self.lay_out_for(
            params.view(slot, &tensor)?,
            SLOTS[slot],
            &together(&[task]),
            0,
            &MultiConvOptions::default(),
        );
        Ok(tensor)
    }
}
