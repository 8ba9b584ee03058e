//! Copies aside the inputs that a step would overwrite before it has read them.

use crate::ir::{Module, Op, Step, View};

pub fn separate(module: &mut Module) {
    for mut step in std::mem::take(&mut module.steps) {
        // A compute set's conflicts have been refused, and the device's random state is its own.
        if !step.is_rigid() {
            for index in 0..step.inputs.len() {
                if is_overwritten(&step, &step.inputs[index]) {
                    step.inputs[index] = copy_aside(module, &step, index);
                }
            }
        }
        module.steps.push(step);
    }
}

fn is_overwritten(step: &Step, input: &View) -> bool {
    let in_place = |output: &View| matches!(step.op, Op::Map(_)) && output.coincides(input);
    step.outputs
        .iter()
        .any(|output| output.may_overlap(input) && !in_place(output))
}

fn copy_aside(module: &mut Module, step: &Step, index: usize) -> View {
    let input = &step.inputs[index];
    let source = input.without_broadcasts();
    let mut copy = module.add_temporary(source.ty, &source.shape);
    copy.pack(source.memory_order());
    let replacement = View {
        shape: input.shape.clone(),
        ..copy.clone()
    };
    module.steps.push(Step {
        name: step.name.clone(),
        ..Step::new(Op::Copy, vec![source], vec![copy])
    });
    replacement
}
