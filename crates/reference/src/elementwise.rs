//! Each element-wise operation on one value, worked out in 128-bit integers or doubles and then
//! rounded to its type.

use tremula_types::{
    BinaryOp, ElementType, Formula, QuarterMetadata, Scalar, Term, TernaryOp, UnaryOp,
};

/// `op` on a value of type `ty`, which the operation must accept.
pub fn unary(op: UnaryOp, ty: ElementType, a: Scalar) -> Scalar {
    let exact = match a {
        Scalar::Bool(a) => Scalar::Bool(!a),
        Scalar::Int(a) => Scalar::Int(unary_integer(op, ty, a)),
        Scalar::Float(a) => Scalar::Float(unary_exact(op, a)),
    };
    exact.cast(op.result_type(ty))
}

/// `op` on a double, with no further rounding. Tests give 1 or 0.
pub fn unary_exact(op: UnaryOp, x: f64) -> f64 {
    use UnaryOp::*;
    match op {
        Abs => x.abs(),
        Neg => -x,
        Signum => f64::from(x > 0.0) - f64::from(x < 0.0),
        Square => x * x,
        Sqrt => x.sqrt(),
        Rsqrt => 1.0 / x.sqrt(),
        Cbrt => x.cbrt(),
        Inv => 1.0 / x,
        Exp => x.exp(),
        Exp2 => x.exp2(),
        Expm1 => x.exp_m1(),
        Log => x.ln(),
        Log1p => x.ln_1p(),
        Sin => x.sin(),
        Cos => x.cos(),
        Tan => x.tan(),
        Asin => x.asin(),
        Tanh => x.tanh(),
        Erf => libm::erf(x),
        Sigmoid if x < 0.0 => x.exp() / (1.0 + x.exp()),
        Sigmoid => 1.0 / (1.0 + (-x).exp()),
        GeluErf if x == f64::NEG_INFINITY => -0.0,
        GeluErf => x / 2.0 * libm::erfc(-x / std::f64::consts::SQRT_2),
        Relu => binary_exact(BinaryOp::Max, x, 0.0),
        Ceil => x.ceil(),
        Floor => x.floor(),
        Trunc => x.trunc(),
        Round => x.round(),
        NearbyInt => x.round_ties_even(),
        IsFinite => x.is_finite().into(),
        IsInf => x.is_infinite().into(),
        IsNan => x.is_nan().into(),
        Not | BitwiseNot | Popcount | CountLeadingZeros => panic!("{op} is not defined on floats"),
    }
}

fn unary_integer(op: UnaryOp, ty: ElementType, x: i128) -> i128 {
    use UnaryOp::*;
    let pattern = Scalar::Int(x).to_bits(ty);
    match op {
        Abs => x.abs(),
        Neg => -x,
        Signum => x.signum(),
        Square => x.wrapping_mul(x),
        Sqrt => x.max(0).isqrt(),
        Relu => x.max(0),
        BitwiseNot => !x,
        Popcount => pattern.count_ones().into(),
        CountLeadingZeros => i128::from(pattern.leading_zeros()) - 64 + width(ty),
        _ => panic!("{op} is not defined on integers"),
    }
}

/// `op` on two values of type `ty`, which the operation must accept.
pub fn binary(op: BinaryOp, ty: ElementType, a: Scalar, b: Scalar) -> Scalar {
    let exact = match (a, b) {
        (Scalar::Int(a), Scalar::Int(b)) => Scalar::Int(binary_integer(op, ty, a, b)),
        (Scalar::Bool(a), Scalar::Bool(b)) => {
            Scalar::Int(binary_integer(op, ty, a.into(), b.into()))
        }
        _ => Scalar::Float(binary_exact(op, a.to_f64(), b.to_f64())),
    };
    exact.cast(op.result_type(ty))
}

/// `op` on two doubles, with no further rounding. Comparisons give 1 or 0.
pub fn binary_exact(op: BinaryOp, a: f64, b: f64) -> f64 {
    use BinaryOp::*;
    match op {
        Add => a + b,
        Sub => a - b,
        Mul => a * b,
        Div => a / b,
        Rem => a % b,
        Pow => a.powf(b),
        Atan2 => a.atan2(b),
        Max | Min if a.is_nan() || b.is_nan() => f64::NAN,
        Max | Fmax => a.max(b),
        Min | Fmin => a.min(b),
        VarianceToInvStdDev => 1.0 / (a + b).sqrt(),
        InvStdDevToVariance => 1.0 / (a * a) - b,
        _ => compare(op, a, b).into(),
    }
}

