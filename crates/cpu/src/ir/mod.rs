//! The form that the passes work on: one flat list of steps over strided views of buffers.
//!
//! Control flow is markers in the list, so no pass recurses.

mod bands;
mod correspondence;
mod editor;
mod problem;
mod step;
mod view;

use std::sync::Arc;

use rustc_hash::FxHashSet;
use tremula_graph::Bytes;
use tremula_types::ElementType;

pub use bands::{BAND_AXIS, BandChain};
pub use correspondence::Correspondence;
pub use editor::Editor;
pub use problem::{Place, Problem, RowChain, Stage};
pub use step::{Convolution, Draw, Epilogue, Op, Reduction, Sorting, Step, identity};
pub use view::{Shape, Strides, View};

use crate::host::Action;

/// An index into [`Module::buffers`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BufferId(pub usize);

/// An index into [`Module::scopes`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ScopeId(pub usize);

/// How long a buffer's values last.
#[derive(Clone, Debug)]
pub enum Storage {
    Constant(Bytes),
    /// Computed from constants by [`Module::setup`].
    Folded,
    /// From one run to the next.
    Persistent,
    /// From its first step to its last. Nothing reads an element before it is written.
    Temporary,
}

#[derive(Clone, Debug)]
pub struct Buffer {
    pub name: Option<Arc<str>>,
    pub ty: ElementType,
    pub len: usize,
    pub storage: Storage,
    pub host_reads: bool,
    /// Its writers fill separate pieces, and each piece is final before anything else needs it.
    pub assembled: bool,
    /// Some program reads values that were there before it started.
    pub carries_state: bool,
    /// It was made to hold weights or has an initial value, so it is expected to change seldom.
    pub holds_weights: bool,
}

impl Buffer {
    pub fn new(ty: ElementType, len: usize, storage: Storage) -> Self {
        Self {
            name: None,
            ty,
            len,
            storage,
            host_reads: false,
            assembled: false,
            carries_state: false,
            holds_weights: false,
        }
    }

    pub fn bytes(&self) -> usize {
        self.len * self.ty.size()
    }

    pub fn is_constant(&self) -> bool {
        matches!(self.storage, Storage::Constant(_) | Storage::Folded)
    }

    pub fn is_temporary(&self) -> bool {
        matches!(self.storage, Storage::Temporary)
    }
}

/// What the steps between a [`Flow::Open`] and its [`Flow::Close`] are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Program,
    Function,
    /// A body that runs this many times, and at least once.
    Repeat(u64),
    /// A body that runs until a [`Flow::Leave`] says otherwise.
    Loop,
    /// One way of a [`Flow::Select`], whose last way is `last`.
    Arm {
        last: ScopeId,
    },
}

/// A marker of control flow. `Leave` and `Select` read one scalar.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Flow {
    Open(ScopeId),
    Close(ScopeId),
    Leave {
        scope: ScopeId,
        if_zero: bool,
    },
    /// The cases are sorted.
    Select {
        cases: Vec<(i64, ScopeId)>,
        otherwise: ScopeId,
    },
    Call(ScopeId),
}

#[derive(Default)]
pub struct Module {
    pub buffers: Vec<Buffer>,
    /// All programs and functions, one after another.
    pub steps: Vec<Step>,
    /// The steps that compute the folded buffers.
    pub setup: Vec<Step>,
    /// The user's program `i` is scope `i`.
    pub scopes: Vec<Scope>,
    pub actions: Vec<Action>,
    /// Buffers that the host reads, each with a program that is sure to write it in full.
    pub results: FxHashSet<(ScopeId, BufferId)>,
}

impl Module {
    pub fn add_buffer(&mut self, buffer: Buffer) -> BufferId {
        self.buffers.push(buffer);
        BufferId(self.buffers.len() - 1)
    }

    /// A new temporary, in row-major order.
    pub fn add_temporary(&mut self, ty: ElementType, shape: &[usize]) -> View {
        let buffer = Buffer::new(ty, shape.iter().product(), Storage::Temporary);
        View::dense(self.add_buffer(buffer), ty, shape)
    }

    pub fn add_scope(&mut self, scope: Scope) -> ScopeId {
        self.scopes.push(scope);
        ScopeId(self.scopes.len() - 1)
    }
}
