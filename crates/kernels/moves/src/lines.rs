//! The independent lines along one dimension, which sorts and scans work on.

use std::cmp::Reverse;

use tremula_kernel::{Machine, Operand};

use crate::nest::{self, Axis, Blocked};

/// The most lines in a bundle: few enough for a value of each to stay in the first-level cache.
pub const BUNDLE: usize = 512;

/// The lines of `N` operands, in bundles of neighbours. The first operand decides their order.
pub struct Lines<const N: usize> {
    /// The elements of a line.
    pub length: usize,
    /// Bytes between the elements of a line.
    pub along: [isize; N],
    /// Bytes between the lines of a bundle.
    pub across: [isize; N],
    pub tasks: usize,
    bundle: Blocked,
    bundles: Vec<Axis>,
}

impl<const N: usize> Lines<N> {
    /// `effort` is the work on an element, as the bytes that could be moved meanwhile.
    pub fn new(
        shape: &[usize],
        dimension: usize,
        operands: [&Operand; N],
        effort: usize,
        machine: &Machine,
    ) -> Self {
        let axis = |dimension| Axis::of(shape, dimension, &operands);
        let mut axes: Vec<_> = (0..shape.len()).map(axis).collect();
        let work = nest::volume(&axes).saturating_mul(effort);
        let line = axes.remove(dimension);
        axes.sort_by_key(|axis| Reverse(axis.strides[0].unsigned_abs()));
        let mut axes = nest::coalesce(axes);
        let lines = nest::volume(&axes);
        let tasks = nest::task_count(lines, work, machine);
        let neighbours = axes.pop().unwrap_or(Axis::unit(N));
        let [along, across] =
            [&line, &neighbours].map(|axis| std::array::from_fn(|at| axis.strides[at]));
        let sharers = if across[0].abs() < along[0].abs() {
            tasks.min(machine.threads)
        } else {
            tasks
        };
        let bundle = Blocked::new(neighbours, BUNDLE.min(lines.div_ceil(sharers)), 1);
        let bundles = nest::tiles(&axes, &[&bundle]);
        Self {
            length: line.size,
            along,
            across,
            tasks: tasks.min(nest::volume(&bundles)),
            bundle,
            bundles,
        }
    }

    /// Whether to advance a bundle's lines together: they are closer to each other than their own
    /// elements are, and enough to fill a vector.
    pub fn are_interleaved(&self) -> bool {
        self.across[0].abs() < self.along[0].abs() && self.bundle.block >= 4
    }

    /// The first elements of each of a task's bundles, and how many lines it has.
    pub fn of_task(
        &self,
        task: usize,
        operands: [*mut u8; N],
    ) -> impl Iterator<Item = ([*mut u8; N], usize)> {
        let mine = nest::portion(nest::volume(&self.bundles), self.tasks, task);
        // Nests have at most three operands here, and one more counts where the bundle starts.
        mine.map(move |bundle| {
            let mut offsets = [0; 4];
            nest::locate(&self.bundles, bundle, &mut offsets);
            let first = std::array::from_fn(|at| operands[at].wrapping_offset(offsets[at]));
            (first, self.bundle.length(offsets[N]))
        })
    }

    /// An operand's element at a position of one of a bundle's lines.
    #[inline(always)]
    pub fn element<T>(
        &self,
        first: &[*mut u8; N],
        operand: usize,
        line: usize,
        at: usize,
    ) -> *mut T {
        let offset = line as isize * self.across[operand] + at as isize * self.along[operand];
        first[operand].wrapping_offset(offset).cast()
    }
}
