//! Merges maps into the maps and reductions that read them.
//!
//! Both passes go from the last step to the first. The readers of a map have then been merged with
//! each other already, so a value that is used twice within one expression is still computed once.

use tremula_types::Formula;

use super::formulas::{self, Builder};
use crate::ir::{Correspondence, Editor, Op, Reduction, Step, View, identity};

/// A map that costs no more than this is computed again by each of a few readers, not stored.
const CHEAP: usize = 2;
const FEW_READERS: usize = 3;

/// Merges each map into the one map that reads it.
pub fn merge_chains(editor: &mut Editor) {
    for at in (0..editor.len()).rev() {
        if let Some(readers) = readers_of_value(editor, at)
            && let [reader] = readers[..]
            && matches!(editor.step(reader).op, Op::Map(_))
        {
            dissolve(editor, at, &readers);
        }
    }
}

/// Merges what the epilogues left: maps into reductions, cheap maps into several readers, and a
/// map whose result is still needed into a loop with one more output. It comes before reductions
/// get epilogues.
pub fn merge_into_readers(editor: &mut Editor) {
    for at in (0..editor.len()).rev() {
        let readers = readers_of_value(editor, at);
        let worthwhile = |readers: &Vec<usize>| readers.len() == 1 || is_cheap(editor.step(at));
        if !readers
            .filter(worthwhile)
            .is_some_and(|readers| dissolve(editor, at, &readers))
        {
            join_first_reader(editor, at);
        }
    }
}

fn is_cheap(map: &Step) -> bool {
    let full_sized = map.inputs.iter().filter(|input| !input.repeats()).count();
    full_sized <= 1 && matches!(&map.op, Op::Map(formula) if formulas::cost(formula) <= CHEAP)
}

/// The readers of the one result of the map at `at`, if they are few and only they need it.
fn readers_of_value(editor: &Editor, at: usize) -> Option<Vec<usize>> {
    let step = editor.step(at);
    let (Op::Map(_), [output], false) = (&step.op, &step.outputs[..], step.alone) else {
        return None;
    };
    let readers = editor.readers(output.buffer);
    let is_value = editor.producer(output.buffer) == Some(at) && readers.len() <= FEW_READERS;
    is_value.then(|| readers.iter().copied().collect())
}

/// Replaces the map at `at` with a copy in each reader, if all can take one.
fn dissolve(editor: &mut Editor, at: usize, readers: &[usize]) -> bool {
    let inlined = |&reader: &usize| inline(editor, at, reader, false);
    let Some(steps) = readers.iter().map(inlined).collect::<Option<Vec<_>>>() else {
        return false;
    };
    editor.remove(at);
    for (&reader, step) in readers.iter().zip(steps) {
        editor.replace(reader, step);
    }
    true
}

/// Moves the map at `at` into the first map that reads it, which then stores its result too.
fn join_first_reader(editor: &mut Editor, at: usize) -> Option<()> {
    let step = editor.step(at);
    let (Op::Map(_), [output], false) = (&step.op, &step.outputs[..], step.alone) else {
        return None;
    };
    let &reader = editor.readers(output.buffer).range(at + 1..).next()?;
    let rewritten = editor
        .writers(output.buffer)
        .range(at + 1..=reader)
        .next()
        .is_some();
    let also_written = |input: &View| {
        editor
            .step(reader)
            .outputs
            .iter()
            .any(|o| o.may_overlap(input))
    };
    if rewritten
        || !matches!(editor.step(reader).op, Op::Map(_))
        || step.inputs.iter().any(also_written)
    {
        return None;
    }
    let joined = inline(editor, at, reader, true)?;
    editor.remove(at);
    editor.replace(reader, joined);
    Some(())
}

/// The step at `reader`, computing the result of the map at `at` for itself.
fn inline(editor: &Editor, at: usize, reader: usize, keep_result: bool) -> Option<Step> {
    let (map, consumer) = (editor.step(at), editor.step(reader));
    let (Op::Map(produce), [result]) = (&map.op, &map.outputs[..]) else {
        return None;
    };
    if consumer.alone || !consumer.is_loop() {
        return None;
    }
    // Each attempt on a huge reader would copy it, and then fail.
    let copy = identity(result.ty);
    let consume: &Formula = match &consumer.op {
        Op::Map(formula) => formula,
        Op::Reduce(reduction) => &reduction.producer,
        _ => &copy,
    };
    if !formulas::is_modest(consume, &consumer.inputs) {
        return None;
    }
    if !editor.straight_through(at, reader) || !editor.can_delay(at, reader) {
        return None;
    }
    let is_result = |index: &usize| consumer.inputs[*index].buffer == result.buffer;
    let reads: Vec<_> = (0..consumer.inputs.len()).filter(is_result).collect();
    let computed = reads.len().saturating_mul(consumer.outputs[0].count());
    let is_free = formulas::cost(produce) == 0;
    let fits = match keep_result {
        true => {
            matches!(reads[..], [read] if !consumer.inputs[read].repeats())
                && computed == result.count()
        }
        // Slices of the result may be many, as long as nothing is computed twice.
        false => {
            is_free
                || computed <= result.count()
                    && !reads.iter().any(|&i| consumer.inputs[i].repeats())
        }
    };
    if !fits
        || reads
            .iter()
            .any(|&index| consumer.inputs[index].ty != result.ty)
    {
        return None;
    }

    // The operands ride along as inputs, so that a later cut of the loop reaches them too.
    let places = Correspondence::new(result, &map.inputs)?;
    let mut step = consumer.clone();
    for &index in &reads {
        let operands = step.translate(index, &places)?;
        step.inputs.extend(operands);
    }
    let (inputs, operands) = step.inputs.split_at(consumer.inputs.len());

    let mut builder = Builder::default();
    let mut produced = vec![None; reads.len()];
    let mut results = builder.append(consume, &consume.outputs, |builder, index| {
        let Ok(read) = reads.binary_search(&index) else {
            return builder.load(&inputs[index]);
        };
        let operands = &operands[read * map.inputs.len()..];
        *produced[read].get_or_insert_with(|| builder.apply(produce, operands)[0])
    });
    if keep_result {
        results.push(produced[0]?);
        step.outputs.push(inputs[reads[0]].clone());
    }
    let (formula, inputs) = builder.finish(results);
    // A reduction needs an input to loop over.
    if !formulas::is_modest(&formula, &inputs)
        || inputs.is_empty() && matches!(step.op, Op::Reduce(..))
    {
        return None;
    }
    let op = match &consumer.op {
        Op::Reduce(reduction) => Op::Reduce(Box::new(Reduction {
            producer: formula,
            ..*reduction.clone()
        })),
        _ => Op::Map(formula),
    };
    Some(Step {
        op,
        inputs,
        name: step.name.or_else(|| map.name.clone()),
        ..step
    })
}
