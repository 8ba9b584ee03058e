//! The calling convention of a generated function: its stack, its pointers and its helper calls.

use iced_x86::{Code, MemoryOperand, Register, Register::*};

use super::{
    assembler::{Assembler, CONSTANTS, Label, address, emit, indexed},
    instruction,
    registers::{REGISTERS, ymm},
};
use crate::{
    Rows,
    lane::{Group, Helper, Port},
};

// The arguments, after the System V convention; the fourth is `CONSTANTS`.
const OPERANDS: Register = RDI;
pub(super) const ROWS_LEFT: Register = RSI;
pub(super) const COLUMNS: Register = RDX;
/// The first column of the current pass.
pub(super) const COLUMN: Register = RAX;
/// The last column at which the current loop may start a pass.
pub(super) const LIMIT: Register = R10;
/// Holds nothing from one operation to the next.
pub(super) const SCRATCH: Register = R11;
/// The current row of the first operands; the others' are kept on the stack.
const POINTERS: [Register; 7] = [R8, R9, RBX, R12, R13, R14, R15];
const CALLER_SAVED: [Register; 8] = [
    OPERANDS, ROWS_LEFT, COLUMNS, CONSTANTS, COLUMN, LIMIT, R8, R9,
];

pub(super) const SLOT: usize = size_of::<Group>();
const PAGE: usize = 4096;
const LARGEST_FRAME: usize = 32 << 10;

#[derive(Clone, Copy)]
pub(super) enum Base {
    Constants,
    Stack,
    /// An operand, from the current column on.
    Pass(usize),
}

/// Memory that holds the start of a group.
#[derive(Clone, Copy)]
pub(super) struct Address {
    pub base: Base,
    pub offset: usize,
    pub bytes: usize,
}

/// The stack holds a helper's two arguments, the pointers that have no register, and then slots.
pub(super) struct Frame<'a> {
    pub assembler: Assembler,
    ports: &'a [Port],
    bytes: usize,
    free_slots: Vec<Address>,
    trampoline: Option<Label>,
}

impl<'a> Frame<'a> {
    pub fn new(ports: &'a [Port]) -> Self {
        let bytes = pointer_offset(ports.len()).next_multiple_of(SLOT);
        Self {
            assembler: Assembler::default(),
            ports,
            bytes,
            free_slots: Vec::new(),
            trampoline: Option::None,
        }
    }

    /// Consecutive slots that are never freed.
    pub fn reserve(&mut self, slots: usize) -> Address {
        let offset = self.bytes;
        self.bytes += slots * SLOT;
        Address {
            base: Base::Stack,
            offset,
            bytes: SLOT,
        }
    }

    pub fn take_slot(&mut self) -> Address {
        self.free_slots.pop().unwrap_or_else(|| self.reserve(1))
    }

    pub fn free_slot(&mut self, slot: Address) {
        self.free_slots.push(slot);
    }

    /// The register that points at an operand's current row, until [`SCRATCH`] is next used.
    pub fn pointer(&mut self, operand: usize) -> Register {
        POINTERS.get(operand).copied().unwrap_or_else(|| {
            emit!(
                self.assembler,
                Mov_r64_rm64,
                SCRATCH,
                address(RSP, pointer_offset(operand))
            );
            SCRATCH
        })
    }

    pub fn operand(&mut self, Address { base, offset, .. }: Address) -> MemoryOperand {
        match base {
            Base::Constants => address(CONSTANTS, offset),
            Base::Stack => address(RSP, offset),
            Base::Pass(operand) => indexed(
                self.pointer(operand),
                COLUMN,
                self.ports[operand].size,
                offset,
            ),
        }
    }

    pub fn point_at_first_row(&mut self) {
        self.update_pointers(
            std::mem::offset_of!(Rows, first),
            Code::Mov_r64_rm64,
            Code::Mov_rm64_r64,
        );
    }

    pub fn point_at_next_row(&mut self) {
        self.update_pointers(
            std::mem::offset_of!(Rows, stride),
            Code::Add_r64_rm64,
            Code::Add_rm64_r64,
        );
    }

    fn update_pointers(&mut self, field: usize, in_register: Code, on_stack: Code) {
        for operand in 0..self.ports.len() {
            let field = address(OPERANDS, operand * size_of::<Rows>() + field);
            if let Some(&pointer) = POINTERS.get(operand) {
                emit!(self.assembler, (in_register), pointer, field);
            } else {
                emit!(self.assembler, Mov_r64_rm64, SCRATCH, field);
                emit!(
                    self.assembler,
                    (on_stack),
                    address(RSP, pointer_offset(operand)),
                    SCRATCH
                );
            }
        }
    }

