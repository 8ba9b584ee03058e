//! How a block's input, weights and sums lie in scratch.
//!
//! Three lists of axes meet here. The input's and the output's are `[batch, group, channel,
//! field..]`. The sum's are `[input channel, kernel..]`. The weights' are `[group, output
//! channel]` and then the sum's.

use smallvec::smallvec;
use tremula_kernel::{Level, Microkernel};
use tremula_matmul::{Finisher, Sums};
use tremula_types::{ElementType, Window};

use crate::{
    cost::MOST_CHUNKS,
    index::{Dims, PerAxis, lay_out},
    lattice::Lattice,
    problem::{BATCH, CHANNEL, Convolution, FIELD, GROUP, Method},
    sliding::Chain,
};

/// Which axes are innermost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// Vectors across output channels; the inner loop runs over input channels.
    Direct,
    /// The same, but the inner loop runs along the kernel's rows, as a weight gradient needs.
    LongKernel,
    /// Vectors along the rows of the field.
    Planar,
    /// The same on the microkernel, whose rows are output channels that share each input.
    Filters,
    /// Vectors across groups.
    Depthwise,
}

impl Style {
    pub const ALL: [Self; 5] = [
        Self::Direct,
        Self::LongKernel,
        Self::Planar,
        Self::Filters,
        Self::Depthwise,
    ];

    pub fn method(self) -> Method {
        match self {
            Self::Direct | Self::LongKernel => Method::Direct,
            Self::Planar | Self::Filters => Method::Planar,
            Self::Depthwise => Method::Depthwise,
        }
    }

    /// Whether the register kernel can read the input itself: floats whose adjacent axis is the one
    /// that it runs along. The microkernel can have no padding, and the sliding kernel needs masks.
    fn can_borrow(self, conv: &Convolution, chunk: &[usize], level: Level) -> bool {
        let is_unpadded = |window: &Window| {
            let last = window.source(window.output - 1, window.kernel.max(1) - 1);
            window.source(0, 0).and(last).is_some()
        };
        // Columns are compared in 32 bits.
        let is_short = |it: &Window| {
            it.input
                .max(it.kernel * it.dilation)
                .max(it.output)
                .max(it.padding.unsigned_abs())
                < 1 << 28
        };
        let (strides, unpadded) = (&conv.input.strides, conv.windows.iter().all(is_unpadded));
        let (inner, suits) = match (self, &conv.windows[..]) {
            (Self::Direct, _) => (CHANNEL, unpadded),
            (Self::LongKernel, _) => (strides.len() - 1, unpadded),
            (Self::Planar, [rows, columns]) => {
                let stride = Chain::new(&Lattice::whole(rows), rows.kernel).stride;
                let slides =
                    chunk[1] == rows.kernel && [rows.stride, columns.stride] == [stride; 2];
                (
                    FIELD + 1,
                    level >= Level::Avx2 && slides && is_short(columns),
                )
            }
            _ => return false,
        };
        suits
            && conv.input.ty == ElementType::Float
            && strides[inner] == 1
            && strides.iter().all(|&stride| stride >= 0)
    }

    /// The output axis that vectors run along.
    pub fn vector_axis(self, rank: usize) -> usize {
        match self {
            Self::Direct | Self::LongKernel => CHANNEL,
            Self::Planar | Self::Filters => FIELD + rank - 1,
            Self::Depthwise => GROUP,
        }
    }
}

/// Strides and lengths count floats.
pub struct Layout {
    pub style: Style,
    /// The sizes of a whole block of the output, and of a whole chunk of the sum.
    pub block: Dims,
    pub chunk: Dims,
    pub lattices: PerAxis<Lattice>,
    /// The sizes of one phase of the input's box.
    pub extents: Dims,
    /// Whether the input is read where it lies, with these as its own strides.
    pub borrowed: bool,
    pub input: Dims,
    pub input_order: Dims,
    pub phase_stride: usize,
    pub input_len: usize,
    /// How far the input's box is crossed by a step along each axis of the output.
    pub reach: Dims,
    pub weights: Dims,
    pub weights_order: Dims,
    /// Output channels that are staged together, and the floats between such panels.
    pub panel: usize,
    pub panel_stride: usize,
    pub weights_len: usize,
    /// The order of summation, outermost first.
    pub sum_order: Dims,
    pub sums_order: Dims,
    /// The padded length of the vector axis among the sums.
    pub sums_row: usize,
    pub sums_len: usize,
}

