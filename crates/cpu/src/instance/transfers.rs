//! The host's reads and writes, and runs on the caller's buffers.
//!
//! Where no program could tell, a caller's buffer is not copied: the entries of the address table
//! are pointed at it for the length of the call.

use std::{ptr, slice};

use rustc_hash::FxHashMap;
use tremula_graph::ir::{HandleId, HostAccess};
use tremula_graph::{ElementType, Error, Result, ensure};

use super::{Input, Instance, Output};
use crate::compiled::Compiled;
use crate::host::normalise;
use crate::ir::{BufferId, ScopeId};
use crate::lower::Handle;
use crate::schedule::Base;

/// A buffer that the host reads or writes.
struct Port {
    own: *mut u8,
    current: *mut u8,
    /// The entries of the address table that point into it, each with its offset.
    entries: Vec<(usize, usize)>,
    /// The packs that are made from it.
    packs: Vec<usize>,
    /// The programs that can run on a caller's buffer in its place, in order. `None` means all.
    borrowers: Option<Vec<usize>>,
    /// Its latest values were in a caller's buffer.
    is_stale: bool,
}

/// What a program means for the ports and packs.
#[derive(Default)]
struct Effects {
    /// The write handles whose values it reads.
    needs: Vec<usize>,
    /// The ports that it fills.
    fills: Vec<usize>,
    packs: Vec<usize>,
}

pub(super) struct Ports {
    ports: Vec<Port>,
    /// The port of each write handle, and of each read handle.
    written: Vec<usize>,
    read: Vec<usize>,
    /// By scope.
    effects: Vec<Effects>,
}

impl Ports {
    pub(super) fn new(compiled: &Compiled, resolve: impl Fn(Base) -> *mut u8) -> Self {
        let Compiled {
            module,
            schedule,
            handles,
            ..
        } = compiled;
        let mut packs = FxHashMap::<BufferId, Vec<usize>>::default();
        for (index, pack) in schedule
            .packs
            .iter()
            .enumerate()
            .filter(|(_, pack)| !pack.is_shared)
        {
            let sources = pack
                .plan
                .packed_from
                .iter()
                .map(|&input| &module.steps[pack.step].inputs[input]);
            sources.for_each(|source| packs.entry(source.buffer).or_default().push(index));
        }

        let (mut ports, mut numbers) = (Vec::new(), FxHashMap::default());
        let mut port_of = |handle: &Handle| {
            *numbers.entry(handle.buffer).or_insert_with(|| {
                let own = resolve(Base::Buffer(handle.buffer));
                let packs = packs.get(&handle.buffer).cloned().unwrap_or_default();
                ports.push(Port {
                    own,
                    current: own,
                    entries: Vec::new(),
                    packs,
                    borrowers: Some(Vec::new()),
                    is_stale: false,
                });
                ports.len() - 1
            })
        };
        let written: Vec<_> = handles.writes.iter().map(&mut port_of).collect();
        let read: Vec<_> = handles.reads.iter().map(&mut port_of).collect();
        for (entry, &(base, offset)) in schedule.addresses.iter().enumerate() {
            if let Base::Buffer(id) = base
                && let Some(&port) = numbers.get(&id)
            {
                ports[port].entries.push((entry, offset));
            }
        }

        // An input can be lent if no step writes it; an output, if its old values matter to none.
        let mut lent_inputs = FxHashMap::default();
        lent_inputs.extend(
            handles
                .writes
                .iter()
                .enumerate()
                .filter(|(_, h)| h.is_sole_owner)
                .map(|(i, h)| (h.buffer, i)),
        );
        for (_, footprint) in schedule
            .footprints
            .iter()
            .filter(|(program, _)| **program != Some(handles.initialise))
        {
            footprint
                .writes
                .iter()
                .for_each(|id| _ = lent_inputs.remove(id));
        }
        lent_inputs
            .values()
            .for_each(|&handle| ports[written[handle]].borrowers = None);
        let sole_readers: FxHashMap<_, _> = handles
            .reads
            .iter()
            .map(|h| (h.buffer, h.is_sole_owner))
            .collect();
        let mut effects: Vec<_> = module.scopes.iter().map(|_| Effects::default()).collect();
        for &(program, id) in &module.results {
            effects[program.0].fills.push(numbers[&id]);
            if let Some(borrowers) = &mut ports[numbers[&id]].borrowers
                && sole_readers[&id]
                && !module.buffers[id.0].carries_state
            {
                borrowers.push(program.0);
            }
        }
        for (program, footprint) in schedule
            .footprints
            .iter()
            .filter_map(|(program, footprint)| Some(((*program)?, footprint)))
        {
            let in_functions = schedule.footprints[&None]
                .reads
                .iter()
                .filter(|_| program.0 < compiled.programs);
            let effects = &mut effects[program.0];
            effects.needs.extend(
                footprint
                    .reads
                    .iter()
                    .chain(in_functions)
                    .filter_map(|id| lent_inputs.get(id)),
            );
            effects.packs.extend(
                footprint
                    .writes
                    .iter()
                    .filter_map(|id| packs.get(id))
                    .flatten(),
            );
        }
        Self {
            ports,
            written,
            read,
            effects,
        }
    }

