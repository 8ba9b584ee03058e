//! Chooses the order of each temporary's axes in memory.
//!
//! A convolution writes its channels last, and a loop or a gather writes in the order that it reads.
//! So a network reorders its data only inside its first and last kernels.

use crate::ir::{BufferId, Editor, Op, Shape, Step, View};

/// Fewer channels than this do not fill a vector, and are better left in planes.
const MIN_CHANNELS: usize = 8;

pub fn choose(editor: &mut Editor) {
    for at in 0..editor.len() {
        if editor.step(at).is_rigid() {
            continue;
        }
        for index in 0..editor.step(at).outputs.len() {
            let id = editor.step(at).outputs[index].buffer;
            if editor.buffer(id).is_temporary()
                && deciding_step(editor, id) == Some(at)
                && let Some((from, to)) = better_layout(editor, id)
            {
                editor.relocate(&editor.users(id), &from, &to);
            }
        }
    }
}

/// A loop's wish depends on the layout of its input, so it is asked late. A convolution's does not,
/// and is granted before any step reads the buffer and takes after it.
fn deciding_step(editor: &Editor, id: BufferId) -> Option<usize> {
    let writers = editor.writers(id);
    match writers
        .last()
        .is_some_and(|&at| matches!(editor.step(at).op, Op::Convolve(_)))
    {
        true => writers.first().copied(),
        false => writers.last().copied(),
    }
}

/// Of several writers, the convolution or else the loop of the largest piece decides.
fn better_layout(editor: &Editor, id: BufferId) -> Option<(View, View)> {
    let wishes = editor.writers(id).iter().filter_map(|&writer| {
        let step = editor.step(writer);
        let output = step.outputs.iter().find(|output| output.buffer == id)?;
        Some((
            matches!(step.op, Op::Convolve(_)),
            output,
            preferred_order(step, output)?,
        ))
    });
    let (_, output, order) =
        wishes.max_by_key(|(convolves, output, _)| (*convolves, output.distinct()))?;
    (order != output.memory_order()).then(|| reordering(output, editor.buffer(id).len, &order))?
}

/// The axes of an output in the order that the step would like, innermost first.
fn preferred_order(step: &Step, output: &View) -> Option<Shape> {
    let mut order = match &step.op {
        Op::Convolve(convolution) if !convolution.windows.is_empty() => {
            let (batch, groups, channels) = (0, 1, 2);
            if output.shape[groups] * output.shape[channels] < MIN_CHANNELS {
                return None;
            }
            let field = (3..output.shape.len()).rev();
            [channels, groups]
                .into_iter()
                .chain(field)
                .chain([batch])
                .collect()
        }
        Op::Gather => table_order(&step.inputs[0], &step.inputs[1..]),
        _ if step.is_loop() => step
            .inputs
            .iter()
            .rev()
            .max_by_key(|input| input.distinct())?
            .memory_order(),
        _ => return None,
    };
    order.retain(|axis| output.strides[*axis] != 0);
    // An axis that repeats the input, as in upsampling, stays just inside the axis that it is now.
    let mut place = order.len();
    for axis in output.memory_order().into_iter().rev() {
        match order.iter().position(|&it| it == axis) {
            Some(found) => place = found,
            None => order.insert(place, axis),
        }
    }
    (order.len() == output.memory_order().len()).then_some(order)
}

/// The axes of a gather by how far they move through its table, so that it copies long slices.
fn table_order(table: &View, indices: &[View]) -> Shape {
    let (indexed, own) = table.strides.split_at(indices.len());
    let mut order: Shape = (0..own.len()).collect();
    order.reverse();
    order.sort_by_key(|&axis| {
        let driven = indices
            .iter()
            .zip(indexed)
            .filter(|(index, _)| index.strides[axis] != 0);
        driven
            .map(|(_, stride)| stride)
            .chain([&own[axis]])
            .map(|it| it.unsigned_abs())
            .max()
    });
    order
}

/// The whole buffer, cut into the axes of one of its views: as it lies now, and in a new order.
fn reordering(view: &View, len: usize, order: &[usize]) -> Option<(View, View)> {
    let mut from = View::scalar(
        view.buffer,
        view.ty,
        0,
        &Shape::from_elem(1, view.shape.len()),
    );
    let mut outer = len;
    for &axis in view.memory_order().iter().rev() {
        let stride = view.strides[axis].unsigned_abs();
        if !outer.is_multiple_of(stride) {
            return None;
        }
        (from.shape[axis], from.strides[axis]) = (outer / stride, stride as isize);
        outer = stride;
    }
    let mut to = from.clone();
    to.pack(order.iter().copied());
    (outer == 1).then_some((from, to))
}
