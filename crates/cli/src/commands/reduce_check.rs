//! `tremula reduce-check`: one reduction against the reference.

use anyhow::{Context, Result, ensure};
use clap::{ArgAction, Args, ValueEnum};
use tremula::options::ReduceOptions;
use tremula::{BinaryOp, ElementType, Graph, ReduceOp, Reduction, Scalar, Sequence, Tensor};
use tremula_reference::{binary, reduce_axes};

use crate::array::Array;
use crate::check;
use crate::flags::{OptionFlags, Shape, boolean};
use crate::runner::{Runner, download};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "PascalCase")]
enum Test {
    /// A sum over the rows of a matrix, with a scale and an update
    Add,
    /// Any operation over any dimensions of a tensor of rank 3
    Ops,
}

#[derive(Args, Debug)]
pub struct Flags {
    /// Which test to run
    #[arg(long)]
    test: Test,
    /// The input's shape, such as '{10,20,30}'
    #[arg(long, value_name = "SHAPE", num_args = 1.., required = true)]
    dims: Vec<Shape>,
    /// The output's type; for Ops, the input's too
    #[arg(long, value_name = "TYPE")]
    out_type: ElementType,
    /// Add: the input's type
    #[arg(long, value_name = "TYPE", required_if_eq("test", "Add"))]
    partials_type: Option<ElementType>,
    /// Add: the scale
    #[arg(
        long,
        value_name = "NUMBER",
        allow_hyphen_values = true,
        required_if_eq("test", "Add")
    )]
    k: Option<f32>,
    /// Add: add the scaled sum to what the output holds
    #[arg(long, value_name = "BOOL", value_parser = boolean, action = ArgAction::Set, required_if_eq("test", "Add"))]
    update: Option<bool>,
    /// Add: scale the sum into a new tensor
    #[arg(long, value_name = "BOOL", value_parser = boolean, action = ArgAction::Set, required_if_eq("test", "Add"))]
    scale: Option<bool>,
    /// Add: run this many scaled sums as one call
    #[arg(long, value_name = "N", default_value_t = 0)]
    many: u16,
    /// Ops: the dimensions to reduce, such as '{0,2}'
    #[arg(long, value_name = "SHAPE", num_args = 1.., required_if_eq("test", "Ops"))]
    red_vect: Vec<Shape>,
    /// Ops: ADD, SQUARE_ADD, LOG_ADD, MUL, MIN, MAX, LOGICAL_AND or LOGICAL_OR
    #[arg(long, value_name = "OP", required_if_eq("test", "Ops"))]
    operation: Option<ReduceOp>,
}

/// The reduction that the flags ask for.
struct Problem {
    op: ReduceOp,
    input_type: ElementType,
    axes: Vec<usize>,
    scale: Option<f32>,
    update: bool,
    many: usize,
    /// The range of the random inputs.
    inputs: [f64; 2],
}

impl Flags {
    fn problem(&self) -> Result<Problem> {
        let (rank, given) = (
            if self.test == Test::Add { 2 } else { 3 },
            Shape::joined(&self.dims).len(),
        );
        ensure!(
            given == rank,
            "--dims must have rank {rank} for --test {:?}, not {given}",
            self.test
        );
        let (scale, update, many) = (
            self.scale == Some(true),
            self.update == Some(true),
            self.many.into(),
        );
        Ok(match self.test {
            Test::Add => {
                ensure!(
                    !scale || !update && many == 0,
                    "--scale cannot be combined with --update or --many"
                );
                let scale = self.k.filter(|_| scale || update || many > 0);
                ensure!(
                    scale.is_none_or(f32::is_finite),
                    "--k must be a finite number"
                );
                let input_type = self.partials_type.unwrap_or(ElementType::Float);
                Problem {
                    op: ReduceOp::Add,
                    input_type,
                    axes: vec![0],
                    scale,
                    update,
                    many,
                    inputs: [1.5, 1.6],
                }
            }
            Test::Ops => Problem {
                op: self.operation.unwrap_or(ReduceOp::Add),
                input_type: self.out_type,
                axes: Shape::joined(&self.red_vect),
                scale: None,
                update: false,
                many: 0,
                inputs: [-2.0, 2.0],
            },
        })
    }
}

