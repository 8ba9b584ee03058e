//! Operators that only rearrange, repeat or pad. None of them records a step.

use tremula_graph::{Error, Result, Tensor, broadcast_shapes, ensure, limits};
use tremula_layers::{PadMode, pad};

use super::reduce::axes;
use super::{Operator, many, one, values};
use crate::import::{Op, axis, size};

pub(super) const OPERATORS: &[Operator] = &[
    one("CenterCropPad", centre_crop_pad),
    one("Concat", |op| {
        Tensor::concat(&op.all_inputs()?, op.axis(&op.input(0)?, 0)?)
    }),
    one("DepthToSpace", depth_to_space),
    one("Expand", |op| {
        let x = op.input(0)?;
        x.broadcast_to(&broadcast_shapes(x.shape(), &op.sizes(1)?)?)
    }),
    one("Flatten", flatten),
    values("Identity", |op| Ok(vec![op.value(0)?])),
    one("Pad", padded),
    one("Reshape", reshape),
    one("Slice", slice),
    one("SpaceToDepth", space_to_depth),
    many("Split", split),
    one("Squeeze", squeeze),
    one("Tile", tile),
    one("Transpose", transpose),
    one("Unsqueeze", unsqueeze),
];

/// The dimensions that `listed` names, in its order, or else the first `count`.
pub(super) fn listed_dims(listed: Option<&[i64]>, count: usize, rank: usize) -> Result<Vec<usize>> {
    let dims = match listed {
        Some(listed) => listed
            .iter()
            .map(|&each| axis(each, rank))
            .collect::<Result<Vec<_>>>()?,
        None => (0..count.min(rank)).collect(),
    };
    ensure!(
        dims.len() == count,
        "there are {count} values for {} axes",
        dims.len()
    );
    Ok(dims)
}

fn reshape(op: &mut Op) -> Result<Tensor> {
    let (x, asked) = (op.input(0)?, op.known(1)?.ints());
    let size = |(dim, &asked): (usize, &i64)| match asked {
        0 if !op.node.flag("allowzero") => x.dim(dim),
        -1 => Ok(1),
        _ => size(asked),
    };
    let mut shape = asked
        .iter()
        .enumerate()
        .map(size)
        .collect::<Result<Vec<_>>>()?;
    if let Some(free) = asked.iter().position(|&size| size == -1) {
        let rest = limits::element_count(&shape)?;
        let fits =
            rest > 0 && x.num_elements().is_multiple_of(rest) && !asked[free + 1..].contains(&-1);
        ensure!(fits, "{x} cannot take the shape {asked:?}");
        shape[free] = x.num_elements() / rest;
    }
    x.reshape(&shape)
}

fn flatten(op: &mut Op) -> Result<Tensor> {
    let x = op.input(0)?;
    let dim = if op.node.int_or("axis", 1) == x.rank() as i64 {
        x.rank()
    } else {
        op.axis(&x, 1)?
    };
    x.reshape(&[
        x.shape()[..dim].iter().product(),
        x.shape()[dim..].iter().product(),
    ])
}

fn squeeze(op: &mut Op) -> Result<Tensor> {
    let x = op.input(0)?;
    match op
        .ints_or_attribute(1, "axes")?
        .filter(|listed| !listed.is_empty())
    {
        Some(listed) => x.squeeze(&axes(&listed, x.rank())?),
        None => x.squeeze(
            &(0..x.rank())
                .filter(|&dim| x.shape()[dim] == 1)
                .collect::<Vec<_>>(),
        ),
    }
}

fn unsqueeze(op: &mut Op) -> Result<Tensor> {
    let (x, listed) = (
        op.input(0)?,
        op.ints_or_attribute(1, "axes")?
            .ok_or_else(|| Error::invalid("the axes are missing"))?,
    );
    x.expand(&listed_dims(
        Some(&listed),
        listed.len(),
        x.rank() + listed.len(),
    )?)
}

fn transpose(op: &mut Op) -> Result<Tensor> {
    let x = op.input(0)?;
    match op.node.ints("perm") {
        Some(order) => x.dim_shuffle(&listed_dims(Some(order), x.rank(), x.rank())?),
        None => x.dim_shuffle(&(0..x.rank()).rev().collect::<Vec<_>>()),
    }
}

