//! Cycles of the steps that methods share, on a core that starts two vector multiply-adds and two
//! loads in each cycle.

use tremula_kernel::Machine;
use tremula_types::ElementType;

use crate::shape::{Factor, Shape};

/// Cycles from one multiply-add on a sum to the next.
const LATENCY: f64 = 4.0;
/// Setting up a job: finding its matrices and calling the method.
pub const JOB: f64 = 150.0;
/// A call to a kernel or a copy.
pub const CALL: f64 = 30.0;

/// One step along the depth for a tile of `rows` by `vectors`.
pub fn step(rows: f64, vectors: f64) -> f64 {
    (rows * vectors / 2.0)
        .max((rows + vectors) / 2.0)
        .max(LATENCY)
}

/// What a row of so many columns costs for its last vector, which only AVX-512 stores in part
/// with one instruction.
pub fn partial_store(columns: usize, lanes: usize) -> f64 {
    match (columns % lanes, lanes) {
        (0, _) => 0.0,
        (_, 16) => 1.0,
        _ => 5.0,
    }
}

/// Turning one vector of a type into floats, beyond loading it.
pub fn decode(ty: ElementType) -> f64 {
    match ty.size() {
        1 => 2.5,
        2 => 0.4,
        _ => 0.0,
    }
}

/// Widening `rows` by `columns` of a matrix with these strides into rows of floats.
pub fn widen(ty: ElementType, strides: [isize; 2], size: [usize; 2], machine: &Machine) -> f64 {
    let [rows, columns] = size.map(|it| it as f64);
    let [down, across] = size.map(|it| it.div_ceil(machine.level.lanes()) as f64);
    let lanes = machine.level.lanes() as f64;
    match strides {
        [_, 1] => rows * (across * (1.3 + decode(ty)) + 2.0),
        [1, _] => down * across * lanes * (lanes.log2() + decode(ty)),
        _ => rows * (columns * 1.2 + across * (1.0 + decode(ty)) + 8.0),
    }
}

/// [`widen`], for a factor.
pub fn widen_factor(factor: &Factor, size: [usize; 2], machine: &Machine) -> f64 {
    widen(factor.ty, factor.matrix_strides(), size, machine)
}

/// Taking one product's sums to the output, beyond what any layout costs.
pub fn output(shape: &Shape) -> f64 {
    let extras = shape.epilogue.iter().flat_map(|it| &it.operands);
    let per_element = extras.chain([&shape.c]).map(|operand| {
        match (operand.strides.last_chunk(), operand.ty.size()) {
            (Some([_, 0 | 1]), _) => 0.0,
            (Some([1, _]), 4) => 0.6,
            _ => 1.5,
        }
    });
    let apart = shape.c.ty.size() < 4 || shape.epilogue.is_some();
    let per_row = shape.columns as f64 * per_element.sum::<f64>() + if apart { 4.0 } else { 0.0 };
    shape.rows as f64 * per_row
}

/// Reading so many bytes of an operand that is too large to stay in a core's own caches.
pub fn read(bytes: f64, machine: &Machine) -> f64 {
    if bytes > machine.l2 as f64 {
        bytes / (12 + machine.level.lanes()) as f64
    } else {
        0.0
    }
}
