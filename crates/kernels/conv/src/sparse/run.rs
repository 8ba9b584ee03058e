//! Takes parts of the pixels through panels of the weights.

use std::{ops::Range, slice};

use tremula_kernel::{Buffers, Kernel, Machine, share};
use tremula_matmul::{Blocks, Finisher, Sums};

use super::{
    FEW_ROWS, Sparse,
    pixels::Pixels,
    sweep::{self, LOOKAHEAD, NonzerosFn, Sweep, SweepFn},
};
use crate::{
    cost,
    index::{Carver, Dims},
    problem::{CHANNEL, Convolution, GROUP, INPUT, OUTPUT},
};

/// Its units of work are `[run, part, group, panel]`.
pub struct Compute {
    conv: Convolution,
    sparse: Sparse,
    parts: usize,
    pub tasks: usize,
    /// Each panel's output channels and kernel.
    panels: Vec<(Range<usize>, SweepFn)>,
    nonzeros: NonzerosFn,
    lanes: usize,
    finisher: Finisher,
    in_place: Option<isize>,
    scratch: Scratch,
}

/// Offsets in a task's scratch, which starts with the zeros that padding points to.
struct Scratch {
    pointers: usize,
    running: usize,
    sums: usize,
    finisher: usize,
    bytes: usize,
}

impl Compute {
    pub fn new(
        conv: &Convolution,
        sparse: Sparse,
        parts: usize,
        cycles: f64,
        machine: &Machine,
    ) -> Self {
        let (weights, rows, lanes) = (&sparse.weights, sparse.rows(parts), machine.level.lanes());
        let axes = [sparse.pixels.along(), CHANNEL];
        let in_place = Finisher::in_place(&conv.output, axes, Sums::Finished);
        let blocks = Blocks {
            sums: Sums::Finished,
            axes,
            most: [rows, weights.panel(0).len()],
            stride: in_place.unwrap_or(weights.stride(0) as isize),
        };
        let finisher = Finisher::new(&conv.output, conv.epilogue.as_ref(), blocks, machine);
        let panel = |panel: usize| {
            let columns = weights.panel(panel);
            let kernel = sweep::kernel(machine.level, columns.len().div_ceil(lanes));
            (columns, kernel)
        };
        let mut carver = Carver::default();
        carver.take::<f32>(conv.in_channels);
        let scratch = Scratch {
            pointers: carver.take::<*const f32>(weights.taps * (rows + 1) + LOOKAHEAD),
            running: carver.take::<f32>(rows * weights.stride(0)),
            sums: carver.take::<f32>(usize::from(in_place.is_none()) * rows * weights.stride(0)),
            finisher: carver.take::<u8>(finisher.scratch_bytes()),
            bytes: carver.bytes,
        };
        let units = sparse.pixels.runs * parts * conv.groups * weights.panels;
        Self {
            conv: conv.clone(),
            parts,
            tasks: units.min(cost::tasks(cycles, machine)),
            panels: (0..weights.panels).map(panel).collect(),
            nonzeros: sweep::nonzeros_kernel(machine.level),
            lanes,
            finisher,
            in_place,
            scratch,
            sparse,
        }
    }

    /// Lists where each tap meets each of these pixels, in whole pairs.
    unsafe fn list(&self, group: usize, pixels: Range<usize>, buffers: &Buffers, scratch: *mut u8) {
        let (conv, line) = (&self.conv, pixels.len().next_multiple_of(2));
        // SAFETY: the group is within the input, and the scratch was carved for the largest table.
        let (input, table) = unsafe {
            let table = scratch.add(self.scratch.pointers).cast();
            (
                buffers.operands[INPUT]
                    .cast::<f32>()
                    .offset(group as isize * conv.input.strides[GROUP]),
                slice::from_raw_parts_mut(table, self.sparse.weights.taps * line + LOOKAHEAD),
            )
        };
        self.sparse
            .pixels
            .list(conv, pixels, [input, scratch.cast()], line, table);
    }

