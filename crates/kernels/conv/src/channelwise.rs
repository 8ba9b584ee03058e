//! Depthwise and narrow-group convolutions of floats whose channels are adjacent, as they are
//! inside a network.
//!
//! So little arithmetic meets each input that copying it would cost as much. Instead each row of
//! outputs gets a table of pointers to its pixels, in which padding points to zeros.

use std::sync::Arc;

use tremula_kernel::{Buffers, Kernel, Machine, Routine, Segment, share};
use tremula_matmul::{Blocks, Finisher, Sums};
use tremula_types::ElementType;

use crate::{
    cost,
    index::{Carver, Dims, PerAxis, for_each_index, lay_out, odd_lines, unravel},
    lattice::Lattice,
    problem::{BATCH, CHANNEL, Convolution, FIELD, GROUP, INPUT, OUTPUT, WEIGHTS},
    sliding::{self, Feed, Slide, SlideFn},
    stage::{Axis, Clip, Span, Stager},
};

/// The most outputs in a piece of a row, and the most pointers in its table.
const LONGEST_ROW: usize = 256;
const MOST_POINTERS: usize = 1 << 16;
/// The most channels in a piece, which bounds the zeros that padding points to.
const MOST_CHANNELS: usize = 4096;

/// A convolution that this method applies to, with each channel as a group of its own.
pub struct Channelwise {
    /// Its `in_channels` are the members of the true group that each output channel reads.
    conv: Convolution,
    /// The table of the innermost dimension.
    lattice: Lattice,
    chain: usize,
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
        let lattice = Lattice::new(inner, inner.kernel, true);
        let table = lattice
            .extent(LONGEST_ROW, inner.kernel)
            .saturating_mul(lattice.phases * taps / inner.kernel);
        let is_direct = |operand: &tremula_kernel::Operand| {
            operand.ty == ElementType::Float && operand.strides[GROUP] == 1
        };
        if table > MOST_POINTERS || !is_direct(&conv.input) || !is_direct(&conv.output) {
            return None;
        }

