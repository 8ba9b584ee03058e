//! Floating-point operands of any width, read and written as vectors of floats.

use fearless_simd::prelude::*;
use tremula_types::{ElementType, Minifloat, QuarterMetadata, Specials, bf16, f16};

use crate::{Isa, MAX_LANES, Vector, isa::copy_short};

/// A storage format that kernels are generic over.
pub trait Codec: Copy {
    /// What one element is stored as.
    type Element: Copy + Default;

    /// One element's value.
    fn widen(self, element: Self::Element) -> f32;

    /// The nearest element.
    fn narrow(self, value: f32) -> Self::Element;

    /// Loads `LANES` elements.
    ///
    /// # Safety
    /// They can be read.
    unsafe fn load<S: Isa>(self, simd: S, from: *const Self::Element) -> Vector<S>;

    /// Stores `LANES` elements.
    ///
    /// # Safety
    /// They can be written.
    unsafe fn store<S: Isa>(self, simd: S, to: *mut Self::Element, value: Vector<S>);

    /// Loads the first `count` lanes, at most `LANES`, and zeroes the rest.
    ///
    /// # Safety
    /// `count` elements can be read.
    #[inline(always)]
    unsafe fn load_first<S: Isa>(
        self,
        simd: S,
        from: *const Self::Element,
        count: usize,
    ) -> Vector<S> {
        // SAFETY: the caller vouches for `from`, and the copy holds any vector.
        unsafe { self.load(simd, simd.first_elements(from, count).as_ptr()) }
    }

    /// Stores the first `count` lanes, at most `LANES`.
    ///
    /// # Safety
    /// `count` elements can be written.
    #[inline(always)]
    unsafe fn store_first<S: Isa>(
        self,
        simd: S,
        to: *mut Self::Element,
        count: usize,
        value: Vector<S>,
    ) {
        let mut lanes = [Self::Element::default(); MAX_LANES];
        // SAFETY: the caller vouches for `to`, and `lanes` holds any vector.
        unsafe {
            self.store(simd, lanes.as_mut_ptr(), value);
            copy_short(lanes.as_ptr(), to, count);
        }
    }
}

/// Defines a [`Codec`] from the bodies of its four conversions.
macro_rules! codec {
    ($name:ty, $stored:ty, |$this:ident, $simd:ident, $element:ident, $value:ident, $at:ident| {
        widen: $widen:expr, narrow: $narrow:expr, load: $load:expr, store: $store:expr,
        $($more:item)*
    }) => {
        impl Codec for $name {
            type Element = $stored;

            #[inline(always)]
            fn widen($this, $element: $stored) -> f32 {
                $widen
            }

            #[inline(always)]
            fn narrow($this, $value: f32) -> $stored {
                $narrow
            }

            #[inline(always)]
            unsafe fn load<S: Isa>($this, $simd: S, $at: *const $stored) -> Vector<S> {
                // SAFETY: the caller vouches for one vector's elements, and no more are read.
                unsafe { $load }
            }

            #[inline(always)]
            #[allow(unused_variables)]
            unsafe fn store<S: Isa>($this, $simd: S, $at: *mut $stored, $value: Vector<S>) {
                // SAFETY: the caller vouches for one vector's elements, and no more are written.
                unsafe { $store }
            }

            $($more)*
        }
    };
}

/// The codec of float.
#[derive(Clone, Copy, Debug)]
pub struct Floats;

codec!(Floats, f32, |self, simd, element, value, at| {
    widen: element,
    narrow: value,
    load: simd.load(at),
    store: simd.store(at, value),

    #[inline(always)]
    unsafe fn load_first<S: Isa>(self, simd: S, from: *const f32, count: usize) -> Vector<S> {
        // SAFETY: the contracts are the same.
        unsafe { simd.load_first(from, count) }
    }

    #[inline(always)]
    unsafe fn store_first<S: Isa>(self, simd: S, to: *mut f32, count: usize, value: Vector<S>) {
        // SAFETY: the contracts are the same.
        unsafe { simd.store_first(to, count, value) }
    }
});

/// The codec of half.
#[derive(Clone, Copy, Debug)]
pub struct Halves;

codec!(Halves, u16, |self, simd, element, value, at| {
    widen: f16::from_bits(element).to_f32_const(),
    narrow: f16::from_f32_const(value).to_bits(),
    load: simd.load_halves(at),
    store: simd.store_halves(at, value),
});

/// The codec of bfloat16.
#[derive(Clone, Copy, Debug)]
pub struct BFloat16s;

