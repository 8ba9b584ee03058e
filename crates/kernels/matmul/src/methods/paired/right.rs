//! Balances the packed B by powers of two, so that its elements are all of about size one.

use std::slice;

use tremula_kernel::{Buffers, Kernel, Level, MAX_LANES, Routine, for_level, prelude::*};

use super::{EXPONENT, MOST_DEPTH, PANEL_VECTORS, reciprocal};
use crate::shape::Factor;

/// Times that the columns' scales and then the rows' are found from each other.
const ROUNDS: usize = 2;
/// For a few sizes, the share of a balanced column that may be smaller, and how many elements
/// more. A's errors spread evenly, so they would swamp a column that ignores A's large elements.
const SMALL: [[f32; 3]; 3] = [
    [1.0 / 1024.0, 1.0 / 96.0, 2.0],
    [1.0 / 128.0, 1.0 / 32.0, 5.0],
    [1.0 / 16.0, 1.0 / 5.0, 6.0],
];
/// The most that the squares of the products within a balanced column's pairs may average.
const MOST_PAIR_SQUARE: f32 = 128.0;

/// What the tiles need to know of one panel in one block of the depth.
#[repr(C, align(64))]
pub struct PanelNotes {
    /// What each column was divided by.
    pub scales: [f32; PANEL_VECTORS * MAX_LANES],
    /// Minus the sum of the products within its pairs.
    pub corrections: [f32; PANEL_VECTORS * MAX_LANES],
    /// If not, the panel holds B's own values and takes the plain product.
    pub balanced: bool,
}

/// What each row in a block of the depth was divided by.
pub type Factors = [f32; MOST_DEPTH];

/// Where the notes lie in the packed buffer. Each block has its factors, then its panels' notes.
#[derive(Clone, Copy)]
pub struct Notes {
    start: usize,
    panels: usize,
}

impl Notes {
    fn block_bytes(&self) -> usize {
        size_of::<Factors>() + self.panels * size_of::<PanelNotes>()
    }

    pub fn of_block(&self, packed: *mut u8, block: usize) -> (*mut Factors, *mut PanelNotes) {
        let at = packed.wrapping_add(self.start + block * self.block_bytes());
        (at.cast(), at.wrapping_add(size_of::<Factors>()).cast())
    }
}

/// One block of the depth, in all the panels.
struct Block<'a> {
    at: *mut f32,
    /// Floats between panels.
    apart: usize,
    depth: usize,
    columns: usize,
    factors: &'a mut Factors,
    panels: &'a mut [PanelNotes],
}

struct Balance {
    b: Factor,
    size: [usize; 2],
    block: usize,
    panel: usize,
    notes: Notes,
    balance: unsafe fn(Block),
}

/// Has `routine` balance the prepacked matrix `b` of this size, in blocks of `block` rows.
pub fn balance(
    b: &Factor,
    size: [usize; 2],
    block: usize,
    level: Level,
    routine: &mut Routine,
) -> Notes {
    let panel = PANEL_VECTORS * level.lanes();
    let notes = Notes {
        start: routine.packed_bytes,
        panels: size[1].div_ceil(panel),
    };
    routine.packed_bytes += size[0].div_ceil(block) * notes.block_bytes();
    routine.packing += &format!("balanced in blocks of {block};");
    routine.prepare.push(Box::new(Balance {
        b: b.clone(),
        size,
        block,
        panel,
        notes,
        balance: for_level!(level, S => balance_block::<S>),
    }));
    notes
}

impl Kernel for Balance {
    fn tasks(&self) -> usize {
        self.size[0].div_ceil(self.block)
    }