        let chain = if (lattice.tap, lattice.phases) == (1, 1) {
            sliding::chain_for(inner.kernel)
        } else {
            1
        };
        let load = if members > 1 { 1.0 } else { 0.7 };
        let row = sliding::cycles(
            inner.output,
            channels.div_ceil(machine.level.lanes()),
            [members * taps / chain, chain],
            load,
        );
        let rows = conv.output_shape().iter().product::<usize>() / channels / inner.output;
        let cycles = (row + 200.0) * rows as f64 / machine.threads as f64;
        Some(Self {
            conv,
            lattice,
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
            "depthwise from the input itself, in {:?} pieces, in {} tasks",
            plan.pieces, plan.tasks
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

struct Plan {
    conv: Convolution,
    lattice: Lattice,
    chain: usize,
    lanes: usize,
    /// The strides of the staged weights: `[channel, 1, member, kernel..]`.
    weights: Dims,
    weights_len: usize,
    stager: Stager,
    finisher: Finisher,
    slide: SlideFn,
    /// How many parts each axis of the output is cut into, and the order that they are taken in.
    pieces: Dims,
    order: Dims,
    tasks: usize,
    scratch: Scratch,
}

/// Offsets in a task's scratch, which starts with the zeros.
struct Scratch {
    pointers: usize,
    segments: usize,
    finisher: usize,
    bytes: usize,
}

impl Plan {
    fn new(
        Channelwise {
            conv,
            lattice,
            chain,
            cycles,
        }: Channelwise,
        machine: &Machine,
    ) -> Self {
        let (lanes, rank, channels) = (machine.level.lanes(), conv.windows.len(), conv.groups);
        let (along, inner) = (FIELD + rank - 1, conv.windows[rank - 1]);
        let sizes: Dims = [channels, 1].into_iter().chain(conv.sum_shape()).collect();
        let weights_order: Dims = (3..3 + rank).chain([2, 1, 0]).collect();
        let mut padded = sizes.clone();
        padded[0] = odd_lines(channels);
        let (weights, weights_len) = lay_out(&padded, &weights_order);
        let axes = (0..sizes.len()).map(|axis| Axis {
            size: sizes[axis],
            from: conv.weights.strides[axis],
            step: 1,
            to: weights[axis],
        });

        let tasks = cost::tasks(cycles, machine);
        let mut pieces = conv.output_shape();
        (pieces[GROUP], pieces[along]) = (1, inner.output.div_ceil(LONGEST_ROW));
        // Few rows cannot be shared evenly, so their channels are cut too.
        let rows: usize = pieces.iter().product();
        let parts = if rows.is_multiple_of(tasks) || rows > 8 * tasks {
            1
        } else {
            tasks
        };
        pieces[GROUP] = parts
            .min(channels / (2 * lanes))
            .max(channels.div_ceil(MOST_CHANNELS));

        let (axes_of_piece, longest) = ([along, GROUP], inner.output.min(LONGEST_ROW));
        let blocks = Blocks {
            sums: Sums::Finished,
            axes: axes_of_piece,
            most: [longest, channels],
            stride: conv.output.strides[along],
        };
        let finisher = Finisher::new(&conv.output, conv.epilogue.as_ref(), blocks, machine);
        let taps: usize = sizes[3..].iter().product();
        let mut carver = Carver::default();
        carver.take::<f32>(channels.min(MOST_CHANNELS + 2 * lanes));
        let scratch = Scratch {
            pointers: carver.take::<*const f32>(
                taps / inner.kernel * lattice.phases * lattice.extent(longest, inner.kernel),
            ),
            segments: carver.take::<Segment>(taps),
            finisher: carver.take::<u8>(finisher.scratch_bytes()),
            bytes: carver.bytes,
        };
        Self {
            stager: Stager::new(axes.collect(), &weights_order, machine.level),
            slide: sliding::kernel(
                machine.level,
                if conv.in_channels > 1 {
                    Feed::Mixed
                } else {
                    Feed::Pointed
                },
            ),
            tasks: tasks.min(pieces.iter().product()),
            order: [BATCH, CHANNEL]
                .into_iter()
                .chain(FIELD..=along)
                .chain([GROUP])
                .collect(),
            conv,
            lattice,
            chain,
            lanes,
            weights,
            weights_len,
            finisher,
            pieces,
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

    /// Fills the tables for so many outputs from `corner`, and returns the chains that they hold.
    /// Rows of the kernel that meet only padding are left out.
    unsafe fn tabulate<'a>(
        &self,
        corner: &[usize],
        outputs: usize,
        input: *const f32,
        scratch: *mut u8,
    ) -> &'a [Segment] {
        let (conv, lattice, along) = (&self.conv, &self.lattice, corner.len() - 1);
        let (outer, inner) = (&conv.windows[..along - FIELD], conv.windows[along - FIELD]);
        let (strides, extent) = (&conv.input.strides, lattice.extent(outputs, inner.kernel));
        let sample = input
            .wrapping_offset(corner[BATCH] as isize * strides[BATCH])
            .wrapping_add(corner[GROUP]);
        let first = (corner[along] * inner.stride) as isize - inner.padding;
        // SAFETY: the scratch was carved for a pointer at each position and a segment at each tap.
        unsafe {
            let zeros = scratch.cast::<f32>().cast_const();
            let pointers = scratch.add(self.scratch.pointers).cast::<*const f32>();
            let segments = scratch.add(self.scratch.segments).cast::<Segment>();
            let (mut entries, mut chains) = (0, 0);
            for_each_index(
                &outer.iter().map(|it| it.kernel).collect::<Dims>(),
                |taps| {
                    let (mut row, mut weights) = (sample, 0);
                    for (dim, (window, &tap)) in outer.iter().zip(taps).enumerate() {
                        let at = (corner[FIELD + dim] * window.stride + tap * window.dilation)
                            .wrapping_add_signed(-window.padding);
                        if at >= window.input {
                            return;
                        }
                        row = row.wrapping_offset(at as isize * strides[FIELD + dim]);
                        weights += tap * self.weights[3 + dim];
                    }
                    let (mut phase, mut round) = (0, 0);
                    for tap in (0..inner.kernel).step_by(self.chain) {
                        let a = entries + phase * extent + round * lattice.tap;
                        segments.add(chains).write(Segment {
                            a: a as isize,
                            b: (weights + tap * self.weights[along]) as isize,
                        });
                        chains += 1;
                        (phase, round) = if phase + 1 < lattice.phases {
                            (phase + 1, round)
                        } else {
                            (0, round + self.chain)
                        };
                    }
                    for phase in 0..lattice.phases {
                        let mut at = first + (phase * inner.dilation) as isize;
                        let mut pixel = row.wrapping_offset(at.wrapping_mul(strides[along]));
                        let step = strides[along].wrapping_mul(inner.stride as isize);
                        for entry in entries..entries + extent {
                            pointers.add(entry).write(if (at as usize) < inner.input {
                                pixel
                            } else {
                                zeros
                            });
                            (at, pixel) = (at + inner.stride as isize, pixel.wrapping_offset(step));
                        }
                        entries += extent;
                    }
                },
            );
            std::slice::from_raw_parts(segments, chains)
        }
    }

    /// Computes one piece of a row.
    unsafe fn run(&self, mut corner: Dims, buffers: &Buffers, scratch: *mut u8) {
        let (conv, along) = (&self.conv, corner.len() - 1);
        let outputs = share(
            conv.windows[along - FIELD].output,
            self.pieces[along],
            corner[along],
        );
        let vectors = share(conv.groups / self.lanes, self.pieces[GROUP], corner[GROUP]);
        let end = if corner[GROUP] + 1 == self.pieces[GROUP] {
            conv.groups
        } else {
            vectors.end * self.lanes
        };
        (corner[GROUP], corner[along]) = (vectors.start * self.lanes, outputs.start);
        let block = self.finisher.at(&buffers.operands[OUTPUT..], &corner);
        let output = block.output();
        // SAFETY: each pointer is to a pixel of the input or to the zeros, with the piece's channels
        // after it, and no other task has these outputs.
        unsafe {
            let slide = Slide {
                rows: outputs.len(),
                columns: end - corner[GROUP],
                input: scratch.add(self.scratch.pointers).cast(),
                input_row: 1,
                weights: self.staged_weights(buffers).add(corner[GROUP]),
                chain: self.chain,
                link: self.weights[along],
                members: [conv.in_channels, self.weights[2]],
                segments: self.tabulate(
                    &corner,
                    outputs.len(),
                    buffers.operands[INPUT].cast(),
                    scratch,
                ),
                sums: output.at.cast(),
                sums_row: output.strides[0],
                accumulate: false,
                finish: block.finish(),
            };
            (self.slide)(&slide);
            block.complete(
                slide.sums,
                slide.rows,
                slide.columns,
                scratch.add(self.scratch.finisher),
            );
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
            for piece in share(plan.pieces.iter().product(), plan.tasks, task) {
                plan.run(unravel(piece, &plan.pieces, &plan.order), buffers, scratch);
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
