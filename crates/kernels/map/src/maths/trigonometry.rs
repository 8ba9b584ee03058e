//! Trigonometric functions and their inverses.

use std::f64::consts::{FRAC_1_PI, FRAC_2_PI, FRAC_PI_2, PI};

use super::{Nearest, inverse_factorials, split};
use crate::lane::{Helper, Value, Width};

const SIN: [f64; 4] = [-0.16666658, 0.008333027, -0.00019806511, 2.5985514e-06];
const COT: [f64; 5] = [1.0, -0.33333287, -0.022228472, -0.0020904855, -0.0002533405];
const ASIN: [f64; 5] = [0.16666754, 0.07495252, 0.04547604, 0.024152093, 0.042211797];
const ATAN: [f64; 8] = [
    -0.33333153,
    0.19993769,
    -0.14211024,
    0.10665893,
    -0.075519934,
    0.043209426,
    -0.01636652,
    0.0029203598,
];

/// Past this, three floats no longer hold enough of pi, and a scalar function takes over.
const LARGE: f64 = 131_072.0;

/// `fraction * pi` as a sum of three parts.
fn pi_times(fraction: f64, width: Width) -> [f64; 3] {
    const PARTS: [f64; 3] = [
        PI,
        1.224_646_799_147_353_2e-16,
        -2.994_769_809_718_339_7e-33,
    ];
    split(width, PARTS).map(|part| part * fraction)
}

/// `r + r^3 p(r^2)`.
fn odd_series<'a>(r: Value<'a>, coefficients: &[f64]) -> Value<'a> {
    let square = r * r;
    (square * r).mul_add(square.polynomial(coefficients), r)
}

fn with_large_arguments<'a>(x: Value<'a>, helper: Helper, moderate: Value<'a>) -> Value<'a> {
    let large = x.abs().greater(LARGE);
    large.select(x.call_where(helper, x, large), moderate)
}

/// The sine of `a` less `k` half turns, negated if the lowest of `k`'s bits is set.
fn sin_after_half_turns<'a>(a: Value<'a>, k: Nearest<'a>) -> Value<'a> {
    let inverse_factorials = inverse_factorials();
    let taylor: [f64; 11] =
        std::array::from_fn(|n| [-1.0, 1.0][n % 2] * inverse_factorials[2 * n + 3]);
    let sine = odd_series(
        k.remainder(a, &pi_times(1.0, a.width)),
        a.width.pick(&SIN[..], &taylor[..]),
    );
    sine.at_most(1.0).at_least(-1.0) ^ k.bits << (a.width.bits() - 1)
}

/// Within 2.5 ULP, and never beyond 1 in size.
pub(crate) fn sin(x: Value<'_>) -> Value<'_> {
    let sine = sin_after_half_turns(x.abs(), Nearest::to(x.abs(), FRAC_1_PI, 0.0));
    with_large_arguments(
        x,
        x.width.pick(Helper::FloatSin, Helper::Sin),
        sine ^ x.sign(),
    )
}

/// Within 2.5 ULP, and never beyond 1 in size.
pub(crate) fn cos(x: Value<'_>) -> Value<'_> {
    let mut k = Nearest::to(x.abs().mul_add(FRAC_1_PI, 0.5), 1.0, 0.0);
    k.value = k.value - 0.5;
    with_large_arguments(
        x,
        x.width.pick(Helper::FloatCos, Helper::Cos),
        sin_after_half_turns(x.abs(), k),
    )
}

/// Of floats only. Within 3.5 ULP.
pub(crate) fn tan(x: Value<'_>) -> Value<'_> {
    let k = Nearest::to(x.abs(), FRAC_2_PI, 0.0);
    let r = k.remainder(x.abs(), &pi_times(0.5, x.width));
    let r_cot_r = (r * r).polynomial(&COT);
    let odd = (k.bits << 31).int_is_negative();
    let tangent = odd.select(-r_cot_r, r) / odd.select(r, r_cot_r);
    with_large_arguments(x, Helper::FloatTan, tangent ^ x.sign())
}

/// Of floats only. Within 2.5 ULP.
pub(crate) fn asin(x: Value<'_>) -> Value<'_> {
    let a = x.abs();
    let small = a.less(0.5);
    let angle = odd_series(small.select(a, a.mul_add(-0.5, 0.5).sqrt()), &ASIN);
    small.select(angle, angle.mul_add(-2.0, FRAC_PI_2)) | x.sign()
}

/// Of floats only. Within 3 ULP, with the special cases of C.
pub(crate) fn atan2<'a>(y: Value<'a>, x: Value<'a>) -> Value<'a> {
    let (rise, run) = (y.abs(), x.abs());
    let steep = rise.greater(run);
    let slope = steep.select(run, rise) / steep.select(rise, run);
    // Two zeros or two infinities have no quotient.
    let slope = rise.equal(run).select(run.greater(0.0) & 1.0, slope);
    let angle = odd_series(slope, &ATAN);
    let angle = steep.select(-angle + FRAC_PI_2, angle);
    x.int_is_negative().select(-angle + PI, angle) | y.sign()
}
