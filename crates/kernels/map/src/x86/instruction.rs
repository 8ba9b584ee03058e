//! The instructions for each operation of the lane language.

use iced_x86::{Code, Code::*, MemoryOperand, Register};

use super::assembler::{Assembler, emit, xmm};
use crate::lane::{Op, Relation, Rounding, Width};

/// The one argument of an instruction that may be in memory.
#[derive(Clone, Copy)]
pub(super) enum Source {
    Register(Register),
    Memory(MemoryOperand),
}

impl Source {
    fn lower_half(self) -> Self {
        match self {
            Self::Register(register) => Self::Register(xmm(register)),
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

/// Which argument may be in memory. A multiply-add has more freedom, which its caller knows.
pub(super) fn memory_argument(op: Op) -> Option<usize> {
    match op {
        Op::Copy
        | Op::FloatToHalf
        | Op::UpperHalf
        | Op::Pack { .. }
        | Op::Call(_)
        | Op::CallWhere(_) => None,
        Op::Select => Some(0),
        _ => Some(op.arity() - 1),
    }
}

/// Emits `result = op(arguments)`, where `source` stands for the [`memory_argument`], or else for
/// the only one.
pub(super) fn apply(
    assembler: &mut Assembler,
    op: Op,
    result: Register,
    [a, b, c]: [Register; 3],
    source: Source,
) {
    let half = source.lower_half();
    match op {
        Op::Copy => emit_with!(assembler, VEX_Vmovups_ymm_ymmm256, result; [source]),
        Op::Sqrt(width) => {
            emit_with!(assembler, width.pick(VEX_Vsqrtps_ymm_ymmm256, VEX_Vsqrtpd_ymm_ymmm256), result; [source]);
        }
        Op::Round(width, rounding) => {
            let code = width.pick(VEX_Vroundps_ymm_ymmm256_imm8, VEX_Vroundpd_ymm_ymmm256_imm8);
            let mode = match rounding {
                Rounding::Nearest => 8,
                Rounding::Down => 9,
                Rounding::Up => 10,
                Rounding::TowardZero => 11,
            };
            emit_with!(assembler, code, result; [source], mode);
        }
        Op::Compare(width, relation) => {
            let code = width.pick(
                VEX_Vcmpps_ymm_ymm_ymmm256_imm8,
                VEX_Vcmppd_ymm_ymm_ymmm256_imm8,
            );
            let predicate = match relation {
                Relation::Equal => 0,
                Relation::Less => 1,
                Relation::LessOrEqual => 2,
                Relation::NotEqual => 4,
            };
            emit_with!(assembler, code, result, a; [source], predicate);
        }
        Op::Select => {
            emit_with!(assembler, VEX_Vblendvps_ymm_ymm_ymmm256_ymm, result, b; [source], c)
        }
        Op::IntToFloat => emit_with!(assembler, VEX_Vcvtdq2ps_ymm_ymmm256, result; [source]),
        Op::FloatToInt => emit_with!(assembler, VEX_Vcvttps2dq_ymm_ymmm256, result; [source]),
        Op::Extend { size, signed } => {
            let code = match (size, signed) {
                (1, true) => VEX_Vpmovsxbd_ymm_xmmm64,
                (1, false) => VEX_Vpmovzxbd_ymm_xmmm64,
                (2, true) => VEX_Vpmovsxwd_ymm_xmmm128,
                (2, false) => VEX_Vpmovzxwd_ymm_xmmm128,
                (_, true) => VEX_Vpmovsxdq_ymm_xmmm128,
                (_, false) => VEX_Vpmovzxdq_ymm_xmmm128,
            };
            emit_with!(assembler, code, result; [half]);
        }
        Op::HalfToFloat => emit_with!(assembler, VEX_Vcvtph2ps_ymm_xmmm128, result; [half]),
        Op::FloatToHalf => emit!(assembler, VEX_Vcvtps2ph_xmmm128_ymm_imm8, xmm(result), a, 0),
        Op::FloatToDouble => emit_with!(assembler, VEX_Vcvtps2pd_ymm_xmmm128, result; [half]),
        Op::DoubleToFloat => {
            emit_with!(assembler, VEX_Vcvtpd2ps_xmm_ymmm256, xmm(result); [source])
        }
        Op::IntToDouble => emit_with!(assembler, VEX_Vcvtdq2pd_ymm_xmmm128, result; [half]),
        Op::DoubleToInt => emit_with!(assembler, VEX_Vcvttpd2dq_xmm_ymmm256, xmm(result); [source]),
        Op::Pack { size } => {
            emit!(assembler, VEX_Vpackusdw_ymm_ymm_ymmm256, result, a, a);
            emit!(
                assembler,
                VEX_Vpermq_ymm_ymmm256_imm8,
                result,
                result,
                0b1000
            );
            if size == 1 {
                emit!(
                    assembler,
                    VEX_Vpackuswb_xmm_xmm_xmmm128,
                    xmm(result),
                    xmm(result),
                    xmm(result)
                );
            }
        }
        Op::PackLongs => {
            emit_with!(assembler, VEX_Vshufps_ymm_ymm_ymmm256_imm8, result, a; [source], 0b1000_1000);
            emit!(
                assembler,
                VEX_Vpermq_ymm_ymmm256_imm8,
                result,
                result,
                0b1101_1000
            );
        }
        Op::UpperHalf => emit!(
            assembler,
            VEX_Vextractf128_xmmm128_ymm_imm8,
            xmm(result),
            a,
            1
        ),
        Op::Join => {
            emit_with!(assembler, VEX_Vinsertf128_ymm_ymm_xmmm128_imm8, result, a; [half], 1)
        }
        _ => emit_with!(assembler, plain_binary(op), result, a; [source]),
    }
}

fn plain_binary(op: Op) -> Code {
    match op {
        Op::Add(width) => width.pick(VEX_Vaddps_ymm_ymm_ymmm256, VEX_Vaddpd_ymm_ymm_ymmm256),
        Op::Sub(width) => width.pick(VEX_Vsubps_ymm_ymm_ymmm256, VEX_Vsubpd_ymm_ymm_ymmm256),
        Op::Mul(width) => width.pick(VEX_Vmulps_ymm_ymm_ymmm256, VEX_Vmulpd_ymm_ymm_ymmm256),
        Op::Div(width) => width.pick(VEX_Vdivps_ymm_ymm_ymmm256, VEX_Vdivpd_ymm_ymm_ymmm256),
        Op::Min(width) => width.pick(VEX_Vminps_ymm_ymm_ymmm256, VEX_Vminpd_ymm_ymm_ymmm256),
        Op::Max(width) => width.pick(VEX_Vmaxps_ymm_ymm_ymmm256, VEX_Vmaxpd_ymm_ymm_ymmm256),
        Op::IntAdd(width) => width.pick(VEX_Vpaddd_ymm_ymm_ymmm256, VEX_Vpaddq_ymm_ymm_ymmm256),
        Op::IntSub(width) => width.pick(VEX_Vpsubd_ymm_ymm_ymmm256, VEX_Vpsubq_ymm_ymm_ymmm256),
        Op::IntMul => VEX_Vpmulld_ymm_ymm_ymmm256,
        Op::LongMul => VEX_Vpmuludq_ymm_ymm_ymmm256,
        Op::IntMin { signed: true } => VEX_Vpminsd_ymm_ymm_ymmm256,
        Op::IntMin { signed: false } => VEX_Vpminud_ymm_ymm_ymmm256,
        Op::IntMax { signed: true } => VEX_Vpmaxsd_ymm_ymm_ymmm256,
        Op::IntMax { signed: false } => VEX_Vpmaxud_ymm_ymm_ymmm256,
        Op::IntEqual(width) => {
            width.pick(VEX_Vpcmpeqd_ymm_ymm_ymmm256, VEX_Vpcmpeqq_ymm_ymm_ymmm256)
        }
        Op::IntGreater(width) => {
            width.pick(VEX_Vpcmpgtd_ymm_ymm_ymmm256, VEX_Vpcmpgtq_ymm_ymm_ymmm256)
        }
        Op::ShiftLeft(width) => {
            width.pick(VEX_Vpsllvd_ymm_ymm_ymmm256, VEX_Vpsllvq_ymm_ymm_ymmm256)
        }
        Op::ShiftRight(width) => {
            width.pick(VEX_Vpsrlvd_ymm_ymm_ymmm256, VEX_Vpsrlvq_ymm_ymm_ymmm256)
        }
        Op::ShiftRightSigned => VEX_Vpsravd_ymm_ymm_ymmm256,
        Op::And => VEX_Vandps_ymm_ymm_ymmm256,
        Op::AndNot => VEX_Vandnps_ymm_ymm_ymmm256,
        Op::Or => VEX_Vorps_ymm_ymm_ymmm256,
        Op::Xor => VEX_Vxorps_ymm_ymm_ymmm256,
        _ => unreachable!("{op:?} has a form of its own"),
    }
}

/// What the register that a multiply-add overwrites held, and what its source is.
#[derive(Clone, Copy)]
pub(super) enum Fused {
    /// `result = result * source + other`.
    FactorAndFactor,
    /// `result = result * other + source`.
    FactorAndAddend,
    /// `result = other * source + result`.
    AddendAndFactor,
}

pub(super) fn mul_add(
    assembler: &mut Assembler,
    width: Width,
    form: Fused,
    [result, other]: [Register; 2],
    source: Source,
) {
    let (word, long) = match form {
        Fused::FactorAndFactor => (
            VEX_Vfmadd132ps_ymm_ymm_ymmm256,
            VEX_Vfmadd132pd_ymm_ymm_ymmm256,
        ),
        Fused::FactorAndAddend => (
            VEX_Vfmadd213ps_ymm_ymm_ymmm256,
            VEX_Vfmadd213pd_ymm_ymm_ymmm256,
        ),
        Fused::AddendAndFactor => (
            VEX_Vfmadd231ps_ymm_ymm_ymmm256,
            VEX_Vfmadd231pd_ymm_ymm_ymmm256,
        ),
    };
    emit_with!(assembler, width.pick(word, long), result, other; [source]);
}

/// Fills the start of a register with 1 to 32 bytes, a power of two.
pub(super) fn load(assembler: &mut Assembler, to: Register, from: MemoryOperand, bytes: usize) {
    match bytes {
        32 => emit!(assembler, VEX_Vmovups_ymm_ymmm256, to, from),
        16 => emit!(assembler, VEX_Vmovups_xmm_xmmm128, xmm(to), from),
        8 => emit!(assembler, VEX_Vmovq_xmm_xmmm64, xmm(to), from),
        _ => broadcast(assembler, to, from, bytes),
    }
}

/// Fills a register with copies of one element.
pub(super) fn broadcast(assembler: &mut Assembler, to: Register, from: MemoryOperand, size: usize) {
    let code = match size {
        1 => VEX_Vpbroadcastb_ymm_xmmm8,
        2 => VEX_Vpbroadcastw_ymm_xmmm16,
        4 => VEX_Vbroadcastss_ymm_m32,
        _ => VEX_Vbroadcastsd_ymm_m64,
    };
    emit!(assembler, (code), to, from);
}

/// Writes the first 1 to 32 bytes of a register, a power of two.
pub(super) fn store(assembler: &mut Assembler, to: MemoryOperand, from: Register, bytes: usize) {
    match bytes {
        32 => emit!(assembler, VEX_Vmovups_ymmm256_ymm, to, from),
        16 => emit!(assembler, VEX_Vmovups_xmmm128_xmm, to, xmm(from)),
        8 => emit!(assembler, VEX_Vmovq_xmmm64_xmm, to, xmm(from)),
        4 => emit!(assembler, VEX_Vmovd_rm32_xmm, to, xmm(from)),
        2 => emit!(assembler, VEX_Vpextrw_r32m16_xmm_imm8, to, xmm(from), 0),
        _ => emit!(assembler, VEX_Vpextrb_r32m8_xmm_imm8, to, xmm(from), 0),
    }
}

/// As [`store`], but past the cache if there is an instruction for that. `to` is aligned.
pub(super) fn stream(assembler: &mut Assembler, to: MemoryOperand, from: Register, bytes: usize) {
    match bytes {
        32 => emit!(assembler, VEX_Vmovntps_m256_ymm, to, from),
        16 => emit!(assembler, VEX_Vmovntps_m128_xmm, to, xmm(from)),
        _ => store(assembler, to, from, bytes),
    }
}
