//! Cuts a product into jobs for a method, and shares them among tasks.

use std::slice;

use tremula_kernel::{Buffers, Finish, Kernel, Machine, Routine, share};

use crate::{
    Block, Finisher, Sums,
    matrix::Matrix,
    shape::{OUTPUT, Shape, locate},
    slices::{self, Slices},
};

/// The least work that pays for waking another thread.
pub const TASK_CYCLES: f64 = 2500.0;

/// A method's inner loops.
pub trait Multiplier: Send + Sync + 'static {
    /// The scratch that a job needs, a multiple of 64.
    fn scratch_bytes(&self) -> usize;

    /// Computes a job's sums, and completes them.
    ///
    /// # Safety
    /// As for [`Kernel::run`], for the job's matrices. It is within the method's [`Grain`].
    unsafe fn multiply(&self, job: &Job, scratch: *mut u8);
}

/// The jobs that a method wants. None of it depends on the number of threads.
#[derive(Clone, Copy, Debug)]
pub struct Grain {
    /// The most rows and columns in a job.
    pub most: [usize; 2],
    /// The fewest rows and columns at which it is still fast.
    pub least: [usize; 2],
    /// A job starts at a multiple of this many columns, which divides the most.
    pub panel: usize,
    /// A job's own reading or copying of its B costs as much as this many more rows.
    pub edge: usize,
    /// The greatest depth that it sums accurately.
    pub depth: usize,
    /// What it leaves in the sums.
    pub sums: Sums,
}

/// One matrix product, or a part of one.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub a: Matrix,
    pub b: Matrix,
    pub rows: usize,
    /// At least one.
    pub depth: usize,
    pub columns: usize,
    /// Its first row and column in the whole product.
    pub corner: [usize; 2],
    /// The routine's packed buffer.
    pub packed: *mut u8,
    /// Where the sums are made, with adjacent columns.
    pub sums: Matrix,
    /// Their place in the output and the finisher's scratch, unless they are only partial.
    pub target: Option<(Block<'a>, *mut u8)>,
}

impl Job<'_> {
    /// What the register tile does to the sums from this row and column on.
    #[inline]
    pub fn finish(&self, row: usize, column: usize) -> Finish {
        let finish = self
            .target
            .map(|(block, _)| block.moved(row, column).finish());
        finish.unwrap_or_default()
    }

    /// Passes on the whole sums of the part of this size at `corner`.
    ///
    /// # Safety
    /// The part is within the job, and `sums` holds it.
    #[inline]
    pub unsafe fn complete(&self, sums: Matrix, corner: [usize; 2], size: [usize; 2]) {
        if let Some((block, scratch)) = self.target {
            let block = block.moved(corner[0], corner[1]);
            // SAFETY: the job's target covers the job.
            unsafe { block.complete(sums.at, size[0], size[1], scratch) };
        }
    }
}

/// How many tasks to make of `units` equal pieces that take `cycles` in all.
pub fn task_count(units: usize, cycles: f64, machine: &Machine) -> usize {
    let threads = useful_threads(cycles, machine);
    // Spare tasks let a thread that is ahead take over from one that is behind.
    let each = (cycles / (threads as f64 * 64.0 * TASK_CYCLES)) as usize;
    units.min(threads * each.max(1))
}

fn useful_threads(cycles: f64, machine: &Machine) -> usize {
    machine.threads.min((cycles / TASK_CYCLES) as usize).max(1)
}

/// Floats or doubles between the rows of a scratch matrix: whole cache lines, and an odd number
/// of them so that the rows fall in different sets of the cache.
pub fn padded(columns: usize) -> usize {
    (columns.div_ceil(16) | 1) * 16
}

