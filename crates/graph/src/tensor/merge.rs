//! Joins neighbouring regions, so that a view stays as short as its pattern allows.

use super::region::{Axis, Region};

/// The same pairing of positions and elements in as few regions as joining neighbours gives.
pub(super) fn simplify(mut regions: Vec<Region>) -> Vec<Region> {
    regions.iter_mut().for_each(Region::normalise);
    if regions.len() < 2 {
        return regions;
    }
    regions.sort_by_key(|region| region.position);
    let mut merged: Vec<Region> = Vec::new();
    for mut region in regions {
        while let Some(joined) = merged.last().and_then(|last| join(last, &region)) {
            merged.pop();
            region = joined;
        }
        merged.push(region);
    }
    merged
}

/// One region for both, if `second` carries on from `first` along an axis that they have or could
/// have.
fn join(first: &Region, second: &Region) -> Option<Region> {
    if first.variable != second.variable {
        return None;
    }
    let gap = Axis {
        size: 1,
        stride: second.offset as isize - first.offset as isize,
        step: second.position - first.position,
    };
    first.axes.iter().chain([&gap]).find_map(|along| {
        let is_along = |axis: &&Axis| (axis.stride, axis.step) == (along.stride, along.step);
        let first_rest = || first.axes.iter().filter(|axis| !is_along(axis));
        let second_rest = second.axes.iter().filter(|axis| !is_along(axis));
        let carries_on =
            (along.stride * along.size as isize, along.step * along.size) == (gap.stride, gap.step);
        if !carries_on || !first_rest().eq(second_rest) {
            return None;
        }
        let size = along.size
            + second
                .axes
                .iter()
                .find(is_along)
                .map_or(1, |axis| axis.size);
        let mut joined = Region {
            axes: first_rest()
                .copied()
                .chain([Axis { size, ..*along }])
                .collect(),
            ..*first
        };
        joined.normalise();
        is_nested(&joined.axes).then_some(joined)
    })
}

fn is_nested(axes: &[Axis]) -> bool {
    let spans = axes.iter().rev().try_fold(0, |span, axis| {
        (axis.step > span).then(|| span + axis.span())
    });
    spans.is_some()
}
