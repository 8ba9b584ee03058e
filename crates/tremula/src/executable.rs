//! Compiled programs, apart from the memory that runs them.

use std::fmt;
use std::sync::Arc;

use tremula_cpu::Compiled;
use tremula_graph::{Graph, Result, Sequence};
use tremula_report::Profile;

use crate::{Device, EngineOptions};

/// Programs compiled for a device. It holds no variables, and is cheap to clone.
///
/// To run it on several threads at once, [load](crate::Engine::load) an engine for each. They share
/// the plans and the packed weights.
#[derive(Clone)]
pub struct Executable {
    compiled: Arc<Compiled>,
    pub(crate) options: EngineOptions,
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
        Ok(Self {
            compiled: Arc::new(Compiled::new(graph.definition(), &programs, for_cpu)?),
            options,
        })
    }

    /// The steps, plans and memory, with nothing measured.
    pub fn profile(&self) -> Profile {
        self.compiled.profile()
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
        Ok(self.compiled.clone())
    }
}

impl fmt::Debug for Executable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Executable")
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}
