//! Random shapes, strides, types and epilogues, by every method.

use std::collections::HashSet;

use fastrand::Rng;
use tremula_kernel::{Epilogue, Machine, Operand};
use tremula_matmul::{Matmul, Method};
use tremula_types::{BinaryOp, ElementType, ElementType::*, Formula, Term, TernaryOp, UnaryOp};

use crate::check::{assert_exact, dense, machines};

fn operand(rng: &mut Rng, ty: ElementType, shape: &[usize], may_broadcast: bool) -> Operand {
    let rank = shape.len();
    let mut order: Vec<_> = (0..rank).rev().collect();
    match rng.u8(..8) {
        0 => rng.shuffle(&mut order),
        1 | 2 => order.swap(0, 1),
        _ => {}
    }
    let odd = rng.u8(..4) == 0;
    let (mut strides, mut next) = (vec![0; rank], if odd { rng.isize(1..4) } else { 1 });
    for axis in order {
        if may_broadcast && rng.u8(..if axis + 2 < rank { 4 } else { 24 }) == 0 {
            continue;
        }
        strides[axis] = if odd && rng.u8(..4) == 0 { -next } else { next };
        next = next * shape[axis].max(1) as isize + if odd { rng.isize(0..3) } else { 0 };
    }
    Operand { ty, strides }
}

fn epilogue(rng: &mut Rng, ty: ElementType, shape: &[usize]) -> Epilogue {
    let (mut formula, mut operands) = (Formula::default(), Vec::new());
    let product = formula.push(ty, Term::Input(0));
    let mut value = product;
    for _ in 0..rng.u8(..5) {
        let [low, high] = [-3.0, 6.0].map(|bound| formula.constant(ty, bound));
        value = match rng.u8(..10) {
            0 => formula.unary(UnaryOp::Relu, value),
            1 => formula.binary(BinaryOp::Max, low, value),
            2 => formula.binary(BinaryOp::Min, value, high),
            3 => formula.push(ty, Term::Ternary(TernaryOp::Clamp, value, low, high)),
            4 => formula.binary(BinaryOp::Sub, product, value),
            kind => {
                let mut extra = operand(rng, ty, shape, true);
                if let Some(&axis) = [1, 2].get(rng.usize(..3)) {
                    extra.strides.fill(0);
                    extra.strides[shape.len() - axis] = 1;
                }
                operands.push(extra);
                let input = formula.push(ty, Term::Input(operands.len()));
                formula.binary(
                    if kind == 5 {
                        BinaryOp::Max
                    } else {
                        BinaryOp::Add
                    },
                    input,
                    value,
                )
            }
        };
    }
    formula.outputs = vec![value];
    Epilogue { formula, operands }
}

pub fn problem(rng: &mut Rng, most_work: usize) -> Matmul {
    let (batch, size) = loop {
        let batch: Vec<_> = (0..rng.u8(..3)).map(|_| rng.usize(1..6)).collect();
        let size = [(); 3].map(|_| match rng.u8(..40) {
            0 => 0,
            1..14 => rng.usize(1..8),
            14..18 => 8 << rng.u8(..4),
            18..32 => rng.usize(8..70),
            _ => rng.usize(70..1200),
        });
        if batch
            .iter()
            .chain(&size)
            .map(|&it| it.max(4))
            .product::<usize>()
            < most_work
        {
            break (batch, size);
        }
    };
    // Some are tall and narrow, which suits folded tiles.
    let narrow = batch.len() < 2 && rng.u8(..8) == 0;
    let size = if narrow {
        [rng.usize(40..90), rng.usize(20..160), rng.usize(1..22)]
    } else {
        size
    };
    let [rows, depth, columns] = size;
    let shape = |matrix: [usize; 2]| [&batch[..], &matrix].concat();
    let inputs = [
        Float, Float, Float, Float, Half, BFloat16, E4m3fn, E5m2, Quarter,
    ];
    let [a, b, c] = match rng.u8(..10) {
        0 => [Double; 3],
        _ => [&inputs[..], &inputs, &inputs[..6]].map(|types| types[rng.usize(..types.len())]),
    };
    Matmul {
        a: operand(rng, a, &shape([rows, depth]), true),
        b: operand(rng, b, &shape([depth, columns]), true),
        c: operand(rng, c, &shape([rows, columns]), false),
        constant: [rng.u8(..4) == 0, rng.u8(..4) == 0],
        epilogue: (rng.u8(..3) == 0).then(|| epilogue(rng, c, &shape([rows, columns]))),
        method: Method::ALL
            .get(if narrow { 0 } else { rng.usize(..5) })
            .copied(),
        ..dense(&batch, size)
    }
}

#[test]
fn tiny_products_of_every_size_agree_with_the_definition() {
    let mut rng = Rng::with_seed(0);
    for machine in machines(2) {
        for seed in 0..9 * 9 * 9 {
            let size = [seed / 81, seed / 9 % 9, seed % 9].map(|it| it + 1);
            let mut matmul = dense(&[[1, 2, 37, 130][rng.usize(..4)]], size);
            match rng.u8(..8) {
                0 => matmul.a.strides[0] = 0,
                1 => matmul.b.strides[0] += 3,
                2 => matmul.c.strides[0] += 1,
                3 => {
                    matmul.c.strides =
                        vec![(size[0] * (size[2] + 1)) as isize, size[2] as isize + 1, 1]
                }
                4 => (matmul.a.ty, matmul.c.ty) = (ElementType::Half, ElementType::Half),
                _ => {}
            }
            assert_exact(&matmul, &machine, seed as u64);
        }
    }
}

#[test]
fn every_method_agrees_with_the_definition() {
    for machine in machines(1) {
        let (mut used, mut folded) = (HashSet::new(), 0);
        for seed in 0..1200 {
            let mut rng = Rng::with_seed(seed);
            // Small caches make small products meet the edges of every block.
            let shrink = if rng.bool() { 3 } else { 0 };
            let machine = Machine {
                threads: rng.usize(1..6),
                l1: machine.l1 >> shrink,
                l2: machine.l2 >> shrink,
                ..machine
            };
            let matmul = problem(&mut rng, if seed % 20 == 0 { 4_000_000 } else { 300_000 });
            let routine = assert_exact(&matmul, &machine, seed);
            folded += usize::from(routine.description.contains("folded"));
            used.extend(
                routine
                    .description
                    .split(' ')
                    .next()
                    .and_then(Method::named),
            );
        }
        // The paired method is not exact, and has tests of its own.
        assert_eq!(used.len(), Method::ALL.len() - 1);
        assert!(
            folded >= 15 || machine.level.lanes() == 4,
            "{folded} were folded"
        );
    }
}
