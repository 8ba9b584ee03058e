//! Typed element-wise expressions in the flat form that passes and kernels work on.

use std::fmt;

use crate::{BinaryOp, ElementType, Scalar, TernaryOp, UnaryOp};

/// A node's place in [`Formula::nodes`].
pub type NodeId = usize;

/// What a node computes from earlier nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Term {
    /// The element of the input with this index.
    Input(usize),
    /// A value, as [`Scalar::to_bits`] encodes it in the node's type.
    Constant(u64),
    /// A conversion to the node's type. Neither side is quarter.
    Cast(NodeId),
    /// The true value, as a float, of a quarter and its `U8` metadata.
    DecodeQuarter(NodeId, NodeId),
    /// The quarter for a float and the destination's `U8` metadata.
    EncodeQuarter(NodeId, NodeId),
    /// An operation on one node.
    Unary(UnaryOp, NodeId),
    /// An operation on two nodes.
    Binary(BinaryOp, NodeId, NodeId),
    /// An operation on three nodes.
    Ternary(TernaryOp, NodeId, NodeId, NodeId),
}

impl Term {
    /// The same term with each operand replaced.
    pub fn map_operands(self, mut f: impl FnMut(NodeId) -> NodeId) -> Self {
        match self {
            Self::Input(_) | Self::Constant(_) => self,
            Self::Cast(a) => Self::Cast(f(a)),
            Self::DecodeQuarter(a, b) => Self::DecodeQuarter(f(a), f(b)),
            Self::EncodeQuarter(a, b) => Self::EncodeQuarter(f(a), f(b)),
            Self::Unary(op, a) => Self::Unary(op, f(a)),
            Self::Binary(op, a, b) => Self::Binary(op, f(a), f(b)),
            Self::Ternary(op, a, b, c) => Self::Ternary(op, f(a), f(b), f(c)),
        }
    }

    /// The nodes that the term reads, in order.
    pub fn operands(self) -> impl Iterator<Item = NodeId> {
        let (mut operands, mut count) = ([0; 3], 0);
        self.map_operands(|operand| {
            operands[count] = operand;
            count += 1;
            operand
        });
        operands.into_iter().take(count)
    }
}

/// One step of a formula. Its value is rounded to its type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    /// The type of the value.
    pub ty: ElementType,
    /// How the value is computed.
    pub term: Term,
}

/// Element-wise expressions that have passed type checking. Nodes read only earlier nodes, so
/// nothing that walks a formula needs recursion.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Formula {
    /// The nodes, operands first.
    pub nodes: Vec<Node>,
    /// The node that gives each result.
    pub outputs: Vec<NodeId>,
}

impl Formula {
    /// Appends a node.
    pub fn push(&mut self, ty: ElementType, term: Term) -> NodeId {
        self.nodes.push(Node { ty, term });
        self.nodes.len() - 1
    }

    /// Appends a constant, cast to `ty`.
    pub fn constant(&mut self, ty: ElementType, value: impl Into<Scalar>) -> NodeId {
        self.push(ty, Term::Constant(value.into().to_bits(ty)))
    }

    /// Appends a unary operation.
    pub fn unary(&mut self, op: UnaryOp, a: NodeId) -> NodeId {
        self.push(op.result_type(self.nodes[a].ty), Term::Unary(op, a))
    }

    /// Appends a binary operation.
    pub fn binary(&mut self, op: BinaryOp, a: NodeId, b: NodeId) -> NodeId {
        self.push(op.result_type(self.nodes[a].ty), Term::Binary(op, a, b))
    }

    /// Appends a cast, unless the node has that type already.
    pub fn cast(&mut self, a: NodeId, ty: ElementType) -> NodeId {
        if self.nodes[a].ty == ty {
            a
        } else {
            self.push(ty, Term::Cast(a))
        }
    }

    /// Appends another formula and returns the nodes of its results. `input` supplies the node
    /// that stands for each of its inputs, given the input's index and type.
    pub fn inline(
        &mut self,
        other: &Self,
        mut input: impl FnMut(&mut Self, usize, ElementType) -> NodeId,
    ) -> Vec<NodeId> {
        let mut moved = Vec::with_capacity(other.nodes.len());
        for node in &other.nodes {
            moved.push(match node.term {
                Term::Input(index) => input(self, index, node.ty),
                term => self.push(node.ty, term.map_operands(|operand| moved[operand])),
            });
        }
        other.outputs.iter().map(|&output| moved[output]).collect()
    }
}

impl fmt::Display for Formula {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (id, node) in self.nodes.iter().enumerate() {
            let operands: Vec<_> = node.term.operands().map(|a| format!("v{a}")).collect();
            let operands = operands.join(", ");
            write!(f, "v{id}: {} = ", node.ty)?;
            match node.term {
                Term::Input(index) => writeln!(f, "_{}", index + 1),
                Term::Constant(bits) => writeln!(f, "{}", Scalar::from_bits(node.ty, bits)),
                Term::Cast(_) => writeln!(f, "Cast({operands})"),
                Term::DecodeQuarter(..) => writeln!(f, "DecodeQuarter({operands})"),
                Term::EncodeQuarter(..) => writeln!(f, "EncodeQuarter({operands})"),
                Term::Unary(op, _) => writeln!(f, "{op}({operands})"),
                Term::Binary(op, ..) => writeln!(f, "{op}({operands})"),
                Term::Ternary(op, ..) => writeln!(f, "{op}({operands})"),
            }?;
        }
        let outputs: Vec<_> = self.outputs.iter().map(|id| format!("v{id}")).collect();
        write!(f, "return {}", outputs.join(", "))
    }
}
