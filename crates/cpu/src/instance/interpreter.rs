//! The loop that steps through a program's instructions.

use std::time::Instant;

use tremula_graph::ir::catch_panic;
use tremula_graph::{ElementType, Result};
use tremula_kernel::Buffers;

use super::Instance;
use crate::crew::{Crew, LEAST_EFFORT};
use crate::ir::ScopeId;
use crate::schedule::{Instruction, Launch, Packing};

impl Instance {
    pub(super) fn execute(&mut self, program: ScopeId) -> Result<()> {
        self.ports
            .packs_written_by(program)
            .for_each(|pack| self.outdated[pack] = true);
        match self.timings.is_on() {
            true => catch_panic(|| self.interpret::<true>(program)),
            false => catch_panic(|| self.interpret::<false>(program)),
        }
    }

    fn interpret<const TIMED: bool>(&mut self, program: ScopeId) -> Result<()> {
        let Self {
            compiled,
            table,
            registers,
            outdated,
            connections,
            timings,
            scratch,
            ..
        } = self;
        let crew = &mut Crew::new(scratch, compiled.options.interrupt.as_ref());
        let mut at = compiled.schedule.spans[program.0].0;
        loop {
            let start = TIMED.then(Instant::now);
            let mut next = at + 1;
            match &compiled.schedule.instructions[at] {
                // SAFETY: the table holds the operands that were planned for, placed so that those
                // in use together are apart, and `&mut self` keeps other runs off them.
                Instruction::Launch(launch) => unsafe { run(launch, table, outdated, crew)? },
                Instruction::Host { action, operands } => {
                    let action = &compiled.module.actions[*action];
                    // SAFETY: as for a launch.
                    unsafe {
                        action.run(
                            &table[operands.clone()],
                            &compiled.definition,
                            connections,
                            crew,
                        )
                    }
                    .map_err(|error| compiled.module.steps[at].blame(error))?;
                }
                Instruction::Continue => {}
                Instruction::Jump(target) => {
                    crew.spend(LEAST_EFFORT)?;
                    next = *target;
                }
                Instruction::SetCount { scope, count } => registers[scope.0] = *count,
                Instruction::CountDown { scope, body } => {
                    crew.spend(LEAST_EFFORT)?;
                    registers[scope.0] -= 1;
                    if registers[scope.0] > 0 {
                        next = *body;
                    }
                }
                Instruction::Leave {
                    operand,
                    if_zero,
                    exit,
                } => {
                    // SAFETY: the operand is a bool.
                    if (unsafe { control(table[*operand], ElementType::Bool) } == 0) == *if_zero {
                        next = *exit;
                    }
                }
                Instruction::Select {
                    operand,
                    ty,
                    cases,
                    otherwise,
                } => {
                    // SAFETY: the operand is an element of that type.
                    let value = unsafe { control(table[*operand], *ty) };
                    let found = cases.binary_search_by_key(&value, |&(value, _)| value);
                    next = found.map_or(*otherwise, |case| cases[case].1);
                }
                Instruction::Call { function, entry } => {
                    (registers[function.0], next) = (next as u64, *entry)
                }
                Instruction::Return(function) => next = registers[function.0] as usize,
                Instruction::Stop => next = usize::MAX,
            }
            if let Some(start) = start {
                timings.record(at, start.elapsed());
            }
            if next == usize::MAX {
                return Ok(());
            }
            at = next;
        }
    }
}

/// # Safety
/// `element` points to a bool or a 64-bit integer, as `ty` says.
unsafe fn control(element: *mut u8, ty: ElementType) -> i64 {
    // SAFETY: the caller vouches for it.
    unsafe {
        if ty == ElementType::Bool {
            element.read().into()
        } else {
            element.cast::<i64>().read()
        }
    }
}

/// # Safety
/// As for [`Crew::run`], with the buffers in the table.
#[inline]
unsafe fn run(
    launch: &Launch,
    table: &[*mut u8],
    outdated: &mut [bool],
    crew: &mut Crew,
) -> Result<()> {
    let Launch {
        plan,
        operands,
        packing,
        effort,
    } = launch;
    let buffers = Buffers {
        operands: &table[operands.clone()],
        packed: table[operands.end],
        workspace: table[operands.end + 1],
    };
    let must_pack = match *packing {
        Packing::AtLoad => false,
        Packing::AfterWrite(pack) => outdated[pack],
        Packing::EachTime => !plan.routine.prepare.is_empty(),
    };
    if must_pack {
        // SAFETY: the caller vouches for the buffers.
        unsafe { crew.run(&plan.routine.prepare, buffers, *effort)? };
        if let Packing::AfterWrite(pack) = *packing {
            outdated[pack] = false;
        }
    }
    // SAFETY: as above, and the packed buffer is up to date.
    unsafe { crew.run(&plan.routine.phases, buffers, *effort) }
}