    /// Calls a helper, disturbing no register but `result`; given a mask, only if a lane is set.
    pub fn call(
        &mut self,
        helper: Helper,
        result: Register,
        [a, b, _]: [Register; 3],
        mask: Option<Register>,
    ) {
        let assembler = &mut self.assembler;
        let skip = assembler.label("no_call");
        if let Some(mask) = mask {
            emit!(assembler, VEX_Vtestps_ymm_ymmm256, mask, mask);
            assembler.branch(Code::Je_rel32_64, skip);
        }
        instruction::store(assembler, address(RSP, 0), a, SLOT);
        instruction::store(assembler, address(RSP, SLOT), b, SLOT);
        emit!(assembler, Mov_r32_imm32, R11D, helper as u32);
        let trampoline = *self
            .trampoline
            .get_or_insert_with(|| assembler.label("call_helper"));
        assembler.branch(Code::Call_rel32_64, trampoline);
        instruction::load(assembler, result, address(RSP, 0), SLOT);
        if mask.is_some() {
            assembler.bind(skip);
        }
    }

    /// Wraps what was emitted in an entry and an exit, unless it needs too much stack.
    pub fn finish(mut self) -> Option<Assembler> {
        let saved = POINTERS
            .iter()
            .take(self.ports.len())
            .filter(|pointer| !CALLER_SAVED.contains(pointer));
        self.assembler.prepend(|assembler| {
            saved
                .clone()
                .chain(&[RBP])
                .for_each(|&register| emit!(assembler, Push_r64, register));
            emit!(assembler, Mov_r64_rm64, RBP, RSP);
            emit!(assembler, And_rm64_imm8, RSP, -(SLOT as i32));
            // Each page is touched in turn, so that none can step over the stack's guard.
            for _ in 0..self.bytes / PAGE {
                emit!(assembler, Sub_rm64_imm32, RSP, PAGE as i32);
                emit!(assembler, Mov_rm64_r64, address(RSP, 0), RBP);
            }
            emit!(assembler, Sub_rm64_imm32, RSP, (self.bytes % PAGE) as i32);
        });
        let assembler = &mut self.assembler;
        emit!(assembler, Mov_r64_rm64, RSP, RBP);
        saved
            .chain(&[RBP])
            .rev()
            .for_each(|&register| emit!(assembler, Pop_r64, register));
        emit!(assembler, VEX_Vzeroupper);
        emit!(assembler, Retnq);
        if let Some(label) = self.trampoline {
            assembler.bind(label);
            emit_trampoline(assembler);
        }
        (self.bytes <= LARGEST_FRAME).then_some(self.assembler)
    }
}

fn pointer_offset(operand: usize) -> usize {
    2 * SLOT + operand.saturating_sub(POINTERS.len()) * size_of::<usize>()
}

/// Saves every register around a call of the helper that [`SCRATCH`] names.
fn emit_trampoline(assembler: &mut Assembler) {
    extern "C" fn call(arguments: &mut [Group; 2], helper: Helper) {
        arguments[0] = helper.apply(arguments[0], arguments[1]);
    }
    // With the return address, the pushes and this make a whole number of slots.
    let pushed = (CALLER_SAVED.len() + 1) * size_of::<usize>();
    let reserved = (pushed + REGISTERS * SLOT).next_multiple_of(SLOT) - pushed;
    CALLER_SAVED
        .iter()
        .for_each(|&register| emit!(assembler, Push_r64, register));
    emit!(assembler, Sub_rm64_imm32, RSP, reserved as i32);
    (0..REGISTERS).for_each(|index| {
        instruction::store(assembler, address(RSP, index * SLOT), ymm(index), SLOT)
    });
    emit!(assembler, VEX_Vzeroupper);
    emit!(assembler, Lea_r64_m, RDI, address(RSP, reserved + pushed));
    emit!(assembler, Mov_r64_rm64, RSI, SCRATCH);
    emit!(assembler, Mov_r64_imm64, RAX, call as *const () as u64);
    emit!(assembler, Call_rm64, RAX);
    (0..REGISTERS).for_each(|index| {
        instruction::load(assembler, ymm(index), address(RSP, index * SLOT), SLOT)
    });
    emit!(assembler, Add_rm64_imm32, RSP, reserved as i32);
    CALLER_SAVED
        .iter()
        .rev()
        .for_each(|&register| emit!(assembler, Pop_r64, register));
    emit!(assembler, Retnq);
}
