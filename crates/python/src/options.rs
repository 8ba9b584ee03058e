//! Keyword arguments as the library's options.

use pyo3::prelude::*;
use pyo3::types::PyDict;
use tremula::options::{OptionError, Options};
use tremula_onnx::SessionOptions;

use crate::error::Result;

/// Keywords, each with the text of its value.
pub type Keywords = Vec<(String, String)>;

/// A keyword names the key that it equals but for case and punctuation, so `partials_type` is `partialsType`.
fn key_of(keyword: &str, keys: &[&'static str]) -> Option<&'static str> {
    let letters = |key: &str| key.replace(['_', '.'], "").to_lowercase();
    keys.iter()
        .copied()
        .find(|key| letters(key) == letters(keyword))
}

pub fn parse<T: Options>(keywords: &Keywords) -> Result<T> {
    let mut options = T::default();
    for (keyword, value) in keywords {
        options.set(key_of(keyword, T::KEYS).unwrap_or(keyword), value)?;
    }
    Ok(options)
}

/// Each keyword goes to every one of a session's sets of options that has its key.
pub fn for_session(keywords: Option<&Bound<'_, PyDict>>) -> Result<SessionOptions> {
    fn apply<T: Options>(options: &mut T, keywords: &Keywords) -> Result<&'static [&'static str]> {
        for (keyword, value) in keywords {
            key_of(keyword, T::KEYS).map_or(Ok(()), |key| options.set(key, value))?;
        }
        Ok(T::KEYS)
    }
    let mut options = SessionOptions::default();
    let Some(keywords) = keywords else {
        return Ok(options);
    };
    let arguments = keywords.py().import("tremula._arguments")?;
    let keywords: Keywords = arguments
        .call_method1("option_texts", (keywords,))?
        .extract()?;
    let known = [
        apply(&mut options.engine, &keywords)?,
        apply(&mut options.conv, &keywords)?,
        apply(&mut options.matmul, &keywords)?,
        apply(&mut options.map, &keywords)?,
        apply(&mut options.reduce, &keywords)?,
    ]
    .concat();
    match keywords
        .iter()
        .find(|(keyword, _)| key_of(keyword, &known).is_none())
    {
        Some((keyword, _)) => Err(OptionError::unknown_key(keyword, &known).into()),
        None => Ok(options),
    }
}
