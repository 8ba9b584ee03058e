//! What the chip's basic actions cost: syncs, exchanges, copies and simple loops.
//!
//! Cycles and bytes are `f64`. They are whole numbers, exact for anything that could fit a chip,
//! and the absurd sizes that a user may ask about cannot overflow them.

use crate::Chip;

/// The share of an exchange's cycles in which a bus carries data: 0.28 cycles a byte, not 0.25.
const BUS_UTILISATION: f64 = 0.25 / 0.28;
/// Entering a tile's exchange code, a message's flight across the chip, and starting the compute
/// set that follows. Nothing published gives it, so it is fitted: see `docs/ipu-model.md`.
const EXCHANGE_LATENCY: f64 = 200.0;
/// Pointing the receiver at another sender, and the sender at another address.
const MESSAGE_CYCLES: f64 = 2.0;
/// Exchange moves whole words.
pub(crate) const WORD_BYTES: f64 = 4.0;
/// A change of layout moves one block's innermost row at a time: 16 halves or 8 floats.
pub(crate) const TRANSPOSED_RUN_BYTES: f64 = 32.0;
/// The supervisor's cycles to start the workers of a simple vertex.
const SUPERVISOR_CYCLES: f64 = 11.0;
/// A worker's cycles to read a simple vertex's state and to finish its loop's remainder.
const WORKER_SETUP: f64 = 27.0;
/// A worker's cycles to read the descriptor of one more run of a copy.
const RUN_SETUP: f64 = 6.0;

/// `count / parts`, rounded up.
pub(crate) fn ceil_div(count: f64, parts: f64) -> f64 {
    // On the baseline x86-64 `ceil` is a call, which took a fifth of the planner's time.
    let quotient = count / parts;
    let whole = quotient as i64 as f64;
    if whole < quotient {
        (whole + 1.0).max(quotient)
    } else {
        whole
    }
}

/// One bulk-synchronous round on the slowest tile: an exchange, if any, and then a compute set.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Round {
    /// Cycles of exchange within a chip.
    pub exchange: f64,
    /// Cycles of exchange between chips.
    pub link: f64,
    /// Cycles of vertices.
    pub compute: f64,
}

impl Round {
    pub fn compute(compute: f64) -> Self {
        Self {
            compute,
            ..Self::default()
        }
    }

    /// Both rounds' work, done by the same tiles under one sync.
    pub fn then(self, other: Self) -> Self {
        Self {
            exchange: self.exchange + other.exchange,
            link: self.link + other.link,
            compute: self.compute + other.compute,
        }
    }

    /// Both rounds' work, done side by side on different tiles.
    pub fn beside(self, other: Self) -> Self {
        Self {
            exchange: self.exchange.max(other.exchange),
            link: self.link.max(other.link),
            compute: self.compute.max(other.compute),
        }
    }

    /// The work of `count` such rounds.
    pub fn times(self, count: f64) -> Self {
        Self {
            exchange: self.exchange * count,
            link: self.link * count,
            compute: self.compute * count,
        }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl Chip {
    /// The barriers before a round, with the fixed part of its exchange.
    pub(crate) fn sync_before(&self, round: Round) -> f64 {
        let mut cycles = 0.0;
        if round.exchange > 0.0 || round.link > 0.0 {
            cycles += self.sync_cycles as f64 + EXCHANGE_LATENCY;
        }
        if round.link > 0.0 {
            let hops = 1 + self.ipus / 4;
            cycles += (self.link_latency_seconds * self.clock_hz * hops as f64).ceil();
        }
        cycles
    }

    pub(crate) fn round_cycles(&self, round: Round) -> f64 {
        self.sync_before(round) + round.exchange + round.link + round.compute
    }

    /// Sending or receiving `bytes` on one tile, in long messages.
    pub(crate) fn exchange_cycles(&self, bytes: f64) -> f64 {
        if self.tiles() == 1 {
            return 0.0;
        }
        ceil_div(bytes, self.exchange_bytes_per_cycle * BUS_UTILISATION)
    }

    /// What one tile receives in so many cycles of long messages.
    pub(crate) fn exchanged_bytes(&self, cycles: f64) -> f64 {
        cycles * self.exchange_bytes_per_cycle * BUS_UTILISATION
    }

    /// Receiving `bytes` in one message from each of `senders` tiles.
    pub(crate) fn gathering_cycles(&self, bytes: f64, senders: f64) -> f64 {
        match self.exchange_cycles(bytes) {
            0.0 => 0.0,
            cycles => cycles + senders.min(ceil_div(bytes, WORD_BYTES)) * MESSAGE_CYCLES,
        }
    }

    /// Sending or receiving `bytes` in messages of `run` bytes each.
    pub(crate) fn fragmented_exchange_cycles(&self, bytes: f64, run: f64) -> f64 {
        self.gathering_cycles(bytes, ceil_div(bytes, run.max(WORD_BYTES)))
    }

    /// Moving `bytes` into or out of one chip.
    pub(crate) fn link_cycles(&self, bytes: f64) -> f64 {
        ceil_div(bytes * self.clock_hz, self.link_bytes_per_second)
    }

    /// Moving `bytes` between the host and `chips` chips.
    pub(crate) fn host_cycles(&self, bytes: f64, chips: usize) -> f64 {
        (bytes * self.clock_hz / (self.host_bytes_per_second * chips as f64)).ceil()
    }

    /// The elements of `size` bytes that a worker handles at once.
    pub(crate) fn vector_width(&self, size: f64) -> f64 {
        (self.data_path_bytes as f64 / size).max(1.0)
    }

    /// A vertex whose workers share `trips` trips round a loop of `cycles` cycles.
    pub(crate) fn loop_cycles(&self, trips: f64, cycles: f64) -> f64 {
        if trips == 0.0 {
            return 0.0;
        }
        let workers = self.workers as f64;
        SUPERVISOR_CYCLES
            + workers * (WORKER_SETUP + ceil_div(ceil_div(trips, workers) * cycles, 1.0))
    }

    /// Copying `bytes` within a tile, in runs of `run` bytes.
    pub(crate) fn copy_cycles(&self, bytes: f64, run: f64) -> f64 {
        let width = self.data_path_bytes as f64;
        let per_trip = 1.0 + RUN_SETUP * width / run.max(WORD_BYTES);
        self.loop_cycles(ceil_div(bytes, width), per_trip)
    }

    /// Transposing small blocks of `bytes` in all within a tile: each vector is loaded, shuffled
    /// in two passes and stored.
    pub(crate) fn transpose_cycles(&self, bytes: f64) -> f64 {
        self.loop_cycles(ceil_div(bytes, self.data_path_bytes as f64), 4.0)
    }

    /// Converting `elements` between floating-point types, a vector of floats a cycle.
    pub(crate) fn cast_cycles(&self, elements: f64) -> f64 {
        self.loop_cycles(ceil_div(elements, self.vector_width(4.0)), 1.0)
    }
}
