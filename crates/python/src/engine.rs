//! Compiling, and running on NumPy arrays.

use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;
use pyo3::sync::MutexExt;
use smallvec::SmallVec;
use tremula::EngineOptions;
use tremula::ir::HandleId;
use tremula_onnx::DataType;

use crate::array::{Array, Input, Output, Shape};
use crate::builder::Builder;
use crate::device::Device;
use crate::error::{Result, invalid, is_interrupted, released};
use crate::options::{self, Keywords};
use crate::profile::Profile;

/// A host handle, with what an array for it must look like.
#[pyclass(frozen, from_py_object, module = "tremula._native")]
#[derive(Clone)]
pub struct Port {
    pub id: HandleId,
    pub name: String,
    pub data_type: DataType,
    pub shape: Shape,
}

impl Port {
    fn accept<'py>(&self, values: &Bound<'py, PyAny>) -> Result<Input<'py>> {
        let (
            input,
            Self {
                name,
                data_type,
                shape,
                ..
            },
        ) = (Input::expecting(values, self.data_type)?, self);
        if (input.data_type, &input.shape) != (*data_type, shape) {
            return Err(invalid(format_args!(
                "input {name:?} is {data_type}{shape:?}, not {}{:?}",
                input.data_type, input.shape
            )));
        }
        Ok(input)
    }
}

#[pyclass(frozen, module = "tremula._native")]
pub struct Executable(pub tremula::Executable);

#[pymethods]
impl Executable {
    #[new]
    fn new(
        py: Python<'_>,
        device: &Device,
        programs: Vec<PyRef<'_, Builder>>,
        options: Keywords,
    ) -> Result<Self> {
        let graph = programs
            .first()
            .ok_or_else(|| invalid("there is no program"))?
            .graph
            .clone();
        let programs: Vec<_> = programs
            .into_iter()
            .map(|builder| builder.program.clone())
            .collect();
        let options = options::parse::<EngineOptions>(&options)?.interrupt(is_interrupted);
        Ok(Self(released(py, || {
            tremula::Executable::compile(&device.0, &graph, &programs, &options)
        })?))
    }

    fn profile(&self, py: Python<'_>) -> Profile {
        Profile(py.detach(|| self.0.profile()))
    }
}

#[pyclass(frozen, module = "tremula._native")]
pub struct Engine(Box<Mutex<tremula::Engine>>);

impl Engine {
    fn lock(&self, py: Python<'_>) -> MutexGuard<'_, tremula::Engine> {
        self.0
            .lock_py_attached(py)
            .unwrap_or_else(PoisonError::into_inner)
    }
}

#[pymethods]
impl Engine {
    #[new]
    fn new(py: Python<'_>, executable: &Executable) -> Result<Self> {
        let engine = released(py, || tremula::Engine::load(&executable.0))?;
        Ok(Self(Box::new(Mutex::new(engine))))
    }

    fn run(&self, py: Python<'_>, program: usize) -> Result<()> {
        let engine = &mut *self.lock(py);
        released(py, || engine.run(program))
    }

    fn run_with<'py>(
        &self,
        py: Python<'py>,
        ports: Vec<Port>,
        values: Vec<Bound<'py, PyAny>>,
        outputs: Vec<Port>,
    ) -> Result<Vec<Array<'py>>> {
        let inputs: Vec<_> = ports
            .iter()
            .zip(&values)
            .map(|(port, values)| port.accept(values))
            .collect::<Result<_>>()?;
        Ok(run_on_arrays(py, &mut self.lock(py), ports.iter().zip(&inputs), &outputs)?.into_vec())
    }

    fn write(&self, py: Python<'_>, port: &Port, values: &Bound<'_, PyAny>) -> Result<()> {
        let input = port.accept(values)?;
        let (engine, bytes) = (&mut *self.lock(py), input.bytes());
        released(py, || engine.write_bytes(port.id, bytes))
    }

    fn read<'py>(&self, py: Python<'py>, port: &Port) -> Result<Array<'py>> {
        let mut output = Output::new(py, port.data_type, &port.shape)?;
        let (engine, bytes) = (&mut *self.lock(py), output.bytes());
        released(py, || {
            engine.read_to(tremula::Output::uninit(port.id, bytes))
        })?;
        Ok(output.finish())
    }

    fn set_profiling(&self, py: Python<'_>, enabled: bool) {
        self.lock(py).set_profiling(enabled);
    }

    fn profile(&self, py: Python<'_>) -> Profile {
        Profile(self.lock(py).profile())
    }
}

/// Runs the first program on inputs that fit their ports, into new arrays.
pub fn run_on_arrays<'a, 'py: 'a>(
    py: Python<'py>,
    engine: &mut tremula::Engine,
    inputs: impl Iterator<Item = (&'a Port, &'a Input<'py>)>,
    ports: &[Port],
) -> Result<SmallVec<[Array<'py>; 4]>> {
    let mut outputs = SmallVec::<[Output; 4]>::new();
    for port in ports {
        outputs.push(Output::new(py, port.data_type, &port.shape)?);
    }
    {
        let given: SmallVec<[_; 4]> = inputs
            .map(|(port, input)| tremula::Input::bytes(port.id, input.bytes()))
            .collect();
        let wanted = ports
            .iter()
            .zip(&mut outputs)
            .map(|(port, output)| tremula::Output::uninit(port.id, output.bytes()));
        let mut wanted: SmallVec<[_; 4]> = wanted.collect();
        released(py, || engine.run_with(0, &given, &mut wanted))?;
    }
    Ok(outputs.into_iter().map(Output::finish).collect())
}