codec!(BFloat16s, u16, |self, simd, element, value, at| {
    widen: f32::from_bits(u32::from(element) << 16),
    narrow: bf16::from_f32(value).to_bits(),
    load: S::f32s::from_bits(simd.load_u16(at) << 16),
    store: {
        let bits = value.to_bits();
        let nearest_even = bits + ((bits >> 16) & 1) + 0x7fff;
        simd.store_u16(at, value.is_nan().select(bits | 0x40_0000, nearest_even) >> 16)
    },
});

/// The codec of any 8-bit format. No convolution or matmul gives one, so it stores lane by lane.
#[derive(Clone, Copy, Debug)]
pub struct Fp8s(pub Minifloat);

codec!(Fp8s, u8, |self, simd, element, value, at| {
    widen: self.0.decode(element.into()) as f32,
    narrow: self.0.encode(value.into()) as u8,
    load: decode(simd, self.0, simd.load_u8(at)),
    store: for lane in 0..S::LANES {
        at.add(lane).write(self.narrow(value[lane]));
    },
});

/// Decodes codes whose values are all zero, special or normal as floats. It makes no subnormal
/// float on the way, since those are slow on some processors.
#[inline(always)]
pub(crate) fn decode<S: Isa>(simd: S, format: Minifloat, codes: S::u32s) -> Vector<S> {
    let sign_bit = u32::from(format.sign_bit());
    let magnitude = codes & (sign_bit - 1);
    let signed = magnitude.cast_signed();
    let normal = (magnitude << (23 - format.fraction_bits)) + (((127 - format.bias) as u32) << 23);
    // Read as if it were normal, a subnormal has a leading one too many and half its spacing. The
    // value that mends this is the smaller of the two for just those codes.
    let (guess, least_normal) = (
        S::f32s::from_bits(normal),
        f32::from_bits(((128 - format.bias) as u32) << 23),
    );
    let finite = guess
        .min(guess.mul_add(simd.splat(2.0), simd.splat(-least_normal)))
        .to_bits();
    let bits = if format.specials == Specials::NegativeZeroIsNan {
        codes
            .simd_eq(sign_bit)
            .select(simd.splat(f32::NAN).to_bits(), finite)
    } else {
        signed
            .simd_gt(i32::from(format.largest_code()))
            .select(normal | 0x7f80_0000, finite)
    };
    S::f32s::from_bits(bits | ((codes & sign_bit) << sign_bit.leading_zeros()))
}

/// A [`Codec`] chosen at run time. [`with_codec!`](crate::with_codec) makes it static.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// [`Floats`].
    Float,
    /// [`Halves`].
    Half,
    /// [`BFloat16s`].
    BFloat16,
    /// [`Fp8s`].
    Fp8(Minifloat),
}

impl Format {
    /// The format of a floating-point type no wider than float. `metadata` is called for quarter
    /// only, to fetch its byte.
    ///
    /// # Panics
    /// For any other type.
    #[inline]
    pub fn of(ty: ElementType, metadata: impl FnOnce() -> u8) -> Self {
        match (ty, ty.minifloat()) {
            (ElementType::Float, _) => Self::Float,
            (ElementType::Half, _) => Self::Half,
            (ElementType::BFloat16, _) => Self::BFloat16,
            (ElementType::Quarter, _) => {
                Self::Fp8(QuarterMetadata::from_byte(metadata()).minifloat())
            }
            (_, Some(format)) => Self::Fp8(format),
            (_, None) => panic!("{ty} does not widen to float"),
        }
    }

    /// Bytes per element.
    pub const fn size(self) -> usize {
        match self {
            Self::Float => 4,
            Self::Half | Self::BFloat16 => 2,
            Self::Fp8(_) => 1,
        }
    }
}

/// Evaluates an expression with a name bound to a [`Format`]'s [`Codec`]:
/// `with_codec!(format, codec => pack(simd, codec, from.cast()))`.
#[macro_export]
macro_rules! with_codec {
    ($format:expr, $codec:ident => $body:expr) => {
        match $format {
            $crate::Format::Float => {
                let $codec = $crate::Floats;
                $body
            }
            $crate::Format::Half => {
                let $codec = $crate::Halves;
                $body
            }
            $crate::Format::BFloat16 => {
                let $codec = $crate::BFloat16s;
                $body
            }
            $crate::Format::Fp8(format) => {
                let $codec = $crate::Fp8s(format);
                $body
            }
        }
    };
}
