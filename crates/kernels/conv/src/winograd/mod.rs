//! Winograd's minimal filtering, for any kernel, stride and dilation in up to three dimensions.
//!
//! A block of tiles is transformed, multiplied by the transformed weights point by point, and
//! transformed back while it is still in the cache. A tile spreads each input's rounding error
//! over all its outputs, so tiles that hold an outlier are computed again, directly.

mod input;
mod outliers;
mod output;
mod points;
mod scheme;
mod strip;
mod tiling;
mod transform;
mod weights;

use std::{iter, ops::Range};

use input::InputStage;
use output::OutputStage;
use scheme::Schedule;
pub use scheme::Scheme;
use tremula_kernel::{Buffers, Kernel, Machine, Microkernel, Product, Routine, Rows, share};
use tremula_types::Window;
use weights::{PackWeights, WeightLayout};

use crate::{
    blocked::{Blocked, Blocking},
    index::Carver,
    problem::{Convolution, FIELD},
};

/// Consecutive groups of tiles along the innermost dimension.
struct Run {
    sample: usize,
    /// The first output along each dimension.
    origin: [usize; 3],
    groups: usize,
    /// Groups between the start of the range that the run belongs to and its own.
    offset: usize,
}

/// A matrix for each point, with a row for each tile. Strides count floats.
#[derive(Clone, Copy)]
struct PointMatrices {
    row: usize,
    point: usize,
}

impl PointMatrices {
    /// Strides are odd numbers of cache lines, so that a tile's points and a product's rows fall
    /// in different sets of the cache.
    fn new(tiles: usize, row: usize) -> Self {
        let odd_lines = |floats: usize| (floats.div_ceil(16) | 1) * 16;
        let row = if row.is_multiple_of(256) {
            odd_lines(row)
        } else {
            row
        };
        Self {
            row,
            point: odd_lines(tiles * row + 16),
        }
    }
}

/// A planned convolution, whose field has exactly three dimensions.
struct Winograd {
    conv: Convolution,
    scheme: Scheme,
    schedule: Schedule,
    input: InputStage,
    output: OutputStage,
    /// Computes the tiles that hold an outlier.
    direct: Blocked,
    microkernel: &'static Microkernel,
    weights: WeightLayout,
    transformed: PointMatrices,
    sums: PointMatrices,
    /// Offsets in the scratch, which starts with a block's transformed input, and its whole size.
    scratch_marks: usize,
    scratch_sums: usize,
    scratch_rest: usize,
    scratch_bytes: usize,
}

impl Scheme {
    /// The routine that runs this scheme on a machine's threads.
    pub fn routine(self, conv: &Convolution, machine: &Machine) -> Routine {
        let rank = conv.windows.len();
        let plan = Winograd::new(conv, self, machine);
        let Winograd {
            scheme,
            schedule,
            weights,
            ..
        } = &plan;
        let tiles = scheme.tilings[3 - rank..]
            .iter()
            .map(|it| format!("F({},{})", it.outputs, it.taps));
        let tiles = tiles.collect::<Vec<_>>().join(" x ");
        let mut routine = Routine {
            description: format!(
                "winograd {tiles}, sums of {} in chunks of {}, in blocks of {} tiles and {} channels, in {} tasks",
                scheme.depth,
                scheme.chunk,
                scheme.block_tiles(conv, schedule.blocks),
                schedule.width,
                plan.tasks(),
            ),
            ..Routine::default()
        };
        let pack = Box::new(PackWeights::new(
            &plan.conv,
            scheme,
            *weights,
            machine.level,
        ));
        if conv.constant_weights {
            let steps = scheme.tilings.map(|it| it.tap_step);
            (routine.packed_bytes, routine.packing) =
                (weights.bytes(), format!("{tiles} {steps:?} {weights:?}"));
            routine.prepare.push(pack);
        } else {
            routine.workspace_bytes = weights.bytes();
            routine.phases.push(pack);
        }
        routine.phases.push(Box::new(plan));
        routine
    }
}

