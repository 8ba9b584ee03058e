//! For network layers, on cores whose vector adders would otherwise idle. It uses Winograd's inner
//! product of 1968:
//!
//! ```text
//! a0*b0 + a1*b1 = (a0 + b1) * (a1 + b0) - a0*a1 - b0*b1
//! ```
//!
//! The last two terms are summed once for each row of A and each column of B. A pair and a plain
//! step then take two additions and two multiply-adds, which such a core starts in one cycle.
//!
//! The additions lose digits unless their terms have like sizes. So [`right`] balances the constant
//! B, [`left`] scales each row of A to match, and [`tiles`] undoes both on the sums. All the scales
//! are powers of two. A row or a panel that no scale evens out takes the plain product, on its own
//! values, so a row's bits never depend on the other rows.

mod job;
mod left;
mod right;
mod tiles;

use tremula_kernel::{Machine, Microkernel, Routine, for_level, prelude::*};

use super::{Candidate, cost, even_block};
use crate::{
    Copier, Sums,
    grid::{self, Grain},
    prepack::prepack,
    shape::Shape,
    slices::Slices,
};
use tiles::Tiles;

const PANEL_VECTORS: usize = 2;
/// The greatest depth of a block, and the floats between scaled rows: an odd number of cache lines.
const MOST_DEPTH: usize = 528;
/// Blocks whose sums may be added one after another within the error bound.
const MOST_BLOCKS: usize = 128;
/// The most rows that are scaled together.
const MOST_GROUP: usize = 240;
/// With fewer rows than this, fetching B sets the pace, and the plain tiles fetch it better.
const LEAST_ROWS: usize = 48;
/// With fewer rows than this, threads share out the columns.
const FEW_ROWS: usize = 128;
/// The bits of a float's exponent.
const EXPONENT: u32 = 0x7f80_0000;

/// The reciprocals of positive powers of two, and zero for zero.
#[inline(always)]
fn reciprocal<S: Isa>(simd: S, powers: Vector<S>) -> Vector<S> {
    let inverse = S::f32s::from_bits((powers.to_bits() ^ EXPONENT) - (1 << 23));
    powers.simd_eq(0.0).select(simd.splat(0.0), inverse)
}

#[derive(Clone, Copy)]
struct Blocking {
    /// Rows of A that are scaled together, a multiple of the tile's.
    group: usize,
    /// Depth and columns of a block of B.
    depth: usize,
    columns: usize,
    /// Whether B stays in the core's own caches from one group to the next.
    b_stays: bool,
}

/// The matrices of A that are taken as one. Each has `rows`, and starts `skip` elements past where
/// the one before would go on.
#[derive(Clone, Copy)]
struct Stack {
    rows: usize,
    skip: isize,
}

impl Stack {
    /// Stacks along the last batch dimension, if all but A continue there.
    fn of(shape: &mut Shape) -> Self {
        if let Some(axis) = shape.batch.len().checked_sub(1) {
            let (mut stacked, rows) = (shape.clone(), shape.rows);
            let continued = shape.a.strides[axis + 1] * rows as isize;
            stacked.a.strides[axis] = continued;
            stacked.fold_batch_into_rows();
            // Outer dimensions would have to continue A's true strides.
            if stacked.batch.len() == axis {
                let skip = shape.a.strides[axis] - continued;
                *shape = stacked;
                return Self { rows, skip };
            }
        }
        Self {
            rows: shape.rows,
            skip: 0,
        }
    }
}

pub struct Paired {
    /// The shape, with its matrices stacked.
    shape: Shape,
    stack: Stack,
    blocking: Blocking,
    grain: Grain,
    cycles: f64,
}

