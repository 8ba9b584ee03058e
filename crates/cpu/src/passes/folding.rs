//! Computes once, at load time, what depends on constants alone.

use tremula_types::{Scalar, Term};

use super::formulas::Builder;
use crate::ir::{BufferId, Editor, Op, Step, Storage, View};

/// A result may be this many elements larger than twice its operands. A fill or an outer product
/// is cheaper to fuse into its readers than to keep.
const FREE_GROWTH: usize = 4096;

/// Writes scalar constants into the formulas that read them, and has each view read once.
pub fn embed_scalars(editor: &mut Editor) {
    for at in 0..editor.len() {
        let step = editor.step(at);
        let Op::Map(formula) = &step.op else { continue };
        let mut builder = Builder::default();
        let results = builder.append(formula, &formula.outputs, |builder, index| {
            let input = &step.inputs[index];
            match &editor.buffer(input.buffer).storage {
                Storage::Constant(bytes) if input.distinct() == 1 && !input.ty.is_fp8() => {
                    let bytes = &bytes[input.offset * input.ty.size()..][..input.ty.size()];
                    let bits = Scalar::read(input.ty, bytes).to_bits(input.ty);
                    builder.formula.push(input.ty, Term::Constant(bits))
                }
                _ => builder.load(input),
            }
        });
        let (formula, inputs) = builder.finish(results);
        let (outputs, name) = (step.outputs.clone(), step.name.clone());
        editor.replace(
            at,
            Step {
                op: Op::Map(formula),
                inputs,
                outputs,
                name,
                alone: step.alone,
            },
        );
    }
}

pub fn fold_constants(editor: &mut Editor) {
    for at in 0..editor.len() {
        let Some(output) = editor.step(at).outputs.first() else {
            continue;
        };
        if editor.writers(output.buffer).last() != Some(&at) {
            continue;
        }
        let writers: Vec<_> = editor.writers(output.buffer).iter().copied().collect();
        let outputs: Vec<_> = editor
            .step(at)
            .outputs
            .iter()
            .map(|view| view.buffer)
            .collect();
        if can_fold(editor, &writers, &outputs) {
            writers.into_iter().for_each(|writer| editor.hoist(writer));
            outputs
                .into_iter()
                .for_each(|id| editor.buffer_mut(id).storage = Storage::Folded);
        }
    }
}

/// The steps are either one, or the writers of the pieces of one buffer.
fn can_fold(editor: &Editor, writers: &[usize], outputs: &[BufferId]) -> bool {
    let steps = || writers.iter().map(|&writer| editor.step(writer));
    let reads_constants = |step: &Step| {
        step.is_pure()
            && (writers.len() == 1 || step.outputs.len() == 1)
            && step
                .reads()
                .all(|view| editor.buffer(view.buffer).is_constant())
    };
    let is_value = |&id: &BufferId| {
        editor.producer(id).is_some()
            || editor.buffer(id).is_temporary() && editor.buffer(id).assembled
    };
    if !steps().all(reads_constants) || !outputs.iter().all(is_value) {
        return false;
    }
    let read = steps()
        .flat_map(|step| &step.inputs)
        .map(View::distinct)
        .fold(0, usize::saturating_add);
    outputs
        .iter()
        .all(|&id| editor.buffer(id).len.saturating_sub(FREE_GROWTH) / 2 <= read)
}