impl Winograd {
    fn new(conv: &Convolution, scheme: Scheme, machine: &Machine) -> Self {
        let nominal = Machine {
            threads: crate::cost::NOMINAL_THREADS,
            ..*machine
        };
        let schedule = scheme
            .schedule(conv, machine)
            .or_else(|| scheme.schedule(conv, &nominal));
        let (_, schedule) = schedule.expect("a scheme is chosen only if it has a schedule");
        let mut conv = conv.clone();
        for _ in conv.windows.len()..3 {
            conv.windows.insert(0, Window::pointwise(1));
            conv.operands_mut()
                .for_each(|operand| operand.strides.insert(FIELD, 0));
        }
        let (tiles, lanes) = (
            scheme.block_tiles(&conv, schedule.blocks),
            machine.level.lanes(),
        );
        let groups = tiles / scheme.tilings[2].spread;
        let input = InputStage::new(&conv, &scheme, groups, machine);
        let output = OutputStage::new(&conv, &scheme, groups, schedule.width, machine);
        let direct = Self::direct(&conv, &scheme, machine);
        let weights = WeightLayout::new(&conv, &scheme, schedule.width, machine.level);
        let spill = if conv.in_channels.is_multiple_of(lanes) {
            0
        } else {
            lanes - 1
        };
        let transformed =
            PointMatrices::new(tiles, (scheme.depth + spill).next_multiple_of(lanes / 2));
        let sums = PointMatrices::new(tiles, schedule.width);

        let mut scratch = Carver::default();
        scratch.take::<f32>(scheme.points() * transformed.point);
        let scratch_marks = scratch.take::<bool>(groups);
        let scratch_sums = scratch.take::<f32>(scheme.points() * sums.point);
        let rest = input
            .scratch_bytes()
            .max(output.scratch_bytes())
            .max(direct.scratch_bytes());
        let scratch_rest = scratch.take::<u8>(rest);
        Self {
            input,
            output,
            direct,
            microkernel: Microkernel::of(machine.level),
            transformed,
            sums,
            scratch_marks,
            scratch_sums,
            scratch_rest,
            scratch_bytes: scratch.bytes,
            weights,
            conv,
            scheme,
            schedule,
        }
    }

    /// A direct plan that suits one row of tiles. It stages its weights as it goes, since a second
    /// packed copy would be dear and seldom read.
    fn direct(conv: &Convolution, scheme: &Scheme, machine: &Machine) -> Blocked {
        let conv = Convolution {
            constant_weights: false,
            method: Some(crate::Method::Direct),
            ..conv.clone()
        };
        let mut row = Convolution {
            batch: 1,
            groups: 1,
            ..conv.clone()
        };
        for (window, tiling) in row.windows.iter_mut().zip(&scheme.tilings[..2]) {
            window.output = tiling.outputs;
        }
        Blocked::new(
            &conv,
            &Blocking::best(
                &row,
                &Machine {
                    threads: 1,
                    ..*machine
                },
            ),
            machine,
        )
    }

    /// Cuts a range of groups into runs of at most `longest`.
    fn runs(&self, groups: Range<usize>, longest: usize) -> impl Iterator<Item = Run> {
        let [outer, middle, inner] = &self.scheme.tilings;
        let mut next = groups.start;
        iter::from_fn(move || {
            let (row, group) = (next / inner.groups(), next % inner.groups());
            let left = (inner.groups() - group).min(groups.end - next);
            let count = left.checked_div(left.div_ceil(longest))?;
            let [outer_tiles, middle_tiles] = [outer, middle].map(|it| it.groups() * it.spread);
            let (plane, offset) = (row / middle_tiles, next - groups.start);
            next += count;
            Some(Run {
                sample: plane / outer_tiles,
                origin: [
                    outer.origin(plane % outer_tiles),
                    middle.origin(row % middle_tiles),
                    group * inner.group_outputs(),
                ],
                groups: count,
                offset,
            })
        })
    }

    /// Transforms a block's input into the scratch.
    unsafe fn transform_input(
        &self,
        group: usize,
        tiles: Range<usize>,
        buffers: &Buffers,
        scratch: *mut u8,
    ) {
        for run in self.runs(tiles, self.input.strip.longest_run) {
            // SAFETY: the run's rows and marks lie within the block, for which the scratch was carved.
            unsafe {
                let rows = scratch
                    .cast::<f32>()
                    .add(run.offset * self.scheme.tilings[2].spread * self.transformed.row);
                let marks = scratch.add(self.scratch_marks + run.offset).cast();
                self.input.run(
                    self,
                    group,
                    &run,
                    (rows, marks),
                    buffers,
                    scratch.add(self.scratch_rest),
                );
            }
        }
    }

