//! Linear quantisation, and products of quantised tensors.

use tremula_graph::options::{CpuMethod, FullyConnectedPass, Pass};
use tremula_graph::{ElementType, Error, Expr, ReduceOp, Result, Tensor, ensure};
use tremula_layers::{batched_matmul, widened};

use super::cast::to_fp8;
use super::convolution::{convolve, per_channel};
use super::{Operator, many, one};
use crate::DataType;
use crate::import::{Op, size};
use ElementType::{Float, I32, U8};

pub(super) const OPERATORS: &[Operator] = &[
    one("ConvInteger", |op| integer_convolution(op, [0, 2], [1, 3])),
    one("DequantizeLinear", dequantise),
    many("DynamicQuantizeLinear", dynamic_quantise),
    one("MatMulInteger", |op| integer_matmul(op, [0, 2], [1, 3])),
    one("QLinearConv", quantised_convolution),
    one("QLinearMatMul", quantised_matmul),
    one("QuantizeLinear", quantise),
];

/// How many products of two 8-bit differences a float can sum exactly: 2^24 / 255².
const EXACT_TERMS: usize = 258;

/// A scale or zero point, whether for the whole of `x`, for each entry of an axis or for each block.
fn spread(op: &Op, parameter: &Tensor, x: &Tensor) -> Result<Tensor> {
    if parameter.num_elements() == 1 {
        return parameter.reshape(&[]);
    }
    let dim = op.axis(x, 1)?;
    let spread = match size(op.node.int_or("block_size", 0))? {
        0 => parameter
            .flatten()
            .reshape_partial(1..1, &vec![1; x.rank() - dim - 1])?,
        block => parameter
            .upsample(block, dim)?
            .slice(..x.shape()[dim], dim)?,
    };
    spread.broadcast_to(x.shape())
}

/// `x` less its zero point, as a float.
fn centred(x: &Tensor, zero: Option<Tensor>) -> Expr {
    zero.map_or_else(|| x.cast(Float), |zero| x.cast(Float) - zero.cast(Float))
}

/// The code of a float that is already divided by its scale.
fn encoded(op: &Op, scaled: Expr, zero: Option<Tensor>, to: DataType) -> Expr {
    let shifted =
        |value: Expr| zero.map_or_else(|| value.clone(), |zero| &value + zero.cast(Float));
    match to.element_type() {
        ty if ty.is_fp8() => to_fp8(op, shifted(scaled), to),
        ty => shifted(scaled.nearby_int()).cast(ty),
    }
}

fn dequantise(op: &mut Op) -> Result<Tensor> {
    let (x, scale) = (op.input(0)?, op.input(1)?);
    let ty = op
        .node
        .data_type("output_dtype")?
        .map_or(scale.element_type(), DataType::element_type);
    let zero = op
        .optional(2)
        .map(|zero| spread(op, &zero, &x))
        .transpose()?;
    op.map((centred(&x, zero) * spread(op, &scale, &x)?.cast(Float)).cast(ty))
}

fn quantise(op: &mut Op) -> Result<Tensor> {
    let (x, scale) = (op.input(0)?, op.input(1)?);
    let zero = op
        .optional(2)
        .map(|zero| spread(op, &zero, &x))
        .transpose()?;
    let to = zero
        .as_ref()
        .map(|zero| op.data_type(zero))
        .or(op.node.data_type("output_dtype")?)
        .unwrap_or(U8.into());
    let precision = op
        .node
        .data_type("precision")?
        .map_or(scale.element_type(), DataType::element_type);
    let precision = if precision.is_float() {
        precision
    } else {
        Float
    };
    let scaled = x.cast(precision) / spread(op, &scale, &x)?.cast(precision);
    op.map(encoded(op, scaled.cast(Float), zero, to))
}

fn dynamic_quantise(op: &mut Op) -> Result<Vec<Tensor>> {
    let x = op.input(0)?;
    let low = op.reduce(&x.flatten(), &[0], ReduceOp::Min)?.min(0);
    let range = op.reduce(&x.flatten(), &[0], ReduceOp::Max)?.max(0) - &low;
    let scale = op.map(Expr::select(1, &range / 255, range.equal(0)))?;
    let zero = op.map((-low / &scale).nearby_int().cast(U8))?;
    Ok(vec![
        op.map(encoded(op, &x / &scale, Some(zero.clone()), U8.into()))?,
        scale,
        zero,
    ])
}

/// A vector with one value for each row of a matrix becomes a column.
fn per_row(parameter: Tensor) -> Result<Tensor> {
    match parameter.num_elements() {
        1 => parameter.reshape(&[]),
        _ if parameter.rank() == 1 => parameter.expand(&[1]),
        _ => Ok(parameter),
    }
}

