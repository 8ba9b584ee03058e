//! The two vector loops: along each row, and down the columns.

use std::{marker::PhantomData, slice};

use tremula_kernel::{BFloat16s, Halves, Level, prelude::*, tokens};
use tremula_types::ElementType;

use crate::lanes::{Lanes, Source};

/// The elements in a vector, at every level.
pub const LANES: usize = 8;
/// Rows up to this length are folded four at a time. Longer ones have work enough alone.
const SHORT_ROW: usize = 128;

/// How elements combine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Add,
    SquareAdd,
    Mul,
    Min,
    Max,
}

/// Rows of contiguous elements to fold. Strides and offsets are in bytes.
///
/// A loop needs its level, the elements readable and the totals writable. It may read on past a
/// row shorter than [`LANES`], but never as far as `end`.
pub struct Block<'a> {
    pub from: *const u8,
    pub from_stride: isize,
    pub end: *const u8,
    pub rows: usize,
    pub columns: usize,
    /// Along rows, a total for each row. Down columns, a row of totals for each row, with room for
    /// at least [`LANES`].
    pub to: *mut u8,
    pub to_stride: isize,
    /// Down columns, where the one or more layers lie that are folded into each row of totals.
    pub layers: &'a [isize],
    /// Down columns, whether the totals already there count too.
    pub accumulates: bool,
}

/// The loops for one operation on one type.
#[derive(Clone, Copy)]
pub struct Loops {
    pub along_rows: unsafe fn(&Block),
    pub down_columns: unsafe fn(&Block),
}

impl Loops {
    /// Every type of totals has loops for its own elements, squares apart. The commonest other
    /// cases have loops too, and the rest are converted first.
    pub fn find(level: Level, op: Op, element: ElementType, total: ElementType) -> Option<Self> {
        match level {
            Level::Portable => Self::of::<tokens::Portable>(op, element, total),
            Level::Neon => Self::of::<tokens::Neon>(op, element, total),
            // These loops wait for memory, which wider vectors would not hurry.
            Level::Avx2 | Level::Avx512 => Self::of::<tokens::Avx2>(op, element, total),
        }
    }

    fn of<S: Isa>(op: Op, element: ElementType, total: ElementType) -> Option<Self> {
        use ElementType::*;
        macro_rules! table {
            ($($types:pat => $source:ty: $($op:ident)*;)*) => {
                match (op, (element, total)) {
                    $($((Op::$op, $types) => Some(Self {
                        along_rows: Fold::<S, $source, { Op::$op as u8 }>::along_rows,
                        down_columns: Fold::<S, $source, { Op::$op as u8 }>::down_columns,
                    }),)*)*
                    _ => None,
                }
            };
        }
        table! {
            (Float, Float) => f32: Add SquareAdd Mul Min Max;
            (Half, Float) => Halves: Add SquareAdd Min Max;
            (BFloat16, Float) => BFloat16s: Add SquareAdd Min Max;
            (Double, Double) => f64: Add Mul Min Max;
            (I32, I32) | (U32, U32) => i32: Add Mul;
            (I64, I64) | (U64, U64) => i64: Add Mul;
            (I32, I32) => i32: Min Max;
            (U32, U32) => u32: Min Max;
            (I64, I64) => i64: Min Max;
            (U64, U64) => u64: Min Max;
            (Bool | U8, U32) => u8: Min Max;
        }
    }
}

/// The loops of an instruction set, a stored type and an [`Op`]. [`Block`] states their contract.
#[derive(Clone, Copy)]
struct Fold<S, T, const OP: u8>(S, PhantomData<T>);

/// Evaluates an expression for each of four indices. Unlike a closure, it is sure to be inlined.
macro_rules! four {
    ($at:ident => $value:expr) => {
        four!($at, $value, 0 1 2 3)
    };
    ($at:ident, $value:expr, $($index:literal)*) => {
        [$({
            let $at: usize = $index;
            $value
        }),*]
    };
}

type Total<S, T> = <<T as Source>::Totals<S> as SimdBase<S>>::Element;
type Mask<S, T> = <<T as Source>::Totals<S> as SimdBase<S>>::Mask;

impl<S: Isa, T: Source + Copy, const OP: u8> Fold<S, T, OP> {
    const OP: Op = [Op::Add, Op::SquareAdd, Op::Mul, Op::Min, Op::Max][OP as usize];

    #[inline(always)]
    fn combine<V: Lanes<S>>(a: V, b: V) -> V {
        match Self::OP {
            Op::Add | Op::SquareAdd => a + b,
            Op::Mul => a * b,
            Op::Min => a.lesser(b),
            Op::Max => a.greater(b),
        }
    }

