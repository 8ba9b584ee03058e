//! The vocabulary and the microkernel against scalar definitions, at every level.

use tremula_harness::Guarded;
use tremula_kernel::{prelude::*, *};
use tremula_types::{Minifloat, QuarterMetadata};

fn same(a: f32, b: f32) -> bool {
    a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan()
}

fn check_codec<S: Isa, C: Codec>(
    simd: S,
    codec: C,
    format: Minifloat,
    stored: fn(u16) -> C::Element,
) {
    let codes: Vec<u16> = (0..=(format.sign_bit() | (format.sign_bit() - 1))).collect();
    for codes in codes.chunks(S::LANES) {
        let mut elements: Vec<_> = codes.iter().map(|&code| stored(code)).collect();
        // SAFETY: the chunk holds one vector.
        let values = unsafe { codec.load(simd, elements.as_ptr()) };
        for (lane, &code) in codes.iter().enumerate() {
            assert!(
                same(values[lane], format.decode(code) as f32),
                "{format:?} {code:#x}"
            );
        }
        // These factors land on and around the midpoints between neighbours.
        for factor in [1.0, 1.0 + 0.5f32.powi(format.fraction_bits as i32 + 1), 1.3] {
            // SAFETY: as above.
            unsafe { codec.store(simd, elements.as_mut_ptr(), values * factor) };
            for (lane, &element) in elements.iter().enumerate() {
                let nearest = format.decode(format.encode((values[lane] * factor).into()));
                assert!(
                    same(codec.widen(element), nearest as f32),
                    "{format:?} {}",
                    values[lane]
                );
            }
        }
    }
}

fn check_vocabulary<S: Isa>() {
    // SAFETY: only available levels are tested.
    let simd = unsafe { S::assume() };
    check_codec(simd, Halves, Minifloat::HALF, |code| code);
    check_codec(simd, BFloat16s, Minifloat::BFLOAT16, |code| code);
    let quarters = (0..=255).map(|byte| QuarterMetadata::from_byte(byte).minifloat());
    for format in quarters.chain([Minifloat::E4M3FN, Minifloat::E5M2]) {
        check_codec(simd, Fp8s(format), format, |code| code as u8);
    }
    let mut square: [_; MAX_LANES] =
        std::array::from_fn(|row| S::f32s::from_fn(simd, |lane| (100 * row + lane) as f32));
    simd.transpose(&mut square);
    for (row, vector) in square.iter().enumerate().take(S::LANES) {
        assert!((0..S::LANES).all(|lane| vector[lane] == (100 * lane + row) as f32));
    }
}

#[test]
fn conversions_and_transposes_are_exact() {
    for level in Level::available() {
        for_level!(level, S => check_vocabulary::<S>());
    }
}

#[test]
fn products_of_every_tile_shape_are_exact() {
    let mut rng = fastrand::Rng::with_seed(1);
    for level in Level::available() {
        let kernel = Microkernel::of(level);
        for _ in 0..400 {
            let (rows, columns) = (rng.usize(1..20), rng.usize(1..3 * kernel.panel));
            let (depth, padded) = (rng.usize(0..8), columns.next_multiple_of(kernel.lanes));
            let values = [
                rows * depth,
                depth * padded,
                rows * columns,
                rows * columns,
                columns,
            ]
            .map(|count| {
                (0..count)
                    .map(|_| f32::from(rng.i8(-4..5)))
                    .collect::<Vec<_>>()
            });
            let mut memory = values
                .each_ref()
                .map(|v| Guarded::new(bytemuck::cast_slice(v), true));
            let [a, b, c, residual, bias] = memory.each_mut().map(|m| m.as_mut_ptr().cast::<f32>());
            let product = Product {
                rows,
                columns,
                depth,
                a,
                a_rows: Rows::Strided(depth as isize),
                b,
                b_step: padded as isize,
                b_panel: kernel.panel as isize,
                c,
                c_stride: columns as isize,
                accumulate: true,
                finish: Finish {
                    column_bias: Some(bias),
                    residual: Some((residual, columns as isize)),
                    clamp: Some([-9.0, 20.0]),
                    ..Finish::default()
                },
                ..Product::EMPTY
            };
            // SAFETY: the buffers have the sizes that the product describes.
            unsafe { kernel.run(&product) };
            let [a, b, c, residual, bias] = &values;
            for (at, &got) in bytemuck::cast_slice::<_, f32>(memory[2].bytes())
                .iter()
                .enumerate()
            {
                let (row, column) = (at / columns, at % columns);
                let sum: f32 = (0..depth)
                    .map(|k| a[row * depth + k] * b[k * padded + column])
                    .sum();
                assert_eq!(
                    got,
                    (sum + c[at] + bias[column] + residual[at]).clamp(-9.0, 20.0)
                );
            }
        }
    }
}

#[test]
fn runs_of_shares_are_balanced() {
    let lengths = [0, 1, 2, 3].map(|part| tremula_kernel::share(10, 4, part).len());
    assert_eq!(lengths, [3, 2, 3, 2]);
}
