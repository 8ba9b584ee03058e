//! The general method. A block of B is packed into panels that stay in the cache, and the rows of
//! A cross it a few at a time. The next rows and the next block are fetched meanwhile.

use tremula_kernel::{Fetch, Machine, Microkernel, Product, Routine, Rows, TILE_ROWS, share};

use super::{Candidate, across::Across, blocks, cost, even_block, float_bytes};
use crate::{
    Copier, Matrix, Panels, Sums,
    grid::{self, Grain, Job, Multiplier, padded},
    prepack::prepack,
    shape::{Factor, Shape},
};

/// Up to this many rows, B's traffic costs more than A's or C's.
const FEW_ROWS: usize = 8 * TILE_ROWS;
/// Multiply-adds in a group of rows, enough to hide the calls that it takes.
const GROUP_WORK: usize = 1 << 18;
/// Blocks whose sums may be added one after another within the error bound.
const MOST_BLOCKS: usize = 128;

pub fn knob(name: &str, default: usize) -> usize {
    let all = std::env::var("KNOBS").unwrap_or_default();
    all.split(',')
        .find_map(|it| it.strip_prefix(name)?.strip_prefix('=')?.parse().ok())
        .unwrap_or(default)
}

/// How a factor reaches the microkernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Route {
    InPlace,
    /// Copied once, ahead of the runs.
    Prepacked,
    /// Copied a block at a time.
    Copied,
}

pub struct Packed {
    a: Route,
    b: Route,
    /// Depth and columns of a block of B.
    block: [usize; 2],
    /// Whether A and B are large enough to come from beyond the core's own caches.
    far: [bool; 2],
    /// Whether each panel meets all the rows in turn, which suits few rows and prepacked panels.
    by_panel: bool,
    /// Rows of A that are fetched, widened, multiplied and completed together.
    group: usize,
    grain: Grain,
    cycles: f64,
    tiles: Across,
    copier: Copier,
}

impl Route {
    fn of(factor: &Factor, in_place: bool) -> Self {
        match (in_place && factor.is_float_rows(), factor.constant) {
            (true, _) => Self::InPlace,
            (false, true) => Self::Prepacked,
            (false, false) => Self::Copied,
        }
    }
}

impl Packed {
    pub fn new(shape: &Shape, machine: &Machine) -> Self {
        let Shape {
            rows,
            depth,
            columns,
            ..
        } = *shape;
        let tiles = Across::of(machine.level);
        let Microkernel { lanes, panel, .. } = *tiles.kernel;
        let b_span = depth.saturating_mul(shape.b.matrix_strides()[0].unsigned_abs());
        let a = Route::of(&shape.a, true);
        let b = Route::of(
            &shape.b,
            b_span <= knob("IP", machine.l1 / 8) && columns.is_multiple_of(lanes),
        );

        // With few rows there is little arithmetic to hide a copy behind. It is cheapest when it
        // reads long runs and its block stays in the first-level cache.
        let few_rows = rows <= FEW_ROWS;
        let long_runs = shape.b.matrix_strides()[1] == 1 && columns > 4 * panel;
        let (most_depth, block_bytes) = match b {
            Route::Copied if few_rows => (if long_runs { 64 } else { 256 }, machine.l1),
            Route::Copied if rows <= 4 * FEW_ROWS => {
                (if long_runs { 128 } else { 256 }, machine.l2 / 4)
            }
            Route::Prepacked => (512, machine.l2 / 4),
            _ => (512, machine.l2 / 2),
        };
        let block_depth = even_block(depth, knob("KC", most_depth), 8);
        let panels = (block_bytes / (block_depth * panel * size_of::<f32>())).clamp(1, 512 / panel);
        let block_columns = knob("NC", panels * panel).min(columns.next_multiple_of(panel));
        let by_panel = b == Route::Prepacked && rows <= knob("BP", FEW_ROWS);
        // Adjacent rows are read in whole cache lines only by a tall group.
        let group = match by_panel || (a == Route::Copied && shape.a.matrix_strides()[1] != 1) {
            true => FEW_ROWS,
            false => (GROUP_WORK / (block_depth * block_columns)).clamp(1, FEW_ROWS),
        };

        // A job's sums are read again for each block of the depth, so they should stay near.
        let most_rows = knob("MT", 1024);
        let near = machine.l2 / 16 / rows.min(most_rows);
        let most_columns = knob("NT", near.clamp(256, 2048)).next_multiple_of(block_columns);
        let far = |factor: &Factor, elements: usize| {
            let bytes = shape.products() as f64 * elements as f64 * factor.ty.size() as f64;
            factor.constant || bytes > machine.l2 as f64 / 4.0
        };
        let mut packed = Self {
            a,
            b,
            block: [block_depth, block_columns],
            far: [
                far(&shape.a, rows * depth) && knob("FA", 1) == 1,
                far(&shape.b, depth * columns) && knob("FB", 1) == 1,
            ],
            by_panel,
            group: knob("GROUP", group.next_multiple_of(TILE_ROWS)),
            grain: Grain {
                most: [most_rows, most_columns],
                least: [
                    2 * FEW_ROWS,
                    if few_rows && b == Route::Copied {
                        256
                    } else {
                        64
                    },
                ],
                panel,
                edge: knob("EDGE", [2, 6, 12][b as usize]),
                depth: MOST_BLOCKS * block_depth,
                sums: Sums::Finished,
            },
            cycles: 0.0,
            tiles,
            copier: Copier::of(machine.level),
        };
        packed.cycles = shape.products() as f64 * packed.estimate(shape, machine);
        packed
    }

