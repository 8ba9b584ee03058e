//! Numbers and names as people read them.

/// `value` to three figures, in the largest of `units`, each `step` times the last, that it reaches.
fn scaled(mut value: f64, step: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= step && unit + 1 < units.len() {
        (value, unit) = (value / step, unit + 1);
    }
    let decimals = match value {
        _ if unit == 0 => 0,
        100.0.. => 0,
        10.0.. => 1,
        _ => 2,
    };
    let digits = format!("{value:.decimals$}");
    let whole = digits.strip_suffix(".00").or(digits.strip_suffix(".0"));
    format!("{} {}", whole.unwrap_or(&digits), units[unit])
}

pub(crate) fn bytes(bytes: u64) -> String {
    scaled(
        bytes as f64,
        1024.0,
        &["B", "KiB", "MiB", "GiB", "TiB", "PiB"],
    )
}

pub(crate) fn time(seconds: f64) -> String {
    scaled(seconds * 1e9, 1000.0, &["ns", "µs", "ms", "s"])
}

pub(crate) fn flop_rate(per_second: f64) -> String {
    scaled(
        per_second,
        1000.0,
        &["FLOP/s", "kFLOP/s", "MFLOP/s", "GFLOP/s", "TFLOP/s"],
    )
}

pub(crate) fn byte_rate(per_second: f64) -> String {
    scaled(per_second, 1000.0, &["B/s", "kB/s", "MB/s", "GB/s", "TB/s"])
}

pub(crate) fn clock(hertz: f64) -> String {
    scaled(hertz, 1000.0, &["Hz", "kHz", "MHz", "GHz"])
}

/// With commas between thousands.
pub(crate) fn count(count: u64) -> String {
    match count {
        0..1000 => count.to_string(),
        _ => format!("{},{:03}", self::count(count / 1000), count % 1000),
    }
}

pub(crate) fn percent(part: f64, whole: f64) -> String {
    format!(
        "{:.1}%",
        if whole > 0.0 {
            100.0 * part / whole
        } else {
            0.0
        }
    )
}

/// A user's name, which may hold line breaks or a terminal's escape codes. One of over `longest`
/// letters is cut in front, since its end tells steps apart best.
pub(crate) fn name(text: &str, longest: usize) -> String {
    let skipped = text.chars().count().saturating_sub(longest);
    let printable = |letter: char| {
        if letter.is_control() {
            '\u{fffd}'
        } else {
            letter
        }
    };
    let kept = text.chars().skip(skipped).map(printable);
    (skipped > 0)
        .then_some('…')
        .into_iter()
        .chain(kept)
        .collect()
}
