//! Takes blocks of sums through an epilogue and into the output.

mod chain;

use std::slice;

use chain::Chain;
use tremula_kernel::{Epilogue, Finish, Machine, Operand};
use tremula_map::StridedBlock;
use tremula_moves::BlockCopy;
use tremula_types::{ElementType, Formula, Term};

use crate::matrix::{Matrix, offset};

/// What a kernel hands to [`Block::complete`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sums {
    /// Floats to which it has applied [`Block::finish`].
    Finished,
    /// Floats as they were summed.
    Raw,
    /// Doubles as they were summed.
    Double,
}

impl Sums {
    pub(crate) fn ty(self) -> ElementType {
        match self {
            Self::Double => ElementType::Double,
            _ => ElementType::Float,
        }
    }
}

/// The blocks of sums that a kernel makes. Their columns are adjacent.
#[derive(Clone, Copy, Debug)]
pub struct Blocks {
    /// What they hold.
    pub sums: Sums,
    /// The axes of the output that their rows and their columns run along.
    pub axes: [usize; 2],
    /// The most rows and columns in one.
    pub most: [usize; 2],
    /// Elements between their rows.
    pub stride: isize,
}

/// The way from a kernel's sums to an output of any type and strides.
///
/// Bias, residual and clamp go to the register tile, when it offers. The rest is one generated
/// loop over each finished block.
pub struct Finisher {
    /// The output, then the epilogue's operands, whose indices are thus the formula's.
    operands: Vec<Operand>,
    axes: [usize; 2],
    chain: Chain,
    rest: Rest,
}

enum Rest {
    /// The sums are the result.
    Copy(BlockCopy),
    /// A formula of the sums and of these operands, the last of which is the output.
    Formula(StridedBlock, Vec<usize>),
}

impl Finisher {
    /// Plans for `blocks`.
    pub fn new(
        output: &Operand,
        epilogue: Option<&Epilogue>,
        blocks: Blocks,
        machine: &Machine,
    ) -> Self {
        let Blocks {
            sums,
            axes,
            most,
            stride,
        } = blocks;
        let offered = epilogue.filter(|_| sums == Sums::Finished);
        let (chain, done) = offered.and_then(|it| Chain::find(it, axes)).unzip();
        let (mut formula, mut inputs) = match epilogue {
            Some(epilogue) => chain::remainder(&epilogue.formula, done, sums.ty()),
            None => (identity(sums.ty()), Vec::new()),
        };
        formula.outputs[0] = formula.cast(formula.outputs[0], output.ty);

        let mut operands = vec![output.clone()];
        operands.extend(epilogue.iter().flat_map(|it| it.operands.clone()));
        let strides = |operand: usize| axes.map(|axis| operands[operand].strides[axis]);
        let rest = if formula.nodes.len() == 1 {
            Rest::Copy(BlockCopy::new(
                machine.level,
                output.ty.size(),
                [stride, 1],
                strides(0),
            ))
        } else {
            let mut read = vec![[stride, 1]];
            read.extend(inputs.iter().copied().map(strides));
            inputs.push(0);
            let block =
                StridedBlock::new(&formula, &read, &[strides(0)], most[0], most[1], machine);
            Rest::Formula(block, inputs)
        };
        Self {
            operands,
            axes,
            chain: chain.unwrap_or_default(),
            rest,
        }
    }

    /// The stride between the output's rows, if sums can be made in the output itself.
    pub fn in_place(output: &Operand, axes: [usize; 2], sums: Sums) -> Option<isize> {
        (output.ty == sums.ty() && output.strides[axes[1]] == 1).then(|| output.strides[axes[0]])
    }

    /// Whether [`Block::complete`] has anything to do to finished sums that lie in the output.
    pub fn has_formula(&self) -> bool {
        matches!(self.rest, Rest::Formula(..))
    }

