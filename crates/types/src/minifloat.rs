//! One exact codec for every floating-point format narrower than float.

use std::{fmt, ops::RangeInclusive};

/// Which codes of a format are not ordinary numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Specials {
    /// The top exponent holds the infinities and NaNs.
    Ieee,
    /// No infinities; the all-ones magnitude is NaN.
    TopIsNan,
    /// No infinities and one zero; the code of negative zero is NaN.
    NegativeZeroIsNan,
}

/// A floating-point format of at most 16 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Minifloat {
    /// Width of the exponent field.
    pub exponent_bits: u32,
    /// Width of the fraction field.
    pub fraction_bits: u32,
    /// What is subtracted from the exponent field. A quarter's scale is folded in here.
    pub bias: i32,
    /// Where the infinities and NaNs are.
    pub specials: Specials,
}

impl Minifloat {
    /// IEEE 754 binary16.
    pub const HALF: Self = Self::new(5, 10, 15, Specials::Ieee);
    /// The upper half of a float.
    pub const BFLOAT16: Self = Self::new(8, 7, 127, Specials::Ieee);
    /// OCP FP8 E4M3.
    pub const E4M3FN: Self = Self::new(4, 3, 7, Specials::TopIsNan);
    /// OCP FP8 E5M2.
    pub const E5M2: Self = Self::new(5, 2, 15, Specials::Ieee);
    /// Quarter F143 at scale 0, elsewhere called E4M3FNUZ.
    pub const F143: Self = Self::new(4, 3, 8, Specials::NegativeZeroIsNan);
    /// Quarter F152 at scale 0, elsewhere called E5M2FNUZ.
    pub const F152: Self = Self::new(5, 2, 16, Specials::NegativeZeroIsNan);

    const fn new(exponent_bits: u32, fraction_bits: u32, bias: i32, specials: Specials) -> Self {
        Self {
            exponent_bits,
            fraction_bits,
            bias,
            specials,
        }
    }

    /// The sign bit of a code.
    #[inline]
    pub const fn sign_bit(self) -> u16 {
        1 << (self.exponent_bits + self.fraction_bits)
    }

    /// The code of the largest finite value.
    #[inline]
    pub const fn largest_code(self) -> u16 {
        match self.specials {
            Specials::Ieee => self.sign_bit() - (1 << self.fraction_bits) - 1,
            Specials::TopIsNan => self.sign_bit() - 2,
            Specials::NegativeZeroIsNan => self.sign_bit() - 1,
        }
    }

    /// The code that a NaN is encoded as.
    pub const fn nan_code(self) -> u16 {
        match self.specials {
            Specials::Ieee => (self.largest_code() + 1) | 1 << (self.fraction_bits - 1),
            Specials::TopIsNan | Specials::NegativeZeroIsNan => self.largest_code() + 1,
        }
    }

    /// The value of a code, exactly.
    pub fn decode(self, code: u16) -> f64 {
        let magnitude = code & (self.sign_bit() - 1);
        let value = if self.specials == Specials::Ieee && magnitude == self.largest_code() + 1 {
            f64::INFINITY
        } else if magnitude > self.largest_code() || code == self.nan_code() {
            f64::NAN
        } else {
            let binade = (magnitude >> self.fraction_bits).max(1) - 1;
            let significand = magnitude - (binade << self.fraction_bits);
            f64::from(significand) * self.spacing(binade.into())
        };
        if code & self.sign_bit() == 0 {
            value
        } else {
            -value
        }
    }

    /// The nearest code, ties to even, rounded once. Overflow gives infinity, or NaN in a format
    /// that has none.
    pub fn encode(self, value: f64) -> u16 {
        if value.is_nan() {
            return self.nan_code();
        }
        let exponent = (value.abs().to_bits() >> 52) as i32 - 1023;
        let binade = (exponent + self.bias - 1).clamp(0, 1 << self.exponent_bits);
        // A significand that rounds up to the next binade carries into the exponent field.
        let significand = (value.abs() / self.spacing(binade)).round_ties_even() as u32;
        let magnitude = significand.saturating_add((binade as u32) << self.fraction_bits);
        let magnitude = magnitude.min(u32::from(self.largest_code()) + 1) as u16;
        let unsigned_zero = magnitude == 0 && self.specials == Specials::NegativeZeroIsNan;
        let negative = value.is_sign_negative() && !unsigned_zero;
        magnitude | if negative { self.sign_bit() } else { 0 }
    }

    /// The gap between neighbours in a binade. Subnormals share binade 0 with the least normals.
    fn spacing(self, binade: i32) -> f64 {
        let exponent = binade + 1 - self.bias - self.fraction_bits as i32;
        f64::from_bits(((exponent + 1023) as u64) << 52)
    }
}

/// The two layouts of a quarter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum QuarterFormat {
    /// 4 exponent bits and 3 fraction bits.
    #[default]
    F143,
    /// 5 exponent bits and 2 fraction bits.
    F152,
}

