//! The host's ends of streams, and of printing.

use std::sync::{Arc, Mutex, PoisonError};

use tremula_graph::{Element, Error, InputStream, OutputStream, Result, ensure};

use crate::Engine;

/// The transfers that a stream has sent to the host, end to end.
#[derive(Clone, Debug, Default)]
pub struct Collected<T>(Arc<Mutex<Vec<T>>>);

impl<T> Collected<T> {
    /// Removes and returns what has arrived so far.
    pub fn take(&self) -> Vec<T> {
        std::mem::take(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

/// A stream must be connected before a run uses it, and a new connection replaces the last.
/// Callbacks run on the thread that started the run; their error or panic becomes its error.
impl Engine {
    /// Feeds a stream from a buffer of whole transfers, in order, starting again after the last.
    pub fn connect_input<T: Element>(
        &mut self,
        stream: &InputStream<T>,
        values: impl Into<Vec<T>>,
    ) -> Result<()> {
        let (values, definition) = (values.into(), self.instance.definition());
        let known = definition.find(&definition.input_streams, stream.id())?;
        let each = known.count * known.element_type.size() / size_of::<T>();
        ensure!(
            values.len() >= each && values.len().is_multiple_of(each),
            "stream {:?} moves {each} elements at a time, but its buffer holds {}",
            known.name,
            values.len()
        );
        let mut next = 0;
        self.connect_input_callback(stream, move |transfer| {
            transfer.copy_from_slice(&values[next..next + each]);
            next = (next + each).checked_rem(values.len()).unwrap_or(0);
            Ok(())
        })
    }

    /// Has `fill` give the elements of each transfer, which start as zeros.
    pub fn connect_input_callback<T: Element>(
        &mut self,
        stream: &InputStream<T>,
        mut fill: impl FnMut(&mut [T]) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let source = move |bytes: &mut [u8]| {
            fill(bytemuck::checked::try_cast_slice_mut(bytes).map_err(Error::invalid)?)
        };
        self.instance.connect_source(stream.id(), Box::new(source))
    }

    /// Keeps all that a stream sends in a buffer that grows.
    pub fn connect_output<T: Element>(&mut self, stream: &OutputStream<T>) -> Result<Collected<T>> {
        let collected = Collected::default();
        let buffer = collected.clone();
        self.connect_output_callback(stream, move |transfer| {
            let mut values = buffer.0.lock().unwrap_or_else(PoisonError::into_inner);
            values
                .try_reserve(transfer.len())
                .map_err(Error::out_of_memory)?;
            values.extend_from_slice(transfer);
            Ok(())
        })?;
        Ok(collected)
    }

    /// Calls `take` with the elements of each transfer.
    pub fn connect_output_callback<T: Element>(
        &mut self,
        stream: &OutputStream<T>,
        mut take: impl FnMut(&[T]) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let sink = move |bytes: &[u8]| {
            take(bytemuck::checked::try_cast_slice(bytes).map_err(Error::invalid)?)
        };
        self.instance.connect_sink(stream.id(), Box::new(sink))
    }

    /// Sends each line that the programs [print](crate::Graph::print) to `printer`, not to standard
    /// output.
    pub fn connect_printer(&mut self, printer: impl FnMut(&str) + Send + 'static) {
        self.instance.connect_printer(Box::new(printer));
    }
}
