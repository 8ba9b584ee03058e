//! The graph that runs the convolutions.

use anyhow::Result;
use tremula::conv::{ConvTask, Direction};
use tremula::options::{ConvOptions, MultiConvOptions, Pass, PlanConstraints};
use tremula::{Graph, Sequence, Tensor};

use super::conv::Conv;

/// The operands that the host writes, and the results.
type Built = (Vec<[Tensor; 2]>, Vec<Tensor>);

pub fn build(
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
pub fn build_with_transposed_weights(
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
