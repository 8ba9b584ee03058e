//! Conversions between element types.

use tremula_graph::{ElementType, Error, Expr, Result, Tensor};
use tremula_layers::widened;

use super::{Operator, one};
use crate::DataType;
use crate::import::Op;

pub(super) const OPERATORS: &[Operator] = &[
    one("BitCast", bit_cast),
    one("Cast", |op| cast(op, target(op)?)),
    one("CastLike", |op| cast(op, op.data_type(&op.input(1)?))),
];

fn target(op: &Op) -> Result<DataType> {
    op.node
        .data_type("to")?
        .ok_or_else(|| Error::invalid("attribute to is missing"))
}

fn cast(op: &mut Op, to: DataType) -> Result<Tensor> {
    let x = op.input(0)?;
    if op.data_type(&x) == to {
        return Ok(x);
    }
    if !to.element_type().is_fp8() {
        return op.cast(&x, to.element_type());
    }
    let value = if x.element_type().is_float() {
        widened(&x)
    } else {
        x.cast(ElementType::Float)
    };
    op.map(to_fp8(op, value, to))
}

/// A float or double `value` in an FP8 type, saturating unless the node says otherwise.
pub(super) fn to_fp8(op: &Op, value: Expr, to: DataType) -> Expr {
    let Some(format) = to
        .minifloat()
        .filter(|_| op.node.int_or("saturate", 1) != 0)
    else {
        return op.converted(value, to);
    };
    let largest = format.decode(format.largest_code());
    let clamped = value.clamp(-largest, largest);
    let infinity_is_nan = to.metadata().is_some() && op.node.opset < 24;
    op.converted(
        if infinity_is_nan {
            Expr::select(&value, clamped, value.is_inf())
        } else {
            clamped
        },
        to,
    )
}

fn bit_cast(op: &mut Op) -> Result<Tensor> {
    let (x, to) = (op.input(0)?, target(op)?);
    match to.element_type() {
        ElementType::Bool => op.cast(&x.reinterpret(ElementType::U8)?, ElementType::Bool),
        _ => op.reinterpret(&x, to),
    }
}
