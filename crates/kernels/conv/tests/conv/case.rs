//! A convolution with its data, and the obvious way to compute it.

use fastrand::Rng;
use tremula_conv::{Convolution, plan};
use tremula_harness::{Guarded, run_guarded};
use tremula_kernel::{Epilogue, Machine, Operand};
use tremula_types::{BinaryOp, ElementType, Formula, Scalar, Term, UnaryOp, Window};

/// Values are row-major, whatever the operands' strides.
pub struct Case {
    pub conv: Convolution,
    pub input: Vec<f32>,
    pub weights: Vec<f32>,
    /// The epilogue, if there is one, is `relu(product + bias)`.
    bias: Vec<f32>,
}

pub fn error(got: &[f32], exact: &[f64]) -> f64 {
    let off: f64 = got
        .iter()
        .zip(exact)
        .map(|(&got, exact)| (f64::from(got) - exact).powi(2))
        .sum();
    (off / exact.iter().map(|it| it * it).sum::<f64>().max(1e-30)).sqrt()
}

/// Each element's place, in row-major order.
fn places(shape: &[usize], strides: &[isize]) -> Vec<isize> {
    shape
        .iter()
        .zip(strides)
        .fold(vec![0], |places, (&size, &stride)| {
            let along = |place: isize| (0..size as isize).map(move |at| place + at * stride);
            places.into_iter().flat_map(along).collect()
        })
}

fn random_strides(rng: &mut Rng, shape: &[usize], channels_last: bool) -> Vec<isize> {
    let mut order: Vec<_> = (0..shape.len()).collect();
    let wild = !channels_last && rng.u8(..3) == 0;
    match (wild, channels_last || rng.bool()) {
        (true, _) => rng.shuffle(&mut order),
        (_, true) => order[1..].rotate_left(2),
        _ => {}
    }
    let (mut strides, mut next) = (vec![0isize; shape.len()], 1);
    for &axis in order.iter().rev() {
        strides[axis] = next
            * if wild {
                [1, 1, 1, -1, 2][rng.usize(..5)]
            } else {
                1
            };
        next = strides[axis].abs() * shape[axis].max(1) as isize;
    }
    strides
}

impl Case {
    pub fn dense(
        [batch, groups, in_channels, out_channels]: [usize; 4],
        windows: Vec<Window>,
    ) -> Self {
        let none = Operand::dense(ElementType::Float, &[]);
        let (input, weights, output) = (none.clone(), none.clone(), none);
        let conv = Convolution {
            batch,
            groups,
            in_channels,
            out_channels,
            windows,
            input,
            weights,
            output,
            epilogue: None,
            constant_weights: true,
            nonzero_percent: 100,
            exact: true,
            method: None,
        };
        let mut case = Self {
            conv,
            input: vec![],
            weights: vec![],
            bias: vec![],
        };
        [case.conv.input, case.conv.weights, case.conv.output] = case
            .shapes()
            .map(|shape| Operand::dense(ElementType::Float, &shape));
        case
    }

    /// Lays the input and the output out as inside a network.
    pub fn with_channels_last(mut self) -> Self {
        let [input, _, output] = self
            .shapes()
            .map(|shape| random_strides(&mut Rng::with_seed(0), &shape, true));
        (self.conv.input.strides, self.conv.output.strides) = (input, output);
        self
    }

