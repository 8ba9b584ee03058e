//! Sequences and optionals, which exist only while the graph is built.

use tremula_graph::{ElementType, Error, Result, Tensor, ensure, limits};

use super::views::cut;
use super::{Operator, one, values};
use crate::import::{Op, Value, axis, size};

pub(super) const OPERATORS: &[Operator] = &[
    one("ConcatFromSequence", concat),
    values("Optional", |op| {
        Ok(vec![op.value(0).unwrap_or(Value::Nothing)])
    }),
    values("OptionalGetElement", |op| {
        Ok(vec![
            held(op).ok_or_else(|| Error::invalid("the optional is empty"))?,
        ])
    }),
    one("OptionalHasElement", |op| {
        op.full(ElementType::Bool, &[], held(op).is_some())
    }),
    one("SequenceAt", |op| {
        let mut items = items(op)?;
        Ok(items.swap_remove(position(op.int(1)?, &items)?))
    }),
    values("SequenceConstruct", |op| sequence(op.all_inputs()?)),
    values("SequenceEmpty", |_| sequence(Vec::new())),
    values("SequenceErase", |op| {
        let mut items = items(op)?;
        items.remove(position(op.optional_int(1)?.unwrap_or(-1), &items)?);
        sequence(items)
    }),
    values("SequenceInsert", insert),
    one("SequenceLength", |op| {
        op.full(ElementType::I64, &[], items(op)?.len() as u64)
    }),
    values("SplitToSequence", split),
];

const MAX_ITEMS: usize = 1 << 16;

fn held(op: &Op) -> Option<Value> {
    op.value(0)
        .ok()
        .filter(|value| !matches!(value, Value::Nothing))
}

fn items(op: &Op) -> Result<Vec<Tensor>> {
    let Value::Sequence(items) = op.value(0)? else {
        return Err(Error::invalid("input 0 is not a sequence"));
    };
    Ok(items)
}

fn sequence(items: Vec<Tensor>) -> Result<Vec<Value>> {
    Ok(vec![Value::Sequence(items)])
}

fn position(index: i64, items: &[Tensor]) -> Result<usize> {
    axis(index, items.len()).map_err(|_| {
        Error::invalid(format_args!(
            "position {index} is outside a sequence of {}",
            items.len()
        ))
    })
}

fn insert(op: &mut Op) -> Result<Vec<Value>> {
    let mut items = items(op)?;
    let place = op
        .optional_int(2)?
        .filter(|&index| index != items.len() as i64)
        .map_or(Ok(items.len()), |index| position(index, &items))?;
    items.insert(place, op.input(1)?);
    sequence(items)
}

fn concat(op: &mut Op) -> Result<Tensor> {
    let (items, new_axis) = (items(op)?, op.node.flag("new_axis"));
    ensure!(!items.is_empty(), "the sequence is empty");
    let dim = axis(
        op.node.int_or("axis", 0),
        items[0].rank() + usize::from(new_axis),
    )?;
    if new_axis {
        Tensor::stack(&items, dim)
    } else {
        Tensor::concat(&items, dim)
    }
}

fn split(op: &mut Op) -> Result<Vec<Value>> {
    let x = op.input(0)?;
    let dim = op.axis(&x, 0)?;
    let sizes = if op.optional(1).is_some_and(|sizes| sizes.rank() > 0) {
        op.sizes(1)?
    } else {
        let (length, each) = (x.shape()[dim], size(op.optional_int(1)?.unwrap_or(1))?);
        ensure!(each > 0, "the size of the parts is 0");
        limits::check("tensors in a sequence", length / each, MAX_ITEMS)?;
        (0..length)
            .step_by(each)
            .map(|start| each.min(length - start))
            .collect()
    };
    let keeps_dim = op.optional(1).is_some() || op.node.int_or("keepdims", 1) != 0;
    sequence(
        cut(&x, &sizes, dim)?
            .into_iter()
            .map(|part| {
                if keeps_dim {
                    Ok(part)
                } else {
                    part.squeeze(&[dim])
                }
            })
            .collect::<Result<_>>()?,
    )
}
