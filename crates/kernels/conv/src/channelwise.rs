//! Depthwise and narrow-group convolutions of floats whose channels are adjacent, as they are
//! inside a network.
//!
//! So little arithmetic meets each input that copying it would cost as much. Instead each block of
//! outputs gets a table of pointers to its pixels, in which padding points to zeros.

use std::{slice, sync::Arc};

use tremula_kernel::{Buffers, Kernel, Machine, Operand, Routine, Segment, share};
use tremula_matmul::{Blocks, Finisher, Sums};
use tremula_types::ElementType;

use crate::{
    cost,
    index::{Carver, Dims, PerAxis, for_each_index, lay_out, odd_lines, place, point, unravel},
    lattice::Lattice,
    problem::{BATCH, CHANNEL, Convolution, FIELD, GROUP, INPUT, OUTPUT, WEIGHTS},
    sliding::{self, Chain, Feed, Slide, SlideFn},
    stage::{Clip, Span, Stager},
};

/// The most outputs in a block along the innermost dimension, and along the one before it.
const LONGEST_ROW: usize = 128;
const MOST_ROWS: usize = 8;
const MOST_POINTERS: usize = 1 << 16;
/// The most channels in a block, which bounds the zeros that padding points to.
const MOST_CHANNELS: usize = 4096;

/// With fewer pixels than this, the pointwise layers on either side share out their channels.
const FEW_PIXELS: usize = 128;

/// A convolution that this method applies to, with each channel as a group of its own.
pub struct Channelwise {
    /// Its `in_channels` are the members of the true group that each output channel reads.
    conv: Convolution,
    lattices: PerAxis<Lattice>,
    /// The sizes of the largest table.
    extents: Dims,
    chain: Chain,
    /// The estimated time.
    pub cycles: f64,
}

impl Channelwise {
    pub fn new(conv: &Convolution, machine: &Machine) -> Option<Self> {
        let (members, inner) = (conv.in_channels, conv.windows.last()?);
        let channels = conv.groups * members;
        let fits_lanes = members.is_power_of_two() && members <= machine.level.shuffle_span();
        let taps: usize = conv.sum_shape()[1..].iter().product();
        if !fits_lanes
            || conv.out_channels != members
            || channels < machine.level.lanes()
            || taps > cost::LONGEST_SUM / members
        {
            return None;
        }
        let mut conv = Convolution {
            groups: channels,
            out_channels: 1,
            ..conv.clone()
        };
        for (index, operand) in conv.operands_mut().enumerate() {
            let group = if index == WEIGHTS { 0 } else { GROUP };
            let [outer, member] = [group, group + 1].map(|axis| operand.strides[axis]);
            if members > 1 {
                (channels == members || outer == member.wrapping_mul(members as isize))
                    .then_some(())?;
                operand.strides[group] = member;
            }
        }
        let lattices: PerAxis<_> = conv
            .windows
            .iter()
            .map(|it| Lattice::new(it, it.kernel, false))
            .collect();
        let rank = lattices.len();
        let extent = |dim: usize| {
            lattices[dim].extent(
                most_outputs(rank, dim).min(conv.windows[dim].output),
                conv.windows[dim].kernel,
            )
        };
        let extents: Dims = (0..rank).map(extent).collect();
        let table = extents.iter().copied().fold(1, usize::saturating_mul);
        let is_direct =
            |operand: &Operand| operand.ty == ElementType::Float && operand.strides[GROUP] == 1;
        if table > MOST_POINTERS || !is_direct(&conv.input) || !is_direct(&conv.output) {
            return None;
        }

        let chain = Chain::new(&lattices[rank - 1], inner.kernel);

        let row = sliding::cycles(
            inner.output,
            channels.div_ceil(machine.level.lanes()),
            members * taps / chain.taps,
            chain,
        );
        let rows = conv.output_shape().iter().product::<usize>() / channels / inner.output;
        let cycles = (row + 100.0) * rows as f64 / machine.threads as f64;
        Some(Self {
            conv,
            lattices,
            extents,
            chain,
            cycles,
        })
    }

