//! Plans for the steps that move elements about.

use tremula_kernel::{Machine, Operand};
use tremula_moves::{Index, Indexing, Scan, Sort, StridedCopy};

use super::{Plan, operand};
use crate::ir::{Op, Problem, View};

pub fn plan(
    Problem {
        op,
        inputs,
        outputs,
    }: &Problem,
    machine: &Machine,
) -> Plan {
    let (input, output, count) = (&inputs[0], &outputs[0], inputs.len());
    let (shape, in_order) = (input.shape.to_vec(), 0..count + outputs.len());
    match *op {
        Op::Copy => {
            let copy = StridedCopy {
                shape,
                source: operand(input),
                destination: operand(output),
            };
            Plan::new("copy", copy.plan(machine), in_order)
        }
        Op::Gather => {
            let routine = indexing(input, output, &inputs[1..]).plan_gather(machine);
            Plan::new("gather", routine, [0, count].into_iter().chain(1..count))
        }
        Op::Scatter(op) => {
            let routine = indexing(output, input, &inputs[1..]).plan_scatter(op, machine);
            Plan::new("scatter", routine, [count].into_iter().chain(0..count))
        }
        Op::Sort(ref sorting) => {
            let sort = Sort {
                shape,
                axis: sorting.axis,
                k: output.shape[sorting.axis],
                order: sorting.order,
                nan_first: sorting.nan_first,
                input: operand(input),
                values: sorting.values.then(|| operand(output)),
                indices: outputs.get(usize::from(sorting.values)).map(operand),
            };
            Plan::new("sort", sort.plan(machine), in_order)
        }
        Op::Scan {
            op,
            axis,
            exclusive,
        } => {
            let scan = Scan {
                op,
                shape,
                axis,
                exclusive,
                input: operand(input),
                output: operand(output),
            };
            Plan::new("scan", scan.plan(machine), in_order).with_flops(output.count(), 1)
        }
        _ => unreachable!("{op:?} has no kernel"),
    }
}

/// Each index drives one of the table's leading axes.
fn indexing(table: &View, dense: &View, indices: &[View]) -> Indexing {
    let index = |(index, (size, stride))| Index {
        operand: operand(index),
        size,
        stride,
    };
    Indexing {
        shape: dense.shape.to_vec(),
        table: Operand {
            ty: table.ty,
            strides: table.strides[indices.len()..].to_vec(),
        },
        dense: operand(dense),
        indices: indices.iter().zip(table.axes()).map(index).collect(),
    }
}
