//! Gathers, scatters and masks.

use tremula_graph::{ElementType, Expr, Result, ScatterOp, Tensor, ensure};
use tremula_layers::working_type;

use super::{Operator, one};
use crate::import::{Op, axis, size};

pub(super) const OPERATORS: &[Operator] = &[
    one("Gather", gather),
    one("GatherElements", |op| {
        let (data, indices, dim) = along_axis(op)?;
        op.graph
            .gather_elements(&mut op.steps, &data, &indices, dim)
    }),
    one("GatherND", gather_nd),
    one("OneHot", one_hot),
    one("ReverseSequence", |op| {
        let x = op.input(0)?;
        let (time, batch) = (
            axis(op.node.int_or("time_axis", 0), x.rank())?,
            axis(op.node.int_or("batch_axis", 1), x.rank())?,
        );
        let reversed = reverse_sequences(
            op,
            &x.dim_shuffle_partial(&[time, batch], &[0, 1])?,
            &op.input(1)?,
        )?;
        reversed.dim_shuffle_partial(&[0, 1], &[time, batch])
    }),
    one("Scatter", scatter_elements),
    one("ScatterElements", scatter_elements),
    one("ScatterND", scatter_nd),
    one("TensorScatter", update_cache),
    one("Trilu", triangle),
];

/// Makes a run fail unless all `indices` lie in `-size..size`. The device would read zeros.
pub(super) fn check_range(op: &mut Op, indices: &Tensor, size: usize) -> Result<()> {
    ensure!(
        indices.element_type().is_integer(),
        "the indices must be integers, not {indices}"
    );
    let range = -(size as i64)..size as i64;
    if op
        .peek(indices)
        .is_some_and(|known| known.ints().iter().all(|index| range.contains(index)))
    {
        return Ok(());
    }
    let index = indices.cast(ElementType::I64);
    op.fail_if(
        index.lt(range.start) | index.gte(range.end),
        format!("an index is out of range for a dimension of size {size}"),
    )
}

/// The data, the checked indices and the dimension that they run along.
fn along_axis(op: &mut Op) -> Result<(Tensor, Tensor, usize)> {
    let (data, indices) = (op.input(0)?, op.input(1)?);
    let dim = op.axis(&data, 0)?;
    check_range(op, &indices, data.shape()[dim])?;
    Ok((data, indices, dim))
}

fn gather(op: &mut Op) -> Result<Tensor> {
    let (data, indices, dim) = along_axis(op)?;
    // Constant indices that count upwards are a slice.
    let length = data.shape()[dim] as i64;
    if let Some(known) = op.peek(&indices).map(|known| known.ints())
        && let Some(first) = known
            .first()
            .map(|&first| if first < 0 { first + length } else { first })
        && (0..=length - known.len() as i64).contains(&first)
        && known
            .iter()
            .zip(first..)
            .all(|(&index, next)| index == next || index == next - length)
    {
        return data
            .slice(first as usize..first as usize + known.len(), dim)?
            .reshape_partial(dim..=dim, indices.shape());
    }
    op.gather(&data, &indices, dim)
}

/// Checks each coordinate along the last dimension of `indices` against its entry of `sizes`.
fn check_coordinates(op: &mut Op, indices: &Tensor, sizes: &[usize]) -> Result<()> {
    let last = indices.rank().saturating_sub(1);
    (0..indices.dim(last)?)
        .zip(sizes)
        .try_for_each(|(place, &size)| check_range(op, &indices.select(place, last)?, size))
}

fn gather_nd(op: &mut Op) -> Result<Tensor> {
    let (data, indices, batch_dims) = (
        op.input(0)?,
        op.input(1)?,
        size(op.node.int_or("batch_dims", 0))?,
    );
    check_coordinates(
        op,
        &indices,
        data.shape().get(batch_dims..).unwrap_or_default(),
    )?;
    op.graph
        .gather_nd(&mut op.steps, &data, &indices, batch_dims)
}

/// A copy of `data` once `scatter` has combined the node's updates with it, as the node says.
fn scattered(
    op: &mut Op,
    data: &Tensor,
    scatter: impl Fn(&mut Op, &Tensor, &Tensor, ScatterOp) -> Result<()>,
) -> Result<Tensor> {
    use ScatterOp::*;
    let combine = |op: &mut Op, start: &Tensor, updates: &Tensor, how| {
        let y = op.duplicate(start)?;
        scatter(op, &y, updates, how).map(|()| y)
    };
    let (updates, ty) = (op.input(2)?, data.element_type());
    let choices = [
        ("none", Some(Replace)),
        ("add", Some(Add)),
        ("mul", Some(Mul)),
        ("min", Some(Min)),
        ("max", Some(Max)),
        ("mean", None),
    ];
    if let Some(how) = op.node.choice("reduction", &choices)? {
        return combine(op, data, &updates, how);
    }
    let wide = if ty.is_integer() {
        ElementType::I64
    } else {
        working_type(ty)
    };
    let (start, terms) = (op.cast(data, wide)?, op.cast(&updates, wide)?);
    let sums = combine(op, &start, &terms, Add)?;
    let (start, terms) = (
        op.full(wide, data.shape(), 1)?,
        op.full(wide, updates.shape(), 1)?,
    );
    let counts = combine(op, &start, &terms, Add)?;
    let mut mean = &sums / &counts;
    if ty.is_integer() {
        mean = mean - (&sums % &counts).lt(0).cast(wide);
    }
    op.map(mean.cast(ty))
}

