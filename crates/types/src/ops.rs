//! The element-wise and reduction operations, with the types that each accepts.

use std::{fmt, str::FromStr};

use crate::ElementType;

fn float(ty: ElementType) -> bool {
    ty.is_float()
}

fn integer(ty: ElementType) -> bool {
    ty.is_integer()
}

fn number(ty: ElementType) -> bool {
    ty.is_float() || ty.is_integer()
}

fn boolean(ty: ElementType) -> bool {
    ty == ElementType::Bool
}

fn ordered(ty: ElementType) -> bool {
    !ty.is_fp8()
}

fn any(_: ElementType) -> bool {
    true
}

macro_rules! operations {
    ($(#[$doc:meta])* $name:ident { $($op:ident($accepts:ident) $meaning:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name {
            $(#[doc = $meaning] $op,)*
        }

        impl $name {
            /// Every operation.
            pub const ALL: &[Self] = &[$(Self::$op),*];

            /// Whether the operation is defined on operands of this type.
            pub fn accepts(self, ty: ElementType) -> bool {
                match self {
                    $(Self::$op => $accepts(ty),)*
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(self, f)
            }
        }

        /// Case and underscores are ignored, so `SQUARE_ADD` names `SquareAdd`.
        impl FromStr for $name {
            type Err = String;

            fn from_str(name: &str) -> Result<Self, String> {
                let (names, bare) = ([$(stringify!($op)),*], name.replace('_', ""));
                let found = names.iter().position(|known| known.eq_ignore_ascii_case(&bare));
                found.map(|index| Self::ALL[index]).ok_or_else(|| {
                    format!("unknown operation {name:?}; the choices are {}", names.join(", "))
                })
            }
        }
    };
}

operations! {
    /// An element-wise operation on one operand.
    UnaryOp {
        Abs(number) "Magnitude. The most negative integer maps to itself.",
        Neg(number) "Negation. Integers wrap.",
        Signum(number) "-1, 0 or 1. NaN and both zeros give 0.",
        Square(number) "`x * x`.",
        Sqrt(number) "Square root; truncated for integers, and 0 for negative ones.",
        Rsqrt(float) "`1 / sqrt(x)`.",
        Cbrt(float) "Cube root.",
        Inv(float) "`1 / x`.",
        Exp(float) "`e^x`.",
        Exp2(float) "`2^x`.",
        Expm1(float) "`e^x - 1`, accurate near 0.",
        Log(float) "Natural logarithm.",
        Log1p(float) "`log(1 + x)`, accurate near 0.",
        Sin(float) "Sine.",
        Cos(float) "Cosine.",
        Tan(float) "Tangent.",
        Asin(float) "Inverse sine.",
        Tanh(float) "Hyperbolic tangent.",
        Erf(float) "The error function.",
        Sigmoid(float) "`1 / (1 + exp(-x))`.",
        GeluErf(float) "`x / 2 * (1 + erf(x / sqrt(2)))`.",
        Relu(number) "`max(x, 0)`, passing NaN on.",
        Ceil(float) "The least whole number not below x.",
        Floor(float) "The greatest whole number not above x.",
        Trunc(float) "The whole number toward zero.",
        Round(float) "The nearest whole number, ties away from zero.",
        NearbyInt(float) "The nearest whole number, ties to even.",
        IsFinite(float) "Whether x is neither infinite nor NaN.",
        IsInf(float) "Whether x is infinite.",
        IsNan(float) "Whether x is NaN.",
        Not(boolean) "Logical negation.",
        BitwiseNot(integer) "Every bit inverted.",
        Popcount(integer) "The number of set bits.",
        CountLeadingZeros(integer) "Zero bits above the highest set one, in the type's width.",
    }
}

impl UnaryOp {
    /// The result's type, for an operand of type `ty`.
    pub fn result_type(self, ty: ElementType) -> ElementType {
        match self {
            Self::IsFinite | Self::IsInf | Self::IsNan => ElementType::Bool,
            _ => ty,
        }
    }
}

operations! {
    /// An element-wise operation on two operands of one type.
    BinaryOp {
        Add(number) "Sum. Integers wrap.",
        Sub(number) "Difference. Integers wrap.",
        Mul(number) "Product. Integers wrap.",
        Div(number) "Quotient. Integers truncate toward zero, and give 0 for a zero divisor.",
        Rem(number) "Remainder with the dividend's sign. Integers give 0 for a zero divisor.",
        Pow(number) "Power. Integers wrap, and give 0 for a negative exponent.",
        Atan2(float) "The angle of the point (second, first).",
        Max(number) "The greater, passing NaN on.",
        Min(number) "The lesser, passing NaN on.",
        Fmax(number) "The greater; a NaN loses to a number.",
        Fmin(number) "The lesser; a NaN loses to a number.",
        Equal(ordered) "`a == b`.",
        NotEqual(ordered) "`a != b`.",
        Lt(ordered) "`a < b`.",
        Lte(ordered) "`a <= b`.",
        Gt(ordered) "`a > b`.",
        Gte(ordered) "`a >= b`.",
        And(boolean) "Logical and.",
        Or(boolean) "Logical or.",
        BitwiseAnd(integer) "Bitwise and.",
        BitwiseOr(integer) "Bitwise or.",
        BitwiseXor(integer) "Bitwise exclusive or.",
        BitwiseXnor(integer) "The complement of exclusive or.",
        Shl(integer) "Left shift. A count outside `0..width` gives 0.",
        Shr(integer) "Logical right shift, for signed types too. A count outside `0..width` gives 0.",
        ShrSignExtend(integer) "Arithmetic right shift. A count outside `0..width` gives the sign.",
        VarianceToInvStdDev(float) "`1 / sqrt(a + b)`.",
        InvStdDevToVariance(float) "`1 / (a * a) - b`.",
    }
}

impl BinaryOp {
    /// The result's type, for operands of type `ty`.
    pub fn result_type(self, ty: ElementType) -> ElementType {
        use BinaryOp::*;
        match self {
            Equal | NotEqual | Lt | Lte | Gt | Gte => ElementType::Bool,
            _ => ty,
        }
    }
}

operations! {
    /// An element-wise operation on three operands. The result has the first one's type.
    TernaryOp {
        Select(any) "The first where the third, a bool, is true; else the second.",
        Clamp(number) "The first raised to the second, then lowered to the third, passing NaN on.",
    }
}

operations! {
    /// How a reduction combines elements.
    ReduceOp {
        Add(number) "Sum.",
        SquareAdd(number) "Sum of squares.",
        LogAdd(float) "`log(sum of exp(x))`.",
        Mul(number) "Product.",
        Min(number) "The least, passing NaN on.",
        Max(number) "The greatest, passing NaN on.",
        LogicalAnd(boolean) "Whether all are true.",
        LogicalOr(boolean) "Whether any is true.",
    }
}
