//! Every way of making one view from others. The dimension is always the last argument.

use std::ops::{Bound, Range, RangeBounds};

use tremula_types::ElementType;

use super::region::{Axis, Dimension, Region, align};
use super::{Shape, Tensor, row_major_steps};
use crate::{Error, Result, ensure, limits};

/// Views that only rename positions.
impl Tensor {
    /// The same elements in row-major order under another shape. Valid on any view.
    pub fn reshape(&self, shape: &[usize]) -> Result<Tensor> {
        let count = limits::element_count(shape).map_err(|error| error.context("reshape"))?;
        ensure!(
            count == self.num_elements(),
            "reshape: {self} does not have the {count} elements of {shape:?}"
        );
        Ok(Tensor {
            shape: shape.into(),
            ..self.clone()
        })
    }

    /// Replaces the dimensions `dims` by dimensions of `sizes`.
    pub fn reshape_partial(
        &self,
        dims: impl RangeBounds<usize>,
        sizes: &[usize],
    ) -> Result<Tensor> {
        let dims = self.dim_range("reshape_partial", dims)?;
        self.reshape(&[&self.shape[..dims.start], sizes, &self.shape[dims.end..]].concat())
    }

    /// All elements along one dimension.
    pub fn flatten(&self) -> Tensor {
        Tensor {
            shape: [self.num_elements()][..].into(),
            ..self.clone()
        }
    }

    /// Merges the dimensions `dims` into one.
    pub fn flatten_dims(&self, dims: impl RangeBounds<usize>) -> Result<Tensor> {
        let dims = self.dim_range("flatten_dims", dims)?;
        self.reshape_partial(dims.clone(), &[self.shape[dims].iter().product()])
    }

    /// Inserts dimensions of size 1, which are the dimensions `dims` of the result.
    pub fn expand(&self, dims: &[usize]) -> Result<Tensor> {
        let inserted = dim_set("expand", dims, self.rank() + dims.len())?;
        let mut sizes = self.shape.iter().copied();
        let shape: Shape = inserted
            .iter()
            .filter_map(|&new| if new { Some(1) } else { sizes.next() })
            .collect();
        self.reshape(&shape)
    }

    /// Removes the dimensions `dims`, which must have size 1.
    pub fn squeeze(&self, dims: &[usize]) -> Result<Tensor> {
        let removed = dim_set("squeeze", dims, self.rank())?;
        ensure!(
            dims.iter().all(|&dim| self.shape[dim] == 1),
            "squeeze: dimensions {dims:?} of {self} are not all of size 1"
        );
        let shape: Shape = self
            .shape
            .iter()
            .zip(removed)
            .filter(|(_, gone)| !gone)
            .map(|(&size, _)| size)
            .collect();
        self.reshape(&shape)
    }

    /// The same bits as another type of the same size. For quarter, see [`Tensor::with_metadata`].
    pub fn reinterpret(&self, element_type: ElementType) -> Result<Tensor> {
        if element_type == self.element_type {
            return Ok(self.clone());
        }
        ensure!(
            element_type.size() == self.element_type.size(),
            "reinterpret: the elements of {self} are not the size of {element_type}"
        );
        ensure!(
            element_type != ElementType::Quarter,
            "reinterpret: quarter needs metadata, so use with_metadata"
        );
        ensure!(
            element_type != ElementType::Bool,
            "reinterpret: not every byte is a bool, so cast {self} instead"
        );
        Ok(Tensor {
            element_type,
            metadata: None,
            ..self.clone()
        })
    }

    /// One-byte elements as quarter values, with the format and scale that the single byte of
    /// `metadata` holds when the program runs.
    pub fn with_metadata(&self, metadata: &Tensor) -> Result<Tensor> {
        ensure!(
            self.element_type.size() == 1,
            "with_metadata: the elements of {self} are not single bytes"
        );
        let is_byte = metadata.element_type == ElementType::U8 && metadata.num_elements() == 1;
        ensure!(
            is_byte,
            "with_metadata: metadata is one unsigned byte, not {metadata}"
        );
        Ok(Tensor {
            element_type: ElementType::Quarter,
            ..self.clone()
        }
        .set_metadata(Some(metadata.reshape(&[])?)))
    }
}

