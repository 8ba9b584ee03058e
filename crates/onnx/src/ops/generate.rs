//! Tensors made from attributes, shapes or chance.

use tremula_graph::{Distribution, ElementType, Error, Result, Tensor, ensure};
use tremula_layers::{widened, working_type};

use super::indexing::diagonals;
use super::{Operator, one};
use crate::DataType;
use crate::import::{Op, size};
use crate::model::Attribute;

pub(super) const OPERATORS: &[Operator] = &[
    one("Constant", constant),
    one("ConstantOfShape", |op| {
        let shape = op.sizes(0)?;
        match op.node.attribute("value") {
            Some(Attribute::Array(value)) => op.array(value)?.reshape(&[])?.broadcast_to(&shape),
            _ => op.full(ElementType::Float, &shape, 0),
        }
    }),
    one("EyeLike", |op| {
        let (x, [rows, columns]) = op.shaped(0)?;
        op.map(
            diagonals(op, rows, columns)?
                .equal(op.node.int_or("k", 0))
                .cast(asked_type(op, x.element_type())?),
        )
    }),
    one("RandomNormal", |op| random(op, normal(op))),
    one("RandomNormalLike", |op| random(op, normal(op))),
    one("RandomUniform", |op| random(op, uniform(op))),
    one("RandomUniformLike", |op| random(op, uniform(op))),
    one("Range", range),
    one("Shape", shape),
    one("Size", |op| {
        op.full(ElementType::I64, &[], op.input(0)?.num_elements() as u64)
    }),
];

fn asked_type(op: &Op, default: ElementType) -> Result<ElementType> {
    Ok(op
        .node
        .data_type("dtype")?
        .map_or(default, DataType::element_type))
}

fn constant(op: &mut Op) -> Result<Tensor> {
    let [(name, value)] = &op.node.attributes[..] else {
        return Err(Error::invalid("it must have exactly one attribute"));
    };
    let list = match value {
        Attribute::Array(array) => return op.array(array),
        Attribute::Ints(values) => op.vector(values.clone())?,
        Attribute::Floats(values) => op.vector(values.clone())?,
        _ => {
            return Err(Error::unsupported(format_args!(
                "attribute {name:?} is not supported"
            )));
        }
    };
    if name.ends_with('s') {
        Ok(list)
    } else {
        list.reshape(&[])
    }
}

fn shape(op: &mut Op) -> Result<Tensor> {
    let x = op.input(0)?;
    let rank = x.rank() as i64;
    let [start, end] = [op.node.int_or("start", 0), op.node.int_or("end", rank)]
        .map(|bound| (if bound < 0 { bound + rank } else { bound }).clamp(0, rank) as usize);
    op.vector(
        x.shape()[start..end.max(start)]
            .iter()
            .map(|&size| size as i64)
            .collect(),
    )
}

fn range(op: &mut Op) -> Result<Tensor> {
    let (start, step) = (op.input(0)?.reshape(&[])?, op.input(2)?.reshape(&[])?);
    let ty = start.element_type();
    ensure!(op.float(2)? != 0.0, "the step is 0");
    let count = match ty {
        _ if ty.is_integer() => {
            let (distance, step) = (
                i128::from(op.int(1)?) - i128::from(op.int(0)?),
                i128::from(op.int(2)?),
            );
            ((distance + step - step.signum()) / step).clamp(0, i64::MAX.into()) as i64
        }
        ElementType::Double => ((op.float(1)? - op.float(0)?) / op.float(2)?).ceil() as i64,
        // The difference rounds to float first, as in ONNX Runtime.
        _ => (f64::from((op.float(1)? - op.float(0)?) as f32) / op.float(2)?).ceil() as i64,
    };
    let numbers = op.iota(size(count.max(0))?, 0)?;
    if ty == ElementType::I64
        && (op.peek_number(&start), op.peek_number(&step)) == (Some(0.0), Some(1.0))
    {
        return Ok(numbers);
    }
    op.map((widened(&start) + numbers.cast(working_type(ty)) * widened(&step)).cast(ty))
}

fn normal(op: &Op) -> Distribution {
    Distribution::Normal {
        mean: op.node.float_or("mean", 0.0),
        std_dev: op.node.float_or("scale", 1.0),
    }
}

fn uniform(op: &Op) -> Distribution {
    Distribution::Uniform {
        min: op.node.float_or("low", 0.0),
        max: op.node.float_or("high", 1.0),
    }
}

fn random(op: &mut Op, distribution: Distribution) -> Result<Tensor> {
    let (ty, shape) = match op.optional(0) {
        Some(like) => (like.element_type(), like.shape().to_vec()),
        None => (
            ElementType::Float,
            op.node
                .ints("shape")
                .unwrap_or_default()
                .iter()
                .map(|&each| size(each))
                .collect::<Result<_>>()?,
        ),
    };
    op.random(distribution, asked_type(op, ty)?, &shape)
}
