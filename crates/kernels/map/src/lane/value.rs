//! The vocabulary in which lane programs are written.

use std::ops;

use super::{Builder, Helper, LANES, Op, Relation, Rounding, StepId, Width, builder::float_bits};

/// The result of a step. Arithmetic operators treat its lanes as floats of its width.
#[derive(Clone, Copy)]
pub(crate) struct Value<'a> {
    builder: &'a Builder,
    pub(super) id: StepId,
    pub width: Width,
}

/// A value, or a literal that takes the width of the value beside it: a float stands for its
/// value and an integer for its bits.
pub(crate) trait Argument<'a> {
    fn beside(self, other: Value<'a>) -> Value<'a>;
}

impl<'a> Argument<'a> for Value<'a> {
    fn beside(self, _: Self) -> Self {
        self
    }
}

impl<'a> Argument<'a> for f64 {
    fn beside(self, other: Value<'a>) -> Value<'a> {
        other
            .builder
            .bits(other.width, float_bits(other.width, self))
    }
}

impl<'a> Argument<'a> for i64 {
    fn beside(self, other: Value<'a>) -> Value<'a> {
        other.builder.bits(other.width, self as u64)
    }
}

macro_rules! binary_methods {
    ($($visibility:vis $name:ident($width:pat) => $op:expr;)*) => {
        $($visibility fn $name(self, other: impl Argument<'a>) -> Self {
            let $width = self.width;
            self.binary($op, other)
        })*
    };
}

impl<'a> Value<'a> {
    pub(super) fn new(builder: &'a Builder, id: StepId, width: Width) -> Self {
        Self { builder, id, width }
    }

    /// A literal of this value's width.
    pub fn constant(self, literal: impl Argument<'a>) -> Self {
        literal.beside(self)
    }

    /// The bits of each lane, if the value is a constant.
    pub fn known(self) -> Option<u64> {
        let [first, ..]: [u64; LANES / 2] = bytemuck::cast(self.builder.constant_value(self.id)?);
        Some(first >> (64 - self.width.bits()))
    }

    /// Whether [`Op::Scale`] and its kin may be applied to this value. Constants are folded by
    /// the interpreter, which lacks them.
    pub fn can_scale(self) -> bool {
        self.builder.scaling && self.known().is_none()
    }

    /// The same bits, seen as lanes of another width.
    pub fn with_width(self, width: Width) -> Self {
        Self { width, ..self }
    }

    fn apply(self, op: Op, b: Self, c: Self) -> Self {
        let id = self.builder.apply(op, [self.id, b.id, c.id]);
        Self { id, ..self }
    }

    pub fn unary(self, op: Op) -> Self {
        self.apply(op, self, self)
    }

    pub fn binary(self, op: Op, other: impl Argument<'a>) -> Self {
        self.apply(op, other.beside(self), self)
    }

    binary_methods! {
        pub equal(width) => Op::Compare(width, Relation::Equal);
        pub not_equal(width) => Op::Compare(width, Relation::NotEqual);
        pub less(width) => Op::Compare(width, Relation::Less);
        pub less_or_equal(width) => Op::Compare(width, Relation::LessOrEqual);
        pub int_add(width) => Op::IntAdd(width);
        pub int_sub(width) => Op::IntSub(width);
        pub int_equal(width) => Op::IntEqual(width);
        pub int_greater(width) => Op::IntGreater(width);
    }

    pub fn greater(self, other: impl Argument<'a>) -> Self {
        other.beside(self).less(self)
    }

    pub fn is_nan(self) -> Self {
        self.not_equal(self)
    }

    /// Keeps a NaN in `self` and ignores one in `bound`, as does [`Self::at_most`].
    pub fn at_least(self, bound: impl Argument<'a>) -> Self {
        bound.beside(self).binary(Op::Max(self.width), self)
    }

    pub fn at_most(self, bound: impl Argument<'a>) -> Self {
        bound.beside(self).binary(Op::Min(self.width), self)
    }

    pub fn mul_add(self, factor: impl Argument<'a>, addend: impl Argument<'a>) -> Self {
        self.apply(
            Op::MulAdd(self.width),
            factor.beside(self),
            addend.beside(self),
        )
    }