    /// Whether each output reads only its own channel, where no other method comes near.
    pub fn is_depthwise(&self) -> bool {
        self.conv.in_channels == 1
    }

    /// The routine that runs it on a machine's threads.
    pub fn routine(self, machine: &Machine) -> Routine {
        let plan = Arc::new(Plan::new(self, machine));
        let description = format!(
            "depthwise from the input itself, in {:?} blocks, in {} tasks",
            plan.blocks, plan.tasks
        );
        let mut routine = Routine::single(Compute(plan.clone()), description);
        let bytes = plan.weights_len * size_of::<f32>();
        if plan.conv.constant_weights {
            (routine.packed_bytes, routine.packing) =
                (bytes, format!("channelwise {:?}", plan.weights));
            routine.prepare.push(Box::new(Pack(plan)));
        } else {
            routine.workspace_bytes = bytes;
            routine.phases.insert(0, Box::new(Pack(plan)));
        }
        routine
    }
}

fn most_outputs(rank: usize, dim: usize) -> usize {
    *[LONGEST_ROW, MOST_ROWS].get(rank - 1 - dim).unwrap_or(&1)
}

struct Plan {
    conv: Convolution,
    lattices: PerAxis<Lattice>,
    /// The strides of the table.
    table: Dims,
    chain: Chain,
    /// The kernel's chains, in row-major order.
    segments: Vec<Segment>,
    lanes: usize,
    /// The strides of the staged weights: `[channel, 1, member, kernel..]`.
    weights: Dims,
    weights_len: usize,
    stager: Stager,
    finisher: Finisher,
    slide: SlideFn,
    /// How many parts each axis of the output is cut into, and the order that they are taken in.
    blocks: Dims,
    order: Dims,
    tasks: usize,
    scratch: Scratch,
}

/// Offsets in a task's scratch, which starts with the zeros.
struct Scratch {
    pointers: usize,
    finisher: usize,
    bytes: usize,
}

impl Plan {
    fn new(
        Channelwise {
            conv,
            lattices,
            extents,
            chain,
            cycles,
        }: Channelwise,
        machine: &Machine,
    ) -> Self {
        let (lanes, rank, channels) = (machine.level.lanes(), conv.windows.len(), conv.groups);
        let (along, inner) = (FIELD + rank - 1, conv.windows[rank - 1]);
        let sizes = conv.weights_shape();
        let weights_order: Dims = (3..3 + rank).chain([2, 1, 0]).collect();
        let mut padded = sizes.clone();
        padded[0] = odd_lines(channels);
        let (weights, weights_len) = lay_out(&padded, &weights_order);
        let stager = Stager::of_weights(&conv, &weights, &weights_order, machine.level);

        let (table, table_len) = lay_out(&extents, &(0..rank).collect::<Dims>());
        let (mut chains, mut segments) = (Dims::from_slice(&sizes[3..]), Vec::new());
        chains[rank - 1] /= chain.taps;
        for_each_index(&chains, |index| {
            let mut taps = Dims::from_slice(index);
            taps[rank - 1] *= chain.taps;
            let a: usize = (0..rank)
                .map(|dim| taps[dim] * lattices[dim].tap * table[dim])
                .sum();
            segments.push(Segment {
                a: a as isize,
                b: place(&taps, &weights[3..]) as isize,
            });
        });

        let (tasks, shape) = (cost::tasks(cycles, machine), conv.output_shape());
        let mut blocks = shape.clone();
        blocks[GROUP] = channels.div_ceil(MOST_CHANNELS);
        for dim in 0..rank {
            blocks[FIELD + dim] = shape[FIELD + dim].div_ceil(most_outputs(rank, dim));
        }
        // A thread is best given what it wrote in the layer before: some rows or, of a small field,
        // some channels.
        let is_small = shape.iter().product::<usize>() / channels < FEW_PIXELS
            && channels >= 4 * lanes * machine.threads;
        let mut cuts = [(FIELD, shape[FIELD] / 3), (GROUP, channels / (2 * lanes))];
        let mut order: Dims = [BATCH, CHANNEL]
            .into_iter()
            .chain(FIELD..=along)
            .chain([GROUP])
            .collect();
        if is_small {
            cuts.reverse();
            order.rotate_right(1);
        }
        for (axis, most) in cuts {
            let others = blocks.iter().product::<usize>() / blocks[axis];
            let wanted = (blocks[axis] * others)
                .next_multiple_of(tasks)
                .div_ceil(others);
            blocks[axis] = blocks[axis].max(wanted.min(most / machine.threads * machine.threads));
        }

        let most = [inner.output.min(LONGEST_ROW), channels];
        let rows = Blocks {
            sums: Sums::Finished,
            axes: [along, GROUP],
            most,
            stride: conv.output.strides[along],
        };
        let finisher = Finisher::new(&conv.output, conv.epilogue.as_ref(), rows, machine);
        let mut carver = Carver::default();
        carver.take::<f32>(channels.min(MOST_CHANNELS + 4 * lanes));
        let scratch = Scratch {
            pointers: carver.take::<*const f32>(table_len),
            finisher: carver.take::<u8>(finisher.scratch_bytes()),
            bytes: carver.bytes,
        };
        Self {
            stager,
            slide: sliding::kernel(
                machine.level,
                if conv.in_channels > 1 {
                    Feed::Mixed
                } else {
                    Feed::Pointed
                },
            ),
            tasks: tasks.min(blocks.iter().product()),
            order,
            conv,
            lattices,
            table,
            chain,
            segments,
            lanes,
            weights,
            weights_len,
            finisher,
            blocks,
            scratch,
        }
    }

