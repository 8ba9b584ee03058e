//! The lane language: straight-line programs over groups of lanes, which the interpreter and the
//! code generator both run.
//!
//! A program does not say how many elements one pass computes: the interpreter takes [`LANES`], and
//! generated code a register's worth. A type of up to 32 bits fills one group, an element to a
//! word; a 64-bit type fills two. Bools are masks: all ones or all zeros.

mod builder;
mod helper;
mod value;

pub(crate) use builder::Builder;
pub(crate) use helper::{Helper, power};
pub(crate) use value::Value;

use bytemuck::{Pod, Zeroable};

use crate::Along;

/// The most elements in one pass.
pub(crate) const LANES: usize = 16;

/// The bits of one value: words, long words, or narrower elements packed at its start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(C, align(64))]
pub(crate) struct Group(pub [u32; LANES]);

// SAFETY: a group is sixteen words with no padding, and any bits are valid.
unsafe impl Zeroable for Group {}
// SAFETY: as for `Zeroable`.
unsafe impl Pod for Group {}

impl Group {
    pub fn splat(width: Width, bits: u64) -> Self {
        match width {
            Width::Word => Self([bits as u32; LANES]),
            Width::Long => bytemuck::cast([bits; LANES / 2]),
        }
    }
}

/// The lanes that an operation sees: 32 or 64 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Width {
    Word,
    Long,
}

impl Width {
    pub fn pick<T>(self, word: T, long: T) -> T {
        if self == Self::Word { word } else { long }
    }

    pub fn bits(self) -> i64 {
        self.pick(32, 64)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Rounding {
    Nearest,
    Down,
    Up,
    TowardZero,
}

/// Of these, only `NotEqual` holds for a NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Relation {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
}

/// A pure function of up to three groups. Those without a width work on words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Op {
    Add(Width),
    Sub(Width),
    Mul(Width),
    Div(Width),
    /// `a * b + c`, rounded once.
    MulAdd(Width),
    /// `if a < b { a } else { b }`, so `b` wins ties and NaNs.
    Min(Width),
    /// `if a > b { a } else { b }`.
    Max(Width),
    Sqrt(Width),
    Round(Width, Rounding),
    Compare(Width, Relation),
    /// `a * 2^b`, rounded once. This and the next two are only for programs that are built
    /// [with scaling](Builder::new), which are never interpreted.
    Scale(Width),
    /// The floor of the binary logarithm of `|a|`.
    Exponent(Width),
    /// `a` brought to `1..2` by a power of two: 1 in size for zeros and infinity, and NaN below zero.
    Significand(Width),

    IntAdd(Width),
    IntSub(Width),
    IntMul,
    /// The long product of the low words of each long.
    LongMul,
    IntMin {
        signed: bool,
    },
    IntMax {
        signed: bool,
    },
    IntEqual(Width),
    /// A signed comparison.
    IntGreater(Width),
    /// In all shifts the count is unsigned, and a long one shifts every bit out.
    ShiftLeft(Width),
    ShiftRight(Width),
    ShiftRightSigned,

    And,
    /// `!a & b`.
    AndNot,
    Or,
    Xor,
    /// `a` where the mask `c` is set, else `b`.
    Select,
    /// Pins the moment at which a load happens, so that no store can come before it.
    Copy,

    IntToFloat,
    /// Truncates. Values out of range give an unspecified word, here and in `DoubleToInt`.
    FloatToInt,
    /// Widens the first elements: 1 or 2 bytes to words, or 4 bytes to longs.
    Extend {
        size: u8,
        signed: bool,
    },
    HalfToFloat,
    FloatToHalf,
    FloatToDouble,
    DoubleToFloat,
    IntToDouble,
    DoubleToInt,
    /// Packs words that fit in `size` unsigned bytes.
    Pack {
        size: u8,
    },
    /// The low words of the longs of `a`, then of `b`.
    PackLongs,
    /// The second half, moved to the first.
    UpperHalf,
    /// The first halves of `a` and `b`.
    Join,