    /// Horner's rule, on coefficients that start with the constant term.
    pub fn polynomial(self, coefficients: &[f64]) -> Self {
        let terms = coefficients.iter().rev().map(|&term| self.constant(term));
        terms
            .reduce(|sum, term| sum.mul_add(self, term))
            .expect("a polynomial has a term")
    }

    pub fn sqrt(self) -> Self {
        self.unary(Op::Sqrt(self.width))
    }

    pub fn reciprocal(self) -> Self {
        self.constant(1.0) / self
    }

    pub fn round(self, rounding: Rounding) -> Self {
        self.unary(Op::Round(self.width, rounding))
    }

    pub fn abs(self) -> Self {
        self & !self.constant(-0.0)
    }

    /// The sign bit alone.
    pub fn sign(self) -> Self {
        self & -0.0
    }

    /// `yes` where this mask is set, else `no`.
    pub fn select(self, yes: impl Argument<'a>, no: impl Argument<'a>) -> Self {
        yes.beside(self).apply(Op::Select, no.beside(self), self)
    }

    /// The low bits of the product.
    pub fn int_mul(self, other: impl Argument<'a>) -> Self {
        let other = other.beside(self);
        if self.width == Width::Word {
            return self.binary(Op::IntMul, other);
        }
        let cross = |a: Self, b: Self| (a >> 32).binary(Op::LongMul, b);
        let upper = cross(self, other).int_add(cross(other, self));
        self.binary(Op::LongMul, other).int_add(upper << 32)
    }

    pub fn int_neg(self) -> Self {
        self.constant(0).int_sub(self)
    }

    /// A mask of the lanes whose top bit is set.
    pub fn int_is_negative(self) -> Self {
        self.constant(0).int_greater(self)
    }

    /// A right shift that copies the top bit in.
    pub fn shift_signed(self, count: impl Argument<'a>) -> Self {
        if self.width == Width::Word {
            return self.binary(Op::ShiftRightSigned, count);
        }
        let negative = self.int_is_negative();
        ((self ^ negative) >> count) ^ negative
    }

    pub fn call(self, helper: Helper, other: Self) -> Self {
        self.binary(Op::Call(helper), other)
    }

    /// A call that is skipped if no lane of the mask needs it.
    pub fn call_where(self, helper: Helper, other: Self, mask: Self) -> Self {
        self.apply(Op::CallWhere(helper), other, mask)
    }

    /// Each half of the words, each converted to longs by `op`.
    pub fn widen(self, op: Op) -> [Self; 2] {
        [self, self.unary(Op::UpperHalf)].map(|half| half.unary(op).with_width(Width::Long))
    }

    /// Two groups of longs, converted to words by `op`.
    pub fn narrow(parts: [Self; 2], op: Op) -> Self {
        let [first, second] = parts.map(|part| part.unary(op).with_width(Width::Word));
        first.binary(Op::Join, second)
    }

    /// The low words of two groups of longs.
    pub fn low_words([first, second]: [Self; 2]) -> Self {
        first.binary(Op::PackLongs, second).with_width(Width::Word)
    }
}

macro_rules! operators {
    ($($operator:ident::$name:ident($width:pat) => $op:expr;)*) => {
        $(impl<'a, T: Argument<'a>> ops::$operator<T> for Value<'a> {
            type Output = Self;

            fn $name(self, other: T) -> Self {
                let $width = self.width;
                self.binary($op, other)
            }
        })*
    };
}

operators! {
    Add::add(width) => Op::Add(width);
    Sub::sub(width) => Op::Sub(width);
    Mul::mul(width) => Op::Mul(width);
    Div::div(width) => Op::Div(width);
    Shl::shl(width) => Op::ShiftLeft(width);
    Shr::shr(width) => Op::ShiftRight(width);
    BitAnd::bitand(_) => Op::And;
    BitOr::bitor(_) => Op::Or;
    BitXor::bitxor(_) => Op::Xor;
}

impl ops::Neg for Value<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self ^ -0.0
    }
}

impl ops::Not for Value<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self ^ -1
    }
}