/// Views of some of the elements.
impl Tensor {
    /// The indices `range` along `dim`. The rank stays.
    pub fn slice(&self, range: impl RangeBounds<usize>, dim: usize) -> Result<Tensor> {
        let around @ [_, size, inner] = self.around("slice", dim)?;
        let range = resolve(&range, size);
        ensure!(
            range.start <= range.end && range.end <= size,
            "slice: {range:?} is outside dimension {dim} of {self}"
        );
        if range.len() == size {
            return Ok(self.clone());
        }
        let mut parts = Vec::new();
        if !range.is_empty() {
            for region in self.aligned(&around)? {
                region.clip(Dimension { size, step: inner }, &range, &mut parts);
            }
        }
        for part in &mut parts {
            part.position -= range.start * inner;
            part.respace(&around, &[range.len() * inner, inner, 1]);
        }
        Ok(self.with_regions(self.resized(range.len(), dim)?, parts))
    }

    /// One range for each leading dimension.
    pub fn slice_dims(&self, ranges: &[Range<usize>]) -> Result<Tensor> {
        ranges
            .iter()
            .enumerate()
            .try_fold(self.clone(), |view, (dim, range)| {
                view.slice(range.clone(), dim)
            })
    }

    /// One slice along `dim` for each of `ranges`.
    pub fn slices(&self, ranges: &[Range<usize>], dim: usize) -> Result<Vec<Tensor>> {
        ranges
            .iter()
            .map(|range| self.slice(range.clone(), dim))
            .collect()
    }

    /// Entry `index` along `dim`, without that dimension.
    pub fn select(&self, index: usize, dim: usize) -> Result<Tensor> {
        let [_, size, _] = self.around("index", dim)?;
        ensure!(
            index < size,
            "index: {index} is outside dimension {dim} of {self}"
        );
        self.slice(index..=index, dim)?.squeeze(&[dim])
    }

    /// Entry `index` of the first dimension.
    pub fn at(&self, index: usize) -> Result<Tensor> {
        self.select(index, 0)
    }

    /// Fixes the leading dimensions and drops them.
    pub fn index(&self, indices: &[usize]) -> Result<Tensor> {
        indices
            .iter()
            .try_fold(self.clone(), |view, &index| view.at(index))
    }

    /// Entries 0, `stride`, 2 × `stride` and so on along `dim`.
    pub fn sub_sample(&self, stride: usize, dim: usize) -> Result<Tensor> {
        let [outer, size, inner] = self.around("sub_sample", dim)?;
        ensure!(stride > 0, "sub_sample: the stride must not be 0");
        let stride = stride.min(size);
        if stride <= 1 {
            return Ok(self.clone());
        }
        // Leaving a gap after each row makes it a whole number of groups, of which the first entry
        // is kept.
        let groups = size.div_ceil(stride);
        let grouped = [outer * groups, stride, inner];
        let mut parts = Vec::new();
        for region in align(self.spaced_out(outer, groups * stride * inner)?, &grouped)? {
            region.clip(
                Dimension {
                    size: stride,
                    step: inner,
                },
                &(0..1),
                &mut parts,
            );
        }
        parts
            .iter_mut()
            .for_each(|part| part.respace(&grouped, &[inner, inner, 1]));
        Ok(self.with_regions(self.resized(groups, dim)?, parts))
    }
}

/// Views in another order.
impl Tensor {
    /// Dimension `i` of the result is dimension `permutation[i]` of this tensor.
    pub fn dim_shuffle(&self, permutation: &[usize]) -> Result<Tensor> {
        ensure!(
            permutation.len() == self.rank(),
            "dim_shuffle: {permutation:?} is not a permutation of the dimensions of {self}"
        );
        dim_set("dim_shuffle", permutation, self.rank())?;
        let shape: Shape = permutation.iter().map(|&dim| self.shape[dim]).collect();
        if permutation
            .iter()
            .filter(|&&dim| self.shape[dim] != 1)
            .is_sorted()
        {
            return self.reshape(&shape);
        }
        let mut steps = shape.clone();
        permutation
            .iter()
            .zip(row_major_steps(&shape))
            .for_each(|(&dim, step)| steps[dim] = step);
        let mut regions = self.aligned(&self.shape)?;
        regions
            .iter_mut()
            .for_each(|region| region.respace(&self.shape, &steps));
        Ok(self.with_regions(shape, regions))
    }

    /// Moves dimension `from[i]` to `to[i]`. The others keep their order.
    pub fn dim_shuffle_partial(&self, from: &[usize], to: &[usize]) -> Result<Tensor> {
        ensure!(
            from.len() == to.len(),
            "dim_shuffle_partial: {from:?} and {to:?} differ in length"
        );
        let moved = dim_set("dim_shuffle_partial", from, self.rank())?;
        dim_set("dim_shuffle_partial", to, self.rank())?;
        let mut rest = (0..self.rank()).filter(|&dim| !moved[dim]);
        let source = |dim| {
            to.iter()
                .position(|&place| place == dim)
                .map(|i| from[i])
                .or_else(|| rest.next())
        };
        self.dim_shuffle(&(0..self.rank()).filter_map(source).collect::<Shape>())
    }

