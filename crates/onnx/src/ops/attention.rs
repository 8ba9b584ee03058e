//! Softmax attention, and rotary position embeddings.

use tremula_graph::{ElementType, Expr, ReduceOp, Result, Tensor, ensure};
use tremula_layers::{PadMode, pad, softmax, widened};

use super::indexing::{check_range, diagonals};
use super::{Operator, many, one};
use crate::import::{Op, Value, size};

pub(super) const OPERATORS: &[Operator] = &[
    many("Attention", attention),
    one("RotaryEmbedding", rotary),
    one("ai.onnx.preview.FlexAttention", flexible),
];

/// Input `index` as `[batch, heads, length, width]`. At rank 3, its heads lie side by side, and
/// the attribute `count` says how many there are.
pub(super) fn heads(op: &Op, index: usize, count: &str) -> Result<Tensor> {
    if op.input(index)?.rank() == 4 {
        return op.input(index);
    }
    let ((x, [_, _, width]), count) = (op.shaped(index)?, op.node.positive(count)?);
    x.reshape_partial(2.., &[count, width / count])?
        .dim_roll(2, 1)
}

/// Undoes [`heads`] for a result shaped like the first input.
fn like_first_input(op: &mut Op, y: &Tensor) -> Result<Tensor> {
    let x = op.input(0)?;
    let y = op.cast(y, x.element_type())?;
    if x.rank() == 4 {
        Ok(y)
    } else {
        y.dim_roll(1, 2)?.flatten_dims(2..)
    }
}

/// Repeats each entry of dimension `dim` for the neighbouring heads that share it.
pub(super) fn shared_by(x: &Tensor, heads: usize, dim: usize) -> Result<Tensor> {
    let own = x.dim(dim)?;
    ensure!(
        own > 0 && heads.is_multiple_of(own),
        "{heads} heads cannot share those of {x}"
    );
    x.upsample(heads / own, dim)
}

/// `a` times `b`, whose heads are shared among those of `a`, in their working type.
fn product(op: &mut Op, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let (a, b) = (op.widen(a)?, op.widen(b)?);
    op.matmul(&a, &shared_by(&b, a.dim(1)?, 1)?)
}

fn scaled_scores(op: &mut Op, query: &Tensor, key: &Tensor) -> Result<Tensor> {
    let scores = product(op, query, &key.transpose()?)?;
    op.map(
        scores
            * op.node
                .float("scale")
                .unwrap_or((query.shape()[3] as f64).sqrt().recip()),
    )
}

/// What masks, causality and windows add to scores of type `ty`, if there is any of them.
fn bias(
    op: &mut Op,
    ty: ElementType,
    [queries, keys]: [usize; 2],
    past: usize,
) -> Result<Option<Tensor>> {
    let (open, closed) = (Expr::constant(ty, 0), Expr::constant(ty, f64::NEG_INFINITY));
    let mut terms = Vec::new();
    if let Some(mask) = op.optional(3) {
        let (last, is_bool) = (
            mask.rank().saturating_sub(1),
            mask.element_type() == ElementType::Bool,
        );
        let hidden = op.full(
            mask.element_type(),
            &[],
            if is_bool { 0.0 } else { f64::NEG_INFINITY },
        )?;
        let mask = pad(
            &mask,
            last,
            [0, keys.saturating_sub(mask.dim(last)?)],
            PadMode::Constant(&hidden),
        )?;
        terms.push(if is_bool {
            Expr::select(&open, &closed, mask)
        } else {
            mask.cast(ty)
        });
    }
    let mut ahead = diagonals(op, queries, keys)? - past as u64;
    let mut seen = Vec::new();
    if let Some(valid) = op.optional(6) {
        let valid = valid.flatten().expand(&[1, 2, 3])?;
        ahead = ahead - &valid + queries as u64;
        seen.push(op.iota(keys, 0)?.lt(valid));
    }
    let reach = |name| op.node.int(name).filter(|&reach| reach >= 0);
    seen.extend(
        op.node
            .flag("is_causal")
            .then_some(0)
            .or(reach("right_window_size"))
            .map(|reach| ahead.lte(reach)),
    );
    seen.extend(reach("left_window_size").map(|reach| ahead.gte(-reach)));
    terms.extend(
        seen.into_iter()
            .reduce(|a, b| a & b)
            .map(|seen| Expr::select(open, closed, seen)),
    );
    terms
        .into_iter()
        .reduce(|a, b| a + b)
        .map(|sum| op.map(sum))
        .transpose()
}

