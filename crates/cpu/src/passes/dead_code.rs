//! Drops results that nothing reads.

use super::formulas::Builder;
use crate::ir::{Editor, Op, Step, View};

pub fn remove(editor: &mut Editor) {
    for at in (0..editor.len()).rev() {
        let step = editor.step(at);
        let is_read = |output: &View, counts: &dyn Fn(&usize) -> bool| {
            editor.buffer(output.buffer).host_reads
                || editor.readers(output.buffer).iter().any(counts)
        };
        let by_others = |output: &View| is_read(output, &|&reader| reader != at);
        // What a step keeps for its own next turn matters as soon as any of its results does.
        let is_needed = |output: &View| is_read(output, &|_| true);
        if step.is_pure() && !step.outputs.iter().any(by_others) {
            editor.remove(at);
        } else if let Op::Map(formula) = &step.op
            && !step.outputs.iter().all(is_needed)
        {
            let results = formula.outputs.iter().zip(&step.outputs);
            let (nodes, outputs): (Vec<_>, _) = results
                .filter(|(_, output)| is_needed(output))
                .map(|(&node, output)| (node, output.clone()))
                .unzip();
            let (formula, inputs) = Builder::pruned(formula, &nodes, &step.inputs);
            let pruned = Step {
                op: Op::Map(formula),
                inputs,
                outputs,
                ..step.clone()
            };
            editor.replace(at, pruned);
        }
    }
}
