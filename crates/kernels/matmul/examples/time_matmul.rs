//! Times products on all cores, and prints their plans.
//!
//! Each argument is `BATCHxROWSxDEPTHxCOLUMNS`, then any of these after commas: an element type, a
//! method, `ta` or `tb` to transpose A or B, `ca` or `cb` to make one constant, `bias`, `gelu`.

use std::{env, time::Duration};

use tremula_harness::{huge_pages, time};
use tremula_kernel::{Epilogue, Machine, Operand};
use tremula_matmul::{Matmul, Method, plan};
use tremula_types::{BinaryOp, ElementType, Formula, Scalar, Term, UnaryOp};

/// Large arrays from `malloc` start this far into a cache line.
const MISALIGNMENT: usize = 16;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let machine = Machine::host()?;
    for case in env::args().skip(1) {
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
        let matmul = Matmul {
            batch: vec![batch],
            rows,
            depth,
            columns,
            a: operand(ty, rows, depth, has("ta")),
            b: operand(ty, depth, columns, has("tb")),
            c: operand(result, rows, columns, false),
            constant: [has("ca"), has("cb")],
            epilogue: (has("bias") || has("gelu")).then(|| bias(result, has("gelu"))),
            method: words.iter().find_map(|word| Method::named(word)),
        };
        let routine = plan(&matmul, &machine);
        let mut half = vec![0; ty.size()];
        Scalar::from(0.5).write(ty, &mut half);
        let half = half.repeat(1024);
        let mut memory = [
            (ty, rows * depth),
            (ty, depth * columns),
            (result, rows * columns),
            (result, columns),
        ]
        .map(|(ty, each)| {
            let mut map = huge_pages(batch * each * ty.size() + MISALIGNMENT);
            map.chunks_mut(half.len())
                .for_each(|it| it.copy_from_slice(&half));
            map
        });
        let operands = memory
            .each_mut()
            .map(|map| map[MISALIGNMENT..].as_mut_ptr());
        // SAFETY: the operands were sized for the product.
        let took = unsafe {
            time(
                &routine,
                &operands,
                machine.threads,
                Duration::from_millis(40),
            )
        };
        let gflops = 2e-9 * (batch * rows * depth * columns) as f64 / took.as_secs_f64();
        let micros = took.as_secs_f64() * 1e6;
        println!("{case:28}{micros:9.1} us {gflops:4.0} GFLOP/s  {routine:?}");
    }
    Ok(())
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
