//! The library calls for one convolution: its three passes, its biases and its updates.

use tremula_types::{ElementType, ReduceOp};

use super::multi::together;
use super::{ConvParams, ConvRole, ConvTask, Direction};
use crate::options::{ConvOptions, MultiConvOptions};
use crate::{Graph, Reduction, Result, Scale, Sequence, Tensor, ensure};

/// Variables laid out for a convolution's plan. Layout affects only speed: any tensor of the right shape works.
impl Graph {
    /// A variable for the input.
    pub fn create_conv_input(
        &self,
        params: &ConvParams,
        options: &ConvOptions,
        name: &str,
    ) -> Result<Tensor> {
        self.create_for_conv(params, options, 0, name)
    }

    /// A variable for the weights.
    pub fn create_conv_weights(
        &self,
        params: &ConvParams,
        options: &ConvOptions,
        name: &str,
    ) -> Result<Tensor> {
        self.create_for_conv(params, options, 1, name)
    }

    /// A variable for the output.
    pub fn create_conv_output(
        &self,
        params: &ConvParams,
        options: &ConvOptions,
        name: &str,
    ) -> Result<Tensor> {
        self.create_for_conv(params, options, 2, name)
    }

    /// A variable with one bias for each output channel of each group.
    pub fn create_conv_biases(
        &self,
        params: &ConvParams,
        options: &ConvOptions,
        name: &str,
    ) -> Result<Tensor> {
        let task = ConvTask::new(Direction::Forward, params, options)?;
        let biases = self.variable(
            params.output_type,
            &[params.groups, params.out_channels],
            name,
        )?;
        self.lay_out_for(
            biases.clone(),
            ConvRole::Biases,
            &together(&[task]),
            0,
            &MultiConvOptions::default(),
        );
        Ok(biases.flatten())
    }

    fn create_for_conv(
        &self,
        params: &ConvParams,
        options: &ConvOptions,
        slot: usize,
        name: &str,
    ) -> Result<Tensor> {
        let task = ConvTask::new(Direction::Forward, params, options)?;
        let alone = together(std::slice::from_ref(&task));
        self.create_for_task(&task, &alone, 0, slot, &MultiConvOptions::default(), name)
    }
}

/// Convolutions. `params` are always those of the forward pass, and give the tensors' shapes. The weights of a single
/// group may lack their first dimension.
impl Graph {
    /// The output.
    pub fn convolution(
        &self,
        sequence: &mut Sequence,
        input: &Tensor,
        weights: &Tensor,
        params: &ConvParams,
        options: &ConvOptions,
    ) -> Result<Tensor> {
        self.run_task(
            sequence,
            ConvTask::new(Direction::Forward, params, options)?,
            [input, weights],
        )
    }

    /// Writes the output to a given tensor.
    pub fn convolution_with_output(
        &self,
        sequence: &mut Sequence,
        input: &Tensor,
        weights: &Tensor,
        params: &ConvParams,
        options: &ConvOptions,
        output: &Tensor,
    ) -> Result<()> {
        let convolution =
            ConvTask::new(Direction::Forward, params, options)?.bind([input, weights, output])?;
        self.record_convolutions(
            sequence,
            "convolution",
            vec![convolution],
            &MultiConvOptions::default(),
        )
    }

    /// The gradient of the input, from that of the output. It is also the transposed convolution.
    pub fn conv_input_gradient(
        &self,
        sequence: &mut Sequence,
        gradient: &Tensor,
        weights: &Tensor,
        params: &ConvParams,
        options: &ConvOptions,
    ) -> Result<Tensor> {
        self.run_task(
            sequence,
            ConvTask::new(Direction::InputGradient, params, options)?,
            [gradient, weights],
        )
    }

    /// The gradient of the weights, from the input and the gradient of the output.
    pub fn conv_weight_gradient(
        &self,
        sequence: &mut Sequence,
        input: &Tensor,
        gradient: &Tensor,
        params: &ConvParams,
        options: &ConvOptions,
    ) -> Result<Tensor> {
        self.run_task(
            sequence,
            ConvTask::new(Direction::WeightGradient, params, options)?,
            [input, gradient],
        )
    }

