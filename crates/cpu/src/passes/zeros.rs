//! Tells each convolution and matmul how much of its input is likely to be zeros, which it may skip.
//! This is only a guess at the data: a wrong one costs a little time.

use tremula_types::{BinaryOp, Formula, Term, TernaryOp, UnaryOp};

use crate::ir::{Module, Op, View};

/// Percentages of elements that are not zero.
const DENSE: u8 = 100;
const RECTIFIED: u8 = 55;
/// The largest of several rectified values, as in a max pool.
const POOLED: u8 = 85;

pub fn expect(module: &mut Module) {
    // A buffer that several steps write, such as a concatenation, counts as the densest.
    let mut buffers = vec![None::<u8>; module.buffers.len()];
    for step in &mut module.steps {
        // A repeated value, such as a gate, says little of what it is spread over.
        let of = |view: &View| {
            buffers[view.buffer.0]
                .filter(|_| !view.repeats())
                .unwrap_or(DENSE)
        };
        let results = match &mut step.op {
            Op::Copy => vec![of(&step.inputs[0])],
            Op::Map(formula) => nonzero_percents(formula, |input| of(&step.inputs[input])),
            Op::Convolve(convolution) => {
                convolution.nonzero_percent = buffers[step.inputs[0].buffer.0].unwrap_or(DENSE);
                nonzero_percents(&convolution.epilogue.0, |_| DENSE)
            }
            _ => Vec::new(),
        };
        for (index, output) in step.outputs.iter().enumerate() {
            let known = &mut buffers[output.buffer.0];
            *known = (*known).max(Some(results.get(index).copied().unwrap_or(DENSE)));
        }
    }
}

/// One for each result of a formula, given one for each of its inputs.
fn nonzero_percents(formula: &Formula, of_input: impl Fn(usize) -> u8) -> Vec<u8> {
    let mut nodes = Vec::<u8>::with_capacity(formula.nodes.len());
    for node in &formula.nodes {
        // The clamp in a hard swish is computed from its other factor, and is seldom zero.
        let loaded = |id: usize| match formula.nodes[id].term {
            Term::Input(_) => nodes[id],
            _ => DENSE,
        };
        nodes.push(match node.term {
            Term::Input(input) => of_input(input),
            Term::Constant(0) => 0,
            Term::Cast(value) => nodes[value],
            Term::Unary(UnaryOp::Relu, _) => RECTIFIED,
            Term::Ternary(TernaryOp::Clamp, _, low, _) if nodes[low] == 0 => RECTIFIED,
            Term::Binary(BinaryOp::Max | BinaryOp::Fmax, a, b) => match [nodes[a], nodes[b]] {
                [0, _] | [_, 0] => RECTIFIED,
                [..DENSE, ..DENSE] => POOLED,
                _ => DENSE,
            },
            Term::Binary(BinaryOp::Min | BinaryOp::Fmin, a, b) => {
                nodes[a].min(nodes[b]).max(RECTIFIED)
            }
            Term::Binary(BinaryOp::Mul, a, b) => loaded(a).min(loaded(b)),
            _ => DENSE,
        });
    }
    formula.outputs.iter().map(|&id| nodes[id]).collect()
}
