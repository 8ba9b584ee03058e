//! What the CPU's passes leave of common graphs. Each result is also held to the unoptimised one.

use tremula::ElementType::Float;
use tremula::layers::{self, Affine, PoolDim, Pooling};
use tremula::options::MapOptions;
use tremula::prelude::*;
use tremula::{Profile, Reduction, Result};

fn values(count: usize) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(count as u64);
    (0..count).map(|_| rng.f32() - 0.5).collect()
}

fn constant(graph: &Graph, shape: &[usize]) -> Result<Tensor> {
    graph.constant(shape, &values(shape.iter().product()), "constant")
}

/// A convolution with a bias that keeps the size of the field.
fn layer(graph: &Graph, program: &mut Sequence, x: &Tensor, channels: usize) -> Result<Tensor> {
    let params = ConvParams::builder(Float, &x.shape()[2..], &[3, 3])
        .channels(x.dim(1)?, channels)
        .padding(&[1, 1], &[1, 1])
        .build()?;
    let weights = constant(graph, &[1, channels, x.dim(1)?, 3, 3])?;
    let y = graph.convolution(program, x, &weights, &params, &ConvOptions::default())?;
    graph.map(program, &y + &constant(graph, &[channels, 1, 1])?)
}

/// Builds a program on one input, and requires that these kinds of step remain.
#[track_caller]
fn expect(
    shape: &[usize],
    kinds: &[&str],
    build: impl Fn(&Graph, &mut Sequence, &Tensor) -> Result<Vec<Tensor>>,
) -> Profile {
    let (graph, mut program) = (Graph::default(), Sequence::new());
    let x = graph.variable(Float, shape, "x").unwrap();
    let results = build(&graph, &mut program, &x).unwrap();
    let input = graph.host_write(&x, "x").unwrap();
    let outputs: Vec<_> = results
        .iter()
        .map(|result| graph.host_read::<f32>(result, "y").unwrap())
        .collect();
    let [(plain, _), (fast, profile)] = [false, true].map(|optimise| {
        let options = EngineOptions::default().optimise(optimise);
        let mut engine =
            Engine::with_options(&Device::cpu(), &graph, [&program], &options).unwrap();
        engine.write(&input, &values(x.num_elements())).unwrap();
        engine.run(0).unwrap();
        (
            outputs
                .iter()
                .flat_map(|output| engine.read(output).unwrap())
                .collect::<Vec<_>>(),
            engine.profile(),
        )
    });
    let largest = plain.iter().fold(0f32, |most, value| most.max(value.abs()));
    assert!(
        largest > 0.0
            && plain
                .iter()
                .zip(&fast)
                .all(|(a, b)| (a - b).abs() <= 1e-5 * largest)
    );
    assert_eq!(
        profile.steps().map(|step| &step.kind).collect::<Vec<_>>(),
        kinds
    );
    profile
}

fn temporaries(profile: &Profile) -> u64 {
    profile
        .memory
        .parts
        .iter()
        .find(|(name, _)| name == "temporaries")
        .unwrap()
        .1
}

#[test]
fn maps_fuse_through_views_and_diamonds() {
    let profile = expect(&[6, 20], &["map"], |graph, program, x| {
        graph.map(program, x.exp())?;
        let scale = graph.map(program, constant(graph, &[4])?.tanh())?;
        let t = graph.map(program, x + 1.0)?;
        graph.map_with_output(program, t.exp(), &t)?;
        let t = t.transpose()?.reshape(&[5, 4, 6])?.dim_roll(1, 2)?;
        let (a, b) = (
            graph.map(program, t.sin())?,
            graph.map(program, &t * &scale)?,
        );
        Ok(vec![graph.map(program, &a - &b)?.flatten()])
    });
    assert_eq!(temporaries(&profile), 0);
}

#[test]
fn a_result_that_is_still_needed_shares_the_loop() {
    expect(&[50], &["map"], |graph, program, x| {
        let t = graph.map(program, x.exp())?;
        Ok(vec![graph.map(program, &t * &t)?, t])
    });
}

#[test]
fn costly_work_is_not_repeated_for_a_broadcast() {
    expect(&[50], &["map", "map"], |graph, program, x| {
        let t = graph.map(program, x.exp())?;
        Ok(vec![graph.map(program, &t.expand(&[1])? * x)?])
    });
}

#[test]
fn operations_stay_apart_without_generated_code() {
    expect(&[50], &["map", "map"], |graph, program, x| {
        let graph = graph.with_map_options(MapOptions::default().enable_generate_codelet(false));
        Ok(vec![graph.map(program, (x * x).exp())?])
    });
}

