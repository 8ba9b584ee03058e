//! Pooling.
//!
//! Padding is never made. The output is cut into boxes whose windows all have the same taps inside
//! the input, and each box is one map over shifted views, in the input's own rank.

use std::ops::Range;

use tremula_graph::{
    ElementType, Expr, Graph, ReduceOp, Reduction, Result, Sequence, Tensor, ensure,
};

use crate::{lowest, working_type};

/// The most taps that one map reads. A larger window is pooled a dimension at a time.
const MAX_MAPPED_TAPS: usize = 9;
/// The greatest kernel, stride, dilation or padding, which keeps their arithmetic from overflowing.
const MAX_EXTENT: usize = 1 << 20;

/// How the elements of a window combine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pooling {
    /// The greatest, passing NaN on. Padding never wins.
    Max,
    /// The sum.
    Sum,
    /// The mean of those inside the input.
    Average,
    /// The mean, with padding counted as zeros.
    AverageWithPadding,
}

/// The windows along one dimension.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PoolDim {
    /// The taps of a window.
    pub kernel: usize,
    /// The distance between windows.
    pub stride: usize,
    /// The distance between taps.
    pub dilation: usize,
    /// Positions before and after the input.
    pub padding: [usize; 2],
    /// Whether to keep a last window that runs past the padding, if it starts before the input ends.
    pub ceil: bool,
}

impl PoolDim {
    /// Windows of `kernel` elements side by side, with no padding.
    pub const fn new(kernel: usize) -> Self {
        Self {
            kernel,
            stride: kernel,
            dilation: 1,
            padding: [0; 2],
            ceil: false,
        }
    }

    /// The positions from a window's first tap to its last.
    pub fn span(&self) -> usize {
        (self.kernel - 1) * self.dilation + 1
    }

    /// The number of windows over `size` elements.
    pub fn output_size(&self, size: usize) -> Result<usize> {
        let sane = [self.kernel, self.stride, self.dilation]
            .iter()
            .all(|n| (1..=MAX_EXTENT).contains(n));
        ensure!(
            sane && self.padding.iter().all(|&n| n <= MAX_EXTENT),
            "pool: {self:?} has a value of 0 or over {MAX_EXTENT}"
        );
        let reach =
            size + self.padding[0] + self.padding[1] + if self.ceil { self.stride - 1 } else { 0 };
        ensure!(
            reach >= self.span(),
            "pool: a window of {} does not fit {size} elements and their padding",
            self.span()
        );
        let last = (reach - self.span()) / self.stride;
        Ok(last + usize::from(!self.ceil || last * self.stride < size + self.padding[0]))
    }

    /// The taps of window `output` that fall in `positions`, counted from the start of the padding.
    fn taps_in(&self, output: usize, positions: Range<usize>) -> Range<usize> {
        let first_from = |position: usize| {
            position
                .saturating_sub(output * self.stride)
                .div_ceil(self.dilation)
                .min(self.kernel)
        };
        first_from(positions.start)..first_from(positions.end)
    }

    fn runs(&self, size: usize, pooling: Pooling) -> Result<Vec<Run>> {
        let ([before, after], outputs) = (self.padding, self.output_size(size)?);
        let (mut runs, mut output) = (Vec::new(), 0);
        while output < outputs {
            let taps = self.taps_in(output, before..before + size);
            let divisor = match pooling {
                Pooling::AverageWithPadding => self.taps_in(output, 0..before + size + after).len(),
                _ => taps.len(),
            };
            let end = if taps.len() == self.kernel {
                (before + size - self.span()) / self.stride + 1
            } else {
                output + 1
            };
            let first = (output * self.stride + taps.start * self.dilation).saturating_sub(before);
            runs.push(Run {
                outputs: output..end,
                first,
                taps: taps.len(),
                divisor,
            });
            output = end;
        }
        Ok(runs)
    }
}

/// Neighbouring windows that have the same taps inside the input.
struct Run {
    outputs: Range<usize>,
    /// The input element under the first window's first such tap.
    first: usize,
    taps: usize,
    divisor: usize,
}

