//! The primitives that programs are made of.

use std::ops::Range;
use std::sync::Arc;

use tremula_types::{Distribution, Formula, ReduceOp, ScatterOp, SortOrder};

use super::HandleId;
use crate::conv::Convolution;
use crate::options::{MapOptions, MultiConvOptions, ReduceOptions};
use crate::{ComputeSet, Function, Seed, Sequence, Tensor};

/// One operation of a program.
#[derive(Clone, Debug)]
pub struct Step {
    /// What it does.
    pub op: Op,
    /// The name in profiles and errors.
    pub name: Arc<str>,
    /// The tiles of the virtual graph that recorded it.
    pub tiles: Range<usize>,
}

/// What a step does.
///
/// Types and shapes have been checked, and what is written is writeable. An output may overlap an
/// input: the result is that of reading first. No tensor is empty but in convolutions, vertices,
/// prints and streams.
#[derive(Clone, Debug)]
pub enum Op {
    /// Copies the bits between views of one type and shape.
    Copy {
        /// What is read.
        source: Tensor,
        /// What is written.
        destination: Tensor,
    },
    /// Element-wise expressions.
    Map(Map),
    /// A reduction.
    Reduce(Reduce),
    /// Convolutions or matmuls that do not depend on each other.
    Convolve {
        /// One, unless it is a multi-convolution.
        convolutions: Vec<Convolution>,
        /// How several share the tiles.
        options: MultiConvOptions,
    },
    /// Reads at indices that are known only when the program runs.
    Gather(Gather),
    /// Writes at indices that are known only when the program runs.
    Scatter(Scatter),
    /// A sort, or its first few places.
    Sort(Sort),
    /// A running reduction.
    Scan(Scan),
    /// Random numbers.
    Random(Random),
    /// Sets the state of the device's generator.
    SetSeed(Seed),
    /// Runs vertices whose writes do not conflict.
    Execute(ComputeSet),
    /// Prints a tensor on the host.
    Print {
        /// The text before the values.
        title: Arc<str>,
        /// What is printed. It is not of type quarter.
        tensor: Tensor,
    },
    /// Takes one transfer from a stream.
    Receive {
        /// One of the definition's input streams.
        stream: HandleId,
        /// Where the elements go, in row-major order.
        destination: Tensor,
    },
    /// Gives one transfer to a stream.
    Send {
        /// The elements, in row-major order.
        source: Tensor,
        /// One of the definition's output streams.
        stream: HandleId,
    },
    /// Declares the contents dead, so that their memory can be reused.
    WriteUndef(Tensor),
    /// Runs a body a fixed number of times.
    Repeat {
        /// How often.
        count: u64,
        /// What runs.
        body: Sequence,
    },
    /// A loop that a tensor ends.
    While(While),
    /// A choice of two programs.
    If(If),
    /// A choice of many programs.
    Switch(Switch),
    /// Runs a function's body.
    Call(Function),
}

/// Element-wise expressions. All inputs and outputs have one shape, and the outputs do not overlap
/// each other.
#[derive(Clone, Debug)]
pub struct Map {
    /// What is computed.
    pub formula: Arc<Formula>,
    /// The formula's inputs, already broadcast. The metadata of a quarter is an input of its own.
    pub inputs: Vec<Tensor>,
    /// Where each result goes.
    pub outputs: Vec<Tensor>,
    /// Without `enable_generate_codelet` the formula is a single operation, and must not be fused
    /// with others.
    pub options: MapOptions,
}

/// A reduction that combines at least two elements into each result.
#[derive(Clone, Debug)]
pub struct Reduce {
    /// How elements combine.
    pub op: ReduceOp,
    /// What is reduced.
    pub input: Tensor,
    /// The dimensions to reduce, ascending.
    pub axes: Vec<usize>,
    /// The input's shape without `axes`. Its type differs from the input's only if both are floats.
    pub output: Tensor,
    /// The types of partial results.
    pub options: ReduceOptions,
}

/// For each position `p` of some shape, the element `table[indices[0][p], indices[1][p], …, p]`.
///
/// Each of the `indices`, and `table` after its first `indices.len()` dimensions, has the rank of
/// that shape and broadcasts to it. A negative index counts from the end.
#[derive(Clone, Debug)]
pub struct Addressing {
    /// The tensor that is indexed.
    pub table: Tensor,
    /// Integers, one tensor for each leading dimension of the table.
    pub indices: Vec<Tensor>,
}

/// Reads the addressed element for each position of the output, or 0 where an index is out of
/// range.
#[derive(Clone, Debug)]
pub struct Gather {
    /// The elements to read.
    pub from: Addressing,
    /// The result.
    pub output: Tensor,
}

/// Combines each update, in row-major order, with its addressed element. One out of range is
/// skipped.
#[derive(Clone, Debug)]
pub struct Scatter {
    /// How an update and an element combine.
    pub op: ScatterOp,
    /// The values.
    pub updates: Tensor,
    /// The elements to change in place.
    pub to: Addressing,
}

/// The first `k` places of a stable sort along one dimension. The outputs have size `k` there.
#[derive(Clone, Debug)]
pub struct Sort {
    /// What is sorted.
    pub input: Tensor,
    /// The dimension to sort along.
    pub axis: usize,
    /// How many places are kept.
    pub k: usize,
    /// The direction.
    pub order: SortOrder,
    /// Whether NaN comes first in either direction. Otherwise it is the greatest value.
    pub nan_first: bool,
    /// The sorted values.
    pub values: Option<Tensor>,
    /// Where along the dimension they came from, as 64-bit integers.
    pub indices: Option<Tensor>,
}