    unsafe fn run(&self, task: usize, buffers: &Buffers, _: *mut u8) {
        let (start, (factors, panels)) =
            (task * self.block, self.notes.of_block(buffers.packed, task));
        // SAFETY: the block and its notes are this task's alone, and zeros are valid notes.
        unsafe {
            factors
                .cast::<u8>()
                .write_bytes(0, self.notes.block_bytes());
            (self.balance)(Block {
                at: self.b.matrix(buffers, &[]).moved(start, 0).at.cast(),
                apart: self.size[0] * self.panel,
                depth: self.block.min(self.size[0] - start),
                columns: self.size[1],
                factors: &mut *factors,
                panels: slice::from_raw_parts_mut(panels, self.notes.panels),
            });
        }
    }
}

/// A vector's worth of a block's columns.
#[derive(Clone, Copy)]
struct Columns<S: Isa> {
    simd: S,
    at: *mut f32,
}

impl<S: Isa> Columns<S> {
    #[inline(always)]
    fn of(simd: S, block: &Block, vector: usize) -> Self {
        let at = vector / PANEL_VECTORS * block.apart + vector % PANEL_VECTORS * S::LANES;
        let at = block.at.wrapping_add(at);
        Self { simd, at }
    }

    #[inline(always)]
    fn place(self, row: usize) -> *mut f32 {
        self.at.wrapping_add(row * PANEL_VECTORS * S::LANES)
    }

    #[inline(always)]
    unsafe fn row(self, row: usize) -> Vector<S> {
        // SAFETY: the caller vouches for the row.
        unsafe { self.simd.load(self.place(row)) }
    }

    /// Each column's mean magnitude, with the rows times `weights`, of which `live` are not zero.
    #[inline(always)]
    unsafe fn scales(self, weights: &[f32], live: f32) -> Vector<S> {
        let mut total = self.simd.splat(0.0);
        for (row, &weight) in weights.iter().enumerate() {
            // SAFETY: the caller vouches for a row for each weight.
            total = (unsafe { self.row(row) } * weight).abs() + total;
        }
        nearest_power(self.simd, total, live)
    }

    /// The columns' corrections, if scaling them loses nothing and leaves their sizes even.
    #[inline(always)]
    unsafe fn check(
        self,
        [factors, weights]: [&[f32]; 2],
        scales: Vector<S>,
        live: f32,
    ) -> Option<Vector<S>> {
        let (simd, zero, third) = (self.simd, self.simd.splat(0.0), weights.len() / 3);
        let inverse = reciprocal(simd, scales);
        let (mut sound, mut small) = (zero.simd_eq(zero), [zero; SMALL.len()]);
        let [mut pairs, mut squares] = [zero; 2];
        // SAFETY: the caller vouches for a row for each weight.
        unsafe {
            for (row, (&factor, &weight)) in factors.iter().zip(weights).enumerate() {
                let scaled = self.row(row) * inverse * weight;
                sound &= (scaled * factor * scales).simd_eq(self.row(row));
                let counts = simd.splat(if weight == 0.0 { 0.0 } else { 1.0 });
                for (count, [size, ..]) in small.iter_mut().zip(SMALL) {
                    *count += scaled.abs().simd_lt(size).select(counts, zero);
                }
            }
            for row in 0..third {
                let first = self.row(row) * inverse * weights[row];
                let pair = first * (self.row(row + third) * inverse * weights[row + third]);
                (pairs, squares) = (pairs + pair, pair.mul_add(pair, squares));
            }
        }
        sound &= squares.simd_le(MOST_PAIR_SQUARE * third as f32) & scales.is_finite();
        for (count, [_, share, more]) in small.into_iter().zip(SMALL) {
            sound &= count.simd_le(share * live + more) | scales.simd_eq(0.0);
        }
        sound.all_true().then_some(-pairs)
    }
}

/// The normal power of two nearest to `total / count`. Zero stays zero.
#[inline(always)]
fn nearest_power<S: Isa>(simd: S, total: Vector<S>, count: f32) -> Vector<S> {
    let bits = (total * (std::f32::consts::SQRT_2 / count)).to_bits();
    let power = S::f32s::from_bits(bits & EXPONENT).max(f32::MIN_POSITIVE);
    total.simd_eq(0.0).select(simd.splat(0.0), power)
}

