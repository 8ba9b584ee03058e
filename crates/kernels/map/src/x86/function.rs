//! The loops of a generated function.
//!
//! For each row it computes the values that do not change along the row, runs loops of
//! interleaved passes over whole vectors, and then the row's ending.

use std::cmp::Reverse;

use iced_x86::Code;

use super::{
    Ahead, Style,
    assembler::{Assembler, address, emit, indexed},
    frame::{Address, Base, COLUMN, COLUMNS, Frame, LIMIT, ROWS_LEFT},
    registers::{Action, Held, emit_run},
    transfer,
};
use crate::{
    Along,
    block::CACHE_LINE,
    lane::{Group, Place, Program, Step, StepId},
};

/// Registers that are never pinned: what one operation may need, and a little room.
const UNPINNED: usize = 5;

/// The function for a program, unless it needs too much stack.
pub(super) fn generate(program: &Program, style: Style) -> Option<Assembler> {
    let mut function = Function::new(program, style);
    let assembler = &mut function.frame.assembler;
    let [next_row, row_end, exit] = ["row", "row_end", "exit"].map(|name| assembler.label(name));
    for count in [ROWS_LEFT, COLUMNS] {
        emit!(assembler, Test_rm64_r64, count, count);
        assembler.branch(Code::Je_rel32_64, exit);
    }
    function.frame.point_at_first_row();
    function.load_pinned(|step| matches!(step, Step::Constant(_)));

    function.frame.assembler.bind(next_row);
    function.row_values();
    emit!(function.frame.assembler, Xor_r64_rm64, COLUMN, COLUMN);
    let mut most_left = usize::MAX;
    for passes in style.loops() {
        function.whole_passes(passes, most_left >= 2 * passes);
        most_left = passes - 1;
        emit!(function.frame.assembler, Cmp_r64_rm64, COLUMN, COLUMNS);
        function.frame.assembler.branch(Code::Je_rel32_64, row_end);
    }
    if function.frame.assembler.is_wide() {
        function.masked_passes(row_end);
    } else {
        function.partial_pass();
    }

    let mut frame = function.frame;
    frame.assembler.bind(row_end);
    frame.point_at_next_row();
    emit!(frame.assembler, Dec_rm64, ROWS_LEFT);
    frame.assembler.branch(Code::Jne_rel32_64, next_row);
    frame.assembler.bind(exit);
    frame.finish()
}

pub(super) struct Function<'a> {
    pub program: &'a Program,
    pub style: Style,
    pub frame: Frame<'a>,
    varying: Vec<bool>,
    /// Where the loops find each value that does not vary.
    steady: Vec<Held>,
}

impl<'a> Function<'a> {
    fn new(program: &'a Program, style: Style) -> Self {
        let (mut frame, varying) = (Frame::new(&program.ports, style.level), varying(program));
        let mut uses = vec![0; program.steps.len()];
        let looped = program
            .steps
            .iter()
            .zip(&varying)
            .filter(|&(_, &varying)| varying);
        let arguments = looped.flat_map(|(step, _)| step.arguments());
        arguments
            .chain(program.stores.iter().map(|(_, value)| value))
            .for_each(|&id| uses[id as usize] += 1);

        let home = |(id, step): (usize, &Step)| match *step {
            Step::Constant(index) => Held::at(Address::new(
                Base::Constants,
                index as usize * size_of::<Group>(),
                frame.assembler.vector_bytes(),
            )),
            Step::Apply(..) if uses[id] == 0 => Held::default(),
            _ if varying[id] => Held::default(),
            _ => Held::at(frame.reserve(1)),
        };
        let mut steady: Vec<_> = program.steps.iter().enumerate().map(home).collect();

        let needed = (most_live(program, &varying) * style.passes + 1).max(UNPINNED);
        let mut candidates: Vec<_> = (0..uses.len())
            .filter(|&id| !varying[id] && uses[id] > 0)
            .collect();
        candidates.sort_by_key(|&id| Reverse(uses[id]));
        for (id, register) in candidates
            .into_iter()
            .zip((needed..style.level.registers()).rev())
        {
            (steady[id].register, steady[id].pinned) = (Some(register), true);
        }
        Self {
            program,
            style,
            frame,
            varying,
            steady,
        }
    }

    fn load_pinned(&mut self, chosen: impl Fn(&Step) -> bool) {
        for (held, step) in self.steady.iter().zip(&self.program.steps) {
            if let (Some(register), Some(home), true) = (held.register, held.memory, chosen(step)) {
                self.frame.load(self.frame.assembler.vector(register), home);
            }
        }
    }

    /// Computes what is the same for a whole row, and leaves it where the loops expect it.
    fn row_values(&mut self) {
        let (mut values, mut actions) = (self.steady.clone(), Vec::new());
        for (id, step) in self
            .program
            .steps
            .iter()
            .enumerate()
            .filter(|&(id, _)| !self.varying[id])
        {
            let held = self.steady[id];
            match *step {
                Step::Constant(_) => {}
                Step::Load(place) => {
                    let (register, size) = (
                        self.frame.assembler.vector(held.register.unwrap_or(0)),
                        self.program.port(place).size,
                    );
                    let from = address(self.frame.pointer(place.operand as usize), 0);
                    transfer::broadcast(&mut self.frame.assembler, register, from, size);
                    if let (None, Some(home)) = (held.register, held.memory) {
                        self.frame.store(home, register, false);
                    }
                }
                Step::Apply(op, arguments) => {
                    values[id] = Held::default();
                    actions.push(Action::Apply {
                        form: op.into(),
                        arguments: arguments.map(|id| id as usize),
                        result: id,
                    });
                    actions.extend(held.memory.map(|to| Action::Store {
                        value: id,
                        to,
                        streams: false,
                    }));
                }
            }
        }
        emit_run(&mut self.frame, values, actions);
        self.load_pinned(|step| matches!(step, Step::Apply(..)));
    }

