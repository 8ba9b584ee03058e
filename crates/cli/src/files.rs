//! Output files, which appear whole or not at all.

use std::collections::HashSet;
use std::fs::{File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use crate::interrupts;

/// Refuses, before any long work, paths that could not be written or that name one file twice.
pub fn check_destinations<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    let mut seen = HashSet::new();
    for path in paths.into_iter().filter(|path| !is_stream(path)) {
        let mut check = || {
            let file = resolve(path)?;
            let _uninterrupted = interrupts::hold_off();
            create_beside(&file)?;
            ensure!(seen.insert(file), "it is named as an output twice");
            Ok(())
        };
        check().with_context(|| cannot_write(path))?;
    }
    Ok(())
}

/// Writes each file beside its path, and only then moves them all into place.
pub fn write_all<T>(
    files: &[(&Path, T)],
    write: impl Fn(&T, &mut dyn Write) -> Result<()>,
) -> Result<()> {
    let (streams, files): (Vec<_>, Vec<_>) = files.iter().partition(|(path, _)| is_stream(path));
    for (path, contents) in streams {
        let send = || write(contents, &mut File::create(path)?);
        send().with_context(|| cannot_write(path))?;
    }

    let _uninterrupted = interrupts::hold_off();
    let mut staged = Vec::new();
    for (path, contents) in files {
        let stage = || -> Result<_> {
            let destination = resolve(path)?;
            let mut file = create_beside(&destination)?;
            write(contents, file.as_file_mut())?;
            // Closed now, since a model may have more outputs than a process may have open files.
            Ok((file.into_temp_path(), destination))
        };
        staged.push(stage().with_context(|| cannot_write(path))?);
    }
    staged
        .into_iter()
        .try_for_each(|(file, path)| file.persist(&path).with_context(|| cannot_write(&path)))
}

/// An empty file that can take the place of `path`, with the permissions of any file now there.
fn create_beside(path: &Path) -> Result<NamedTempFile> {
    let file = tempfile::Builder::new()
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(path.with_file_name(""))
        .map_err(|error| std::io::Error::from(error.kind()))?;
    if path.try_exists()? {
        let permissions = path.metadata()?.permissions();
        ensure!(!permissions.readonly(), "it is read-only");
        file.as_file().set_permissions(permissions)?;
    }
    Ok(file)
}

/// The file that `path` stands for, so that a link to it stays a link.
fn resolve(path: &Path) -> Result<PathBuf> {
    let ends_as_folder = path.as_os_str().as_encoded_bytes().ends_with(b"/");
    ensure!(!path.is_dir() && !ends_as_folder, "it is a folder");
    if path.exists() {
        return Ok(path.canonicalize()?);
    }
    if let Ok(target) = path.read_link() {
        // A link to a file that is yet to be made. A loop of links is an error here.
        path.try_exists()?;
        return resolve(&path.with_file_name(target));
    }
    let path = std::path::absolute(path)?;
    let name = path.file_name().context("it names no file")?;
    Ok(path.with_file_name("").canonicalize()?.join(name))
}

/// Whether it is a pipe or a device, which a move would replace.
fn is_stream(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|found| !found.is_file() && !found.is_dir())
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
