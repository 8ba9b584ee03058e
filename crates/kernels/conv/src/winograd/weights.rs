//! From the weights to their value at each point, in the order that products read them.

use std::{iter, slice};

use tremula_kernel::{Buffers, Kernel, Level, MAX_LANES, Microkernel, Product, Rows};

use super::{
    importance, points::Evaluation, products::PANEL_VECTORS, scheme::Scheme, tiling::Tiling,
};
use crate::{
    index::{PerAxis, for_each_index},
    problem::{Convolution, WEIGHTS},
    stage::{Axis, Clip, Stager},
};

/// `[group, column block, set, chunk, panel, held value, step of the sum, column]`, with every
/// chunk and column block padded to the same size. A set is one point or, where taps are held, all
/// the points along the innermost dimension. Then come importances, as `[group, panel, most or
/// least, input channel]`, and a spare vector.
#[derive(Clone, Copy, Debug)]
pub struct WeightLayout {
    pub groups: usize,
    pub in_channels: usize,
    pub panels: usize,
    pub column_blocks: usize,
    pub sets: usize,
    chunks: usize,
    pub chunk: usize,
    pub held: usize,
    width: usize,
    pub panel: usize,
    /// Whether they are kept in the packed buffer, or made anew in the workspace.
    packed: bool,
}

impl WeightLayout {
    pub fn new(conv: &Convolution, scheme: &Scheme, width: usize, level: Level) -> Self {
        let panel = width.min(PANEL_VECTORS * level.lanes());
        Self {
            groups: conv.groups,
            in_channels: conv.in_channels,
            panels: conv.out_channels.div_ceil(panel),
            column_blocks: conv.out_channels.div_ceil(width),
            sets: scheme.points() / scheme.points_in_set(),
            chunks: scheme.depth.div_ceil(scheme.chunk),
            chunk: scheme.chunk,
            held: scheme.held,
            width,
            panel,
            packed: conv.constant_weights,
        }
    }

    pub fn base(&self, buffers: &Buffers) -> *mut f32 {
        if self.packed {
            buffers.packed
        } else {
            buffers.workspace
        }
        .cast()
    }

    /// Where a chunk starts, in floats.
    pub fn offset(&self, group: usize, column_block: usize, set: usize, chunk: usize) -> usize {
        let set = (group * self.column_blocks + column_block) * self.sets + set;
        (set * self.chunks + chunk) * self.held * self.chunk * self.width
    }

    /// A panel's most importance for each input channel, and then its least.
    pub fn importances(&self, buffers: &Buffers, group: usize, panel: usize) -> *mut f32 {
        let row = 2 * (group * self.panels + panel) * self.in_channels;
        self.base(buffers)
            .wrapping_add(self.offset(self.groups, 0, 0, 0) + row)
    }

    pub fn bytes(&self) -> usize {
        let importances = 2 * self.groups * self.panels * self.in_channels + MAX_LANES;
        (self.offset(self.groups, 0, 0, 0) + importances) * size_of::<f32>()
    }
}

/// Transforms one panel of one group's weights in each task. A pass along a dimension is a small
/// matrix times rows of weights, so it runs on the microkernel.
pub struct PackWeights {
    conv: Convolution,
    tilings: [Tiling; 3],
    layout: WeightLayout,
    stager: Stager,
    microkernel: &'static Microkernel,
    /// For each dimension, the values that are stored by its taps.
    matrices: [Vec<f32>; 3],
    folds: [Vec<usize>; 3],
    /// Input channels that are transformed together.
    channels: usize,
}

impl PackWeights {
    pub fn new(conv: &Convolution, scheme: &Scheme, layout: WeightLayout, level: Level) -> Self {
        let tilings = scheme.tilings;
        let channels = (8192 / layout.panel / (layout.sets * layout.held)).clamp(4, 16);
        let row = channels * layout.panel;
        let mut axes = PerAxis::new();
        let leading = [
            (
                conv.groups,
                1,
                tilings.iter().map(|it| it.taps).product::<usize>() * row,
            ),
            (conv.out_channels, 1, 1),
            (conv.in_channels, 1, layout.panel),
        ];
        let strides = [
            tilings[1].taps * tilings[2].taps * row,
            tilings[2].taps * row,
            row,
        ];
        let taps = tilings
            .iter()
            .zip(strides)
            .map(|(it, to)| (it.window.kernel, it.tap_step, to));
        for ((size, step, to), &from) in leading.into_iter().chain(taps).zip(&conv.weights.strides)
        {
            axes.push(Axis {
                size,
                from,
                step,
                to,
            });
        }
        let matrix = |dim: usize| {
            let (points, taps) = (tilings[dim].points(), tilings[dim].taps);
            let stored: Vec<_> = match dim == 2 && layout.held > 1 {
                true => (0..taps).map(Evaluation::of_tap).collect(),
                false => (0..points)
                    .map(|point| Evaluation::new(points, taps, point))
                    .collect(),
            };
            let rows = stored
                .into_iter()
                .flat_map(|it| it.row().into_iter().take(taps));
            rows.map(|value| value as f32).collect()
        };
        Self {
            conv: conv.clone(),
            tilings,
            layout,
            stager: Stager::new(axes, &[0, 3, 4, 5, 2, 1], level),
            microkernel: Microkernel::of(level),
            matrices: [0, 1, 2].map(matrix),
            folds: tilings.map(|it| it.folds().collect()),
            channels,
        }
    }

