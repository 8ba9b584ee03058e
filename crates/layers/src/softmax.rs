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
    let (_, powers, sums) = shifted_powers(graph, sequence, input, dim)?;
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
    let (shifted, _, sums) = shifted_powers(graph, sequence, input, dim)?;
    let logs = graph.map(sequence, sums.log())?;
    graph.map(sequence, (shifted - logs).cast(input.element_type()))
}

/// The input less its greatest value, so that no power overflows; the powers; and their sums.
fn shifted_powers(
    graph: &Graph,
    sequence: &mut Sequence,
    input: &Tensor,
    dim: usize,
) -> Result<(Expr, Tensor, Tensor)> {
    let max = Reduction::new(ReduceOp::Max).output_type(working_type(input.element_type()));
    let shifted = widened(input) - graph.reduce(sequence, input, &[dim], max)?.expand(&[dim])?;
    let powers = graph.map(sequence, shifted.exp())?;
    let sums = graph
        .reduce(sequence, &powers, &[dim], ReduceOp::Add)?
        .expand(&[dim])?;
    Ok((shifted, powers, sums))
}