    #[inline(always)]
    fn identity<V: Lanes<S>>(self) -> V {
        let identity = match Self::OP {
            Op::Add | Op::SquareAdd => V::ZERO,
            Op::Mul => V::ONE,
            Op::Min => V::GREATEST,
            Op::Max => V::LEAST,
        };
        V::splat(self.0, identity)
    }

    #[inline(always)]
    unsafe fn load(self, from: *const T::Element) -> T::Totals<S> {
        // SAFETY: the caller vouches for a vector's elements.
        let elements = unsafe { T::load(self.0, from) };
        if Self::OP == Op::SquareAdd {
            elements * elements
        } else {
            elements
        }
    }

    /// Loads a row shorter than a vector, with anything in the other lanes.
    #[inline(always)]
    unsafe fn load_short(self, from: *const T::Element, block: &Block) -> T::Totals<S> {
        // SAFETY: the row can be read, and so can all that lies between it and the end.
        unsafe {
            if from.wrapping_add(LANES).cast() <= block.end {
                self.load(from)
            } else {
                self.load(padded(from, block.columns).as_ptr())
            }
        }
    }

    /// Folds each row with `$vectors`, which gives a vector for each of the four rows in `$rows`.
    #[inline(always)]
    unsafe fn four_rows_at_a_time(
        self,
        block: &Block,
        vectors: impl Fn([*const T::Element; 4]) -> [T::Totals<S>; 4],
    ) {
        for row in (0..block.rows).step_by(4) {
            let from = block.from.wrapping_offset(row as isize * block.from_stride);
            let last = (block.rows - row - 1).min(3);
            let vectors = vectors(four!(at => {
                from.wrapping_offset(at.min(last) as isize * block.from_stride).cast()
            }));
            // SAFETY: these are the totals of the block's rows.
            unsafe {
                self.store_totals(vectors, block.to.cast::<Total<S, T>>().add(row), last + 1)
            };
        }
    }

    /// Folds the lanes of each of four vectors, and stores the first `count` totals.
    #[inline(always)]
    unsafe fn store_totals(self, vectors: [T::Totals<S>; 4], to: *mut Total<S, T>, count: usize) {
        let [a, b, c, d] = four!(at => {
            let (low, high) = vectors[at].split();
            Self::combine(low, high)
        });
        let totals = Self::merge(Self::merge(a, c), Self::merge(b, d));
        let from = totals.as_slice().as_ptr().cast::<Total<S, T>>();
        // SAFETY: the caller vouches for `count` totals, and the vector has four.
        unsafe {
            if count == 4 {
                to.copy_from_nonoverlapping(from, 4);
            } else {
                for at in [0, count / 2, count - 1] {
                    to.add(at).write(from.add(at).read());
                }
            }
        }
    }

    /// Folds the halves of each vector together, and gives the lanes of the two in turn.
    #[inline(always)]
    fn merge<V: Lanes<S>>(a: V, b: V) -> V {
        let (low, high) = a.interleave(b);
        Self::combine(low, high)
    }

    /// Folds in the lanes of the vector that ends a row which the whole vectors did not cover.
    #[inline(always)]
    unsafe fn with_tail(
        self,
        total: T::Totals<S>,
        end: *const T::Element,
        unseen: Mask<S, T>,
    ) -> T::Totals<S> {
        // SAFETY: the caller vouches for the vector before `end`.
        let tail = unsafe { self.load(end.sub(LANES)) };
        let repeats_harmlessly = matches!(Self::OP, Op::Min | Op::Max);
        Self::combine(
            total,
            if repeats_harmlessly {
                tail
            } else {
                unseen.select(tail, self.identity())
            },
        )
    }

    /// The partial totals of a row of at least `SHORT_ROW` elements, up to its last whole vector.
    #[inline(always)]
    unsafe fn long_row(self, from: *const T::Element, columns: usize) -> T::Totals<S> {
        let (mut totals, rounds) = ([self.identity(); 4], columns / (8 * LANES));
        // SAFETY: every vector ends within the row.
        unsafe {
            for round in 0..rounds {
                totals = four!(at => {
                    let from = from.add((8 * round + 2 * at) * LANES);
                    Self::combine(totals[at], Self::combine(self.load(from), self.load(from.add(LANES))))
                });
            }
            let mut rest = self.identity();
            for vector in 8 * rounds..columns / LANES {
                rest = Self::combine(rest, self.load(from.add(vector * LANES)));
            }
            let [a, b, c, d] = totals;
            Self::combine(
                Self::combine(Self::combine(a, b), Self::combine(c, d)),
                rest,
            )
        }
    }

