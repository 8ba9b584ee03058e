//! The methods that sum every product: direct, planar and depthwise.
//!
//! They share one loop. For each block of the output and each chunk of the sum, it stages a box of
//! the input and a box of the weights, and hands both to a register kernel. The methods differ in
//! how those boxes are laid out, and so in the axis that vectors run along.

mod chunk;
mod deliver;
mod layout;
mod run;
mod search;

use std::sync::Arc;

use deliver::Deliverer;
use layout::{Layout, Style};
pub use search::Blocking;
use smallvec::smallvec;
use tremula_kernel::{Buffers, Kernel, Machine, Microkernel, Routine, Segment, share};
use tremula_matmul::{Blocks, Finisher, Sums};

use crate::{
    cost,
    index::{Carver, Dims, unravel},
    problem::{CHANNEL, Convolution, FIELD, GROUP},
    sliding::{self, Feed, SlideFn},
    stage::{Axis, Clip, Stager},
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
    /// The register kernel stores them there, and they are finished where they lie.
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
            most: [layout.rows(&layout.block), layout.block[axes[1]]],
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
    totals: usize,
    rows: usize,
    segments: usize,
    shifts: usize,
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

    /// An index within the box, as one of the whole.
    fn at(&self, index: &[usize]) -> Dims {
        index
            .iter()
            .zip(&self.start)
            .map(|(at, start)| at + start)
            .collect()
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
            "{}{} in blocks of {block:?} outputs, summed in chunks of {chunk:?}, in {} tasks",
            style.method(),
            if *style == Style::Filters {
                " for several channels at once,"
            } else {
                ""
            },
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
        let weights =
            Stager::of_weights(conv, &layout.weights, &layout.weights_order, machine.level);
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
            input: carver.take::<f32>(if layout.borrowed { 0 } else { layout.input_len }),
            weights: carver.take::<f32>(if packed { 0 } else { layout.weights_len }),
            sums: carver.take::<f32>(layout.sums_len),
            totals: carver.take::<f64>(if layout.chunks(conv) > cost::MOST_CHUNKS {
                layout.sums_len
            } else {
                0
            }),
            rows: carver.take::<isize>(layout.rows(&layout.block)),
            segments: carver.take::<Segment>(layout.chunk.iter().product()),
            shifts: carver.take::<Segment>(layout.chunk.iter().product()),
            finisher: carver.take::<u8>(delivery.scratch_bytes()),
            bytes: carver.bytes,
        };
        let tasks = blocks
            .iter()
            .product::<usize>()
            .min(cost::tasks(blocking.cycles, machine));
        Self {
            conv: conv.clone(),
            input,
            weights,
            delivery,
            microkernel: Microkernel::of(machine.level),
            slide: sliding::kernel(
                machine.level,
                match (layout.style, layout.borrowed) {
                    (Style::Planar, true) => Feed::Clipped,
                    (Style::Planar, false) => Feed::Planar,
                    _ => Feed::Staged,
                },
            ),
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
