//! Random numbers and dropout.

use tremula_types::{Distribution, ElementType};

use crate::ir::{Op, Random};
use crate::{Error, Expr, Graph, Result, Sequence, Tensor, ensure};

/// What fixes a random result: two words that are read when the program runs, and a number that is
/// fixed now.
#[derive(Clone, Debug)]
pub struct Seed {
    tensor: Tensor,
    modifier: u32,
}

impl Seed {
    /// `tensor` is unsigned and of shape `[2]`. Each modifier gives an independent stream.
    pub fn new(tensor: &Tensor, modifier: u32) -> Result<Self> {
        ensure!(
            tensor.element_type() == ElementType::U32 && tensor.shape() == [2],
            "a seed must be unsigned[2], not {tensor}"
        );
        Ok(Self {
            tensor: tensor.clone(),
            modifier,
        })
    }

    /// The two words.
    pub fn tensor(&self) -> &Tensor {
        &self.tensor
    }

    /// The fixed number.
    pub fn modifier(&self) -> u32 {
        self.modifier
    }
}

/// Random numbers. With a seed, every run gives the same values. Without, the device's generator
/// advances.
impl Graph {
    /// A new random tensor with the type, shape and placement of `reference`, whose values are not
    /// used.
    pub fn random(
        &self,
        sequence: &mut Sequence,
        distribution: Distribution,
        reference: &Tensor,
        seed: Option<&Seed>,
    ) -> Result<Tensor> {
        let output = self.clone_tensor(reference, "random")?;
        self.random_with_output(sequence, distribution, &output, seed)?;
        Ok(output)
    }

    /// Fills `output` with random values.
    pub fn random_with_output(
        &self,
        sequence: &mut Sequence,
        distribution: Distribution,
        output: &Tensor,
        seed: Option<&Seed>,
    ) -> Result<()> {
        distribution
            .check(output.element_type())
            .map_err(|problem| Error::invalid(problem).context("random"))?;
        self.record(
            sequence,
            "random",
            Op::Random(Random {
                distribution,
                seed: seed.cloned(),
                output: output.clone(),
            }),
        )
    }

    /// Sets the state of the device's generator.
    pub fn set_seed(&self, sequence: &mut Sequence, seed: &Seed) -> Result<()> {
        self.record(sequence, "set_seed", Op::SetSeed(seed.clone()))
    }

    /// Each element times `scale` with probability `keep`, and else 0.
    pub fn dropout(
        &self,
        sequence: &mut Sequence,
        input: &Tensor,
        keep: f64,
        scale: f64,
        seed: Option<&Seed>,
    ) -> Result<Tensor> {
        self.shaped_dropout(sequence, input, input.shape(), keep, scale, seed)
    }

    /// As [`dropout`](Self::dropout), with one mask of shape `mask_shape` broadcast over the input.
    pub fn shaped_dropout(
        &self,
        sequence: &mut Sequence,
        input: &Tensor,
        mask_shape: &[usize],
        keep: f64,
        scale: f64,
        seed: Option<&Seed>,
    ) -> Result<Tensor> {
        ensure!(
            input.element_type().is_float(),
            "dropout: {input} is not of a float type"
        );
        let graph = self.named("dropout");
        let mask = graph.variable(ElementType::Bool, mask_shape, "mask")?;
        let kept = mask
            .broadcast_to(input.shape())
            .map_err(|error| error.context("dropout"))?;
        graph.random_with_output(
            sequence,
            Distribution::Bernoulli { probability: keep },
            &mask,
            seed,
        )?;
        graph.map(sequence, Expr::select(input * scale, 0, kept))
    }
}
