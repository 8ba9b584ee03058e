//! Runs a lane program one operation at a time, over strips that stay in the first-level cache.

mod ops;

use std::{cell::RefCell, mem::MaybeUninit, ptr};

use ops::{Source, Strip};
use tremula_kernel::{Level, for_level, tokens};

use crate::{
    Along, Rows,
    lane::{Group, LANES, Op, Place, Port, Program, Step, StepId},
};

/// Groups in all the strips together.
const STACK_GROUPS: usize = 384;
/// Long enough to hide the choice of each operation.
const LONGEST_STRIP: usize = 48;

thread_local! {
    /// Room for the rare program with more live values than the stack has groups.
    static OVERFLOW: RefCell<Vec<Group>> = const { RefCell::new(Vec::new()) };
}

/// One operation on constants.
pub(crate) fn evaluate(op: Op, arguments: [Group; 3]) -> Group {
    let mut result = Group::default();
    let sources = arguments.each_ref().map(|first| Source { first, step: 0 });
    let strip = Strip {
        sources,
        result: &raw mut result,
        groups: 1,
    };
    // SAFETY: every processor has the portable level, and the strip is these local groups.
    unsafe { ops::apply::<tokens::Portable>(op, &strip) };
    result
}

pub(crate) struct Interpreter {
    program: Program,
    /// The strip that holds each step's result. Values that are never live together share one.
    slots: Vec<usize>,
    slot_count: usize,
    apply: unsafe fn(Op, &Strip),
}

impl Interpreter {
    pub fn new(program: Program, level: Level) -> Self {
        let mut last_uses = program.last_uses();
        let (mut slots, mut free, mut slot_count) = (vec![0; program.steps.len()], Vec::new(), 0);
        for (index, step) in program.steps.iter().enumerate() {
            for argument in step.arguments().iter().map(|&id| id as usize) {
                let held = !matches!(program.steps[argument], Step::Constant(_));
                if held && last_uses[argument] == index {
                    last_uses[argument] = usize::MAX;
                    free.push(slots[argument]);
                }
            }
            if !matches!(step, Step::Constant(_)) {
                slots[index] = free.pop().unwrap_or(slot_count);
                slot_count = slot_count.max(slots[index] + 1);
            }
        }
        let apply = for_level!(level, S => ops::apply::<S> as unsafe fn(Op, &Strip));
        Self {
            program,
            slots,
            slot_count: slot_count.max(1),
            apply,
        }
    }

    pub fn program(&self) -> &Program {
        &self.program
    }

    /// # Safety
    /// As for [`BlockKernel::run`](crate::BlockKernel::run), with the program's constants.
    pub unsafe fn run(&self, operands: &[Rows], rows: usize, columns: usize, constants: &[Group]) {
        let run = |memory, strip_groups| {
            let pass = Pass {
                interpreter: self,
                operands,
                constants,
                memory,
                strip_groups,
            };
            // SAFETY: the caller vouches for the block, and `memory` holds every slot's strip.
            unsafe { pass.run(rows, columns) }
        };
        if self.slot_count <= STACK_GROUPS {
            let mut memory = [MaybeUninit::<Group>::uninit(); STACK_GROUPS];
            run(
                memory.as_mut_ptr().cast(),
                LONGEST_STRIP.min(STACK_GROUPS / self.slot_count),
            );
        } else {
            OVERFLOW.with_borrow_mut(|memory| {
                memory.resize(memory.len().max(self.slot_count), Group::default());
                run(memory.as_mut_ptr(), 1);
            });
        }
    }
}

struct Pass<'a> {
    interpreter: &'a Interpreter,
    operands: &'a [Rows],
    constants: &'a [Group],
    memory: *mut Group,
    strip_groups: usize,
}

/// The part of a block that one strip holds. Each of its rows starts a new group.
#[derive(Clone, Copy)]
struct Piece {
    row: usize,
    rows: usize,
    column: usize,
    columns: usize,
}

