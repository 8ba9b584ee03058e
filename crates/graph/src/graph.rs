//! The graph: where variables are made and steps are recorded.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tremula_types::{Element, ElementType, QuarterMetadata, Scalar};

use crate::ir::{Access, Definition, InitialValue, Op, Role, Step};
use crate::options::{MapOptions, ScaledAddOptions};
use crate::{Bytes, Result, Sequence, Target, Tensor, ensure, limits};

/// The variables of a computation, and the means to record operations on them. Building computes
/// nothing.
///
/// A `Graph` is a handle. Its clones, its [virtual graphs](Graph::virtual_graph) and its
/// [named](Graph::named) scopes all add to the same graph, and each can use the tensors of the
/// others.
#[derive(Clone)]
pub struct Graph {
    // The inner `Arc` lets an engine keep a snapshot without a copy.
    shared: Arc<Mutex<Arc<Definition>>>,
    pub(crate) tiles: Range<usize>,
    scope: Arc<str>,
    pub(crate) map_options: MapOptions,
    pub(crate) scaled_add_options: ScaledAddOptions,
}

impl Graph {
    /// An empty graph for `target`.
    pub fn new(target: impl std::borrow::Borrow<Target>) -> Self {
        Self::from_definition(Arc::new(Definition::new(*target.borrow())))
    }

    /// The machine that the whole graph is built for.
    pub fn target(&self) -> Target {
        self.lock().target
    }

    /// The number of tiles that this graph, or virtual graph, may use.
    pub fn num_tiles(&self) -> usize {
        self.tiles.len()
    }

    /// A window on the same graph that uses only `tiles`, which it numbers from 0.
    pub fn virtual_graph(&self, tiles: Range<usize>) -> Result<Graph> {
        let count = self.num_tiles();
        ensure!(
            !tiles.is_empty() && tiles.end <= count,
            "virtual_graph: {tiles:?} is not a range of the {count} tiles"
        );
        Ok(Graph {
            tiles: self.tiles.start + tiles.start..self.tiles.start + tiles.end,
            ..self.clone()
        })
    }

    /// The same graph, with `name` and a slash before the names of the steps and variables made
    /// through it.
    pub fn named(&self, name: &str) -> Graph {
        Graph {
            scope: self.full_name(name),
            ..self.clone()
        }
    }

    /// The same graph, with these options for the maps recorded through it.
    pub fn with_map_options(&self, map_options: MapOptions) -> Graph {
        Graph {
            map_options,
            ..self.clone()
        }
    }

    /// The same graph, with these options for the scaled adds recorded through it.
    pub fn with_scaled_add_options(&self, scaled_add_options: ScaledAddOptions) -> Graph {
        Graph {
            scaled_add_options,
            ..self.clone()
        }
    }
}

/// Variables and constants.
impl Graph {
    /// New storage, which reads as zeros until it is written. A quarter variable gets a metadata
    /// variable of its own.
    pub fn variable(
        &self,
        element_type: ElementType,
        shape: &[usize],
        name: &str,
    ) -> Result<Tensor> {
        let tensor = self.add_variable(element_type, shape, name, None)?;
        match element_type {
            ElementType::Quarter => tensor.with_metadata(&self.named(name).variable(
                ElementType::U8,
                &[],
                "metadata",
            )?),
            _ => Ok(tensor),
        }
    }

    /// Read-only data, in row-major order. A single value is repeated over the shape.
    pub fn constant<T: Element>(
        &self,
        shape: &[usize],
        values: &[T],
        name: &str,
    ) -> Result<Tensor> {
        let data = Bytes::copy_of(bytemuck::cast_slice(values))?;
        match values {
            [_] => self
                .constant_from_bytes(T::TYPE, &[], data, name)?
                .broadcast_to(shape),
            _ => self.constant_from_bytes(T::TYPE, shape, data, name),
        }
    }

