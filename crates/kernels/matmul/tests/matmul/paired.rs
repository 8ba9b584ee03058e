//! The paired method is not exact, so it is held to the error bound, on awkward data too.

use std::cell::Cell;

use fastrand::Rng;
use tremula_kernel::{Level, Machine};
use tremula_matmul::{Matmul, Method, plan};
use tremula_types::ElementType;

use crate::{
    check::{Outcome, dense, machines, run},
    random::problem,
};

/// Half of what is promised.
const BOUND: f64 = 5e-6;

/// An element from its row, its column and a normal variate.
type Element = fn(usize, usize, f64) -> f64;

const NORMAL: Element = |_, _, x| x;

fn layer(matmul: Matmul) -> Matmul {
    Matmul {
        constant: [false, true],
        exact: false,
        method: Some(Method::Paired),
        ..matmul
    }
}

fn normal(rng: &mut Rng) -> f64 {
    (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos()
}

/// A size from `10^-decades` to `10^decades`, fixed for each index.
fn wild(index: usize, decades: f64) -> f64 {
    10f64.powf(decades * (2.0 * Rng::with_seed(index as u64).f64() - 1.0))
}

/// As [`wild`], but a third share the greatest size. A norm that rests on a lone element shows
/// that element's cancellation, under any method.
fn stepped(index: usize, decades: f64) -> f64 {
    10f64.powf(decades * ((index % 3) as f64 - 1.0))
}

fn multiply(size: [usize; 3], a: Element, b: Element, machine: &Machine) -> Outcome {
    let ([rows, depth, columns], drawn) = (size, Cell::new(0));
    let outcome = run(&layer(dense(&[], size)), machine, 1, |rng| {
        let at = drawn.replace(drawn.get() + 1);
        match usize::checked_sub(at, rows * depth) {
            None => a(at / depth, at % depth, normal(rng)),
            Some(at) => b(at / columns, at % columns, normal(rng)),
        }
    });
    assert!(outcome.routine.description.starts_with("paired"));
    outcome
}

/// The relative error of some elements. It is zero if they are exact, zeros included.
fn error(outcome: &Outcome, elements: impl Iterator<Item = usize>) -> f64 {
    let [mut wrong, mut whole] = [0.0; 2];
    for at in elements {
        wrong += (outcome.got[at] - outcome.expected[at]).powi(2);
        whole += outcome.expected[at].powi(2);
    }
    if wrong == 0.0 {
        0.0
    } else {
        (wrong / whole).sqrt()
    }
}

#[test]
fn every_row_and_column_keeps_the_bound() {
    let cases: [(&str, Element, Element); 20] = [
        ("normal", NORMAL, NORMAL),
        ("rectified", |_, _, x| x.max(0.0), |_, _, x| x / 50.0),
        (
            "nearly constant",
            |_, _, x| 100.0 + x,
            |_, j, x| x + (j % 2 * 2) as f64 - 1.0,
        ),
        ("positive", |_, _, x| x.abs(), |_, _, x| x.abs()),
        ("equal", |_, _, _| 0.1, |_, _, _| 0.7),
        (
            "heavy tails",
            |_, _, x| x.powi(3),
            |_, _, x| x * (1.0 + x * x),
        ),
        (
            "wild features",
            |_, k, x| x * wild(k, 5.0),
            |k, _, x| x / wild(k, 5.0),
        ),
        ("wild activations", |_, k, x| x * wild(k, 3.0), NORMAL),
        ("wild weights", NORMAL, |k, _, x| x * wild(k, 3.0)),
        (
            "wild rows and columns",
            |i, _, x| x * stepped(i, 15.0),
            |_, j, x| x * stepped(j, 15.0),
        ),
        (
            "wild all over",
            |i, k, x| x * stepped(i, 4.0) * wild(k + 99, 6.0),
            |k, j, x| x * stepped(j, 6.0) / wild(k + 99, 6.0),
        ),
        (
            "a mild outlier",
            |_, k, x| if k == 5 { 30.0 + x } else { x },
            |k, j, x| if k == 5 && j == 3 { 0.0 } else { x },
        ),
        (
            "an ignored outlier",
            |_, k, x| if k == 5 { 1e4 } else { x },
            |k, j, x| if k == 5 && j == 3 { 0.0 } else { x },
        ),
        (
            "two outliers in a pair",
            |i, k, x| {
                if k == 0 || k == 21 + i % 3 * 75 {
                    36.0
                } else {
                    x
                }
            },
            NORMAL,
        ),
        (
            "many outliers",
            |_, k, x| if k % 29 == 0 { 1e3 * x } else { x },
            NORMAL,
        ),
        ("outlying weights", NORMAL, |k, j, x| {
            if (k + j) % 64 == 0 { 40.0 } else { x }
        }),
        (
            "zero lines",
            |i, k, x| {
                [x, 0.0, 1e30][usize::from(i % 5 == 0) + 2 * usize::from(i % 5 > 0 && k % 7 == 0)]
            },
            |k, j, x| if k % 7 == 0 || j % 9 == 0 { 0.0 } else { x },
        ),
        ("huge by tiny", |_, _, x| x * 5e37, |_, _, x| x * 1e-30),
        (
            "subnormal activations",
            |_, _, x| x * 1e-41,
            |_, _, x| x * 1e30,
        ),
        ("subnormal weights", |_, _, x| x * 1e20, |_, _, x| x * 1e-40),
    ];
    for machine in machines(1) {
        for (name, a, b) in cases {
            let mut worst = 0f64;
            for size @ [rows, _, columns] in
                [[37, 64, 70], [24, 288, 64], [30, 513, 48], [20, 2500, 40]]
            {
                let outcome = multiply(size, a, b, &machine);
                let by_row = (0..rows).map(|i| error(&outcome, i * columns..(i + 1) * columns));
                let by_column =
                    (0..columns).map(|j| error(&outcome, (j..rows * columns).step_by(columns)));
                for error in by_row.chain(by_column) {
                    assert!(
                        error < BOUND,
                        "{error:e} on {name} of {size:?} at {}",
                        machine.level
                    );
                    worst = worst.max(error);
                }
            }
            println!("{} {name}: {worst:.1e}", machine.level);
        }
    }
}

#[test]
fn the_longest_depth_keeps_the_bound() {
    for machine in machines(1) {
        let outcome = multiply(
            [3, 67_000, 16],
            |_, _, x| x.max(0.0),
            |_, _, x| x + 0.1,
            &machine,
        );
        assert!(error(&outcome, 0..48) < BOUND);
    }
}

#[test]
fn structured_operands_are_right_element_by_element() {
    let growing: Element = |_, k, x| (1.0 + x.abs()) * if k < 60 { 1e-6 } else { 1.0 };
    let cases: [(&str, Element, Element, f64); 7] = [
        ("identity", NORMAL, |k, j, _| f64::from(k == j), 0.0),
        (
            "selection",
            NORMAL,
            |k, j, _| f64::from(k == j * j % 96),
            0.0,
        ),
        ("one-hot rows", |i, k, _| f64::from(k == 3 * i), NORMAL, 0.0),
        ("triangle", growing, |k, j, _| f64::from(k <= j), 1e-6),
        (
            "blocks",
            growing,
            |k, j, x| f64::from(k / 48 == j / 48) * x.abs(),
            1e-6,
        ),
        (
            "faint blocks",
            growing,
            |k, j, x| x.abs() * if k / 48 == j / 48 { 1.0 } else { 1e-6 },
            1e-6,
        ),
        (
            "a masked corner",
            growing,
            |k, j, x| f64::from(k < 60 || j > 0) * x.abs(),
            2e-6,
        ),
    ];
    for machine in machines(1) {
        for (name, a, b, bound) in cases {
            let outcome = multiply([19, 96, 96], a, b, &machine);
            for at in 0..outcome.got.len() {
                assert!(
                    error(&outcome, at..at + 1) <= bound,
                    "element {at} of {name}"
                );
            }
        }
    }
}

#[test]
fn special_values_stay_in_their_rows_and_columns() {
    const SPECIAL: [f64; 5] = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 1e30, -99999.0];
    let marked: Element = |i, k, x| {
        if i % 6 == 1 && k == 23 * i {
            SPECIAL[i / 6]
        } else {
            x
        }
    };
    let (size, columns) = ([30, 700, 50], 50);
    let agrees = |outcome: &Outcome| {
        outcome
            .got
            .iter()
            .zip(&outcome.expected)
            .all(|(got, expected)| {
                got == expected
                    || (got.is_nan() && expected.is_nan())
                    || (got - expected).abs() < 1e-3 + 1e-5 * expected.abs().min(1e38)
            })
    };
    for machine in machines(1) {
        let [clean, dirty] = [NORMAL, marked].map(|a| multiply(size, a, NORMAL, &machine));
        assert!(agrees(&dirty));
        for (row, (clean, dirty)) in clean
            .got
            .chunks(columns)
            .zip(dirty.got.chunks(columns))
            .enumerate()
        {
            assert_eq!(clean == dirty, row % 6 != 1, "row {row}");
        }
        assert!(agrees(&multiply(
            size,
            NORMAL,
            |k, j, x| if j % 12 == 1 && k == 14 * j {
                SPECIAL[j / 12]
            } else {
                x
            },
            &machine
        )));
    }
}

