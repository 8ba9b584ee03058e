//! Adding a multiple of one tensor to another, in place.

use tremula_types::{ElementType, Scalar};

use crate::{Expr, Graph, Result, Sequence, Tensor, ensure};

/// A factor that is fixed now, or read from a one-element tensor when the program runs.
#[derive(Clone, Debug)]
pub enum Scale {
    /// A number.
    Constant(f64),
    /// A one-element tensor.
    Tensor(Tensor),
}

impl From<f64> for Scale {
    fn from(value: f64) -> Self {
        Self::Constant(value)
    }
}

impl From<f32> for Scale {
    fn from(value: f32) -> Self {
        Self::Constant(value.into())
    }
}

impl From<i32> for Scale {
    fn from(value: i32) -> Self {
        Self::Constant(value.into())
    }
}

impl From<&Tensor> for Scale {
    fn from(tensor: &Tensor) -> Self {
        Self::Tensor(tensor.clone())
    }
}

/// Scaled adds. `a` and `b` have one shape, and `b` is converted to the type of `a`.
///
/// Half and bfloat16 data is combined in float, unless every scale fits that type within
/// [`scale_float_to_half_tolerance`](crate::options::ScaledAddOptions).
impl Graph {
    /// `a += scale × b`.
    pub fn scaled_add_to(
        &self,
        sequence: &mut Sequence,
        a: &Tensor,
        b: &Tensor,
        scale: impl Into<Scale>,
    ) -> Result<()> {
        self.scaled(sequence, a, b, [scale.into()], |a, b, [scale]| {
            a + scale * b
        })
    }

    /// `a -= scale × b`.
    pub fn scaled_subtract_from(
        &self,
        sequence: &mut Sequence,
        a: &Tensor,
        b: &Tensor,
        scale: impl Into<Scale>,
    ) -> Result<()> {
        self.scaled(sequence, a, b, [scale.into()], |a, b, [scale]| {
            a - scale * b
        })
    }

    /// `a = a_scale × a + b_scale × b`.
    pub fn ax_plus_by(
        &self,
        sequence: &mut Sequence,
        a: &Tensor,
        a_scale: impl Into<Scale>,
        b: &Tensor,
        b_scale: impl Into<Scale>,
    ) -> Result<()> {
        self.scaled(
            sequence,
            a,
            b,
            [a_scale.into(), b_scale.into()],
            |a, b, [p, q]| p * a + q * b,
        )
    }

    /// `a = a_scale × a - b_scale × b`.
    pub fn ax_minus_by(
        &self,
        sequence: &mut Sequence,
        a: &Tensor,
        a_scale: impl Into<Scale>,
        b: &Tensor,
        b_scale: impl Into<Scale>,
    ) -> Result<()> {
        self.scaled(
            sequence,
            a,
            b,
            [a_scale.into(), b_scale.into()],
            |a, b, [p, q]| p * a - q * b,
        )
    }

    /// `a = a - a_scale × a + b_scale × b`.
    pub fn x_minus_ax_plus_by(
        &self,
        sequence: &mut Sequence,
        a: &Tensor,
        a_scale: impl Into<Scale>,
        b: &Tensor,
        b_scale: impl Into<Scale>,
    ) -> Result<()> {
        self.scaled(
            sequence,
            a,
            b,
            [a_scale.into(), b_scale.into()],
            |a, b, [p, q]| &a - p * &a + q * b,
        )
    }

    fn scaled<const N: usize>(
        &self,
        sequence: &mut Sequence,
        a: &Tensor,
        b: &Tensor,
        scales: [Scale; N],
        combine: impl FnOnce(Expr, Expr, [Expr; N]) -> Expr,
    ) -> Result<()> {
        ensure!(
            a.shape() == b.shape(),
            "scaled add: {a} and {b} differ in shape"
        );
        let stored = a.element_type();
        let narrow = matches!(stored, ElementType::Half | ElementType::BFloat16);
        let tolerance = self.scaled_add_options.scale_float_to_half_tolerance;
        let mut working = stored;
        let mut factors = Vec::new();
        for scale in scales {
            let (factor, fits) = match scale {
                Scale::Constant(value) => {
                    let error = Scalar::from(value).cast(stored).to_f64() - value;
                    (Ok(value), error.abs() <= tolerance * value.abs())
                }
                Scale::Tensor(tensor) => {
                    let ty = tensor.element_type();
                    let legal = tensor.num_elements() == 1
                        && (ty == stored || stored.is_float() && ty == ElementType::Float);
                    ensure!(legal, "scaled add: {tensor} cannot be the scale of {a}");
                    (Err(tensor.reshape(&[])?), ty == stored)
                }
            };
            if narrow && !fits {
                working = ElementType::Float;
            }
            factors.push(factor);
        }
        let factors = std::array::from_fn(|i| {
            factors[i]
                .as_ref()
                .map_or_else(|tensor| tensor.cast(working), |&value| value.into())
        });
        let sum = combine(a.cast(working), b.cast(working), factors);
        self.named("scaled_add")
            .map_with_output(sequence, sum.cast(stored), a)
    }
}
