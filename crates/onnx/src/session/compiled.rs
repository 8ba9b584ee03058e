//! A model compiled for some inputs, and the test of whether it suits others.

use tremula::Executable;
use tremula_graph::ir::HandleId;
use tremula_graph::{Bytes, Result};

use super::Session;
use crate::import::{Faults, SeedInput, import};
use crate::{ArrayView, DataType};

/// The type and shape that an output has in one run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OutputShape {
    /// The type of the elements.
    pub data_type: DataType,
    /// The size of each dimension.
    pub shape: Vec<usize>,
}

impl OutputShape {
    /// The size of the buffer that holds it.
    pub fn num_bytes(&self) -> usize {
        self.shape.iter().product::<usize>() * self.data_type.element_type().size()
    }
}

pub(super) struct CompiledInput {
    pub handle: HandleId,
    data_type: DataType,
    shape: Vec<usize>,
    /// Its elements, if they decided a shape or a branch.
    values: Option<Bytes>,
}

pub(super) struct Compiled {
    pub executable: Executable,
    /// One for each of the model's inputs. `None` stands for its default.
    pub inputs: Vec<Option<CompiledInput>>,
    pub output_handles: Vec<HandleId>,
    pub outputs: Vec<OutputShape>,
    pub faults: Option<Faults>,
    pub seed: Option<SeedInput>,
    _probes: Vec<Executable>,
}

impl Compiled {
    pub fn new(session: &Session, given: &[Option<ArrayView>]) -> Result<Self> {
        let Session {
            model,
            device,
            options,
            ..
        } = session;
        let imported = import(model, device, options, given, session.next_seed())?;
        let mut inputs = Vec::new();
        for ((array, handle), &is_deciding) in
            given.iter().zip(&imported.inputs).zip(&imported.deciding)
        {
            let values = array
                .filter(|_| is_deciding)
                .map(|array| Bytes::copy_of(array.bytes))
                .transpose()?;
            let input =
                |(array, handle): (ArrayView, &tremula_graph::HostWrite<u8>)| CompiledInput {
                    handle: handle.id(),
                    data_type: array.data_type,
                    shape: array.shape.to_vec(),
                    values,
                };
            inputs.push(array.zip(handle.as_ref()).map(input));
        }
        inputs.resize_with(model.inputs.len(), || None);
        let (output_handles, outputs) = imported
            .outputs
            .into_iter()
            .map(|(handle, data_type, shape)| (handle.id(), OutputShape { data_type, shape }))
            .unzip();
        let executable = Executable::compile(
            device,
            &imported.graph,
            [&imported.program],
            &options.engine,
        )?;
        Ok(Self {
            executable,
            inputs,
            output_handles,
            outputs,
            faults: imported.faults,
            seed: imported.seed,
            _probes: imported.probes,
        })
    }

    pub fn suits(&self, given: &[Option<ArrayView>]) -> bool {
        let suits = |(index, input): (usize, &Option<CompiledInput>)| match (
            input,
            given.get(index).and_then(Option::as_ref),
        ) {
            (Some(input), Some(array)) => {
                input.shape == array.shape
                    && input.data_type == array.data_type
                    && input
                        .values
                        .as_ref()
                        .is_none_or(|values| **values == *array.bytes)
            }
            (input, array) => input.is_none() && array.is_none(),
        };
        self.seed.as_ref().is_none_or(|seed| seed.fixed.is_none())
            && given.len() <= self.inputs.len()
            && self.inputs.iter().enumerate().all(suits)
    }

    /// The memory that the copies of deciding inputs take.
    pub fn key_bytes(&self) -> usize {
        self.inputs
            .iter()
            .flatten()
            .flat_map(|input| &input.values)
            .map(|values| values.len())
            .sum()
    }
}
