//! A model as read from its file: checked, with names resolved and functions inlined, but with no
//! shape bound yet.

mod batch_norm;
mod external;
mod node;
mod order;
mod proto;
mod resolve;
mod signature;
mod stream;
mod weights;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use rustc_hash::FxHashMap;
use tremula_graph::{Error, Result, ensure};

use self::external::Folder;
pub(crate) use self::node::{Attribute, Body, Node, ValueId};
pub use self::signature::{Dim, ValueInfo};
use crate::Array;

/// An ONNX model, with its weights in memory.
#[derive(Debug)]
pub struct Model {
    /// The inputs that must be given, then those that have a default.
    pub(crate) inputs: Vec<ValueInfo>,
    pub(crate) required_inputs: usize,
    pub(crate) outputs: Vec<ValueInfo>,
    pub(crate) body: Body,
    /// For each value, its data if the file holds it.
    pub(crate) constants: Vec<Option<Array>>,
    /// The names of the initializers, for profiles.
    pub(crate) constant_names: FxHashMap<ValueId, String>,
}

impl Model {
    /// Reads a model and its external data, which must lie in the model's folder.
    ///
    /// A model that uses operators or types that tremula lacks is refused with a list of them all.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let open = || {
            ensure!(path.metadata()?.is_file(), "this is not a file");
            let file = File::open(path)?;
            let len = file.metadata()?.len().try_into().map_err(Error::limit)?;
            Self::read(file, len, Some(&Folder::of(path)?))
        };
        open().map_err(|error| error.context(path.display()))
    }

    /// Reads a model that has no external data.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::read(bytes, bytes.len(), None)
    }

    fn read(source: impl Read, len: usize, folder: Option<&Folder>) -> Result<Self> {
        let file = stream::decode(source, len).map_err(|error| match error.kind() {
            io::ErrorKind::InvalidData => {
                Error::invalid(error).context("not an ONNX model, or a cut or corrupt one")
            }
            io::ErrorKind::OutOfMemory => {
                Error::out_of_memory("there is no memory for the model's weights")
            }
            _ => error.into(),
        })?;
        let mut model = resolve::model(&file, folder)?;
        drop(file);
        batch_norm::fold_into_convolutions(&mut model);
        Ok(model)
    }

    /// The inputs that a run must give.
    pub fn inputs(&self) -> &[ValueInfo] {
        &self.inputs[..self.required_inputs]
    }

    /// The inputs that have a default in the model, which a run may replace.
    pub fn optional_inputs(&self) -> &[ValueInfo] {
        &self.inputs[self.required_inputs..]
    }

    /// The outputs, as the model declares them.
    pub fn outputs(&self) -> &[ValueInfo] {
        &self.outputs
    }

    /// The place of an input among [`inputs`](Self::inputs) followed by
    /// [`optional_inputs`](Self::optional_inputs).
    pub fn input_index(&self, name: &str) -> Result<usize> {
        find("input", name, &self.inputs, self.inputs())
    }

    /// The place of an output among [`outputs`](Self::outputs).
    pub fn output_index(&self, name: &str) -> Result<usize> {
        find("output", name, &self.outputs, &self.outputs)
    }
}

fn find(what: &str, name: &str, all: &[ValueInfo], listed: &[ValueInfo]) -> Result<usize> {
    all.iter()
        .position(|info| info.name == name)
        .ok_or_else(|| {
            let names: Vec<_> = listed.iter().map(|info| &info.name).collect();
            Error::invalid(format_args!(
                "the model has no {what} {name:?}; its {what}s are {names:?}"
            ))
        })
}
