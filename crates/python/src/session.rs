//! `InferenceSession`, with the manners of ONNX Runtime's.

use std::path::PathBuf;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyDict, PyList, PyString};
use smallvec::SmallVec;
use tremula_onnx::{Dim, Model, Session, SessionOptions, ValueInfo};

use crate::array::{Input, Output};
use crate::device::DeviceOrName;
use crate::error::{Result, is_interrupted};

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

#[derive(FromPyObject)]
enum ModelOrPath {
    Bytes(PyBackedBytes),
    Path(PathBuf),
}

/// Runs an ONNX model, given as a path or as bytes. `providers` is accepted and ignored.
///
/// It compiles at the first run with each set of shapes, and many threads may use it at once.
#[pyclass(frozen, subclass, module = "tremula")]
pub struct InferenceSession(Session);

#[pymethods]
impl InferenceSession {
    #[new]
    #[pyo3(signature = (model, device = DeviceOrName::Name("Cpu".into()), threads = None, *, providers = None))]
    fn new(
        py: Python<'_>,
        model: ModelOrPath,
        device: DeviceOrName,
        threads: Option<usize>,
        providers: Option<&Bound<'_, PyAny>>,
    ) -> Result<Self> {
        let (device, _) = (device.open(threads)?, providers);
        let model = py.detach(|| match &model {
            ModelOrPath::Bytes(bytes) => Model::from_bytes(bytes),
            ModelOrPath::Path(path) => Model::open(path),
        })?;
        let mut options = SessionOptions::default();
        options.engine = options.engine.interrupt(is_interrupted);
        Ok(Self(Session::with_options(model, &device, options)))
    }

    /// The inputs that a run needs.
    fn get_inputs(&self) -> Vec<NodeArg> {
        self.0
            .model()
            .inputs()
            .iter()
            .cloned()
            .map(NodeArg)
            .collect()
    }

    /// The outputs, in the order that a run returns them by default.
    fn get_outputs(&self) -> Vec<NodeArg> {
        self.0
            .model()
            .outputs()
            .iter()
            .cloned()
            .map(NodeArg)
            .collect()
    }

    /// The named outputs, or all of them for `None`, as new arrays. `run_options` is ignored.
    #[pyo3(signature = (output_names, input_feed, run_options = None))]
    fn run<'py>(
        &self,
        output_names: Option<&Bound<'py, PyAny>>,
        input_feed: &Bound<'py, PyDict>,
        run_options: Option<&Bound<'py, PyAny>>,
    ) -> Result<Bound<'py, PyList>> {
        let (py, model, _) = (input_feed.py(), self.0.model(), run_options);
        let mut wanted = SmallVec::<[usize; 4]>::new();
        for name in output_names
            .map(PyAnyMethods::try_iter)
            .transpose()?
            .into_iter()
            .flatten()
        {
            wanted.push(model.output_index(text(&name?)?)?);
        }
        let mut inputs = SmallVec::<[(usize, Input); 4]>::new();
        for (name, values) in input_feed {
            let index = model.input_index(text(&name)?)?;
            let declared = model
                .inputs()
                .iter()
                .chain(model.optional_inputs())
                .nth(index)
                .and_then(|info| info.data_type);
            inputs.push((
                index,
                declared.map_or_else(|| Input::new(&values), |ty| Input::expecting(&values, ty))?,
            ));
        }
        let mut views = SmallVec::<[_; 4]>::new();
        for (index, input) in &inputs {
            views.resize(views.len().max(index + 1), None);
            views[*index] = Some(input.view());
        }

        let mut bound = self
            .0
            .cached(&views)
            .map_or_else(|| py.detach(|| self.0.bind(&views)), Ok)?;
        let mut outputs = SmallVec::<[Output; 4]>::new();
        for output in bound.outputs() {
            outputs.push(Output::new(py, output.data_type, &output.shape)?);
        }
        let buffers: SmallVec<[_; 4]> = outputs.iter_mut().map(Output::bytes).collect();
        py.detach(|| bound.run_into_uninit(buffers))?;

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
}

fn text<'a>(name: &'a Bound<'_, PyAny>) -> PyResult<&'a str> {
    name.cast::<PyString>()?.to_str()
}
