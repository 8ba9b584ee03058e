//! Running sums, products and extremes along one dimension.

use std::slice;

use tremula_kernel::{Buffers, Kernel, Machine, Operand, Routine};
use tremula_types::ReduceOp;

use crate::{
    lines::{BUNDLE, Lines},
    nest::for_each_step,
    number::{Combine, Greatest, Least, Number, Product, Sum, with_number},
};

const INPUT: usize = 0;
const OUTPUT: usize = 1;

/// A scan. Floating-point totals are kept in double, so a sum of any length is rounded once.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scan {
    /// `Add`, `Mul`, `Min` or `Max`.
    pub op: ReduceOp,
    /// The shape of both operands.
    pub shape: Vec<usize>,
    /// The dimension to run along.
    pub axis: usize,
    /// Whether each result leaves out its own element, so that the first is the identity.
    pub exclusive: bool,
    /// Operand 0, of a floating-point or integer type.
    pub input: Operand,
    /// Operand 1, of the same type.
    pub output: Operand,
}

impl Scan {
    /// Plans the scan.
    ///
    /// # Panics
    /// For another operation or type than those above.
    pub fn plan(&self, machine: &Machine) -> Routine {
        if self.shape.contains(&0) {
            return crate::nothing("scan");
        }
        let body = with_number!(self.input.ty, T => match self.op {
            ReduceOp::Add => scan::<T, Sum> as Body,
            ReduceOp::Mul => scan::<T, Product>,
            ReduceOp::Min => scan::<T, Least>,
            ReduceOp::Max => scan::<T, Greatest>,
            op => panic!("there is no scan by {op}"),
        });
        let lines = Lines::new(
            &self.shape,
            self.axis,
            [&self.input, &self.output],
            32,
            machine,
        );
        let description = format!("scan by {} of lines of {}", self.op, lines.length);
        let exclusive = self.exclusive;
        Routine::single(
            Scanner {
                lines,
                exclusive,
                body,
            },
            description,
        )
    }
}

/// Scans a bundle, given its first elements, its number of lines and the task's scratch.
type Body = unsafe fn(&Scanner, [*mut u8; 2], usize, *mut u8);

struct Scanner {
    lines: Lines<2>,
    exclusive: bool,
    body: Body,
}

impl Kernel for Scanner {
    fn tasks(&self) -> usize {
        self.lines.tasks
    }

    fn scratch_bytes(&self) -> usize {
        BUNDLE * size_of::<f64>()
    }

    unsafe fn run(&self, task: usize, buffers: &Buffers, scratch: *mut u8) {
        let operands = [INPUT, OUTPUT].map(|operand| buffers.operands[operand]);
        for (first, count) in self.lines.of_task(task, operands) {
            // SAFETY: the bundle lies in the planned operands, and `body` is for their type.
            unsafe { (self.body)(self, first, count, scratch) };
        }
    }
}

unsafe fn scan<T: Number, C: Combine>(
    plan: &Scanner,
    first: [*mut u8; 2],
    count: usize,
    scratch: *mut u8,
) {
    let (lines, exclusive) = (&plan.lines, plan.exclusive);
    let advance = |total: &mut T::Total, element: T| {
        let before = *total;
        *total = C::combine(before, element.widen());
        T::narrow(if exclusive { before } else { *total })
    };
    let elements =
        |line, at| [INPUT, OUTPUT].map(|operand| lines.element::<T>(&first, operand, line, at));
    // SAFETY: every position is in the bundle, and scratch holds a total for each of its lines.
    unsafe {
        if lines.are_interleaved() {
            let totals = scratch.cast::<T::Total>();
            slice::from_raw_parts_mut(totals, count).fill(C::identity());
            for at in 0..lines.length {
                let [from, to] = elements(0, at);
                for_each_step::<T, 2>(lines.across, count, |line, [read, write]| {
                    *to.byte_offset(write) =
                        advance(&mut *totals.add(line), *from.byte_offset(read));
                });
            }
        } else {
            for line in 0..count {
                let ([from, to], mut total) = (elements(line, 0), C::identity());
                for_each_step::<T, 2>(lines.along, lines.length, |_, [read, write]| {
                    *to.byte_offset(write) = advance(&mut total, *from.byte_offset(read));
                });
            }
        }
    }
}
