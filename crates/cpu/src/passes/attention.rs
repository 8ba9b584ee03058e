//! Makes one row chain of a product, the row-wise loops that follow it and a second product, so
//! that attention's scores never leave the cache.
//!
//! It knows nothing of softmax: any scale, mask or cap will do, as long as each row keeps to itself.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use tremula_kernel::{Machine, TILE_ROWS};
use tremula_types::ElementType;

use super::rows::{EVEN_SHARES, MAX_STAGES, index_in};
use crate::ir::{BufferId, Editor, Op, Place, Problem, RowChain, Shape, Stage, Step, View};
use crate::memory::Extent;
use crate::plan::MAX_STAGE_OPERANDS;

/// With fewer rows in a block, the products would wait for their right factors.
const LEAST_BLOCK: usize = 4 * TILE_ROWS;
/// With fewer scores in a head, the calls for its stages would cost more than the cache saves.
const LEAST_SCORES: usize = 1024;
/// Each thread packs a head's right factors for itself, so this many elements bound its scratch.
const MOST_PACKED: usize = 1 << 21;

pub fn fuse(editor: &mut Editor, machine: &Machine) {
    for first in 0..editor.len() {
        if let Some(members) = members(editor, first)
            && let Some(steps) = with_common_axes(editor, &members)
            && let Some(chain) = chain(editor, steps, machine)
        {
            members.iter().for_each(|&at| _ = editor.remove(at));
            editor.replace(members[members.len() - 1], chain);
        }
    }
}

/// Whether it is a matmul whose right factor is not better packed once for all runs.
fn is_product(editor: &Editor, step: &Step) -> bool {
    matches!(&step.op, Op::Convolve(product) if product.windows.is_empty()) && {
        let right = editor.buffer(step.inputs[1].buffer);
        let is_plain = |view: &View| view.ty != ElementType::Quarter && view.count() > 0;
        !right.is_constant() && !right.holds_weights && step.inputs.iter().all(is_plain)
    }
}

/// The product at `first` and all that depend on it up to a second one, if they can wait for that.
fn members(editor: &Editor, first: usize) -> Option<Vec<usize>> {
    if !is_product(editor, editor.step(first)) {
        return None;
    }
    let (mut members, mut waiting) = (Vec::new(), BTreeSet::from([first]));
    let last = loop {
        let at = waiting.pop_first()?;
        let step = editor.step(at);
        members.push(at);
        if step.alone || step.views().count() > MAX_STAGE_OPERANDS || members.len() > MAX_STAGES {
            return None;
        }
        if at != first && !step.is_loop() {
            break at;
        }
        for output in &step.outputs {
            editor.producer(output.buffer).filter(|&only| only == at)?;
            waiting.extend(editor.readers(output.buffer));
        }
    };
    let result = editor.step(last).outputs.first()?;
    let can_wait = |&at: &usize| {
        let inputs = &editor.step(at).inputs;
        editor.can_delay(at, last) && !inputs.iter().any(|input| input.may_overlap(result))
    };
    let qualifies = waiting.is_empty()
        && is_product(editor, editor.step(last))
        && members.len() > 2
        && editor.straight_through(first, last)
        && members[..members.len() - 1].iter().all(can_wait)
        && !editor
            .step(last)
            .inputs
            .iter()
            .any(|input| input.may_overlap(result));
    qualifies.then_some(members)
}

/// The steps, with the same batch axes first in each view. The rows follow them, except in the
/// right factors.
fn with_common_axes(editor: &Editor, members: &[usize]) -> Option<Vec<Step>> {
    let scores = &editor.step(members[0]).outputs[0].shape;
    let rows = scores[scores.len() - 2];
    let all_rows: usize = scores[..scores.len() - 1].iter().product();

    // The numbers of rows at which some step starts a new axis.
    let (mut cuts, mut leading) = (BTreeSet::new(), Vec::new());
    for step in members.iter().map(|&at| editor.step(at)) {
        let shape = &step.outputs[0].shape;
        let count = match step.is_loop() {
            true => {
                (1..=shape.len()).find(|&n| shape[..n].iter().product::<usize>() == all_rows)?
            }
            false => shape.len() - 1,
        };
        if shape[count - 1] != rows || shape[..count].iter().product::<usize>() != all_rows {
            return None;
        }
        cuts.extend((0..count).map(|axis| shape[axis..count].iter().product::<usize>()));
        leading.push(count - 1);
    }
    let cuts = Vec::from_iter(cuts);
    if cuts.windows(2).any(|pair| !pair[1].is_multiple_of(pair[0])) {
        return None;
    }
    let recut = |(&at, batch): (&usize, usize)| {
        let mut step = editor.step(at).clone();
        for view in step.views_mut() {
            let (mut axes, mut inner) = (Vec::new(), rows);
            for axis in (0..batch).rev() {
                let outer = inner * view.shape[axis];
                let parts = cuts
                    .windows(2)
                    .filter(|pair| inner <= pair[0] && pair[1] <= outer);
                axes.extend(parts.map(|pair| {
                    (
                        pair[1] / pair[0],
                        view.strides[axis] * (pair[0] / inner) as isize,
                    )
                }));
                inner = outer;
            }
            axes.reverse();
            axes.extend(view.axes().skip(batch));
            (view.shape, view.strides) = axes.into_iter().unzip();
        }
        step
    };
    Some(members.iter().zip(leading).map(recut).collect())
}

