//! Comparing results with the reference.

use anyhow::{Result, bail, ensure};
use tremula::{ElementType, Scalar};

/// The error of a convolution or matmul before its result is rounded, relative to the result's norm.
const ACCUMULATION_ERROR: f64 = 1e-5;

/// Fails at the first position where `matches(expected, actual)` does not hold.
pub fn each(expected: &[f64], actual: &[f64], matches: impl Fn(f64, f64) -> bool) -> Result<()> {
    ensure!(
        expected.len() == actual.len(),
        "expected {} elements, actual {}",
        expected.len(),
        actual.len()
    );
    for (position, (&expected, &actual)) in expected.iter().zip(actual).enumerate() {
        if !matches(expected, actual) {
            bail!("mismatch at position {position} expected {expected} actual {actual}");
        }
    }
    Ok(())
}

/// Each value must be the exact one, rounded to `ty`.
pub fn exactly(exact: &[f64], actual: &[f64], ty: ElementType) -> Result<()> {
    each(exact, actual, |exact, actual| {
        Scalar::from(exact).cast(ty).to_f64() == actual
    })
}

/// The values must be as near as float accumulation and then `roundings` roundings to `ty` allow.
///
/// A few sums may cancel by chance, so the error is relative to at least `typical_norm`, which is the norm to expect.
pub fn within_bound(
    exact: &[f64],
    actual: &[f64],
    ty: ElementType,
    roundings: u32,
    typical_norm: f64,
) -> Result<()> {
    let rounding = ty
        .minifloat()
        .map_or(0.0, |format| 0.5f64.powi(format.fraction_bits as i32 + 1));
    let bound = ACCUMULATION_ERROR + f64::from(roundings) * rounding;
    let distance = exact
        .iter()
        .zip(actual)
        .map(|(exact, actual)| (exact - actual).powi(2))
        .sum::<f64>()
        .sqrt();
    let norm = exact.iter().map(|exact| exact * exact).sum::<f64>().sqrt();
    let error = distance / norm.max(typical_norm).max(f64::MIN_POSITIVE);
    ensure!(
        error <= bound,
        "the relative error is {error:.2e}, above the bound of {bound:.2e}"
    );
    Ok(())
}
