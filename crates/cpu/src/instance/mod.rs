//! The memory of one engine, and the runs on it.

mod buffers;
mod interpreter;
mod transfers;

use std::ptr;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tremula_graph::Result;
use tremula_graph::ir::{Definition, HandleId};
use tremula_report::Profile;

pub use buffers::{Input, Output};
use transfers::Ports;

use crate::compiled::Compiled;
use crate::constants::Constants;
use crate::crew::Scratch;
use crate::host::{Connections, Printer, Sink, Source};
use crate::ir::Storage;
use crate::memory::{Memory, check_memory};
use crate::profile::Timings;
use crate::schedule::Base;

/// One copy of the variables and temporaries of compiled programs.
pub struct Instance {
    compiled: Arc<Compiled>,
    /// The schedule's addresses, resolved. They point into the next two fields, or into a caller's
    /// buffer for the length of a call.
    table: Vec<*mut u8>,
    _memory: Memory,
    _constants: Arc<Constants>,
    scratch: Scratch,
    /// By scope.
    registers: Vec<u64>,
    /// By pack: whether its sources have changed since it was filled.
    outdated: Vec<bool>,
    ports: Ports,
    connections: Connections,
    timings: Timings,
}

// SAFETY: the addresses are of memory that the instance owns, or shares only to read.
unsafe impl Send for Instance {}

impl Instance {
    /// Allocates the memory and gives the variables their initial values. The first instance of a
    /// compilation also packs the weights.
    pub fn new(compiled: Arc<Compiled>) -> Result<Self> {
        let Compiled {
            module,
            schedule,
            definition,
            ..
        } = &*compiled;
        let constants = compiled.constants()?;
        check_memory(compiled.instance_bytes())?;
        // The arena comes first: what follows is often never touched, since the caller lends its own.
        let memory = Memory::new(schedule.arena.bytes.saturating_add(compiled.state_bytes))?;
        let state: FxHashMap<_, _> = compiled.state.iter().copied().collect();
        let resolve = |base: Base| {
            let lasting = || match state.get(&base) {
                Some(offset) => memory.at(schedule.arena.bytes + offset),
                None => constants.at(base).unwrap_or(ptr::null_mut()),
            };
            match base {
                Base::Arena => memory.at(0),
                Base::Pack(_) => lasting(),
                Base::Buffer(id) => match &module.buffers[id.0].storage {
                    // One that is not resident was only needed for packing.
                    Storage::Constant(bytes) => bytes
                        .resident()
                        .map_or(ptr::null_mut(), |bytes| bytes.as_ptr().cast_mut()),
                    Storage::Temporary => memory.at(schedule.arena.buffers[id.0]),
                    Storage::Persistent | Storage::Folded => lasting(),
                },
            }
        };
        let mut instance = Self {
            table: schedule
                .addresses
                .iter()
                .map(|&(base, offset)| resolve(base).wrapping_add(offset))
                .collect(),
            ports: Ports::new(&compiled, resolve),
            scratch: Scratch::new(compiled.scratch_bytes, compiled.options.machine.threads)?,
            registers: vec![0; module.scopes.len()],
            outdated: vec![true; schedule.packs.len()],
            connections: Connections {
                sources: definition.input_streams.iter().map(|_| None).collect(),
                sinks: definition.output_streams.iter().map(|_| None).collect(),
                printer: None,
            },
            timings: Timings::default(),
            _memory: memory,
            _constants: constants,
            compiled,
        };
        instance.execute(instance.compiled.handles.initialise)?;
        Ok(instance)
    }

    /// The graph that was compiled.
    pub fn definition(&self) -> &Definition {
        &self.compiled.definition
    }

    /// Has a stream from the host call `source` for each transfer.
    pub fn connect_source(&mut self, stream: HandleId, source: Source) -> Result<()> {
        self.definition()
            .find(&self.definition().input_streams, stream)?;
        self.connections.sources[stream.index()] = Some(source);
        Ok(())
    }

    /// Has a stream to the host call `sink` for each transfer.
    pub fn connect_sink(&mut self, stream: HandleId, sink: Sink) -> Result<()> {
        self.definition()
            .find(&self.definition().output_streams, stream)?;
        self.connections.sinks[stream.index()] = Some(sink);
        Ok(())
    }

    /// Sends printed tensors to `printer` rather than to standard output.
    pub fn connect_printer(&mut self, printer: Printer) {
        self.connections.printer = Some(printer);
    }

    /// Starts or stops timing each step. What has been recorded stays.
    pub fn set_profiling(&mut self, on: bool) {
        self.timings
            .switch(on, self.compiled.schedule.instructions.len());
    }

    /// The steps, plans and memory, with the times of the recorded runs.
    pub fn profile(&self) -> Profile {
        self.compiled.profile_with(&self.timings)
    }
}
