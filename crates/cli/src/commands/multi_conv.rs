//! `tremula multi-conv`: convolutions that run together, checked on random data or run on files.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{ArgAction, Args};
use tremula::conv::{ConvDescription, ConvDim, ConvParams, ConvRole, ConvTask, Direction};
use tremula::options::json::MAX_JSON_BYTES;
use tremula::options::{ConvOptions, MultiConvOptions, Pass, PlanConstraints};
use tremula::{ElementType, Graph, QuarterMetadata, Sequence, Tensor};
use tremula_reference::conv as reference;

use crate::array::{Array, Encoding, ensure_memory};
use crate::console::progress;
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
}

pub fn run(flags: &Flags, mut options: OptionFlags, runner: &mut Runner) -> Result<()> {
    let conv_options = options.apply(ConvOptions::default())?;
    let multi_options = options.apply(MultiConvOptions::default())?;
    options.finish()?;
    let direction = flags.direction()?;
    let uses_files = flags.uses_files(direction)?;
    files::check_destinations(&flags.output)?;
    let convs = flags
        .convs
        .iter()
        .enumerate()
        .map(|(index, text)| Conv::read(text, index, direction, &conv_options));
    let convs = convs.collect::<Result<Vec<_>>>()?;
    runner
        .console
        .say(format_args!("got {} convs", convs.len()));

    let (graph, mut program) = (runner.graph(), Sequence::new());
    let (operands, results) = match flags.bwd && flags.enable_convolution_reuse {
        true => build_with_transposed_weights(
            &graph,
            &mut program,
            &convs,
            &conv_options,
            &multi_options,
        )?,
        false => build(&graph, &mut program, &convs, &multi_options)?,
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

    let compiled = runner.compile(&graph, &[program], 0);
    if flags.report_plan {
        report_plans(runner, &convs);
    }
    let Some(mut engine) = compiled? else {
        return Ok(());
    };

    let (mut data, mut rng) = (Vec::new(), fastrand::Rng::with_seed(0));
    for (index, conv) in convs.iter().enumerate().filter(|_| !flags.ignore_data) {
        for slot in 0..2 {
            data.push(match uses_files {
                true => conv.read_operand(slot, flags.files(direction.roles()[slot]), index)?,
                false => conv.random_operand(slot, &mut rng)?,
            });
        }
    }
    uploads
        .iter()
        .zip(&data)
        .try_for_each(|(handle, array)| engine.write_bytes(handle.id(), array.bytes()))?;
    let seconds = runner.time_warm(&mut engine, 0)?;
    runner.report_speed(
        convs
            .iter()
            .map(|conv| conv.task.params().flops() as f64)
            .sum(),
        seconds,
    )?;
    if flags.ignore_data {
        return Ok(());
    }

    let results = downloads
        .iter()
        .zip(&results)
        .map(|(handle, result)| download(&mut engine, handle, result));
    let results = results.collect::<Result<Vec<_>>>()?;
    drop(engine);
    if uses_files {
        return files::write_arrays(flags.output.iter().zip(&results));
    }
    for (index, ((conv, operands), result)) in
        convs.iter().zip(data.chunks(2)).zip(&results).enumerate()
    {
        let exact = conv.reference(operands)?;
        let verdict = match conv_options.pass.is_network_layer() {
            true => check::within_bound(&exact, &result.values(), result.encoding.ty, 1),
            false => check::exactly(&exact, &result.values(), result.encoding.ty),
        };
        verdict.with_context(|| format!("Validation failed: convolution {index}"))?;
    }
    runner.console.say("Every output matches the reference");
    Ok(())
}

/// The operands that the host writes, and the results.
type Built = (Vec<[Tensor; 2]>, Vec<Tensor>);

fn build(
    graph: &Graph,
    program: &mut Sequence,
    convs: &[Conv],
    options: &MultiConvOptions,
) -> Result<Built> {
    let tasks: Vec<_> = convs.iter().map(|conv| conv.task.clone()).collect();
    let operands = create_operands(graph, convs, &tasks, options)?;
    let results = graph.multi_convolution(program, &tasks, &operands, options)?;
    Ok((operands, results))
}

/// The gradient of the input as a training step has it: the weights lie where the forward pass wants them.
fn build_with_transposed_weights(
    graph: &Graph,
    program: &mut Sequence,
    convs: &[Conv],
    conv_options: &ConvOptions,
    options: &MultiConvOptions,
) -> Result<Built> {
    let mut forward_options = conv_options
        .clone()
        .plan_constraints(PlanConstraints::default());
    forward_options.plan_constraints_output_filename = None;
    forward_options.pass = match conv_options.pass {
        Pass::TrainingBwd => Pass::TrainingFwd,
        Pass::FcTrainingBwd => Pass::FcTrainingFwd,
        other => other,
    };
    let tasks = convs
        .iter()
        .map(|conv| ConvTask::new(Direction::Forward, conv.task.params(), conv_options));
    let tasks = tasks.collect::<Result<Vec<_>, _>>()?;
    let transposed = create_operands(graph, convs, &tasks, options)?;
    let mut operands = Vec::new();
    for (conv, [gradient, transposed]) in convs.iter().zip(&transposed) {
        let weights = graph.create_conv_weights(
            &conv.description.params,
            &forward_options,
            "forward weights",
        )?;
        let weights = conv.with_metadata(graph, 1, &weights)?;
        graph.weights_transpose_chans_flip_xy(program, &weights, transposed)?;
        operands.push([gradient.clone(), weights]);
    }
    Ok((
        operands,
        graph.multi_convolution(program, &tasks, &transposed, options)?,
    ))
}

fn create_operands(
    graph: &Graph,
    convs: &[Conv],
    tasks: &[ConvTask],
    options: &MultiConvOptions,
) -> Result<Vec<[Tensor; 2]>> {
    let created = graph.create_multi_conv_operands(tasks, options)?;
    let pairs = convs.iter().zip(created);
    pairs
        .map(|(conv, [a, b])| {
            Ok([
                conv.with_metadata(graph, 0, &a)?,
                conv.with_metadata(graph, 1, &b)?,
            ])
        })
        .collect()
}

/// One `--conv`. Its two operands are numbered by slot.
struct Conv {
    description: ConvDescription,
    direction: Direction,
    task: ConvTask,
}

impl Conv {
    fn read(
        argument: &str,
        index: usize,
        direction: Direction,
        options: &ConvOptions,
    ) -> Result<Self> {
        let path = argument.strip_prefix('@');
        let read = || -> Result<Self> {
            let description: ConvDescription = match path {
                Some(path) => {
                    std::io::read_to_string(File::open(path)?.take(MAX_JSON_BYTES as u64 + 1))?
                        .parse()?
                }
                None => argument.parse()?,
            };
            Ok(Self {
                task: ConvTask::new(direction, &description.params, options)?,
                description,
                direction,
            })
        };
        read().with_context(|| {
            path.map_or_else(|| format!("--conv number {}", index + 1), String::from)
        })
    }

    fn metadata(&self, slot: usize) -> QuarterMetadata {
        match self.direction.roles()[slot] {
            ConvRole::Input => self.description.input_metadata,
            ConvRole::Weights => self.description.weights_metadata,
            _ => self.description.gradient_metadata,
        }
    }

    fn encoding(&self, slot: usize) -> Encoding {
        Encoding::new(self.description.params.input_type, self.metadata(slot))
    }

    fn with_metadata(&self, graph: &Graph, slot: usize, tensor: &Tensor) -> Result<Tensor> {
        Ok(match tensor.element_type() {
            ElementType::Quarter => {
                tensor.with_metadata(&graph.quarter_metadata(self.metadata(slot))?)?
            }
            _ => tensor.clone(),
        })
    }

    fn read_operand(
        &self,
        slot: usize,
        (flag, paths): (&str, &[PathBuf]),
        index: usize,
    ) -> Result<Array> {
        let (array, shape) = (
            npy::read(&paths[index], self.encoding(slot))?,
            &self.task.shapes()[slot],
        );
        // PyTorch and ONNX keep the same elements with the groups folded into the output channels.
        let is_weights = self.direction.roles()[slot] == ConvRole::Weights;
        let is_folded = is_weights && array.shape == [&[shape[0] * shape[1]], &shape[2..]].concat();
        let (path, found) = (paths[index].display(), &array.shape);
        ensure!(
            found == shape || is_folded,
            "{path}: its shape is {found:?}, but {flag} must be {shape:?}"
        );
        Ok(array)
    }

    /// Values whose sums are exact in any order.
    fn random_operand(&self, slot: usize, rng: &mut fastrand::Rng) -> Result<Array> {
        let encoding = self.encoding(slot);
        // A quarter with an extreme scale cannot hold 1.
        let unit = if encoding.round(1.0).to_f64() == 1.0 {
            1.0
        } else {
            2f64.powi(self.metadata(slot).scale())
        };
        let choices = &[-unit, unit, 0.0][..2 + usize::from(encoding.ty == ElementType::Quarter)];
        Array::from_fn(encoding, &self.task.shapes()[slot], |_| {
            choices[rng.usize(..choices.len())]
        })
    }

    fn reference(&self, operands: &[Array]) -> Result<Vec<f64>> {
        let elements: usize = self
            .task
            .shapes()
            .iter()
            .map(|shape| shape.iter().product::<usize>())
            .sum();
        ensure_memory(
            2 * elements * size_of::<f64>(),
            "the check against the reference",
        )?;
        let _progress = progress("Computing the reference");
        let definition = match self.direction {
            Direction::Forward => reference::forward,
            Direction::InputGradient => reference::input_gradient,
            Direction::WeightGradient => reference::weight_gradient,
        };
        Ok(definition(
            &self.description.params,
            &operands[0].values(),
            &operands[1].values(),
        ))
    }
}

fn report_plans(runner: &mut Runner, convs: &[Conv]) {
    let mut plans = runner.plans();
    plans.retain(|plan| plan.name.contains("convolution"));
    // `Cpu` has one plan for all the convolutions, and may have other steps that feed it.
    let joint = plans
        .iter()
        .map(|plan| plan.text.as_str())
        .collect::<Vec<_>>()
        .join("\n");
    let has_one_each = runner.is_model() && plans.len() == convs.len();
    for (index, conv) in convs.iter().enumerate() {
        let plan = if has_one_each {
            &plans[index].text
        } else {
            &joint
        };
        runner.console.say(format_args!(
            "{}Plan:\n{plan}",
            describe(conv.task.params())
        ));
    }
    runner.console.record("plans", plans);
}

fn describe(params: &ConvParams) -> String {
    let list = |size: fn(&ConvDim) -> usize| {
        let sizes: Vec<_> = params
            .dims
            .iter()
            .map(|dim| size(dim).to_string())
            .collect();
        format!("{{{}}}", sizes.join(","))
    };
    let lines = [
        ("Batch size", params.batch.to_string()),
        ("Kernel", list(|dim| dim.kernel_size)),
        ("Stride", list(|dim| dim.output.stride)),
        ("Padding Lower", list(|dim| dim.input.padding[0])),
        ("Padding Upper", list(|dim| dim.input.padding[1])),
        ("Group size", params.groups.to_string()),
        (
            "Input",
            format!("{}x{}", params.in_channels, list(|dim| dim.input_size)),
        ),
        ("Output", params.out_channels.to_string()),
    ];
    lines.iter().fold(
        "Convolution parameters:\n".into(),
        |text, (label, value)| format!("{text} {label}: {value}\n"),
    )
}