    /// Computes one block of output channels from a block's transformed input.
    unsafe fn compute(
        &self,
        group: usize,
        tiles: Range<usize>,
        column_block: usize,
        buffers: &Buffers,
        scratch: *mut u8,
    ) {
        let (layout, spread) = (&self.weights, self.scheme.tilings[2].spread);
        let first = column_block * self.schedule.width;
        let channels = first..self.conv.out_channels.min(first + self.schedule.width);
        // SAFETY: the caller vouches for the block and the buffers, and the scratch was carved for
        // the sums of a block this wide.
        unsafe {
            let (sums, rest) = (
                scratch.add(self.scratch_sums).cast::<f32>(),
                scratch.add(self.scratch_rest),
            );
            for point in 0..self.scheme.points() {
                for (chunk, start) in (0..self.scheme.depth).step_by(layout.chunk).enumerate() {
                    self.microkernel.run(&Product {
                        rows: tiles.len() * spread,
                        columns: channels.len(),
                        depth: layout.chunk.min(self.scheme.depth - start),
                        a: scratch
                            .cast::<f32>()
                            .add(point * self.transformed.point + start),
                        a_rows: Rows::Strided(self.transformed.row as isize),
                        b: layout.base(buffers).add(layout.offset(
                            group,
                            column_block,
                            point,
                            chunk,
                        )),
                        b_step: layout.panel as isize,
                        b_panel: (layout.chunk * layout.panel) as isize,
                        c: sums.add(point * self.sums.point),
                        c_stride: self.sums.row as isize,
                        accumulate: chunk > 0,
                        fetch_ahead: true,
                        ..Product::EMPTY
                    });
                }
            }
            for run in self.runs(tiles.clone(), self.output.strip.longest_run) {
                let sums = sums.add(run.offset * spread * self.sums.row);
                self.output
                    .run(self, (group, channels.clone()), &run, sums, buffers, rest);
            }
            let marks = std::slice::from_raw_parts(
                scratch.add(self.scratch_marks).cast::<bool>(),
                tiles.len(),
            );
            let mut first = tiles.start;
            for alike in marks.chunk_by(|a, b| a == b) {
                for run in self
                    .runs(first..first + alike.len(), usize::MAX)
                    .take_while(|_| alike[0])
                {
                    self.compute_directly((group, channels.clone()), &run, buffers, rest);
                }
                first += alike.len();
            }
        }
    }

    unsafe fn compute_directly(
        &self,
        (group, channels): (usize, Range<usize>),
        run: &Run,
        buffers: &Buffers,
        scratch: *mut u8,
    ) {
        let [outer, middle, inner] = &self.scheme.tilings;
        // A box has consecutive outputs, so interleaved tiles take one box for each of theirs.
        let boxes = |tiling: &tiling::Tiling, origin: usize| {
            let (outputs, spread) = (tiling.real_outputs(origin), tiling.spread);
            let (boxes, count) = if spread == 1 {
                (1, outputs)
            } else {
                (outputs, 1)
            };
            (0..boxes).map(move |at| (origin + at * spread, count))
        };
        let length = (run.groups * inner.group_outputs()).min(inner.window.output - run.origin[2]);
        for (plane, planes) in boxes(outer, run.origin[0]) {
            for (row, rows) in boxes(middle, run.origin[1]) {
                let start = [run.sample, group, channels.start, plane, row, run.origin[2]];
                // SAFETY: these outputs are the run's, and the scratch is large enough.
                unsafe {
                    self.direct.run_box(
                        &start,
                        &[1, 1, channels.len(), planes, rows, length],
                        buffers,
                        scratch,
                    )
                };
            }
        }
    }
}

impl Kernel for Winograd {
    fn tasks(&self) -> usize {
        self.conv.groups * self.schedule.column_parts * self.schedule.blocks
    }

    fn scratch_bytes(&self) -> usize {
        self.scratch_bytes
    }

    unsafe fn run(&self, task: usize, buffers: &Buffers, scratch: *mut u8) {
        let Schedule {
            blocks,
            column_parts,
            ..
        } = self.schedule;
        let (group, part) = (task / blocks / column_parts, task / blocks % column_parts);
        let tiles = share(self.scheme.groups(&self.conv), blocks, task % blocks);
        // SAFETY: the contract is passed on, and no other task has these outputs.
        unsafe {
            self.transform_input(group, tiles.clone(), buffers, scratch);
            for column_block in share(self.weights.column_blocks, column_parts, part) {
                self.compute(group, tiles.clone(), column_block, buffers, scratch);
            }
        }
    }
}