    /// `weights += scale × their gradient`, from `[input, gradient of the output]`. A negative scale descends.
    pub fn conv_weight_update(
        &self,
        sequence: &mut Sequence,
        weights: &Tensor,
        operands: [&Tensor; 2],
        scale: impl Into<Scale>,
        params: &ConvParams,
        options: &ConvOptions,
    ) -> Result<()> {
        let tasks = [ConvTask::new(Direction::WeightGradient, params, options)?];
        let (operands, targets) = ([operands.map(Tensor::clone)], std::slice::from_ref(weights));
        self.multi_convolution_update(
            sequence,
            &tasks,
            &operands,
            targets,
            scale,
            &MultiConvOptions::default(),
        )
    }

    /// Copies [`source.transpose_chans_flip_xy()`](Tensor::transpose_chans_flip_xy) to `destination`. Quarter
    /// metadata carries over, unless that of `destination` is constant.
    pub fn weights_transpose_chans_flip_xy(
        &self,
        sequence: &mut Sequence,
        source: &Tensor,
        destination: &Tensor,
    ) -> Result<()> {
        let transposed = source.transpose_chans_flip_xy()?;
        ensure!(
            transposed.shape() == destination.shape(),
            "{source} transposes to {transposed}, not {destination}"
        );
        self.named("transpose_weights")
            .copy_with_metadata(sequence, &transposed, destination)
    }

    /// Adds one bias for each channel to `activations`, which are `[batch, channels, field..]`.
    pub fn add_bias(
        &self,
        sequence: &mut Sequence,
        activations: &Tensor,
        biases: &Tensor,
    ) -> Result<()> {
        check_biases(activations, biases)?;
        let along_channels = biases.expand(&Vec::from_iter(1..activations.rank() - 1))?;
        self.named("add_bias")
            .map_with_output(sequence, activations + &along_channels, activations)
    }

    /// `biases += scale × gradient`, with the gradient of the output summed over samples and field.
    pub fn conv_bias_update(
        &self,
        sequence: &mut Sequence,
        biases: &Tensor,
        gradient: &Tensor,
        scale: impl Into<Scale>,
    ) -> Result<()> {
        check_biases(gradient, biases)?;
        let (graph, mut steps) = (self.named("bias_update"), Sequence::new());
        let others: Vec<_> = (0..gradient.rank()).filter(|&dim| dim != 1).collect();
        let in_float = Reduction::new(ReduceOp::Add).output_type(ElementType::Float);
        let sums = graph.reduce(&mut steps, gradient, &others, in_float)?;
        // A sum can overflow half although the scaled sum does not.
        let updated = graph.cast(&mut steps, biases, ElementType::Float)?;
        graph.accumulate(&mut steps, &updated, &sums, scale.into())?;
        graph.cast_with_output(&mut steps, &updated, biases)?;
        sequence.append(&steps)
    }

    fn run_task(
        &self,
        sequence: &mut Sequence,
        task: ConvTask,
        operands: [&Tensor; 2],
    ) -> Result<Tensor> {
        let operands = [operands.map(Tensor::clone)];
        Ok(self
            .multi_convolution(sequence, &[task], &operands, &MultiConvOptions::default())?
            .swap_remove(0))
    }

    /// A copy that does not round quarter values again, where the destination's metadata can be changed.
    pub(super) fn copy_with_metadata(
        &self,
        sequence: &mut Sequence,
        from: &Tensor,
        to: &Tensor,
    ) -> Result<()> {
        match from.metadata().zip(to.metadata()) {
            Some((source, destination)) if destination.is_parallel_writeable() => {
                self.copy(sequence, &from.with_metadata(destination)?, to)?;
                self.copy(sequence, source, destination)
            }
            _ => self.copy(sequence, from, to),
        }
    }

    /// A scaled add whose scale may be a tensor of any floating-point type.
    pub(super) fn accumulate(
        &self,
        sequence: &mut Sequence,
        sum: &Tensor,
        term: &Tensor,
        scale: Scale,
    ) -> Result<()> {
        let is_narrow = |ty: ElementType| ty != sum.element_type() && ty.minifloat().is_some();
        let scale = match scale {
            Scale::Tensor(scale) if is_narrow(scale.element_type()) => {
                Scale::Tensor(self.cast(sequence, &scale, ElementType::Float)?)
            }
            scale => scale,
        };
        self.scaled_add_to(sequence, sum, term, scale)
    }
}

fn check_biases(activations: &Tensor, biases: &Tensor) -> Result<()> {
    let fits = activations.shape().get(1..2) == Some(biases.shape());
    ensure!(
        fits,
        "{biases} is not one bias for each channel, dimension 1, of {activations}"
    );
    Ok(())
}
