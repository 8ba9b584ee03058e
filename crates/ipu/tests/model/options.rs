use tremula_graph::ElementType::{Float, Half};
use tremula_graph::ErrorKind;
use tremula_graph::conv::{ConvParams, ConvTask, Direction, MatMulParams};
use tremula_graph::options::{ConvOptions, MatMulOptions, MultiConvOptions, Options};
use tremula_ipu::{Chip, Model};

use crate::{chip_of, compile, convolution, cycles, field, kinds};

fn layer(groups: usize, inputs: usize, outputs: usize) -> ConvParams {
    let builder = ConvParams::builder(Half, &[18, 18], &[3, 3]);
    builder
        .groups(groups)
        .channels(inputs, outputs)
        .build()
        .unwrap()
}

#[test]
fn each_option_changes_the_plan_or_its_cost() {
    let (one, two) = (
        chip_of(32),
        Chip {
            ipus: 2,
            ..chip_of(16)
        },
    );
    let (wide, thin, depthwise) = (layer(1, 512, 16), layer(1, 3, 64), layer(64, 1, 1));
    let row = ConvParams::builder(Half, &[4, 64], &[1, 8])
        .channels(4, 256)
        .build()
        .unwrap();
    let deep = r#""planConstraints": {"0": {"partition": {"inChanSplit": {"parallel": 32}}}}"#;
    let dots = r#""planConstraints": {"method": {"type": "HMAC"}}"#;
    let unfolded = r#""planConstraints": {"0": {"transform": {"expandDims": [1]}}}"#;
    let folded = r#""planConstraints": {"0": {"transform": {"expandDims": []}}}"#;
    let (plain, half) = (r#""pass": "NONE""#, r#""partialsType": "half""#);
    for (chip, params, base, option) in [
        (&one, &wide, plain, half),
        (&one, &wide, deep, r#""partialsType.interTile": "half""#),
        (&two, &wide, deep, r#""partialsType.interIPU": "half""#),
        (&one, &wide, half, r#""pass": "TRAINING_WU""#),
        (&one, &wide, plain, r#""use128BitConvUnitLoad": true"#),
        (&one, &wide, deep, r#""enableMultiStageReduce": false"#),
        (&one, &wide, deep, r#""enableFastReduce": true"#),
        (&one, &wide, dots, r#""remapOutputTensor": false"#),
        (&one, &wide, plain, r#""enableConvDithering": true"#),
        (&one, &thin, plain, r#""disableTransformations": true"#),
        (
            &one,
            &wide,
            plain,
            r#""insertTransformsCycleCountProgs": true"#,
        ),
        (
            &one,
            &wide,
            unfolded,
            r#""experimental.convTransformsEstimates": true"#,
        ),
        (&one, &wide, plain, r#""gatherConvOutput": true"#),
        (&one, &depthwise, half, r#""experimental.slicVmac16": true"#),
        (&one, &row, folded, r#""enableTileLevelExpandDims": true"#),
    ] {
        let outcome = |options: String| {
            let model = convolution(chip, params, &options).unwrap();
            (cycles(&model), model.profile().plans)
        };
        assert_ne!(
            outcome(format!("{{{base}}}")),
            outcome(format!("{{{base}, {option}}}")),
            "{option}"
        );
    }
}

#[test]
fn a_backward_product_transposes_its_weights_unless_they_are_pre_arranged() {
    let steps = |pre_arranged| {
        let options = MatMulOptions::default()
            .with("fullyConnectedPass", "TRAINING_BWD")
            .unwrap();
        let options = options.input_rhs_is_pre_arranged(pre_arranged);
        let params = MatMulParams::new(Float, Float, &[64, 128], &[128, 256]).unwrap();
        let model = compile(&chip_of(16), |graph, program| {
            let a = graph.create_matmul_lhs(&params, &options, "a")?;
            let b = graph.create_matmul_rhs(&params, &options, "b")?;
            graph.matmul(program, &a, &b, &options).map(drop)
        });
        kinds(&model.unwrap())
    };
    assert_eq!(
        [&steps(false)[0], &steps(true)[0]],
        ["rearrange", "convolve"]
    );
}

fn constrained(constraints: &str) -> tremula_graph::Result<Model> {
    let params = ConvParams {
        batch: 2,
        ..layer(4, 32, 32)
    };
    convolution(
        &chip_of(256),
        &params,
        &format!(r#"{{"planConstraints": {constraints}}}"#),
    )
}

#[test]
fn constraints_are_obeyed() {
    for (constraints, name, value) in [
        (r#"{"inChansPerGroup": 4}"#, "inChansPerGroup", "4"),
        (
            r#"{"partialChansPerGroup": 1}"#,
            "partialChansPerGroup",
            "1",
        ),
        (r#"{"convGroupsPerGroup": 2}"#, "convGroupsPerGroup", "2"),
        (
            r#"{"method": {"type": "VMAC"}}"#,
            "method",
            r#"{"type":"VMAC"}"#,
        ),
        (
            r#"{"0": {"transform": {"swapOperands": true}}}"#,
            "swapOperands",
            "true",
        ),
        (
            r#"{"0": {"transform": {"expandDims": [1, 0, 1]}}}"#,
            "expandDims",
            "[0, 1]",
        ),
        (
            r#"{"0": {"transform": {"outChanFlattenDims": [0]}}}"#,
            "outChanFlattenDims",
            "[0]",
        ),
        (
            r#"{"0": {"transform": {"combineConvGroupsFactor": [2]}}}"#,
            "combineConvGroupsFactor",
            "2",
        ),
        (
            r#"{"0": {"partition": {"fieldSplit": {"0": 7, "1": 5}}}}"#,
            "fieldSplit",
            "[7, 5]",
        ),
        (
            r#"{"0": {"partition": {"kernelSplit": {"0": 2, "1": 3}}}}"#,
            "kernelSplit",
            "[2, 3]",
        ),
        (
            r#"{"0": {"partition": {"batchSplit": 2}}}"#,
            "batchSplit",
            "2",
        ),
        (
            r#"{"0": {"partition": {"convGroupSplit": 3}}}"#,
            "convGroupSplit",
            "3",
        ),
        (
            r#"{"0": {"partition": {"inChanSplit": {"serial": 3}}}}"#,
            "inChanSplit.serial",
            "3",
        ),
        (
            r#"{"0": {"partition": {"outChanSplit": {"serial": 2}}}}"#,
            "outChanSplit.serial",
            "2",
        ),
    ] {
        assert_eq!(
            field(&constrained(constraints).unwrap(), 0, name),
            value,
            "{constraints}"
        );
    }
}

#[test]
fn a_constraint_that_cannot_be_met_is_named() {
    for (constraints, named) in [
        (
            r#"{"2": {"transform": {"swapOperands": true}}}"#,
            "`2` is no level",
        ),
        (
            r#"{"0": {"transform": {"expandDims": [2]}}}"#,
            "`0.transform.expandDims`",
        ),
        (
            r#"{"0": {"partition": {"convGroupSplit": 5}}}"#,
            "has `0.partition.convGroupSplit` = 5",
        ),
        (
            r#"{"0": {"partition": {"batchSplit": 0}}}"#,
            "has `0.partition.batchSplit` = 0",
        ),
        (
            r#"{"method": {"type": "AMP"}, "inChansPerGroup": 3}"#,
            "has `inChansPerGroup` = 3 together with `method.type` = AMP",
        ),
        (
            r#"{"0": {"partition": {"inChanSplit": {"serial": 2}, "outChanSplit": {"serial": 2}}}}"#,
            "has `0.partition.outChanSplit.serial` = 2",
        ),
    ] {
        let error = constrained(constraints).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidOption);
        assert!(error.to_string().contains(named), "{error}");
    }
}

#[test]
fn saved_constraints_reproduce_the_plan() {
    let (folder, chip, params) = (tempfile::tempdir().unwrap(), chip_of(64), layer(1, 64, 64));
    let saving = serde_json::json!({
        "pass": "TRAINING_BWD",
        "availableMemoryProportion": 0.01,
        "planConstraintsOutputFilename": folder.path().join("plan"),
    });
    let first = convolution(&chip, &params, &saving.to_string()).unwrap();
    let saved = std::fs::read_to_string(folder.path().join("plan_BWD.json")).unwrap();
    let again = convolution(
        &chip,
        &params,
        &format!(r#"{{"pass": "TRAINING_BWD", "planConstraints": {saved}}}"#),
    );
    assert_eq!(first.profile().plans, again.unwrap().profile().plans);
}

#[test]
fn convolutions_share_the_tiles_as_their_options_say() {
    let with = |tiles, options| {
        let options = MultiConvOptions::from_json(options).unwrap();
        let task = |channels| {
            ConvTask::new(
                Direction::Forward,
                &layer(1, channels, channels),
                &ConvOptions::default(),
            )
        };
        let model = compile(&chip_of(tiles), |graph, program| {
            let tasks = [task(64)?, task(8)?, task(16)?];
            let operands = graph.create_multi_conv_operands(&tasks, &options)?;
            graph
                .multi_convolution(program, &tasks, &operands, &options)
                .map(drop)
        });
        model.unwrap()
    };
    let tiles = |model: &Model, plan| {
        let [start, count] = ["startTile", "totalTiles"]
            .map(|name| field(model, plan, name).parse::<usize>().unwrap());
        start..start + count
    };
    let parallel = with(256, "{}");
    let [large, small, middling] = [0, 1, 2].map(|plan| tiles(&parallel, plan));
    assert!(large.end <= small.start && small.end <= middling.start && middling.end <= 256);
    assert!(tiles(&with(256, r#"{"cycleBackOff": 1}"#), 0).len() < large.len());
    let eager = with(256, r#"{"perConvReservedTiles": 10}"#);
    assert!(tiles(&eager, 0).len() > large.len());
    let serial = with(256, r#"{"planType": "serial"}"#);
    assert!((0..3).all(|plan| tiles(&serial, plan).start == 0));
    assert!(cycles(&eager) < cycles(&serial));
    assert!(with(2, "{}").profile().warnings[0].contains("one after another"));
}