    /// Moves dimension `from` to `to`. The others keep their order.
    pub fn dim_roll(&self, from: usize, to: usize) -> Result<Tensor> {
        self.dim_shuffle_partial(&[from], &[to])
    }

    /// Swaps the last two dimensions.
    pub fn transpose(&self) -> Result<Tensor> {
        ensure!(
            self.rank() >= 2,
            "transpose: {self} has fewer than two dimensions"
        );
        self.dim_roll(self.rank() - 1, self.rank() - 2)
    }

    /// The opposite order along `dim`.
    pub fn reverse(&self, dim: usize) -> Result<Tensor> {
        let around @ [_, size, inner] = self.around("reverse", dim)?;
        let mut regions = self.aligned(&around)?;
        regions
            .iter_mut()
            .for_each(|region| region.reverse(Dimension { size, step: inner }));
        Ok(self.with_regions(self.shape.clone(), regions))
    }
}

/// Views that join tensors or repeat elements.
impl Tensor {
    /// Joins tensors along `dim`. Their types and other dimensions must agree.
    pub fn concat<T: AsRef<Tensor>>(tensors: &[T], dim: usize) -> Result<Tensor> {
        let first = tensors
            .first()
            .ok_or_else(|| Error::invalid("concat: there are no tensors to join"))?
            .as_ref();
        let [outer, _, inner] = first.around("concat", dim)?;
        let mut size = 0usize;
        for tensor in tensors.iter().map(T::as_ref) {
            let agrees = |other: usize| other == dim || tensor.shape[other] == first.shape[other];
            let fits = tensor.element_type == first.element_type
                && tensor.rank() == first.rank()
                && (0..first.rank()).all(agrees);
            ensure!(
                fits,
                "concat: cannot join {first} and {tensor} along dimension {dim}"
            );
            ensure!(
                tensor.metadata == first.metadata,
                "concat: quarter tensors must share their metadata"
            );
            size = size.saturating_add(tensor.shape[dim]);
        }
        let shape = first.resized(size, dim)?;
        let (mut regions, mut start) = (Vec::new(), 0);
        for tensor in tensors.iter().map(T::as_ref) {
            let spaced = tensor.spaced_out(outer, size * inner)?;
            regions.extend(spaced.into_iter().map(|region| Region {
                position: region.position + start,
                ..region
            }));
            limits::check("pieces in one view", regions.len(), limits::MAX_REGIONS)?;
            start += tensor.shape[dim] * inner;
        }
        Ok(first.with_regions(shape, regions))
    }

    /// Joins tensors of one shape along a new dimension `dim`.
    pub fn stack<T: AsRef<Tensor>>(tensors: &[T], dim: usize) -> Result<Tensor> {
        let expanded: Result<Vec<_>> = tensors
            .iter()
            .map(|tensor| tensor.as_ref().expand(&[dim]))
            .collect();
        Tensor::concat(&expanded?, dim)
    }

    /// Adds `entry`, which lacks dimension `dim`, at the end of that dimension.
    pub fn append(&self, entry: &Tensor, dim: usize) -> Result<Tensor> {
        Tensor::concat(&[self, &entry.expand(&[dim])?], dim)
    }

    /// `times` whole copies end to end along `dim`.
    pub fn broadcast(&self, times: usize, dim: usize) -> Result<Tensor> {
        let [outer, size, inner] = self.around("broadcast", dim)?;
        self.repeat_rows([outer, size * inner], times, dim)
    }

    /// Each entry along `dim`, `times` times in a row.
    pub fn upsample(&self, times: usize, dim: usize) -> Result<Tensor> {
        let [outer, size, inner] = self.around("upsample", dim)?;
        self.repeat_rows([outer * size, inner], times, dim)
    }

    /// Stretches to `shape` as NumPy does: last dimensions line up, and missing ones or those of
    /// size 1 repeat.
    pub fn broadcast_to(&self, shape: &[usize]) -> Result<Tensor> {
        limits::element_count(shape)?;
        let stretches = |(&from, &to): (&usize, &usize)| from == to || from == 1;
        let fits = shape.len() >= self.rank()
            && self
                .shape
                .iter()
                .rev()
                .zip(shape.iter().rev())
                .all(stretches);
        ensure!(fits, "cannot broadcast {self} to {shape:?}");
        let mut view = self.clone();
        view.shape
            .insert_many(0, std::iter::repeat_n(1, shape.len() - self.rank()));
        for (dim, &size) in shape.iter().enumerate() {
            if view.shape[dim] != size {
                view = view.broadcast(size, dim)?;
            }
        }
        Ok(view)
    }

