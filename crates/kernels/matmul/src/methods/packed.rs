//! The general method. A block of B is packed into panels that stay in the cache, and the rows of
//! A cross it a few at a time. The next rows and the next block are fetched meanwhile.

use tremula_kernel::{Fetch, Machine, Microkernel, Product, Routine, Rows, TILE_ROWS, share};

use super::{Candidate, blocks, cost, even_block, float_bytes};
use crate::{
    Copier, Matrix, Panels, Sums,
    grid::{self, Grain, Job, Multiplier, padded},
    prepack::prepack,
    shape::Shape,
};

/// Rows of A that are widened, multiplied and completed together.
const GROUP: usize = 8 * TILE_ROWS;
/// Blocks whose sums may be added one after another within the error bound.
const MOST_BLOCKS: usize = 256;

pub fn knob(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |it| it.parse().unwrap())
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
    group: usize,
    grain: Grain,
    cycles: f64,
    kernel: &'static Microkernel,
    copier: Copier,
}

impl Packed {
    pub fn new(shape: &Shape, machine: &Machine) -> Self {
        let Shape {
            rows,
            depth,
            columns,
            ..
        } = *shape;
        let kernel = Microkernel::of(machine.level);
        let panel = kernel.panel;
        let copy = |constant| {
            if constant {
                Route::Prepacked
            } else {
                Route::Copied
            }
        };
        let a = if shape.a.is_float_rows() {
            Route::InPlace
        } else {
            copy(shape.a.constant)
        };
        let b_span = depth.saturating_mul(shape.b.matrix_strides()[0].unsigned_abs());
        let b_fits = b_span <= machine.l1 / 8 && columns % kernel.lanes == 0;
        let b = if shape.b.is_float_rows() && b_fits {
            Route::InPlace
        } else {
            copy(shape.b.constant)
        };

        // With few rows there is little arithmetic to hide a copy behind. It is cheapest when it
        // reads long runs and its block stays in the first-level cache.
        let few_rows = rows <= knob("FEW", GROUP);
        let (most_depth, block_bytes) = match b {
            Route::Copied
                if few_rows && shape.b.matrix_strides()[1] == 1 && columns > 4 * panel =>
            {
                (if rows <= 2 * TILE_ROWS { 32 } else { 64 }, machine.l1)
            }
            Route::Copied if few_rows => (256, machine.l1),
            Route::Copied if rows <= 4 * GROUP => (128, machine.l2 / 4),
            Route::Prepacked => (384, machine.l2 / 4),
            _ => (256, machine.l2 / 2),
        };
        let block_depth = even_block(depth, knob("KC", most_depth), 8);
        let panels = (block_bytes / (block_depth * panel * size_of::<f32>())).clamp(1, 512 / panel);
        let block = [
            block_depth,
            knob("NC", panels * panel).min(columns.next_multiple_of(panel)),
        ];

        // A job's sums are read again for each block of the depth, so they should stay near.
        let most_rows = knob("MT", 1024);
        let near = machine.l2 / 16 / rows.min(most_rows);
        let most_columns = knob("NT", near.clamp(256, 2048)).next_multiple_of(block[1]);
        let bytes =
            |elements: usize, ty: tremula_types::ElementType| elements as f64 * ty.size() as f64;
        let far = [
            bytes(shape.products() * rows * depth, shape.a.ty),
            bytes(shape.products() * depth * columns, shape.b.ty),
        ]
        .map(|bytes| bytes > machine.l2 as f64 / 4.0);
        let mut packed = Self {
            a,
            b,
            block,
            far: [
                knob("FA", (far[0] || shape.a.constant) as usize) == 1,
                knob("FB", (far[1] || shape.b.constant) as usize) == 1,
            ],
            by_panel: b == Route::Prepacked && rows <= knob("BP", GROUP),
            group: knob("GROUP", GROUP),
            grain: Grain {
                most: [most_rows, most_columns],
                least: [
                    2 * GROUP,
                    if few_rows && b == Route::Copied {
                        256
                    } else {
                        64
                    },
                ],
                panel,
                depth: MOST_BLOCKS * block_depth,
                sums: Sums::Finished,
            },
            cycles: 0.0,
            kernel,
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
        let Microkernel { lanes, panel, .. } = *self.kernel;
        let strips = rows.div_ceil(TILE_ROWS) as f64;
        let depth_blocks = depth.div_ceil(self.block[0]) as f64;
        let column_blocks = columns.div_ceil(self.block[1]) as f64;
        let tile = |columns: usize| {
            let (height, vectors) = (rows as f64 / strips, columns.div_ceil(lanes) as f64);
            let ragged = if columns % lanes == 0 {
                0.0
            } else {
                5.0 * height
            };
            depth as f64 * cost::step(height, vectors)
                + depth_blocks * (16.0 + height * vectors + ragged)
        };
        let last = if columns % panel == 0 {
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
        let calls = depth_blocks * column_blocks * rows.div_ceil(GROUP) as f64 * 3.0 * cost::CALL;
        let copies = copy_a + copy_b * rows.div_ceil(self.grain.most[0]) as f64;
        arithmetic.max(read) + copies + calls + cost::JOB + cost::output(shape)
    }

    fn panel_floats(&self) -> usize {
        // The spare row keeps the panels, which are written side by side, in different sets.
        (self.block[0] + 1) * self.kernel.panel
    }

    fn b_bytes(&self) -> usize {
        let floats = self.block[1] / self.kernel.panel * self.panel_floats();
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
        let (b, panel) = (job.b.moved(start, column), self.kernel.panel);
        if self.b == Route::Prepacked {
            let panels = Matrix::floats(b.at.cast(), b.strides[1] as usize * panel);
            panels.fetch([size[1].div_ceil(panel), size[0] * panel], tiles)
        } else {
            b.fetch(size, tiles)
        }
    }

    /// Multiplies all the job's rows by the block of B at `start` and `column`.
    unsafe fn cross_block(&self, job: &Job, start: usize, column: usize, scratch: *mut u8) {
        let panel = self.kernel.panel;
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

        let tiles = |rows: usize| rows.div_ceil(TILE_ROWS) * columns.div_ceil(panel);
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
                    self.kernel.run(&product);
                } else {
                    self.kernel.run_across(&product, &mut ahead);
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
            let panel = Some(self.kernel.panel);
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
