//! The values at which element-wise code goes wrong.

use tremula::ElementType::{self, *};
use tremula::expr::{_1, _2};
use tremula::{Expr, QuarterFormat, QuarterMetadata, Tensor};

use crate::case::{Case, INF, NAN};

/// Tries each pair of an argument and its result in the vector loop and in the tail.
#[track_caller]
fn check(
    ty: ElementType,
    function: impl Fn(&Tensor) -> Expr,
    tolerance: f64,
    pairs: &[(f64, f64)],
) {
    for length in [pairs.len(), 67] {
        let (mut case, mut program) = Case::new();
        let (arguments, results): (Vec<_>, Vec<_>) =
            pairs.iter().copied().cycle().take(length).unzip();
        let x = case.input(ty, &[length], arguments);
        let y = case.map(&mut program, function(&x)).unwrap();
        case.expect_near(&program, tolerance, &[(&y, &results)]);
    }
}

#[test]
fn fusion_neither_contracts_nor_reorders_nor_skips_a_rounding() {
    check(
        Float,
        |x| x * x - x.abs() * x.abs(),
        0.0,
        &[(1.0 + 2f64.powi(-12), 0.0)],
    );
    check(
        Float,
        |x| (x + 2f64.powi(25)) - 2f64.powi(25),
        0.0,
        &[(1.0, 0.0)],
    );
    check(
        Float,
        |x| x.cast(Half).cast(Float),
        0.0,
        &[(2049.0, 2048.0)],
    );
    check(Half, |x| (x + 1) - x, 0.0, &[(2048.0, 0.0)]);
}

#[test]
fn functions_are_right_at_the_ends_of_their_range() {
    let ends = |low: f64| {
        [
            (200.0, 1.0),
            (INF, 1.0),
            (-200.0, low),
            (-INF, low),
            (NAN, NAN),
        ]
    };
    check(Float, Tensor::tanh, 0.0, &ends(-1.0));
    check(Float, Tensor::erf, 0.0, &ends(-1.0));
    check(Float, Tensor::sigmoid, 0.0, &ends(0.0));
    check(Float, Tensor::sigmoid, 1e-6, &[(-30.0, 9.357_623e-14)]);
    check(Float, Tensor::tanh, 1e-6, &[(1e-6, 1e-6)]);
    check(
        Float,
        Tensor::exp,
        1e-6,
        &[
            (88.5, 2.723_088e38),
            (89.0, INF),
            (-110.0, 0.0),
            (-INF, 0.0),
        ],
    );
    check(
        Float,
        Tensor::sin,
        1e-5,
        &[(2f64.powi(40), -0.405_705), (INF, NAN)],
    );
    check(Float, Tensor::relu, 0.0, &[(NAN, NAN), (-1.0, 0.0)]);
    check(
        Float,
        |x| x * 0.5,
        0.0,
        &[(2f64.powi(-126), 2f64.powi(-127))],
    );
}

#[test]
fn integer_division_never_traps() {
    let least = f64::from(i32::MIN);
    check(I32, |x| 7 / x, 0.0, &[(0.0, 0.0), (-2.0, -3.0)]);
    check(
        I32,
        |x| Expr::from(i32::MIN) / x,
        0.0,
        &[(-1.0, least), (0.0, 0.0)],
    );
    check(
        I32,
        |x| Expr::from(i32::MIN) % x,
        0.0,
        &[(-1.0, 0.0), (0.0, 0.0), (3.0, -2.0)],
    );
    check(I32, |x| x / 2, 0.0, &[(-7.0, -3.0)]);
}

#[test]
fn casts_round_once_and_overflow_as_their_format_says() {
    let power = |exponent| 2f64.powi(exponent);
    check(
        Double,
        |x| x.cast(Half),
        0.0,
        &[(1.0 + power(-11) + power(-30), 1.0 + power(-10))],
    );
    check(
        Float,
        |x| x.cast(E4m3fn),
        0.0,
        &[
            (1.0625 + power(-20), 1.125),
            (500.0, NAN),
            (INF, NAN),
            (NAN, NAN),
        ],
    );
    check(
        Float,
        |x| x.cast(E5m2),
        0.0,
        &[(70000.0, INF), (INF, INF), (NAN, NAN)],
    );
    let ends = [
        (65519.0, 65504.0),
        (65520.0, INF),
        (power(-25), 0.0),
        (3.0 * power(-26), power(-24)),
        (NAN, NAN),
    ];
    check(Float, |x| x.cast(Half), 0.0, &ends);
}

