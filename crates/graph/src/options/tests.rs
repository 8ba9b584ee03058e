use super::*;

fn refusal(key: &str, value: &str) -> String {
    ConvOptions::default()
        .with(key, value)
        .unwrap_err()
        .to_string()
}

#[test]
fn printed_options_parse_back() {
    let options = ConvOptions::from_json(
        r#"{"partialsType": "half", "availableMemoryProportion": "0.25", "enableFastReduce": true,
            "cpu.method": "winograd", "planConstraintsOutputFilename": "plans/layer 1",
            "planConstraints": {"method": {"type": "SLIC", "windowWidth": "4"}, "inChansPerGroup": 4,
                "0": {"transform": {"expandDims": "", "swapOperands": 1},
                      "partition": {"fieldSplit": {"1": 4}, "inChanSplit": {"serial": 2}}}, "1": {}}}"#,
    )
    .unwrap();
    let level = &options.plan_constraints.levels[&0];
    assert_eq!(level.transform.expand_dims, Some([].into()));
    assert_eq!(level.transform.swap_operands, Some(true));
    assert_eq!(level.partition.field_split[&1], 4);
    assert_eq!(options.available_memory_proportion, 0.25);

    let mut again = ConvOptions::default();
    for (key, value) in options.entries() {
        again.set(key, &value).unwrap();
    }
    assert_eq!(again, options);
    assert_eq!(
        again.with("planConstraints", "").unwrap().plan_constraints,
        Default::default()
    );
}

#[test]
fn errors_give_the_path_and_the_nearest_key() {
    assert_eq!(
        refusal("partials_type", "half"),
        "`partials_type`: unknown key; did you mean `partialsType`?"
    );
    assert_eq!(
        refusal("partialsType", "Half"),
        "`partialsType`: expected one of half, float, found `Half`"
    );
    assert_eq!(
        refusal(
            "planConstraints",
            r#"{"0": {"partition": {"inChanSplit": {"paralel": 2}}}}"#
        ),
        "`planConstraints.0.partition.inChanSplit.paralel`: unknown key; did you mean `parallel`?"
    );
    assert_eq!(
        refusal(
            "planConstraints",
            r#"{"0": {"transform": {"expandDims": 1}}}"#
        ),
        "`planConstraints.0.transform.expandDims`: expected an array, found 1"
    );
}

#[test]
fn bad_values_are_refused() {
    for value in ["-0.1", "nan", "inf", "", "0,5"] {
        assert!(refusal("availableMemoryProportion", value).contains("expected a number"));
    }
    assert!(refusal("enableFastReduce", "1").contains("true or false"));
    assert!(
        ConvOptions::default()
            .available_memory_proportion(f64::NAN)
            .validate()
            .is_err()
    );
    assert!(MatMulOptions::default().with("pass", "NONE").is_err());
    for constraints in [
        r#"{"method": {}}"#,
        r#"{"method": "AMP"}"#,
        r#"{"inChansPerGroup": 1.5}"#,
        r#"{"inChansPerGroup": 1, "inChansPerGroup": 2}"#,
        r#"{"0x": {}}"#,
        r#"{"0": ""}"#,
        "[]",
        &"[".repeat(100_000),
    ] {
        assert!(refusal("planConstraints", constraints).starts_with("`planConstraints"));
    }
}

#[test]
fn matmul_options_become_convolution_options() {
    let options =
        MatMulOptions::from_json(r#"{"fullyConnectedPass": "TRAINING_WU", "gatherOutput": true}"#);
    let expected = ConvOptions::default()
        .pass(Pass::FcTrainingWu)
        .gather_conv_output(true);
    assert_eq!(ConvOptions::from(&options.unwrap()), expected);
    assert_eq!(
        ConvOptions::from(&MatMulOptions::default()).pass,
        Pass::NoneMatmul
    );
}
