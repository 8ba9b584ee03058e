//! Winograd's minimal filtering, for any kernel, stride and dilation in up to three dimensions.
//!
//! A block of tiles is transformed, multiplied by the transformed weights point by point, and
//! transformed back while it is still in the cache. A tile spreads each input's rounding error
//! over all its outputs, so tiles that hold an outlier are computed again, directly.

mod importance;
mod input;
mod outliers;
mod output;
mod points;
mod products;
mod scheme;
mod strip;
mod tiling;
mod transform;
mod weights;

use std::{iter, ops::Range};

use importance::Weigh;
use input::InputStage;
use output::OutputStage;
use points::Evaluation;
use products::{Cut, PointKernel, PointMatrices, PointProduct};
use scheme::Schedule;
pub use scheme::Scheme;
use tremula_kernel::{Buffers, Kernel, Level, Machine, Routine, share};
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

/// Weights are prefetched at least this many bytes before they are needed.
const LEAST_LEAD: usize = 8 << 10;

/// A planned convolution, whose field has exactly three dimensions.
struct Winograd {
    conv: Convolution,
    scheme: Scheme,
    schedule: Schedule,
    input: InputStage,
    output: OutputStage,
    /// Computes the tiles that hold an outlier.
    direct: Blocked,
    level: Level,
    kernel: &'static PointKernel,
    weights: WeightLayout,
    /// How each point of a set gets its weights from those that are held.
    evaluations: Vec<Evaluation>,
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
        let held = if scheme.held > 1 {
            " with weights half transformed"
        } else {
            ""
        };
        let mut routine = Routine {
            description: format!(
                "winograd {tiles}{held}, sums of {} in chunks of {}, in blocks of {} tiles and {} channels, in {} tasks",
                scheme.depth,
                scheme.chunk,
                scheme.block_tiles(conv, schedule.blocks),
                schedule.width,
                plan.tasks(),
            ),
            ..Routine::default()
        };
        let pack: [Box<dyn Kernel>; 2] = [
            Box::new(PackWeights::new(
                &plan.conv,
                scheme,
                *weights,
                machine.level,
            )),
            Box::new(Weigh(*weights)),
        ];
        if conv.constant_weights {
            // Held taps serve tiles of any length, so other shapes may share them.
            let mut folds = scheme.tilings.map(|it| [it.outputs, it.taps, it.tap_step]);
            if scheme.held > 1 {
                folds[2][0] = 0;
            }
            (routine.packed_bytes, routine.packing) =
                (weights.bytes(), format!("{folds:?} {weights:?}"));
            routine.prepare.extend(pack);
            // Tiles with an outlier are computed from the weights themselves.
            routine.rereads_packed = true;
        } else {
            routine.workspace_bytes = weights.bytes();
            routine.phases.extend(pack);
        }
        routine.phases.push(Box::new(plan));
        routine
    }
}

impl Winograd {
    fn new(conv: &Convolution, scheme: Scheme, machine: &Machine) -> Self {
        let schedule = scheme
            .schedule(conv, machine)
            .or_else(|| scheme.schedule(conv, &crate::cost::nominal(machine)));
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
        let sums = PointMatrices::new(tiles, schedule.width / lanes, machine.level);
        let evaluations = (0..scheme.points_in_set()).map(|point| match scheme.held {
            1 => Evaluation::of_tap(0),
            taps => Evaluation::new(scheme.points_in_set(), taps, point),
        });

        let mut scratch = Carver::default();
        scratch.take::<f32>(scheme.points() * input.matrices.point);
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
            level: machine.level,
            kernel: PointKernel::of(machine.level),
            evaluations: evaluations.collect(),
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
                    .add(run.offset * self.scheme.tilings[2].spread * self.level.lanes());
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
        let spread = self.scheme.tilings[2].spread;
        let first = column_block * self.schedule.width;
        let channels = first..self.conv.out_channels.min(first + self.schedule.width);
        // SAFETY: the caller vouches for the block and the buffers, and the scratch was carved for
        // the sums of a block this wide.
        unsafe {
            let (sums, rest) = (
                scratch.add(self.scratch_sums).cast::<f32>(),
                scratch.add(self.scratch_rest),
            );
            let weights =
                self.weights
                    .base(buffers)
                    .add(self.weights.offset(group, column_block, 0, 0));
            self.multiply(
                scratch.cast(),
                weights,
                sums,
                [tiles.len() * spread, channels.len()],
            );
            for run in self.runs(tiles.clone(), self.output.strip.longest_run) {
                let sums = sums.add(run.offset * spread * self.level.lanes());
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

    /// Sums every point of a block. It reads the weights in order, and prefetches those to come.
    unsafe fn multiply(
        &self,
        input: *const f32,
        mut weights: *const f32,
        sums: *mut f32,
        [rows, columns]: [usize; 2],
    ) {
        let (layout, lanes) = (&self.weights, self.level.lanes());
        let (term, in_set) = (layout.chunk * layout.panel, self.evaluations.len());
        let cuts = [layout.panel, (columns - 1) % layout.panel + 1]
            .map(|width| Cut::new(rows, width.div_ceil(lanes), self.level));
        let bytes = layout.held * term * size_of::<f32>();
        let ahead_step = bytes
            .div_ceil(in_set * cuts[0].tiles * layout.chunk)
            .min(64);
        for set in 0..layout.sets {
            for (chunk, steps) in self.input.steps.chunks(layout.chunk).enumerate() {
                let (mut panel, mut column, mut vector) = (weights, 0, 0);
                while column < columns {
                    column += layout.panel;
                    let mut ahead = panel.cast::<u8>().wrapping_add(bytes.max(LEAST_LEAD));
                    for (point, evaluation) in (set * in_set..).zip(&self.evaluations) {
                        // SAFETY: the caller vouches for the matrices of every point.
                        unsafe {
                            let mut product = PointProduct {
                                input: input.add(point * self.input.matrices.point),
                                steps,
                                weights: panel.add(evaluation.first_tap * term),
                                weights_step: layout.panel,
                                weights_term: term,
                                at: evaluation.at as f32,
                                scale: evaluation.scale as f32,
                                sums: sums.add(point * self.sums.point + vector * self.sums.vector),
                                sums_vector: self.sums.vector,
                                accumulate: chunk > 0,
                                ahead,
                                ahead_step,
                            };
                            self.kernel.run(
                                &mut product,
                                evaluation.terms,
                                cuts[usize::from(column >= columns)],
                            );
                            ahead = product.ahead;
                        }
                    }
                    (panel, vector) = (
                        panel.wrapping_add(layout.held * term),
                        vector + products::PANEL_VECTORS,
                    );
                }
                weights = weights.wrapping_add(layout.offset(0, 0, 0, 1));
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
