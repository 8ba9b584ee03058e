//! Fourier transforms and windows. A transform is a product with its matrix, which for the frame
//! lengths of speech is about as quick as an FFT.

use std::f64::consts::TAU;

use tremula_graph::{ElementType, Result, Tensor, ensure, limits};
use tremula_layers::{PadMode, pad};

use super::{Operator, one};
use crate::DataType;
use crate::import::{Op, axis, size};

pub(super) const OPERATORS: &[Operator] = &[
    one("BlackmanWindow", |op| window(op, [0.42, 0.5, 0.08])),
    one("DFT", dft),
    one("HammingWindow", |op| match op.node.opset < 29 {
        true => window(op, [25.0 / 46.0, 21.0 / 46.0, 0.0]),
        false => window(
            op,
            [
                op.node.float_or("alpha", 0.54),
                op.node.float_or("beta", 0.46),
                0.0,
            ],
        ),
    }),
    one("HannWindow", |op| window(op, [0.5, 0.5, 0.0])),
    one("MelWeightMatrix", mel_filters),
    one("STFT", stft),
];

/// The longest transform or window. The matrix of a real transform of this length takes 256 MiB.
const MAX_LENGTH: usize = 8192;

fn window(op: &mut Op, [mean, first, second]: [f64; 3]) -> Result<Tensor> {
    let length = size(op.int(0)?)?;
    limits::check("points in a window", length, MAX_LENGTH * MAX_LENGTH)?;
    let step = TAU / (length as f64 - f64::from(op.node.int_or("periodic", 1) == 0));
    let values = (0..length)
        .map(|n| n as f64 * step)
        .map(|angle| mean - first * angle.cos() + second * (2.0 * angle).cos());
    in_output_type(op, values.collect())
}

fn in_output_type(op: &mut Op, values: Vec<f64>) -> Result<Tensor> {
    let ty = op
        .node
        .data_type("output_datatype")?
        .map_or(ElementType::Float, DataType::element_type);
    op.cast(&op.vector(values)?, ty)
}

/// Triangles whose corners are evenly spaced in pitch, each rounded down to a frequency bin.
fn mel_filters(op: &mut Op) -> Result<Tensor> {
    let (filters, length, rate) = (size(op.int(0)?)?, size(op.int(1)?)?, op.float(2)?);
    limits::check("points in a transform", length.max(filters), MAX_LENGTH)?;
    let [low, high] = [op.float(3)?, op.float(4)?].map(|hertz| (hertz / 700.0).ln_1p());
    let corner = |index: usize| {
        let hertz = 700.0 * (low + (high - low) * index as f64 / (filters + 2) as f64).exp_m1();
        ((length + 1) as f64 * hertz / rate).floor()
    };
    let (corners, bins): (Vec<_>, _) = ((0..filters + 2).map(corner).collect(), length / 2 + 1);
    let height = |bin: f64, corners: &[f64]| match bin - corners[1] {
        0.0 => 1.0,
        past_peak => (1.0
            - past_peak.abs() / (corners[if past_peak > 0.0 { 2 } else { 0 }] - corners[1]).abs())
        .max(0.0),
    };
    let row = |bin: usize| {
        corners
            .windows(3)
            .map(move |corners| height(bin as f64, corners))
    };
    in_output_type(op, (0..bins).flat_map(row).collect())?.reshape(&[bins, filters])
}

/// Transforms `[.., points, 1 or 2]` over `length` points. One side of a spectrum stands for all
/// of a real signal's: it is the result going forward, and the input going back.
fn transform(
    op: &mut Op,
    signal: &Tensor,
    length: usize,
    inverse: bool,
    one_sided: bool,
) -> Result<Tensor> {
    let (dim, parts) = (signal.rank() - 2, signal.shape()[signal.rank() - 1]);
    ensure!(
        length > 0 && (parts == 1 || parts == 2),
        "{signal} is not a real or complex signal of {length} points"
    );
    limits::check("points in a transform", length, MAX_LENGTH)?;
    let half = length / 2 + 1;
    let (inputs, outputs, output_parts) = match (one_sided, inverse) {
        (true, true) => (half, length, 1),
        (true, false) => (length, half, 2),
        (false, _) => (length, length, 2),
    };
    let roots: Vec<(f64, f64)> = (0..length)
        .map(|turn| (TAU * turn as f64 / length as f64).sin_cos())
        .collect();
    let mut matrix: Vec<f64> = Vec::with_capacity(inputs * parts * outputs * output_parts);
    for input in 0..inputs {
        let is_mirrored = one_sided && input > 0 && 2 * input < length;
        let gain: f64 = if inverse {
            (1.0 + f64::from(is_mirrored)) / length as f64
        } else {
            1.0
        };
        for part in 0..parts {
            for output in 0..outputs {
                let (sin, cos) = roots[input * output % length];
                let (sin, cos) = (if inverse { sin } else { -sin } * gain, cos * gain);
                matrix.extend_from_slice(&[[cos, sin], [-sin, cos]][part][..output_parts]);
            }
        }
    }
    let wide = op.widen(signal)?;
    let matrix = match wide.element_type() {
        ElementType::Double => op.vector(matrix)?,
        _ => op.vector(matrix.into_iter().map(|entry| entry as f32).collect())?,
    };
    let (given, zero) = (
        wide.shape()[dim].min(inputs),
        op.full(wide.element_type(), &[], 0)?,
    );
    let fitted = pad(
        &wide.slice(..given, dim)?,
        dim,
        [0, inputs - given],
        PadMode::Constant(&zero),
    )?;
    let result = op.matmul(
        &fitted.flatten_dims(dim..)?,
        &matrix.reshape(&[inputs * parts, outputs * output_parts])?,
    )?;
    op.cast(
        &result.reshape_partial(dim.., &[outputs, output_parts])?,
        signal.element_type(),
    )
}

fn dft(op: &mut Op) -> Result<Tensor> {
    let (x, inverse, one_sided) = (
        op.input(0)?,
        op.node.flag("inverse"),
        op.node.flag("onesided"),
    );
    let dim = axis(
        if op.node.opset < 20 {
            op.node.int_or("axis", 1)
        } else {
            op.optional_int(2)?.unwrap_or(-2)
        },
        x.rank(),
    )?;
    ensure!(
        dim + 1 < x.rank(),
        "the last dimension of {x} holds the parts of each number"
    );
    let natural = if inverse && one_sided {
        2 * x.shape()[dim].saturating_sub(1)
    } else {
        x.shape()[dim]
    };
    let length = op.optional_int(1)?.map_or(Ok(natural), size)?;
    transform(
        op,
        &x.dim_roll(dim, x.rank() - 2)?,
        length,
        inverse,
        one_sided,
    )?
    .dim_roll(x.rank() - 2, dim)
}

fn stft(op: &mut Op) -> Result<Tensor> {
    let (signal, window) = (op.input(0)?, op.optional(2));
    let signal = if signal.rank() == 2 {
        signal.expand(&[2])?
    } else {
        signal
    };
    ensure!(signal.rank() == 3, "{signal} is not a batch of signals");
    let natural = window
        .as_ref()
        .map_or(signal.shape()[1], Tensor::num_elements);
    let length = op.optional_int(3)?.map_or(Ok(natural), size)?;
    let mut frames = signal.windows(length, size(op.int(1)?)?, 1, 1)?;
    if let Some(window) = window {
        frames = op.map(frames * window.reshape(&[length, 1])?)?;
    }
    transform(
        op,
        &frames,
        length,
        false,
        op.node.int_or("onesided", 1) != 0,
    )
}
