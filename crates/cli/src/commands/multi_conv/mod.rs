//! `tremula multi-conv`: convolutions that run together, checked on random data or run on files.

mod conv;
mod graph;
mod plans;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{ArgAction, Args};
use tremula::conv::{ConvRole, Direction};
use tremula::options::{ConvOptions, MultiConvOptions};
use tremula::{Sequence, Tensor};

use self::conv::Conv;
use crate::array::Array;
use crate::flags::{OptionFlags, boolean};
use crate::runner::{Runner, download};
use crate::{check, files, npy};

#[derive(Args, Debug)]
pub struct Flags {
    /// One convolution's forward parameters, as JSON or as @FILE; repeat for more
    #[arg(long = "conv", value_name = "JSON", required = true)]
    convs: Vec<String>,
    /// Compute the gradient of the input
    #[arg(long, value_name = "BOOL", value_parser = boolean, action = ArgAction::Set, default_value = "false")]
    bwd: bool,
    /// Compute the gradient of the weights
    #[arg(long, value_name = "BOOL", value_parser = boolean, action = ArgAction::Set, default_value = "false")]
    wu: bool,
    /// With --bwd, transpose the weights in a step of their own
    #[arg(long, value_name = "BOOL", value_parser = boolean, action = ArgAction::Set, default_value = "true")]
    enable_convolution_reuse: bool,
    /// Print the parameters and the plan of each convolution
    #[arg(long, value_name = "BOOL", value_parser = boolean, action = ArgAction::Set)]
    #[arg(num_args = 0..=1, default_value = "false", default_missing_value = "true")]
    report_plan: bool,
    /// Run with no upload, download or check
    #[arg(long, conflicts_with_all = ["input", "weights", "gradient", "output"])]
    ignore_data: bool,
    /// The input, [batch, groups * in, field..]; once for each --conv
    #[arg(long, value_name = "FILE.npy")]
    input: Vec<PathBuf>,
    /// The weights, [groups, out, in, kernel..]; once for each --conv
    #[arg(long, value_name = "FILE.npy")]
    weights: Vec<PathBuf>,
    /// The gradient of the output; once for each --conv
    #[arg(long, value_name = "FILE.npy")]
    gradient: Vec<PathBuf>,
    /// Where the result goes; once for each --conv
    #[arg(long, value_name = "FILE.npy")]
    output: Vec<PathBuf>,
}

impl Flags {
    fn direction(&self) -> Result<Direction> {
        ensure!(
            !(self.bwd && self.wu),
            "--bwd and --wu are different passes: give one"
        );
        Ok(match (self.bwd, self.wu) {
            (true, _) => Direction::InputGradient,
            (_, true) => Direction::WeightGradient,
            _ => Direction::Forward,
        })
    }

    /// The flag that names the files of a tensor, and those files.
    fn files(&self, role: ConvRole) -> (&str, &[PathBuf]) {
        match role {
            ConvRole::Input => ("--input", &self.input),
            ConvRole::Weights => ("--weights", &self.weights),
            _ => ("--gradient", &self.gradient),
        }
    }

    /// Whether the data is in files, all of which must then be named.
    fn uses_files(&self, direction: Direction) -> Result<bool> {
        let [first, second, (unused, surplus)] = direction.roles().map(|role| self.files(role));
        ensure!(
            surplus.is_empty(),
            "this pass reads {} and {}, not {unused}",
            first.0,
            second.0
        );
        let needed = [first, second, ("--output", &self.output)];
        let uses_files = needed.iter().any(|(_, files)| !files.is_empty());
        for (flag, files) in needed.iter().filter(|_| uses_files) {
            let (given, count) = (files.len(), self.convs.len());
            ensure!(
                given == count,
                "{flag} must be given once for each --conv: there are {given} for {count}"
            );
        }
        Ok(uses_files)
    }

