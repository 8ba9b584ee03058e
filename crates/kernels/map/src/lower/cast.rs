//! Conversions between types, by the rules of [`Scalar::to_bits`](tremula_types::Scalar::to_bits).

use tremula_types::ElementType::{self, *};

use super::{Elements, extend, integer, minifloat};
use crate::lane::{Helper, Op, Rounding, Value};

const TWO_TO_31: f64 = 2_147_483_648.0;

pub(super) fn cast(from: Elements<'_>, to: ElementType) -> Elements<'_> {
    let word = from.parts[0];
    match from.ty {
        ty if ty == to => from,
        Bool => cast(Elements::words(U8, word & 1), to),
        Quarter | E4m3fn | E5m2 => from_floats(minifloat::decode(from.ty, word), to),
        Half | BFloat16 | Float => from_floats(word, to),
        Double => from_doubles(from.parts, to),
        _ if to == Bool => from.compute(Bool, |part| !from.parts[part].int_equal(0)),
        I64 | U64 => from_longs(from, to),
        _ => from_words(from.ty, word, to),
    }
}

fn from_floats(x: Value<'_>, to: ElementType) -> Elements<'_> {
    let word = match to {
        Bool => x.not_equal(0.0),
        Half | BFloat16 | Float => minifloat::round_to(to, x),
        Quarter | E4m3fn | E5m2 => minifloat::encode(to, x),
        Double | U32 | I64 | U64 => return from_doubles(x.widen(Op::FloatToDouble), to),
        I32 => {
            let in_range = saturate(x, to).unary(Op::FloatToInt);
            x.less(TWO_TO_31)
                .select(in_range, x.greater(0.0) & i64::from(i32::MAX))
        }
        I8 | U8 | I16 | U16 => saturate(x, to).unary(Op::FloatToInt),
    };
    Elements::words(to, word)
}

fn from_doubles(parts: [Value<'_>; 2], to: ElementType) -> Elements<'_> {
    let doubles = Elements { ty: Double, parts };
    let by = |helper| Elements::from_fn(to, |part| parts[part].call(helper, parts[part]));
    match to {
        Double => doubles,
        Bool => doubles.compute(Bool, |part| parts[part].not_equal(0.0)),
        Float => Elements::words(to, Value::narrow(parts, Op::DoubleToFloat)),
        Half | BFloat16 | Quarter | E4m3fn | E5m2 => from_floats(round_to_odd_floats(parts), to),
        I64 => by(Helper::DoubleToSigned),
        U64 => by(Helper::DoubleToUnsigned),
        _ => Elements::words(
            to,
            doubles_to_words(parts.map(|x| saturate(x, to)), to != U32),
        ),
    }
}

fn from_words(from: ElementType, x: Value<'_>, to: ElementType) -> Elements<'_> {
    match to {
        I64 | U64 => Elements {
            ty: to,
            parts: extend(x, from.is_signed_integer()),
        },
        _ if to.is_integer() => Elements::words(to, integer::wrap(to, x)),
        // Only bfloat16 has the range to notice that a float has already rounded a word.
        _ if to == Double || from == U32 || (from, to) == (I32, BFloat16) => {
            from_doubles(words_to_doubles(x, from != U32), to)
        }
        _ => from_floats(x.unary(Op::IntToFloat), to),
    }
}

fn from_longs(from: Elements<'_>, to: ElementType) -> Elements<'_> {
    match to {
        I64 | U64 => Elements { ty: to, ..from },
        _ if to.is_integer() => {
            Elements::words(to, integer::wrap(to, Value::low_words(from.parts)))
        }
        _ => from_doubles(
            from.parts
                .map(|x| long_to_double(x, from.ty == I64, to != Double)),
            to,
        ),
    }
}

/// The nearest double or, if it will be `rounded_again`, one that gives the nearest float.
fn long_to_double(x: Value<'_>, signed: bool, rounded_again: bool) -> Value<'_> {
    let negative = if signed {
        x.int_is_negative()
    } else {
        x.constant(0)
    };
    let mut magnitude = (x ^ negative).int_sub(negative);
    if rounded_again {
        // Bits that the double would drop are remembered in one that it keeps.
        let sticky = (magnitude | (magnitude & 0x7ff).int_add(0x7ff)) & !0x7ff;
        magnitude = (magnitude >> 53).int_equal(0).select(magnitude, sticky);
    }
    // Each word becomes the fraction of a power of two, which is then taken away.
    let (high_unit, low_unit) = (2f64.powi(84), 2f64.powi(52));
    let high = (magnitude >> 32 | high_unit) - (high_unit + low_unit);
    (high + (magnitude & 0xffff_ffff | low_unit)) | negative.sign()
}

/// Clamps to the range of an integer type of up to 32 bits, with NaN as 0.
fn saturate(x: Value<'_>, ty: ElementType) -> Value<'_> {
    let values = 2f64.powi(8 * ty.size() as i32);
    let least = if ty.is_signed_integer() {
        -values / 2.0
    } else {
        0.0
    };
    (x.equal(x) & x)
        .at_least(least)
        .at_most(least + values - 1.0)
}

/// Floats that round to any narrower format as the doubles would: an inexact one is the
/// neighbour whose last bit is set.
fn round_to_odd_floats(parts: [Value<'_>; 2]) -> Value<'_> {
    let nearest = Value::narrow(parts, Op::DoubleToFloat);
    let back = nearest.widen(Op::FloatToDouble);
    let too_large =
        Value::low_words([0, 1].map(|part| back[part].abs().greater(parts[part].abs())));
    let inexact = Value::low_words([0, 1].map(|part| back[part].not_equal(parts[part])));
    nearest.int_add(too_large) | inexact & 1
}

pub(super) fn words_to_doubles(x: Value<'_>, signed: bool) -> [Value<'_>; 2] {
    if signed {
        x.widen(Op::IntToDouble)
    } else {
        (x ^ 1 << 31)
            .widen(Op::IntToDouble)
            .map(|part| part + TWO_TO_31)
    }
}

/// Truncates doubles that are in range.
pub(super) fn doubles_to_words(parts: [Value<'_>; 2], signed: bool) -> Value<'_> {
    if signed {
        Value::narrow(parts, Op::DoubleToInt)
    } else {
        let centred = parts.map(|part| part.round(Rounding::TowardZero) - TWO_TO_31);
        Value::narrow(centred, Op::DoubleToInt) ^ 1 << 31
    }
}
