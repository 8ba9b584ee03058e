//! What a search minimises, and within which limits.

/// What a plan costs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Estimate {
    pub cycles: f64,
    /// Temporary bytes on a tile.
    pub bytes: f64,
    /// The highest address on a tile that also holds its share of the operands and the result.
    pub footprint: f64,
    pub tiles: u64,
}

impl Estimate {
    /// A lower bound that knows only of cycles.
    pub(super) fn at_least(cycles: f64) -> Self {
        Self {
            cycles,
            bytes: 0.0,
            footprint: 0.0,
            tiles: 1,
        }
    }
}

/// The most memory that a plan may take, in the terms of an [`Estimate`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Limit {
    pub bytes: f64,
    pub footprint: f64,
}

impl Limit {
    pub const NONE: Self = Self {
        bytes: f64::INFINITY,
        footprint: f64::INFINITY,
    };

    pub fn admits(self, estimate: Estimate) -> bool {
        estimate.bytes <= self.bytes && estimate.footprint <= self.footprint
    }
}

/// What the search minimises.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Goal {
    Cycles,
    Memory,
    /// The fewest tiles that finish within `cycles`.
    Tiles {
        cycles: f64,
    },
    /// Nothing: the first plan ends the search.
    Any,
}

/// Figures in order of importance, as bits, which sort as non-negative numbers do.
pub(super) type Score = [u64; 3];

impl Goal {
    /// Lower is better; `None` is out of bounds.
    pub(super) fn score(self, estimate: Estimate, limit: Limit) -> Option<Score> {
        let Estimate {
            cycles,
            bytes,
            tiles,
            ..
        } = estimate;
        let figures = match self {
            _ if !limit.admits(estimate) => return None,
            Self::Cycles => [cycles, bytes, 0.0],
            Self::Memory => [bytes, cycles, 0.0],
            Self::Tiles { cycles: most } if cycles > most => return None,
            Self::Tiles { .. } => [tiles as f64, cycles, bytes],
            Self::Any => [0.0; 3],
        };
        Some(figures.map(f64::to_bits))
    }
}
