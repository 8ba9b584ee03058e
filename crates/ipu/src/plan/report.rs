//! The plan report.

use std::fmt::{self, Debug, Formatter};

use tremula_graph::options::{Pass, PlanConstraints};

use super::Seat;

fn field(f: &mut Formatter<'_>, name: &str, value: impl Debug) -> fmt::Result {
    writeln!(f, "    {name:<25} {value:?}")
}

impl fmt::Display for Seat {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let plan = &self.plan;
        if !matches!(plan.options.pass, Pass::FcTrainingBwd | Pass::FcTrainingWu) {
            writeln!(
                f,
                "Estimated cost {{cycles {}, temporary bytes {}}}",
                plan.estimate.cycles, plan.estimate.bytes
            )?;
        }
        writeln!(f, "  For {}", plan.params)?;
        self.transforms(f)?;
        self.partition(f)?;
        let (types, result) = (&plan.types, plan.params.output_type);
        let (inter_tile, partial) = (
            types.inter_tile.element_type(),
            types.partial.element_type(),
        );
        for (level, (partial, result)) in [(inter_tile, result), (partial, inter_tile)]
            .into_iter()
            .enumerate()
        {
            writeln!(f, "  Types, level {level}:")?;
            field(f, "partialType", format_args!("{partial}"))?;
            field(f, "resultType", format_args!("{result}"))?;
        }
        self.overall(f)
    }
}

impl Seat {
    fn transforms(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (transform, problem) = (&self.plan.transform, &self.plan.problem);
        let deferred = (0..problem.axes.len()).filter(|&dim| problem.axes[dim].output_period > 1);
        writeln!(f, "  Transform, level 0:")?;
        field(f, "extraFieldDims", problem.extra_dims)?;
        field(f, "dilatePostConv", deferred.collect::<Vec<_>>())?;
        field(f, "swapOperands", transform.swap_operands)?;
        field(f, "expandDims", &transform.expand_dims)?;
        field(f, "outChanFlattenDims", &transform.out_chan_flatten_dims)?;
        field(f, "flattenDims", &problem.flattened)?;
        field(f, "combineConvGroupsFactor", transform.combine_groups)?;
        writeln!(f, "  Transform, level 1:")?;
        field(f, "expandDims", &self.plan.tile_expand_dims)
    }

    fn partition(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (partition, method) = (&self.plan.partition, &self.plan.method);
        writeln!(f, "  Partition, level 0:")?;
        field(f, "fieldSplit", &partition.field)?;
        field(f, "batchSplit", partition.batch)?;
        field(f, "outChanSplit.serial", partition.out_channels.serial)?;
        field(f, "outChanSplit.parallel", partition.out_channels.parallel)?;
        field(f, "kernelSplit", &partition.kernel)?;
        field(f, "inChanSplit.serial", partition.in_channels.serial)?;
        field(f, "inChanSplit.parallel", partition.in_channels.parallel)?;
        field(f, "convGroupSplit", partition.groups)?;
        field(f, "fieldAxisGrainSize", vec![1; partition.field.len()])?;
        field(f, "inChanGrainSize", method.in_channels)?;
        field(f, "outChanGrainSize", method.out_channels)
    }

    fn overall(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (partition, method) = (&self.plan.partition, &self.plan.method);
        let pinned = PlanConstraints {
            method: method.constraints(),
            ..PlanConstraints::default()
        };
        let json: serde_json::Value =
            serde_json::from_str(&pinned.to_string()).map_err(|_| fmt::Error)?;
        let direction = if self.is_descending {
            "DESCENDING"
        } else {
            "ASCENDING"
        };
        writeln!(f, "  Overall:")?;
        field(f, "convGroupsPerGroup", method.groups)?;
        field(f, "inChansPerGroup", method.in_channels)?;
        field(f, "partialChansPerGroup", method.out_channels)?;
        field(
            f,
            "method",
            format_args!("{}", json["method"].to_string().replace(',', ", ")),
        )?;
        field(f, "isJointPlan", false)?;
        field(f, "startTile", self.start_tile)?;
        field(f, "linearizeTileDirection", format_args!("{direction}"))?;
        field(f, "totalTiles", partition.tiles())?;
        field(
            f,
            "broadcastInputBeforeLoop",
            partition.out_channels.serial > 1,
        )
    }
}
