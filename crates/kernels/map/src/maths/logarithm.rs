//! Logarithms, powers and roots.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E, SQRT_2};

use super::{exponential::exp2_of_sum, fraction_bits, shifter};
use crate::lane::{Op, Rounding, Value, Width};

const LOG: [f64; 8] = [
    -0.4999999,
    0.3333395,
    -0.25001794,
    0.19962054,
    -0.16569693,
    0.14917445,
    -0.14312837,
    0.087425716,
];

/// The exponent, and the significand between `sqrt(1/2)` and `sqrt(2)`, of a normal number's bits.
fn decompose(bits: Value<'_>) -> (Value<'_>, Value<'_>) {
    let (offset, fraction_bits) = (bits.int_sub(FRAC_1_SQRT_2), fraction_bits(bits.width));
    let exponent = offset.shift_signed(fraction_bits);
    let exponent = match bits.width {
        Width::Word => exponent.unary(Op::IntToFloat),
        Width::Long => exponent.int_add(shifter(Width::Long)) - shifter(Width::Long),
    };
    (
        exponent,
        (offset & ((1 << fraction_bits) - 1)).int_add(FRAC_1_SQRT_2),
    )
}

/// As [`decompose`], for any number. Their logarithm is then right without special cases.
fn decompose_by_scaling(x: Value<'_>) -> (Value<'_>, Value<'_>) {
    let (exponent, significand) = (Op::Exponent(x.width), x.unary(Op::Significand(x.width)));
    // It is 1 from the square root of two on, and else 0.
    let carry = (significand + (x.constant(2.0) - SQRT_2)).unary(exponent);
    (
        x.unary(exponent) + carry,
        significand.binary(Op::Scale(x.width), -carry),
    )
}

/// The bits that a positive number would have if exponents went on below the normal range.
fn normalised(x: Value<'_>) -> Value<'_> {
    let raised = (x * 2f64.powi(64)).int_sub(64 << fraction_bits(x.width));
    x.less(x.width.pick(f32::MIN_POSITIVE.into(), f64::MIN_POSITIVE))
        .select(raised, x)
}

/// `log(2^exponent * (1 + f))`.
fn log_of_parts<'a>(exponent: Value<'a>, f: Value<'a>) -> Value<'a> {
    let near_one = match f.width {
        Width::Word => (f * f).mul_add(f.polynomial(&LOG), f),
        Width::Long => {
            // This is 2 atanh(s), with its first term, 2s, written as f - sf.
            let s = f / (f + 2.0);
            let series: [f64; 10] = std::array::from_fn(|n| 2.0 / (2 * n + 3) as f64);
            s.mul_add((s * s).mul_add((s * s).polynomial(&series), -f), f)
        }
    };
    exponent.mul_add(LN_2, near_one)
}

/// `logarithm` where `x` is positive and finite; elsewhere, what a logarithm of `x` must be.
fn with_special_cases<'a>(x: Value<'a>, logarithm: Value<'a>) -> Value<'a> {
    let logarithm = x.less(f64::INFINITY).select(logarithm, x);
    let logarithm = x.equal(0.0).select(f64::NEG_INFINITY, logarithm);
    // A set mask is a NaN.
    logarithm | x.less(0.0)
}

/// Within 1.5 ULP.
pub(crate) fn log(x: Value<'_>) -> Value<'_> {
    if x.can_scale() {
        let (exponent, significand) = decompose_by_scaling(x);
        return log_of_parts(exponent, significand - 1.0);
    }
    let (exponent, significand) = decompose(normalised(x));
    with_special_cases(x, log_of_parts(exponent, significand - 1.0))
}

/// Within 2 ULP.
pub(crate) fn log1p(x: Value<'_>) -> Value<'_> {
    let sum = x + 1.0;
    let (exponent, significand) = decompose(sum);
    let lost = (x - (sum - 1.0)) / sum;
    with_special_cases(sum, log_of_parts(exponent, significand - 1.0) + lost) | x.equal(0.0) & x
}

/// Of floats only. Within 1 ULP.
pub(crate) fn cbrt(x: Value<'_>) -> Value<'_> {
    let a = x.abs();
    // Cubes of estimates must neither overflow nor lose bits, so the ends move to the middle.
    let small = a.less(1.0);
    let scaled = a * small.select(2f64.powi(60), 2f64.powi(-60));
    // A third of the bits is a third of the logarithm, which gives the root to 4%.
    let third = scaled
        .unary(Op::IntToFloat)
        .mul_add(1.0 / 3.0, 709_958_130.0);
    let mut root = third.unary(Op::FloatToInt);
    for _ in 0..3 {
        let square = root * root;
        root = (root.mul_add(-square, scaled) / square).mul_add(1.0 / 3.0, root);
    }
    let root = root * small.select(2f64.powi(-20), 2f64.powi(20));
    (a.greater(0.0) & a.less(f64::INFINITY)).select(root | x.sign(), x)
}

/// Of floats only. Within 2 ULP, with the special cases of C.
///
/// Common exponents are picked out lane by lane. When the exponent is a constant the choice folds
/// away, and the result is still the one that a tensor of such exponents would give.
pub(crate) fn pow<'a>(x: Value<'a>, y: Value<'a>) -> Value<'a> {
    let root = x
        .equal(f64::NEG_INFINITY)
        .select(f64::INFINITY, (x + 0.0).sqrt());
    let shortcuts = [
        (0.0, x.constant(1.0)),
        (1.0, x),
        (2.0, x * x),
        (3.0, x * x * x),
        (-1.0, x.reciprocal()),
        (0.5, root),
        (-0.5, root.reciprocal()),
    ];
    let pick = |rest, (exponent, shortcut)| y.equal(exponent).select(shortcut, rest);
    shortcuts.into_iter().fold(general_pow(x, y), pick)
}

fn general_pow<'a>(x: Value<'a>, y: Value<'a>) -> Value<'a> {
    let a = x.abs();
    let (exponent, significand) = decompose(normalised(a));
    let [exponent, significand, y_parts] = [with_special_cases(a, exponent), significand, y]
        .map(|value| value.widen(Op::FloatToDouble));
    // The logarithm needs eight more bits than a float has, since the product reaches 150.
    let series = [1.0, 3.0, 5.0, 7.0, 9.0, 11.0].map(|odd| 2.0 * LOG2_E / odd);
    let product = [0, 1].map(|part| {
        let s = (significand[part] - 1.0) / (significand[part] + 1.0);
        let logarithm = s.mul_add((s * s).polynomial(&series), exponent[part]);
        (logarithm * y_parts[part]).at_least(-152.0).at_most(129.0)
    });
    let whole = product.map(|part| part.round(Rounding::Nearest));
    let fraction = [0, 1].map(|part| product[part] - whole[part]);
    let [whole, fraction] = [whole, fraction].map(|parts| Value::narrow(parts, Op::DoubleToFloat));
    let magnitude = exp2_of_sum(whole, fraction);

    let is_whole = |value: Value<'a>| value.round(Rounding::Nearest).equal(value);
    let odd = is_whole(y) & !is_whole(y * 0.5) & y.abs().greater(0.5);
    let undefined = x.less(0.0) & a.less(f64::INFINITY) & !is_whole(y);
    let unit = x.equal(1.0) | a.equal(1.0) & y.abs().equal(f64::INFINITY);
    unit.select(1.0, undefined.select(f64::NAN, magnitude | odd & x.sign()))
}
