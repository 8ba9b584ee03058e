//! Options of a compilation as a whole.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use tremula_cpu::{Interrupt, WeightCache};
use tremula_graph::Result;
use tremula_graph::options::{OptionError, OptionValue, Options};
use tremula_report::Profile;

/// Holds a JSON object of options, which win over those that the program gives.
const ENVIRONMENT_VARIABLE: &str = "TREMULA_ENGINE_OPTIONS";

/// How to compile, and what to record. Through [`Options`] it also takes upstream's string keys.
#[derive(Clone)]
pub struct EngineOptions {
    /// Whether to fuse, fold and lay out. Without, each operation runs as recorded. Key `optimise`.
    pub optimise: bool,
    /// Whether engines start with profiling on. Key `debug.instrument`.
    pub instrument: bool,
    /// Whether engines profile their runs and write the reports to a folder: once when they are
    /// compiled, and again when they are dropped. Key `autoReport.all`.
    pub auto_report: bool,
    /// That folder. Key `autoReport.directory`.
    pub auto_report_directory: PathBuf,
    /// Whether a graph that does not fit an IPU model's tiles compiles all the same, so that its
    /// profile can be read. Key `debug.allowOutOfMemory`.
    pub allow_out_of_memory: bool,
    /// Give several compilations clones of one cache, and they share their packed weights.
    pub weight_cache: WeightCache,
    /// Asked about every 50 ms of a long run whether to stop.
    pub interrupt: Option<Interrupt>,
}

impl Default for EngineOptions {
    fn default() -> Self {
        Self {
            optimise: true,
            instrument: false,
            auto_report: false,
            auto_report_directory: ".".into(),
            allow_out_of_memory: false,
            weight_cache: WeightCache::default(),
            interrupt: None,
        }
    }
}

impl EngineOptions {
    /// Sets [`optimise`](field@Self::optimise).
    #[must_use]
    pub fn optimise(self, optimise: bool) -> Self {
        Self { optimise, ..self }
    }

    /// Sets [`instrument`](field@Self::instrument).
    #[must_use]
    pub fn instrument(self, instrument: bool) -> Self {
        Self { instrument, ..self }
    }

    /// Switches [`auto_report`](field@Self::auto_report) on, for this folder.
    #[must_use]
    pub fn auto_report(self, directory: impl Into<PathBuf>) -> Self {
        Self {
            auto_report: true,
            auto_report_directory: directory.into(),
            ..self
        }
    }

    /// Sets [`allow_out_of_memory`](field@Self::allow_out_of_memory).
    #[must_use]
    pub fn allow_out_of_memory(self, allow_out_of_memory: bool) -> Self {
        Self {
            allow_out_of_memory,
            ..self
        }
    }

    /// Sets [`weight_cache`](field@Self::weight_cache).
    #[must_use]
    pub fn weight_cache(self, weight_cache: &WeightCache) -> Self {
        Self {
            weight_cache: weight_cache.clone(),
            ..self
        }
    }

    /// Sets [`interrupt`](field@Self::interrupt). `should_stop` is called on the thread that started
    /// the run, which fails with [`ErrorKind::Interrupted`](crate::ErrorKind) if it says so.
    #[must_use]
    pub fn interrupt(self, should_stop: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self {
            interrupt: Some(Arc::new(should_stop)),
            ..self
        }
    }

    /// Writes the reports, if [`auto_report`](field@Self::auto_report) is on.
    pub(crate) fn report(&self, profile: impl FnOnce() -> Profile) -> Result<()> {
        if self.auto_report {
            profile().write_folder(&self.auto_report_directory)?;
        }
        Ok(())
    }

    pub(crate) fn with_environment(&self) -> Result<Self> {
        let mut options = self.clone();
        if let Ok(json) = std::env::var(ENVIRONMENT_VARIABLE) {
            options
                .merge_json(&json)
                .map_err(|error| crate::Error::from(error).context(ENVIRONMENT_VARIABLE))?;
        }
        Ok(options)
    }
}

impl Options for EngineOptions {
    const KEYS: &'static [&'static str] = &[
        "optimise",
        "debug.instrument",
        "debug.allowOutOfMemory",
        "autoReport.all",
        "autoReport.directory",
    ];

    fn set(&mut self, key: &str, value: &str) -> Result<(), OptionError> {
        fn parse<T: OptionValue>(field: &mut T, value: &str) -> Result<(), OptionError> {
            T::parse(value).map(|value| *field = value)
        }
        let parsed = match key {
            "optimise" => parse(&mut self.optimise, value),
            "debug.instrument" => parse(&mut self.instrument, value),
            "debug.allowOutOfMemory" => parse(&mut self.allow_out_of_memory, value),
            "autoReport.all" => parse(&mut self.auto_report, value),
            "autoReport.directory" => parse(&mut self.auto_report_directory, value),
            _ => return Err(OptionError::unknown_key(key, Self::KEYS)),
        };
        parsed.map_err(|error| error.within(key))
    }

    fn entries(&self) -> Vec<(&'static str, String)> {
        let switches = [
            self.optimise,
            self.instrument,
            self.allow_out_of_memory,
            self.auto_report,
        ]
        .map(|on| on.print());
        let values = switches
            .into_iter()
            .chain([self.auto_report_directory.print()]);
        Self::KEYS.iter().copied().zip(values).collect()
    }

    fn validate(&self) -> Result<(), OptionError> {
        Ok(())
    }
}

impl fmt::Debug for EngineOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.entries()).finish()
    }
}