fn binary_integer(op: BinaryOp, ty: ElementType, a: i128, b: i128) -> i128 {
    use BinaryOp::*;
    let shift = if (0..width(ty)).contains(&b) {
        b
    } else {
        width(ty)
    };
    match op {
        Add => a + b,
        Sub => a - b,
        Mul => a.wrapping_mul(b),
        Div => a.checked_div(b).unwrap_or(0),
        Rem => a.checked_rem(b).unwrap_or(0),
        Pow if b < 0 => 0,
        Pow => {
            let square_and_multiply = |power: i128, bit: i32| {
                power
                    .wrapping_mul(power)
                    .wrapping_mul(if b >> bit & 1 == 1 { a } else { 1 })
            };
            (0..64).rev().fold(1, square_and_multiply)
        }
        Max | Fmax => a.max(b),
        Min | Fmin => a.min(b),
        And | BitwiseAnd => a & b,
        Or | BitwiseOr => a | b,
        BitwiseXor => a ^ b,
        BitwiseXnor => !(a ^ b),
        Shl => a << shift,
        Shr => i128::from(Scalar::Int(a).to_bits(ty)) >> shift,
        ShrSignExtend => a >> shift,
        _ => compare(op, a, b).into(),
    }
}

fn compare<T: PartialOrd>(op: BinaryOp, a: T, b: T) -> bool {
    match op {
        BinaryOp::Equal => a == b,
        BinaryOp::NotEqual => a != b,
        BinaryOp::Lt => a < b,
        BinaryOp::Lte => a <= b,
        BinaryOp::Gt => a > b,
        BinaryOp::Gte => a >= b,
        _ => panic!("{op} is not defined on this type"),
    }
}

fn width(ty: ElementType) -> i128 {
    8 * ty.size() as i128
}

/// `op` on three values, the first of type `ty`.
pub fn ternary(op: TernaryOp, ty: ElementType, a: Scalar, b: Scalar, c: Scalar) -> Scalar {
    match op {
        TernaryOp::Select if c == Scalar::Bool(true) => a,
        TernaryOp::Select => b,
        TernaryOp::Clamp => binary(BinaryOp::Min, ty, binary(BinaryOp::Max, ty, a, b), c),
    }
}

/// The true value of a quarter.
pub fn decode_quarter(code: u8, metadata: QuarterMetadata) -> f64 {
    metadata.minifloat().decode(code.into())
}

/// The quarter nearest to a true value.
pub fn encode_quarter(value: f64, metadata: QuarterMetadata) -> u8 {
    metadata.minifloat().encode(value) as u8
}

/// The results of `formula` for one element of each input. All are encoded as by
/// [`Scalar::to_bits`].
pub fn formula(formula: &Formula, inputs: &[u64]) -> Vec<u64> {
    let mut bits: Vec<u64> = Vec::with_capacity(formula.nodes.len());
    for node in &formula.nodes {
        let ty = |operand: usize| formula.nodes[operand].ty;
        let value = |operand: usize| Scalar::from_bits(ty(operand), bits[operand]);
        let metadata = |operand: usize| QuarterMetadata::from_byte(bits[operand] as u8);
        bits.push(match node.term {
            Term::Input(index) => inputs[index],
            Term::Constant(constant) => constant,
            Term::Cast(a) => value(a).to_bits(node.ty),
            Term::DecodeQuarter(a, b) => {
                Scalar::from(decode_quarter(bits[a] as u8, metadata(b))).to_bits(node.ty)
            }
            Term::EncodeQuarter(a, b) => encode_quarter(value(a).to_f64(), metadata(b)).into(),
            Term::Unary(op, a) => unary(op, ty(a), value(a)).to_bits(node.ty),
            Term::Binary(op, a, b) => binary(op, ty(a), value(a), value(b)).to_bits(node.ty),
            Term::Ternary(op, a, b, c) => {
                ternary(op, ty(a), value(a), value(b), value(c)).to_bits(node.ty)
            }
        });
    }
    formula.outputs.iter().map(|&output| bits[output]).collect()
}
