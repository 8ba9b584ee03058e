//! Values to test with, and ways to run a formula on them.

use fastrand::Rng;
use tremula_harness::Guarded;
use tremula_kernel::{Level, Machine};
use tremula_map::{Along, BlockKernel, Rows};
use tremula_types::{ElementType, Formula, NodeId, Scalar, Term};

pub fn machine() -> Machine {
    Machine::typical(Level::detect().unwrap(), 2)
}

/// The formula that `build` makes from inputs of these types.
pub fn formula(
    inputs: &[ElementType],
    build: impl FnOnce(&mut Formula, &[NodeId]) -> NodeId,
) -> Formula {
    let mut formula = Formula::default();
    let input = |(index, &ty)| formula.push(ty, Term::Input(index));
    let inputs: Vec<_> = inputs.iter().enumerate().map(input).collect();
    formula.outputs = vec![build(&mut formula, &inputs)];
    formula
}

pub fn output_types(formula: &Formula) -> Vec<ElementType> {
    formula
        .outputs
        .iter()
        .map(|&id| formula.nodes[id].ty)
        .collect()
}

/// The bits of the values at which operations on a type most often go wrong.
pub fn edges(ty: ElementType) -> Vec<u64> {
    let mut magnitudes = vec![
        0.0, 0.5, 0.49999997, 1.0, 1.5, 2.0, 2.5, 3.0, 7.0, 1e-40, 1e-7, 1e30, 1e300,
    ];
    magnitudes.extend([f64::INFINITY, f64::NAN, 65519.0, 65520.0, 2147483520.0]);
    let floats = magnitudes.iter().flat_map(|&x| [x, -x]).map(Scalar::Float);
    let powers = [3, 4, 5, 6, 7, 8, 15, 16, 24, 31, 32, 53, 63].map(|shift| 1i128 << shift);
    let integers = powers
        .iter()
        .flat_map(|&x| [x - 1, x, x + 1, -x])
        .map(Scalar::Int);
    // Each is just above a tie that an earlier rounding would make exact.
    let ties = [
        Scalar::Int((1 << 62) + (1 << 54) + 1),
        Scalar::Int((1 << 62) + (1 << 38) + 1),
        Scalar::Int((1 << 30) + (1 << 22) + 1),
    ];
    let near_ties = [4, 8, 11].map(|bit| Scalar::Float(1.0 + 0.5f64.powi(bit) + 0.5f64.powi(40)));
    let mut bits: Vec<_> = floats
        .chain(integers)
        .chain(ties)
        .chain(near_ties)
        .map(|x| x.to_bits(ty))
        .collect();
    bits.sort_unstable();
    bits.dedup();
    bits
}

/// Any bits, or a small number.
pub fn random_bits(rng: &mut Rng, ty: ElementType) -> u64 {
    match rng.u8(..3) {
        0 if ty != ElementType::Bool => rng.u64(..) >> (64 - 8 * ty.size()),
        1 => Scalar::Int(rng.i128(-4..12)).to_bits(ty),
        _ => Scalar::Float(20.0 * rng.f64() - 10.0).to_bits(ty),
    }
}

pub fn to_bytes(ty: ElementType, bits: &[u64]) -> Vec<u8> {
    bits.iter()
        .flat_map(|bits| bits.to_le_bytes().into_iter().take(ty.size()))
        .collect()
}

pub fn from_bytes(ty: ElementType, bytes: &[u8]) -> Vec<u64> {
    let element = |bytes: &[u8]| {
        bytes
            .iter()
            .rev()
            .fold(0, |bits, &byte| bits << 8 | u64::from(byte))
    };
    bytes.chunks(ty.size()).map(element).collect()
}

/// Equal bits, or two NaNs.
pub fn same(ty: ElementType, a: u64, b: u64) -> bool {
    a == b
        || [a, b]
            .iter()
            .all(|&bits| Scalar::from_bits(ty, bits).to_f64().is_nan())
}

/// The elements of an input, row by row.
#[derive(Clone)]
pub struct Input {
    pub ty: ElementType,
    pub along: Along,
    pub bits: Vec<u64>,
}

impl Input {
    pub fn row(ty: ElementType, bits: Vec<u64>) -> Self {
        Self {
            ty,
            along: Along::Columns,
            bits,
        }
    }
}

/// Each output of a block, after checking that every level's generated code and interpreter agree.
pub fn run_block(
    formula: &Formula,
    inputs: &[Input],
    rows: usize,
    columns: usize,
) -> Vec<Vec<u64>> {
    let along: Vec<_> = inputs.iter().map(|input| input.along).collect();
    let types = output_types(formula);
    let run = |kernel: BlockKernel| -> Vec<Vec<u64>> {
        let outputs = types
            .iter()
            .map(|ty| vec![0x55; rows * columns * ty.size()]);
        let bytes = inputs
            .iter()
            .map(|input| to_bytes(input.ty, &input.bits))
            .chain(outputs);
        let mut buffers: Vec<_> = bytes.map(|bytes| Guarded::new(&bytes, true)).collect();
        let locate = |buffer: &mut Guarded| {
            Rows::new(buffer.as_mut_ptr(), (buffer.bytes().len() / rows) as isize)
        };
        let operands: Vec<_> = buffers.iter_mut().map(locate).collect();
        // SAFETY: each buffer holds its operand's rows, and the level is available.
        unsafe { kernel.run(&operands, rows, columns) };
        types
            .iter()
            .zip(&buffers[inputs.len()..])
            .map(|(&ty, buffer)| from_bytes(ty, buffer.bytes()))
            .collect()
    };
    let results = run(BlockKernel::new(formula, &along, &machine()));
    for level in Level::available() {
        let machine = Machine::typical(level, 1);
        let kernels = [BlockKernel::interpreted, BlockKernel::new];
        for kernel in kernels.map(|plan| plan(formula, &along, &machine)) {
            let method = kernel.to_string();
            for ((&ty, ours), theirs) in types.iter().zip(&results).zip(run(kernel)) {
                let differs = (0..ours.len()).find(|&at| !same(ty, ours[at], theirs[at]));
                assert_eq!(
                    differs, None,
                    "{method} for {level} differs on {rows}x{columns} of\n{formula}"
                );
            }
        }
    }
    results
}

/// The first output, for inputs of one row.
pub fn run_row(formula: &Formula, inputs: &[Input]) -> Vec<u64> {
    run_block(formula, inputs, 1, inputs[0].bits.len()).swap_remove(0)
}
