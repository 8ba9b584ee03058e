//! The methods that sum every product: direct, planar and depthwise.
//!
//! They share one loop. For each block of the output and each chunk of the sum, it stages a box of
//! the input and a box of the weights, and hands both to a register kernel. The methods differ in
//! how those boxes are laid out, and so in the axis that vectors run along.

mod deliver;
mod layout;
mod search;
mod sliding;

use std::{iter, sync::Arc};

use deliver::Deliverer;
use layout::{Layout, Style};
pub use search::Blocking;
use sliding::{Slide, SlideFn};
use smallvec::smallvec;
use tremula_kernel::{
    Buffers, Finish, Kernel, Machine, Microkernel, Product, Routine, Rows, Segment, share,
};
use tremula_matmul::{Blocks, Finisher, Sums};

use crate::{
    index::{Carver, Dims, PerAxis, for_each_index, lay_out, place, tabulate},
    problem::{BATCH, CHANNEL, Convolution, FIELD, GROUP, INPUT, OUTPUT, WEIGHTS},
    stage::{Axis, Clip, Span, Stager},
};

/// A convolution planned in blocks.
pub struct Blocked {
    conv: Convolution,
    layout: Layout,
    input: Stager,
    weights: Stager,
    delivery: Delivery,
    microkernel: &'static Microkernel,
    slide: SlideFn,
    /// Blocks along each axis of the output, and chunks along each axis of the sum.
    blocks: Dims,
    chunks: Dims,
    /// The output's axes in the order that blocks are taken, outermost first.
    order: Dims,
    tasks: usize,
    packed: bool,
    scratch: Scratch,
}

/// How sums reach the output.
enum Delivery {
    /// The sliding kernel stores them there, and each plane is finished where it lies.
    InPlace(Finisher),
    /// They gather in scratch.
    Staged(Deliverer),
}

impl Delivery {
    fn new(conv: &Convolution, layout: &Layout, machine: &Machine) -> Self {
        let Some(stride) = layout.in_place(conv) else {
            return Self::Staged(Deliverer::new(conv, layout, machine));
        };
        let axes = layout.tile_axes();
        let blocks = Blocks {
            sums: Sums::Finished,
            axes,
            most: axes.map(|axis| layout.block[axis]),
            stride,
        };
        Self::InPlace(Finisher::new(
            &conv.output,
            conv.epilogue.as_ref(),
            blocks,
            machine,
        ))
    }

    fn scratch_bytes(&self) -> usize {
        match self {
            Self::InPlace(finisher) => finisher.scratch_bytes(),
            Self::Staged(deliverer) => deliverer.scratch_bytes(),
        }
    }
}

/// Offsets in a task's scratch.
struct Scratch {
    input: usize,
    weights: usize,
    sums: usize,
    rows: usize,
    segments: usize,
    finisher: usize,
    bytes: usize,
}

/// A box, as its first index and its sizes.
struct Region {
    start: Dims,
    count: Dims,
}

impl Region {
    /// The `index`th box of size `each` within `shape`.
    fn nth(index: &[usize], each: &[usize], shape: &[usize]) -> Self {
        let start: Dims = index.iter().zip(each).map(|(at, each)| at * each).collect();
        let count = (0..start.len())
            .map(|axis| each[axis].min(shape[axis] - start[axis]))
            .collect();
        Self { start, count }
    }
}

impl Blocking {
    /// The routine that runs this blocking on a machine's threads.
    pub fn routine(self, conv: &Convolution, machine: &Machine) -> Routine {
        let blocking = self.for_threads(conv, machine);
        let plan = Arc::new(Blocked::new(conv, &blocking, machine));
        let Layout {
            style,
            block,
            chunk,
            ..
        } = &plan.layout;
        let description = format!(
            "{} in blocks of {block:?} outputs, summed in chunks of {chunk:?}, in {} tasks",
            style.method(),
            plan.tasks
        );
        let packing = format!(
            "{style:?} {:?} {chunk:?} {}",
            &block[GROUP..FIELD],
            machine.level
        );
        let mut routine = Routine::single(Compute(plan.clone()), description);
        if plan.packed {
            routine.packed_bytes = plan.weight_boxes() * plan.layout.weights_len * size_of::<f32>();
            routine.packing = packing;
            routine.prepare.push(Box::new(Pack(plan)));
        }
        routine
    }
}

