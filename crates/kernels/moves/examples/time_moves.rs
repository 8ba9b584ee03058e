//! Times copies, gathers, sorts and scans. An argument picks the cases whose names contain it.

use std::{env, time::Duration};

use tremula_harness::{huge_pages, time};
use tremula_kernel::{Machine, Operand, Routine};
use tremula_moves::{Index, Indexing, Scan, Sort, StridedCopy};
use tremula_types::{ElementType, ElementType::*, ReduceOp, SortOrder};

fn main() -> Result<(), String> {
    let (machine, filter) = (Machine::host()?, env::args().nth(1).unwrap_or_default());
    let mut memory = [64 << 20, 64 << 20, 8 << 20].map(huge_pages);
    let mut rng = fastrand::Rng::with_seed(1);
    bytemuck::cast_slice_mut(&mut memory[0]).fill_with(|| rng.f32());
    bytemuck::cast_slice_mut(&mut memory[2]).fill_with(|| rng.i64(0..1000));
    let operands = memory.each_mut().map(|map| map.as_mut_ptr());
    let report = |name: String, bytes: usize, routine: Routine| {
        if name.contains(&filter) {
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
            println!("{name:46}{micros:9.1} µs{rate:7.1} GB/s  {routine:?}");
        }
    };

    let copies: [(ElementType, &[usize], &[isize]); 19] = [
        (Float, &[1 << 20], &[1]),
        (Float, &[1 << 24], &[1]),
        (Float, &[1 << 24], &[0]),
        (Float, &[1 << 20], &[2]),
        (Float, &[1000, 1000], &[1, 1000]),
        (Float, &[1024, 1024], &[1, 1024]),
        (Float, &[4000, 4000], &[1, 4000]),
        (Float, &[4096, 4096], &[1, 4096]),
        (Half, &[1000, 1000], &[1, 1000]),
        (U8, &[2048, 2048], &[1, 2048]),
        (Double, &[1000, 1000], &[1, 1000]),
        (Float, &[3136, 64], &[1, 3136]),
        (Float, &[64, 3136], &[1, 64]),
        (Float, &[50176, 3], &[1, 50176]),
        (Float, &[3, 50176], &[1, 3]),
        (U8, &[3, 50176], &[1, 3]),
        (Float, &[12, 197, 64], &[64, 768, 1]),
        (Float, &[64, 56, 2, 56, 2], &[3136, 56, 0, 1, 0]),
        (Float, &[100_000, 3], &[4, 1]),
    ];
    for (ty, shape, strides) in copies {
        let copy = StridedCopy {
            shape: shape.to_vec(),
            source: Operand {
                ty,
                strides: strides.to_vec(),
            },
            destination: Operand::dense(ty, shape),
        };
        let bytes = 2 * shape.iter().product::<usize>() * ty.size();
        report(
            format!("copy {ty} {shape:?} {strides:?}"),
            bytes,
            copy.plan(&machine),
        );
    }

    let strided = |ty, strides: [isize; 2]| Operand {
        ty,
        strides: strides.to_vec(),
    };
    for (name, shape, table, stride, indices) in [
        ("rows", [512, 768], [0, 1], 768, [1, 0]),
        ("elements", [1000, 1000], [1000, 0], 1, [1000, 1]),
    ] {
        let gather = Indexing {
            shape: shape.to_vec(),
            table: strided(Float, table),
            dense: Operand::dense(Float, &shape),
            indices: vec![Index {
                operand: strided(I64, indices),
                size: 1000,
                stride,
            }],
        };
        report(
            format!("gather {name} {shape:?}"),
            8 * shape[0] * shape[1],
            gather.plan_gather(&machine),
        );
    }

    for (shape, axis, k) in [
        ([1000, 1000], 1, 1),
        ([100_000, 10], 1, 1),
        ([21, 50176], 0, 1),
        ([16, 50257], 1, 50),
        ([1000, 1000], 1, 1000),
    ] {
        let mut kept = shape;
        kept[axis] = k;
        let sort = Sort {
            shape: shape.to_vec(),
            axis,
            k,
            order: SortOrder::Descending,
            nan_first: true,
            input: Operand::dense(Float, &shape),
            values: None,
            indices: Some(Operand::dense(I64, &kept)),
        };
        report(
            format!("top {k} of {shape:?} along {axis}"),
            4 * shape[0] * shape[1],
            sort.plan(&machine),
        );
    }

    for axis in [0, 1] {
        let (shape, op) = (vec![1000, 1000], ReduceOp::Add);
        let [input, output] = [(); 2].map(|()| Operand::dense(Float, &shape));
        let scan = Scan {
            op,
            shape,
            axis,
            exclusive: false,
            input,
            output,
        };
        report(
            format!("scan [1000, 1000] along {axis}"),
            8_000_000,
            scan.plan(&machine),
        );
    }
    Ok(())
}
