//! Hands one chunk of a block's sums to the register kernel of its style.

use std::{iter, mem};

use tremula_kernel::{Buffers, Finish, Product, Rows, Segment, share};
use tremula_matmul::Block;

use super::{Blocked, Delivery, Region};
use crate::{
    index::{Dims, for_each_index, place, tabulate, unravel},
    problem::{BATCH, CHANNEL, FIELD, GROUP, OUTPUT},
    sliding::{self, Slide},
};

impl Blocked {
    /// Lists the summed `offsets` of each combination of the sum's `axes`. Of the chained axis, it
    /// lists the first tap of each chain.
    unsafe fn list<'a>(
        &self,
        axes: &[usize],
        chunk: &Region,
        offsets: impl Fn(usize, usize) -> (isize, isize) + Copy,
        table: *mut u8,
    ) -> &'a [Segment] {
        let (chained, chain) = self.layout.chain(&chunk.count);
        let along = |&axis: &usize| {
            let taps = if axis == chained { chain.taps } else { 1 };
            let offset = move |at: usize| {
                let (a, b) = offsets(axis, at * taps);
                Segment { a, b }
            };
            (chunk.count[axis] / taps, offset)
        };
        // SAFETY: the caller gives room for one segment for each element of a chunk.
        unsafe { tabulate(axes.iter().map(along), table.cast()) }
    }

    /// Where each combination of the sum's `axes` lies in the input's box and in the weights'.
    unsafe fn segments<'a>(
        &self,
        axes: &[usize],
        chunk: &Region,
        scratch: *mut u8,
    ) -> &'a [Segment] {
        let offsets = |axis, at| self.layout.sum_offsets(axis, at);
        // SAFETY: the scratch was carved for the table.
        unsafe { self.list(axes, chunk, offsets, scratch.add(self.scratch.segments)) }
    }

    /// Where a block's planes lie over the input, if the sliding kernel reads that itself.
    unsafe fn clip<'a>(
        &self,
        block: &Region,
        chunk: &Region,
        scratch: *mut u8,
    ) -> sliding::Clip<'a> {
        let (true, &[rows, columns]) = (self.layout.borrowed, &self.conv.windows[..]) else {
            return sliding::Clip::default();
        };
        let shift = |axis: usize, tap: usize| match axis {
            1 => ((tap * rows.dilation) as isize, 0),
            2 => (0, (tap * columns.dilation) as isize),
            _ => (0, 0),
        };
        sliding::Clip {
            size: [rows.input, columns.input],
            corner: [0, 1].map(|dim| self.first_input(block, chunk, dim)),

            // SAFETY: the scratch was carved for the table.
            shifts: unsafe {
                self.list(
                    &self.layout.sum_order,
                    chunk,
                    shift,
                    scratch.add(self.scratch.shifts),
                )
            },
        }
    }

    /// Adds a chunk to the sums of a block, on the microkernel.
    pub(super) unsafe fn multiply(
        &self,
        block: &Region,
        chunk: &Region,
        [input, weights]: [*const f32; 2],
        [accumulate, is_last]: [bool; 2],
        buffers: &Buffers,
        scratch: *mut u8,
    ) {
        let layout = &self.layout;
        let (outer, depth, a_step) = layout.depth(&chunk.count);
        // SAFETY: the scratch was carved for the tables and the boxes, and the rows and segments
        // stay within the box that was staged for this block and chunk.
        unsafe {
            let pixels: Dims = iter::once(BATCH).chain(FIELD..block.count.len()).collect();
            let along = |axis: usize| {
                (block.count[axis], move |at: usize| {
                    (at * layout.reach[axis]) as isize
                })
            };
            let rows = tabulate(
                pixels.iter().copied().map(along),
                scratch.add(self.scratch.rows).cast(),
            );
            let segments = self.segments(outer, chunk, scratch);
            for group in 0..block.count[GROUP] {
                let mut product = Product {
                    rows: rows.len(),
                    columns: block.count[CHANNEL],
                    depth,
                    segments,
                    a: input.add(group * layout.input[GROUP]),
                    a_rows: Rows::Listed(rows),
                    a_step: a_step as isize,
                    b: weights.add(group * layout.weights[0]),
                    b_step: layout.panel as isize,
                    b_panel: layout.panel_stride as isize,
                    c: scratch
                        .add(self.scratch.sums)
                        .cast::<f32>()
                        .add(group * rows.len() * layout.sums_row),
                    c_stride: layout.sums_row as isize,
                    accumulate,
                    fetch_ahead: self.packed,
                    ..Product::EMPTY
                };
                let Delivery::InPlace(finisher) = &self.delivery else {
                    self.microkernel.run(&product);
                    continue;
                };
                product.rows = layout.even_rows(&self.conv, &block.count);
                for (run, rows) in rows.chunks(product.rows).enumerate() {
                    let mut corner = unravel(run * product.rows, &block.count, &pixels);
                    corner[GROUP] = group;
                    iter::zip(&mut corner, &block.start).for_each(|(at, start)| *at += start);
                    product.a_rows = Rows::Listed(rows);
                    self.multiply_in_place(
                        product,
                        finisher.at(&buffers.operands[OUTPUT..], &corner),
                        is_last,
                        scratch,
                    );
                }
            }
        }
    }

    /// Runs a product whose sums are a matrix of the output, and finishes them if it is their last.
    unsafe fn multiply_in_place(
        &self,
        mut product: Product,
        matrix: Block,
        is_last: bool,
        scratch: *mut u8,
    ) {
        let output = matrix.output();
        (product.c, product.c_stride) = (output.at.cast(), output.strides[0]);
        if is_last {
            product.finish = matrix.finish();
        }
        // SAFETY: the caller vouches for the product and the matrix.
        unsafe {
            self.microkernel.run(&product);
            if is_last {
                matrix.complete(
                    product.c,
                    product.rows,
                    product.columns,
                    scratch.add(self.scratch.finisher),
                );
            }
        }
    }

    /// Adds a chunk to the sums of a block, as the weights times each row of the input.
    pub(super) unsafe fn filter(
        &self,
        block: &Region,
        chunk: &Region,
        [input, weights]: [*const f32; 2],
        [accumulate, is_last]: [bool; 2],
        buffers: &Buffers,
        scratch: *mut u8,
    ) {
        let (layout, mut lines) = (&self.layout, block.count.clone());
        let ((outer, depth, b_step), sums) =
            (layout.depth(&chunk.count), layout.sums(&block.count));
        let [rows, columns] = layout
            .tile_axes()
            .map(|axis| mem::replace(&mut lines[axis], 1));
        // A last panel of one vector would wait on the latency of its sums, so then they are evened out.
        let (lanes, panel_width) = (self.microkernel.lanes, self.microkernel.panel);
        let vectors = columns.div_ceil(lanes);
        let panels = if panel_width > 2 * lanes && vectors * lanes % panel_width == lanes {
            columns.div_ceil(panel_width)
        } else {
            1
        };
        let swapped = |axis, at| {
            let (input, weights) = layout.sum_offsets(axis, at);
            (weights, input)
        };
        // SAFETY: as in `multiply`.
        unsafe {
            let segments = self.list(outer, chunk, swapped, scratch.add(self.scratch.segments));
            for_each_index(&lines, |index| {
                let corner = block.at(index);
                for panel in 0..panels {
                    let vectors = share(vectors, panels, panel);
                    let first = vectors.start * lanes;
                    let product = Product {
                        rows,
                        columns: columns.min(vectors.end * lanes) - first,
                        depth,
                        segments,
                        a: weights.add(index[GROUP] * layout.weights[0]),
                        a_rows: Rows::Strided(1),
                        a_step: layout.panel as isize,
                        b: input.add(place(index, &layout.reach) + first),
                        b_step: b_step as isize,
                        b_panel: panel_width as isize,
                        c: scratch
                            .add(self.scratch.sums)
                            .cast::<f32>()
                            .add(place(index, &sums) + first),
                        c_stride: sums[CHANNEL] as isize,
                        accumulate,
                        fetch_result: true,
                        ..Product::EMPTY
                    };
                    match &self.delivery {
                        Delivery::InPlace(finisher) => {
                            let matrix = finisher
                                .at(&buffers.operands[OUTPUT..], &corner)
                                .moved(0, first);
                            self.multiply_in_place(product, matrix, is_last, scratch);
                        }
                        Delivery::Staged(_) => self.microkernel.run(&product),
                    }
                }
            });
        }
    }

    /// Adds a chunk to the sums of a block, on the sliding kernel.
    pub(super) unsafe fn slide(
        &self,
        block: &Region,
        chunk: &Region,
        [input, weights]: [*const f32; 2],
        accumulate: bool,
        buffers: &Buffers,
        scratch: *mut u8,
    ) {
        let (layout, lanes) = (&self.layout, self.microkernel.lanes);
        let (sums, [row_axis, vector_axis]) = (layout.sums(&block.count), layout.tile_axes());
        let (chained, chain) = layout.chain(&chunk.count);
        let mut planes = block.count.clone();
        let vectors = planes[vector_axis].div_ceil(lanes);
        // With no other axis to give the tile its rows, consecutive vectors do.
        let (rows, columns, input_row, sums_row) = match row_axis == vector_axis {
            true => (vectors, lanes, lanes, lanes),
            false => (
                planes[row_axis],
                vectors * lanes,
                layout.reach[row_axis],
                sums[row_axis],
            ),
        };
        (planes[row_axis], planes[vector_axis]) = (1, 1);
        // SAFETY: as in `multiply`.
        unsafe {
            let out = scratch.add(self.scratch.sums).cast::<f32>();
            let results = &buffers.operands[OUTPUT..];
            let mut slide = Slide {
                rows,
                columns,
                input,
                input_row,
                weights,
                chain,
                link: layout.weights[2 + chained],

                members: [1, 0],
                segments: self.segments(&layout.sum_order, chunk, scratch),
                clip: self.clip(block, chunk, scratch),
                sums: out,
                sums_row: sums_row as isize,
                accumulate,
                finish: Finish::default(),
            };
            // Small planes take little longer to sum than to find, so groups go by even steps.
            let groups = mem::replace(&mut planes[GROUP], 1);
            for_each_index(&planes, |index| {
                slide.input = input.wrapping_add(place(index, &layout.reach));
                slide.weights = weights.add(place(&index[GROUP..FIELD], &layout.weights));
                let (mut corner, mut sums_step) = (block.at(index), sums[GROUP] as isize);
                let finisher = match &self.delivery {
                    Delivery::InPlace(finisher) => {
                        let output = finisher.at(results, &corner).output();
                        (slide.sums, slide.sums_row) = (output.at.cast(), output.strides[0]);
                        (slide.columns, sums_step) =
                            (block.count[vector_axis], self.conv.output.strides[GROUP]);
                        self.conv.epilogue.as_ref().and(Some(finisher))
                    }
                    Delivery::Staged(_) => {
                        slide.sums = out.add(place(index, &sums));
                        None
                    }
                };
                for _ in 0..groups {
                    match finisher.map(|it| it.at(results, &corner)) {
                        Some(plane) => {
                            slide.finish = plane.finish();
                            (self.slide)(&slide);
                            plane.complete(
                                slide.sums,
                                rows,
                                slide.columns,
                                scratch.add(self.scratch.finisher),
                            );
                            corner[GROUP] += 1;
                        }
                        None => (self.slide)(&slide),
                    }
                    slide.input = slide.input.wrapping_add(layout.reach[GROUP]);
                    slide.weights = slide.weights.wrapping_add(layout.weights[0]);
                    slide.sums = slide.sums.wrapping_offset(sums_step);
                }
            });
        }
    }
}
