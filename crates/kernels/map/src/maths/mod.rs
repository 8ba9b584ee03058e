//! The vector functions, each written once in the lane language. Most serve floats and doubles
//! alike, with a polynomial and a range for each.
//!
//! A stated bound is the distance from the exact result, in units in the last place, over every
//! float; `examples/sweep.rs` checks them all. `tools/fit.py` derives the floats' coefficients.
//! Doubles use Taylor series.

mod exponential;
mod logarithm;
mod trigonometry;

pub(crate) use exponential::{erf, exp, exp2, expm1, gelu, sigmoid, tanh};
pub(crate) use logarithm::{cbrt, log, log1p, pow};
pub(crate) use trigonometry::{asin, atan2, cos, sin, tan};

use crate::lane::{Op, Value, Width};

fn fraction_bits(width: Width) -> i64 {
    width.pick(23, 52)
}

fn exponent_bias(width: Width) -> f64 {
    width.pick(127.0, 1023.0)
}

/// Adding this to a small number rounds it to a whole one, which lands in the sum's low bits.
fn shifter(width: Width) -> f64 {
    1.5 * (1u64 << fraction_bits(width)) as f64
}

/// The whole number nearest to a product.
#[derive(Clone, Copy)]
struct Nearest<'a> {
    value: Value<'a>,
    /// Its low bits hold the number plus an offset, as an integer.
    bits: Value<'a>,
}

impl<'a> Nearest<'a> {
    fn to(x: Value<'a>, factor: f64, offset: f64) -> Self {
        let shifter = shifter(x.width) + offset;
        let bits = x.mul_add(factor, shifter);
        Self {
            value: bits - shifter,
            bits,
        }
    }

    /// `x` less this many periods. The period is a sum of parts, largest first.
    fn remainder(self, x: Value<'a>, period: &[f64]) -> Value<'a> {
        period
            .iter()
            .fold(x, |rest, &part| self.value.mul_add(-part, rest))
    }

    /// The power of two whose exponent field is the number plus the offset.
    fn power_of_two(self) -> Value<'a> {
        self.bits << fraction_bits(self.bits.width)
    }

    /// `x` times two to this power, for an offset of twice the exponent bias. Two factors reach
    /// the subnormals and infinity, which one cannot.
    fn scale(self, x: Value<'a>) -> Value<'a> {
        if self.value.can_scale() {
            return x.binary(Op::Scale(x.width), self.value);
        }
        let first = self.bits >> 1 << fraction_bits(x.width);
        x * first * self.power_of_two().int_sub(first)
    }
}

/// A sum of doubles, largest first, as a sum of numbers of some width.
fn split<const N: usize>(width: Width, doubles: [f64; N]) -> [f64; N] {
    let mut rest = 0.0;
    let floats = doubles.map(|double| {
        let part = f64::from((rest + double) as f32);
        rest = rest - part + double;
        part
    });
    width.pick(floats, doubles)
}

/// `1 / n!` for `n` up to 23.
fn inverse_factorials() -> [f64; 24] {
    let mut factorial = 1.0;
    std::array::from_fn(|n| {
        factorial *= n.max(1) as f64;
        1.0 / factorial
    })
}
