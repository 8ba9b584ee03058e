//! Classification losses.

use tremula_graph::{ElementType, Expr, ReduceOp, Result, Tensor, ensure};
use tremula_layers::{log_softmax, widened, working_type};

use super::indexing::check_range;
use super::{Operator, many, one};
use crate::import::Op;

pub(super) const OPERATORS: &[Operator] = &[
    one("NegativeLogLikelihoodLoss", |op| {
        let logs = op.input(0)?;
        negative_log_likelihood(op, &logs, logs.element_type())
    }),
    many("SoftmaxCrossEntropyLoss", |op| {
        let ty = op.input(0)?.element_type();
        let scores = op.widen(&op.input(0)?)?;
        let logs = log_softmax(&op.graph, &mut op.steps, &scores, 1)?;
        Ok(vec![
            negative_log_likelihood(op, &logs, ty)?,
            op.cast(&logs, ty)?,
        ])
    }),
];

fn negative_log_likelihood(op: &mut Op, logs: &Tensor, ty: ElementType) -> Result<Tensor> {
    let (labels, classes) = (op.input(1)?, logs.dim(1)?);
    ensure!(
        labels.shape() == [&logs.shape()[..1], &logs.shape()[2..]].concat(),
        "{labels} is not one label for each sample of {logs}"
    );
    let is_ignored = op
        .node
        .int("ignore_index")
        .map_or(Expr::constant(ElementType::Bool, false), |label| {
            labels.cast(ElementType::I64).equal(label)
        });
    let counted = op.map(Expr::select(0, &labels, &is_ignored))?;
    check_range(op, &counted, classes)?;
    let picked = op
        .graph
        .gather_elements(&mut op.steps, logs, &counted.expand(&[1])?, 1)?
        .squeeze(&[1])?;
    let weights = match op.optional(2) {
        Some(weights) => op.gather(&weights.reshape(&[classes])?, &counted, 0)?,
        None => op.full(working_type(ty), labels.shape(), 1)?,
    };
    let losses = Expr::select(0, -widened(&picked) * widened(&weights), &is_ignored);
    let loss = match op.node.choice(
        "reduction",
        &[("mean", Some(true)), ("sum", Some(false)), ("none", None)],
    )? {
        None => losses,
        Some(false) => op.reduce_all(losses, ReduceOp::Add)?.into(),
        Some(true) => {
            op.reduce_all(losses, ReduceOp::Add)?
                / op.reduce_all(
                    Expr::select(0, widened(&weights), is_ignored),
                    ReduceOp::Add,
                )?
        }
    };
    op.map(loss.cast(ty))
}
