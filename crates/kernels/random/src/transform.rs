//! Each distribution as a formula from one random word to one element.

use std::f64::consts::SQRT_2;

use tremula_types::{
    BinaryOp::{self, *},
    Distribution,
    ElementType::{self, *},
    Formula, NodeId, Scalar, Term, TernaryOp,
    UnaryOp::{self, *},
};

/// For x from 0 to 1, the Gaussian holds a share x of its mass within `x * P(s) / Q(s)` of its
/// centre, where `s = sqrt(-log(1 - x^2))`. These are P and Q, lowest power first: a minimax fit
/// for s up to 6.75, beyond what a 64-bit word reaches, with a relative error under 4e-7.
const QUANTILE: [&[f64]; 2] = [
    &[
        1.2533137139170927,
        -0.7303296198651114,
        0.629321283707704,
        -0.21424554789218125,
        0.09703170302247312,
        -0.012277053254795424,
        0.0018953665031150792,
        0.0014473431849697444,
    ],
    &[
        1.0,
        -0.5827407693766408,
        0.24057332779054275,
        -0.019443705695170857,
        0.0036094984230490134,
        0.0005762209007401318,
        0.0010473463728512703,
    ],
];

/// The formula for a checked distribution, and the type of the word that is its input.
pub fn transform(distribution: Distribution, ty: ElementType) -> (Formula, ElementType) {
    let (least, greatest) = distribution
        .range(ty)
        .expect("the distribution was checked");
    let needs_long_words = match distribution {
        Distribution::Bernoulli { .. } => false,
        _ => ty == Double || ty.is_integer(),
    };
    let (word_type, real) = if needs_long_words {
        (U64, Double)
    } else {
        (U32, Float)
    };
    let mut f = Builder {
        formula: Formula::default(),
        real,
    };
    let word = f.formula.push(word_type, Term::Input(0));
    let value = match distribution {
        Distribution::Bernoulli { probability } => match (probability * 2f64.powi(32)).round() {
            0.0 => f.formula.constant(Bool, false),
            words => f.with(Lte, word, words - 1.0),
        },
        Distribution::Uniform { .. } if ty.is_integer() => f.integer(word, least, greatest),
        Distribution::Uniform { .. } => {
            let fraction = f.fraction(word);
            // The width itself may overflow, so it is added in two halves.
            let half = f.with(Mul, fraction, greatest / 2.0 - least / 2.0);
            let middle = f.with(Add, half, least);
            let value = f.formula.binary(Add, middle, half);
            f.clamp(value, least, greatest)
        }
        Distribution::LogUniform { .. } => {
            // An integer stands for all the reals that truncate to it.
            let end = if ty.is_integer() {
                greatest + 1.0
            } else {
                greatest
            };
            let fraction = f.fraction(word);
            let exponent = f.with(Mul, fraction, (end / least).ln());
            let ratio = f.unary(Exp, exponent);
            let value = f.with(Mul, ratio, least);
            f.clamp(value, least, greatest)
        }
        Distribution::Normal { mean, std_dev } => f.gaussian(word, mean, std_dev, f64::INFINITY),
        Distribution::TruncatedNormal {
            mean,
            std_dev,
            alpha,
        } => {
            let value = f.gaussian(word, mean, std_dev, alpha);
            f.clamp(value, least, greatest)
        }
    };
    f.formula.outputs = vec![f.formula.cast(value, ty)];
    (f.formula, word_type)
}

struct Builder {
    formula: Formula,
    /// The floating-point type as wide as the word.
    real: ElementType,
}

impl Builder {
    /// An operation on a node and a constant.
    fn with(&mut self, op: BinaryOp, a: NodeId, b: impl Into<Scalar>) -> NodeId {
        let b = self.formula.constant(self.formula.nodes[a].ty, b);
        self.formula.binary(op, a, b)
    }

    fn unary(&mut self, op: UnaryOp, a: NodeId) -> NodeId {
        self.formula.unary(op, a)
    }

    fn clamp(&mut self, value: NodeId, least: f64, greatest: f64) -> NodeId {
        let [least, greatest] =
            [least, greatest].map(|bound| self.formula.constant(self.real, bound));
        self.formula.push(
            self.real,
            Term::Ternary(TernaryOp::Clamp, value, least, greatest),
        )
    }

