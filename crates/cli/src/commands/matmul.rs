//! `tremula matmul`: the matrix multiplication benchmark.

use std::num::NonZeroU64;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use tremula::conv::MatMulParams;
use tremula::options::{MatMulOptions, PartialsType};
use tremula::{
    Distribution, ElementType, Function, Graph, QuarterFormat, QuarterMetadata, ReduceOp,
    Reduction, Sequence, Tensor,
};

use crate::array::{Array, Encoding};
use crate::check;
use crate::flags::{OptionFlags, Shape};
use crate::runner::{REPEAT_SECONDS, Runner, download};
use crate::stopwatch::Stopwatch;

#[derive(Args, Debug)]
pub struct Flags {
    /// Both operands are [groups, N, N], and each product becomes the next right operand
    #[arg(short, long, value_name = "N", default_value_t = 1024)]
    size: usize,
    /// One product of any shape, which is not fed back
    #[arg(long, value_name = "{M,K,N}", num_args = 1.., conflicts_with = "size")]
    shape: Vec<Shape>,
    /// The products of one run
    #[arg(short, long, value_name = "N", default_value = "10")]
    iterations: NonZeroU64,
    /// The independent pairs of matrices
    #[arg(short, long, value_name = "N", default_value_t = 1)]
    groups: usize,
    /// float, half, bfloat16, double, or one that gives half: quarter, e4m3fn, e5m2
    #[arg(short, long = "type", value_name = "TYPE", default_value = "float")]
    ty: ElementType,
    /// The option partialsType: float or half
    #[arg(long, value_name = "TYPE", default_value = "float")]
    partials_type: PartialsType,
    /// The option availableMemoryProportion
    #[arg(long, value_name = "SHARE", default_value_t = 0.6)]
    memory_proportion: f64,
    /// The option enableFastReduce
    #[arg(long)]
    fast_reduce: bool,
    /// The option enableMultiStageReduce
    #[arg(long)]
    multi_stage_reduce: bool,
    /// The option remapOutputTensor
    #[arg(long)]
    remap_output_tensor: bool,
    /// The option use128BitConvUnitLoad
    #[arg(long = "128bit-load")]
    load_128_bits: bool,
}

impl Flags {
    fn options(&self) -> MatMulOptions {
        MatMulOptions::default()
            .partials_type(self.partials_type)
            .available_memory_proportion(self.memory_proportion)
            .enable_fast_reduce(self.fast_reduce)
            .enable_multi_stage_reduce(self.multi_stage_reduce)
            .remap_output_tensor(self.remap_output_tensor)
            .use_128_bit_conv_unit_load(self.load_128_bits)
    }

    fn feeds_back(&self) -> bool {
        self.shape.is_empty()
    }

    fn sizes(&self) -> Result<[usize; 3]> {
        if self.feeds_back() {
            return Ok([self.size; 3]);
        }
        <[usize; 3]>::try_from(Shape::joined(&self.shape))
            .map_err(|sizes| anyhow!("--shape takes three sizes, '{{M,K,N}}', not {sizes:?}"))
    }
}

// Program 0 makes the products that are timed.
const FILL: usize = 1;
const MULTIPLY_ONCE: usize = 2;

