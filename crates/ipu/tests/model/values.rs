use serde_json::json;
use tremula_graph::conv::ConvParams;
use tremula_graph::options::{ConvOptions, Options};
use tremula_graph::{ElementType, Graph, Result, Sequence};
use tremula_ipu::{Chip, Model};
use tremula_reference::{Interpreter, conv};

use crate::chip_of;

/// What the pieces of a convolution's plan add up to.
fn through_the_plan(
    chip: &Chip,
    params: &ConvParams,
    options: &serde_json::Value,
    data: [&[f64]; 2],
) -> Result<Vec<f64>> {
    let options = ConvOptions::from_json(&options.to_string())?;
    let (graph, mut program) = (Graph::new(chip.target()?), Sequence::new());
    let input = graph.create_conv_input(params, &options, "input")?;
    let weights = graph.create_conv_weights(params, &options, "weights")?;
    let output = graph.convolution(&mut program, &input, &weights, params, &options)?;
    let lowered = Model::compile(chip, graph.definition(), &[program])?.lower()?;
    let mut interpreter = Interpreter::new(&lowered.graph);
    for (tensor, values) in [input, weights].iter().zip(data) {
        interpreter.write(tensor, values.iter().map(|&value| value.into()));
    }
    interpreter.run(&lowered.programs[0])?;
    Ok(interpreter
        .read(&output)
        .iter()
        .map(|value| value.to_f64())
        .collect())
}

#[test]
fn every_plan_computes_each_product_once() {
    let (mut random, mut planned) = (fastrand::Rng::with_seed(6), 0);
    for _ in 0..600 {
        let ty = random
            .choice([ElementType::Half, ElementType::Float])
            .unwrap();
        let params = conv::random_params(ty, &mut random);
        let params = [params.gradient(), params.weight_update(), params][random.usize(..3)].clone();
        let chip = Chip {
            ipus: random.usize(1..=2),
            ..chip_of(random.choice([1, 3, 8, 64]).unwrap())
        };
        let mut dims = || Vec::from_iter((0..2).filter(|_| random.u8(..3) == 0));
        let transform = match (dims(), dims()) {
            (expanded, flattened) if expanded.is_empty() && flattened.is_empty() => {
                json!({"combineConvGroupsFactor": [random.u8(1..=2)]})
            }
            (expanded, flattened) => {
                json!({"expandDims": expanded, "outChanFlattenDims": flattened, "swapOperands": random.bool()})
            }
        };
        let channels = random.choice(["inChanSplit", "outChanSplit"]).unwrap();
        let partition = json!({
            channels: {random.choice(["serial", "parallel"]).unwrap(): random.u8(1..=2)},
            "kernelSplit": {"1": random.choice([1, 1, 2])},
        });
        let options = json!({
            "partialsType": random.choice(["half", "float"]),
            "planConstraints": {"0": {"transform": transform, "partition": partition}},
        });
        let [input, weights] = [params.input_shape(), params.weights_shape()].map(|shape| {
            Vec::from_iter((0..shape.iter().product()).map(|_: usize| f64::from(random.i8(-1..=1))))
        });
        match through_the_plan(&chip, &params, &options, [&input, &weights]) {
            Ok(values) => {
                assert_eq!(
                    values,
                    conv::forward(&params, &input, &weights),
                    "{params} {options}"
                );
                planned += 1;
            }
            Err(error) => assert!(error.to_string().contains("no plan of"), "{error}"),
        }
    }
    assert!(planned > 250, "{planned}");
}

#[test]
fn half_partials_are_rounded_between_tiles() {
    let params = ConvParams::matmul(ElementType::Half, ElementType::Half, [1, 1, 32, 1]);
    // One tile sums to 2049, which half cannot hold, and the other to -2048.
    let mut input = [0.0; 32];
    (input[0], input[1], input[16]) = (2048.0, 1.0, -2048.0);
    let sum = |key: &str, ty| {
        let constraints = json!({"0": {"partition": {"inChanSplit": {"parallel": 2}}}});
        let options = json!({key: ty, "planConstraints": constraints});
        let chip = if key.ends_with("IPU") {
            Chip {
                ipus: 2,
                ..chip_of(1)
            }
        } else {
            chip_of(2)
        };
        through_the_plan(&chip, &params, &options, [&input, &[1.0; 32]]).unwrap()[0]
    };
    for key in [
        "partialsType",
        "partialsType.interTile",
        "partialsType.interIPU",
    ] {
        assert_eq!([sum(key, "float"), sum(key, "half")], [1.0, 0.0], "{key}");
    }
}
