//! Scaled dot-product attention.

use tremula_graph::options::MatMulOptions;
use tremula_graph::{ElementType, Expr, Graph, Result, Sequence, Tensor};

use crate::{batched_matmul, softmax};

/// `softmax(query · keyᵀ × scale + mask) · value`, for operands of `[heads.., length, width]`.
///
/// The leading dimensions broadcast, and so does `mask`, to `[heads.., queries, keys]`. A bool mask
/// is true for the keys that a query may see. The scale defaults to `1 / sqrt(width)`.
pub fn attention(
    graph: &Graph,
    sequence: &mut Sequence,
    [query, key, value]: [&Tensor; 3],
    mask: Option<&Tensor>,
    scale: Option<f64>,
) -> Result<Tensor> {
    let (graph, options) = (&graph.named("attention"), &MatMulOptions::default());
    let key = key.transpose()?;
    let scale = scale.unwrap_or((key.shape()[key.rank() - 2] as f64).sqrt().recip());
    let scores = batched_matmul(graph, sequence, query, &key, options)? * scale;
    let scores = match mask {
        Some(mask) if mask.element_type() == ElementType::Bool => {
            Expr::select(scores, f64::NEG_INFINITY, mask)
        }
        Some(mask) => scores + mask,
        None => scores,
    };
    let scores = graph.map(sequence, scores)?;
    let weights = softmax(graph, sequence, &scores, scores.rank().saturating_sub(1))?;
    batched_matmul(graph, sequence, &weights, value, options)
}
