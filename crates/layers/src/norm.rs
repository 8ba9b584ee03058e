//! Means, variances and the normalisations built on them.

use tremula_graph::{Expr, Graph, ReduceOp, Reduction, Result, Sequence, Tensor, ensure};

use crate::{widened, working_type};

/// The learnt scale and shift that follow a normalisation.
#[derive(Clone, Copy, Debug, Default)]
pub struct Affine<'a> {
    /// What the normalised values are multiplied by.
    pub scale: Option<&'a Tensor>,
    /// What is then added.
    pub bias: Option<&'a Tensor>,
}

/// Statistics over some dimensions, which keep size 1. They are in the input's working type.
#[derive(Clone, Debug)]
pub struct Moments {
    /// The mean.
    pub mean: Tensor,
    /// The mean square distance from it.
    pub variance: Tensor,
}

/// The mean over `dims`, which keep size 1.
pub fn mean(
    graph: &Graph,
    sequence: &mut Sequence,
    input: &Tensor,
    dims: &[usize],
) -> Result<Tensor> {
    let mean = average(graph, sequence, input, dims, ReduceOp::Add)?;
    graph.map(sequence, mean.cast(input.element_type()))
}

/// The mean and variance over `dims`. It takes two passes, so a large mean costs no accuracy.
pub fn moments(
    graph: &Graph,
    sequence: &mut Sequence,
    input: &Tensor,
    dims: &[usize],
) -> Result<Moments> {
    let mean = average(graph, sequence, input, dims, ReduceOp::Add)?;
    let mean = graph.map(sequence, mean)?;
    let centred = graph.map(sequence, widened(input) - &mean)?;
    let variance = average(graph, sequence, &centred, dims, ReduceOp::SquareAdd)?;
    Ok(Moments {
        mean,
        variance: graph.map(sequence, variance)?,
    })
}

fn average(
    graph: &Graph,
    sequence: &mut Sequence,
    input: &Tensor,
    dims: &[usize],
    op: ReduceOp,
) -> Result<Expr> {
    let how = Reduction::new(op).output_type(working_type(input.element_type()));
    let sums = graph.reduce(sequence, input, dims, how)?.expand(dims)?;
    Ok(sums
        / dims
            .iter()
            .map(|&dim| input.shape()[dim] as u64)
            .product::<u64>())
}

impl Moments {
    /// `input` at mean 0 and variance 1, then through `affine`, which broadcasts to it.
    pub fn normalise(
        &self,
        graph: &Graph,
        sequence: &mut Sequence,
        input: &Tensor,
        affine: Affine,
        epsilon: f64,
    ) -> Result<Tensor> {
        let gain = graph.map(sequence, self.variance.variance_to_inv_std_dev(epsilon))?;
        affine.apply(graph, sequence, (widened(input) - &self.mean) * gain, input)
    }
}

impl Affine<'_> {
    fn apply(
        self,
        graph: &Graph,
        sequence: &mut Sequence,
        mut value: Expr,
        input: &Tensor,
    ) -> Result<Tensor> {
        let working = working_type(input.element_type());
        if let Some(scale) = self.scale {
            value = value * scale.broadcast_to(input.shape())?.cast(working);
        }
        if let Some(bias) = self.bias {
            value = value + bias.broadcast_to(input.shape())?.cast(working);
        }
        graph.map(sequence, value.cast(input.element_type()))
    }

    fn viewed(self, view: impl Fn(&Tensor) -> Result<Tensor>) -> Result<[Option<Tensor>; 2]> {
        Ok([
            self.scale.map(&view).transpose()?,
            self.bias.map(&view).transpose()?,
        ])
    }
}

/// Normalises over the dimensions from `first_dim` on.
pub fn layer_norm(
    graph: &Graph,
    sequence: &mut Sequence,
    input: &Tensor,
    first_dim: usize,
    affine: Affine,
    epsilon: f64,
) -> Result<Tensor> {
    let graph = &graph.named("layer_norm");
    moments(graph, sequence, input, &dims_from(input, first_dim)?)?
        .normalise(graph, sequence, input, affine, epsilon)
}

