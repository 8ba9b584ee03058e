//! Element-wise arithmetic, comparisons and logic.

use std::f64::consts::LN_2;

use tremula_graph::{BinaryOp, ElementType, Expr, Result, Tensor, UnaryOp, ensure};
use tremula_layers::{widened, working_type};

use super::{Operator, one};
use crate::import::Op;

pub(super) const OPERATORS: &[Operator] = &[
    one("Abs", |op| unary(op, UnaryOp::Abs)),
    one("Acos", |op| {
        pointwise(op, |x| ((1 - x) * (1 + x)).sqrt().atan2(x))
    }),
    one("Acosh", |op| {
        pointwise(op, |x| {
            unless_huge(x, (x - 1 + (x - 1).sqrt() * (x + 1).sqrt()).log1p())
        })
    }),
    one("Add", |op| binary(op, BinaryOp::Add)),
    one("And", |op| binary(op, BinaryOp::And)),
    one("Asin", |op| unary(op, UnaryOp::Asin)),
    one("Asinh", |op| {
        odd(op, |x| {
            unless_huge(x, (x + x.square() / (1 + (1 + x.square()).sqrt())).log1p())
        })
    }),
    one("Atan", |op| pointwise(op, |x| x.atan2(1))),
    one("Atanh", |op| odd(op, |x| 0.5 * (2 * x / (1 - x)).log1p())),
    one("BitShift", bit_shift),
    one("BitwiseAnd", |op| binary(op, BinaryOp::BitwiseAnd)),
    one("BitwiseNot", |op| unary(op, UnaryOp::BitwiseNot)),
    one("BitwiseOr", |op| binary(op, BinaryOp::BitwiseOr)),
    one("BitwiseXor", |op| binary(op, BinaryOp::BitwiseXor)),
    one("Ceil", |op| unary(op, UnaryOp::Ceil)),
    one("Clip", clip),
    one("Cos", |op| unary(op, UnaryOp::Cos)),
    one("Cosh", |op| pointwise(op, |x| half_exp(x) + half_exp(&-x))),
    one("Div", |op| binary(op, BinaryOp::Div)),
    one("Equal", |op| binary(op, BinaryOp::Equal)),
    one("Erf", |op| unary(op, UnaryOp::Erf)),
    one("Exp", |op| unary(op, UnaryOp::Exp)),
    one("Expm1", |op| unary(op, UnaryOp::Expm1)),
    one("Floor", |op| unary(op, UnaryOp::Floor)),
    one("Greater", |op| binary(op, BinaryOp::Gt)),
    one("GreaterOrEqual", |op| binary(op, BinaryOp::Gte)),
    one("IsInf", is_inf),
    one("IsNaN", |op| op.map(widened(&op.input(0)?).is_nan())),
    one("Less", |op| binary(op, BinaryOp::Lt)),
    one("LessOrEqual", |op| binary(op, BinaryOp::Lte)),
    one("Log", |op| unary(op, UnaryOp::Log)),
    one("Log1p", |op| unary(op, UnaryOp::Log1p)),
    one("Max", |op| op.map(fold(op, BinaryOp::Max)?)),
    one("Mean", |op| {
        op.map(fold(op, BinaryOp::Add)? / op.inputs.len() as u64)
    }),
    one("Min", |op| op.map(fold(op, BinaryOp::Min)?)),
    one("Mod", modulo),
    one("Mul", |op| binary(op, BinaryOp::Mul)),
    one("Neg", |op| unary(op, UnaryOp::Neg)),
    one("Not", |op| unary(op, UnaryOp::Not)),
    one("Or", |op| binary(op, BinaryOp::Or)),
    one("Pow", pow),
    one("Reciprocal", |op| unary(op, UnaryOp::Inv)),
    one("Round", |op| unary(op, UnaryOp::NearbyInt)),
    one("Sign", |op| {
        pointwise(op, |x| Expr::select(x.signum(), x, x.equal(x)))
    }),
    one("Sin", |op| unary(op, UnaryOp::Sin)),
    one("Sinh", |op| odd(op, sinh)),
    one("Sqrt", |op| unary(op, UnaryOp::Sqrt)),
    one("Sub", |op| binary(op, BinaryOp::Sub)),
    one("Sum", |op| op.map(fold(op, BinaryOp::Add)?)),
    one("Tan", |op| unary(op, UnaryOp::Tan)),
    one("Where", |op| {
        op.map(Expr::select(op.input(1)?, op.input(2)?, op.input(0)?))
    }),
    one("Xor", |op| binary(op, BinaryOp::NotEqual)),
];

pub(super) fn unary(op: &mut Op, operation: UnaryOp) -> Result<Tensor> {
    op.map(Expr::unary(operation, op.input(0)?))
}

