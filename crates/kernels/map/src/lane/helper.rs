//! Scalar functions for what AVX2 has no good vector form of.

use std::f64::consts::SQRT_2;

use bytemuck::Pod;

use super::Group;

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
    pub fn apply(self, a: Group, b: Group) -> Group {
        let floats = |f: fn(f64) -> f64| zip(a, b, |x: f32, _| f(x.into()) as f32);
        let doubles = |f: fn(f64) -> f64| zip(a, b, |x, _| f(x));
        match self {
            Self::FloatSin => floats(libm::sin),
            Self::FloatCos => floats(libm::cos),
            Self::FloatTan => floats(libm::tan),
            Self::FloatRem => zip(a, b, libm::fmodf),
            Self::Cbrt => doubles(libm::cbrt),
            Self::Sin => doubles(libm::sin),
            Self::Cos => doubles(libm::cos),
            Self::Tan => doubles(libm::tan),
            Self::Asin => doubles(libm::asin),
            Self::Erf => doubles(libm::erf),
            Self::Gelu => doubles(gelu),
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

fn zip<T: Pod>(mut a: Group, b: Group, f: impl Fn(T, T) -> T) -> Group {
    let others: &[T] = bytemuck::cast_slice(std::slice::from_ref(&b));
    let lanes: &mut [T] = bytemuck::cast_slice_mut(std::slice::from_mut(&mut a));
    lanes
        .iter_mut()
        .zip(others)
        .for_each(|(x, &y)| *x = f(*x, y));
    a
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
