//! The exponential function and the S-shaped curves that are made from it.

use std::f64::consts::{LN_2, LOG2_E};

use super::{Nearest, exponent_bias, inverse_factorials, split};
use crate::lane::{Rounding, Value};

const EXP: [f64; 6] = [
    1.0,
    0.9999997,
    0.49999148,
    0.16667649,
    0.041898157,
    0.00828962,
];
const EXP2: [f64; 7] = [
    1.0,
    LN_2,
    0.24022648,
    0.055503596,
    0.009618499,
    0.001339097,
    0.0001532931,
];
const EXPM1: [f64; 5] = [0.5, 0.16666545, 0.041666403, 0.008366403, 0.0013940652];
/// `r * coth(r)` in powers of `r^2`, for `|r| <= ln(2) / 4`.
const COTH: [f64; 3] = [1.0, 0.3333325, -0.022133779];
const DOUBLE_COTH: [f64; 7] = [
    1.0,
    1.0 / 3.0,
    -1.0 / 45.0,
    2.0 / 945.0,
    -1.0 / 4725.0,
    2.0 / 93555.0,
    -1382.0 / 638_512_875.0,
];
const ERF: [f64; 8] = [
    0.12837921,
    -0.63661635,
    0.10281569,
    0.01932603,
    0.00021262355,
    -0.0012461678,
    -0.00037881586,
    -4.0379728e-05,
];
const GELU: [f64; 9] = [
    -1.0957662,
    0.05379727,
    0.079521246,
    -0.0015103855,
    -0.0038825327,
    -0.014650382,
    0.011717766,
    -0.0033885613,
    0.00035460494,
];

/// Tiny results are computed this many binades too large, so that only the last step can give a
/// subnormal.
const HEADROOM: i32 = 64;

/// The power of two nearest to `e^x`, with an offset in its bits, and what is left of `x`.
fn reduce(x: Value<'_>, offset: f64) -> (Nearest<'_>, Value<'_>) {
    let k = Nearest::to(x, LOG2_E, offset);
    (
        k,
        k.remainder(x, &split(x.width, [LN_2, 2.319_046_813_846_299_6e-17])),
    )
}

/// Below this, `e^x` rounds to zero.
fn underflow(x: Value<'_>) -> f64 {
    x.width.pick(-105.0, -746.0)
}

/// Above this, `e^x` is infinite.
fn overflow(x: Value<'_>) -> f64 {
    x.width.pick(89.0, 710.0)
}

/// Above this, `e^-x` is lost beside 1.
fn saturation(x: Value<'_>) -> f64 {
    x.width.pick(20.0, 40.0)
}

