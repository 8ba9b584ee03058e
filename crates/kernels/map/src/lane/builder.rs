//! Builds lane programs, simplifying as it goes. No rewrite changes a bit of any number.

use std::cell::RefCell;

use rustc_hash::FxHashMap;

use super::{Group, LANES, Op, Place, Port, Program, Step, StepId, Value, Width};
use crate::interpreter;

/// Shared by reference, so that [`Value`]s can be combined with operators.
pub(crate) struct Builder {
    state: RefCell<State>,
    pub(super) scaling: bool,
}

#[derive(Default)]
struct State {
    steps: Vec<Step>,
    constants: Vec<Group>,
    known_steps: FxHashMap<Step, StepId>,
    known_constants: FxHashMap<Group, StepId>,
}

impl Builder {
    /// A builder with room for about this many steps. With `scaling`, programs may use
    /// [`Op::Scale`] and its kin, which give the same results in fewer steps.
    pub fn new(steps: usize, scaling: bool) -> Self {
        let mut state = State::default();
        state.steps.reserve(steps);
        state.known_steps.reserve(steps);
        state.known_constants.reserve(16);
        Self {
            state: RefCell::new(state),
            scaling,
        }
    }

    pub fn bits(&self, width: Width, bits: u64) -> Value<'_> {
        let id = self.state.borrow_mut().constant(Group::splat(width, bits));
        Value::new(self, id, width)
    }

    pub fn load(&self, width: Width, place: Place) -> Value<'_> {
        Value::new(
            self,
            self.state.borrow_mut().intern(Step::Load(place)),
            width,
        )
    }

    pub(super) fn apply(&self, op: Op, arguments: [StepId; 3]) -> StepId {
        self.state.borrow_mut().apply(op, arguments)
    }

    pub(super) fn constant_value(&self, id: StepId) -> Option<Group> {
        self.state.borrow().constant_value(id)
    }

    /// The program that makes these stores, without the steps that they do not need, and its
    /// table of constants.
    pub fn finish(&self, ports: Vec<Port>, stores: &[(Place, Value<'_>)]) -> (Program, Vec<Group>) {
        let mut state = self.state.take();
        let mut pinned = |id: StepId| match state.steps[id as usize] {
            Step::Load(_) if stores.len() > 1 => state.intern(Step::Apply(Op::Copy, [id; 3])),
            _ => id,
        };
        let mut stores: Vec<_> = stores
            .iter()
            .map(|&(to, value)| (to, pinned(value.id)))
            .collect();

        let (mut steps, mut constants) = (Vec::new(), Vec::new());
        let mut moved = vec![0; state.steps.len()];
        for id in state.order(stores.iter().map(|&(_, id)| id)) {
            let step = state.steps[id];
            moved[id] = steps.len() as StepId;
            steps.push(match step {
                Step::Constant(index) => {
                    constants.push(state.constants[index as usize]);
                    Step::Constant(constants.len() as u32 - 1)
                }
                Step::Load(_) => step,
                Step::Apply(op, arguments) => {
                    Step::Apply(op, arguments.map(|id| moved[id as usize]))
                }
            });
        }
        stores
            .iter_mut()
            .for_each(|(_, id)| *id = moved[*id as usize]);
        (
            Program {
                ports,
                steps,
                stores,
            },
            constants,
        )
    }
}

impl State {
    /// The steps that `results` need, each as late as it can be and the longest chain first, which
    /// keeps few values live.
    fn order(&self, results: impl DoubleEndedIterator<Item = StepId>) -> Vec<usize> {
        let mut depths: Vec<u32> = Vec::with_capacity(self.steps.len());
        for step in &self.steps {
            let above = step.arguments().iter().map(|&id| depths[id as usize] + 1);
            depths.push(above.max().unwrap_or(0));
        }
        let (mut order, mut placed) = (Vec::new(), vec![false; self.steps.len()]);
        let mut pending: Vec<_> = results.rev().map(|id| id as usize).collect();
        while let Some(&id) = pending.last() {
            let arguments = self.steps[id].arguments().iter().map(|&id| id as usize);
            match arguments
                .filter(|&id| !placed[id])
                .max_by_key(|&id| depths[id])
            {
                Some(deepest) => pending.push(deepest),
                None => {
                    pending.pop();
                    if !std::mem::replace(&mut placed[id], true) {
                        order.push(id);
                    }
                }
            }
        }
        order
    }

    fn intern(&mut self, step: Step) -> StepId {
        *self.known_steps.entry(step).or_insert_with(|| {
            self.steps.push(step);
            self.steps.len() as StepId - 1
        })
    }

    fn constant(&mut self, group: Group) -> StepId {
        *self.known_constants.entry(group).or_insert_with(|| {
            self.steps.push(Step::Constant(self.constants.len() as u32));
            self.constants.push(group);
            self.steps.len() as StepId - 1
        })
    }

    fn constant_value(&self, id: StepId) -> Option<Group> {
        match self.steps[id as usize] {
            Step::Constant(index) => Some(self.constants[index as usize]),
            _ => None,
        }
    }

    fn apply(&mut self, op: Op, [mut a, mut b, c]: [StepId; 3]) -> StepId {
        if let [Some(a), Some(b), Some(c)] = [a, b, c].map(|id| self.constant_value(id)) {
            return self.constant(interpreter::evaluate(op, [a, b, c]));
        }
        let rank = |id| (self.constant_value(id).is_some(), id);
        if op.commutes() && rank(a) > rank(b) {
            (a, b) = (b, a);
        }
        let arguments = [a, b, if op.arity() == 3 { c } else { a }];
        self.simplify(op, arguments)
            .unwrap_or_else(|| self.intern(Step::Apply(op, arguments)))
    }

    fn simplify(&mut self, op: Op, [a, b, c]: [StepId; 3]) -> Option<StepId> {
        use Op::*;
        let is = |id, width, bits| self.constant_value(id) == Some(Group::splat(width, bits));
        let zero = |id| is(id, Width::Word, 0);
        let ones = |id| is(id, Width::Word, u64::MAX);
        let float = |id, width, value| is(id, width, float_bits(width, value));
        match (op, self.steps[a as usize]) {
            (Add(width), _) if float(b, width, -0.0) => Some(a),
            (Mul(width) | Div(width), _) if float(b, width, 1.0) => Some(a),
            (Div(width), _) => {
                let reciprocal = exact_reciprocal(width, self.constant_value(b)?)?;
                let reciprocal = self.constant(reciprocal);
                Some(self.apply(Mul(width), [a, reciprocal, a]))
            }
            (
                Sub(_) | IntAdd(_) | IntSub(_) | Or | Xor | ShiftLeft(_) | ShiftRight(_)
                | ShiftRightSigned,
                _,
            ) if zero(b) => Some(a),
            (IntMul, _) if is(b, Width::Word, 1) => Some(a),
            (And | IntMul | LongMul, _) if zero(b) => Some(b),
            (And, _) if ones(b) => Some(a),
            (Or, _) if ones(b) => Some(b),
            (AndNot, _) if zero(a) || zero(b) => Some(b),
            (And | Or, _) if a == b => Some(a),
            (Select, _) if ones(c) || a == b => Some(a),
            (Select, _) if zero(c) => Some(b),
            (Select, _) if zero(b) => Some(self.apply(And, [a, c, a])),
            (Select, _) if zero(a) => Some(self.apply(AndNot, [c, b, c])),
            (ShiftRight(Width::Word), Step::Apply(And, [unmasked, mask, _]))
                if is(b, Width::Word, 16) && is(mask, Width::Word, !0xffff) =>
            {
                Some(self.apply(op, [unmasked, b, unmasked]))
            }
            (FloatToHalf, Step::Apply(HalfToFloat, [half, ..])) => Some(half),
            _ => None,
        }
    }
}

pub(super) fn float_bits(width: Width, value: f64) -> u64 {
    match width {
        Width::Word => (value as f32).to_bits().into(),
        Width::Long => value.to_bits(),
    }
}

/// The reciprocal of a divisor that is the same normal power of two in every lane.
fn exact_reciprocal(width: Width, divisor: Group) -> Option<Group> {
    let value = match width {
        Width::Word => f32::from_bits(divisor.0[0]).into(),
        Width::Long => bytemuck::cast::<_, [f64; LANES / 2]>(divisor)[0],
    };
    let power_of_two = value.to_bits() << 12 == 0 && (1e-37..1e37).contains(&value.abs());
    (power_of_two && divisor == Group::splat(width, float_bits(width, value)))
        .then(|| Group::splat(width, float_bits(width, 1.0 / value)))
}
