use std::cmp::Ordering;

use fastrand::Rng;
use tremula_harness::{Array, indices, random_input_layout, random_layout, random_shape};
use tremula_kernel::Operand;
use tremula_moves::{Scan, Sort};
use tremula_types::{ElementType, ReduceOp, Scalar, SortOrder};

use crate::{for_each_case, random_type, random_value, run, same};

/// The indices of each line along an axis.
fn lines(shape: &[usize], axis: usize) -> impl Iterator<Item = Vec<Vec<usize>>> {
    let starts = indices(shape).filter(move |index| index[axis] == 0);
    starts.map(move |start| {
        let step = |at| [&start[..axis], &[at], &start[axis + 1..]].concat();
        (0..shape[axis]).map(step).collect()
    })
}

fn output(ty: ElementType, shape: &[usize], rng: &mut Rng) -> Array {
    Array::new(random_layout(ty, shape, rng), shape, rng.bool(), || {
        77.into()
    })
}

fn compare(sort: &Sort, a: Scalar, b: Scalar) -> Ordering {
    let nans = a.to_f64().is_nan().cmp(&b.to_f64().is_nan());
    let values = match (a, b) {
        (Scalar::Int(a), Scalar::Int(b)) => a.cmp(&b),
        _ => a
            .to_f64()
            .partial_cmp(&b.to_f64())
            .unwrap_or(Ordering::Equal),
    };
    match sort.order {
        SortOrder::Descending => nans.then(values).reverse(),
        SortOrder::Ascending if sort.nan_first => nans.reverse().then(values),
        SortOrder::Ascending => nans.then(values),
    }
}

#[test]
fn sorts_are_stable_and_place_nan_as_asked() {
    for_each_case(700, |machine, rng| {
        let ty = random_type(|&ty| ty != ElementType::Quarter, rng);
        let shape = random_shape(rng.usize(1..=3), 5000, rng);
        let axis = rng.usize(..shape.len());
        let mut kept = shape.clone();
        kept[axis] = [1, rng.usize(..=9), rng.usize(..=shape[axis]), usize::MAX][rng.usize(..4)]
            .min(shape[axis]);
        let mut input = Array::new(
            random_input_layout(ty, &shape, rng),
            &shape,
            rng.bool(),
            || random_value(ty, rng),
        );
        let position_type = [ElementType::I64, ElementType::U32][rng.usize(..2)];
        let [mut values, mut positions] =
            [ty, position_type].map(|ty| (rng.usize(..3) > 0).then(|| output(ty, &kept, rng)));
        let sort = Sort {
            shape,
            axis,
            k: kept[axis],
            order: [SortOrder::Ascending, SortOrder::Descending][rng.usize(..2)],
            nan_first: rng.bool(),
            input: input.operand.clone(),
            values: values.as_ref().map(|array| array.operand.clone()),
            indices: positions.as_ref().map(|array| array.operand.clone()),
        };
        run(
            &sort.plan(machine),
            [&mut input]
                .into_iter()
                .chain(&mut values)
                .chain(&mut positions),
        );
        for line in lines(&sort.shape, axis) {
            let mut sorted: Vec<_> = (0u32..)
                .zip(line.iter().map(|index| input.get(index)))
                .collect();
            sorted.sort_by(|a, b| compare(&sort, a.1, b.1));
            for (index, (position, value)) in line[..sort.k].iter().zip(sorted) {
                assert!(
                    values.iter().all(|values| same(values.get(index), value)),
                    "{sort:?}"
                );
                assert!(
                    positions
                        .iter()
                        .all(|positions| positions.get(index) == position.into()),
                    "{sort:?}"
                );
            }
        }
    });
}

fn advance(op: ReduceOp, total: Scalar, element: Scalar) -> Scalar {
    match (op, total, element) {
        (ReduceOp::Add, Scalar::Int(a), Scalar::Int(b)) => Scalar::Int(a + b),
        (ReduceOp::Mul, Scalar::Int(a), Scalar::Int(b)) => Scalar::Int(a.wrapping_mul(b)),
        (ReduceOp::Min, Scalar::Int(a), Scalar::Int(b)) => Scalar::Int(a.min(b)),
        (_, Scalar::Int(a), Scalar::Int(b)) => Scalar::Int(a.max(b)),
        _ => Scalar::Float(match (op, total.to_f64(), element.to_f64()) {
            (_, a, b) if a.is_nan() || b.is_nan() => f64::NAN,
            (ReduceOp::Add, a, b) => a + b,
            (ReduceOp::Mul, a, b) => a * b,
            (ReduceOp::Min, a, b) => a.min(b),
            (_, a, b) => a.max(b),
        }),
    }
}

#[test]
fn scans_round_each_exact_total_once() {
    use ReduceOp::*;
    for_each_case(500, |machine, rng| {
        let ty = random_type(|ty| ty.is_float() || ty.is_integer(), rng);
        let shape = random_shape(rng.usize(1..=4), 5000, rng);
        let (op, identity) = [
            (Add, 0.0),
            (Mul, 1.0),
            (Min, f64::INFINITY),
            (Max, f64::NEG_INFINITY),
        ][rng.usize(..4)];
        let mut input = Array::new(
            random_input_layout(ty, &shape, rng),
            &shape,
            rng.bool(),
            || random_value(ty, rng),
        );
        let mut results = output(ty, &shape, rng);
        let scan = Scan {
            op,
            axis: rng.usize(..shape.len()),
            shape,
            exclusive: rng.bool(),
            input: input.operand.clone(),
            output: results.operand.clone(),
        };
        run(&scan.plan(machine), [&mut input, &mut results]);
        for line in lines(&scan.shape, scan.axis) {
            let mut total = Scalar::from(identity).cast(ty);
            for index in line {
                let before = total;
                total = advance(op, total, input.get(&index));
                let expected = if scan.exclusive { before } else { total };
                assert!(
                    same(results.get(&index), expected.cast(ty)),
                    "{index:?} of {scan:?}"
                );
            }
        }
    });
}

#[test]
fn a_long_float_scan_does_not_drift() {
    for_each_case(1, |machine, _| {
        let (ty, shape) = (ElementType::Float, vec![1 << 20]);
        let (input, output) = (
            Operand {
                ty,
                strides: vec![0],
            },
            Operand::dense(ty, &shape),
        );
        let [mut from, mut to] = [&input, &output]
            .map(|operand| Array::new(operand.clone(), &shape, true, || 0.1f32.into()));
        let scan = Scan {
            op: ReduceOp::Add,
            shape,
            axis: 0,
            exclusive: false,
            input,
            output,
        };
        run(&scan.plan(machine), [&mut from, &mut to]);
        assert_eq!(to.get(&[(1 << 20) - 1]), (0.1f32 * 1_048_576.0).into());
    });
}