/// A running sum, product, least or greatest along one dimension.
#[derive(Clone, Debug)]
pub struct Scan {
    /// `Add`, `Mul`, `Min` or `Max`.
    pub op: ReduceOp,
    /// What is scanned.
    pub input: Tensor,
    /// The dimension to run along.
    pub axis: usize,
    /// Whether each result leaves out its own element.
    pub exclusive: bool,
    /// A tensor of the input's type and shape.
    pub output: Tensor,
}

/// Fills a tensor with random numbers.
#[derive(Clone, Debug)]
pub struct Random {
    /// What is drawn.
    pub distribution: Distribution,
    /// What fixes the result. Without one, the device's generator is used and advanced.
    pub seed: Option<Seed>,
    /// The result.
    pub output: Tensor,
}

/// Runs `condition`, leaves unless the predicate equals `proceed_if`, runs `body`, and starts
/// again.
#[derive(Clone, Debug)]
pub struct While {
    /// What runs before each test.
    pub condition: Sequence,
    /// A bool scalar.
    pub predicate: Tensor,
    /// The value of the predicate that continues the loop.
    pub proceed_if: bool,
    /// What runs after each test that passes.
    pub body: Sequence,
}

/// Runs one of two programs.
#[derive(Clone, Debug)]
pub struct If {
    /// A bool scalar.
    pub predicate: Tensor,
    /// What runs if it is true.
    pub then: Sequence,
    /// What runs if it is false.
    pub otherwise: Sequence,
}

/// Runs the case whose value the control tensor holds.
#[derive(Clone, Debug)]
pub struct Switch {
    /// A 64-bit signed scalar.
    pub control: Tensor,
    /// Distinct values, each with its program.
    pub cases: Vec<(i64, Sequence)>,
    /// What runs if none matches.
    pub default: Sequence,
}

/// How a step uses a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Access {
    /// It reads the elements.
    Read,
    /// It replaces every element without reading any.
    Write,
    /// It may read any element and may write any.
    Update,
}

impl Op {
    /// Calls `visitor` with each tensor that the step itself uses, leaving out its
    /// [`bodies`](Self::bodies).
    ///
    /// The metadata of each quarter tensor is visited as a read.
    pub fn visit<'a>(&'a self, mut visitor: impl FnMut(&'a Tensor, Access)) {
        use Access::{Read, Update, Write};
        let mut visit = |tensor: &'a Tensor, access| {
            tensor
                .metadata()
                .into_iter()
                .for_each(|metadata| visitor(metadata, Read));
            visitor(tensor, access);
        };
        match self {
            Self::Copy {
                source: input,
                destination: output,
            }
            | Self::Reduce(Reduce { input, output, .. })
            | Self::Scan(Scan { input, output, .. }) => {
                visit(input, Read);
                visit(output, Write);
            }
            Self::Map(Map {
                inputs, outputs, ..
            }) => {
                inputs.iter().for_each(|input| visit(input, Read));
                outputs.iter().for_each(|output| visit(output, Write));
            }
            Self::Convolve { convolutions, .. } => {
                for Convolution {
                    input,
                    weights,
                    output,
                    ..
                } in convolutions
                {
                    visit(input, Read);
                    visit(weights, Read);
                    visit(output, Write);
                }
            }
            Self::Gather(Gather { from, output }) => {
                from.indices
                    .iter()
                    .chain([&from.table])
                    .for_each(|input| visit(input, Read));
                visit(output, Write);
            }
            Self::Scatter(Scatter { updates, to, .. }) => {
                to.indices
                    .iter()
                    .chain([updates])
                    .for_each(|input| visit(input, Read));
                visit(&to.table, Update);
            }
            Self::Sort(Sort {
                input,
                values,
                indices,
                ..
            }) => {
                visit(input, Read);
                values
                    .iter()
                    .chain(indices)
                    .for_each(|output| visit(output, Write));
            }
            Self::Random(Random { seed, output, .. }) => {
                seed.iter().for_each(|seed| visit(seed.tensor(), Read));
                visit(output, Write);
            }
            Self::SetSeed(seed) => visit(seed.tensor(), Read),
            Self::Execute(set) => {
                let fields = set.vertices().iter().flat_map(|vertex| vertex.fields());
                fields.for_each(|field| visit(&field.tensor, field.access));
            }
            Self::Print { tensor, .. }
            | Self::Send { source: tensor, .. }
            | Self::While(While {
                predicate: tensor, ..
            })
            | Self::If(If {
                predicate: tensor, ..
            })
            | Self::Switch(Switch {
                control: tensor, ..
            }) => visit(tensor, Read),
            Self::Receive {
                destination: tensor,
                ..
            }
            | Self::WriteUndef(tensor) => visit(tensor, Write),
            Self::Repeat { .. } | Self::Call(_) => {}
        }
    }

    /// The programs nested directly in the step.
    pub fn bodies(&self) -> Vec<&Sequence> {
        match self {
            Self::Repeat { body, .. } => vec![body],
            Self::While(While {
                condition, body, ..
            }) => vec![condition, body],
            Self::If(If {
                then, otherwise, ..
            }) => vec![then, otherwise],
            Self::Switch(Switch { cases, default, .. }) => cases
                .iter()
                .map(|(_, body)| body)
                .chain([default])
                .collect(),
            Self::Call(function) => vec![function.body()],
            _ => Vec::new(),
        }
    }
}
