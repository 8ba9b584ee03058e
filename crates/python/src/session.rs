//! `InferenceSession`, with the manners of ONNX Runtime's.

use std::path::PathBuf;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyDict, PyList, PyMapping, PyString};
use smallvec::SmallVec;
use tremula_onnx::{ArrayView, Dim, Model, Session, ValueInfo};

use crate::array::{Input, Output};
use crate::device::DeviceOrName;
use crate::error::{Result, invalid, is_interrupted, released, wrong_type};
use crate::{options, profile};

/// An input or output of a model.
#[pyclass(frozen, module = "tremula")]
pub struct NodeArg(ValueInfo);

#[pymethods]
impl NodeArg {
    /// The name in the model.
    #[getter]
    fn name(&self) -> &str {
        &self.0.name
    }

    /// The type, such as `tensor(float)`.
    #[getter]
    fn r#type(&self) -> String {
        format!(
            "tensor({})",
            self.0
                .data_type
                .map_or("undefined".into(), |ty| ty.to_string())
        )
    }

    /// For each dimension its size, its name if it is dynamic, or `None`.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let entry = |dim: &Dim| match dim {
            Dim::Fixed(size) => size.into_bound_py_any(py),
            Dim::Named(name) => name.into_bound_py_any(py),
            Dim::Unknown => Ok(py.None().into_bound(py)),
        };
        self.0.shape.iter().flatten().map(entry).collect()
    }

    fn __repr__(&self) -> String {
        format!("NodeArg({})", self.0)
    }
}

fn described(infos: &[ValueInfo]) -> Vec<NodeArg> {
    infos.iter().cloned().map(NodeArg).collect()
}

enum ModelOrPath {
    Bytes(PyBackedBytes),
    Path(PathBuf),
}

impl FromPyObject<'_, '_> for ModelOrPath {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let given = object
            .extract()
            .map(Self::Bytes)
            .or_else(|_| object.extract().map(Self::Path));
        given.map_err(|_| wrong_type("a path or a model's bytes", &object))
    }
}

type Views<'a> = SmallVec<[Option<ArrayView<'a>>; 4]>;

/// A run's arrays, each with its place among the model's inputs.
#[derive(Default)]
struct Feed<'py>(SmallVec<[(usize, Input<'py>); 4]>);

impl<'py> Feed<'py> {
    fn new(model: &Model, named: &Bound<'py, PyAny>) -> Result<Self> {
        let mut feed = Self::default();
        let mut add = |name: Bound<'py, PyAny>, values: Bound<'py, PyAny>| -> Result<()> {
            let index = model.input_index(text(&name)?)?;
            let mut declared = model.inputs().iter().chain(model.optional_inputs());
            let input = match declared.nth(index).and_then(|info| info.data_type) {
                Some(data_type) => Input::expecting(&values, data_type),
                None => Input::new(&values),
            };
            feed.0
                .push((index, input.map_err(|failure| failure.of_input(&name))?));
            Ok(())
        };
        if let Ok(named) = named.cast::<PyDict>() {
            named
                .iter()
                .try_for_each(|(name, values)| add(name, values))?;
        } else if let Ok(named) = named.cast::<PyMapping>() {
            named
                .keys()?
                .iter()
                .try_for_each(|name| add(name.clone(), named.get_item(name)?))?;
        } else {
            return Err(invalid(
                "the inputs must be a dictionary from names to arrays",
            ));
        }
        Ok(feed)
    }

    fn views(&self) -> Views<'_> {
        let mut views = Views::new();
        for (index, input) in &self.0 {
            views.resize(views.len().max(index + 1), None);
            views[*index] = Some(input.view());
        }
        views
    }
}

/// Runs an ONNX model, given as a path or as bytes.
///
/// It compiles at the first run with each set of shapes, and many threads may use it at once.
/// `providers` is accepted and ignored; other keywords are options.
#[pyclass(frozen, subclass, dict, weakref, module = "tremula")]
pub struct InferenceSession {
    /// It compiles what does not fit the device too, so that `plan` can say by how much.
    session: Session,
    must_fit: bool,
}

impl InferenceSession {
    fn bind<'a>(
        &'a self,
        py: Python<'_>,
        views: &'a [Option<ArrayView<'a>>],
    ) -> Result<tremula_onnx::Bound<'a>> {
        let load = || {
            if self.must_fit {
                self.session.compile(views)?.check_fit()?;
            }
            self.session.bind(views)
        };
        self.session
            .cached(views)
            .map_or_else(|| released(py, load), Ok)
    }
}