/// Input `value` less input `zero` as floats. `view` lines the zero point up with it.
fn operand(
    op: &mut Op,
    [value, zero]: [usize; 2],
    view: impl FnOnce(Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let x = op.input(value)?;
    ensure!(x.element_type().size() == 1, "{x} is not of an 8-bit type");
    op.map(centred(&x, op.optional(zero).map(view).transpose()?))
}

/// Sums `product` over runs of `0..length`, each short enough to be exact in float.
fn exact_sum(
    op: &mut Op,
    length: usize,
    run: usize,
    mut product: impl FnMut(&mut Op, std::ops::Range<usize>) -> Result<Tensor>,
) -> Result<Tensor> {
    let first = product(op, 0..run.min(length))?;
    let mut sum = op.cast(&first, I32)?;
    for start in (run..length).step_by(run) {
        let part = product(op, start..length.min(start + run))?;
        sum = op.map(sum + part.cast(I32))?;
    }
    Ok(sum)
}

fn integer_matmul(op: &mut Op, a: [usize; 2], b: [usize; 2]) -> Result<Tensor> {
    let is_integer = op.input(a[0])?.element_type().is_integer();
    let (a, b) = (operand(op, a, per_row)?, operand(op, b, Ok)?);
    if !is_integer {
        return op.matmul(&a, &b);
    }
    let (a_dim, b_dim) = (a.rank().saturating_sub(1), b.rank().saturating_sub(2));
    ensure!(
        a.dim(a_dim)? == b.dim(b_dim)?,
        "the inner sizes of {a} and {b} differ"
    );
    // A network layer may take a method that is not exact on integers.
    let options = op
        .options()
        .matmul
        .clone()
        .fully_connected_pass(FullyConnectedPass::None);
    exact_sum(op, a.dim(a_dim)?, 256, |op, terms| {
        let (a, b) = (a.slice(terms.clone(), a_dim)?, b.slice(terms, b_dim)?);
        batched_matmul(&op.graph, &mut op.steps, &a, &b, &options)
    })
}

fn integer_convolution(op: &mut Op, x: [usize; 2], weights: [usize; 2]) -> Result<Tensor> {
    let x = operand(op, x, |zero| zero.reshape(&[]))?;
    let weights = operand(op, weights, |zero| per_channel(&zero, x.rank() + 1))?;
    let (channels, taps) = (
        weights.dim(1)?,
        weights.shape()[2..].iter().product::<usize>().max(1),
    );
    if taps > EXACT_TERMS {
        return Err(Error::unsupported(format_args!(
            "an integer kernel of over {EXACT_TERMS} taps is not supported"
        )));
    }
    let grouped = x.reshape_partial(1..2, &[size(op.node.int_or("group", 1))?, channels])?;
    // A fast algorithm's transforms would make the sums outgrow what a float holds exactly.
    let mut options = op.options().conv.clone().pass(Pass::None);
    options.cpu_method = if channels == 1 && taps > 1 {
        CpuMethod::Planar
    } else {
        CpuMethod::Direct
    };
    exact_sum(op, channels, EXACT_TERMS / taps, |op, part| {
        convolve(
            op,
            &grouped.slice(part.clone(), 2)?.flatten_dims(1..3)?,
            &weights.slice(part, 1)?,
            &options,
        )
    })
}

/// Encodes `sum` times `scale` by the output's scale and zero point, inputs 6 and 7.
fn requantise(op: &mut Op, sum: Expr, scale: Expr) -> Result<Tensor> {
    let zero = op.input(7)?.reshape(&[])?;
    let gain = op.map(scale / widened(&op.input(6)?.reshape(&[])?))?;
    op.map(encoded(
        op,
        sum.cast(Float) * gain,
        Some(zero.clone()),
        op.data_type(&zero),
    ))
}

fn quantised_matmul(op: &mut Op) -> Result<Tensor> {
    let sum = integer_matmul(op, [0, 2], [3, 5])?;
    requantise(
        op,
        sum.into(),
        widened(&per_row(op.input(1)?)?) * widened(&op.input(4)?),
    )
}

fn quantised_convolution(op: &mut Op) -> Result<Tensor> {
    let sum = integer_convolution(op, [0, 2], [3, 5])?;
    let scale =
        widened(&op.input(1)?.reshape(&[])?) * widened(&per_channel(&op.input(4)?, sum.rank())?);
    let biased = match op.optional(8) {
        Some(bias) => &sum + per_channel(&bias, sum.rank())?,
        None => sum.into(),
    };
    requantise(op, biased, scale)
}
