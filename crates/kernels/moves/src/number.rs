//! Elements as the loops of this crate see them: as plain words, or as numbers to combine.

use tremula_kernel::{
    fearless_simd::{u8x16, u16x8, u32x4, u64x2},
    prelude::*,
};
use tremula_types::{bf16, f16};

/// The bits of an element.
pub trait Word: Copy + Default + Into<u64> + 'static {
    /// The low bits.
    fn truncate(bits: u64) -> Self;

    /// A cache line of copies.
    fn repeat(self) -> [u8; 64];

    /// The words of two vectors in turn.
    fn interleave<S: Isa>(a: u8x16<S>, b: u8x16<S>) -> (u8x16<S>, u8x16<S>);
}

macro_rules! words {
    ($($word:ident $vector:ident),*) => {$(
        impl Word for $word {
            #[inline(always)]
            fn truncate(bits: u64) -> Self {
                bits as Self
            }

            #[inline(always)]
            fn repeat(self) -> [u8; 64] {
                bytemuck::cast([self; 64 / size_of::<Self>()])
            }

            #[inline(always)]
            fn interleave<S: Isa>(a: u8x16<S>, b: u8x16<S>) -> (u8x16<S>, u8x16<S>) {
                let (low, high) = $vector::from_bytes(a).interleave($vector::from_bytes(b));
                (low.to_bytes(), high.to_bytes())
            }
        }
    )*};
}

words!(u8 u8x16, u16 u16x8, u32 u32x4, u64 u64x2);

/// Evaluates an expression with a type name standing for the [`Word`] of a size.
macro_rules! with_word {
    ($bytes:expr, $word:ident => $body:expr) => {
        $crate::number::with_type!($bytes, $word, $body, 1 => u8, 2 => u16, 4 => u32, 8 => u64)
    };
}

/// Evaluates an expression with a type name standing for an element type's [`Number`].
macro_rules! with_number {
    ($ty:expr, $number:ident => $body:expr) => {{
        use tremula_types::{ElementType::*, bf16, f16};
        $crate::number::with_type!(
            $ty, $number, $body, Bool | U8 => u8, I8 => i8, U16 => u16, I16 => i16, U32 => u32,
            I32 => i32, U64 => u64, I64 => i64, Half => f16, BFloat16 => bf16, Float => f32,
            Double => f64
        )
    }};
}

macro_rules! with_type {
    ($selector:expr, $name:ident, $body:expr, $($pattern:pat => $ty:ty),*) => {
        match $selector {
            $($pattern => {
                type $name = $ty;
                $body
            })*
            other => panic!("no loop is compiled for {other}"),
        }
    };
}

pub(crate) use {with_number, with_type, with_word};

/// An element with arithmetic. Integers wrap.
pub trait Number: Copy + PartialOrd {
    /// What a long run of them is combined in.
    type Total: Number;
    const ZERO: Self;
    const ONE: Self;
    const LEAST: Self;
    const GREATEST: Self;

    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn widen(self) -> Self::Total;
    fn narrow(total: Self::Total) -> Self;
}

macro_rules! numbers {
    ($($ty:ident)*: $total:ty, $constants:expr, $plus:expr, $times:expr, $widen:expr, $narrow:expr) => {$(
        impl Number for $ty {
            type Total = $total;
            const ZERO: Self = $constants[0];
            const ONE: Self = $constants[1];
            const LEAST: Self = $constants[2];
            const GREATEST: Self = $constants[3];

            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                $plus(self, other)
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                $times(self, other)
            }

            #[inline(always)]
            fn widen(self) -> $total {
                $widen(self)
            }

            #[inline(always)]
            fn narrow(total: $total) -> Self {
                $narrow(total)
            }
        }
    )*};
}

numbers!(u8 i8 u16 i16 u32 i32 u64 i64: Self, [0, 1, Self::MIN, Self::MAX],
    Self::wrapping_add, Self::wrapping_mul, Self::from, Self::from);
numbers!(f32 f64: f64, [0.0, 1.0, Self::NEG_INFINITY, Self::INFINITY],
    std::ops::Add::add, std::ops::Mul::mul, f64::from, |total| total as Self);
numbers!(f16 bf16: f64, [Self::ZERO, Self::ONE, Self::NEG_INFINITY, Self::INFINITY],
    std::ops::Add::add, std::ops::Mul::mul, f64::from, Self::from_f64);

/// A way to combine two numbers.
pub trait Combine {
    fn identity<T: Number>() -> T;
    fn combine<T: Number>(a: T, b: T) -> T;
}

macro_rules! combinations {
    ($($name:ident: $identity:ident, |$a:ident, $b:ident| $body:expr;)*) => {$(
        pub struct $name;

        impl Combine for $name {
            fn identity<T: Number>() -> T {
                T::$identity
            }

            #[inline(always)]
            fn combine<T: Number>($a: T, $b: T) -> T {
                $body
            }
        }
    )*};
}

combinations! {
    Sum: ZERO, |a, b| a.plus(b);
    Product: ONE, |a, b| a.times(b);
    Least: GREATEST, |a, b| if b < a || is_nan(b) { b } else { a };
    Greatest: LEAST, |a, b| if b > a || is_nan(b) { b } else { a };
}

#[inline(always)]
fn is_nan<T: Number>(value: T) -> bool {
    value.partial_cmp(&value).is_none()
}
