//! For small matrices, where calls and packing would cost more than the arithmetic. One call runs
//! a register tile, chosen for the shape, over a whole run of the batch where it lies.

mod shuffled;
mod tiles;

use tiles::{Choice, tiles};
use tremula_kernel::{Buffers, Kernel, Level, Machine, Routine, for_level, share};
use tremula_types::ElementType;

use super::{Candidate, cost, float_bytes};
use crate::{
    Copier, Finisher, Matrix, Panels, Sums, grid,
    shape::{Factor, OUTPUT, Shape, apart, locate},
};

/// The greatest depth that one sum may have within the error bound.
const MOST_DEPTH: usize = 512;

/// Products of at most this size each way have kernels with no loop within them.
const TINY: usize = 8;

/// A run of float matrices.
#[derive(Clone, Copy)]
struct Stack {
    at: *mut f32,
    /// Floats between rows.
    stride: isize,
    /// Floats between columns. Only A may have other than one.
    step: isize,
    /// Floats between matrices.
    apart: isize,
}

/// Computes a run, all of which can be accessed, on a processor that has its level.
type RunFn = unsafe fn(&Run);

/// Products that follow one another in the batch.
struct Run {
    count: usize,
    rows: usize,
    depth: usize,
    columns: usize,
    a: Stack,
    b: Stack,
    sums: Stack,
    /// Whether the sums have no gaps, so that lanes stored past a row's end are overwritten.
    dense: bool,
}

pub struct Direct {
    kernel: RunFn,
    /// The rows and vectors of a tile, unless the kernel shuffles.
    tile: Option<[usize; 2]>,
    cycles: f64,
}

impl Direct {
    /// `None` unless a product fits the caches.
    pub fn new(shape: &Shape, machine: &Machine) -> Option<Self> {
        let Shape {
            rows,
            depth,
            columns,
            ..
        } = *shape;
        let fits = |a: usize, b: usize, bytes| a.saturating_mul(b) <= bytes / size_of::<f32>();
        // Half a vector moves faster, and lies across cache lines less often.
        let level = match machine.level {
            Level::Avx512 if columns <= TINY => Level::Avx2,
            level => level,
        };
        let lanes = level.lanes();
        // Wide tiles use whole cache lines of B, and so can do with less of it staying in the cache.
        let small = fits(depth, columns, machine.l1 * lanes * lanes / 128)
            && fits(rows, depth.max(columns), machine.l2 / 8);
        if !small || !(1..=MOST_DEPTH).contains(&depth) {
            return None;
        }
        let vectors = columns.div_ceil(lanes);
        let time = |&([height, width], _): &Choice| {
            let tiles = (rows.div_ceil(height) * vectors.div_ceil(width)) as f64;
            let (height, width) = (height as f64, width as f64);
            // The tiles of a shallow product overlap in time, so latency counts for less.
            // A vector of B that lies across two cache lines takes two loads.
            let loads = height + width * (1.0 + lanes as f64 / 16.0);
            let issue = (height * width / 2.0)
                .max(loads / 2.0)
                .max((height * width + height + width + 3.0) / 4.0);
            let steps =
                (depth as f64 * issue).max((depth as f64 - 8.0) * cost::step(height, width));
            // Of tiles that are otherwise as quick, the one with fewer loads waits less.
            tiles * (steps * (0.87 + 0.1 * loads / issue) + 8.0 + height * width / 2.0)
        };
        let copied = copied(shape);
        let a_step = if copied[0] {
            1
        } else {
            shape.a.matrix_strides()[1]
        };
        let tile = for_level!(level, S => tiles::<S>([rows, depth, columns], a_step))
            .into_iter()
            .min_by(|a, b| time(a).total_cmp(&time(b)))?;
        let copy = |factor: &Factor, copied: bool, size: [usize; 2]| match copied {
            false => 0.0,
            true if stacks(&factor.strides, size[0]) => cost::widen_factor(factor, size, machine),
            true => cost::widen_factor(factor, size, machine) + cost::CALL,
        };
        let copies =
            copy(&shape.a, copied[0], [rows, depth]) + copy(&shape.b, copied[1], [depth, columns]);
        let plain = shape.epilogue.is_none()
            && shape.c.ty.size() == 4
            && shape.c.strides.last() == Some(&1);
        let calls = if plain || completes_at_once(shape) {
            0.0
        } else {
            2.0 * cost::CALL
        };
        let runs = (shape.products() / shape.batch.last().unwrap_or(&1)) as f64;
        let is_dense = (copied[0]
            || (a_step == 1 && (rows == 1 || shape.a.matrix_strides()[0] == depth as isize)))
            && (copied[1] || depth == 1 || shape.b.matrix_strides()[0] == columns as isize)
            && (rows == 1
                || shape
                    .in_place(Sums::Raw)
                    .is_none_or(|stride| stride == columns as isize));
        let (kernel, tile, arithmetic) =
            match shuffled::kernel([rows, depth, columns], machine.level) {
                Some((kernel, cycles)) if is_dense && cycles < time(&tile) => {
                    (kernel, None, cycles)
                }
                _ => (tile.1, Some(tile.0), time(&tile)),
            };
        let each = arithmetic + copies + calls + cost::output(shape);
        // It never splits a product, so a few large ones would leave threads idle.
        if shape.products() < 8 && each > 2.0 * grid::TASK_CYCLES {
            return None;
        }
        let cycles = shape.products() as f64 * each + runs * cost::JOB;
        Some(Self {
            kernel,
            tile,
            cycles,
        })
    }
}

