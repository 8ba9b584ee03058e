//! The operators and methods that build expressions, on expressions and tensors alike.

use std::ops;

use tremula_types::{BinaryOp, ElementType, TernaryOp, UnaryOp};

use super::{Expr, Kind};
use crate::Tensor;

macro_rules! methods {
    (unary: $($unary:ident $unary_op:ident),*; binary: $($binary:ident $binary_op:ident),*;) => {
        methods!(Expr: $($unary $unary_op)*; $($binary $binary_op)*);
        methods!(Tensor: $($unary $unary_op)*; $($binary $binary_op)*);
    };
    ($owner:ty: $($unary:ident $unary_op:ident)*; $($binary:ident $binary_op:ident)*) => {
        /// Element-wise operations. Each builds an [`Expr`] and computes nothing.
        impl $owner {
            $(#[doc = concat!("See [`UnaryOp::", stringify!($unary_op), "`].")]
            pub fn $unary(&self) -> Expr {
                Expr::unary(UnaryOp::$unary_op, self)
            })*

            $(#[doc = concat!("See [`BinaryOp::", stringify!($binary_op), "`].")]
            pub fn $binary(&self, other: impl Into<Expr>) -> Expr {
                Expr::binary(BinaryOp::$binary_op, self, other)
            })*

            /// See [`TernaryOp::Clamp`].
            pub fn clamp(&self, low: impl Into<Expr>, high: impl Into<Expr>) -> Expr {
                Expr::ternary(TernaryOp::Clamp, self, low, high)
            }

            /// A conversion. Floats round to nearest; float to integer truncates and saturates;
            /// integers wrap.
            pub fn cast(&self, element_type: ElementType) -> Expr {
                Expr::new(Kind::Cast(element_type), [self.into()])
            }

            /// A conversion to quarter, with the format and scale that `metadata` holds.
            pub fn cast_quarter(&self, metadata: &Tensor) -> Expr {
                Expr::new(Kind::CastQuarter, [self.into(), metadata.into()])
            }
        }
    };
}

methods! {
    unary: abs Abs, signum Signum, square Square, sqrt Sqrt, rsqrt Rsqrt, cbrt Cbrt, inv Inv, exp Exp, exp2 Exp2,
        expm1 Expm1, log Log, log1p Log1p, sin Sin, cos Cos, tan Tan, asin Asin, tanh Tanh, erf Erf, sigmoid Sigmoid,
        gelu_erf GeluErf, relu Relu, ceil Ceil, floor Floor, trunc Trunc, round Round, nearby_int NearbyInt,
        is_finite IsFinite, is_inf IsInf, is_nan IsNan, popcount Popcount, count_leading_zeros CountLeadingZeros;
    binary: pow Pow, atan2 Atan2, max Max, min Min, fmax Fmax, fmin Fmin, equal Equal, not_equal NotEqual, lt Lt,
        lte Lte, gt Gt, gte Gte, xnor BitwiseXnor, shr_sign_extend ShrSignExtend,
        variance_to_inv_std_dev VarianceToInvStdDev, inv_std_dev_to_variance InvStdDevToVariance;
}

macro_rules! operators {
    ($($operand:ty),*) => {$(
        operators!($operand: Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem, Shl shl Shl, Shr shr Shr,
            BitAnd bitand BitwiseAnd, BitOr bitor BitwiseOr, BitXor bitxor BitwiseXor);

        impl ops::Neg for $operand {
            type Output = Expr;

            fn neg(self) -> Expr {
                Expr::unary(UnaryOp::Neg, self)
            }
        }

        impl ops::Not for $operand {
            type Output = Expr;

            fn not(self) -> Expr {
                Expr::unary(UnaryOp::BitwiseNot, self)
            }
        }
    )*};
    ($operand:ty: $($name:ident $method:ident $op:ident),*) => {$(
        impl<T: Into<Expr>> ops::$name<T> for $operand {
            type Output = Expr;

            fn $method(self, other: T) -> Expr {
                Expr::binary(BinaryOp::$op, self, other)
            }
        }

        // One float and one integer type on the left, so that Rust can infer the type of `2.0 * x`.
        operators!(f64 => $operand: $name $method $op);
        operators!(i64 => $operand: $name $method $op);
    )*};
    ($number:ty => $operand:ty: $name:ident $method:ident $op:ident) => {
        impl ops::$name<$operand> for $number {
            type Output = Expr;

            fn $method(self, other: $operand) -> Expr {
                Expr::binary(BinaryOp::$op, self, other)
            }
        }
    };
}

operators!(Expr, &Expr, Tensor, &Tensor);