/// Signs without a pattern. With them the products within pairs cancel, where activations or
/// weights of one sign would pile up in the sums.
fn sign(row: usize) -> f32 {
    let mixed = (row as u32 + 1).wrapping_mul(0x9e37_79b9);
    let mixed = (mixed ^ mixed >> 15).wrapping_mul(0x85eb_ca6b);
    if mixed >> 31 == 0 { 1.0 } else { -1.0 }
}

unsafe fn balance_block<S: Isa>(block: Block) {
    // SAFETY: the block is packed in whole vectors.
    unsafe {
        S::enter(
            #[inline(always)]
            move |simd| {
                let (depth, vectors) = (block.depth, block.columns.div_ceil(S::LANES));
                let (weights, mut live) = (&mut [1.0; MOST_DEPTH][..depth], depth as f32);
                for _ in 0..ROUNDS {
                    let totals = &mut [simd.splat(0.0); MOST_DEPTH][..depth];
                    for vector in 0..vectors {
                        let columns = Columns::of(simd, &block, vector);
                        let inverse = reciprocal(simd, columns.scales(weights, live));
                        for (row, total) in totals.iter_mut().enumerate() {
                            *total += (columns.row(row) * inverse).abs();
                        }
                    }
                    for (row, total) in totals.iter().enumerate() {
                        let total = simd.splat(total.reduce_sum());
                        let factor = nearest_power(simd, total, block.columns as f32);
                        block.factors[row] = factor[0] * sign(row);
                        weights[row] = reciprocal(simd, factor)[0] * sign(row);
                    }
                    live = weights.iter().filter(|&&it| it != 0.0).count() as f32;
                }
                for panel in 0..block.panels.len() {
                    let first = panel * PANEL_VECTORS;
                    let vectors = first..vectors.min(first + PANEL_VECTORS);
                    block.panels[panel].balanced = true;
                    for (within, vector) in vectors.clone().enumerate() {
                        let columns = Columns::of(simd, &block, vector);
                        let scales = columns.scales(weights, live);
                        let checked = columns.check([&block.factors[..], weights], scales, live);
                        let (notes, lane) = (&mut block.panels[panel], within * S::LANES);
                        simd.store(notes.scales.as_mut_ptr().add(lane), scales);
                        match checked {
                            Some(it) => simd.store(notes.corrections.as_mut_ptr().add(lane), it),
                            None => notes.balanced = false,
                        }
                    }
                    let notes = &block.panels[panel];
                    for (within, vector) in vectors.enumerate().filter(|_| notes.balanced) {
                        let columns = Columns::of(simd, &block, vector);
                        let scales = simd.load(notes.scales.as_ptr().add(within * S::LANES));
                        let inverse = reciprocal(simd, scales);
                        for (row, &weight) in weights.iter().enumerate() {
                            simd.store(columns.place(row), columns.row(row) * inverse * weight);
                        }
                    }
                }
            },
        )
    }
}

/// Writes B's own values of a balanced panel, which has a row for each of `factors`.
///
/// # Safety
/// The processor has the level. The panel can be read, and `to` has room for it.
pub unsafe fn restore<S: Isa>(from: *const f32, factors: &[f32], notes: &PanelNotes, to: *mut f32) {
    // SAFETY: the caller vouches for both panels.
    unsafe {
        S::enter(
            #[inline(always)]
            move |simd| {
                for (row, &factor) in factors.iter().enumerate() {
                    for vector in 0..PANEL_VECTORS {
                        let scales = simd.load(notes.scales.as_ptr().add(vector * S::LANES));
                        let at = (row * PANEL_VECTORS + vector) * S::LANES;
                        simd.store(to.add(at), simd.load(from.add(at)) * factor * scales);
                    }
                }
            },
        )
    }
}
