//! The calling convention of a generated function: its stack, its pointers and its helper calls.

use iced_x86::{Code, MemoryOperand, Register, Register::*};

use tremula_kernel::Level;

use super::{
    assembler::{Assembler, CONSTANTS, Label, address, emit, indexed},
    transfer::{self, TAIL_MASKS},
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

/// The alignment of the stack, and the room for each of a helper's arguments.
const GROUP: usize = size_of::<Group>();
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
    /// The mask register that says which of its elements exist, unless all do.
    pub mask: Option<Register>,
}

impl Address {
    pub fn new(base: Base, offset: usize, bytes: usize) -> Self {
        Self {
            base,
            offset,
            bytes,
            mask: Option::None,
        }
    }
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
    pub fn new(ports: &'a [Port], level: Level) -> Self {
        let bytes = pointer_offset(ports.len()).next_multiple_of(GROUP);
        Self {
            assembler: Assembler::new(level),
            ports,
            bytes,
            free_slots: Vec::new(),
            trampoline: Option::None,
        }
    }

    /// Consecutive slots that are never freed.
    pub fn reserve(&mut self, slots: usize) -> Address {
        let slot = Address::new(Base::Stack, self.bytes, self.assembler.vector_bytes());
        self.bytes += slots * slot.bytes;
        slot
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

    /// As [`Self::pointer`], for the row that comes this many later.
    pub fn later_row(&mut self, operand: usize, rows: usize) -> Register {
        let stride = operand * size_of::<Rows>() + std::mem::offset_of!(Rows, stride);
        emit!(
            self.assembler,
            Imul_r64_rm64_imm8,
            SCRATCH,
            address(OPERANDS, stride),
            rows as i32
        );
        match POINTERS.get(operand) {
            Some(&pointer) => emit!(self.assembler, Add_r64_rm64, SCRATCH, pointer),
            Option::None => emit!(
                self.assembler,
                Add_r64_rm64,
                SCRATCH,
                address(RSP, pointer_offset(operand))
            ),
        }
        SCRATCH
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

    pub fn load(&mut self, to: Register, from: Address) {
        let operand = self.operand(from);
        match self.mask_and_size(from) {
            Some(masked) => transfer::load_masked(&mut self.assembler, to, operand, masked),
            Option::None => transfer::load(&mut self.assembler, to, operand, from.bytes),
        }
    }

    /// With `streams`, `to` is aligned.
    pub fn store(&mut self, to: Address, from: Register, streams: bool) {
        let operand = self.operand(to);
        match self.mask_and_size(to) {
            Some(masked) => transfer::store_masked(&mut self.assembler, operand, from, masked),
            Option::None if streams => {
                transfer::stream(&mut self.assembler, operand, from, to.bytes)
            }
            Option::None => transfer::store(&mut self.assembler, operand, from, to.bytes),
        }
    }

    fn mask_and_size(&self, address: Address) -> Option<(Register, usize)> {
        match address.base {
            Base::Pass(operand) => Some((address.mask?, self.ports[operand].size)),
            _ => Option::None,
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

    /// Calls a helper, disturbing no register but `result`; if `conditional`, only when the zero
    /// flag is clear.
    pub fn call(
        &mut self,
        helper: Helper,
        result: Register,
        [a, b]: [Register; 2],
        conditional: bool,
    ) {
        let assembler = &mut self.assembler;
        let (skip, bytes) = (assembler.label("no_call"), assembler.vector_bytes());
        if conditional {
            assembler.branch(Code::Je_rel32_64, skip);
        }
        transfer::store(assembler, address(RSP, 0), a, bytes);
        transfer::store(assembler, address(RSP, GROUP), b, bytes);
        emit!(assembler, Mov_r32_imm32, R11D, helper as u32);
        let trampoline = *self
            .trampoline
            .get_or_insert_with(|| assembler.label("call_helper"));
        assembler.branch(Code::Call_rel32_64, trampoline);
        transfer::load(assembler, result, address(RSP, 0), bytes);
        if conditional {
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
            emit!(assembler, And_rm64_imm8, RSP, -(GROUP as i32));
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
    2 * GROUP + operand.saturating_sub(POINTERS.len()) * size_of::<usize>()
}

/// Saves every register around a call of the helper that [`SCRATCH`] names.
fn emit_trampoline(assembler: &mut Assembler) {
    extern "C" fn call([a, b]: &mut [Group; 2], helper: Helper, words: usize) {
        helper.apply(&mut a.0[..words], &b.0[..words]);
    }
    let (level, bytes) = (assembler.level, assembler.vector_bytes());
    let masks = if assembler.is_wide() {
        &TAIL_MASKS[..]
    } else {
        &[]
    };
    let slot = |index: usize| address(RSP, index * bytes);
    // With the return address, the pushes and this make a whole number of groups.
    let pushed = (CALLER_SAVED.len() + 1) * size_of::<usize>();
    let reserved =
        (pushed + (level.registers() + masks.len()) * bytes).next_multiple_of(GROUP) - pushed;

    for register in CALLER_SAVED {
        emit!(assembler, Push_r64, register);
    }
    emit!(assembler, Sub_rm64_imm32, RSP, reserved as i32);
    for index in 0..level.registers() {
        transfer::store(assembler, slot(index), assembler.vector(index), bytes);
    }
    for (index, &mask) in (level.registers()..).zip(masks) {
        emit!(assembler, VEX_Kmovw_m16_kr, slot(index), mask);
    }
    emit!(assembler, VEX_Vzeroupper);

    emit!(assembler, Lea_r64_m, RDI, address(RSP, reserved + pushed));
    emit!(assembler, Mov_r64_rm64, RSI, SCRATCH);
    emit!(assembler, Mov_r32_imm32, EDX, level.lanes() as u32);
    emit!(assembler, Mov_r64_imm64, RAX, call as *const () as u64);
    emit!(assembler, Call_rm64, RAX);

    for index in 0..level.registers() {
        transfer::load(assembler, assembler.vector(index), slot(index), bytes);
    }
    for (index, &mask) in (level.registers()..).zip(masks) {
        emit!(assembler, VEX_Kmovw_kr_km16, mask, slot(index));
    }
    emit!(assembler, Add_rm64_imm32, RSP, reserved as i32);
    for register in CALLER_SAVED.into_iter().rev() {
        emit!(assembler, Pop_r64, register);
    }
    emit!(assembler, Retnq);
}
