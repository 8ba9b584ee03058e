//! Gather and scatter: moves whose addresses are read from index tensors at run time.

use std::{cmp::Reverse, slice};

use tremula_kernel::{Buffers, Isa, Kernel, Level, Machine, Operand, Routine, for_level};
use tremula_types::{ElementType, ScatterOp};

use crate::{
    BlockCopy,
    nest::{self, Axis, Blocked, for_each_step},
    number::{
        Combine, Greatest, Least, Number, Product, Sum, Word, with_number, with_type, with_word,
    },
};

const TABLE: usize = 0;
const DENSE: usize = 1;
const INDICES: usize = 2;

/// Addresses are worked out this many at a time, ahead of the moves, which can then overlap their
/// cache misses.
const STRIP: usize = 256;
/// The most that one strip moves, so that a few long slices still make several tasks.
const STRIP_BYTES: usize = 32 << 10;
/// The offset that stands for an index out of range.
const MISSING: isize = isize::MIN;

/// One run-time coordinate into a table.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Index {
    /// Its values, of any integer type, strided over the loop's shape.
    pub operand: Operand,
    /// Values from `-size` up to but not including `size` are in range. Negative ones count from
    /// the end.
    pub size: usize,
    /// The elements of the table that one step moves by.
    pub stride: isize,
}

/// A pairing of each position of a loop with an element of a table: the one at that position by
/// the table's own strides, moved on by each index times its stride. Slices, single elements and
/// several coordinates are all of this form. A position with an index out of range pairs with
/// nothing.
///
/// Both routines take the operands `[table, dense, indices...]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Indexing {
    /// The shape of the loop.
    pub shape: Vec<usize>,
    /// What a gather reads or a scatter changes, strided over the loop's shape: usually with 0
    /// along the dimensions that the indices vary on.
    pub table: Operand,
    /// What a gather writes or a scatter reads, of the table's type.
    pub dense: Operand,
    /// The coordinates.
    pub indices: Vec<Index>,
}

impl Indexing {
    /// Plans a copy from the table to `dense`, with zero where an index is out of range.
    pub fn plan_gather(&self, machine: &Machine) -> Routine {
        let mut axes = self.axes();
        axes.sort_by_key(|axis| Reverse(axis.strides[DENSE].unsigned_abs()));
        let moves = with_word!(self.table.ty.size(), T => gather::<T> as Moves);
        self.plan("gather", axes, moves, [TABLE, DENSE], machine)
    }

    /// Plans an update of the table by `dense`, as if in row-major order, that leaves out the
    /// positions where an index is out of range.
    ///
    /// # Panics
    /// If FP8 elements are to be combined.
    pub fn plan_scatter(&self, op: ScatterOp, machine: &Machine) -> Routine {
        let ty = self.table.ty;
        let moves = match op {
            ScatterOp::Replace => with_word!(ty.size(), T => replace::<T> as Moves),
            ScatterOp::Add if ty == ElementType::Bool => combine::<u8, Greatest>,
            ScatterOp::Add => with_number!(ty, T => combine::<T, Sum> as Moves),
            ScatterOp::Mul => with_number!(ty, T => combine::<T, Product> as Moves),
            ScatterOp::Min => with_number!(ty, T => combine::<T, Least> as Moves),
            ScatterOp::Max => with_number!(ty, T => combine::<T, Greatest> as Moves),
        };
        self.plan("scatter", self.axes(), moves, [DENSE, TABLE], machine)
    }

    fn axes(&self) -> Vec<Axis> {
        let mut operands = vec![&self.table, &self.dense];
        operands.extend(self.indices.iter().map(|index| &index.operand));
        let axis = |dimension| Axis::of(&self.shape, dimension, &operands);
        (0..self.shape.len()).map(axis).collect()
    }

    /// Whether different steps through the table may reach one element, as sliding windows do.
    fn has_windows(&self) -> bool {
        let own = self.table.strides.iter().zip(&self.shape);
        let indexed = self
            .indices
            .iter()
            .map(|index| (&index.stride, &index.size));
        let mut steps: Vec<_> = own
            .chain(indexed)
            .map(|(stride, &size)| (stride.unsigned_abs(), size))
            .collect();
        steps.retain(|&(stride, size)| stride != 0 && size > 1);
        steps.sort_unstable();
        let reach = steps.iter().try_fold(0, |reach, &(stride, size)| {
            (stride > reach).then(|| reach + stride * (size - 1))
        });
        reach.is_none()
    }

