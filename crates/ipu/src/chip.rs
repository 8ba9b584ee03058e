//! The description of a tiled chip.

use std::fs::File;
use std::io::Read;
use std::ops::RangeInclusive;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tremula_graph::options::OptionError;
use tremula_graph::options::json::{MAX_JSON_BYTES, Node};
use tremula_graph::{Error, Result, Target};

/// Per-tile tables are dense, so the pool is bounded, at 64 full chips and some.
const MAX_TILES: usize = 1 << 17;

/// One or more identical tiled chips. In JSON, a key left out keeps the value of the chip that
/// the file is applied to.
///
/// ```
/// # use tremula_ipu::Chip;
/// let roomy = Chip::ipu2().with_json(r#"{"bytes_per_tile": 1048576}"#)?;
/// assert_eq!(roomy.tiles(), 1472);
/// # Ok::<(), tremula_graph::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Chip {
    /// The name shown in reports.
    pub name: String,
    /// Number of chips.
    pub ipus: usize,
    /// Tiles on each chip.
    pub tiles_per_ipu: usize,
    /// The memory of one tile.
    pub bytes_per_tile: u64,
    /// The share of that memory, at its top, that is interleaved.
    pub interleaved_proportion: f64,
    /// Cycles per second.
    pub clock_hz: f64,
    /// Worker threads on a tile. They take turns, so each issues once in this many cycles.
    pub workers: u64,
    /// Bytes that a worker loads or stores at once.
    pub data_path_bytes: u64,
    /// The most units of the matrix engine that work at once.
    pub amp_units: u64,
    /// Whether the matrix engine takes FP8 operands.
    pub fp8: bool,
    /// Bytes that a tile sends, and receives, in a cycle.
    pub exchange_bytes_per_cycle: f64,
    /// Neighbouring tiles that share a bus, and so receive a common message that much faster.
    pub tiles_per_bus: u64,
    /// Cycles of a barrier across one chip.
    pub sync_cycles: u64,
    /// Bytes per second that one chip sends to, and receives from, the others.
    pub link_bytes_per_second: f64,
    /// Seconds that a barrier across chips adds for each hop.
    pub link_latency_seconds: f64,
    /// Bytes per second between one chip and the host.
    pub host_bytes_per_second: f64,
}

impl Chip {
    /// The second-generation IPU, GC200: the device `IpuModel2`.
    pub fn ipu2() -> Self {
        Self {
            name: "IpuModel2".into(),
            ipus: 1,
            tiles_per_ipu: 1472,
            bytes_per_tile: 624 * 1024,
            interleaved_proportion: 416.0 / 624.0,
            clock_hz: 1.33e9,
            workers: 6,
            data_path_bytes: 8,
            amp_units: 16,
            fp8: false,
            exchange_bytes_per_cycle: 4.0,
            tiles_per_bus: 2,
            sync_cycles: 118,
            // Four links of 128 Gibit/s, at 85% efficiency.
            link_bytes_per_second: 4.0 * (16u64 << 30) as f64 * 0.85,
            link_latency_seconds: 30e-9,
            host_bytes_per_second: 64e9,
        }
    }

    /// Its successor with FP8, the chip of the C600 card: the device `IpuModel21`.
    pub fn ipu21() -> Self {
        Self {
            name: "IpuModel21".into(),
            clock_hz: 1.5e9,
            fp8: true,
            ..Self::ipu2()
        }
    }

    /// Tiles on all the chips together.
    pub fn tiles(&self) -> usize {
        self.ipus.saturating_mul(self.tiles_per_ipu)
    }

    /// What a graph for this chip is built on.
    pub fn target(&self) -> Result<Target> {
        self.validate()?;
        let target = Target::new(self.ipus, self.tiles_per_ipu)?;
        Ok(target
            .with_bytes_per_tile(self.bytes_per_tile)
            .with_workers_per_tile(self.workers as usize))
    }

    /// The address at which a tile's interleaved memory starts.
    pub(crate) fn interleaved_base(&self) -> u64 {
        (self.bytes_per_tile as f64 * (1.0 - self.interleaved_proportion)).round() as u64
    }