fn binary(op: &mut Op, operation: BinaryOp) -> Result<Tensor> {
    let (a, b) = (op.input(0)?, op.input(1)?);
    ensure!(
        a.element_type() == b.element_type(),
        "{a} and {b} differ in type"
    );
    op.map(Expr::binary(operation, a, b))
}

fn fold(op: &Op, operation: BinaryOp) -> Result<Expr> {
    let inputs = op.all_inputs()?;
    Ok(inputs[1..].iter().fold((&inputs[0]).into(), |all, next| {
        Expr::binary(operation, all, next)
    }))
}

/// A function of several steps, which for narrow floats are taken in float.
pub(super) fn pointwise(op: &mut Op, function: impl FnOnce(&Expr) -> Expr) -> Result<Tensor> {
    let x = op.input(0)?;
    op.map(function(&widened(&x)).cast(x.element_type()))
}

/// An odd function, given for arguments that are not negative.
fn odd(op: &mut Op, function: fn(&Expr) -> Expr) -> Result<Tensor> {
    pointwise(op, |x| {
        let y = function(&x.abs());
        Expr::select(-&y, &y, x.lt(0))
    })
}

/// Past where its square could overflow, an inverse hyperbolic function is `log(2x)`.
fn unless_huge(x: &Expr, ordinary: Expr) -> Expr {
    Expr::select(x.log() + LN_2, ordinary, x.gt(1e9))
}

/// `exp(x) / 2`, finite wherever that is.
fn half_exp(x: &Expr) -> Expr {
    let root = (x * 0.5).exp();
    &root * 0.5 * &root
}

fn sinh(x: &Expr) -> Expr {
    let rise = x.expm1();
    Expr::select(0.5 * (&rise + &rise / (&rise + 1)), half_exp(x), x.lt(20))
}

fn bit_shift(op: &mut Op) -> Result<Tensor> {
    let right = if op.input(0)?.element_type().is_signed_integer() {
        BinaryOp::ShrSignExtend
    } else {
        BinaryOp::Shr
    };
    binary(
        op,
        op.node
            .choice("direction", &[("LEFT", BinaryOp::Shl), ("RIGHT", right)])?,
    )
}

fn clip(op: &mut Op) -> Result<Tensor> {
    let x = op.input(0)?;
    let bound = |index, name| match op.optional(index) {
        Some(bound) => bound.reshape(&[]).map(|bound| Some(bound.into())),
        None => Ok(op.node.float(name).map(Expr::from)),
    };
    op.map(match (bound(1, "min")?, bound(2, "max")?) {
        (Some(low), Some(high)) => x.clamp(low, high),
        (Some(low), None) => x.max(low),
        (None, Some(high)) => x.min(high),
        (None, None) => return Ok(x),
    })
}

fn is_inf(op: &mut Op) -> Result<Tensor> {
    let x = widened(&op.input(0)?);
    let detects = |name, infinity: f64| x.equal(infinity) & (op.node.int_or(name, 1) != 0);
    op.map(
        detects("detect_positive", f64::INFINITY) | detects("detect_negative", f64::NEG_INFINITY),
    )
}

fn modulo(op: &mut Op) -> Result<Tensor> {
    let (a, b) = (op.input(0)?, op.input(1)?);
    let rest = &a % &b;
    if op.node.flag("fmod") {
        return op.map(rest);
    }
    let zero = Expr::constant(a.element_type(), 0);
    let floored = Expr::select(&rest + &b, &rest, rest.lt(0) ^ b.lt(0));
    op.map(Expr::select(
        Expr::select(-&zero, &zero, b.lt(0)),
        floored,
        rest.equal(0),
    ))
}

fn pow(op: &mut Op) -> Result<Tensor> {
    let (base, exponent) = (op.input(0)?, op.input(1)?);
    let ty = base.element_type();
    let x = widened(&base.broadcast_to(&tremula_graph::broadcast_shapes(
        base.shape(),
        exponent.shape(),
    )?)?);
    let power = match op.peek_number(&exponent) {
        Some(2.0) => x.square(),
        Some(3.0) => x.square() * &x,
        Some(0.5) if ty.is_float() => x.sqrt(),
        _ if ty.is_float() => x.pow(exponent.cast(working_type(ty))),
        _ if exponent.element_type().is_float() => x
            .cast(ElementType::Double)
            .pow(exponent.cast(ElementType::Double)),
        _ => {
            // Only 1 and -1 have a negative power that is whole.
            let exponent = exponent.cast(ty);
            x.pow(Expr::select(&exponent & 1, &exponent, x.abs().equal(1)))
        }
    };
    op.map(power.cast(ty))
}
