//! Between the bytes of each type in memory and its form in lanes.

use tremula_types::ElementType::{self, *};

use super::{integer, width_of};
use crate::lane::{Builder, Op, Value};

pub(super) fn unpack(ty: ElementType, bytes: Value<'_>) -> Value<'_> {
    let extended = || {
        bytes.unary(Op::Extend {
            size: ty.size() as u8,
            signed: ty.is_signed_integer(),
        })
    };
    match ty {
        _ if ty.size() >= 4 => bytes,
        Bool => extended().int_greater(0),
        Half => bytes.unary(Op::HalfToFloat),
        BFloat16 => extended() << 16,
        _ => extended(),
    }
}

pub(super) fn pack(ty: ElementType, value: Value<'_>) -> Value<'_> {
    let unsigned = match ty {
        _ if ty.size() >= 4 => return value,
        Half => return value.unary(Op::FloatToHalf),
        Bool => value & 1,
        BFloat16 => value >> 16,
        I8 | I16 => integer::unsigned_bits(ty, value),
        _ => value,
    };
    unsigned.unary(Op::Pack {
        size: ty.size() as u8,
    })
}

/// The constant that has these bits in memory.
pub(super) fn constant(builder: &Builder, ty: ElementType, bits: u64) -> Value<'_> {
    let repeated = (0..64)
        .step_by(8 * ty.size())
        .fold(0, |all, shift| all | bits << shift);
    unpack(ty, builder.bits(width_of(ty), repeated))
}