    fn estimate(&self, shape: &Shape, machine: &Machine) -> f64 {
        let Shape {
            rows,
            depth,
            columns,
            ..
        } = *shape;
        let Microkernel { lanes, panel, .. } = *self.tiles.kernel;
        let strips = rows.div_ceil(TILE_ROWS) as f64;
        let depth_blocks = depth.div_ceil(self.block[0]) as f64;
        let column_blocks = columns.div_ceil(self.block[1]) as f64;
        let tile = |columns: usize| {
            let (height, vectors) = (rows as f64 / strips, columns.div_ceil(lanes) as f64);
            let ragged = if columns.is_multiple_of(lanes) {
                0.0
            } else {
                5.0 * height
            };
            depth as f64 * cost::step(height, vectors)
                + depth_blocks * (16.0 + height * vectors + ragged)
        };
        let last = if columns.is_multiple_of(panel) {
            0.0
        } else {
            tile(columns % panel)
        };
        let arithmetic = strips * ((columns / panel) as f64 * tile(panel) + last);
        let copy_a = match self.a {
            Route::Copied => column_blocks * cost::widen_factor(&shape.a, [rows, depth], machine),
            _ => 0.0,
        };
        let (copy_b, b_size) = match self.b {
            Route::Copied => (
                cost::widen_factor(&shape.b, [depth, columns], machine),
                shape.b.ty.size(),
            ),
            _ => (0.0, size_of::<f32>()),
        };
        let read = cost::read((depth * b_size) as f64 * columns as f64, machine);
        let calls =
            depth_blocks * column_blocks * rows.div_ceil(self.group) as f64 * 3.0 * cost::CALL;
        let copies = copy_a + copy_b * rows.div_ceil(self.grain.most[0]) as f64;
        arithmetic.max(read) + copies + calls + cost::JOB + cost::output(shape)
    }

    fn panel_floats(&self) -> usize {
        // The spare row keeps the panels, which are written side by side, in different sets.
        (self.block[0] + 1) * self.tiles.kernel.panel
    }

    fn b_bytes(&self) -> usize {
        let floats = self.block[1] / self.tiles.kernel.panel * self.panel_floats();
        if self.b == Route::Copied {
            float_bytes(floats)
        } else {
            0
        }
    }

    /// The lines of the block that follows the one at `start` and `column`.
    fn next_block(&self, job: &Job, start: usize, column: usize, tiles: usize) -> Fetch {
        let (start, column) = match column + self.block[1] {
            next if next < job.columns => (start, next),
            _ => (start + self.block[0], 0),
        };
        if !self.far[1] || start >= job.depth {
            return Fetch::NOTHING;
        }
        let size = [
            self.block[0].min(job.depth - start),
            self.block[1].min(job.columns - column),
        ];
        let (b, panel) = (job.b.moved(start, column), self.tiles.kernel.panel);
        if self.b == Route::Prepacked {
            let panels = Matrix::floats(b.at.cast(), b.strides[1] as usize * panel);
            panels.fetch([size[1].div_ceil(panel), size[0] * panel], tiles)
        } else {
            b.fetch(size, tiles)
        }
    }

