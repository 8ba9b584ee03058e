//! The work on either side of a fold, which is often no more than a copy.

use std::slice;

use tremula_kernel::Machine;
use tremula_map::StridedBlock;
use tremula_moves::BlockCopy;
use tremula_types::{ElementType, Formula};

use crate::job::is_identity;

/// A formula with one result, over two-dimensional blocks with any strides.
pub enum Evaluator {
    Copy(BlockCopy),
    Formula {
        block: StridedBlock,
        operands: usize,
    },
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
        if let (&[(ty, from), (_, to)], true) = (operands, is_identity(formula)) {
            return Self::Copy(BlockCopy::with_byte_strides(
                machine.level,
                ty.size(),
                from,
                to,
            ));
        }
        let elements = |(ty, strides): &(ElementType, [isize; 2])| {
            strides.map(|stride| stride / ty.size() as isize)
        };
        let strides: Vec<_> = operands.iter().map(elements).collect();
        let (inputs, output) = strides.split_at(strides.len() - 1);
        let block = StridedBlock::new(formula, inputs, output, rows, columns, machine);
        Self::Formula {
            block,
            operands: operands.len(),
        }
    }

    /// The formula's own scratch, and then a list of addresses.
    pub fn scratch_bytes(&self) -> usize {
        match self {
            Self::Copy(_) => 0,
            Self::Formula { block, operands } => {
                block.scratch_bytes() + operands * size_of::<*mut u8>()
            }
        }
    }

    /// Evaluates the block whose first element in each operand is at `address(operand)`.
    ///
    /// # Safety
    /// The inputs can be read and the output written. Scratch is aligned to 64.
    #[inline]
    pub unsafe fn run(
        &self,
        address: impl Fn(usize) -> *mut u8,
        rows: usize,
        columns: usize,
        scratch: *mut u8,
    ) {
        // SAFETY: the caller vouches for the block, and scratch is laid out as it was counted.
        unsafe {
            match self {
                Self::Copy(copy) => copy.run(address(0), address(1), rows, columns),
                Self::Formula { block, operands } => {
                    let list = scratch.add(block.scratch_bytes()).cast::<*mut u8>();
                    (0..*operands).for_each(|at| list.add(at).write(address(at)));
                    block.run(
                        slice::from_raw_parts(list, *operands),
                        rows,
                        columns,
                        scratch,
                    );
                }
            }
        }
    }
}
