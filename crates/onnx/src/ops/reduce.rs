//! Reductions, running reductions and searches for extremes.

use tremula_graph::{ElementType, Expr, ReduceOp, Reduction, Result, SortOrder, Tensor, ensure};
use tremula_layers::{PadMode, mean, pad, widened, working_type};

use super::{Operator, many, one};
use crate::import::{Op, axis, size};

pub(super) const OPERATORS: &[Operator] = &[
    one("ArgMax", |op| arg_extreme(op, SortOrder::Descending)),
    one("ArgMin", |op| arg_extreme(op, SortOrder::Ascending)),
    one("CumProd", |op| running(op, ReduceOp::Mul)),
    one("CumSum", |op| running(op, ReduceOp::Add)),
    one("LogCumSumExp", running_log_add),
    one("ReduceL1", |op| {
        over_axes(op, |op, x, dims| {
            let sizes = op.map(x.abs())?;
            op.reduce(&sizes, dims, ReduceOp::Add)
        })
    }),
    one("ReduceL2", |op| {
        finished(op, ReduceOp::SquareAdd, Tensor::sqrt)
    }),
    one("ReduceLogSum", |op| {
        finished(op, ReduceOp::Add, Tensor::log)
    }),
    one("ReduceLogSumExp", |op| plain(op, ReduceOp::LogAdd)),
    one("ReduceMax", |op| plain(op, ReduceOp::Max)),
    one("ReduceMean", |op| {
        over_axes(op, |op, x, dims| {
            mean(&op.graph, &mut op.steps, x, dims)?.squeeze(dims)
        })
    }),
    one("ReduceMin", |op| plain(op, ReduceOp::Min)),
    one("ReduceProd", |op| plain(op, ReduceOp::Mul)),
    one("ReduceSum", |op| plain(op, ReduceOp::Add)),
    one("ReduceSumSquare", |op| plain(op, ReduceOp::SquareAdd)),
    many("TopK", top_k),
];

/// The set of dimensions that `axes` name, in order.
pub(super) fn axes(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let mut dims = axes
        .iter()
        .map(|&each| axis(each, rank))
        .collect::<Result<Vec<_>>>()?;
    dims.sort_unstable();
    dims.dedup();
    Ok(dims)
}

fn keeping_dims(op: &Op, reduced: Tensor, dims: &[usize]) -> Result<Tensor> {
    if op.node.int_or("keepdims", 1) != 0 {
        reduced.expand(dims)
    } else {
        Ok(reduced)
    }
}

fn over_axes(
    op: &mut Op,
    reduce: impl FnOnce(&mut Op, &Tensor, &[usize]) -> Result<Tensor>,
) -> Result<Tensor> {
    let x = op.input(0)?;
    let mut dims = axes(
        &op.ints_or_attribute(1, "axes")?.unwrap_or_default(),
        x.rank(),
    )?;
    if dims.is_empty() && !op.node.flag("noop_with_empty_axes") {
        dims.extend(0..x.rank());
    }
    let reduced = reduce(op, &x, &dims)?;
    keeping_dims(op, reduced, &dims)
}

fn plain(op: &mut Op, how: ReduceOp) -> Result<Tensor> {
    over_axes(op, |op, x, dims| match (how, x.element_type()) {
        (ReduceOp::Max, ElementType::Bool) => op.reduce(x, dims, ReduceOp::LogicalOr),
        (ReduceOp::Min, ElementType::Bool) => op.reduce(x, dims, ReduceOp::LogicalAnd),
        _ => op.reduce(x, dims, how),
    })
}

/// A reduction and then a function, with one rounding.
fn finished(op: &mut Op, how: ReduceOp, function: fn(&Tensor) -> Expr) -> Result<Tensor> {
    over_axes(op, |op, x, dims| {
        let sums = op.reduce(
            x,
            dims,
            Reduction::new(how).output_type(working_type(x.element_type())),
        )?;
        op.map(function(&sums).cast(x.element_type()))
    })
}

fn arg_extreme(op: &mut Op, order: SortOrder) -> Result<Tensor> {
    let x = op.input(0)?;
    let (dim, last) = (op.axis(&x, 0)?, op.node.flag("select_last_index"));
    let searched = if last { x.reverse(dim)? } else { x.clone() };
    let mut index = match order {
        SortOrder::Descending => op.graph.arg_max(&mut op.steps, &searched, dim)?,
        SortOrder::Ascending => op.graph.arg_min(&mut op.steps, &searched, dim)?,
    };
    if last {
        index = op.map(x.shape()[dim] as i64 - 1 - index)?;
    }
    keeping_dims(op, index, &[dim])
}

fn top_k(op: &mut Op) -> Result<Vec<Tensor>> {
    let x = op.input(0)?;
    let k = op.ints_or_attribute(1, "k")?.unwrap_or_default();
    ensure!(k.len() == 1, "k must be one number, not {k:?}");
    let (dim, order) = (
        op.axis(&x, -1)?,
        if op.node.int_or("largest", 1) != 0 {
            SortOrder::Descending
        } else {
            SortOrder::Ascending
        },
    );
    let (values, indices) = op.graph.top_k(&mut op.steps, &x, size(k[0])?, dim, order)?;
    Ok(vec![values, indices])
}

fn running(op: &mut Op, how: ReduceOp) -> Result<Tensor> {
    let x = op.input(0)?;
    let (dim, backwards) = (axis(op.int(1)?, x.rank())?, op.node.flag("reverse"));
    let directed = |tensor: Tensor| {
        if backwards {
            tensor.reverse(dim)
        } else {
            Ok(tensor)
        }
    };
    directed(op.graph.scan(
        &mut op.steps,
        &directed(x)?,
        dim,
        how,
        op.node.flag("exclusive"),
    )?)
}

/// Each round doubles the span that a result covers. Subtracting one greatest value and summing
/// would lose the early results, which may all be far below it.
fn running_log_add(op: &mut Op) -> Result<Tensor> {
    let x = op.input(0)?;
    let (dim, mut sums) = (op.axis(&x, 0)?, op.widen(&x)?);
    let (length, nothing) = (
        x.shape()[dim],
        op.full(sums.element_type(), &[], f64::NEG_INFINITY)?,
    );
    for span in (0..)
        .map(|round| 1 << round)
        .take_while(|&span| span < length)
    {
        let earlier = pad(
            &sums.slice(..length - span, dim)?,
            dim,
            [span, 0],
            PadMode::Constant(&nothing),
        )?;
        let (high, low) = (widened(&sums).max(&earlier), sums.min(&earlier));
        sums = op.map(Expr::select(
            &high,
            &high + (low - &high).exp().log1p(),
            high.is_inf(),
        ))?;
    }
    op.cast(&sums, x.element_type())
}
