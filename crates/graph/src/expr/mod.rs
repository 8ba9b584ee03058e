//! Element-wise expressions, written with Rust's operators.
//!
//! Tensors and numbers combine into an [`Expr`], which [`Graph::map`](crate::Graph::map) checks and
//! records. An expression over the placeholders [`_1`], [`_2`] and so on can be [bound](Expr::bind)
//! to any tensors later.

mod lower;
mod operators;

use std::fmt;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tremula_types::{BinaryOp, Element, ElementType, Scalar, TernaryOp, UnaryOp};

pub(crate) use self::lower::{Lowered, lower};
use crate::{Error, Result, Tensor, limits};

/// A formula over tensors and constants, applied to each element after broadcasting.
///
/// Nothing is promoted: the operands of an operation have one type, which a constant takes from
/// what it is combined with. Mistakes are reported when the expression is mapped. Clones share
/// their nodes, which are computed once.
#[derive(Clone)]
pub struct Expr(Repr);

#[derive(Clone)]
enum Repr {
    Placeholder(usize),
    Node(Arc<Node>),
}

struct Node {
    kind: Kind,
    operands: SmallVec<[Expr; 3]>,
}

#[derive(Clone, Debug)]
enum Kind {
    Placeholder(usize),
    Tensor(Tensor),
    /// A value that takes its type from its use, and the type that it was written in.
    Literal(Scalar, ElementType),
    Constant(Scalar, ElementType),
    Cast(ElementType),
    /// A cast to quarter, whose second operand is the metadata.
    CastQuarter,
    Unary(UnaryOp),
    Binary(BinaryOp),
    Ternary(TernaryOp),
}

macro_rules! placeholders {
    ($($name:ident $number:literal)*) => {$(
        #[doc = concat!("Stands for tensor number ", $number, " of those that an expression is bound to.")]
        #[allow(clippy::just_underscores_and_digits)]
        pub const $name: Expr = Expr::placeholder($number);
    )*};
}

placeholders!(_1 1 _2 2 _3 3 _4 4 _5 5 _6 6 _7 7 _8 8);

impl Expr {
    /// Stands for the tensor with this number, counted from 1, of those that the expression is
    /// bound to.
    pub const fn placeholder(number: usize) -> Expr {
        Expr(Repr::Placeholder(number))
    }

    /// A constant of a given type. A plain number takes its type from its use instead.
    pub fn constant(element_type: ElementType, value: impl Into<Scalar>) -> Expr {
        Expr::new(Kind::Constant(value.into(), element_type), [])
    }

    /// Any unary operation.
    pub fn unary(op: UnaryOp, a: impl Into<Expr>) -> Expr {
        Expr::new(Kind::Unary(op), [a.into()])
    }

    /// Any binary operation.
    pub fn binary(op: BinaryOp, a: impl Into<Expr>, b: impl Into<Expr>) -> Expr {
        Expr::new(Kind::Binary(op), [a.into(), b.into()])
    }

    /// Any ternary operation.
    pub fn ternary(
        op: TernaryOp,
        a: impl Into<Expr>,
        b: impl Into<Expr>,
        c: impl Into<Expr>,
    ) -> Expr {
        Expr::new(Kind::Ternary(op), [a.into(), b.into(), c.into()])
    }

    /// `if_true` where the bool `condition` holds, else `if_false`.
    pub fn select(
        if_true: impl Into<Expr>,
        if_false: impl Into<Expr>,
        condition: impl Into<Expr>,
    ) -> Expr {
        Expr::ternary(TernaryOp::Select, if_true, if_false, condition)
    }

    /// The expression with each placeholder replaced by its tensor.
    pub fn bind<T: AsRef<Tensor>>(&self, tensors: &[T]) -> Result<Expr> {
        let (nodes, roots) = flatten(std::slice::from_ref(self))?;
        let mut bound: Vec<Expr> = Vec::with_capacity(nodes.len());
        for Flat { kind, operands } in nodes {
            bound.push(match kind {
                Kind::Placeholder(number) => {
                    let tensor = tensors.get(number.wrapping_sub(1));
                    let count = tensors.len();
                    let missing = || {
                        Error::invalid(format_args!(
                            "placeholder _{number} is out of range: there are {count} tensors"
                        ))
                    };
                    tensor.ok_or_else(missing)?.as_ref().into()
                }
                kind => Expr::new(kind, operands.iter().map(|&operand| bound[operand].clone())),
            });
        }
        Ok(bound.swap_remove(roots[0]))
    }

