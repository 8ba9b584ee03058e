//! Checks the types of expressions and turns them into a formula.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tremula_types::{BinaryOp, ElementType, Formula, NodeId, Term, TernaryOp, UnaryOp};

use super::{Expr, Flat, Kind, flatten};
use crate::graph::constant_bits;
use crate::{Error, Result, Tensor, ensure};

/// Expressions as a formula over distinct tensors.
#[derive(Default)]
pub(crate) struct Lowered {
    pub formula: Formula,
    pub inputs: Vec<Tensor>,
    /// The metadata of each node of type quarter.
    pub metadata: FxHashMap<NodeId, Tensor>,
    input_nodes: FxHashMap<Tensor, NodeId>,
}

/// What is known of a node's type from the nodes below it.
#[derive(Clone, Copy)]
enum Inferred {
    Fixed(ElementType),
    /// It is made of constants, and takes the type that its user asks for, or else this one.
    Open(Option<ElementType>),
}

/// Lowers `exprs`. One made only of constants takes the type of its entry in `outputs`, if it has
/// one.
pub(crate) fn lower(exprs: &[Expr], outputs: &[&Tensor]) -> Result<Lowered> {
    let (nodes, roots) = flatten(exprs)?;
    let mut inferred = Vec::with_capacity(nodes.len());
    for (place, node) in nodes.iter().enumerate() {
        inferred.push(
            match scaled_half(&nodes, place).filter(|_| roots.contains(&place)) {
                Some(_) => Inferred::Fixed(ElementType::Half),
                None => infer(node, &nodes, &inferred)?,
            },
        );
    }

    // A shared node of constants may be wanted in several types, so requests pass down before nodes
    // are made.
    let mut wanted = vec![SmallVec::<[ElementType; 2]>::new(); nodes.len()];
    let mut root_types = Vec::new();
    for (number, &root) in roots.iter().enumerate() {
        root_types.push(resolve(
            inferred[root],
            outputs.get(number).map(|output| output.element_type()),
        )?);
        wanted[root].push(root_types[number]);
    }
    for (place, node) in nodes.iter().enumerate().rev() {
        wanted[place].sort_unstable();
        wanted[place].dedup();
        for result in wanted[place].clone() {
            for (&operand, ty) in node
                .operands
                .iter()
                .zip(operand_types(node, result, &inferred)?)
            {
                wanted[operand].push(ty);
            }
        }
    }

    let mut lowered = Lowered::default();
    let mut made: FxHashMap<(usize, ElementType), NodeId> = FxHashMap::default();
    for (place, node) in nodes.iter().enumerate() {
        for &result in &wanted[place] {
            let types = operand_types(node, result, &inferred)?;
            let operands: SmallVec<[NodeId; 3]> = node
                .operands
                .iter()
                .zip(types)
                .map(|(&operand, ty)| made[&(operand, ty)])
                .collect();
            let id = match scaled_half(&nodes, place) {
                Some(()) => lowered.product_in_float(operands[0], operands[1]),
                None => lowered.emit(&node.kind, result, &operands)?,
            };
            made.insert((place, result), id);
        }
    }
    lowered.formula.outputs = roots
        .into_iter()
        .zip(root_types)
        .map(|root| made[&root])
        .collect();
    Ok(lowered)
}

/// Whether the node multiplies a half tensor by a one-element float tensor, the one mixture allowed
/// at a root.
fn scaled_half(nodes: &[Flat], place: usize) -> Option<()> {
    let Flat {
        kind: Kind::Binary(BinaryOp::Mul),
        operands,
    } = &nodes[place]
    else {
        return None;
    };
    let (Kind::Tensor(a), Kind::Tensor(b)) = (&nodes[operands[0]].kind, &nodes[operands[1]].kind)
    else {
        return None;
    };
    ((a.element_type(), b.element_type(), b.num_elements())
        == (ElementType::Half, ElementType::Float, 1))
        .then_some(())
}

/// The operands that must have one type.
fn alike(node: &Flat) -> &[usize] {
    match node.kind {
        Kind::Ternary(TernaryOp::Select) => &node.operands[..2],
        Kind::Unary(_) | Kind::Binary(_) | Kind::Ternary(_) => &node.operands,
        _ => &[],
    }
}

