//! Packs weights in blocks that fit the first-level cache.

use std::{ops::Range, slice};

use tremula_kernel::{Buffers, Kernel, Level, share};

use super::sweep::MOST_DEPTH;
use crate::{
    index::{Dims, PerAxis, lay_out},
    problem::{Convolution, WEIGHTS},
    stage::{Clip, Span, Stager},
};

/// `[group, panel, slab, tap, input channel, output channel]`, in blocks of one tap. A panel's blocks
/// are padded to one size. Then comes a mask for each block, of the rows that are not finite.
#[derive(Clone, Copy, Debug)]
pub struct WeightLayout {
    groups: usize,
    /// Input and output channels of a group.
    channels: [usize; 2],
    lanes: usize,
    pub panels: usize,
    /// Runs of input channels.
    pub slabs: usize,
    pub taps: usize,
    /// Rows in a whole block.
    pub depth: usize,
}

impl WeightLayout {
    pub fn new(conv: &Convolution, panels: usize, level: Level) -> Self {
        let (lanes, slabs) = (level.lanes(), conv.in_channels.div_ceil(MOST_DEPTH));
        Self {
            groups: conv.groups,
            channels: [conv.in_channels, conv.out_channels],
            lanes,
            panels,
            slabs,
            taps: conv.sum_shape()[1..].iter().product(),
            depth: conv
                .in_channels
                .div_ceil(slabs)
                .next_multiple_of(lanes)
                .min(conv.in_channels),
        }
    }

    /// The input channels of a slab.
    pub fn slab(&self, slab: usize) -> Range<usize> {
        slab * self.depth..self.channels[0].min((slab + 1) * self.depth)
    }

    /// The output channels of a panel.
    pub fn panel(&self, panel: usize) -> Range<usize> {
        let vectors = share(self.channels[1].div_ceil(self.lanes), self.panels, panel);
        vectors.start * self.lanes..self.channels[1].min(vectors.end * self.lanes)
    }

    /// Floats in a row of a panel. The first is the widest.
    pub fn stride(&self, panel: usize) -> usize {
        self.panel(panel).len().next_multiple_of(self.lanes)
    }

    /// Blocks in a panel.
    pub fn blocks(&self) -> usize {
        self.slabs * self.taps
    }

    fn offset(&self, group: usize, column: usize) -> usize {
        (group * self.channels[1].next_multiple_of(self.lanes) + column)
            * self.blocks()
            * self.depth
    }

    /// A panel's first block.
    pub fn start(&self, buffers: &Buffers, group: usize, panel: usize) -> *mut f32 {
        buffers
            .packed
            .cast::<f32>()
            .wrapping_add(self.offset(group, self.panel(panel).start))
    }

    /// For each block of a panel, the rows with an infinity or a NaN, which a zero does not cancel.
    pub fn unskippable(&self, buffers: &Buffers, group: usize, panel: usize) -> *mut u64 {
        let masks = self.start(buffers, self.groups, 0).cast::<u64>();
        masks.wrapping_add((group * self.panels + panel) * self.blocks())
    }

    pub fn bytes(&self) -> usize {
        self.offset(self.groups, 0) * size_of::<f32>()
            + self.groups * self.panels * self.blocks() * size_of::<u64>()
    }
}

/// Packs one slab of one panel in each task.
pub struct PackWeights {
    pub conv: Convolution,
    pub layout: WeightLayout,
    pub level: Level,
}

impl PackWeights {
    /// Stages a slab whose rows have `stride` floats.
    fn stager(&self, stride: usize) -> Stager {
        let mut slab = self.conv.weights_shape();
        let order: Dims = [0].into_iter().chain(3..slab.len()).chain([2, 1]).collect();
        slab[..3].copy_from_slice(&[1, stride, self.layout.depth]);
        let (to, _) = lay_out(&slab, &order);
        Stager::of_weights(&self.conv, &to, &order, self.level)
    }
}

impl Kernel for PackWeights {
    fn tasks(&self) -> usize {
        self.layout.groups * self.layout.panels * self.layout.slabs
    }

    unsafe fn run(&self, task: usize, buffers: &Buffers, _: *mut u8) {
        let layout = &self.layout;
        let (panel, slab) = (task / layout.slabs, task % layout.slabs);
        let (group, panel) = (panel / layout.panels, panel % layout.panels);
        let (columns, rows, stride) =
            (layout.panel(panel), layout.slab(slab), layout.stride(panel));
        let kernel = self.conv.windows.iter().map(|window| 0..window.kernel);
        let ranges = [group..group + 1, columns.clone(), rows.clone()]
            .into_iter()
            .chain(kernel);
        let spans: PerAxis<Span> = ranges.map(|it| (it.start as isize, it.len())).collect();
        let blocks = slab * layout.taps..(slab + 1) * layout.taps;
        // SAFETY: these blocks and their masks are this task's alone.
        unsafe {
            let (source, start) = (
                self.conv.source(WEIGHTS, buffers),
                layout.start(buffers, group, panel),
            );
            let row_of =
                |block: usize, row: usize| start.add((block * layout.depth + row) * stride);
            self.stager(stride)
                .run(source, &spans, row_of(blocks.start, 0), &mut Clip::new());
            for block in blocks {
                let is_unskippable = |row: usize| {
                    let weights = slice::from_raw_parts(row_of(block, row), columns.len());
                    weights
                        .iter()
                        .fold(false, |any, weight| any | !weight.is_finite())
                };
                let bits = (0..rows.len()).map(|row| u64::from(is_unskippable(row)) << row);
                layout
                    .unskippable(buffers, group, panel)
                    .add(block)
                    .write(bits.sum());
            }
        }
    }
}