struct Grid<M> {
    multiplier: M,
    shape: Shape,
    grain: Grain,
    slices: Slices,
    /// Into how many parts the rows and the columns are cut.
    parts: [usize; 2],
    tasks: usize,
    /// `None` when the sums go to the workspace.
    finisher: Option<Finisher>,
    /// Whether the sums are made in the output.
    in_place: bool,
    /// Whether a slice is too deep for one job.
    stretched: bool,
    /// Rows and stride of the sums in the scratch.
    largest: [usize; 2],
    /// Where the sums, their double totals and the finisher's part start in the scratch, and
    /// where it ends.
    scratch: [usize; 4],
}

/// Adds to `routine` the phases that run a method, which takes `cycles` on one thread.
pub fn schedule<M: Multiplier>(
    multiplier: M,
    grain: Grain,
    shape: Shape,
    cycles: f64,
    machine: &Machine,
    routine: &mut Routine,
) {
    let slices = Slices::new(&shape, &grain, cycles / TASK_CYCLES);
    let copies = shape.products() * slices.count;
    let parts = cut(&shape, &grain, copies, useful_threads(cycles, machine));
    let stretched = shape.depth.div_ceil(slices.count) > grain.depth || shape.depth == 0;
    let sums = match grain.sums {
        Sums::Finished if stretched => Sums::Raw,
        sums => sums,
    };
    let panels = shape.columns.div_ceil(grain.panel).div_ceil(parts[1]);
    let largest = [shape.rows.div_ceil(parts[0]), padded(panels * grain.panel)];
    let elements = largest[0] * largest[1];
    let in_place = shape.in_place(sums);
    let finisher = (slices.count == 1).then(|| {
        let most = [largest[0], shape.columns.min(panels * grain.panel)];
        shape.finisher(sums, most, in_place.unwrap_or(largest[1] as isize), machine)
    });
    let apart = stretched || (finisher.is_some() && in_place.is_none());
    let mut end = 0;
    let scratch = [
        multiplier.scratch_bytes(),
        usize::from(apart) * elements * sums.ty().size(),
        usize::from(stretched) * elements * size_of::<f64>(),
        finisher.as_ref().map_or(0, Finisher::scratch_bytes),
    ]
    .map(|bytes| {
        end += bytes;
        end
    });

    let tasks = task_count(copies * parts[0] * parts[1], cycles, machine);
    routine.description += &format!(", {} x {} parts", parts[0], parts[1]);
    let second = (slices.count > 1).then(|| {
        routine.description += &format!(", {} slices of the depth", slices.count);
        routine.workspace_bytes = slices.bytes();
        slices::Total::new(slices, &shape, machine)
    });
    routine.phases.push(Box::new(Grid {
        multiplier,
        shape,
        grain,
        slices,
        parts,
        tasks,
        finisher,
        in_place: in_place.is_some(),
        stretched,
        largest,
        scratch,
    }));
    routine.phases.extend(second.map(|it| Box::new(it) as _));
}

/// The numbers of row and column parts that finish `copies` products soonest.
fn cut(shape: &Shape, grain: &Grain, copies: usize, threads: usize) -> [usize; 2] {
    /// Reading A once more, and sharing the cache lines of C at a cut, cost about as much as this
    /// many more columns.
    const EDGE: usize = 24;
    let panels = shape.columns.div_ceil(grain.panel);
    let range = |total: usize, most: usize| {
        let fewest = total.div_ceil(most);
        fewest..=total.min(fewest + threads - 1)
    };
    let choices = range(shape.rows, grain.most[0]).flat_map(|down| {
        range(panels, grain.most[1] / grain.panel).map(move |across| [down, across])
    });
    let time = |&[down, across]: &[usize; 2]| {
        let rows = shape.rows.div_ceil(down);
        let widest = shape.columns.min(panels.div_ceil(across) * grain.panel);
        // A thread's parts are neighbours, so each whole row of them has both the wide and the narrow.
        let each = (copies * down * across).div_ceil(threads);
        (rows + grain.edge) * (each / across * shape.columns + each % across * widest + each * EDGE)
    };
    choices.min_by_key(time).expect("the shape is not empty")
}

impl<M: Multiplier> Kernel for Grid<M> {
    fn tasks(&self) -> usize {
        self.tasks
    }

