//! Places temporaries in one arena, where those that are never alive together share addresses.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::ir::{BufferId, Flow, Module, Op, Scope, Step, View};
use crate::memory::staggered;

/// Offsets into the arena.
pub struct Arena {
    /// By buffer.
    pub buffers: Vec<usize>,
    /// By step: the memory that it needs only while it runs.
    pub workspaces: Vec<usize>,
    /// By step: the bytes in use.
    pub live: Vec<usize>,
    pub bytes: usize,
}

/// The unused stretches of an arena that grows as needed.
#[derive(Default)]
struct Gaps {
    /// Size and time of freeing, by offset.
    by_offset: BTreeMap<usize, (usize, usize)>,
    by_fit: BTreeSet<(usize, Reverse<usize>, usize)>,
    end: usize,
    clock: usize,
    live: usize,
}

impl Gaps {
    fn insert(&mut self, offset: usize, size: usize) {
        self.clock += 1;
        self.by_offset.insert(offset, (size, self.clock));
        self.by_fit.insert((size, Reverse(self.clock), offset));
    }

    fn remove(&mut self, offset: usize) -> usize {
        let Some((size, time)) = self.by_offset.remove(&offset) else {
            return 0;
        };
        self.by_fit.remove(&(size, Reverse(time), offset));
        size
    }

    /// Removes the gap that ends at `end`, and returns where it starts.
    fn remove_before(&mut self, end: usize) -> usize {
        match self.by_offset.range(..end).next_back() {
            Some((&offset, &(size, _))) if offset + size == end => end - self.remove(offset),
            _ => end,
        }
    }

    /// Takes the tightest gap and, of equal ones, the one freed last, which is still in cache.
    fn take(&mut self, size: usize) -> usize {
        self.live = self.live.saturating_add(size);
        let Some(&(found, _, offset)) = self.by_fit.range((size, Reverse(usize::MAX), 0)..).next()
        else {
            let offset = self.remove_before(self.end);
            self.end = offset.saturating_add(size);
            return offset;
        };
        self.remove(offset);
        if found > size {
            self.insert(offset + size, found - size);
        }
        offset
    }

    fn free(&mut self, offset: usize, size: usize) {
        self.live = self.live.saturating_sub(size);
        let start = self.remove_before(offset);
        let end = offset.saturating_add(size);
        let end = end + self.remove(end);
        self.insert(start, end - start);
    }
}

/// The last step at which each temporary is needed. One that enters a loop lasts through it.
fn last_uses(module: &Module) -> Vec<usize> {
    let mut closes = vec![0; module.scopes.len()];
    for (at, step) in module.steps.iter().enumerate() {
        if let Op::Flow(Flow::Close(scope)) = step.op {
            closes[scope.0] = at;
        }
    }
    let (mut first, mut last) = (
        vec![usize::MAX; module.buffers.len()],
        vec![0; module.buffers.len()],
    );
    let mut loops: Vec<(usize, usize)> = Vec::new();
    for (at, step) in module.steps.iter().enumerate() {
        if let Op::Flow(Flow::Open(scope)) = step.op
            && matches!(module.scopes[scope.0], Scope::Repeat(_) | Scope::Loop)
        {
            loops.push((at, closes[scope.0]));
        }
        loops.pop_if(|(_, close)| *close == at);
        for BufferId(id) in step.views().map(|view| view.buffer) {
            first[id] = first[id].min(at);
            let entered = loops.get(loops.partition_point(|&(open, _)| open < first[id]));
            last[id] = last[id].max(entered.map_or(at, |&(_, close)| close));
        }
    }
    last
}

/// Whether a map may write `output` over the buffer of `input`.
fn can_overwrite(module: &Module, step: &Step, input: &View, output: &View) -> bool {
    let (old, new) = (
        &module.buffers[input.buffer.0],
        &module.buffers[output.buffer.0],
    );
    let moved = View {
        buffer: input.buffer,
        ..output.clone()
    };
    matches!(step.op, Op::Map(_))
        && step.outputs.len() == 1
        && old.is_temporary()
        && (old.len, old.ty.size()) == (new.len, new.ty.size())
        && step
            .inputs
            .iter()
            .all(|view| view.buffer != input.buffer || view.coincides(&moved))
}

/// Programs share the start of the arena. Each function has a part of its own, since it may run
/// while any of its callers' temporaries are alive.
pub fn place(module: &Module, workspace_bytes: impl Fn(usize) -> usize) -> Arena {
    let last = last_uses(module);
    let mut expiring: Vec<Vec<BufferId>> = vec![Vec::new(); module.steps.len()];
    let mut offsets: Vec<Option<usize>> = vec![None; module.buffers.len()];
    let (mut workspaces, mut live) = (vec![0; module.steps.len()], vec![0; module.steps.len()]);
    let mut bytes = 0;
    for kind in [Scope::Program, Scope::Function] {
        let (mut gaps, mut is_of_kind) = (Gaps::default(), false);
        for (at, step) in module.steps.iter().enumerate() {
            if let Op::Flow(Flow::Open(scope)) = step.op
                && let unit @ (Scope::Program | Scope::Function) = module.scopes[scope.0]
            {
                is_of_kind = unit == kind;
                gaps = Gaps {
                    end: if kind == Scope::Program { 0 } else { bytes },
                    ..Gaps::default()
                };
            }
            if !is_of_kind {
                continue;
            }
            for view in step.views() {
                let buffer = &module.buffers[view.buffer.0];
                if !buffer.is_temporary() || offsets[view.buffer.0].is_some() {
                    continue;
                }
                let is_spent = |id: &mut BufferId| {
                    let mut inputs = step.inputs.iter().filter(|input| input.buffer == *id);
                    inputs.any(|input| can_overwrite(module, step, input, view))
                };
                let inherited = matches!(step.op, Op::Map(_))
                    .then(|| expiring[at].extract_if(.., is_spent).next())
                    .and_then(|spent| offsets[spent?.0]);
                offsets[view.buffer.0] =
                    inherited.or_else(|| Some(gaps.take(staggered(buffer.bytes()))));
                expiring[last[view.buffer.0]].push(view.buffer);
            }
            live[at] = gaps.live.saturating_add(workspace_bytes(at));
            if workspace_bytes(at) > 0 {
                workspaces[at] = gaps.take(staggered(workspace_bytes(at)));
                gaps.free(workspaces[at], staggered(workspace_bytes(at)));
            }
            for BufferId(id) in std::mem::take(&mut expiring[at]) {
                gaps.free(
                    offsets[id].unwrap_or(0),
                    staggered(module.buffers[id].bytes()),
                );
            }
            bytes = bytes.max(gaps.end);
        }
    }
    let buffers = offsets
        .into_iter()
        .map(|offset| offset.unwrap_or(0))
        .collect();
    Arena {
        buffers,
        workspaces,
        live,
        bytes,
    }
}
