//! Operations on integers and bools.

use tremula_types::{BinaryOp, ElementType, UnaryOp};

use super::{
    cast::{doubles_to_words, words_to_doubles},
    extend,
};
use crate::lane::{Helper, Op, Value, Width, power};

/// Keeps the bits that the type has, and extends them by its sign.
pub(super) fn wrap(ty: ElementType, x: Value<'_>) -> Value<'_> {
    let spare = spare_bits(ty, x);
    if ty.is_signed_integer() && spare > 0 {
        (x << spare).shift_signed(spare)
    } else {
        unsigned_bits(ty, x)
    }
}

/// Keeps the bits that the type has.
pub(super) fn unsigned_bits(ty: ElementType, x: Value<'_>) -> Value<'_> {
    x & (u64::MAX >> (64 - 8 * ty.size())) as i64
}

fn spare_bits(ty: ElementType, x: Value<'_>) -> i64 {
    x.width.bits() - 8 * ty.size() as i64
}

fn is_negative(ty: ElementType, x: Value<'_>) -> Value<'_> {
    if ty.is_signed_integer() {
        x.int_is_negative()
    } else {
        x.constant(0)
    }
}

pub(super) fn unary(op: UnaryOp, ty: ElementType, x: Value<'_>) -> Value<'_> {
    use UnaryOp::*;
    let negative = is_negative(ty, x);
    match op {
        Abs => wrap(ty, (x ^ negative).int_sub(negative)),
        Neg => wrap(ty, x.int_neg()),
        Signum => x.int_equal(0).select(0, negative | 1),
        Square => wrap(ty, x.int_mul(x)),
        Sqrt => square_root(negative.select(0, x)),
        Relu => negative.select(0, x),
        Not => !x,
        BitwiseNot => wrap(ty, !x),
        Popcount => count_ones(unsigned_bits(ty, x)),
        CountLeadingZeros => {
            let shifts = (0..(8 * ty.size()).ilog2()).map(|level| 1 << level);
            let smeared = shifts.fold(unsigned_bits(ty, x), |x, shift: i64| x | x >> shift);
            count_ones(unsigned_bits(ty, !smeared))
        }
        _ => unreachable!("{op} of {ty}"),
    }
}

pub(super) fn binary<'a>(op: BinaryOp, ty: ElementType, a: Value<'a>, b: Value<'a>) -> Value<'a> {
    use BinaryOp::*;
    let signed = ty.is_signed_integer();
    match op {
        Add => wrap(ty, a.int_add(b)),
        Sub => wrap(ty, a.int_sub(b)),
        Mul => wrap(ty, a.int_mul(b)),
        Div => wrap(ty, quotient(ty, a, b)),
        Rem => b
            .int_equal(0)
            .select(0, a.int_sub(quotient(ty, a, b).int_mul(b))),
        Pow => is_negative(ty, b).select(0, wrap(ty, raise(a, b))),
        Max | Fmax if a.width == Width::Word => a.binary(Op::IntMax { signed }, b),
        Min | Fmin if a.width == Width::Word => a.binary(Op::IntMin { signed }, b),
        Max | Fmax => greater(ty, a, b).select(a, b),
        Min | Fmin => greater(ty, a, b).select(b, a),
        Equal => a.int_equal(b),
        NotEqual => !a.int_equal(b),
        Lt => greater(ty, b, a),
        Lte => !greater(ty, a, b),
        Gt => greater(ty, a, b),
        Gte => !greater(ty, b, a),
        And | BitwiseAnd => a & b,
        Or | BitwiseOr => a | b,
        BitwiseXor => a ^ b,
        BitwiseXnor => wrap(ty, !(a ^ b)),
        Shl => wrap(ty, a << b),
        Shr => wrap(ty, unsigned_bits(ty, a) >> b),
        ShrSignExtend if signed => a.shift_signed(b),
        ShrSignExtend => a >> b,
        Atan2 | VarianceToInvStdDev | InvStdDevToVariance => unreachable!("{op} of {ty}"),
    }
}

fn greater<'a>(ty: ElementType, a: Value<'a>, b: Value<'a>) -> Value<'a> {
    match ty {
        // Flipping the top bit turns unsigned order into signed order.
        ElementType::Bool | ElementType::U32 | ElementType::U64 => (-a).int_greater(-b),
        _ => a.int_greater(b),
    }
}

fn quotient<'a>(ty: ElementType, a: Value<'a>, b: Value<'a>) -> Value<'a> {
    let signed = ty.is_signed_integer();
    if let Some(divisor) = b.known().filter(|&b| b.is_power_of_two() && b < 1 << 31) {
        let shift = i64::from(divisor.ilog2());
        let toward_zero = a.int_add(is_negative(ty, a) & (divisor as i64 - 1));
        return if signed {
            toward_zero.shift_signed(shift)
        } else {
            a >> shift
        };
    }
    // A float quotient of short integers, or a double one of words, never rounds up to a whole.
    let truncated = match ty.size() {
        8 => {
            return a.call(
                if signed {
                    Helper::SignedDiv
                } else {
                    Helper::UnsignedDiv
                },
                b,
            );
        }
        4 => {
            let [a, b] = [a, b].map(|words| words_to_doubles(words, signed));
            doubles_to_words([a[0] / b[0], a[1] / b[1]], signed)
        }
        _ => (a.unary(Op::IntToFloat) / b.unary(Op::IntToFloat)).unary(Op::FloatToInt),
    };
    // The most negative word over -1 is out of range for the conversion.
    let truncated = if ty == ElementType::I32 {
        b.int_equal(-1).select(a.int_neg(), truncated)
    } else {
        truncated
    };
    b.int_equal(0).select(0, truncated)
}

fn raise<'a>(base: Value<'a>, exponent: Value<'a>) -> Value<'a> {
    if let Some(exponent) = exponent.known() {
        return power(base.constant(1), base, exponent, Value::int_mul);
    }
    if base.width == Width::Long {
        return base.call(Helper::IntPow, exponent);
    }
    let [base, exponent] = [base, exponent].map(|words| extend(words, false));
    Value::low_words([0, 1].map(|part| base[part].call(Helper::IntPow, exponent[part])))
}

fn square_root(x: Value<'_>) -> Value<'_> {
    match x.width {
        Width::Word => doubles_to_words(words_to_doubles(x, false).map(Value::sqrt), true),
        Width::Long => x.call(Helper::IntSqrt, x),
    }
}

/// Sums neighbouring bits, then pairs, then nibbles, then all the bytes by one product.
fn count_ones(x: Value<'_>) -> Value<'_> {
    let in_every_byte = |byte: i64| byte * 0x0101_0101_0101_0101;
    let pairs = x.int_sub(x >> 1 & in_every_byte(0x55));
    let nibbles = (pairs & in_every_byte(0x33)).int_add(pairs >> 2 & in_every_byte(0x33));
    let bytes = nibbles.int_add(nibbles >> 4) & in_every_byte(0x0f);
    bytes.int_mul(in_every_byte(1)) >> (x.width.bits() - 8)
}
