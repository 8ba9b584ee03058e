//! The two vector loops: along each row, and down the columns.

mod columns;
mod lanes;
mod rows;
mod shuffles;

use std::{marker::PhantomData, slice};

use tremula_kernel::{BFloat16s, Halves, Level, MAX_LANES, for_level, prefetch_near, prelude::*};
use tremula_types::ElementType;

use self::lanes::{Source, Total, Totals};

/// The most elements in a vector of totals at a level.
pub fn lanes(level: Level) -> usize {
    level.lanes().max(8)
}

/// How elements combine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Add,
    SquareAdd,
    Mul,
    Min,
    Max,
}

/// Rows of contiguous elements to fold. Strides and offsets are in bytes, and `from_stride` is not
/// negative.
///
/// A loop needs its level, the elements readable and the totals writable. It may read on past a
/// row shorter than [`lanes`], but never as far as `end`.
#[derive(Clone, Copy)]
pub struct Block<'a> {
    pub from: *const u8,
    pub from_stride: isize,
    pub end: *const u8,
    pub rows: usize,
    pub columns: usize,
    /// Along rows, a total for each row. Down columns, a row of totals for each row, with room for
    /// at least [`lanes`].
    pub to: *mut u8,
    pub to_stride: isize,
    /// Down columns, where the one or more layers lie that are folded into each row of totals.
    pub layers: &'a [isize],
    /// Down columns, how far ahead of each layer to prefetch.
    pub ahead: isize,
    /// Down columns, whether the totals already there count too.
    pub accumulates: bool,
}

impl Block<'_> {
    /// How many of the first rows start at least this many bytes before the end.
    fn rows_with_room(&self, bytes: usize) -> usize {
        let spare = self.end.addr().checked_sub(self.from.addr() + bytes);
        let steps = |spare: usize| {
            spare
                .checked_div(self.from_stride as usize)
                .unwrap_or(self.rows)
        };
        spare.map_or(0, |spare| self.rows.min(steps(spare) + 1))
    }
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
        for_level!(level, S => Self::of::<S>(op, element, total))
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

use four;

impl<S: Isa, T: Source, const OP: u8> Fold<S, T, OP> {
    const OP: Op = [Op::Add, Op::SquareAdd, Op::Mul, Op::Min, Op::Max][OP as usize];
    const LANES: usize = Totals::<S, T>::LEN;
    /// Whether it gets loops for more shapes of rows, which take long to compile.
    const IS_COMMON: bool = T::IS_COMMON && !matches!(Self::OP, Op::Mul);

    #[inline(always)]
    fn combine(a: Totals<S, T>, b: Totals<S, T>) -> Totals<S, T> {
        match Self::OP {
            Op::Add | Op::SquareAdd => a + b,
            Op::Mul => a * b,
            Op::Min => T::Total::lesser::<S>(a, b),
            Op::Max => T::Total::greater::<S>(a, b),
        }
    }

    #[inline(always)]
    fn identity(self) -> Totals<S, T> {
        let identity = match Self::OP {
            Op::Add | Op::SquareAdd => T::Total::ZERO,
            Op::Mul => T::Total::ONE,
            Op::Min => T::Total::GREATEST,
            Op::Max => T::Total::LEAST,
        };
        Totals::<S, T>::splat(self.0, identity)
    }

    /// Asks for what follows some vectors. With several streams, or much work on each line, the
    /// processor's own prefetchers fall behind.
    #[inline(always)]
    fn read_ahead(from: *const T::Element, vectors: usize, bytes: isize) {
        for line in 0..(vectors * Self::LANES * size_of::<T::Element>()).div_ceil(64) {
            prefetch_near(
                from.wrapping_byte_offset(bytes)
                    .wrapping_byte_add(64 * line),
            );
        }
    }

    /// What is combined for these elements.
    #[inline(always)]
    fn prepared(elements: Totals<S, T>) -> Totals<S, T> {
        if Self::OP == Op::SquareAdd {
            elements * elements
        } else {
            elements
        }
    }

    #[inline(always)]
    unsafe fn load(self, from: *const T::Element) -> Totals<S, T> {
        // SAFETY: the caller vouches for a vector's elements.
        Self::prepared(unsafe { T::load(self.0, from) })
    }
}

#[cold]
unsafe fn padded<E: Copy + Default>(from: *const E, count: usize) -> [E; MAX_LANES] {
    let mut lanes = [E::default(); MAX_LANES];
    // SAFETY: the caller vouches for `count` elements.
    lanes[..count].copy_from_slice(unsafe { slice::from_raw_parts(from, count) });
    lanes
}
