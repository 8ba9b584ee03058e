//! Compiled programs, apart from the memory that runs them.

use std::fmt;
use std::sync::Arc;

use tremula_cpu::Compiled;
use tremula_graph::{Graph, Result, Sequence};
use tremula_report::Profile;

use crate::modelled::Modelled;
use crate::{Device, EngineOptions};

/// Programs compiled for a device. It holds no variables, and is cheap to clone.
///
/// To run it on several threads at once, [load](crate::Engine::load) an engine for each. They share
/// the plans and the packed weights.
#[derive(Clone)]
pub struct Executable {
    code: Code,
    pub(crate) options: EngineOptions,
}

#[derive(Clone)]
enum Code {
    Cpu(Arc<Compiled>),
    Model(Arc<Modelled>),
}

impl Executable {
    /// Compiles the programs of a graph as it is now. It allocates no tensor data.
    pub fn compile(
        device: &Device,
        graph: &Graph,
        programs: impl IntoIterator<Item = impl AsRef<Sequence>>,
        options: &EngineOptions,
    ) -> Result<Self> {
        let programs: Vec<_> = programs
            .into_iter()
            .map(|program| program.as_ref().clone())
            .collect();
        let options = options.with_environment()?;
        let for_cpu = tremula_cpu::Options {
            machine: device.machine()?,
            optimise: options.optimise,
            weight_cache: options.weight_cache.clone(),
            interrupt: options.interrupt.clone(),
        };
        let code = match device.chip() {
            None => Code::Cpu(Arc::new(Compiled::new(
                graph.definition(),
                &programs,
                for_cpu,
            )?)),
            Some(chip) => Code::Model(Arc::new(Modelled::new(chip, graph, &programs, for_cpu)?)),
        };
        let executable = Self { code, options };
        executable.options.report(|| executable.profile())?;
        if !executable.options.allow_out_of_memory {
            executable.check_fit()?;
        }
        Ok(executable)
    }

    /// Fails if the graph does not fit an IPU model's tiles, saying where and what to change.
    /// Compiling does the same, unless [`EngineOptions`] allow it to run out of memory.
    pub fn check_fit(&self) -> Result<()> {
        self.modelled()
            .map_or(Ok(()), |modelled| modelled.model.check_fits())
    }

    /// The steps, plans and memory, with nothing measured.
    pub fn profile(&self) -> Profile {
        match &self.code {
            Code::Cpu(compiled) => compiled.profile(),
            Code::Model(modelled) => modelled.model.profile(),
        }
    }

    /// The plan of each step, with any generated code.
    pub fn plan_report(&self) -> String {
        let plans = self.profile().plans.into_iter();
        plans
            .map(|plan| format!("{}: {}\n", plan.name, plan.text.replace('\n', "\n  ")))
            .collect()
    }

    /// What computes the values.
    pub(crate) fn on_cpu(&self) -> Result<Arc<Compiled>> {
        match &self.code {
            Code::Cpu(compiled) => Ok(compiled.clone()),
            Code::Model(modelled) => modelled.on_cpu(),
        }
    }

    pub(crate) fn modelled(&self) -> Option<&Arc<Modelled>> {
        match &self.code {
            Code::Cpu(_) => None,
            Code::Model(modelled) => Some(modelled),
        }
    }
}

impl fmt::Debug for Executable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Executable")
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}