impl fmt::Display for QuarterFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// The format and scale of a quarter tensor, whose true values are `decoded * 2^scale`.
///
/// On a device it is one byte: bit 7 is set for F143, and bits 0 to 5 hold the scale.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct QuarterMetadata {
    format: QuarterFormat,
    scale: i8,
}

impl QuarterMetadata {
    /// The scales that fit the byte.
    pub const SCALES: RangeInclusive<i32> = -32..=31;

    /// Returns `None` for a scale outside [`Self::SCALES`].
    pub fn new(format: QuarterFormat, scale: i32) -> Option<Self> {
        Self::SCALES.contains(&scale).then_some(Self {
            format,
            scale: scale as i8,
        })
    }

    /// Reads the device's byte.
    pub const fn from_byte(byte: u8) -> Self {
        let format = if byte & 0x80 == 0 {
            QuarterFormat::F152
        } else {
            QuarterFormat::F143
        };
        Self {
            format,
            scale: ((byte << 2) as i8) >> 2,
        }
    }

    /// The device's byte.
    pub const fn to_byte(self) -> u8 {
        (matches!(self.format, QuarterFormat::F143) as u8) << 7 | (self.scale as u8 & 0x3f)
    }

    /// The layout of each element.
    pub const fn format(self) -> QuarterFormat {
        self.format
    }

    /// The power of two that decoded values are multiplied by.
    pub const fn scale(self) -> i32 {
        self.scale as i32
    }

    /// The codec between codes and true values.
    #[inline]
    pub const fn minifloat(self) -> Minifloat {
        let unscaled = match self.format {
            QuarterFormat::F143 => Minifloat::F143,
            QuarterFormat::F152 => Minifloat::F152,
        };
        Minifloat {
            bias: unscaled.bias - self.scale(),
            ..unscaled
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMATS: [Minifloat; 6] = [
        Minifloat::HALF,
        Minifloat::BFLOAT16,
        Minifloat::E4M3FN,
        Minifloat::E5M2,
        Minifloat::F143,
        Minifloat::F152,
    ];

    #[test]
    fn every_code_survives_and_every_midpoint_goes_to_even() {
        for format in FORMATS {
            for code in 1..format.largest_code() {
                let (low, high) = (format.decode(code), format.decode(code + 1));
                let middle = (low + high) / 2.0;
                assert_eq!(format.encode(low), code);
                assert_eq!(format.encode(-low), code | format.sign_bit());
                assert_eq!(format.encode(middle.next_down()), code);
                assert_eq!(format.encode(middle), code + code % 2);
                assert_eq!(format.encode(middle.next_up()), code + 1);
            }
            assert!(format.decode(format.encode(f64::NAN)).is_nan());
        }
    }

    #[test]
    fn sixteen_bit_formats_decode_as_the_half_crate_does() {
        let same = |a: f64, b: f64| a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan();
        for code in 0..=u16::MAX {
            assert!(same(
                Minifloat::HALF.decode(code),
                half::f16::from_bits(code).to_f64()
            ));
            assert!(same(
                Minifloat::BFLOAT16.decode(code),
                half::bf16::from_bits(code).to_f64()
            ));
        }
    }

    #[test]
    fn ranges_end_where_the_formats_say() {
        let through = |format: Minifloat, value| format.decode(format.encode(value));
        let largest = FORMATS.map(|format| format.decode(format.largest_code()));
        assert_eq!(largest[2..], [448.0, 57344.0, 240.0, 57344.0]);
        assert_eq!(through(Minifloat::HALF, 65519.0), 65504.0);
        assert_eq!(through(Minifloat::HALF, 65520.0), f64::INFINITY);
        assert_eq!(through(Minifloat::HALF, 2f64.powi(-25)), 0.0);
        assert_eq!(through(Minifloat::E5M2, -70000.0), f64::NEG_INFINITY);
        assert!(through(Minifloat::E4M3FN, 500.0).is_nan());
        let codes = [
            247.9,
            248.0,
            -248.0,
            f64::INFINITY,
            -0.0,
            -1e-9,
            -1.0,
            8.503_906_25,
        ]
        .map(|value| Minifloat::F143.encode(value));
        assert_eq!(codes, [0x7f, 0x80, 0x80, 0x80, 0, 0, 0xc0, 0x59]);
    }

    #[test]
    fn metadata_scales_values_and_survives_its_byte() {
        for format in [QuarterFormat::F143, QuarterFormat::F152] {
            for scale in QuarterMetadata::SCALES {
                let metadata = QuarterMetadata::new(format, scale).unwrap();
                assert_eq!(QuarterMetadata::from_byte(metadata.to_byte()), metadata);
                assert_eq!(metadata.minifloat().decode(0x40), 2f64.powi(scale));
            }
            assert_eq!(QuarterMetadata::new(format, 32), None);
        }
    }
}
