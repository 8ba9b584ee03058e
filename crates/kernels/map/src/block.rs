//! A formula over rows that are each contiguous or a single value.

use std::{fmt, sync::Arc};

use smallvec::SmallVec;
use tremula_kernel::{Level, Machine, stream_fence};
use tremula_types::Formula;

use crate::{
    interpreter::Interpreter,
    lane::{Group, Port, Program},
    lower::lower,
    table::Table,
    x86::Code,
};

pub(crate) const CACHE_LINE: usize = 64;
/// In shorter rows, too many of the cache lines are written in part.
const LEAST_STREAMED_COLUMNS: usize = 512;

/// The direction in which an input's value changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Along {
    /// Each row is contiguous.
    Columns,
    /// Each row has one value, which serves all its columns.
    Rows,
}

/// Where an operand of a block lies.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Rows {
    pub(crate) first: *mut u8,
    pub(crate) stride: isize,
}

impl Rows {
    /// Rows that start at `first` and lie `stride` bytes apart; 0 repeats one row.
    #[inline]
    pub fn new<T>(first: *const T, stride: isize) -> Self {
        Self {
            first: first.cast_mut().cast(),
            stride,
        }
    }

    /// The rest of the block, from a position on.
    #[inline]
    pub(crate) fn at(self, port: Port, row: usize, column: usize) -> Self {
        let offset = row as isize * self.stride + (column * port.column_stride()) as isize;
        Self {
            first: self.first.wrapping_offset(offset),
            ..self
        }
    }
}

/// What is known ahead about the work that a kernel will get.
#[derive(Clone, Copy)]
pub(crate) struct Workload {
    /// The columns in a usual call. Any other number works too.
    pub columns: usize,
    /// Whether such a call has many rows, of which each may lie far from the last.
    pub has_rows: bool,
    /// The elements in all the calls of a run.
    pub elements: usize,
    /// Whether the operands are too large for a core's own cache.
    #[cfg_attr(
        not(all(target_arch = "x86_64", unix)),
        allow(dead_code, reason = "only the x86-64 code generator reads it")
    )]
    pub prefetches: bool,
    /// Whether the results are too many to stay in the cache.
    pub streams: bool,
}

impl Workload {
    /// Cache-sized blocks, as an epilogue gets.
    pub const UNKNOWN: Self = Self {
        columns: 256,
        has_rows: true,
        elements: 0,
        prefetches: false,
        streams: false,
    };
}

/// The elements that plans count as one pass.
pub(crate) fn pass_lanes(machine: &Machine) -> usize {
    machine.level.lanes().max(8)
}

/// A formula, and the program that code would be generated from.
pub(crate) struct Lowered<'a> {
    formula: &'a Formula,
    inputs: Vec<Along>,
    pub program: Program,
    constants: Vec<Group>,
}

impl<'a> Lowered<'a> {
    pub fn new(formula: &'a Formula, inputs: Vec<Along>, machine: &Machine) -> Self {
        let (program, constants) = lower(formula, &inputs, machine.level == Level::Avx512);
        Self {
            formula,
            inputs,
            program,
            constants,
        }
    }
}

/// A compiled formula, to be applied to blocks of any size. It is cheap to clone.
#[derive(Clone)]
pub struct BlockKernel {
    method: Method,
    constants: Arc<[Group]>,
}

#[derive(Clone)]
enum Method {
    Generated(Arc<Code>),
    Streaming {
        plain: Arc<Code>,
        streaming: Arc<Code>,
    },
    Interpreted(Arc<Interpreter>),
    Table(Arc<Table>),
}

impl BlockKernel {
    /// Compiles a formula whose inputs lie as `inputs` says. The results' rows are contiguous.
    pub fn new(formula: &Formula, inputs: &[Along], machine: &Machine) -> Self {
        Self::for_workload(
            Lowered::new(formula, inputs.to_vec(), machine),
            Workload::UNKNOWN,
            machine,
        )
    }

    /// As [`new`](Self::new), but never generating code.
    pub fn interpreted(formula: &Formula, inputs: &[Along], machine: &Machine) -> Self {
        let (program, constants) = lower(formula, inputs, false);
        let method = Method::Interpreted(Arc::new(Interpreter::new(program, machine.level)));
        Self {
            method,
            constants: constants.into(),
        }
    }

