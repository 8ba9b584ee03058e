//! Rewrites steps in place, keeping track of who reads and writes each buffer.

use std::collections::BTreeSet;
use std::ops::Bound::Excluded;

use super::{Buffer, BufferId, Correspondence, Module, Op, Step, Storage, View};

/// The positions of the steps that touch a buffer.
#[derive(Default)]
struct Uses {
    readers: BTreeSet<usize>,
    writers: BTreeSet<usize>,
}

/// A module under optimisation. Steps keep their positions: a removed one becomes [`Op::Nothing`].
pub struct Editor<'a> {
    module: &'a mut Module,
    uses: Vec<Uses>,
    /// Steps with the same number run straight through, with no control flow between them.
    stretches: Vec<usize>,
}

impl<'a> Editor<'a> {
    pub fn new(module: &'a mut Module) -> Self {
        let mut stretch = 0;
        let number = |step: &Step| {
            stretch += usize::from(matches!(step.op, Op::Flow(_)));
            stretch
        };
        let stretches = module.steps.iter().map(number).collect();
        let uses = module.buffers.iter().map(|_| Uses::default()).collect();
        let mut editor = Self {
            module,
            uses,
            stretches,
        };
        (0..editor.len()).for_each(|at| editor.note(at, BTreeSet::insert));
        editor
    }

    fn note(&mut self, at: usize, change: impl Fn(&mut BTreeSet<usize>, usize) -> bool) {
        let step = &self.module.steps[at];
        for view in step.reads() {
            change(&mut self.uses[view.buffer.0].readers, at);
        }
        for view in &step.outputs {
            change(&mut self.uses[view.buffer.0].writers, at);
        }
    }

    pub fn len(&self) -> usize {
        self.module.steps.len()
    }

    pub fn step(&self, at: usize) -> &Step {
        &self.module.steps[at]
    }

    pub fn buffer(&self, id: BufferId) -> &Buffer {
        &self.module.buffers[id.0]
    }

    pub fn buffer_mut(&mut self, id: BufferId) -> &mut Buffer {
        &mut self.module.buffers[id.0]
    }

    pub fn readers(&self, id: BufferId) -> &BTreeSet<usize> {
        &self.uses[id.0].readers
    }

    pub fn writers(&self, id: BufferId) -> &BTreeSet<usize> {
        &self.uses[id.0].writers
    }

    /// Puts a step in the place of another, which it returns.
    pub fn replace(&mut self, at: usize, step: Step) -> Step {
        self.note(at, |set, at| set.remove(&at));
        let old = std::mem::replace(&mut self.module.steps[at], step);
        self.note(at, BTreeSet::insert);
        old
    }

    pub fn remove(&mut self, at: usize) -> Step {
        self.replace(at, Step::default())
    }

    /// Moves a step to those that run once, when the program is loaded.
    pub fn hoist(&mut self, at: usize) {
        let step = self.remove(at);
        self.module.setup.push(step);
    }

    pub fn straight_through(&self, first: usize, last: usize) -> bool {
        self.stretches[first] == self.stretches[last]
    }

    /// The step that alone writes a temporary. Every reader comes after it.
    pub fn producer(&self, id: BufferId) -> Option<usize> {
        let writers = self.writers(id);
        let is_value = matches!(self.buffer(id).storage, Storage::Temporary) && writers.len() == 1;
        writers.first().copied().filter(|_| is_value)
    }

    /// Whether a buffer holds the same values when step `later` starts as when `earlier` ends.
    pub fn unchanged(&self, id: BufferId, earlier: usize, later: usize) -> bool {
        let writers = self.writers(id);
        let between = || {
            writers
                .range((Excluded(earlier), Excluded(later)))
                .next()
                .is_some()
        };
        writers.is_empty() || self.straight_through(earlier, later) && !between()
    }

    /// Whether the step at `at`, whose outputs are apart from its inputs, would read the same
    /// values at `later`.
    pub fn can_delay(&self, at: usize, later: usize) -> bool {
        self.step(at)
            .inputs
            .iter()
            .all(|input| self.unchanged(input.buffer, at, later))
    }

    /// Moves the elements of `from` to their places in `to`, in all the steps at `positions` or,
    /// if one of them cannot follow, in none.
    pub fn relocate(&mut self, positions: &[usize], from: &View, to: &View) -> bool {
        let Some(places) = Correspondence::new(from, std::slice::from_ref(to)) else {
            return false;
        };
        let moved = |&at: &usize| self.step(at).relocated(from.buffer, &places);
        let Some(steps) = positions.iter().map(moved).collect::<Option<Vec<_>>>() else {
            return false;
        };
        for (&at, step) in positions.iter().zip(steps) {
            self.replace(at, step);
        }
        true
    }

    /// The positions of all steps that touch a buffer, in order.
    pub fn users(&self, id: BufferId) -> Vec<usize> {
        self.readers(id).union(self.writers(id)).copied().collect()
    }
}