fn tile(op: &mut Op) -> Result<Tensor> {
    let (x, repeats) = (op.input(0)?, op.sizes(1)?);
    ensure!(
        repeats.len() == x.rank(),
        "repeats {repeats:?} do not suit {x}"
    );
    repeats
        .into_iter()
        .enumerate()
        .try_fold(x, |view, (dim, times)| view.broadcast(times, dim))
}

fn slice(op: &mut Op) -> Result<Tensor> {
    let mut x = op.input(0)?;
    let (starts, ends) = (
        op.ints_or_attribute(1, "starts")?.unwrap_or_default(),
        op.ints_or_attribute(2, "ends")?.unwrap_or_default(),
    );
    let dims = listed_dims(
        op.ints_or_attribute(3, "axes")?.as_deref(),
        starts.len(),
        x.rank(),
    )?;
    let steps = op
        .ints_or_attribute(4, "steps")?
        .unwrap_or(vec![1; dims.len()]);
    ensure!(
        ends.len() == dims.len() && steps.len() == dims.len(),
        "the starts, ends and steps differ in number"
    );
    ensure!(!steps.contains(&0), "a step is 0");
    for (index, dim) in dims.into_iter().enumerate() {
        let length = x.shape()[dim] as i64;
        let [start, end] = [starts[index], ends[index]]
            .map(|bound| if bound < 0 { bound + length } else { bound });
        let [low, high] = match steps[index] > 0 {
            true => [start.clamp(0, length), end.clamp(0, length)],
            false => [
                end.clamp(-1, length - 1) + 1,
                start.max(0).min(length - 1) + 1,
            ],
        };
        let range = x.slice(low as usize..high.max(low) as usize, dim)?;
        let directed = if steps[index] > 0 {
            range
        } else {
            range.reverse(dim)?
        };
        x = directed.sub_sample(
            steps[index].unsigned_abs().min(length as u64 + 1) as usize,
            dim,
        )?;
    }
    Ok(x)
}

/// Consecutive slices of these sizes, which must cover the dimension.
pub(super) fn cut(x: &Tensor, sizes: &[usize], dim: usize) -> Result<Vec<Tensor>> {
    let total = sizes
        .iter()
        .fold(0usize, |total, &size| total.saturating_add(size));
    ensure!(
        total == x.shape()[dim],
        "sizes {sizes:?} do not add up to dimension {dim} of {x}"
    );
    let mut end = 0;
    let next = |size: &usize| {
        end += size;
        x.slice(end - size..end, dim)
    };
    sizes.iter().map(next).collect()
}

fn split(op: &mut Op) -> Result<Vec<Tensor>> {
    let x = op.input(0)?;
    let (dim, parts) = (op.axis(&x, 0)?, op.node.outputs.len());
    let (length, even) = (x.shape()[dim], x.shape()[dim].div_ceil(parts.max(1)));
    let sizes: Vec<_> = match op
        .ints_or_attribute(1, "split")?
        .filter(|sizes| !sizes.is_empty())
    {
        Some(sizes) => sizes.into_iter().map(size).collect::<Result<_>>()?,
        None => (0..parts)
            .map(|part| even.min(length.saturating_sub(part.saturating_mul(even))))
            .collect(),
    };
    cut(&x, &sizes, dim)
}

/// Pads where `margins` are positive, having cropped where they are negative.
fn with_margins(x: &Tensor, dim: usize, margins: [i64; 2], mode: PadMode) -> Result<Tensor> {
    let [head, tail] = margins.map(|margin| size(margin.min(0).saturating_neg()));
    let [before, after] = margins.map(|margin| size(margin.max(0)));
    let (head, tail, padding, length) = (head?, tail?, [before?, after?], x.shape()[dim]);
    if head + tail <= length {
        return pad(&x.slice(head..length - tail, dim)?, dim, padding, mode);
    }
    // One end is cropped so far that it takes some of the other's padding too.
    let padded = length + padding[0] + padding[1];
    ensure!(
        matches!(mode, PadMode::Constant(_)) && head + tail <= padded,
        "pads {margins:?} crop more than dimension {dim} of {x} has"
    );
    pad(x, dim, padding, mode)?.slice(head..padded - tail, dim)
}