pub fn run(flags: &Flags, mut options: OptionFlags, runner: &mut Runner) -> Result<()> {
    let matmul_options = options.apply(flags.options())?;
    options.finish()?;
    let ([m, k, n], groups, iterations) = (flags.sizes()?, flags.groups, flags.iterations.get());
    let output_type = if flags.ty.is_fp8() {
        ElementType::Half
    } else {
        flags.ty
    };
    let params = MatMulParams::new(flags.ty, output_type, &[groups, m, k], &[groups, k, n])?;
    let name = if flags.feeds_back() {
        format!("{n}x{n}")
    } else {
        format!("{m}x{k} by {k}x{n}")
    };
    runner.console.say(format_args!(
        "Matrix {name} multiplication iterations = {iterations}"
    ));
    runner
        .console
        .say(format_args!("Device attach: {}", runner.attach_time));

    let (stopwatch, graph) = (Stopwatch::start(), runner.graph());
    let (programs, tensors) = build(
        &graph,
        &params,
        &matmul_options,
        flags.feeds_back(),
        iterations,
    )?;
    let samples = samples(&tensors)?;
    let handles = samples
        .iter()
        .map(|sample| graph.host_read_bytes(sample, "sample"))
        .collect::<Result<Vec<_>, _>>()?;
    runner
        .console
        .say(format_args!("Build program: {}", stopwatch.elapsed()));

    let stopwatch = Stopwatch::start();
    let sampled: usize = samples.iter().map(Tensor::num_elements).sum();
    let engine = runner.compile(&graph, &programs, 2 * sampled * size_of::<f64>())?;
    runner
        .console
        .say(format_args!("Graph compilation: {}", stopwatch.elapsed()));
    let Some(mut engine) = engine else {
        return Ok(());
    };

    engine.run(FILL)?;
    let stopwatch = Stopwatch::start();
    engine.run(MULTIPLY_ONCE)?;
    let is_short = stopwatch.elapsed().wall * (iterations as f64) < REPEAT_SECONDS;
    let [a, b, c] = [0, 1, 2].map(|index| download(&mut engine, &handles[index], &samples[index]));
    let encodings = operand_metadata(flags.feeds_back(), k);
    let half_partials = flags.ty.is_fp8() || matmul_options.partials_type == PartialsType::Half;
    check_product([a?, b?], encodings, &c?, runner.is_model() && half_partials)
        .context("Validation failed")?;

    // The checked product has warmed the engine for a long run, but the threads have slept since.
    if is_short {
        runner.warm_up(&mut engine)?;
    }
    let elapsed = runner.time(&mut engine)?;
    let last = download(&mut engine, &handles[2], &samples[2])?;
    ensure!(
        last.values().iter().all(|value| value.is_finite()),
        "Validation failed: the products overflowed"
    );

    let flops = groups as f64 * m as f64 * n as f64 * (2.0 * k as f64 - 1.0).max(0.0);
    let each = elapsed.wall / iterations as f64;
    let console = &mut runner.console;
    console.say(format_args!("{iterations} Program runs took : {elapsed}"));
    console.say(format_args!(
        "elapsed time: {} ms",
        (elapsed.wall * 1e3) as u64
    ));
    console.say(format_args!(
        "average kernel run time: {:.1} us",
        each * 1e6 / groups.max(1) as f64
    ));
    console.say(format_args!("GFLOPS: {:.6}", flops / each / 1e9));
    runner.report_speed(flops, each)
}

/// The three programs, and A, B and C.
fn build(
    graph: &Graph,
    params: &MatMulParams,
    options: &MatMulOptions,
    feeds_back: bool,
    iterations: u64,
) -> Result<([Sequence; 3], [Tensor; 3])> {
    let [mut fill, mut iterate, mut once] = Default::default();
    let mut operands = [
        graph.create_matmul_lhs(params, options, "A")?,
        graph.create_matmul_rhs(params, options, "B")?,
    ];
    for (operand, metadata) in operands.iter_mut().zip(operand_metadata(
        feeds_back,
        params.convolution().in_channels,
    )) {
        if operand.element_type() == ElementType::Quarter {
            *operand = operand.with_metadata(&graph.quarter_metadata(metadata)?)?;
        }
    }
    let [a, b] = operands;
    fill_uniformly(graph, &mut fill, &a, feeds_back)?;
    fill_uniformly(graph, &mut fill, &b, feeds_back)?;
    if feeds_back {
        // Rows that sum to 1 make each product an average, so values stay finite however often they are fed back.
        let in_float = Reduction::new(ReduceOp::Add).output_type(ElementType::Float);
        let values = if a.element_type().is_fp8() {
            graph.cast(&mut fill, &a, ElementType::Half)?
        } else {
            a.clone()
        };
        let sums = graph
            .reduce(&mut fill, &values, &[2], in_float)?
            .expand(&[2])?;
        let shares = values.cast(ElementType::Float) / sums.max(f32::MIN_POSITIVE);
        let shares = a.metadata().map_or_else(
            || shares.cast(a.element_type()),
            |format| shares.cast_quarter(format),
        );
        graph.map_with_output(&mut fill, shares, &a)?;
    }

    let mut product = Sequence::new();
    let c = graph.matmul_as(
        &mut product,
        &a,
        &b,
        params.convolution().output_type,
        options,
    )?;
    // A function, so that an IPU holds its code once.
    graph.call(&mut once, &Function::new(&product))?;
    let mut body = once.clone();
    if feeds_back && c.element_type() == b.element_type() {
        graph.copy(&mut body, &c, &b)?;
    } else if feeds_back {
        graph.cast_with_output(&mut body, &c, &b)?;
    }
    graph.repeat(&mut iterate, iterations, &body)?;
    Ok(([iterate, fill, once], [a, b, c]))
}