impl Paired {
    /// `None` unless the whole batch shares one constant B.
    pub fn new(shape: &Shape, machine: &Machine) -> Option<Self> {
        let shared = shape.b.strides[..shape.batch.len()]
            .iter()
            .all(|&it| it == 0);
        if !(shape.b.constant && shared && (1..=MOST_BLOCKS * MOST_DEPTH).contains(&shape.depth)) {
            return None;
        }
        let mut shape = shape.clone();
        let stack = Stack::of(&mut shape);
        let panel = PANEL_VECTORS * machine.level.lanes();
        let depth = even_block(shape.depth, MOST_DEPTH, 16);
        let floats = |bytes: usize| bytes / size_of::<f32>();
        let b_stays = shape.depth * shape.columns <= floats(machine.l2 / 4);
        // Where B has to be read again for each group, groups are as tall as the cache allows.
        let group = match b_stays {
            true => MOST_GROUP / 3,
            false => floats(machine.l2 / 4) / depth,
        };
        let panels = (floats(machine.l2 / 8) / (depth * panel)).clamp(1, 8);
        let blocking = Blocking {
            group: group
                .clamp(1, MOST_GROUP)
                .next_multiple_of(tiles::height(machine.level)),
            depth,
            columns: panels * panel,
            b_stays,
        };
        let apart = shape.in_place(Sums::Finished).is_none();
        let grain = Grain {
            most: if apart { [256, 512] } else { [1024, 4096] },
            least: [1, 1],
            panel,
            // Cutting the rows keeps them on the core that wrote them, unless they are few.
            edge: if shape.rows < FEW_ROWS { 12 } else { 0 },
            depth: MOST_BLOCKS * MOST_DEPTH,
            sums: Sums::Finished,
        };
        // The balanced blocks of the depth are fixed, so it must not be sliced.
        let unsliced = Slices::new(&shape, &grain, f64::INFINITY).count == 1;
        unsliced.then(|| Self {
            cycles: shape.products() as f64 * estimate(&shape, &blocking, machine),
            shape,
            stack,
            blocking,
            grain,
        })
    }
}

/// The cycles of one product.
fn estimate(shape: &Shape, blocking: &Blocking, machine: &Machine) -> f64 {
    let Shape {
        rows,
        depth,
        columns,
        ..
    } = *shape;
    let strips = rows.div_ceil(tiles::height(machine.level)) as f64;
    let (height, blocks) = (rows as f64 / strips, depth.div_ceil(blocking.depth) as f64);
    let tile = |vectors: f64| {
        // The adders do not relieve the loads, and two multiply-adds in turn wait on each sum.
        let three_steps = (1.1 * height * vectors)
            .max(1.5 * (height + vectors))
            .max(2.0 * cost::step(1.0, 1.0));
        depth as f64 / 3.0 * three_steps + blocks * (24.0 + 6.0 * height * vectors)
    };
    let vectors = columns.div_ceil(machine.level.lanes());
    let arithmetic = strips * ((vectors / 2) as f64 * tile(2.0) + (vectors % 2) as f64 * tile(1.0));
    let scaling =
        rows as f64 * (7.0 * depth.div_ceil(machine.level.lanes()) as f64 + 20.0 * blocks);
    // Each thread then scales all the rows, and reads some from another core.
    let scaling = scaling * if rows < FEW_ROWS { 2.5 } else { 1.0 };
    let widening = match shape.a.is_float_rows() {
        true => 0.0,
        false => cost::widen_factor(&shape.a, [rows, depth], machine),
    };
    let read = cost::read((depth * size_of::<f32>()) as f64 * columns as f64, machine);
    let calls = blocks * rows.div_ceil(blocking.group) as f64 * 8.0 * cost::CALL;
    let cycles =
        arithmetic.max(read) + scaling + widening + calls + cost::JOB + cost::output(shape);
    // A B beyond the caches is a language model's output layer, or as good as one: memory sets its
    // pace, and its rows tend to hold the outliers that take the plain product.
    let is_vast = depth.saturating_mul(columns) > machine.l3 / size_of::<f32>();
    cycles
        * if rows < LEAST_ROWS || is_vast {
            2.0
        } else {
            1.0
        }
}

impl Candidate for Paired {
    fn cycles(&self) -> f64 {
        self.cycles
    }

    fn build(self: Box<Self>, _: Shape, machine: &Machine, routine: &mut Routine) {
        let (mut shape, blocking, level) = (self.shape, self.blocking, machine.level);
        let size = [shape.depth, shape.columns];
        prepack(
            &mut shape.b,
            &shape.batch,
            size,
            Some(self.grain.panel),
            machine,
            routine,
        );
        let loops = job::Loops {
            blocking,
            stack: self.stack,
            widens: !shape.a.is_float_rows(),
            notes: right::balance(&shape.b, size, blocking.depth, level, routine),
            tiles: Tiles::of(level),
            plain: Microkernel::of(level),
            copier: Copier::of(level),
            scale_rows: for_level!(level, S => left::scale_rows::<S>),
            restore: for_level!(level, S => right::restore::<S>),
        };
        routine.description += &format!(
            ", {} rows in groups of {}, B balanced in blocks of {}x{}",
            shape.rows, blocking.group, blocking.depth, blocking.columns
        );
        grid::schedule(loops, self.grain, shape, self.cycles, machine, routine);
    }
}
