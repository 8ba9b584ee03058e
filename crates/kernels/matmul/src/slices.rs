//! Shares a long inner dimension among threads, when the output is too small to share.

use std::slice;

use tremula_kernel::{Buffers, Kernel, Machine, share};

use crate::{
    Finisher, Sums,
    grid::{self, Grain},
    matrix::Matrix,
    shape::{OUTPUT, Shape, locate},
};

/// The jobs that are wanted. The number of threads may not decide, as slices change the bits.
const JOBS: usize = 8;
/// Adding a slice's sums to the others is cheap beside making them at this depth.
const LEAST_DEPTH: usize = 256;
/// Columns that the second phase adds at a time.
const RUN: usize = 512;

/// The slices of the depth, and their sums in the workspace.
#[derive(Clone, Copy, Debug)]
pub struct Slices {
    pub count: usize,
    products: usize,
    rows: usize,
    stride: usize,
}

impl Slices {
    /// `worth` is how many tasks the work would pay for.
    pub fn new(shape: &Shape, grain: &Grain, worth: f64) -> Self {
        let parts = shape.rows.div_ceil(grain.least[0]) * shape.columns.div_ceil(grain.least[1]);
        // The deeper a slice is beside the output's shorter side, the less its sums cost.
        let least_depth = LEAST_DEPTH.max(8 * shape.rows.min(shape.columns));
        let wanted = JOBS / (parts * shape.products());
        let count = wanted
            .min(shape.depth / least_depth)
            .min((worth / 4.0) as usize);
        Self {
            count: if grain.sums == Sums::Double {
                1
            } else {
                1 << count.max(1).ilog2()
            },
            products: shape.products(),
            rows: shape.rows,
            stride: shape.columns.next_multiple_of(16),
        }
    }

    pub fn bytes(&self) -> usize {
        self.products * self.count * self.rows * self.stride * size_of::<f32>()
    }

    #[inline]
    pub fn sums(&self, buffers: &Buffers, product: usize, slice: usize) -> Matrix {
        Matrix::floats(buffers.workspace.cast(), self.stride)
            .moved((product * self.count + slice) * self.rows, 0)
    }
}

/// The second phase: adds the slices' sums in order, and completes them.
pub struct Total {
    slices: Slices,
    batch: Vec<usize>,
    columns: usize,
    finisher: Finisher,
    tasks: usize,
}

impl Total {
    pub fn new(slices: Slices, shape: &Shape, machine: &Machine) -> Self {
        let runs = slices.products * slices.rows * shape.columns.div_ceil(RUN);
        Self {
            slices,
            batch: shape.batch.clone(),
            columns: shape.columns,
            finisher: shape.finisher(Sums::Raw, [1, RUN], RUN as isize, machine),
            tasks: grid::task_count(runs, slices.bytes() as f64 / 8.0, machine),
        }
    }
}

impl Kernel for Total {
    fn tasks(&self) -> usize {
        self.tasks
    }

    fn scratch_bytes(&self) -> usize {
        self.finisher.scratch_bytes()
    }

    fn listing(&self) -> Option<String> {
        self.finisher.listing()
    }

    unsafe fn run(&self, task: usize, buffers: &Buffers, scratch: *mut u8) {
        let Slices {
            count,
            products,
            rows,
            ..
        } = self.slices;
        let (across, mut index) = (self.columns.div_ceil(RUN), [0; _]);
        for run in share(products * rows * across, self.tasks, task) {
            let (product, row, column) =
                (run / across / rows, run / across % rows, run % across * RUN);
            let (mut totals, columns) = ([0.0; RUN], RUN.min(self.columns - column));
            for slice in 0..count {
                let sums = self.slices.sums(buffers, product, slice).moved(row, column);
                // SAFETY: the first phase wrote this run of every slice.
                let sums = unsafe { slice::from_raw_parts(sums.at.cast::<f32>(), columns) };
                totals
                    .iter_mut()
                    .zip(sums)
                    .for_each(|(total, sum)| *total += sum);
            }
            let index = locate(&self.batch, product, &mut index);
            let block = self.finisher.at(&buffers.operands[OUTPUT..], index);
            // SAFETY: the run lies within the output, and the scratch is the finisher's.
            unsafe {
                block
                    .moved(row, column)
                    .complete(totals.as_ptr(), 1, columns, scratch)
            };
        }
    }
}
