//! The model through its public interface. Values on the CPU's kernels are tested in `tremula`.

mod chip;
mod memory;
mod options;
mod steps;
mod values;

use tremula_graph::conv::ConvParams;
use tremula_graph::options::{ConvOptions, Options};
use tremula_graph::{ElementType, Graph, Result, Sequence};
use tremula_ipu::{Chip, Model};

fn chip_of(tiles: usize) -> Chip {
    Chip {
        tiles_per_ipu: tiles,
        ..Chip::ipu2()
    }
}

fn compile(chip: &Chip, build: impl FnOnce(&Graph, &mut Sequence) -> Result<()>) -> Result<Model> {
    let (graph, mut program) = (Graph::new(chip.target()?), Sequence::new());
    build(&graph, &mut program)?;
    Model::compile(chip, graph.definition(), &[program])
}

/// One convolution of operands that were created for it, with options in JSON.
fn convolution(chip: &Chip, params: &ConvParams, options: &str) -> Result<Model> {
    let options = ConvOptions::from_json(options)?;
    compile(chip, |graph, program| {
        let input = graph.create_conv_input(params, &options, "input")?;
        let weights = graph.create_conv_weights(params, &options, "weights")?;
        graph
            .convolution(program, &input, &weights, params, &options)
            .map(drop)
    })
}

fn square_product(size: usize) -> ConvParams {
    ConvParams::matmul(
        ElementType::Float,
        ElementType::Float,
        [1, size, size, size],
    )
}

fn cycles(model: &Model) -> u64 {
    model.profile().programs[0].pass_cycles()
}

fn kinds(model: &Model) -> Vec<String> {
    model
        .profile()
        .steps()
        .map(|step| step.kind.clone())
        .collect()
}

/// The value of a field of a plan's report, where it first occurs.
fn field(model: &Model, plan: usize, name: &str) -> String {
    let text = &model.profile().plans[plan].text;
    let value = text.lines().find_map(|line| line.trim().strip_prefix(name));
    value.unwrap().trim().to_string()
}
