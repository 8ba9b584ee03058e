//! Running compiled programs.

use std::fmt;

use tremula_cpu::{Input, Instance, Output, check_memory};
use tremula_graph::ir::HandleId;
use tremula_graph::{Element, Error, Graph, HostRead, HostWrite, Result, Sequence};
use tremula_report::Profile;

use crate::modelled::Tally;
use crate::{Device, EngineOptions, Executable};

/// Compiled programs with their own variables, which keep their values from run to run.
///
/// A run allocates nothing. After one that fails, the variables that it writes may hold anything.
pub struct Engine {
    executable: Executable,
    pub(crate) instance: Instance,
    /// On an IPU model, whose profile is estimated and not timed.
    tally: Option<Tally>,
}

impl Engine {
    /// Compiles programs with the default options, and loads them.
    pub fn new(
        device: &Device,
        graph: &Graph,
        programs: impl IntoIterator<Item = impl AsRef<Sequence>>,
    ) -> Result<Self> {
        Self::with_options(device, graph, programs, &EngineOptions::default())
    }

    /// Compiles programs, and loads them.
    pub fn with_options(
        device: &Device,
        graph: &Graph,
        programs: impl IntoIterator<Item = impl AsRef<Sequence>>,
        options: &EngineOptions,
    ) -> Result<Self> {
        Self::load(&Executable::compile(device, graph, programs, options)?)
    }

    /// Allocates the variables, and gives them their initial values. An executable's first engine
    /// also packs its constant weights.
    pub fn load(executable: &Executable) -> Result<Self> {
        let mut engine = Self {
            instance: Instance::new(executable.on_cpu()?)?,
            tally: executable.modelled().map(Tally::new).transpose()?,
            executable: executable.clone(),
        };
        engine.set_profiling(executable.options.instrument || executable.options.auto_report);
        Ok(engine)
    }

    /// What it runs. More engines can be loaded from it.
    pub fn executable(&self) -> &Executable {
        &self.executable
    }

    /// The memory that this engine holds for itself, apart from the weights that it shares.
    pub fn own_bytes(&self) -> usize {
        let compiled = self.executable.on_cpu();
        compiled.map_or(0, |compiled| compiled.instance_bytes())
    }

    /// Runs the program with this index to its end.
    pub fn run(&mut self, program: usize) -> Result<()> {
        self.run_with(program, &[], &mut [])
    }

    /// Writes the inputs, runs a program and reads the outputs, working on the caller's buffers in
    /// place wherever the programs could not tell.
    ///
    /// The engine may then have no copy of those tensors. Reading such an output again, or running
    /// without giving such an input again, is an error.
    pub fn run_with(
        &mut self,
        program: usize,
        inputs: &[Input],
        outputs: &mut [Output],
    ) -> Result<()> {
        let mut run = |instance: &mut Instance| instance.run(program, inputs, outputs);
        match &mut self.tally {
            Some(tally) if tally.is_on => tally.record(program, &mut self.instance, run),
            _ => run(&mut self.instance),
        }
    }

    /// Sets a tensor, from values in row-major order.
    pub fn write<T: Element>(&mut self, handle: &HostWrite<T>, values: &[T]) -> Result<()> {
        self.instance.write(Input::new(handle, values))
    }

    /// As [`write`](Self::write), in the device's format, by the [`id`](HostWrite::id) of any handle.
    pub fn write_bytes(&mut self, handle: HandleId, bytes: &[u8]) -> Result<()> {
        self.instance.write(Input::bytes(handle, bytes))
    }

    /// The values of a tensor, in row-major order.
    pub fn read<T: Element>(&mut self, handle: &HostRead<T>) -> Result<Vec<T>> {
        let mut values = self.room_for(handle.id())?;
        self.read_into(handle, &mut values)?;
        Ok(values)
    }

    /// As [`read`](Self::read), into a buffer of the tensor's size.
    pub fn read_into<T: Element>(&mut self, handle: &HostRead<T>, values: &mut [T]) -> Result<()> {
        self.instance.read(&mut Output::new(handle, values))
    }

    /// As [`read`](Self::read), in the device's format, by the [`id`](HostRead::id) of any handle.
    pub fn read_bytes(&mut self, handle: HandleId) -> Result<Vec<u8>> {
        let mut bytes = self.room_for(handle)?;
        self.read_to(Output::bytes(handle, &mut bytes))?;
        Ok(bytes)
    }

    /// Fills any kind of [`Output`].
    pub fn read_to(&mut self, mut output: Output) -> Result<()> {
        self.instance.read(&mut output)
    }

    fn room_for<T: Element>(&self, handle: HandleId) -> Result<Vec<T>> {
        let definition = self.instance.definition();
        let access = definition.find(&definition.host_reads, handle)?;
        let (count, mut values) = (access.tensor.num_bytes() / size_of::<T>(), Vec::new());
        let reserve = |()| {
            values
                .try_reserve_exact(count)
                .map_err(Error::out_of_memory)
        };
        check_memory(access.tensor.num_bytes())
            .and_then(reserve)
            .map_err(|error| error.context(&access.name))?;
        values.resize(count, T::default());
        Ok(values)
    }

    /// Starts or stops timing the steps of later runs. It costs nothing while it is off.
    pub fn set_profiling(&mut self, on: bool) {
        match &mut self.tally {
            Some(tally) => tally.is_on = on,
            None => self.instance.set_profiling(on),
        }
    }

    /// The steps, plans and memory, with the times of the runs made while profiling was on.
    pub fn profile(&self) -> Profile {
        self.tally
            .as_ref()
            .map_or_else(|| self.instance.profile(), Tally::profile)
    }

    /// The plan of each step, with any generated code.
    pub fn plan_report(&self) -> String {
        self.executable.plan_report()
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        // Compiling wrote to the same folder, and reported any fault that it has.
        if let Err(error) = self.executable.options.report(|| self.profile()) {
            eprintln!("tremula: autoReport: {error}");
        }
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Engine").field(&self.executable).finish()
    }
}
