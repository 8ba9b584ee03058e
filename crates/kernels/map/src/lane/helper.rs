//! Scalar functions for what has no good vector form.

use std::f64::consts::SQRT_2;

use bytemuck::Pod;

/// The first few work on floats; the others on doubles or 64-bit integers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u32)]
pub(crate) enum Helper {
    FloatSin,
    FloatCos,
    FloatTan,
    FloatRem,
    Cbrt,
    Sin,
    Cos,
    Tan,
    Asin,
    Erf,
    Gelu,
    Rem,
    Pow,
    Atan2,
    SignedDiv,
    UnsignedDiv,
    IntPow,
    IntSqrt,
    DoubleToSigned,
    DoubleToUnsigned,
}

impl Helper {
    /// Replaces each lane of `a`. Both are aligned for long words.
    pub fn apply(self, a: &mut [u32], b: &[u32]) {
        let floats = |a, f: fn(f64) -> f64| zip(a, b, |x: f32, _| f(x.into()) as f32);
        let doubles = |a, f: fn(f64) -> f64| zip(a, b, |x, _| f(x));
        match self {
            Self::FloatSin => floats(a, libm::sin),
            Self::FloatCos => floats(a, libm::cos),
            Self::FloatTan => floats(a, libm::tan),
            Self::FloatRem => zip(a, b, libm::fmodf),
            Self::Cbrt => doubles(a, libm::cbrt),
            Self::Sin => doubles(a, libm::sin),
            Self::Cos => doubles(a, libm::cos),
            Self::Tan => doubles(a, libm::tan),
            Self::Asin => doubles(a, libm::asin),
            Self::Erf => doubles(a, libm::erf),
            Self::Gelu => doubles(a, gelu),
            Self::Rem => zip(a, b, libm::fmod),
            Self::Pow => zip(a, b, libm::pow),
            Self::Atan2 => zip(a, b, libm::atan2),
            Self::SignedDiv => zip(a, b, |x: i64, y| if y == 0 { 0 } else { x.wrapping_div(y) }),
            Self::UnsignedDiv => zip(a, b, |x: u64, y| x.checked_div(y).unwrap_or(0)),
            Self::IntPow => zip(a, b, |x, y| power(1, x, y, u64::wrapping_mul)),
            Self::IntSqrt => zip(a, b, |x: u64, _| x.isqrt()),
            Self::DoubleToSigned => zip(a, b, |x, _| f64::from_bits(x) as i64 as u64),
            Self::DoubleToUnsigned => zip(a, b, |x, _| f64::from_bits(x) as u64),
        }
    }
}

fn zip<T: Pod>(a: &mut [u32], b: &[u32], f: impl Fn(T, T) -> T) {
    let lanes = bytemuck::cast_slice_mut(a).iter_mut();
    for (x, &y) in lanes.zip(bytemuck::cast_slice(b)) {
        *x = f(*x, y);
    }
}

/// Raises to a power by repeated squaring.
pub(crate) fn power<T: Copy>(one: T, mut base: T, mut exponent: u64, mul: impl Fn(T, T) -> T) -> T {
    let mut product = one;
    while exponent != 0 {
        if exponent & 1 == 1 {
            product = mul(product, base);
        }
        base = mul(base, base);
        exponent >>= 1;
    }
    product
}

fn gelu(x: f64) -> f64 {
    if x == f64::NEG_INFINITY {
        return -0.0;
    }
    x / 2.0 * libm::erfc(-x / SQRT_2)
}
