//! One `--conv`: its parameters, its operands and its check.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tremula::conv::{ConvDescription, ConvRole, ConvTask, Direction};
use tremula::options::ConvOptions;
use tremula::options::json::MAX_JSON_BYTES;
use tremula::{ElementType, Graph, QuarterMetadata, Tensor};
use tremula_reference::conv as reference;

use crate::array::{Array, Encoding};
use crate::console::progress;
use crate::npy;

/// One `--conv`. Its two operands are numbered by slot.
pub struct Conv {
    pub description: ConvDescription,
    direction: Direction,
    pub task: ConvTask,
}

impl Conv {
    pub fn read(
        argument: &str,
        number: usize,
        direction: Direction,
        options: &ConvOptions,
    ) -> Result<Self> {
        let path = argument.strip_prefix('@');
        let read = || -> Result<Self> {
            let description: ConvDescription = match path {
                Some(path) => {
                    std::io::read_to_string(File::open(path)?.take(MAX_JSON_BYTES as u64 + 1))?
                        .parse()?
                }
                None => argument.parse()?,
            };
            Ok(Self {
                task: ConvTask::new(direction, &description.params, options)?,
                description,
                direction,
            })
        };
        read().with_context(|| path.map_or_else(|| format!("--conv number {number}"), String::from))
    }

    fn metadata(&self, slot: usize) -> QuarterMetadata {
        match self.direction.roles()[slot] {
            ConvRole::Input => self.description.input_metadata,
            ConvRole::Weights => self.description.weights_metadata,
            _ => self.description.gradient_metadata,
        }
    }

    fn encoding(&self, slot: usize) -> Encoding {
        Encoding::new(self.description.params.input_type, self.metadata(slot))
    }

    pub fn with_metadata(&self, graph: &Graph, slot: usize, tensor: &Tensor) -> Result<Tensor> {
        Ok(match tensor.element_type() {
            ElementType::Quarter => {
                tensor.with_metadata(&graph.quarter_metadata(self.metadata(slot))?)?
            }
            _ => tensor.clone(),
        })
    }

    pub fn read_operand(&self, slot: usize, flag: &str, path: &Path) -> Result<Array> {
        let shape = &self.task.shapes()[slot];
        npy::read(path, self.encoding(slot), |found| {
            // PyTorch and ONNX keep the same elements with the groups folded into the output channels.
            let is_weights = self.direction.roles()[slot] == ConvRole::Weights;
            let is_folded = is_weights && found == [&[shape[0] * shape[1]], &shape[2..]].concat();
            ensure!(
                found == shape || is_folded,
                "its shape is {found:?}, but {flag} must be {shape:?}"
            );
            Ok(())
        })
    }

    /// Values whose sums are exact in any order.
    pub fn random_operand(&self, slot: usize, rng: &mut fastrand::Rng) -> Result<Array> {
        let encoding = self.encoding(slot);
        // A quarter with an extreme scale cannot hold 1.
        let unit = if encoding.round(1.0) == 1.0 {
            1.0
        } else {
            2f32.powi(self.metadata(slot).scale())
        };
        let choices = &[-unit, unit, 0.0][..2 + usize::from(encoding.ty == ElementType::Quarter)];
        Array::from_floats(encoding, &self.task.shapes()[slot], || {
            choices[rng.usize(..choices.len())]
        })
    }

    /// The memory that random operands, the result and their check take.
    pub fn check_bytes(&self) -> usize {
        let shapes = self.task.shapes();
        let elements: usize = shapes
            .iter()
            .map(|shape| shape.iter().product::<usize>())
            .sum();
        elements * 2 * size_of::<f64>() + reference::working_bytes(&self.description.params)
    }

    pub fn reference(&self, operands: &[Array]) -> Vec<f64> {
        let _progress = progress("Computing the reference");
        let definition = match self.direction {
            Direction::Forward => reference::forward,
            Direction::InputGradient => reference::input_gradient,
            Direction::WeightGradient => reference::weight_gradient,
        };
        definition(
            &self.description.params,
            &operands[0].values(),
            &operands[1].values(),
        )
    }
}
