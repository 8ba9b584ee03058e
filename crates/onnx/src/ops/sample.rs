//! Sampling at coordinates that the model computes.

use tremula_graph::{ElementType, Expr, ReduceOp, Result, Tensor, ensure, limits};
use tremula_layers::{widened, working_type};

use super::convolution::{add_bias, grouped};
use super::indexing::check_range;
use super::window::{field, windows};
use super::{Operator, one};
use crate::import::{Op, size};

pub(super) const OPERATORS: &[Operator] = &[
    one("AffineGrid", affine_grid),
    one("DeformConv", deformable_convolution),
    one("GridSample", grid_sample),
    one("RoiAlign", roi_align),
];

fn affine_grid(op: &mut Op) -> Result<Tensor> {
    let ((theta, [batch, rank, columns]), shape) = (op.shaped(0)?, op.sizes(1)?);
    let field = field(&shape)?;
    ensure!(
        (rank, columns) == (field.len(), field.len() + 1),
        "{theta} does not transform the field {field:?}"
    );
    let ty = working_type(theta.element_type());
    let column = |index| {
        theta
            .select(index, 2)?
            .reshape(&[&[batch][..], &vec![1; rank], &[rank]].concat())
    };
    let mut grid = widened(&column(rank)?);
    for (index, &size) in field.iter().rev().enumerate() {
        let (place, size) = (op.iota(size, index + 1)?.cast(ty), size as f64);
        let coordinate = if op.node.flag("align_corners") {
            place * 2 / (size - 1.0).max(1.0) - 1
        } else {
            (place * 2 + 1) / size - 1
        };
        grid = grid + widened(&column(index)?) * coordinate;
    }
    op.map(grid.cast(theta.element_type()))
}

#[derive(Clone, Copy, PartialEq)]
enum Outside {
    Zeros,
    Border,
    Reflection,
}

/// One dimension of the sampled tensor.
struct Axis {
    size: f64,
    outside: Outside,
    align_corners: bool,
}

impl Axis {
    fn new(size: usize, outside: Outside) -> Self {
        Self {
            size: size as f64,
            outside,
            align_corners: false,
        }
    }

    /// From `-1..=1` to the scale of indices.
    fn position(&self, coordinate: Expr) -> Expr {
        if self.align_corners {
            (coordinate + 1) / 2 * (self.size - 1.0)
        } else {
            ((coordinate + 1) * self.size - 1) / 2
        }
    }

    /// Where a position reads from.
    fn brought_inside(&self, position: &Expr) -> Expr {
        let (start, span) = if self.align_corners {
            (0.0, self.size - 1.0)
        } else {
            (-0.5, self.size)
        };
        let position = match self.outside {
            Outside::Reflection if span > 0.0 => {
                (span + start) - ((position - start).abs() % (2.0 * span) - span).abs()
            }
            _ => position.clone(),
        };
        position.clamp(0, self.size - 1.0)
    }

    /// The places of the `count` taps round `position`, and their weights.
    fn taps(&self, mut position: Expr, count: usize) -> (Vec<Expr>, Vec<Expr>) {
        if count < 4 && self.outside != Outside::Zeros {
            position = self.brought_inside(&position);
        }
        let first = if count == 1 {
            position.nearby_int()
        } else {
            position.floor() - (count as u64 / 2 - 1)
        };
        let tap = |offset: usize| {
            let place = &first + offset as u64;
            let x = (&place - &position).abs();
            let weight = match (count, offset) {
                (1, _) => Expr::select(&x, 1, x.is_nan()),
                (2, _) => 1 - x,
                (_, 1 | 2) => (1.25 * &x - 2.25) * x.square() + 1,
                _ => -0.75 * (((&x - 5) * &x + 8) * &x - 4),
            };
            let inside = self.brought_inside(&place);
            let weight = if self.outside == Outside::Zeros {
                Expr::select(weight, 0, inside.equal(&place))
            } else {
                weight
            };
            (inside.cast(ElementType::I64), weight)
        };
        (0..count).map(tap).unzip()
    }
}

