//! The type that a layer computes in.

use tremula_graph::{ElementType, Expr, Scalar, Tensor};

/// Float for the narrower floating-point types, and any other type itself.
pub fn working_type(ty: ElementType) -> ElementType {
    if ty.minifloat().is_some() {
        ElementType::Float
    } else {
        ty
    }
}

/// The values of `tensor` in its [`working_type`].
pub fn widened(tensor: &Tensor) -> Expr {
    tensor.cast(working_type(tensor.element_type()))
}

/// The value that no other of type `ty` is below.
pub fn lowest(ty: ElementType) -> Scalar {
    let minus_infinity = Scalar::Float(f64::NEG_INFINITY);
    if ty.is_integer() {
        minus_infinity.cast(ty)
    } else {
        minus_infinity
    }
}
