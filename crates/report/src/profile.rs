//! The data of a profile.

use std::ops::Range;

use serde::Serialize;

/// The steps, plans and memory of a compiled graph, with whatever its recorded runs added.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Profile {
    /// The device's name, such as `Cpu` or `IpuModel2`.
    pub device: String,
    /// What the steps run on.
    pub hardware: Hardware,
    /// One entry per program of the engine, by index.
    pub programs: Vec<ProgramProfile>,
    /// How each planned operation is computed.
    pub plans: Vec<PlanReport>,
    /// The memory of the whole device.
    pub memory: Memory,
    /// Requests that the compiler could not honour as given.
    pub warnings: Vec<String>,
}

impl Profile {
    /// The tiles, if the device is a tiled chip.
    pub fn tiles(&self) -> Option<&Tiles> {
        match &self.hardware {
            Hardware::Host(_) => None,
            Hardware::Tiles(tiles) => Some(tiles),
        }
    }

    /// The steps of all programs, in order.
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.programs.iter().flat_map(|program| &program.steps)
    }
}

/// The machine behind a profile.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Hardware {
    /// This computer. Times are measured.
    Host(Host),
    /// A modelled tiled chip. Times are estimated cycles over the clock.
    Tiles(Tiles),
}

/// A CPU, and the limits that its steps are held against.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Host {
    /// The processor or its vector level, for people.
    pub description: String,
    /// Threads that run the steps.
    pub threads: usize,
    /// Float operations per second on those threads; 0 if unknown.
    pub peak_flops: f64,
    /// Bytes per second to and from main memory; 0 if unknown.
    pub memory_bandwidth: f64,
}

/// One or more tiled chips, and how full each tile is.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Tiles {
    /// Number of chips.
    pub chips: usize,
    /// The memory of one tile.
    pub bytes_per_tile: u64,
    /// Cycles per second.
    pub clock_hz: f64,
    /// Vertices in the graph.
    pub vertices: u64,
    /// Compute sets in the graph.
    pub compute_sets: u64,
    /// Variables in the graph, the compiler's temporaries included.
    pub variables: u64,
    /// The memory of each tile at its own peak.
    pub usage: Vec<TileBytes>,
}

impl Tiles {
    /// The tile that needs the most memory, gaps included, and of those the first that holds most.
    pub fn fullest(&self) -> usize {
        let tiles = self.usage.iter().enumerate().rev();
        let fullest = tiles.max_by_key(|(_, tile)| (tile.with_gaps(), tile.used()));
        fullest.map_or(0, |(index, _)| index)
    }

    /// The bytes that the fullest tile needs, gaps included.
    pub fn max_tile_bytes(&self) -> u64 {
        let bytes = self.usage.iter().map(TileBytes::with_gaps);
        bytes.max().unwrap_or(0)
    }

    /// How many tiles need more memory than they have.
    pub fn overflowing(&self) -> usize {
        let overflows = |tile: &&TileBytes| tile.with_gaps() > self.bytes_per_tile;
        self.usage.iter().filter(overflows).count()
    }

    /// Whether every tile has the memory that it needs.
    pub fn fits(&self) -> bool {
        self.overflowing() == 0
    }
}

/// The bytes of one tile at its peak, by content.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct TileBytes {
    /// Vertex, control and exchange code, vertex state and stacks.
    pub code: u64,
    /// Constants, and variables that keep their values between runs.
    pub always_live: u64,
    /// The peak of the variables that share addresses.
    pub temporary: u64,
    /// Addresses below the highest in use that placement rules leave empty.
    pub gaps: u64,
}

impl TileBytes {
    /// The bytes that hold something.
    pub fn used(&self) -> u64 {
        let data = self.always_live.saturating_add(self.temporary);
        data.saturating_add(self.code)
    }

    /// The highest address in use: the figure that must fit.
    pub fn with_gaps(&self) -> u64 {
        self.used().saturating_add(self.gaps)
    }
}

/// The steps of one program.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct ProgramProfile {
    /// Runs recorded while profiling was on.
    pub runs: u64,
    /// Each step once, in program order.
    pub steps: Vec<Step>,
}

impl ProgramProfile {
    /// The cycles of one pass, without host transfers: each step once, however often a loop
    /// repeats it. It needs no run, and is 0 on a CPU.
    pub fn pass_cycles(&self) -> u64 {
        let cycles = self.steps.iter().map(|step| step.cycles.on_device());
        cycles.fold(0, u64::saturating_add)
    }
}

/// A kernel on a CPU; on tiles, one round of sync, exchange and compute.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Step {
    /// The debug name of the operation that it belongs to.
    pub name: String,
    /// What it does, in a word or two: `convolution`, `map`, `copy`.
    pub kind: String,
    /// How often it ran in the recorded runs. Before any run, a model gives the count for one.
    pub executions: u64,
    /// The time of all those executions together.
    pub seconds: f64,
    /// The cycles of one execution on tiles; all 0 on a CPU.
    pub cycles: Cycles,
    /// Arithmetic operations in one execution.
    pub flops: u64,
    /// Bytes read and written (on tiles, exchanged) in one execution.
    pub bytes: u64,
    /// Memory in use during the step: of the process's buffers, or of the fullest tile.
    pub live_bytes: u64,
    /// Tiles that compute in it; 0 on a CPU.
    pub active_tiles: usize,
    /// The entries of [`Profile::plans`] that it carries out.
    pub plans: Range<usize>,
}

/// Where the cycles of a step go. A phase lasts as long as its slowest tile.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Cycles {
    /// The barrier before the exchange.
    pub sync: u64,
    /// Moving data between the tiles of a chip.
    pub exchange: u64,
    /// Moving data between chips.
    pub global_exchange: u64,
    /// Moving data to or from the host.
    pub host_exchange: u64,
    /// Running vertices.
    pub compute: u64,
}

impl Cycles {
    /// All cycles but those of host transfers.
    pub fn on_device(&self) -> u64 {
        let phases = [self.sync, self.exchange, self.global_exchange, self.compute];
        phases.into_iter().fold(0, u64::saturating_add)
    }

    /// All cycles.
    pub fn total(&self) -> u64 {
        self.on_device().saturating_add(self.host_exchange)
    }
}

/// The plan of one operation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct PlanReport {
    /// The operation's debug name.
    pub name: String,
    /// The plan, as lines of plain text.
    pub text: String,
}

/// The memory of a whole device, in bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Memory {
    /// Named parts that add up to the total, such as `constants`, `temporaries` and `scratch`.
    pub parts: Vec<(String, u64)>,
    /// The largest variables, largest first; on tiles, those at the fullest tile's peak.
    pub largest: Vec<LiveVariable>,
}

impl Memory {
    /// The sum of the parts.
    pub fn total(&self) -> u64 {
        let bytes = self.parts.iter().map(|(_, bytes)| *bytes);
        bytes.fold(0, u64::saturating_add)
    }
}

/// A variable and the memory that it takes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct LiveVariable {
    /// Its debug name.
    pub name: String,
    /// Its bytes; on tiles, those on the fullest tile.
    pub bytes: u64,
}