    /// A scalar function of `a` and `b`.
    Call(Helper),
    /// The same, specified only where the mask `c` is set.
    CallWhere(Helper),
}

impl Op {
    pub fn arity(self) -> usize {
        use Op::*;
        match self {
            MulAdd(_) | Select | CallWhere(_) => 3,
            Sqrt(_)
            | Round(..)
            | Exponent(_)
            | Significand(_)
            | Copy
            | IntToFloat
            | FloatToInt
            | Extend { .. }
            | HalfToFloat
            | FloatToHalf
            | FloatToDouble
            | DoubleToFloat
            | IntToDouble
            | DoubleToInt
            | Pack { .. }
            | UpperHalf => 1,
            _ => 2,
        }
    }

    /// Whether the first two arguments may change places.
    pub fn commutes(self) -> bool {
        use Op::*;
        match self {
            Compare(_, relation) => matches!(relation, Relation::Equal | Relation::NotEqual),
            Add(_)
            | Mul(_)
            | MulAdd(_)
            | IntAdd(_)
            | IntMul
            | LongMul
            | IntMin { .. }
            | IntMax { .. }
            | IntEqual(_)
            | And
            | Or
            | Xor => true,
            _ => false,
        }
    }
}

/// A step's place in [`Program::steps`], which also names its result.
pub(crate) type StepId = u32;

/// The bytes of an operand that one group holds in a pass. Only 64-bit types have a part 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Place {
    pub operand: u32,
    pub part: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Step {
    /// An entry of the table of constants.
    Constant(u32),
    /// The bytes as they lie in memory. An operand with one value per row is repeated.
    Load(Place),
    /// Arguments past the operation's arity repeat the first.
    Apply(Op, [StepId; 3]),
}

impl Step {
    pub fn arguments(&self) -> &[StepId] {
        match self {
            Self::Apply(op, arguments) => &arguments[..op.arity()],
            _ => &[],
        }
    }
}

/// How an operand lies in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Port {
    /// Bytes per element.
    pub size: usize,
    pub along: Along,
}

impl Port {
    /// Bytes between neighbours in a row.
    pub fn column_stride(self) -> usize {
        if self.along == Along::Columns {
            self.size
        } else {
            0
        }
    }

    /// Bytes of a contiguous operand that one group holds, in a pass of `lanes` elements.
    pub fn group_bytes(self, lanes: usize) -> usize {
        self.size.min(size_of::<u32>()) * lanes
    }
}

/// Steps that read only earlier steps, followed by all the stores. The values of the constants are
/// kept apart, so that formulas which differ only in them share their code.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Program {
    /// The inputs, then the outputs.
    pub ports: Vec<Port>,
    pub steps: Vec<Step>,
    pub stores: Vec<(Place, StepId)>,
}

impl Program {
    /// For each step, the last one that reads it. The stores count as one step past the end.
    pub fn last_uses(&self) -> Vec<usize> {
        let mut last = vec![0; self.steps.len()];
        for (index, step) in self.steps.iter().enumerate() {
            for &argument in step.arguments() {
                last[argument as usize] = index;
            }
        }
        for &(_, value) in &self.stores {
            last[value as usize] = self.steps.len();
        }
        last
    }

    /// How many of the ports are inputs.
    pub fn inputs(&self) -> usize {
        self.stores
            .first()
            .map_or(self.ports.len(), |(place, _)| place.operand as usize)
    }

    pub fn port(&self, place: Place) -> Port {
        self.ports[place.operand as usize]
    }

    /// Roughly the cycles of one pass, when nothing waits.
    pub fn cycles(&self) -> f64 {
        let cycles = |step: &Step| match step {
            Step::Constant(_) => 0.0,
            Step::Apply(Op::Call(_), _) => 200.0,
            Step::Apply(Op::Div(_) | Op::Sqrt(_), _) => 2.0,
            Step::Apply(Op::HalfToFloat | Op::FloatToHalf, _) => 1.0,
            _ => 0.35,
        };
        self.steps.iter().map(cycles).sum::<f64>() + 0.5 * self.stores.len() as f64
    }
}
