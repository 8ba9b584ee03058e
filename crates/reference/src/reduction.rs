//! Reductions, in doubles or in wrapping integers.

use tremula_types::{BinaryOp, ElementType, ReduceOp, Scalar};

use crate::binary;

/// `op` over values of type `ty`. A floating-point result is not rounded to that type.
pub fn reduce(op: ReduceOp, ty: ElementType, values: impl IntoIterator<Item = Scalar>) -> Scalar {
    values.into_iter().fold(identity(op, ty), |total, value| {
        accumulate(op, ty, total, value)
    })
}

/// `op` over dimensions `axes` of row-major `values`, with the results in row-major order and not
/// rounded.
pub fn reduce_axes(
    op: ReduceOp,
    ty: ElementType,
    shape: &[usize],
    axes: &[usize],
    values: &[Scalar],
) -> Vec<Scalar> {
    let kept: Vec<usize> = (0..shape.len())
        .map(|dim| if axes.contains(&dim) { 1 } else { shape[dim] })
        .collect();
    let mut totals = vec![identity(op, ty); kept.iter().product()];
    for (position, &value) in values.iter().enumerate() {
        let total = &mut totals[broadcast_position(position, shape, &kept)];
        *total = accumulate(op, ty, *total, value);
    }
    totals
}

/// The row-major position in `smaller` that is broadcast to `position` in `shape`.
pub(crate) fn broadcast_position(mut position: usize, shape: &[usize], smaller: &[usize]) -> usize {
    let (mut result, mut step) = (0, 1);
    for (size, smaller_size) in shape.iter().zip(smaller).rev() {
        result += position % size % smaller_size * step;
        position /= size;
        step *= smaller_size;
    }
    result
}

fn wide(ty: ElementType) -> ElementType {
    if ty.is_float() {
        ElementType::Double
    } else {
        ty
    }
}

pub(crate) fn identity(op: ReduceOp, ty: ElementType) -> Scalar {
    let identity = match op {
        ReduceOp::Add | ReduceOp::SquareAdd | ReduceOp::LogicalOr => 0.0,
        ReduceOp::Mul | ReduceOp::LogicalAnd => 1.0,
        ReduceOp::Min => f64::INFINITY,
        ReduceOp::Max | ReduceOp::LogAdd => f64::NEG_INFINITY,
    };
    Scalar::Float(identity).cast(wide(ty))
}

pub(crate) fn accumulate(op: ReduceOp, ty: ElementType, total: Scalar, value: Scalar) -> Scalar {
    let with_total = |op, value| binary(op, wide(ty), total, value);
    match op {
        ReduceOp::Add => with_total(BinaryOp::Add, value),
        ReduceOp::SquareAdd => {
            with_total(BinaryOp::Add, binary(BinaryOp::Mul, wide(ty), value, value))
        }
        ReduceOp::Mul => with_total(BinaryOp::Mul, value),
        ReduceOp::Min => with_total(BinaryOp::Min, value),
        ReduceOp::Max => with_total(BinaryOp::Max, value),
        ReduceOp::LogicalAnd => with_total(BinaryOp::And, value),
        ReduceOp::LogicalOr => with_total(BinaryOp::Or, value),
        ReduceOp::LogAdd => {
            let [low, high] =
                [BinaryOp::Min, BinaryOp::Max].map(|op| with_total(op, value).to_f64());
            Scalar::Float(if high.is_infinite() {
                high
            } else {
                high + (low - high).exp().ln_1p()
            })
        }
    }
}
