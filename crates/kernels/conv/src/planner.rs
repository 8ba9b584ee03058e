//! Chooses a method for each piece of a convolution.

use tremula_kernel::{Epilogue, Machine, Operand, Routine};
use tremula_matmul::Matmul;
use tremula_types::{ElementType, Window};

use crate::{
    blocked::Blocking,
    channelwise::Channelwise,
    cost,
    pieces::{self, Piece},
    problem::{BATCH, CHANNEL, Convolution, FIELD, GROUP, Method},
    sparse::Sparse,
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
        let routine = cheapest(&piece.conv, machine);
        (piece, routine)
    };
    let (zeros, pieces) = pieces::split(conv);
    pieces::join(
        zeros.map(planned),
        pieces.into_iter().map(planned).collect(),
    )
}

/// Plans a matmul by [`Method::Sparse`], if that applies and is pinned or likely to be the fastest.
/// The routine's operands are those of [`tremula_matmul::plan`].
pub fn plan_sparse_matmul(
    matmul: &Matmul,
    nonzero_percent: u8,
    is_pinned: bool,
    machine: &Machine,
) -> Option<Routine> {
    let Matmul { batch, b, .. } = matmul;
    let (&[depth_stride, column_stride], shared) =
        (b.strides.last_chunk()?, &b.strides[..batch.len()]);
    let shares_b = batch
        .iter()
        .zip(shared)
        .all(|(&size, &stride)| size == 1 || stride == 0);
    if !shares_b || [b.ty, matmul.c.ty].contains(&ElementType::Double) {
        return None;
    }
    // The batch and the rows are a field, in which each output reads one pixel.
    let over = |operand: &Operand| {
        let (field, channel) = operand.strides.split_at(batch.len() + 1);
        Operand {
            ty: operand.ty,
            strides: [&[0, 0], channel, field].concat(),
        }
    };
    let field = batch.iter().chain([&matmul.rows]);
    let conv = Convolution {
        batch: 1,
        groups: 1,
        in_channels: matmul.depth,
        out_channels: matmul.columns,
        windows: field.map(|&size| Window::pointwise(size)).collect(),
        input: over(&matmul.a),
        weights: Operand {
            ty: b.ty,
            strides: [
                vec![0, column_stride, depth_stride],
                vec![0; batch.len() + 1],
            ]
            .concat(),
        },
        output: over(&matmul.c),
        epilogue: matmul.epilogue.as_ref().map(|it| Epilogue {
            formula: it.formula.clone(),
            operands: it.operands.iter().map(over).collect(),
        }),
        constant_weights: matmul.constant[1],
        nonzero_percent,
        // Rows may be separate samples, so none may touch another's bits.
        exact: true,
        method: is_pinned.then_some(Method::Sparse),
    };
    let nominal = cost::nominal(machine);
    let sparse = Sparse::new(&conv, &nominal)?;
    (is_pinned || sparse.cycles < cost::matmul(&conv, &nominal))
        .then(|| sparse.routine(&conv, machine))
}

fn cheapest(conv: &Convolution, machine: &Machine) -> Routine {
    let nominal = cost::nominal(machine);
    let allows = |method| conv.method.is_none_or(|pinned| pinned == method);
    let is_pointwise = conv.windows.iter().all(|window| window.kernel == 1);
    let beats_matmul = |it: &Sparse| is_pointwise && it.cycles < cost::matmul(conv, &nominal);
    let sparse = match Sparse::new(conv, &nominal).filter(|_| allows(Method::Sparse)) {
        Some(it) if conv.method.is_some() || beats_matmul(&it) => return it.routine(conv, machine),
        other => other,
    };
    if let Some(routine) = as_matmul(conv, machine) {
        return routine;
    }
    let channelwise = match Channelwise::new(conv, &nominal).filter(|_| allows(Method::Depthwise)) {
        Some(it) if it.is_depthwise() || conv.method.is_some() => return it.routine(machine),
        other => other,
    };
    let scheme = match allows(Method::Winograd)
        .then(|| Scheme::best(conv, &nominal))
        .flatten()
    {
        Some(it) if conv.method.is_some() => return it.routine(conv, machine),
        other => other,
    };
    let blocking = Blocking::best(conv, &nominal);
    let rivals = [
        channelwise.as_ref().map(|it| it.cycles),
        scheme.as_ref().map(|it| it.cycles),
        sparse.as_ref().map(|it| it.cycles),
    ];
    let least = rivals.into_iter().flatten().fold(blocking.cycles, f64::min);
    match (channelwise, scheme, sparse) {
        (Some(it), ..) if it.cycles == least => it.routine(machine),
        (_, Some(it), _) if it.cycles == least => it.routine(conv, machine),
        (.., Some(it)) if it.cycles == least => it.routine(conv, machine),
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