impl Blocked {
    pub fn new(conv: &Convolution, blocking: &Blocking, machine: &Machine) -> Self {
        let layout = Layout::new(
            conv,
            blocking.style,
            &blocking.block,
            &blocking.chunk,
            machine.level,
        );
        let pieces = |shape: Dims, each: &Dims| {
            shape
                .iter()
                .zip(each)
                .map(|(size, &each)| size.div_ceil(each))
                .collect::<Dims>()
        };
        let (blocks, chunks) = (
            pieces(conv.output_shape(), &layout.block),
            pieces(conv.sum_shape(), &layout.chunk),
        );

        let mut sizes: Dims = smallvec![conv.batch, conv.groups, conv.in_channels];
        sizes.extend(conv.windows.iter().map(|window| window.input));
        let input = (0..sizes.len()).map(|axis| Axis {
            size: sizes[axis],
            from: conv.input.strides[axis],
            step: axis
                .checked_sub(FIELD)
                .map_or(1, |dim| layout.lattices[dim].step),
            to: layout.input[axis],
        });
        let input = Stager::new(input.collect(), &layout.input_order, machine.level);
        let sizes = [conv.groups, conv.out_channels]
            .into_iter()
            .chain(conv.sum_shape());
        let weights = sizes.zip(&conv.weights.strides).zip(&layout.weights);
        let weights = weights.map(|((size, &from), &to)| Axis {
            size,
            from,
            step: 1,
            to,
        });
        let weights = Stager::new(weights.collect(), &layout.weights_order, machine.level);
        let delivery = Delivery::new(conv, &layout, machine);

        // Blocks that share the larger operand are neighbours, so one thread reads it once.
        let mut order: Dims = (0..blocks.len()).collect();
        order.sort_by_key(|&axis| std::cmp::Reverse(conv.output.strides[axis].unsigned_abs()));
        order.retain(|axis| *axis != CHANNEL);
        let pixels = conv.output_shape()[FIELD..].iter().product::<usize>() * conv.batch;
        let weights_are_larger =
            conv.out_channels * conv.sum_shape()[1..].iter().product::<usize>() > pixels;
        order.insert(if weights_are_larger { 0 } else { order.len() }, CHANNEL);

        let packed = conv.constant_weights && !chunks.contains(&0);
        let mut carver = Carver::default();
        let scratch = Scratch {
            input: carver.take::<f32>(layout.input_len),
            weights: carver.take::<f32>(if packed { 0 } else { layout.weights_len }),
            sums: carver.take::<f32>(layout.sums_len),
            rows: carver.take::<isize>(layout.rows(&layout.block)),
            segments: carver.take::<Segment>(layout.chunk.iter().product()),
            finisher: carver.take::<u8>(delivery.scratch_bytes()),
            bytes: carver.bytes,
        };
        let tasks = blocks
            .iter()
            .product::<usize>()
            .min(blocking.tasks(machine));
        Self {
            conv: conv.clone(),
            input,
            weights,
            delivery,
            microkernel: Microkernel::of(machine.level),
            slide: sliding::kernel(machine.level, layout.style == Style::Planar),
            layout,
            blocks,
            chunks,
            order,
            tasks,
            packed,
            scratch,
        }
    }

    pub fn scratch_bytes(&self) -> usize {
        self.scratch.bytes
    }

    /// The grid of packed boxes of weights: groups, output channels, then the chunks.
    fn weight_grid(&self) -> Dims {
        self.blocks[GROUP..FIELD]
            .iter()
            .chain(&self.chunks)
            .copied()
            .collect()
    }

    fn weight_boxes(&self) -> usize {
        self.weight_grid().iter().product()
    }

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

