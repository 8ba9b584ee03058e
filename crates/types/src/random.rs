//! The distributions that random tensors are drawn from.

use crate::{ElementType, Scalar};

/// How the elements of a random tensor are distributed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Distribution {
    /// Uniform on a closed interval, for floats and integers.
    Uniform {
        /// The least value.
        min: f64,
        /// The greatest value.
        max: f64,
    },
    /// With a uniform logarithm, in any base, for floats and integers.
    LogUniform {
        /// The least value, 1 or more.
        min: f64,
        /// The greatest value.
        max: f64,
    },
    /// Gaussian, for floats.
    Normal {
        /// The centre.
        mean: f64,
        /// The standard deviation.
        std_dev: f64,
    },
    /// A Gaussian without its tails, for floats.
    TruncatedNormal {
        /// The centre.
        mean: f64,
        /// The standard deviation before the cut.
        std_dev: f64,
        /// How many standard deviations from the centre are kept.
        alpha: f64,
    },
    /// Ones and zeros, for floats, integers and bool.
    Bernoulli {
        /// The chance of a one.
        probability: f64,
    },
}

impl Distribution {
    /// Checks that elements of type `ty` can be drawn.
    ///
    /// # Errors
    /// A sentence that names the parameter or type at fault.
    pub fn check(self, ty: ElementType) -> Result<(), String> {
        self.range(ty).map(|_| ())
    }

    /// The least and greatest element of type `ty` that a draw may give.
    ///
    /// # Errors
    /// As [`check`](Self::check).
    pub fn range(self, ty: ElementType) -> Result<(f64, f64), String> {
        let drawable = match self {
            Self::Uniform { .. } | Self::LogUniform { .. } => ty.is_float() || ty.is_integer(),
            Self::Normal { .. } | Self::TruncatedNormal { .. } => ty.is_float(),
            Self::Bernoulli { .. } => !ty.is_fp8(),
        };
        if !drawable {
            return Err(format!("{self:?} cannot give elements of type {ty}"));
        }
        match self {
            Self::LogUniform { min, max } if !(1.0 <= min && min < max) => Err(format!(
                "log-uniform bounds need 1 <= min < max, but are {min} and {max}"
            )),
            Self::Uniform { min, max } | Self::LogUniform { min, max } => {
                if !(min.is_finite() && max.is_finite() && min <= max) {
                    Err(format!(
                        "the bounds must be finite with min <= max, but are {min} and {max}"
                    ))
                } else if ty.is_float() {
                    round_inward(min, max, ty)
                } else {
                    integer_range(min, max, ty)
                }
            }
            Self::Normal { mean, std_dev } | Self::TruncatedNormal { mean, std_dev, .. }
                if !(mean.is_finite() && std_dev.is_finite() && std_dev >= 0.0) =>
            {
                Err(format!(
                    "a Gaussian needs a finite mean and a finite standard deviation of 0 or \
                     more, but has {mean} and {std_dev}"
                ))
            }
            Self::Normal { .. } => Ok((f64::NEG_INFINITY, f64::INFINITY)),
            Self::TruncatedNormal {
                mean,
                std_dev,
                alpha,
            } => {
                if !(alpha > 0.0 && alpha.is_finite()) {
                    return Err(format!("alpha must be finite and above 0, but is {alpha}"));
                }
                round_inward(mean - alpha * std_dev, mean + alpha * std_dev, ty)
            }
            Self::Bernoulli { probability } if !(0.0..=1.0).contains(&probability) => Err(format!(
                "a probability must lie between 0 and 1, but is {probability}"
            )),
            Self::Bernoulli { .. } => Ok((0.0, 1.0)),
        }
    }
}

fn integer_range(min: f64, max: f64, ty: ElementType) -> Result<(f64, f64), String> {
    let inexact = |&bound: &f64| !Scalar::from(bound).is_exact_in(ty);
    if let Some(bound) = [min, max].into_iter().find(inexact) {
        Err(format!("{ty} cannot hold the bound {bound}"))
    } else if max - min > f64::from(u32::MAX) {
        Err(format!(
            "the bounds {min} and {max} span more than 2^32 integers"
        ))
    } else {
        Ok((min, max))
    }
}

fn round_inward(min: f64, max: f64, ty: ElementType) -> Result<(f64, f64), String> {
    let (least, greatest) = (round_up(min, ty), -round_up(-max, ty));
    if least <= greatest {
        Ok((least + 0.0, greatest + 0.0))
    } else {
        Err(format!("no {ty} lies between {min} and {max}"))
    }
}

/// The least value of a floating-point type that is not below `value`.
fn round_up(value: f64, ty: ElementType) -> f64 {
    let bits = Scalar::from(value).to_bits(ty);
    let decode = |bits| Scalar::from_bits(ty, bits).to_f64();
    match decode(bits) {
        nearest if nearest >= value => nearest,
        nearest if nearest.is_sign_negative() => decode(bits - 1),
        _ => decode(bits + 1),
    }
}

#[cfg(test)]
mod tests {
    use super::{Distribution::*, ElementType::*};

    #[test]
    fn float_bounds_round_inward() {
        let range = |min, max| Uniform { min, max }.range(Half);
        assert_eq!(range(2048.5, 2055.5), Ok((2050.0, 2054.0)));
        assert_eq!(range(-1e9, -2048.5), Ok((-65504.0, -2050.0)));
        assert!(range(2048.5, 2049.5).unwrap_err().contains("no half"));
    }

    #[test]
    fn bad_parameters_are_named() {
        let (min, max, probability) = (0.5, 3.0, f64::NAN);
        let cases = [
            (Uniform { min, max }, I32, "bound 0.5"),
            (Uniform { min: 4.0, max }, Float, "min <= max"),
            (Uniform { min: -1e12, max }, I64, "2^32"),
            (Uniform { min, max }, Bool, "type bool"),
            (LogUniform { min, max }, Float, "1 <= min"),
            (Bernoulli { probability }, Float, "between 0 and 1"),
        ];
        for (distribution, ty, cause) in cases {
            assert!(distribution.check(ty).unwrap_err().contains(cause));
        }
    }
}
