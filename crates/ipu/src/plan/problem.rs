//! A convolution as the planner sees it, and the transforms that reshape it.

use smallvec::SmallVec;
use tremula_graph::conv::{ConvDim, ConvParams};

/// Plans describe at least this many field dimensions; missing ones go in front, with size 1.
pub(super) const MIN_RANK: usize = 2;

/// One index of the original convolution. Field dimensions count as its parameters do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Coordinate {
    Sample,
    Group,
    InChannel,
    OutChannel,
    Input(usize),
    Tap(usize),
    Output(usize),
}

/// A dimension of the transformed problem: original indices folded together, outermost first.
#[derive(Clone, Debug, Default)]
pub(crate) struct Extent {
    pub parts: SmallVec<[(Coordinate, u64); 3]>,
}

impl Extent {
    pub fn of(coordinate: Coordinate, size: usize) -> Self {
        let parts = (size > 1).then_some((coordinate, size as u64));
        Self {
            parts: parts.into_iter().collect(),
        }
    }

    pub fn size(&self) -> u64 {
        self.parts
            .iter()
            .fold(1, |size, part| size.saturating_mul(part.1))
    }

    /// Moves `outer` in front of this extent's own indices.
    fn absorb(&mut self, outer: &mut Self) {
        self.parts.insert_many(0, outer.parts.drain(..));
    }
}

/// One field dimension of the transformed problem.
#[derive(Clone, Debug)]
pub(crate) struct Axis {
    pub input: Extent,
    pub kernel: Extent,
    pub output: Extent,
    pub stride: u64,
    pub input_dilation: u64,
    pub kernel_dilation: u64,
    pub is_flipped: bool,
    /// Real outputs from one computed output to the next; above 1 when dilation is deferred.
    pub output_period: u64,
}

impl Axis {
    fn pointwise(output: Extent, output_period: u64) -> Self {
        Self {
            input: output.clone(),
            kernel: Extent::default(),
            output,
            stride: 1,
            input_dilation: 1,
            kernel_dilation: 1,
            is_flipped: false,
            output_period,
        }
    }

    fn new(index: usize, dim: &ConvDim, defer_dilation: bool) -> Self {
        let canonical = dim.canonical();
        let window = canonical.window;
        let mut axis = Self {
            input: Extent::of(Coordinate::Input(index), window.input),
            kernel: Extent::of(Coordinate::Tap(index), window.kernel),
            output: Extent::of(Coordinate::Output(index), window.output),
            stride: window.stride as u64,
            input_dilation: window.input_dilation as u64,
            kernel_dilation: window.dilation as u64,
            is_flipped: canonical.input.reversed || canonical.kernel.reversed,
            output_period: 1,
        };
        // With one tap, the zeros between inputs only become zeros between outputs.
        if defer_dilation && window.kernel == 1 && window.stride == 1 && window.padding == 0 {
            axis.output_period = std::mem::replace(&mut axis.input_dilation, 1);
            let outputs = window.output.div_ceil(window.input_dilation);
            axis.output = Extent::of(Coordinate::Output(index), outputs);
        }
        axis
    }

    /// Whether each output reads the one input at its own index.
    pub fn is_pointwise(&self) -> bool {
        self.kernel.size() == 1
            && self.input.size() == self.output.size()
            && self.stride == 1
            && self.input_dilation == 1
    }

    fn swap(&mut self) {
        std::mem::swap(&mut self.input, &mut self.kernel);
        std::mem::swap(&mut self.input_dilation, &mut self.kernel_dilation);
        self.is_flipped |= self.output.size() > 1;
    }
}

/// How a convolution is reshaped before it is cut up. Dimensions count after the extra ones.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Transform {
    pub defer_dilation: bool,
    pub swap_operands: bool,
    pub expand_dims: Vec<usize>,
    pub out_chan_flatten_dims: Vec<usize>,
    pub combine_groups: u64,
}

