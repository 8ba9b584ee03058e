//! The data of a graph: its variables and its links with the host.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use tremula_types::ElementType;

use super::{Op, Placement};
use crate::conv::ConvOperand;
use crate::{Bytes, Error, Result, Sequence, Target, Tensor, ensure, limits};

/// Names a variable or constant of one graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct VariableId {
    graph: u32,
    index: u32,
    constant: bool,
}

impl VariableId {
    /// The place in [`Definition::variables`].
    pub fn index(self) -> usize {
        self.index as usize
    }

    /// Whether it names a constant.
    pub fn is_constant(self) -> bool {
        self.constant
    }
}

/// Names a host handle or a stream of one graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct HandleId {
    graph: u32,
    index: u32,
}

impl HandleId {
    /// The place in the definition's list of handles or streams of its kind.
    pub fn index(self) -> usize {
        self.index as usize
    }
}

/// Storage that tensors are views of. One that nothing has written reads as zeros.
#[derive(Clone, Debug)]
pub struct Variable {
    /// The name in profiles and errors.
    pub name: Arc<str>,
    /// All of the variable, in row-major order. A view may give the elements another type of the
    /// same size.
    pub tensor: Tensor,
    /// A constant's elements, aligned for their type.
    pub constant: Option<Bytes>,
    /// The tiles of the virtual graph that made it.
    pub tiles: Range<usize>,
    /// The tile mappings that the user gave, oldest first. [`Variable::tile_intervals`] resolves
    /// them.
    pub placements: Vec<Placement>,
    /// How to place the elements that the user left unmapped.
    pub role: Role,
}

/// What a variable was made for, which tells a device how to lay it out.
#[derive(Clone, Debug)]
pub enum Role {
    /// Nothing in particular.
    General,
    /// A clone of this tensor, or several end to end.
    CloneOf(Tensor),
    /// An operand of a convolution or matmul.
    ConvOperand(Arc<ConvOperand>),
}

/// What a view holds when an engine is loaded.
#[derive(Clone, Debug)]
pub struct InitialValue {
    /// A writeable view.
    pub tensor: Tensor,
    /// Its elements in row-major order, aligned for their type.
    pub data: Bytes,
}

/// A view that the host may write or read between runs.
#[derive(Clone, Debug)]
pub struct HostAccess {
    /// The name in errors.
    pub name: Arc<str>,
    /// The view. One that the host writes is writeable.
    pub tensor: Tensor,
}

/// A queue between the host and the programs.
#[derive(Clone, Debug)]
pub struct Stream {
    /// The name in errors.
    pub name: Arc<str>,
    /// The type of the elements.
    pub element_type: ElementType,
    /// The elements of each transfer.
    pub count: usize,
}

/// Everything that a graph holds at one moment.
#[derive(Clone, Debug)]
pub struct Definition {
    id: u32,
    /// The machine that the graph was built for.
    pub target: Target,
    /// Every variable and constant, by [`VariableId::index`].
    pub variables: Vec<Variable>,
    /// The writes to make at load time, in order.
    pub initial_values: Vec<InitialValue>,
    /// What the host may write, by [`HandleId::index`].
    pub host_writes: Vec<HostAccess>,
    /// What the host may read, by [`HandleId::index`].
    pub host_reads: Vec<HostAccess>,
    /// The streams from the host, by [`HandleId::index`].
    pub input_streams: Vec<Stream>,
    /// The streams to the host, by [`HandleId::index`].
    pub output_streams: Vec<Stream>,
}

impl Definition {
    pub(crate) fn new(target: Target) -> Self {
        static GRAPHS: AtomicU32 = AtomicU32::new(0);
        Self {
            id: GRAPHS.fetch_add(1, Ordering::Relaxed),
            target,
            variables: Vec::new(),
            initial_values: Vec::new(),
            host_writes: Vec::new(),
            host_reads: Vec::new(),
            input_streams: Vec::new(),
            output_streams: Vec::new(),
        }
    }

    /// The variable that a region of one of this graph's tensors names.
    pub fn variable(&self, id: VariableId) -> &Variable {
        &self.variables[id.index()]
    }

    /// Adds a variable, or a constant if `constant` holds its elements, and returns all of it.
    pub fn add_variable(
        &mut self,
        element_type: ElementType,
        shape: &[usize],
        name: Arc<str>,
        constant: Option<Bytes>,
        tiles: Range<usize>,
    ) -> Result<Tensor> {
        limits::element_count(shape).map_err(|error| error.context(&name))?;
        let index =
            u32::try_from(self.variables.len()).map_err(|_| Error::limit("too many variables"))?;
        let id = VariableId {
            graph: self.id,
            index,
            constant: constant.is_some(),
        };
        let tensor = Tensor::whole(id, element_type, shape);
        let (placements, role) = (Vec::new(), Role::General);
        self.variables.push(Variable {
            name,
            tensor: tensor.clone(),
            constant,
            tiles,
            placements,
            role,
        });
        Ok(tensor)
    }

    /// The entry for `id` in `list`, one of this definition's lists of handles or streams.
    pub fn find<'a, T>(&self, list: &'a [T], id: HandleId) -> Result<&'a T> {
        let found = list.get(id.index()).filter(|_| id.graph == self.id);
        found.ok_or_else(|| {
            Error::invalid("the handle belongs to another graph, or was made after compiling")
        })
    }

    /// Refuses a program that was built on another graph.
    pub fn check_program(&self, program: &Sequence) -> Result<()> {
        let mut verdict = Ok(());
        program.walk(&mut |step| {
            if verdict.is_ok() {
                verdict = self
                    .check_op(&step.op)
                    .map_err(|error| error.context(&step.name));
            }
        });
        verdict
    }

    pub(crate) fn check_op(&self, op: &Op) -> Result<()> {
        let mut verdict = match op {
            Op::Receive { stream, .. } => self.find(&self.input_streams, *stream).map(drop),
            Op::Send { stream, .. } => self.find(&self.output_streams, *stream).map(drop),
            _ => Ok(()),
        };
        op.visit(|tensor, _| {
            if verdict.is_ok() {
                verdict = self.check_tensor(tensor);
            }
        });
        verdict
    }

    pub(crate) fn check_tensor(&self, tensor: &Tensor) -> Result<()> {
        let is_ours = |id: VariableId| id.graph == self.id && id.index() < self.variables.len();
        ensure!(
            tensor
                .regions()
                .iter()
                .all(|region| is_ours(region.variable)),
            "{tensor} belongs to another graph"
        );
        Ok(())
    }

    /// Appends `entry` to the list that `list` picks.
    pub(crate) fn add_handle<T>(
        &mut self,
        list: impl FnOnce(&mut Self) -> &mut Vec<T>,
        entry: T,
    ) -> HandleId {
        let graph = self.id;
        let list = list(self);
        list.push(entry);
        HandleId {
            graph,
            index: list.len() as u32 - 1,
        }
    }
}
