//! Tensors: typed, shaped views of variables.

mod merge;
pub(crate) mod overlap;
pub(crate) mod region;
mod views;

use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;
use tremula_types::ElementType;

use self::region::{Axis, Region};
use crate::ir::VariableId;
use crate::{Result, ensure};

pub(crate) type Shape = SmallVec<[usize; 6]>;

/// A shape, and for each of its positions an element of some variable.
///
/// A tensor holds no data and is cheap to clone. Its views copy nothing, cost the same for any
/// number of elements, and can be written through. Two tensors are equal if they are made of the
/// same pieces of the same variables.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Tensor {
    element_type: ElementType,
    shape: Shape,
    regions: Arc<[Region]>,
    metadata: Option<Arc<Tensor>>,
}

/// A view that one stride per dimension describes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Strided {
    /// The variable that holds the elements.
    pub variable: VariableId,
    /// The element of the variable at index zero.
    pub offset: usize,
    /// The elements between neighbours along each dimension; 0 for a dimension of size 1.
    pub strides: SmallVec<[isize; 6]>,
}

impl Tensor {
    /// The type of the elements.
    pub fn element_type(&self) -> ElementType {
        self.element_type
    }

    /// The size of each dimension.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of dimensions.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The size of dimension `dim`.
    pub fn dim(&self, dim: usize) -> Result<usize> {
        ensure!(dim < self.rank(), "there is no dimension {dim} in {self}");
        Ok(self.shape[dim])
    }

    /// The product of the sizes.
    pub fn num_elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// The size of the elements when laid end to end.
    pub fn num_bytes(&self) -> usize {
        self.num_elements() * self.element_type.size()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.regions.is_empty()
    }

    /// The one-byte tensor that holds the format and scale of a quarter tensor.
    pub fn metadata(&self) -> Option<&Tensor> {
        self.metadata.as_deref()
    }

    /// Whether the elements follow each other in one variable, in row-major order.
    pub fn is_contiguous(&self) -> bool {
        self.regions.len() <= 1
            && self
                .regions
                .iter()
                .all(|region| matches!(region.axes[..], [] | [Axis { stride: 1, .. }]))
    }

    /// Whether some element appears at more than one position.
    pub fn contains_aliases(&self) -> bool {
        let labelled = || self.regions.iter().map(|region| (region, ())).collect();
        self.regions.iter().any(overlap::repeats_element)
            || self.regions.len() > 1
                && overlap::find_overlap(labelled(), |()| true, |(), ()| true).is_some()
    }

    /// Whether some element belongs to a constant.
    pub fn contains_constant(&self) -> bool {
        self.regions
            .iter()
            .any(|region| region.variable.is_constant())
    }

    /// Whether the tensor can be a destination: it has no aliases and no constants.
    pub fn is_parallel_writeable(&self) -> bool {
        !self.contains_constant() && !self.contains_aliases()
    }

    /// Whether the two tensors share an element.
    pub fn overlaps(&self, other: &Tensor) -> bool {
        if matches!((&*self.regions, &*other.regions), ([a], [b]) if a.variable != b.variable) {
            return false;
        }
        let ours = self.regions.iter().map(|region| (region, true));
        let both = ours
            .chain(other.regions.iter().map(|region| (region, false)))
            .collect();
        overlap::find_overlap(both, |ours| ours, |a, b| a != b).is_some()
    }

    pub(crate) fn check_writeable(&self) -> Result<()> {
        ensure!(
            !self.contains_constant(),
            "cannot write to {self}, which holds a constant"
        );
        ensure!(
            !self.contains_aliases(),
            "cannot write to {self}, which names an element more than once"
        );
        Ok(())
    }

    pub(crate) fn set_metadata(mut self, metadata: Option<Tensor>) -> Self {
        self.metadata = metadata.map(Arc::new);
        self
    }
}

/// What a device needs: where the elements are.
impl Tensor {
    /// The strided pieces that make up the view, in order of position. An empty tensor has none.
    pub fn regions(&self) -> &[Region] {
        &self.regions
    }

    /// The view as one stride per dimension, if that describes it. An empty tensor gives `None`.
    pub fn strided(&self) -> Option<Strided> {
        let [region] = &*self.regions else {
            return None;
        };
        let strides = self
            .shape
            .iter()
            .zip(row_major_steps(&self.shape))
            .map(|(&size, step)| {
                if size == 1 {
                    return Some(0);
                }
                let axis = region.axes.iter().find(|axis| axis.step <= step)?;
                let fits = step.is_multiple_of(axis.step)
                    && (axis.step * axis.size).is_multiple_of(step * size);
                fits.then(|| axis.stride * (step / axis.step) as isize)
            });
        Some(Strided {
            variable: region.variable,
            offset: region.offset,
            strides: strides.collect::<Option<_>>()?,
        })
    }

    /// All of `variable`, in row-major order.
    pub(crate) fn whole(variable: VariableId, element_type: ElementType, shape: &[usize]) -> Self {
        let size = shape.iter().product();
        let axes = [Axis {
            size,
            stride: 1,
            step: 1,
        }]
        .into_iter()
        .filter(|_| size > 1)
        .collect();
        let region = (size > 0).then_some(Region {
            variable,
            offset: 0,
            position: 0,
            axes,
        });
        Self {
            element_type,
            shape: shape.into(),
            regions: region.into_iter().collect(),
            metadata: None,
        }
    }

    /// A tensor of the same type and metadata over other elements.
    fn with_regions(&self, shape: Shape, regions: Vec<Region>) -> Self {
        let regions = merge::simplify(regions).into();
        Self {
            element_type: self.element_type,
            shape,
            regions,
            metadata: self.metadata.clone(),
        }
    }
}

impl AsRef<Tensor> for Tensor {
    fn as_ref(&self) -> &Tensor {
        self
    }
}

/// Prints the type and shape, as in `float[2, 3]`.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.element_type, self.shape())
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self} {:?}", self.regions)
    }
}

/// The positions from one index to the next along each dimension of `shape`.
fn row_major_steps(shape: &[usize]) -> Shape {
    (1..=shape.len())
        .map(|inner| shape[inner..].iter().product())
        .collect()
}

/// The shape that `a` and `b` broadcast to, as in NumPy: last dimensions line up, and a size of 1
/// stretches.
pub fn broadcast_shapes(a: &[usize], b: &[usize]) -> Result<Vec<usize>> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = long.to_vec();
    for (size, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        ensure!(
            *size == other || *size == 1 || other == 1,
            "shapes {a:?} and {b:?} do not broadcast"
        );
        if *size == 1 {
            *size = other;
        }
    }
    Ok(shape)
}
