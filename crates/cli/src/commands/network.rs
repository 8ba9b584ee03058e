//! `tremula network`: a whole built-in network with seeded weights, which needs no download.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use tremula::conv::ConvParams;
use tremula::layers::{PoolDim, Pooling, mean, pool};
use tremula::options::{ConvOptions, FullyConnectedPass, MatMulOptions, Pass};
use tremula::{ElementType, Graph, Sequence, Tensor};

use crate::array::Array;
use crate::console::duration;
use crate::flags::OptionFlags;
use crate::runner::{Runner, download};

const CLASSES: usize = 1000;

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Architecture {
    Resnet18 = 18,
    Resnet34 = 34,
    Resnet50 = 50,
}

#[derive(Args, Debug)]
pub struct Flags {
    /// The architecture
    #[arg(default_value = "resnet18")]
    network: Architecture,
    /// The pictures of one run
    #[arg(long, value_name = "N", default_value_t = 1)]
    batch: usize,
    /// The height and width of a picture
    #[arg(long, value_name = "N", default_value_t = 224)]
    pixels: usize,
    /// float, half or bfloat16
    #[arg(short, long = "type", value_name = "TYPE", default_value = "float")]
    ty: ElementType,
}

pub fn run(flags: &Flags, mut options: OptionFlags, runner: &mut Runner) -> Result<()> {
    let conv_options = options.apply(ConvOptions::default().pass(Pass::InferenceFwd))?;
    options.finish()?;
    ensure!(
        flags.ty.is_float() && flags.ty != ElementType::Double,
        "--type must be float, half or bfloat16, not {}",
        flags.ty
    );

    let graph = runner.graph();
    let pictures = graph.variable(
        flags.ty,
        &[flags.batch, 3, flags.pixels, flags.pixels],
        "pictures",
    )?;
    let rng = fastrand::Rng::with_seed(0);
    let mut builder = Builder {
        program: Sequence::new(),
        options: conv_options,
        rng,
        flops: 0.0,
    };
    let scores = builder.resnet(&graph, flags.network, &pictures)?;
    let (upload, handle) = (
        graph.host_write_bytes(&pictures, "pictures")?,
        graph.host_read_bytes(&scores, "scores")?,
    );
    runner.console.say(format_args!(
        "ResNet-{} on {pictures}, with seeded weights",
        flags.network as u8
    ));

    let Builder {
        program,
        mut rng,
        flops,
        ..
    } = builder;
    let start = Instant::now();
    let Some(mut engine) = runner.compile(&graph, &[program], pictures.num_bytes())? else {
        print_stages(runner);
        return Ok(());
    };
    let compiled = duration(start.elapsed().as_secs_f64());
    runner
        .console
        .say(format_args!("Compiled for {} in {compiled}", runner.device));
    engine.write(
        &upload,
        Array::from_floats(flags.ty, pictures.shape(), || rng.f32())?.bytes(),
    )?;
    let seconds = runner.time_warm(&mut engine, true)?;
    let scores = download(&mut engine, &handle, &scores)?.values();
    ensure!(
        scores.iter().all(|score| score.is_finite()),
        "Validation failed: a score is not finite"
    );
    print_stages(runner);
    runner.report_speed(flops, seconds)?;
    if !runner.is_model() {
        runner.console.say("Speeds count the direct algorithm's operations. Winograd's needs fewer, so they can pass the limit.");
    }
    Ok(())
}

/// The profile in a few lines, with the steps of each stage together.
fn print_stages(runner: &Runner) {
    let Some(profile) = runner.profile() else {
        return;
    };
    let runs = profile.programs[0].runs.max(1) as f64;
    let mut stages: Vec<(&str, f64, f64)> = Vec::new();
    for step in profile.steps().filter(|step| step.seconds > 0.0) {
        let name = step.name.split(['/', '.']).next().unwrap_or_default();
        let (seconds, flops) = (step.seconds / runs, step.flops as f64);
        match stages.iter_mut().find(|stage| stage.0 == name) {
            Some(stage) => *stage = (name, stage.1 + seconds, stage.2 + flops),
            None => stages.push((name, seconds, flops)),
        }
    }
    if stages.is_empty() {
        return;
    }
    let total: f64 = stages.iter().map(|stage| stage.1).sum();
    let mut table = format!(
        "\n  {:<10} {:>10} {:>6} {:>9}\n",
        "stage", "time", "share", "GFLOP/s"
    );
    for (name, seconds, flops) in stages {
        let (time, share, gflops) = (duration(seconds), seconds / total, flops / seconds / 1e9);
        let bar = "#".repeat((40.0 * share).ceil() as usize);
        table += &format!(
            "  {name:<10} {time:>10} {:>5.0}% {gflops:>9.0}  {bar}\n",
            100.0 * share
        );
    }
    runner.console.say(table);
}

