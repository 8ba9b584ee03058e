use tremula_harness::{Array, indices};
use tremula_kernel::Operand;
use tremula_reduce::Reduction;
use tremula_types::{
    ElementType::{self, *},
    Formula, ReduceOp, Scalar, Term, UnaryOp,
};

use crate::{kept_shape, outputs};

fn dense(op: ReduceOp, ty: ElementType, shape: &[usize], axes: &[usize]) -> Reduction {
    Reduction {
        op,
        shape: shape.to_vec(),
        axes: axes.to_vec(),
        inputs: vec![Operand::dense(ty, shape)],
        producer: None,
        epilogue: None,
        output: Operand::dense(ty, &kept_shape(shape, axes)),
    }
}

/// The results at each level, for an input that `value` fills in memory order.
fn results<T: Into<Scalar>>(reduction: &Reduction, value: impl Fn(usize) -> T) -> Vec<f64> {
    let mut position = 0..;
    let next = || value(position.next().unwrap()).into();
    let input = Array::new(reduction.inputs[0].clone(), &reduction.shape, true, next);
    let kept = kept_shape(&reduction.shape, &reduction.axes);
    let outputs = outputs(reduction, &mut [input], true);
    outputs
        .iter()
        .flat_map(|output| indices(&kept).map(|index| output.get(&index).to_f64()))
        .collect()
}

#[test]
fn sums_of_one_sign_do_not_drift_along_any_axis() {
    let patterns: [(&[usize], &[usize]); 5] = [
        (&[1 << 20], &[0]),
        (&[1 << 19, 2], &[0]),
        (&[20_001, 50], &[0]),
        (&[300, 3, 1000], &[0, 2]),
        (&[300, 2, 100, 9], &[0, 2]),
    ];
    for (shape, axes) in patterns {
        let exact =
            axes.iter().map(|&axis| shape[axis] as f64).product::<f64>() * f64::from(0.1f32);
        for sum in results(&dense(ReduceOp::Add, Float, shape, axes), |_| 0.1) {
            assert!((sum / exact - 1.0).abs() < 1e-5, "{sum} for {shape:?}");
        }
    }
}

#[test]
fn counts_go_past_what_a_running_total_can_hold() {
    let mut ones = dense(ReduceOp::Add, Float, &[1 << 25, 2], &[0]);
    ones.inputs[0].strides[0] = 0;
    assert!(results(&ones, |_| 1).iter().all(|&sum| sum == 33_554_432.0));
    let halves = dense(ReduceOp::Add, Half, &[3000], &[0]);
    assert!(results(&halves, |_| 1).iter().all(|&sum| sum == 3000.0));
}

#[test]
fn more_than_2_to_the_31_elements_are_all_seen() {
    let mut windows = dense(ReduceOp::Max, U8, &[65_536, 32_769], &[0, 1]);
    windows.inputs[0].strides = vec![2, 1];
    let last = 2 * 65_535 + 32_768;
    assert!(
        results(&windows, |at| if at == last { 7 } else { 0 })
            .iter()
            .all(|&max| max == 7.0)
    );
}

#[test]
fn integers_sum_exactly_and_wrap() {
    for (first, sum) in [(16_777_216, 16_777_217), (i32::MAX, i32::MIN)] {
        let sums = results(&dense(ReduceOp::Add, I32, &[2], &[0]), |at| [first, 1][at]);
        assert!(sums.iter().all(|&got| got == f64::from(sum)));
    }
}

#[test]
fn a_nan_at_any_position_is_passed_on() {
    for op in [ReduceOp::Min, ReduceOp::Max] {
        for (length, axis) in [3, 13, 150]
            .into_iter()
            .flat_map(|length| [(length, 0), (length, 1)])
        {
            let diagonal = |at| {
                if at / length == at % length {
                    f64::NAN
                } else {
                    at as f64
                }
            };
            assert!(
                results(&dense(op, Float, &[length, length], &[axis]), diagonal)
                    .iter()
                    .all(|x| x.is_nan())
            );
        }
    }
}

#[test]
fn log_add_is_right_at_the_extremes() {
    let (infinity, largest) = (f64::INFINITY, f64::from(f32::MAX));
    let cases = [
        ([-infinity, -infinity], -infinity),
        ([-infinity, 3.0], 3.0),
        ([infinity, 3.0], infinity),
        ([infinity, -infinity], infinity),
        ([500.0, 500.0], 500.0 + 2f64.ln()),
        ([-500.0, -500.0], -500.0 + 2f64.ln()),
        ([largest, -largest], largest),
        ([-largest, -largest], -largest),
    ];
    for (ty, (pair, expected)) in [Float, Double]
        .into_iter()
        .flat_map(|ty| cases.map(|case| (ty, case)))
    {
        for got in results(&dense(ReduceOp::LogAdd, ty, &[2], &[0]), |at| pair[at]) {
            assert!(
                got == expected || (got / expected - 1.0).abs() < 1e-7,
                "{got} for {pair:?}"
            );
        }
    }
}

#[test]
fn fusing_the_producer_changes_no_bit() {
    let mut negation = Formula::default();
    let input = negation.push(Float, Term::Input(0));
    negation.outputs = vec![negation.unary(UnaryOp::Neg, input)];
    for shape in [[3, 20_000], [20_000, 3], [300, 301]] {
        for axis in 0..2 {
            let plain = dense(ReduceOp::Add, Float, &shape, &[axis]);
            let fused = Reduction {
                producer: Some(negation.clone()),
                ..plain.clone()
            };
            let value = |at| 1.0 / (at + 1) as f64;
            assert_eq!(results(&fused, value), results(&plain, |at| -value(at)));
        }
    }
}
