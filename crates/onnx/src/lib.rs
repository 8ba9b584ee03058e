//! Runs ONNX models on any tremula device.
//!
//! A [`Model`] is read once. A [`Session`] compiles it for each new set of input shapes, and keeps
//! the engines.
//!
//! ```no_run
//! use tremula::Device;
//! use tremula_onnx::{ArrayView, Model, Session};
//!
//! let session = Session::new(Model::open("resnet18.onnx")?, &Device::cpu());
//! let image = vec![0.5f32; 3 * 224 * 224];
//! let outputs = session.run(&[("x", ArrayView::new(&[1, 3, 224, 224], &image))])?;
//! let scores: &[f32] = outputs[0].elements()?;
//! # Ok::<(), tremula::Error>(())
//! ```
#![forbid(unsafe_code)]

mod array;
mod data_type;
mod import;
mod model;
mod ops;
mod session;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use array::{Array, ArrayView};
pub use data_type::DataType;
pub use model::{Dim, Model, ValueInfo};
pub use ops::{NEWEST_OPSET, OLDEST_OPSET, operators};
pub use session::{Bound, OutputShape, Session, SessionOptions};

/// What the locks guard is whole between any two statements, so a panic elsewhere spoils nothing.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
