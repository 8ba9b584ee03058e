//! A convolution as a program records it, and as a device reads it.

use std::sync::Arc;

use tremula_types::Window;

use super::{ConvParams, Span};
use crate::options::{ConvOptions, MultiConvOptions};
use crate::{Result, Tensor};

/// The dimensions of a recorded operand that come before its field.
const LEADING_DIMS: usize = 3;

/// One convolution of a program. Groups have a dimension of their own in every operand, so that the
/// operands of a matmul and of both gradients are strided views too.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Convolution {
    /// What is computed. They are valid, and the operands match them.
    pub params: ConvParams,
    /// How it is planned.
    pub options: Arc<ConvOptions>,
    /// `[batch, groups, in_channels, field..]`.
    pub input: Tensor,
    /// `[groups, out_channels, in_channels, kernel..]`.
    pub weights: Tensor,
    /// `[batch, groups, out_channels, output field..]`.
    pub output: Tensor,
}

/// A [`Convolution`] whose truncations, flips and output padding have become views of its operands.
#[derive(Clone, Debug)]
pub struct CanonicalConvolution {
    /// `[batch, groups, in_channels, window.input..]`.
    pub input: Tensor,
    /// `[groups, out_channels, in_channels, window.kernel..]`.
    pub weights: Tensor,
    /// `[batch, groups, out_channels, window.output..]`. It is empty when there is nothing to sum.
    pub output: Tensor,
    /// One for each spatial dimension.
    pub windows: Vec<Window>,
    /// The rest of the recorded output, in disjoint pieces, which the device must set to zero.
    pub zeros: Vec<Tensor>,
}

impl Convolution {
    /// The canonical form. If its output has elements, so have its input and its weights.
    pub fn canonical(&self) -> Result<CanonicalConvolution> {
        let (mut input, mut weights, mut output) = (
            self.input.clone(),
            self.weights.clone(),
            self.output.clone(),
        );
        let (mut windows, mut zeros) = (Vec::new(), Vec::new());
        for (dim, axis) in self.params.dims.iter().zip(LEADING_DIMS..) {
            let dim = dim.canonical();
            input = view(&input, &dim.input, axis)?;
            weights = view(&weights, &dim.kernel, axis)?;
            zeros.extend([
                output.slice(..dim.output.start, axis)?,
                output.slice(dim.output.end.., axis)?,
            ]);
            output = output.slice(dim.output, axis)?;
            windows.push(dim.window);
        }
        if input.is_empty() || weights.is_empty() {
            zeros = vec![self.output.clone()];
            output = output.slice(..0, 0)?;
        }
        zeros.retain(|piece| !piece.is_empty());
        Ok(CanonicalConvolution {
            input,
            weights,
            output,
            windows,
            zeros,
        })
    }
}

fn view(tensor: &Tensor, span: &Span, axis: usize) -> Result<Tensor> {
    let slice = tensor.slice(span.range.clone(), axis)?;
    if span.reversed {
        slice.reverse(axis)
    } else {
        Ok(slice)
    }
}

/// Which tensor of a convolution something is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ConvRole {
    /// The input.
    Input,
    /// The weights.
    Weights,
    /// The output.
    Output,
    /// One bias for each output channel.
    Biases,
}

/// What a `create…` call made a variable for. A device may lay the variable out to suit that plan.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ConvOperand {
    /// The convolutions that are planned together: one, unless it is a multi-convolution.
    pub convolutions: Arc<[(ConvParams, Arc<ConvOptions>)]>,
    /// How they share the tiles.
    pub multi_options: MultiConvOptions,
    /// Which of them the variable belongs to.
    pub index: usize,
    /// Which of its tensors the variable is.
    pub role: ConvRole,
    /// The variable in the shape that a [`Convolution`] gives that tensor; `[groups, out_channels]`
    /// for biases.
    pub view: Tensor,
}
