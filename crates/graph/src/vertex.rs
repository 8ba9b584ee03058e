//! Custom vertices: a user's Rust code, run on views as one step of a program.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;
use tremula_types::Element;

use crate::error::catch_panic;
use crate::host::check_host_type;
use crate::ir::{Access, Op};
use crate::tensor::overlap::find_overlap;
use crate::{Error, Graph, Result, Sequence, Tensor, ensure};

/// The code of a vertex. A closure that takes the [`Fields`] is one too.
pub trait Codelet: Send + Sync + 'static {
    /// Computes the outputs. An error, or a panic, stops the program and is returned by the run.
    fn compute(&self, fields: &mut Fields<'_>) -> Result<()>;
}

impl<F: Fn(&mut Fields<'_>) -> Result<()> + Send + Sync + 'static> Codelet for F {
    fn compute(&self, fields: &mut Fields<'_>) -> Result<()> {
        self(fields)
    }
}

/// A view connected to a vertex.
#[derive(Clone, Debug)]
pub struct Field {
    /// The name that the codelet asks for.
    pub name: Arc<str>,
    /// The view.
    pub tensor: Tensor,
    /// Whether it is an input, an output or both.
    pub access: Access,
}

/// The elements of a field, dense, in row-major order and aligned for their type.
pub enum FieldData<'a> {
    /// Those of an input.
    Shared(&'a [u8]),
    /// Those of a field that is written.
    Exclusive(&'a mut [u8]),
}

/// What a running codelet sees: its fields as dense slices in row-major order, and which worker it
/// is.
pub struct Fields<'a> {
    fields: &'a [Field],
    data: SmallVec<[Option<FieldData<'a>>; 8]>,
    worker: usize,
    workers: usize,
}

impl<'a> Fields<'a> {
    /// The elements of an input.
    pub fn input<T: Element>(&self, name: &str) -> Result<&'a [T]> {
        match self.data[self.typed_index::<T>(name)?] {
            Some(FieldData::Shared([])) => Ok(&[]),
            Some(FieldData::Shared(bytes)) => {
                bytemuck::checked::try_cast_slice(bytes).map_err(Error::invalid)
            }
            _ => Err(Error::invalid(format_args!(
                "field {name:?} is not an input"
            ))),
        }
    }

    /// The elements of an output or an in-out field. Each can be taken once.
    pub fn output<T: Element>(&mut self, name: &str) -> Result<&'a mut [T]> {
        let index = self.typed_index::<T>(name)?;
        match self.data[index].take_if(|data| matches!(data, FieldData::Exclusive(_))) {
            Some(FieldData::Exclusive([])) => Ok(&mut []),
            Some(FieldData::Exclusive(bytes)) => {
                bytemuck::checked::try_cast_slice_mut(bytes).map_err(Error::invalid)
            }
            _ => Err(Error::invalid(format_args!(
                "field {name:?} is an input, or was taken already"
            ))),
        }
    }

    /// The shape of a field.
    pub fn shape(&self, name: &str) -> Result<&'a [usize]> {
        Ok(self.fields[self.index(name)?].tensor.shape())
    }

    /// Which worker this is, from 0.
    pub fn worker(&self) -> usize {
        self.worker
    }

    /// How many workers run the vertex: 1, unless it is [multi-worker](Vertex::multi_worker).
    pub fn workers(&self) -> usize {
        self.workers
    }

    /// This worker's even share of `count` items.
    pub fn share(&self, count: usize) -> Range<usize> {
        count * self.worker / self.workers..count * (self.worker + 1) / self.workers
    }

    fn index(&self, name: &str) -> Result<usize> {
        let found = self.fields.iter().position(|field| *field.name == *name);
        found.ok_or_else(|| Error::invalid(format_args!("field {name:?} is not connected")))
    }

    fn typed_index<T: Element>(&self, name: &str) -> Result<usize> {
        let index = self.index(name)?;
        check_host_type::<T>(self.fields[index].tensor.element_type())
            .map_err(|error| error.context(format_args!("field {name:?}")))?;
        Ok(index)
    }
}

/// A codelet with views connected to its fields.
#[derive(Clone)]
pub struct Vertex {
    codelet: Arc<dyn Codelet>,
    name: &'static str,
    fields: Vec<Field>,
    tile: Option<usize>,
    cycles: Option<u64>,
    multi_worker: bool,
}

impl Vertex {
    /// A single-worker vertex with no fields yet.
    pub fn new<C: Codelet>(codelet: C) -> Self {
        let (codelet, name) = (Arc::new(codelet), std::any::type_name::<C>());
        Self {
            codelet,
            name,
            fields: Vec::new(),
            tile: None,
            cycles: None,
            multi_worker: false,
        }
    }

