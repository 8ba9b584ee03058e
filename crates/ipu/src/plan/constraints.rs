//! Plan constraints: those that are wrong, the one that cannot be met, and those that pin a plan.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;
use tremula_graph::conv::ConvParams;
use tremula_graph::options::{
    ChannelSplitConstraints, ConvOptions, LevelConstraints, PartitionConstraints, Pass,
    PlanConstraints, TransformConstraints,
};
use tremula_graph::{Error, Result};

use super::Plan;
use super::goal::{Goal, Limit};
use super::piece::ChannelSplit;
use super::planner::Planner;
use super::problem::MIN_RANK;
use crate::Chip;

/// Refuses constraints that are wrong whatever the sizes and the tiles.
pub(super) fn check(params: &ConvParams, options: &ConvOptions) -> Result<()> {
    let refuse = |path: String, why: &str| {
        Err(Error::invalid_option(format_args!(
            "planConstraints: `{path}` {why}"
        )))
    };
    let rank = params.dims.len().max(MIN_RANK);
    for (level, LevelConstraints { transform, .. }) in &options.plan_constraints.levels {
        if *level > 1 {
            return refuse(
                level.to_string(),
                "is no level of a plan: 0 is the device and 1 is a tile",
            );
        }
        let mut sets = vec![("expandDims", &transform.expand_dims)];
        sets.extend(
            (*level == 0).then_some(("outChanFlattenDims", &transform.out_chan_flatten_dims)),
        );
        for (key, dims) in &sets {
            if let Some(dim) = dims.iter().flatten().find(|&&dim| dim as usize >= rank) {
                return refuse(
                    format!("{level}.transform.{key}"),
                    &format!("names dimension {dim}, but the plan's field has {rank}"),
                );
            }
        }
        if *level == 1 {
            continue;
        }
        let combines = transform
            .combine_conv_groups_factor
            .iter()
            .flatten()
            .any(|&factor| factor != 1);
        if combines
            && sets
                .iter()
                .any(|(_, dims)| dims.iter().flatten().next().is_some())
        {
            return refuse(
                "0.transform.combineConvGroupsFactor".into(),
                "must be 1 when dimensions are expanded or flattened",
            );
        }
        if transform.swap_operands == Some(true) && options.disable_transformations {
            return refuse(
                "0.transform.swapOperands".into(),
                "is ruled out by disableTransformations",
            );
        }
    }
    Ok(())
}

/// The error for constraints that no plan meets. It adds them one by one, to name the first that
/// cannot join those before it.
pub(super) fn unmet(chip: &Chip, params: &ConvParams, options: &ConvOptions, tiles: u64) -> Error {
    let mut leaves = Vec::new();
    let all = serde_json::from_str(&options.plan_constraints.to_string()).unwrap_or_default();
    collect_leaves(&mut Vec::new(), all, &mut leaves);
    // A method's other keys do not parse without its type.
    leaves.sort_by_key(|(path, _)| {
        (
            *path != ["method", "type"],
            path[0].parse::<u64>().is_ok(),
            path.contains(&"partition".into()),
        )
    });

    let (mut json, mut met) = (Value::Null, Vec::new());
    for (path, value) in leaves {
        let shown = format!(
            "`{}` = {}",
            path.join("."),
            value.to_string().replace('"', "")
        );
        *path.iter().fold(&mut json, |node, key| &mut node[key]) = value;
        let plan_constraints: PlanConstraints = json.to_string().parse().unwrap_or_default();
        let options = Arc::new(options.clone().plan_constraints(plan_constraints));
        if Planner::new(chip, params, options)
            .search(tiles, Goal::Any, Limit::NONE)
            .is_none()
        {
            let others = if met.is_empty() {
                String::new()
            } else {
                format!(" together with {}", met.join(", "))
            };
            return Error::invalid_option(format_args!(
                "planConstraints: no plan of {params} on {tiles} tiles has {shown}{others}"
            ));
        }
        met.push(shown);
    }
    Error::unsupported(format_args!(
        "there is no plan for {params} on {tiles} tiles"
    ))
}

fn collect_leaves(path: &mut Vec<String>, node: Value, leaves: &mut Vec<(Vec<String>, Value)>) {
    let Value::Object(members) = node else {
        return leaves.push((path.clone(), node));
    };
    for (key, member) in members {
        path.push(key);
        collect_leaves(path, member, leaves);
        path.pop();
    }
}

impl Plan {
    /// The constraints that this plan alone meets.
    pub(super) fn constraints(&self) -> PlanConstraints {
        let count = |count: u64| u32::try_from(count).unwrap_or(u32::MAX);
        let set =
            |dims: &[usize]| Some(dims.iter().map(|&dim| dim as u32).collect::<BTreeSet<_>>());
        let by_dim = |splits: &[u64]| (0..).zip(splits.iter().copied().map(count)).collect();
        let channels = |split: ChannelSplit| ChannelSplitConstraints {
            parallel: Some(count(split.parallel)),
            serial: Some(count(split.serial)),
        };
        let transform = |swap, expand: &[usize], flatten: &[usize], factor| TransformConstraints {
            swap_operands: Some(swap),
            expand_dims: set(expand),
            out_chan_flatten_dims: set(flatten),
            combine_conv_groups_factor: Some([count(factor)].into()),
        };
        let (own, partition) = (&self.transform, &self.partition);
        let device = LevelConstraints {
            transform: transform(
                own.swap_operands,
                &own.expand_dims,
                &own.out_chan_flatten_dims,
                own.combine_groups,
            ),
            partition: PartitionConstraints {
                field_split: by_dim(&partition.field),
                batch_split: Some(count(partition.batch)),
                out_chan_split: channels(partition.out_channels),
                kernel_split: by_dim(&partition.kernel),
                in_chan_split: channels(partition.in_channels),
                conv_group_split: Some(count(partition.groups)),
            },
        };
        let tile = LevelConstraints {
            transform: transform(false, &self.tile_expand_dims, &[], 1),
            ..LevelConstraints::default()
        };
        PlanConstraints {
            method: self.method.constraints(),
            conv_groups_per_group: Some(count(self.method.groups)),
            in_chans_per_group: Some(count(self.method.in_channels)),
            partial_chans_per_group: Some(count(self.method.out_channels)),
            levels: [(0, device), (1, tile)].into(),
        }
    }

    /// Writes those constraints, if `planConstraintsOutputFilename` asks for them.
    pub fn save_constraints(&self) -> Result<()> {
        let Some(stem) = &self.options.plan_constraints_output_filename else {
            return Ok(());
        };
        let mut path = stem.clone().into_os_string();
        path.push(match self.options.pass {
            Pass::None | Pass::NoneMatmul => ".json",
            Pass::TrainingBwd | Pass::FcTrainingBwd => "_BWD.json",
            Pass::TrainingWu | Pass::FcTrainingWu => "_WU.json",
            _ => "_FWD.json",
        });
        Ok(tremula_report::write_file(
            path.as_ref(),
            &format!("{:#}\n", self.constraints()),
        )?)
    }
}
