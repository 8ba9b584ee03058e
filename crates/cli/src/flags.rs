//! The flags that every command has, and the kinds of value that flags take.

use std::ffi::OsString;

use std::path::PathBuf;
use std::str::FromStr;

use anyhow::Result;
use clap::Args;
use tremula::options::{OptionError, Options};

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Device and output")]
pub struct CommonFlags {
    /// Cpu, IpuModel2 or IpuModel21 [default: Cpu; for multi-conv, IpuModel2]
    #[arg(long, value_name = "NAME")]
    pub device_type: Option<String>,
    /// The host threads that compute [default: one a core]
    #[arg(long, value_name = "N")]
    pub threads: Option<usize>,
    /// The tiles of each chip of an IPU model [default: 1472; for map-check, 1; for reduce-check, 64]
    #[arg(long, value_name = "N")]
    pub tiles_per_ipu: Option<usize>,
    /// The chips of an IPU model [default: 1]
    #[arg(long, value_name = "N")]
    pub ipus: Option<usize>,
    /// A JSON description of the chip to model; it implies IpuModel2 unless another model is named
    #[arg(long, value_name = "FILE")]
    pub target: Option<PathBuf>,
    /// An option of the command's operations; repeatable, and it wins over a flag for the same option
    #[arg(long = "option", value_name = "KEY=VALUE", value_parser = assignment::<String>)]
    pub options: Vec<(String, String)>,
    /// Stop before running
    #[arg(long)]
    pub compile_only: bool,
    /// Print the profile
    #[arg(long, value_name = "BOOL", value_parser = boolean, action = clap::ArgAction::Set)]
    #[arg(num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true")]
    pub profile: bool,
    /// Write the profile as a page
    #[arg(long, value_name = "FILE.html")]
    pub report: Option<PathBuf>,
    /// Print one JSON object and nothing else
    #[arg(long)]
    pub json: bool,
}

/// The arguments as the parser takes them: flags have hyphens for underscores, and a BOOL after `--profile` is joined
/// to it, so that any other word there is left for a model's path.
pub fn normalised(arguments: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let mut result: Vec<OsString> = Vec::new();
    for argument in arguments {
        match (argument.to_str(), result.last_mut()) {
            (Some(text), _) if text.starts_with("--") => {
                let (name, value) = text.split_at(text.find('=').unwrap_or(text.len()));
                result.push((name.replace('_', "-") + value).into());
            }
            (Some(text), Some(flag)) if flag == "--profile" && boolean(text).is_ok() => {
                flag.push(format!("={text}"))
            }
            _ => result.push(argument),
        }
    }
    result
}

pub fn boolean(text: &str) -> Result<bool, &'static str> {
    match text.to_lowercase().as_str() {
        "true" | "1" | "yes" | "on" => Ok(true),
        "false" | "0" | "no" | "off" => Ok(false),
        _ => Err("expected true or false, 1 or 0, yes or no, on or off"),
    }
}

/// Reads `NAME=VALUE`.
pub fn assignment<T: FromStr<Err: ToString>>(text: &str) -> Result<(String, T), String> {
    let (name, value) = text
        .split_once('=')
        .ok_or("expected a name, `=` and a value")?;
    Ok((
        name.into(),
        value.parse().map_err(|error: T::Err| error.to_string())?,
    ))
}

/// Sizes or dimensions, written `{10,20,30}`, `{}` or `10`.
#[derive(Clone, Debug)]
pub struct Shape(Vec<usize>);

impl Shape {
    /// The whole of a shape. A shell turns one that is not quoted into a word for each number.
    pub fn joined(parts: &[Self]) -> Vec<usize> {
        parts.iter().flat_map(|part| part.0.clone()).collect()
    }
}

impl FromStr for Shape {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let inside = text
            .strip_prefix('{')
            .and_then(|rest| rest.strip_suffix('}'))
            .unwrap_or(text)
            .trim();
        let sizes = inside
            .split(',')
            .filter(|_| !inside.is_empty())
            .map(|size| size.trim().parse());
        sizes
            .collect::<Result<_, _>>()
            .map(Self)
            .map_err(|_| "expected whole numbers such as '{10,20,30}'")
    }
}

/// The `--option` flags, which a command deals out to its sets of options.
pub struct OptionFlags {
    given: Vec<(String, String)>,
    known: Vec<&'static str>,
}

impl OptionFlags {
    pub fn new(flags: &CommonFlags) -> Self {
        Self {
            given: flags.options.clone(),
            known: Vec::new(),
        }
    }

    /// `options`, changed by the flags that have one of its keys.
    pub fn apply<T: Options>(&mut self, mut options: T) -> Result<T> {
        self.known.extend(T::KEYS);
        for (key, value) in self
            .given
            .iter()
            .filter(|(key, _)| T::KEYS.contains(&key.as_str()))
        {
            options.set(key, value)?;
        }
        options.validate()?;
        Ok(options)
    }

    /// Refuses a key that no set had.
    pub fn finish(self) -> Result<()> {
        match self
            .given
            .iter()
            .find(|(key, _)| !self.known.contains(&key.as_str()))
        {
            Some((key, _)) => Err(OptionError::unknown_key(key, &self.known).into()),
            None => Ok(()),
        }
    }
}
