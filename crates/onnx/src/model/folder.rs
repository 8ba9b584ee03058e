//! Keeps a model's external data inside the model's own folder.

use std::fs::File;
use std::path::{Component, Path, PathBuf};

use tremula_graph::{Result, ensure};

/// Where the files that a model names may be.
pub(super) struct Folder {
    named: PathBuf,
    /// Hugging Face's cache links a model and its data into one store, so the folder that really
    /// holds the model's file counts too.
    real: [PathBuf; 2],
}

impl Folder {
    pub fn of(model: &Path) -> Result<Self> {
        let parent = |file: PathBuf| file.parent().map(Path::to_owned).unwrap_or_default();
        let named = parent(std::path::absolute(model)?);
        let real = [named.canonicalize()?, parent(model.canonicalize()?)];
        Ok(Self { named, real })
    }

    pub fn open(&self, location: &Path) -> Result<File> {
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
        Ok(File::open(path)?)
    }
}