#[test]
fn a_reduction_takes_the_maps_before_and_after_it() {
    expect(&[30, 7], &["reduce"], |graph, program, x| {
        let powers = graph.map(program, x.exp())?;
        let how = Reduction::new(ReduceOp::Add).scale(&graph.scalar(Float, 0.5)?);
        let sums = graph.reduce(program, &powers.transpose()?, &[1], how)?;
        Ok(vec![graph.map(program, sums.log() + &x.at(0)?)?])
    });
}

#[test]
fn pieces_are_produced_inside_their_concatenation() {
    let profile = expect(
        &[4, 9],
        &["map", "map", "reduce", "reduce"],
        |graph, program, x| {
            let joined = Tensor::concat(
                &[graph.map(program, x.exp())?, graph.map(program, x.sin())?],
                1,
            )?;
            let sums = [0, 1].map(|dim| {
                graph
                    .reduce(program, &joined, &[dim], ReduceOp::Add)
                    .unwrap()
            });
            Ok(vec![Tensor::concat(&sums, 0)?])
        },
    );
    assert_eq!(temporaries(&profile), (4 * 18 * 4u64).next_multiple_of(64));
}

#[test]
fn softmax_and_normalisation_are_one_chain_that_stores_nothing() {
    for rows in [128, 203] {
        let profile = expect(&[rows, 300], &["row chain"], |graph, program, x| {
            let scale = constant(graph, &[300])?;
            let y = layers::layer_norm(
                graph,
                program,
                x,
                1,
                Affine {
                    scale: Some(&scale),
                    bias: None,
                },
                1e-5,
            )?;
            Ok(vec![layers::softmax(graph, program, &y, 1)?])
        });
        assert_eq!(temporaries(&profile), 0);
    }
}

#[test]
fn a_matmul_writes_its_finished_result_transposed() {
    expect(&[24, 16], &["matmul"], |graph, program, x| {
        let y = graph.matmul(
            program,
            x,
            &constant(graph, &[40, 16])?.transpose()?,
            &MatMulOptions::default(),
        )?;
        let y = graph.map(program, &y + &constant(graph, &[40])?)?;
        let gate = graph.map(program, y.sigmoid())?;
        Ok(vec![graph.map(program, &y * &gate)?.transpose()?])
    });
}

#[test]
fn a_residual_network_is_its_convolutions_and_reuses_memory() {
    let profile = expect(&[1, 3, 12, 12], &["convolution"; 9], |graph, program, x| {
        let mut y = layer(graph, program, x, 16)?;
        for _ in 0..4 {
            let inner = layer(graph, program, &y, 16)?;
            let inner = graph.map(program, inner.relu())?;
            let inner = layer(graph, program, &inner, 16)?;
            y = graph.map(program, (&inner + &y).relu())?;
        }
        Ok(vec![y])
    });
    let most = profile.steps().map(|step| step.live_bytes).max().unwrap();
    assert!(profile.memory.total() - most < 16 * 144 * 4);
}

#[test]
fn growing_concatenations_and_pooling_need_no_copy() {
    expect(
        &[1, 3, 8, 8],
        &[
            "convolution",
            "map",
            "convolution",
            "convolution",
            "convolution",
        ],
        |graph, program, x| {
            let first = layer(graph, program, x, 16)?;
            let mut features =
                layers::pool(graph, program, &first, Pooling::Max, &[PoolDim::new(2); 2])?;
            for _ in 0..2 {
                features = Tensor::concat(&[&features, &layer(graph, program, &features, 8)?], 1)?;
            }
            Ok(vec![layer(graph, program, &features, 4)?])
        },
    );
}

#[test]
fn resizing_between_layers_moves_whole_pixels() {
    use layers::{Interpolation, ResizeDim, Rounding};
    let linear = ["gather", "gather", "map"].repeat(2);
    for (interpolation, steps, method) in [
        (
            Interpolation::Nearest(Rounding::HalfDown),
            &["copy"][..],
            "by runs",
        ),
        (Interpolation::Linear, &linear[..], "in slices of 24"),
    ] {
        let kinds = [&["convolution"], steps, &["convolution"]].concat();
        let profile = expect(&[1, 3, 7, 9], &kinds, |graph, program, x| {
            let y = layer(graph, program, x, 24)?;
            let dims =
                [(2, 14), (3, 18)].map(|(dim, size)| ResizeDim::new(dim, size, interpolation));
            let y = layers::resize(graph, program, &y, &dims)?;
            Ok(vec![layer(graph, program, &y, 8)?])
        });
        assert!(format!("{profile:?}").contains(method), "{profile:?}");
    }
}
