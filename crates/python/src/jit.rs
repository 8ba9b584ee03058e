//! The call path of `jit`: finds the engine for a call's signature, and asks Python to trace a new one.

use std::sync::{Arc, Mutex};

use numpy::{PyUntypedArray, PyUntypedArrayMethods};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyString, PyTuple};
use smallvec::SmallVec;
use tremula_onnx::DataType;

use crate::array::{Input, Shape, is_exact_array};
use crate::engine::{Executable, Port, run_on_arrays};
use crate::error::{Result, released};
use crate::lock;

/// The most signatures that one function keeps compiled.
const MAX_SIGNATURES: usize = 64;

enum Argument<'py> {
    /// A column-major array is `transposed`, and borrowed as its row-major transpose.
    Array {
        input: Input<'py>,
        transposed: bool,
    },
    Fixed(Bound<'py, PyAny>),
}

/// What a call must share with an earlier one to reuse its engine.
enum Pattern {
    Array(DataType, Shape, bool),
    Fixed(Py<PyAny>),
}

impl<'py> Argument<'py> {
    fn new(object: Bound<'py, PyAny>) -> Result<Self> {
        let Ok(array) = object.cast::<PyUntypedArray>() else {
            return Ok(Self::Fixed(object));
        };
        let transposed = array.is_fortran_contiguous() && !array.is_c_contiguous();
        let row_major = if transposed {
            object.getattr(intern!(object.py(), "T"))?
        } else {
            object
        };
        Ok(Self::Array {
            input: Input::new(&row_major)?,
            transposed,
        })
    }

    fn pattern(&self) -> Pattern {
        match self {
            Self::Array { input, transposed } => {
                Pattern::Array(input.data_type, input.shape.clone(), *transposed)
            }
            Self::Fixed(object) => Pattern::Fixed(object.clone().unbind()),
        }
    }

    fn matches(&self, pattern: &Pattern) -> bool {
        match (self, pattern) {
            (
                Self::Array { input, transposed },
                Pattern::Array(data_type, shape, was_transposed),
            ) => (input.data_type, &input.shape, transposed) == (*data_type, shape, was_transposed),
            (Self::Fixed(object), Pattern::Fixed(earlier)) => {
                let earlier = earlier.bind(object.py());
                match (object.cast::<PyFloat>(), earlier.cast::<PyFloat>()) {
                    // 0.0 and -0.0 are equal, but give different results.
                    (Ok(a), Ok(b)) => a.value().to_bits() == b.value().to_bits(),
                    _ => {
                        object.is(earlier)
                            || object.get_type().is(earlier.get_type())
                                && object.eq(earlier).unwrap_or(false)
                    }
                }
            }
            _ => false,
        }
    }
}

/// Whether an argument needs no taking apart.
fn is_plain(object: Borrowed<'_, '_, PyAny>) -> bool {
    is_exact_array(&object)
        || object.is_exact_instance_of::<PyFloat>()
        || object.is_exact_instance_of::<PyInt>()
        || object.is_exact_instance_of::<PyBool>()
        || object.is_exact_instance_of::<PyString>()
        || object.is_none()
}

struct Compiled {
    signature: Vec<Pattern>,
    executable: Py<Executable>,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    /// Makes the return value from the outputs and the arguments, unless it is the only output.
    finish: Option<Py<PyAny>>,
    /// One for each call that has run at the same time as others.
    idle_engines: Mutex<Vec<tremula::Engine>>,
}

#[pyclass(frozen, subclass, module = "tremula._native")]
#[derive(Default)]
pub struct Dispatcher {
    /// Newest first. A call searches a snapshot, since comparing arguments may run Python code.
    compiled: Mutex<Arc<[Arc<Compiled>]>>,
}

#[pymethods]
impl Dispatcher {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs))]
    fn new(_args: &Bound<'_, PyTuple>, _kwargs: Option<&Bound<'_, PyDict>>) -> Self {
        Self::default()
    }

    #[pyo3(signature = (*args, **kwargs))]
    fn __call__<'py>(
        this: &Bound<'py, Self>,
        args: Bound<'py, PyTuple>,
        kwargs: Option<Bound<'py, PyDict>>,
    ) -> Result<Bound<'py, PyAny>> {
        let py = this.py();
        let args = match kwargs.is_none() && args.iter_borrowed().all(is_plain) {
            true => args,
            false => {
                let kwargs = kwargs.unwrap_or_else(|| PyDict::new(py));
                let flat = this.call_method1(intern!(py, "_flat_arguments"), (&args, &kwargs))?;
                if flat.is_none() {
                    return Ok(this
                        .getattr(intern!(py, "_function"))?
                        .call(args, Some(&kwargs))?);
                }
                flat.cast_into().map_err(PyErr::from)?
            }
        };
        let mut arguments = SmallVec::<[Argument; 4]>::new();
        for object in &args {
            arguments.push(Argument::new(object)?);
        }
        let compiled = Self::compiled_for(this, &args, &arguments)?;
        let inputs = arguments.iter().filter_map(|argument| match argument {
            Argument::Array { input, .. } => Some(input),
            Argument::Fixed(_) => None,
        });
        let idle = lock(&compiled.idle_engines).pop();
        let executable = &compiled.executable.get().0;
        let mut engine =
            idle.map_or_else(|| released(py, || tremula::Engine::load(executable)), Ok)?;
        let outputs = run_on_arrays(
            py,
            &mut engine,
            compiled.inputs.iter().zip(inputs),
            &compiled.outputs,
        );
        lock(&compiled.idle_engines).push(engine);
        let mut outputs = outputs?;
        Ok(match &compiled.finish {
            Some(finish) => finish.bind(py).call1((outputs.into_vec(), args))?,
            None => outputs.swap_remove(0).into_any(),
        })
    }
}

impl Dispatcher {
    fn compiled_for(
        this: &Bound<'_, Self>,
        args: &Bound<'_, PyTuple>,
        arguments: &[Argument],
    ) -> Result<Arc<Compiled>> {
        let known = lock(&this.get().compiled).clone();
        let fits = |signature: &[Pattern]| {
            signature.len() == arguments.len()
                && arguments.iter().zip(signature).all(|(a, b)| a.matches(b))
        };
        if let Some(compiled) = known.iter().find(|compiled| fits(&compiled.signature)) {
            return Ok(compiled.clone());
        }
        let transposed: Vec<_> = arguments
            .iter()
            .map(|argument| {
                matches!(
                    argument,
                    Argument::Array {
                        transposed: true,
                        ..
                    }
                )
            })
            .collect();
        let (executable, inputs, outputs, finish) = this
            .call_method1("_compile", (args, transposed))?
            .extract()?;
        let signature = arguments.iter().map(Argument::pattern).collect();
        let compiled = Arc::new(Compiled {
            signature,
            executable,
            inputs,
            outputs,
            finish,
            idle_engines: Mutex::default(),
        });
        let _evicted = {
            let mut all = lock(&this.get().compiled);
            let kept = [&compiled]
                .into_iter()
                .chain(&**all)
                .take(MAX_SIGNATURES)
                .cloned()
                .collect();
            std::mem::replace(&mut *all, kept)
        };
        Ok(compiled)
    }
}