    /// Runs this many passes at a time, if they fit in the row; with `repeats`, while they do.
    fn whole_passes(&mut self, passes: usize, repeats: bool) {
        let columns = (passes * self.style.level.lanes()) as i32;
        let assembler = &mut self.frame.assembler;
        let [again, done] = ["passes", "passes_end"].map(|name| assembler.label(name));
        emit!(
            assembler,
            Lea_r64_m,
            LIMIT,
            address(COLUMNS, -columns as usize)
        );
        emit!(assembler, Cmp_r64_rm64, COLUMN, LIMIT);
        assembler.branch(Code::Jg_rel32_64, done);
        if repeats {
            assembler.bind(again);
        }
        self.prefetch(passes);
        self.emit_passes(passes, self.style.streams, self.in_operands());
        let assembler = &mut self.frame.assembler;
        emit!(assembler, Add_rm64_imm32, COLUMN, columns);
        if repeats {
            emit!(assembler, Cmp_r64_rm64, COLUMN, LIMIT);
            assembler.branch(Code::Jle_rel32_64, again);
        }
        assembler.bind(done);
    }

    /// Where each pass from the current column on finds a place.
    pub fn in_operands(&self) -> impl Fn(Place, usize) -> Address + use<'a> {
        let (program, lanes) = (self.program, self.style.level.lanes());
        move |place, pass| {
            let port = program.port(place);
            let bytes = port.group_bytes(lanes);
            let offset = pass * lanes * port.size + usize::from(place.part) * bytes;
            Address::new(Base::Pass(place.operand as usize), offset, bytes)
        }
    }

    /// Asks early for what later passes will touch. A prefetch past an operand's end is harmless.
    pub fn prefetch(&mut self, passes: usize) {
        let Some(ahead) = self.style.prefetch else {
            return;
        };
        for (operand, port) in self.program.ports.iter().enumerate() {
            let bytes = passes * self.style.level.lanes() * port.column_stride();
            let code = match operand < self.program.inputs() {
                true if bytes > 0 => Code::Prefetcht0_m8,
                false if !self.style.streams => Code::Prefetchw_m8,
                _ => continue,
            };
            let (row, offset) = match ahead {
                Ahead::Bytes(offset) => (self.frame.pointer(operand), offset),
                Ahead::Rows(rows) => (self.frame.later_row(operand, rows), 0),
            };
            for line in (0..bytes).step_by(CACHE_LINE) {
                emit!(
                    self.frame.assembler,
                    (code),
                    indexed(row, COLUMN, port.size, offset + line)
                );
            }
        }
    }

    /// Emits passes side by side. Many are staggered a little, so that they do not all want the
    /// same execution unit, or the most registers, at once.
    pub fn emit_passes(
        &mut self,
        passes: usize,
        streams: bool,
        locate: impl Fn(Place, usize) -> Address,
    ) {
        let steps = &self.program.steps;
        let id = |step: StepId, pass: usize| {
            step as usize + usize::from(self.varying[step as usize]) * pass * steps.len()
        };
        let mut values = self.steady.clone();
        values.resize(passes * steps.len(), Held::default());
        let mut actions = Vec::with_capacity(values.len());
        let order: Vec<_> = (0..steps.len() as StepId)
            .filter(|&index| self.varying[index as usize])
            .collect();
        let lag = if passes > 4 { order.len() / 14 } else { 0 };
        for time in 0..=order.len() + lag * (passes - 1) {
            for pass in (0..passes).filter(|pass| time >= pass * lag) {
                let position = time - pass * lag;
                match order
                    .get(position)
                    .map(|&index| (id(index, pass), steps[index as usize]))
                {
                    Some((result, Step::Load(place))) => {
                        values[result] = Held::at(locate(place, pass))
                    }
                    Some((result, Step::Apply(op, arguments))) => {
                        let arguments = arguments.map(|argument| id(argument, pass));
                        actions.push(Action::Apply {
                            form: op.into(),
                            arguments,
                            result,
                        });
                    }
                    None if position == order.len() => {
                        let store = |&(place, value)| Action::Store {
                            value: id(value, pass),
                            to: locate(place, pass),
                            streams,
                        };
                        actions.extend(self.program.stores.iter().map(store));
                    }
                    _ => {}
                }
            }
        }
        emit_run(&mut self.frame, values, actions);
    }
}

/// For each step, whether its value changes along a row.
fn varying(program: &Program) -> Vec<bool> {
    let mut varying = Vec::with_capacity(program.steps.len());
    for step in &program.steps {
        varying.push(match step {
            Step::Load(place) => program.port(*place).along == Along::Columns,
            _ => step.arguments().iter().any(|&id| varying[id as usize]),
        });
    }
    varying
}

/// The most computed values that one pass holds at a time.
fn most_live(program: &Program, varying: &[bool]) -> usize {
    let mut ending = vec![0; program.steps.len() + 1];
    let (mut live, mut most) = (0, 0);
    for (id, last_use) in program.last_uses().into_iter().enumerate() {
        live -= ending[id];
        if varying[id] && matches!(program.steps[id], Step::Apply(..)) {
            live += 1;
            ending[last_use] += 1;
        }
        most = most.max(live);
    }
    most
}
