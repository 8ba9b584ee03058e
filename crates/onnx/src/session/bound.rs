//! Runs on the caller's buffers.

use std::fmt;
use std::mem::MaybeUninit;

use smallvec::SmallVec;
use tremula::{Engine, Input, Output, check_memory};
use tremula_graph::ir::HandleId;
use tremula_graph::{Bytes, Error, Result, ensure};

use super::{Loaded, OutputShape, Session};
use crate::{Array, ArrayView, lock};

/// Inputs, with an engine that suits them. It can run many times, and dropping it hands the engine
/// back to the session.
pub struct Bound<'a> {
    session: &'a Session,
    inputs: &'a [Option<ArrayView<'a>>],
    /// Taken only by `drop`.
    loaded: Option<Box<Loaded>>,
}

const HELD: &str = "a binding holds its engine until it is dropped";

impl<'a> Bound<'a> {
    pub(super) fn new(
        session: &'a Session,
        inputs: &'a [Option<ArrayView<'a>>],
        loaded: Box<Loaded>,
    ) -> Self {
        Self {
            session,
            inputs,
            loaded: Some(loaded),
        }
    }

    /// The type and shape of each of the model's outputs.
    pub fn outputs(&self) -> &[OutputShape] {
        &self.loaded.as_ref().expect(HELD).compiled.outputs
    }

    /// The engine, to switch profiling on and to read the profile and the plans.
    pub fn engine(&mut self) -> &mut Engine {
        &mut self.loaded.as_mut().expect(HELD).engine
    }

    /// Runs into new arrays.
    pub fn run(&mut self) -> Result<Vec<Array>> {
        check_memory(self.outputs().iter().fold(0, |bytes: usize, output| {
            bytes.saturating_add(output.num_bytes())
        }))?;
        let no_memory = |()| Error::out_of_memory("there is no memory for the outputs");
        let words = |output: &OutputShape| {
            bytemuck::allocation::try_zeroed_vec::<u64>(output.num_bytes().div_ceil(8))
                .map_err(no_memory)
        };
        let mut buffers = self
            .outputs()
            .iter()
            .map(words)
            .collect::<Result<Vec<_>>>()?;
        let lent = buffers
            .iter_mut()
            .zip(self.outputs())
            .map(|(words, output)| &mut bytemuck::cast_slice_mut(words)[..output.num_bytes()]);
        self.run_into(lent.collect::<Vec<_>>())?;
        let array = |(words, output): (Vec<u64>, &OutputShape)| {
            Array::new(
                output.data_type,
                &output.shape,
                Bytes::from(words).slice(0..output.num_bytes())?,
            )
        };
        buffers.into_iter().zip(self.outputs()).map(array).collect()
    }

    /// Runs straight into one buffer for each output, of its size and aligned for its type.
    pub fn run_into<'o>(&mut self, buffers: impl IntoIterator<Item = &'o mut [u8]>) -> Result<()> {
        self.run_with(buffers, Output::bytes)
    }

    /// As [`run_into`](Self::run_into), on fresh memory. A run that succeeds has written all of it.
    pub fn run_into_uninit<'o>(
        &mut self,
        buffers: impl IntoIterator<Item = &'o mut [MaybeUninit<u8>]>,
    ) -> Result<()> {
        self.run_with(buffers, Output::uninit)
    }

    fn run_with<'o, B>(
        &mut self,
        buffers: impl IntoIterator<Item = B>,
        lend: fn(HandleId, B) -> Output<'o>,
    ) -> Result<()> {
        let Loaded { compiled, engine } = &mut **self.loaded.as_mut().expect(HELD);
        let given = compiled
            .inputs
            .iter()
            .zip(self.inputs)
            .filter_map(|(input, array)| {
                Some(Input::bytes(input.as_ref()?.handle, array.as_ref()?.bytes))
            });
        let seed = compiled.seed.as_ref().map(|seed| {
            (
                &seed.handle,
                seed.fixed.unwrap_or_else(|| self.session.next_seed()),
            )
        });
        let inputs: SmallVec<[Input; 4]> = given
            .chain(seed.iter().map(|(handle, words)| Input::new(handle, words)))
            .collect();
        let mut buffers = buffers.into_iter();
        let mut outputs: SmallVec<[Output; 4]> = compiled
            .output_handles
            .iter()
            .zip(&mut buffers)
            .map(|(&handle, buffer)| lend(handle, buffer))
            .collect();
        let count = compiled.outputs.len();
        ensure!(
            outputs.len() == count && buffers.next().is_none(),
            "there must be one buffer for each of the {count} outputs"
        );
        engine.run_with(0, &inputs, &mut outputs)?;
        let Some(faults) = &compiled.faults else {
            return Ok(());
        };
        let mut fault = [0];
        engine.read_into(&faults.handle, &mut fault)?;
        faults
            .messages
            .get((fault[0] as usize).wrapping_sub(1))
            .map_or(Ok(()), |message| Err(Error::invalid(message)))
    }
}

impl Drop for Bound<'_> {
    fn drop(&mut self) {
        if let Some(loaded) = self.loaded.take() {
            lock(&self.session.cache).give_back(loaded);
        }
    }
}

impl fmt::Debug for Bound<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bound")
            .field("outputs", &self.outputs())
            .finish_non_exhaustive()
    }
}
