//! Reductions at their edges.

use tremula::ElementType::{Float, Half, I32};
use tremula::ReduceOp::{self, Add, LogAdd, Max, Min, Mul, SquareAdd};
use tremula::{ElementType, Reduction};

use crate::case::{Case, INF, NAN, THREAD_COUNTS};

/// Reduces each row of a matrix, and each column of its transpose.
#[track_caller]
fn check(op: ReduceOp, ty: ElementType, rows: &[&[f64]], expected: &[f64]) {
    let (mut case, mut program) = Case::new();
    let (count, length) = (rows.len(), rows[0].len());
    let by_rows = case.input(ty, &[count, length], rows.concat());
    let by_columns = case.input(
        ty,
        &[length, count],
        (0..length).flat_map(|i| rows.iter().map(move |row| row[i])),
    );
    let [a, b] = [(by_rows, 1), (by_columns, 0)]
        .map(|(x, dim)| case.reduce(&mut program, &x, &[dim], op).unwrap());
    case.expect_near(
        &program,
        if op == LogAdd { 1e-6 } else { 0.0 },
        &[(&a, expected), (&b, expected)],
    );
}

#[test]
fn nan_wins_wherever_it_stands() {
    let rows: [&[f64]; 3] = [&[NAN, 2.0, 3.0], &[1.0, NAN, 3.0], &[1.0, 2.0, NAN]];
    check(Max, Float, &rows, &[NAN; 3]);
    check(Min, Half, &rows, &[NAN; 3]);
}

#[test]
fn nothing_reduces_to_the_identity() {
    for (op, identity) in [
        (Add, 0.0),
        (Mul, 1.0),
        (Max, -INF),
        (Min, INF),
        (LogAdd, -INF),
    ] {
        check(op, Float, &[&[], &[]], &[identity; 2]);
    }
    check(Min, I32, &[&[]], &[i32::MAX.into()]);
    check(SquareAdd, Float, &[&[2.0], &[3.0]], &[4.0, 9.0]);
}

#[test]
fn log_add_is_right_at_the_extremes() {
    check(
        LogAdd,
        Float,
        &[&[-INF, -INF], &[-INF, 3.0], &[INF, 3.0], &[500.0, 500.0]],
        &[-INF, 3.0, INF, 500.693_15],
    );
}

#[test]
fn integers_sum_exactly_and_wrap() {
    check(
        Add,
        I32,
        &[&[16_777_216.0, 1.0], &[i32::MAX.into(), 1.0]],
        &[16_777_217.0, i32::MIN.into()],
    );
}

#[test]
fn no_dimensions_reduce_each_element_alone() {
    let (mut case, mut program) = Case::new();
    let x = case.floats(&[2], &[2.0, 3.0]);
    let [sums, squares] =
        [Add, SquareAdd].map(|op| case.reduce(&mut program, &x, &[], op).unwrap());
    case.expect(&program, &[(&sums, &[2.0, 3.0]), (&squares, &[4.0, 9.0])]);
}

#[test]
fn a_sum_down_a_long_outer_axis_does_not_drift() {
    let (mut case, mut program) = Case::new();
    let ones = case
        .floats(&[2], &[1.0; 2])
        .broadcast_to(&[1 << 25, 2])
        .unwrap();
    let ones = case.duplicate(&mut program, &ones).unwrap();
    let sums = case.reduce(&mut program, &ones, &[0], Add).unwrap();
    let means = tremula::layers::mean(&case, &mut program, &ones, &[0]).unwrap();
    case.expect(
        &program,
        &[(&sums, &[33_554_432.0; 2]), (&means, &[1.0; 2])],
    );
}

#[test]
fn a_long_sum_has_the_same_bits_on_any_threads() {
    let (mut case, mut program) = Case::new();
    case.setups = THREAD_COUNTS;
    let terms = case.input(
        Float,
        &[1_000_000],
        (1..=1_000_000).map(|k| 1.0 / f64::from(k)),
    );
    let sum = case.reduce(&mut program, &terms, &[0], Add).unwrap();
    let results = case.results(&[program], &[0], &[&sum]);
    assert!(
        results.iter().all(|(_, got)| *got == results[0].1),
        "{results:?}"
    );
    assert!((results[0].1[0][0].to_f64() - 14.392_726_7).abs() < 1e-4);
}

#[test]
fn half_accumulates_in_float() {
    check(Add, Half, &[&[1.0; 3000]], &[3000.0]);
}

#[test]
fn a_scale_multiplies_the_sum_and_never_what_was_there() {
    let (mut case, mut program) = Case::new();
    let (x, scale) = (
        case.floats(&[2, 2], &[1.0, 2.0, 3.0, 4.0]),
        case.floats(&[1], &[0.5]),
    );
    let (squares, logs) = (
        case.input(Half, &[2, 1], [10.0, 20.0]),
        case.floats(&[2], &[-INF, 4.5]),
    );
    let how = |op| Reduction::new(op).scale(&scale).update(true);
    let last = x.slice(1.., 0).unwrap();
    let both = [
        (&x, &[0][..], how(SquareAdd)),
        (&last, &[0][..], how(LogAdd)),
    ];
    case.reduce_many_with_outputs(&mut program, &both, &[&squares, &logs])
        .unwrap();
    case.expect_near(
        &program,
        1e-6,
        &[(&squares, &[15.0, 30.0]), (&logs, &[3.5, 4.5 + 2f64.ln()])],
    );
}
