//! The attributes that place the windows of convolutions and pools.

use tremula_graph::{Error, Result, ensure};
use tremula_layers::PoolDim;

use crate::model::Node;

/// Keeps the arithmetic on a window's attributes from overflowing.
const MAX_ATTRIBUTE: i64 = 1 << 24;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum AutoPad {
    Explicit,
    Valid,
    SameUpper,
    SameLower,
}

impl AutoPad {
    pub fn of(node: &Node) -> Result<Self> {
        let choices = [
            ("NOTSET", Self::Explicit),
            ("", Self::Explicit),
            ("VALID", Self::Valid),
            ("SAME_UPPER", Self::SameUpper),
            ("SAME_LOWER", Self::SameLower),
        ];
        node.choice("auto_pad", &choices)
    }

    pub fn is_same(self) -> bool {
        matches!(self, Self::SameUpper | Self::SameLower)
    }

    pub fn split(self, total: usize) -> [usize; 2] {
        if self == Self::SameUpper {
            [total / 2, total.div_ceil(2)]
        } else {
            [total.div_ceil(2), total / 2]
        }
    }
}

/// An attribute of `count` numbers, each at least `least`, which is also their default.
pub(super) fn list(node: &Node, name: &str, count: usize, least: i64) -> Result<Vec<usize>> {
    let Some(values) = node.ints(name).filter(|values| !values.is_empty()) else {
        return Ok(vec![least as usize; count]);
    };
    let fits = values.len() == count
        && values
            .iter()
            .all(|value| (least..=MAX_ATTRIBUTE).contains(value));
    ensure!(
        fits,
        "{name} must be {count} numbers from {least} to {MAX_ATTRIBUTE}, not {values:?}"
    );
    Ok(values.iter().map(|&value| value as usize).collect())
}

/// The sizes after the batch and the channels.
pub(super) fn field(shape: &[usize]) -> Result<&[usize]> {
    let field = shape.get(2..).filter(|field| !field.is_empty());
    field.ok_or_else(|| {
        Error::invalid(format_args!(
            "shape {shape:?} has no dimensions after the batch and the channels"
        ))
    })
}

/// The windows of `kernel` over `field`.
pub(super) fn windows(node: &Node, field: &[usize], kernel: &[usize]) -> Result<Vec<PoolDim>> {
    let (rank, auto_pad) = (field.len(), AutoPad::of(node)?);
    let fits = kernel.len() == rank
        && kernel
            .iter()
            .all(|&taps| (1..=MAX_ATTRIBUTE as usize).contains(&taps));
    ensure!(fits, "kernel {kernel:?} does not suit field {field:?}");
    let (strides, dilations, pads) = (
        list(node, "strides", rank, 1)?,
        list(node, "dilations", rank, 1)?,
        list(node, "pads", 2 * rank, 0)?,
    );
    let window = |dim: usize| {
        let mut window = PoolDim {
            stride: strides[dim],
            dilation: dilations[dim],
            ..PoolDim::new(kernel[dim])
        };
        if auto_pad.is_same() {
            let last_start = field[dim].saturating_sub(1) / window.stride * window.stride;
            window.padding =
                auto_pad.split((last_start + window.span()).saturating_sub(field[dim]));
        } else if auto_pad == AutoPad::Explicit {
            (window.padding, window.ceil) = ([pads[dim], pads[rank + dim]], node.flag("ceil_mode"));
        }
        window
    };
    Ok((0..rank).map(window).collect())
}
