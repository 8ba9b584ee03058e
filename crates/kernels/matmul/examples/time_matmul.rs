//! Times products on all cores, and prints their plans.
//!
//! Each argument is `BATCHxROWSxDEPTHxCOLUMNS`, then any of these after commas: an element type, a
//! method, `ta` or `tb` to transpose A or B, `ca` or `cb` to make one constant, `bias`, `gelu`,
//! `layer` for a network layer.
//! The cases take turns, so that a disturbance meets them all, and the best round is printed.

use std::{env, error::Error, time::Duration};

use tremula_harness::{huge_pages, time};
use tremula_kernel::{Epilogue, Machine, Operand};
use tremula_matmul::{Matmul, Method, plan};
use tremula_types::{BinaryOp, ElementType, Formula, Scalar, Term, UnaryOp};

/// Large arrays from `malloc` start this far into a cache line.
const MISALIGNMENT: usize = 16;
const ROUNDS: usize = 4;
const ROUND: Duration = Duration::from_millis(2);

fn main() -> Result<(), Box<dyn Error>> {
    let machine = Machine::host()?;
    let mut cases = Vec::new();
    for name in env::args().skip(1) {
        let matmul = parse(&name)?;
        let Matmul {
            rows,
            depth,
            columns,
            ..
        } = matmul;
        let (a, c) = (matmul.a.ty, matmul.c.ty);
        let sizes = [
            (a, rows * depth),
            (a, depth * columns),
            (c, rows * columns),
            (c, columns),
        ];
        let memory = sizes.map(|(ty, each)| {
            let mut value = vec![0; ty.size()];
            Scalar::from(0.5).write(ty, &mut value);
            let (page, mut map) = (
                value.repeat(512),
                huge_pages(matmul.batch[0] * each * ty.size() + MISALIGNMENT),
            );
            map.chunks_mut(page.len())
                .for_each(|it| it.copy_from_slice(&page));
            map
        });
        let flops = 2.0 * (matmul.batch[0] * rows * depth * columns) as f64;

        cases.push((plan(&matmul, &machine), memory, Duration::MAX, name, flops));
    }
    for _ in 0..ROUNDS {
        for (routine, memory, best, ..) in &mut cases {
            let mut operands = memory.each_mut().map(|map| map.as_mut_ptr());
            for factor in &mut operands[..2] {
                *factor = factor.wrapping_add(MISALIGNMENT);
            }
            // SAFETY: the operands were sized for the product.
            *best = unsafe { time(routine, &operands, machine.threads, ROUND) }.min(*best);
        }
    }
    for (routine, _, best, name, flops) in cases {
        let (micros, gflops) = (best.as_secs_f64() * 1e6, flops * 1e-9 / best.as_secs_f64());
        println!("{name:52}{micros:9.1} us {gflops:4.0} GFLOP/s  {routine:?}");
    }
    Ok(())
}

fn parse(case: &str) -> Result<Matmul, Box<dyn Error>> {
    let words: Vec<_> = case.split(',').collect();
    let sizes: Result<Vec<usize>, _> = words[0].split('x').map(str::parse).collect();
    let [batch, rows, depth, columns] = sizes?[..].try_into()?;
    let has = |word| words.contains(&word);
    let ty = words
        .iter()
        .find_map(|word| word.parse().ok())
        .unwrap_or(ElementType::Float);
    let result = if ty.is_fp8() { ElementType::Float } else { ty };
    let operand = |ty, rows, columns, transposed| {
        let mut operand = Operand::dense(ty, &[batch, rows, columns]);
        if transposed {
            operand.strides[1..].copy_from_slice(&[1, rows as isize]);
        }
        operand
    };
    Ok(Matmul {
        batch: vec![batch],
        rows,
        depth,
        columns,
        a: operand(ty, rows, depth, has("ta")),
        b: operand(ty, depth, columns, has("tb")),
        c: operand(result, rows, columns, false),
        constant: [has("ca"), has("cb")],
        epilogue: (has("bias") || has("gelu")).then(|| bias(result, has("gelu"))),
        exact: !has("layer"),
        method: words.iter().find_map(|word| Method::named(word)),
    })
}

fn bias(ty: ElementType, gelu: bool) -> Epilogue {
    let mut formula = Formula::default();
    let [product, bias] = [0, 1].map(|input| formula.push(ty, Term::Input(input)));
    let sum = formula.binary(BinaryOp::Add, product, bias);
    formula.outputs = vec![if gelu {
        formula.unary(UnaryOp::GeluErf, sum)
    } else {
        sum
    }];
    let operands = vec![Operand {
        ty,
        strides: vec![0, 0, 1],
    }];
    Epilogue { formula, operands }
}
