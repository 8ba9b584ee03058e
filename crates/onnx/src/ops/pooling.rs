//! Pooling, and the operators that put windows back.

use tremula_graph::{ElementType, Error, Expr, ReduceOp, Result, ScatterOp, Tensor, ensure};
use tremula_layers::{PadMode, PoolDim, Pooling, lowest, mean, pad, pool, widened};

use super::indexing::check_range;
use super::window::{field, list, windows};
use super::{Operator, many, one};
use crate::import::Op;

pub(super) const OPERATORS: &[Operator] = &[
    one("AveragePool", average_pool),
    one("Col2Im", columns_to_image),
    one("GlobalAveragePool", |op| {
        global(op, |op, x, dims| mean(&op.graph, &mut op.steps, x, dims))
    }),
    one("GlobalLpPool", |op| {
        global(op, |op, x, dims| {
            lp(op, x, |op, powers| {
                op.reduce(powers, dims, ReduceOp::Add)?.expand(dims)
            })
        })
    }),
    one("GlobalMaxPool", |op| {
        global(op, |op, x, dims| {
            op.reduce(x, dims, ReduceOp::Max)?.expand(dims)
        })
    }),
    one("LpPool", |op| {
        let (x, dims) = pooled(op)?;
        lp(op, &x, |op, powers| {
            pool(&op.graph, &mut op.steps, powers, Pooling::Sum, &dims)
        })
    }),
    many("MaxPool", max_pool),
    one("MaxUnpool", max_unpool),
];

/// The first input and its windows.
fn pooled(op: &Op) -> Result<(Tensor, Vec<PoolDim>)> {
    let x = op.input(0)?;
    let field = field(x.shape())?;
    ensure!(
        op.node.ints("kernel_shape").is_some(),
        "attribute kernel_shape is missing"
    );
    let dims = windows(
        op.node,
        field,
        &list(op.node, "kernel_shape", field.len(), 1)?,
    )?;
    Ok((x, dims))
}

fn global(op: &mut Op, pool: fn(&mut Op, &Tensor, &[usize]) -> Result<Tensor>) -> Result<Tensor> {
    let x = op.input(0)?;
    pool(op, &x, &(2..x.rank()).collect::<Vec<_>>())
}

