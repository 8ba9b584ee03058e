//! The instructions that move bytes between memory and a vector register.

use iced_x86::{Code, Code::*, MemoryOperand, Register};

use super::assembler::{Assembler, emit, sized};

/// Which elements of a row's last pass exist: of all of it, and of a 64-bit type's second part.
pub(super) const TAIL_MASKS: [Register; 2] = [Register::K2, Register::K3];

/// Fills the start of a register with a power of two of bytes; with AVX-512, at least 16.
pub(super) fn load(assembler: &mut Assembler, to: Register, from: MemoryOperand, bytes: usize) {
    let code = match bytes {
        64 => EVEX_Vmovups_zmm_k1z_zmmm512,
        32 => assembler.pick([VEX_Vmovups_ymm_ymmm256, EVEX_Vmovups_ymm_k1z_ymmm256]),
        16 => assembler.pick([VEX_Vmovups_xmm_xmmm128, EVEX_Vmovups_xmm_k1z_xmmm128]),
        8 => VEX_Vmovq_xmm_xmmm64,
        _ => return broadcast(assembler, to, from, bytes),
    };
    emit!(assembler, (code), sized(to, bytes), from);
}

/// Fills a register with copies of one element.
pub(super) fn broadcast(assembler: &mut Assembler, to: Register, from: MemoryOperand, size: usize) {
    let code = assembler.pick(match size {
        1 => [VEX_Vpbroadcastb_ymm_xmmm8, EVEX_Vpbroadcastb_zmm_k1z_xmmm8],
        2 => [
            VEX_Vpbroadcastw_ymm_xmmm16,
            EVEX_Vpbroadcastw_zmm_k1z_xmmm16,
        ],
        4 => [VEX_Vbroadcastss_ymm_m32, EVEX_Vbroadcastss_zmm_k1z_xmmm32],
        _ => [VEX_Vbroadcastsd_ymm_m64, EVEX_Vbroadcastsd_zmm_k1z_xmmm64],
    });
    emit!(assembler, (code), to, from);
}

/// Writes the start of a register: as many bytes as [`load`] takes.
pub(super) fn store(assembler: &mut Assembler, to: MemoryOperand, from: Register, bytes: usize) {
    let from = sized(from, bytes);
    let code = match bytes {
        64 => EVEX_Vmovups_zmmm512_k1z_zmm,
        32 => assembler.pick([VEX_Vmovups_ymmm256_ymm, EVEX_Vmovups_ymmm256_k1z_ymm]),
        16 => assembler.pick([VEX_Vmovups_xmmm128_xmm, EVEX_Vmovups_xmmm128_k1z_xmm]),
        8 => VEX_Vmovq_xmmm64_xmm,
        4 => VEX_Vmovd_rm32_xmm,
        2 => return emit!(assembler, VEX_Vpextrw_r32m16_xmm_imm8, to, from, 0),
        _ => return emit!(assembler, VEX_Vpextrb_r32m8_xmm_imm8, to, from, 0),
    };
    emit!(assembler, (code), to, from);
}

/// As [`store`], but past the cache if there is an instruction for that. `to` is aligned.
pub(super) fn stream(assembler: &mut Assembler, to: MemoryOperand, from: Register, bytes: usize) {
    let code = match bytes {
        64 => EVEX_Vmovntps_m512_zmm,
        32 => assembler.pick([VEX_Vmovntps_m256_ymm, EVEX_Vmovntps_m256_ymm]),
        16 => assembler.pick([VEX_Vmovntps_m128_xmm, EVEX_Vmovntps_m128_xmm]),
        _ => return store(assembler, to, from, bytes),
    };
    emit!(assembler, (code), to, sized(from, bytes));
}

/// The masked load and store of a group whose elements have this size.
fn masked_moves(size: usize) -> [Code; 2] {
    match size {
        1 => [EVEX_Vmovdqu8_xmm_k1z_xmmm128, EVEX_Vmovdqu8_xmmm128_k1z_xmm],
        2 => [
            EVEX_Vmovdqu16_ymm_k1z_ymmm256,
            EVEX_Vmovdqu16_ymmm256_k1z_ymm,
        ],
        4 => [EVEX_Vmovups_zmm_k1z_zmmm512, EVEX_Vmovups_zmmm512_k1z_zmm],
        _ => [EVEX_Vmovupd_zmm_k1z_zmmm512, EVEX_Vmovupd_zmmm512_k1z_zmm],
    }
}

/// Loads the elements that a mask sets, and zeroes the others.
pub(super) fn load_masked(
    assembler: &mut Assembler,
    to: Register,
    from: MemoryOperand,
    (mask, size): (Register, usize),
) {
    emit!(
        assembler,
        (masked_moves(size)[0]),
        sized(to, 16 * size),
        from
    );
    assembler.mask_last(mask, true);
}

pub(super) fn store_masked(
    assembler: &mut Assembler,
    to: MemoryOperand,
    from: Register,
    (mask, size): (Register, usize),
) {
    emit!(
        assembler,
        (masked_moves(size)[1]),
        to,
        sized(from, 16 * size)
    );
    assembler.mask_last(mask, false);
}
