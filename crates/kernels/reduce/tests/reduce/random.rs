use fastrand::Rng;
use tremula_harness::{Array, indices, random_input_layout, random_layout, random_shape};
use tremula_kernel::{Epilogue, Operand};
use tremula_reduce::Reduction;
use tremula_reference::reduce_axes;
use tremula_types::{BinaryOp, ElementType, Formula, ReduceOp, Scalar, Term};

use crate::{kept_shape, outputs};

fn random_type(op: ReduceOp, rng: &mut Rng) -> ElementType {
    let types: Vec<_> = ElementType::ALL
        .into_iter()
        .filter(|&ty| op.accepts(ty))
        .collect();
    let float = op.accepts(ElementType::Float) && rng.bool();
    if float {
        ElementType::Float
    } else {
        types[rng.usize(..types.len())]
    }
}

/// Values that leave every result depending on every element. Sums of them are exact.
fn random_value(op: ReduceOp, ty: ElementType, depth: usize, rng: &mut Rng) -> Scalar {
    let rare = rng.usize(..=depth) == 0;
    match op {
        ReduceOp::LogicalAnd => (!rare).into(),
        ReduceOp::LogicalOr => rare.into(),
        _ if ty.is_integer() => (rng.u64(..) | u64::from(op == ReduceOp::Mul)).into(),
        _ if rare && rng.usize(..16) == 0 => f64::NAN.into(),
        ReduceOp::Mul => (if rng.bool() { 1 } else { -1 } * if rare { 2 } else { 1 }).into(),
        ReduceOp::Min | ReduceOp::Max | ReduceOp::LogAdd => (rng.f64() * 8.0 - 4.0).into(),
        _ => rng.i32(-3..=3).into(),
    }
}

fn binary_formula(op: BinaryOp, ty: ElementType) -> Formula {
    let mut formula = Formula::default();
    let [a, b] = [0, 1].map(|index| formula.push(ty, Term::Input(index)));
    formula.outputs = vec![formula.binary(op, a, b)];
    formula
}

/// Checks a random reduction of a shape, sometimes with a producer or an epilogue.
fn check(
    shape: Vec<usize>,
    axes: Vec<usize>,
    layout: impl Fn(ElementType, &[usize], &mut Rng) -> Operand,
    rng: &mut Rng,
) {
    let op = ReduceOp::ALL[rng.usize(..ReduceOp::ALL.len())];
    let (ty, kept) = (random_type(op, rng), kept_shape(&shape, &axes));
    let result = if ty.is_float() {
        random_type(ReduceOp::LogAdd, rng)
    } else {
        ty
    };
    let depth = axes.iter().map(|&axis| shape[axis]).product();
    let pair = if ty == ElementType::Bool {
        BinaryOp::Or
    } else {
        BinaryOp::Max
    };
    let [produces, finishes] = [(); 2].map(|()| rng.usize(..4) == 0);

    let mut layouts = vec![(layout(ty, &shape, rng), &shape)];
    layouts.extend(produces.then(|| (random_input_layout(ty, &shape, rng), &shape)));
    layouts.extend(finishes.then(|| (random_input_layout(result, &kept, rng), &kept)));
    let array = |(operand, shape): (Operand, &Vec<usize>)| {
        Array::new(operand, shape, rng.bool(), || {
            random_value(op, ty, depth, rng)
        })
    };
    let mut arrays: Vec<_> = layouts.into_iter().map(array).collect();
    let (inputs, extra) = arrays.split_at(1 + usize::from(produces));

    let element = |index: Vec<usize>| {
        let values = inputs.iter().map(|input| input.get(&index));
        values
            .reduce(|a, b| tremula_reference::binary(pair, ty, a, b))
            .unwrap()
    };
    let elements: Vec<_> = indices(&shape).map(element).collect();
    let totals = reduce_axes(op, ty, &shape, &axes, &elements);
    let finish = |(index, total): (Vec<usize>, Scalar)| {
        let finished = |total, other: &Array| {
            tremula_reference::binary(pair, result, total, other.get(&index))
        };
        extra.iter().fold(total.cast(result), finished)
    };
    let expected: Vec<_> = indices(&kept).zip(totals).map(finish).collect();

    let operands = |arrays: &[Array]| arrays.iter().map(|array| array.operand.clone()).collect();
    let reduction = Reduction {
        op,
        shape,
        axes,
        inputs: operands(inputs),
        producer: produces.then(|| binary_formula(pair, ty)),
        epilogue: finishes.then(|| Epilogue {
            formula: binary_formula(pair, result),
            operands: operands(extra),
        }),
        output: random_layout(result, &kept, rng),
    };
    for output in outputs(&reduction, &mut arrays, rng.bool()) {
        for (index, &expected) in indices(&kept).zip(&expected) {
            let got = output.get(&index);
            let (a, b) = (got.to_f64(), expected.to_f64());
            // Only logarithms are inexact: by a rounding of the result's type, or of the sum.
            let step = result
                .minifloat()
                .map_or(2e-6, |format| 0.5f64.powi(format.fraction_bits as i32));
            let near = op == ReduceOp::LogAdd && (a - b).abs() <= step * b.abs().max(4.0);
            assert!(
                got == expected || near || a.is_nan() && b.is_nan(),
                "{got} for {expected} at {index:?} of {reduction:?}"
            );
        }
    }
}

fn random_axes(rank: usize, rng: &mut Rng) -> Vec<usize> {
    (0..rank).filter(|_| rng.bool()).collect()
}

#[test]
fn small_reductions_of_any_layout() {
    for seed in 0..1500 {
        let rng = &mut Rng::with_seed(seed);
        let mut shape = random_shape(rng.usize(..=5), 2000, rng);
        if let Some(size) = shape.get_mut(rng.usize(..60)) {
            *size = 0;
        }
        let axes = random_axes(shape.len(), rng);
        check(shape, axes, random_input_layout, rng);
    }
}

#[test]
fn reductions_of_several_passes_and_tasks() {
    for seed in 0..120 {
        let rng = &mut Rng::with_seed(seed);
        let shape = random_shape(rng.usize(1..=4), 60_000, rng);
        let axes = random_axes(shape.len(), rng);
        check(shape, axes, random_input_layout, rng);
    }
}

#[test]
fn long_runs_of_short_rows() {
    for seed in 0..120 {
        let rng = &mut Rng::with_seed(seed);
        let widest = rng.choice([10, 40, 290]).unwrap();
        let width = rng.usize(2..widest);
        let shape = vec![
            rng.usize(1..=2),
            rng.usize(100..30_000 / width + 100),
            width,
        ];
        let axes = [vec![1], vec![0, 1], vec![2], vec![0, 2]][rng.usize(..4)].clone();
        check(shape, axes, |ty, shape, _| Operand::dense(ty, shape), rng);
    }
}

#[test]
fn overlapping_windows_in_both_channel_orders() {
    for seed in 0..200 {
        let rng = &mut Rng::with_seed(seed);
        let [channels, height, width] = [20, 4, 24].map(|most| rng.usize(1..=most));
        let (window, step) = (rng.usize(2..=6), rng.isize(1..=3));
        let side = (width + window) as isize * step;
        let [channel, row, column] = if rng.bool() {
            [side * side, side, 1]
        } else {
            [1, side * channels as isize, channels as isize]
        };
        let strides = vec![channel, row * step, column * step, row, column];
        let layout = |ty, _: &[usize], _: &mut Rng| Operand {
            ty,
            strides: strides.clone(),
        };
        check(
            vec![channels, height, width, window, window],
            vec![3, 4],
            layout,
            rng,
        );
    }
}
