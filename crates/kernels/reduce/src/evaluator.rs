//! A formula over two-dimensional blocks with any strides.

use std::slice;

use tremula_kernel::Machine;
use tremula_map::{Along, BlockKernel, Rows};
use tremula_moves::BlockCopy;
use tremula_types::{ElementType, Formula};

use crate::job::is_identity;

/// Rows shorter than this are packed end to end, so that the formula runs on full vectors.
const SHORT_ROW: usize = 16;

/// How the formula's kernel sees one operand.
struct Port {
    row_stride: isize,
    /// For strides that the kernel does not take: the copy to or from scratch, and its place there.
    staged: Option<(BlockCopy, usize)>,
}

enum Method {
    Copy(BlockCopy),
    Formula {
        kernel: BlockKernel,
        ports: Vec<Port>,
        /// The columns of a whole block, if the rows of such a block touch in every operand.
        joins_at: Option<usize>,
    },
}

pub struct Evaluator {
    method: Method,
    pub scratch_bytes: usize,
}

impl Evaluator {
    /// `operands` has the type of each input and then the output, with its strides in bytes
    /// between rows and between columns. No block is larger than `[rows, columns]`.
    pub fn new(
        formula: &Formula,
        operands: &[(ElementType, [isize; 2])],
        [rows, columns]: [usize; 2],
        machine: &Machine,
    ) -> Self {
        let copy = |ty: ElementType, from, to| BlockCopy::with_byte_strides(machine.level, ty.size(), from, to);
        if let (&[(ty, from), (_, to)], true) = (operands, is_identity(formula)) {
            let method = Method::Copy(copy(ty, from, to));
            return Self { method, scratch_bytes: 0 };
        }
        let mut scratch_bytes = (operands.len() * size_of::<Rows>()).next_multiple_of(64);
        let (mut ports, mut inputs, mut joins) = (Vec::new(), Vec::new(), true);
        for (at, &(ty, strides)) in operands.iter().enumerate() {
            let is_input = at + 1 < operands.len();
            let packed = [(columns * ty.size()) as isize, ty.size() as isize];
            let packs = columns < SHORT_ROW && rows > 1 && strides != packed && strides != [0, 0];
            let is_column = is_input && strides[1] == 0;
            let staged = (packs || columns > 1 && strides[1] != packed[1] && !is_column).then(|| {
                let place = scratch_bytes;
                scratch_bytes += (rows * columns * ty.size()).next_multiple_of(64);
                let [from, to] = if is_input { [strides, packed] } else { [packed, strides] };
                (copy(ty, from, to), place)
            });
            let seen = if staged.is_some() { packed } else { strides };
            joins &= seen == packed || is_input && seen == [0, 0];
            if is_input {
                inputs.push(if seen[1] == 0 { Along::Rows } else { Along::Columns });
            }
            ports.push(Port { row_stride: seen[0], staged });
        }
        let kernel = BlockKernel::new(formula, &inputs, machine);
        let joins_at = joins.then_some(columns);
        Self { method: Method::Formula { kernel, ports, joins_at }, scratch_bytes }
    }

    /// Evaluates the block whose first element in each operand is at `address(operand)`.
    ///
    /// # Safety
    /// The inputs can be read and the output written. Scratch is aligned to 64.
    #[inline]
    pub unsafe fn run(&self, address: impl Fn(usize) -> *mut u8, rows: usize, columns: usize, scratch: *mut u8) {
        // SAFETY: the caller vouches for the block, and scratch has room for what is staged.
        unsafe {
            let (kernel, ports, joins_at) = match &self.method {
                Method::Copy(copy) => return copy.run(address(0), address(1), rows, columns),
                Method::Formula { kernel, ports, joins_at } => (kernel, ports, *joins_at),
            };
            let (table, output) = (scratch.cast::<Rows>(), ports.len() - 1);
            for (at, port) in ports.iter().enumerate() {
                let seen = port.staged.map_or(address(at), |(_, place)| scratch.add(place));
                if let Some((copy, _)) = port.staged.as_ref().filter(|_| at != output) {
                    copy.run(address(at), seen, rows, columns);
                }
                table.add(at).write(Rows::new(seen, port.row_stride));
            }
            let table = slice::from_raw_parts(table, ports.len());
            if joins_at == Some(columns) {
                kernel.run(table, 1, rows * columns);
            } else {
                kernel.run(table, rows, columns);
            }
            if let Some((copy, place)) = &ports[output].staged {
                copy.run(scratch.add(*place), address(output), rows, columns);
            }
        }
    }
}
