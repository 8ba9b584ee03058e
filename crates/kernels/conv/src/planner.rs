//! Chooses a method for each piece of a convolution.

use tremula_kernel::{Epilogue, Machine, Operand, Routine};
use tremula_matmul::Matmul;
use tremula_types::Window;

use crate::{
    blocked::Blocking,
    channelwise::Channelwise,
    cost::NOMINAL_THREADS,
    pieces::{self, Piece},
    problem::{BATCH, CHANNEL, Convolution, FIELD, GROUP, Method},
    winograd::Scheme,
};

/// Plans a convolution.
///
/// The routine's operands are the input, the weights, the output and the epilogue's operands, then
/// the metadata byte of the input if it is quarter, and that of the weights if they are.
pub fn plan(conv: &Convolution, machine: &Machine) -> Routine {
    if conv.output_shape().contains(&0) {
        return Routine {
            description: "empty".into(),
            ..Routine::default()
        };
    }
    let planned = |piece: Piece| {
        let routine =
            as_matmul(&piece.conv, machine).unwrap_or_else(|| cheapest(&piece.conv, machine));
        (piece, routine)
    };
    let (zeros, pieces) = pieces::split(conv);
    pieces::join(
        zeros.map(planned),
        pieces.into_iter().map(planned).collect(),
    )
}

fn cheapest(conv: &Convolution, machine: &Machine) -> Routine {
    let nominal = Machine {
        threads: NOMINAL_THREADS,
        ..*machine
    };
    let allows = |method| conv.method.is_none_or(|pinned| pinned == method);
    let channelwise = match Channelwise::new(conv, &nominal).filter(|_| allows(Method::Depthwise)) {
        Some(it) if it.is_depthwise() || conv.method.is_some() => return it.routine(machine),
        other => other,
    };
    let blocking = Blocking::best(conv, &nominal);
    let channelwise = channelwise.filter(|it| it.cycles < blocking.cycles);
    let to_beat = channelwise.as_ref().map_or(blocking.cycles, |it| it.cycles);
    let scheme = allows(Method::Winograd)
        .then(|| Scheme::best(conv, &nominal))
        .flatten();
    match (
        scheme.filter(|it| it.cycles < to_beat || conv.method.is_some()),
        channelwise,
    ) {
        (Some(scheme), _) => scheme.routine(conv, machine),
        (_, Some(channelwise)) => channelwise.routine(machine),
        _ => blocking.routine(conv, machine),
    }
}

/// Plans a piece in which each output reads one input pixel as a matmul.
fn as_matmul(conv: &Convolution, machine: &Machine) -> Option<Routine> {
    let is_pointwise = |window: &Window| {
        let ends = window.source(0, 0).zip(window.source(window.output - 1, 0));
        window.kernel == 1 && ends.is_some_and(|(first, _)| first == 0)
    };
    let fills_vectors = conv.groups == 1 || conv.out_channels >= 2 * machine.level.lanes();
    if !(conv.windows.iter().all(is_pointwise) && fills_vectors && conv.method.is_none()) {
        return None;
    }
    let mut batch = vec![GROUP, BATCH];
    batch.extend(FIELD..FIELD + conv.windows.len());
    let pixels = batch.pop()?;
    let shape = conv.output_shape();
    let over = |operand: &Operand| Operand {
        ty: operand.ty,
        strides: batch
            .iter()
            .chain(&[pixels, CHANNEL])
            .map(|&axis| operand.strides[axis])
            .collect(),
    };
    let mut input = conv.input.clone();
    for (stride, window) in input.strides[FIELD..].iter_mut().zip(&conv.windows) {
        *stride *= window.stride as isize;
    }
    let mut weights = vec![0; batch.len() + 2];
    weights[0] = conv.weights.strides[0];
    weights[batch.len()..].copy_from_slice(&[conv.weights.strides[2], conv.weights.strides[1]]);
    let matmul = Matmul {
        batch: batch.iter().map(|&axis| shape[axis]).collect(),
        rows: shape[pixels],
        depth: conv.in_channels,
        columns: conv.out_channels,
        a: over(&input),
        b: Operand {
            ty: conv.weights.ty,
            strides: weights,
        },
        c: over(&conv.output),
        constant: [false, conv.constant_weights],
        epilogue: conv.epilogue.as_ref().map(|it| Epilogue {
            formula: it.formula.clone(),
            operands: it.operands.iter().map(over).collect(),
        }),
        exact: conv.exact,
        method: None,
    };
    // A stride leaves many short products, which only one method takes as a single long one.
    let is_dense = conv.windows.iter().all(|window| window.stride == 1);
    Some(tremula_matmul::plan(&matmul, machine)).filter(|it| {
        is_dense
            || it
                .description
                .starts_with(tremula_matmul::Method::Paired.name())
    })
}
