//! Every method against a sum over [`Window::source`], at every level, on guarded buffers.

mod case;
mod sparse;

use std::{collections::HashMap, ptr, slice};

use case::Case;
use tremula_conv::Method;
use tremula_kernel::{AlignedBytes, Buffers, Level, Machine};
use tremula_types::{ElementType, Window};

fn machines(threads: usize) -> impl Iterator<Item = Machine> {
    Level::available()
        .into_iter()
        .map(move |level| Machine::typical(level, threads))
}

fn same_window(input: usize, kernel: usize, stride: usize, dilation: usize) -> Window {
    let padding = (dilation * (kernel - 1) / 2) as isize;
    Window {
        input,
        kernel,
        output: input.div_ceil(stride),
        stride,
        dilation,
        input_dilation: 1,
        padding,
    }
}

#[test]
fn every_method_is_exact_on_small_integers() {
    let mut rng = fastrand::Rng::with_seed(1);
    for round in 0..2000 {
        let mut case = Case::random(&mut rng);
        case.conv.method = Method::ALL.get(round % 6).copied();
        case.fill(|| f32::from(rng.i8(-2..=2)));
        let exact = case.exact();
        for mut machine in machines(rng.usize(1..5)) {
            // Tiny caches make these small cases take many blocks and chunks.
            (machine.l1, machine.l2) = (machine.l1 >> (round % 7), machine.l2 >> (round % 7));
            // Far weights make Winograd hold them half transformed.
            machine.constant_bytes = (round % 2) << 30;
            let (got, plan) = case.run(&machine);
            let right = |(&got, &exact): (&f32, &f64)| f64::from(got) == case.rounded(exact);
            assert!(
                got.iter().zip(&exact).all(right),
                "round {round}: {plan}\n{:?}",
                case.conv
            );
        }
    }
}

#[test]
fn large_tiles_keep_the_error_bound_and_their_bits_on_any_threads() {
    let mut rng = fastrand::Rng::with_seed(2);
    for round in 0..400 {
        let mut case = Case::random(&mut rng);
        case.conv.output.ty = ElementType::Float;
        (case.conv.exact, case.conv.epilogue) = (false, None);
        case.conv.method = Method::ALL
            .get(round % 8)
            .copied()
            .or(Some(Method::Winograd));
        case.fill(|| rng.f32() - 0.4);
        let exact = case.exact();
        for mut machine in machines(1) {
            machine.constant_bytes = (round % 2) << 30;
            let (got, plan) = case.run(&machine);
            assert!(
                case::error(&got, &exact) <= 1e-5,
                "round {round}: {plan}\n{:?}",
                case.conv
            );
            let (shared, _) = case.run(&Machine {
                threads: 2 + round % 9,
                ..machine
            });
            assert_eq!(got, shared, "round {round}: {plan}");
        }
    }
}

#[test]
fn deep_layers_keep_the_error_bound() {
    let mut rng = fastrand::Rng::with_seed(3);
    let fields = [
        vec![(24, 3); 2],
        vec![(16, 5); 2],
        vec![(300, 7)],
        vec![(8, 3); 3],
    ];
    for (field, channels) in fields.iter().flat_map(|field| [(field, 32), (field, 256)]) {
        let windows = field
            .iter()
            .map(|&(size, kernel)| same_window(size, kernel, 1, 1))
            .collect();
        let mut case = Case::dense([1, 1, channels, 16], windows);
        (case.conv.exact, case.conv.method) = (false, Some(Method::Winograd));
        case.fill(|| rng.f32() - 0.5);
        case.input
            .iter_mut()
            .for_each(|value| *value = value.max(0.0));
        let exact = case.exact();
        for machine in machines(2) {
            let (got, plan) = case.run(&machine);
            assert!(case::error(&got, &exact) <= 1e-5, "{plan}");
        }
    }
}

#[test]
fn a_kernel_that_only_shifts_keeps_the_error_bound() {
    let mut rng = fastrand::Rng::with_seed(6);
    for (kernel, channels) in [(3, 128), (5, 128), (5, 32), (7, 64)] {
        let mut case = Case::dense([1, 1, channels, 32], vec![same_window(40, kernel, 1, 1); 2]);
        (case.conv.exact, case.conv.method) = (false, Some(Method::Winograd));
        case.fill(|| rng.f32() - 0.5);
        case.weights
            .chunks_mut(kernel * kernel)
            .for_each(|taps| taps[1..].fill(0.0));
        let exact = case.exact();
        for machine in machines(2) {
            let (got, plan) = case.run(&machine);
            assert!(case::error(&got, &exact) <= 1e-5, "{plan}");
        }
    }
}

