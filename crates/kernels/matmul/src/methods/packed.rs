//! The general method. A block of B is packed into panels that stay in the cache, and the rows of
//! A cross it a few at a time. The next rows and the next block are fetched meanwhile.

use tremula_kernel::{Fetch, Machine, Microkernel, Product, Routine, Rows, TILE_ROWS};

use tremula_types::ElementType;

use super::{
    Candidate,
    across::{Across, TURN},
    blocks, cost, even_block, float_bytes,
    folded::Folded,
};
use crate::{
    Copier, Matrix, Panels, Sums,
    grid::{self, Grain, Job, Multiplier, padded},
    prepack::prepack,
    shape::{Factor, Shape, apart},
};

/// Up to this many rows, B's traffic costs more than A's or C's.
const FEW_ROWS: usize = 8 * TILE_ROWS;
/// Up to this many rows, A stays near the core while each prepacked panel meets all of it.
const PANEL_ROWS: usize = 256;
/// Vector multiply-adds in a group of rows, enough to hide the calls that it takes.
const GROUP_WORK: usize = 1 << 16;
/// Blocks whose sums may be added one after another within the error bound.
const MOST_BLOCKS: usize = 128;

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
    /// Whether A, B and C are large enough to come from beyond the core's own caches.
    far: [bool; 3],
    /// Elements from A and B to those of the next product in the batch.
    apart: [isize; 2],
    /// Whether each panel meets all of a job's rows in turn, which suits prepacked panels.
    by_panel: bool,
    /// Rows of A that are fetched, widened, multiplied and completed together.
    group: usize,
    grain: Grain,
    cycles: f64,
    tiles: Across,
    /// The tiles to use instead, for a B that is copied whole.
    folded: Option<Folded>,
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
        let plain = Self::with(None, shape, machine);
        let narrow = shape.columns < 4 * machine.level.lanes() && shape.depth >= 8;
        let folded = Folded::of(machine.level).filter(|_| narrow);
        let folded = folded.map(|tiles| Self::with(Some(tiles), shape, machine));
        folded
            .filter(|it| it.cycles < plain.cycles)
            .unwrap_or(plain)
    }

    fn with(folded: Option<Folded>, shape: &Shape, machine: &Machine) -> Self {
        let Shape {
            rows,
            depth,
            columns,
            ..
        } = *shape;
        let tiles = Across::of(machine.level);
        let Microkernel { lanes, panel, .. } = *tiles.kernel;
        let b_span = depth.saturating_mul(shape.b.matrix_strides()[0].unsigned_abs());
        let far = |ty: ElementType, rows: usize, columns: usize| {
            let elements = shape.products() as f64 * rows as f64 * columns as f64;
            elements * ty.size() as f64 > machine.l2 as f64 / 4.0
        };
        let far = [
            shape.a.constant || far(shape.a.ty, rows, depth),
            shape.b.constant || far(shape.b.ty, depth, columns),
            far(shape.c.ty, rows, columns),
        ];
        let a = Route::of(&shape.a, true);
        let b = match folded {
            Some(_) => Route::Copied,
            None => Route::of(
                &shape.b,
                b_span <= machine.l1 / 8 && columns.is_multiple_of(lanes),
            ),
        };

        // With few rows there is little arithmetic to hide a copy behind. It is cheapest when it
        // reads long runs and its block stays in the first-level cache.
        let few_rows = rows <= FEW_ROWS && b == Route::Copied;
        let long_runs = far[1] && shape.b.matrix_strides()[1] == 1 && columns > 4 * panel;
        let (most_depth, block_bytes) = match b {
            _ if folded.is_some() => (64 * lanes, usize::MAX),
            _ if few_rows => (if long_runs { 32 } else { 256 }, machine.l1 / 2),
            Route::Copied if rows <= 4 * FEW_ROWS => (256, machine.l2 / 4),
            Route::Prepacked => (512, machine.l2 / 4),
            _ => (512, machine.l2 / 2),
        };
        let block_depth = even_block(depth, most_depth, 8);
        let panels = (block_bytes / (block_depth * panel * size_of::<f32>())).clamp(1, 512 / panel);
        let width = columns.min(panels * panel);
        let block_columns = width.next_multiple_of(panel);
        let large_b = depth.saturating_mul(columns) > machine.l2 / 8;
        let by_panel = b == Route::Prepacked && (rows <= PANEL_ROWS || large_b);

        let in_place =
            shape.in_place(Sums::Finished).is_some() && depth <= MOST_BLOCKS * block_depth;
        let worth_a_call = GROUP_WORK * lanes / (block_depth * width);
        let group = match a {
            // Adjacent rows are read in whole cache lines only by a tall group.
            Route::Copied if by_panel || shape.a.matrix_strides()[1] != 1 => FEW_ROWS,
            Route::Copied => (worth_a_call / 2).clamp(1, FEW_ROWS),
            _ if by_panel || folded.is_some() => PANEL_ROWS,
            // Sums that still have a way to go should not outgrow the first-level cache.
            _ if shape.epilogue.is_some() || !in_place => worth_a_call
                .min(machine.l1 / 4 / width)
                .clamp(1, PANEL_ROWS),
            _ => worth_a_call.clamp(1, PANEL_ROWS),
        };

        let most_rows = match by_panel {
            true => (machine.l2 / 16 / block_depth).clamp(2 * FEW_ROWS, PANEL_ROWS),
            false => 1024,
        };
        // A job's sums are read again for each block of the depth, so they should stay near.
        let near = machine.l2 / 16 / rows.min(most_rows);
        let most_columns = near.clamp(if in_place { 1024 } else { 256 }, 2048);
        let edge = match b {
            Route::InPlace => 2,
            // Enough rows hide the fetching of B, and a cut between rows leaves each of them with
            // the core that has it from the step before.
            Route::Prepacked if rows >= 2 * FEW_ROWS => 0,
            Route::Prepacked => 6,
            Route::Copied => 12,
        };
        let mut packed = Self {
            a,
            b,
            block: [block_depth, block_columns],
            far,
            apart: [&shape.a, &shape.b].map(|factor| apart(&factor.strides)),
            by_panel,
            group: group.next_multiple_of(TILE_ROWS),
            grain: Grain {
                most: [most_rows, most_columns.next_multiple_of(block_columns)],
                least: [2 * FEW_ROWS, if few_rows { 256 } else { 64 }],
                panel: if folded.is_some() {
                    block_columns
                } else {
                    panel
                },
                edge,
                depth: MOST_BLOCKS * block_depth,
                sums: Sums::Finished,
            },
            cycles: 0.0,
            tiles,
            folded,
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
            let ragged = height * cost::partial_store(columns, lanes);
            depth as f64 * cost::step(height, vectors)
                + depth_blocks * (16.0 + height * vectors + ragged)
        };
        let last = if columns.is_multiple_of(panel) {
            0.0
        } else {
            tile(columns % panel)
        };
        let arithmetic = strips
            * match &self.folded {
                Some(folded) => {
                    depth_blocks
                        * folded.cycles(rows as f64 / strips, [depth.min(self.block[0]), columns])
                }
                None => (columns / panel) as f64 * tile(panel) + last,
            };
        let copy_a = match self.a {
            Route::Copied => column_blocks * cost::widen_factor(&shape.a, [rows, depth], machine),
            _ => 0.0,
        };
        let (copy_b, b_size) = match self.b {
            Route::Copied => (
                cost::widen_factor(&shape.b, [depth, columns], machine)
                    * if self.folded.is_some() { 2.0 } else { 1.0 },
                shape.b.ty.size(),
            ),
            _ => (0.0, size_of::<f32>()),
        };
        let read = cost::read((depth * b_size) as f64 * columns as f64, machine);
        let calls =
            depth_blocks * column_blocks * rows.div_ceil(self.group) as f64 * 3.0 * cost::CALL;
        let copies = copy_a + copy_b * rows.div_ceil(self.grain.most[0]) as f64;
        // Only a prepacked B is fetched evenly enough to hide behind the arithmetic.
        let waiting = if self.b == Route::Prepacked {
            0.0
        } else {
            read
        };
        arithmetic.max(read) + waiting + copies + calls + cost::JOB + cost::output(shape)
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

    /// Where the block after the one at `start` and `column` starts, if the job has one.
    fn following(&self, job: &Job, start: usize, column: usize) -> Option<(usize, usize)> {
        match column + self.block[1] {
            next if next < job.columns => Some((start, next)),
            _ => Some((start + self.block[0], 0)).filter(|&(start, _)| start < job.depth),
        }
    }

    /// The lines of B's following block, or else of the next product's first.
    fn next_block(&self, job: &Job, following: Option<(usize, usize)>, turns: usize) -> Fetch {
        let beyond = if following.is_some() {
            0
        } else {
            self.apart[1]
        };
        if !self.far[1] || (following.is_none() && beyond == 0) {
            return Fetch::NOTHING;
        }
        let (start, column) = following.unwrap_or_default();
        let size = [
            self.block[0].min(job.depth - start),
            self.block[1].min(job.columns - column),
        ];
        let (b, panel) = (
            job.b.moved(start, column).offset(beyond),
            self.tiles.kernel.panel,
        );
        if self.b == Route::Prepacked {
            let panels = Matrix::floats(b.at.cast(), b.strides[1] as usize * panel);
            panels.fetch([size[1].div_ceil(panel), size[0] * panel], turns)
        } else {
            b.fetch(size, turns)
        }
    }

    /// Multiplies all the job's rows by the block of B at `start` and `column`.
    unsafe fn cross_block(&self, job: &Job, start: usize, column: usize, scratch: *mut u8) {
        let panel = self.tiles.kernel.panel;
        let depth = self.block[0].min(job.depth - start);
        let columns = self.block[1].min(job.columns - column);
        let (b, following) = (
            job.b.moved(start, column),
            self.following(job, start, column),
        );
        let mut product = Product {
            columns,
            depth,
            b: b.at.cast(),
            b_step: b.strides[0],
            b_panel: b.strides[1] * panel as isize,
            accumulate: start > 0,
            fetch_ahead: self.by_panel,
            next_b: following
                .map(|(start, column)| job.b.moved(start, column).at.cast_const().cast()),
            ..Product::EMPTY
        };
        if let Some(folded) = &self.folded {
            // SAFETY: the block is within the job, and the scratch starts with room for it.
            unsafe { folded.pack(self.copier, b, [depth, columns], scratch.cast()) };
            product.b = scratch.cast();
        } else if self.b == Route::Copied {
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

        let turns = |rows: usize| {
            rows.div_ceil(TILE_ROWS)
                * (columns / panel).max(1)
                * (depth / 4 * 4).div_ceil(TURN).max(1)
        };
        let mut ahead = [Fetch::NOTHING; 2];
        if !self.by_panel {
            ahead[1] = self.next_block(job, following, turns(job.rows));
        }
        let whole = start + depth == job.depth;
        // Sums that pass through the scratch once can all use its first, warm rows.
        let fleeting =
            whole && start == 0 && job.target.is_some_and(|it| it.0.output().at != job.sums.at);
        for (row, height) in blocks(job.rows, even_block(job.rows, self.group, TILE_ROWS)) {
            let mut a = job.a.moved(row, start);
            let next_a = match following {
                _ if row + height < job.rows => a.moved(height, 0),
                Some((start, _)) => job.a.moved(0, start),
                None => job.a.offset(self.apart[0]),
            };
            if self.far[0] {
                ahead[0] = next_a.fetch([height, depth], turns(height));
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
                product.fetch_result =
                    self.far[2] && (start > 0 || product.finish.residual.is_some());
                if let Some(folded) = &self.folded {
                    folded.run(&product, a.strides[0]);
                } else if self.by_panel {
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
        let b = if self.folded.is_some() { "folded" } else { b };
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
