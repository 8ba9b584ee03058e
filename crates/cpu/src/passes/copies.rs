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