    unsafe fn run_block(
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
            let mut accumulate = false;
            for_each_index(&self.chunks, |index| {
                let chunk = Region::nth(index, &layout.chunk, &sum_shape);
                self.stage_input(block, &chunk, buffers, scratch, zeroed);
                if !self.packed {
                    self.stage_weights(block, &chunk, buffers, weights);
                }
                match layout.style {
                    Style::Direct | Style::LongKernel => {
                        self.multiply(block, &chunk, weights, accumulate, scratch)
                    }
                    Style::Planar | Style::Depthwise => {
                        self.slide(block, &chunk, weights, accumulate, buffers, scratch)
                    }
                }
                weights = weights.add(usize::from(self.packed) * layout.weights_len);
                accumulate = true;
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

    unsafe fn stage_input(
        &self,
        block: &Region,
        chunk: &Region,
        buffers: &Buffers,
        scratch: *mut u8,
        zeroed: &mut Clip,
    ) {
        let span = |region: &Region, axis: usize| (region.start[axis] as isize, region.count[axis]);
        let mut spans: PerAxis<Span> =
            smallvec![span(block, BATCH), span(block, GROUP), span(chunk, 0)];
        for (dim, (window, lattice)) in self
            .conv
            .windows
            .iter()
            .zip(&self.layout.lattices)
            .enumerate()
        {
            let first =
                block.start[FIELD + dim] * window.stride + chunk.start[1 + dim] * window.dilation;
            let extent = lattice.extent(block.count[FIELD + dim], chunk.count[1 + dim]);
            spans.push((first as isize - window.padding, extent));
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
    }

    unsafe fn stage_weights(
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

    /// Lists where each combination of the sum's `axes` lies in the two staged boxes. Of the
    /// chained axis, it lists the first tap of each chain.
    unsafe fn segments<'a>(
        &self,
        axes: &[usize],
        chunk: &Region,
        scratch: *mut u8,
    ) -> &'a [Segment] {
        let (layout, chain) = (&self.layout, self.layout.chain(&chunk.count));
        let along = |&axis: &usize| {
            let (taps, step) = if axis == chain.axis {
                (chain.taps, chain.step)
            } else {
                (1, 1)
            };
            let offset = move |at: usize| {
                let (a, b) = layout.sum_offsets(
                    axis,
                    if taps == 1 {
                        at
                    } else {
                        at / step * step * taps + at % step
                    },
                );
                Segment { a, b }
            };
            (chunk.count[axis] / taps, offset)
        };
        // SAFETY: the table has room for one segment for each element of a chunk.
        unsafe {
            tabulate(
                axes.iter().map(along),
                scratch.add(self.scratch.segments).cast(),
            )
        }
    }

    /// Adds a chunk to the sums of a block, on the microkernel.
    unsafe fn multiply(
        &self,
        block: &Region,
        chunk: &Region,
        weights: *const f32,
        accumulate: bool,
        scratch: *mut u8,
    ) {
        let layout = &self.layout;
        let (outer, depth, a_step) = layout.depth(&chunk.count);
        // SAFETY: the scratch was carved for the tables and the boxes, and the rows and segments
        // stay within the box that was staged for this block and chunk.
        unsafe {
            let pixels = iter::once(BATCH).chain(FIELD..block.count.len());
            let along = |axis: usize| {
                (block.count[axis], move |at: usize| {
                    (at * layout.reach[axis]) as isize
                })
            };
            let rows = tabulate(pixels.map(along), scratch.add(self.scratch.rows).cast());
            let segments = self.segments(outer, chunk, scratch);
            for group in 0..block.count[GROUP] {
                self.microkernel.run(&Product {
                    rows: rows.len(),
                    columns: block.count[CHANNEL],
                    depth,
                    segments,
                    a: scratch
                        .add(self.scratch.input)
                        .cast::<f32>()
                        .add(group * layout.input[GROUP]),
                    a_rows: Rows::Listed(rows),
                    a_step: a_step as isize,
                    b: weights.add(group * layout.weights[0]),
                    b_step: layout.panel as isize,
                    b_panel: layout.panel_stride as isize,
                    c: scratch
                        .add(self.scratch.sums)
                        .cast::<f32>()
                        .add(group * layout.sums(&block.count)[GROUP]),
                    c_stride: layout.sums_row as isize,
                    accumulate,
                    fetch_ahead: self.packed,
                    ..Product::EMPTY
                });
            }
        }
    }

    /// Adds a chunk to the sums of a block, on the sliding kernel.
    unsafe fn slide(
        &self,
        block: &Region,
        chunk: &Region,
        weights: *const f32,
        accumulate: bool,
        buffers: &Buffers,
        scratch: *mut u8,
    ) {
        let (layout, lanes) = (&self.layout, self.microkernel.lanes);
        let (sums, [row_axis, vector_axis]) = (layout.sums(&block.count), layout.tile_axes());
        let chain = layout.chain(&chunk.count);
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
            let (input, out) = (
                scratch.add(self.scratch.input).cast::<f32>(),
                scratch.add(self.scratch.sums).cast::<f32>(),
            );
            let mut slide = Slide {
                rows,
                columns,
                input,
                input_row,
                weights,
                chain: chain.taps,
                link: chain.step * layout.weights[2 + chain.axis],
                segments: self.segments(&layout.sum_order, chunk, scratch),
                sums: out,
                sums_row: sums_row as isize,
                accumulate,
                finish: Finish::default(),
            };
            for_each_index(&planes, |index| {
                slide.input = input.add(place(index, &layout.reach));
                slide.weights = weights.add(place(&index[GROUP..FIELD], &layout.weights));
                let Delivery::InPlace(finisher) = &self.delivery else {
                    slide.sums = out.add(place(index, &sums));
                    return (self.slide)(&slide);
                };
                let corner: Dims = index
                    .iter()
                    .zip(&block.start)
                    .map(|(at, start)| at + start)
                    .collect();
                let plane = finisher.at(&buffers.operands[OUTPUT..], &corner);
                let output = plane.output();
                (slide.sums, slide.sums_row) = (output.at.cast(), output.strides[0]);
                (slide.columns, slide.finish) = (block.count[vector_axis], plane.finish());
                (self.slide)(&slide);
                plane.complete(
                    slide.sums,
                    rows,
                    slide.columns,
                    scratch.add(self.scratch.finisher),
                );
            });
        }
    }
}

/// The index in a grid of its `flat`th cell, with `order` outermost first.
fn unravel(flat: usize, grid: &[usize], order: &[usize]) -> Dims {
    let (strides, _) = lay_out(grid, order);
    strides
        .iter()
        .zip(grid)
        .map(|(stride, size)| flat / stride % size)
        .collect()
}

struct Compute(Arc<Blocked>);

impl Kernel for Compute {
    fn tasks(&self) -> usize {
        self.0.tasks
    }

    fn scratch_bytes(&self) -> usize {
        self.0.scratch.bytes
    }

    unsafe fn run(&self, task: usize, buffers: &Buffers, scratch: *mut u8) {
        let (plan, shape, mut zeroed) = (&self.0, self.0.conv.output_shape(), Clip::new());
        for flat in share(plan.blocks.iter().product(), plan.tasks, task) {
            let block = Region::nth(
                &unravel(flat, &plan.blocks, &plan.order),
                &plan.layout.block,
                &shape,
            );
            // SAFETY: the contract is passed on, and no other task has this block.
            unsafe { plan.run_block(&block, buffers, scratch, &mut zeroed) };
        }
    }
}

struct Pack(Arc<Blocked>);

impl Kernel for Pack {
    fn tasks(&self) -> usize {
        self.0.weight_boxes()
    }

    unsafe fn run(&self, task: usize, buffers: &Buffers, _: *mut u8) {
        let (plan, grid) = (&self.0, self.0.weight_grid());
        let index = unravel(task, &grid, &(0..grid.len()).collect::<Dims>());
        let block = Region::nth(
            &[0, index[0], index[1]],
            &plan.layout.block,
            &plan.conv.output_shape(),
        );
        let chunk = Region::nth(&index[2..], &plan.layout.chunk, &plan.conv.sum_shape());
        // SAFETY: the packed buffer holds a box for each task.
        unsafe {
            let to = buffers
                .packed
                .cast::<f32>()
                .add(task * plan.layout.weights_len);
            plan.stage_weights(&block, &chunk, buffers, to);
        }
    }
}