fn fixed_types<'a>(
    operands: &'a [usize],
    inferred: &'a [Inferred],
) -> impl Iterator<Item = ElementType> + 'a {
    operands
        .iter()
        .filter_map(|&operand| match inferred[operand] {
            Inferred::Fixed(ty) => Some(ty),
            Inferred::Open(_) => None,
        })
}

/// Whether the result is a bool whatever the operands are.
fn is_test(kind: &Kind) -> bool {
    match kind {
        Kind::Unary(op) => op.result_type(ElementType::Float) == ElementType::Bool,
        Kind::Binary(op) => op.result_type(ElementType::Float) == ElementType::Bool,
        _ => false,
    }
}

fn infer(node: &Flat, nodes: &[Flat], inferred: &[Inferred]) -> Result<Inferred> {
    let mut fixed = fixed_types(alike(node), inferred);
    let shared = fixed.next();
    if let (Some(first), Some(other)) = (shared, fixed.find(|&ty| Some(ty) != shared)) {
        let name = name(&node.kind);
        return Err(Error::invalid(format_args!(
            "the operands of {name} are {first} and {other}; cast one of them"
        )));
    }
    Ok(match (&node.kind, shared) {
        (Kind::Placeholder(number), _) => {
            return Err(Error::invalid(format_args!(
                "placeholder _{number} is not bound to a tensor"
            )));
        }
        (Kind::Tensor(tensor), _) => Inferred::Fixed(tensor.element_type()),
        (Kind::Constant(_, ty) | Kind::Cast(ty), _) => Inferred::Fixed(*ty),
        (Kind::CastQuarter, _) => Inferred::Fixed(ElementType::Quarter),
        (kind, _) if is_test(kind) => Inferred::Fixed(ElementType::Bool),
        (_, Some(ty)) => Inferred::Fixed(ty),
        (Kind::Ternary(TernaryOp::Select), None) => {
            let written_in = |operand: usize| match (&nodes[operand].kind, inferred[operand]) {
                (Kind::Literal(_, ty), _) => Some(*ty),
                (_, Inferred::Open(ty)) => ty,
                (_, Inferred::Fixed(ty)) => Some(ty),
            };
            Inferred::Open(
                written_in(node.operands[0]).filter(|&ty| written_in(node.operands[1]) == Some(ty)),
            )
        }
        (_, None) => Inferred::Open(
            node.operands
                .iter()
                .find_map(|&operand| resolve(inferred[operand], None).ok()),
        ),
    })
}

fn resolve(inferred: Inferred, asked: Option<ElementType>) -> Result<ElementType> {
    match inferred {
        Inferred::Fixed(ty) => Ok(ty),
        Inferred::Open(default) => asked.or(default).ok_or_else(|| {
            Error::invalid("a constant has nothing to take its type from; make it with a type")
        }),
    }
}

/// The type of each operand of a node whose result has type `result`.
fn operand_types(
    node: &Flat,
    result: ElementType,
    inferred: &[Inferred],
) -> Result<SmallVec<[ElementType; 3]>> {
    let shared = match fixed_types(alike(node), inferred).next() {
        None if is_test(&node.kind) => node
            .operands
            .iter()
            .find_map(|&operand| resolve(inferred[operand], None).ok()),
        None => Some(result),
        fixed => fixed,
    };
    let asked = |position: usize| match node.kind {
        _ if position < alike(node).len() => shared,
        Kind::Ternary(_) => Some(ElementType::Bool),
        _ => None,
    };
    node.operands
        .iter()
        .enumerate()
        .map(|(position, &operand)| resolve(inferred[operand], asked(position)))
        .collect()
}

fn name(kind: &Kind) -> String {
    match kind {
        Kind::Unary(op) => op.to_string(),
        Kind::Binary(op) => op.to_string(),
        Kind::Ternary(op) => op.to_string(),
        other => format!("{other:?}"),
    }
}