/// `e^r` for `|r| <= ln(2) / 2`.
fn exp_near_zero(r: Value<'_>) -> Value<'_> {
    r.polynomial(r.width.pick(&EXP[..], &inverse_factorials()[..14]))
}

/// `e^r - 1`, in the same range.
fn expm1_near_zero(r: Value<'_>) -> Value<'_> {
    (r * r).mul_add(
        r.polynomial(r.width.pick(&EXPM1[..], &inverse_factorials()[2..14])),
        r,
    )
}

/// Within 2.5 ULP.
pub(crate) fn exp(x: Value<'_>) -> Value<'_> {
    let (k, r) = reduce(
        x.at_least(underflow(x)).at_most(overflow(x)),
        2.0 * exponent_bias(x.width),
    );
    k.scale(exp_near_zero(r))
}

/// Within 1 ULP, and exact for whole numbers.
pub(crate) fn exp2(x: Value<'_>) -> Value<'_> {
    let x = x
        .at_least(underflow(x) * LOG2_E)
        .at_most(overflow(x) * LOG2_E);
    let whole = x.round(Rounding::Nearest);
    exp2_of_sum(whole, x - whole)
}

/// `2^(whole + fraction)`, for a whole number less than twice the exponent bias in size, and a
/// fraction of at most a half.
pub(super) fn exp2_of_sum<'a>(whole: Value<'a>, fraction: Value<'a>) -> Value<'a> {
    let near_one = whole
        .width
        .pick(fraction.polynomial(&EXP2), exp_near_zero(fraction * LN_2));
    let nearest = Nearest::to(whole, 1.0, 2.0 * exponent_bias(whole.width));
    Nearest {
        value: whole,
        ..nearest
    }
    .scale(near_one)
}

/// Within 2 ULP.
pub(crate) fn expm1(x: Value<'_>) -> Value<'_> {
    let (k, r) = reduce(
        x.at_least(-saturation(x)).at_most(overflow(x)),
        exponent_bias(x.width) - 1.0,
    );
    // Half the result is computed, since 2^k itself may overflow. That would round a subnormal.
    let half_power = k.power_of_two();
    let half = half_power.mul_add(expm1_near_zero(r), half_power - 0.5);
    x.abs().less(1e-30).select(x, half + half)
}

/// `r * coth(r / scale)` given `r^2`, for a power of two that brings `r` within `ln(2) / 4`.
///
/// Calling that `q`, `e^(2r / scale) = (q + r) / (q - r)`. The division is free in a function that
/// has to divide anyway, and nothing cancels near zero.
fn r_coth(square: Value<'_>, scale: f64) -> Value<'_> {
    let series = square.width.pick(&COTH[..], &DOUBLE_COTH[..]);
    let scaled = (0..)
        .zip(series)
        .map(|(power, term)| term * scale.powi(1 - 2 * power));
    square.polynomial(&scaled.collect::<Vec<_>>())
}

/// Within 3 ULP, odd, and never beyond 1 in size.
pub(crate) fn tanh(x: Value<'_>) -> Value<'_> {
    let a = x.abs().at_most(saturation(x) / 2.0);
    let k = Nearest::to(a, 2.0 * LOG2_E, exponent_bias(x.width) - 1.0);
    // The error of a one-part period grows with x, but far more slowly than tanh flattens.
    let r = k.remainder(a, &[LN_2 / 2.0]);
    let q = r_coth(r * r, 1.0);
    let (growth, sum) = (k.power_of_two() - 0.5, q + r);
    (growth.mul_add(sum, r) / growth.mul_add(sum, q)) | x.sign()
}

/// Within 3 ULP, and never outside 0 to 1.
pub(crate) fn sigmoid(x: Value<'_>) -> Value<'_> {
    let (k, r) = reduce(
        x.at_least(underflow(x)).at_most(saturation(x)),
        exponent_bias(x.width) + f64::from(HEADROOM),
    );
    let q = r_coth(r * r, 2.0);
    let numerator = k.power_of_two() * (q + r);
    numerator / (q - r).mul_add(2f64.powi(HEADROOM), numerator)
}

/// Of floats only. Within 3 ULP, odd, and never beyond 1 in size.
pub(crate) fn erf(x: Value<'_>) -> Value<'_> {
    // erf(|x|) = 1 - exp(n + n p(n)), where n = -|x|.
    let n = (x | -0.0).at_least(-4.0);
    let exponent = n.mul_add(n.polynomial(&ERF), n);
    // The offset overflows the exponent field into the sign.
    let k = Nearest::to(exponent, LOG2_E, exponent_bias(x.width) + 256.0);
    let (minus_power, rest) = (
        k.power_of_two(),
        expm1_near_zero(k.remainder(exponent, &[LN_2])),
    );
    minus_power.mul_add(rest, minus_power + 1.0) | x.sign()
}

/// Of floats only. Within 4 ULP, in the negative tail too, where `1 + erf` would cancel.
pub(crate) fn gelu(x: Value<'_>) -> Value<'_> {
    // gelu(x) = max(x, 0) - u exp(p(u) - a^2 / 2), where a = |x|.
    let a = x.abs().at_most(14.5);
    let u = a / a.mul_add(0.5, 2.0);
    let (p_over_u, half) = (u.polynomial(&GELU), a * -0.5);
    let exponent = a.mul_add(half, p_over_u * u);
    let k = Nearest::to(
        exponent,
        LOG2_E,
        exponent_bias(x.width) + f64::from(HEADROOM),
    );
    // The square is far larger than the remainder, so it must not be rounded on its own. The first
    // part of the period is short enough for its multiples to be exact.
    let period = 0.693_359_375;
    let rest = p_over_u.mul_add(u, a.mul_add(half, k.value * -period));
    let tail = u.mul_add(expm1_near_zero(k.remainder(rest, &[LN_2 - period])), u);
    (tail * k.power_of_two()).mul_add(-(2f64.powi(-HEADROOM)), x.at_least(-0.0)) | x.sign()
}
