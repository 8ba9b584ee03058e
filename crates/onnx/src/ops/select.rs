//! Operators whose output shape depends on their input's values. They are worked out on the host
//! while the graph is built, so new values mean a new engine.

use std::cmp::Ordering;

use tremula_graph::{ElementType, Result, Scalar, Tensor, ensure};

use super::{Operator, many, one};
use crate::import::Op;

pub(super) const OPERATORS: &[Operator] = &[
    one("Compress", compress),
    one("NonMaxSuppression", non_max_suppression),
    one("NonZero", non_zero),
    many("Unique", unique),
];

/// The row-major places of the elements of input `index` that are not zero.
fn true_places(op: &mut Op, index: usize) -> Result<Vec<i64>> {
    let mask = op.cast(&op.input(index)?, ElementType::Bool)?;
    Ok((0..)
        .zip(op.evaluate(&mask)?.bytes.iter())
        .filter(|&(_, &set)| set != 0)
        .map(|(place, _)| place)
        .collect())
}

/// The first input and the dimension to work along; with no axis, it is flattened.
fn along_axis(op: &Op) -> Result<(Tensor, usize)> {
    let x = op.input(0)?;
    Ok(if op.node.int("axis").is_some() {
        (x.clone(), op.axis(&x, 0)?)
    } else {
        (x.flatten(), 0)
    })
}

fn compress(op: &mut Op) -> Result<Tensor> {
    let ((x, dim), mut places) = (along_axis(op)?, true_places(op, 1)?);
    places.retain(|&place| (place as usize) < x.shape()[dim]);
    op.gather(&x, &op.vector(places)?, dim)
}

fn non_zero(op: &mut Op) -> Result<Tensor> {
    let (x, places) = (op.input(0)?, true_places(op, 0)?);
    let shape = if x.rank() == 0 { &[1] } else { x.shape() };
    let mut coordinates = Vec::new();
    for (dim, &size) in shape.iter().enumerate() {
        let step = shape[dim + 1..].iter().product::<usize>() as i64;
        coordinates.extend(places.iter().map(|place| place / step % size as i64));
    }
    op.vector(coordinates)?
        .reshape(&[shape.len(), places.len()])
}

/// NaN is the greatest value, and equals itself.
fn compare(a: &Scalar, b: &Scalar) -> Ordering {
    match (a, b) {
        (Scalar::Float(a), Scalar::Float(b)) => {
            a.partial_cmp(b).unwrap_or(a.is_nan().cmp(&b.is_nan()))
        }
        _ => a.to_integer().cmp(&b.to_integer()),
    }
}

fn unique(op: &mut Op) -> Result<Vec<Tensor>> {
    let (x, dim) = along_axis(op)?;
    let (count, values) = (
        x.shape()[dim],
        op.evaluate(&x.dim_roll(dim, 0)?)?
            .scalars()
            .collect::<Vec<_>>(),
    );
    ensure!(
        count == 0 || !values.is_empty(),
        "the entries of {x} are empty"
    );
    let entry = |index: usize| &values[index * (values.len() / count)..][..values.len() / count];
    let order = |&a: &usize, &b: &usize| {
        entry(a)
            .iter()
            .zip(entry(b))
            .map(|(a, b)| compare(a, b))
            .find(|order| order.is_ne())
            .unwrap_or(Ordering::Equal)
    };
    let mut sorted: Vec<_> = (0..count).collect();
    sorted.sort_by(order);
    let mut groups: Vec<_> = sorted.chunk_by(|a, b| order(a, b).is_eq()).collect();
    if op.node.int_or("sorted", 1) == 0 {
        groups.sort_by_key(|group| group[0]);
    }
    let mut inverse = vec![0i64; count];
    for (number, group) in (0..).zip(&groups) {
        group.iter().for_each(|&index| inverse[index] = number);
    }
    let firsts = op.vector(groups.iter().map(|group| group[0] as i64).collect())?;
    let counts = op.vector(groups.iter().map(|group| group.len() as i64).collect())?;
    Ok(vec![
        op.gather(&x, &firsts, dim)?,
        firsts,
        op.vector(inverse)?,
        counts,
    ])
}

/// A box's two ends along each of the two axes.
type Extent = [[f32; 2]; 2];

fn intersection_over_union(a: &Extent, b: &Extent) -> f32 {
    let area = |[rows, columns]: &Extent| {
        (rows[1] - rows[0]).max(0.0) * (columns[1] - columns[0]).max(0.0)
    };
    let shared = area(&[0, 1].map(|axis| [a[axis][0].max(b[axis][0]), a[axis][1].min(b[axis][1])]));
    shared / (area(a) + area(b) - shared)
}

fn non_max_suppression(op: &mut Op) -> Result<Tensor> {
    let ((boxes, box_shape), (scores, [batch, classes, count])) = (op.shaped(0)?, op.shaped(1)?);
    ensure!(
        box_shape == [batch, count, 4],
        "boxes {boxes} do not suit scores {scores}"
    );
    let most = op.optional_int(2)?.unwrap_or(0).max(0) as usize;
    let most_overlap = op.optional(3).map_or(Ok(0.0), |_| op.float(3))? as f32;
    let least_score = op
        .optional(4)
        .map_or(Ok(f64::NEG_INFINITY), |_| op.float(4))?;
    let (boxes, scores, centred) = (
        op.known(0)?.floats(),
        op.known(1)?.floats(),
        op.node.flag("center_point_box"),
    );
    let extent = |numbers: &[f64]| -> Extent {
        [0, 1].map(|axis| {
            let (a, b) = (numbers[axis] as f32, numbers[axis + 2] as f32);
            if centred {
                [a - b / 2.0, a + b / 2.0]
            } else {
                [a.min(b), a.max(b)]
            }
        })
    };
    let extents: Vec<_> = boxes.chunks(4).map(extent).collect();
    let mut selected = Vec::new();
    for (row, scores) in scores.chunks(count.max(1)).enumerate() {
        let extents = &extents[row / classes * count..];
        let mut candidates: Vec<_> = (0..count)
            .filter(|&index| scores[index] > least_score)
            .collect();
        candidates.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
        let mut kept: Vec<usize> = Vec::new();
        for index in candidates {
            if kept.len() < most
                && !kept.iter().any(|&better| {
                    intersection_over_union(&extents[better], &extents[index]) > most_overlap
                })
            {
                kept.push(index);
            }
        }
        selected.extend(
            kept.into_iter().flat_map(|index| {
                [row / classes, row % classes, index].map(|number| number as i64)
            }),
        );
    }
    let rows = selected.len() / 3;
    op.vector(selected)?.reshape(&[rows, 3])
}
