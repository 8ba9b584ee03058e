//! Steps: an operation and the views that it reads and writes.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use tremula_graph::Error;
use tremula_graph::options::CpuMethod;
use tremula_types::{
    Distribution, ElementType, Formula, ReduceOp, ScatterOp, SortOrder, Term, Window,
};

use super::{BandChain, BufferId, Correspondence, Flow, Problem, RowChain, View};

/// What a step does. All its inputs are read before any output is written.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Op {
    /// What is left of a removed step.
    #[default]
    Nothing,
    Copy,
    Map(Formula),
    /// Reads the producer's inputs, then the epilogue's operands.
    Reduce(Box<Reduction>),
    /// Reads two factors, the metadata of those that are quarter, then the epilogue's operands.
    Convolve(Box<Convolution>),
    /// Reads the table, then the indices.
    Gather,
    /// Reads the updates, then the indices, and updates the table.
    Scatter(ScatterOp),
    Sort(Sorting),
    Scan {
        op: ReduceOp,
        axis: usize,
        exclusive: bool,
    },
    /// Reads a seed, or else updates the device's state, which is then its second output.
    Random(Draw),
    /// Writes the device's random state from a seed and this modifier.
    SetSeed(u32),
    /// Independent steps in one parallel region. Each has its own run of the inputs, and one output.
    Together(Vec<Problem>),
    /// Steps that run one after another on a block of rows before they go on to the next block.
    Rows(Box<RowChain>),
    /// Convolutions that do so with a band of rows of their field.
    Bands(Box<BandChain>),
    /// One of [`Module::actions`](super::Module::actions). It updates all but its first outputs.
    Host {
        action: usize,
        overwritten: usize,
    },
    Flow(Flow),
}

/// What is done to each result of a convolution or reduction before it is stored.
///
/// Input 0 of the formula is that result. Its other inputs are the last of the step's, and each is
/// read by one node.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Epilogue(pub Formula);

impl Epilogue {
    /// The one that stores results as they are.
    pub fn none(ty: ElementType) -> Self {
        Self(identity(ty))
    }

    pub fn is_none(&self) -> bool {
        self.0.nodes.len() == 1
    }

    /// The type that the results have before it.
    pub fn source_type(&self) -> ElementType {
        self.0.nodes[0].ty
    }

    /// A step's own inputs, and those of this epilogue.
    pub fn split<'a>(&self, inputs: &'a [View]) -> (&'a [View], &'a [View]) {
        let loads = self
            .0
            .nodes
            .iter()
            .filter(|node| matches!(node.term, Term::Input(_)));
        inputs.split_at(inputs.len() + 1 - loads.count())
    }
}

/// Reduces the result of a formula along the axes where the output has stride 0.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reduction {
    pub op: ReduceOp,
    pub producer: Formula,
    pub epilogue: Epilogue,
}

impl Op {
    pub fn epilogue_mut(&mut self) -> Option<&mut Epilogue> {
        match self {
            Self::Convolve(convolution) => Some(&mut convolution.epilogue),
            Self::Reduce(reduction) => Some(&mut reduction.epilogue),
            _ => None,
        }
    }
}

/// A convolution in canonical form, of `[B, G, Ci, field..]` and `[G, Co, Ci, kernel..]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Convolution {
    /// Empty for a matmul, which is of `[batch.., M, K]` and `[batch.., K, N]` instead.
    pub windows: Vec<Window>,
    pub method: CpuMethod,
    pub network_layer: bool,
    /// How much of the first factor is expected not to be zero.
    pub nonzero_percent: u8,
    pub epilogue: Epilogue,
    /// Convolutions with the same number came in one call, and may share a parallel region.
    pub call: Option<usize>,
}

/// The first `k` elements along an axis. The outputs are the values, the indices, or both.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Sorting {
    pub axis: usize,
    pub order: SortOrder,
    pub nan_first: bool,
    pub values: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Draw {
    pub distribution: Distribution,
    pub modifier: u32,
}

// The graph refuses a distribution that holds a NaN.
impl Eq for Draw {}

impl Hash for Draw {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (format!("{:?}", self.distribution), self.modifier).hash(state);
    }
}

