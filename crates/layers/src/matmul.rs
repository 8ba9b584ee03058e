//! The matrix product of tensors of any rank.

use tremula_graph::options::MatMulOptions;
use tremula_graph::{Graph, ReduceOp, Result, Sequence, Tensor, broadcast_shapes, ensure};

/// The product by NumPy's rules: leading dimensions broadcast, and a vector is a row on the left
/// and a column on the right. Integers wrap.
pub fn batched_matmul(
    graph: &Graph,
    sequence: &mut Sequence,
    a: &Tensor,
    b: &Tensor,
    options: &MatMulOptions,
) -> Result<Tensor> {
    let inner = b.shape().get(b.rank().saturating_sub(2));
    ensure!(
        inner.is_some() && a.shape().last() == inner,
        "matmul: the inner sizes of {a} and {b} differ"
    );
    if b.rank() == 1 {
        return batched_matmul(graph, sequence, a, &b.expand(&[1])?, options)?
            .squeeze(&[a.rank() - 1]);
    }
    if a.rank() == 1 {
        return batched_matmul(graph, sequence, &a.expand(&[0])?, b, options)?
            .squeeze(&[b.rank() - 2]);
    }
    let ((a_batch, a_matrix), (b_batch, b_matrix)) = (
        a.shape().split_at(a.rank() - 2),
        b.shape().split_at(b.rank() - 2),
    );
    let batch = broadcast_shapes(a_batch, b_batch)?;
    let product = if a.element_type().is_integer() {
        let terms = graph.map(
            sequence,
            a.expand(&[a.rank()])? * b.expand(&[b_batch.len()])?,
        )?;
        graph.reduce(sequence, &terms, &[batch.len() + 1], ReduceOp::Add)?
    } else if b_batch.iter().all(|&size| size == 1) {
        graph.matmul(
            sequence,
            &a.flatten_dims(..a.rank() - 1)?,
            &b.reshape(b_matrix)?,
            options,
        )?
    } else {
        let grouped = |operand: &Tensor, matrix| {
            operand
                .broadcast_to(&[&batch[..], matrix].concat())?
                .flatten_dims(..batch.len())
        };
        graph.matmul(
            sequence,
            &grouped(a, a_matrix)?,
            &grouped(b, b_matrix)?,
            options,
        )?
    };
    product.reshape(&[&batch[..], &[a_matrix[0], b_matrix[1]]].concat())
}
