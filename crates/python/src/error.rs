//! The library's errors as Python exceptions, and Ctrl-C as the library's interrupt.

use std::cell::Cell;

use pyo3::exceptions::{PyException, PyTypeError};
use pyo3::prelude::*;
use tremula::ErrorKind;

pyo3::import_exception!(tremula._errors, Error);
pyo3::import_exception!(tremula._errors, InvalidArgumentError);
pyo3::import_exception!(tremula._errors, UnsupportedError);
pyo3::import_exception!(tremula._errors, OutOfMemoryError);
pyo3::import_exception!(tremula._errors, FileError);

thread_local! {
    /// What a signal handler raised during the run that this thread is in.
    static RAISED: Cell<Option<PyErr>> = const { Cell::new(None) };
}

/// A failure on either side of the boundary, so that `?` takes both.
pub struct Failure(PyErr);

pub type Result<T> = std::result::Result<T, Failure>;

impl Failure {
    /// Says which input could not be read as an array of its type.
    pub fn of_input(self, name: &Bound<'_, PyAny>) -> Self {
        match self.0.is_instance_of::<PyException>(name.py()) {
            true => invalid(format_args!(
                "input \"{name}\": {}",
                self.0.value(name.py())
            )),
            false => self,
        }
    }
}

impl From<tremula::Error> for Failure {
    fn from(error: tremula::Error) -> Self {
        let message = error.to_string();
        Self(match error.kind() {
            ErrorKind::Invalid | ErrorKind::InvalidOption | ErrorKind::Limit => {
                InvalidArgumentError::new_err(message)
            }
            ErrorKind::Unsupported => UnsupportedError::new_err(message),
            ErrorKind::OutOfMemory => OutOfMemoryError::new_err(message),
            ErrorKind::Io => FileError::new_err(message),
            _ => RAISED.take().unwrap_or_else(|| Error::new_err(message)),
        })
    }
}

impl From<tremula::options::OptionError> for Failure {
    fn from(error: tremula::options::OptionError) -> Self {
        tremula::Error::invalid_option(error).into()
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        failure.0
    }
}

pub fn invalid(message: impl std::fmt::Display) -> Failure {
    tremula::Error::invalid(message).into()
}

pub fn wrong_type(expected: &str, given: &Bound<'_, PyAny>) -> PyErr {
    PyTypeError::new_err(format!("expected {expected}, not {}", given.get_type()))
}

/// Does `work` with the GIL released. A panic, which PyO3 would raise past `except Exception`,
/// comes back as an ordinary error.
pub fn released<T: Send>(
    py: Python<'_>,
    work: impl FnOnce() -> tremula::Result<T> + Send,
) -> Result<T> {
    Ok(py.detach(|| tremula::ir::catch_panic(work))?)
}

/// Runs Python's signal handlers, and says whether one raised an exception.
pub fn is_interrupted() -> bool {
    let raised = Python::try_attach(|py| py.check_signals().err()).flatten();
    raised.map(|error| RAISED.set(Some(error))).is_some()
}
