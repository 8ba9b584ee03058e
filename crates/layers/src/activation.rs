//! Activation functions.

use std::f64::consts::FRAC_2_PI;

use tremula_graph::{Expr, Graph, Result, Sequence, Tensor};

use crate::widened;

/// An element-wise activation function. All pass NaN on.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Activation {
    /// `max(x, 0)`.
    Relu,
    /// `x`, times this slope where it is negative.
    LeakyRelu(f64),
    /// `x`, or `alpha * (exp(x) - 1)` where it is negative, for this `alpha`.
    Elu(f64),
    /// `x`, or `alpha * (exp(x / alpha) - 1)` where it is negative, for this `alpha`.
    Celu(f64),
    /// A scaled [`Elu`](Self::Elu).
    Selu {
        /// The `alpha` of the ELU.
        alpha: f64,
        /// The scale.
        gamma: f64,
    },
    /// `1 / (1 + exp(-x))`.
    Sigmoid,
    /// `slope * x + offset`, clamped to `0..=1`.
    HardSigmoid {
        /// The slope.
        slope: f64,
        /// The value at 0.
        offset: f64,
    },
    /// The hyperbolic tangent.
    Tanh,
    /// `x` times the normal distribution's cumulative function.
    Gelu,
    /// The approximation of [`Gelu`](Self::Gelu) through `tanh`.
    GeluTanh,
    /// `x * sigmoid(beta * x)`, for this `beta`. With 1 it is SiLU.
    Swish(f64),
    /// `x * clamp(x / 6 + 1 / 2, 0, 1)`.
    HardSwish,
    /// `log(1 + exp(x))`.
    Softplus,
    /// `x / (1 + |x|)`.
    Softsign,
    /// `x * tanh(softplus(x))`.
    Mish,
}

impl Activation {
    /// The function of `x`, to use inside a larger expression.
    pub fn of(self, x: impl Into<Expr>) -> Expr {
        let x = &x.into();
        let below_zero = |value: Expr| Expr::select(value, x, x.lt(0));
        match self {
            Self::Relu => x.relu(),
            Self::LeakyRelu(slope) => below_zero(x * slope),
            Self::Elu(alpha) => below_zero(x.expm1() * alpha),
            Self::Celu(alpha) => below_zero((x / alpha).expm1() * alpha),
            Self::Selu { alpha, gamma } => Self::Elu(alpha).of(x) * gamma,
            Self::Sigmoid => x.sigmoid(),
            Self::HardSigmoid { slope, offset } => (x * slope + offset).clamp(0, 1),
            Self::Tanh => x.tanh(),
            Self::Gelu => x.gelu_erf(),
            // (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel for negative u.
            Self::GeluTanh => {
                let gain = 2.0 * FRAC_2_PI.sqrt();
                x * (x * (x.square() * (0.044715 * gain) + gain)).sigmoid()
            }
            Self::Swish(1.0) => x * x.sigmoid(),
            Self::Swish(beta) => x * (x * beta).sigmoid(),
            Self::HardSwish => {
                x * Self::HardSigmoid {
                    slope: 1.0 / 6.0,
                    offset: 0.5,
                }
                .of(x)
            }
            Self::Softplus => x.relu() + (-x.abs()).exp().log1p(),
            Self::Softsign => x / (x.abs() + 1),
            Self::Mish => x * Self::Softplus.of(x).tanh(),
        }
    }

    /// A new tensor with the function of each element of `input`.
    pub fn apply(self, graph: &Graph, sequence: &mut Sequence, input: &Tensor) -> Result<Tensor> {
        graph.map(sequence, self.of(widened(input)).cast(input.element_type()))
    }
}
