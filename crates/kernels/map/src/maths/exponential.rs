//! The exponential function and the S-shaped curves that are made from it.

use std::f64::consts::{LN_2, LOG2_E};

use super::{EXPONENT_BIAS, Nearest, split};
use crate::lane::Value;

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
const ERF: [f64; 7] = [
    0.12837927,
    0.102769084,
    -0.00019188713,
    -0.0006197411,
    8.7622415e-05,
    -5.6662357e-06,
    1.4173335e-07,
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

/// Within 2.5 ULP.
pub(crate) fn exp(x: Value<'_>) -> Value<'_> {
    let x = x.at_least(-105.0).at_most(89.0);
    let k = Nearest::to(x, LOG2_E, 2.0 * EXPONENT_BIAS);
    k.scale(k.remainder(x, &split::<2>(LN_2)).polynomial(&EXP))
}

/// Within 1 ULP, and exact for whole numbers.
pub(crate) fn exp2(x: Value<'_>) -> Value<'_> {
    let x = clamp_exponent(x);
    let k = Nearest::to(x, 1.0, 2.0 * EXPONENT_BIAS);
    k.scale((x - k.value).polynomial(&EXP2))
}

/// Limits a power of two to where the result has just become zero or infinite.
pub(super) fn clamp_exponent(x: Value<'_>) -> Value<'_> {
    x.at_least(-152.0).at_most(129.0)
}

/// `2^(whole + fraction)`, for a clamped whole number and a fraction of at most a half.
pub(super) fn exp2_of_sum<'a>(whole: Value<'a>, fraction: Value<'a>) -> Value<'a> {
    Nearest::to(whole, 1.0, 2.0 * EXPONENT_BIAS).scale(fraction.polynomial(&EXP2))
}

/// `e^r - 1` for `|r| <= ln(2) / 2`.
fn expm1_near_zero(r: Value<'_>) -> Value<'_> {
    (r * r).mul_add(r.polynomial(&EXPM1), r)
}

/// Within 2 ULP.
pub(crate) fn expm1(x: Value<'_>) -> Value<'_> {
    let clamped = x.at_least(-20.0).at_most(89.0);
    let k = Nearest::to(clamped, LOG2_E, EXPONENT_BIAS - 1.0);
    let rest = expm1_near_zero(k.remainder(clamped, &split::<2>(LN_2)));
    // Half the result is computed, since 2^k itself may overflow. That would round a subnormal.
    let half_power = k.power_of_two();
    let half = half_power.mul_add(rest, half_power - 0.5);
    x.abs().less(1e-30).select(x, half + half)
}

/// Within 3 ULP, odd, and never beyond 1 in size.
pub(crate) fn tanh(x: Value<'_>) -> Value<'_> {
    tanh_of_positive(x.abs().at_most(10.0)) | x.sign()
}

/// With `q = r coth(r)`, `e^(2r) = (q + r) / (q - r)`. One division then serves both that and
/// `tanh(x) = (e^(2x) - 1) / (e^(2x) + 1)`, and nothing cancels near zero.
fn tanh_of_positive(x: Value<'_>) -> Value<'_> {
    let k = Nearest::to(x, 2.0 * LOG2_E, EXPONENT_BIAS - 1.0);
    // The error of a one-part period grows with x, but far more slowly than tanh flattens.
    let r = k.remainder(x, &[LN_2 / 2.0]);
    let q = (r * r).polynomial(&COTH);
    let (growth, sum) = (k.power_of_two() - 0.5, q + r);
    growth.mul_add(sum, r) / growth.mul_add(sum, q)
}

/// Within 3.5 ULP, and never outside 0 to 1.
pub(crate) fn sigmoid(x: Value<'_>) -> Value<'_> {
    // Both sides of the quotient are raised by this power of two, so that only it can be subnormal.
    const HEADROOM: i32 = 40;
    let x = x.at_least(-105.0).at_most(20.0);
    let k = Nearest::to(x, LOG2_E, EXPONENT_BIAS + f64::from(HEADROOM));
    let r = k.remainder(x, &split::<2>(LN_2));
    // As in `tanh`, but `q = r coth(r / 2)`.
    let q = (r * r).polynomial(&[2.0 * COTH[0], COTH[1] / 2.0, COTH[2] / 8.0]);
    let numerator = k.power_of_two() * (q + r);
    numerator / (q - r).mul_add(2f64.powi(HEADROOM), numerator)
}

/// Within 4 ULP, odd, and never beyond 1 in size.
pub(crate) fn erf(x: Value<'_>) -> Value<'_> {
    let a = x.abs().at_most(4.0);
    tanh_of_positive(a.mul_add((a * a).polynomial(&ERF), a)) | x.sign()
}

/// Within 4 ULP, in the negative tail too, where `1 + erf` would cancel.
pub(crate) fn gelu(x: Value<'_>) -> Value<'_> {
    const HEADROOM: i32 = 64;
    // gelu(x) = max(x, 0) - u exp(p(u) - a^2 / 2), where a = |x|.
    let a = x.abs().at_most(14.5);
    let u = a / a.mul_add(0.5, 2.0);
    let (p_over_u, half) = (u.polynomial(&GELU), a * -0.5);
    let exponent = a.mul_add(half, p_over_u * u);
    let k = Nearest::to(exponent, LOG2_E, EXPONENT_BIAS + f64::from(HEADROOM));
    // The square is far larger than the remainder, so it must not be rounded on its own. The first
    // part of the period is short enough for its multiples to be exact.
    let period = 0.693_359_375;
    let rest = p_over_u.mul_add(u, a.mul_add(half, k.value * -period));
    let tail = u.mul_add(expm1_near_zero(k.remainder(rest, &[LN_2 - period])), u);
    (tail * k.power_of_two()).mul_add(-(2f64.powi(-HEADROOM)), x.at_least(-0.0)) | x.sign()
}