impl Layout {
    pub fn new(
        conv: &Convolution,
        style: Style,
        block: &[usize],
        chunk: &[usize],
        level: Level,
    ) -> Self {
        let (rank, lanes) = (conv.windows.len(), level.lanes());
        let around = |before: &[usize], first: usize, after: &[usize]| -> Dims {
            before
                .iter()
                .copied()
                .chain(first..first + rank)
                .chain(after.iter().copied())
                .collect()
        };
        let mut input_order = match style {
            Style::Direct => around(&[GROUP, BATCH], FIELD, &[CHANNEL]),
            Style::LongKernel | Style::Planar | Style::Filters => {
                around(&[BATCH, GROUP, CHANNEL], FIELD, &[])
            }
            Style::Depthwise => around(&[BATCH, CHANNEL], FIELD, &[GROUP]),
        };
        let (sums_order, mut weights_order) = match style {
            Style::Direct => (input_order.clone(), around(&[0], 3, &[2, 1])),
            Style::LongKernel => (
                around(&[GROUP, BATCH], FIELD, &[CHANNEL]),
                around(&[0, 2], 3, &[1]),
            ),
            Style::Planar => (input_order.clone(), around(&[0, 1, 2], 3, &[])),
            Style::Filters => (input_order.clone(), around(&[0], 3, &[2, 1])),
            Style::Depthwise => (input_order.clone(), around(&[1, 2], 3, &[0])),
        };
        if style == Style::Filters {
            // The channels of a row lie together, so the sum down a column of taps has even steps.
            input_order[CHANNEL..CHANNEL + rank].rotate_left(1);
            weights_order[1..=rank].rotate_right(1);
        }
        let sum_order = weights_order
            .iter()
            .filter_map(|axis| axis.checked_sub(2))
            .collect();

        let borrowed = style.can_borrow(conv, chunk, level);
        let lattice = |(dim, window)| match borrowed {
            true => Lattice::whole(window),
            false => Lattice::new(
                window,
                chunk[1 + dim],
                style.vector_axis(rank) == FIELD + dim,
            ),
        };
        let lattices: PerAxis<_> = conv.windows.iter().enumerate().map(lattice).collect();
        let mut extents: Dims = smallvec![block[BATCH], block[GROUP], chunk[0]];
        extents
            .extend((0..rank).map(|dim| lattices[dim].extent(block[FIELD + dim], chunk[1 + dim])));
        let mut padded = extents.clone();
        let row = &mut padded[input_order[input_order.len() - 1]];
        *row = match style {
            Style::Direct if *row < lanes => *row,
            Style::Direct | Style::Depthwise => row.next_multiple_of(lanes),
            // Rows are read and written in whole vectors that may start anywhere.
            Style::LongKernel | Style::Planar | Style::Filters => {
                (*row + lanes - 1).next_multiple_of(lanes)
            }
        };
        let (mut input, phase_stride) = lay_out(&padded, &input_order);
        if borrowed {
            input = conv
                .input
                .strides
                .iter()
                .map(|stride| stride.unsigned_abs())
                .collect();
        }
        let mut reach: Dims = smallvec![input[BATCH], input[GROUP], 0];
        reach.extend((0..rank).map(|dim| input[FIELD + dim].saturating_mul(lattices[dim].output)));

        let vector_axis = style.vector_axis(rank);
        let sums_row = block[vector_axis].next_multiple_of(lanes);
        let mut sizes: Dims = block[GROUP..FIELD].iter().chain(chunk).copied().collect();
        match style {
            Style::Direct | Style::LongKernel => {
                sizes[1] = sums_row.min(Microkernel::of(level).panel)
            }
            Style::Depthwise => sizes[0] = sums_row,
            Style::Planar => {}
            Style::Filters => sizes[1] = sizes[1].next_multiple_of(lanes),
        }
        let (weights, panel_stride) = lay_out(&sizes, &weights_order);
        let weights_len = panel_stride.saturating_mul(block[CHANNEL].div_ceil(sizes[1]));
        let spill = if style == Style::Planar { lanes } else { 0 };
        let phases = lattices.last().map_or(1, |lattice| lattice.phases);
        Self {
            style,
            block: block.into(),
            chunk: chunk.into(),
            lattices,
            extents,
            borrowed,
            input,
            input_order,
            phase_stride,
            input_len: phase_stride.saturating_mul(phases).saturating_add(lanes),
            reach,
            weights,
            weights_order,
            panel: sizes[1],
            panel_stride,
            weights_len: weights_len.saturating_add(spill),
            sum_order,
            sums_order,
            sums_row,
            sums_len: (block.iter().product::<usize>() / block[vector_axis])
                .saturating_mul(sums_row),
        }
    }

    pub fn chunks(&self, conv: &Convolution) -> usize {
        conv.sum_shape()
            .iter()
            .zip(&self.chunk)
            .map(|(size, &each)| size.div_ceil(each))
            .product()
    }