/// Pools the last `dims.len()` dimensions of `input`.
pub fn pool(
    graph: &Graph,
    sequence: &mut Sequence,
    input: &Tensor,
    pooling: Pooling,
    dims: &[PoolDim],
) -> Result<Tensor> {
    ensure!(
        dims.len() <= input.rank(),
        "pool: {input} has fewer than {} dimensions",
        dims.len()
    );
    let (graph, ty) = (&graph.named("pool"), input.element_type());
    let dims: Vec<_> = (input.rank() - dims.len()..)
        .zip(dims.iter().copied())
        .collect();
    let taps = dims
        .iter()
        .fold(1, |taps: usize, (_, dim)| taps.saturating_mul(dim.kernel));
    let passes = dims.chunks(if taps <= MAX_MAPPED_TAPS {
        dims.len().max(1)
    } else {
        1
    });
    let working = if pooling == Pooling::Max {
        ty
    } else {
        working_type(ty)
    };
    let (count, mut pooled) = (passes.len(), input.clone());
    for (index, dims) in passes.enumerate() {
        let (mut shape, mut runs) = (pooled.shape().to_vec(), Vec::new());
        for (axis, dim) in dims {
            runs.push(dim.runs(shape[*axis], pooling)?);
            shape[*axis] = dim.output_size(shape[*axis])?;
        }
        let output = graph.variable(
            if index + 1 == count { ty } else { working },
            &shape,
            "pooled",
        )?;
        Pass {
            graph,
            pooling,
            working,
            dims,
            runs,
        }
        .boxes(sequence, 0, &[pooled], &output, 1)?;
        pooled = output;
    }
    Ok(pooled)
}

struct Pass<'a> {
    graph: &'a Graph,
    pooling: Pooling,
    working: ElementType,
    dims: &'a [(usize, PoolDim)],
    runs: Vec<Vec<Run>>,
}

impl Pass<'_> {
    /// Cuts `output` along dimension `depth` and the later ones. `taps` are shifted along the earlier ones.
    fn boxes(
        &self,
        sequence: &mut Sequence,
        depth: usize,
        taps: &[Tensor],
        output: &Tensor,
        divisor: usize,
    ) -> Result<()> {
        let Some(&(axis, dim)) = self.dims.get(depth) else {
            return self.combine(sequence, taps, output, divisor);
        };
        for run in &self.runs[depth] {
            let mut shifted = Vec::new();
            for tap in taps.iter().filter(|_| run.taps > 0) {
                let span = (run.outputs.len() - 1) * dim.stride + 1;
                if run.taps > MAX_MAPPED_TAPS {
                    let reach = tap.slice(
                        run.first..run.first + span + (run.taps - 1) * dim.dilation,
                        axis,
                    )?;
                    let op = if self.pooling == Pooling::Max {
                        ReduceOp::Max
                    } else {
                        ReduceOp::Add
                    };
                    let windows = reach.windows(run.taps, dim.stride, dim.dilation, axis)?;
                    shifted.push(self.graph.reduce(
                        sequence,
                        &windows,
                        &[axis + 1],
                        Reduction::new(op).output_type(self.working),
                    )?);
                    continue;
                }
                for start in (run.first..).step_by(dim.dilation).take(run.taps) {
                    shifted.push(
                        tap.slice(start..start + span, axis)?
                            .sub_sample(dim.stride, axis)?,
                    );
                }
            }
            self.boxes(
                sequence,
                depth + 1,
                &shifted,
                &output.slice(run.outputs.clone(), axis)?,
                divisor * run.divisor,
            )?;
        }
        Ok(())
    }

    fn combine(
        &self,
        sequence: &mut Sequence,
        taps: &[Tensor],
        output: &Tensor,
        divisor: usize,
    ) -> Result<()> {
        let taps = taps.iter().map(|tap| tap.cast(self.working));
        let value = match self.pooling {
            Pooling::Max => taps
                .reduce(|a, b| a.max(b))
                .unwrap_or(Expr::constant(self.working, lowest(self.working))),
            _ => taps
                .reduce(|a, b| a + b)
                .unwrap_or(Expr::constant(self.working, 0)),
        };
        let value = match self.pooling {
            Pooling::Max | Pooling::Sum => value,
            Pooling::Average | Pooling::AverageWithPadding => value / divisor.max(1) as u64,
        };
        self.graph
            .map_with_output(sequence, value.cast(output.element_type()), output)
    }
}
