//! Standard output and standard error: lines for people, or one JSON object for programs.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::OnceLock;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use serde_json::{Map, Value};

/// Where a command's results go.
pub struct Console {
    /// With `--json`, the object so far.
    fields: Option<Map<String, Value>>,
}

impl Console {
    pub fn new(json: bool) -> Self {
        Self {
            fields: json.then(Map::new),
        }
    }

    pub fn is_json(&self) -> bool {
        self.fields.is_some()
    }

    /// Prints text for people, unless the output is JSON.
    pub fn say(&self, text: impl Display) {
        if !self.is_json() {
            print_line(text);
        }
    }

    /// Adds a field to the JSON object.
    pub fn record(&mut self, key: &str, value: impl Serialize) {
        if let Some(fields) = &mut self.fields {
            fields.insert(key.into(), serde_json::to_value(value).unwrap_or_default());
        }
    }

    /// Prints the JSON object.
    pub fn finish(self) {
        if let Some(fields) = self.fields {
            print_line(Value::Object(fields));
        }
    }
}

/// The first failure to write standard output.
static LOST_OUTPUT: OnceLock<io::Error> = OnceLock::new();

/// A failure does not stop work that may also write files: [`check_output`] reports it at the end.
pub fn print_line(text: impl Display) {
    if let Err(error) = writeln!(io::stdout().lock(), "{text}") {
        LOST_OUTPUT.get_or_init(|| error);
    }
}

/// Fails if output was lost, unless its reader had gone, as `head` does.
pub fn check_output() -> anyhow::Result<()> {
    match LOST_OUTPUT.get() {
        Some(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            anyhow::bail!("cannot write standard output: {error}")
        }
        _ => Ok(()),
    }
}

/// Prints a remark on standard error.
pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr().lock(), "{text}");
}

/// Shows on a terminal what is going on and for how long, until it is dropped.
pub fn progress(activity: &'static str) -> ProgressBar {
    show(
        ProgressBar::new_spinner(),
        "{spinner} {msg} {elapsed}",
        activity,
    )
}

/// As [`progress`], for work that has `steps` equal parts.
pub fn counter(activity: &'static str, steps: u64) -> ProgressBar {
    show(
        ProgressBar::new(steps),
        "{msg} {wide_bar} {pos}/{len}, {eta} left",
        activity,
    )
}

fn show(bar: ProgressBar, template: &str, activity: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates are fixed");
    let bar = bar
        .with_style(style)
        .with_message(activity)
        .with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        // Seldom, so that it takes nothing from a run that is being timed.
        bar.enable_steady_tick(Duration::from_millis(500));
    }
    bar
}

/// A duration in the unit that suits it.
pub fn duration(seconds: f64) -> String {
    format!(
        "{:.2?}",
        Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
    )
}
