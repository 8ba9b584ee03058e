//! A job's loops: groups of rows, blocks of the depth, and blocks of columns.

use std::{ops::Range, slice};

use tremula_kernel::{Finish, Microkernel, Product, Rows, share};

use super::{
    Blocking, MOST_DEPTH, MOST_GROUP, Stack,
    left::{MOST_TOGETHER, RowNotes, Source},
    right::{Factors, Notes, PanelNotes},
    tiles::{Crossing, Tiles},
};
use crate::{
    Copier, Matrix, Panels,
    grid::{Job, Multiplier},
    methods::blocks,
};

pub struct Loops {
    pub blocking: Blocking,
    pub stack: Stack,
    /// Whether A is not rows of floats.
    pub widens: bool,
    pub notes: Notes,
    pub tiles: Tiles,
    pub plain: &'static Microkernel,
    pub copier: Copier,
    pub scale_rows: unsafe fn(Source, &Factors, *mut f32, &mut RowNotes) -> bool,
    pub restore: unsafe fn(*const f32, &[f32], &PanelNotes, *mut f32),
}

/// The parts of the scratch, in order.
#[derive(Clone, Copy)]
enum Part {
    Notes,
    Scaled,
    Widened,
    /// A panel with B's own values.
    Restored,
    /// Its product with the plain rows.
    PlainSums,
    End,
}

impl Loops {
    fn start_of(&self, part: Part) -> usize {
        let rows = self.blocking.group.next_multiple_of(MOST_TOGETHER);
        let floats = [
            size_of::<RowNotes>() / size_of::<f32>(),
            rows * MOST_DEPTH,
            usize::from(self.widens) * rows * MOST_DEPTH,
            MOST_DEPTH * self.tiles.panel(),
            rows * self.tiles.panel(),
        ];
        floats[..part as usize].iter().sum::<usize>() * size_of::<f32>()
    }

    fn part(&self, scratch: *mut u8, part: Part) -> *mut f32 {
        scratch.wrapping_add(self.start_of(part)).cast()
    }

    /// These rows of a job's A from step `start` on, as runs that each have one stride.
    fn runs(
        &self,
        job: &Job,
        rows: Range<usize>,
        start: usize,
    ) -> impl Iterator<Item = (Matrix, usize)> {
        let (Stack { rows: each, skip }, mut row) = (self.stack, rows.start);
        std::iter::from_fn(move || {
            let (matrix, within) = ((job.corner[0] + row) / each, (job.corner[0] + row) % each);
            let count = (each - within).min(rows.end - row);
            let run = job.a.moved(row, start).offset(matrix as isize * skip);
            row += count;
            (count > 0).then_some((run, count))
        })
    }

    /// Finds a block of A as rows of floats, widening it if need be.
    unsafe fn source<'a>(
        &self,
        runs: impl Iterator<Item = (Matrix, usize)>,
        depth: usize,
        offsets: &'a mut [isize],
        scratch: *mut u8,
    ) -> Source<'a> {
        let (mut at, mut rows) = (None::<*const f32>, 0);
        for (mut run, count) in runs {
            if self.widens {
                let to = self
                    .part(scratch, Part::Widened)
                    .wrapping_add(rows * MOST_DEPTH);
                // SAFETY: the run is within the job, and the scratch has room for a group.
                unsafe {
                    self.copier
                        .widen(run, Panels::rows(to, MOST_DEPTH), [count, depth])
                };
                run = Matrix::floats(to, MOST_DEPTH);
            }
            let first = run.at.cast_const().cast::<f32>();
            // SAFETY: all the runs are in one operand, or all in the scratch.
            let start = unsafe { first.offset_from(*at.get_or_insert(first)) };
            for (row, offset) in offsets[rows..][..count].iter_mut().enumerate() {
                *offset = start + row as isize * run.strides[0];
            }
            rows += count;
        }
        Source {
            at: at.expect("a group has rows"),
            offsets: &offsets[..rows],
            depth,
        }
    }

    /// Multiplies these rows by one block of the depth, in all the job's columns.
    unsafe fn cross(&self, job: &Job, rows: Range<usize>, block: usize, scratch: *mut u8) {
        let (panel, start) = (self.tiles.panel(), block * self.blocking.depth);
        let steps = start..job.depth.min(start + self.blocking.depth);
        let (factors, panels) = self.notes.of_block(job.packed, block);
        let [mut offsets, mut plain_offsets] = [[0; MOST_GROUP]; 2];
        // SAFETY: the notes were prepared for every panel, any bits are valid notes of rows, and the
        // scratch has room for a group.
        unsafe {
            let panels = panels.add(job.corner[1] / panel);
            let panels = slice::from_raw_parts(panels, job.columns.div_ceil(panel));
            let notes = &mut *self.part(scratch, Part::Notes).cast::<RowNotes>();
            let runs = self.runs(job, rows.clone(), start);
            let source = self.source(runs, steps.len(), &mut offsets, scratch);
            let (pairs, mut plain) = (panels.iter().any(|it| it.balanced), 0);
            if pairs
                && (self.scale_rows)(source, &*factors, self.part(scratch, Part::Scaled), notes)
            {
                for row in notes.plain_rows(rows.len()) {
                    plain_offsets[plain] = source.offsets[row];
                    plain += 1;
                }
            }
            let group = Group {
                loops: self,
                job,
                rows,
                steps,
                source,
                plain_offsets: &plain_offsets[..plain],
                notes: pairs.then_some(notes),
                factors: &*factors,
                panels,
                scratch,
            };
            for (column, columns) in blocks(job.columns, self.blocking.columns) {
                group.multiply(column..column + columns);
            }
        }
    }
}