    fn plan(
        &self,
        name: &str,
        axes: Vec<Axis>,
        moves: Moves,
        [from, to]: [usize; 2],
        machine: &Machine,
    ) -> Routine {
        let element = self.table.ty.size();
        let bytes = nest::volume(&axes) * element;
        if bytes == 0 {
            return crate::nothing(name);
        }
        let is_slice = |axis: &Axis| axis.strides[INDICES..].iter().all(|&stride| stride == 0);
        let may_overlap = !axes.iter().all(is_slice) && self.has_windows();
        let is_ordered = |axis: &Axis| to == TABLE && (may_overlap || axis.strides[TABLE] == 0);

        let mut axes = nest::coalesce(axes);
        let unit = || Axis::unit(INDICES + self.indices.len());
        let slice = axes.pop_if(|axis| is_slice(axis)).unwrap_or_else(unit);
        let positions = axes.pop().unwrap_or_else(unit);
        let longest = if is_ordered(&slice) {
            slice.size
        } else {
            STRIP_BYTES / element
        };
        let slice = Blocked::new(slice, longest, 1);
        let positions = Blocked::new(positions, STRIP.min(STRIP_BYTES / element / slice.block), 1);

        let mut tiles = nest::tiles(&axes, &[&positions, &slice]);
        tiles.sort_by_key(is_ordered);
        let pieces = nest::volume(&tiles[..tiles.partition_point(|axis| !is_ordered(axis))]);
        let strides = |operand: usize| [0, slice.axis.strides[operand]];
        let description = format!("{name} of {bytes} bytes in slices of {}", slice.axis.size);
        let kernel = Strips {
            tasks: nest::task_count(
                pieces,
                2 * bytes + 8 * bytes / element / slice.block,
                machine,
            ),
            pieces,
            tiles,
            steps: (0..positions.block as isize)
                .map(|at| at * positions.axis.strides[TABLE])
                .collect(),
            coordinates: (self.indices.iter())
                .map(|index| Coordinate::new(index, element, machine.level))
                .collect(),
            copy: BlockCopy::with_byte_strides(machine.level, element, strides(from), strides(to)),
            positions,
            slice,
            moves,
        };
        Routine::single(kernel, description)
    }
}

struct Coordinate {
    size: usize,
    stride: isize,
    resolve: unsafe fn(&Self, *const u8, isize, &mut [isize]),
}

impl Coordinate {
    fn new(index: &Index, element: usize, level: Level) -> Self {
        use ElementType::*;
        Self {
            size: index.size,
            stride: index.stride * element as isize,
            resolve: for_level!(level, S => with_type!(
                index.operand.ty, T, Self::resolve::<S, T>, U8 => u8, I8 => i8, U16 => u16,
                I16 => i16, U32 => u32, I32 => i32, U64 => u64, I64 => i64
            )),
        }
    }

    /// Moves each offset on by its index, or marks it as missing.
    ///
    /// # Safety
    /// The processor has the instruction set, and an index for each offset can be read, `step`
    /// bytes apart.
    unsafe fn resolve<S: Isa, T: Copy + TryInto<isize>>(
        &self,
        indices: *const u8,
        step: isize,
        offsets: &mut [isize],
    ) {
        let (size, stride) = (self.size as isize, self.stride);
        // SAFETY: the caller vouches for both.
        unsafe {
            S::enter(
                #[inline(always)]
                move |_| {
                    for_each_step::<T, 1>(
                        [step],
                        offsets.len(),
                        #[inline(always)]
                        |at, [place]| {
                            let index = indices
                                .offset(place)
                                .cast::<T>()
                                .read()
                                .try_into()
                                .unwrap_or(isize::MAX);
                            let index = if index < 0 { index + size } else { index };
                            let offset = offsets.get_unchecked_mut(at);
                            let in_range =
                                ((index as usize) < size as usize) & (*offset != MISSING);
                            let moved = offset.wrapping_add(index.wrapping_mul(stride));
                            *offset = if in_range { moved } else { MISSING };
                        },
                    );
                },
            )
        }
    }
}

/// Moves a slice of some length for each offset into the table, given the table and the first
/// dense slice. Every offset but [`MISSING`] must be that of a slice of the planned table.
type Moves = unsafe fn(&Strips, *mut u8, *mut u8, &[isize], usize);