    /// A constant of rank 0. A value that an integer type cannot hold exactly is an error.
    pub fn scalar(&self, element_type: ElementType, value: impl Into<Scalar>) -> Result<Tensor> {
        let bits = constant_bits(value.into(), element_type)?;
        let data = Bytes::from(vec![bits]).slice(0..element_type.size())?;
        self.constant_from_bytes(element_type, &[], data, "scalar")
    }

    /// Read-only data in the device's format, shared rather than copied if it is aligned for its
    /// type.
    pub fn constant_from_bytes(
        &self,
        element_type: ElementType,
        shape: &[usize],
        data: Bytes,
        name: &str,
    ) -> Result<Tensor> {
        let data = elements(element_type, shape, data)
            .map_err(|error| error.context(format_args!("constant {name:?}")))?;
        let tensor = self.add_variable(element_type, shape, name, Some(data))?;
        match element_type {
            ElementType::Quarter => tensor.with_metadata(&self.scalar(ElementType::U8, 0)?),
            _ => Ok(tensor),
        }
    }

    /// Constant metadata, to give to [`Tensor::with_metadata`].
    pub fn quarter_metadata(&self, metadata: QuarterMetadata) -> Result<Tensor> {
        self.scalar(ElementType::U8, metadata.to_byte())
    }

    /// Gives a view its contents, once, when an engine is loaded.
    pub fn set_initial_value<T: Element>(&self, tensor: &Tensor, values: &[T]) -> Result<()> {
        crate::host::check_host_type::<T>(tensor.element_type())
            .map_err(|error| error.context("initial value"))?;
        self.set_initial_bytes(tensor, Bytes::copy_of(bytemuck::cast_slice(values))?)
    }

    /// As [`set_initial_value`](Self::set_initial_value), with the elements in the device's format.
    pub fn set_initial_bytes(&self, tensor: &Tensor, data: Bytes) -> Result<()> {
        let checked = self
            .check_destination(tensor)
            .and_then(|()| elements(tensor.element_type(), tensor.shape(), data));
        let data = checked.map_err(|error| error.context("initial value"))?;
        self.edit(|definition| {
            definition.initial_values.push(InitialValue {
                tensor: tensor.clone(),
                data,
            })
        });
        Ok(())
    }

    /// A new variable with the type, shape, placement and metadata of `tensor`, without its values.
    pub fn clone_tensor(&self, tensor: &Tensor, name: &str) -> Result<Tensor> {
        self.clone_as(tensor.element_type(), tensor, name)
    }

    /// As [`clone_tensor`](Self::clone_tensor), with another type.
    pub fn clone_as(
        &self,
        element_type: ElementType,
        tensor: &Tensor,
        name: &str,
    ) -> Result<Tensor> {
        self.check_tensor(tensor)?;
        let clone = self.variable(element_type, tensor.shape(), name)?;
        self.set_role(&clone, Role::CloneOf(tensor.clone()));
        self.copy_tile_mapping(tensor, &clone)?;
        match tensor.metadata() {
            Some(metadata) if element_type == ElementType::Quarter => clone.with_metadata(metadata),
            _ => Ok(clone),
        }
    }

    /// `count` clones, stacked along a new first dimension.
    pub fn clone_n(&self, tensor: &Tensor, count: usize, name: &str) -> Result<Tensor> {
        self.clone_tensor(&tensor.expand(&[0])?.broadcast(count, 0)?, name)
    }

    /// A variable for the result of an operation that only moves elements of `source`.
    pub(crate) fn result_like(
        &self,
        source: &Tensor,
        shape: &[usize],
        name: &str,
    ) -> Result<Tensor> {
        let result = self.add_variable(source.element_type(), shape, name, None)?;
        Ok(result.set_metadata(source.metadata().cloned()))
    }

    /// Says what the whole variable `tensor` was made for.
    pub(crate) fn set_role(&self, tensor: &Tensor, role: Role) {
        if let Some(region) = tensor.regions().first() {
            self.edit(|definition| definition.variables[region.variable.index()].role = role);
        }
    }

