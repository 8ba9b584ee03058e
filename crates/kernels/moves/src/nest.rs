//! Loop nests over several strided operands at once.

use std::{array, ops::Range};

use tremula_kernel::{Machine, Operand};

/// Memory traffic that is worth a task: several times what handing it to a thread costs.
const TASK_BYTES: usize = 64 << 10;

/// One loop of a nest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Axis {
    /// How many times it runs.
    pub size: usize,
    /// The bytes that each operand moves by.
    pub strides: Vec<isize>,
}

impl Axis {
    /// The loop along one dimension of some operands.
    pub fn of(shape: &[usize], dimension: usize, operands: &[&Operand]) -> Self {
        let bytes = |operand: &&Operand| operand.strides[dimension] * operand.ty.size() as isize;
        let size = shape[dimension];
        let strides = operands.iter().map(bytes).collect();
        Self { size, strides }
    }

    /// A loop that runs once.
    pub fn unit(operands: usize) -> Self {
        let strides = vec![0; operands];
        Self { size: 1, strides }
    }

    /// A loop of `size` steps, each `step` of this one's.
    pub fn stepped(&self, size: usize, step: usize) -> Self {
        let strides = self.strides.iter().map(|s| s * step as isize).collect();
        Self { size, strides }
    }

    /// Runs the loop backwards if `operand` descends along it, moving each operand's origin to
    /// the other end.
    pub fn ascend(&mut self, operand: usize, origins: &mut [isize]) {
        if self.strides[operand] < 0 {
            for (stride, origin) in self.strides.iter_mut().zip(origins) {
                *origin += *stride * (self.size as isize - 1);
                *stride = -*stride;
            }
        }
    }
}

/// The loops, outermost first, without those that run once, and with neighbours joined where
/// every operand allows it. The order of visits stays the same.
pub fn coalesce(axes: impl IntoIterator<Item = Axis>) -> Vec<Axis> {
    let mut joined: Vec<Axis> = Vec::new();
    for axis in axes.into_iter().filter(|axis| axis.size != 1) {
        match joined.last_mut() {
            Some(outer) if outer.strides == axis.stepped(1, axis.size).strides => {
                outer.size *= axis.size;
                outer.strides = axis.strides;
            }
            _ => joined.push(axis),
        }
    }
    joined
}

/// How many positions a nest visits.
pub fn volume(axes: &[Axis]) -> usize {
    axes.iter().map(|axis| axis.size).product()
}

/// Adds to `offsets` those of a nest's position number `position`.
#[inline]
pub fn locate(axes: &[Axis], mut position: usize, offsets: &mut [isize]) {
    for axis in axes.iter().rev() {
        if position == 0 {
            break;
        }
        for (offset, stride) in offsets.iter_mut().zip(&axis.strides) {
            *offset += (position % axis.size) as isize * stride;
        }
        position /= axis.size;
    }
}

/// The offsets of the `N` operands of a nest at each of a range of positions.
#[inline]
pub(crate) fn walk<const N: usize>(
    axes: &[Axis],
    positions: Range<usize>,
) -> impl Iterator<Item = [isize; N]> {
    let (size, strides): (_, [isize; N]) = axes.last().map_or((1, [0; N]), |inner| {
        (inner.size, array::from_fn(|operand| inner.strides[operand]))
    });
    let (mut offsets, mut wrap) = ([0; N], positions.start);
    positions.map(move |position| {
        if position == wrap {
            offsets = [0; N];
            locate(axes, position, &mut offsets);
            wrap += size - position % size;
        } else {
            offsets = array::from_fn(|operand| offsets[operand] + strides[operand]);
        }
        offsets
    })
}

/// Visits `count` steps with the offset of each operand. The loop is compiled a second time for
/// operands that are all contiguous `T`s, which the compiler can then vectorise.
#[inline(always)]
pub(crate) fn for_each_step<T, const N: usize>(
    strides: [isize; N],
    count: usize,
    mut visit: impl FnMut(usize, [isize; N]),
) {
    let element = size_of::<T>() as isize;
    if strides.iter().all(|&stride| stride == element) {
        for at in 0..count {
            visit(at, [at as isize * element; N]);
        }
    } else {
        for at in 0..count {
            visit(at, array::from_fn(|operand| at as isize * strides[operand]));
        }
    }
}

/// An axis cut into blocks, of which the last may be short.
#[derive(Clone, Debug)]
pub struct Blocked {
    /// The whole axis.
    pub axis: Axis,
    /// The length of a block.
    pub block: usize,
}

impl Blocked {
    /// Cuts `axis` into blocks of about equal length, at most `limit`, and a multiple of
    /// `grain` where that leaves room.
    pub fn new(axis: Axis, limit: usize, grain: usize) -> Self {
        let grain = if limit < grain { 1 } else { grain };
        let limit = if axis.size <= limit {
            limit
        } else {
            limit - limit % grain
        };
        let even = axis.size.div_ceil(axis.size.div_ceil(limit.max(1)).max(1));
        let block = even.next_multiple_of(grain).min(axis.size).max(1);
        Self { axis, block }
    }

    /// The length of the block that starts at element `start`.
    #[inline]
    pub fn length(&self, start: isize) -> usize {
        self.block.min(self.axis.size - start as usize)
    }

    /// The length of the last block.
    pub fn last(&self) -> usize {
        (self.axis.size - 1) % self.block + 1
    }
}

/// The nest over `outer` and then the blocks of each `inner` axis. After the operands' offsets it
/// counts, for each of those axes, the element that the block starts at.
pub fn tiles(outer: &[Axis], inner: &[&Blocked]) -> Vec<Axis> {
    let with_starts = |mut axis: Axis, which: Option<usize>| {
        let start = |at: usize| {
            if which == Some(at) {
                inner[at].block
            } else {
                0
            }
        };
        let starts = (0..inner.len()).map(|at| start(at) as isize);
        axis.strides.extend(starts);
        axis
    };
    let blocks = inner
        .iter()
        .enumerate()
        .map(|(at, &Blocked { axis, block })| {
            with_starts(axis.stepped(axis.size.div_ceil(*block), *block), Some(at))
        });
    let outer = outer.iter().map(|axis| with_starts(axis.clone(), None));
    outer.chain(blocks).collect()
}

/// How many tasks should share `pieces` independent pieces of work that move `bytes` in all.
pub fn task_count(pieces: usize, bytes: usize, machine: &Machine) -> usize {
    // A few tasks a thread let the others make up for one that is held up.
    let wanted = (bytes / TASK_BYTES).clamp(1, 4 * machine.threads);
    let even = wanted - wanted % machine.threads.min(wanted);
    even.min(pieces)
}

/// One task's pieces. Any run of tasks gets its fair share, since the longer ones are spread out.
#[inline]
pub fn portion(pieces: usize, tasks: usize, task: usize) -> Range<usize> {
    pieces * task / tasks..pieces * (task + 1) / tasks
}
