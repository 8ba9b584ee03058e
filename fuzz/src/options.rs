//! Options and plan constraints: whatever parses is valid, and prints as text that parses to the same.

use std::fmt::Debug;

use arbitrary::{Result, Unstructured};
use tremula_graph::options::{
    ConvOptions, MapOptions, MatMulOptions, MultiConvOptions, Options, PlanConstraints,
    ReduceOptions, ScaledAddOptions,
};

pub fn check(text: &str) -> bool {
    let constraints = text.parse::<PlanConstraints>().inspect(|constraints| {
        assert_eq!(format!("{constraints:#}").parse().as_ref(), Ok(constraints));
    });
    constraints.is_ok()
        | round_trip::<ConvOptions>(text)
        | round_trip::<MatMulOptions>(text)
        | round_trip::<MultiConvOptions>(text)
        | round_trip::<MapOptions>(text)
        | round_trip::<ReduceOptions>(text)
        | round_trip::<ScaledAddOptions>(text)
}

fn round_trip<T: Options + PartialEq + Debug>(text: &str) -> bool {
    let Ok(options) = T::from_json(text) else {
        return false;
    };
    options.validate().unwrap();
    let mut again = T::default();
    for (key, value) in options.entries() {
        again.set(key, &value).unwrap();
    }
    assert_eq!(again, options);
    true
}

/// JSON that mostly follows the grammar, with values from its edges.
pub fn generated(bytes: &[u8]) -> bool {
    let choices = &mut Unstructured::new(bytes);
    let top = choices.choose(&["planConstraints", "options"]);
    top.and_then(|key| value(key, choices))
        .is_ok_and(|text| check(&text))
}

fn value(key: &str, choices: &mut Unstructured) -> Result<String> {
    const VALUES: [&str; 20] = [
        "0",
        "1",
        "\"4\"",
        "4294967295",
        "4294967296",
        "-1",
        "-0.0",
        "0.5",
        "1e308",
        "true",
        "\"false\"",
        "null",
        "\"\"",
        "[]",
        "[1,0,1]",
        "{}",
        "\"AMP\"",
        "\"half\"",
        "\"TRAINING_WU\"",
        "\"\\ud83d\\ude00\"",
    ];
    let keys: &[&str] = match key {
        "options" => ConvOptions::KEYS,
        "planConstraints" => &["0", "1", " 07", "method", "inChansPerGroup"],
        "0" | "1" | " 07" => &["transform", "partition"],
        "method" => &["type", "convUnits", "useLimitedVersion"],
        "transform" => &["swapOperands", "expandDims", "combineConvGroupsFactor"],
        "partition" => &["batchSplit", "fieldSplit", "inChanSplit"],
        "fieldSplit" => &["2", "02", "9223372036854775807", "-1"],
        "inChanSplit" => &["parallel", "serial"],
        _ => &[],
    };
    if keys.is_empty() || choices.ratio(1, 16)? {
        return choices.choose(&VALUES).map(|value| value.to_string());
    }
    let mut members = Vec::new();
    for _ in 0..choices.int_in_range(1..=2)? {
        let key = choices.choose(keys)?;
        members.push(format!("{key:?}:{}", value(key, choices)?));
    }
    Ok(format!("{{{}}}", members.join(",")))
}