    /// Sliding windows: `dim` becomes two dimensions, the window and the entry within it.
    ///
    /// Entry `j` of window `i` is entry `i × stride + j × dilation`. Only whole windows are kept.
    pub fn windows(
        &self,
        size: usize,
        stride: usize,
        dilation: usize,
        dim: usize,
    ) -> Result<Tensor> {
        let [_, length, _] = self.around("windows", dim)?;
        ensure!(
            size > 0 && stride > 0 && dilation > 0,
            "windows: size, stride and dilation must not be 0"
        );
        let reach = (size - 1).saturating_mul(dilation);
        ensure!(
            reach < length,
            "windows: {size} entries {dilation} apart do not fit in dimension {dim} of {self}"
        );
        let starts = length - reach;
        let entry = |j: usize| {
            self.slice(j * dilation..j * dilation + starts, dim)?
                .sub_sample(stride, dim)
        };
        let Some(strided) = self.strided() else {
            limits::check("pieces in one view", size, limits::MAX_REGIONS)?;
            return Tensor::stack(&(0..size).map(entry).collect::<Result<Vec<_>>>()?, dim + 1);
        };
        // Every entry of a strided view's windows is the first one at another offset.
        let first = entry(0)?.expand(&[dim + 1])?;
        let shape = first.resized(size, dim + 1)?;
        let [outer, _, inner] = first.around("windows", dim + 1)?;
        let mut regions = first.spaced_out(outer, size * inner)?;
        let within = Axis {
            size,
            stride: strided.strides[dim] * dilation.min(length) as isize,
            step: inner,
        };
        regions
            .iter_mut()
            .for_each(|region| region.axes.push(within));
        Ok(self.with_regions(shape, regions))
    }
}

impl Tensor {
    /// The tensor as three dimensions: all before `dim`, `dim`, and all after it.
    fn around(&self, operation: &str, dim: usize) -> Result<[usize; 3]> {
        let size = self.dim(dim).map_err(|error| error.context(operation))?;
        Ok([
            self.shape[..dim].iter().product(),
            size,
            self.shape[dim + 1..].iter().product(),
        ])
    }

    fn dim_range(&self, operation: &str, dims: impl RangeBounds<usize>) -> Result<Range<usize>> {
        let dims = resolve(&dims, self.rank());
        ensure!(
            self.shape.get(dims.clone()).is_some(),
            "{operation}: there are no dimensions {dims:?} in {self}"
        );
        Ok(dims)
    }

    fn resized(&self, size: usize, dim: usize) -> Result<Shape> {
        let mut shape = self.shape.clone();
        shape[dim] = size;
        limits::element_count(&shape)?;
        Ok(shape)
    }

    fn aligned(&self, shape: &[usize]) -> Result<Vec<Region>> {
        align(self.regions.to_vec(), shape)
    }

    /// The regions of the tensor cut into `rows` equal rows, whose starts are then `pitch`
    /// positions apart.
    fn spaced_out(&self, rows: usize, pitch: usize) -> Result<Vec<Region>> {
        let shape = [rows, self.num_elements() / rows.max(1)];
        let mut regions = self.aligned(&shape)?;
        regions
            .iter_mut()
            .for_each(|region| region.respace(&shape, &[pitch, 1]));
        Ok(regions)
    }

    /// Follows each row with copies of itself, which lengthens `dim`.
    fn repeat_rows(&self, [rows, length]: [usize; 2], times: usize, dim: usize) -> Result<Tensor> {
        let shape = self.resized(self.shape[dim].saturating_mul(times), dim)?;
        if shape.contains(&0) {
            return Ok(self.with_regions(shape, Vec::new()));
        }
        let mut regions = self.spaced_out(rows, times * length)?;
        regions.iter_mut().for_each(|region| {
            region.axes.push(Axis {
                size: times,
                stride: 0,
                step: length,
            })
        });
        Ok(self.with_regions(shape, regions))
    }
}

fn resolve(range: &impl RangeBounds<usize>, size: usize) -> Range<usize> {
    let start = match range.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(&start) => start.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&end) => end.saturating_add(1),
        Bound::Excluded(&end) => end,
        Bound::Unbounded => size,
    };
    start..end
}

/// For each of `rank` dimensions, whether `dims` lists it.
fn dim_set(operation: &str, dims: &[usize], rank: usize) -> Result<Vec<bool>> {
    let mut listed = vec![false; rank];
    for &dim in dims {
        ensure!(
            dim < rank,
            "{operation}: {dims:?} names a dimension beyond rank {rank}"
        );
        ensure!(
            !std::mem::replace(&mut listed[dim], true),
            "{operation}: {dims:?} names dimension {dim} twice"
        );
    }
    Ok(listed)
}
