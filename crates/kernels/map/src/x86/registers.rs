//! Gives registers to a straight run of operations while emitting them.
//!
//! When none is free, the value whose next use is furthest away leaves (Belady's rule). A value
//! in memory is read from there by the instruction that needs it, wherever the encoding allows.

use iced_x86::Register;

use super::{
    frame::{Address, Frame},
    instruction::{self, Form, Source},
    peephole,
};
use crate::lane::Op;

const NEVER: usize = usize::MAX;
/// A value that is used again within this many actions is worth a spare register.
const SOON: usize = 16;

/// A value of the run, as an index into its list of [`Held`].
pub(super) type Id = usize;

pub(super) enum Action {
    Apply {
        form: Form,
        arguments: [Id; 3],
        result: Id,
    },
    Store {
        value: Id,
        to: Address,
        streams: bool,
    },
}

impl Action {
    pub fn arguments(&self) -> &[Id] {
        match self {
            Self::Apply {
                form, arguments, ..
            } => &arguments[..form.arity()],
            Self::Store { value, .. } => std::slice::from_ref(value),
        }
    }
}

/// Where a value is.
#[derive(Clone, Copy, Default)]
pub(super) struct Held {
    pub register: Option<usize>,
    pub memory: Option<Address>,
    /// Whether it keeps its register beyond the run.
    pub pinned: bool,
    /// Whether `memory` is a stack slot that this run took.
    spilled: bool,
    next_use: usize,
}

impl Held {
    pub fn at(address: Address) -> Self {
        Self {
            memory: Some(address),
            ..Self::default()
        }
    }
}

/// Emits the actions. `values` says where those are that no action computes.
pub(super) fn emit_run(frame: &mut Frame, mut values: Vec<Held>, mut actions: Vec<Action>) {
    if frame.assembler.is_wide() {
        actions = peephole::fuse(actions, values.len());
    }
    values.iter_mut().for_each(|held| held.next_use = NEVER);
    let mut later_uses = vec![[NEVER; 3]; actions.len()];
    for (time, action) in actions.iter().enumerate().rev() {
        for (later, &id) in later_uses[time].iter_mut().zip(action.arguments()) {
            *later = values[id].next_use;
        }
        action
            .arguments()
            .iter()
            .for_each(|&id| values[id].next_use = time);
    }
    let mut owners = vec![None; frame.assembler.level.registers()];
    for (id, held) in values.iter().enumerate() {
        if let Some(register) = held.register {
            owners[register] = Some(id);
        }
    }
    let mut allocator = Allocator {
        frame,
        values,
        owners,
        locked: 0,
        time: 0,
    };
    for (time, action) in actions.iter().enumerate() {
        (allocator.time, allocator.locked) = (time, 0);
        for (&later, &id) in later_uses[time].iter().zip(action.arguments()) {
            allocator.values[id].next_use = later;
            allocator.locked |= allocator.values[id]
                .register
                .map_or(0, |register| 1 << register);
        }
        allocator.emit(action);
    }
}

struct Allocator<'a, 'b> {
    frame: &'a mut Frame<'b>,
    values: Vec<Held>,
    owners: Vec<Option<Id>>,
    /// The registers that the current action reads, as bits.
    locked: u32,
    time: usize,
}

impl Allocator<'_, '_> {
    fn emit(&mut self, action: &Action) {
        match *action {
            Action::Store { value, to, streams } => {
                let from = self.register_of(value);
                self.frame.store(to, from, streams);
                self.release(&[value]);
            }
            Action::Apply {
                form,
                arguments,
                result,
            } if form.overwrites() => self.overwrite(form, arguments, result),
            Action::Apply {
                form,
                arguments,
                result,
            } => self.apply(form, arguments, result),
        }
    }

    fn vector(&self, index: usize) -> Register {
        self.frame.assembler.vector(index)
    }

    fn apply(&mut self, form: Form, mut arguments: [Id; 3], result: Id) {
        if form.commutes()
            && self.values[arguments[0]].register.is_none()
            && self.values[arguments[1]].register.is_some()
        {
            arguments.swap(0, 1);
        }
        let (arguments, flexible) = (&arguments[..form.arity()], form.memory_argument());
        let mut registers = [Register::None; 3];
        for index in (0..arguments.len()).filter(|&index| Some(index) != flexible) {
            registers[index] = self.register_of(arguments[index]);
        }
        let source = flexible.map_or(Source::Register(registers[0]), |index| {
            self.source_of(arguments[index])
        });
        // A spill for the result must not take the slot that this instruction is about to read.
        self.release_registers(arguments);
        let target = match form {
            Form::Test(_) => instruction::TESTED,
            _ => {
                let target = self.take_register(result);
                self.vector(target)
            }
        };
        instruction::apply(self.frame, form, target, registers, source);
        self.release(arguments);
    }

