//! What can be wrong with an option, or with JSON that a user wrote.

use std::fmt;

/// An unknown key or a bad value, with the dotted path that leads to it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct OptionError {
    /// The keys from the outermost inwards, joined by dots. Empty when the whole text is at fault.
    pub path: String,
    /// What is wrong there.
    pub problem: String,
}

impl OptionError {
    /// An error at `path`.
    pub fn new(path: impl Into<String>, problem: impl Into<String>) -> Self {
        Self {
            path: path.into(),
            problem: problem.into(),
        }
    }

    /// A value that is not of the `expected` kind. The caller adds the path.
    pub fn expected(expected: &str, found: impl fmt::Display) -> Self {
        Self::new(
            "",
            format!("expected {expected}, found {}", abridge(&found.to_string())),
        )
    }

    /// A key that is none of `known`. It suggests the nearest, or lists them when none is near.
    pub fn unknown_key(key: &str, known: &[&str]) -> Self {
        let hint = match nearest(key, known) {
            Some(name) => format!("did you mean `{name}`?"),
            None => format!("the keys here are {}", known.join(", ")),
        };
        let path = if key.is_empty() {
            "\"\"".into()
        } else {
            abridge(key)
        };
        Self::new(path, format!("unknown key; {hint}"))
    }

    /// The same error, seen from the object that holds `key`.
    #[must_use]
    pub fn within(mut self, key: &str) -> Self {
        let dot = if key.is_empty() || self.path.is_empty() {
            ""
        } else {
            "."
        };
        self.path = format!("{key}{dot}{}", self.path);
        self
    }
}

impl fmt::Display for OptionError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.path.is_empty() {
            write!(f, "`{}`: ", self.path)?;
        }
        f.write_str(&self.problem)
    }
}

/// Keeps a message readable however long the offending text is.
fn abridge(text: &str) -> String {
    const MAX_CHARS: usize = 80;
    match text.char_indices().nth(MAX_CHARS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}

/// The candidate that `name` is most likely a misspelling of.
fn nearest<'a>(name: &str, candidates: &[&'a str]) -> Option<&'a str> {
    const MIN_SIMILARITY: f64 = 0.5;
    let fold = |text: &str| abridge(text).to_lowercase().replace(['_', '-'], "");
    let name = fold(name);
    candidates
        .iter()
        .map(|&candidate| (strsim::sorensen_dice(&name, &fold(candidate)), candidate))
        .filter(|&(similarity, _)| similarity >= MIN_SIMILARITY)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

impl From<OptionError> for crate::Error {
    fn from(error: OptionError) -> Self {
        Self::invalid_option(error)
    }
}
