//! Padding, as a view.

use tremula_graph::{Result, Tensor, ensure};

/// What lies beyond a tensor's ends.
#[derive(Clone, Copy, Debug)]
pub enum PadMode<'a> {
    /// The one element of this tensor.
    Constant(&'a Tensor),
    /// The nearest element.
    Edge,
    /// The mirror image, in which the end is not repeated.
    Reflect,
    /// The other end.
    Wrap,
}

/// A view of `input` with `[before, after]` more entries along `dim`. It copies nothing.
pub fn pad(
    input: &Tensor,
    dim: usize,
    [before, after]: [usize; 2],
    mode: PadMode,
) -> Result<Tensor> {
    let size = input.dim(dim)?;
    if before == 0 && after == 0 {
        return Ok(input.clone());
    }
    ensure!(
        size > 0 || matches!(mode, PadMode::Constant(_)),
        "pad: dimension {dim} of {input} has nothing to repeat"
    );
    let stretched = |source: Tensor, count| {
        let mut shape = input.shape().to_vec();
        shape[dim] = count;
        source.broadcast_to(&shape)
    };
    // The whole result is a stretch of one period, repeated.
    let periodic = |period: &Tensor| -> Result<[Tensor; 2]> {
        let length = period.shape()[dim];
        let stretch = |start: usize, count: usize| {
            let end = start.saturating_add(count);
            period
                .broadcast(end.div_ceil(length), dim)?
                .slice(start..end, dim)
        };
        Ok([
            stretch((length - before % length) % length, before)?,
            stretch(size % length, after)?,
        ])
    };
    let [head, tail] = match mode {
        PadMode::Constant(value) => [
            stretched(value.reshape(&[])?, before)?,
            stretched(value.reshape(&[])?, after)?,
        ],
        PadMode::Edge => [
            stretched(input.slice(..1, dim)?, before)?,
            stretched(input.slice(size - 1.., dim)?, after)?,
        ],
        PadMode::Reflect if size > 2 => periodic(&Tensor::concat(
            &[input, &input.slice(1..size - 1, dim)?.reverse(dim)?],
            dim,
        )?)?,
        PadMode::Reflect | PadMode::Wrap => periodic(input)?,
    };
    Tensor::concat(&[&head, input, &tail], dim)
}