/// A value that lives only within the chain.
struct Local {
    /// Elements in a row, and from one to the next in the scratch.
    len: usize,
    stride: usize,

    offset: usize,
}

impl Local {
    /// Whether a view of it reaches, for each of the `leading` positions, only that one's own row.
    fn keeps_to_rows(&self, view: &View, leading: &[usize]) -> bool {
        let mut row = view.clone();
        row.shape[..leading.len()].fill(1);
        let dense = View::dense(view.buffer, view.ty, leading).strides;
        let mut strides = dense.iter().zip(&view.strides);
        strides.all(|(dense, &stride)| dense * self.len as isize == stride)
            && row.extent().end <= self.len
    }
}

/// Gives each value between the products a place in the scratch, and returns the size of that.
fn locals(
    editor: &Editor,
    steps: &[Step],
    all_rows: usize,
    block: usize,
) -> (FxHashMap<BufferId, Local>, usize) {
    let (mut locals, mut scratch) = (FxHashMap::default(), Extent::default());
    // The offset, bytes and last use of each place. One that is used again is still in the cache.
    let mut places: Vec<(usize, usize, usize)> = Vec::new();
    for (stage, step) in steps[..steps.len() - 1].iter().enumerate() {
        for output in &step.outputs {
            let reads = |step: &Step| step.inputs.iter().any(|view| view.buffer == output.buffer);
            let last_use = steps.iter().rposition(reads).unwrap_or(stage);
            let len = editor.buffer(output.buffer).len / all_rows;
            let stride = if len > 1 {
                len.next_multiple_of(64 / output.ty.size())
            } else {
                len
            };
            let bytes = block * stride * output.ty.size();
            let free = places
                .iter()
                .position(|place| place.1 == bytes && place.2 < stage);
            let offset = free.map_or_else(|| scratch.add(bytes), |free| places.swap_remove(free).0);
            places.push((offset, bytes, last_use));
            locals.insert(
                output.buffer,
                Local {
                    len,
                    stride,
                    offset,
                },
            );
        }
    }
    (locals, scratch.0)
}

fn chain(editor: &Editor, mut steps: Vec<Step>, machine: &Machine) -> Option<Step> {
    let (first, last) = (&steps[0], &steps[steps.len() - 1]);
    let (&keys, leading) = first.outputs[0].shape.split_last()?;
    let (leading, batch) = (Shape::from(leading), leading.len() - 1);
    let (rows, heads) = (leading[batch], leading[..batch].iter().product::<usize>());
    let blocks = rows.div_ceil((machine.l1 / (keys * size_of::<f32>())).max(LEAST_BLOCK));
    let block = rows.div_ceil(blocks);
    let packed = [first, last].map(|step| step.inputs[1].count() / heads);
    let (locals, scratch_bytes) = locals(editor, &steps, heads * rows, block);
    let keeps_to_rows = |view: &View| {
        locals
            .get(&view.buffer)
            .is_none_or(|it| it.keeps_to_rows(view, &leading))
    };
    if rows < TILE_ROWS
        || rows * keys < LEAST_SCORES
        || heads * blocks < EVEN_SHARES
        || packed[0] + packed[1] > MOST_PACKED
        || locals.contains_key(&last.inputs[1].buffer)
        || !steps.iter().flat_map(Step::views).all(keeps_to_rows)
    {
        return None;
    }

    let (name, outputs, mut inputs) = (first.name.clone(), last.outputs.clone(), Vec::new());
    let stage = |step: &mut Step| {
        let place = |view: &mut View| match locals.get(&view.buffer) {
            Some(local) => {
                view.strides[batch] = local.stride as isize;
                Place::Scratch(local.offset + view.offset * view.ty.size())
            }
            None if *view == outputs[0] => Place::Output(0),
            None => Place::Input(index_in(&mut inputs, view)),
        };
        let places = step.views_mut().map(place).collect();
        Stage {
            problem: Problem::of(step),
            places,
        }
    };
    let stages = steps.iter_mut().map(stage).collect();
    let op = Op::Rows(Box::new(RowChain {
        stages,
        batch,
        block,
        scratch_bytes,
    }));
    Some(Step {
        name,
        ..Step::new(op, inputs, outputs)
    })
}
