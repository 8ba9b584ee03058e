//! Sampling at coordinates that the model computes.

use tremula_graph::{ElementType, Expr, ReduceOp, Result, Tensor, ensure};
use tremula_layers::{widened, working_type};

use super::window::field;
use super::{Operator, one};
use crate::import::Op;

pub(super) const OPERATORS: &[Operator] = &[
    one("AffineGrid", affine_grid),
    one("GridSample", grid_sample),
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

    /// The places of the `count` taps round `coordinate`, and their weights.
    fn taps(&self, coordinate: Expr, count: usize) -> (Vec<Expr>, Vec<Expr>) {
        let mut position = self.position(coordinate);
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
                (1, _) => x * 0 + 1,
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
    let (points, ty) = (
        grid.flatten_dims(1..=field.len())?,
        working_type(grid.element_type()),
    );

    // Both are `[batch, taps so far, points]`.
    let shape = [points.shape()[0], 1, points.shape()[1]];
    let (mut places, mut weights) = (
        op.full(ElementType::I64, &shape, 0)?,
        op.full(ty, &shape, 1)?,
    );
    for (dim, &size) in field.iter().enumerate() {
        let axis = Axis {
            size: size as f64,
            outside,
            align_corners: op.node.flag("align_corners"),
        };
        let (own_places, own_weights) = axis.taps(
            widened(&points.select(field.len() - 1 - dim, 2)?.expand(&[1])?),
            taps,
        );
        let each = |op: &mut Op, exprs: Vec<Expr>| {
            Tensor::concat(&op.graph.map_many(&mut op.steps, &exprs)?, 1)
        };
        places = each(
            op,
            own_places
                .iter()
                .map(|own| &places * size as u64 + own)
                .collect(),
        )?;
        weights = each(op, own_weights.iter().map(|own| &weights * own).collect())?;
    }
    let all = [shape[0], x.shape()[1], places.shape()[1], shape[2]];
    let places = places.expand(&[1])?.broadcast_to(&all)?.flatten_dims(2..)?;
    let values = op
        .graph
        .gather_elements(&mut op.steps, &x.flatten_dims(2..)?, &places, 2)?
        .reshape(&all)?;
    let sampled = if taps == 1 {
        op.map(Expr::select(0, values, weights.expand(&[1])?.equal(0)))?
    } else {
        let weights = weights.expand(&[1])?;
        let terms = op.map(Expr::select(
            0,
            values.cast(ty) * &weights,
            weights.equal(0),
        ))?;
        op.reduce(&terms, &[2], ReduceOp::Add)?
    };
    op.cast(&sampled, x.element_type())?
        .reshape(&[&all[..2], &grid.shape()[1..=field.len()]].concat())
}