    fn staged_weights(&self, buffers: &Buffers) -> *mut f32 {
        if self.conv.constant_weights {
            buffers.packed
        } else {
            buffers.workspace
        }
        .cast()
    }

    /// Fills the part of the table at `to`, from dimension `dim` in, for a box of the output.
    /// `pixels` is where that part's input starts, unless it is all padding.
    unsafe fn fill(
        &self,
        dim: usize,
        [start, count]: [&[usize]; 2],
        pixels: Option<*const f32>,
        to: *mut *const f32,
        zeros: *const f32,
    ) {
        let (window, lattice, stride) = (
            &self.conv.windows[dim],
            &self.lattices[dim],
            self.conv.input.strides[FIELD + dim],
        );
        let first = (start[FIELD + dim] * window.stride) as isize - window.padding;
        let source = |entry: usize| {
            let at = first + (entry * lattice.step) as isize;
            Some(pixels?.wrapping_offset(at.wrapping_mul(stride)))
                .filter(|_| (at as usize) < window.input)
        };
        let entries = 0..lattice.extent(count[FIELD + dim], window.kernel);
        // SAFETY: the caller vouches for a table of the largest box.
        unsafe {
            if dim + 1 == self.lattices.len() {
                let line = slice::from_raw_parts_mut(to, entries.len());
                point(
                    line,
                    pixels.map(|it| (it, stride)),
                    (first, lattice.step),
                    window.input,
                    zeros,
                );
            } else {
                entries.for_each(|entry| {
                    self.fill(
                        dim + 1,
                        [start, count],
                        source(entry),
                        to.add(entry * self.table[dim]),
                        zeros,
                    )
                });
            }
        }
    }

    /// The chains that an output at this place in the outermost of several dimensions needs: those
    /// that meet the input and not only its padding.
    fn segments(&self, output: usize) -> &[Segment] {
        let [window, _, ..] = &self.conv.windows[..] else {
            return &self.segments;
        };
        let meets = |tap: &usize| {
            (output * window.stride + tap * window.dilation).wrapping_add_signed(-window.padding)
                < window.input
        };
        let (first, last) = (
            (0..window.kernel).find(meets),
            (0..window.kernel).rfind(meets),
        );
        let each = self.segments.len() / window.kernel;
        first.zip(last).map_or(&[], |(first, last)| {
            &self.segments[first * each..(last + 1) * each]
        })
    }

