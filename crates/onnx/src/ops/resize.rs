//! Resampling on a regular grid.

use tremula_graph::{Result, Tensor, ensure};
use tremula_layers::{Coordinates, Interpolation, ResizeDim, Rounding, resize};

use super::views::listed_dims;
use super::{Operator, one};
use crate::import::{Op, size};

pub(super) const OPERATORS: &[Operator] = &[one("Resize", resized), one("Upsample", resized)];

/// The values of an input that may be absent or empty.
fn numbers(op: &mut Op, index: usize) -> Result<Option<Vec<f64>>> {
    op.optional(index)
        .filter(|tensor| !tensor.is_empty())
        .map(|_| Ok(op.known(index)?.floats()))
        .transpose()
}

/// Each dimension to resize, with its new size, and its scale unless that is the ratio of the sizes.
fn targets(op: &mut Op, x: &Tensor) -> Result<Vec<(usize, usize, Option<f64>)>> {
    let stored = op
        .node
        .floats("scales")
        .map(|scales| scales.iter().map(|&scale| scale.into()).collect());
    let (scales, sizes) = (
        numbers(op, if op.node.opset < 11 { 1 } else { 2 })?.or(stored),
        numbers(op, 3)?,
    );
    ensure!(
        scales.is_some() != sizes.is_some(),
        "it needs either scales or sizes"
    );
    let count = op.node.ints("axes").map_or(x.rank(), <[_]>::len);
    let dims = listed_dims(op.node.ints("axes"), count, x.rank())?;
    let given = scales
        .as_ref()
        .or(sizes.as_ref())
        .cloned()
        .unwrap_or_default();
    ensure!(
        given.len() == count && given.iter().all(|&number| number >= 0.0),
        "{given:?} are not scales or sizes for {x}"
    );
    let inputs = |dim: usize| x.shape()[dim] as f64;
    type Pick = Option<fn(f64, f64) -> f64>;
    let policies: [(&str, Pick); 3] = [
        ("stretch", None),
        ("not_larger", Some(f64::min)),
        ("not_smaller", Some(f64::max)),
    ];
    let common = op
        .node
        .choice("keep_aspect_ratio_policy", &policies)?
        .and_then(|pick| {
            dims.iter()
                .zip(&given)
                .map(|(&dim, size)| size / inputs(dim))
                .reduce(pick)
        });
    let target = |(&dim, &number): (&usize, &f64)| match (&scales, common) {
        // The product rounds to float, so that a scale of 0.7 takes 10 elements to 7.
        (Some(_), _) => Ok((
            dim,
            size((inputs(dim) * number) as f32 as i64)?,
            Some(number),
        )),
        (None, Some(scale)) => Ok((
            dim,
            size((inputs(dim) * scale).round() as i64)?,
            Some(scale),
        )),
        (None, None) => Ok((dim, size(number as i64)?, None)),
    };
    dims.iter().zip(&given).map(target).collect()
}

fn resized(op: &mut Op) -> Result<Tensor> {
    use Coordinates::*;
    let (x, node) = (op.input(0)?, op.node);
    let roundings = [
        ("round_prefer_floor", Rounding::HalfDown),
        ("round_prefer_ceil", Rounding::HalfUp),
        ("floor", Rounding::Floor),
        ("ceil", Rounding::Ceil),
    ];
    let crop = Crop {
        start: 0.0,
        end: 1.0,
        fill: node.float_or("extrapolation_value", 0.0),
    };
    let placings = [
        ("half_pixel", HalfPixel),
        ("pytorch_half_pixel", HalfPixel),
        ("half_pixel_symmetric", HalfPixelCentred),
        ("align_corners", AlignCorners),
        ("asymmetric", Asymmetric),
        ("tf_crop_and_resize", crop),
    ];
    let placing = if node.opset < 11 {
        Asymmetric
    } else {
        node.choice("coordinate_transformation_mode", &placings)?
    };
    let targets = targets(op, &x)?;
    let region = if matches!(placing, Crop { .. }) {
        numbers(op, 1)?
    } else {
        None
    };
    ensure!(
        region
            .as_ref()
            .is_none_or(|region| region.len() == 2 * targets.len()),
        "roi {region:?} does not suit {x}"
    );

    let mut dims = Vec::new();
    for (index, &(dim, size, scale)) in targets.iter().enumerate() {
        let rounding = match node.opset < 11 {
            true if size < x.shape()[dim] => Rounding::Ceil,
            true => Rounding::Floor,
            false => node.choice("nearest_mode", &roundings)?,
        };
        let cubic = Interpolation::Cubic(node.float_or("cubic_coeff_a", -0.75));
        let modes = [
            ("nearest", Interpolation::Nearest(rounding)),
            ("linear", Interpolation::Linear),
            ("bilinear", Interpolation::Linear),
            ("cubic", cubic),
        ];
        let coordinates = match (placing, &region) {
            (Crop { fill, .. }, Some(region)) => Crop {
                start: region[index],
                end: region[targets.len() + index],
                fill,
            },
            _ if size == 1
                && node.text_or("coordinate_transformation_mode", "") == "pytorch_half_pixel" =>
            {
                Asymmetric
            }
            _ => placing,
        };
        let (antialias, exclude_outside) = (node.flag("antialias"), node.flag("exclude_outside"));
        dims.push(ResizeDim {
            dim,
            size,
            scale,
            interpolation: node.choice("mode", &modes)?,
            coordinates,
            antialias,
            exclude_outside,
        });
    }
    resize(&op.graph, &mut op.steps, &x, &dims)
}