fn attention(op: &mut Op) -> Result<Vec<Tensor>> {
    let query = heads(op, 0, "q_num_heads")?;
    let with_past = |index: usize| {
        Tensor::concat(
            &Vec::from_iter(op.optional(index + 3).into_iter().chain([heads(
                op,
                index,
                "kv_num_heads",
            )?])),
            2,
        )
    };
    let (key, value) = (with_past(1)?, with_past(2)?);
    let past = op.optional(4).map_or(0, |past| past.shape()[2]);

    let raw = scaled_scores(op, &query, &key)?;
    let capped = match op.node.float_or("softcap", 0.0) {
        cap if cap > 0.0 => op.map((&raw / cap).tanh() * cap)?,
        _ => raw.clone(),
    };
    let bias = bias(
        op,
        raw.element_type(),
        [query.shape()[2], key.shape()[2]],
        past,
    )?;
    let biased = bias.as_ref().map_or(Ok(capped.clone()), |bias| {
        op.map(&capped + bias.broadcast_to(raw.shape())?)
    })?;
    let weights = softmax(&op.graph, &mut op.steps, &biased, 3)?;
    let y = product(op, &weights, &value)?;

    // A query that may see no key gives zeros. Only a mask or a window can bring that about.
    let may_be_blind =
        op.optional(3).or(op.optional(6)).is_some() || op.node.int_or("left_window_size", -1) >= 0;
    let highest = bias
        .filter(|_| may_be_blind)
        .map(|bias| {
            op.reduce(&bias, &[bias.rank() - 1], ReduceOp::Max)?
                .expand(&[bias.rank() - 1])
        })
        .transpose()?;
    let unless_blind = |op: &mut Op, x: Tensor| {
        highest.as_ref().map_or(Ok(x.clone()), |highest| {
            op.map(Expr::select(0, x, highest.equal(f64::NEG_INFINITY)))
        })
    };
    let y = unless_blind(op, y)?;
    let mut results = vec![like_first_input(op, &y)?, key, value];
    if op.node.has_output(3) {
        let shown = match op.node.int_or("qk_matmul_output_mode", 0) {
            0 => raw,
            1 => capped,
            2 => biased,
            _ => unless_blind(op, weights)?,
        };
        results.push(op.cast(&shown, query.element_type())?);
    }
    Ok(results)
}

/// Passes `x` through the subgraph of this name, if the node has one.
fn modified(op: &mut Op, name: &str, x: Tensor) -> Result<Tensor> {
    let Ok(body) = op.node.body(name) else {
        return Ok(x);
    };
    let precision = op
        .node
        .data_type("softmax_precision")?
        .map_or(x.element_type(), crate::DataType::element_type);
    let argument = op.cast(&x, precision)?;
    let results = op.inline(body, vec![Value::Tensor(argument)])?;
    ensure!(results.len() == 1, "{name} must have one output");
    op.cast(
        &results[0].tensor()?.broadcast_to(x.shape())?,
        x.element_type(),
    )
}

fn flexible(op: &mut Op) -> Result<Tensor> {
    let [query, key, value] =
        [0, 1, 2].map(|index| op.shaped::<4>(index).map(|(tensor, _)| tensor));
    let scores = scaled_scores(op, &query?, &key?)?;
    let scores = modified(op, "score_mod", scores)?;
    let weights = softmax(&op.graph, &mut op.steps, &scores, 3)?;
    let weights = modified(op, "prob_mod", weights)?;
    let y = product(op, &weights, &value?)?;
    like_first_input(op, &y)
}

fn rotary(op: &mut Op) -> Result<Tensor> {
    let x = heads(op, 0, "num_heads")?;
    let turned = Some(size(op.node.int_or("rotary_embedding_dim", 0))?)
        .filter(|&width| width > 0)
        .unwrap_or(x.shape()[3]);
    let (mut cos, mut sin) = (op.input(1)?, op.input(2)?);
    if let Some(positions) = op.optional(3) {
        check_range(op, &positions, cos.dim(0)?)?;
        (cos, sin) = (
            op.gather(&cos, &positions, 0)?,
            op.gather(&sin, &positions, 0)?,
        );
    }
    let (pair_dim, pair_shape) = if op.node.flag("interleaved") {
        (4, [turned / 2, 2])
    } else {
        (3, [2, turned / 2])
    };
    let pairs = x.slice(..turned, 3)?.reshape_partial(3.., &pair_shape)?;
    let (real, imaginary) = (pairs.select(0, pair_dim)?, pairs.select(1, pair_dim)?);
    let [cos, sin] = [cos, sin].map(|table| table.expand(&[1])?.broadcast_to(real.shape()));
    let [a, b, cos, sin] = [real, imaginary, cos?, sin?].each_ref().map(widened);
    let rotated =
        [&a * &cos - &b * &sin, a * sin + b * cos].map(|part| part.cast(x.element_type()));
    let rotated =
        Tensor::stack(&op.graph.map_many(&mut op.steps, &rotated)?, pair_dim)?.flatten_dims(3..)?;
    like_first_input(op, &Tensor::concat(&[rotated, x.slice(turned.., 3)?], 3)?)
}
