//! Matrix products.

use tremula_graph::{Expr, Result, Tensor};

use super::indexing::check_range;
use super::{Operator, one};
use crate::import::Op;

pub(super) const OPERATORS: &[Operator] = &[
    one("Einsum", |op| {
        let (equation, inputs, options) = (
            op.node.text_or("equation", ""),
            op.all_inputs()?,
            &op.options().matmul,
        );
        tremula_layers::einsum(&op.graph, &mut op.steps, equation, &inputs, options)
    }),
    one("Gemm", gemm),
    one("GroupedMatMul", grouped),
    one("MatMul", |op| op.matmul(&op.input(0)?, &op.input(1)?)),
];

fn transposed_if(op: &Op, flag: &str, matrix: Tensor) -> Result<Tensor> {
    if op.node.flag(flag) && matrix.rank() > 1 {
        matrix.transpose()
    } else {
        Ok(matrix)
    }
}

fn gemm(op: &mut Op) -> Result<Tensor> {
    let product = op.matmul(
        &transposed_if(op, "transA", op.input(0)?)?,
        &transposed_if(op, "transB", op.shaped::<2>(1)?.0)?,
    )?;
    let (alpha, beta) = (
        op.node.float_or("alpha", 1.0),
        op.node.float_or("beta", 1.0),
    );
    let scaled = |tensor: &Tensor, scale: f64| {
        if scale == 1.0 {
            Expr::from(tensor)
        } else {
            tensor * scale
        }
    };
    match op.optional(2).filter(|_| beta != 0.0) {
        Some(addend) => {
            op.map(scaled(&product, alpha) + scaled(&addend.broadcast_to(product.shape())?, beta))
        }
        None if alpha == 1.0 => Ok(product),
        None => op.map(scaled(&product, alpha)),
    }
}

/// Shapes are fixed, so rows cannot be sorted into groups: each row is multiplied by every group's
/// matrix, which reads the weights once, and the chosen results are kept.
fn grouped(op: &mut Op) -> Result<Tensor> {
    let ((x, [rows, _]), (choices, [_, chosen])) = (op.shaped(0)?, op.shaped(2)?);
    let mut all = op.matmul(&x, &transposed_if(op, "transB", op.shaped::<3>(1)?.0)?)?;
    if let Some(bias) = op.optional(3) {
        all = op.map(&all + bias.expand(&[1])?.broadcast_to(all.shape())?)?;
    }
    check_range(op, &choices, all.shape()[0])?;
    op.graph.gather_nd(
        &mut op.steps,
        &all.dim_roll(0, 1)?,
        &choices.reshape(&[rows, chosen, 1])?,
        1,
    )
}
