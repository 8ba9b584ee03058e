//! Softmax and its logarithm.

use tremula_graph::{Expr, Graph, ReduceOp, Reduction, Result, Sequence, Tensor};

use crate::{widened, working_type};

/// `exp(x)` over its sum along `dim`.
pub fn softmax(
    graph: &Graph,
    sequence: &mut Sequence,
    input: &Tensor,
    dim: usize,
) -> Result<Tensor> {
    let graph = &graph.named("softmax");
    let shifted = shifted(graph, sequence, input, dim)?;
    let (powers, sums) = with_sums(graph, sequence, shifted.exp(), dim)?;
    // A sum is between 1 and the count, so its reciprocal loses nothing to the range.
    let gains = graph.map(sequence, sums.inv())?;
    graph.map(sequence, (powers * gains).cast(input.element_type()))
}

/// The logarithm of [`softmax`], accurate where that is too small to represent.
pub fn log_softmax(
    graph: &Graph,
    sequence: &mut Sequence,
    input: &Tensor,
    dim: usize,
) -> Result<Tensor> {
    let graph = &graph.named("log_softmax");
    let shifted = shifted(graph, sequence, input, dim)?;
    // The greatest power is 1. Summing the others apart from it keeps the digits of a result near 0.
    let (is_greatest, ty) = (shifted.equal(0), working_type(input.element_type()));
    let (_, others) = with_sums(
        graph,
        sequence,
        Expr::select(0, shifted.exp(), &is_greatest),
        dim,
    )?;
    let (_, ties) = with_sums(graph, sequence, is_greatest.cast(ty), dim)?;
    let logs = graph.map(sequence, (ties - 1 + others).log1p())?;
    graph.map(sequence, (shifted - logs).cast(input.element_type()))
}

/// The input less its greatest value, so that no power overflows.
fn shifted(graph: &Graph, sequence: &mut Sequence, input: &Tensor, dim: usize) -> Result<Expr> {
    let max = Reduction::new(ReduceOp::Max).output_type(working_type(input.element_type()));
    Ok(widened(input) - graph.reduce(sequence, input, &[dim], max)?.expand(&[dim])?)
}

/// The terms, and their sums along `dim`.
fn with_sums(
    graph: &Graph,
    sequence: &mut Sequence,
    terms: Expr,
    dim: usize,
) -> Result<(Tensor, Tensor)> {
    let terms = graph.map(sequence, terms)?;
    let sums = graph.reduce(sequence, &terms, &[dim], ReduceOp::Add)?;
    Ok((terms, sums.expand(&[dim])?))
}
