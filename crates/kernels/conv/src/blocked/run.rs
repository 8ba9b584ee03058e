//! Computes one block: stages its boxes chunk by chunk, and gathers their sums.

use std::{iter, slice};

use smallvec::smallvec;
use tremula_kernel::Buffers;

use super::{Blocked, Delivery, Region, layout::Style};
use crate::{
    cost::MOST_CHUNKS,
    index::{Dims, PerAxis, for_each_index},
    problem::{BATCH, CHANNEL, FIELD, GROUP, INPUT, OUTPUT, WEIGHTS},
    stage::{Clip, Span},
};

impl Blocked {
    /// Computes any box of the output. The weights must not be packed ahead.
    ///
    /// # Safety
    /// As for [`Kernel::run`].
    pub unsafe fn run_box(
        &self,
        start: &[usize],
        count: &[usize],
        buffers: &Buffers,
        scratch: *mut u8,
    ) {
        let block = &self.layout.block;
        let blocks: Dims = count
            .iter()
            .zip(block)
            .map(|(count, &each)| count.div_ceil(each))
            .collect();
        for_each_index(&blocks, |index| {
            let mut region = Region::nth(index, block, count);
            region
                .start
                .iter_mut()
                .zip(start)
                .for_each(|(at, start)| *at += start);
            // SAFETY: the region lies within the box.
            unsafe { self.run_block(&region, buffers, scratch, &mut Clip::new()) };
        });
    }

    pub(super) unsafe fn run_block(
        &self,
        block: &Region,
        buffers: &Buffers,
        scratch: *mut u8,
        zeroed: &mut Clip,
    ) {
        let (layout, sum_shape) = (&self.layout, self.conv.sum_shape());
        // SAFETY: the caller vouches for the buffers, and the scratch was carved for these boxes.
        unsafe {
            let sums = scratch.add(self.scratch.sums).cast::<f32>();
            if self.chunks.contains(&0) {
                sums.write_bytes(0, layout.sums_len);
            }
            let mut weights = scratch.add(self.scratch.weights).cast::<f32>();
            if self.packed {
                let [group, channel] =
                    [GROUP, CHANNEL].map(|axis| block.start[axis] / layout.block[axis]);
                let boxes = (group * self.blocks[CHANNEL] + channel)
                    * self.chunks.iter().product::<usize>();
                weights = buffers.packed.cast::<f32>().add(boxes * layout.weights_len);
            }
            let (all_chunks, mut done) = (self.chunks.iter().product::<usize>(), 0);
            for_each_index(&self.chunks, |index| {
                let (chunk, accumulate) = (
                    Region::nth(index, &layout.chunk, &sum_shape),
                    done % MOST_CHUNKS > 0,
                );
                done += 1;
                let input = self.stage_input(block, &chunk, buffers, scratch, zeroed);
                if !self.packed {
                    self.stage_weights(block, &chunk, buffers, weights);
                }
                let (boxes, turn) = ([input, weights], [accumulate, done == all_chunks]);
                match layout.style {
                    Style::Direct | Style::LongKernel => {
                        self.multiply(block, &chunk, boxes, turn, buffers, scratch)
                    }
                    Style::Filters => self.filter(block, &chunk, boxes, turn, buffers, scratch),
                    Style::Planar | Style::Depthwise => {
                        self.slide(block, &chunk, boxes, accumulate, buffers, scratch)
                    }
                }
                weights = weights.add(usize::from(self.packed) * layout.weights_len);
                if all_chunks > MOST_CHUNKS && (done % MOST_CHUNKS == 0 || done == all_chunks) {
                    self.carry(done <= MOST_CHUNKS, scratch);
                }
            });
            if let Delivery::Staged(deliverer) = &self.delivery {
                let finisher = scratch.add(self.scratch.finisher);
                deliverer.run(
                    sums,
                    &block.start,
                    &block.count,
                    &buffers.operands[OUTPUT..],
                    finisher,
                );
            }
        }
    }

    /// Adds the sums of a run of chunks to the totals, which the sums then equal.
    unsafe fn carry(&self, is_first: bool, scratch: *mut u8) {
        let len = self.layout.sums_len;
        // SAFETY: the scratch was carved for both, and any bits are floats.
        let (sums, totals) = unsafe {
            (
                slice::from_raw_parts_mut(scratch.add(self.scratch.sums).cast::<f32>(), len),
                slice::from_raw_parts_mut(scratch.add(self.scratch.totals).cast::<f64>(), len),
            )
        };
        for (sum, total) in iter::zip(sums, totals) {
            *total = f64::from(*sum) + if is_first { 0.0 } else { *total };
            *sum = *total as f32;
        }
    }

    /// Returns the first float of the box.
    unsafe fn stage_input(
        &self,
        block: &Region,
        chunk: &Region,
        buffers: &Buffers,
        scratch: *mut u8,
        zeroed: &mut Clip,
    ) -> *const f32 {
        let span = |region: &Region, axis: usize| (region.start[axis] as isize, region.count[axis]);
        let mut spans: PerAxis<Span> =
            smallvec![span(block, BATCH), span(block, GROUP), span(chunk, 0)];
        for (dim, lattice) in self.layout.lattices.iter().enumerate() {
            let extent = lattice.extent(block.count[FIELD + dim], chunk.count[1 + dim]);
            spans.push((self.first_input(block, chunk, dim), extent));
        }
        if self.layout.borrowed {
            let offsets = iter::zip(&spans, &self.conv.input.strides)
                .map(|((first, _), stride)| first * stride);
            return buffers.operands[INPUT]
                .cast::<f32>()
                .wrapping_offset(offsets.sum());
        }
        for phase in 0..self.layout.phases() {
            // SAFETY: the caller vouches for the buffers, and the scratch holds each phase's box.
            unsafe {
                let to = scratch
                    .add(self.scratch.input)
                    .cast::<f32>()
                    .add(phase * self.layout.phase_stride);
                self.input
                    .run(self.conv.source(INPUT, buffers), &spans, to, zeroed);
            }
            if let (Some(window), 2..) = (self.conv.windows.last(), self.layout.phases()) {
                spans[FIELD + self.conv.windows.len() - 1].0 += window.dilation as isize;
                zeroed.clear();
            }
        }
        scratch.wrapping_add(self.scratch.input).cast()
    }

    pub(super) unsafe fn stage_weights(
        &self,
        block: &Region,
        chunk: &Region,
        buffers: &Buffers,
        to: *mut f32,
    ) {
        let starts = block.start[GROUP..FIELD].iter().chain(&chunk.start);
        let counts = block.count[GROUP..FIELD].iter().chain(&chunk.count);
        let mut spans: PerAxis<Span> = starts
            .zip(counts)
            .map(|(&start, &count)| (start as isize, count))
            .collect();
        let (width, (first, channels)) = (self.layout.panel, spans[1]);
        for (panel, channel) in (0..channels).step_by(width).enumerate() {
            spans[1] = (first + channel as isize, width.min(channels - channel));
            // SAFETY: the caller vouches for the buffers, and `to` holds each panel.
            unsafe {
                let to = to.add(panel * self.layout.panel_stride);
                self.weights.run(
                    self.conv.source(WEIGHTS, buffers),
                    &spans,
                    to,
                    &mut Clip::new(),
                );
            }
        }
    }

    /// Where a chunk's first tap meets a block's first output.
    pub(super) fn first_input(&self, block: &Region, chunk: &Region, dim: usize) -> isize {
        let window = &self.conv.windows[dim];
        (block.start[FIELD + dim] * window.stride + chunk.start[1 + dim] * window.dilation) as isize
            - window.padding
    }
}
