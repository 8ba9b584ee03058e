//! Convolutions.

use tremula_graph::conv::{ConvDim, ConvParams};
use tremula_graph::options::ConvOptions;
use tremula_graph::{Result, Tensor, ensure};
use tremula_layers::{Activation, PoolDim, widened};

use super::window::{AutoPad, field, list, windows};
use super::{Operator, many, one};
use crate::import::{Op, size};

pub(super) const OPERATORS: &[Operator] = &[
    many("CausalConvWithState", causal),
    one("Conv", |op| {
        let y = convolve(op, &op.input(0)?, &op.input(1)?, &op.options().conv)?;
        add_bias(op, y, 2)
    }),
    one("ConvTranspose", transposed),
];

/// A vector, shaped to broadcast along dimension 1 of a tensor of `rank`.
pub(super) fn per_channel(vector: &Tensor, rank: usize) -> Result<Tensor> {
    vector
        .flatten()
        .reshape_partial(1..1, &vec![1; rank.saturating_sub(2)])
}

/// Adds input `index`, if it is given, to each channel.
pub(super) fn add_bias(op: &mut Op, y: Tensor, index: usize) -> Result<Tensor> {
    let Some(bias) = op.optional(index) else {
        return Ok(y);
    };
    ensure!(
        bias.shape() == &y.shape()[1..2],
        "bias {bias} does not have one value for each channel of {y}"
    );
    op.map(&y + per_channel(&bias, y.rank())?)
}

/// Weights whose first dimension is split into the node's groups.
pub(super) fn grouped(op: &Op, weights: &Tensor) -> Result<Tensor> {
    let (groups, filters) = (size(op.node.int_or("group", 1))?, weights.dim(0)?);
    ensure!(
        groups > 0 && filters.is_multiple_of(groups),
        "weights {weights} do not form {groups} groups"
    );
    weights.reshape_partial(..1, &[groups, filters / groups])
}

/// `weights` are `[groups, out_channels, in_channels, kernel..]`.
fn record(
    op: &mut Op,
    x: &Tensor,
    weights: &Tensor,
    dims: Vec<ConvDim>,
    options: &ConvOptions,
) -> Result<Tensor> {
    let (ty, shape) = (x.element_type(), weights.shape());
    let params = ConvParams {
        input_type: ty,
        output_type: ty,
        batch: x.shape()[0],
        groups: shape[0],
        out_channels: shape[1],
        in_channels: shape[2],
        dims,
    };
    op.graph
        .convolution(&mut op.steps, x, weights, &params, options)
}

fn conv_dim(size: usize, window: &PoolDim) -> ConvDim {
    let mut dim = ConvDim::new(size, window.kernel);
    (dim.input.padding, dim.kernel.dilation, dim.output.stride) =
        (window.padding, window.dilation, window.stride);
    dim
}

/// The convolution that the node's attributes describe.
pub(super) fn convolve(
    op: &mut Op,
    x: &Tensor,
    weights: &Tensor,
    options: &ConvOptions,
) -> Result<Tensor> {
    let mut windows = windows(op.node, field(x.shape())?, field(weights.shape())?)?;
    let mut x = x.clone();
    if let Some((unpadded, padding)) = op
        .zero_padding(&x)
        .filter(|(_, padding)| padding[..2] == [[0; 2]; 2])
    {
        for (window, [before, after]) in windows.iter_mut().zip(&padding[2..]) {
            window.padding = [window.padding[0] + before, window.padding[1] + after];
        }
        x = unpadded;
    }
    let dims = x.shape()[2..]
        .iter()
        .zip(&windows)
        .map(|(&size, window)| conv_dim(size, window))
        .collect();
    record(op, &x, &grouped(op, weights)?, dims, options)
}

