//! The vector functions' error bounds, and their values at the ends.

use fastrand::Rng;
use tremula_types::{
    BinaryOp,
    ElementType::{Double, Float},
    UnaryOp::*,
};

use crate::{
    accuracy::{BOUNDS, error, worst_error},
    support::{Input, formula, run_row, same},
};

fn row(floats: impl IntoIterator<Item = f32>) -> Input {
    Input::row(
        Float,
        floats.into_iter().map(|x| x.to_bits().into()).collect(),
    )
}

#[test]
fn functions_of_one_float_keep_their_bounds() {
    for (op, bound, range) in BOUNDS {
        let (error, x) = worst_error(op, &range, 9973);
        assert!(error <= bound, "{op}({x:e}) is {error} ULP out");
    }
}

#[test]
fn functions_of_two_floats_keep_their_bounds() {
    let rng = &mut Rng::with_seed(1);
    let mut pair = |kind| {
        let (any, unit) = (f32::from_bits(rng.u32(..)), 2.0 * rng.f32() - 1.0);
        match kind % 4 {
            0 => (any, f32::from_bits(rng.u32(..))),
            1 => (any, any * 3.0 * unit),
            // These powers span the floats, from any base and from those near 1.
            2 => (any.abs(), 150.0 * unit / any.abs().log2()),
            _ => {
                let base = 0.5 + rng.f32();
                (base, 150.0 * unit / base.log2())
            }
        }
    };
    let (a, b): (Vec<_>, Vec<_>) = (0..400_000).map(&mut pair).unzip();
    for (op, bound) in [
        (BinaryOp::Pow, 2.0),
        (BinaryOp::Atan2, 3.0),
        (BinaryOp::Rem, 0.0),
    ] {
        let results = run_row(
            &formula(&[Float; 2], |f, x| f.binary(op, x[0], x[1])),
            &[row(a.clone()), row(b.clone())],
        );
        for ((&a, &b), got) in a.iter().zip(&b).zip(results) {
            let error = error(
                f32::from_bits(got as u32),
                tremula_reference::binary_exact(op, a.into(), b.into()),
            );
            assert!(error <= bound, "{op}({a:e}, {b:e}) is {error} ULP out");
        }
    }
}

#[test]
fn functions_of_doubles_are_within_four_places_of_the_reference() {
    let rng = &mut Rng::with_seed(2);
    let mut argument = |index: usize| match [0.0, 1.0, 4.0, 40.0, 1100.0, 3e5][index % 6] {
        0.0 => rng.u64(..),
        reach => (reach * (2.0 * rng.f64() - 1.0)).to_bits(),
    };
    let input = [Input::row(
        Double,
        (0..120_000).map(&mut argument).collect(),
    )];
    for op in [Exp, Exp2, Expm1, Log, Log1p, Sin, Cos, Tanh, Sigmoid] {
        let results = run_row(&formula(&[Double], |f, x| f.unary(op, x[0])), &input);
        for (&x, got) in input[0].bits.iter().zip(results) {
            let x = f64::from_bits(x);
            let expected = tremula_reference::unary_exact(op, x).to_bits();
            assert!(
                got.abs_diff(expected) <= 4 || same(Double, got, expected),
                "{op}({x:e})"
            );
        }
    }
}

#[test]
fn functions_are_exact_at_their_ends() {
    const INF: f32 = f32::INFINITY;
    let saturating = [
        (200.0, 1.0),
        (-200.0, -1.0),
        (INF, 1.0),
        (-INF, -1.0),
        (-0.0, -0.0),
    ];
    let cases: [(_, &[(f32, f32)]); 9] = [
        (Tanh, &saturating),
        (Tanh, &[(1e-6, 1e-6)]),
        (Erf, &saturating),
        (
            Sigmoid,
            &[
                (200.0, 1.0),
                (-200.0, 0.0),
                (INF, 1.0),
                (-INF, 0.0),
                (0.0, 0.5),
            ],
        ),
        (
            GeluErf,
            &[
                (200.0, 200.0),
                (-200.0, -0.0),
                (INF, INF),
                (-INF, -0.0),
                (0.0, 0.0),
            ],
        ),
        (Exp, &[(89.0, INF), (-110.0, 0.0), (-INF, 0.0), (0.0, 1.0)]),
        (Exp2, &[(10.0, 1024.0), (-149.0, 1e-45), (128.0, INF)]),
        (Log, &[(1.0, 0.0), (0.0, -INF), (-0.0, -INF), (INF, INF)]),
        (Cos, &[(0.0, 1.0)]),
    ];
    for (op, points) in cases {
        let got = run_row(
            &formula(&[Float], |f, x| f.unary(op, x[0])),
            &[row(points.iter().map(|point| point.0))],
        );
        assert_eq!(got, row(points.iter().map(|point| point.1)).bits, "{op}");
    }
}