fn zero_like(op: &Op, x: &Tensor) -> Result<Tensor> {
    match x.metadata() {
        Some(metadata) => op
            .full(tremula_graph::ElementType::U8, &[], 0)?
            .with_metadata(metadata),
        None => op.full(x.element_type(), &[], 0),
    }
}

fn padded(op: &mut Op) -> Result<Tensor> {
    let (x, pads) = (
        op.input(0)?,
        op.ints_or_attribute(1, "pads")?.unwrap_or_default(),
    );
    let listed = op.ints_or_attribute(3, "axes")?;
    let count = listed.as_ref().map_or(x.rank(), Vec::len);
    ensure!(pads.len() == 2 * count, "pads {pads:?} do not suit {x}");
    let value = match (
        op.optional(2).filter(|value| !value.is_empty()),
        op.node.float("value"),
    ) {
        (Some(value), _) => value,
        (None, Some(value)) => op.full(x.element_type(), &[], value)?,
        (None, None) => zero_like(op, &x)?,
    };
    let modes = [
        ("constant", PadMode::Constant(&value)),
        ("edge", PadMode::Edge),
        ("reflect", PadMode::Reflect),
        ("wrap", PadMode::Wrap),
    ];
    let mode = op.node.choice("mode", &modes)?;
    let (mut y, mut padding) = (x.clone(), vec![[0; 2]; x.rank()]);
    for (index, dim) in listed_dims(listed.as_deref(), count, x.rank())?
        .into_iter()
        .enumerate()
    {
        let margins = [pads[index], pads[count + index]];
        y = with_margins(&y, dim, margins, mode)?;
        padding[dim] = [0, 1].map(|end| padding[dim][end] + margins[end].max(0) as usize);
    }
    if matches!(mode, PadMode::Constant(_))
        && op.peek_number(&value) == Some(0.0)
        && pads.iter().all(|&pad| pad >= 0)
    {
        op.note_zero_padding(&y, x, padding);
    }
    Ok(y)
}

fn centre_crop_pad(op: &mut Op) -> Result<Tensor> {
    let (x, sizes) = (op.input(0)?, op.sizes(1)?);
    let zero = zero_like(op, &x)?;
    listed_dims(op.node.ints("axes"), sizes.len(), x.rank())?
        .into_iter()
        .zip(sizes)
        .try_fold(x, |view, (dim, size)| {
            let growth = size as i64 - view.shape()[dim] as i64;
            with_margins(
                &view,
                dim,
                [growth / 2, growth - growth / 2],
                PadMode::Constant(&zero),
            )
        })
}

/// The block's side, and whether its two dimensions come before the channels in the depth.
fn blocks(op: &Op) -> Result<(usize, bool)> {
    let side = op.node.positive("blocksize")?;
    limits::element_count(&[side, side])?;
    Ok((
        side,
        op.node.choice("mode", &[("DCR", true), ("CRD", false)])?,
    ))
}

fn depth_to_space(op: &mut Op) -> Result<Tensor> {
    let ((x, [_, depth, ..]), (side, block_first)) = (op.shaped::<4>(0)?, blocks(op)?);
    let channels = depth / (side * side);
    let split = match block_first {
        true => x
            .reshape_partial(1..2, &[side, side, channels])?
            .dim_roll(3, 1)?,
        false => x.reshape_partial(1..2, &[channels, side, side])?,
    };
    split
        .dim_shuffle(&[0, 1, 4, 2, 5, 3])?
        .flatten_dims(4..)?
        .flatten_dims(2..4)
}

fn space_to_depth(op: &mut Op) -> Result<Tensor> {
    let ((x, [_, _, height, width]), (side, block_first)) = (op.shaped(0)?, blocks(op)?);
    let split = x.reshape_partial(2.., &[height / side, side, width / side, side])?;
    split
        .dim_shuffle(if block_first {
            &[0, 3, 5, 1, 2, 4]
        } else {
            &[0, 1, 3, 5, 2, 4]
        })?
        .flatten_dims(1..4)
}
