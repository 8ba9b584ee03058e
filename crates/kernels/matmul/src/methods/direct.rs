//! For small matrices, where calls and packing would cost more than the arithmetic. One call runs
//! a register tile, chosen for the shape, over a whole run of the batch where it lies.

use tremula_kernel::{
    Buffers, Kernel, Level, Machine, Routine, Tile, for_level, prelude::*, share, unroll,
};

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

/// A tile's rows and vectors, and its kernel.
type Choice = ([usize; 2], unsafe fn(&Run));

/// The tiles that can compute a product of this size.
fn tiles<S: Isa>([rows, depth, columns]: [usize; 3], a_step: isize) -> Vec<Choice> {
    macro_rules! tiles {
        ($short:literal, $depth:literal: $($rows:literal x $vectors:literal)*) => {
            vec![$(([$rows, $vectors], multiply::<S, $rows, $vectors, $short, $depth> as _)),*]
        };
    }
    macro_rules! whole {
    ($($depth:literal)*) => {
        match depth {
            $($depth => tiles!(true, $depth: 2 x 1  3 x 1  4 x 1  5 x 1  6 x 1  7 x 1  8 x 1),)*
            _ => unreachable!("the depth is tiny"),
        }
    };
}
    let tiny = |size: usize| (2..=TINY).contains(&size);
    if const { S::LANES == TINY } && tiny(rows) && tiny(depth) && columns <= TINY && a_step == 1 {
        let tiles: Vec<Choice> = whole!(2 3 4 5 6 7 8);
        return vec![tiles[rows - 2]];
    }
    let mut tiles: Vec<Choice> = match columns < S::LANES {
        true => tiles!(true, 0: 1 x 1  2 x 1  3 x 1  4 x 1  5 x 1  6 x 1  7 x 1  8 x 1),
        false => tiles!(false, 0:
            1 x 1  2 x 1  3 x 1  4 x 1  5 x 1  6 x 1  8 x 1  1 x 2  2 x 2  3 x 2  4 x 2  5 x 2  6 x 2
            1 x 3  2 x 3  3 x 3  1 x 4  2 x 4),
    };
    if const { S::LEVEL.registers() >= 32 } && columns > S::LANES {
        let larger: Vec<Choice> = tiles!(false, 0:
            7 x 2  8 x 2  4 x 3  5 x 3  6 x 3  7 x 3  8 x 3  3 x 4  4 x 4  5 x 4  6 x 4  4 x 5  5 x 5);
        tiles.extend(larger);
    }
    let vectors = columns.div_ceil(S::LANES);
    tiles.retain(|&([height, width], _)| height <= rows && width <= vectors);
    tiles
}

pub struct Direct {
    tile: Choice,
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
        let each = time(&tile) + copies + calls + cost::output(shape);
        // It never splits a product, so a few large ones would leave threads idle.
        if shape.products() < 8 && each > 2.0 * grid::TASK_CYCLES {
            return None;
        }
        let cycles = shape.products() as f64 * each + runs * cost::JOB;
        Some(Self { tile, cycles })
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
        let ([height, width], kernel) = self.tile;
        routine.description += &format!(", tiles of {height} rows by {width} vectors");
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
            kernel,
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
    kernel: unsafe fn(&Run),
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

/// A tile or a vector that would cross an edge is moved back to end there, and repeats some sums.
/// Only `SHORT` rows, of less than a vector, need partial loads and stores. A `DEPTH` other than
/// zero is the run's own, and says that a product is one tile, which leaves no loop within it.
unsafe fn multiply<
    S: Isa,
    const ROWS: usize,
    const VECTORS: usize,
    const SHORT: bool,
    const DEPTH: usize,
>(
    run: &Run,
) {
    let Run {
        count,
        rows,
        depth,
        columns,
        a,
        b,
        sums,
        dense,
    } = *run;
    let (rows, depth) = if DEPTH > 0 {
        (ROWS, DEPTH)
    } else {
        (rows, depth)
    };
    let a_step = if DEPTH > 0 { 1 } else { a.step };
    // A whole vector may be stored at any address up to this one.
    let limit = match dense {
        true => sums
            .at
            .wrapping_add(count * rows * columns)
            .wrapping_sub(S::LANES),
        false => std::ptr::null_mut(),
    };
    let width = if SHORT {
        columns
    } else {
        columns.min(VECTORS * S::LANES)
    };
    let last = if SHORT { 0 } else { width - S::LANES };
    let lane = move |vector: usize| {
        if vector + 1 < VECTORS {
            vector * S::LANES
        } else {
            last
        }
    };
    // SAFETY: every tile lies within a product of the run, for which the caller vouches.
    unsafe {
        S::enter(
            #[inline(always)]
            move |simd| {
                let (mut a_at, mut b_at, mut sums_at) = (a.at, b.at, sums.at);
                let (mut left, mut row, mut column) = (count, 0, 0);
                while left > 0 {
                    let mut tile = Tile::<S, ROWS, VECTORS>::zero(simd);
                    let (mut from_a, mut from_b) =
                        (a_at.offset(row as isize * a.stride), b_at.add(column));
                    for _ in 0..depth {
                        tile.add_outer(
                            #[inline(always)]
                            |row| *from_a.offset(row as isize * a.stride),
                            #[inline(always)]
                            |vector| match SHORT {
                                true => simd.load_first(from_b, columns),
                                false => simd.load(from_b.add(lane(vector))),
                            },
                        );
                        (from_a, from_b) = (
                            from_a.wrapping_offset(a_step),
                            from_b.wrapping_offset(b.stride),
                        );
                    }
                    let to = sums_at.offset(row as isize * sums.stride).add(column);
                    let row_at = |row: usize| to.offset(row as isize * sums.stride);
                    if SHORT && row_at(ROWS - 1) > limit {
                        tile.store(to, sums.stride, columns);
                    } else {
                        unroll!(row < ROWS => unroll!(vector < VECTORS => {
                            simd.store(row_at(row).add(lane(vector)), tile.sums[row][vector]);
                        }));
                    }
                    if !SHORT && column + width < columns {
                        column = (column + width).min(columns - width);
                    } else if DEPTH == 0 && row + ROWS < rows {
                        (row, column) = ((row + ROWS).min(rows - ROWS), 0);
                    } else {
                        (left, row, column) = (left - 1, 0, 0);
                        a_at = a_at.wrapping_offset(a.apart);
                        b_at = b_at.wrapping_offset(b.apart);
                        sums_at = sums_at.wrapping_offset(sums.apart);
                    }
                }
            },
        )
    }
}
