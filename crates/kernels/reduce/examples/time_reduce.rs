//! Times reductions. An argument picks the cases whose names contain it.

use std::{env, time::Duration};

use tremula_harness::{huge_pages, time};
use tremula_kernel::{Machine, Operand};
use tremula_reduce::Reduction;
use tremula_types::{ElementType, ElementType::*, ReduceOp, ReduceOp::*, Scalar};

/// The operation, type, shape, reduced axes and, unless it is row-major, the input's strides.
type Case = (
    ReduceOp,
    ElementType,
    &'static [usize],
    &'static [usize],
    &'static [isize],
);

const CASES: &[Case] = &[
    (Add, Float, &[1 << 24], &[0], &[]),
    (Add, Float, &[1 << 20], &[0], &[]),
    (Add, Float, &[1024, 1024], &[0], &[]),
    (Add, Float, &[1001, 777], &[0], &[]),
    (Add, Float, &[4096, 4096], &[0], &[]),
    (Add, Float, &[10_000, 100], &[0], &[]),
    (Add, Float, &[4000, 300], &[0], &[]),
    (Add, Float, &[262_144, 3], &[0], &[]),
    (Add, Float, &[262_144, 3], &[1], &[]),
    (Add, Float, &[50_000, 4, 3], &[1], &[]),
    (Max, Float, &[65_536, 10], &[1], &[]),
    (Max, Float, &[30_000, 27], &[1], &[]),
    (SquareAdd, Float, &[32, 64, 784], &[0, 2], &[]),
    (LogAdd, Float, &[512, 2048], &[1], &[]),
    (LogAdd, Float, &[512, 2048], &[0], &[]),
    (LogAdd, Float, &[65_536, 10], &[1], &[]),
    (Add, Half, &[1024, 1024], &[0], &[]),
    (Add, Half, &[1024, 1024], &[1], &[]),
    (Add, Double, &[1000, 1000], &[1], &[]),
    (Add, Float, &[16_384, 64], &[1], &[]),
    (Add, Float, &[197, 192], &[1], &[]),
    (Max, Float, &[591, 197], &[1], &[]),
    (Max, Float, &[1024, 1024], &[1], &[]),
    (Add, Float, &[2048, 49], &[1], &[]),
    (Add, Float, &[49, 2048], &[0], &[]),
    (
        Max,
        Float,
        &[56, 56, 64, 3, 3],
        &[3, 4],
        &[14_592, 128, 1, 7296, 64],
    ),
    (
        Max,
        Float,
        &[64, 56, 56, 3, 3],
        &[3, 4],
        &[12_996, 228, 2, 114, 1],
    ),
    (
        Max,
        Float,
        &[64, 56, 56, 2, 2],
        &[3, 4],
        &[12_544, 224, 2, 112, 1],
    ),
];

fn main() -> Result<(), String> {
    let (machine, filter) = (Machine::host()?, env::args().nth(1).unwrap_or_default());
    let mut memory = [64 << 20, 8 << 20].map(huge_pages);
    for &(op, ty, shape, axes, strides) in CASES {
        let name = format!("{ty} {op} {shape:?} over {axes:?}");
        if !name.contains(&filter) {
            continue;
        }
        let mut input = Operand::dense(ty, shape);
        input.strides[..strides.len()].copy_from_slice(strides);
        let extents = shape
            .iter()
            .zip(&input.strides)
            .map(|(size, &stride)| (size - 1) * stride as usize);
        let bytes = (extents.sum::<usize>() + 1) * ty.size();
        let mut values = [0; 4096];
        values
            .chunks_mut(ty.size())
            .for_each(|element| Scalar::from(fastrand::f32()).write(ty, element));
        memory[0][..bytes.next_multiple_of(4096)]
            .chunks_mut(4096)
            .for_each(|page| page.copy_from_slice(&values));

        let kept = (0..shape.len()).filter(|dimension| !axes.contains(dimension));
        let reduction = Reduction {
            op,
            shape: shape.to_vec(),
            axes: axes.to_vec(),
            inputs: vec![input],
            producer: None,
            epilogue: None,
            output: Operand::dense(ty, &Vec::from_iter(kept.map(|dimension| shape[dimension]))),
        };
        let (routine, operands) = (
            reduction.plan(&machine),
            memory.each_mut().map(|map| map.as_mut_ptr()),
        );
        // SAFETY: every case fits the buffers.
        let took = unsafe {
            time(
                &routine,
                &operands,
                machine.threads,
                Duration::from_millis(40),
            )
        };
        let (micros, rate) = (
            took.as_secs_f64() * 1e6,
            bytes as f64 / took.as_nanos() as f64,
        );
        println!("{name:44}{micros:8.1} µs{rate:6.0} GB/s  {routine:?}");
    }
    Ok(())
}