/// Whether A and B have to be copied. A's elements are read one at a time, so any strides will do.
fn copied(shape: &Shape) -> [bool; 2] {
    [shape.a.ty != ElementType::Float, !shape.b.is_float_rows()]
}

/// Whether, along the last batch dimension, each matrix's rows continue those of the one before.
fn stacks(strides: &[isize], rows: usize) -> bool {
    strides
        .last_chunk()
        .is_none_or(|&[apart, stride, _]| apart == stride * rows as isize)
}

fn completes_at_once(shape: &Shape) -> bool {
    let extras = shape.epilogue.iter().flat_map(|it| &it.operands);
    extras
        .chain([&shape.c])
        .all(|it| stacks(&it.strides, shape.rows))
}

impl Candidate for Direct {
    fn cycles(&self) -> f64 {
        self.cycles
    }

    fn build(self: Box<Self>, shape: Shape, machine: &Machine, routine: &mut Routine) {
        routine.description += &match self.tile {
            Some([height, width]) => format!(", tiles of {height} rows by {width} vectors"),
            None => ", several rows in a vector".into(),
        };
        let in_place = shape.in_place(Sums::Raw);
        let Shape {
            rows,
            depth,
            columns,
            ..
        } = shape;
        let floats = [
            usize::from(copied(&shape)[0]) * rows * depth,
            usize::from(copied(&shape)[1]) * depth * columns,
            usize::from(in_place.is_none()) * rows * columns,
        ];
        let all = rows * depth + depth * columns + rows * columns;
        let run = match floats == [0; 3] && shape.epilogue.is_none() {
            true => shape.products(),
            false => (machine.l1 / 8 / all).max(1),
        };
        let mut end = 0;
        let scratch = floats.map(|floats| {
            end += float_bytes(run * floats);
            end
        });
        let stride = in_place.unwrap_or(columns as isize);
        routine.phases.push(Box::new(Batch {
            kernel: self.kernel,
            run,
            scratch,
            at_once: completes_at_once(&shape),
            tasks: grid::task_count(shape.products(), self.cycles, machine),
            copier: Copier::of(machine.level),
            finisher: shape.finisher(Sums::Raw, [run * rows, columns], stride, machine),
            in_place: in_place.is_some(),
            shape,
        }));
    }
}

struct Batch {
    kernel: RunFn,
    shape: Shape,
    /// The most products in a run: its copies and sums stay in the first-level cache.
    run: usize,
    /// Where the copies of A and B and the sums end in the scratch.
    scratch: [usize; 3],
    /// Whether a run's outputs are one matrix.
    at_once: bool,
    /// Whether the sums are made in the output.
    in_place: bool,
    tasks: usize,
    finisher: Finisher,
    copier: Copier,
}