impl Lowered {
    fn emit(&mut self, kind: &Kind, result: ElementType, operands: &[NodeId]) -> Result<NodeId> {
        let first = operands
            .first()
            .map_or(result, |&operand| self.type_of(operand));
        let on_bools = first == ElementType::Bool;
        let (accepted, term) = match *kind {
            Kind::Placeholder(_) => unreachable!("inference refuses placeholders"),
            Kind::Tensor(ref tensor) => return Ok(self.input(tensor)),
            Kind::Literal(value, _) | Kind::Constant(value, _) => {
                ensure!(
                    result != ElementType::Quarter,
                    "a quarter constant needs metadata, so cast a float instead"
                );
                (true, Term::Constant(constant_bits(value, result)?))
            }
            Kind::Cast(ty) => {
                ensure!(
                    ty != ElementType::Quarter,
                    "a cast to quarter needs the destination's metadata"
                );
                let value = self.decoded(operands[0]);
                return Ok(self.formula.cast(value, ty));
            }
            Kind::CastQuarter => return self.encoded(operands[0], operands[1]),
            // As in Rust, the bitwise operators are the logical ones on bools.
            Kind::Unary(UnaryOp::BitwiseNot) if on_bools => {
                (true, Term::Unary(UnaryOp::Not, operands[0]))
            }
            Kind::Unary(op) => (op.accepts(first), Term::Unary(op, operands[0])),
            Kind::Binary(op) => {
                let op = match op {
                    BinaryOp::BitwiseAnd if on_bools => BinaryOp::And,
                    BinaryOp::BitwiseOr if on_bools => BinaryOp::Or,
                    BinaryOp::BitwiseXor if on_bools => BinaryOp::NotEqual,
                    op => op,
                };
                (
                    op.accepts(first),
                    Term::Binary(op, operands[0], operands[1]),
                )
            }
            Kind::Ternary(op) => {
                let last = self.type_of(operands[2]);
                ensure!(
                    op != TernaryOp::Select || last == ElementType::Bool,
                    "the condition of Select is {last}, not bool"
                );
                (
                    op.accepts(first) && first != ElementType::Quarter,
                    Term::Ternary(op, operands[0], operands[1], operands[2]),
                )
            }
        };
        ensure!(accepted, "{} is not defined on {first}", name(kind));
        Ok(self.formula.push(result, term))
    }

    fn type_of(&self, node: NodeId) -> ElementType {
        self.formula.nodes[node].ty
    }

    fn input(&mut self, tensor: &Tensor) -> NodeId {
        if let Some(&node) = self.input_nodes.get(tensor) {
            return node;
        }
        let node = self
            .formula
            .push(tensor.element_type(), Term::Input(self.inputs.len()));
        self.inputs.push(tensor.clone());
        self.input_nodes.insert(tensor.clone(), node);
        self.metadata
            .extend(tensor.metadata().map(|metadata| (node, metadata.clone())));
        node
    }

    /// The true value of a quarter, and any other node as it is.
    fn decoded(&mut self, node: NodeId) -> NodeId {
        let Some(metadata) = self.metadata.get(&node).cloned() else {
            return node;
        };
        let metadata = self.input(&metadata);
        self.formula
            .push(ElementType::Float, Term::DecodeQuarter(node, metadata))
    }

    fn encoded(&mut self, value: NodeId, metadata: NodeId) -> Result<NodeId> {
        let Term::Input(index) = self.formula.nodes[metadata].term else {
            unreachable!("metadata is always a tensor")
        };
        let tensor = &self.inputs[index];
        ensure!(
            tensor.element_type() == ElementType::U8 && tensor.num_elements() == 1,
            "metadata is one unsigned byte, not {tensor}"
        );
        let tensor = tensor.reshape(&[])?;
        let from = self.type_of(value);
        let fits_float = from.size() < 4 || from == ElementType::Float;
        ensure!(
            fits_float,
            "a cast from {from} to quarter would round twice; cast to float first"
        );
        let value = self.decoded(value);
        let value = self.formula.cast(value, ElementType::Float);
        let node = self
            .formula
            .push(ElementType::Quarter, Term::EncodeQuarter(value, metadata));
        self.metadata.insert(node, tensor);
        Ok(node)
    }

    fn product_in_float(&mut self, half: NodeId, scale: NodeId) -> NodeId {
        let widened = self.formula.cast(half, ElementType::Float);
        let product = self.formula.binary(BinaryOp::Mul, widened, scale);
        self.formula.cast(product, ElementType::Half)
    }
}