    unsafe fn along_rows(block: &Block) {
        let block = &Block { ..*block };
        let (columns, odd) = (block.columns, block.columns % LANES);
        // SAFETY: every load is within a row, but for those that `load_short` allows.
        unsafe {
            S::enter(
                #[inline(always)]
                move |simd| {
                    let this = Self(simd, PhantomData);
                    if columns < LANES {
                        let own = Mask::<S, T>::from_bitmask(simd, (1 << odd) - 1);
                        return this.four_rows_at_a_time(block, #[inline(always)] |rows| {
                            four!(at => own.select(this.load_short(rows[at], block), this.identity()))
                        });
                    }
                    let unseen = Mask::<S, T>::from_bitmask(simd, 0xff00 >> odd & 0xff);
                    if columns <= SHORT_ROW {
                        return this.four_rows_at_a_time(block, #[inline(always)] |rows| {
                            let mut totals = four!(at => this.load(rows[at]));
                            for vector in 1..columns / LANES {
                                totals = four!(at => Self::combine(totals[at], this.load(rows[at].add(vector * LANES))));
                            }
                            if odd != 0 {
                                totals = four!(at => this.with_tail(totals[at], rows[at].add(columns), unseen));
                            }
                            totals
                        });
                    }
                    for row in 0..block.rows {
                        let from = block.from.offset(row as isize * block.from_stride).cast();
                        let total =
                            this.with_tail(this.long_row(from, columns), from.add(columns), unseen);
                        this.store_totals([total; 4], block.to.cast::<Total<S, T>>().add(row), 1);
                    }
                },
            )
        }
    }

    /// The totals of the four vectors that start at `columns` of one row.
    #[inline(always)]
    unsafe fn fold_layers(
        self,
        block: &Block,
        from: *const T::Element,
        to: *mut Total<S, T>,
        columns: [usize; 4],
    ) -> [T::Totals<S>; 4] {
        // SAFETY: the caller vouches for the vectors in every layer, and among the totals.
        unsafe {
            let from = four!(at => from.wrapping_add(columns[at]));
            let mut totals = four!(at => self.load(from[at].wrapping_byte_offset(block.layers[0])));
            for &layer in &block.layers[1..] {
                totals = four!(at => Self::combine(totals[at], self.load(from[at].wrapping_byte_offset(layer))));
            }
            if block.accumulates {
                totals =
                    four!(at => Self::combine(totals[at], self.read_totals(to.add(columns[at]))));
            }
            totals
        }
    }

    #[inline(always)]
    unsafe fn read_totals(self, from: *const Total<S, T>) -> T::Totals<S> {
        // SAFETY: the caller vouches for a vector of totals.
        T::Totals::from_slice(self.0, unsafe { slice::from_raw_parts(from, LANES) })
    }

    #[inline(always)]
    unsafe fn write_totals(totals: T::Totals<S>, to: *mut Total<S, T>) {
        // SAFETY: the caller vouches for a vector of totals.
        totals.store_slice(unsafe { slice::from_raw_parts_mut(to, LANES) });
    }

    unsafe fn down_columns(block: &Block) {
        let block = &Block { ..*block };
        // SAFETY: every vector is within a row, but for those that `load_short` and the room for
        // totals allow.
        unsafe {
            S::enter(
                #[inline(always)]
                move |simd| {
                    let this = Self(simd, PhantomData);
                    for row in 0..block.rows as isize {
                        let from = block
                            .from
                            .wrapping_offset(row * block.from_stride)
                            .cast::<T::Element>();
                        let to = block.to.offset(row * block.to_stride).cast();
                        if block.columns < LANES {
                            let mut total = this.identity();
                            for &layer in block.layers {
                                total = Self::combine(
                                    total,
                                    this.load_short(from.wrapping_byte_offset(layer), block),
                                );
                            }
                            if block.accumulates {
                                total = Self::combine(total, this.read_totals(to));
                            }
                            Self::write_totals(total, to);
                            continue;
                        }
                        // The vectors of the ragged end overlap others, so they read their totals
                        // before any is written, and are written last.
                        let whole = block.columns - block.columns % (4 * LANES);
                        let edge = four!(at => (whole + at * LANES).min(block.columns - LANES));
                        let mut last = None;
                        if whole < block.columns {
                            last = Some(this.fold_layers(block, from, to, edge));
                        }
                        for column in (0..whole).step_by(4 * LANES) {
                            let columns = four!(at => column + at * LANES);
                            let totals = this.fold_layers(block, from, to, columns);
                            four!(at => Self::write_totals(totals[at], to.add(columns[at])));
                        }
                        if let Some(totals) = last {
                            four!(at => Self::write_totals(totals[at], to.add(edge[at])));
                        }
                    }
                },
            )
        }
    }
}

#[cold]
unsafe fn padded<E: Copy + Default>(from: *const E, count: usize) -> [E; LANES] {
    let mut lanes = [E::default(); LANES];
    // SAFETY: the caller vouches for `count` elements.
    lanes[..count].copy_from_slice(unsafe { slice::from_raw_parts(from, count) });
    lanes
}
