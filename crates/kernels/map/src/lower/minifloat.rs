//! Rounding to the narrow floating-point types, and the FP8 codes.

use tremula_types::{ElementType, Minifloat, Specials};

use crate::lane::{Op, Value};

const FRACTION_BITS: i64 = 23;
const BIAS: i64 = 127;

/// Rounds floats to the nearest values of a type with arithmetic.
pub(super) fn round_to(ty: ElementType, x: Value<'_>) -> Value<'_> {
    match ty {
        ElementType::Half => x.unary(Op::FloatToHalf).unary(Op::HalfToFloat),
        ElementType::BFloat16 => round_finite_to_bfloat16(x.is_nan().select(f64::NAN, x)),
        _ => x,
    }
}

/// Also right for infinities, and for NaNs whose low 16 bits are clear.
pub(super) fn round_finite_to_bfloat16(x: Value<'_>) -> Value<'_> {
    add_for_nearest_even(x, x.constant(16)) & !0xffff
}

/// Adds what makes cutting off the `dropped` low bits round to nearest, with ties to even.
fn add_for_nearest_even<'a>(x: Value<'a>, dropped: Value<'a>) -> Value<'a> {
    let below_half = x.constant(i64::from(i32::MAX)) >> x.constant(32).int_sub(dropped);
    x.int_add(below_half).int_add(x >> dropped & 1)
}

/// An FP8 format. Its sizes are values, since a quarter's are only known when the program runs.
struct Format<'a> {
    /// How many more fraction bits a float has.
    dropped: Value<'a>,
    /// How much larger a float's exponent field is for the same number, in that field's place.
    rebias: Value<'a>,
    /// Gives the special codes, which the two quarter formats share.
    specials: Minifloat,
}

impl<'a> Format<'a> {
    fn fixed(format: Minifloat, beside: Value<'a>) -> Self {
        Self {
            dropped: beside.constant(FRACTION_BITS - i64::from(format.fraction_bits)),
            rebias: beside.constant((BIAS - i64::from(format.bias)) << FRACTION_BITS),
            specials: format,
        }
    }

    fn of(ty: ElementType, beside: Value<'a>) -> Self {
        Self::fixed(ty.minifloat().expect("an FP8 type"), beside)
    }

    /// Reads the byte that [`QuarterMetadata`](tremula_types::QuarterMetadata) describes.
    fn quarter(metadata: Value<'a>) -> Self {
        let [f143, f152] = [Minifloat::F143, Minifloat::F152].map(|f| Self::fixed(f, metadata));
        let is_f143 = metadata.int_greater(0x7f);
        let scale = (metadata << 26).shift_signed(26 - FRACTION_BITS);
        Self {
            dropped: is_f143.select(f143.dropped, f152.dropped),
            rebias: is_f143.select(f143.rebias, f152.rebias).int_add(scale),
            ..f143
        }
    }

    fn least_normal(&self) -> Value<'a> {
        self.rebias.int_add(1 << FRACTION_BITS)
    }

    /// The power of two whose last place is the format's least subnormal.
    fn subnormal_shifter(&self) -> Value<'a> {
        self.least_normal().int_add(self.dropped << FRACTION_BITS)
    }

    fn decode(&self, code: Value<'a>) -> Value<'a> {
        let magnitude = code & 0x7f;
        let normal = (magnitude << self.dropped).int_add(self.rebias);
        let subnormal = (magnitude | self.subnormal_shifter()) - self.subnormal_shifter();
        let value = normal.less(self.least_normal()).select(subnormal, normal);
        let largest = i64::from(self.specials.largest_code());
        let value = match self.specials.specials {
            Specials::Ieee => {
                let special = magnitude
                    .int_equal(largest + 1)
                    .select(f64::INFINITY, f64::NAN);
                magnitude.int_greater(largest).select(special, value)
            }
            Specials::TopIsNan => magnitude.int_greater(largest).select(f64::NAN, value),
            Specials::NegativeZeroIsNan => code.int_equal(0x80).select(f64::NAN, value),
        };
        value | (code << 24).sign()
    }

    fn encode(&self, x: Value<'a>) -> Value<'a> {
        let a = x.abs();
        let normal = add_for_nearest_even(a, self.dropped).int_sub(self.rebias) >> self.dropped;
        let subnormal = (a + self.subnormal_shifter()).int_sub(self.subnormal_shifter());
        let overflow = i64::from(self.specials.largest_code()) + 1;
        let magnitude = a.less(self.least_normal()).select(subnormal, normal);
        let magnitude = magnitude.binary(Op::IntMin { signed: false }, overflow);
        let code = magnitude | x.sign() >> 24;
        match self.specials.specials {
            Specials::NegativeZeroIsNan => magnitude.int_equal(0).select(0, code),
            _ => x.is_nan().select(i64::from(self.specials.nan_code()), code),
        }
    }
}

pub(super) fn decode(ty: ElementType, code: Value<'_>) -> Value<'_> {
    Format::of(ty, code).decode(code)
}

pub(super) fn encode(ty: ElementType, x: Value<'_>) -> Value<'_> {
    Format::of(ty, x).encode(x)
}

pub(super) fn decode_quarter<'a>(code: Value<'a>, metadata: Value<'a>) -> Value<'a> {
    Format::quarter(metadata).decode(code)
}

pub(super) fn encode_quarter<'a>(x: Value<'a>, metadata: Value<'a>) -> Value<'a> {
    Format::quarter(metadata).encode(x)
}
