//! One pass of a convolution, and how its tensors become those of the primitive.

use std::sync::Arc;

use tremula_types::ElementType;

use super::{ConvParams, ConvRole, Convolution};
use crate::options::{ConvOptions, Options};
use crate::{Result, Tensor, ensure};

/// Which of a convolution's three tensors is computed from the other two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    /// The output, from the input and the weights.
    Forward,
    /// The gradient of the input, from that of the output and the weights.
    InputGradient,
    /// The gradient of the weights, from the input and the gradient of the output.
    WeightGradient,
}

impl Direction {
    /// All three.
    pub const ALL: [Self; 3] = [Self::Forward, Self::InputGradient, Self::WeightGradient];

    /// The forward tensors whose shapes the two operands and the result have.
    pub fn roles(self) -> [ConvRole; 3] {
        use ConvRole::{Input, Output, Weights};
        match self {
            Self::Forward => [Input, Weights, Output],
            Self::InputGradient => [Output, Weights, Input],
            Self::WeightGradient => [Input, Output, Weights],
        }
    }
}

/// One pass of a convolution, apart from its tensors: an entry of a multi-convolution.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ConvTask {
    direction: Direction,
    forward: ConvParams,
    pub(super) params: ConvParams,
    pub(super) options: Arc<ConvOptions>,
}

impl ConvTask {
    /// A pass of the convolution whose **forward** parameters are `params`.
    pub fn new(direction: Direction, params: &ConvParams, options: &ConvOptions) -> Result<Self> {
        params.validate()?;
        options.validate()?;
        let computed = match direction {
            Direction::Forward => params.clone(),
            Direction::InputGradient => params.gradient(),
            Direction::WeightGradient => params.weight_update(),
        };
        computed.validate()?;
        Ok(Self {
            direction,
            forward: params.clone(),
            params: computed,
            options: Arc::new(options.clone()),
        })
    }

    /// The parameters of the convolution that computes this pass.
    pub fn params(&self) -> &ConvParams {
        &self.params
    }

    /// The shapes of the two operands and of the result.
    pub fn shapes(&self) -> [Vec<usize>; 3] {
        self.direction.roles().map(|role| match role {
            ConvRole::Input => self.forward.input_shape(),
            ConvRole::Weights => self.forward.weights_shape(),
            _ => self.forward.output_shape(),
        })
    }

    pub(super) fn element_type(&self, slot: usize) -> ElementType {
        [
            self.params.input_type,
            self.params.input_type,
            self.params.output_type,
        ][slot]
    }

    /// The primitive on two operands and a result.
    pub(super) fn bind(&self, [first, second, result]: [&Tensor; 3]) -> Result<Convolution> {
        Ok(Convolution {
            params: self.params.clone(),
            options: self.options.clone(),
            input: self.view(0, first)?,
            weights: self.view(1, second)?,
            output: self.view(2, result)?,
        })
    }

    /// The first operand, the second or the result, as the primitive takes it.
    pub(super) fn view(&self, slot: usize, tensor: &Tensor) -> Result<Tensor> {
        let role = self.direction.roles()[slot];
        let (ty, shape) = (self.element_type(slot), &self.shapes()[slot]);
        let lacks_only_group =
            role == ConvRole::Weights && shape[0] == 1 && *tensor.shape() == shape[1..];
        ensure!(
            tensor.element_type() == ty && (tensor.shape() == shape || lacks_only_group),
            "convolution: the parameters call for {ty}{shape:?} as the {}, not {tensor}",
            format!("{role:?}").to_lowercase()
        );
        let grouped = tensor.reshape(&self.forward.grouped_shapes()[role as usize])?;
        match (self.direction, role) {
            (Direction::InputGradient, ConvRole::Weights) => grouped.transpose_chans_flip_xy(),
            // Samples take the place of input channels, which take the place of samples.
            (Direction::WeightGradient, ConvRole::Input) => {
                grouped.dim_shuffle_partial(&[0, 2], &[2, 0])
            }
            (Direction::WeightGradient, ConvRole::Output) => grouped.dim_roll(0, 2),
            (Direction::WeightGradient, ConvRole::Weights) => grouped.dim_roll(2, 0),
            _ => Ok(grouped),
        }
    }
}

impl Tensor {
    /// Weights `[groups, out, in, kernel..]` as `[groups, in, out, kernel..]`, with every spatial dimension
    /// reversed: those that [`ConvParams::gradient`] convolves with.
    pub fn transpose_chans_flip_xy(&self) -> Result<Tensor> {
        ensure!(
            self.rank() >= 3,
            "weights are [groups, out, in, kernel..], which {self} is not"
        );
        (3..self.rank()).try_fold(self.dim_roll(1, 2)?, |weights, dim| weights.reverse(dim))
    }
}
