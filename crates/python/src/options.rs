//! Keyword arguments as the library's options.

use tremula::options::Options;

use crate::error::Result;

/// Keywords, each with the text of its value.
pub type Keywords = Vec<(String, String)>;

/// A keyword names the key that it equals but for case and punctuation, so `partials_type` is `partialsType`.
pub fn parse<T: Options>(keywords: &Keywords) -> Result<T> {
    let letters = |key: &str| key.replace(['_', '.'], "").to_lowercase();
    let mut options = T::default();
    for (keyword, value) in keywords {
        let key = T::KEYS.iter().find(|key| letters(key) == letters(keyword));
        options.set(key.map_or(keyword, |key| key), value)?;
    }
    Ok(options)
}
