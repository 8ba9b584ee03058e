//! Times convolutions on the kernels alone, to check the cost model's choice against each method.
//!
//! `time_conv "64 64 56x56 k3 last" "128 128 56x56 k3 g32 planar"`: channels in and out and the
//! field, then any of `nBATCH kKERNEL sSTRIDE dDILATION gGROUPS tTHREADS`, `zPERCENT` for
//! zeros in the input, `last` for channels last with a bias and ReLU, `exact`, `varying` for weights
//! that are not constant, and a method.

use std::time::{Duration, Instant};

use tremula_conv::{Convolution, Method, plan};
use tremula_harness::{huge_pages, time};
use tremula_kernel::{Epilogue, Machine, Operand};
use tremula_types::{BinaryOp, ElementType, Formula, Term, UnaryOp, Window};

fn bias_and_relu(channels: usize, rank: usize) -> Epilogue {
    let mut formula = Formula::default();
    let [product, bias] = [0, 1].map(|input| formula.push(ElementType::Float, Term::Input(input)));
    let sum = formula.binary(BinaryOp::Add, product, bias);
    formula.outputs = vec![formula.unary(UnaryOp::Relu, sum)];
    let mut strides = vec![0; 3 + rank];
    strides[1..3].copy_from_slice(&[channels as isize, 1]);
    Epilogue {
        formula,
        operands: vec![Operand {
            ty: ElementType::Float,
            strides,
        }],
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for case in std::env::args().skip(1) {
        let words: Vec<_> = case.split(' ').collect();
        let number = |letter: char| {
            words
                .iter()
                .find_map(|word| word.strip_prefix(letter)?.parse().ok())
        };
        let [batch, kernel, stride, dilation, groups] =
            ['n', 'k', 's', 'd', 'g'].map(|letter| number(letter).unwrap_or(1usize));
        let (in_channels, out_channels) = (
            words[0].parse::<usize>()? / groups,
            words[1].parse::<usize>()? / groups,
        );
        let mut windows = Vec::new();
        for size in words[2].split('x') {
            let (input, padding) = (
                size.parse::<usize>()?,
                (dilation * (kernel - 1) / 2) as isize,
            );
            windows.push(Window {
                input,
                kernel,
                output: input.div_ceil(stride),
                stride,
                dilation,
                input_dilation: 1,
                padding,
            });
        }
        let operand = |leading: [usize; 3], size: fn(&Window) -> usize, last: bool| {
            let mut shape: Vec<_> = leading
                .into_iter()
                .chain(windows.iter().map(size))
                .collect();
            shape[1..].rotate_left(2 * usize::from(last));
            let mut operand = Operand::dense(ElementType::Float, &shape);
            operand.strides[1..].rotate_right(2 * usize::from(last));
            let mut memory = huge_pages(4 * shape.iter().product::<usize>());
            memory
                .chunks_mut(4)
                .for_each(|it| it.copy_from_slice(&(fastrand::f32() - 0.5).to_le_bytes()));
            (operand, memory)
        };
        let last = words.contains(&"last");
        let mut operands = [
            operand(
                [batch, groups, in_channels],
                |it| it.input,
                last && in_channels * groups > 3,
            ),
            operand([groups, out_channels, in_channels], |it| it.kernel, false),
            operand([batch, groups, out_channels], |it| it.output, last),
        ];
        let zeros = number('z').unwrap_or(0).min(100);
        for float in operands[0]
            .1
            .chunks_mut(4)
            .filter(|_| fastrand::usize(..100) < zeros)
        {
            float.fill(0);
        }
        let taps: usize = windows.iter().map(|it| it.output * it.kernel).product();
        let [input, weights, output] = operands.each_ref().map(|it| it.0.clone());
        let windows_len = windows.len();
        let conv = Convolution {
            batch,
            groups,
            in_channels,
            out_channels,
            windows,
            input,
            weights,
            output,
            epilogue: last.then(|| bias_and_relu(out_channels, windows_len)),
            constant_weights: !words.contains(&"varying"),
            nonzero_percent: 100 - zeros as u8,
            exact: words.contains(&"exact"),
            method: words.iter().find_map(|word| Method::named(word)),
        };
        let mut machine = Machine::host()?;
        machine.threads = number('t').unwrap_or(machine.threads);
        let start = Instant::now();
        let routine = plan(&conv, &machine);
        let planning = start.elapsed();
        let mut bias = vec![0f32; groups * out_channels];
        let mut pointers = operands.each_mut().map(|it| it.1.as_mut_ptr()).to_vec();
        pointers.extend(last.then_some(bias.as_mut_ptr().cast()));
        // SAFETY: the buffers have the planned shapes.
        let run = unsafe {
            time(
                &routine,
                &pointers,
                machine.threads,
                Duration::from_millis(25),
            )
        };
        let flops = 2.0 * (batch * groups * in_channels * out_channels * taps) as f64;
        let (micros, rate) = (run.as_secs_f64() * 1e6, flops / run.as_secs_f64() / 1e9);
        println!(
            "{case:34} {micros:7.0} us {rate:4.0} GFLOP/s, planned in {planning:.1?}: {routine:?}"
        );
    }
    Ok(())
}
