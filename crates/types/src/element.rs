//! Element types, and the Rust types that hold them on the host.

use std::{fmt, str::FromStr};

use half::{bf16, f16};

use crate::Minifloat;

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum ElementType {
    /// One byte that holds 0 or 1.
    Bool,
    /// 8-bit signed integer.
    I8,
    /// 8-bit unsigned integer.
    U8,
    /// 16-bit signed integer.
    I16,
    /// 16-bit unsigned integer.
    U16,
    /// 32-bit signed integer.
    I32,
    /// 32-bit unsigned integer.
    U32,
    /// 64-bit signed integer.
    I64,
    /// 64-bit unsigned integer.
    U64,
    /// Graphcore's FP8, whose format and scale are in a [`QuarterMetadata`](crate::QuarterMetadata).
    Quarter,
    /// OCP FP8 with 4 exponent bits and no infinities.
    E4m3fn,
    /// OCP FP8 with 5 exponent bits.
    E5m2,
    /// IEEE 754 binary16.
    Half,
    /// The upper 16 bits of a float.
    BFloat16,
    /// IEEE 754 binary32.
    Float,
    /// IEEE 754 binary64.
    Double,
}

use ElementType::*;

impl ElementType {
    /// Every type.
    pub const ALL: [Self; 16] = [
        Bool, I8, U8, I16, U16, I32, U32, I64, U64, Quarter, E4m3fn, E5m2, Half, BFloat16, Float,
        Double,
    ];

    /// Bytes per element.
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            Bool | I8 | U8 | Quarter | E4m3fn | E5m2 => 1,
            I16 | U16 | Half | BFloat16 => 2,
            I32 | U32 | Float => 4,
            I64 | U64 | Double => 8,
        }
    }

    /// Whether this is a signed integer type.
    pub const fn is_signed_integer(self) -> bool {
        matches!(self, I8 | I16 | I32 | I64)
    }

    /// Whether this is an integer type, which bool is not.
    pub const fn is_integer(self) -> bool {
        self.is_signed_integer() || matches!(self, U8 | U16 | U32 | U64)
    }

    /// Whether this is a floating-point type with arithmetic, which the FP8 types lack.
    pub const fn is_float(self) -> bool {
        matches!(self, Half | BFloat16 | Float | Double)
    }

    /// Whether this is an 8-bit floating-point type.
    pub const fn is_fp8(self) -> bool {
        matches!(self, Quarter | E4m3fn | E5m2)
    }

    /// The encoding of a floating-point type narrower than float. Quarter gives that of its
    /// default metadata.
    #[inline]
    pub const fn minifloat(self) -> Option<Minifloat> {
        match self {
            Quarter => Some(Minifloat::F143),
            E4m3fn => Some(Minifloat::E4M3FN),
            E5m2 => Some(Minifloat::E5M2),
            Half => Some(Minifloat::HALF),
            BFloat16 => Some(Minifloat::BFLOAT16),
            _ => None,
        }
    }

    /// The name that the type prints as.
    pub const fn name(self) -> &'static str {
        self.names()[0]
    }

    const fn names(self) -> &'static [&'static str] {
        match self {
            Bool => &["bool"],
            I8 => &["schar", "char", "int8"],
            U8 => &["uchar", "uint8"],
            I16 => &["short", "int16"],
            U16 => &["ushort", "uint16"],
            I32 => &["int", "int32"],
            U32 => &["unsigned", "uint", "uint32"],
            I64 => &["longlong", "int64"],
            U64 => &["ulonglong", "uint64"],
            Quarter => &["quarter"],
            E4m3fn => &["e4m3fn", "float8_e4m3fn"],
            E5m2 => &["e5m2", "float8_e5m2"],
            Half => &["half", "float16"],
            BFloat16 => &["bfloat16"],
            Float => &["float", "float32"],
            Double => &["double", "float64"],
        }
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for ElementType {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let named = Self::ALL.into_iter().find(|ty| ty.names().contains(&name));
        named.ok_or_else(|| {
            let choices = Self::ALL.map(Self::name).join(", ");
            format!("unknown element type {name:?}; the types are {choices}")
        })
    }
}

/// A Rust type that holds one element on the host. FP8 data travels as `u8`.
pub trait Element:
    bytemuck::NoUninit + bytemuck::CheckedBitPattern + Default + Send + Sync + fmt::Debug
{
    /// The element type that it stands for.
    const TYPE: ElementType;
}

macro_rules! elements {
    ($($host:ty => $ty:ident),*) => {
        $(impl Element for $host { const TYPE: ElementType = $ty; })*
    };
}

elements!(
    bool => Bool, i8 => I8, u8 => U8, i16 => I16, u16 => U16, i32 => I32, u32 => U32, i64 => I64,
    u64 => U64, f16 => Half, bf16 => BFloat16, f32 => Float, f64 => Double
);
