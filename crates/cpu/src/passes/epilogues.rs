//! Merges a map into the convolution, matmul or reduction whose result it reads.

use super::formulas::{self, Builder};
use crate::ir::{Correspondence, Editor, Epilogue, Op, Step, View};

/// Fuses the maps whose other operands are there before the convolution. Done before maps are
/// merged with each other, it leaves each of two branches its own bias.
pub fn fuse_ready_maps(editor: &mut Editor) {
    fuse(editor, is_convolution, true);
}

/// Also delays a convolution until the other operands are there.
pub fn fuse_all_maps(editor: &mut Editor) {
    fuse(editor, is_convolution, false);
}

/// Fuses the scale of a mean, and the like.
pub fn fuse_after_reductions(editor: &mut Editor) {
    fuse(editor, |op| matches!(op, Op::Reduce(_)), false);
}

fn is_convolution(op: &Op) -> bool {
    matches!(op, Op::Convolve(_))
}

fn fuse(editor: &mut Editor, accepts: fn(&Op) -> bool, ready_only: bool) {
    for at in 0..editor.len() {
        let map = editor.step(at);
        if !matches!(map.op, Op::Map(_)) || map.outputs.len() != 1 || map.alone {
            continue;
        }
        let candidate = |(index, input): (usize, &View)| {
            let producer = editor.producer(input.buffer)?;
            let is_ready = |other: &View| editor.unchanged(other.buffer, producer, at);
            let qualifies = accepts(&editor.step(producer).op)
                && editor.readers(input.buffer).len() == 1
                && editor.straight_through(producer, at)
                && editor.can_delay(producer, at)
                && (!ready_only || map.inputs.iter().all(is_ready));
            qualifies.then_some((producer, index))
        };
        if let Some((producer, index)) = map.inputs.iter().enumerate().filter_map(candidate).max()
            && let Some(fused) = with_epilogue(editor.step(producer), map, index)
        {
            editor.remove(producer);
            editor.replace(at, fused);
        }
    }
}

/// A step followed by a map whose input `index` is its result.
fn with_epilogue(step: &Step, map: &Step, index: usize) -> Option<Step> {
    let Op::Map(formula) = &map.op else {
        return None;
    };
    let (result, read, output) = (&step.outputs[0], &map.inputs[index], &map.outputs[0]);
    let reads = map
        .inputs
        .iter()
        .filter(|input| input.buffer == result.buffer)
        .count();
    let overwritten = step
        .inputs
        .iter()
        .chain(&map.inputs)
        .any(|input| input.may_overlap(output));
    if reads > 1 || overwritten || read.ty != result.ty || read.count() != result.distinct() {
        return None;
    }
    let views: Vec<_> = map.views().cloned().collect();
    let mut step = step.clone();
    let mut views = step.translate(step.inputs.len(), &Correspondence::new(read, &views)?)?;
    let output = views.pop()?;
    let epilogue = step.op.epilogue_mut()?;
    let (own_inputs, earlier_operands) = epilogue.split(&step.inputs);

    // Until the end, the old result stands for what the step itself computes.

    let mut earlier_inputs = vec![View {
        ty: epilogue.source_type(),
        ..step.outputs[0].clone()
    }];
    earlier_inputs.extend_from_slice(earlier_operands);
    let mut builder = Builder::default();
    builder.load(&earlier_inputs[0]);
    let value = builder.apply(&epilogue.0, &earlier_inputs)[0];
    let results = builder.append(formula, &formula.outputs, |builder, input| {
        match input == index {
            true => value,
            false => builder.load(&views[input]),
        }
    });
    let (formula, operands) = builder.finish(results);
    if !formulas::is_modest(&formula, &operands) {
        return None;
    }
    *epilogue = Epilogue(formula);
    let inputs = [own_inputs, &operands[1..]].concat();
    Some(Step {
        inputs,
        outputs: vec![output],
        ..step
    })
}
