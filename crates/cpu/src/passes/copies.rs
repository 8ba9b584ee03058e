//! Removes copies, by moving either their readers or their writers.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::ir::{Editor, Op, Step, View};

/// The most steps that are searched for a use of a copy's destination.
const MAX_SEARCH: usize = 64;

/// Lets the readers of a copied temporary read the copy's source.
pub fn read_from_sources(editor: &mut Editor) {
    for at in 0..editor.len() {
        let step = editor.step(at);
        if step.op != Op::Copy || editor.producer(step.outputs[0].buffer) != Some(at) {
            continue;
        }
        let (source, copy) = (step.inputs[0].clone(), step.outputs[0].clone());
        let readers: Vec<_> = editor.readers(copy.buffer).iter().copied().collect();
        if readers.iter().all(|&reader| editor.can_delay(at, reader))
            && editor.relocate(&readers, &copy, &source)
        {
            editor.remove(at);
        }
    }
}

/// Moves a temporary that is copied whole into the copy's destination, so that its producers write
/// straight into a concatenation or a result.
pub fn write_to_destinations(editor: &mut Editor) {
    for at in (0..editor.len()).rev() {
        let step = editor.step(at);
        if step.op != Op::Copy {
            continue;
        }
        let (source, destination) = (step.inputs[0].clone(), step.outputs[0].clone());
        if source.coincides(&destination) {
            editor.remove(at);
            continue;
        }
        let buffer = editor.buffer(source.buffer);
        if !buffer.is_temporary()
            || source.count() != buffer.len
            || source.buffer == destination.buffer
        {
            continue;
        }
        let written_once = buffer.assembled || editor.writers(source.buffer).len() == 1;
        let users = editor.users(source.buffer);
        if can_share(editor, at, users[0], users[users.len() - 1])
            && editor.relocate(&users, &source, &destination)
        {
            editor.remove(at);
            editor.buffer_mut(destination.buffer).assembled &= written_once;
        }
    }
}

/// Makes one copy of successive ones whose pieces are neighbours on both sides. A concatenation
/// that is part of a later, longer one then becomes a slice of that.
pub fn join_neighbours(editor: &mut Editor) {
    let mut previous = None;
    for at in 0..editor.len() {
        if editor.step(at).op == Op::Nothing {
            continue;
        }
        if let Some(earlier) = previous.replace(at)
            && let Some(joined) = joined(editor.step(earlier), editor.step(at))
        {
            editor.remove(earlier);
            editor.replace(at, joined);
        }
    }
}

fn joined(first: &Step, second: &Step) -> Option<Step> {
    if first.op != Op::Copy
        || second.op != Op::Copy
        || first.inputs[0].buffer == first.outputs[0].buffer
    {
        return None;
    }
    let continues_along = |&axis: &usize| {
        first.views().zip(second.views()).all(|(first, second)| {
            let mut next = first.clone();
            next.offset = first
                .offset
                .wrapping_add_signed(first.shape[axis] as isize * first.strides[axis]);
            second.shape.get(axis).is_some_and(|&size| {
                next.shape[axis] = size;
                next == *second
            })
        })
    };
    let axis = first.outputs[0]
        .memory_order()
        .into_iter()
        .find(continues_along)?;
    let mut step = first.clone();
    step.views_mut()
        .for_each(|view| view.shape[axis] += second.outputs[0].shape[axis]);
    Some(step)
}

/// Whether the destination of the copy at `at` can hold its source from step `first` to `last`.
fn can_share(editor: &Editor, at: usize, first: usize, last: usize) -> bool {
    let (source, destination) = (&editor.step(at).inputs[0], &editor.step(at).outputs[0]);
    if !editor.straight_through(first, last) || editor.writers(source.buffer).last() > Some(&at) {
        return false;
    }
    let untouched = |users: &BTreeSet<usize>, span: Range<usize>, views: fn(&Step) -> &[View]| {
        let mut users = users.range(span.start..span.end.max(span.start));
        let is_apart = |&user: &usize| {
            let step = editor.step(user);
            !step.is_rigid() && !views(step).iter().any(|view| view.may_overlap(destination))
        };
        users.by_ref().take(MAX_SEARCH).all(is_apart) && users.next().is_none()
    };
    let (readers, writers) = (
        editor.readers(destination.buffer),
        editor.writers(destination.buffer),
    );
    // A map may overwrite what it reads, at no cost.
    let first_read = first + usize::from(matches!(editor.step(first).op, Op::Map(_)));
    editor.buffer(destination.buffer).assembled
        || untouched(readers, first_read..at, |step| &step.inputs)
            && untouched(writers, first..at, |step| &step.outputs)
            && untouched(writers, at + 1..last + 1, |step| &step.outputs)
}
