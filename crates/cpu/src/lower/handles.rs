//! Where the host's reads and writes land.
//!
//! The host only ever sees row-major runs of bytes. Any other view gets a buffer of its own, and
//! copies between the two that the passes are free to remove.

use std::ops::Range;

use tremula_graph::ir::HostAccess;
use tremula_graph::{ElementType, Result, Sequence, Tensor};

use super::Lowering;
use super::tensors::{both_ends, copy};
use crate::ir::{Buffer, BufferId, Scope, ScopeId, Storage};

/// The bytes behind one of the graph's host handles.
#[derive(Clone, Debug)]
pub struct Handle {
    pub buffer: BufferId,
    pub bytes: Range<usize>,
    pub ty: ElementType,
    /// The program that copies between the buffer and the handle's view, if they differ.
    pub transfer: Option<ScopeId>,
    /// The handle is the host's only way to this buffer, and spans all of it.
    pub is_sole_owner: bool,
}

pub struct Handles {
    pub writes: Vec<Handle>,
    pub reads: Vec<Handle>,
    /// The program that gives variables their initial values.
    pub initialise: ScopeId,
}

impl Handles {
    pub fn all(&self) -> impl Iterator<Item = &Handle> {
        self.writes.iter().chain(&self.reads)
    }
}

fn variables(tensor: &Tensor) -> impl Iterator<Item = usize> {
    tensor
        .regions()
        .iter()
        .map(|region| region.variable.index())
}