    pub(crate) fn for_workload(lowered: Lowered, workload: Workload, machine: &Machine) -> Self {
        let Lowered {
            formula,
            inputs,
            program,
            constants,
        } = lowered;
        let generate = |streams| {
            Code::of(
                &program,
                machine.level,
                Workload {
                    streams,
                    ..workload
                },
            )
        };
        let streaming = (workload.streams && workload.columns >= LEAST_STREAMED_COLUMNS)
            .then(|| generate(true))
            .flatten();
        let with = |method| Self {
            method,
            constants: constants.into(),
        };
        let mut kernel = match (generate(false), streaming) {
            (Some(plain), Some(streaming)) => with(Method::Streaming { plain, streaming }),
            (Some(code), None) => with(Method::Generated(code)),
            (None, _) => Self::interpreted(formula, &inputs, machine),
        };
        if let Some(table) = Table::if_faster(&kernel, workload.elements, pass_lanes(machine)) {
            kernel.method = Method::Table(Arc::new(table));
        }
        kernel
    }

    pub(crate) fn program(&self) -> &Program {
        match &self.method {
            Method::Generated(plain) | Method::Streaming { plain, .. } => plain.program(),
            Method::Interpreted(interpreter) => interpreter.program(),
            Method::Table(table) => table.source().program(),
        }
    }

    /// The machine code that it runs, in Intel's syntax, if it runs generated code.
    pub fn listing(&self) -> Option<String> {
        match &self.method {
            Method::Generated(code)
            | Method::Streaming {
                streaming: code, ..
            } => Some(code.listing(&self.constants)),
            Method::Interpreted(_) => None,
            Method::Table(table) => table.source().listing(),
        }
    }

    /// Computes a block. `operands` are the inputs and then the results.
    ///
    /// # Safety
    /// The processor has the planned level. Each operand holds `rows` rows of its type, of
    /// `columns` elements or of one, as was planned. A result overlaps no other operand, unless it
    /// is exactly one of the inputs.
    #[inline]
    pub unsafe fn run(&self, operands: &[Rows], rows: usize, columns: usize) {
        // SAFETY: the caller vouches for the block, and the constants are the program's.
        unsafe {
            match &self.method {
                Method::Generated(code) => code.run(operands, rows, columns, &self.constants),
                Method::Streaming { plain, streaming } => {
                    self.stream([plain, streaming], operands, rows, columns)
                }
                Method::Interpreted(interpreter) => {
                    interpreter.run(operands, rows, columns, &self.constants)
                }
                Method::Table(table) => table.run(operands, rows, columns),
            }
        }
    }

    /// Runs each row with plain stores up to a cache line's start, and with streaming ones from
    /// there. Results that are also inputs are in the cache already, and gain nothing.
    ///
    /// # Safety
    /// As for [`Self::run`].
    unsafe fn stream(
        &self,
        [plain, streaming]: [&Code; 2],
        operands: &[Rows],
        rows: usize,
        columns: usize,
    ) {
        let ports = &plain.program().ports;
        let first_result = plain.program().inputs();
        let (inputs, results) = operands.split_at(first_result);
        let in_place = inputs
            .iter()
            .any(|input| results.iter().any(|result| result.first == input.first));
        let at = |row, column| -> SmallVec<[Rows; 8]> {
            operands
                .iter()
                .zip(ports)
                .map(|(operand, &port)| operand.at(port, row, column))
                .collect()
        };
        if in_place || columns < LEAST_STREAMED_COLUMNS || operands.len() > 8 {
            // SAFETY: the caller vouches for the block.
            return unsafe { plain.run(operands, rows, columns, &self.constants) };
        }
        for row in 0..rows {
            let start = at(row, 0);
            let head = start[first_result].first.addr().wrapping_neg() % CACHE_LINE
                / ports[first_result].size;
            let rest = at(row, head);
            let mut results = rest.iter().zip(ports).skip(first_result);
            let aligned = results.all(|(result, port)| {
                result
                    .first
                    .addr()
                    .is_multiple_of(port.group_bytes(streaming.lanes()))
            });
            // SAFETY: the two pieces make up the row, and the streaming code gets aligned results.
            unsafe {
                plain.run(&start, 1, head, &self.constants);
                (if aligned { streaming } else { plain }).run(
                    &rest,
                    1,
                    columns - head,
                    &self.constants,
                );
            }
        }
        stream_fence();
    }
}

/// Names the method.
impl fmt::Display for BlockKernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.method {
            Method::Generated(_) => "generated code",
            Method::Streaming { .. } => "generated code that stores past the cache",
            Method::Interpreted(_) => "the interpreter",
            Method::Table(_) => "a table of every result",
        })
    }
}

impl fmt::Debug for BlockKernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
