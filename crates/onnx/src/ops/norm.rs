//! Normalisations.

use tremula_graph::{ElementType, Expr, ReduceOp, Result, Tensor};
use tremula_layers::{
    Affine, Moments, PoolDim, Pooling, batch_norm, group_norm, instance_norm, moments, pool,
    rms_norm, widened,
};

use super::reduce::axes;
use super::{Operator, many, one};
use crate::DataType;
use crate::import::Op;

pub(super) const OPERATORS: &[Operator] = &[
    many("BatchNormalization", batch),
    one("GroupNormalization", group),
    one("InstanceNormalization", instance),
    one("LRN", local_response),
    many("LayerNormalization", layer),
    one("LpNormalization", unit_length),
    one("MeanVarianceNormalization", mean_variance),
    one("RMSNormalization", rms),
];

fn epsilon(op: &Op) -> f64 {
    op.node.float_or("epsilon", 1e-5)
}

fn batch(op: &mut Op) -> Result<Vec<Tensor>> {
    let (input, scale, bias, epsilon) = (op.input(0)?, op.input(1)?, op.input(2)?, epsilon(op));
    // Without `spatial`, each position is a channel of its own.
    let x = if op.node.int_or("spatial", 1) == 0 || input.rank() == 1 {
        input.flatten_dims(1..)?
    } else {
        input.clone()
    };
    let (affine, stored) = (
        Affine {
            scale: Some(&scale),
            bias: Some(&bias),
        },
        Moments {
            mean: op.input(3)?,
            variance: op.input(4)?,
        },
    );
    if !op.node.flag("training_mode") {
        return Ok(vec![
            batch_norm(&op.graph, &mut op.steps, &x, &stored, affine, epsilon)?
                .reshape(input.shape())?,
        ]);
    }
    let seen = moments(
        &op.graph,
        &mut op.steps,
        &x,
        &(0..x.rank()).filter(|&dim| dim != 1).collect::<Vec<_>>(),
    )?;
    let mut results = vec![
        batch_norm(&op.graph, &mut op.steps, &x, &seen, affine, epsilon)?.reshape(input.shape())?,
    ];
    let momentum = op.node.float_or("momentum", 0.9);
    for (old, new) in [(stored.mean, seen.mean), (stored.variance, seen.variance)] {
        let new = new
            .reshape(old.shape())?
            .cast(tremula_layers::working_type(old.element_type()));
        results.push(
            op.map((widened(&old) * momentum + new * (1.0 - momentum)).cast(old.element_type()))?,
        );
    }
    Ok(results)
}

fn group(op: &mut Op) -> Result<Tensor> {
    let (x, groups, epsilon) = (op.input(0)?, op.node.positive("num_groups")?, epsilon(op));
    // Opset 18 has one scale and bias for each group.
    let per_channel = |vector: Tensor| {
        if vector.shape() == [groups] {
            vector.upsample(x.dim(1)? / groups, 0)
        } else {
            Ok(vector)
        }
    };
    let (scale, bias) = (per_channel(op.input(1)?)?, per_channel(op.input(2)?)?);
    group_norm(
        &op.graph,
        &mut op.steps,
        &x,
        groups,
        Affine {
            scale: Some(&scale),
            bias: Some(&bias),
        },
        epsilon,
    )
}

fn instance(op: &mut Op) -> Result<Tensor> {
    let (x, scale, bias, epsilon) = (op.input(0)?, op.input(1)?, op.input(2)?, epsilon(op));
    instance_norm(
        &op.graph,
        &mut op.steps,
        &x,
        Affine {
            scale: Some(&scale),
            bias: Some(&bias),
        },
        epsilon,
    )
}

fn layer(op: &mut Op) -> Result<Vec<Tensor>> {
    let (x, scale, bias, epsilon) = (op.input(0)?, op.input(1)?, op.optional(2), epsilon(op));
    let dims: Vec<_> = (op.axis(&x, -1)?..x.rank()).collect();
    let moments = moments(&op.graph, &mut op.steps, &x, &dims)?;
    let mut results = vec![moments.normalise(
        &op.graph,
        &mut op.steps,
        &x,
        Affine {
            scale: Some(&scale),
            bias: bias.as_ref(),
        },
        epsilon,
    )?];
    if op.node.outputs.len() > 1 {
        let ty = op
            .node
            .data_type("stash_type")?
            .map_or(ElementType::Float, DataType::element_type);
        results.extend([
            op.cast(&moments.mean, ty)?,
            op.map(moments.variance.variance_to_inv_std_dev(epsilon).cast(ty))?,
        ]);
    }
    Ok(results)
}

fn rms(op: &mut Op) -> Result<Tensor> {
    let (x, scale, epsilon) = (op.input(0)?, op.input(1)?, epsilon(op));
    let first = op.axis(&x, -1)?;
    let y = rms_norm(
        &op.graph,
        &mut op.steps,
        &x,
        first,
        Affine {
            scale: Some(&scale),
            bias: None,
        },
        epsilon,
    )?;
    op.cast(&y, scale.element_type())
}

fn local_response(op: &mut Op) -> Result<Tensor> {
    let (x, size) = (op.input(0)?, op.node.positive("size")?);
    let squares = op.map(widened(&x).square())?;
    let mut dims = vec![PoolDim::new(1); x.rank().max(2) - 1];
    dims[0] = PoolDim {
        stride: 1,
        padding: [(size - 1) / 2, size / 2],
        ..PoolDim::new(size)
    };
    let sums = pool(&op.graph, &mut op.steps, &squares, Pooling::Sum, &dims)?;
    let energy =
        sums * (op.node.float_or("alpha", 1e-4) / size as f64) + op.node.float_or("bias", 1.0);
    op.map((widened(&x) / energy.pow(op.node.float_or("beta", 0.75))).cast(x.element_type()))
}

fn unit_length(op: &mut Op) -> Result<Tensor> {
    let (x, p) = (op.input(0)?, op.node.int_or("p", 2));
    tremula_graph::ensure!(p == 1 || p == 2, "p is {p}, not 1 or 2");
    let (dim, sizes) = (op.axis(&x, -1)?, op.map(widened(&x).abs())?);
    let sum = op
        .reduce(
            &sizes,
            &[dim],
            if p == 1 {
                ReduceOp::Add
            } else {
                ReduceOp::SquareAdd
            },
        )?
        .expand(&[dim])?;
    let length = if p == 1 { sum } else { op.map(sum.sqrt())? };
    op.map(Expr::select(0, widened(&x) / &length, length.equal(0)).cast(x.element_type()))
}

fn mean_variance(op: &mut Op) -> Result<Tensor> {
    let x = op.input(0)?;
    let dims = axes(op.node.ints("axes").unwrap_or(&[0, 2, 3]), x.rank())?;
    let dims = if dims.is_empty() {
        (0..x.rank()).collect()
    } else {
        dims
    };
    let Moments { mean, variance } = moments(&op.graph, &mut op.steps, &x, &dims)?;
    op.map(
        ((widened(&x) - mean) / (variance.sqrt() + op.node.float_or("epsilon", 1e-9)))
            .cast(x.element_type()),
    )
}