/// Some rows of a job in one block of its depth, ready to meet the columns.
struct Group<'a> {
    loops: &'a Loops,
    job: &'a Job<'a>,
    rows: Range<usize>,
    steps: Range<usize>,
    /// The rows' own values, and where those that take the plain product start.
    source: Source<'a>,
    plain_offsets: &'a [isize],
    /// `None` if no panel is balanced, and so the rows were not scaled.
    notes: Option<&'a RowNotes>,
    factors: &'a Factors,
    panels: &'a [PanelNotes],
    scratch: *mut u8,
}

impl Group<'_> {
    fn is_last(&self) -> bool {
        self.steps.end == self.job.depth
    }

    /// The plain product in these columns, if their panels hold B's own values.
    fn product(&self, columns: Range<usize>) -> Product<'_> {
        let (job, panel) = (self.job, self.loops.tiles.panel() as isize);
        let finish = self
            .is_last()
            .then(|| job.finish(self.rows.start, columns.start));
        Product {
            rows: self.rows.len(),
            columns: columns.len(),
            depth: self.steps.len(),
            a: self.source.at,
            a_rows: Rows::Listed(self.source.offsets),
            b: job.b.moved(self.steps.start, columns.start).at.cast(),
            b_step: panel,
            b_panel: job.b.strides[1] * panel,
            c: job.sums.moved(self.rows.start, columns.start).at.cast(),
            c_stride: job.sums.strides[0],
            accumulate: self.steps.start > 0,
            finish: finish.unwrap_or_default(),
            ..Product::EMPTY
        }
    }

    /// The block of B to fetch during the one that ends at this column.
    fn next_block(&self, column: usize) -> Option<*const f32> {
        let (job, stays) = (self.job, self.loops.blocking.b_stays);
        let next = match (column < job.columns, self.is_last()) {
            _ if stays && self.rows.start > 0 => None,
            (true, _) => Some(job.b.moved(self.steps.start, column)),
            (false, false) => Some(job.b.moved(self.steps.end, 0)),
            (false, true) => (self.rows.end < job.rows && !stays).then_some(job.b),
        };
        next.map(|it| it.at.cast_const().cast())
    }

    /// Adds the terms of a block of columns to the sums, and completes those that are then whole.
    unsafe fn multiply(&self, columns: Range<usize>) {
        let (loops, panel) = (self.loops, self.loops.tiles.panel());
        let panels = &self.panels[columns.start / panel..columns.end.div_ceil(panel)];
        // SAFETY: each product lies within the job.
        unsafe {
            for (first, notes) in columns.clone().step_by(panel).zip(panels) {
                let product = || self.product(first..columns.end.min(first + panel));
                if !notes.balanced {
                    loops.plain.run(&Product {
                        fetch_ahead: true,
                        ..product()
                    });
                } else if !self.plain_offsets.is_empty() {
                    self.add_plain_rows(&product(), notes);
                }
            }
            if let Some(rows) = self.notes {
                let mut product = self.product(columns.clone());
                product.a = loops.part(self.scratch, Part::Scaled);
                product.accumulate |= !self.plain_offsets.is_empty();
                let ahead = self.next_block(columns.end);
                loops.tiles.run(&Crossing {
                    product,
                    rows,
                    panels,
                    ahead,
                });
            }
            if self.is_last() {
                let corner = [self.rows.start, columns.start];
                let sums = self.job.sums.moved(corner[0], corner[1]);
                self.job
                    .complete(sums, corner, [self.rows.len(), columns.len()]);
            }
        }
    }

    /// Adds the plain rows' part of the product with one balanced panel, starting every row's sums
    /// if need be. The tiles then add zeros to those rows, and finish them with the others.
    unsafe fn add_plain_rows(&self, product: &Product, panel: &PanelNotes) {
        let (loops, stride) = (self.loops, self.loops.tiles.panel());
        let [b, c] = [Part::Restored, Part::PlainSums].map(|part| loops.part(self.scratch, part));
        // SAFETY: the scratch has room for a panel and its sums, and the rows are the product's.
        unsafe {
            (loops.restore)(product.b, &self.factors[..product.depth], panel, b);
            loops.plain.run(&Product {
                rows: self.plain_offsets.len(),
                a_rows: Rows::Listed(self.plain_offsets),
                b,
                c,
                c_stride: stride as isize,
                accumulate: false,
                finish: Finish::default(),
                fetch_ahead: true,
                next_b: Some(product.b.wrapping_offset(product.b_panel)),
                ..*product
            });
            let sums_of = |row: usize| product.c.offset(row as isize * product.c_stride);
            if !product.accumulate {
                (0..product.rows).for_each(|row| sums_of(row).write_bytes(0, product.columns));
            }
            let rows = self.notes.iter().flat_map(|it| it.plain_rows(product.rows));
            for (index, row) in rows.enumerate() {
                let from = slice::from_raw_parts(c.add(index * stride), product.columns);
                let to = slice::from_raw_parts_mut(sums_of(row), product.columns);
                to.iter_mut().zip(from).for_each(|(to, from)| *to += from);
            }
        }
    }
}

impl Multiplier for Loops {
    fn scratch_bytes(&self) -> usize {
        self.start_of(Part::End)
    }

    unsafe fn multiply(&self, job: &Job, scratch: *mut u8) {
        // Whole tiles in every group but the last.
        let height = self.tiles.height;
        let (strips, groups) = (
            job.rows.div_ceil(height),
            job.rows.div_ceil(self.blocking.group),
        );
        for group in 0..groups {
            let strips = share(strips, groups, group);
            let rows = strips.start * height..job.rows.min(strips.end * height);
            for block in 0..job.depth.div_ceil(self.blocking.depth) {
                // SAFETY: the block is within the job.
                unsafe { self.cross(job, rows.clone(), block, scratch) };
            }
        }
    }
}