impl Batch {
    /// `count` matrices of A or of B from `first` on, copied to `to` unless they will do as they are.
    unsafe fn stack(
        &self,
        which: usize,
        first: Matrix,
        count: usize,
        size: [usize; 2],
        to: *mut u8,
    ) -> Stack {
        let factor = [&self.shape.a, &self.shape.b][which];
        let apart = apart(&factor.strides);
        if !copied(&self.shape)[which] {
            return Stack {
                at: first.at.cast(),
                stride: first.strides[0],
                step: first.strides[1],
                apart,
            };
        }
        let ([rows, columns], at) = (size, to.cast::<f32>());
        let (copies, rows_each) = match apart {
            0 => (1, rows),
            _ if stacks(&factor.strides, rows) => (1, count * rows),
            _ => (count, rows),
        };
        for copy in 0..copies {
            let to = Panels::rows(at.wrapping_add(copy * rows * columns), columns);
            // SAFETY: the matrices are in the batch, and the scratch has a vector to spare.
            unsafe {
                self.copier.widen(
                    first.offset(copy as isize * apart),
                    to,
                    [rows_each, columns],
                )
            };
        }
        let apart = if apart == 0 {
            0
        } else {
            (rows * columns) as isize
        };
        Stack {
            at,
            stride: columns as isize,
            step: 1,
            apart,
        }
    }
}

impl Kernel for Batch {
    fn tasks(&self) -> usize {
        self.tasks
    }

    fn scratch_bytes(&self) -> usize {
        self.scratch[2] + self.finisher.scratch_bytes()
    }

    fn listing(&self) -> Option<String> {
        self.finisher.listing()
    }

    unsafe fn run(&self, task: usize, buffers: &Buffers, scratch: *mut u8) {
        let Shape {
            ref batch,
            rows,
            depth,
            columns,
            ref a,
            ref b,
            ref c,
            ..
        } = self.shape;
        let [b_copy, own, spare] = self.scratch.map(|end| scratch.wrapping_add(end));
        let output = &buffers.operands[OUTPUT..];
        let dense = [columns, rows * columns].map(|it| it as isize);
        let (mut products, mut place) = (share(self.shape.products(), self.tasks, task), [0; _]);
        while !products.is_empty() {
            let index = locate(batch, products.start, &mut place);
            let in_line = batch
                .last()
                .zip(index.last())
                .map_or(1, |(size, at)| size - at);
            let count = self.run.min(products.len()).min(in_line);
            let block = self.finisher.at(output, index);
            let sums = match block.output() {
                output if self.in_place => Stack {
                    at: output.at.cast(),
                    stride: output.strides[0],
                    step: 1,
                    apart: apart(&c.strides),
                },
                _ => Stack {
                    at: own.cast(),
                    stride: dense[0],
                    step: 1,
                    apart: dense[1],
                },
            };
            // SAFETY: the run is within the batch, and the scratch was sized for the longest.
            unsafe {
                (self.kernel)(&Run {
                    count,
                    rows,
                    depth,
                    columns,
                    a: self.stack(0, a.matrix(buffers, index), count, [rows, depth], scratch),
                    b: self.stack(1, b.matrix(buffers, index), count, [depth, columns], b_copy),
                    sums,
                    dense: (rows == 1 || sums.stride == dense[0])
                        && (count == 1 || sums.apart == dense[1]),
                });
                if self.at_once && sums.apart == sums.stride * rows as isize {
                    block.complete(sums.at, count * rows, columns, spare);
                } else if self.shape.epilogue.is_some() || !self.in_place {
                    for product in 0..count {
                        let index = locate(batch, products.start + product, &mut place);
                        let at = sums.at.offset(product as isize * sums.apart);
                        self.finisher
                            .at(output, index)
                            .complete(at, rows, columns, spare);
                    }
                }
            }
            products.start += count;
        }
    }
}