    pub(super) fn packs_written_by(&self, program: ScopeId) -> impl Iterator<Item = usize> {
        self.effects[program.0].packs.iter().copied()
    }
}

impl Port {
    fn can_borrow(&self, start: *const u8, ty: ElementType, program: ScopeId) -> bool {
        start.addr().is_multiple_of(ty.size())
            && self
                .borrowers
                .as_ref()
                .is_none_or(|all| all.contains(&program.0))
    }

    fn point_at(&mut self, start: *mut u8, table: &mut [*mut u8]) {
        if self.current != start {
            self.current = start;
            self.entries
                .iter()
                .for_each(|&(entry, offset)| table[entry] = start.wrapping_add(offset));
        }
    }
}

fn lent_away(access: &HostAccess) -> Error {
    Error::invalid(format_args!(
        "the engine does not hold {:?}: its last run had that tensor in the caller's buffer",
        access.name
    ))
}

impl Instance {
    /// Copies values into a tensor.
    pub fn write(&mut self, input: Input) -> Result<()> {
        self.check(
            &self.definition().host_writes,
            input.handle,
            input.bytes.len(),
        )?;
        self.store(input, None)
    }

    /// Copies the values of a tensor out.
    pub fn read(&mut self, output: &mut Output) -> Result<()> {
        self.check(&self.definition().host_reads, output.handle, output.len)?;
        self.fetch(output)
    }

    /// Writes the inputs, runs a program and reads the outputs, copying only where it must.
    pub fn run(&mut self, program: usize, inputs: &[Input], outputs: &mut [Output]) -> Result<()> {
        let (definition, count) = (self.definition(), self.compiled.programs);
        ensure!(
            program < count,
            "there is no program {program}: the engine has {count}"
        );
        for input in inputs {
            self.check(&definition.host_writes, input.handle, input.bytes.len())?;
        }
        for output in &*outputs {
            self.check(&definition.host_reads, output.handle, output.len)?;
        }
        let outcome = self.run_on(ScopeId(program), inputs, outputs);
        inputs
            .iter()
            .for_each(|input| self.give_back(self.ports.written[input.handle.index()]));
        for output in outputs {
            let port = self.ports.read[output.handle.index()];
            let ty = self.compiled.handles.reads[output.handle.index()].ty;
            if outcome.is_err()
                && ty == ElementType::Bool
                && self.ports.ports[port].current == output.start
            {
                // SAFETY: the caller lent this room, and it must not be left with invalid bools.
                unsafe { output.start.write_bytes(0, output.len) };
            }
            self.give_back(port);
        }
        outcome
    }

    fn check(&self, handles: &[HostAccess], handle: HandleId, bytes: usize) -> Result<()> {
        let HostAccess { name, tensor } = self.definition().find(handles, handle)?;
        ensure!(
            bytes == tensor.num_bytes(),
            "{name:?} is {tensor}, of {} elements, but the host's buffer holds {}",
            tensor.num_elements(),
            bytes as f64 / tensor.element_type().size() as f64
        );
        Ok(())
    }