    /// The scratch that [`Block::complete`] needs, a multiple of 64.
    pub fn scratch_bytes(&self) -> usize {
        match &self.rest {
            Rest::Copy(_) => 0,
            Rest::Formula(block, operands) => {
                let pointers = (1 + operands.len()) * size_of::<*mut u8>();
                block.scratch_bytes() + pointers.next_multiple_of(64)
            }
        }
    }

    /// The machine code that finishes blocks, if any was generated.
    pub fn listing(&self) -> Option<String> {
        match &self.rest {
            Rest::Copy(_) => None,
            Rest::Formula(block, _) => block.kernel().listing(),
        }
    }

    /// The block that starts at `index` of the output. `operands` are the output and then the
    /// epilogue's operands. Trailing zeros of the index may be left out.
    #[inline]
    pub fn at<'a>(&'a self, operands: &'a [*mut u8], index: &'a [usize]) -> Block<'a> {
        Block {
            finisher: self,
            operands,
            index,
            row: 0,
            column: 0,
        }
    }
}

fn identity(ty: ElementType) -> Formula {
    let mut formula = Formula::default();
    formula.outputs = vec![formula.push(ty, Term::Input(0))];
    formula
}

/// The corner of a block of the output.
#[derive(Clone, Copy)]
pub struct Block<'a> {
    finisher: &'a Finisher,
    operands: &'a [*mut u8],
    index: &'a [usize],
    row: usize,
    column: usize,
}

impl Block<'_> {
    /// The block this many rows and columns further on.
    #[inline]
    pub fn moved(self, rows: usize, columns: usize) -> Self {
        Self {
            row: self.row + rows,
            column: self.column + columns,
            ..self
        }
    }

    /// The block's own memory.
    #[inline]
    pub fn output(&self) -> Matrix {
        self.matrix(0)
    }

    /// What the register tile does to the block's sums once they are whole.
    #[inline]
    pub fn finish(&self) -> Finish {
        let chain = &self.finisher.chain;
        let floats = |operand| self.matrix(operand).at.cast_const().cast();
        let bounds = [
            chain.low.unwrap_or(f32::NEG_INFINITY),
            chain.high.unwrap_or(f32::INFINITY),
        ];
        Finish {
            column_bias: chain.column_bias.map(floats),
            row_bias: chain.row_bias.map(floats),
            residual: (chain.residual).map(|it| (floats(it), self.matrix(it).strides[0])),
            clamp: chain.low.or(chain.high).map(|_| bounds),
        }
    }

    /// Does what is left of the epilogue to a block of sums, and stores the result. The sums may
    /// be in [`Block::output`].
    ///
    /// # Safety
    /// The processor has the planned level. The sums are as [`Blocks`] says, the operands cover
    /// the block, and `scratch` is aligned to 64 and has [`Finisher::scratch_bytes`].
    #[inline]
    pub unsafe fn complete<T>(
        &self,
        sums: *const T,
        rows: usize,
        columns: usize,
        scratch: *mut u8,
    ) {
        let sums = sums.cast_mut().cast::<u8>();
        // SAFETY: the caller vouches for the memory. The pointers follow the block's own scratch.
        unsafe {
            match &self.finisher.rest {
                Rest::Copy(copy) => {
                    let output = self.output().at;
                    if output != sums {
                        copy.run(sums, output, rows, columns);
                    }
                }
                Rest::Formula(block, operands) => {
                    let pointers = scratch.add(block.scratch_bytes()).cast::<*mut u8>();
                    pointers.write(sums);
                    for (slot, &operand) in operands.iter().enumerate() {
                        pointers.add(1 + slot).write(self.matrix(operand).at);
                    }
                    let pointers = slice::from_raw_parts(pointers, 1 + operands.len());
                    block.run(pointers, rows, columns, scratch);
                }
            }
        }
    }

    #[inline]
    fn matrix(&self, operand: usize) -> Matrix {
        let Operand { ty, strides } = &self.finisher.operands[operand];
        let axes = self.finisher.axes.map(|axis| strides[axis]);
        Matrix::new(self.operands[operand], *ty, axes)
            .offset(offset(self.index, strides))
            .moved(self.row, self.column)
    }
}
