//! A reduction restated as jobs: plain folds in one type, between a producer and a consumer.

use std::cmp::Reverse;

use tremula_kernel::{Buffers, Operand};
use tremula_moves::nest::{self, Axis};
use tremula_types::{
    BinaryOp, ElementType, Formula, NodeId, ReduceOp, Scalar, Term, TernaryOp, UnaryOp,
};

use crate::{Reduction, fold::Op};

/// Where an array's first element is.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    /// The routine's operand, or else the workspace.
    operand: Option<usize>,
    pub offset: isize,
    pub ty: ElementType,
}

impl Place {
    #[inline]
    pub fn address(&self, buffers: &Buffers) -> *mut u8 {
        let base = self
            .operand
            .map_or(buffers.workspace, |at| buffers.operands[at]);
        base.wrapping_offset(self.offset)
    }
}

/// The memory for partial results.
#[derive(Default)]
pub struct Workspace {
    pub bytes: usize,
}

impl Workspace {
    /// Makes room for an array over `axes` that is laid out in the order of operand `like`, and
    /// adds its stride to each of them.
    pub fn allocate(&mut self, ty: ElementType, mut axes: Vec<&mut Axis>, like: usize) -> Place {
        axes.sort_by_key(|axis| reach(axis, like));
        let mut bytes = ty.size();
        for axis in axes {
            axis.strides.push(bytes as isize);
            bytes *= axis.size;
        }
        let offset = self.bytes as isize;
        self.bytes += bytes.next_multiple_of(64);
        Place {
            operand: None,
            offset,
            ty,
        }
    }
}

/// How far an axis steps in an operand. One that it broadcasts along counts as the outermost.
pub fn reach(axis: &Axis, operand: usize) -> usize {
    match axis.strides[operand] {
        0 => usize::MAX,
        stride => stride.unsigned_abs(),
    }
}

/// `consumer(fold of producer(sources) over the reduced axes, other places)`.
#[derive(Clone, Debug)]
pub struct Job {
    pub op: Op,
    /// The type of the totals, which is that of the consumer's input 0.
    pub total: ElementType,
    /// The producer's inputs, the consumer's from 1 on, and the output. Each axis has a stride
    /// for each.
    pub places: Vec<Place>,
    /// How many inputs the producer has.
    pub sources: usize,
    pub producer: Formula,
    pub consumer: Formula,
    pub kept: Vec<Axis>,
    pub reduced: Vec<Axis>,
}

impl Job {
    /// The source with the most bytes to read, whose layout the loops follow.
    pub fn leader(&self) -> usize {
        let bytes = |source: &usize| {
            let axes = self.kept.iter().chain(&self.reduced);
            let moving = axes.filter(|axis| axis.strides[*source] != 0);
            moving.map(|axis| axis.size).product::<usize>() * self.places[*source].ty.size()
        };
        (0..self.sources).rev().max_by_key(bytes).unwrap_or(0)
    }

    /// Puts both lists of axes in the leader's memory order, as few and as long as can be.
    pub fn normalise(&mut self, leader: usize) {
        let mut origins = vec![0; self.places.len()];
        for axes in [&mut self.kept, &mut self.reduced] {
            axes.iter_mut()
                .for_each(|axis| axis.ascend(leader, &mut origins));
            axes.sort_by_key(|axis| Reverse(reach(axis, leader)));
            *axes = nest::coalesce(axes.drain(..));
        }
        for (place, origin) in self.places.iter_mut().zip(origins) {
            place.offset += origin;
        }
    }

    /// Every axis.
    pub fn axes_mut(&mut self) -> impl Iterator<Item = &mut Axis> {
        self.kept.iter_mut().chain(&mut self.reduced)
    }

    /// The same fold with its totals stored as they are in `place`, whose strides are the last of
    /// each axis.
    pub fn storing_in(mut self, place: Place) -> Self {
        let targets = self.sources..self.places.len();
        self.axes_mut()
            .for_each(|axis| drop(axis.strides.drain(targets.clone())));
        self.places.splice(targets, [place]);
        self.consumer = identity(self.total);
        self
    }
}

/// The formula that gives its input.
pub fn identity(ty: ElementType) -> Formula {
    formula(|f| f.push(ty, Term::Input(0)))
}

pub fn is_identity(formula: &Formula) -> bool {
    formula.nodes[formula.outputs[0]].term == Term::Input(0)
}

/// The type of a formula's one result.
pub fn result_type(formula: &Formula) -> ElementType {
    formula.nodes[formula.outputs[0]].ty
}

fn formula(build: impl FnOnce(&mut Formula) -> NodeId) -> Formula {
    let mut formula = Formula::default();
    formula.outputs = vec![build(&mut formula)];
    formula
}

/// A formula followed by more work on its result.
pub fn followed_by(first: &Formula, then: impl FnOnce(&mut Formula, NodeId) -> NodeId) -> Formula {
    let mut formula = first.clone();
    formula.outputs = vec![then(&mut formula, first.outputs[0])];
    formula
}

/// The jobs that carry out a reduction, in order.
pub fn jobs(reduction: &Reduction, workspace: &mut Workspace) -> Vec<Job> {
    let job = restate(reduction);
    if nest::volume(&job.kept) == 0 {
        Vec::new()
    } else if nest::volume(&job.reduced) == 0 {
        vec![fill_with_identity(job, reduction.op)]
    } else if reduction.op == ReduceOp::LogAdd {
        log_add(job, workspace).into()
    } else {
        vec![job]
    }
}

