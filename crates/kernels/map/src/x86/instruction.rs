//! The instructions for each operation of the lane language.

use iced_x86::{Code::*, MemoryOperand, Register};

use super::{
    assembler::{Assembler, emit, sized},
    frame::Frame,
    opcodes::opcodes,
};
use crate::lane::{Helper, Op, Relation, Rounding, Width};

/// The mask register that holds the last comparison.
pub(super) const TESTED: Register = Register::K1;
/// The truth table of each of three arguments on its own.
pub(super) const TRUTH: [u8; 3] = [0xf0, 0xcc, 0xaa];

/// What an action computes. All but the first are AVX-512's own.
#[derive(Clone, Copy)]
pub(super) enum Form {
    Op(Op),
    /// Sets [`TESTED`] by a comparison, or where an `And` is not zero.
    Test(Op),
    /// The first argument where [`TESTED`] is set, else the second.
    Blend(Width),
    /// A call that is skipped if [`TESTED`] is empty.
    CallIfTested(Helper),
    /// The function of three bits that has this truth table.
    Logic(u8),
}

impl From<Op> for Form {
    fn from(op: Op) -> Self {
        Self::Op(op)
    }
}

impl Form {
    pub fn arity(self) -> usize {
        match self {
            Self::Op(op) | Self::Test(op) => op.arity(),
            Self::Blend(_) | Self::CallIfTested(_) => 2,
            Self::Logic(_) => 3,
        }
    }

    pub fn commutes(self) -> bool {
        matches!(self, Self::Op(op) | Self::Test(op) if op.commutes())
    }

    /// Whether its result takes the register of an argument. Any one of the others may then be in
    /// memory.
    pub fn overwrites(self) -> bool {
        matches!(self, Self::Op(Op::MulAdd(_)) | Self::Logic(_))
    }

    /// Which argument may be in memory.
    pub fn memory_argument(self) -> Option<usize> {
        use Op::*;
        match self {
            Self::Op(Copy | FloatToHalf | UpperHalf | Pack { .. } | Call(_) | CallWhere(_))
            | Self::CallIfTested(_) => None,
            Self::Op(Select) | Self::Blend(_) => Some(0),
            _ => Some(self.arity() - 1),
        }
    }
}

/// The one argument of an instruction that may be in memory.
#[derive(Clone, Copy)]
pub(super) enum Source {
    Register(Register),
    Memory(MemoryOperand),
}

impl Source {
    fn sized(self, bytes: usize) -> Self {
        match self {
            Self::Register(register) => Self::Register(sized(register, bytes)),
            memory => memory,
        }
    }
}

/// As [`emit`], with a [`Source`] in brackets among the operands.
macro_rules! emit_with {
    ($assembler:expr, $code:expr, $($before:expr),+; [$source:expr] $(, $after:expr)?) => {
        match $source {
            Source::Register(source) => emit!($assembler, ($code), $($before,)+ source $(, $after)?),
            Source::Memory(source) => emit!($assembler, ($code), $($before,)+ source $(, $after)?),
        }
    };
}

/// Emits `result = form(arguments)`, where `source` stands for the [`Form::memory_argument`], or
/// else for the only one.
pub(super) fn apply(
    frame: &mut Frame,
    form: Form,
    result: Register,
    [a, b, c]: [Register; 3],
    source: Source,
) {
    let assembler = &mut frame.assembler;
    match form {
        Form::Op(Op::Call(helper)) => frame.call(helper, result, [a, b], false),
        Form::Op(Op::CallWhere(helper)) => {
            emit!(assembler, VEX_Vtestps_ymm_ymmm256, c, c);
            frame.call(helper, result, [a, b], true);
        }
        Form::CallIfTested(helper) => {
            emit!(assembler, VEX_Kortestw_kr_kr, TESTED, TESTED);
            frame.call(helper, result, [a, b], true);
        }
        Form::Test(Op::And) => {
            emit_with!(assembler, EVEX_Vptestmd_kr_k1_zmm_zmmm512b32, result, a; [source]);
        }
        Form::Op(op @ (Op::Compare(width, _) | Op::IntEqual(width) | Op::IntGreater(width)))
            if assembler.is_wide() =>
        {
            compute(assembler, op, TESTED, [a, b, c], source);
            let spread = width.pick(EVEX_Vpmovm2d_zmm_kr, EVEX_Vpmovm2q_zmm_kr);
            emit!(assembler, (spread), result, TESTED);
        }
        Form::Op(op) | Form::Test(op) => compute(assembler, op, result, [a, b, c], source),
        Form::Blend(width) => {
            let code = width.pick(
                EVEX_Vblendmps_zmm_k1z_zmm_zmmm512b32,
                EVEX_Vblendmpd_zmm_k1z_zmm_zmmm512b64,
            );
            emit_with!(assembler, code, result, b; [source]);
            assembler.mask_last(TESTED, false);
        }
        Form::Logic(_) => unreachable!("it overwrites an argument"),
    }
}

