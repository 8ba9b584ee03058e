//! Merges a map into the convolution or matmul whose result it reads.

use super::formulas::{self, Builder};
use crate::ir::{Correspondence, Editor, Op, Step, View, factor_count, identity};

/// Fuses the maps whose other operands are there before the convolution. Done before maps are
/// merged with each other, it leaves each of two branches its own bias.
pub fn fuse_ready_maps(editor: &mut Editor) {
    fuse(editor, true);
}

/// Also delays a convolution until the other operands are there.
pub fn fuse_all_maps(editor: &mut Editor) {
    fuse(editor, false);
}

fn fuse(editor: &mut Editor, ready_only: bool) {
    for at in 0..editor.len() {
        let map = editor.step(at);
        if !matches!(map.op, Op::Map(_)) || map.outputs.len() != 1 || map.alone {
            continue;
        }
        let convolution = |(index, input): (usize, &View)| {
            let producer = editor.producer(input.buffer)?;
            let is_ready = |other: &View| editor.unchanged(other.buffer, producer, at);
            let qualifies = matches!(editor.step(producer).op, Op::Convolve(_))
                && editor.readers(input.buffer).len() == 1
                && editor.straight_through(producer, at)
                && editor.can_delay(producer, at)
                && (!ready_only || map.inputs.iter().all(is_ready));
            qualifies.then_some((producer, index))
        };
        if let Some((producer, index)) = map.inputs.iter().enumerate().filter_map(convolution).max()
            && let Some(fused) = with_epilogue(editor.step(producer), map, index)
        {
            editor.remove(producer);
            editor.replace(at, fused);
        }
    }
}

/// A convolution followed by a map whose input `index` is its result.
fn with_epilogue(step: &Step, map: &Step, index: usize) -> Option<Step> {
    let (Op::Convolve(convolution), Op::Map(formula)) = (&step.op, &map.op) else {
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
    if reads > 1 || overwritten || read.ty != result.ty || read.count() != result.count() {
        return None;
    }
    let views: Vec<_> = map.views().cloned().collect();
    let mut step = step.clone();
    let mut views = step.translate(step.inputs.len(), &Correspondence::new(read, &views)?)?;
    let output = views.pop()?;
    let (factors, earlier_operands) = step.inputs.split_at(factor_count(&step.inputs));

    // Until the end, the old result stands for the product.
    let earlier = convolution
        .epilogue
        .clone()
        .unwrap_or_else(|| identity(result.ty));
    let mut earlier_inputs = vec![View {
        ty: convolution.product,
        ..step.outputs[0].clone()
    }];
    earlier_inputs.extend_from_slice(earlier_operands);
    let mut builder = Builder::default();
    builder.load(&earlier_inputs[0]);
    let value = builder.apply(&earlier, &earlier_inputs)[0];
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
    let mut convolution = convolution.clone();
    convolution.epilogue = Some(formula);
    let inputs = [factors, &operands[1..]].concat();
    Some(Step {
        name: step.name.clone(),
        ..Step::new(Op::Convolve(convolution), inputs, vec![output])
    })
}