fn scatter_elements(op: &mut Op) -> Result<Tensor> {
    let (data, indices, dim) = along_axis(op)?;
    scattered(op, &data, |op, y, updates, how| {
        op.graph
            .scatter_elements(&mut op.steps, y, &indices, updates, dim, how)
    })
}

fn scatter_nd(op: &mut Op) -> Result<Tensor> {
    let (data, indices) = (op.input(0)?, op.input(1)?);
    check_coordinates(op, &indices, data.shape())?;
    scattered(op, &data, |op, y, updates, how| {
        op.graph
            .scatter_nd(&mut op.steps, y, &indices, updates, how)
    })
}

fn update_cache(op: &mut Op) -> Result<Tensor> {
    let (past, update) = (op.input(0)?, op.input(1)?);
    let dim = op.axis(&past, -2)?;
    ensure!(
        dim > 0 && update.rank() == past.rank(),
        "{update} cannot update {past} along dimension {dim}"
    );
    let mut places = Expr::from(op.iota(update.shape()[dim], past.rank() - dim - 1)?);
    if let Some(starts) = op.optional(2) {
        places = places
            + starts
                .reshape(&[vec![past.shape()[0]], vec![1; past.rank() - 1]].concat())?
                .cast(ElementType::I64);
    }
    if op
        .node
        .choice("mode", &[("linear", false), ("circular", true)])?
    {
        places = places % past.shape()[dim] as u64;
    }
    let (places, present) = (op.map(places)?, op.duplicate(&past)?);
    check_range(op, &places, past.shape()[dim])?;
    op.graph.scatter_elements(
        &mut op.steps,
        &present,
        &places.broadcast_to(update.shape())?,
        &update,
        dim,
        ScatterOp::Replace,
    )?;
    Ok(present)
}

fn one_hot(op: &mut Op) -> Result<Tensor> {
    let (indices, depth, off_on) = (op.input(0)?, op.int(1)?, op.input(2)?.reshape(&[2])?);
    let dim = axis(op.node.int_or("axis", -1), indices.rank() + 1)?;
    let (index, classes) = (
        indices.expand(&[dim])?.cast(ElementType::I64),
        op.iota(size(depth)?, indices.rank() - dim)?,
    );
    op.map(Expr::select(
        off_on.at(1)?,
        off_on.at(0)?,
        index.equal(&classes) | (index + depth).equal(&classes),
    ))
}

/// Reverses the first `lengths[b]` steps of each sequence `b` of `[time, batch, ..]`.
pub(super) fn reverse_sequences(op: &mut Op, x: &Tensor, lengths: &Tensor) -> Result<Tensor> {
    let (time, lengths) = (
        op.iota(x.dim(0)?, 1)?,
        lengths.reshape(&[x.dim(1)?])?.cast(ElementType::I64),
    );
    let sources = op.map(Expr::select(&lengths - 1 - &time, &time, time.lt(&lengths)))?;
    check_range(op, &sources, x.shape()[0])?;
    let sources = sources
        .reshape_partial(2..2, &vec![1; x.rank() - 2])?
        .broadcast_to(x.shape())?;
    op.graph.gather_elements(&mut op.steps, x, &sources, 0)
}

/// How far each element of a matrix lies above the main diagonal.
pub(super) fn diagonals(op: &Op, rows: usize, columns: usize) -> Result<Expr> {
    Ok(op.iota(columns, 0)? - op.iota(rows, 1)?)
}

fn triangle(op: &mut Op) -> Result<Tensor> {
    let x = op.input(0)?;
    ensure!(x.rank() >= 2, "{x} is not a matrix");
    let diagonals = diagonals(op, x.shape()[x.rank() - 2], x.shape()[x.rank() - 1])?;
    let first = op.optional(1).map_or(Ok(Expr::from(0)), |k| {
        k.reshape(&[]).map(|k| k.cast(ElementType::I64))
    })?;
    op.map(Expr::select(
        &x,
        0,
        if op.node.int_or("upper", 1) != 0 {
            diagonals.gte(first)
        } else {
            diagonals.lte(first)
        },
    ))
}
