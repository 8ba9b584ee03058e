//! Plans one convolution: lists the candidates, applies the memory bound, and falls back.

use std::sync::Arc;

use tremula_graph::Result;
use tremula_graph::conv::ConvParams;
use tremula_graph::options::{ConvOptions, LevelConstraints, PartialsType, Pass};

use super::cost::{Pricer, Source};
use super::goal::{Goal, Limit};
use super::method::{self, Family, Method};
use super::piece::Sizes;
use super::problem::{Problem, Transform};
use super::space::Space;
use super::types::{Precision, Types};
use super::{Plan, constraints, is_weight_update, search, transforms};
use crate::Chip;

/// One way to compute the convolution, before it is cut up.
struct Candidate {
    /// An index into the planner's problems.
    problem: usize,
    method: Method,
    tile_expand_dims: Vec<usize>,
}

/// The candidates of one convolution, which can be searched for any goal and number of tiles.
pub(super) struct Planner<'a> {
    chip: &'a Chip,
    params: &'a ConvParams,
    options: Arc<ConvOptions>,
    types: Types,
    pinned: LevelConstraints,
    problems: Vec<(Transform, Problem)>,
    candidates: Vec<Candidate>,
}

impl<'a> Planner<'a> {
    /// `params` must be canonical and compute something, and the constraints must have passed
    /// [`constraints::check`].
    pub fn new(chip: &'a Chip, params: &'a ConvParams, options: Arc<ConvOptions>) -> Self {
        let level = |level| {
            options
                .plan_constraints
                .levels
                .get(&level)
                .cloned()
                .unwrap_or_default()
        };
        let (pinned, pinned_on_tile) = (level(0), level(1).transform.expand_dims);
        let types = Types::new(params, &options);
        let problems = transforms::candidates(chip, params, &options, &pinned);
        let mut candidates = Vec::new();
        for (index, (_, problem)) in problems.iter().enumerate() {
            let may_expand =
                options.enable_tile_level_expand_dims && !options.disable_transformations;
            let windowed = (0..problem.axes.len())
                .rev()
                .filter(|&dim| may_expand && problem.axes[dim].kernel.size() > 1);
            let on_tile =
                transforms::dim_sets(&pinned_on_tile, &windowed.take(2).collect::<Vec<_>>());
            for method in method::candidates(chip, problem, &types, &options) {
                let is_amp = matches!(method.family, Family::Amp { .. });
                let allowed = on_tile.iter().filter(|dims| is_amp || dims.is_empty());
                candidates.extend(allowed.map(|dims| Candidate {
                    problem: index,
                    method,
                    tile_expand_dims: dims.clone(),
                }));
            }
        }
        Self {
            chip,
            params,
            options,
            types,
            pinned,
            problems,
            candidates,
        }
    }

    /// The fastest plan within the memory bound, or as near to the bound as any plan comes.
    pub fn plan(&self, tiles: u64) -> Result<Plan> {
        let memory = self.chip.bytes_per_tile as f64;
        // A plan that leaves no room for its own operands is taken only if no other does.
        let mut plans = [memory, f64::INFINITY]
            .into_iter()
            .filter_map(|footprint| self.plan_within(tiles, footprint));
        plans
            .next()
            .ok_or_else(|| constraints::unmet(self.chip, self.params, &self.options, tiles))
    }

    fn plan_within(&self, tiles: u64, footprint: f64) -> Option<Plan> {
        let memory = self.chip.bytes_per_tile as f64;
        let asked = self.options.available_memory_proportion * memory;
        let search = |goal, bytes| self.search(tiles, goal, Limit { bytes, footprint });
        if asked == 0.0 {
            return search(Goal::Memory, f64::INFINITY);
        }
        if let Some(plan) = search(Goal::Cycles, asked) {
            return Some(plan);
        }
        search(Goal::Any, f64::INFINITY)?;
        let doubled = |bytes: &f64| (*bytes < memory).then_some((2.0 * bytes).max(1.0));
        let bounds = std::iter::successors(Some(asked), doubled).skip(1);
        let mut plan = bounds
            .chain([f64::INFINITY])
            .find_map(|bytes| search(Goal::Cycles, bytes))?;
        plan.warnings.push(format!(
            "no plan keeps its temporaries within availableMemoryProportion ({asked:.0} bytes a tile); this one takes {}",
            plan.estimate.bytes
        ));
        Some(plan)
    }