    /// Computes one panel for the listed pixels, the first of which is at `corner` of the output.
    /// It ends by fetching the start of the panel `following`, which counts through all the groups.
    /// The input `is_cold` until one panel has met it, and may then lie in another core's cache.
    unsafe fn multiply(
        &self,
        corner: &mut Dims,
        rows: usize,
        [panel, following]: [usize; 2],
        is_cold: bool,
        buffers: &Buffers,
        scratch: *mut u8,
    ) {
        let (weights, (columns, kernel)) = (&self.sparse.weights, &self.panels[panel]);
        let (group, stride, line) = (
            corner[GROUP],
            weights.stride(panel),
            rows.next_multiple_of(2),
        );
        corner[CHANNEL] = columns.start;
        let target = self.finisher.at(&buffers.operands[OUTPUT..], corner);
        // SAFETY: the table lists these pixels, the scratch was carved for their sums, and no other
        // task has these outputs.
        unsafe {
            let table = scratch.add(self.scratch.pointers).cast::<*const f32>();
            let pixels =
                |tap: usize| slice::from_raw_parts(table.add(tap * line), line + LOOKAHEAD);
            let running = scratch.add(self.scratch.running).cast::<f32>();
            let (mut block_start, unskippable) = (
                weights.start(buffers, group, panel),
                weights.unskippable(buffers, group, panel),
            );
            let (mut slab, mut tap) = (0, 0);
            for block in 0..weights.blocks() {
                let channels = weights.slab(slab);
                let mut sweep = Sweep {
                    pixels: pixels(tap),
                    channel: channels.start,
                    depth: channels.len(),
                    rows,
                    weights: block_start,
                    unskippable: unskippable.add(block).read(),
                    ahead: (block_start.add(weights.depth * stride), 0),
                    shares: self.sparse.shares,
                    next_input: None,
                    earlier: (block > 0).then_some(running),
                    sums: running,
                    sums_row: stride as isize,
                    last: (columns.len() - 1) % self.lanes + 1,
                    finish: None,
                };
                (slab, tap) = if tap + 1 < weights.taps {
                    (slab, tap + 1)
                } else {
                    (slab + 1, 0)
                };
                if slab == weights.slabs {
                    (slab, sweep.finish) = (0, Some(target.finish()));
                    sweep.ahead.0 = weights.start(
                        buffers,
                        following / weights.panels,
                        following % weights.panels,
                    );
                    (sweep.sums, sweep.sums_row) = match self.in_place {
                        Some(stride) => (target.output().at.cast(), stride),
                        None => (
                            scratch.add(self.scratch.sums).cast(),
                            weights.stride(0) as isize,
                        ),
                    };
                }
                let next = weights.slab(slab);
                sweep.ahead.1 = match rows <= FEW_ROWS {
                    true => pixels(tap)[..rows].iter().fold(0, |any, pixel| {
                        any | (self.nonzeros)(pixel.add(next.start), next.len())
                    }),
                    false => sweep::first_bits(next.len()),
                };
                sweep.next_input =
                    (is_cold && sweep.finish.is_none()).then(|| (pixels(tap), next.start));
                kernel(&sweep);
                block_start = block_start.add(weights.depth * stride);
                if sweep.finish.is_some() {
                    target.complete(
                        sweep.sums,
                        rows,
                        columns.len(),
                        scratch.add(self.scratch.finisher),
                    );
                }
            }
        }
    }
}

impl Kernel for Compute {
    fn tasks(&self) -> usize {
        self.tasks
    }

    fn scratch_bytes(&self) -> usize {
        self.scratch.bytes
    }

    fn listing(&self) -> Option<String> {
        self.finisher.listing()
    }

    unsafe fn run(&self, task: usize, buffers: &Buffers, scratch: *mut u8) {
        let Pixels { run, runs, .. } = self.sparse.pixels;
        let (panels, shape) = (self.panels.len(), self.conv.output_shape());
        let all_panels = self.conv.groups * panels;
        let units = share(runs * self.parts * all_panels, self.tasks, task);
        // SAFETY: the zeros come before the pointers, and the contract is passed on.
        unsafe {
            scratch.write_bytes(0, self.scratch.pointers);
            for unit in units.clone() {
                let (part, group, panel) =
                    (unit / all_panels, unit % all_panels / panels, unit % panels);
                let pairs = share(run.div_ceil(2), self.parts, part % self.parts);
                let within = 2 * pairs.start..run.min(2 * pairs.end);
                let first = part / self.parts * run + within.start;
                let is_cold = panel == 0 || unit == units.start;
                if is_cold {
                    self.list(group, first..first + within.len(), buffers, scratch);
                }
                let mut corner = self.sparse.pixels.index(first, &shape);
                corner[GROUP] = group;
                self.multiply(
                    &mut corner,
                    within.len(),
                    [panel, (unit + 1) % all_panels],
                    is_cold,
                    buffers,
                    scratch,
                );
            }
        }
    }
}