impl Pass<'_> {
    /// # Safety
    /// The operands hold a block of this size, and `memory` a strip for each slot.
    unsafe fn run(&self, rows: usize, columns: usize) {
        let piece_columns = columns.clamp(1, self.strip_groups * LANES);
        let piece_rows = self.strip_groups / piece_columns.div_ceil(LANES);
        for row in (0..rows).step_by(piece_rows) {
            for column in (0..columns).step_by(piece_columns) {
                let (rows, columns) = (
                    piece_rows.min(rows - row),
                    piece_columns.min(columns - column),
                );
                // SAFETY: the piece is within the block, and fits a strip.
                unsafe {
                    self.run_piece(Piece {
                        row,
                        rows,
                        column,
                        columns,
                    })
                };
            }
        }
    }

    unsafe fn run_piece(&self, piece: Piece) {
        let program = &self.interpreter.program;
        let groups = piece.rows * piece.columns.div_ceil(LANES);
        for (id, step) in program.steps.iter().enumerate() {
            let result = self.strip(id);
            // SAFETY: earlier steps have filled this many groups of the arguments' strips.
            unsafe {
                match *step {
                    Step::Constant(_) => {}
                    Step::Load(place) => self.each_group(place, piece, |index, from, bytes| {
                        result
                            .add(index)
                            .write(load(program.port(place), from, bytes));
                    }),
                    Step::Apply(op, arguments) => {
                        let sources = arguments.map(|id| self.source(id));
                        (self.interpreter.apply)(
                            op,
                            &Strip {
                                sources,
                                result,
                                groups,
                            },
                        );
                    }
                }
            }
        }
        for &(place, value) in &program.stores {
            let Source { first, step } = self.source(value);
            // SAFETY: the bytes are the output's own, and no more than a group has.
            self.each_group(place, piece, |index, to, bytes| unsafe {
                copy(first.add(index * step).cast(), to, bytes);
            });
        }
    }

    fn strip(&self, step: usize) -> *mut Group {
        self.memory
            .wrapping_add(self.interpreter.slots[step] * self.strip_groups)
    }

    fn source(&self, id: StepId) -> Source {
        match self.interpreter.program.steps[id as usize] {
            Step::Constant(index) => Source {
                first: &self.constants[index as usize],
                step: 0,
            },
            _ => Source {
                first: self.strip(id as usize),
                step: 1,
            },
        }
    }

    /// Visits each group of a strip with its index, and the address and length of its elements.
    #[inline(always)]
    fn each_group(&self, place: Place, piece: Piece, mut visit: impl FnMut(usize, *mut u8, usize)) {
        let port = self.interpreter.program.port(place);
        let operand = self.operands[place.operand as usize];
        let skipped = usize::from(place.part) * size_of::<Group>();
        let mut index = 0;
        for row in piece.row..piece.row + piece.rows {
            let first = operand
                .at(port, row, piece.column)
                .first
                .wrapping_add(skipped);
            for column in (0..piece.columns).step_by(LANES) {
                let left = ((piece.columns - column) * port.size).saturating_sub(skipped);
                visit(
                    index,
                    first.wrapping_add(column * port.column_stride()),
                    left.min(port.group_bytes(LANES)),
                );
                index += 1;
            }
        }
    }
}

/// # Safety
/// `bytes` can be read, and are at least an element if the port has one value per row.
#[inline(always)]
unsafe fn load(port: Port, from: *const u8, bytes: usize) -> Group {
    let mut group = Group::default();
    // SAFETY: the caller vouches for `from`.
    unsafe {
        match (port.along, port.size) {
            (Along::Columns, _) => copy(from, (&raw mut group).cast(), bytes),
            (Along::Rows, 1) => group = bytemuck::cast([from.read(); 64]),
            (Along::Rows, 2) => group = bytemuck::cast([from.cast::<u16>().read_unaligned(); 32]),
            (Along::Rows, 4) => group = bytemuck::cast([from.cast::<u32>().read_unaligned(); 16]),
            (Along::Rows, _) => group = bytemuck::cast([from.cast::<u64>().read_unaligned(); 8]),
        }
    }
    group
}

/// A copy whose usual lengths cost no call.
///
/// # Safety
/// As for [`ptr::copy_nonoverlapping`].
#[inline(always)]
unsafe fn copy(from: *const u8, to: *mut u8, bytes: usize) {
    // SAFETY: every arm copies the bytes that the caller vouches for.
    unsafe {
        match bytes {
            64 => ptr::write(to.cast::<[u8; 64]>(), from.cast::<[u8; 64]>().read()),
            32 => ptr::write(to.cast::<[u8; 32]>(), from.cast::<[u8; 32]>().read()),
            16 => ptr::write(to.cast::<[u8; 16]>(), from.cast::<[u8; 16]>().read()),
            _ => ptr::copy_nonoverlapping(from, to, bytes),
        }
    }
}
