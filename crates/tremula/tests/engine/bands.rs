//! Chains of convolutions that pass bands of rows, against the same layers one at a time.

use fastrand::Rng;
use tremula::ElementType::Float;
use tremula::Result;
use tremula::conv::ConvParams;
use tremula::options::ConvOptions;
use tremula::prelude::*;

const NARROW: usize = 8;
const WIDE: usize = 64;

/// Expands, filters each channel and projects, on small integers so that every order of summation
/// agrees. Returns the result, and whether it came from a chain.
fn block(
    batch: usize,
    field: &[usize],
    [kernel, stride]: [usize; 2],
    threads: usize,
    optimise: bool,
) -> Result<(Vec<f32>, bool)> {
    let mut rng = Rng::with_seed(1);
    let mut draw = |shape: &[usize]| -> Vec<f32> {
        (0..shape.iter().product())
            .map(|_: usize| rng.i8(-2..=2).into())
            .collect()
    };
    let (graph, mut program) = (Graph::default(), Sequence::new());
    let x = graph.variable(Float, &[&[batch, NARROW], field].concat(), "x")?;
    let mut y = x.clone();
    for (groups, channels, kernel, stride) in [
        (1, [NARROW, WIDE], 1, 1),
        (WIDE, [1, 1], kernel, stride),
        (1, [WIDE, NARROW], 1, 1),
    ] {
        let each = |value: usize| vec![value; field.len()];
        let params = ConvParams::builder(Float, &y.shape()[2..], &each(kernel))
            .batch(batch)
            .groups(groups)
            .channels(channels[0], channels[1])
            .stride(&each(stride))
            .padding(&each(kernel / 2), &each(kernel / 2))
            .build()?;
        let (weights_shape, bias_shape) = (
            params.weights_shape(),
            [&[groups * channels[1]], &each(1)[..]].concat(),
        );
        let weights = graph.constant(&weights_shape, &draw(&weights_shape), "weights")?;
        let bias = graph.constant(&bias_shape, &draw(&bias_shape), "bias")?;
        y = graph.convolution(&mut program, &y, &weights, &params, &ConvOptions::default())?;
        y = graph.map(&mut program, (&y + &bias).relu())?;
    }
    if stride == 1 {
        y = graph.map(&mut program, &y + &x)?;
    }
    let (input, output) = (
        graph.host_write::<f32>(&x, "x")?,
        graph.host_read::<f32>(&y, "y")?,
    );
    let (device, options) = (
        Device::cpu().with_threads(threads)?,
        EngineOptions::default().optimise(optimise),
    );
    let mut engine = Engine::with_options(&device, &graph, [&program], &options)?;
    engine.write(&input, &draw(x.shape()))?;
    engine.run(0)?;
    Ok((
        engine.read(&output)?,
        engine.plan_report().contains("bands:"),
    ))
}

#[test]
fn a_chain_gives_the_values_of_its_layers() -> Result<()> {
    let cases: [(usize, &[usize], [usize; 2]); 4] = [
        (9, &[181, 45], [3, 1]),
        (1, &[1403, 50], [5, 2]),
        (3, &[23_001], [7, 1]),
        (1100, &[9, 7], [3, 2]),
    ];
    for (batch, field, window) in cases {
        let (separate, _) = block(batch, field, window, 2, false)?;
        for threads in [1, 3] {
            let (chained, is_chain) = block(batch, field, window, threads, true)?;
            assert!(is_chain, "{batch} of {field:?} was not chained");
            assert!(
                chained == separate,
                "{batch} of {field:?} on {threads} threads"
            );
        }
    }
    Ok(())
}
