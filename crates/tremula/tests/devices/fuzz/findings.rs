//! The smallest form of each fault that random graphs have shown.

use tremula::ElementType::Float;
use tremula::ReduceOp;
use tremula::conv::ConvParams;
use tremula::options::{ConvOptions, Pass};

use crate::case::Case;

#[test]
fn a_result_that_only_its_own_step_reads_is_kept_for_the_next_run() {
    let (mut case, mut program) = Case::new();
    let counter = case.floats(&[], &[5.0]);
    let seen = case.variable(Float, &[], "seen").unwrap();
    case.map_many_with_outputs(
        &mut program,
        &[&counter * 2, &counter - 1],
        &[&seen, &counter],
    )
    .unwrap();
    case.expect_reference(&[program], &[0, 0], &[&seen]);
}

#[test]
fn a_second_bias_is_not_read_as_a_residual() {
    let (mut case, mut program) = Case::new();
    let params = ConvParams::builder(Float, &[12, 12], &[3, 3])
        .channels(32, 32)
        .build()
        .unwrap();
    let x = case.input(Float, &params.input_shape(), [1; 32 * 144]);
    let weights = case
        .constant(&params.weights_shape(), &[1f32], "weights")
        .unwrap();
    let [first, second] = [0, 1].map(|_| case.input(Float, &[32, 1, 1], 0..32));
    let options = ConvOptions::default().pass(Pass::InferenceFwd);
    let y = case
        .convolution(&mut program, &x, &weights, &params, &options)
        .unwrap();
    let y = case.map(&mut program, y + first + second).unwrap();
    let most = case
        .reduce(&mut program, &y, &[0, 2, 3], ReduceOp::Max)
        .unwrap();
    let expected = Vec::from_iter((0..32).map(|channel| f64::from(288 + 2 * channel)));
    case.expect_near(&program, 1e-5, &[(&most, &expected)]);
}
