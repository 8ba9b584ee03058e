//! Drops results that nothing reads.

use super::formulas::Builder;
use crate::ir::{Editor, Op, Step, View};

pub fn remove(editor: &mut Editor) {
    for at in (0..editor.len()).rev() {
        let step = editor.step(at);
        let is_needed = |output: &View| {
            let buffer = editor.buffer(output.buffer);
            let readers = editor.readers(output.buffer);
            buffer.host_reads || readers.iter().any(|&reader| reader != at)
        };
        if !step.is_pure() || step.outputs.iter().all(is_needed) {
            continue;
        }
        if !step.outputs.iter().any(is_needed) {
            editor.remove(at);
        } else if let Op::Map(formula) = &step.op {
            let results = formula.outputs.iter().zip(&step.outputs);
            let (nodes, outputs): (Vec<_>, _) = results
                .filter(|(_, output)| is_needed(output))
                .map(|(&node, output)| (node, output.clone()))
                .unzip();
            let (formula, inputs) = Builder::pruned(formula, &nodes, &step.inputs);
            editor.replace(
                at,
                Step {
                    op: Op::Map(formula),
                    inputs,
                    outputs,
                    ..step.clone()
                },
            );
        }
    }
}
