//! Rewrites a run of actions for AVX-512's mask registers and its logic of three arguments.
//!
//! A comparison is made again just before each choice that reads it. That costs no more than
//! keeping its mask would, and one mask register then serves all of them.

use super::{
    instruction::{Form, TRUTH},
    registers::{Action, Id},
};
use crate::lane::{Op, Width};

/// `values` is one more than the greatest [`Id`].
pub(super) fn fuse(actions: Vec<Action>, values: usize) -> Vec<Action> {
    let mut uses = vec![0; values];
    for &id in actions.iter().flat_map(Action::arguments) {
        uses[id] += 1;
    }
    let mut made_by: Vec<Option<(Op, [Id; 3])>> = vec![None; values];
    let mut fused = Vec::with_capacity(2 * actions.len());
    for action in actions {
        let Action::Apply {
            form: Form::Op(op),
            arguments: [a, b, c],
            result,
        } = action
        else {
            fused.push(action);
            continue;
        };
        let mut push = |form, arguments| {
            fused.push(Action::Apply {
                form,
                arguments,
                result,
            })
        };
        let comparison = made_by[c].and_then(|(op, of)| Some((op, of, compared_width(op)?)));
        let inner_logic = |id: Id| made_by[id].filter(|&(op, _)| uses[id] == 1 && is_logic(op));
        let [x, y, z] = TRUTH;
        match (op, comparison, inner_logic(a), inner_logic(b)) {
            (Op::Select, Some((compare, of, width)), ..) => {
                push(Form::Test(compare), of);
                push(Form::Blend(width), [a, b, a]);
            }
            (Op::Select, ..) => push(Form::Logic(x & z | y & !z), [a, b, c]),
            (Op::CallWhere(helper), ..) => {
                let (test, of, _) = comparison.unwrap_or((Op::And, [c; 3], Width::Word));
                push(Form::Test(test), of);
                push(Form::CallIfTested(helper), [a, b, a]);
            }
            (_, _, Some((inner, [p, q, _])), _) if is_logic(op) => {
                push(Form::Logic(logic(op, logic(inner, x, y), z)), [p, q, b]);
            }
            (_, _, _, Some((inner, [p, q, _]))) if is_logic(op) => {
                push(Form::Logic(logic(op, z, logic(inner, x, y))), [p, q, a]);
            }
            _ => {
                push(Form::Op(op), [a, b, c]);
                made_by[result] = Some((op, [a, b, c]));
            }
        }
    }
    without_unused(fused, values)
}

fn compared_width(op: Op) -> Option<Width> {
    match op {
        Op::Compare(width, _) | Op::IntEqual(width) | Op::IntGreater(width) => Some(width),
        _ => None,
    }
}

fn is_logic(op: Op) -> bool {
    matches!(op, Op::And | Op::AndNot | Op::Or | Op::Xor)
}

fn logic(op: Op, a: u8, b: u8) -> u8 {
    match op {
        Op::And => a & b,
        Op::AndNot => !a & b,
        Op::Or => a | b,
        _ => a ^ b,
    }
}

/// A test has the result of the action that it serves, and so stays or goes with it.
fn without_unused(mut actions: Vec<Action>, values: usize) -> Vec<Action> {
    let mut used = vec![false; values];
    actions.reverse();
    actions.retain(|action| {
        let stays = !matches!(action, Action::Apply { result, .. } if !used[*result]);
        action.arguments().iter().for_each(|&id| used[id] |= stays);
        stays
    });
    actions.reverse();
    actions
}