    pub fn random(rng: &mut Rng) -> Self {
        let rank = [0, 1, 1, 2, 2, 2, 3, 4][rng.usize(..8)];
        let (longest, widest) = [(1, 1), (70, 12), (19, 6), (7, 4), (4, 3)][rank];
        let seldom = |rng: &mut Rng| if rng.u8(..4) == 0 { rng.usize(2..5) } else { 1 };
        let unpadded = rng.u8(..6) == 0;
        let window = |_| {
            let (input, kernel) = (rng.usize(1..=longest), rng.usize(1..=widest));
            let [stride, dilation, input_dilation] = [(); 3].map(|()| seldom(rng));
            let output = (input * input_dilation / stride + rng.usize(..3)).clamp(1, longest);
            let window = Window {
                input,
                kernel,
                output,
                stride,
                dilation,
                input_dilation,
                padding: rng.isize(-1..4),
            };
            match input
                .checked_sub((kernel - 1) * dilation + 1)
                .filter(|_| unpadded)
            {
                Some(spare) => Window {
                    output: spare / stride + 1,
                    input_dilation: 1,
                    padding: 0,
                    ..window
                },
                None => window,
            }
        };
        let mut windows: Vec<_> = (0..rank).map(window).collect();
        // Real layers have one stride and an odd kernel, and some kernels need that.
        if rank == 2 && rng.bool() {
            let (stride, kernel) = (rng.usize(1..3), 2 * rng.usize(1..4) + 1);
            for window in &mut windows {
                (window.stride, window.kernel, window.input_dilation) = (stride, kernel, 1);
                window.output = window.input.div_ceil(stride);
            }
        }
        let sizes = match rng.u8(..9) {
            0 => [
                rng.usize(..3),
                rng.usize(..3),
                rng.usize(..3),
                rng.usize(..3),
            ],
            1..3 => [seldom(rng), rng.usize(1..20), seldom(rng), seldom(rng)],
            3..5 => {
                let members = 1 << rng.usize(..8).saturating_sub(3);
                [
                    seldom(rng).min(2),
                    rng.usize(16..70) / members,
                    members,
                    members,
                ]
            }
            _ => [
                seldom(rng).min(2),
                seldom(rng).min(2),
                rng.usize(1..21),
                rng.usize(1..40),
            ],
        };
        let mut case = Self::dense(sizes, windows);
        use ElementType::*;
        // A third of the cases are laid out as inside a network.
        let inside = rng.u8(..3) == 0;
        let [input, weights, output] = case
            .shapes()
            .map(|shape| random_strides(rng, &shape, inside));
        let weights = if inside {
            case.conv.weights.strides.clone()
        } else {
            weights
        };
        let ty = [Float, Float, Float, Half, BFloat16, Quarter, E4m3fn]
            [rng.usize(..if inside { 1 } else { 7 })];
        let conv = &mut case.conv;
        (conv.input, conv.weights) = (
            Operand { ty, strides: input },
            Operand {
                ty,
                strides: weights,
            },
        );
        conv.output = Operand {
            ty: [Float, Float, Half, BFloat16][rng.usize(..if inside { 1 } else { 4 })],
            strides: output,
        };
        conv.constant_weights = rng.bool();
        conv.epilogue = rng.bool().then(|| {
            let mut formula = Formula::default();
            let [product, bias] = [0, 1].map(|input| formula.push(Float, Term::Input(input)));
            let sum = formula.binary(BinaryOp::Add, product, bias);
            let rectified = formula.unary(UnaryOp::Relu, sum);
            formula.outputs = vec![formula.cast(rectified, conv.output.ty)];
            let mut strides = vec![0; 3 + rank];
            strides[1..3].copy_from_slice(&[conv.out_channels as isize, 1]);
            Epilogue {
                formula,
                operands: vec![Operand { ty: Float, strides }],
            }
        });
        case
    }

    fn shapes(&self) -> [Vec<usize>; 3] {
        let Convolution {
            batch,
            groups,
            in_channels,
            out_channels,
            ref windows,
            ..
        } = self.conv;
        let shape = |leading: [usize; 3], size: fn(&Window) -> usize| {
            leading
                .into_iter()
                .chain(windows.iter().map(size))
                .collect()
        };
        [
            shape([batch, groups, in_channels], |it| it.input),
            shape([groups, out_channels, in_channels], |it| it.kernel),
            shape([batch, groups, out_channels], |it| it.output),
        ]
    }

    pub fn fill(&mut self, mut draw: impl FnMut() -> f32) {
        let ([input, weights, _], ty) = (self.shapes(), self.conv.input.ty);
        let mut values = |shape: &[usize]| {
            (0..shape.iter().product())
                .map(|_: usize| Scalar::from(draw()).cast(ty).to_f64() as f32)
                .collect()
        };
        (self.input, self.weights, self.bias) =
            (values(&input), values(&weights), values(&weights[..2]));
    }

