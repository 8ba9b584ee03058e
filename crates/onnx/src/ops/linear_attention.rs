//! Linear attention: a matrix of state that each token decays, updates and reads.

use tremula_graph::{Result, Tensor};

use super::attention::shared_by;
use super::{Operator, many};
use crate::import::{Iteration, Op, size};

pub(super) const OPERATORS: &[Operator] = &[many("LinearAttention", linear_attention)];

/// Input `index` as `[time, batch, heads, 1, width]`, in its working type.
fn by_token(op: &mut Op, index: usize, heads: usize) -> Result<Tensor> {
    let (x, [_, _, width]) = op.shaped(index)?;
    let heads = heads.min(width).max(1);
    op.widen(
        &x.reshape_partial(2.., &[heads, 1, width / heads])?
            .dim_roll(1, 0)?,
    )
}

fn linear_attention(op: &mut Op) -> Result<Vec<Tensor>> {
    let (query_heads, key_heads) = (
        op.node.positive("q_num_heads")?,
        op.node.positive("kv_num_heads")?,
    );
    let state_heads = Some(size(op.node.int_or("v_num_heads", 0))?)
        .filter(|&heads| heads > 0)
        .unwrap_or(key_heads);
    let output_heads = query_heads.max(state_heads);
    let query = shared_by(&by_token(op, 0, query_heads)?, output_heads, 2)?;
    let key = shared_by(&by_token(op, 1, key_heads)?, state_heads, 2)?;
    let value = by_token(op, 2, state_heads)?;
    let rules = [
        ("gated_delta", (true, true)),
        ("gated", (true, false)),
        ("delta", (false, true)),
        ("linear", (false, false)),
    ];
    let (decays, corrects) = op.node.choice("update_rule", &rules)?;
    let decay = decays
        .then(|| by_token(op, 4, state_heads)?.transpose())
        .transpose()?;
    let rate = corrects.then(|| by_token(op, 5, state_heads)).transpose()?;

    let (ty, key_width) = (op.input(0)?.element_type(), key.shape()[4]);
    let shape = [value.shape()[1], state_heads, key_width, value.shape()[4]];
    let past = op.optional(3).map_or_else(|| op.full(ty, &shape, 0), Ok)?;
    let scale = Some(op.node.float_or("scale", 0.0))
        .filter(|&scale| scale != 0.0)
        .unwrap_or((key_width as f64).sqrt().recip());
    let initial = op.widen(&past.reshape(&shape)?)?;
    let Iteration { state, emitted } =
        op.recur(Some(value.shape()[0]), &[initial], |op, time, state| {
            let (query, key, mut update) = (
                op.gather(&query, time, 0)?,
                op.gather(&key, time, 0)?,
                op.gather(&value, time, 0)?,
            );
            let mut memory = state[0].clone();
            if let Some(decay) = &decay {
                let decay = op.gather(decay, time, 0)?;
                memory = op.map(memory * decay.exp())?;
            }
            if let Some(rate) = &rate {
                let (rate, recalled) = (op.gather(rate, time, 0)?, op.matmul(&key, &memory)?);
                update = op.map(rate * (update - recalled))?;
            }
            memory = op.map(memory + key.transpose()? * update)?;
            let mut emitted = vec![op.matmul(&query, &shared_by(&memory, output_heads, 1)?)?];
            emitted.extend(op.node.has_output(2).then(|| memory.clone()));
            Ok(Iteration {
                state: vec![memory],
                emitted,
            })
        })?;
    let mut results = vec![
        op.map((emitted[0].dim_roll(0, 1)?.flatten_dims(2..)? * scale).cast(ty))?,
        op.cast(&state[0], past.element_type())?,
    ];
    if let Some(states) = emitted.get(1) {
        results.push(op.cast(&states.dim_roll(0, 1)?, past.element_type())?);
    }
    Ok(results)
}
