//! Compiles a model for the inputs that it is given, and keeps the engines for later runs.

mod bound;
mod cache;
mod compiled;
mod options;

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use tremula::{Device, Engine, Executable};
use tremula_graph::{Error, Result, ensure, limits};

pub use self::bound::Bound;
use self::cache::{Cache, Loaded};
use self::compiled::Compiled;
pub use self::compiled::OutputShape;
pub use self::options::SessionOptions;
use crate::{Array, ArrayView, Model, lock};

/// A model on a device. Any number of threads may use it at once; each run has an engine to itself.
///
/// Most methods take inputs by their [`Model::input_index`]. `None`, or no entry, leaves an
/// optional input at its default.
pub struct Session {
    model: Model,
    device: Device,
    options: SessionOptions,
    cache: Mutex<Cache>,
    /// Held while compiling and loading, so that threads which start together plan and pack once.
    preparing: Mutex<()>,
    seeds_taken: AtomicU64,
}

impl Session {
    /// A session with the default options. Nothing is compiled before the first run.
    pub fn new(model: Model, device: &Device) -> Self {
        Self::with_options(model, device, SessionOptions::default())
    }

    /// A session that compiles with these options.
    pub fn with_options(model: Model, device: &Device, options: SessionOptions) -> Self {
        Self {
            model,
            device: device.clone(),
            options,
            cache: Mutex::default(),
            preparing: Mutex::default(),
            seeds_taken: AtomicU64::new(0),
        }
    }

    /// The model, which describes the inputs and outputs.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// Runs the model on named inputs, and returns all its outputs in order.
    pub fn run(&self, feed: &[(&str, ArrayView)]) -> Result<Vec<Array>> {
        let mut inputs = vec![None; self.model.inputs.len()];
        for &(name, array) in feed {
            ensure!(
                inputs[self.model.input_index(name)?]
                    .replace(array)
                    .is_none(),
                "input {name:?} is given twice"
            );
        }
        self.bind(&inputs)?.run()
    }

    /// An engine for these inputs, compiled now if none is idle.
    pub fn bind<'a>(&'a self, inputs: &'a [Option<ArrayView<'a>>]) -> Result<Bound<'a>> {
        if let Some(bound) = self.cached(inputs) {
            return Ok(bound);
        }
        self.check(inputs)?;
        for (info, array) in self.model.inputs.iter().zip(inputs) {
            let Some(ArrayView {
                data_type,
                shape,
                bytes,
            }) = array
            else {
                continue;
            };
            let expected = limits::element_count(shape)? * data_type.element_type().size();
            ensure!(
                bytes.len() == expected,
                "input {:?} of shape {shape:?} takes {expected} bytes, not {}",
                info.name,
                bytes.len()
            );
        }
        let loaded = self.prepare(inputs, |compiled| {
            lock(&self.cache).release_engines(&self.options);
            let engine = Engine::load(&compiled.executable)?;
            Ok(Loaded { compiled, engine })
        })?;
        Ok(Bound::new(self, inputs, Box::new(loaded)))
    }

    /// As [`bind`](Self::bind) if an idle engine suits, which takes tens of nanoseconds.
    pub fn cached<'a>(&'a self, inputs: &'a [Option<ArrayView<'a>>]) -> Option<Bound<'a>> {
        let loaded = lock(&self.cache).take_engine(inputs)?;
        Some(Bound::new(self, inputs, loaded))
    }

    /// Compiles for these inputs, to look at the plans and the profile. It allocates no tensors.
    ///
    /// An input's `bytes` may be empty, unless its values decide a shape.
    pub fn compile(&self, inputs: &[Option<ArrayView>]) -> Result<Executable> {
        self.check(inputs)?;
        self.prepare(inputs, |compiled| Ok(compiled.executable.clone()))
    }

    /// Finds or makes a compilation for `then`. Older ones go only afterwards, so that it can share
    /// their packed weights.
    fn prepare<T>(
        &self,
        inputs: &[Option<ArrayView>],
        then: impl FnOnce(Arc<Compiled>) -> Result<T>,
    ) -> Result<T> {
        let _turn = lock(&self.preparing);
        let weights = &self.options.engine.weight_cache;
        let (before, known) = (weights.bytes_added(), lock(&self.cache).compiled(inputs));
        let compiled = known.map_or_else(|| Compiled::new(self, inputs).map(Arc::new), Ok)?;
        let result = then(compiled.clone())?;
        lock(&self.cache).record(&compiled, weights.bytes_added() - before, &self.options);
        Ok(result)
    }

    /// Each run has a seed of its own, whichever engine it gets, and each session the same ones.
    fn next_seed(&self) -> [u32; 2] {
        bytemuck::cast(self.seeds_taken.fetch_add(1, Ordering::Relaxed))
    }

    fn check(&self, inputs: &[Option<ArrayView>]) -> Result<()> {
        let declared = &self.model.inputs;
        ensure!(
            inputs.len() <= declared.len(),
            "the model has {} inputs, not {}",
            declared.len(),
            inputs.len()
        );
        let is_missing = |index: usize| inputs.get(index).is_none_or(Option::is_none);
        let missing: Vec<_> = (0..self.model.required_inputs)
            .filter(|&index| is_missing(index))
            .map(|index| declared[index].to_string())
            .collect();
        ensure!(
            missing.is_empty(),
            "required inputs are missing: {}",
            missing.join(", ")
        );
        for (info, array) in declared.iter().zip(inputs) {
            let Some(ArrayView {
                data_type, shape, ..
            }) = *array
            else {
                continue;
            };
            let wrong = match () {
                () if info.data_type != Some(data_type) => "type",
                () if !info.admits(shape) => "shape",
                () => continue,
            };
            return Err(Error::invalid(format_args!(
                "input {info} was given {data_type}{shape:?}, which has the wrong {wrong}"
            )));
        }
        Ok(())
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session")
            .field("inputs", &self.model.inputs)
            .field("outputs", &self.model.outputs)
            .finish_non_exhaustive()
    }
}