/// Divides by the root mean square over the dimensions from `first_dim` on.
pub fn rms_norm(
    graph: &Graph,
    sequence: &mut Sequence,
    input: &Tensor,
    first_dim: usize,
    affine: Affine,
    epsilon: f64,
) -> Result<Tensor> {
    let graph = &graph.named("rms_norm");
    let mean_square = average(
        graph,
        sequence,
        input,
        &dims_from(input, first_dim)?,
        ReduceOp::SquareAdd,
    )?;
    let gain = graph.map(sequence, mean_square.variance_to_inv_std_dev(epsilon))?;
    affine.apply(graph, sequence, widened(input) * gain, input)
}

fn dims_from(input: &Tensor, first: usize) -> Result<Vec<usize>> {
    input.dim(first)?;
    Ok((first..input.rank()).collect())
}

/// Normalises each of `groups` runs of channels in each sample of `[batch, channels, field..]`.
/// `affine` has one value for each channel.
pub fn group_norm(
    graph: &Graph,
    sequence: &mut Sequence,
    input: &Tensor,
    groups: usize,
    affine: Affine,
    epsilon: f64,
) -> Result<Tensor> {
    let (graph, channels) = (&graph.named("group_norm"), input.dim(1)?);
    ensure!(
        groups > 0 && channels.is_multiple_of(groups),
        "the channels of {input} do not form {groups} groups"
    );
    let grouped = input.reshape_partial(1..2, &[groups, channels / groups])?;
    let Moments { mean, variance } = moments(graph, sequence, &grouped, &dims_from(&grouped, 2)?)?;
    // Spreading the statistics over the channels leaves the large tensors in their own shape.
    let mut spread = |statistic: Tensor| {
        graph.duplicate(
            sequence,
            &statistic.upsample(channels / groups, 1)?.squeeze(&[2])?,
        )
    };
    let moments = Moments {
        mean: spread(mean)?,
        variance: spread(variance)?,
    };
    let [scale, bias] = affine.viewed(|vector| along_channels(vector, input))?;
    moments.normalise(
        graph,
        sequence,
        input,
        Affine {
            scale: scale.as_ref(),
            bias: bias.as_ref(),
        },
        epsilon,
    )
}

/// A [`group_norm`] with one channel in each group.
pub fn instance_norm(
    graph: &Graph,
    sequence: &mut Sequence,
    input: &Tensor,
    affine: Affine,
    epsilon: f64,
) -> Result<Tensor> {
    group_norm(
        graph,
        sequence,
        input,
        input.dim(1)?.max(1),
        affine,
        epsilon,
    )
}

/// Normalises `[batch, channels, field..]` by given statistics: stored ones at inference, or in
/// training the [`moments`] over all but the channels. They and `affine` have one value for each channel.
pub fn batch_norm(
    graph: &Graph,
    sequence: &mut Sequence,
    input: &Tensor,
    moments: &Moments,
    affine: Affine,
    epsilon: f64,
) -> Result<Tensor> {
    let (graph, working) = (
        &graph.named("batch_norm"),
        working_type(input.element_type()),
    );
    let mut gain = along_channels(&moments.variance, input)?
        .cast(working)
        .variance_to_inv_std_dev(epsilon);
    let [scale, bias] = affine.viewed(|vector| along_channels(vector, input))?;
    if let Some(scale) = scale {
        gain = gain * scale.cast(working);
    }
    let scaled = (widened(input) - along_channels(&moments.mean, input)?.cast(working))
        * graph.map(sequence, gain)?;
    Affine {
        scale: None,
        bias: bias.as_ref(),
    }
    .apply(graph, sequence, scaled, input)
}

fn along_channels(vector: &Tensor, input: &Tensor) -> Result<Tensor> {
    let channels = input.dim(1)?;
    ensure!(
        vector.num_elements() == channels,
        "{vector} does not have one value for each channel of {input}"
    );
    vector.reshape(&[vec![channels], vec![1; input.rank() - 2]].concat())
}