    /// Adds the magnitudes of a staged box of taps to those of its first input channels.
    fn weigh(&self, staged: &[f32], magnitudes: &mut [f32]) {
        for tap in staged.chunks(self.channels * self.layout.panel) {
            iter::zip(&mut *magnitudes, tap).for_each(|(total, weight)| *total += weight.abs());
        }
    }

    /// Floats in each of the two buffers that passes alternate between.
    fn buffer_len(&self) -> usize {
        self.layout.sets * self.layout.held * self.channels * self.layout.panel
    }

    /// Transforms a staged box of taps, whose rows have `length` floats, into `to`.
    unsafe fn transform(&self, [mut from, mut spare]: [*mut f32; 2], length: usize, to: *mut f32) {
        let (layout, row) = (&self.layout, self.channels * self.layout.panel);
        let mut sizes = self.tilings.map(|it| it.taps);
        for (dim, tiling) in self
            .tilings
            .iter()
            .enumerate()
            .filter(|(dim, it)| *dim == 2 || it.points() > 1)
        {
            let (before, after) = (
                sizes[..dim].iter().product(),
                sizes[dim + 1..].iter().product::<usize>(),
            );
            let (stored, set) = (
                self.matrices[dim].len() / tiling.taps,
                layout.offset(0, 0, 1, 0),
            );
            let (c, [c_outer, c_stride], columns) = match (dim, layout.held) {
                (2, 1) => (to, [stored * set, set], length),
                (2, _) => (to, [set, layout.chunk * layout.panel], length),
                _ => (spare, [stored * after * row, after * row], after * row),
            };
            for outer in 0..before {
                // SAFETY: the buffers hold a row for each point, and `to` has `length` floats in
                // each point's chunk.
                unsafe {
                    self.microkernel.run(&Product {
                        rows: stored,
                        columns,
                        depth: tiling.taps,
                        a: self.matrices[dim].as_ptr(),
                        a_rows: Rows::Strided(tiling.taps as isize),
                        b: from.add(outer * tiling.taps * after * row),
                        b_step: (after * row) as isize,
                        b_panel: self.microkernel.panel as isize,
                        c: c.add(outer * c_outer),
                        c_stride: c_stride as isize,
                        ..Product::EMPTY
                    });
                }
            }
            (sizes[dim], from, spare) = (tiling.points(), spare, from);
        }
    }
}

impl Kernel for PackWeights {
    fn tasks(&self) -> usize {
        self.conv.groups * self.layout.panels
    }

    fn scratch_bytes(&self) -> usize {
        (2 * self.buffer_len() + self.conv.in_channels * self.layout.panel) * size_of::<f32>()
    }

    unsafe fn run(&self, task: usize, buffers: &Buffers, scratch: *mut u8) {
        let (layout, all_channels) = (&self.layout, self.conv.in_channels);
        let (group, column) = (
            task / self.layout.panels,
            task % self.layout.panels * layout.panel,
        );
        let buffer =
            [0, self.buffer_len()].map(|offset| scratch.cast::<f32>().wrapping_add(offset));
        let box_len =
            self.tilings.iter().map(|it| it.taps).product::<usize>() * self.channels * layout.panel;
        // SAFETY: the magnitudes end the scratch, and this panel's importances are this task's alone.
        let (magnitudes, importances) = unsafe {
            (
                slice::from_raw_parts_mut(
                    buffer[1].add(self.buffer_len()),
                    all_channels * layout.panel,
                ),
                slice::from_raw_parts_mut(
                    layout.importances(buffers, group, column / layout.panel),
                    2 * all_channels,
                ),
            )
        };
        magnitudes.fill(0.0);
        let mut step = 0;
        for_each_index(&self.folds.each_ref().map(Vec::len), |fold| {
            let taps =
                [0, 1, 2].map(|dim| (self.folds[dim][fold[dim]] as isize, self.tilings[dim].taps));
            let mut channel = 0;
            while channel < all_channels {
                let (chunk, within) = (step / layout.chunk, step % layout.chunk);
                let count = self
                    .channels
                    .min(all_channels - channel)
                    .min(layout.chunk - within);
                let spans = [
                    (group as isize, 1),
                    (column as isize, layout.panel),
                    (channel as isize, count),
                    taps[0],
                    taps[1],
                    taps[2],
                ];
                let start = layout.offset(group, column / layout.width, 0, chunk);
                let offset = start
                    + column % layout.width * layout.held * layout.chunk
                    + within * layout.panel;
                // SAFETY: the scratch holds both buffers, and these steps of this panel are this
                // task's alone.
                unsafe {
                    self.stager.run(
                        self.conv.source(WEIGHTS, buffers),
                        &spans,
                        buffer[0],
                        &mut Clip::new(),
                    );
                    self.weigh(
                        slice::from_raw_parts(buffer[0], box_len),
                        &mut magnitudes[channel * layout.panel..][..count * layout.panel],
                    );
                    self.transform(
                        buffer,
                        count * layout.panel,
                        layout.base(buffers).add(offset),
                    );
                }
                (channel, step) = (channel + count, step + count);
            }
        });
        importance::of_panel(magnitudes, layout.panel, importances);
    }
}
