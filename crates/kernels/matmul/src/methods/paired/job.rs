//! A job's loops: groups of rows, blocks of the depth, and blocks of columns.

use std::{ops::Range, slice};

use tremula_kernel::{Microkernel, Product, Rows, share};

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

    /// The block of B to fetch while these rows meet the one with this corner and size.
    fn next_block(
        &self,
        job: &Job,
        rows: &Range<usize>,
        [start, column]: [usize; 2],
        [depth, columns]: [usize; 2],
    ) -> Option<*const f32> {
        let next = match (column + columns < job.columns, start + depth < job.depth) {
            _ if self.blocking.b_stays && rows.start > 0 => None,
            (true, _) => Some(job.b.moved(start, column + columns)),
            (false, true) => Some(job.b.moved(start + depth, 0)),
            (false, false) => (rows.end < job.rows && !self.blocking.b_stays).then_some(job.b),
        };
        next.map(|it| it.at.cast_const().cast())
    }

    /// Adds to the sums the plain product of some rows and a balanced panel, which is `product`'s B.
    unsafe fn add_plain_rows(
        &self,
        product: &Product,
        rows: impl Iterator<Item = usize>,
        factors: &[f32],
        notes: &PanelNotes,
        scratch: *mut u8,
    ) {
        let [b, c] = [Part::Restored, Part::PlainSums].map(|part| self.part(scratch, part));
        let panel = self.tiles.panel();
        // SAFETY: the scratch has room for a panel and its sums, and the rows are the product's.
        unsafe {
            (self.restore)(product.b, factors, notes, b);
            self.plain.run(&Product {
                b,
                c,
                c_stride: panel as isize,
                ..*product
            });
            for (index, row) in rows.enumerate() {
                let from = slice::from_raw_parts(c.add(index * panel), product.columns);
                let to = product.c.offset(row as isize * product.c_stride);
                let to = slice::from_raw_parts_mut(to, product.columns);
                to.iter_mut().zip(from).for_each(|(to, from)| *to += from);
            }
        }
    }

    /// Multiplies these rows by one block of the depth, in all the job's columns.
    unsafe fn cross(&self, job: &Job, rows: Range<usize>, block: usize, scratch: *mut u8) {
        let (panel, start) = (self.tiles.panel(), block * self.blocking.depth);
        let depth = self.blocking.depth.min(job.depth - start);
        let (row, height, whole) = (rows.start, rows.len(), start + depth == job.depth);
        let (factors, panels) = self.notes.of_block(job.packed, block);
        let scaled = self.part(scratch, Part::Scaled);
        let [mut offsets, mut plain_offsets] = [[0; MOST_GROUP]; 2];
        // SAFETY: the notes were prepared for every panel, any bits are valid notes of rows, and
        // each product below lies within the job.
        unsafe {
            let panels = panels.add(job.corner[1] / panel);
            let panels = slice::from_raw_parts(panels, job.columns.div_ceil(panel));
            let notes = &mut *self.part(scratch, Part::Notes).cast::<RowNotes>();
            let source = self.source(
                self.runs(job, rows.clone(), start),
                depth,
                &mut offsets,
                scratch,
            );
            let any_balanced = panels.iter().any(|it| it.balanced);
            let any_plain = any_balanced && (self.scale_rows)(source, &*factors, scaled, notes);
            let plain_rows =
                (0..usize::from(any_plain) * height).filter(|&row| notes.is_plain(row));
            let plain_count = (plain_rows.clone().zip(&mut plain_offsets))
                .map(|(row, offset)| *offset = source.offsets[row])
                .count();

            let b_panel = job.b.strides[1] * panel as isize;
            let part = |column: usize, columns: usize| Product {
                rows: height,
                columns,
                depth,
                a: source.at,
                a_rows: Rows::Listed(source.offsets),
                b: job.b.moved(start, column).at.cast(),
                b_step: panel as isize,
                b_panel,
                c: job.sums.moved(row, column).at.cast(),
                c_stride: job.sums.strides[0],
                ..Product::EMPTY
            };
            let finished = |column: usize, columns: usize| Product {
                accumulate: start > 0,
                finish: if whole {
                    job.finish(row, column)
                } else {
                    Default::default()
                },

                ..part(column, columns)
            };
            for (column, columns) in blocks(job.columns, self.blocking.columns) {
                let panels = &panels[column / panel..(column + columns).div_ceil(panel)];
                for ((within, width), it) in blocks(columns, panel).zip(panels) {
                    if !it.balanced {
                        let product = finished(column + within, width);
                        self.plain.run(&Product {
                            fetch_ahead: true,
                            ..product
                        });
                    } else if plain_count > 0 {
                        let product = Product {
                            rows: plain_count,
                            a_rows: Rows::Listed(&plain_offsets),
                            ..part(column + within, width)
                        };
                        for row in (0..height).filter(|_| start == 0) {
                            product
                                .c
                                .offset(row as isize * product.c_stride)
                                .write_bytes(0, width);
                        }
                        self.add_plain_rows(
                            &product,
                            plain_rows.clone(),
                            &(&*factors)[..depth],
                            it,
                            scratch,
                        );
                    }
                }
                if any_balanced {
                    self.tiles.run(&Crossing {
                        product: Product {
                            a: scaled,
                            accumulate: start > 0 || plain_count > 0,
                            ..finished(column, columns)
                        },
                        rows: notes,
                        panels,
                        ahead: self.next_block(job, &rows, [start, column], [depth, columns]),
                    });
                }
                if whole {
                    job.complete(
                        job.sums.moved(row, column),
                        [row, column],
                        [height, columns],
                    );
                }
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
