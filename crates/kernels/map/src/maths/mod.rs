//! The vector functions of floats, each written once in the lane language.
//!
//! A stated bound is the distance from the exact result, in units in the last place, over every
//! float; `examples/sweep.rs` checks them all. `tools/fit.py` derives the coefficients.

mod exponential;
mod logarithm;
mod trigonometry;

pub(crate) use exponential::{erf, exp, exp2, expm1, gelu, sigmoid, tanh};
pub(crate) use logarithm::{cbrt, log, log1p, pow};
pub(crate) use trigonometry::{asin, atan2, cos, sin, tan};

use crate::lane::Value;

/// Adding this to a small float rounds it to a whole number, which lands in the sum's low bits.
const SHIFTER: f64 = 12_582_912.0;
const EXPONENT_BIAS: f64 = 127.0;
const FRACTION_BITS: i64 = 23;

/// The whole number nearest to a product.
#[derive(Clone, Copy)]
struct Nearest<'a> {
    value: Value<'a>,
    /// Its low bits hold the number plus an offset, as an integer.
    bits: Value<'a>,
}

impl<'a> Nearest<'a> {
    fn to(x: Value<'a>, factor: f64, offset: f64) -> Self {
        let bits = x.mul_add(factor, SHIFTER + offset);
        Self {
            value: bits - (SHIFTER + offset),
            bits,
        }
    }

    /// `x` less this many periods. The period is a sum of floats, largest first.
    fn remainder(self, x: Value<'a>, period: &[f64]) -> Value<'a> {
        period
            .iter()
            .fold(x, |rest, &part| self.value.mul_add(-part, rest))
    }

    /// The float whose exponent field is the number plus the offset.
    fn power_of_two(self) -> Value<'a> {
        self.bits << FRACTION_BITS
    }

    /// `x` times two to this power, for an offset of twice the exponent bias. Two factors reach
    /// the subnormals and infinity, which one cannot.
    fn scale(self, x: Value<'a>) -> Value<'a> {
        let first = self.bits >> 1 << FRACTION_BITS;
        x * first * self.power_of_two().int_sub(first)
    }
}

/// A constant as a sum of `N` floats.
fn split<const N: usize>(mut constant: f64) -> [f64; N] {
    [(); N].map(|()| {
        let part = f64::from(constant as f32);
        constant -= part;
        part
    })
}
