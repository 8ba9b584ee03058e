//! Joins formulas, and estimates what they cost.

use tremula_types::{BinaryOp, Formula, NodeId, Term, UnaryOp};

use crate::ir::View;

/// Fusion stops at formulas of this size, which keeps it linear and the generated loops in the
/// instruction cache.
const MAX_NODES: usize = 160;
/// Fusion stops at this many operands, beyond which a loop runs out of address registers.
const MAX_OPERANDS: usize = 10;

/// Whether a fused formula is still of a useful size.
pub fn is_modest(formula: &Formula, inputs: &[View]) -> bool {
    formula.nodes.len() <= MAX_NODES && inputs.len() + formula.outputs.len() <= MAX_OPERANDS
}

/// Roughly the vector instructions for one element, loads and stores aside.
pub fn cost(formula: &Formula) -> usize {
    use {BinaryOp as B, UnaryOp as U};
    let cost = |term: Term| match term {
        Term::Input(_) | Term::Constant(_) => 0,
        Term::Cast(_) | Term::Ternary(..) => 1,
        Term::Unary(U::Abs | U::Neg | U::Square | U::Relu | U::Not | U::BitwiseNot, _) => 1,
        Term::Binary(B::Div | B::Rem | B::Pow | B::Atan2, ..) => 10,
        Term::Binary(B::VarianceToInvStdDev | B::InvStdDevToVariance, ..) => 10,
        Term::Binary(..) => 1,
        Term::Unary(..) | Term::DecodeQuarter(..) | Term::EncodeQuarter(..) => 10,
    };
    formula.nodes.iter().map(|node| cost(node.term)).sum()
}

/// A formula under construction, which reads each view once.
#[derive(Default)]
pub struct Builder {
    pub formula: Formula,
    inputs: Vec<View>,
    loads: Vec<NodeId>,
}

impl Builder {
    /// The node that reads a view.
    pub fn load(&mut self, view: &View) -> NodeId {
        let mut recent = self
            .inputs
            .iter()
            .zip(&self.loads)
            .rev()
            .take(4 * MAX_OPERANDS);
        if let Some((_, &node)) = recent.find(|(input, _)| *input == view) {
            return node;
        }
        let node = self.formula.push(view.ty, Term::Input(self.inputs.len()));
        self.loads.push(node);
        self.inputs.push(view.clone());
        node
    }

    /// Appends what the nodes `results` of a formula need, and returns their new numbers.
    /// `input` is asked for each input where it is first read.
    pub fn append(
        &mut self,
        formula: &Formula,
        results: &[NodeId],
        mut input: impl FnMut(&mut Self, usize) -> NodeId,
    ) -> Vec<NodeId> {
        const UNUSED: NodeId = NodeId::MAX;
        let mut moved = vec![UNUSED; formula.nodes.len()];
        results.iter().for_each(|&result| moved[result] = 0);
        for (id, node) in formula.nodes.iter().enumerate().rev() {
            if moved[id] != UNUSED {
                node.term.operands().for_each(|operand| moved[operand] = 0);
            }
        }
        for (id, node) in formula.nodes.iter().enumerate() {
            moved[id] = match node.term {
                _ if moved[id] == UNUSED => continue,
                Term::Input(index) => input(self, index),
                term => self
                    .formula
                    .push(node.ty, term.map_operands(|operand| moved[operand])),
            };
        }
        results.iter().map(|&result| moved[result]).collect()
    }

    /// Appends a whole formula that reads these views.
    pub fn apply(&mut self, formula: &Formula, inputs: &[View]) -> Vec<NodeId> {
        self.append(formula, &formula.outputs, |builder, index| {
            builder.load(&inputs[index])
        })
    }

    pub fn finish(mut self, results: Vec<NodeId>) -> (Formula, Vec<View>) {
        self.formula.outputs = results;
        (self.formula, self.inputs)
    }

    /// The part of a formula, and of its inputs, that some of its nodes need.
    pub fn pruned(formula: &Formula, results: &[NodeId], inputs: &[View]) -> (Formula, Vec<View>) {
        let mut builder = Self::default();
        let results = builder.append(formula, results, |builder, index| {
            builder.load(&inputs[index])
        });
        builder.finish(results)
    }
}