#[test]
fn outliers_change_only_their_own_windows() {
    let mut rng = fastrand::Rng::with_seed(4);
    for round in 0..120 {
        let rank = 1 + round % 3;
        let window = |_| {
            same_window(
                rng.usize(9..[0, 90, 24, 11][rank]),
                rng.usize(2..6),
                rng.usize(1..3),
                rng.usize(1..3),
            )
        };
        let windows = (0..rank).map(window).collect();
        let mut case = Case::dense([rng.usize(1..3), 1, rng.usize(1..20), 5], windows);
        (case.conv.exact, case.conv.method) = (round % 4 == 0, Some(Method::Winograd));
        case.fill(|| rng.f32() + 0.5);
        if round % 7 == 0 {
            case.input.fill(0.0);
        }
        let at = rng.usize(..case.input.len());
        case.input[at] = [f32::NAN, f32::INFINITY, -99999.0, 1e30, 3e37][round % 5];
        let exact = case.exact();
        for machine in machines(2) {
            let (got, plan) = case.run(&machine);
            for (&got, &exact) in got.iter().zip(&exact) {
                let near = (f64::from(got) - exact).abs() <= 1e-4 * exact.abs();
                let alike = f64::from(got) == exact || got.is_nan() && exact.is_nan();
                assert!(near || alike, "round {round}: {got} for {exact} in {plan}");
            }
        }
    }
}

#[test]
fn a_large_channel_with_small_weights_hides_no_marker() {
    let mut rng = fastrand::Rng::with_seed(5);
    let mut case = Case::dense([1, 1, 32, 8], vec![same_window(24, 3, 1, 1); 2]);
    (case.conv.exact, case.conv.method) = (false, Some(Method::Winograd));
    case.fill(|| rng.f32() + 0.5);
    case.input[..24 * 24].fill(101_325.0);
    case.weights
        .chunks_mut(32 * 9)
        .for_each(|filter| filter[..9].fill(1e-5));
    case.input[24 * 24 + 200] = -99999.0;
    let exact = case.exact();
    for machine in machines(2) {
        let (got, plan) = case.run(&machine);
        let near =
            |(&got, exact): (&f32, &f64)| (f64::from(got) - exact).abs() <= 1e-4 * exact.abs();
        assert!(got.iter().zip(&exact).all(near), "{plan}");
    }
}

#[test]
fn channels_that_an_output_ignores_hide_no_marker_from_it() {
    let (mut rng, plane) = (fastrand::Rng::with_seed(6), 20 * 20);
    for round in 0..24 {
        let [inputs, outputs] = [rng.usize(2..80), rng.usize(2..70)];
        let mut case = Case::dense([1, 1, inputs, outputs], vec![same_window(20, 3, 1, 1); 2]);
        (case.conv.exact, case.conv.method) = (false, Some(Method::Winograd));
        case.fill(|| rng.f32() + 0.5);
        // One output, or many, give the large channels no weight, or next to none.
        let large = rng.usize(1..inputs);
        case.input[..large * plane].fill([101_325.0, 3000.0, 1e20][round % 3]);
        let ignoring = if round % 4 == 0 { 1 } else { outputs / 2 };
        for filter in case.weights.chunks_mut(inputs * 9).rev().take(ignoring) {
            filter[..large * 9].fill([0.0, 1e-25][round % 2]);
        }
        case.input[rng.usize(large * plane..inputs * plane)] = -99999.0;
        let exact = case.exact();
        for machine in machines(2) {
            let (got, plan) = case.run(&machine);
            for (&got, exact) in got.iter().zip(&exact) {
                // Where the marker and the large channels cancel, any method loses digits.
                let scale = if exact.abs() < 5e3 && exact.is_sign_positive() {
                    *exact
                } else {
                    exact.abs().max(1e5)
                };
                assert!(
                    (f64::from(got) - exact).abs() <= 1e-4 * scale,
                    "round {round}: {got} for {exact} in {plan}"
                );
            }
            let alone = case
                .run(&Machine {
                    threads: 1,
                    ..machine
                })
                .0;
            assert_eq!(alone, got, "round {round}: {plan}");
        }
    }
}

#[test]
fn a_large_channel_that_cancels_itself_hides_no_marker() {
    let (mut rng, plane) = (fastrand::Rng::with_seed(11), 24 * 24);
    let unpadded = Window {
        output: 22,
        padding: 0,
        ..same_window(24, 3, 1, 1)
    };
    let mut case = Case::dense([1, 1, 16, 32], vec![unpadded; 2]);
    (case.conv.exact, case.conv.method) = (false, Some(Method::Winograd));
    case.fill(|| rng.f32() - 0.5);
    case.input[..plane].fill(101_325.0);
    for (output, filter) in case.weights.chunks_mut(16 * 9).enumerate() {
        let edge = [1.0, 0.0, -1.0].map(|weight| weight / 1024.0).repeat(3);
        filter[..9].copy_from_slice(&if output < 16 {
            vec![1.0 / 64.0; 9]
        } else {
            edge
        });
    }
    case.input[3 * plane + 12 * 24 + 12] = -99999.0;
    let exact = case.exact();
    for machine in machines(2) {
        let (got, plan) = case.run(&machine);
        let near = |(&got, exact): (&f32, &f64)| {
            (f64::from(got) - exact).abs() <= 2e-3 * exact.abs().max(1.0)
        };
        assert!(got.iter().zip(&exact).all(near), "{plan}");
    }
}

