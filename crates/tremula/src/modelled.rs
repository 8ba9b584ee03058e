//! Programs on an IPU model: estimated by the model, and computed by the CPU.

use std::sync::{Arc, OnceLock};

use tremula_cpu::{Compiled, Instance, Output};
use tremula_graph::{Graph, HostRead, Result, Sequence};
use tremula_ipu::{Chip, Model};
use tremula_report::Profile;

pub(crate) struct Modelled {
    pub model: Model,
    programs: usize,
    for_cpu: tremula_cpu::Options,
    /// Made when the first engine is loaded, since a question about cycles or memory needs none.
    values: OnceLock<Result<Values>>,
}

/// The plans' pieces, compiled for the CPU.
struct Values {
    compiled: Arc<Compiled>,
    counters: Option<(HostRead<u64>, usize)>,
}

impl Modelled {
    pub fn new(
        chip: &Chip,
        graph: &Graph,
        programs: &[Sequence],
        for_cpu: tremula_cpu::Options,
    ) -> Result<Self> {
        let model = Model::compile(chip, graph.definition(), programs)?;
        Ok(Self {
            model,
            programs: programs.len(),
            for_cpu,
            values: OnceLock::new(),
        })
    }

    pub fn on_cpu(&self) -> Result<Arc<Compiled>> {
        Ok(self.values()?.compiled.clone())
    }

    fn values(&self) -> Result<&Values> {
        let compile = || {
            let lowered = self.model.lower()?;
            let compiled = Compiled::new(
                lowered.graph.definition(),
                &lowered.programs,
                self.for_cpu.clone(),
            )?;
            Ok(Values {
                compiled: Arc::new(compiled),
                counters: lowered.counters,
            })
        };
        self.values
            .get_or_init(compile)
            .as_ref()
            .map_err(Clone::clone)
    }
}

/// How often one engine's programs, and the bodies in them, ran while profiling was on.
pub(crate) struct Tally {
    pub is_on: bool,
    modelled: Arc<Modelled>,
    counters: Option<HostRead<u64>>,
    runs: Vec<u64>,
    entries: Vec<u64>,
    /// The counters before and after a run.
    readings: [Vec<u64>; 2],
}

impl Tally {
    pub fn new(modelled: &Arc<Modelled>) -> Result<Self> {
        let (counters, bodies) = modelled.values()?.counters.unzip();
        let zeros = vec![0; bodies.unwrap_or(0)];
        Ok(Self {
            is_on: false,
            modelled: modelled.clone(),
            counters,
            runs: vec![0; modelled.programs],
            readings: [zeros.clone(), zeros.clone()],
            entries: zeros,
        })
    }

    pub fn record(
        &mut self,
        program: usize,
        instance: &mut Instance,
        run: impl FnOnce(&mut Instance) -> Result<()>,
    ) -> Result<()> {
        self.read(0, instance)?;
        run(instance)?;
        self.read(1, instance)?;
        self.runs[program] += 1;
        let [before, after] = &self.readings;
        for (entries, (before, after)) in self.entries.iter_mut().zip(before.iter().zip(after)) {
            *entries += after - before;
        }
        Ok(())
    }

    fn read(&mut self, reading: usize, instance: &mut Instance) -> Result<()> {
        let values = &mut self.readings[reading];
        self.counters.as_ref().map_or(Ok(()), |counters| {
            instance.read(&mut Output::new(counters, values))
        })
    }

    pub fn profile(&self) -> Profile {
        match self.runs.iter().any(|&runs| runs > 0) {
            true => self
                .modelled
                .model
                .profile_of_runs(&self.runs, &self.entries),
            false => self.modelled.model.profile(),
        }
    }
}
