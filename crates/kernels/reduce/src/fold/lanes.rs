//! The vectors that totals are kept in, and how stored elements are loaded into them.

use tremula_kernel::{
    BFloat16s, Halves,
    fearless_simd::{f64x8, i64x8, u64x8},
    prelude::*,
};

/// A type of totals.
pub trait Total: Copy {
    /// A level's own vector, or eight lanes of a 64-bit type.
    type Vector<S: Isa>: SimdBase<S, Element = Self>;

    const IS_FLOAT: bool;
    /// Negative for floats, since only that leaves every sum as it is.
    const ZERO: Self;
    const ONE: Self;
    const LEAST: Self;
    const GREATEST: Self;

    /// The lesser in each lane, passing NaN on.
    fn lesser<S: Isa>(a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;
    /// The greater in each lane, passing NaN on.
    fn greater<S: Isa>(a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;
}

macro_rules! totals {
    ($($ty:ty => $vector:ty),*; $zero:literal, $one:literal, $least:ident, $greatest:ident, $pick:ident) => {$(
        impl Total for $ty {
            type Vector<S: Isa> = $vector;

            const IS_FLOAT: bool = Self::ONE / (Self::ONE + Self::ONE) > Self::ZERO;
            const ZERO: Self = $zero;
            const ONE: Self = $one;
            const LEAST: Self = Self::$least;
            const GREATEST: Self = Self::$greatest;

            #[inline(always)]
            fn lesser<S: Isa>(a: $vector, b: $vector) -> $vector {
                $pick!($vector, a, b, min)
            }

            #[inline(always)]
            fn greater<S: Isa>(a: $vector, b: $vector) -> $vector {
                $pick!($vector, a, b, max)
            }
        }
    )*};
}

macro_rules! pick_integer {
    ($vector:ty, $a:ident, $b:ident, $extreme:ident) => {
        $a.$extreme($b)
    };
}

/// The instructions of x86-64 give their second operand if either is NaN.
macro_rules! pick_float {
    ($vector:ty, $a:ident, $b:ident, $extreme:ident) => {
        if cfg!(target_arch = "x86_64") {
            // More set bits leave a NaN a NaN.
            <$vector>::from_bits($a.$extreme($b).to_bits() | $b.$extreme($a).to_bits())
        } else {
            ($a.is_nan() | $b.is_nan()).select($a + $b, $a.$extreme($b))
        }
    };
}

totals!(f32 => S::f32s, f64 => f64x8<S>; -0.0, 1.0, NEG_INFINITY, INFINITY, pick_float);
totals!(i32 => S::i32s, u32 => S::u32s, i64 => i64x8<S>, u64 => u64x8<S>; 0, 1, MIN, MAX, pick_integer);

/// The vector that a stored type is loaded into.
pub type Totals<S, T> = <<T as Source>::Total as Total>::Vector<S>;

/// A stored type.
pub trait Source: Copy {
    type Element: Copy + Default;
    type Total: Total;
    /// Whether it is one of the types that networks use.
    const IS_COMMON: bool;

    /// # Safety
    /// A vector's elements can be read.
    unsafe fn load<S: Isa>(simd: S, from: *const Self::Element) -> Totals<S, Self>;
}

macro_rules! sources {
    ($($name:ty: $element:ty => $total:ty, |$simd:pat_param, $from:ident| $lanes:expr;)*) => {$(
        impl Source for $name {
            type Element = $element;
            type Total = $total;
            const IS_COMMON: bool = size_of::<$element>() <= 4 && <$total>::IS_FLOAT;

            #[inline(always)]
            unsafe fn load<S: Isa>($simd: S, $from: *const $element) -> Totals<S, Self> {
                // SAFETY: the caller vouches for the elements, and a vector is laid out as its lanes.
                unsafe { $lanes }
            }
        }
    )*};
    ($($ty:ty),*) => {
        sources! { $($ty: $ty => $ty, |_, from| from.cast::<Totals<S, Self>>().read_unaligned();)* }
    };
}

sources!(f32, f64, i32, u32, i64, u64);
sources! {
    u8: u8 => u32, |simd, from| simd.load_u8(from);
    Halves: u16 => f32, |simd, from| Halves.load(simd, from);
    BFloat16s: u16 => f32, |simd, from| BFloat16s.load(simd, from);
}
