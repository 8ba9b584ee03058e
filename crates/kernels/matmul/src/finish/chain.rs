//! Splits an epilogue into the steps that a register tile does, and the rest.

use tremula_kernel::{Epilogue, Operand};
use tremula_types::{BinaryOp, ElementType, Formula, NodeId, Term, TernaryOp, UnaryOp};

/// The steps of a [`Finish`](tremula_kernel::Finish), which name the formula's inputs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Chain {
    pub column_bias: Option<usize>,
    pub row_bias: Option<usize>,
    pub residual: Option<usize>,
    pub low: Option<f32>,
    pub high: Option<f32>,
}

impl Chain {
    /// Follows the product through as many steps as a tile can do in the formula's own order,
    /// so that the bits are the same. Returns them, and the node that they compute.
    pub fn find(epilogue: &Epilogue, axes: [usize; 2]) -> Option<(Self, NodeId)> {
        let formula = &epilogue.formula;
        let ids = || 0..formula.nodes.len();
        let mut value = only(ids().filter(|&id| formula.nodes[id].term == Term::Input(0)))?;
        if formula.nodes[value].ty != ElementType::Float {
            return None;
        }
        let mut chain = Self::default();
        while formula.outputs[0] != value {
            let reads = |&id: &NodeId| formula.nodes[id].term.operands().any(|read| read == value);
            let Some(next) = only(ids().filter(reads)) else {
                break;
            };
            if chain.extend(epilogue, axes, value, next).is_none() {
                break;
            }
            value = next;
        }
        Some((chain, value))
    }

    /// Takes on the node `next`, which reads `value`, if it may follow the steps so far.
    fn extend(
        &mut self,
        epilogue: &Epilogue,
        axes: [usize; 2],
        value: NodeId,
        next: NodeId,
    ) -> Option<()> {
        let term = |id: NodeId| epilogue.formula.nodes[id].term;
        let other = |a, b| if a == value { b } else { a };
        let bound = |id| match term(id) {
            Term::Constant(bits) => Some(f32::from_bits(bits as u32)).filter(|x| !x.is_nan()),
            _ => None,
        };
        let unclamped = self.low.is_none() && self.high.is_none();
        match term(next) {
            Term::Binary(BinaryOp::Add, a, b) if unclamped && self.residual.is_none() => {
                let Term::Input(input @ 1..) = term(other(a, b)) else {
                    return None;
                };
                let Operand { strides, .. } = &epilogue.operands[input - 1];
                let step = match axes.map(|axis| strides[axis]) {
                    [0, 1] if self.column_bias.is_none() && self.row_bias.is_none() => {
                        &mut self.column_bias
                    }
                    [1, 0] if self.row_bias.is_none() => &mut self.row_bias,
                    [_, 1] => &mut self.residual,
                    _ => return None,
                };
                *step = Some(input);
            }
            Term::Unary(UnaryOp::Relu, _) if unclamped => self.low = Some(0.0),
            Term::Binary(BinaryOp::Max, a, b) if unclamped => self.low = Some(bound(other(a, b))?),
            Term::Binary(BinaryOp::Min, a, b) if self.high.is_none() => {
                self.high = Some(bound(other(a, b))?);
            }
            Term::Ternary(TernaryOp::Clamp, _, low, high) if unclamped => {
                (self.low, self.high) = (Some(bound(low)?), Some(bound(high)?));
            }
            _ => return None,
        }
        Some(())
    }
}

fn only(mut ids: impl Iterator<Item = NodeId>) -> Option<NodeId> {
    ids.next().filter(|_| ids.next().is_none())
}

/// What `formula` still has to do once sums of type `sums` hold the node `done`, or else the
/// product. Its input 0 is those sums, and the list gives its other inputs' former indices.
pub fn remainder(
    formula: &Formula,
    done: Option<NodeId>,
    sums: ElementType,
) -> (Formula, Vec<usize>) {
    let mut needed = vec![false; formula.nodes.len()];
    needed[formula.outputs[0]] = true;
    for (id, node) in formula.nodes.iter().enumerate().rev() {
        if needed[id] && done != Some(id) {
            node.term.operands().for_each(|read| needed[read] = true);
        }
    }
    let (mut rest, mut inputs) = (Formula::default(), Vec::new());
    let sums = rest.push(sums, Term::Input(0));
    let mut moved = vec![sums; formula.nodes.len()];
    for (id, node) in formula.nodes.iter().enumerate() {
        if !needed[id] || done == Some(id) {
            continue;
        }
        moved[id] = match node.term {
            Term::Input(0) => rest.cast(sums, node.ty),
            Term::Input(input) => {
                inputs.push(input);
                rest.push(node.ty, Term::Input(inputs.len()))
            }
            term => rest.push(node.ty, term.map_operands(|read| moved[read])),
        };
    }
    rest.outputs = vec![moved[formula.outputs[0]]];
    (rest, inputs)
}
