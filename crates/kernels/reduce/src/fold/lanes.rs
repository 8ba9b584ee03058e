//! The vectors that totals are kept in, and how stored elements are loaded into them.

use tremula_kernel::{
    BFloat16s, Halves, Vector,
    fearless_simd::{
        f32x4, f32x8, f64x4, f64x8, i32x4, i32x8, i64x4, i64x8, u32x4, u32x8, u64x4, u64x8,
    },
    prelude::*,
};

use super::LANES;

/// A vector of totals.
pub trait Lanes<S: Isa>: SimdBase<S> {
    /// Negative for floats, since only that leaves every sum as it is.
    const ZERO: Self::Element;
    const ONE: Self::Element;
    const LEAST: Self::Element;
    const GREATEST: Self::Element;

    /// The lesser in each lane, passing NaN on.
    fn lesser(self, other: Self) -> Self;
    /// The greater in each lane, passing NaN on.
    fn greater(self, other: Self) -> Self;
}

macro_rules! lanes {
    ($($vector:ident)*: $zero:literal, $one:literal, $least:ident, $greatest:ident, $pick:ident) => {$(
        impl<S: Isa> Lanes<S> for $vector<S> {
            const ZERO: Self::Element = $zero;
            const ONE: Self::Element = $one;
            const LEAST: Self::Element = Self::Element::$least;
            const GREATEST: Self::Element = Self::Element::$greatest;

            #[inline(always)]
            fn lesser(self, other: Self) -> Self {
                $pick!(self, other, min)
            }

            #[inline(always)]
            fn greater(self, other: Self) -> Self {
                $pick!(self, other, max)
            }
        }
    )*};
}

macro_rules! pick_integer {
    ($a:ident, $b:ident, $extreme:ident) => {
        $a.$extreme($b)
    };
}

macro_rules! pick_float {
    ($a:ident, $b:ident, $extreme:ident) => {
        if cfg!(target_arch = "x86_64") {
            // These instructions give their second operand if either is NaN, and more set bits
            // leave a NaN a NaN.
            Self::from_bits($a.$extreme($b).to_bits() | $b.$extreme($a).to_bits())
        } else {
            ($a.is_nan() | $b.is_nan()).select($a + $b, $a.$extreme($b))
        }
    };
}

lanes!(f32x8 f32x4 f64x8 f64x4: -0.0, 1.0, NEG_INFINITY, INFINITY, pick_float);
lanes!(i32x8 i32x4 u32x8 u32x4 i64x8 i64x4 u64x8 u64x4: 0, 1, MIN, MAX, pick_integer);

/// A stored type. Every level loads [`LANES`] of them at once, so all sum in the same order.
pub trait Source {
    type Element: Copy + Default;
    type Totals<S: Isa>: Lanes<S> + SimdSplit<S, Split: Lanes<S>>;

    /// # Safety
    /// [`LANES`] elements can be read.
    unsafe fn load<S: Isa>(simd: S, from: *const Self::Element) -> Self::Totals<S>;
}

macro_rules! sources {
    ($($name:ty: $element:ty => $vector:ident, |$simd:ident, $from:ident| $lanes:expr;)*) => {$(
        impl Source for $name {
            type Element = $element;
            type Totals<S: Isa> = $vector<S>;

            #[inline(always)]
            unsafe fn load<S: Isa>($simd: S, $from: *const $element) -> $vector<S> {
                // SAFETY: the caller vouches for the elements, and no others are read.
                $vector::load_array($simd, unsafe { $lanes })
            }
        }
    )*};
}

sources! {
    f32: f32 => f32x8, |simd, from| *from.cast();
    f64: f64 => f64x8, |simd, from| *from.cast();
    i32: i32 => i32x8, |simd, from| *from.cast();
    u32: u32 => u32x8, |simd, from| *from.cast();
    i64: i64 => i64x8, |simd, from| *from.cast();
    u64: u64 => u64x8, |simd, from| *from.cast();
    u8: u8 => u32x8, |simd, from| joined::<S, S::u32s>(#[inline(always)] |at| simd.load_u8(from.add(at)));
    Halves: u16 => f32x8, |simd, from| joined::<S, Vector<S>>(#[inline(always)] |at| Halves.load(simd, from.add(at)));
    BFloat16s: u16 => f32x8, |simd, from| joined::<S, Vector<S>>(#[inline(always)] |at| BFloat16s.load(simd, from.add(at)));
}

/// The lanes of as many of a level's own vectors as make [`LANES`], given each one's first lane.
#[inline(always)]
fn joined<S: Isa, V: SimdBase<S>>(load: impl Fn(usize) -> V) -> [V::Element; LANES] {
    let mut lanes = [V::Element::default(); LANES];
    for part in 0..LANES / V::LEN {
        load(part * V::LEN).store_slice(&mut lanes[part * V::LEN..][..V::LEN]);
    }
    lanes
}
