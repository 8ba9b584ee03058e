//! The method that skips zeros, on layers wide enough for several blocks and panels.

use fastrand::Rng;
use tremula_conv::Method;
use tremula_kernel::Machine;

use crate::{
    case::{self, Case},
    machines, same_window,
};

fn rectified_layer(rng: &mut Rng) -> Case {
    let rank = rng.usize(..3);
    let window = |_| {
        same_window(
            rng.usize(1..[0, 300, 9][rank]),
            rng.usize(1..4),
            rng.usize(1..3),
            rng.usize(1..3),
        )
    };
    let windows = (0..rank).map(window).collect();
    let sizes = [
        rng.usize(1..4),
        rng.usize(1..3),
        rng.usize(1..200),
        rng.usize(1..200),
    ];
    let mut case = Case::dense(sizes, windows);
    let planar_output = case.conv.output.clone();
    case = case.with_channels_last();
    if rng.u8(..4) == 0 {
        case.conv.output = planar_output;
    }
    (case.conv.exact, case.conv.method) = (rng.u8(..4) == 0, Some(Method::Sparse));
    case.fill(|| rng.f32() - 0.5);
    let floor = [-0.5, -0.2, 0.0, 0.45, 0.5][rng.usize(..5)];
    case.input
        .iter_mut()
        .for_each(|value| *value = (*value - floor).max(0.0));
    case
}

#[test]
fn any_share_of_zeros_keeps_the_error_bound_and_the_bits_on_any_threads() {
    let mut rng = Rng::with_seed(7);
    for round in 0..60 {
        let case = rectified_layer(&mut rng);
        let exact = case.exact();
        for machine in machines(1) {
            let (got, plan) = case.run(&machine);
            assert!(plan.starts_with("sparse"), "{plan}");
            assert!(case::error(&got, &exact) <= 1e-6, "round {round}: {plan}");
            let threads = 2 + round % 9;
            assert_eq!(
                got,
                case.run(&Machine { threads, ..machine }).0,
                "round {round}: {plan}"
            );
        }
    }
}

#[test]
fn one_sample_does_not_change_the_bits_of_another() {
    let mut rng = Rng::with_seed(9);
    for round in 0..40 {
        let mut case = rectified_layer(&mut rng);
        for machine in machines(2) {
            let before = case.run(&machine).0;
            let [inputs, outputs] = [case.input.len(), before.len()].map(|it| it / case.conv.batch);
            rng.shuffle(&mut case.input[inputs..]);
            assert_eq!(
                before[..outputs],
                case.run(&machine).0[..outputs],
                "round {round}"
            );
        }
    }
}

#[test]
fn values_that_are_not_finite_reach_just_the_outputs_that_they_should() {
    let mut rng = Rng::with_seed(8);
    for round in 0..40 {
        let mut case = rectified_layer(&mut rng);
        // The reference leaves padding out, where an infinite weight would meet its zeros.
        let is_unpadded = case.conv.windows.iter().all(|window| window.kernel == 1);
        let values = if is_unpadded {
            &mut case.weights
        } else {
            &mut case.input
        };
        let at = rng.usize(..values.len());
        values[at] = [f32::NAN, f32::INFINITY][round % 2];
        let exact = case.exact();
        for machine in machines(2) {
            let (got, plan) = case.run(&machine);
            for (&got, &exact) in got.iter().zip(&exact) {
                let alike = f64::from(got) == exact || got.is_nan() && exact.is_nan();
                assert!(
                    alike || (f64::from(got) - exact).abs() < 1e-4,
                    "round {round}: {got} for {exact} in {plan}"
                );
            }
        }
    }
}

#[test]
fn the_longest_sum_of_one_value_keeps_the_error_bound() {
    for value in [0.1, 0.013, 0.7] {
        let mut case = Case::dense([1, 1, 640 * 64, 2], vec![]);
        case.conv.method = Some(Method::Sparse);
        case.fill(|| value);
        for machine in machines(2) {
            let (got, plan) = case.run(&machine);
            assert!(
                plan.starts_with("sparse") && case::error(&got, &case.exact()) <= 1e-5,
                "{plan}"
            );
        }
    }
}
