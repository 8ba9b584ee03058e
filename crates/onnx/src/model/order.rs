//! Orders nodes so that each follows those it reads, and drops those that no output needs.
//!
//! ONNX demands sorted nodes, but common tools append casts at the end, and ONNX Runtime copes.

use rustc_hash::FxHashMap;
use tremula_graph::{Result, ensure};

use super::{Node, ValueId};

#[derive(Clone, Copy, PartialEq)]
enum Visit {
    Unseen,
    Open,
    Done,
}

/// Nodes that are in order already stay in it.
pub(super) fn sorted(nodes: Vec<Node>, outputs: &[ValueId]) -> Result<Vec<Node>> {
    let producer: FxHashMap<ValueId, usize> = (nodes.iter().enumerate())
        .flat_map(|(index, node)| {
            node.outputs
                .iter()
                .flatten()
                .map(move |&value| (value, index))
        })
        .collect();
    let producers = |values: &[ValueId]| -> Vec<usize> {
        values
            .iter()
            .filter_map(|value| producer.get(value).copied())
            .collect()
    };
    let sources: Vec<_> = nodes.iter().map(|node| producers(&node.reads())).collect();

    let (mut visits, mut order) = (vec![Visit::Unseen; nodes.len()], Vec::new());
    let mut stack: Vec<_> = (0..nodes.len()).rev().map(|index| (index, false)).collect();
    while let Some((index, sources_done)) = stack.pop() {
        if sources_done {
            visits[index] = Visit::Done;
            order.push(index);
        } else if visits[index] != Visit::Done {
            ensure!(
                visits[index] == Visit::Unseen,
                "{} depends on its own output",
                nodes[index]
            );
            visits[index] = Visit::Open;
            stack.push((index, true));
            stack.extend(sources[index].iter().map(|&source| (source, false)));
        }
    }

    let mut needed = vec![false; nodes.len()];
    producers(outputs)
        .into_iter()
        .for_each(|index| needed[index] = true);
    for &index in order.iter().rev() {
        if needed[index] {
            sources[index]
                .iter()
                .for_each(|&source| needed[source] = true);
        }
    }
    let mut nodes: Vec<_> = nodes.into_iter().map(Some).collect();
    Ok(order
        .into_iter()
        .filter(|&index| needed[index])
        .filter_map(|index| nodes[index].take())
        .collect())
}