    /// Multiplies all the job's rows by the block of B at `start` and `column`.
    unsafe fn cross_block(&self, job: &Job, start: usize, column: usize, scratch: *mut u8) {
        let panel = self.tiles.kernel.panel;
        let depth = self.block[0].min(job.depth - start);
        let columns = self.block[1].min(job.columns - column);
        let b = job.b.moved(start, column);
        let mut product = Product {
            columns,
            depth,
            b: b.at.cast(),
            b_step: b.strides[0],
            b_panel: b.strides[1] * panel as isize,
            accumulate: start > 0,
            fetch_ahead: self.by_panel,
            ..Product::EMPTY
        };
        if self.b == Route::Copied {
            let (at, apart) = (scratch.cast(), self.panel_floats());
            let to = Panels {
                at,
                stride: panel,
                width: panel,
                apart,
            };
            // SAFETY: the block is within the job, and the scratch starts with room for it.
            unsafe { self.copier.widen(b, to, [depth, columns]) };
            (product.b, product.b_step, product.b_panel) = (at, panel as isize, apart as isize);
        }

        let tiles = |rows: usize| rows.div_ceil(TILE_ROWS) * (columns / panel).max(1);
        let mut ahead = [Fetch::NOTHING; 2];
        if !self.by_panel {
            ahead[1] = self.next_block(job, start, column, tiles(job.rows));
        }
        let whole = start + depth == job.depth;
        // Sums that pass through the scratch once can all use its first, warm rows.
        let fleeting =
            whole && start == 0 && job.target.is_some_and(|it| it.0.output().at != job.sums.at);
        let groups = job.rows.div_ceil(self.group);
        for group in 0..groups {
            let rows = share(job.rows, groups, group);
            let (row, height) = (rows.start, rows.len());
            let mut a = job.a.moved(row, start);
            if self.far[0] {
                let next = height.min(job.rows - rows.end);
                ahead[0] = a.moved(height, 0).fetch([next, depth], tiles(height));
            }
            let sums = if fleeting {
                job.sums
            } else {
                job.sums.moved(row, column)
            };
            // SAFETY: the group is within the job, and the scratch has room for it after B's block.
            unsafe {
                if self.a == Route::Copied {
                    let (at, stride) = (scratch.add(self.b_bytes()).cast(), padded(depth));
                    self.copier
                        .widen(a, Panels::rows(at, stride), [height, depth]);
                    a = Matrix::floats(at, stride);
                }
                (product.rows, product.a, product.a_rows) =
                    (height, a.at.cast(), Rows::Strided(a.strides[0]));
                (product.c, product.c_stride) = (sums.at.cast(), sums.strides[0]);
                if whole {
                    product.finish = job.finish(row, column);
                }
                if self.by_panel {
                    self.tiles.kernel.run(&product);
                } else {
                    self.tiles.run(&product, a.strides[0], &mut ahead);
                }
                if whole {
                    job.complete(sums, [row, column], [height, columns]);
                }
            }
        }
    }
}

impl Candidate for Packed {
    fn cycles(&self) -> f64 {
        self.cycles
    }

    fn build(self: Box<Self>, mut shape: Shape, machine: &Machine, routine: &mut Routine) {
        let Shape {
            rows,
            depth,
            columns,
            ..
        } = shape;
        if self.a == Route::Prepacked {
            prepack(
                &mut shape.a,
                &shape.batch,
                [rows, depth],
                None,
                machine,
                routine,
            );
        }
        if self.b == Route::Prepacked {
            let panel = Some(self.tiles.kernel.panel);
            prepack(
                &mut shape.b,
                &shape.batch,
                [depth, columns],
                panel,
                machine,
                routine,
            );
        }
        let [a, b] = [self.a, self.b].map(|it| ["in place", "prepacked", "copied"][it as usize]);
        let [depth, columns] = self.block;
        routine.description += &format!(", A {a}, B {b} in blocks of {depth}x{columns}");
        let (grain, cycles) = (self.grain, self.cycles);
        grid::schedule(*self, grain, shape, cycles, machine, routine);
    }
}

impl Multiplier for Packed {
    fn scratch_bytes(&self) -> usize {
        let group = float_bytes(self.group * padded(self.block[0]));
        self.b_bytes() + if self.a == Route::Copied { group } else { 0 }
    }

    unsafe fn multiply(&self, job: &Job, scratch: *mut u8) {
        for (start, _) in blocks(job.depth, self.block[0]) {
            for (column, _) in blocks(job.columns, self.block[1]) {
                // SAFETY: the block starts within the job.
                unsafe { self.cross_block(job, start, column, scratch) };
            }
        }
    }
}
