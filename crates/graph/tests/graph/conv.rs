//! Convolution parameters, their JSON form, and mistakes in the calls.

use tremula_graph::ElementType::{Double, Float, Half, I32, Quarter};
use tremula_graph::conv::{ConvDescription, ConvParams, MatMulParams};
use tremula_graph::options::{ConvOptions, MatMulOptions};
use tremula_graph::{Graph, QuarterFormat, Result, Sequence};

const COUNTS: &str = r#""batchSize": 2, "numConvGroups": "3", "inputChannelsPerConvGroup": 4, "outputChannelsPerConvGroup": 5"#;

fn parse(members: &str) -> Result<ConvDescription> {
    format!("\u{feff}{{{COUNTS},\r\n{members}}}").parse()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T>, cause: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(cause), "{message:?} lacks {cause:?}");
}

#[test]
fn json_gives_every_field() {
    let parsed = parse(
        r#""outputType": "half", "dataType": "quarter", "inputFieldShape": [20, "21"], "kernelShape": [4, 5],
        "inputTransform": {"truncationLower": [1, 0], "dilation": [2, 1], "paddingUpper": [0, 3], "flip": [0, "true"]},
        "kernelTransform": {"truncationUpper": [1, 2], "dilation": [1, 3], "paddingLower": [2, 0], "flip": [true, 0]},
        "outputTransform": {"truncationUpper": [0, 1], "stride": [3, 2], "paddingLower": [1, 1]},
        "fp8FormatWeights": "F152", "fp8ScaleWeights": "-32", "fp8ScaleFwd": 4"#,
    )
    .unwrap();
    let built = ConvParams::builder(Quarter, &[20, 21], &[4, 5])
        .output_type(Half)
        .batch(2)
        .groups(3)
        .channels(4, 5)
        .input_truncation(&[1, 0], &[0, 0])
        .input_dilation(&[2, 1])
        .padding(&[0, 0], &[0, 3])
        .input_flip(&[false, true])
        .kernel_truncation(&[0, 0], &[1, 2])
        .dilation(&[1, 3])
        .kernel_padding(&[2, 0], &[0, 0])
        .kernel_flip(&[true, false])
        .output_truncation(&[0, 0], &[0, 1])
        .stride(&[3, 2])
        .output_padding(&[1, 1], &[0, 0]);
    assert_eq!(parsed.params, built.build().unwrap());
    assert_eq!(parsed.params.output_shape(), [2, 15, 12, 10]);
    assert_eq!(
        (
            parsed.weights_metadata.format(),
            parsed.weights_metadata.scale()
        ),
        (QuarterFormat::F152, -32)
    );
    assert_eq!(
        parsed.input_metadata.scale(),
        0,
        "a scale counts only with its format"
    );
}