#[test]
fn an_infinite_weight_gives_infinities_in_its_channel_alone() {
    let unpadded = Window {
        output: 14,
        padding: 0,
        ..same_window(16, 3, 1, 1)
    };
    let mut case = Case::dense([1, 1, 64, 64], vec![unpadded; 2]);
    case.conv.method = Some(Method::Winograd);
    case.fill(|| 1.0);
    case.weights[0] = f32::INFINITY;
    for (machine, constant) in machines(2).flat_map(|machine| [(machine, false), (machine, true)]) {
        case.conv.constant_weights = constant;
        let (got, plan) = case.run(&machine);
        assert_eq!(got[..14 * 14], [f32::INFINITY; 14 * 14], "{plan}");
        assert!(got[14 * 14..].iter().all(|&sum| sum == 576.0), "{plan}");
    }
}

#[test]
fn long_sums_of_one_value_keep_the_error_bound() {
    let whole = |size: usize| Window {
        input: size + 2,
        kernel: size,
        ..Window::pointwise(3)
    };
    for (channels, size, value) in [(512, 7, 0.1), (8, 224, 0.013), (40, 150, 0.7)] {
        let mut case = Case::dense([1, 1, channels, 2], vec![whole(size); 2]);
        case.fill(|| value);
        let exact = [(channels * size * size) as f64 * f64::from(value).powi(2); 2 * 9];
        for machine in machines(2) {
            let (got, plan) = case.run(&machine);
            assert!(case::error(&got, &exact) <= 1e-5, "{plan}");
        }
    }
}

#[test]
fn shapes_that_name_one_packing_pack_the_same_weights() {
    let (mut rng, mut known) = (fastrand::Rng::with_seed(10), HashMap::new());
    for round in 0..600 {
        let kernel = [[3, 3, 1], [3, 1, 3], [1, 3, 3], [3, 1, 1]][round % 4];
        let windows = kernel.map(|taps| same_window([1, 1, 2, 8, 13][rng.usize(..5)], taps, 1, 1));
        let mut case = Case::dense([1, 1, 64, 64], windows.to_vec()).with_channels_last();
        (case.conv.exact, case.conv.method) = (
            false,
            [None, Some(Method::Winograd), Some(Method::Sparse)][round % 3],
        );
        let mut weights = Vec::from_iter((0..64 * 64 * 9).map(|at| at as f32));
        for machine in machines(2) {
            let routine = tremula_conv::plan(&case.conv, &machine);
            let [mut packed, mut scratch] =
                [routine.packed_bytes, routine.scratch_bytes()].map(AlignedBytes::new);
            let operands = [
                ptr::null_mut(),
                weights.as_mut_ptr().cast(),
                ptr::null_mut(),
            ];
            let buffers = Buffers {
                operands: &operands,
                packed: packed.as_mut_ptr(),
                workspace: ptr::null_mut(),
            };
            // SAFETY: packing reads only the weights, and writes only the packed buffer and scratch.
            let bytes = unsafe {
                for kernel in &routine.prepare {
                    (0..kernel.tasks())
                        .for_each(|task| kernel.run(task, &buffers, scratch.as_mut_ptr()));
                }
                slice::from_raw_parts(buffers.packed, routine.packed_bytes).to_vec()
            };
            let name = (kernel, machine.level, routine.packing.clone(), bytes.len());
            assert!(
                *known.entry(name).or_insert(bytes.clone()) == bytes,
                "round {round}: {routine:?}"
            );
        }
    }
}

#[test]
fn scratch_is_bounded_for_any_image() {
    let image = vec![same_window(4096, 7, 1, 1); 2];
    let gradient = vec![
        Window {
            input: 4096,
            kernel: 4096,
            output: 3,
            padding: 1,
            ..Window::pointwise(1)
        };
        2
    ];
    let dilated = vec![same_window(1 << 22, 3, 1, 1 << 18)];
    for windows in [image, gradient, dilated] {
        for (sizes, exact) in [
            ([1, 1, 64, 1], true),
            ([1, 1, 64, 64], false),
            ([2, 64, 1, 1], false),
        ] {
            let mut conv = Case::dense(sizes, windows.clone()).conv;
            (conv.exact, conv.constant_weights) = (exact, false);
            for machine in machines(2) {
                let routine = tremula_conv::plan(&conv, &machine);
                assert!(routine.scratch_bytes() <= 4 << 20, "{routine:?}");
                assert!(routine.workspace_bytes <= 16 << 20, "{routine:?}");
            }
        }
    }
}
