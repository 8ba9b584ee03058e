//! The convolution planner: which method, transforms and splits are fastest within a memory bound.

mod constraints;
mod cost;
mod goal;
mod method;
mod multi;
mod piece;
mod planner;
mod problem;
mod report;
mod search;
mod space;
#[cfg(test)]
mod tests;
mod transforms;
mod types;
mod vertex;

use std::sync::Arc;

use smallvec::SmallVec;
use tremula_graph::conv::ConvParams;
use tremula_graph::options::{ConvOptions, Pass};

use self::cost::Pricer;
pub(crate) use self::cost::{Cost, Source, Stage, fan_ins};
use self::goal::Estimate;
use self::method::Method;
pub(crate) use self::multi::{Request, Schedule, Seat};
use self::piece::{Partition, Sizes};
pub(crate) use self::problem::{Coordinate, Extent};
use self::problem::{Problem, Transform};
pub(crate) use self::types::Precision;
use self::types::Types;
use crate::Chip;

/// How one convolution is computed on tiles.
#[derive(Clone, Debug)]
pub(crate) struct Plan {
    /// In canonical form.
    pub params: ConvParams,
    pub options: Arc<ConvOptions>,
    pub transform: Transform,
    /// The dimensions that each tile expands for itself.
    pub tile_expand_dims: Vec<usize>,
    pub problem: Problem,
    pub method: Method,
    pub partition: Partition,
    pub types: Types,
    /// The planner's figures, which cannot know where the operands will be.
    pub estimate: Estimate,
    pub warnings: Vec<String>,
}

/// Whether a pass takes a layer's activations and gradients, and sums over their samples. The
/// other two passes need those with channels innermost, so this one always transposes them.
fn is_weight_update(pass: Pass) -> bool {
    matches!(pass, Pass::TrainingWu | Pass::FcTrainingWu)
}

impl Plan {
    /// The rounds that it takes when its input and its weights come from `sources`.
    pub fn cost(&self, chip: &Chip, mut sources: [Source; 2]) -> Cost {
        if is_weight_update(self.options.pass) {
            sources = [Source::Transposed; 2];
        }
        if self.transform.swap_operands {
            sources.reverse();
        }
        let pricer = Pricer {
            chip,
            options: &self.options,
            types: &self.types,
            method: self.method,
            sources,
            unfolded_runs: self.problem.unfolded_runs,
            transposes_output: false,
        };
        let sizes = Sizes::new(&self.problem, self.method, &self.tile_expand_dims);
        pricer.cost(&self.partition, &sizes.piece(&self.partition), false)
    }

    pub fn stages(&self, chip: &Chip) -> SmallVec<[Stage; 4]> {
        cost::stages(chip, &self.partition, &self.types, &self.options)
    }

    /// The dimension of the recorded input, weights and output that is innermost on the tiles.
    pub fn innermost_dims(&self) -> [usize; 3] {
        let spans_groups = self.method.groups > 1 || self.problem.combined > 1;
        match (
            spans_groups && self.params.groups > 1,
            self.transform.swap_operands,
        ) {
            (true, _) => [1, 0, 1],
            (false, false) => [2, 2, 2],
            (false, true) => [2, 2, 0],
        }
    }

    /// Whether `remapOutputTensor` moves the result, because its blocks are too short to be of use.
    pub fn remaps_output(&self) -> bool {
        const LEAST_USEFUL_BLOCK: u64 = 4;
        self.options.remap_output_tensor
            && !is_weight_update(self.options.pass)
            && (self.params.out_channels as u64).is_multiple_of(LEAST_USEFUL_BLOCK)
            && self.method.groups.max(self.method.out_channels) < LEAST_USEFUL_BLOCK
    }
}
