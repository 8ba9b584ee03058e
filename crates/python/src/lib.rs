//! The native half of the Python package. The half in `python/tremula` gives it NumPy's manners.

mod array;
mod builder;
mod device;
mod dlpack;
mod dtype;
mod engine;
mod error;
mod jit;
mod options;
mod pool;
mod profile;
mod session;
mod view;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// What the locks guard is whole between any two statements, so a panic elsewhere spoils nothing.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

// Python aligns its objects to 16 bytes, so a class must box whatever needs more.
const _: () = assert!(
    align_of::<(
        builder::Builder,
        device::Device,
        engine::Engine,
        engine::Executable,
        engine::Port,
        jit::Dispatcher,
        pool::Block,
        profile::Profile,
        session::InferenceSession,
        session::NodeArg,
        view::View
    )>() <= 16
);

// The pool of results relies on the GIL.
#[pyo3::pymodule(gil_used = true)]
mod _native {
    #[pymodule_export]
    use crate::{
        array::as_array,
        builder::Builder,
        device::Device,
        engine::{Engine, Executable, Port},
        jit::Dispatcher,
        profile::Profile,
        session::{InferenceSession, NodeArg},
        view::View,
    };

    #[pymodule_export]
    #[allow(non_upper_case_globals)]
    const __version__: &str = env!("CARGO_PKG_VERSION");
}
