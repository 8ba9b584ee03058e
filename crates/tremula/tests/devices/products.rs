//! Convolutions and matmuls whose shapes, views or values are easy to get wrong.

use tremula::ElementType::{Float, Half};
use tremula::conv::{ConvParams, ConvParamsBuilder};
use tremula::layers::{self, PadMode, PoolDim, Pooling};
use tremula::options::{ConvOptions, MatMulOptions, Pass};

use crate::case::{Case, INF, NAN};

/// One channel, convolved alone and in a batch.
#[track_caller]
fn check(
    x: &[f64],
    w: &[f64],
    transform: impl Fn(ConvParamsBuilder) -> ConvParamsBuilder,
    expected: &[f64],
) {
    for batch in [1, 64] {
        let (mut case, mut program) = Case::new();
        let params = transform(ConvParams::builder(Float, &[x.len()], &[w.len()]).batch(batch))
            .build()
            .unwrap();
        let input = case.floats(&params.input_shape(), &x.repeat(batch));
        // The weights are every second element of a variable.
        let spaced = case.input(
            Float,
            &[w.len(), 2],
            w.iter().flat_map(|&weight| [9.0, weight]),
        );
        let weights = spaced
            .select(1, 1)
            .unwrap()
            .reshape(&params.weights_shape())
            .unwrap();
        let y = case
            .convolution(
                &mut program,
                &input,
                &weights,
                &params,
                &ConvOptions::default(),
            )
            .unwrap();
        let y = case.map(&mut program, y.relu()).unwrap();
        case.expect(&program, &[(&y, &expected.repeat(batch))]);
    }
}

#[test]
fn stride_dilation_and_padding_combine() {
    let x = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];
    check(
        &x,
        &[1.0, 10.0],
        |conv| conv.stride(&[2]).dilation(&[3]).padding(&[1], &[0]),
        &[30.0, 52.0],
    );
    check(
        &[5.0],
        &[1.0, 10.0],
        |conv| conv.padding(&[3], &[2]),
        &[0.0, 0.0, 50.0, 5.0, 0.0],
    );
}

#[test]
fn each_axis_of_a_volume_has_its_own_stride_dilation_and_padding() {
    for (rank, axis) in [(2, 0), (2, 1), (3, 0), (3, 1), (3, 2)] {
        let (mut case, mut program) = Case::new();
        let only = |value, rest| {
            Vec::from_iter((0..rank).map(|dim| if dim == axis { value } else { rest }))
        };
        let params = ConvParams::builder(Float, &only(6, 1), &only(2, 1))
            .stride(&only(2, 1))
            .dilation(&only(3, 1))
            .padding(&only(1, 0), &only(0, 0))
            .build()
            .unwrap();
        let x = case.input(Float, &params.input_shape(), 1..=6);
        let w = case.floats(&params.weights_shape(), &[1.0, 10.0]);
        let y = case.convolution(&mut program, &x, &w, &params, &ConvOptions::default());
        case.expect(&program, &[(&y.unwrap(), &[30.0, 52.0])]);
    }
}

#[test]
fn a_kernel_wider_than_its_input_is_refused() {
    assert!(
        ConvParams::builder(Float, &[2], &[3])
            .dilation(&[2])
            .build()
            .is_err()
    );
}

#[test]
fn subnormal_weights_are_kept() {
    let least = 2f64.powi(-133);
    check(
        &[1.0, 2.0, 3.0],
        &[least; 2],
        |conv| conv,
        &[3.0 * least, 5.0 * least],
    );
    assert!(std::hint::black_box(f32::MIN_POSITIVE) * 0.5 > 0.0);
}

#[test]
fn zero_padding_before_a_pool_is_not_the_pools_own() {
    let (mut case, mut program) = Case::new();
    let (x, zero) = (
        case.floats(&[2], &[-3.0, -4.0]),
        case.scalar(Float, 0).unwrap(),
    );
    let padded = layers::pad(&x, 0, [1, 1], PadMode::Constant(&zero)).unwrap();
    let window = PoolDim {
        stride: 1,
        ..PoolDim::new(2)
    };
    let y = layers::pool(&case, &mut program, &padded, Pooling::Max, &[window]).unwrap();
    case.expect(&program, &[(&y, &[0.0, -3.0, 0.0])]);
}

#[test]
fn nan_and_infinity_stay_in_their_windows() {
    for odd in [NAN, INF] {
        check(
            &[1.0, 1.0, 1.0, 1.0, 1.0, odd],
            &[1.0; 3],
            |conv| conv,
            &[3.0, 3.0, 3.0, odd],
        );
        check(
            &[1.0, odd, 1.0],
            &[1.0; 2],
            |conv| conv.dilation(&[2]),
            &[2.0],
        );
    }
}