    fn scratch_bytes(&self) -> usize {
        self.scratch[3]
    }

    fn listing(&self) -> Option<String> {
        self.finisher.as_ref()?.listing()
    }

    unsafe fn run(&self, task: usize, buffers: &Buffers, scratch: *mut u8) {
        let (shape, [down, across], panel) = (&self.shape, self.parts, self.grain.panel);
        let units = shape.products() * self.slices.count * down * across;
        let own = Matrix::new(
            scratch.wrapping_add(self.scratch[0]),
            self.grain.sums.ty(),
            [self.largest[1] as isize, 1],
        );
        let mut index = [0; _];
        for unit in share(units, self.tasks, task) {
            let (copy, part) = (unit / (down * across), unit % (down * across));
            let (product, slice) = (copy / self.slices.count, copy % self.slices.count);
            let index = locate(&shape.batch, product, &mut index);
            let rows = share(shape.rows, down, part / across);
            let panels = share(shape.columns.div_ceil(panel), across, part % across);
            let columns = panels.start * panel..shape.columns.min(panels.end * panel);
            let depth = share(shape.depth, self.slices.count, slice);
            let block = self.finisher.as_ref().map(|finisher| {
                let block = finisher.at(&buffers.operands[OUTPUT..], index);
                block.moved(rows.start, columns.start)
            });
            let sums = match block {
                Some(block) if self.in_place => block.output(),
                Some(_) => own,
                None => {
                    (self.slices.sums(buffers, product, slice)).moved(rows.start, columns.start)
                }
            };
            // SAFETY: the units divide the product among them, and the scratch was sized for the
            // largest.
            unsafe {
                let job = Job {
                    a: (shape.a.matrix(buffers, index)).moved(rows.start, depth.start),
                    b: (shape.b.matrix(buffers, index)).moved(depth.start, columns.start),
                    rows: rows.len(),
                    depth: depth.len(),
                    columns: columns.len(),
                    corner: [rows.start, columns.start],
                    packed: buffers.packed,
                    sums,
                    target: block.map(|block| (block, scratch.add(self.scratch[2]))),
                };
                if self.stretched {
                    self.multiply_in_stretches(&job, own, scratch);
                } else {
                    self.multiplier.multiply(&job, scratch);
                }
            }
        }
    }
}

impl<M: Multiplier> Grid<M> {
    /// Sums any depth, zero included: each stretch in `own`, and their total in doubles.
    unsafe fn multiply_in_stretches(&self, job: &Job, own: Matrix, scratch: *mut u8) {
        let size = [job.rows, job.columns];
        // SAFETY: the scratch has room for the totals, and each matrix has the job's size.
        unsafe {
            let totals = scratch.add(self.scratch[1]).cast::<f64>();
            totals.write_bytes(0, size[0] * size[1]);
            let totals = slice::from_raw_parts_mut(totals, size[0] * size[1]);
            let row_of = |sums: Matrix, row| sums.moved(row, 0).at.cast::<f32>();
            for start in (0..job.depth).step_by(self.grain.depth) {
                let stretch = Job {
                    a: job.a.moved(0, start),
                    b: job.b.moved(start, 0),
                    depth: self.grain.depth.min(job.depth - start),
                    sums: own,
                    target: None,
                    ..*job
                };
                self.multiplier.multiply(&stretch, scratch);
                for (row, totals) in totals.chunks_mut(size[1]).enumerate() {
                    let sums = slice::from_raw_parts(row_of(own, row), size[1]);
                    for (total, &sum) in totals.iter_mut().zip(sums) {
                        *total += f64::from(sum);
                    }
                }
            }
            for (row, totals) in totals.chunks(size[1]).enumerate() {
                let sums = row_of(job.sums, row);
                for (column, &total) in totals.iter().enumerate() {
                    match self.grain.sums {
                        Sums::Double => sums.cast::<f64>().add(column).write(total),
                        _ => sums.add(column).write(total as f32),
                    }
                }
            }
            job.complete(job.sums, [0, 0], size);
        }
    }
}