    /// As [`new`](Self::new), for a closure whose argument then needs no annotation.
    pub fn from_fn(
        compute: impl Fn(&mut Fields<'_>) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self::new(compute)
    }

    /// Connects a view that the codelet reads.
    #[must_use]
    pub fn input(self, name: &str, tensor: &Tensor) -> Self {
        self.connect(name, tensor, Access::Read)
    }

    /// Connects a view that the codelet writes. It sees zeros there at first.
    #[must_use]
    pub fn output(self, name: &str, tensor: &Tensor) -> Self {
        self.connect(name, tensor, Access::Write)
    }

    /// Connects a view that the codelet reads and writes.
    #[must_use]
    pub fn in_out(self, name: &str, tensor: &Tensor) -> Self {
        self.connect(name, tensor, Access::Update)
    }

    /// Runs the codelet once for each worker of its tile. They divide the work themselves.
    #[must_use]
    pub fn multi_worker(self) -> Self {
        Self {
            multi_worker: true,
            ..self
        }
    }

    /// Places the vertex on a tile of the graph that executes it.
    #[must_use]
    pub fn on_tile(self, tile: usize) -> Self {
        Self {
            tile: Some(tile),
            ..self
        }
    }

    /// Tells the IPU model how many cycles the vertex takes.
    #[must_use]
    pub fn cycles(self, cycles: u64) -> Self {
        Self {
            cycles: Some(cycles),
            ..self
        }
    }

    fn connect(mut self, name: &str, tensor: &Tensor, access: Access) -> Self {
        self.fields.retain(|field| *field.name != *name);
        self.fields.push(Field {
            name: name.into(),
            tensor: tensor.clone(),
            access,
        });
        self
    }
}

/// What devices need.
impl Vertex {
    /// The name of the codelet's type.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The connected views.
    pub fn fields(&self) -> &[Field] {
        &self.fields
    }

    /// The tile that the user chose, counted from the first of the step's tiles.
    pub fn tile(&self) -> Option<usize> {
        self.tile
    }

    /// The user's estimate.
    pub fn cycle_estimate(&self) -> Option<u64> {
        self.cycles
    }

    /// Whether every worker of the tile runs it.
    pub fn is_multi_worker(&self) -> bool {
        self.multi_worker
    }

    /// Zeroes the outputs and runs the codelet on `data`, which has an entry for each field.
    /// Workers take turns.
    pub fn run(&self, workers_per_tile: usize, data: &mut [FieldData<'_>]) -> Result<()> {
        for (field, data) in self.fields.iter().zip(&mut *data) {
            if let (Access::Write, FieldData::Exclusive(bytes)) = (field.access, data) {
                bytes.fill(0);
            }
        }
        let workers = if self.multi_worker {
            workers_per_tile
        } else {
            1
        };
        (0..workers).try_for_each(|worker| {
            let lent = data.iter_mut().map(|data| match data {
                FieldData::Shared(bytes) => Some(FieldData::Shared(bytes)),
                FieldData::Exclusive(bytes) => Some(FieldData::Exclusive(bytes)),
            });
            let mut fields = Fields {
                fields: &self.fields,
                data: lent.collect(),
                worker,
                workers,
            };
            catch_panic(|| self.codelet.compute(&mut fields))
                .map_err(|error| error.context(self.name))
        })
    }
}

impl fmt::Debug for Vertex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(self.name)
            .field("fields", &self.fields)
            .field("tile", &self.tile)
            .finish()
    }
}

/// Vertices that run in parallel, in no defined order.
#[derive(Clone, Debug)]
pub struct ComputeSet {
    name: Arc<str>,
    vertices: Arc<Vec<Vertex>>,
}

impl ComputeSet {
    /// A set with no vertices yet.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            vertices: Arc::default(),
        }
    }

    /// Adds a vertex.
    pub fn add(&mut self, vertex: Vertex) {
        Arc::make_mut(&mut self.vertices).push(vertex);
    }

    /// The vertices, in the order they were added.
    pub fn vertices(&self) -> &[Vertex] {
        &self.vertices
    }
}

impl Graph {
    /// Runs a compute set. An element that one field writes may appear in no other field of the
    /// set.
    pub fn execute(&self, sequence: &mut Sequence, set: &ComputeSet) -> Result<()> {
        let mut regions = Vec::new();
        for (number, vertex) in set.vertices.iter().enumerate() {
            vertex
                .tile
                .map(|tile| self.absolute_tile(tile))
                .transpose()
                .map_err(|error| error.context(&set.name))?;
            for field in &vertex.fields {
                regions.extend(
                    field
                        .tensor
                        .regions()
                        .iter()
                        .map(|region| (region, (number, field))),
                );
            }
        }
        let is_written = |(_, field): (usize, &Field)| field.access != Access::Read;
        let conflict = find_overlap(regions, is_written, |a, b| !std::ptr::eq(a.1, b.1));
        let describe =
            |(number, field): (usize, &Field)| format!("field {:?} of vertex {number}", field.name);
        let sides: Vec<_> = conflict
            .into_iter()
            .flat_map(|(a, b)| [a, b])
            .map(describe)
            .collect();
        ensure!(
            sides.is_empty(),
            "{}: conflicting writes: {} share an element",
            set.name,
            sides.join(" and ")
        );
        self.record(sequence, &set.name, Op::Execute(set.clone()))
    }
}