impl Lowering<'_> {
    pub(super) fn programs(&mut self, programs: &[Sequence]) -> Result<Handles> {
        let definition = self.definition;
        let scopes: Vec<_> = programs
            .iter()
            .map(|_| self.module.add_scope(Scope::Program))
            .collect();
        let mut set_outside = vec![false; definition.variables.len()];
        let written = definition.host_writes.iter().map(|access| &access.tensor);
        let initialised = definition.initial_values.iter().map(|value| &value.tensor);
        written
            .chain(initialised)
            .flat_map(variables)
            .for_each(|variable| set_outside[variable] = true);

        // A view that only the one program changes is copied out as that program's last act, so its
        // variables can be temporaries, and their producers can write straight to the host.
        let is_result = |tensor: &Tensor| {
            programs.len() == 1
                && !self.is_whole(tensor)
                && !variables(tensor).any(|v| set_outside[v])
        };
        let results: Vec<_> = definition
            .host_reads
            .iter()
            .map(|access| is_result(&access.tensor))
            .collect();
        let reads = definition.host_reads.iter().zip(&results);
        let mut reads: Vec<_> = reads
            .map(|(access, &is_result)| self.handle(access, is_result))
            .collect();
        let mut writes: Vec<_> = definition
            .host_writes
            .iter()
            .map(|access| self.handle(access, false))
            .collect();
        let results = definition
            .host_reads
            .iter()
            .zip(&reads)
            .zip(results)
            .filter(|(_, is_result)| *is_result);
        let results: Vec<_> = results
            .map(|((access, handle), _)| (access, handle.buffer))
            .collect();

        for (program, scope) in programs.iter().zip(scopes) {
            self.scope(scope, |this| {
                this.sequence(program)?;
                for (access, buffer) in &results {
                    this.name = Some(access.name.clone());
                    this.gather(&access.tensor, *buffer);
                }
                Ok(())
            })?;
        }
        self.called_functions()?;
        self.transfers(&writes, &reads)?;
        let initialise = self.initial_values(&results)?;

        let mut owners = vec![0usize; self.module.buffers.len()];
        writes
            .iter()
            .chain(&reads)
            .for_each(|handle| owners[handle.buffer.0] += 1);
        for handle in writes.iter_mut().chain(&mut reads) {
            let buffer = &self.module.buffers[handle.buffer.0];
            handle.is_sole_owner =
                owners[handle.buffer.0] == 1 && handle.bytes.len() == buffer.bytes();
        }
        reads
            .iter()
            .for_each(|handle| self.module.buffers[handle.buffer.0].host_reads = true);
        Ok(Handles {
            writes,
            reads,
            initialise,
        })
    }

    fn is_whole(&self, tensor: &Tensor) -> bool {
        let is_all = |variable: usize| self.module.buffers[variable].len == tensor.num_elements();
        tensor.is_contiguous() && variables(tensor).all(is_all)
    }

    fn handle(&mut self, HostAccess { name, tensor }: &HostAccess, is_result: bool) -> Handle {
        let ty = tensor.element_type();
        let (buffer, start, transfer) = match tensor.regions() {
            [region] if tensor.is_contiguous() && !is_result => (
                BufferId(region.variable.index()),
                region.offset * ty.size(),
                None,
            ),
            _ => {
                let buffer = Buffer::new(ty, tensor.num_elements(), Storage::Persistent);
                let buffer = Buffer {
                    name: Some(name.clone()),
                    assembled: is_result,
                    ..buffer
                };
                let transfer = (!is_result).then(|| self.module.add_scope(Scope::Program));
                (self.module.add_buffer(buffer), 0, transfer)
            }
        };
        Handle {
            buffer,
            bytes: start..start + tensor.num_bytes(),
            ty,
            transfer,
            is_sole_owner: false,
        }
    }

    fn transfers(&mut self, writes: &[Handle], reads: &[Handle]) -> Result<()> {
        let definition = self.definition;
        let writes = definition
            .host_writes
            .iter()
            .zip(writes)
            .map(|pair| (pair, true));
        let reads = definition
            .host_reads
            .iter()
            .zip(reads)
            .map(|pair| (pair, false));
        for ((access, handle), inward) in writes.chain(reads) {
            let Some(scope) = handle.transfer else {
                continue;
            };
            self.name = Some(access.name.clone());
            self.scope(scope, |this| {
                match inward {
                    true => {
                        Self::spread(&access.tensor, handle.buffer).for_each(|copy| this.emit(copy))
                    }
                    false => this.gather(&access.tensor, handle.buffer),
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// A variable that is only ever given one value as a whole becomes a constant.
    fn initial_values(&mut self, results: &[(&HostAccess, BufferId)]) -> Result<ScopeId> {
        let definition = self.definition;
        let mut writers: Vec<_> = self
            .written_at
            .iter()
            .map(|&at| usize::from(at > 0))
            .collect();
        let written = definition.host_writes.iter().map(|access| &access.tensor);
        let initialised = definition.initial_values.iter().map(|value| &value.tensor);
        written
            .chain(initialised)
            .flat_map(variables)
            .for_each(|variable| writers[variable] += 1);

        let scope = self.module.add_scope(Scope::Program);
        self.name = None;
        self.scope(scope, |this| {
            for value in &definition.initial_values {
                let (tensor, storage) = (&value.tensor, Storage::Constant(value.data.clone()));
                variables(tensor)
                    .for_each(|variable| this.module.buffers[variable].holds_weights = true);
                match variables(tensor).next() {
                    Some(variable) if this.is_whole(tensor) && writers[variable] == 1 => {
                        this.module.buffers[variable].storage = storage;
                    }
                    _ => {
                        let data =
                            Buffer::new(tensor.element_type(), tensor.num_elements(), storage);
                        let data = this.module.add_buffer(data);
                        Self::spread(tensor, data).for_each(|copy| this.emit(copy));
                    }
                }
            }
            // A result may be read before any run, and then shows its constant parts.
            for (HostAccess { tensor, .. }, buffer) in results {
                for region in tensor
                    .regions()
                    .iter()
                    .filter(|region| region.variable.is_constant())
                {
                    let (source, destination) = both_ends(region, *buffer, tensor.element_type());
                    this.emit(copy(source, destination));
                }
            }
            Ok(())
        })?;
        Ok(scope)
    }
}