    /// The two operands of each convolution in turn, from their files.
    fn read_operands(&self, convs: &[Conv], direction: Direction) -> Result<Vec<Array>> {
        let mut operands = Vec::new();
        for (index, conv) in convs.iter().enumerate() {
            for slot in 0..2 {
                let (flag, paths) = self.files(direction.roles()[slot]);
                operands.push(conv.read_operand(slot, flag, &paths[index])?);
            }
        }
        Ok(operands)
    }
}

pub fn run(flags: &Flags, mut options: OptionFlags, runner: &mut Runner) -> Result<()> {
    let conv_options = options.apply(ConvOptions::default())?;
    let multi_options = options.apply(MultiConvOptions::default())?;
    options.finish()?;
    let direction = flags.direction()?;
    let uses_files = flags.uses_files(direction)?;
    let is_checked = !uses_files && !flags.ignore_data;
    files::check_destinations(flags.output.iter().chain(&runner.flags.report))?;
    let read = |(text, number): (&String, _)| Conv::read(text, number, direction, &conv_options);
    let convs = flags
        .convs
        .iter()
        .zip(1..)
        .map(read)
        .collect::<Result<Vec<_>>>()?;
    runner
        .console
        .say(format_args!("got {} convs", convs.len()));
    let mut data = match uses_files && !runner.flags.compile_only {
        true => flags.read_operands(&convs, direction)?,
        false => Vec::new(),
    };

    let (graph, mut program) = (runner.graph(), Sequence::new());
    let (operands, results) = match flags.bwd && flags.enable_convolution_reuse {
        true => graph::build_with_transposed_weights(
            &graph,
            &mut program,
            &convs,
            &conv_options,
            &multi_options,
        )?,
        false => graph::build(&graph, &mut program, &convs, &multi_options)?,
    };
    let uploads = operands
        .as_flattened()
        .iter()
        .map(|operand| graph.host_write_bytes(operand, "operand"));
    let uploads = uploads.collect::<Result<Vec<_>, _>>()?;
    let downloads = results
        .iter()
        .map(|result| graph.host_read_bytes(result, "result"));
    let downloads = downloads.collect::<Result<Vec<_>, _>>()?;

    let host_bytes = match (is_checked, uses_files) {
        (true, _) => convs
            .iter()
            .map(Conv::check_bytes)
            .fold(0, usize::saturating_add),
        (_, true) => results.iter().map(Tensor::num_bytes).sum(),
        _ => 0,
    };
    let compiled = runner.compile(&graph, &[program], host_bytes);
    if flags.report_plan {
        plans::report(runner, &convs);
    }
    let Some(mut engine) = compiled? else {
        return Ok(());
    };

    let mut rng = fastrand::Rng::with_seed(0);
    for conv in convs.iter().filter(|_| is_checked) {
        data.extend([
            conv.random_operand(0, &mut rng)?,
            conv.random_operand(1, &mut rng)?,
        ]);
    }
    for (handle, array) in uploads.iter().zip(&data) {
        engine.write(handle, array.bytes())?;
    }
    let seconds = runner.time_warm(&mut engine, runner.wants_profile())?;
    let flops = convs.iter().map(|conv| conv.task.params().flops() as f64);
    runner.report_speed(flops.sum(), seconds)?;
    if flags.ignore_data {
        return Ok(());
    }

    let results = downloads
        .iter()
        .zip(&results)
        .map(|(handle, result)| download(&mut engine, handle, result));
    let results = results.collect::<Result<Vec<_>>>()?;
    if uses_files {
        return npy::write_all(&flags.output, &results);
    }
    for (index, conv) in convs.iter().enumerate() {
        let exact = conv.reference(&data[2 * index..]);
        let (actual, ty) = (results[index].values(), results[index].encoding.ty);
        let verdict = match conv_options.pass.is_network_layer() {
            true => check::within_bound(&exact, &actual, ty, 1, 1.0),
            false => check::exactly(&exact, &actual, ty),
        };
        verdict.with_context(|| format!("Validation failed: --conv number {}", index + 1))?;
    }
    runner.console.say("Every output matches the reference");
    Ok(())
}