#[test]
fn quarter_follows_metadata_that_the_program_changes() {
    let (mut case, mut program) = Case::new();
    let x = case.floats(&[5], &[7.25, 8.503_906_25, 248.0, -0.0, NAN]);
    let quarter = case.variable(Quarter, &[5], "quarter").unwrap();
    let mut seen = Vec::new();
    for (format, scale) in [
        (QuarterFormat::F143, 0),
        (QuarterFormat::F152, 0),
        (QuarterFormat::F143, 1),
    ] {
        let metadata = case
            .quarter_metadata(QuarterMetadata::new(format, scale).unwrap())
            .unwrap();
        case.copy(&mut program, &metadata, quarter.metadata().unwrap())
            .unwrap();
        case.cast_with_output(&mut program, &x, &quarter).unwrap();
        seen.push(case.cast(&mut program, &quarter, Float).unwrap());
    }
    let codes = quarter.reinterpret(U8).unwrap().slice(3.., 0).unwrap();
    let (f143, f152, scaled) = (
        [7.0, 9.0, NAN, 0.0, NAN],
        [7.0, 8.0, 256.0, 0.0, NAN],
        [7.0, 9.0, 256.0, 0.0, NAN],
    );
    case.expect(
        &program,
        &[
            (&seen[0], &f143),
            (&seen[1], &f152),
            (&seen[2], &scaled),
            (&codes, &[0.0, 128.0]),
        ],
    );
}

#[test]
fn an_output_that_overlaps_an_input_is_written_after_all_is_read() {
    let (mut case, mut program) = Case::new();
    let [x, y, a, b] = [1.0, 1.0, 1.0, 5.0].map(|first| case.floats(&[4], &[first, 2.0, 3.0, 4.0]));
    case.map_with_output(&mut program, &x * &x + &x, &x)
        .unwrap();
    let (tail, head) = (y.slice(1.., 0).unwrap(), y.slice(..3, 0).unwrap());
    case.map_in_place(&mut program, &[_1 + _2], &[tail, head])
        .unwrap();
    case.map_in_place(&mut program, &[_2, _1], &[&a, &b])
        .unwrap();
    let swapped = Tensor::concat(&[a.slice(..1, 0).unwrap(), b.slice(..1, 0).unwrap()], 0).unwrap();
    case.expect(
        &program,
        &[
            (&x, &[2.0, 6.0, 12.0, 20.0]),
            (&y, &[1.0, 3.0, 5.0, 7.0]),
            (&swapped, &[5.0, 1.0]),
        ],
    );
}

#[test]
fn a_value_that_is_still_needed_is_not_fused_away() {
    let (mut case, mut once) = Case::new();
    let x = case.floats(&[2], &[1.0, 2.0]);
    let t = case.map(&mut once, &x + 1).unwrap();
    let u = case.map(&mut once, &t * &t).unwrap();
    let v = case.map(&mut once, u + &t).unwrap();
    case.expect(
        &once,
        &[(&t, &[2.0, 3.0]), (&v, &[6.0, 12.0]), (&x, &[1.0, 2.0])],
    );
    case.expect_reference(&[once], &[0, 0], &[&t, &v, &x]);
}

#[test]
fn scaled_adds_use_float_only_for_a_scale_that_half_cannot_hold() {
    let (mut case, mut program) = Case::new();
    let [a, c, d] = [0; 3].map(|_| case.input(Half, &[1], [1.0]));
    let (b, tiny) = (
        case.input(I32, &[1], [4096]),
        case.floats(&[], &[2f64.powi(-26)]),
    );
    case.scaled_add_to(&mut program, &a, &b, 0.25).unwrap();
    case.ax_minus_by(&mut program, &c, 0, &b, &tiny).unwrap();
    case.x_minus_ax_plus_by(&mut program, &d, 3, &b, 0.125)
        .unwrap();
    case.expect(
        &program,
        &[(&a, &[1025.0]), (&c, &[-(2f64.powi(-14))]), (&d, &[510.0])],
    );
}
