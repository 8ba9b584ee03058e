//! The memory of every tile over the steps, and its peak.

use std::ops::RangeInclusive;
use std::rc::Rc;
use std::sync::Arc;

use tremula_report::{LiveVariable, TileBytes};

use super::layout::Shares;
use crate::Chip;

/// Memory that a variable or a temporary takes on some tiles.
#[derive(Clone)]
pub(super) struct Claim {
    pub name: Arc<str>,
    pub shares: Rc<Shares>,
    /// The bytes that one unit of the shares stands for, and the most units on a tile.
    pub unit: u64,
    pub most: u64,
    /// When it is live; `None` is always.
    pub steps: Option<RangeInclusive<usize>>,
}

impl Claim {
    fn bytes_of(&self, units: u64) -> u64 {
        units.min(self.most).saturating_mul(self.unit)
    }

    fn bytes(&self) -> impl Iterator<Item = (usize, u64)> {
        self.shares
            .tiles
            .iter()
            .map(|&(tile, units)| (tile, self.bytes_of(units)))
    }
}

/// What the claims add up to.
pub(super) struct Usage {
    pub tiles: Vec<TileBytes>,
    /// The step at which each tile peaks, if its use varies.
    pub peak_steps: Vec<Option<usize>>,
    /// The bytes of the fullest tile during each step.
    pub live_bytes: Vec<u64>,
}

/// Sweeps the steps. `code` and `interleaved` give each tile's bytes of code, and the most that it
/// ever needs of interleaved memory.
pub(super) fn usage(
    chip: &Chip,
    claims: &[Claim],
    steps: usize,
    code: &[u64],
    interleaved: &[u64],
) -> Usage {
    let mut live = code.to_vec();
    let (mut starts, mut ends) = (Vec::new(), Vec::new());
    for claim in claims {
        match &claim.steps {
            None => claim
                .bytes()
                .for_each(|(tile, bytes)| live[tile] = live[tile].saturating_add(bytes)),
            Some(steps) => {
                starts.push((*steps.start(), claim));
                ends.push((*steps.end(), claim));
            }
        }
    }
    starts.sort_by_key(|event| event.0);
    ends.sort_by_key(|event| event.0);
    let (mut starts, mut ends) = (starts.into_iter().peekable(), ends.into_iter().peekable());

    let (base, mut peaks) = (live.clone(), live.clone());
    let (mut peak_steps, mut live_bytes) = (vec![None; live.len()], Vec::with_capacity(steps));
    for step in 0..steps {
        while let Some((_, claim)) = starts.next_if(|event| event.0 <= step) {
            for (tile, bytes) in claim.bytes() {
                live[tile] = live[tile].saturating_add(bytes);
                if live[tile] > peaks[tile] {
                    (peaks[tile], peak_steps[tile]) = (live[tile], Some(step));
                }
            }
        }
        live_bytes.push(live.iter().copied().max().unwrap_or(0));
        while let Some((_, claim)) = ends.next_if(|event| event.0 <= step) {
            claim
                .bytes()
                .for_each(|(tile, bytes)| live[tile] = live[tile].saturating_sub(bytes));
        }
    }
    let tile = |tile: usize| {
        let top = if interleaved[tile] > 0 {
            chip.interleaved_base().saturating_add(interleaved[tile])
        } else {
            0
        };
        TileBytes {
            code: code[tile],
            always_live: base[tile] - code[tile],
            temporary: peaks[tile] - base[tile],
            gaps: top.saturating_sub(peaks[tile]),
        }
    };
    Usage {
        tiles: (0..live.len()).map(tile).collect(),
        peak_steps,
        live_bytes,
    }
}

/// The `count` largest claims on `tile` during `step`.
pub(super) fn largest(
    claims: &[Claim],
    tile: usize,
    step: Option<usize>,
    count: usize,
) -> Vec<LiveVariable> {
    let is_live = |claim: &&Claim| {
        claim
            .steps
            .as_ref()
            .is_none_or(|steps| step.is_some_and(|step| steps.contains(&step)))
    };
    let sized = claims
        .iter()
        .filter(is_live)
        .map(|claim| (claim.bytes_of(claim.shares.on(tile)), claim));
    let mut sized: Vec<_> = sized.filter(|(bytes, _)| *bytes > 0).collect();
    sized.sort_by_key(|(bytes, _)| std::cmp::Reverse(*bytes));
    sized
        .into_iter()
        .take(count)
        .map(|(bytes, claim)| LiveVariable {
            name: claim.name.to_string(),
            bytes,
        })
        .collect()
}
