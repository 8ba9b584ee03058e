//! What `--report-plan` prints.

use tremula::conv::{ConvDim, ConvParams};

use super::conv::Conv;
use crate::runner::Runner;

pub fn report(runner: &mut Runner, convs: &[Conv]) {
    let Some(mut plans) = runner.profile().map(|profile| profile.plans.clone()) else {
        return;
    };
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
