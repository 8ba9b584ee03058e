//! The end of a row, which fills no whole vector. It touches only the row's own bytes.

use iced_x86::{Code, Register};

use super::{
    assembler::{Label, address, emit, indexed},
    frame::{Address, Base, COLUMN, COLUMNS, LIMIT, SCRATCH},
    function::Function,
    transfer::{self, TAIL_MASKS},
};
use crate::{
    Along,
    lane::{Place, Step},
};

/// The bytes in one of AVX2's vectors.
const SLOT: usize = 32;
/// Set words and then clear ones, so that a window on it masks a partial pass.
static MASK_WINDOW: [[i32; 16]; 2] = [[-1; 16], [0; 16]];

impl Function<'_> {
    /// With masks: runs what the main loop has left, all at once if that is the usual number of
    /// passes, and else pass by pass.
    pub fn masked_passes(&mut self, row_end: Label) {
        let (usual, lanes) = (self.style.ending, self.style.level.lanes());
        let single = self.frame.assembler.label("masked_pass");
        if usual > 1 {
            self.count_columns_after(usual - 1);
            let assembler = &mut self.frame.assembler;
            emit!(assembler, Cmp_rm64_imm8, LIMIT, 0);
            assembler.branch(Code::Jle_rel32_64, single);
            emit!(assembler, Cmp_rm64_imm8, LIMIT, lanes as i32);
            assembler.branch(Code::Jg_rel32_64, single);
            self.passes_with_last_masked(usual);
            self.frame.assembler.branch(Code::Jmp_rel32_64, row_end);
        }
        self.frame.assembler.bind(single);
        self.count_columns_after(0);
        self.passes_with_last_masked(1);
        let assembler = &mut self.frame.assembler;
        emit!(assembler, Add_rm64_imm8, COLUMN, lanes as i32);
        emit!(assembler, Cmp_r64_rm64, COLUMN, COLUMNS);
        assembler.branch(Code::Jl_rel32_64, single);
    }

    /// Sets [`LIMIT`] to the columns that are left after some more passes.
    fn count_columns_after(&mut self, passes: usize) {
        let skipped = (passes * self.style.level.lanes()).wrapping_neg();
        emit!(
            self.frame.assembler,
            Lea_r64_m,
            LIMIT,
            address(COLUMNS, skipped)
        );
        emit!(self.frame.assembler, Sub_r64_rm64, LIMIT, COLUMN);
    }

    /// [`LIMIT`], which is below 256, says how many columns the last pass may take.
    fn passes_with_last_masked(&mut self, passes: usize) {
        let (assembler, [first, second]) = (&mut self.frame.assembler, TAIL_MASKS);
        emit!(assembler, Mov_r32_imm32, Register::R11D, u32::MAX);
        emit!(assembler, VEX_Bzhi_r64_rm64_r64, SCRATCH, SCRATCH, LIMIT);
        emit!(assembler, VEX_Kmovw_kr_r32, first, Register::R11D);
        if self.program.ports.iter().any(|port| port.size == 8) {
            emit!(assembler, VEX_Kshiftrw_kr_kr_imm8, second, first, 8);
        }
        self.prefetch(passes);
        let locate = self.in_operands();
        self.emit_passes(passes, false, |place, pass| Address {
            mask: (pass + 1 == passes).then(|| TAIL_MASKS[usize::from(place.part)]),
            ..locate(place, pass)
        });
    }

    /// Without masks: runs the last one to seven columns on copies in the stack.
    pub fn partial_pass(&mut self) {
        let program = self.program;
        let copies: Vec<_> = program
            .ports
            .iter()
            .map(|port| self.frame.reserve(port.size.div_ceil(4)).offset)
            .collect();
        let assembler = &mut self.frame.assembler;
        let label = assembler.label("partial_pass");
        assembler.bind(label);

        let mut loads: Vec<_> = program
            .steps
            .iter()
            .filter_map(|step| match *step {
                Step::Load(place) if program.port(place).along == Along::Columns => Some(place),
                _ => None,
            })
            .collect();
        loads.sort_by_key(|&place| (program.port(place).size, place.part));
        let (narrow, wide) =
            loads.split_at(loads.partition_point(|&place| program.port(place).size < 4));
        for alike in
            wide.chunk_by(|&a, &b| (program.port(a).size, a.part) == (program.port(b).size, b.part))
        {
            self.masked_loads(alike, &copies);
        }
        for place in narrow {
            // Stale bytes in the unused lanes could be slow numbers, or call for a helper.
            let (assembler, register) = (&mut self.frame.assembler, Register::YMM0);
            emit!(
                assembler,
                VEX_Vxorps_ymm_ymm_ymmm256,
                register,
                register,
                register
            );
            transfer::store(
                assembler,
                address(Register::RSP, copies[place.operand as usize]),
                register,
                SLOT,
            );
        }
        self.copy_in_pieces(narrow, &copies, true);
        self.emit_passes(1, false, |place, _| {
            let offset = copies[place.operand as usize] + usize::from(place.part) * SLOT;
            Address::new(Base::Stack, offset, program.port(place).group_bytes(8))
        });
        let results: Vec<_> = program
            .stores
            .iter()
            .map(|&(place, _)| place)
            .filter(|place| place.part == 0)
            .collect();
        self.copy_in_pieces(&results, &copies, false);
    }

    /// Copies to the stack the same part of operands whose elements have one size, 4 or 8 bytes.
    fn masked_loads(&mut self, places: &[Place], copies: &[usize]) {
        let (size, skipped) = (
            self.program.port(places[0]).size,
            usize::from(places[0].part) * SLOT,
        );
        let (mask, data) = (Register::YMM0, Register::YMM1);
        let assembler = &mut self.frame.assembler;
        emit!(assembler, Mov_r64_rm64, LIMIT, COLUMN);
        emit!(assembler, Sub_r64_rm64, LIMIT, COLUMNS);
        emit!(
            assembler,
            Mov_r64_imm64,
            SCRATCH,
            MASK_WINDOW.as_ptr() as u64
        );
        transfer::load(
            assembler,
            mask,
            indexed(SCRATCH, LIMIT, size, size_of_val(&MASK_WINDOW[0]) + skipped),
            SLOT,
        );
        for place in places {
            let operand = place.operand as usize;
            let from = self
                .frame
                .operand(Address::new(Base::Pass(operand), skipped, SLOT));
            emit!(
                self.frame.assembler,
                VEX_Vmaskmovps_ymm_ymm_m256,
                data,
                mask,
                from
            );
            transfer::store(
                &mut self.frame.assembler,
                address(Register::RSP, copies[operand] + skipped),
                data,
                SLOT,
            );
        }
    }

    /// Copies the last columns to or from the stack, one piece for each binary digit of their count.
    /// Masked stores are slow on AMD processors, and masks exist only for whole words.
    fn copy_in_pieces(&mut self, places: &[Place], copies: &[usize], inward: bool) {
        if places.is_empty() {
            return;
        }
        // `LIMIT` counts the columns copied, and `COLUMN` moves with it until the end.
        emit!(self.frame.assembler, Xor_r64_rm64, LIMIT, LIMIT);
        for piece in [4, 2, 1] {
            let skip = self.frame.assembler.label("piece_end");
            emit!(self.frame.assembler, Test_rm64_imm32, COLUMNS, piece as i32);
            self.frame.assembler.branch(Code::Je_rel32_64, skip);
            for &place in places {
                let (operand, size) = (place.operand as usize, self.program.port(place).size);
                let bytes = piece * size;
                let outside = self
                    .frame
                    .operand(Address::new(Base::Pass(operand), 0, bytes));
                let inside = indexed(Register::RSP, LIMIT, size, copies[operand]);
                let (from, to) = if inward {
                    (outside, inside)
                } else {
                    (inside, outside)
                };
                transfer::load(&mut self.frame.assembler, Register::YMM0, from, bytes);
                transfer::store(&mut self.frame.assembler, to, Register::YMM0, bytes);
            }
            for counter in [LIMIT, COLUMN] {
                emit!(self.frame.assembler, Add_rm64_imm8, counter, piece as i32);
            }
            self.frame.assembler.bind(skip);
        }
        emit!(self.frame.assembler, Sub_r64_rm64, COLUMN, LIMIT);
    }
}
