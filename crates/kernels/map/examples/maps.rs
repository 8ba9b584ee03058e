//! Times element-wise routines without an engine:
//! `cargo run --release -p tremula-map --example maps [WORD]` runs the cases whose names hold WORD.

use std::time::{Duration, Instant};

use tremula_harness::{huge_pages, time};
use tremula_kernel::{Machine, Operand};
use tremula_types::{BinaryOp, ElementType, ElementType::*, Formula, Scalar, Term, TernaryOp};

const GELU: &str = "a 0.5 mul a a mul a mul 0.044715 mul a add 0.7978846 mul tanh 1 add mul";
const ARITH: &str = "a b add a mul b sub";
const THIRTY: &str = "a exp b mul c tanh add a b sub abs sqrt div 2 max c sigmoid b log1p mul sub \
    a sin 3 mul add b erf min relu";
const MILLION: &[usize] = &[1 << 20];

/// A name, a type, a formula in postfix, a shape, and the strides of `b` if it is not dense.
type Case = (
    &'static str,
    ElementType,
    &'static str,
    &'static [usize],
    &'static [isize],
);

#[rustfmt::skip]
const CASES: &[Case] = &[
    ("arith", Float, ARITH, &[4], &[]),
    ("arith", Float, ARITH, &[4096], &[]),
    ("arith", Float, ARITH, &[1 << 18], &[]),
    ("arith", Float, ARITH, &[1 << 24], &[]),
    ("leaky", Float, "a a 0.1 mul a 0 gt select", MILLION, &[]),
    ("gelu", Float, GELU, MILLION, &[]),
    ("adam", Float, "a b c abs sqrt 1e-8 add div 0.001 mul sub", MILLION, &[]),
    ("trig", Float, "a exp 1 add log b sin mul", MILLION, &[]),
    ("arith", Half, ARITH, MILLION, &[]),
    ("gelu", Half, GELU, MILLION, &[]),
    ("arith", BFloat16, ARITH, MILLION, &[]),
    ("arith", Double, ARITH, &[1 << 18], &[]),
    ("arith", U8, ARITH, MILLION, &[]),
    ("function exp", Float, "a exp", &[1 << 16], &[]),
    ("function log", Float, "a abs log", &[1 << 16], &[]),
    ("function sin", Float, "a sin", &[1 << 16], &[]),
    ("function tanh", Float, "a tanh", &[1 << 16], &[]),
    ("function erf", Float, "a erf", &[1 << 16], &[]),
    ("function gelu", Float, "a gelu_erf", &[1 << 16], &[]),
    ("function swish", Float, "a sigmoid a mul", &[1 << 16], &[]),
    ("function pow", Float, "a abs b pow", &[1 << 16], &[]),
    ("function exp", Double, "a exp", &[1 << 16], &[]),
    ("function log", Double, "a abs log", &[1 << 16], &[]),
    ("thirty nodes", Float, THIRTY, &[1 << 16], &[]),
    ("layout bias", Float, "a b add relu", &[87_381, 3], &[0, 1]),
    ("layout bias", Float, "a b add relu", &[4096, 64], &[0, 1]),
    ("layout bias", Float, "a b add gelu_erf", &[2048, 32], &[0, 1]),
    ("layout channels", Float, "a b add relu", &[10, 512, 49], &[0, 1, 0]),
    ("layout rows", Float, "a b mul", &[87_381, 3], &[1, 0]),
    ("layout softmax", Float, "a b sub exp", &[6553, 10], &[1, 0]),
    ("layout softmax", Float, "a b sub exp", &[333, 197], &[1, 0]),
    ("layout transposed", Float, "a b add", &[500, 500], &[1, 500]),
    ("layout transposed", Float, "a b add", &[2048, 2048], &[1, 2048]),
    ("layout transposed", Float, "a b add", &[1000, 1000], &[1, 1000]),
    ("layout transposed", Float, "a b add", &[3000, 3000], &[1, 3000]),
    ("layout stepped", Float, "a b add", &[1 << 18], &[2]),
];

/// The formula, and how many inputs it has.
fn parse(ty: ElementType, postfix: &str) -> (Formula, usize) {
    let (mut formula, mut stack, mut inputs) = (Formula::default(), Vec::new(), 0);
    for word in postfix.split(' ') {
        let mut pop = || stack.pop().expect("an operand");
        let node = if let Some(index) = ["a", "b", "c"].iter().position(|&name| name == word) {
            inputs = inputs.max(index + 1);
            formula.push(ty, Term::Input(index))
        } else if let Ok(value) = word.parse::<f64>() {
            formula.constant(ty, value)
        } else if let Ok(op) = word.parse() {
            formula.unary(op, pop())
        } else if let Ok(op) = word.parse::<BinaryOp>() {
            let (b, a) = (pop(), pop());
            formula.binary(op, a, b)
        } else {
            let (c, b, a) = (pop(), pop(), pop());
            formula.push(
                ty,
                Term::Ternary(word.parse::<TernaryOp>().expect("an operation"), a, b, c),
            )
        };
        stack.push(node);
    }
    formula.outputs = stack;
    (formula, inputs)
}

fn main() -> Result<(), String> {
    let (machine, word) = (
        Machine::host()?,
        std::env::args().nth(1).unwrap_or_default(),
    );
    let mut rng = fastrand::Rng::with_seed(0);
    for &(name, ty, postfix, shape, strides) in CASES.iter().filter(|case| case.0.contains(&word)) {
        let (formula, inputs) = parse(ty, postfix);
        let mut operands = vec![Operand::dense(ty, shape); inputs + 1];
        if !strides.is_empty() {
            operands[1].strides = strides.to_vec();
        }
        let start = Instant::now();
        let routine = tremula_map::map(
            &formula,
            shape,
            &operands[..inputs],
            &operands[inputs..],
            &machine,
        );
        let planning = start.elapsed();

        let bytes = shape.iter().product::<usize>() * ty.size();
        let mut sample = vec![0; 1 << 17];
        sample
            .chunks_mut(ty.size())
            .for_each(|to| Scalar::from(6.0 * rng.f64() - 3.0).write(ty, to));
        let mut buffers: Vec<_> = operands.iter().map(|_| huge_pages(2 * bytes)).collect();
        let chunks = buffers
            .iter_mut()
            .flat_map(|buffer| buffer.chunks_mut(sample.len()));
        chunks.for_each(|chunk| chunk.copy_from_slice(&sample));
        let pointers: Vec<_> = buffers
            .iter_mut()
            .map(|buffer| buffer.as_mut_ptr())
            .collect();
        let threads = machine.threads.min(routine.phases[0].tasks());
        // SAFETY: each buffer holds twice the shape, which is the most that a case strides over.
        let round = |_| unsafe { time(&routine, &pointers, threads, Duration::from_millis(5)) };
        let run = (0..5).map(round).min().unwrap_or_default();
        let (ty, shape) = (ty.name(), format!("{shape:?}"));
        println!("{name:18} {ty:8} {shape:14} {run:9.2?}, planned in {planning:5.0?}: {routine:?}");
    }
    Ok(())
}
