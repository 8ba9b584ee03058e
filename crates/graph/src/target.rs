//! The machine that a graph is built for.

use std::ops::Range;

use crate::{Result, ensure, limits};

/// What a graph needs to know of a device, so that tile mappings and virtual graphs have a meaning.
///
/// The default is one chip of 1472 tiles with no memory limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    ipus: usize,
    tiles_per_ipu: usize,
    bytes_per_tile: Option<u64>,
    workers_per_tile: usize,
}

impl Default for Target {
    fn default() -> Self {
        Self {
            ipus: 1,
            tiles_per_ipu: 1472,
            bytes_per_tile: None,
            workers_per_tile: 6,
        }
    }
}

impl Target {
    /// `ipus` chips of `tiles_per_ipu` tiles, each with six workers and no memory limit.
    pub fn new(ipus: usize, tiles_per_ipu: usize) -> Result<Self> {
        ensure!(ipus > 0, "a target needs at least one IPU");
        ensure!(
            tiles_per_ipu > 0,
            "a target needs at least one tile per IPU"
        );
        limits::check(
            "tiles",
            ipus.saturating_mul(tiles_per_ipu),
            limits::MAX_TILES,
        )?;
        Ok(Self {
            ipus,
            tiles_per_ipu,
            ..Self::default()
        })
    }

    /// The same target with this much memory on each tile.
    #[must_use]
    pub fn with_bytes_per_tile(self, bytes: u64) -> Self {
        Self {
            bytes_per_tile: Some(bytes),
            ..self
        }
    }

    /// The same target with this many workers on each tile, and at least one.
    #[must_use]
    pub fn with_workers_per_tile(self, workers: usize) -> Self {
        Self {
            workers_per_tile: workers.max(1),
            ..self
        }
    }

    /// The number of chips.
    pub fn ipus(&self) -> usize {
        self.ipus
    }

    /// The number of tiles of each chip.
    pub fn tiles_per_ipu(&self) -> usize {
        self.tiles_per_ipu
    }

    /// The number of tiles of all chips together.
    pub fn tiles(&self) -> usize {
        self.ipus * self.tiles_per_ipu
    }

    /// The tiles of chip `ipu`, to make a virtual graph from.
    pub fn tiles_of_ipu(&self, ipu: usize) -> Result<Range<usize>> {
        ensure!(
            ipu < self.ipus,
            "there is no IPU {ipu}: the target has {}",
            self.ipus
        );
        Ok(ipu * self.tiles_per_ipu..(ipu + 1) * self.tiles_per_ipu)
    }

    /// The memory of one tile, if it is limited.
    pub fn bytes_per_tile(&self) -> Option<u64> {
        self.bytes_per_tile
    }

    /// How many workers run a multi-worker vertex.
    pub fn workers_per_tile(&self) -> usize {
        self.workers_per_tile
    }
}
