//! Gives each convolution of a step its plan and its tiles.

use std::hash::{BuildHasher, Hash};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use rustc_hash::{FxBuildHasher, FxHashMap};
use tremula_graph::conv::ConvParams;
use tremula_graph::options::{ConvOptions, MultiConvOptions, PlanType};
use tremula_graph::{Error, Result};

use super::planner::Planner;
use super::{Plan, constraints};
use crate::Chip;

/// The process keeps this many schedules, a few kilobytes each, and then starts afresh.
const CACHED_SCHEDULES: usize = 4096;

/// Convolutions to plan together, on a pool of tiles numbered from 0.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Request {
    pub convolutions: Arc<[(ConvParams, Arc<ConvOptions>)]>,
    pub options: MultiConvOptions,
    pub tiles: usize,
}

/// A plan and the tiles of the pool that it runs on.
#[derive(Clone, Debug)]
pub(crate) struct Seat {
    pub plan: Plan,
    pub start_tile: usize,
    pub is_descending: bool,
}

impl Seat {
    /// The plan's tiles in its own order, which wraps round a pool of `pool` tiles.
    pub fn tiles(&self, pool: usize) -> impl Iterator<Item = usize> {
        let step = if self.is_descending { pool - 1 } else { 1 };
        (0..self.plan.partition.tiles() as usize)
            .map(move |index| (self.start_tile + index * step) % pool)
    }

    fn alone(plan: Plan, pool: usize) -> Self {
        let params = &plan.params;
        // The passes of one layer trade these three sizes among themselves, and so dither alike.
        let mut sizes = [params.batch, params.in_channels, params.out_channels];
        sizes.sort_unstable();
        let dither = if plan.options.enable_conv_dithering {
            hash((sizes, params.groups))
        } else {
            0
        };
        // Even, so that pairs of tiles stay on their bus.
        Self {
            start_tile: (dither / 2 % pool) & !1,
            is_descending: dither % 2 == 1,
            plan,
        }
    }
}

fn hash(value: impl Hash) -> usize {
    (FxBuildHasher.hash_one(value) >> 8) as usize
}

/// The answer to a [`Request`].
#[derive(Debug)]
pub(crate) struct Schedule {
    /// One for each convolution; `None` where there is nothing to compute.
    pub seats: Vec<Option<Seat>>,
    /// Whether they run at the same time, on disjoint tiles.
    pub is_parallel: bool,
    pub warning: Option<String>,
}

impl Request {
    /// Plans the convolutions, or finds them in the process's cache.
    pub fn schedule(&self, chip: &Chip) -> Result<Arc<Schedule>> {
        type Cache = FxHashMap<(String, Request), Arc<Schedule>>;
        static CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(Mutex::default);
        let cache = || CACHE.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (format!("{chip:?}"), self.clone());
        if let Some(schedule) = cache().get(&key) {
            return Ok(schedule.clone());
        }
        let schedule = Arc::new(self.plan(chip)?);
        let mut cache = cache();
        if cache.len() >= CACHED_SCHEDULES {
            cache.clear();
        }
        cache.insert(key, schedule.clone());
        Ok(schedule)
    }

    fn plan(&self, chip: &Chip) -> Result<Schedule> {
        let canonical: Vec<_> = self
            .convolutions
            .iter()
            .map(|(params, _)| params.canonicalize())
            .collect();
        let mut planners = Vec::new();
        for (index, (params, (_, options))) in canonical.iter().zip(&*self.convolutions).enumerate()
        {
            constraints::check(params, options)?;
            let counts = [
                params.batch,
                params.groups,
                params.in_channels,
                params.out_channels,
            ];
            if !counts.contains(&0) && params.dims.iter().all(|dim| dim.computed_size() > 0) {
                planners.push((index, Planner::new(chip, params, options.clone())));
            }
        }
        let mut schedule = Schedule {
            seats: vec![None; canonical.len()],
            is_parallel: false,
            warning: None,
        };
        if planners.len() > 1 && self.options.plan_type == PlanType::Parallel {
            self.check_counters_agree()?;
            planners.sort_by_cached_key(|(index, _)| canonical[*index].flops());
            planners.rotate_right(1);
            match self.side_by_side(chip, &planners) {
                Ok(seats) => {
                    return Ok(Schedule {
                        seats,
                        is_parallel: true,
                        warning: None,
                    });
                }
                Err(why) => {
                    schedule.warning =
                        Some(format!("the convolutions run one after another: {why}"))
                }
            }
        }
        for (index, planner) in planners {
            schedule.seats[index] = Some(Seat::alone(planner.plan(self.tiles as u64)?, self.tiles));
        }
        Ok(schedule)
    }

    fn check_counters_agree(&self) -> Result<()> {
        let counts =
            |(_, options): &&(_, Arc<ConvOptions>)| options.insert_transforms_cycle_count_progs;
        match self.convolutions.iter().filter(counts).count() % self.convolutions.len() {
            0 => Ok(()),
            _ => Err(Error::invalid_option(
                "insertTransformsCycleCountProgs must agree across a parallel multi-convolution",
            )),
        }
    }

    /// `planners` has the largest convolution first, and then the rest from the smallest up.
    fn side_by_side(
        &self,
        chip: &Chip,
        planners: &[(usize, Planner)],
    ) -> Result<Vec<Option<Seat>>, &'static str> {
        let (count, tiles) = (planners.len() as u64, self.tiles as u64);
        if count > tiles {
            return Err("there are more of them than tiles");
        }
        if self.tiles > chip.tiles_per_ipu {
            return Err("the tiles span several chips");
        }
        if self
            .convolutions
            .iter()
            .any(|(_, options)| options.enable_conv_dithering)
        {
            return Err("dithering is on");
        }
        let reserved = u64::from(self.options.per_conv_reserved_tiles).clamp(1, tiles / count);
        let mut seats = vec![None; self.convolutions.len()];
        let (mut used, mut longest) = (0, None::<f64>);
        for (waiting, (index, planner)) in (0..count).rev().zip(planners) {
            let free = tiles - used - waiting * reserved;
            let fastest = planner
                .plan(free)
                .map_err(|_| "one has no plan on its share of the tiles")?;
            if fastest.estimate.footprint > chip.bytes_per_tile as f64 {
                return Err("one does not fit its share of the tiles");
            }
            let back_off = 1.0 + waiting as f64 * self.options.cycle_back_off;
            let cycles = longest
                .unwrap_or(fastest.estimate.cycles * back_off)
                .max(fastest.estimate.cycles);
            let plan = planner.narrowest(free, cycles, fastest);
            longest = Some(longest.unwrap_or(0.0).max(plan.estimate.cycles));
            let start_tile = used as usize;
            used += plan.partition.tiles();
            seats[*index] = Some(Seat {
                plan,
                start_tile,
                is_descending: false,
            });
        }
        Ok(seats)
    }
}