    /// The instruction overwrites one of its arguments, so the one that costs least to lose is
    /// chosen: one that is finished with, or else one that has to be loaded anyway.
    fn overwrite(&mut self, form: Form, arguments: [Id; 3], result: Id) {
        let in_register =
            |allocator: &Self, index: usize| allocator.values[arguments[index]].register;
        let finished =
            |index: usize| in_register(self, index).filter(|_| self.is_finished(arguments[index]));
        let cost = |&index: &usize| {
            (
                finished(index).is_none(),
                in_register(self, index).is_some(),
            )
        };
        let lost = (0..3).min_by_key(cost).unwrap_or(0);
        let reused = finished(lost);
        let (mut other, mut last) = if lost == 2 { (0, 1) } else { (1 - lost, 2) };
        if in_register(self, other).is_none() {
            (other, last) = (last, other);
        }
        let order = [lost, other, last];
        let other = self.register_of(arguments[other]);
        let target = reused.unwrap_or_else(|| self.copy_of(arguments[lost], result));
        let (registers, source) = (
            [self.vector(target), other],
            self.source_of(arguments[last]),
        );
        instruction::overwrite(&mut self.frame.assembler, form, order, registers, source);
        self.release(&arguments);
        self.assign(target, result);
    }

    /// A register for `result` that starts with the value of `id`.
    fn copy_of(&mut self, id: Id, result: Id) -> usize {
        let target = self.take_register(result);
        let (copy, source) = (self.vector(target), self.source_of(id));
        instruction::apply(
            self.frame,
            Op::Copy.into(),
            copy,
            [Register::None; 3],
            source,
        );
        target
    }

    fn is_finished(&self, id: Id) -> bool {
        self.values[id].next_use == NEVER && !self.values[id].pinned
    }

    fn register_of(&mut self, id: Id) -> Register {
        if let Some(register) = self.values[id].register {
            return self.vector(register);
        }
        let register = self.take_register(id);
        let address = self.values[id].memory.expect("a value is somewhere");
        self.frame.load(self.vector(register), address);
        self.vector(register)
    }

    /// A value that is soon needed again is loaded if that displaces nothing.
    fn source_of(&mut self, id: Id) -> Source {
        let held = self.values[id];
        let spare = || self.owners.iter().filter(|owner| owner.is_none()).count() > 1;
        match held.memory {
            Some(address)
                if held.register.is_none()
                    && address.mask.is_none()
                    && (held.next_use > self.time + SOON || !spare()) =>
            {
                Source::Memory(self.frame.operand(address))
            }
            _ => Source::Register(self.register_of(id)),
        }
    }

    fn take_register(&mut self, id: Id) -> usize {
        let free = self.owners.iter().position(Option::is_none);
        let register = free.unwrap_or_else(|| self.evict());
        self.assign(register, id);
        register
    }

    fn assign(&mut self, register: usize, id: Id) {
        self.owners[register] = Some(id);
        self.values[id].register = Some(register);
        self.locked |= 1 << register;
    }

    fn evict(&mut self) -> usize {
        let owned =
            (0..self.owners.len()).filter_map(|register| Some((register, self.owners[register]?)));
        let movable = owned
            .filter(|&(register, id)| self.locked & 1 << register == 0 && !self.values[id].pinned);
        // A value that is in memory too leaves without a store, and is worth losing sooner.
        let distance = |&(_, id): &(usize, Id)| {
            let held = &self.values[id];
            (held.next_use - self.time).saturating_mul(if held.memory.is_some() { 8 } else { 1 })
        };
        let (register, id) = movable
            .max_by_key(distance)
            .expect("an action locks few registers");
        let held = &mut self.values[id];
        held.register = None;
        if held.memory.is_none() {
            let slot = self.frame.take_slot();
            (held.memory, held.spilled) = (Some(slot), true);
            self.frame.store(slot, self.vector(register), false);
        }
        register
    }

    fn release_registers(&mut self, ids: &[Id]) {
        for &id in ids {
            if self.is_finished(id)
                && let Some(register) = self.values[id].register.take()
            {
                self.owners[register] = None;
            }
        }
    }

    fn release(&mut self, ids: &[Id]) {
        self.release_registers(ids);
        for &id in ids {
            if self.is_finished(id) && std::mem::take(&mut self.values[id].spilled) {
                self.frame.free_slot(
                    self.values[id]
                        .memory
                        .expect("a spilled value is in memory"),
                );
            }
        }
    }
}
