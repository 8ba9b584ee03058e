//! Places temporaries in one arena, where those that are never alive together share addresses.

mod gaps;
mod slots;

use std::collections::BTreeSet;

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

/// Memory that is needed from one step to another, both included.
struct Lease {
    first: usize,
    last: usize,
    bytes: usize,
}

/// The offset of each lease, and the bytes that hold them all.
type Placement = (Vec<usize>, usize);

/// Slots are worth this much more memory than twice what tight packing needs.
const SLOTS_ALLOWANCE: usize = 1 << 20;

/// Hands out memory to leases, which are in the order of their first steps.
trait Allocator {
    /// Returns what names the memory.
    fn take(&mut self, bytes: usize) -> usize;
    fn free(&mut self, taken: usize, bytes: usize);

    /// What each lease took.
    fn serve(&mut self, leases: &[Lease]) -> Vec<usize> {
        let (mut taken, mut ending) = (Vec::new(), BTreeSet::<(usize, usize)>::new());
        for (index, lease) in leases.iter().enumerate() {
            while let Some(&(_, ended)) = ending.first().filter(|(last, _)| *last < lease.first) {
                self.free(taken[ended], leases[ended].bytes);
                ending.pop_first();
            }
            taken.push(self.take(lease.bytes));
            ending.insert((lease.last, index));
        }
        taken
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
    // The programs' leases, then each function's. A lease is named by its part and its place there.
    let (mut parts, mut part) = (vec![Vec::<Lease>::new()], 0);
    let mut buffers: Vec<Option<(usize, usize)>> = vec![None; module.buffers.len()];
    let mut workspaces = vec![None; module.steps.len()];
    for (at, step) in module.steps.iter().enumerate() {
        if let Op::Flow(Flow::Open(scope)) = step.op {
            match module.scopes[scope.0] {
                Scope::Program => part = 0,
                Scope::Function => {
                    part = parts.len();
                    parts.push(Vec::new());
                }
                _ => {}
            }
        }
        let leases = &mut parts[part];
        for view in step.views() {
            let (id, buffer) = (view.buffer.0, &module.buffers[view.buffer.0]);
            if !buffer.is_temporary() || buffers[id].is_some() {
                continue;
            }
            let is_spent = |input: &&View| {
                last[input.buffer.0] == at && can_overwrite(module, step, input, view)
            };
            let inherited = matches!(step.op, Op::Map(_))
                .then(|| buffers[step.inputs.iter().find(is_spent)?.buffer.0])
                .flatten();
            let (_, lease) = *buffers[id].insert(inherited.unwrap_or((part, leases.len())));
            match leases.get_mut(lease) {
                Some(lease) => lease.last = lease.last.max(last[id]),
                None => leases.push(Lease {
                    first: at,
                    last: last[id],
                    bytes: staggered(buffer.bytes()),
                }),
            }
        }
        if workspace_bytes(at) > 0 {
            workspaces[at] = Some((part, leases.len()));
            leases.push(Lease {
                first: at,
                last: at,
                bytes: staggered(workspace_bytes(at)),
            });
        }
    }

    let (mut offsets, mut bytes) = (Vec::new(), 0usize);
    for leases in &parts {
        let (tight, centred) = (gaps::place(leases), slots::place(leases));
        let (own, size) = if centred.1 / 2 <= tight.1.saturating_add(SLOTS_ALLOWANCE / 2) {
            centred
        } else {
            tight
        };
        offsets.push(
            own.into_iter()
                .map(|offset| bytes.saturating_add(offset))
                .collect::<Vec<_>>(),
        );
        bytes = bytes.saturating_add(size);
    }
    let offset =
        |lease: Option<(usize, usize)>| lease.map_or(0, |(part, lease)| offsets[part][lease]);
    Arena {
        buffers: buffers.into_iter().map(offset).collect(),
        workspaces: workspaces.into_iter().map(offset).collect(),
        live: live_bytes(parts.iter().flatten(), module.steps.len()),
        bytes,
    }
}

fn live_bytes<'a>(leases: impl Iterator<Item = &'a Lease>, steps: usize) -> Vec<usize> {
    let mut changes = vec![0usize; steps + 1];
    for lease in leases {
        changes[lease.first] = changes[lease.first].wrapping_add(lease.bytes);
        changes[lease.last + 1] = changes[lease.last + 1].wrapping_sub(lease.bytes);
    }
    let mut live = 0usize;
    let running = |change: &usize| {
        live = live.wrapping_add(*change);
        live
    };
    changes[..steps].iter().map(running).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leases_that_are_alive_together_share_no_byte() {
        let mut rng = fastrand::Rng::with_seed(1);
        let lease = |at: usize| Lease {
            first: at / 2,
            last: at / 2 + rng.usize(..6),
            bytes: staggered(1 << rng.usize(..22)),
        };
        let leases: Vec<_> = (0..400).map(lease).collect();
        for (offsets, bytes) in [gaps::place(&leases), slots::place(&leases)] {
            for (index, lease) in leases.iter().enumerate() {
                let (start, end) = (offsets[index], offsets[index] + lease.bytes);
                assert!(start.is_multiple_of(64) && end <= bytes);
                for (other, &offset) in leases[..index].iter().zip(&offsets) {
                    assert!(
                        other.last < lease.first || offset + other.bytes <= start || end <= offset
                    );
                }
            }
        }
    }
}
