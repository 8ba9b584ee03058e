//! Accuracy, repeatability and the edges of the number line.

use fastrand::Rng;
use tremula_kernel::Machine;
use tremula_matmul::{Matmul, Method, plan};
use tremula_types::ElementType;

use crate::check::{assert_exact, dense, machines, run};

fn by_each_method(matmul: Matmul) -> [Matmul; Method::ALL.len()] {
    Method::ALL.map(|method| Matmul {
        method: Some(method),
        ..matmul.clone()
    })
}

#[test]
fn bits_do_not_depend_on_the_threads() {
    let shapes = [
        (1, [70, 300, 90]),
        (1, [1, 2100, 300]),
        (1, [5, 9000, 7]),
        (40, [9, 17, 11]),
    ];
    for machine in machines(1) {
        for (batch, size) in shapes {
            for matmul in by_each_method(dense(&[batch], size)) {
                let got = |threads| run(&matmul, &Machine { threads, ..machine }, 1, Rng::f64).got;
                assert!(got(1) == got(7), "{matmul:?}");
            }
        }
    }
}

#[test]
fn long_sums_of_one_sign_stay_accurate() {
    // Equal terms all round the same way, which is the hardest case. Broadcasting saves memory.
    for machine in machines(2) {
        for depth in [500, 4000, 65_000, 20_000_003] {
            for mut matmul in by_each_method(dense(&[], [1, depth, 1])) {
                (matmul.a.strides[1], matmul.b.strides[0]) = (0, 0);
                let (mut a, mut b, mut c) = (0.1f32, 1.0f32, 0.0f32);
                let routine = plan(&matmul, &machine);
                // SAFETY: each operand is one float.
                unsafe {
                    routine.run_serial(&[&raw mut a, &raw mut b, &raw mut c].map(|it| it.cast()))
                };
                let error = f64::from(c) / (f64::from(a) * depth as f64) - 1.0;
                assert!(error.abs() < 1e-5, "{error} from {routine:?}");
            }
        }
    }
}

#[test]
fn depths_past_one_job_are_summed_whole() {
    for machine in machines(2) {
        let mut matmul = dense(&[9], [2, 9000, 70]);
        matmul.b.strides[0] = 0;
        matmul.a.strides[0] += 1;
        for matmul in by_each_method(matmul) {
            assert_exact(&matmul, &machine, 1);
        }
    }
}

#[test]
fn halves_are_summed_as_floats() {
    for machine in machines(1) {
        for mut matmul in by_each_method(dense(&[], [1, 3000, 1])) {
            [matmul.a.ty, matmul.b.ty, matmul.c.ty] = [ElementType::Half; 3];
            assert_eq!(run(&matmul, &machine, 1, |_| 1.0).got, [3000.0]);
        }
    }
}

#[test]
fn an_infinity_reaches_only_its_own_row_or_column() {
    let value = |rng: &mut Rng| {
        if rng.u16(..300) == 0 {
            f64::INFINITY
        } else {
            1.0
        }
    };
    for machine in machines(1) {
        for size in [[7, 21, 3], [13, 35, 19]] {
            for matmul in by_each_method(dense(&[6], size)) {
                let outcome = run(&matmul, &machine, 1, value);
                assert!(outcome.expected.contains(&f64::INFINITY));
                assert_eq!(outcome.got, outcome.expected, "{:?}", outcome.routine);
            }
        }
    }
}

#[test]
fn no_depth_gives_zeros_and_no_rows_give_nothing() {
    for machine in machines(1) {
        assert_eq!(
            run(&dense(&[], [2, 0, 3]), &machine, 1, |_| 1.0).got,
            [0.0; 6]
        );
        assert!(plan(&dense(&[], [0, 2, 3]), &machine).phases.is_empty());
    }
}
