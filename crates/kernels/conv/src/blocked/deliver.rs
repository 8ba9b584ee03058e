//! Takes a block's sums, of any rank, to the output.

use tremula_kernel::Machine;
use tremula_matmul::{Blocks, Finisher, Sums};

use super::layout::Layout;
use crate::{
    index::{Dims, PerAxis, for_each_index, lay_out, place},
    problem::Convolution,
};

/// Cuts a block into the largest matrices that the finisher can take.
pub struct Deliverer {
    finisher: Finisher,
    order: Dims,
    /// How many axes of `order` lie outside the finisher's rows and columns.
    outer: usize,
    row: usize,
    /// The strides of the output and of each operand of the epilogue.
    strides: Vec<PerAxis<isize>>,
}

impl Deliverer {
    pub fn new(conv: &Convolution, layout: &Layout, machine: &Machine) -> Self {
        let order = layout.sums_order.clone();
        let columns = order.len() - 1;
        let outer = order[..columns]
            .iter()
            .rposition(|&axis| layout.block[axis] > 1)
            .unwrap_or(0);
        let axes = [order[outer], order[columns]];
        let most = [layout.sums_len / layout.sums_row, layout.block[axes[1]]];
        let blocks = Blocks {
            sums: Sums::Raw,
            axes,
            most,
            stride: layout.sums_row as isize,
        };
        Self {
            finisher: Finisher::new(&conv.output, conv.epilogue.as_ref(), blocks, machine),
            order,
            outer,
            row: layout.sums_row,
            strides: conv
                .results()
                .map(|operand| operand.strides.as_slice().into())
                .collect(),
        }
    }

    pub fn scratch_bytes(&self) -> usize {
        self.finisher.scratch_bytes()
    }

    /// # Safety
    /// `sums` holds the box, `results` are the output and the epilogue's operands, and `scratch`
    /// is as large as was asked.
    pub unsafe fn run(
        &self,
        sums: *const f32,
        start: &[usize],
        count: &[usize],
        results: &[*mut u8],
        scratch: *mut u8,
    ) {
        let (row_axis, column_axis) = (self.order[self.outer], self.order[self.order.len() - 1]);
        let mut matrices = Dims::from_slice(count);
        let (mut rows, columns) = (count[row_axis], count[column_axis]);
        matrices[column_axis] = self.row;
        let (sums_strides, _) = lay_out(&matrices, &self.order);
        (matrices[row_axis], matrices[column_axis]) = (1, 1);
        for &axis in self.order[..self.outer]
            .iter()
            .rev()
            .filter(|&&axis| count[axis] > 1)
        {
            if !self
                .strides
                .iter()
                .all(|it| it[axis] == it[row_axis].wrapping_mul(rows as isize))
            {
                break;
            }
            (rows, matrices[axis]) = (rows * count[axis], 1);
        }
        for_each_index(&matrices, |index| {
            let corner: Dims = index
                .iter()
                .zip(start)
                .map(|(at, start)| at + start)
                .collect();
            // SAFETY: the matrix lies within the box, for which the caller vouches.
            unsafe {
                let sums = sums.add(place(index, &sums_strides));
                self.finisher
                    .at(results, &corner)
                    .complete(sums, rows, columns, scratch);
            }
        });
    }
}