    fn give_back(&mut self, port: usize) {
        let port = &mut self.ports.ports[port];
        port.is_stale |= port.current != port.own;
        port.point_at(port.own, &mut self.table);
    }

    fn run_on(&mut self, program: ScopeId, inputs: &[Input], outputs: &mut [Output]) -> Result<()> {
        inputs
            .iter()
            .try_for_each(|&input| self.store(input, Some(program)))?;
        let Ports { ports, read, .. } = &mut self.ports;
        for output in &*outputs {
            let (port, ty) = (
                &mut ports[read[output.handle.index()]],
                self.compiled.handles.reads[output.handle.index()].ty,
            );
            if port.can_borrow(output.start, ty, program) {
                port.point_at(output.start, &mut self.table);
            }
        }
        self.execute_and_fill(program)?;
        outputs.iter_mut().try_for_each(|output| self.fetch(output))
    }

    fn execute_and_fill(&mut self, program: ScopeId) -> Result<()> {
        let Ports {
            ports,
            written,
            effects,
            ..
        } = &self.ports;
        if let Some(&handle) = effects[program.0]
            .needs
            .iter()
            .find(|&&handle| ports[written[handle]].is_stale)
        {
            return Err(lent_away(&self.compiled.definition.host_writes[handle]));
        }
        self.execute(program)?;
        let Ports { ports, effects, .. } = &mut self.ports;
        effects[program.0]
            .fills
            .iter()
            .for_each(|&port| ports[port].is_stale = false);
        Ok(())
    }

    /// Makes the input's values those of its tensor, if only for a run of `program`.
    fn store(&mut self, Input { handle, bytes }: Input, program: Option<ScopeId>) -> Result<()> {
        let number = self.ports.written[handle.index()];
        let (port, handle) = (
            &mut self.ports.ports[number],
            &self.compiled.handles.writes[handle.index()],
        );
        let is_clean = || handle.ty != ElementType::Bool || bytes.iter().all(|&byte| byte <= 1);
        let reader = handle.transfer.or(program);
        if reader.is_some_and(|reader| port.can_borrow(bytes.as_ptr(), handle.ty, reader))
            && is_clean()
        {
            port.point_at(bytes.as_ptr().cast_mut(), &mut self.table);
        } else {
            port.point_at(port.own, &mut self.table);
            // SAFETY: the handle's bytes lie in the instance's own buffer, and no run is under way.
            let own =
                unsafe { slice::from_raw_parts_mut(port.own.add(handle.bytes.start), bytes.len()) };
            own.copy_from_slice(bytes);
            normalise(handle.ty, own);
        }
        port.is_stale = false;
        port.packs
            .iter()
            .for_each(|&pack| self.outdated[pack] = true);
        let Some(transfer) = handle.transfer else {
            return Ok(());
        };
        let outcome = self.execute_and_fill(transfer);
        self.give_back(number);
        outcome
    }

    fn fetch(&mut self, output: &mut Output) -> Result<()> {
        let (index, number) = (
            output.handle.index(),
            self.ports.read[output.handle.index()],
        );
        let Handle {
            ref bytes,
            ty,
            transfer,
            ..
        } = self.compiled.handles.reads[index];
        let start = bytes.start;
        let outcome = transfer.map_or(Ok(()), |transfer| {
            let port = &mut self.ports.ports[number];
            let is_lent = ty != ElementType::Bool && port.can_borrow(output.start, ty, transfer);
            port.point_at(
                if is_lent { output.start } else { port.own },
                &mut self.table,
            );
            self.execute_and_fill(transfer)
        });
        let port = &self.ports.ports[number];
        let (source, is_stale) = (port.current.wrapping_add(start), port.is_stale);
        if transfer.is_some() {
            self.give_back(number);
        }
        outcome?;
        if is_stale {
            return Err(lent_away(&self.definition().host_reads[index]));
        }
        // SAFETY: both sides have the length that was checked, and are apart unless they are one.
        unsafe {
            if source != output.start {
                ptr::copy_nonoverlapping(source, output.start, output.len);
            }
            normalise(ty, slice::from_raw_parts_mut(output.start, output.len));
        }
        Ok(())
    }
}
