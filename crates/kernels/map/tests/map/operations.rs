//! Every operation and cast, on every type that it accepts.

use fastrand::Rng;
use tremula_types::{
    BinaryOp, ElementType, ElementType::*, Formula, Scalar, Term, TernaryOp, UnaryOp,
};

use crate::support::{Input, edges, formula, random_bits, run_row, same};

/// How a result may differ from the reference's.
#[derive(Clone, Copy)]
enum Slack {
    None,
    /// The reference does not say which of two zeros is the greater.
    SignOfZero,
    /// This many values of the type away: 4 ULP of a float, or one rounding of a narrower type.
    Rounding,
}

fn check(formula: &Formula, inputs: &[Input], slack: Slack) {
    let ty = formula.nodes[formula.outputs[0]].ty;
    for (at, got) in run_row(formula, inputs).into_iter().enumerate() {
        let arguments: Vec<_> = inputs.iter().map(|input| input.bits[at]).collect();
        let expected = tremula_reference::formula(formula, &arguments)[0];
        let [got_value, expected_value] = [got, expected].map(|bits| Scalar::from_bits(ty, bits));
        let close = match slack {
            Slack::SignOfZero => got_value == expected_value,
            Slack::Rounding if ty.is_float() => {
                got.abs_diff(expected) <= if ty.size() == 2 { 1 } else { 4 }
            }
            _ => false,
        };
        assert!(
            close || same(ty, got, expected),
            "{arguments:x?} gave {got_value}, not {expected_value}, in\n{formula}"
        );
    }
}

/// Every value of a narrow type; else its edges and some random ones.
fn samples(ty: ElementType, rng: &mut Rng) -> Vec<u64> {
    match ty {
        Bool => vec![0, 1],
        _ if ty.size() <= 2 => (0..1 << (8 * ty.size())).collect(),
        _ => edges(ty)
            .into_iter()
            .chain((0..2000).map(|_| random_bits(rng, ty)))
            .collect(),
    }
}

fn pairs(ty: ElementType, rng: &mut Rng) -> [Input; 2] {
    let edges = edges(ty);
    let crossed = edges
        .iter()
        .flat_map(|&a| edges.iter().map(move |&b| (a, b)));
    let (a, b) = crossed
        .chain((0..2000).map(|_| (random_bits(rng, ty), random_bits(rng, ty))))
        .unzip();
    [Input::row(ty, a), Input::row(ty, b)]
}

#[test]
fn unary_operations_match_the_reference() {
    use UnaryOp::*;
    let mut rng = Rng::with_seed(1);
    for ty in ElementType::ALL {
        let input = [Input::row(ty, samples(ty, &mut rng))];
        for &op in UnaryOp::ALL.iter().filter(|op| op.accepts(ty)) {
            let slack = match op {
                Rsqrt | Cbrt | Exp | Exp2 | Expm1 | Log | Log1p | Sin | Cos | Tan | Asin | Tanh
                | Erf | Sigmoid | GeluErf => Slack::Rounding,
                Relu => Slack::SignOfZero,
                _ => Slack::None,
            };
            check(&formula(&[ty], |f, x| f.unary(op, x[0])), &input, slack);
        }
    }
}

#[test]
fn binary_operations_match_the_reference() {
    use BinaryOp::*;
    let mut rng = Rng::with_seed(2);
    for ty in ElementType::ALL {
        let inputs = pairs(ty, &mut rng);
        // That one's subtraction can cancel, so it is checked with nothing to subtract, below.
        for &op in BinaryOp::ALL
            .iter()
            .filter(|&&op| op.accepts(ty) && op != InvStdDevToVariance)
        {
            let slack = match op {
                Pow | Atan2 | VarianceToInvStdDev => Slack::Rounding,
                Max | Min | Fmax | Fmin => Slack::SignOfZero,
                _ => Slack::None,
            };
            let mut inputs = inputs.clone();
            if op == VarianceToInvStdDev {
                // The sum is rounded to float, and so can overflow where the reference's does not.
                inputs[1].bits.fill(Scalar::from(1e-5).to_bits(ty));
            }
            check(
                &formula(&[ty; 2], |f, x| f.binary(op, x[0], x[1])),
                &inputs,
                slack,
            );
        }
    }
}

#[test]
fn inverse_deviations_become_variances() {
    for ty in [Half, BFloat16, Float, Double] {
        let inputs = [[0.5, 0.25, 0.0], [1.0, 0.5, 1.0]]
            .map(|row| Input::row(ty, row.map(|x| Scalar::from(x).to_bits(ty)).into()));
        check(
            &formula(&[ty; 2], |f, x| {
                f.binary(BinaryOp::InvStdDevToVariance, x[0], x[1])
            }),
            &inputs,
            Slack::None,
        );
    }
}