fn compute(
    assembler: &mut Assembler,
    op: Op,
    result: Register,
    [a, b, c]: [Register; 3],
    source: Source,
) {
    let (code, half) = (assembler.pick(opcodes(op)), assembler.vector_bytes() / 2);
    match op {
        Op::Round(_, rounding) => {
            let mode = match rounding {
                Rounding::Nearest => 8,
                Rounding::Down => 9,
                Rounding::Up => 10,
                Rounding::TowardZero => 11,
            };
            emit_with!(assembler, code, result; [source], mode);
        }
        Op::Compare(_, relation) => {
            let predicate = match relation {
                Relation::Equal => 0,
                Relation::Less => 1,
                Relation::LessOrEqual => 2,
                Relation::NotEqual => 4,
            };
            emit_with!(assembler, code, result, a; [source], predicate);
        }
        Op::Significand(_) => emit_with!(assembler, code, result; [source], 0b1000),
        Op::Select => emit_with!(assembler, code, result, b; [source], c),
        Op::Extend { size: 1, .. } => emit_with!(assembler, code, result; [source.sized(half / 2)]),
        Op::Extend { .. } | Op::HalfToFloat | Op::FloatToDouble | Op::IntToDouble => {
            emit_with!(assembler, code, result; [source.sized(half)]);
        }
        Op::DoubleToFloat | Op::DoubleToInt => {
            emit_with!(assembler, code, sized(result, half); [source]);
        }
        Op::FloatToHalf => emit!(assembler, (code), sized(result, half), a, 0),
        Op::UpperHalf => emit!(assembler, (code), sized(result, half), a, 1),
        Op::Join => emit_with!(assembler, code, result, a; [source.sized(half)], 1),
        Op::Pack { size } if assembler.is_wide() => {
            emit!(
                assembler,
                (code),
                sized(result, half / 2 * usize::from(size)),
                a
            );
        }
        Op::Pack { size } => {
            emit!(assembler, (code), result, a, a);
            emit!(
                assembler,
                VEX_Vpermq_ymm_ymmm256_imm8,
                result,
                result,
                0b1000
            );
            if size == 1 {
                let low = sized(result, half);
                emit!(assembler, VEX_Vpackuswb_xmm_xmm_xmmm128, low, low, low);
            }
        }
        Op::PackLongs => {
            const EVEN_THEN_ODD: i32 = 0b1101_1000;
            emit_with!(assembler, code, result, a; [source], 0b1000_1000);
            let permute = assembler.pick([
                VEX_Vpermq_ymm_ymmm256_imm8,
                EVEX_Vpermq_zmm_k1z_zmmm512b64_imm8,
            ]);
            emit!(assembler, (permute), result, result, EVEN_THEN_ODD);
            if assembler.is_wide() {
                let shuffle = EVEX_Vshuff64x2_zmm_k1z_zmm_zmmm512b64_imm8;
                emit!(assembler, (shuffle), result, result, result, EVEN_THEN_ODD);
            }
        }
        _ if op.arity() == 1 => emit_with!(assembler, code, result; [source]),
        _ => emit_with!(assembler, code, result, a; [source]),
    }
}

/// Emits a form that [overwrites](Form::overwrites) an argument. `order` says which of its
/// arguments `result`, `other` and `source` hold.
pub(super) fn overwrite(
    assembler: &mut Assembler,
    form: Form,
    order: [usize; 3],
    [result, other]: [Register; 2],
    source: Source,
) {
    match form {
        Form::Op(Op::MulAdd(width)) => {
            let addend = order.iter().position(|&argument| argument == 2);
            let code = assembler.pick(super::opcodes::mul_add(width, addend.unwrap_or(0)));
            emit_with!(assembler, code, result, other; [source]);
        }
        Form::Logic(table) => {
            let reordered = |row: u8| {
                let bits = (0..3).map(|place| (row >> (2 - place) & 1) << (2 - order[place]));
                (table >> bits.sum::<u8>() & 1) << row
            };
            let table = u32::from((0..8).map(reordered).sum::<u8>());
            let code = EVEX_Vpternlogd_zmm_k1z_zmm_zmmm512b32_imm8;
            emit_with!(assembler, code, result, other; [source], table);
        }
        _ => unreachable!("it overwrites no argument"),
    }
}