fn grid_sample(op: &mut Op) -> Result<Tensor> {
    let (x, grid) = (op.input(0)?, op.input(1)?);
    let field = field(x.shape())?;
    let fits = grid.rank() == x.rank()
        && grid.shape()[0] == x.shape()[0]
        && grid.shape().last() == Some(&field.len());
    ensure!(fits && !field.contains(&0), "{grid} is not a grid over {x}");
    let taps = op.node.choice(
        "mode",
        &[
            ("linear", 2),
            ("bilinear", 2),
            ("nearest", 1),
            ("cubic", 4),
            ("bicubic", 4),
        ],
    )?;
    let outside = op.node.choice(
        "padding_mode",
        &[
            ("zeros", Outside::Zeros),
            ("border", Outside::Border),
            ("reflection", Outside::Reflection),
        ],
    )?;
    let points = grid.flatten_dims(1..=field.len())?;
    let mut axes = Vec::new();
    for (dim, &size) in field.iter().enumerate() {
        let axis = Axis {
            align_corners: op.node.flag("align_corners"),
            ..Axis::new(size, outside)
        };
        let position = axis.position(widened(&points.select(field.len() - 1 - dim, 2)?));
        axes.push((axis, op.map(position)?));
    }
    let terms = weighted_taps(op, &x.flatten_dims(2..)?, None, &axes, taps)?;
    let sampled = op.reduce(&terms, &[2], ReduceOp::Add)?;
    op.cast(&sampled, x.element_type())?
        .reshape(&[&x.shape()[..2], &grid.shape()[1..=field.len()]].concat())
}

/// The terms `[batch, channels, taps, points]` that interpolate `[batch, channels, places]` at the
/// `[batch, points]` positions of each axis. `image` picks for each point one of several images
/// that lie end to end among the places.
fn weighted_taps(
    op: &mut Op,
    x: &Tensor,
    image: Option<Tensor>,
    axes: &[(Axis, Tensor)],
    taps: usize,
) -> Result<Tensor> {
    let first = axes[0].1.expand(&[1])?;
    let (shape, ty) = (first.shape(), first.element_type());
    // Both are `[batch, taps so far, points]`.
    let mut places = image.map_or_else(
        || op.full(ElementType::I64, shape, 0),
        |image| image.reshape(shape),
    )?;
    let mut weights = op.full(ty, shape, 1)?;
    for (axis, position) in axes {
        let (own_places, own_weights) = axis.taps(position.expand(&[1])?.into(), taps);
        let each = |op: &mut Op, exprs: Vec<Expr>| {
            Tensor::concat(&op.graph.map_many(&mut op.steps, &exprs)?, 1)
        };
        places = each(
            op,
            own_places
                .iter()
                .map(|own| &places * axis.size as u64 + own)
                .collect(),
        )?;
        weights = each(op, own_weights.iter().map(|own| &weights * own).collect())?;
    }
    let all = [shape[0], x.shape()[1], places.shape()[1], shape[2]];
    let places = places.expand(&[1])?.broadcast_to(&all)?.flatten_dims(2..)?;
    let values = op
        .graph
        .gather_elements(&mut op.steps, x, &places, 2)?
        .reshape(&all)?;
    let weights = weights.expand(&[1])?;
    let weighted = match taps {
        1 if x.element_type() != ElementType::Bool => values.into(),
        _ => values.cast(ty) * &weights,
    };
    op.map(Expr::select(0, weighted, weights.equal(0)))
}

fn deformable_convolution(op: &mut Op) -> Result<Tensor> {
    let (x, weights, offsets) = (op.input(0)?, op.input(1)?, op.input(2)?);
    let (field, kernel) = (field(x.shape())?, self::field(weights.shape())?);
    let (windows, rank) = (windows(op.node, field, kernel)?, field.len());
    let outputs = windows
        .iter()
        .zip(field)
        .map(|(window, &size)| window.output_size(size));
    let outputs = outputs.collect::<Result<Vec<_>>>()?;
    let (batch, sets) = (x.shape()[0], size(op.node.int_or("offset_group", 1))?);
    ensure!(
        sets > 0 && !field.contains(&0),
        "{x} does not form {sets} offset groups"
    );
    let images = x
        .reshape_partial(1..2, &[sets, x.shape()[1] / sets])?
        .flatten_dims(3..)?
        .flatten_dims(..2)?;
    let offsets = offsets.reshape(&[&images.shape()[..1], kernel, &[rank], &outputs].concat())?;
    let mut axes = Vec::new();
    for (dim, window) in windows.iter().enumerate() {
        let tap = op.iota(window.kernel, 2 * rank - dim - 1)? * window.dilation as u64;
        let start = op.iota(outputs[dim], rank - dim - 1)? * window.stride as u64;
        let regular =
            (start + tap - window.padding[0] as u64).cast(working_type(offsets.element_type()));
        let position = op.map(regular + widened(&offsets.select(dim, 1 + rank)?))?;
        axes.push((
            Axis::new(field[dim], Outside::Zeros),
            position.flatten_dims(1..)?,
        ));
    }
    let terms = weighted_taps(op, &images, None, &axes, 2)?;
    let mut columns = op.reduce(&terms, &[2], ReduceOp::Add)?;
    if let Some(mask) = op.optional(4) {
        columns = op
            .map(&columns * widened(&mask.reshape(&[images.shape()[0], 1, columns.shape()[2]])?))?;
    }
    let matrices = grouped(op, &weights)?.flatten_dims(2..)?;
    let shape = [
        batch,
        matrices.shape()[0],
        matrices.shape()[2],
        limits::element_count(&outputs)?,
    ];
    let columns = op.cast(&columns, x.element_type())?.reshape(&shape)?;
    let y = op
        .matmul(&matrices, &columns)?
        .flatten_dims(1..3)?
        .reshape_partial(2.., &outputs)?;
    add_bias(op, y, 3)
}

