//! The sizes past which a graph is refused. Each lies well above real use.

use crate::{Error, Result};

/// The most dimensions of a tensor.
pub const MAX_RANK: usize = 32;
/// The most elements of a tensor. Dimensions of size 0 count as 1.
pub const MAX_ELEMENTS: usize = 1 << 48;
/// The most separately strided pieces of one view.
pub const MAX_REGIONS: usize = 1 << 20;
/// The most operations and operands of one expression, and so its greatest depth.
pub const MAX_EXPRESSION_NODES: usize = 1 << 16;
/// The deepest nesting of loops, branches and calls.
pub const MAX_PROGRAM_DEPTH: usize = 128;
/// The most steps of a program, counting a body once for each place that uses it.
pub const MAX_PROGRAM_STEPS: usize = 1 << 22;
/// The most tiles of a target, over all its chips.
pub const MAX_TILES: usize = 1 << 20;

/// The most separate runs of elements that one tile mapping is made of.
pub const MAX_MAPPED_RUNS: usize = 1 << 24;
/// The most threads of a device.
pub const MAX_THREADS: usize = 1024;

/// Refuses `count` of `what` if that is more than `limit`.
pub fn check(what: &str, count: usize, limit: usize) -> Result<()> {
    if count > limit {
        return Err(Error::limit(format_args!(
            "too many {what}: the limit is {limit}"
        )));
    }
    Ok(())
}

/// The number of elements of `shape`, if it is within [`MAX_RANK`] and [`MAX_ELEMENTS`].
pub fn element_count(shape: &[usize]) -> Result<usize> {
    check("dimensions", shape.len(), MAX_RANK)?;
    let bound = shape
        .iter()
        .fold(1usize, |count, &size| count.saturating_mul(size.max(1)));
    check("elements", bound, MAX_ELEMENTS)
        .map_err(|error| error.context(format_args!("shape {shape:?}")))?;
    Ok(shape.iter().product())
}
