//! Activation functions.

use tremula_graph::{Error, Expr, Result, Tensor, UnaryOp, ensure};
use tremula_layers::{Activation, log_softmax, softmax, widened};

use super::arithmetic::{pointwise, unary};
use super::{Operator, many, one};
use crate::import::Op;

pub(super) const OPERATORS: &[Operator] = &[
    one("Celu", |op| apply(op, Activation::Celu(alpha(op, 1.0)))),
    many("Dropout", dropout),
    one("Elu", |op| apply(op, Activation::Elu(alpha(op, 1.0)))),
    one("GeGLU", |op| gated(op, gelu(op)?)),
    one("Gelu", |op| apply(op, gelu(op)?)),
    one("HardSigmoid", |op| {
        apply(
            op,
            Activation::HardSigmoid {
                slope: alpha(op, 0.2),
                offset: op.node.float_or("beta", 0.5),
            },
        )
    }),
    one("HardSwish", |op| apply(op, Activation::HardSwish)),
    one("Hardmax", |op| along_axis(op, hardmax)),
    one("LeakyRelu", |op| {
        apply(op, Activation::LeakyRelu(alpha(op, 0.01)))
    }),
    one("LogSoftmax", |op| {
        along_axis(op, |op, x, dim| {
            log_softmax(&op.graph, &mut op.steps, x, dim)
        })
    }),
    one("Mish", |op| apply(op, Activation::Mish)),
    one("PRelu", prelu),
    one("Relu", |op| unary(op, UnaryOp::Relu)),
    one("Selu", |op| {
        apply(
            op,
            Activation::Selu {
                alpha: alpha(op, 1.673_263_2),
                gamma: op.node.float_or("gamma", 1.050_701),
            },
        )
    }),
    one("Shrink", shrink),
    one("Sigmoid", |op| unary(op, UnaryOp::Sigmoid)),
    one("Softmax", |op| {
        along_axis(op, |op, x, dim| softmax(&op.graph, &mut op.steps, x, dim))
    }),
    one("Softplus", |op| apply(op, Activation::Softplus)),
    one("Softsign", |op| apply(op, Activation::Softsign)),
    one("SwiGLU", |op| gated(op, Activation::Swish(alpha(op, 1.0)))),
    one("Swish", |op| apply(op, Activation::Swish(alpha(op, 1.0)))),
    one("Tanh", |op| unary(op, UnaryOp::Tanh)),
    one("ThresholdedRelu", |op| {
        let threshold = alpha(op, 1.0);
        pointwise(op, |x| Expr::select(x, 0, x.gt(threshold)))
    }),
];

fn alpha(op: &Op, default: f32) -> f64 {
    op.node.float_or("alpha", default)
}

fn gelu(op: &Op) -> Result<Activation> {
    op.node.choice(
        "approximate",
        &[("none", Activation::Gelu), ("tanh", Activation::GeluTanh)],
    )
}

fn apply(op: &mut Op, activation: Activation) -> Result<Tensor> {
    pointwise(op, |x| activation.of(x))
}

fn gated(op: &mut Op, activation: Activation) -> Result<Tensor> {
    let (gate, value) = (op.input(0)?, op.input(1)?);
    ensure!(
        gate.shape() == value.shape(),
        "{gate} and {value} differ in shape"
    );
    pointwise(op, |gate| activation.of(gate) * widened(&value))
}

fn prelu(op: &mut Op) -> Result<Tensor> {
    let x = op.input(0)?;
    op.map(Expr::select(&x * op.input(1)?, &x, x.lt(0)))
}

fn shrink(op: &mut Op) -> Result<Tensor> {
    let (bias, limit) = (
        op.node.float_or("bias", 0.0),
        op.node.float_or("lambd", 0.5),
    );
    let ty = op.input(0)?.element_type();
    pointwise(op, |x| {
        let x = if ty.is_integer() {
            x.cast(tremula_graph::ElementType::Double)
        } else {
            x.clone()
        };
        Expr::select(
            &x + bias,
            Expr::select(&x - bias, 0, x.gt(limit)),
            x.lt(-limit),
        )
    })
}

/// Before opset 13, everything from the axis on counts as one dimension.
fn along_axis(
    op: &mut Op,
    function: fn(&mut Op, &Tensor, usize) -> Result<Tensor>,
) -> Result<Tensor> {
    let x = op.input(0)?;
    if op.node.opset >= 13 {
        return function(op, &x, op.axis(&x, -1)?);
    }
    let dim = op.axis(&x, 1)?;
    function(op, &x.flatten_dims(dim..)?, dim)?.reshape(x.shape())
}

fn hardmax(op: &mut Op, x: &Tensor, dim: usize) -> Result<Tensor> {
    if x.is_empty() {
        return Ok(x.clone());
    }
    let first = op.graph.arg_max(&mut op.steps, x, dim)?.expand(&[dim])?;
    op.map(
        first
            .equal(op.iota(x.shape()[dim], x.rank() - dim - 1)?)
            .cast(x.element_type()),
    )
}

fn dropout(op: &mut Op) -> Result<Vec<Tensor>> {
    let x = op.input(0)?;
    let is_training = op.optional_int(2)?.is_some_and(|mode| mode != 0);
    if is_training && (op.optional(1).is_none() || op.float(1)? != 0.0) {
        return Err(Error::unsupported(
            "dropout in training mode is not supported",
        ));
    }
    let mask_type = if op.node.opset < 10 {
        x.element_type()
    } else {
        tremula_graph::ElementType::Bool
    };
    let mask = op.full(mask_type, x.shape(), 1)?;
    Ok(vec![x, mask])
}
