//! Slices whose start is known only when the program runs.

use tremula_graph::{
    ElementType, Error, Graph, Result, ScatterOp, Sequence, Tensor, ensure, limits,
};

/// The longest [`iota`], which is stored whole.
const MAX_IOTA: usize = 1 << 27;

/// The 64-bit constant `0, 1, .., count - 1`.
pub fn iota(graph: &Graph, count: usize) -> Result<Tensor> {
    limits::check("elements in a range", count, MAX_IOTA)?;
    let mut values = Vec::new();
    values
        .try_reserve_exact(count)
        .map_err(Error::out_of_memory)?;
    values.extend(0..count as i64);
    graph.constant_from_bytes(ElementType::I64, &[count], values.into(), "iota")
}

/// A copy of `size` entries along `dim`, from the one-element integer `start`. It wraps round the ends.
pub fn dynamic_slice(
    graph: &Graph,
    sequence: &mut Sequence,
    input: &Tensor,
    start: &Tensor,
    size: usize,
    dim: usize,
) -> Result<Tensor> {
    let graph = &graph.named("dynamic_slice");
    let indices = wrapped_range(graph, sequence, input, start, size, dim)?;
    graph.gather(sequence, input, &indices, dim)
}

/// Writes `update` over the entries of `target` that [`dynamic_slice`] would read.
pub fn dynamic_update(
    graph: &Graph,
    sequence: &mut Sequence,
    target: &Tensor,
    update: &Tensor,
    start: &Tensor,
    dim: usize,
) -> Result<()> {
    let graph = &graph.named("dynamic_update");
    let indices = wrapped_range(graph, sequence, target, start, update.dim(dim)?, dim)?;
    graph.scatter(sequence, target, &indices, update, dim, ScatterOp::Replace)
}

fn wrapped_range(
    graph: &Graph,
    sequence: &mut Sequence,
    whole: &Tensor,
    start: &Tensor,
    size: usize,
    dim: usize,
) -> Result<Tensor> {
    let length = whole.dim(dim)?;
    ensure!(
        size <= length,
        "{whole} has fewer than {size} entries along dimension {dim}"
    );
    ensure!(
        start.element_type().is_integer() && start.num_elements() == 1,
        "the start must be one integer, not {start}"
    );
    // A negative remainder counts from the end, as it should.
    graph.map(
        sequence,
        (start.reshape(&[])?.cast(ElementType::I64) + iota(graph, size)?) % length as u64,
    )
}