fn lp(
    op: &mut Op,
    x: &Tensor,
    sum: impl FnOnce(&mut Op, &Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let p = op.node.int_or("p", 2) as f64;
    let powers = op.map(widened(x).abs().pow(p))?;
    let sums = sum(op, &powers)?;
    op.map(sums.pow(p.recip()).cast(x.element_type()))
}

fn average_pool(op: &mut Op) -> Result<Tensor> {
    let (x, dims) = pooled(op)?;
    let pooling = if op.node.flag("count_include_pad") {
        check_divisor_is_settled(&x, &dims)?;
        Pooling::AverageWithPadding
    } else {
        Pooling::Average
    };
    pool(&op.graph, &mut op.steps, &x, pooling, &dims)
}

/// ONNX's reference counts the taps that `ceil_mode` puts past the padding, and ONNX Runtime does
/// not. PyTorch sides with ONNX Runtime, but it has no dilation to settle that case.
fn check_divisor_is_settled(x: &Tensor, dims: &[PoolDim]) -> Result<()> {
    for (&size, dim) in x.shape()[2..].iter().zip(dims) {
        let reach = dim.output_size(size)?.saturating_sub(1) * dim.stride + dim.span();
        if dim.dilation > 1 && reach > size + dim.padding[0] + dim.padding[1] {
            return Err(Error::unsupported(
                "runtimes disagree on count_include_pad for a dilated window that passes the padding",
            ));
        }
    }
    Ok(())
}

/// A view of every window of the last dimensions, each of which becomes two: the window and the tap.
fn unfold(x: &Tensor, dims: &[PoolDim], outside: &Tensor) -> Result<Tensor> {
    (x.rank() - dims.len()..x.rank())
        .zip(dims)
        .rev()
        .try_fold(x.clone(), |view, (axis, dim)| {
            let (size, before) = (x.shape()[axis], dim.padding[0]);
            let reach = dim.output_size(size)?.saturating_sub(1) * dim.stride + dim.span();
            let padded = pad(
                &view,
                axis,
                [before, reach.saturating_sub(before + size)],
                PadMode::Constant(outside),
            )?;
            padded
                .slice(..reach, axis)?
                .windows(dim.kernel, dim.stride, dim.dilation, axis)
        })
}

fn max_pool(op: &mut Op) -> Result<Vec<Tensor>> {
    let (x, dims) = pooled(op)?;
    let y = pool(&op.graph, &mut op.steps, &x, Pooling::Max, &dims)?;
    if !op.node.has_output(1) {
        return Ok(vec![y]);
    }
    let (ty, count) = (x.element_type(), x.num_elements());
    let taps: Vec<_> = (0..dims.len()).map(|dim| 3 + 2 * dim).collect();
    let nowhere = op.full(ElementType::I64, &[], i64::MAX)?;
    let values = unfold(&x, &dims, &op.full(ty, &[], lowest(ty))?)?;
    let places = unfold(&op.iota(count, 0)?.reshape(x.shape())?, &dims, &nowhere)?;
    let winners = op.map(Expr::select(
        places,
        nowhere,
        values.equal(y.expand(&taps)?) | values.not_equal(&values),
    ))?;
    let mut indices = op.reduce(&winners, &taps, ReduceOp::Min)?;
    if op.node.flag("storage_order") {
        let order: Vec<_> = (0..2).chain((2..x.rank()).rev()).collect();
        let column_major = op
            .iota(count, 0)?
            .reshape(x.dim_shuffle(&order)?.shape())?
            .dim_shuffle(&order)?;
        indices = op.gather(&column_major.flatten(), &indices, 0)?;
    }
    Ok(vec![y, indices])
}

fn max_unpool(op: &mut Op) -> Result<Tensor> {
    let ((x, dims), indices) = (pooled(op)?, op.input(1)?);
    let mut shape = x.shape().to_vec();
    for (size, dim) in shape[2..].iter_mut().zip(&dims) {
        *size = size
            .saturating_sub(1)
            .saturating_mul(dim.stride)
            .saturating_add(dim.kernel)
            .saturating_sub(dim.padding[0] + dim.padding[1]);
    }
    if op.optional(2).is_some() {
        shape = op.sizes(2)?;
    }
    let y = op.duplicate(&op.full(x.element_type(), &shape, 0)?)?;
    check_range(op, &indices, y.num_elements())?;
    op.graph.scatter(
        &mut op.steps,
        &y.flatten(),
        &indices,
        &x,
        0,
        ScatterOp::Replace,
    )?;
    Ok(y)
}

fn columns_to_image(op: &mut Op) -> Result<Tensor> {
    let (columns, [batch, rows, _]) = op.shaped(0)?;
    let (image, block) = (op.sizes(1)?, op.sizes(2)?);
    let (pixels, rank) = (tremula_graph::limits::element_count(&image)?, image.len());
    let dims = windows(op.node, &image, &block)?;
    // A place past the end is not written, which drops what falls in the padding.
    let places = unfold(
        &op.iota(pixels, 0)?.reshape(&image)?,
        &dims,
        &op.full(ElementType::I64, &[], pixels as u64)?,
    )?;
    let taps_first: Vec<_> = (0..rank)
        .map(|dim| 2 * dim + 1)
        .chain((0..rank).map(|dim| 2 * dim))
        .collect();
    let (places, channels) = (
        places.dim_shuffle(&taps_first)?.flatten(),
        rows / block.iter().product::<usize>(),
    );
    let y = op.duplicate(&op.full(columns.element_type(), &[batch, channels, pixels], 0)?)?;
    op.graph.scatter(
        &mut op.steps,
        &y,
        &places,
        &columns.reshape(&[batch, channels, places.num_elements()])?,
        2,
        ScatterOp::Add,
    )?;
    y.reshape_partial(2.., &image)
}