    /// The plan on the fewest of `tiles` tiles that takes at most `cycles`, and keeps to the memory
    /// that `fastest` was allowed.
    pub fn narrowest(&self, tiles: u64, cycles: f64, fastest: Plan) -> Plan {
        let memory = self.chip.bytes_per_tile as f64;
        let bytes = (self.options.available_memory_proportion * memory).max(fastest.estimate.bytes);
        match self.search(
            tiles,
            Goal::Tiles { cycles },
            Limit {
                bytes,
                footprint: memory,
            },
        ) {
            Some(plan) => Plan {
                warnings: fastest.warnings,
                ..plan
            },
            None => fastest,
        }
    }

    pub fn search(&self, tiles: u64, goal: Goal, limit: Limit) -> Option<Plan> {
        self.search_with(tiles, goal, limit, true)
    }

    pub fn search_with(&self, tiles: u64, goal: Goal, limit: Limit, prunes: bool) -> Option<Plan> {
        let resident_bytes = self.resident_bytes();
        let spaces: Vec<_> = self
            .candidates
            .iter()
            .map(|candidate| self.space(candidate, resident_bytes))
            .collect();
        let found = search::search(&spaces, tiles, goal, limit, prunes)?;
        let candidate = &self.candidates[found.space];
        let (transform, problem) = self.problems[candidate.problem].clone();
        Some(Plan {
            params: self.params.clone(),
            options: self.options.clone(),
            transform,
            tile_expand_dims: candidate.tile_expand_dims.clone(),
            problem,
            method: candidate.method,
            partition: found.partition,
            types: self.types,
            estimate: found.estimate,
            warnings: self.type_warning().into_iter().collect(),
        })
    }

    fn resident_bytes(&self) -> f64 {
        let types = [
            self.params.input_type,
            self.params.input_type,
            self.params.output_type,
        ];
        let shapes = self.params.grouped_shapes().into_iter().zip(types);
        shapes
            .map(|(shape, ty)| shape.iter().product::<usize>() as f64 * ty.size() as f64)
            .sum()
    }

    /// The planner prices operands as the layers around would leave them: on other tiles, and
    /// transposed unless the plan keeps the pass's own orientation.
    fn space(&self, candidate: &Candidate, resident_bytes: f64) -> Space<'_> {
        let (transform, problem) = &self.problems[candidate.problem];
        let is_turned = transform.swap_operands != transforms::naturally_swapped(&self.options);
        let is_update = is_weight_update(self.options.pass);
        let mut sources = [if is_turned || is_update {
            Source::Transposed
        } else {
            Source::Elsewhere
        }; 2];
        if self.options.pass == Pass::FcTrainingBwd {
            sources[usize::from(!transform.swap_operands)] = Source::Transposed;
        }
        Space {
            sizes: Sizes::new(problem, candidate.method, &candidate.tile_expand_dims),
            pricer: Pricer {
                chip: self.chip,
                options: &self.options,
                types: &self.types,
                method: candidate.method,
                sources,
                unfolded_runs: problem.unfolded_runs,
                transposes_output: is_turned && !is_update,
            },
            pinned: &self.pinned.partition,
            splits_channels: problem.combined == 1,
            resident_bytes,
        }
    }

    fn type_warning(&self) -> Option<String> {
        match (self.options.partials_type, self.types.partial) {
            (PartialsType::Half, Precision::Float) => Some(
                "half partials are widened to float, to match the operands or the result".into(),
            ),
            (PartialsType::Float, Precision::Half) => {
                Some("quarter operands are summed in half partials".into())
            }
            _ => None,
        }
    }
}