    /// The word's upper bits as a number between 0 and 1 that is never 0, and is as fine as the
    /// word near 0. The lowest bit is left out.
    fn fraction(&mut self, word: NodeId) -> NodeId {
        let (signed, bits) = if self.real == Double {
            (I64, 63)
        } else {
            (I32, 31)
        };
        let upper = self.with(Shr, word, 1);
        let upper = self.formula.cast(upper, signed);
        let count = self.formula.cast(upper, self.real);
        let middle = self.with(Add, count, 0.5);
        self.with(Mul, middle, 0.5f64.powi(bits))
    }

    /// `least + floor(word * count / 2^64)`, whose bias is at most 2^-32.
    fn integer(&mut self, word: NodeId, least: f64, greatest: f64) -> NodeId {
        let count = greatest - least + 1.0;
        let [high, low] = [
            self.with(Shr, word, 32),
            self.with(BitwiseAnd, word, u32::MAX),
        ];
        let [high, low] = [high, low].map(|half| self.with(Mul, half, count));
        let carry = self.with(Shr, low, 32);
        let product = self.formula.binary(Add, high, carry);
        let step = self.with(Shr, product, 32);
        self.with(Add, step, Scalar::Int(least as i128))
    }

    /// Inverts the distribution function, so a cut at `alpha` deviations needs no redrawing.
    fn gaussian(&mut self, word: NodeId, mean: f64, std_dev: f64, alpha: f64) -> NodeId {
        let (kept, cut) = (libm::erf(alpha / SQRT_2), libm::erfc(alpha / SQRT_2));
        // The mass within the result and that beyond it each come from their own end of the
        // word's range, so that both the centre and the tails are finely spaced.
        let complement = self.unary(BitwiseNot, word);
        let [within, beyond] = [complement, word].map(|word| {
            let fraction = self.fraction(word);
            self.with(Mul, fraction, kept)
        });
        let beyond = self.with(Add, beyond, cut);
        let factor = self.with(Add, within, 1.0);
        let product = self.formula.binary(Mul, beyond, factor);
        // The fit is no more exact than a float, whose logarithm is much the faster.
        let product = self.formula.cast(product, Float);
        let logarithm = self.unary(Log, product);
        let square = self.unary(Abs, logarithm);
        let s = self.unary(Sqrt, square);
        let [numerator, denominator] =
            QUANTILE.map(|coefficients| self.polynomial(s, coefficients));
        let ratio = self.formula.binary(Div, numerator, denominator);
        let ratio = self.formula.cast(ratio, self.real);
        let distance = self.formula.binary(Mul, ratio, within);

        let lowest = self.with(BitwiseAnd, word, 1);
        let is_even = self.with(Equal, lowest, 0);
        let [up, down] = [std_dev, -std_dev].map(|scale| self.formula.constant(self.real, scale));
        let scale = self.formula.push(
            self.real,
            Term::Ternary(TernaryOp::Select, up, down, is_even),
        );
        let deviation = self.formula.binary(Mul, distance, scale);
        self.with(Add, deviation, mean)
    }

    fn polynomial(&mut self, x: NodeId, coefficients: &[f64]) -> NodeId {
        let (&highest, rest) = coefficients.split_last().expect("a polynomial has a term");
        let highest = self.formula.constant(self.formula.nodes[x].ty, highest);
        rest.iter().rev().fold(highest, |sum, &coefficient| {
            let product = self.formula.binary(Mul, sum, x);
            self.with(Add, product, coefficient)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quantile_is_within_its_bound_far_into_the_tail() {
        for z in (1..=920).map(|hundredths| f64::from(hundredths) / 100.0) {
            let (within, beyond) = (libm::erf(z / SQRT_2), libm::erfc(z / SQRT_2));
            let s = (-(beyond * (1.0 + within)).ln()).sqrt();
            let [p, q] =
                QUANTILE.map(|terms| terms.iter().rev().fold(0.0, |sum, term| sum * s + term));
            assert!((within * p / q / z - 1.0).abs() < 4e-7, "at {z}");
        }
    }
}
