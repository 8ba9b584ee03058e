//! Gathers, scatters, sorts and scans.

use std::cmp::Ordering;

use tremula_graph::Tensor;
use tremula_graph::ir::{Addressing, Gather, Scan, Scatter, Sort};
use tremula_types::{BinaryOp, ElementType, Scalar, ScatterOp, SortOrder};

use super::Interpreter;
use crate::binary;
use crate::reduction::{accumulate, broadcast_position, identity};

impl Interpreter {
    pub(super) fn gather(&mut self, Gather { from, output }: &Gather) {
        let table = self.load(&from.table);
        let picked: Vec<_> = self
            .addresses(from, output.shape())
            .into_iter()
            .map(|at| at.map_or(0, |at| table[at]))
            .collect();
        self.store(output, &picked);
    }

    pub(super) fn scatter(&mut self, Scatter { op, updates, to }: &Scatter) {
        let (ty, mut table) = (updates.element_type(), self.load(&to.table));
        let combine = match op {
            ScatterOp::Replace => None,
            ScatterOp::Add if ty == ElementType::Bool => Some(BinaryOp::Or),
            ScatterOp::Add => Some(BinaryOp::Add),
            ScatterOp::Mul => Some(BinaryOp::Mul),
            ScatterOp::Min => Some(BinaryOp::Min),
            ScatterOp::Max => Some(BinaryOp::Max),
        };
        for (at, update) in self
            .addresses(to, updates.shape())
            .into_iter()
            .zip(self.load(updates))
        {
            let Some(at) = at else { continue };
            let [old, new] = [table[at], update].map(|bits| Scalar::from_bits(ty, bits));
            table[at] = combine.map_or(update, |op| binary(op, ty, old, new).to_bits(ty));
        }
        self.store(&to.table, &table);
    }

    /// For each position of `shape`, the addressed position of the table, unless an index is out of
    /// range.
    fn addresses(
        &self,
        Addressing { table, indices }: &Addressing,
        shape: &[usize],
    ) -> Vec<Option<usize>> {
        let (indexed, rest) = table.shape().split_at(indices.len());
        let values: Vec<_> = indices.iter().map(|list| self.read(list)).collect();
        let address = |position| {
            let mut entry = 0;
            for ((list, values), &size) in indices.iter().zip(&values).zip(indexed) {
                let index =
                    values[broadcast_position(position, shape, list.shape())].to_integer()?;
                let index = if index < 0 {
                    index + size as i128
                } else {
                    index
                };
                entry = entry * size + usize::try_from(index).ok().filter(|&index| index < size)?;
            }
            Some(entry * rest.iter().product::<usize>() + broadcast_position(position, shape, rest))
        };
        (0..shape.iter().product()).map(address).collect()
    }

    pub(super) fn sort(&mut self, sort: &Sort) {
        let is_nan = |value: &Scalar| value.to_f64().is_nan();
        let ascending = |a: &Scalar, b: &Scalar| match (a, b) {
            (Scalar::Int(a), Scalar::Int(b)) => a.cmp(b),
            _ => a
                .to_f64()
                .partial_cmp(&b.to_f64())
                .unwrap_or(is_nan(a).cmp(&is_nan(b))),
        };
        let mut kept = Vec::new();
        for line in self.lines(&sort.input, sort.axis) {
            let mut line: Vec<_> = line.into_iter().zip(0i64..).collect();
            line.sort_by(|(a, _), (b, _)| {
                let nans = if sort.nan_first {
                    is_nan(b).cmp(&is_nan(a))
                } else {
                    Ordering::Equal
                };
                nans.then(if sort.order == SortOrder::Ascending {
                    ascending(a, b)
                } else {
                    ascending(b, a)
                })
            });
            kept.extend_from_slice(&line[..sort.k]);
        }
        if let Some(values) = &sort.values {
            self.write(
                &axis_last(values, sort.axis),
                kept.iter().map(|&(value, _)| value),
            );
        }
        if let Some(indices) = &sort.indices {
            self.write(
                &axis_last(indices, sort.axis),
                kept.iter().map(|&(_, index)| index.into()),
            );
        }
    }

    pub(super) fn scan(
        &mut self,
        &Scan {
            op,
            ref input,
            axis,
            exclusive,
            ref output,
        }: &Scan,
    ) {
        let (ty, mut totals) = (input.element_type(), Vec::new());
        for line in self.lines(input, axis) {
            let mut total = identity(op, ty);
            for value in line {
                let before = total;
                total = accumulate(op, ty, total, value);
                totals.push(if exclusive { before } else { total });
            }
        }
        self.write(&axis_last(output, axis), totals);
    }

    fn lines(&self, tensor: &Tensor, axis: usize) -> Vec<Vec<Scalar>> {
        self.read(&axis_last(tensor, axis))
            .chunks(tensor.shape()[axis])
            .map(<[_]>::to_vec)
            .collect()
    }
}

fn axis_last(tensor: &Tensor, axis: usize) -> Tensor {
    tensor
        .dim_roll(axis, tensor.rank() - 1)
        .expect("the graph checked the axis")
}