#[derive(Clone, Debug, Default)]
pub struct Step {
    pub op: Op,
    pub inputs: Vec<View>,
    pub outputs: Vec<View>,
    pub name: Option<Arc<str>>,
    /// The user asked that it not be fused with its neighbours.
    pub alone: bool,
}

/// The formula that returns its one input.
pub fn identity(ty: ElementType) -> Formula {
    let mut formula = Formula::default();
    formula.outputs = vec![formula.push(ty, Term::Input(0))];
    formula
}

impl Step {
    pub fn new(op: Op, inputs: Vec<View>, outputs: Vec<View>) -> Self {
        Self {
            op,
            inputs,
            outputs,
            ..Self::default()
        }
    }

    pub fn views(&self) -> impl Iterator<Item = &View> {
        self.inputs.iter().chain(&self.outputs)
    }

    /// One of the views, counting inputs and then outputs.
    pub fn view(&self, index: usize) -> &View {
        self.inputs
            .get(index)
            .unwrap_or_else(|| &self.outputs[index - self.inputs.len()])
    }

    pub fn bytes_moved(&self) -> u64 {
        self.views()
            .map(|view| view.distinct_bytes() as u64)
            .fold(0, u64::saturating_add)
    }

    /// The error, with this step's name before it.
    pub fn blame(&self, error: Error) -> Error {
        match &self.name {
            Some(name) => error.context(name),
            None => error,
        }
    }

    pub fn views_mut(&mut self) -> impl Iterator<Item = &mut View> {
        self.inputs.iter_mut().chain(&mut self.outputs)
    }

    /// The outputs that are only written, and those whose old values matter.
    pub fn overwritten_and_updated(&self) -> (&[View], &[View]) {
        self.outputs.split_at(match self.op {
            Op::Scatter(_) => 0,
            Op::Host { overwritten, .. } => overwritten,
            Op::Random(_) => 1,
            _ => self.outputs.len(),
        })
    }

    /// Every view whose old values matter.
    pub fn reads(&self) -> impl Iterator<Item = &View> {
        self.inputs.iter().chain(self.overwritten_and_updated().1)
    }

    /// Whether all its views have one shape, which can be cut into more axes at will.
    pub fn is_loop(&self) -> bool {
        matches!(self.op, Op::Copy | Op::Map(_) | Op::Reduce(..))
    }

    fn can_split(&self, axis: usize) -> bool {
        match &self.op {
            Op::Convolve(product) => {
                product.windows.is_empty() && axis + 2 < self.outputs[0].shape.len()
            }
            _ => self.is_loop(),
        }
    }

    /// Whether it needs its views just as they are.
    pub fn is_rigid(&self) -> bool {
        matches!(self.op, Op::Host { .. } | Op::Random(_) | Op::SetSeed(_))
    }

    /// Whether it does nothing but compute its outputs.
    pub fn is_pure(&self) -> bool {
        !matches!(self.op, Op::Host { .. } | Op::Flow(_) | Op::Nothing)
    }

    /// What the targets of `places` look like through one of this step's views, counting inputs
    /// then outputs. The step's loop is cut into more axes if that is what it takes.
    pub fn translate(&mut self, index: usize, places: &Correspondence) -> Option<Vec<View>> {
        let translation = places.translate(self.view(index))?;
        for &(axis, inner) in &translation.splits {
            if !self.can_split(axis) {
                return None;
            }
            self.views_mut().for_each(|view| view.split(axis, inner));
        }
        Some(translation.views)
    }

    /// The same step, with each view of `buffer` moved to the one target of `places`.
    pub fn relocated(&self, buffer: BufferId, places: &Correspondence) -> Option<Self> {
        if self.is_rigid() {
            return None;
        }
        let mut step = self.clone();
        for (index, view) in self
            .views()
            .enumerate()
            .filter(|(_, view)| view.buffer == buffer)
        {
            let moved = step.translate(index, places)?.pop()?;
            *step.views_mut().nth(index)? = View {
                ty: view.ty,
                ..moved
            };
        }
        Some(step)
    }
}
