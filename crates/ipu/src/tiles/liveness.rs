//! When each variable holds a value that will be read.

use std::ops::RangeInclusive;

use tremula_graph::Tensor;
use tremula_graph::ir::{Access, Definition};

/// A value that is being followed, from the step that began to write it.
#[derive(Clone, Copy)]
struct Value {
    first: usize,
    last: usize,
    /// Elements that no step has written yet.
    unwritten: usize,
    /// The scope that wrote it, and the innermost one around that which might not have run.
    scope: usize,
    branch: usize,
}

/// The body of a loop or a branch.
struct Scope {
    id: usize,
    first: usize,
    is_loop: bool,
    is_optional: bool,
    /// Variables from outside that a loop uses, and so needs until its last step.
    carried: Vec<usize>,
}

/// Follows the accesses of the programs' steps, which are numbered in order across all programs.
pub(super) struct Liveness<'a> {
    definition: &'a Definition,
    open: Vec<Option<Value>>,
    scopes: Vec<Scope>,
    scope_count: usize,
    /// Whether each variable's value must survive between runs.
    pub is_always_live: Vec<bool>,
    /// Variables, each with steps in which it is live.
    pub ranges: Vec<(usize, RangeInclusive<usize>)>,
}

impl<'a> Liveness<'a> {
    pub fn new(definition: &'a Definition) -> Self {
        let mut is_always_live: Vec<_> = definition
            .variables
            .iter()
            .map(|variable| variable.constant.is_some())
            .collect();
        for region in seen_by_host(definition).flat_map(Tensor::regions) {
            is_always_live[region.variable.index()] = true;
        }
        Self {
            definition,
            open: vec![None; is_always_live.len()],
            scopes: Vec::new(),
            scope_count: 0,
            is_always_live,
            ranges: Vec::new(),
        }
    }

    pub fn enter(&mut self, step: usize, is_loop: bool, is_optional: bool) {
        self.scope_count += 1;
        self.scopes.push(Scope {
            id: self.scope_count,
            first: step,
            is_loop,
            is_optional,
            carried: Vec::new(),
        });
    }

    /// Leaves the innermost scope, whose last step was `step`.
    pub fn leave(&mut self, step: usize) {
        for variable in self
            .scopes
            .pop()
            .into_iter()
            .flat_map(|scope| scope.carried)
        {
            if let Some(value) = &mut self.open[variable] {
                value.last = value.last.max(step);
            }
        }
    }

    pub fn end_program(&mut self) {
        (0..self.open.len()).for_each(|variable| self.close(variable));
    }

    /// Records that `steps` use `view`.
    pub fn access(&mut self, view: &Tensor, access: Access, steps: RangeInclusive<usize>) {
        for region in view.regions() {
            let variable = region.variable.index();
            let size = self
                .definition
                .variable(region.variable)
                .tensor
                .num_elements();
            let scope = self.scopes.last().map_or(0, |scope| scope.id);
            let is_replaced = access == Access::Write && region.num_elements() == size;
            if is_replaced
                && self.open[variable]
                    .is_some_and(|value| value.scope == scope && value.last < *steps.start())
            {
                self.close(variable);
            }
            let branch = self
                .scopes
                .iter()
                .rfind(|scope| scope.is_optional)
                .map_or(0, |scope| scope.id);
            let fresh = Value {
                first: *steps.start(),
                last: 0,
                unwritten: size,
                scope,
                branch,
            };
            let value = self.open[variable].get_or_insert(fresh);
            value.last = value.last.max(*steps.end());
            let has_run =
                value.branch == 0 || self.scopes.iter().any(|scope| scope.id == value.branch);
            match access {
                Access::Write => {
                    value.unwritten = value.unwritten.saturating_sub(region.num_elements())
                }
                _ => self.is_always_live[variable] |= value.unwritten > 0 || !has_run,
            }
            let entered_since = |scope: &&mut Scope| {
                scope.is_loop && scope.id > value.scope && scope.first >= value.first
            };
            if let Some(outermost) = self.scopes.iter_mut().find(entered_since) {
                outermost.carried.push(variable);
            }
        }
    }

    fn close(&mut self, variable: usize) {
        if let Some(value) = self.open[variable].take() {
            self.ranges.push((variable, value.first..=value.last));
        }
    }
}

/// The views that the host gives values to, or takes them from, outside the programs.
pub(super) fn seen_by_host(definition: &Definition) -> impl Iterator<Item = &Tensor> {
    let handles = definition.host_writes.iter().chain(&definition.host_reads);
    let initial = definition.initial_values.iter().map(|value| &value.tensor);
    handles.map(|handle| &handle.tensor).chain(initial)
}