fn transposed(op: &mut Op) -> Result<Tensor> {
    let (x, weights, auto_pad) = (op.input(0)?, op.input(1)?, AutoPad::of(op.node)?);
    let field = field(x.shape())?;
    let extra = list(op.node, "output_padding", field.len(), 0)?;
    // Some exporters give the batch and the channels too.
    let wanted = op
        .node
        .ints("output_shape")
        .filter(|sizes| !sizes.is_empty())
        .map(|sizes| &sizes[sizes.len().saturating_sub(field.len())..]);
    ensure!(
        wanted.is_none_or(|sizes| sizes.len() == field.len()),
        "output_shape {wanted:?} does not suit {x}"
    );
    let mut dims = Vec::new();
    for (index, window) in windows(op.node, field, self::field(weights.shape())?)?
        .into_iter()
        .enumerate()
    {
        let inputs = field[index];
        ensure!(
            (1..1 << 32).contains(&inputs),
            "dimension {} of {x} is empty or too long",
            index + 2
        );
        let whole = (inputs - 1) * window.stride + window.span();
        let (cropped, outputs) = match wanted
            .map(|sizes| size(sizes[index]))
            .transpose()?
            .or(auto_pad.is_same().then_some(inputs * window.stride))
        {
            Some(outputs) => (
                auto_pad.split((whole + extra[index]).saturating_sub(outputs))[0],
                outputs,
            ),
            None => (
                window.padding[0],
                (whole + extra[index]).saturating_sub(window.padding[0] + window.padding[1]),
            ),
        };
        ensure!(
            outputs > 0,
            "the padding leaves nothing of dimension {}",
            index + 2
        );
        // The whole result needs `reach` zeros at each end of the spread-out input.
        let reach = window.span() - 1;
        let (end, mut dim) = (
            cropped + outputs + reach,
            ConvDim::new(inputs, window.kernel),
        );
        (dim.input.dilation, dim.kernel.dilation, dim.kernel.flip) =
            (window.stride, window.dilation, true);
        dim.input.padding = [reach.saturating_sub(cropped), end.saturating_sub(whole)];
        dim.output.truncation = [cropped.saturating_sub(reach), whole.saturating_sub(end)];
        dims.push(dim);
    }
    let y = record(
        op,
        &x,
        &grouped(op, &weights)?.dim_roll(1, 2)?,
        dims,
        &op.options().conv,
    )?;
    add_bias(op, y, 2)
}

fn causal(op: &mut Op) -> Result<Vec<Tensor>> {
    let ((x, [batch, channels, length]), (weights, [_, _, taps])) = (op.shaped(0)?, op.shaped(1)?);
    let dilation = list(op.node, "dilation", 1, 1)?[0];
    ensure!(
        (1..1 << 24).contains(&taps),
        "kernel {weights} is empty or too long"
    );
    let window = PoolDim {
        stride: 1,
        dilation,
        ..PoolDim::new(taps)
    };
    let state_shape = [batch, channels, window.span() - 1];
    let past = op
        .optional(3)
        .map_or_else(|| op.full(x.element_type(), &state_shape, 0), Ok)?;
    ensure!(
        past.shape() == state_shape,
        "the past state is {past}, not of shape {state_shape:?}"
    );
    let history = Tensor::concat(&[&past, &x], 2)?;
    if length == 0 {
        return Ok(vec![x, past]);
    }
    let (wide, weights) = (op.widen(&history)?, op.widen(&weights.expand(&[1])?)?);
    let mut y = widened(&record(
        op,
        &wide,
        &weights,
        vec![conv_dim(history.shape()[2], &window)],
        &op.options().conv,
    )?);
    if let Some(bias) = op.optional(2) {
        y = y + widened(&bias.reshape(&[channels, 1])?);
    }
    if op.node.choice(
        "activation",
        &[("none", false), ("silu", true), ("swish", true)],
    )? {
        y = Activation::Swish(1.0).of(y);
    }
    Ok(vec![
        op.map(y.cast(x.element_type()))?,
        history.slice(length.., 2)?,
    ])
}