    pub fn rounded(&self, exact: f64) -> f64 {
        Scalar::from(exact).cast(self.conv.output.ty).to_f64()
    }

    pub fn exact(&self) -> Vec<f64> {
        let conv = &self.conv;
        // Each (output, tap, input) that meet, as row-major places within the field.
        let mut meetings = vec![(0, 0, 0)];
        for window in &conv.windows {
            let pairs = (0..window.output)
                .flat_map(|output| (0..window.kernel).map(move |tap| (output, tap)));
            let here: Vec<_> = pairs
                .filter_map(|(output, tap)| Some((output, tap, window.source(output, tap)?)))
                .collect();
            let deeper = |(o, k, i): (usize, usize, usize)| {
                here.iter().map(move |at| {
                    (
                        o * window.output + at.0,
                        k * window.kernel + at.1,
                        i * window.input + at.2,
                    )
                })
            };
            meetings = meetings.into_iter().flat_map(deeper).collect();
        }
        let [inputs, taps, outputs] = self
            .shapes()
            .map(|shape| shape[3..].iter().product::<usize>());
        let mut result = vec![0.0; conv.batch * conv.groups * conv.out_channels * outputs];
        for (plane, sums) in result.chunks_mut(outputs).enumerate() {
            let filter = plane % (conv.groups * conv.out_channels);
            for channel in 0..conv.in_channels {
                let input = &self.input
                    [(plane / conv.out_channels * conv.in_channels + channel) * inputs..];
                let weights = &self.weights[(filter * conv.in_channels + channel) * taps..];
                for &(output, tap, element) in &meetings {
                    sums[output] += f64::from(input[element]) * f64::from(weights[tap]);
                }
            }
            if conv.epilogue.is_some() {
                sums.iter_mut()
                    .for_each(|sum| *sum = (*sum + f64::from(self.bias[filter])).max(0.0));
            }
        }
        result
    }

    /// The result, and the plan's description.
    pub fn run(&self, machine: &Machine) -> (Vec<f32>, String) {
        let (conv, shapes) = (&self.conv, self.shapes());
        let at_end = machine.threads.is_multiple_of(2);
        let lay = |operand: &Operand, shape: &[usize], values: &[f32]| {
            let (places, size) = (places(shape, &operand.strides), operand.ty.size());
            let lowest = places.iter().copied().min().unwrap_or(0);
            let starts: Vec<_> = places
                .iter()
                .map(|place| (place - lowest) as usize * size)
                .collect();
            let mut bytes = vec![0x7f; starts.iter().max().map_or(0, |last| last + size)];
            for (&start, &value) in starts.iter().zip(values) {
                Scalar::from(value).write(operand.ty, &mut bytes[start..]);
            }
            (Guarded::new(&bytes, at_end), starts)
        };
        let mut memory = vec![
            lay(&conv.input, &shapes[0], &self.input),
            lay(&conv.weights, &shapes[1], &self.weights),
            lay(&conv.output, &shapes[2], &[]),
        ];
        if conv.epilogue.is_some() {
            memory.push(lay(
                &Operand::dense(ElementType::Float, &[1]),
                &[self.bias.len()],
                &self.bias,
            ));
        }
        let mut metadata = tremula_types::QuarterMetadata::default().to_byte();
        let first = |(memory, starts): &mut (Guarded, Vec<usize>)| {
            memory
                .as_mut_ptr()
                .wrapping_add(*starts.first().unwrap_or(&0))
        };
        let mut operands: Vec<_> = memory.iter_mut().map(first).collect();
        operands.extend([&raw mut metadata; 2]);
        let routine = plan(conv, machine);
        // SAFETY: the operands were laid out as the convolution describes.
        unsafe { run_guarded(&routine, &operands) };
        let (output, starts) = &memory[2];
        let value =
            |&start: &usize| Scalar::read(conv.output.ty, &output.bytes()[start..]).to_f64() as f32;
        (starts.iter().map(value).collect(), routine.description)
    }
}
