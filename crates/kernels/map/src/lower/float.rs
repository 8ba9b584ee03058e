//! Operations on floating-point types. Half and bfloat16 are computed as floats and then rounded.

use tremula_types::{BinaryOp, ElementType, UnaryOp};

use super::minifloat::{round_finite_to_bfloat16, round_to};
use crate::{
    lane::{Helper, Rounding, Value, Width},
    maths,
};

pub(super) fn unary<'a>(op: UnaryOp, ty: ElementType, x: Value<'a>) -> Value<'a> {
    use UnaryOp::*;
    let function = |vector: fn(Value<'a>) -> Value<'a>, scalar| match x.width {
        Width::Word => round_to(ty, vector(x)),
        Width::Long => x.call(scalar, x),
    };
    match op {
        Abs => x.abs(),
        Neg => -x,
        Signum => x.abs().greater(0.0) & (x.sign() | 1.0),
        Relu => x.at_least(0.0),
        Ceil => x.round(Rounding::Up),
        Floor => x.round(Rounding::Down),
        Trunc => x.round(Rounding::TowardZero),
        NearbyInt => x.round(Rounding::Nearest),
        // Adding a whole half would carry the number just below a half up to one.
        Round => (x + (x.sign() | x.constant(0.5).int_sub(1))).round(Rounding::TowardZero),
        IsFinite => x.abs().less(f64::INFINITY),
        IsInf => x.abs().equal(f64::INFINITY),
        IsNan => x.is_nan(),
        Square => round_arithmetic(ty, x * x),
        Sqrt => round_arithmetic(ty, x.sqrt()),
        Rsqrt => round_arithmetic(ty, x.sqrt().reciprocal()),
        Inv => round_arithmetic(ty, x.reciprocal()),
        Cbrt => function(maths::cbrt, Helper::Cbrt),
        Exp => round_to(ty, maths::exp(x)),
        Exp2 => round_to(ty, maths::exp2(x)),
        Expm1 => round_to(ty, maths::expm1(x)),
        Log => round_to(ty, maths::log(x)),
        Log1p => round_to(ty, maths::log1p(x)),
        Sin => round_to(ty, maths::sin(x)),
        Cos => round_to(ty, maths::cos(x)),
        Tan => function(maths::tan, Helper::Tan),
        Asin => function(maths::asin, Helper::Asin),
        Tanh => round_to(ty, maths::tanh(x)),
        Erf => function(maths::erf, Helper::Erf),
        Sigmoid => round_to(ty, maths::sigmoid(x)),
        GeluErf => function(maths::gelu, Helper::Gelu),
        Not | BitwiseNot | Popcount | CountLeadingZeros => unreachable!("{op} of {ty}"),
    }
}

pub(super) fn binary<'a>(op: BinaryOp, ty: ElementType, a: Value<'a>, b: Value<'a>) -> Value<'a> {
    use BinaryOp::*;
    let function = |vector: fn(Value<'a>, Value<'a>) -> Value<'a>, scalar: Value<'a>| match a.width
    {
        Width::Word => round_to(ty, vector(a, b)),
        Width::Long => scalar,
    };
    match op {
        Add => round_arithmetic(ty, a + b),
        Sub => round_arithmetic(ty, a - b),
        Mul => round_arithmetic(ty, a * b),
        Div => round_arithmetic(ty, a / b),
        VarianceToInvStdDev => round_arithmetic(ty, (a + b).sqrt().reciprocal()),
        InvStdDevToVariance => round_arithmetic(ty, (a * a).reciprocal() - b),
        Rem => function(remainder, a.call(Helper::Rem, b)),
        Pow => function(
            maths::pow,
            b.equal(2.0).select(a * a, a.call(Helper::Pow, b)),
        ),
        Atan2 => function(maths::atan2, a.call(Helper::Atan2, b)),
        Max => b.is_nan().select(b, a.at_least(b)),
        Min => b.is_nan().select(b, a.at_most(b)),
        Fmax => a.is_nan().select(b, a.at_least(b)),
        Fmin => a.is_nan().select(b, a.at_most(b)),
        Equal => a.equal(b),
        NotEqual => a.not_equal(b),
        Lt => a.less(b),
        Lte => a.less_or_equal(b),
        Gt => b.less(a),
        Gte => b.less_or_equal(a),
        And | Or | BitwiseAnd | BitwiseOr | BitwiseXor | BitwiseXnor | Shl | Shr
        | ShrSignExtend => {
            unreachable!("{op} of {ty}")
        }
    }
}

/// Rounds a result of the processor's own arithmetic on values of type `ty`. A NaN from that is
/// the default one or an operand's, so its low bits are already clear.
fn round_arithmetic(ty: ElementType, x: Value<'_>) -> Value<'_> {
    if ty == ElementType::BFloat16 {
        round_finite_to_bfloat16(x)
    } else {
        round_to(ty, x)
    }
}

/// C's `fmodf`, which is exact.
fn remainder<'a>(a: Value<'a>, b: Value<'a>) -> Value<'a> {
    let (dividend, divisor) = (a.abs(), b.abs());
    // While quotients are below 2^23, rounding can only carry one up to the next whole number.
    let quotient = (dividend / divisor).round(Rounding::TowardZero);
    let rest = quotient.mul_add(-divisor, dividend);
    let rest = (rest + (rest.less(0.0) & divisor)) | a.sign();
    let hard = quotient.greater(8e6) | divisor.equal(f64::INFINITY);
    hard.select(a.call_where(Helper::FloatRem, b, hard), rest)
}