#[test]
fn bad_json_names_the_key() {
    let with = |extra: &str| {
        parse(&format!(
            r#""dataType": "half", "inputFieldShape": [4], "kernelShape": [3], {extra}"#
        ))
    };
    assert_refused(
        with(r#""outputTransform": {"stride": 2}"#),
        "`outputTransform.stride`: expected an array",
    );
    assert_refused(
        with(r#""outputTransform": {"strides": [2]}"#),
        "did you mean `stride`?",
    );
    assert_refused(
        with(r#""outputTransform": {"flip": [true]}"#),
        "`outputTransform.flip`: unknown key",
    );
    assert_refused(
        with(r#""inputTransform": {"dilation": [1, 1]}"#),
        "`inputTransform.dilation`: expected 1 entries",
    );
    assert_refused(
        with(r#""inputTransform": {"paddingLower": [-1]}"#),
        "`inputTransform.paddingLower.0`",
    );
    assert_refused(
        with(r#""fp8FormatFwd": "F143", "fp8ScaleFwd": 32"#),
        "`fp8ScaleFwd`: expected -32 to 31",
    );
    assert_refused(with(r#""batchSize": 1"#), "`batchSize` occurs twice");
    assert_refused(
        parse(r#""inputType": "half""#),
        "`outputType`: this key is missing",
    );
    assert_refused(
        r#"{"dataType": "half"}"#.parse::<ConvDescription>(),
        "`batchSize`: this key is missing",
    );
}

#[test]
fn impossible_parameters_are_refused() {
    let line = |field, kernel| ConvParams::builder(Float, &[field], &[kernel]);
    assert_refused(
        line(2, 3).dilation(&[2]).build(),
        "the kernel is larger than the input: 5 against 2",
    );
    assert_refused(line(2, 0).build(), "the kernel is empty");
    assert_refused(line(2, 1).stride(&[0]).build(), "the stride is 0");
    assert_refused(
        line(2, 1).stride(&[1, 1]).build(),
        "stride has 2 entries for 1",
    );
    assert_refused(
        line(2, 1).input_truncation(&[2], &[1]).build(),
        "truncation of 2 + 1 exceeds",
    );
    assert_refused(
        line(2, 1).output_truncation(&[3], &[0]).build(),
        "truncation of 3 + 0 exceeds",
    );
    assert_refused(line(2, 1).padding(&[usize::MAX], &[2]).build(), "too large");
    assert_refused(
        line(1 << 33, 1).input_dilation(&[1 << 33]).build(),
        "too large",
    );
    assert_refused(
        line(2, 1)
            .batch(0)
            .groups(1 << 40)
            .channels(1 << 40, 1)
            .build(),
        "too many elements",
    );
    assert_refused(line(2, 1).output_type(Quarter).build(), "not quarter");
    assert_refused(ConvParams::builder(I32, &[], &[]).build(), "not int");
    assert_refused(
        ConvParams::builder(Double, &[2], &[2]).build(),
        "double works only in a matmul",
    );
}

#[test]
fn flops_leave_out_padding_at_any_size() {
    let same = |side| {
        ConvParams::builder(Float, &[side], &[3])
            .padding(&[1], &[1])
            .build()
            .unwrap()
    };
    assert_eq!(same(4).flops(), 2 * 10);
    assert_eq!(same(1 << 36).flops(), 2 * ((3 << 36) - 2));
}

#[test]
fn mistaken_calls_name_the_shapes_and_record_nothing() -> Result<()> {
    let (graph, mut program) = (Graph::default(), Sequence::new());
    let tensor = |shape: &[usize]| graph.variable(Float, shape, "").unwrap();
    let (params, options) = (
        ConvParams::builder(Float, &[4], &[2])
            .channels(3, 5)
            .build()?,
        ConvOptions::default(),
    );
    let (input, weights) = (tensor(&[1, 3, 4]), tensor(&[5, 3, 2]));

    let result = graph.convolution(&mut program, &input, &tensor(&[3, 5, 2]), &params, &options);
    assert_refused(
        result,
        "float[1, 5, 3, 2] as the weights, not float[3, 5, 2]",
    );
    let result = graph.conv_input_gradient(&mut program, &input, &weights, &params, &options);
    assert_refused(result, "float[1, 5, 3] as the output, not float[1, 3, 4]");
    let result = graph.conv_weight_update(
        &mut program,
        &input,
        [&input, &tensor(&[1, 5, 3])],
        -1,
        &params,
        &options,
    );
    assert_refused(result, "differ in shape");
    assert_refused(
        graph.add_bias(&mut program, &input, &tensor(&[4])),
        "one bias for each channel",
    );

    let options = MatMulOptions::default();
    assert_refused(
        graph.matmul(&mut program, &tensor(&[2, 3]), &tensor(&[4, 2]), &options),
        "[2, 3] by [4, 2]",
    );
    let half = graph.variable(Half, &[3, 2], "")?;
    assert_refused(
        graph.matmul(&mut program, &tensor(&[2, 3]), &half, &options),
        "not half[3, 2]",
    );
    assert_refused(
        MatMulParams::new(Float, Float, &[1, 2, 3], &[4, 3, 2]),
        "[1, 2, 3] by [4, 3, 2]",
    );
    assert!(program.is_empty());
    Ok(())
}

#[test]
fn vast_dimensions_are_tidied_and_counted_without_a_walk() {
    let never_meet = ConvParams::builder(Half, &[1 << 38], &[1])
        .input_dilation(&[2])
        .padding(&[1], &[0])
        .stride(&[2])
        .build()
        .unwrap();
    let tidy = never_meet.canonicalize();
    assert_eq!((tidy.output_field(), tidy.flops()), (vec![1 << 38], 0));

    let square = ConvParams::builder(Half, &[(1 << 31) - 1], &[1 << 30])
        .build()
        .unwrap();
    assert_eq!(square.flops(), 2 << 60);
}
