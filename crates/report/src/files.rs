//! Writing reports to files.

use std::io::{self, Write};
use std::path::Path;

use crate::Profile;

/// Writes `text` to `path`, whole or not at all. An error names the file.
pub fn write_file(path: &Path, text: &str) -> io::Result<()> {
    let write = || {
        let folder = path
            .parent()
            .filter(|folder| !folder.as_os_str().is_empty());
        let mut builder = tempfile::Builder::new();
        // A report is an ordinary file, not a secret one as a temporary file is by default.
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
        let mut file = builder.tempfile_in(folder.unwrap_or(Path::new(".")))?;
        file.write_all(text.as_bytes())?;
        file.persist(path).map(drop).map_err(io::Error::from)
    };
    write().map_err(|error| cannot_write(path, error))
}

impl Profile {
    /// Writes every form of the report into `folder`, which is made if it is missing:
    /// `summary.txt`, `profile.json`, `trace.json` and `report.html`.
    pub fn write_folder(&self, folder: &Path) -> io::Result<()> {
        std::fs::create_dir_all(folder).map_err(|error| cannot_write(folder, error))?;
        write_file(&folder.join("summary.txt"), &self.to_string())?;
        write_file(&folder.join("profile.json"), &serde_json::to_string(self)?)?;
        write_file(&folder.join("trace.json"), &self.chrome_trace())?;
        write_file(&folder.join("report.html"), &self.html())
    }
}

fn cannot_write(path: &Path, error: io::Error) -> io::Error {
    io::Error::new(
        error.kind(),
        format!("cannot write {}: {}", path.display(), error.kind()),
    )
}