#[test]
fn a_constant_gives_what_a_tensor_of_it_gives() {
    let mut rng = Rng::with_seed(3);
    for ty in ElementType::ALL {
        let values: Vec<_> = edges(ty)
            .into_iter()
            .chain((0..30).map(|_| random_bits(&mut rng, ty)))
            .collect();
        for &op in BinaryOp::ALL.iter().filter(|op| op.accepts(ty)) {
            let general = formula(&[ty; 2], |f, x| f.binary(op, x[0], x[1]));
            for constant in [0.0, -0.0, 0.5, 1.0, -1.0, 2.0, 3.0, 8.0] {
                let (constant, side) = (
                    Scalar::from(constant).to_bits(ty),
                    usize::from(rng.u8(..4) > 0),
                );
                let mut inputs = [
                    Input::row(ty, values.clone()),
                    Input::row(ty, values.clone()),
                ];
                inputs[side].bits.fill(constant);
                let mut folded = general.clone();
                folded.nodes[side].term = Term::Constant(constant);
                let mut both = run_row(&general, &inputs)
                    .into_iter()
                    .zip(run_row(&folded, &inputs));
                assert!(
                    both.all(|(a, b)| same(op.result_type(ty), a, b)),
                    "{folded}"
                );
            }
        }
    }
}

#[test]
fn ternary_operations_match_the_reference() {
    let mut rng = Rng::with_seed(4);
    for ty in ElementType::ALL {
        for (op, third, slack) in [
            (TernaryOp::Select, Bool, Slack::None),
            (TernaryOp::Clamp, ty, Slack::SignOfZero),
        ] {
            if op.accepts(ty) {
                let [a, b] = pairs(ty, &mut rng);
                let c = Input::row(
                    third,
                    a.bits
                        .iter()
                        .map(|_| random_bits(&mut rng, third))
                        .collect(),
                );
                check(
                    &formula(&[ty, ty, third], |f, x| {
                        f.push(ty, Term::Ternary(op, x[0], x[1], x[2]))
                    }),
                    &[a, b, c],
                    slack,
                );
            }
        }
    }
}

#[test]
fn casts_match_the_reference() {
    let mut rng = Rng::with_seed(5);
    let types = || ElementType::ALL.into_iter().filter(|&ty| ty != Quarter);
    for from in types() {
        let input = [Input::row(from, samples(from, &mut rng))];
        for to in types() {
            check(
                &formula(&[from], |f, x| f.cast(x[0], to)),
                &input,
                Slack::None,
            );
        }
    }
}

/// Each value of the format, each tie between two, and the floats beside those.
fn around_every_value(decode: impl Fn(u16) -> f64, largest: u16) -> Input {
    let beyond = 2.0 * decode(largest) - decode(largest - 1);
    let values: Vec<_> = (0..=largest).map(decode).chain([beyond]).collect();
    let points = values
        .windows(2)
        .flat_map(|pair| [pair[0] as f32, pair[0].midpoint(pair[1]) as f32]);
    let floats = points.flat_map(|x| [x.next_down(), x, x.next_up(), -x]);
    Input::row(
        Float,
        floats
            .map(|x| x.to_bits().into())
            .chain(edges(Float))
            .collect(),
    )
}

#[test]
fn floats_round_to_every_narrow_value() {
    for ty in [Half, BFloat16, E4m3fn, E5m2] {
        let format = ty.minifloat().unwrap();
        let input = around_every_value(|code| format.decode(code), format.largest_code());
        check(
            &formula(&[Float], |f, x| f.cast(x[0], ty)),
            &[input],
            Slack::None,
        );
    }
}

#[test]
fn quarters_convert_under_every_metadata() {
    let decode = formula(&[Quarter, U8], |f, x| {
        f.push(Float, Term::DecodeQuarter(x[0], x[1]))
    });
    let encode = formula(&[Float, U8], |f, x| {
        f.push(Quarter, Term::EncodeQuarter(x[0], x[1]))
    });
    for byte in 0..=u8::MAX {
        let format = tremula_types::QuarterMetadata::from_byte(byte).minifloat();
        let floats = around_every_value(|code| format.decode(code), format.largest_code());
        for (formula, input) in [
            (&decode, Input::row(Quarter, (0..256).collect())),
            (&encode, floats),
        ] {
            let metadata = Input::row(U8, vec![byte.into(); input.bits.len()]);
            check(formula, &[input, metadata], Slack::None);
        }
    }
}

#[test]
fn any_byte_but_zero_is_true() {
    let not = formula(&[Bool], |f, x| f.unary(UnaryOp::Not, x[0]));
    assert_eq!(
        run_row(&not, &[Input::row(Bool, vec![0, 1, 2, 255])]),
        [1, 0, 0, 0]
    );
}