#[test]
fn bits_do_not_depend_on_the_threads() {
    // Plain rows are rare among the first, and common among the last.
    let a: Element = |i, k, x| {
        if (i % 11 == 0) != (i > 70) && k % 600 == 0 {
            1e3
        } else {
            x
        }
    };
    let b: Element = |k, j, x| {
        if (j == 70 && k % 2 == 0) || j == 9 {
            0.0
        } else {
            x
        }
    };
    for machine in machines(1) {
        for size in [[150, 100, 90], [21, 1100, 300]] {
            let bits = |threads| {
                let outcome = multiply(size, a, b, &Machine { threads, ..machine });
                assert!(error(&outcome, 0..outcome.got.len()) < BOUND);
                outcome
                    .got
                    .into_iter()
                    .map(f64::to_bits)
                    .collect::<Vec<_>>()
            };
            let [one, two, seven] = [1, 2, 7].map(bits);
            assert!(one == two && one == seven, "{size:?}");
        }
    }
}

#[test]
fn any_shape_strides_and_epilogue_will_do() {
    for machine in machines(1) {
        let mut used = 0;
        for seed in 0..300 {
            let mut rng = Rng::with_seed(seed);
            let machine = Machine {
                threads: rng.usize(1..6),
                l2: machine.l2 >> rng.u8(..6),
                ..machine
            };
            let mut matmul = layer(problem(
                &mut rng,
                if seed % 10 == 0 { 4_000_000 } else { 400_000 },
            ));
            matmul.b.strides[..matmul.batch.len()].fill(0);
            let value = |rng: &mut Rng| {
                if rng.u16(..2000) == 0 {
                    200.0
                } else {
                    normal(rng)
                }
            };
            let outcome = run(&matmul, &machine, seed, value);
            if !outcome.routine.description.starts_with("paired") {
                continue;
            }
            used += 1;
            // A narrow result may round the other way, at each step of the epilogue.
            let rounding = if matmul.c.ty == ElementType::Float {
                1e-5
            } else {
                1.0 / 32.0
            };
            let floor = 10.0 + (matmul.depth as f64).sqrt() * 10.0;
            for (got, expected) in outcome.got.iter().zip(&outcome.expected) {
                assert!(
                    got == expected
                        || (got - expected).abs() <= rounding * (floor + expected.abs()),
                    "{got} is not {expected}\n{:?}\n{matmul:?}",
                    outcome.routine
                );
            }
        }
        assert!(used > 170, "{used}");
    }
}

#[test]
fn every_second_pixel_makes_one_product() {
    let mut matmul = layer(dense(&[7], [7, 96, 64]));
    (matmul.a.strides, matmul.b.strides[0]) = (vec![28 * 96, 2 * 96, 1], 0);
    for machine in machines(3) {
        let outcome = run(&matmul, &machine, 1, normal);
        assert!(
            outcome.routine.description.contains("49 rows"),
            "{:?}",
            outcome.routine
        );
        assert!(error(&outcome, 0..outcome.got.len()) < BOUND);
    }
}

#[test]
fn it_is_chosen_only_for_layers_on_cores_with_spare_adders() {
    let is_chosen = |exact, spare_adders, method| {
        let matmul = Matmul {
            exact,
            method,
            ..layer(dense(&[], [200, 400, 600]))
        };
        let machine = Machine {
            spare_adders,
            ..Machine::typical(Level::Avx512, 2)
        };
        plan(&matmul, &machine).description.starts_with("paired")
    };
    assert!(is_chosen(false, true, None));
    assert!(!is_chosen(false, false, None));
    assert!(!is_chosen(true, true, None));
    assert!(!is_chosen(true, true, Some(Method::Paired)));
}
