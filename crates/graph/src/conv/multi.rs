//! Multi-convolutions, which every other convolution call is a case of.

use std::sync::Arc;

use super::{ConvOperand, ConvParams, ConvRole, ConvTask, Convolution};
use crate::ir::{Op, Role};
use crate::options::{ConvOptions, MultiConvOptions, Options};
use crate::{Graph, Result, Scale, Sequence, Tensor, ensure};

/// The roles of a task's two operands and its result in the primitive.
pub(super) const SLOTS: [ConvRole; 3] = [ConvRole::Input, ConvRole::Weights, ConvRole::Output];

/// The convolutions that are planned together. All their tensors share the one list.
type Together = Arc<[(ConvParams, Arc<ConvOptions>)]>;

pub(super) fn together(tasks: &[ConvTask]) -> Together {
    tasks
        .iter()
        .map(|task| (task.params.clone(), task.options.clone()))
        .collect()
}

/// Independent convolutions that run together. The values are those of separate calls.
impl Graph {
    /// The two operands of each task, laid out for the plan that the tasks get together.
    pub fn create_multi_conv_operands(
        &self,
        tasks: &[ConvTask],
        options: &MultiConvOptions,
    ) -> Result<Vec<[Tensor; 2]>> {
        let together = together(tasks);
        let create = |index: usize, slot| {
            let name = format!("conv{index}/{}", ["input", "weights"][slot]);
            self.create_for_task(&tasks[index], &together, index, slot, options, &name)
        };
        (0..tasks.len())
            .map(|index| Ok([create(index, 0)?, create(index, 1)?]))
            .collect()
    }

    /// Runs each task on its two operands, in the order of [`Direction::roles`](super::Direction::roles), and
    /// returns the results.
    pub fn multi_convolution(
        &self,
        sequence: &mut Sequence,
        tasks: &[ConvTask],
        operands: &[[Tensor; 2]],
        options: &MultiConvOptions,
    ) -> Result<Vec<Tensor>> {
        ensure!(
            tasks.len() == operands.len(),
            "there are {} convolutions for {} pairs",
            tasks.len(),
            operands.len()
        );
        let name = if tasks.len() == 1 {
            "convolution"
        } else {
            "multi_convolution"
        };
        let (together, mut results, mut convolutions) = (together(tasks), Vec::new(), Vec::new());
        for (index, (task, [first, second])) in tasks.iter().zip(operands).enumerate() {
            let result = self.create_for_task(task, &together, index, 2, options, name)?;
            convolutions.push(task.bind([first, second, &result])?);
            results.push(result);
        }
        self.record_convolutions(sequence, name, convolutions, options)?;
        Ok(results)
    }

    /// Adds `scale` times each task's result to its entry of `targets`. With weight gradients as the tasks, this
    /// updates the weights.
    pub fn multi_convolution_update(
        &self,
        sequence: &mut Sequence,
        tasks: &[ConvTask],
        operands: &[[Tensor; 2]],
        targets: &[Tensor],
        scale: impl Into<Scale>,
        options: &MultiConvOptions,
    ) -> Result<()> {
        ensure!(
            tasks.len() == targets.len(),
            "there are {} convolutions for {} targets",
            tasks.len(),
            targets.len()
        );
        let (scale, mut steps) = (scale.into(), Sequence::new());
        for (result, target) in self
            .multi_convolution(&mut steps, tasks, operands, options)?
            .iter()
            .zip(targets)
        {
            let lacks_only_group = result.shape().split_first() == Some((&1, target.shape()));
            let result = if lacks_only_group {
                result.at(0)?
            } else {
                result.clone()
            };
            self.accumulate(&mut steps, target, &result, scale.clone())?;
        }
        sequence.append(&steps)
    }

    pub(super) fn create_for_task(
        &self,
        task: &ConvTask,
        together: &Together,
        index: usize,
        slot: usize,
        options: &MultiConvOptions,
        name: &str,
    ) -> Result<Tensor> {
        let tensor = self.variable(task.element_type(slot), &task.shapes()[slot], name)?;
        self.lay_out_for(
            task.view(slot, &tensor)?,
            SLOTS[slot],
            together,
            index,
            options,
        );
        Ok(tensor)
    }

    /// Records that the new variable under `view` has `role` in `together[index]`.
    pub(super) fn lay_out_for(
        &self,
        view: Tensor,
        role: ConvRole,
        together: &Together,
        index: usize,
        options: &MultiConvOptions,
    ) {
        let operand = ConvOperand {
            convolutions: together.clone(),
            multi_options: options.clone(),
            index,
            role,
            view: view.clone(),
        };
        self.set_role(&view, Role::ConvOperand(Arc::new(operand)));
    }

    pub(super) fn record_convolutions(
        &self,
        sequence: &mut Sequence,
        name: &str,
        convolutions: Vec<Convolution>,
        options: &MultiConvOptions,
    ) -> Result<()> {
        options.validate()?;
        if convolutions.is_empty() {
            return Ok(());
        }
        self.record(
            sequence,
            name,
            Op::Convolve {
                convolutions,
                options: options.clone(),
            },
        )
    }
}
