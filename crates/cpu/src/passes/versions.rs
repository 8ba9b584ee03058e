//! Finds the values that need not outlast a run, and gives each a temporary of its own.
//!
//! A version of a variable starts with writes that cover it, and ends with the next such write or
//! with the scope that it started in. After this pass most buffers have one writer, even where the
//! user worked in place, which is what lets the other passes move reads and writes about.

use crate::ir::{Buffer, BufferId, Flow, Module, Op, Scope, Storage, View};

/// Writes are compared in pairs to see whether they cover a variable, up to this many.
const MAX_PIECES: usize = 64;

struct Version {
    buffer: BufferId,
    depth: usize,
    /// How many calls and loop exits came before it.
    detours: usize,
    /// Separate pieces written so far, and the elements that they leave.
    pieces: Vec<View>,
    missing: usize,
    /// It was read before it was complete, so it needs the values before it.
    inherits: bool,
    /// Another version replaces it before anything else could look.
    replaced: bool,
    /// The step and operand of each of its views.
    uses: Vec<(usize, usize)>,
}

#[derive(Clone, Default)]
struct Variable {
    current: Option<usize>,
    /// The last program or function that touched it.
    unit: Option<usize>,
    in_function: bool,
    in_several_units: bool,
    read_before_written: bool,
}

#[derive(Default)]
struct Scan {
    variables: Vec<Variable>,
    versions: Vec<Version>,
    /// The versions started in each open scope.
    open: Vec<Vec<usize>>,
    detours: usize,
}

impl Scan {
    fn read(&mut self, buffer: BufferId, place: (usize, usize)) {
        let variable = &mut self.variables[buffer.0];
        let version = variable.current.map(|current| &mut self.versions[current]);
        variable.read_before_written |= version.as_ref().is_none_or(|version| version.missing > 0);
        if let Some(version) = version {
            version.inherits |= version.missing > 0;
            version.uses.push(place);
        }
    }

    fn write(&mut self, view: &View, len: usize, place: (usize, usize)) {
        let (depth, count) = (self.open.len(), view.distinct());
        let current = &mut self.variables[view.buffer.0].current;
        if let Some(version) = current.map(|current| &mut self.versions[current])
            && version.depth == depth
            && count == len
        {
            version.replaced = version.detours == self.detours;
            *current = None;
        }
        let version = *current.get_or_insert_with(|| {
            self.open[depth - 1].push(self.versions.len());
            self.versions.push(Version {
                buffer: view.buffer,
                depth,
                detours: self.detours,
                pieces: Vec::new(),
                missing: len,
                inherits: false,
                replaced: false,
                uses: Vec::new(),
            });
            self.versions.len() - 1
        });
        let version = &mut self.versions[version];
        version.uses.push(place);
        if version.missing > 0
            && version.depth == depth
            && version.pieces.len() < MAX_PIECES
            && !version.pieces.iter().any(|piece| piece.may_overlap(view))
        {
            version.missing -= count;
            version
                .pieces
                .extend((version.missing > 0).then(|| view.clone()));
        }
    }

    /// Ends the innermost scope, and returns the buffers that it wrote in full.
    fn close(&mut self) -> Vec<BufferId> {
        let mut complete = Vec::new();
        for index in self.open.pop().unwrap_or_default() {
            let version = &self.versions[index];
            let current = &mut self.variables[version.buffer.0].current;
            if current.take_if(|current| *current == index).is_some() && version.missing == 0 {
                complete.push(version.buffer);
            }
        }
        complete
    }
}

pub fn split(module: &mut Module) {
    let Scan {
        variables,
        versions,
        ..
    } = scan(module);
    for (buffer, variable) in module.buffers.iter_mut().zip(&variables) {
        let shared_with_function = variable.in_function && variable.in_several_units;
        buffer.carries_state = variable.read_before_written || shared_with_function;
    }
    for version in versions
        .iter()
        .filter(|version| version.missing == 0 && !version.inherits)
    {
        let old = &module.buffers[version.buffer.0];
        if version.replaced || !(old.carries_state || old.host_reads) {
            let fresh = Buffer::new(old.ty, old.len, Storage::Temporary);
            let fresh = module.add_buffer(Buffer {
                name: old.name.clone(),
                ..fresh
            });
            for &(at, operand) in &version.uses {
                if let Some(view) = module.steps[at].views_mut().nth(operand) {
                    view.buffer = fresh;
                }
            }
        }
    }
}

fn scan(module: &mut Module) -> Scan {
    let variables = vec![Variable::default(); module.buffers.len()];
    let mut scan = Scan {
        variables,
        ..Scan::default()
    };
    let mut unit = 0;
    for (at, step) in module.steps.iter().enumerate() {
        let overwritten =
            step.inputs.len()..step.inputs.len() + step.overwritten_and_updated().0.len();
        let (reads, writes) = (false, true);
        for phase in [reads, writes] {
            for (operand, view) in step.views().enumerate() {
                let buffer = &module.buffers[view.buffer.0];
                if overwritten.contains(&operand) != phase
                    || !matches!(buffer.storage, Storage::Persistent)
                {
                    continue;
                }
                let variable = &mut scan.variables[view.buffer.0];
                variable.in_function |= module.scopes[unit] == Scope::Function;
                variable.in_several_units |= variable.unit.replace(unit).is_some_and(|u| u != unit);
                match phase {
                    true => scan.write(view, buffer.len, (at, operand)),
                    false => scan.read(view.buffer, (at, operand)),
                }
            }
        }
        match step.op {
            Op::Flow(Flow::Open(scope)) => {
                if scan.open.is_empty() {
                    unit = scope.0;
                }
                scan.open.push(Vec::new());
            }
            Op::Flow(Flow::Close(scope)) => {
                let is_result = |id: &BufferId| scope.0 == unit && module.buffers[id.0].host_reads;
                let results = scan.close().into_iter().filter(is_result);
                module.results.extend(results.map(|id| (scope, id)));
            }
            Op::Flow(Flow::Call(_) | Flow::Leave { .. }) => scan.detours += 1,
            _ => {}
        }
    }
    scan
}