    fn add_variable(
        &self,
        element_type: ElementType,
        shape: &[usize],
        name: &str,
        constant: Option<Bytes>,
    ) -> Result<Tensor> {
        self.edit(|all| {
            all.add_variable(
                element_type,
                shape,
                self.full_name(name),
                constant,
                self.tiles.clone(),
            )
        })
    }
}

/// What devices need.
impl Graph {
    /// The graph as it is now. Adding to the graph while a snapshot lives copies the definition
    /// once.
    pub fn definition(&self) -> Arc<Definition> {
        self.lock().clone()
    }

    /// A separate graph that starts as `definition`, whose tensors and handles stay valid in it.
    pub fn from_definition(definition: Arc<Definition>) -> Self {
        Self {
            tiles: 0..definition.target.tiles(),
            shared: Arc::new(Mutex::new(definition)),
            scope: "".into(),
            map_options: MapOptions::default(),
            scaled_add_options: ScaledAddOptions::default(),
        }
    }

    /// Appends a primitive whose types and shapes the caller has checked. One that writes only
    /// empty tensors is dropped.
    pub fn record(&self, sequence: &mut Sequence, name: &str, op: Op) -> Result<()> {
        let name = self.full_name(name);
        let mut verdict = self.lock().check_op(&op);
        let (mut writes, mut writes_elements) = (false, false);
        op.visit(|tensor, access| {
            if access != Access::Read && verdict.is_ok() {
                verdict = tensor.check_writeable();
                (writes, writes_elements) = (true, writes_elements || !tensor.is_empty());
            }
        });
        verdict.map_err(|error| error.context(&name))?;
        if writes && !writes_elements && !matches!(op, Op::Execute(_) | Op::Receive { .. }) {
            return Ok(());
        }
        sequence.push(Step {
            op,
            name,
            tiles: self.tiles.clone(),
        })
    }

    pub(crate) fn edit<T>(&self, change: impl FnOnce(&mut Definition) -> T) -> T {
        change(Arc::make_mut(&mut self.lock()))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Arc<Definition>> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn check_tensor(&self, tensor: &Tensor) -> Result<()> {
        self.lock().check_tensor(tensor)
    }

    pub(crate) fn check_destination(&self, tensor: &Tensor) -> Result<()> {
        self.check_tensor(tensor)
            .and_then(|()| tensor.check_writeable())
    }

    pub(crate) fn full_name(&self, name: &str) -> Arc<str> {
        match (&*self.scope, name) {
            (_, "") => self.scope.clone(),
            ("", _) => name.into(),
            (scope, _) => format!("{scope}/{name}").into(),
        }
    }
}

/// A graph for the default [`Target`].
impl Default for Graph {
    fn default() -> Self {
        Self::new(Target::default())
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Graph of {} variables on tiles {:?}",
            self.lock().variables.len(),
            self.tiles
        )
    }
}

/// The encoding of a constant. Floats round; integers and bool must hold it exactly.
pub(crate) fn constant_bits(value: Scalar, element_type: ElementType) -> Result<u64> {
    let rounds = element_type.is_float() || element_type.is_fp8();
    ensure!(
        rounds || value.is_exact_in(element_type),
        "{element_type} cannot hold the constant {value} exactly"
    );
    Ok(value.to_bits(element_type))
}

/// `data` as devices rely on it: of the right length, aligned, and with bools of 0 or 1.
fn elements(element_type: ElementType, shape: &[usize], data: Bytes) -> Result<Bytes> {
    let (count, size) = (limits::element_count(shape)?, element_type.size());
    let given = data.len() as f64 / size as f64;
    ensure!(
        data.len() == count * size,
        "{element_type}{shape:?} has {count} elements, but {given} were given"
    );
    if element_type == ElementType::Bool && data.iter().any(|&byte| byte > 1) {
        return Ok(data
            .iter()
            .map(|&byte| byte != 0)
            .collect::<Vec<_>>()
            .into());
    }
    if data.is_aligned_to(size) {
        Ok(data)
    } else {
        Bytes::copy_of(&data)
    }
}