pub fn run(flags: &Flags, mut options: OptionFlags, runner: &mut Runner) -> Result<()> {
    let reduce_options = options.apply(ReduceOptions::default())?;
    options.finish()?;
    let (problem, shape, ty) = (
        flags.problem()?,
        &Shape::joined(&flags.dims),
        flags.out_type,
    );

    let (graph, mut program) = (runner.graph(), Sequence::new());
    let input = graph.variable(problem.input_type, shape, "input")?;
    graph.map_linearly(&input)?;
    let how = Reduction::new(problem.op)
        .output_type(ty)
        .update(problem.update)
        .options(reduce_options);
    let outputs = record(&graph, &mut program, &problem, &input, how, ty)?;
    let upload = graph.host_write_bytes(&input, "input")?;
    let presets = outputs
        .iter()
        .filter(|_| problem.update)
        .map(|output| graph.host_write_bytes(output, "old"));
    let presets = presets.collect::<Result<Vec<_>, _>>()?;
    let downloads = outputs
        .iter()
        .map(|output| graph.host_read_bytes(output, "output"));
    let downloads = downloads.collect::<Result<Vec<_>, _>>()?;
    // Each value is held in an array and as a scalar, and each result as a double too.
    let values = input.num_elements() + 2 * outputs[0].num_elements();
    let host_bytes = values * (size_of::<f64>() + size_of::<Scalar>());
    let Some(mut engine) = runner.compile(&graph, &[program], host_bytes)? else {
        return Ok(());
    };

    let mut rng = fastrand::Rng::with_seed(0);
    let data = uniform(problem.input_type, shape, problem.inputs, &mut rng)?;
    let old = uniform(
        problem.input_type,
        outputs[0].shape(),
        [-1.0, 5.0],
        &mut rng,
    )?
    .converted(ty)?;
    engine.write_bytes(upload.id(), data.bytes())?;
    presets
        .iter()
        .try_for_each(|handle| engine.write_bytes(handle.id(), old.bytes()))?;
    runner.time(&mut engine)?;

    let expected = problem.reference(&data, &old);
    for (handle, output) in downloads.iter().zip(&outputs) {
        let actual = download(&mut engine, handle, output)?.values();
        check::each(&expected, &actual, |expected, actual| {
            is_close(ty, expected, actual)
        })
        .context("Validation failed")?;
    }
    runner.console.say(format_args!(
        "The result matches the reference on {} elements",
        expected.len()
    ));
    Ok(())
}

fn record(
    graph: &Graph,
    program: &mut Sequence,
    problem: &Problem,
    input: &Tensor,
    mut how: Reduction,
    ty: ElementType,
) -> Result<Vec<Tensor>> {
    if let Some(scale) = problem.scale {
        how = how.scale(&graph.scalar(ElementType::Float, scale)?);
    }
    if problem.many == 0 && !problem.update {
        return Ok(vec![graph.reduce(program, input, &problem.axes, how)?]);
    }
    let reductions = vec![(input, &problem.axes[..], how); problem.many.max(1)];
    let outputs = reductions
        .iter()
        .map(|_| graph.variable(ty, &input.shape()[1..], "output"));
    let outputs = outputs.collect::<Result<Vec<_>, _>>()?;
    graph.reduce_many_with_outputs(program, &reductions, &outputs)?;
    Ok(outputs)
}

impl Problem {
    fn reference(&self, data: &Array, old: &Array) -> Vec<f64> {
        let values: Vec<_> = data.scalars().collect();
        let plain = reduce_axes(self.op, self.input_type, &data.shape, &self.axes, &values);
        let ty = old.encoding.ty;
        // Floats round once, at the end. Integers wrap, and truncate the scale.
        let wide = if ty.is_float() {
            ElementType::Double
        } else {
            ty
        };
        let finish = |(mut result, old): (Scalar, Scalar)| {
            if let Some(scale) = self.scale {
                result = binary(BinaryOp::Mul, wide, result, Scalar::from(scale).cast(wide));
            }
            if self.update {
                result = binary(BinaryOp::Add, wide, result, old);
            }
            result.cast(ty).to_f64()
        };
        plain.into_iter().zip(old.scalars()).map(finish).collect()
    }
}

fn uniform(
    ty: ElementType,
    shape: &[usize],
    [low, high]: [f64; 2],
    rng: &mut fastrand::Rng,
) -> Result<Array> {
    Array::from_fn(ty, shape, |_| match ty {
        ElementType::Bool => Scalar::from(rng.bool()),
        _ if ty.is_integer() => rng.i64(low as i64..=high.ceil() as i64).into(),
        _ => (low + (high - low) * rng.f64()).into(),
    })
}

/// The tolerances of Graphcore's check, except that integers and bools are exact.
fn is_close(ty: ElementType, expected: f64, actual: f64) -> bool {
    let (relative, absolute) = match ty {
        ElementType::Float | ElementType::Double => (0.01, 1e-6),
        _ if ty.is_float() => (0.1, 1e-5),
        _ => return expected == actual,
    };
    let (distance, sizes) = ((expected - actual).abs(), [expected.abs(), actual.abs()]);
    let both_small = sizes.iter().all(|&size| size < relative);
    expected == actual
        || both_small
        || distance.is_finite() && distance <= (relative * sizes[0].min(sizes[1])).max(absolute)
}