    /// This chip with the keys of a JSON object replaced. Numbers and booleans may be quoted.
    pub fn with_json(&self, json: &str) -> Result<Self> {
        let bad = |error| Error::invalid(format_args!("bad chip description: {error}"));
        let chip = json
            .parse()
            .and_then(|changes| self.changed(&changes))
            .map_err(bad)?;
        chip.validate()?;
        Ok(chip)
    }

    fn changed(&self, changes: &Node) -> std::result::Result<Self, OptionError> {
        let mut fields = serde_json::to_value(self).unwrap_or_default();
        let keys = fields.as_object().into_iter().flatten();
        changes.object(&keys.map(|(key, _)| key.as_str()).collect::<Vec<_>>())?;
        let mut chip = self.clone();
        // One key at a time, so that an error can name its key.
        for (key, node) in changes.members()? {
            fields[key] = match (node, &fields[key]) {
                (Node::Scalar(text), Value::String(_)) => text.as_str().into(),
                (_, Value::Bool(_)) => node.boolean().map_err(|error| error.within(key))?.into(),
                _ => node.into(),
            };
            chip = Self::deserialize(&fields)
                .map_err(|error| OptionError::new(key, error.to_string()))?;
        }
        Ok(chip)
    }

    /// This chip with the keys of a JSON file replaced. An error names the file.
    pub fn with_file(&self, path: &Path) -> Result<Self> {
        let read = || std::io::read_to_string(File::open(path)?.take(MAX_JSON_BYTES as u64 + 1));
        read()
            .map_err(Error::from)
            .and_then(|json| self.with_json(&json))
            .map_err(|error| error.context(path.display()))
    }

    /// Checks that every figure is one that a chip could have.
    pub fn validate(&self) -> Result<()> {
        let tiles = 1.0..=MAX_TILES as f64;
        within("ipus", self.ipus as f64, tiles.clone())?;
        within("tiles_per_ipu", self.tiles_per_ipu as f64, tiles.clone())?;
        within("ipus x tiles_per_ipu", self.tiles() as f64, tiles)?;
        within("bytes_per_tile", self.bytes_per_tile as f64, 1.0..=1e12)?;
        within(
            "interleaved_proportion",
            self.interleaved_proportion,
            0.0..=1.0,
        )?;
        within("clock_hz", self.clock_hz, 1.0..=1e12)?;
        within("workers", self.workers as f64, 1.0..=1024.0)?;
        power_of_two("data_path_bytes", self.data_path_bytes, 8..=256)?;
        power_of_two("amp_units", self.amp_units, 4..=1024)?;
        let exchange = self.exchange_bytes_per_cycle;
        within("exchange_bytes_per_cycle", exchange, 0.001..=1e6)?;
        within("tiles_per_bus", self.tiles_per_bus as f64, 1.0..=64.0)?;
        within("sync_cycles", self.sync_cycles as f64, 0.0..=1e9)?;
        let rates = 1e3..=1e18;
        within(
            "link_bytes_per_second",
            self.link_bytes_per_second,
            rates.clone(),
        )?;
        within("host_bytes_per_second", self.host_bytes_per_second, rates)?;
        within("link_latency_seconds", self.link_latency_seconds, 0.0..=1.0)
    }
}

fn within(key: &str, value: f64, range: RangeInclusive<f64>) -> Result<()> {
    if range.contains(&value) {
        return Ok(());
    }
    let (least, most) = range.into_inner();
    Err(Error::invalid(format!(
        "bad chip description: `{key}` is {value}, but must be from {least} to {most}"
    )))
}

fn power_of_two(key: &str, value: u64, range: RangeInclusive<u64>) -> Result<()> {
    if value.is_power_of_two() && range.contains(&value) {
        return Ok(());
    }
    let (least, most) = range.into_inner();
    Err(Error::invalid(format!(
        "bad chip description: `{key}` is {value}, but must be a power of two from {least} to {most}"
    )))
}
