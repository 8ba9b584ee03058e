//! Convolution parameters: those accepted derive others without overflow, and small ones compute the same sums.

use arbitrary::{Result, Unstructured};
use tremula_graph::conv::{ConvDescription, ConvParams, ConvTask, Direction};
use tremula_graph::options::{ConvOptions, MultiConvOptions};
use tremula_graph::{Graph, Sequence, Target};
use tremula_reference::conv as reference;

pub fn check(text: &str) -> bool {
    let Ok(ConvDescription { params, .. }) = text.parse() else {
        return false;
    };
    let tidy = params.canonicalize();
    assert_eq!(tidy.output_shape(), params.output_shape());
    assert_eq!(tidy.canonicalize().output_shape(), params.output_shape());
    assert_eq!(params.gradient().output_field(), params.input_field());
    assert_eq!(params.weight_update().output_field(), params.kernel_shape());
    for direction in Direction::ALL {
        // A gradient's padding may pass the limit that the forward pass keeps to.
        if let Ok(task) = ConvTask::new(direction, &params, &ConvOptions::default()) {
            record(task).unwrap();
        }
    }
    if reference::working_bytes(&params) < 1 << 14 {
        compare(&params, &tidy);
    }
    true
}

fn record(task: ConvTask) -> tremula_graph::Result<()> {
    let (graph, tasks, options) = (
        Graph::new(Target::default()),
        [task],
        MultiConvOptions::default(),
    );
    let operands = graph.create_multi_conv_operands(&tasks, &options)?;
    let results = graph.multi_convolution(&mut Sequence::new(), &tasks, &operands, &options)?;
    assert_eq!(results[0].shape(), tasks[0].shapes()[2]);
    Ok(())
}

fn compare(params: &ConvParams, tidy: &ConvParams) {
    let forward = |params: &ConvParams, value: fn(usize) -> f64| {
        let [input, weights] = [params.input_shape(), params.weights_shape()]
            .map(|shape| Vec::from_iter((0..shape.iter().product()).map(value)));
        reference::forward(params, &input, &weights)
    };
    let distinct = |index| (index * index + 1) as f64;
    assert_eq!(forward(tidy, distinct), forward(params, distinct));
    let products: f64 = forward(params, |_| 1.0).iter().sum();
    assert_eq!(params.flops(), 2 * products as u64);
}

/// The JSON of parameters that are mostly small, and now and then at or past a limit.
pub fn generated(bytes: &[u8]) -> bool {
    description(&mut Unstructured::new(bytes)).is_ok_and(|text| check(&text))
}

fn description(choices: &mut Unstructured) -> Result<String> {
    let rank = choices.int_in_range(0..=3)?;
    let mut members = vec![r#""dataType":"half""#.to_owned()];
    for key in [
        "batchSize",
        "numConvGroups",
        "inputChannelsPerConvGroup",
        "outputChannelsPerConvGroup",
    ] {
        members.push(format!("{key:?}:{}", number(choices, 2)?));
    }
    members.push(array("inputFieldShape", rank, 12, choices)?);
    members.push(array("kernelShape", rank, 3, choices)?);
    let transforms = [
        ("inputTransform", &["dilation", "flip"][..]),
        ("kernelTransform", &["dilation", "flip"]),
        ("outputTransform", &["stride"]),
    ];
    for (transform, own_keys) in transforms {
        let mut arrays = Vec::new();
        for key in [
            "truncationLower",
            "truncationUpper",
            "paddingLower",
            "paddingUpper",
        ]
        .iter()
        .chain(own_keys)
        {
            if choices.ratio(1, 4)? {
                arrays.push(array(
                    key,
                    rank,
                    if *key == "flip" { 1 } else { 4 },
                    choices,
                )?);
            }
        }
        members.push(format!("{transform:?}:{{{}}}", arrays.join(",")));
    }
    Ok(format!("{{{}}}", members.join(",")))
}

fn array(key: &str, rank: usize, most: u64, choices: &mut Unstructured) -> Result<String> {
    let numbers = (0..rank).map(|_| number(choices, most));
    Ok(format!(
        "{key:?}:{:?}",
        numbers.collect::<Result<Vec<_>>>()?
    ))
}

fn number(choices: &mut Unstructured, most: u64) -> Result<u64> {
    match choices.int_in_range(0..=31)? {
        31 => Ok(u64::MAX >> choices.int_in_range(0..=63)?),
        30 => choices.int_in_range(0..=1 << 40),
        29 => Ok(0),
        _ => choices.int_in_range(1..=most),
    }
}