/// Every region takes as many samples as the largest needs, and leaves out those that it does not.
fn roi_align(op: &mut Op) -> Result<Tensor> {
    let ((x, [batch, channels, height, width]), (boxes, [count, _])) =
        (op.shaped(0)?, op.shaped(1)?);
    let images = op.input(2)?;
    check_range(op, &images, batch)?;
    let choices = [("half_pixel", true), ("output_half_pixel", false)];
    let is_centred =
        op.node.opset >= 16 && op.node.choice("coordinate_transformation_mode", &choices)?;
    let is_max = op.node.choice("mode", &[("avg", false), ("max", true)])?;
    let bins = [
        size(op.node.int_or("output_height", 1))?,
        size(op.node.int_or("output_width", 1))?,
    ];
    let (ratio, ty) = (
        size(op.node.int_or("sampling_ratio", 0))?,
        working_type(boxes.element_type()),
    );
    let (boxes, scale) = (
        boxes.reshape(&[count, 4, 1, 1])?,
        op.node.float_or("spatial_scale", 1.0),
    );

    // The points are `[sample row, sample column, region, bin row, bin column]`.
    let mut shape = [ratio, ratio, count, bins[0], bins[1]];
    let always = Expr::constant(ElementType::Bool, true);
    let (mut is_sampled, mut is_inside, mut samples) =
        (always.clone(), always, Expr::constant(ty, 1));
    let mut positions = Vec::new();
    for (dim, length) in [height, width].into_iter().enumerate() {
        let edge = |index| {
            boxes
                .select(index, 1)
                .map(|edge| widened(&edge) * scale - if is_centred { 0.5 } else { 0.0 })
        };
        let (start, end) = (edge(1 - dim)?, edge(3 - dim)?);
        let extent = if is_centred {
            end - &start
        } else {
            (end - &start).max(1)
        };
        let bin = extent / bins[dim] as u64;
        let grid = if ratio > 0 {
            Expr::constant(ty, ratio as u64)
        } else {
            bin.ceil().max(0)
        };
        if ratio == 0 {
            let most = op.reduce_all(&grid, ReduceOp::Max)?;
            shape[dim] = size(op.evaluate(&most)?.ints()[0].max(1))?;
        }
        let sample = op.iota(shape[dim], 4 - dim)?.cast(ty);
        let position = start
            + op.iota(bins[dim], 1 - dim)?.cast(ty) * &bin
            + (&sample + 0.5) * &bin / grid.max(1);
        is_sampled = is_sampled & sample.lt(&grid);
        is_inside = is_inside & position.gte(-1) & position.lte(length as u64);
        samples = samples * grid;
        positions.push((Axis::new(length, Outside::Border), op.map(position)?));
    }
    let listed = |tensor: &Tensor| tensor.broadcast_to(&shape)?.flatten().expand(&[0]);
    let axes = positions
        .into_iter()
        .map(|(axis, position)| Ok((axis, listed(&position)?)));
    let images = listed(
        &op.cast(&images, ElementType::I64)?
            .reshape(&[count, 1, 1])?,
    )?;
    let planes = x.dim_roll(1, 0)?.flatten_dims(1..)?.expand(&[0])?;
    let terms = weighted_taps(
        op,
        &planes,
        Some(images),
        &axes.collect::<Result<Vec<_>>>()?,
        2,
    )?;
    let terms = terms.reshape(&[&[channels, 4][..], &shape].concat())?;
    let (how, otherwise) = if is_max {
        (
            ReduceOp::Max,
            Expr::select(Expr::constant(ty, 0), f64::NEG_INFINITY, &is_sampled),
        )
    } else {
        (ReduceOp::Add, Expr::constant(ty, 0))
    };
    // One mask over all the points lets them run as one long row.
    let counts = op.map(is_inside & is_sampled)?;
    let counted = op.map(Expr::select(terms, otherwise, counts))?;
    let pooled = op.reduce(&counted, &[1, 2, 3], how)?;
    let pooled = if is_max {
        pooled.into()
    } else {
        pooled / &samples
    };
    op.map(Expr::select(pooled, 0, samples.gt(0)).cast(x.element_type()))?
        .dim_roll(1, 0)
}
