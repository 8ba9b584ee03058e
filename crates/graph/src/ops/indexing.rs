//! Gathers and scatters: reads and writes at indices that a program computes.

use tremula_types::ScatterOp;

use crate::ir::{Addressing, Gather, Op, Scatter};
use crate::{Graph, Result, Sequence, Tensor, ensure};

/// The addressed elements, and the shape that they form.
type Selection = (Addressing, Vec<usize>);

/// Indices are of any integer type, and a negative one counts from the end. One that is out of
/// range reads as 0 and is not written. Scatters change `target` in place, taking the updates in
/// row-major order.
impl Graph {
    /// Whole entries along `dim`, which the dimensions of `indices` replace, as NumPy's `take`.
    pub fn gather(
        &self,
        sequence: &mut Sequence,
        data: &Tensor,
        indices: &Tensor,
        dim: usize,
    ) -> Result<Tensor> {
        self.record_gather(sequence, entries(data, indices, dim))
    }

    /// For each position of `indices`, the element there but for its index along `dim`, as NumPy's
    /// `take_along_axis`.
    pub fn gather_elements(
        &self,
        sequence: &mut Sequence,
        data: &Tensor,
        indices: &Tensor,
        dim: usize,
    ) -> Result<Tensor> {
        self.record_gather(sequence, elements(data, indices, dim))
    }

    /// The slices whose leading indices, after `batch_dims` shared dimensions, lie along the last
    /// dimension of `indices`.
    pub fn gather_nd(
        &self,
        sequence: &mut Sequence,
        data: &Tensor,
        indices: &Tensor,
        batch_dims: usize,
    ) -> Result<Tensor> {
        self.record_gather(sequence, slices(data, indices, batch_dims))
    }

    /// Updates what [`gather`](Self::gather) would read.
    pub fn scatter(
        &self,
        sequence: &mut Sequence,
        target: &Tensor,
        indices: &Tensor,
        updates: &Tensor,
        dim: usize,
        op: ScatterOp,
    ) -> Result<()> {
        self.record_scatter(sequence, entries(target, indices, dim), updates, op)
    }

    /// Updates what [`gather_elements`](Self::gather_elements) would read.
    pub fn scatter_elements(
        &self,
        sequence: &mut Sequence,
        target: &Tensor,
        indices: &Tensor,
        updates: &Tensor,
        dim: usize,
        op: ScatterOp,
    ) -> Result<()> {
        self.record_scatter(sequence, elements(target, indices, dim), updates, op)
    }

    /// Updates what [`gather_nd`](Self::gather_nd) would read with no batch dimensions.
    pub fn scatter_nd(
        &self,
        sequence: &mut Sequence,
        target: &Tensor,
        indices: &Tensor,
        updates: &Tensor,
        op: ScatterOp,
    ) -> Result<()> {
        self.record_scatter(sequence, slices(target, indices, 0), updates, op)
    }

    fn record_gather(
        &self,
        sequence: &mut Sequence,
        selection: Result<Selection>,
    ) -> Result<Tensor> {
        let (from, shape) = selection.map_err(|error| error.context("gather"))?;
        let output = self.result_like(&from.table, &shape, "gather")?;
        match from.table.is_empty() {
            true => self.zero(sequence, &output)?,
            false => self.record(
                sequence,
                "gather",
                Op::Gather(Gather {
                    from,
                    output: output.clone(),
                }),
            )?,
        }
        Ok(output)
    }

    fn record_scatter(
        &self,
        sequence: &mut Sequence,
        selection: Result<Selection>,
        updates: &Tensor,
        op: ScatterOp,
    ) -> Result<()> {
        let (to, shape) = selection.map_err(|error| error.context("scatter"))?;
        let element_type = to.table.element_type();
        let alike =
            updates.element_type() == element_type && updates.metadata() == to.table.metadata();
        ensure!(
            alike,
            "scatter: {updates} cannot update a tensor of {element_type} or of other metadata"
        );
        ensure!(
            op == ScatterOp::Replace || !element_type.is_fp8(),
            "scatter: {op:?} is not defined on {element_type}"
        );
        let updates = updates
            .broadcast_to(&shape)
            .map_err(|error| error.context("scatter"))?;
        if updates.is_empty() {
            return Ok(());
        }
        self.record(
            sequence,
            "scatter",
            Op::Scatter(Scatter { op, updates, to }),
        )
    }
}

fn check_indices(indices: &Tensor) -> Result<()> {
    ensure!(
        indices.element_type().is_integer(),
        "the indices must be integers, not {indices}"
    );
    Ok(())
}

/// Addresses the `lists.len()` dimensions of `data` from `dim`. Each list has the shape `listed`,
/// which replaces them, and before that sizes that broadcast to the earlier dimensions.
fn replace_dims(
    data: &Tensor,
    dim: usize,
    lists: Vec<Tensor>,
    listed: &[usize],
) -> Result<Selection> {
    let indexed: Vec<usize> = (dim..dim + lists.len()).collect();
    let (before, after) = (&data.shape()[..dim], &data.shape()[dim + lists.len()..]);
    let front = data.dim_shuffle_partial(&indexed, &(0..lists.len()).collect::<Vec<_>>())?;
    let place = lists.len() + dim;
    let table = front.reshape_partial(place..place, &vec![1; listed.len()])?;
    let padded = |list: Tensor| {
        let missing = dim + listed.len() - list.rank();
        list.reshape(&[&vec![1; missing], list.shape(), &vec![1; after.len()]].concat())
    };
    let indices = lists.into_iter().map(padded).collect::<Result<_>>()?;
    Ok((
        Addressing { table, indices },
        [before, listed, after].concat(),
    ))
}

fn entries(data: &Tensor, indices: &Tensor, dim: usize) -> Result<Selection> {
    check_indices(indices)?;
    data.dim(dim)?;
    replace_dims(data, dim, vec![indices.clone()], indices.shape())
}

fn slices(data: &Tensor, indices: &Tensor, batch_dims: usize) -> Result<Selection> {
    check_indices(indices)?;
    let fits = indices.shape().split_last().filter(|&(&depth, outer)| {
        outer
            .get(..batch_dims)
            .is_some_and(|batch| data.shape().starts_with(batch))
            && batch_dims + depth <= data.rank()
    });
    let mismatch = || {
        crate::Error::invalid(format_args!(
            "{indices} cannot index {data} after {batch_dims} batch dimensions"
        ))
    };
    let (&depth, outer) = fits.ok_or_else(mismatch)?;
    let lists = (0..depth)
        .map(|i| indices.select(i, outer.len()))
        .collect::<Result<_>>()?;
    replace_dims(data, batch_dims, lists, &outer[batch_dims..])
}

fn elements(data: &Tensor, indices: &Tensor, dim: usize) -> Result<Selection> {
    check_indices(indices)?;
    data.dim(dim)?;
    ensure!(
        indices.rank() == data.rank(),
        "{indices} and {data} differ in rank"
    );
    let mut table = data.clone();
    for (other, (&wanted, &size)) in indices
        .shape()
        .iter()
        .zip(data.shape())
        .enumerate()
        .filter(|&(other, _)| other != dim)
    {
        ensure!(
            wanted <= size || size == 1,
            "{indices} is larger than {data} in dimension {other}"
        );
        table = table.slice(..wanted.min(size), other)?;
    }
    let table = table.dim_roll(dim, 0)?.expand(&[dim + 1])?;
    Ok((
        Addressing {
            table,
            indices: vec![indices.clone()],
        },
        indices.shape().to_vec(),
    ))
}
