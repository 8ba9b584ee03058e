//! Steps that run the user's code or talk to the host: vertices, streams and printing.

use std::fmt::{self, Display};
use std::io::Write;
use std::slice;
use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;
use tremula_graph::ir::{Access, Definition, Field, FieldData, Stream, catch_panic};
use tremula_graph::{ComputeSet, ElementType, Error, Result, Scalar, Tensor};

use crate::crew::Crew;
use crate::memory::check_memory;

/// Room for one printed element, in a string that doubles as it grows.
const LONGEST_ENTRY: usize = 64;

/// Fills the bytes of one transfer from the host.
pub type Source = Box<dyn FnMut(&mut [u8]) -> Result<()> + Send>;
/// Takes the bytes of one transfer to the host.
pub type Sink = Box<dyn FnMut(&[u8]) -> Result<()> + Send>;
/// Takes one printed line, without its line break.
pub type Printer = Box<dyn FnMut(&str) + Send>;

/// The operands of an action are in row-major order with no gaps.
pub enum Action {
    /// `operands` has, for each vertex, the operand of each field.
    Execute {
        set: ComputeSet,
        operands: Vec<Vec<usize>>,
        workers: usize,
    },
    Print {
        title: Arc<str>,
        tensor: Tensor,
    },
    Receive(usize),
    Send(usize),
}

/// What the host has attached to an engine.
pub struct Connections {
    pub sources: Vec<Option<Source>>,
    pub sinks: Vec<Option<Sink>>,
    pub printer: Option<Printer>,
}

/// Makes every nonzero byte of bool data 1, the only true that kernels and Rust know.
pub fn normalise(ty: ElementType, bytes: &mut [u8]) {
    if ty == ElementType::Bool {
        bytes
            .iter_mut()
            .for_each(|byte| *byte = u8::from(*byte != 0));
    }
}

fn call<T>(
    stream: &Stream,
    end: &mut Option<T>,
    transfer: impl FnOnce(&mut T, usize) -> Result<()>,
) -> Result<()> {
    let bytes = stream.count * stream.element_type.size();
    let end = end
        .as_mut()
        .ok_or_else(|| Error::invalid("it is not connected"));
    end.and_then(|end| catch_panic(|| transfer(end, bytes)))
        .map_err(|error| error.context(format_args!("stream {:?}", stream.name)))
}

impl Action {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Execute { .. } => "vertices",
            Self::Print { .. } => "print",
            Self::Receive(_) | Self::Send(_) => "stream",
        }
    }

    /// # Safety
    /// The operands are those of the action's step, and nothing else uses them meanwhile.
    pub unsafe fn run(
        &self,
        operands: &[*mut u8],
        definition: &Definition,
        connections: &mut Connections,
        crew: &mut Crew,
    ) -> Result<()> {
        // What the user's code costs is unknown, so the clock is read around all of it.
        crew.spend(u64::MAX)?;
        match self {
            Self::Execute {
                set,
                operands: fields,
                workers,
            } => {
                // SAFETY: the caller vouches for the operands.
                unsafe { execute(set, fields, *workers, operands, crew) }
            }
            Self::Print { title, tensor } => {
                // SAFETY: the operand holds the tensor.
                let bytes = unsafe { slice::from_raw_parts(operands[0], tensor.num_bytes()) };
                let entries = tensor.shape().iter().take_while(|&&size| size > 0);
                check_memory(entries.product::<usize>() * LONGEST_ENTRY)?;
                let line = format!(
                    "{title}: {}",
                    Nested {
                        ty: tensor.element_type(),
                        shape: tensor.shape(),
                        bytes
                    }
                );
                match &mut connections.printer {
                    Some(printer) => printer(&line),
                    None => writeln!(std::io::stdout(), "{line}")?,
                }
                Ok(())
            }
            Self::Receive(index) => {
                let stream = &definition.input_streams[*index];
                call(stream, &mut connections.sources[*index], |source, len| {
                    // SAFETY: the operand holds one transfer. It may be a caller's fresh buffer, or
                    // hold another tensor's values, so it is cleared first.
                    let bytes = unsafe {
                        operands[0].write_bytes(0, len);
                        slice::from_raw_parts_mut(operands[0], len)
                    };
                    source(bytes).map(|()| normalise(stream.element_type, bytes))
                })
            }
            Self::Send(index) => call(
                &definition.output_streams[*index],
                &mut connections.sinks[*index],
                |sink, len| {
                    // SAFETY: the operand holds one transfer.
                    sink(unsafe { slice::from_raw_parts(operands[0], len) })
                },
            ),
        }
    }
}

/// # Safety
/// As for [`Action::run`].
unsafe fn execute(
    set: &ComputeSet,
    fields: &[Vec<usize>],
    workers: usize,
    operands: &[*mut u8],
    crew: &mut Crew,
) -> Result<()> {
    let buffers = &tremula_kernel::Buffers {
        operands,
        packed: std::ptr::null_mut(),
        workspace: std::ptr::null_mut(),
    };
    let failure = OnceLock::new();
    crew.share(fields.len(), u64::MAX, |number, _| {
        let (vertex, buffers) = (&set.vertices()[number], *buffers);
        let data = |(field, &operand): (&Field, &usize)| {
            let (start, len) = (buffers.operands[operand], field.tensor.num_bytes());
            // SAFETY: the graph refuses a set in which a written element is in two fields.
            unsafe {
                match field.access {
                    Access::Read => FieldData::Shared(slice::from_raw_parts(start, len)),
                    _ => FieldData::Exclusive(slice::from_raw_parts_mut(start, len)),
                }
            }
        };
        let mut data: SmallVec<[_; 8]> = vertex
            .fields()
            .iter()
            .zip(&fields[number])
            .map(data)
            .collect();
        if failure.get().is_none()
            && let Err(error) = vertex.run(workers, &mut data)
        {
            failure.get_or_init(|| error);
        }
    })?;
    failure.into_inner().map_or(Ok(()), Err)
}

/// Prints elements in nested brackets.
struct Nested<'a> {
    ty: ElementType,
    shape: &'a [usize],
    bytes: &'a [u8],
}

impl Display for Nested<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [size, shape @ ..] = self.shape else {
            return Scalar::read(self.ty, self.bytes).fmt(f);
        };
        f.write_str("[")?;
        for index in 0..*size {
            let each = self.bytes.len() / size;
            let entry = Nested {
                ty: self.ty,
                shape,
                bytes: &self.bytes[index * each..][..each],
            };
            write!(f, "{}{entry}", if index > 0 { ", " } else { "" })?;
        }
        f.write_str("]")
    }
}
