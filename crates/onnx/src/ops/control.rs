//! Branches and loops.
//!
//! Each runs on the device if every shape in it is the same whichever way it goes. Otherwise its
//! conditions are evaluated while the graph is built, and only the path taken is lowered.

use tremula_graph::{ElementType, ErrorKind, Result, Tensor, ensure, limits};

use super::{Operator, many, values};
use crate::import::{Iteration, Op, Value, axis, size};
use crate::model::Body;

pub(super) const OPERATORS: &[Operator] = &[
    values("If", branch),
    values("Loop", repeat),
    many("Scan", scan),
];

/// A loop of a constant count up to this is unrolled, so that its turns fuse and fold.
const SHORT_LOOP: f64 = 4.0;
/// The most turns of a loop that cannot run on the device.
const MAX_UNROLLED: usize = 1 << 12;

fn tensors(values: &[Value]) -> Result<Vec<Tensor>> {
    values.iter().map(Value::tensor).collect()
}

fn wrapped(tensors: impl IntoIterator<Item = Tensor>) -> Vec<Value> {
    tensors.into_iter().map(Value::Tensor).collect()
}

/// The results of `on_device`, or nothing, with none of its steps, if it cannot be built.
fn attempt(
    op: &mut Op,
    on_device: fn(&mut Op) -> Result<Vec<Tensor>>,
) -> Result<Option<Vec<Value>>> {
    match op.nested(on_device) {
        Ok((steps, results)) => op.steps.append(&steps).map(|()| Some(wrapped(results))),
        Err(error) if matches!(error.kind(), ErrorKind::Invalid | ErrorKind::Unsupported) => {
            Ok(None)
        }
        Err(error) => Err(error),
    }
}

fn branch(op: &mut Op) -> Result<Vec<Value>> {
    // A flag that the caller passes has two values, so an engine for each beats one with both.
    let condition = op.input(0)?;
    if op.peek(&condition).is_none()
        && !op.is_model_input(&condition)
        && let Some(results) = attempt(op, branch_on_device)?
    {
        return Ok(results);
    }
    let taken = if op.int(0)? != 0 {
        "then_branch"
    } else {
        "else_branch"
    };
    op.inline(op.node.body(taken)?, Vec::new())
}

fn branch_on_device(op: &mut Op) -> Result<Vec<Tensor>> {
    let results_of = |op: &mut Op, name| tensors(&op.inline(op.node.body(name)?, Vec::new())?);
    let (then, results) = op.nested(|op| {
        results_of(op, "then_branch")?
            .iter()
            .map(|result| op.duplicate(result))
            .collect::<Result<Vec<_>>>()
    })?;
    let (otherwise, ()) = op.nested(|op| {
        let others = results_of(op, "else_branch")?;
        op.assign(&others, &results)
    })?;
    let condition = op.input(0)?;
    op.graph
        .if_else(&mut op.steps, &condition, &then, &otherwise)?;
    Ok(results)
}

/// A `Loop`'s body, what it carries into its first turn, and how many other outputs it has.
fn loop_parts<'a>(op: &Op<'a, '_>) -> Result<(&'a Body, Vec<Value>, usize)> {
    let (body, carried) = (
        op.node.body("body")?,
        (2..op.inputs.len())
            .map(|index| op.value(index))
            .collect::<Result<Vec<_>>>()?,
    );
    ensure!(
        body.outputs.len() > carried.len(),
        "its body has too few outputs"
    );
    let emitted = body.outputs.len() - carried.len() - 1;
    Ok((body, carried, emitted))
}

/// Lowers one turn, and returns whether to go on and the other outputs.
fn turn(
    op: &mut Op,
    body: &Body,
    number: Tensor,
    carried: Vec<Value>,
) -> Result<(Tensor, Vec<Value>)> {
    let arguments = [
        wrapped([number, op.full(ElementType::Bool, &[], true)?]),
        carried,
    ]
    .concat();
    let mut results = op.inline(body, arguments)?;
    Ok((results.remove(0).tensor()?.reshape(&[])?, results))
}

/// The most turns, or 0 if the loop does not start.
fn trip_count(op: &mut Op) -> Result<usize> {
    Ok(if op.optional_int(1)? == Some(0) {
        0
    } else {
        op.optional_int(0)?.unwrap_or(i64::MAX).max(0) as usize
    })
}

fn repeat(op: &mut Op) -> Result<Vec<Value>> {
    let is_short = op
        .optional(0)
        .and_then(|count| op.peek_number(&count))
        .is_some_and(|count| (1.0..=SHORT_LOOP).contains(&count));
    if !is_short && let Some(results) = attempt(op, repeat_on_device)? {
        return Ok(results);
    }
    let (body, mut carried, emitted) = loop_parts(op)?;
    let (count, mut stacks) = (trip_count(op)?, vec![Vec::new(); emitted]);
    for number in 0..count {
        limits::check(
            "turns of a loop whose shapes change",
            number + 1,
            MAX_UNROLLED,
        )?;
        let go_on;
        (go_on, carried) = turn(
            op,
            body,
            op.full(ElementType::I64, &[], number as u64)?,
            carried,
        )?;
        let emitted = tensors(&carried.split_off(carried.len() - emitted))?;
        stacks
            .iter_mut()
            .zip(emitted)
            .for_each(|(stack, tensor)| stack.push(tensor));
        if number + 1 < count && op.evaluate(&go_on)?.ints() == [0] {
            break;
        }
    }
    if count == 0 && emitted > 0 {
        // One turn that never runs shows the types and shapes of the empty stacks.
        let (_, (_, results)) = op.nested(|op| {
            turn(
                op,
                body,
                op.full(ElementType::I64, &[], 0)?,
                carried.clone(),
            )
        })?;
        stacks = tensors(&results[carried.len()..])?
            .into_iter()
            .map(|tensor| vec![tensor])
            .collect();
    }
    for stack in stacks {
        carried.push(Value::Tensor(
            Tensor::stack(&stack, 0)?.slice(..stack.len().min(count), 0)?,
        ));
    }
    Ok(carried)
}