/// The formats of A and B if they are quarter. Rows that sum to 1 have small elements.
fn operand_metadata(feeds_back: bool, k: usize) -> [QuarterMetadata; 2] {
    let scale = if feeds_back {
        -(k.max(1).ilog2().min(7) as i32)
    } else {
        0
    };
    [
        QuarterMetadata::new(QuarterFormat::F143, scale).unwrap_or_default(),
        QuarterMetadata::default(),
    ]
}

/// Values of both signs keep a long sum within half's range, but averages of them would dwindle to nothing.
fn fill_uniformly(
    graph: &Graph,
    program: &mut Sequence,
    tensor: &Tensor,
    positive: bool,
) -> Result<()> {
    let uniform = Distribution::Uniform {
        min: if positive { 0.0 } else { -1.0 },
        max: 1.0,
    };
    let drawn_in = match tensor.element_type() {
        ElementType::Float | ElementType::Half => {
            return Ok(graph.random_with_output(program, uniform, tensor, None)?);
        }
        ElementType::Double => ElementType::Float,
        _ => ElementType::Half,
    };
    let drawn = graph.clone_as(drawn_in, tensor, "random")?;
    graph.random_with_output(program, uniform, &drawn, None)?;
    Ok(graph.cast_with_output(program, &drawn, tensor)?)
}

/// Some rows of A and columns of B of some groups, and the elements of C that they make.
fn samples([a, b, c]: &[Tensor; 3]) -> Result<[Tensor; 3]> {
    let pick = |tensor: &Tensor, dims: &[usize]| {
        dims.iter().try_fold(tensor.clone(), |tensor, &dim| {
            // Counted from the end, where a ragged block is.
            let count = [3, 11, 13][dim];
            tensor.reverse(dim)?.sub_sample(
                (tensor.shape()[dim].saturating_sub(1) / (count - 1)).max(1),
                dim,
            )
        })
    };
    Ok([pick(a, &[0, 1])?, pick(b, &[0, 2])?, pick(c, &[0, 1, 2])?])
}

fn check_product(
    operands: [Array; 2],
    metadata: [QuarterMetadata; 2],
    c: &Array,
    half_partials: bool,
) -> Result<()> {
    /// Partial sums are rounded each time that they pass between tiles, and the errors partly cancel.
    const HALF_PARTIALS_ROUNDINGS: u32 = 16;
    let (k, [rows, columns]) = (operands[0].shape[2], [c.shape[1], c.shape[2]]);
    let [mut a, mut b] = operands;
    a.encoding = Encoding::new(a.encoding.ty, metadata[0]);
    b.encoding = Encoding::new(b.encoding.ty, metadata[1]);
    let (a, b, actual) = (a.values(), b.values(), c.values());
    let (mut exact, mut squares) = (vec![0.0; actual.len()], 0f64);
    for (row, sums) in exact.chunks_mut(columns.max(1)).enumerate() {
        for inner in 0..k {
            let b_row = &b[(row / rows * k + inner) * columns..];
            for (sum, b) in sums.iter_mut().zip(b_row) {
                let term = a[row * k + inner] * b;
                *sum += term;
                squares += term * term;
            }
        }
    }
    let roundings = if half_partials {
        HALF_PARTIALS_ROUNDINGS
    } else {
        1
    };
    check::within_bound(&exact, &actual, c.encoding.ty, roundings, squares.sqrt())
}