struct Builder {
    program: Sequence,
    options: ConvOptions,
    rng: fastrand::Rng,
    flops: f64,
}

impl Builder {
    /// The network of He, Zhang, Ren and Sun (2015), with batch normalisation folded into the weights.
    fn resnet(
        &mut self,
        graph: &Graph,
        architecture: Architecture,
        pictures: &Tensor,
    ) -> Result<Tensor> {
        let (depths, is_bottleneck) = match architecture {
            Architecture::Resnet18 => ([2, 2, 2, 2], false),
            Architecture::Resnet34 => ([3, 4, 6, 3], false),
            Architecture::Resnet50 => ([3, 4, 6, 3], true),
        };
        let stem = graph.named("stem");
        let mut x = self.conv(&stem, pictures, [64, 7, 2])?;
        x = stem.map(&mut self.program, x.relu())?;
        let window = PoolDim {
            stride: 2,
            padding: [1, 1],
            ..PoolDim::new(3)
        };
        x = pool(&stem, &mut self.program, &x, Pooling::Max, &[window; 2])?;
        for (stage, depth) in depths.into_iter().enumerate() {
            for block in 0..depth {
                let (width, stride) = (64 << stage, if stage > 0 && block == 0 { 2 } else { 1 });
                let layers = match is_bottleneck {
                    true => vec![[width, 1, 1], [width, 3, stride], [4 * width, 1, 1]],
                    false => vec![[width, 3, stride], [width, 3, 1]],
                };
                x = self.block(
                    &graph.named(&format!("stage{}.{}", stage + 1, block + 1)),
                    &x,
                    &layers,
                )?;
            }
        }
        self.classifier(&graph.named("classifier"), &x)
    }

    fn block(&mut self, graph: &Graph, input: &Tensor, layers: &[[usize; 3]]) -> Result<Tensor> {
        let (&last, others) = layers.split_last().context("a block has no layers")?;
        let (channels, stride) = (last[0], layers.iter().map(|layer| layer[2]).product());
        let shortcut = match (input.shape()[1], stride) == (channels, 1) {
            true => input.clone(),
            false => self.conv(&graph.named("shortcut"), input, [channels, 1, stride])?,
        };
        let mut x = input.clone();
        for &layer in others {
            x = self.conv(graph, &x, layer)?;
            x = graph.map(&mut self.program, x.relu())?;
        }
        x = self.conv(graph, &x, last)?;
        Ok(graph.map(&mut self.program, (&x + &shortcut).relu())?)
    }

    fn conv(
        &mut self,
        graph: &Graph,
        input: &Tensor,
        [channels, kernel, stride]: [usize; 3],
    ) -> Result<Tensor> {
        let (ty, shape, padding) = (input.element_type(), input.shape(), [kernel / 2; 2]);
        let params = ConvParams::builder(ty, &shape[2..], &[kernel; 2])
            .batch(shape[0])
            .channels(shape[1], channels)
            .padding(&padding, &padding)
            .stride(&[stride; 2])
            .build()?;
        self.flops += params.flops() as f64;
        let fan_in = shape[1] * kernel * kernel;
        let weights = self.parameters(graph, ty, &params.weights_shape(), fan_in, "weights")?;
        let biases = self.parameters(graph, ty, &[channels], fan_in, "biases")?;
        let output =
            graph.convolution(&mut self.program, input, &weights, &params, &self.options)?;
        graph.add_bias(&mut self.program, &output, &biases)?;
        Ok(output)
    }

    fn classifier(&mut self, graph: &Graph, features: &Tensor) -> Result<Tensor> {
        let (ty, shape) = (features.element_type(), features.shape());
        let pooled = mean(graph, &mut self.program, features, &[2, 3])?.reshape(&shape[..2])?;
        let weights = self.parameters(graph, ty, &[shape[1], CLASSES], shape[1], "weights")?;
        self.flops += 2.0 * (shape[0] * shape[1] * CLASSES) as f64;
        let options =
            MatMulOptions::default().fully_connected_pass(FullyConnectedPass::InferenceFwd);
        Ok(graph.matmul(&mut self.program, &pooled, &weights, &options)?)
    }

    /// Uniform values with a variance of 1 / `fan_in`, under which activations neither grow nor die.
    fn parameters(
        &mut self,
        graph: &Graph,
        ty: ElementType,
        shape: &[usize],
        fan_in: usize,
        name: &str,
    ) -> Result<Tensor> {
        let bound = (3.0 / fan_in as f32).sqrt();
        let values = Array::from_floats(ty, shape, || bound * (2.0 * self.rng.f32() - 1.0))?;
        Ok(graph.constant_from_bytes(ty, shape, tremula::Bytes::new(values), name)?)
    }
}
