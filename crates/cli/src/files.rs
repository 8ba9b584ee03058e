//! Output files, which appear whole or not at all.

use std::fs::{self, File, Permissions};
use std::io::{BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use crate::array::Array;
use crate::npy;

/// Refuses, before any long work, paths that could not be written or that name one file twice.
pub fn check_destinations<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    let mut seen = std::collections::HashSet::new();
    for path in paths {
        let resolved = resolve(path).with_context(|| format!("cannot write {}", path.display()))?;
        ensure!(
            is_special(&resolved) || seen.insert(resolved),
            "{} is named as an output twice",
            path.display()
        );
    }
    Ok(())
}

/// Writes every array beside its path, and only then moves them all into place.
pub fn write_arrays<'a>(arrays: impl IntoIterator<Item = (&'a PathBuf, &'a Array)>) -> Result<()> {
    let staged = arrays
        .into_iter()
        .map(|(path, array)| stage(path, |file| npy::write(array, file)));
    staged
        .collect::<Result<Vec<_>>>()?
        .into_iter()
        .try_for_each(commit)
}

pub fn write_text(path: &Path, text: &str) -> Result<()> {
    commit(stage(path, |file| Ok(file.write_all(text.as_bytes())?))?)
}

/// A finished file and where it goes, unless it went straight to a pipe or a device.
type Staged = Option<(NamedTempFile, PathBuf)>;

fn stage(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<Staged> {
    let write_to = |file: &File| -> Result<()> {
        let mut writer = BufWriter::new(file);
        write(&mut writer)?;
        Ok(writer.flush()?)
    };
    let staged = || {
        let path = resolve(path)?;
        if is_special(&path) {
            return write_to(&File::create(&path)?).map(|()| None);
        }
        let permissions =
            fs::metadata(&path).map_or(Permissions::from_mode(0o666), |old| old.permissions());
        let file = tempfile::Builder::new()
            .permissions(permissions)
            .tempfile_in(path.with_file_name(""))?;
        write_to(file.as_file())?;
        Ok(Some((file, path)))
    };
    staged().with_context(|| format!("cannot write {}", path.display()))
}

fn commit(staged: Staged) -> Result<()> {
    let Some((file, path)) = staged else {
        return Ok(());
    };
    file.persist(&path)
        .map(drop)
        .with_context(|| format!("cannot write {}", path.display()))
}

/// The file that `path` stands for, so that a link to it stays a link.
fn resolve(path: &Path) -> Result<PathBuf> {
    ensure!(!path.is_dir(), "it is a folder");
    if is_special(path) {
        return Ok(path.into());
    }
    if path.exists() {
        return Ok(path.canonicalize()?);
    }
    let path = std::path::absolute(path)?;
    Ok(path
        .with_file_name("")
        .canonicalize()?
        .join(path.file_name().context("it names no file")?))
}

/// Whether it is a pipe or a device, which a move would replace.
fn is_special(path: &Path) -> bool {
    path.exists() && !path.is_file()
}
