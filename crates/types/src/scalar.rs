//! A value of any element type, and its conversions.

use std::fmt;

use half::{bf16, f16};

use crate::ElementType;

/// One number, held exactly whatever element type it came from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
    /// A truth value.
    Bool(bool),
    /// A value of any integer type.
    Int(i128),
    /// A value of any floating-point type.
    Float(f64),
}

impl Scalar {
    /// The value whose encoding in `ty` is the low bits of `bits`. Quarter is read as F143 at
    /// scale 0.
    pub fn from_bits(ty: ElementType, bits: u64) -> Self {
        let unused = 64 - 8 * ty.size();
        let bits = bits << unused >> unused;
        match (ty, ty.minifloat()) {
            (_, Some(format)) => Self::Float(format.decode(bits as u16)),
            (ElementType::Bool, _) => Self::Bool(bits != 0),
            (ElementType::Float, _) => Self::Float(f32::from_bits(bits as u32).into()),
            (ElementType::Double, _) => Self::Float(f64::from_bits(bits)),
            _ if ty.is_signed_integer() => Self::Int((((bits << unused) as i64) >> unused).into()),
            _ => Self::Int(bits.into()),
        }
    }

    /// The encoding in `ty`, in the low bits, by the rules of a cast: floats round once to
    /// nearest; float to integer truncates and saturates, with NaN as 0; integers keep their low
    /// bits.
    pub fn to_bits(self, ty: ElementType) -> u64 {
        let mask = u64::MAX >> (64 - 8 * ty.size());
        match (ty, ty.minifloat(), self) {
            (_, Some(format), _) => format.encode(self.rounded_to_odd()).into(),
            (ElementType::Bool, ..) => (self.to_f64() != 0.0).into(),
            (ElementType::Float, ..) => (self.rounded_to_odd() as f32).to_bits().into(),
            (ElementType::Double, ..) => self.to_f64().to_bits(),
            (.., Self::Bool(value)) => value.into(),
            (.., Self::Int(value)) => value as u64 & mask,
            (.., Self::Float(value)) => {
                let least = if ty.is_signed_integer() {
                    -1 - i128::from(mask / 2)
                } else {
                    0
                };
                (value as i128).clamp(least, least + i128::from(mask)) as u64 & mask
            }
        }
    }

    /// Reads the first element of little-endian `bytes`.
    pub fn read(ty: ElementType, bytes: &[u8]) -> Self {
        let mut word = [0; 8];
        word[..ty.size()].copy_from_slice(&bytes[..ty.size()]);
        Self::from_bits(ty, u64::from_le_bytes(word))
    }

    /// Casts to `ty` and writes the first element of little-endian `bytes`.
    pub fn write(self, ty: ElementType, bytes: &mut [u8]) {
        bytes[..ty.size()].copy_from_slice(&self.to_bits(ty).to_le_bytes()[..ty.size()]);
    }

    /// The value after a cast to `ty`.
    pub fn cast(self, ty: ElementType) -> Self {
        Self::from_bits(ty, self.to_bits(ty))
    }

    /// Whether a cast to `ty` keeps the value.
    pub fn is_exact_in(self, ty: ElementType) -> bool {
        let cast = self.cast(ty);
        match (self.to_integer(), cast.to_integer()) {
            (None, None) => self == cast || self.to_f64().is_nan() && cast.to_f64().is_nan(),
            (before, after) => before == after,
        }
    }

    /// The nearest double.
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Bool(value) => value.into(),
            Self::Int(value) => value as f64,
            Self::Float(value) => value,
        }
    }

    /// The value, if it is a whole number below 2^127 in size.
    pub fn to_integer(self) -> Option<i128> {
        match self {
            Self::Bool(value) => Some(value.into()),
            Self::Int(value) => Some(value),
            Self::Float(value) => {
                (value.fract() == 0.0 && value.abs() < i128::MAX as f64).then_some(value as i128)
            }
        }
    }

    /// A double that rounds to any narrower float as the value itself would: the bits of a long
    /// integer that do not fit are remembered in the last one that does.
    fn rounded_to_odd(self) -> f64 {
        let Self::Int(value) = self else {
            return self.to_f64();
        };
        let excess = (128 - value.unsigned_abs().leading_zeros()).saturating_sub(52);
        let inexact = value >> excess << excess != value;
        ((value >> excess | i128::from(inexact)) << excess) as f64
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => value.fmt(f),
            Self::Int(value) => value.fmt(f),
            Self::Float(value) => fmt::Debug::fmt(value, f),
        }
    }
}

macro_rules! scalars {
    ($variant:ident: $($host:ty),*) => {
        $(impl From<$host> for Scalar {
            fn from(value: $host) -> Self {
                Self::$variant(value.into())
            }
        })*
    };
}

scalars!(Bool: bool);
scalars!(Int: i8, u8, i16, u16, i32, u32, i64, u64);
scalars!(Float: f16, bf16, f32, f64);

#[cfg(test)]
mod tests {
    use super::*;
    use ElementType::*;

    #[test]
    fn casts_round_once() {
        let above_tie = Scalar::from(1.0 + 2f64.powi(-11) + 2f64.powi(-30));
        assert_eq!(above_tie.cast(Half).to_f64(), 1.0 + 2f64.powi(-10));
        let long = Scalar::from((1i64 << 62) + (1 << 54) + 1);
        assert_eq!(long.cast(BFloat16).to_f64(), 2f64.powi(62) + 2f64.powi(55));
    }

    #[test]
    fn floats_saturate_and_integers_wrap() {
        assert_eq!(Scalar::from(-1e9).cast(I8), Scalar::Int(-128));
        assert_eq!(Scalar::from(1e30).cast(U64), u64::MAX.into());
        assert_eq!(Scalar::from(f64::NAN).cast(I32), Scalar::Int(0));
        assert_eq!(Scalar::from(-1).cast(U16), Scalar::Int(65535));
    }

    #[test]
    fn exactness_sees_fractions_signs_and_lost_bits() {
        assert!(Scalar::from(3.0).is_exact_in(U8));
        assert!(!Scalar::from(0.5).is_exact_in(I32));
        assert!(!Scalar::from(-1).is_exact_in(U32));
        assert!(!Scalar::from(16_777_217).is_exact_in(Float));
    }
}