struct Strips {
    /// The loops that tasks may share, then those that must run in order.
    tiles: Vec<Axis>,
    /// The positions of the loops that tasks may share.
    pieces: usize,
    tasks: usize,
    positions: Blocked,
    /// How far each position of a strip is from its first, by the table's own stride.
    steps: Vec<isize>,
    slice: Blocked,
    coordinates: Vec<Coordinate>,
    copy: BlockCopy,
    moves: Moves,
}

impl Kernel for Strips {
    fn tasks(&self) -> usize {
        self.tasks
    }

    fn scratch_bytes(&self) -> usize {
        (self.tiles[0].strides.len() + STRIP) * size_of::<isize>()
    }

    unsafe fn run(&self, task: usize, buffers: &Buffers, scratch: *mut u8) {
        let (operands, steps) = (buffers.operands, &self.positions.axis.strides);
        let words = self.scratch_bytes() / size_of::<isize>();
        // SAFETY: scratch is this task's, aligned, and of this size.
        let scratch = unsafe { slice::from_raw_parts_mut(scratch.cast::<isize>(), words) };
        let (offsets, corner) = scratch.split_at_mut(STRIP);
        let each = nest::volume(&self.tiles) / self.pieces;
        let mine = nest::portion(self.pieces, self.tasks, task);
        for tile in mine.start * each..mine.end * each {
            corner.fill(0);
            nest::locate(&self.tiles, tile, corner);
            let offsets = &mut offsets[..self.positions.length(corner[steps.len()])];
            for (offset, step) in offsets.iter_mut().zip(&self.steps) {
                *offset = corner[TABLE] + step;
            }
            // SAFETY: the tile lies in the loop's shape, and `resolve` leaves only offsets that
            // are in the table. No other task's tiles write the same elements.
            unsafe {
                for (operand, coordinate) in (INDICES..).zip(&self.coordinates) {
                    let indices = operands[operand].offset(corner[operand]);
                    (coordinate.resolve)(coordinate, indices, steps[operand], offsets);
                }
                let dense = operands[DENSE].offset(corner[DENSE]);
                let length = self.slice.length(corner[steps.len() + 1]);
                (self.moves)(self, operands[TABLE], dense, offsets, length);
            }
        }
    }
}

impl Strips {
    /// Each slice's first element in the table, if it has one, and in the dense operand.
    #[inline(always)]
    fn pairs<T>(
        &self,
        table: *mut u8,
        dense: *mut u8,
        offsets: &[isize],
    ) -> impl Iterator<Item = (Option<*mut T>, *mut T)> {
        let step = self.positions.axis.strides[DENSE];
        (0..).zip(offsets).map(move |(at, &offset)| {
            let found = (offset != MISSING).then(|| table.wrapping_offset(offset).cast());
            (found, dense.wrapping_offset(at * step).cast())
        })
    }
}

unsafe fn gather<T: Word>(
    plan: &Strips,
    table: *mut u8,
    dense: *mut u8,
    offsets: &[isize],
    length: usize,
) {
    let step = plan.slice.axis.strides[DENSE];
    for (found, to) in plan.pairs::<T>(table, dense, offsets) {
        // SAFETY: see `Moves`.
        unsafe {
            match found {
                Some(from) if length == 1 => to.write(from.read()),
                Some(from) => plan.copy.run(from.cast(), to.cast(), 1, length),
                None => {
                    (0..length as isize).for_each(|at| *to.byte_offset(at * step) = T::default())
                }
            }
        }
    }
}

unsafe fn replace<T: Word>(
    plan: &Strips,
    table: *mut u8,
    dense: *mut u8,
    offsets: &[isize],
    length: usize,
) {
    for (found, from) in plan.pairs::<T>(table, dense, offsets) {
        // SAFETY: see `Moves`.
        unsafe {
            match found {
                Some(to) if length == 1 => to.write(from.read()),
                Some(to) => plan.copy.run(from.cast(), to.cast(), 1, length),
                None => {}
            }
        }
    }
}

unsafe fn combine<T: Number, C: Combine>(
    plan: &Strips,
    table: *mut u8,
    dense: *mut u8,
    offsets: &[isize],
    length: usize,
) {
    let steps = [TABLE, DENSE].map(|operand| plan.slice.axis.strides[operand]);
    for (found, from) in plan.pairs::<T>(table, dense, offsets) {
        let Some(to) = found else { continue };
        // SAFETY: see `Moves`.
        for_each_step::<T, 2>(steps, length, |_, [write, read]| unsafe {
            let to = to.byte_offset(write);
            to.write(C::combine(to.read(), from.byte_offset(read).read()));
        });
    }
}
