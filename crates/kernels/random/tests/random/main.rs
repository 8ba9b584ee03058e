//! The distributions, and what does and does not change a draw.

use tremula_harness::{Guarded, run_guarded};
use tremula_kernel::{Level, Machine, Routine};
use tremula_random::{Draw, Entropy, STATE_WORDS, plan_set_seed};
use tremula_types::{
    Distribution::{self, *},
    ElementType::{self, *},
    Scalar,
};

const COUNT: usize = 100_003;
const UNIT: Distribution = Uniform { min: 0.0, max: 1.0 };

fn machines() -> impl Iterator<Item = Machine> {
    Level::available()
        .into_iter()
        .map(|level| Machine::typical(level, 2))
}

fn seed(first: u8) -> Guarded {
    Guarded::new(&[first, 0, 0, 0, 9, 0, 0, 0], true)
}

fn run(routine: &Routine, operands: [&mut Guarded; 2]) {
    // SAFETY: each test passes a seed or state, and an output of the planned size.
    unsafe { run_guarded(routine, &operands.map(Guarded::as_mut_ptr)) };
}

fn sample(draw: Draw, source: &mut Guarded, machine: &Machine) -> Vec<f64> {
    let mut output = Guarded::new(&vec![0xff; draw.count * draw.ty.size()], true);
    run(&draw.plan(machine), [source, &mut output]);
    let elements = output.bytes().chunks(draw.ty.size());
    elements
        .map(|element| Scalar::read(draw.ty, element).to_f64())
        .collect()
}

fn seeded(distribution: Distribution, ty: ElementType) -> Draw {
    Draw {
        distribution,
        ty,
        count: COUNT,
        entropy: Entropy::Seed { modifier: 0 },
    }
}

/// Checks the bounds, and that the share at or below each value follows `cumulative` as closely as
/// the Kolmogorov-Smirnov test asks at the 0.1% level.
fn check(
    distribution: Distribution,
    ty: ElementType,
    bounds: [f64; 2],
    cumulative: impl Fn(f64) -> f64,
) {
    for machine in machines() {
        let mut values = sample(seeded(distribution, ty), &mut seed(1), &machine);
        values.sort_by(f64::total_cmp);
        assert!(
            bounds[0] <= values[0] && values[COUNT - 1] <= bounds[1],
            "{distribution:?} of {ty}"
        );
        for &value in values.iter().step_by(97) {
            let share = values.partition_point(|&other| other <= value) as f64 / COUNT as f64;
            let distance = (share - cumulative(value)).abs() * (COUNT as f64).sqrt();
            assert!(
                distance < 1.95,
                "{distribution:?} of {ty} has {share} up to {value}"
            );
        }
    }
}

fn gaussian(z: f64) -> f64 {
    libm::erfc(-z / 2f64.sqrt()) / 2.0
}

#[test]
fn uniform_floats_fill_their_bounds() {
    for ty in [Half, Float, Double] {
        check(
            Uniform {
                min: -0.3,
                max: 0.7,
            },
            ty,
            [-0.3, 0.7],
            |x| x + 0.3,
        );
    }
    let (min, max) = (f32::MIN.into(), f32::MAX.into());
    check(Uniform { min, max }, Float, [min, max], |x| {
        (x - min) / (max - min)
    });
    let (min, max) = (2048.5, 2051.9);
    check(Uniform { min, max }, Half, [min, max], |_| 1.0);
}

#[test]
fn uniform_integers_reach_both_ends() {
    let cases = [
        (I32, -2.0, 3.0),
        (U8, 0.0, 255.0),
        (I32, i32::MIN.into(), i32::MAX.into()),
        (U32, 0.0, 3e9),
        (I64, -1e12, 4.0 - 1e12),
    ];
    for (ty, min, max) in cases {
        check(Uniform { min, max }, ty, [min, max], |x| {
            (x - min + 1.0) / (max - min + 1.0)
        });
    }
}

#[test]
fn log_uniform_values_have_uniform_logarithms() {
    let (min, max) = (2.0, 50.0);
    check(LogUniform { min, max }, Float, [min, max], |x| {
        (x / min).log(max / min)
    });
    check(LogUniform { min, max }, I32, [min, max], |x| {
        ((x + 1.0) / min).log((max + 1.0) / min)
    });
}

#[test]
fn gaussians_follow_the_bell_and_its_cut() {
    let (mean, std_dev) = (1.0, 3.0);
    for ty in [Half, Float, Double] {
        check(Normal { mean, std_dev }, ty, [-20.0, 22.0], |x| {
            gaussian((x - mean) / std_dev)
        });
        for alpha in [0.5, 2.0] {
            let (tail, reach) = (gaussian(-alpha), alpha * std_dev);
            let cumulative = |x| (gaussian((x - mean) / std_dev) - tail) / (1.0 - 2.0 * tail);
            check(
                TruncatedNormal {
                    mean,
                    std_dev,
                    alpha,
                },
                ty,
                [mean - reach, mean + reach],
                cumulative,
            );
        }
    }
}

#[test]
fn bernoulli_draws_keep_their_chance_and_its_certain_ends() {
    for ty in [Bool, I32, Half, Float] {
        check(Bernoulli { probability: 0.3 }, ty, [0.0, 1.0], |x| {
            0.7 + 0.3 * x
        });
        for probability in [0.0, 1.0] {
            check(Bernoulli { probability }, ty, [probability; 2], |_| 1.0);
        }
    }
    check(
        Bernoulli {
            probability: 1.0 - 1e-12,
        },
        Float,
        [1.0; 2],
        |_| 1.0,
    );
}

#[test]
fn only_the_seed_and_modifier_change_a_seeded_draw() {
    let draw = seeded(UNIT, Float);
    let first = sample(draw, &mut seed(1), &machines().next().unwrap());
    for machine in machines() {
        assert_eq!(
            sample(
                draw,
                &mut seed(1),
                &Machine {
                    threads: 5,
                    ..machine
                }
            ),
            first
        );
        for count in [0, 1, 2049] {
            assert_eq!(
                sample(Draw { count, ..draw }, &mut seed(1), &machine),
                first[..count]
            );
        }
        let modified = Draw {
            entropy: Entropy::Seed { modifier: 1 },
            ..draw
        };
        for other in [
            sample(draw, &mut seed(2), &machine),
            sample(modified, &mut seed(1), &machine),
        ] {
            let covariance: f64 = first
                .iter()
                .zip(other)
                .map(|(a, b)| (a - 0.5) * (b - 0.5))
                .sum();
            assert!((12.0 * covariance).abs() < 4.0 * (COUNT as f64).sqrt());
        }
    }
}

#[test]
fn a_state_advances_and_repeats_once_set() {
    let draw = Draw {
        count: 100,
        entropy: Entropy::State,
        ..seeded(UNIT, Float)
    };
    for machine in machines() {
        let mut state = Guarded::new(&[0; 4 * STATE_WORDS], true);
        let [first, again, modified] = [0, 0, 1].map(|modifier| {
            run(
                &plan_set_seed(modifier, &machine),
                [&mut seed(1), &mut state],
            );
            [(); 2].map(|()| sample(draw, &mut state, &machine))
        });
        assert_ne!(first[0], first[1]);
        assert_eq!(first, again);
        assert_ne!(first[0], modified[0]);
    }
}
