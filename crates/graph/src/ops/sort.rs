//! Sorting, and the searches that are its first places.

use tremula_types::{ElementType, SortOrder};

use crate::ir::{Op, Sort};
use crate::{Graph, Result, Sequence, Tensor, ensure};

/// Sorts are stable, take NaN as the greatest value, and give indices as 64-bit integers.
impl Graph {
    /// The values sorted along `dim`.
    pub fn sort(
        &self,
        sequence: &mut Sequence,
        input: &Tensor,
        dim: usize,
        order: SortOrder,
    ) -> Result<Tensor> {
        let (sort, shape) = first_places("sort", input, input.dim(dim)?, dim, order)?;
        let values = self.result_like(input, &shape, "sort")?;
        self.record(
            sequence,
            "sort",
            Op::Sort(Sort {
                values: Some(values.clone()),
                ..sort
            }),
        )?;
        Ok(values)
    }

    /// The first `k` values of a sort along `dim`, and where they came from.
    pub fn top_k(
        &self,
        sequence: &mut Sequence,
        input: &Tensor,
        k: usize,
        dim: usize,
        order: SortOrder,
    ) -> Result<(Tensor, Tensor)> {
        let (sort, shape) = first_places("top_k", input, k, dim, order)?;
        let values = self.result_like(input, &shape, "top_k")?;
        let indices = self.variable(ElementType::I64, &shape, "top_k")?;
        self.record(
            sequence,
            "top_k",
            Op::Sort(Sort {
                values: Some(values.clone()),
                indices: Some(indices.clone()),
                ..sort
            }),
        )?;
        Ok((values, indices))
    }

    /// The index of the first NaN, or else of the first greatest value, along `dim`, which is
    /// dropped.
    pub fn arg_max(&self, sequence: &mut Sequence, input: &Tensor, dim: usize) -> Result<Tensor> {
        self.arg_first(sequence, "arg_max", input, dim, SortOrder::Descending)
    }

    /// The index of the first NaN, or else of the first least value, along `dim`, which is dropped.
    pub fn arg_min(&self, sequence: &mut Sequence, input: &Tensor, dim: usize) -> Result<Tensor> {
        self.arg_first(sequence, "arg_min", input, dim, SortOrder::Ascending)
    }

    fn arg_first(
        &self,
        sequence: &mut Sequence,
        name: &str,
        input: &Tensor,
        dim: usize,
        order: SortOrder,
    ) -> Result<Tensor> {
        let (sort, shape) = first_places(name, input, 1, dim, order)?;
        let indices = self.variable(ElementType::I64, &shape, name)?;
        self.record(
            sequence,
            name,
            Op::Sort(Sort {
                nan_first: true,
                indices: Some(indices.clone()),
                ..sort
            }),
        )?;
        indices.squeeze(&[dim])
    }
}

/// A sort with no outputs yet, and their shape.
fn first_places(
    name: &str,
    input: &Tensor,
    k: usize,
    dim: usize,
    order: SortOrder,
) -> Result<(Sort, Vec<usize>)> {
    ensure!(
        k <= input.dim(dim)?,
        "{name}: dimension {dim} of {input} has fewer than {k} entries"
    );
    ensure!(
        !input.element_type().is_fp8(),
        "{name}: {input} must be cast to a wider type first"
    );
    let mut shape = input.shape().to_vec();
    shape[dim] = k;
    Ok((
        Sort {
            input: input.clone(),
            axis: dim,
            k,
            order,
            nan_first: false,
            values: None,
            indices: None,
        },
        shape,
    ))
}