/// A convolution after a [`Transform`].
#[derive(Clone, Debug)]
pub(crate) struct Problem {
    /// Groups, after combining.
    pub groups: u64,
    /// Original groups in each of those; they multiply both channel counts.
    pub combined: u64,
    pub batch: Extent,
    pub in_channels: Extent,
    pub out_channels: Extent,
    pub axes: Vec<Axis>,
    /// The size-1 dimensions put in front.
    pub extra_dims: usize,
    /// The dimensions merged with the batch, into the last of them.
    pub flattened: Vec<usize>,
    /// Elements that stay side by side when the input and the weights are unfolded, if they are.
    pub unfolded_runs: [Option<u64>; 2],
}

impl Problem {
    /// `params` must be canonical and compute something.
    pub fn new(params: &ConvParams, transform: &Transform) -> Self {
        let extra_dims = MIN_RANK.saturating_sub(params.dims.len());
        let extra = (0..extra_dims).map(|_| Axis::pointwise(Extent::default(), 1));
        let given = params.dims.iter().enumerate();
        let given = given.map(|(index, dim)| Axis::new(index, dim, transform.defer_dilation));
        let mut problem = Self {
            groups: (params.groups as u64).div_ceil(transform.combine_groups),
            combined: transform.combine_groups,
            batch: Extent::of(Coordinate::Sample, params.batch),
            in_channels: Extent::of(Coordinate::InChannel, params.in_channels),
            out_channels: Extent::of(Coordinate::OutChannel, params.out_channels),
            axes: extra.chain(given).collect(),
            extra_dims,
            flattened: Vec::new(),
            unfolded_runs: [None; 2],
        };
        if transform.swap_operands {
            problem.swap();
        }
        for &dim in transform.expand_dims.iter().rev() {
            problem.expand(dim);
        }
        for &dim in transform.out_chan_flatten_dims.iter().rev() {
            problem.flatten_into_out_channels(dim);
        }
        problem
    }

    fn swap(&mut self) {
        std::mem::swap(&mut self.batch, &mut self.out_channels);
        self.unfolded_runs.reverse();
        self.axes.iter_mut().for_each(Axis::swap);
    }

    /// Folds a dimension's taps into the input channels, as im2col does.
    fn expand(&mut self, dim: usize) {
        let axis = &mut self.axes[dim];
        if axis.output.size() > 1 && !axis.is_pointwise() {
            self.unfolded_runs[0].get_or_insert(self.in_channels.size());
        }
        self.in_channels.absorb(&mut axis.kernel);
        *axis = Axis::pointwise(axis.output.clone(), axis.output_period);
    }

    /// Gives each output of a dimension a shifted copy of the kernel, as an output channel.
    fn flatten_into_out_channels(&mut self, dim: usize) {
        let axis = &mut self.axes[dim];
        if axis.output.size() > 1 {
            self.unfolded_runs[1].get_or_insert(self.in_channels.size());
        }
        self.in_channels.absorb(&mut axis.input);
        self.out_channels.absorb(&mut axis.output);
        *axis = Axis::pointwise(Extent::default(), axis.output_period);
    }

    /// The dimensions that [`flatten`](Self::flatten) merges.
    pub fn pointwise_dims(&self) -> Vec<usize> {
        (0..self.axes.len())
            .filter(|&dim| self.axes[dim].is_pointwise())
            .collect()
    }

    /// Merges the batch and every pointwise dimension into the last pointwise one, so that they
    /// can be cut anywhere.
    pub fn flatten(&mut self) {
        self.flattened = self.pointwise_dims();
        let Some((&last, outer)) = self.flattened.split_last() else {
            return;
        };
        let mut merged = self.axes[last].output.clone();
        for &dim in outer.iter().rev() {
            merged.absorb(&mut self.axes[dim].output);
            self.axes[dim].input = Extent::default();
        }
        merged.absorb(&mut self.batch);
        self.axes[last] = Axis::pointwise(merged, self.axes[last].output_period);
    }

    pub fn in_channel_count(&self) -> u64 {
        self.in_channels.size().saturating_mul(self.combined)
    }

    pub fn out_channel_count(&self) -> u64 {
        self.out_channels.size().saturating_mul(self.combined)
    }
}