fn repeat_on_device(op: &mut Op) -> Result<Vec<Tensor>> {
    let (body, carried, emitted) = loop_parts(op)?;
    let carried = tensors(&carried)?;
    if emitted > 0 {
        let count = trip_count(op)?;
        ensure!(
            count <= limits::MAX_ELEMENTS,
            "the number of results is not known"
        );
        let Iteration { state, emitted } =
            op.recur(Some(count), &carried, |op, number, state| {
                let (go_on, results) = turn(op, body, number.clone(), wrapped(state.to_vec()))?;
                ensure!(
                    op.peek_number(&go_on) == Some(1.0),
                    "the number of results is not known"
                );
                Ok(Iteration {
                    state: tensors(&results[..state.len()])?,
                    emitted: tensors(&results[state.len()..])?,
                })
            })?;
        return Ok([state, emitted].concat());
    }
    let count = op.optional(0).map_or_else(
        || op.full(ElementType::I64, &[], i64::MAX),
        |count| count.reshape(&[]),
    )?;
    let start = op.optional(1).map_or_else(
        || op.full(ElementType::Bool, &[], true),
        |start| start.reshape(&[]),
    )?;
    let initial = [vec![op.map(start & count.gt(0))?], carried].concat();
    let mut looped = op.recur(None, &initial, |op, number, state| {
        let (go_on, results) = turn(op, body, number.clone(), wrapped(state[1..].to_vec()))?;
        Ok(Iteration {
            state: [
                vec![op.map(go_on & (number + 1).lt(&count))?],
                tensors(&results)?,
            ]
            .concat(),
            emitted: Vec::new(),
        })
    })?;
    Ok(looped.state.split_off(1))
}

fn scan(op: &mut Op) -> Result<Vec<Tensor>> {
    if op.node.opset >= 9 {
        return scan_over(op, op.all_inputs()?, "scan_input_directions");
    }
    // Opset 8 has a batch dimension in everything.
    ensure!(op.optional(0).is_none(), "sequence_lens is not supported");
    let inputs = (1..op.inputs.len().max(2))
        .map(|index| op.input(index))
        .collect::<Result<Vec<_>>>()?;
    let batches = op.recur(Some(inputs[0].dim(0)?), &[], |op, sample, _| {
        let samples = inputs
            .iter()
            .map(|input| op.gather(input, sample, 0))
            .collect::<Result<_>>()?;
        Ok(Iteration {
            state: Vec::new(),
            emitted: scan_over(op, samples, "directions")?,
        })
    })?;
    Ok(batches.emitted)
}

fn scan_over(op: &mut Op, mut initial: Vec<Tensor>, input_directions: &str) -> Result<Vec<Tensor>> {
    let (node, body, count) = (
        op.node,
        op.node.body("body")?,
        size(op.node.int_or("num_scan_inputs", 0))?,
    );
    ensure!(
        (1..=initial.len()).contains(&count) && body.outputs.len() + count >= initial.len(),
        "it has too few inputs or outputs"
    );
    let entry = |name: &str, index: usize| {
        node.ints(name)
            .and_then(|list| list.get(index))
            .copied()
            .unwrap_or(0)
    };
    let directed = |x: Tensor, name, index| {
        if entry(name, index) == 0 {
            Ok(x)
        } else {
            x.reverse(0)
        }
    };
    let time_first = |(index, x): (usize, Tensor)| {
        directed(
            x.dim_roll(axis(entry("scan_input_axes", index), x.rank())?, 0)?,
            input_directions,
            index,
        )
    };
    let scanned = initial
        .split_off(initial.len() - count)
        .into_iter()
        .enumerate()
        .map(time_first)
        .collect::<Result<Vec<_>>>()?;
    let length = scanned[0].shape()[0];
    ensure!(
        scanned.iter().all(|x| x.shape()[0] == length),
        "the scanned inputs differ in length"
    );
    let Iteration { mut state, emitted } =
        op.recur(Some(length), &initial, |op, time, state| {
            let slices = scanned
                .iter()
                .map(|x| op.gather(x, time, 0))
                .collect::<Result<Vec<_>>>()?;
            let results = op.inline(body, wrapped([state, &slices].concat()))?;
            Ok(Iteration {
                state: tensors(&results[..state.len()])?,
                emitted: tensors(&results[state.len()..])?,
            })
        })?;
    for (index, stack) in emitted.into_iter().enumerate() {
        let dim = axis(entry("scan_output_axes", index), stack.rank())?;
        state.push(directed(stack, "scan_output_directions", index)?.dim_roll(0, dim)?);
    }
    Ok(state)
}