    fn new(kind: Kind, operands: impl IntoIterator<Item = Expr>) -> Expr {
        Expr(Repr::Node(Arc::new(Node {
            kind,
            operands: operands.into_iter().collect(),
        })))
    }
}

/// Frees operands in a loop, since a long chain would overflow the stack.
impl Drop for Node {
    fn drop(&mut self) {
        while let Some(operand) = self.operands.pop() {
            if let Repr::Node(shared) = operand.0
                && let Some(mut node) = Arc::into_inner(shared)
            {
                self.operands.append(&mut node.operands);
            }
        }
    }
}

impl fmt::Debug for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Repr::Placeholder(number) => write!(f, "_{number}"),
            Repr::Node(node) => write!(f, "Expr({:?})", node.kind),
        }
    }
}

impl From<&Expr> for Expr {
    fn from(expr: &Expr) -> Expr {
        expr.clone()
    }
}

impl From<Tensor> for Expr {
    fn from(tensor: Tensor) -> Expr {
        Expr::new(Kind::Tensor(tensor), [])
    }
}

impl From<&Tensor> for Expr {
    fn from(tensor: &Tensor) -> Expr {
        tensor.clone().into()
    }
}

impl From<Scalar> for Expr {
    fn from(value: Scalar) -> Expr {
        let written_in = match value {
            Scalar::Bool(_) => ElementType::Bool,
            Scalar::Int(_) => ElementType::I64,
            Scalar::Float(_) => ElementType::Double,
        };
        Expr::new(Kind::Literal(value, written_in), [])
    }
}

macro_rules! literals {
    ($($host:ty),*) => {$(
        impl From<$host> for Expr {
            fn from(value: $host) -> Expr {
                Expr::new(Kind::Literal(value.into(), <$host>::TYPE), [])
            }
        }
    )*};
}

literals!(
    bool,
    i8,
    u8,
    i16,
    u16,
    i32,
    u32,
    i64,
    u64,
    tremula_types::f16,
    tremula_types::bf16,
    f32,
    f64
);

/// A node whose operands are earlier entries of a list.
struct Flat {
    kind: Kind,
    operands: SmallVec<[usize; 3]>,
}

/// Every node under `roots` once, operands first, and the places of the roots.
fn flatten(roots: &[Expr]) -> Result<(Vec<Flat>, Vec<usize>)> {
    let mut nodes = Vec::new();
    let mut places: FxHashMap<*const Node, usize> = FxHashMap::default();
    let mut pending: Vec<_> = roots.iter().rev().map(|root| (root, false)).collect();
    let (mut finished, mut entered) = (Vec::new(), 0);
    while let Some((expr, operands_done)) = pending.pop() {
        let node = match &expr.0 {
            Repr::Placeholder(number) => {
                finished.push(nodes.len());
                nodes.push(Flat {
                    kind: Kind::Placeholder(*number),
                    operands: SmallVec::new(),
                });
                continue;
            }
            Repr::Node(node) => node,
        };
        if operands_done {
            let operands = finished
                .drain(finished.len() - node.operands.len()..)
                .collect();
            places.insert(Arc::as_ptr(node), nodes.len());
            finished.push(nodes.len());
            nodes.push(Flat {
                kind: node.kind.clone(),
                operands,
            });
        } else if let Some(&place) = places.get(&Arc::as_ptr(node)) {
            finished.push(place);
        } else {
            entered += 1;
            limits::check(
                "nodes in one expression",
                entered,
                limits::MAX_EXPRESSION_NODES,
            )?;
            pending.push((expr, true));
            pending.extend(node.operands.iter().rev().map(|operand| (operand, false)));
        }
    }
    Ok((nodes, finished))
}
