//! The reshaped problems that the planner tries.

use std::collections::BTreeSet;

use tremula_graph::conv::ConvParams;
use tremula_graph::options::{ConvOptions, LevelConstraints, PartitionConstraints, Pass};

use super::problem::{Problem, Transform};
use super::types::Precision;
use crate::Chip;

/// Each of a problem's innermost dimensions, up to this many, is tried expanded, flattened and as
/// it is. Outer ones are left alone unless a constraint names them.
const MOST_FREE_DIMS: usize = 3;

/// The orientation in which a pass's operands are expected to arrive. A matmul holds its left
/// operand in the matrix unit and streams the right one past it.
pub(super) fn naturally_swapped(options: &ConvOptions) -> bool {
    let is_matmul = options.pass == Pass::NoneMatmul || options.pass.is_fully_connected();
    is_matmul && !options.disable_transformations
}

/// The transforms that the options and the constraints of level 0 allow, with their problems.
pub(super) fn candidates(
    chip: &Chip,
    params: &ConvParams,
    options: &ConvOptions,
    pinned: &LevelConstraints,
) -> Vec<(Transform, Problem)> {
    let is_free = !options.disable_transformations;
    let natural = naturally_swapped(options);
    let swaps = [natural, !natural]
        .into_iter()
        .filter(|&swap| pinned.transform.swap_operands.unwrap_or(swap && is_free) == swap);
    let mut transforms = Vec::new();
    for swap_operands in swaps {
        let plain = Transform {
            defer_dilation: is_free,
            swap_operands,
            combine_groups: 1,
            ..Transform::default()
        };
        let axes = Problem::new(params, &plain).axes;
        let windowed = (0..axes.len())
            .rev()
            .filter(|&dim| is_free && !axes[dim].is_pointwise());
        let windowed: Vec<_> = windowed.take(MOST_FREE_DIMS).collect();
        for expand_dims in dim_sets(&pinned.transform.expand_dims, &windowed) {
            let is_left = |dim: &usize| !expand_dims.contains(dim) && axes[*dim].output.size() > 1;
            let left: Vec<_> = windowed.iter().copied().filter(is_left).collect();
            for out_chan_flatten_dims in dim_sets(&pinned.transform.out_chan_flatten_dims, &left) {
                let is_unfolded = !expand_dims.is_empty() || !out_chan_flatten_dims.is_empty();
                let factors = combine_factors(chip, params, options, pinned).into_iter();
                transforms.extend(factors.filter(|&factor| factor == 1 || !is_unfolded).map(
                    |combine_groups| Transform {
                        expand_dims: expand_dims.clone(),
                        out_chan_flatten_dims: out_chan_flatten_dims.clone(),
                        combine_groups,
                        ..plain.clone()
                    },
                ));
            }
        }
    }
    let with_problem = |transform: Transform| {
        let mut problem = Problem::new(params, &transform);
        if survives_flattening(&pinned.partition, &problem.pointwise_dims()) {
            problem.flatten();
        }
        (transform, problem)
    };
    transforms.into_iter().map(with_problem).collect()
}

/// The pinned set of dimensions, or else every subset of `free`; each in rising order.
pub(super) fn dim_sets(pinned: &Option<BTreeSet<u32>>, free: &[usize]) -> Vec<Vec<usize>> {
    if let Some(dims) = pinned {
        return vec![dims.iter().map(|&dim| dim as usize).collect()];
    }
    let subset = |mask: usize| {
        let members = free
            .iter()
            .enumerate()
            .filter(|(bit, _)| mask >> bit & 1 == 1);
        let members: BTreeSet<_> = members.map(|(_, &dim)| dim).collect();
        members.into_iter().collect()
    };
    (0..1 << free.len()).map(subset).collect()
}

/// Merging groups of one or two channels gives the matrix unit blocks that it can load.
fn combine_factors(
    chip: &Chip,
    params: &ConvParams,
    options: &ConvOptions,
    pinned: &LevelConstraints,
) -> Vec<u64> {
    if let Some(factors) = &pinned.transform.combine_conv_groups_factor {
        return factors
            .iter()
            .filter(|&&factor| factor > 0)
            .map(|&factor| factor.into())
            .collect();
    }
    let operand = Precision::holding(params.input_type);
    let load = chip.vector_width(operand.bytes()) as u64;
    let channels = params.in_channels as u64;
    let is_narrow = channels == 1 || (channels == 2 && operand < Precision::Float);
    let merges = is_narrow && params.groups > 1 && !options.disable_transformations;
    let factors = [1, 2, 4].into_iter().map(|loads| loads * load / channels);
    std::iter::once(1)
        .chain(factors.filter(|&factor| merges && factor > 1))
        .collect()
}

/// Whether the pinned splits leave alone the dimensions that flattening would merge away.
fn survives_flattening(pinned: &PartitionConstraints, pointwise: &[usize]) -> bool {
    let merged = pointwise.iter().rev().skip(1);
    let splits = merged.filter_map(|&dim| pinned.field_split.get(&(dim as u64)));
    splits.chain(&pinned.batch_split).all(|&split| split <= 1)
}