    pub fn phases(&self) -> usize {
        self.lattices.last().map_or(1, |lattice| lattice.phases)
    }

    /// The microkernel's rows in a block of these sizes.
    pub fn rows(&self, count: &[usize]) -> usize {
        match self.style {
            Style::Filters => count[CHANNEL],
            _ => count[BATCH] * count[FIELD..].iter().product::<usize>(),
        }
    }

    /// The strides of the sums of a block, which are dense but for the padding of their rows.
    pub fn sums(&self, count: &[usize]) -> Dims {
        let mut sizes = Dims::from_slice(count);
        sizes[self.style.vector_axis(self.lattices.len())] = self.sums_row;
        lay_out(&sizes, &self.sums_order).0
    }

    /// Where an element of one axis of the sum lies in the input's box, and in the weights'.
    pub fn sum_offsets(&self, axis: usize, at: usize) -> (isize, isize) {
        let input = match axis.checked_sub(1).map(|dim| self.lattices[dim]) {
            None => at * self.input[CHANNEL],
            Some(Lattice { tap, phases: 1, .. }) => at * tap * self.input[CHANNEL + axis],
            Some(Lattice { tap, phases, .. }) => {
                at % phases * self.phase_stride + at / phases * tap
            }
        };
        (input as isize, (at * self.weights[2 + axis]) as isize)
    }

    /// Splits the sum of a chunk into the axes that give the microkernel its segments, and the
    /// length and input stride of the evenly spaced run within each.
    pub fn depth(&self, count: &[usize]) -> (&[usize], usize, usize) {
        let mut outer = self.sum_order.as_slice();
        let (mut depth, mut step) = (1, 1);
        while let [rest @ .., axis] = outer {
            let (input, weights) = self.sum_offsets(*axis, 1);
            let weights_follow = weights as usize == depth * self.panel;
            if depth == 1 && weights_follow {
                step = input as usize;
            }
            let is_even = *axis < self.lattices.len() || self.phases() == 1;
            if count[*axis] > 1 && !(is_even && weights_follow && input as usize == depth * step) {
                break;
            }
            (outer, depth) = (rest, depth * count[*axis]);
        }
        (outer, depth, step)
    }

    /// The output axes of a register tile's rows and vectors.
    pub fn tile_axes(&self) -> [usize; 2] {
        let rank = self.lattices.len();
        let vectors = self.style.vector_axis(rank);
        match (self.style, rank) {
            (Style::Filters, _) => [CHANNEL, vectors],
            (Style::Planar, 1) => [vectors; 2],
            (Style::Planar, _) => [vectors - 1, vectors],
            (_, 0) => [BATCH, vectors],
            _ => [FIELD + rank - 1, vectors],
        }
    }

    /// The output's stride between a register tile's rows, if that can store straight into it.
    pub fn in_place(&self, conv: &Convolution) -> Option<isize> {
        let axes = self.tile_axes();
        let suits = match self.style {
            Style::Direct | Style::LongKernel => {
                (1..=MOST_CHUNKS).contains(&self.chunks(conv))
                    && self.even_rows(conv, &self.block) == self.rows(&self.block)
            }
            Style::Filters => (1..=MOST_CHUNKS).contains(&self.chunks(conv)),
            Style::Planar | Style::Depthwise => {
                axes[0] != axes[1] && self.chunk == conv.sum_shape()
            }
        };
        Finisher::in_place(&conv.output, axes, Sums::Finished).filter(|_| suits)
    }

    /// How many of the microkernel's rows in turn are evenly spaced in the output, and in the
    /// epilogue's operands, in a block of these sizes.
    pub fn even_rows(&self, conv: &Convolution, count: &[usize]) -> usize {
        let inner = self.tile_axes()[0];
        let mut rows = count[inner];
        for axis in (0..inner)
            .rev()
            .filter(|axis| !(GROUP..FIELD).contains(axis) && count[*axis] > 1)
        {
            if !conv
                .results()
                .all(|it| it.strides[axis] == it.strides[inner].wrapping_mul(rows as isize))
            {
                break;
            }
            rows *= count[axis];
        }
        rows
    }

    /// The axis of the sum whose taps slide over the sliding kernel's rows, and its chains in a
    /// chunk of these sizes.
    pub fn chain(&self, count: &[usize]) -> (usize, Chain) {
        let [rows, vectors] = self.tile_axes();
        let slides = matches!(self.style, Style::Planar | Style::Depthwise) && rows != vectors;
        match rows.checked_sub(FIELD).filter(|_| slides) {
            Some(dim) => (1 + dim, Chain::new(&self.lattices[dim], count[1 + dim])),
            None => (0, Chain::NONE),
        }
    }
}
