//! Weights that lie in files beside the model.
//!
//! Each is read when the model is opened. A large one is let go once a device has packed it, and
//! read again only if new shapes need it packed another way.

use std::cell::RefCell;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use rustc_hash::FxHashMap;
use tremula_graph::{Bytes, Error, Result, ensure};

use super::{proto, stream};
use crate::lock;

/// A smaller weight simply stays in memory.
const WORTH_LETTING_GO: usize = 256 << 10;
/// Some models have a file for each weight. Those past this many stay in memory too.
const MAX_OPEN_FILES: usize = 16;

/// Where the files that a model names may be.
pub(super) struct Folder {
    named: PathBuf,
    /// Hugging Face's cache links a model and its data into one store, so the folder that really
    /// holds the model's file counts too.
    real: [PathBuf; 2],
    open_files: RefCell<FxHashMap<String, Arc<DataFile>>>,
}

impl Folder {
    pub fn of(model: &Path) -> Result<Self> {
        let parent = |file: PathBuf| file.parent().map(Path::to_owned).unwrap_or_default();
        let named = parent(std::path::absolute(model)?);
        Ok(Self {
            real: [named.canonicalize()?, parent(model.canonicalize()?)],
            named,
            open_files: RefCell::default(),
        })
    }

    fn open(&self, location: &Path) -> Result<DataFile> {
        let descends = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        ensure!(
            location.components().all(descends),
            "it is outside the model's folder"
        );
        let path = self.named.join(location).canonicalize()?;
        ensure!(
            self.real.iter().any(|folder| path.starts_with(folder)),
            "it is a link to outside the model's folder"
        );
        ensure!(path.is_file(), "it is not a file");
        let file = File::open(&path)?;
        Ok(DataFile {
            version: version(&file)?,
            file,
            path,
        })
    }

    fn read(&self, location: &str, offset: u64, len: usize) -> Result<Bytes> {
        let mut open_files = self.open_files.borrow_mut();
        let file = match open_files.get(location) {
            Some(file) => file.clone(),
            None => Arc::new(self.open(location.as_ref())?),
        };
        let (size, _) = file.version;
        ensure!(
            offset.saturating_add(len as u64) <= size,
            "{len} bytes at offset {offset} lie past its end, at {size}"
        );
        let bytes = file.read(offset, len)?;
        if len < WORTH_LETTING_GO || open_files.len() == MAX_OPEN_FILES {
            return Ok(bytes);
        }
        open_files.insert(location.to_owned(), file.clone());
        let first = Mutex::new(Some(bytes));
        Ok(Bytes::on_demand(len, move || match lock(&first).take() {
            Some(bytes) => Ok(bytes),
            None => file
                .read(offset, len)
                .map_err(|error| error.context(file.path.display())),
        }))
    }
}

/// A file that is held open, so that deleting it or renaming another over it changes nothing.
struct DataFile {
    path: PathBuf,
    file: File,
    version: (u64, SystemTime),
}

fn version(file: &File) -> Result<(u64, SystemTime)> {
    let metadata = file.metadata()?;
    Ok((metadata.len(), metadata.modified()?))
}

impl DataFile {
    fn read(&self, offset: u64, len: usize) -> Result<Bytes> {
        let bytes = stream::filled(len, |room| self.file.read_exact_at(room, offset));
        ensure!(
            version(&self.file)? == self.version,
            "it has changed since the model was opened; open the model again"
        );
        Ok(Bytes::new(bytes?))
    }
}

/// The `len` bytes that a tensor's `entries` point to. `folder` holds the model's file, if any.
pub(super) fn read(entries: &[proto::Entry], folder: Option<&Folder>, len: usize) -> Result<Bytes> {
    let entry = |key| {
        entries
            .iter()
            .find(|entry| entry.key == key)
            .map(|entry| entry.value.as_str())
    };
    let number = |key| {
        let text = entry(key).unwrap_or("0");
        text.trim().parse::<u64>().map_err(|_| {
            Error::invalid(format_args!("the {key} {text:?} is not a number of bytes"))
        })
    };
    let location = entry("location").unwrap_or_default();
    let read = || {
        let folder = folder
            .ok_or_else(|| Error::invalid("a model given as bytes has no folder; give its path"))?;
        let length = number("length")?;
        ensure!(
            length == 0 || length == len as u64,
            "the length is {length} bytes, but the shape takes {len}"
        );
        folder.read(location, number("offset")?, len)
    };
    read().map_err(|error: Error| error.context(format_args!("external data {location:?}")))
}