#[test]
fn an_outlier_does_not_spread_over_a_tile() {
    let (mut case, mut program) = Case::new();
    let params = ConvParams::builder(Float, &[8, 8], &[3, 3])
        .channels(32, 32)
        .build()
        .unwrap();
    let input = case.input(
        Float,
        &params.input_shape(),
        (0..32 * 64).map(|i| if i == 0 { 1 << 30 } else { 1 }),
    );
    let weights = case
        .constant(&params.weights_shape(), &[1.0f32], "ones")
        .unwrap();
    let y = case
        .convolution(
            &mut program,
            &input,
            &weights,
            &params,
            &ConvOptions::default().pass(Pass::InferenceFwd),
        )
        .unwrap();
    let away_from_the_corner = y.flatten_dims(2..).unwrap().slice(1.., 2).unwrap();
    case.expect_near(
        &program,
        1e-5,
        &[(&away_from_the_corner, &[288.0; 32 * 35])],
    );
}

#[test]
fn a_bias_reaches_outputs_that_see_only_padding_and_groups_stay_apart() {
    let (mut case, mut program) = Case::new();
    let params = ConvParams::builder(Float, &[1], &[1])
        .groups(2)
        .channels(3, 5)
        .padding(&[1], &[0])
        .build()
        .unwrap();
    let (input, weights) = (
        case.input(Float, &[1, 6, 1], 1..=6),
        case.floats(&params.weights_shape(), &[1.0; 30]),
    );
    let y = case
        .convolution(
            &mut program,
            &input,
            &weights,
            &params,
            &ConvOptions::default(),
        )
        .unwrap();
    case.add_bias(
        &mut program,
        &y,
        &case.constant(&[10], &[7.0f32], "bias").unwrap(),
    )
    .unwrap();
    case.expect(
        &program,
        &[(&y, &[[7.0, 13.0].repeat(5), [7.0, 22.0].repeat(5)].concat())],
    );
}

#[test]
fn the_input_gradient_is_the_transposed_convolution() {
    let (mut case, mut program) = Case::new();
    let (x, w) = (
        case.floats(&[1, 1, 2], &[1.0, 2.0]),
        case.floats(&[1, 1, 1, 3], &[1.0, 10.0, 100.0]),
    );
    let [full, padded] = [(5, 0), (4, 1)].map(|(field, pad)| {
        let params = ConvParams::builder(Float, &[field], &[3])
            .stride(&[2])
            .padding(&[pad], &[pad])
            .build()
            .unwrap();
        case.conv_input_gradient(&mut program, &x, &w, &params, &ConvOptions::default())
            .unwrap()
    });
    case.expect(
        &program,
        &[
            (&full, &[1.0, 10.0, 102.0, 20.0, 200.0]),
            (&padded, &[10.0, 102.0, 20.0, 200.0]),
        ],
    );
}

#[test]
fn matmuls_take_empty_broadcast_and_long_half_operands() {
    let ((mut case, mut program), options) = (Case::new(), MatMulOptions::default());
    let stale = case.floats(&[2, 3], &[NAN; 6]);
    let (left, right) = (case.floats(&[2, 0], &[]), case.floats(&[0, 3], &[]));
    case.matmul_with_output(&mut program, &left, &right, &options, &stale)
        .unwrap();
    let empty = case
        .matmul(&mut program, &left.transpose().unwrap(), &stale, &options)
        .unwrap();

    let a = case
        .floats(&[2, 2], &[1.0, 2.0, 3.0, 4.0])
        .transpose()
        .unwrap()
        .broadcast_to(&[2, 2, 2])
        .unwrap();
    let identities = case.floats(&[2, 2, 2], &[1.0, 0.0, 0.0, 1.0, 2.0, 0.0, 0.0, 2.0]);
    let grouped = case
        .matmul(&mut program, &a, &identities, &options)
        .unwrap();

    let ones = case.input(Half, &[1, 3000], [1; 3000]);
    let dot = case
        .matmul(&mut program, &ones, &ones.transpose().unwrap(), &options)
        .unwrap();
    let twice = [1.0, 3.0, 2.0, 4.0, 2.0, 6.0, 4.0, 8.0];
    case.expect(
        &program,
        &[
            (&stale, &[0.0; 6]),
            (&empty, &[]),
            (&grouped, &twice),
            (&dot, &[3000.0]),
        ],
    );
}
