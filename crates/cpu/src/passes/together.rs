//! Puts the convolutions of a multi-convolution into one step.

use crate::ir::{Module, Op, Problem, Step};

/// Steps are compared in pairs, so a larger call becomes several regions.
const MAX_MEMBERS: usize = 64;

pub fn group(module: &mut Module) {
    let mut members: Vec<Step> = Vec::new();
    for step in std::mem::take(&mut module.steps) {
        let joins = |member: &Step| call(member) == call(&step) && are_independent(member, &step);
        if members.len() == MAX_MEMBERS || !members.iter().all(joins) {
            module.steps.push(merged(std::mem::take(&mut members)));
        }
        match call(&step) {
            Some(_) => members.push(step),
            None => module.steps.push(step),
        }
    }
}

fn call(step: &Step) -> Option<usize> {
    match &step.op {
        Op::Convolve(convolution) => convolution.call,
        _ => None,
    }
}

fn are_independent(a: &Step, b: &Step) -> bool {
    let writes_into = |a: &Step, b: &Step| b.views().any(|view| view.may_overlap(&a.outputs[0]));
    !writes_into(a, b) && !writes_into(b, a)
}

fn merged(mut members: Vec<Step>) -> Step {
    if members.len() == 1 {
        return members.remove(0);
    }
    Step {
        op: Op::Together(members.iter().map(Problem::of).collect()),
        inputs: members
            .iter()
            .flat_map(|member| member.inputs.clone())
            .collect(),
        outputs: members
            .iter()
            .flat_map(|member| member.outputs.clone())
            .collect(),
        name: members[0].name.clone(),
        alone: false,
    }
}