fn restate(reduction: &Reduction) -> Job {
    let Reduction {
        shape,
        inputs,
        epilogue,
        output,
        ..
    } = reduction;
    let producer = (reduction.producer.clone()).unwrap_or_else(|| identity(inputs[0].ty));
    let finish = epilogue
        .as_ref()
        .map_or(identity(output.ty), |e| e.formula.clone());
    let rounded = finish.nodes.iter().find(|node| node.term == Term::Input(0));
    let total = total_type(result_type(&producer), rounded.map(|node| node.ty));
    let consumer = formula(|f| {
        let results = f.inline(&finish, |f, index, ty| {
            let input = f.push(if index == 0 { total } else { ty }, Term::Input(index));
            f.cast(input, ty)
        });
        f.cast(results[0], output.ty)
    });

    let sources: Vec<_> = inputs.iter().collect();
    let targets: Vec<_> = epilogue
        .iter()
        .flat_map(|e| &e.operands)
        .chain([output])
        .collect();
    let (mut kept, mut reduced) = (Vec::new(), Vec::new());
    for dimension in 0..shape.len() {
        let mut axis = Axis::of(shape, dimension, &sources);
        if reduction.axes.contains(&dimension) {
            axis.strides.resize(sources.len() + targets.len(), 0);
            reduced.push(axis);
        } else {
            let bytes = |target: &&Operand| target.strides[kept.len()] * target.ty.size() as isize;
            axis.strides.extend(targets.iter().map(bytes));
            kept.push(axis);
        }
    }
    let place = |(at, operand): (usize, &&Operand)| Place {
        operand: Some(at),
        offset: 0,
        ty: operand.ty,
    };
    Job {
        op: match reduction.op {
            ReduceOp::Add | ReduceOp::LogAdd => Op::Add,
            ReduceOp::SquareAdd => Op::SquareAdd,
            ReduceOp::Mul => Op::Mul,
            ReduceOp::Min | ReduceOp::LogicalAnd => Op::Min,
            ReduceOp::Max | ReduceOp::LogicalOr => Op::Max,
        },
        total,
        places: sources
            .iter()
            .chain(&targets)
            .enumerate()
            .map(place)
            .collect(),
        sources: sources.len(),
        producer,
        consumer,
        kept,
        reduced,
    }
}

fn total_type(element: ElementType, result: Option<ElementType>) -> ElementType {
    use ElementType::*;
    match element {
        Half | BFloat16 | Float if result == Some(Double) => Double,
        Half | BFloat16 => Float,
        I8 | I16 => I32,
        Bool | U8 | U16 => U32,
        wide => wide,
    }
}

fn fill_with_identity(mut job: Job, op: ReduceOp) -> Job {
    let ty = result_type(&job.producer);
    // Casts saturate, so the infinities give an integer type's limits.
    let value = match op {
        ReduceOp::Add | ReduceOp::SquareAdd | ReduceOp::LogicalOr => 0.0,
        ReduceOp::Mul | ReduceOp::LogicalAnd => 1.0,
        ReduceOp::Min => f64::INFINITY,
        ReduceOp::Max | ReduceOp::LogAdd => f64::NEG_INFINITY,
    };
    let sources = ..job.sources;
    job.places.drain(sources);
    job.kept
        .iter_mut()
        .for_each(|axis| drop(axis.strides.drain(sources)));
    Job {
        sources: 0,
        producer: formula(|f| f.constant(ty, value)),
        reduced: Vec::new(),
        ..job
    }
}

/// `log(sum of exp(x - shift)) + shift`, where the shift is the greatest x, held to the finite
/// numbers so that the subtraction never makes a NaN of two infinities.
fn log_add(mut sum: Job, workspace: &mut Workspace) -> [Job; 2] {
    let (total, leader, sources) = (sum.total, sum.leader(), sum.sources);
    let shift = workspace.allocate(total, sum.kept.iter_mut().collect(), leader);
    sum.reduced.iter_mut().for_each(|axis| axis.strides.push(0));

    let mut greatest = sum.clone().storing_in(shift);
    greatest.op = Op::Max;
    greatest.consumer = followed_by(&greatest.consumer, |f, x| {
        let infinity = Scalar::from(f64::INFINITY).to_bits(total);
        let high = f.push(total, Term::Constant(infinity - 1));
        let low = f.unary(UnaryOp::Neg, high);
        f.push(total, Term::Ternary(TernaryOp::Clamp, x, low, high))
    });

    // The shift becomes the producer's last input and the consumer's input 1.
    sum.places.splice(sources..sources, [shift; 2]);
    for axis in sum.axes_mut() {
        axis.strides[sources..].rotate_right(1);
        axis.strides.insert(sources, axis.strides[sources]);
    }
    sum.sources += 1;
    sum.producer = followed_by(&sum.producer, |f, x| {
        let (x, shift) = (f.cast(x, total), f.push(total, Term::Input(sources)));
        let shifted = f.binary(BinaryOp::Sub, x, shift);
        f.unary(UnaryOp::Exp, shifted)
    });
    sum.consumer = formula(|f| {
        let [exponentials, shift] = [0, 1].map(|index| f.push(total, Term::Input(index)));
        let logarithm = f.unary(UnaryOp::Log, exponentials);
        let result = f.binary(BinaryOp::Add, logarithm, shift);
        f.inline(&sum.consumer, |f, index, ty| match index {
            0 => result,
            _ => f.push(ty, Term::Input(index + 1)),
        })[0]
    });
    [greatest, sum]
}