#[pymethods]
impl InferenceSession {
    #[new]
    #[pyo3(signature = (model, device = DeviceOrName::Name("Cpu".into()), threads = None, *, providers = None, **options))]
    fn new(
        py: Python<'_>,
        model: ModelOrPath,
        device: DeviceOrName,
        threads: Option<usize>,
        providers: Option<&Bound<'_, PyAny>>,
        options: Option<&Bound<'_, PyDict>>,
    ) -> Result<Self> {
        let (device, mut options, _) = (
            device.open(threads)?,
            options::for_session(options)?,
            providers,
        );
        let model = released(py, || match &model {
            ModelOrPath::Bytes(bytes) => Model::from_bytes(bytes),
            ModelOrPath::Path(path) => Model::open(path),
        })?;
        let must_fit = device.chip().is_some() && !options.engine.allow_out_of_memory;
        options.engine = options
            .engine
            .allow_out_of_memory(true)
            .interrupt(is_interrupted);
        Ok(Self {
            session: Session::with_options(model, &device, options),
            must_fit,
        })
    }

    /// The inputs that a run needs.
    fn get_inputs(&self) -> Vec<NodeArg> {
        described(self.session.model().inputs())
    }

    /// The inputs that have a default in the model.
    fn get_overridable_initializers(&self) -> Vec<NodeArg> {
        described(self.session.model().optional_inputs())
    }

    /// The outputs, in the order that a run returns them by default.
    fn get_outputs(&self) -> Vec<NodeArg> {
        described(self.session.model().outputs())
    }

    /// The named outputs, or all of them for `None`, as new arrays. `run_options` is ignored.
    #[pyo3(signature = (output_names, input_feed, run_options = None))]
    fn run<'py>(
        &self,
        output_names: Option<&Bound<'py, PyAny>>,
        input_feed: &Bound<'py, PyAny>,
        run_options: Option<&Bound<'py, PyAny>>,
    ) -> Result<Bound<'py, PyList>> {
        let (py, model, _) = (input_feed.py(), self.session.model(), run_options);
        let mut wanted = SmallVec::<[usize; 4]>::new();
        if let Some(names) = output_names {
            if names.is_instance_of::<PyString>() {
                return Err(invalid("the output names must be a list, or None for all"));
            }
            for name in names.try_iter()? {
                wanted.push(model.output_index(text(&name?)?)?);
            }
        }
        let feed = Feed::new(model, input_feed)?;
        let views = feed.views();
        let mut outputs = SmallVec::<[Output; 4]>::new();
        run_into(py, &mut self.bind(py, &views)?, &mut outputs)?;

        let arrays = outputs.into_iter().map(Output::finish);
        if wanted.is_empty() {
            return Ok(PyList::new(py, arrays)?);
        }
        let (arrays, results) = (arrays.collect::<SmallVec<[_; 4]>>(), PyList::empty(py));
        for (place, &index) in wanted.iter().enumerate() {
            match wanted[..place].contains(&index) {
                true => results.append(arrays[index].call_method0("copy")?),
                false => results.append(&arrays[index]),
            }?;
        }
        Ok(results)
    }

    /// The plans, memory and cycles for inputs like these, even if the model does not fit.
    fn plan<'py>(&self, input_feed: &Bound<'py, PyAny>) -> Result<Bound<'py, PyAny>> {
        let (py, feed) = (
            input_feed.py(),
            Feed::new(self.session.model(), input_feed)?,
        );
        let views = feed.views();
        let profile = released(py, || Ok(self.session.compile(&views)?.profile()))?;
        Ok(profile::for_users(py, profile)?)
    }

    /// Runs once to warm up, and then `runs` times with each step timed.
    #[pyo3(signature = (input_feed, runs = 1))]
    fn profile<'py>(
        &self,
        input_feed: &Bound<'py, PyAny>,
        runs: usize,
    ) -> Result<Bound<'py, PyAny>> {
        let (py, feed) = (
            input_feed.py(),
            Feed::new(self.session.model(), input_feed)?,
        );
        let views = feed.views();
        let mut bound = self.bind(py, &views)?;
        // An engine adds up all the runs that it has timed, so this takes one of its own.
        let fresh = released(py, || tremula::Engine::load(bound.engine().executable()))?;
        let usual = std::mem::replace(bound.engine(), fresh);
        let outcome = (0..=runs).try_for_each(|run| {
            bound.engine().set_profiling(run > 0);
            py.check_signals()?;
            run_into(py, &mut bound, &mut SmallVec::new())
        });
        let profile = std::mem::replace(bound.engine(), usual).profile();
        outcome?;
        Ok(profile::for_users(py, profile)?)
    }
}

/// Runs into a new array for each of the model's outputs.
fn run_into<'py>(
    py: Python<'py>,
    bound: &mut tremula_onnx::Bound,
    outputs: &mut SmallVec<[Output<'py>; 4]>,
) -> Result<()> {
    for output in bound.outputs() {
        outputs.push(Output::new(py, output.data_type, &output.shape)?);
    }
    let buffers: SmallVec<[_; 4]> = outputs.iter_mut().map(Output::bytes).collect();
    released(py, || bound.run_into_uninit(buffers))
}

fn text<'a>(name: &'a Bound<'_, PyAny>) -> PyResult<&'a str> {
    name.cast::<PyString>()?.to_str()
}
