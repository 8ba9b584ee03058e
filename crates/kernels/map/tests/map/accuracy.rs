//! Measures the vector functions against doubles. `examples/sweep.rs` shares this file.

use std::ops::RangeInclusive;

use tremula_kernel::Machine;
use tremula_map::{Along, BlockKernel, Rows};
use tremula_types::{ElementType::Float, Formula, Term, UnaryOp, UnaryOp::*};

const ANY: RangeInclusive<f32> = f32::NEG_INFINITY..=f32::INFINITY;

/// Each function, its bound in ULP, and the range that it must not leave.
pub const BOUNDS: [(UnaryOp, f64, RangeInclusive<f32>); 15] = [
    (Rsqrt, 1.5, ANY),
    (Cbrt, 1.0, ANY),
    (Exp, 2.5, ANY),
    (Exp2, 1.0, ANY),
    (Expm1, 2.0, -1.0..=f32::INFINITY),
    (Log, 1.5, ANY),
    (Log1p, 2.0, ANY),
    (Sin, 2.5, -1.0..=1.0),
    (Cos, 2.5, -1.0..=1.0),
    (Tan, 3.5, ANY),
    (Asin, 2.5, ANY),
    (Tanh, 3.0, -1.0..=1.0),
    (Erf, 3.0, -1.0..=1.0),
    (Sigmoid, 3.0, 0.0..=1.0),
    (GeluErf, 4.0, ANY),
];

/// The distance from the exact value, in units of its last place as a float.
pub fn error(got: f32, exact: f64) -> f64 {
    if got.to_bits() == (exact as f32).to_bits() && got.is_infinite()
        || got.is_nan() && exact.is_nan()
    {
        return 0.0;
    }
    if got.is_nan() || exact.is_nan() || got.is_sign_negative() != exact.is_sign_negative() {
        return f64::INFINITY;
    }
    let binade =
        f64::from_bits(exact.to_bits() & f64::INFINITY.to_bits()).max(f32::MIN_POSITIVE.into());
    (f64::from(got) - exact).abs() / (binade.min(f32::MAX.into()) * f64::from(f32::EPSILON))
}

/// The largest error over every `step`th float, and the argument that gives it. Leaving the range,
/// or differing from the interpreter, counts as an infinite error.
pub fn worst_error(op: UnaryOp, range: &RangeInclusive<f32>, step: usize) -> (f64, f32) {
    let mut formula = Formula::default();
    let x = formula.push(Float, Term::Input(0));
    formula.outputs = vec![formula.unary(op, x)];
    let kernels = [BlockKernel::new, BlockKernel::interpreted]
        .map(|plan| plan(&formula, &[Along::Columns], &Machine::host().unwrap()));
    let (mut floats, mut worst) = ((0..=u32::MAX).step_by(step).map(f32::from_bits), (0.0, 0.0));
    loop {
        let arguments: Vec<_> = floats.by_ref().take(2048).collect();
        if arguments.is_empty() {
            return worst;
        }
        let [results, interpreted] = kernels.each_ref().map(|kernel| {
            let mut results = arguments.clone();
            // SAFETY: the result is exactly the input.
            unsafe { kernel.run(&[Rows::new(results.as_mut_ptr(), 0); 2], 1, results.len()) };
            results
        });
        for ((x, got), other) in arguments.into_iter().zip(results).zip(interpreted) {
            let differs = got.to_bits() != other.to_bits() && !(got.is_nan() && other.is_nan());
            let escapes = differs || got < *range.start() || got > *range.end();
            let error = if escapes {
                f64::INFINITY
            } else {
                error(got, tremula_reference::unary_exact(op, x.into()))
            };
            if error > worst.0 {
                worst = (error, x);
            }
        }
    }
}
