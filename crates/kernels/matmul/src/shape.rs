//! A product in its simplest form, with as few batch dimensions as its strides allow.

use std::mem;

use tremula_kernel::{Buffers, Epilogue, Machine, Operand};
use tremula_types::ElementType;

use crate::{
    Blocks, Finisher, Matmul, Sums,
    matrix::{Matrix, offset},
};

/// Where the output, and after it the epilogue's operands, stand among a run's operands.
pub const OUTPUT: usize = 2;

/// A place in the batch. Dimensions of size one are dropped, so no batch needs more.
pub type BatchIndex = [usize; usize::BITS as usize];

/// Where a factor's elements are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Home {
    /// In the operand with this index.
    Operand(usize),
    /// This many bytes into the packed buffer.
    Packed(usize),
}

/// A or B.
#[derive(Clone, Debug)]
pub struct Factor {
    pub ty: ElementType,
    /// Over the batch, then over its rows and columns.
    pub strides: Vec<isize>,
    pub constant: bool,
    pub home: Home,
    /// The operand that holds a quarter's metadata.
    pub metadata: Option<usize>,
}

impl Factor {
    /// The strides between its rows and between its columns.
    #[inline]
    pub fn matrix_strides(&self) -> [isize; 2] {
        *self.strides.last_chunk().expect("a matrix has two axes")
    }

    /// Whether it is floats with adjacent columns.
    pub fn is_float_rows(&self) -> bool {
        self.ty == ElementType::Float && self.matrix_strides()[1] == 1
    }

    /// The matrix at an index of the batch.
    ///
    /// # Safety
    /// `buffers` holds the planned operands.
    #[inline]
    pub unsafe fn matrix(&self, buffers: &Buffers, index: &[usize]) -> Matrix {
        let at = match self.home {
            Home::Operand(operand) => buffers.operands[operand],
            Home::Packed(bytes) => buffers.packed.wrapping_add(bytes),
        };
        let matrix = Matrix {
            // SAFETY: the caller vouches for the metadata's byte.
            metadata: (self.metadata).map_or(0, |it| unsafe { *buffers.operands[it] }),
            ..Matrix::new(at, self.ty, self.matrix_strides())
        };
        matrix.offset(offset(index, &self.strides))
    }
}

/// What the methods plan for. It is never empty, though its depth may be zero.
#[derive(Clone, Debug)]
pub struct Shape {
    pub batch: Vec<usize>,
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
    pub a: Factor,
    pub b: Factor,
    pub c: Operand,
    pub epilogue: Option<Epilogue>,
}

impl Shape {
    pub fn new(matmul: &Matmul) -> Self {
        let mut spare = OUTPUT + 1 + matmul.epilogue.as_ref().map_or(0, |it| it.operands.len());
        let mut factor = |index: usize, operand: &Operand| {
            let metadata = (operand.ty == ElementType::Quarter).then_some(spare);
            spare += usize::from(metadata.is_some());
            Factor {
                ty: operand.ty,
                strides: operand.strides.clone(),
                constant: matmul.constant[index],
                home: Home::Operand(index),
                metadata,
            }
        };
        let mut shape = Self {
            batch: matmul.batch.clone(),
            rows: matmul.rows,
            depth: matmul.depth,
            columns: matmul.columns,
            a: factor(0, &matmul.a),
            b: factor(1, &matmul.b),
            c: matmul.c.clone(),
            epilogue: matmul.epilogue.clone(),
        };
        shape.merge_batch();
        for _ in 0..2 {
            shape.fold_batch_into_rows();
            shape.settle_free_strides();
            shape = shape.transposed();
        }
        shape
    }

    /// The same work, as the product of B's transpose and A's.
    pub fn transposed(&self) -> Self {
        let (mut shape, rank) = (self.clone(), self.batch.len());
        mem::swap(&mut shape.rows, &mut shape.columns);
        mem::swap(&mut shape.a, &mut shape.b);
        shape.strides().for_each(|it| it.swap(rank, rank + 1));
        shape
    }

    /// How many matrices the batch has.
    pub fn products(&self) -> usize {
        self.batch.iter().product()
    }

    fn axes(&self) -> [usize; 2] {
        [self.batch.len(), self.batch.len() + 1]
    }

    /// The stride between C's rows, if such sums can be made in C.
    pub fn in_place(&self, sums: Sums) -> Option<isize> {
        Finisher::in_place(&self.c, self.axes(), sums)
    }

    pub fn finisher(
        &self,
        sums: Sums,
        most: [usize; 2],
        stride: isize,
        machine: &Machine,
    ) -> Finisher {
        let blocks = Blocks {
            sums,
            axes: self.axes(),
            most,
            stride,
        };
        Finisher::new(&self.c, self.epilogue.as_ref(), blocks, machine)
    }

    /// The strides of A, B, C and the epilogue's operands.
    fn strides(&mut self) -> impl Iterator<Item = &mut Vec<isize>> {
        let extras = self.epilogue.iter_mut().flat_map(|it| &mut it.operands);
        [
            &mut self.a.strides,
            &mut self.b.strides,
            &mut self.c.strides,
        ]
        .into_iter()
        .chain(extras.map(|it| &mut it.strides))
    }

    fn remove_batch_axis(&mut self, axis: usize) -> usize {
        self.strides().for_each(|it| _ = it.remove(axis));
        self.batch.remove(axis)
    }

    fn merge_batch(&mut self) {
        for axis in (0..self.batch.len()).rev() {
            let inner = self.batch.get(axis + 1).map(|&size| size as isize);
            if self.batch[axis] == 1 {
                self.remove_batch_axis(axis);
            } else if inner
                .is_some_and(|size| self.strides().all(|it| it[axis] == it[axis + 1] * size))
            {
                let outer = self.remove_batch_axis(axis);
                self.batch[axis] *= outer;
            }
        }
    }

    /// Stacks the matrices that share a B, where their rows continue one another.
    pub fn fold_batch_into_rows(&mut self) {
        for axis in (0..self.batch.len()).rev() {
            let (row, rows) = (self.batch.len(), self.rows as isize);
            if self.b.strides[axis] != 0 {
                continue;
            }
            let mut stacked = self
                .strides()
                .enumerate()
                .filter(|&(operand, _)| operand != 1);
            let continues = stacked.all(|(_, it)| {
                if rows == 1 {
                    it[row] = it[axis];
                }
                rows == 1 || it[axis] == it[row] * rows
            });
            drop(stacked);
            if continues {
                self.rows *= self.remove_batch_axis(axis);
            }
        }
    }

    /// Along an axis with one element any stride will do, so it takes the one that kernels like.
    fn settle_free_strides(&mut self) {
        let row = self.batch.len();
        if self.rows == 1 {
            self.strides().skip(OUTPUT + 1).for_each(|it| it[row] = 0);
            (self.a.strides[row], self.c.strides[row]) = (1, 1);
        }
        if self.depth <= 1 {
            self.a.strides[row + 1] = 1;
        }
    }
}

/// Fills `index` with the place of the batch's matrix number `product`, and returns that part.
#[inline]
pub fn locate<'a>(batch: &[usize], mut product: usize, index: &'a mut BatchIndex) -> &'a [usize] {
    for (at, size) in index.iter_mut().zip(batch).rev() {
        (*at, product) = (product % size, product / size);
    }
    &index[..batch.len()]
}

/// The stride along the last batch dimension.
pub fn apart(strides: &[isize]) -> isize {
    strides.last_chunk().map_or(0, |&[apart, _, _]| apart)
}