    /// Computes one block, given its place among the blocks.
    unsafe fn run(&self, mut start: Dims, buffers: &Buffers, scratch: *mut u8) {
        let (conv, along) = (&self.conv, start.len() - 1);
        let mut count = conv.output_shape();
        for axis in 0..start.len() {
            let grain = if axis == GROUP {
                (2 * self.lanes).min(count[axis])
            } else {
                1
            };
            let part = share(count[axis] / grain, self.blocks[axis], start[axis]);
            let end = if start[axis] + 1 == self.blocks[axis] {
                count[axis]
            } else {
                part.end * grain
            };
            (start[axis], count[axis]) = (part.start * grain, end - part.start * grain);
        }
        let sample = start[BATCH] as isize * conv.input.strides[BATCH] + start[GROUP] as isize;
        let (outputs, channels) = (count[along], count[GROUP]);
        // SAFETY: each pointer is to a pixel of the input or to the zeros, with the block's channels
        // after it, and no other task has these outputs.
        unsafe {
            let table = scratch.add(self.scratch.pointers).cast();
            let input = buffers.operands[INPUT].cast::<f32>().offset(sample);
            self.fill(0, [&start, &count], Some(input), table, scratch.cast());
            let mut corner = start.clone();
            for_each_index(&count[FIELD..along], |index| {
                let mut entry = 0;
                for (dim, at) in index.iter().enumerate() {
                    corner[FIELD + dim] = start[FIELD + dim] + at;
                    entry += at * self.lattices[dim].output * self.table[dim];
                }
                let row = self.finisher.at(&buffers.operands[OUTPUT..], &corner);
                let output = row.output();
                let slide = Slide {
                    rows: outputs,
                    columns: channels,
                    input: table.add(entry).cast(),
                    input_row: self.lattices[along - FIELD].output,
                    weights: self.staged_weights(buffers).add(start[GROUP]),
                    chain: self.chain,
                    link: self.weights[along],
                    members: [conv.in_channels, self.weights[2]],
                    segments: self.segments(corner[FIELD]),
                    clip: sliding::Clip::default(),
                    sums: output.at.cast(),
                    sums_row: output.strides[0],
                    accumulate: false,
                    finish: row.finish(),
                };
                (self.slide)(&slide);
                if self.finisher.has_formula() {
                    row.complete(
                        slide.sums,
                        outputs,
                        channels,
                        scratch.add(self.scratch.finisher),
                    );
                }
            });
        }
    }
}

struct Compute(Arc<Plan>);

impl Kernel for Compute {
    fn tasks(&self) -> usize {
        self.0.tasks
    }

    fn scratch_bytes(&self) -> usize {
        self.0.scratch.bytes
    }

    unsafe fn run(&self, task: usize, buffers: &Buffers, scratch: *mut u8) {
        let plan = &self.0;
        // SAFETY: the zeros come before the pointers, and the contract is passed on.
        unsafe {
            scratch.write_bytes(0, plan.scratch.pointers);
            for block in share(plan.blocks.iter().product(), plan.tasks, task) {
                plan.run(unravel(block, &plan.blocks, &plan.order), buffers, scratch);
            }
        }
    }
}

struct Pack(Arc<Plan>);

impl Kernel for Pack {
    fn tasks(&self) -> usize {
        1
    }

    unsafe fn run(&self, _: usize, buffers: &Buffers, _: *mut u8) {
        let plan = &self.0;
        let sizes = [plan.conv.groups, 1]
            .into_iter()
            .chain(plan.conv.sum_shape());
        let spans: PerAxis<Span> = sizes.map(|size| (0, size)).collect();
        // SAFETY: the routine asked for room for all the weights, in rows of whole vectors.
        unsafe {
            plan.stager.run(
                plan.conv.source(WEIGHTS, buffers),
                &spans,
                plan.staged_weights(buffers),
                &mut Clip::new(),
            )
        };
    }
}
