//! The methods. Each sizes its blocks for a shape, estimates its time, and builds its kernels.

mod across;
mod cost;
pub mod direct;
pub mod dot;
pub mod double;
mod folded;
pub mod packed;
pub mod paired;
pub mod stream;

use tremula_kernel::{Machine, Routine};

use crate::shape::Shape;

/// A method fitted to a shape.
pub trait Candidate {
    /// The estimated time on one core.
    fn cycles(&self) -> f64;

    /// Adds its kernels to `routine`, and its blocking to the description.
    fn build(self: Box<Self>, shape: Shape, machine: &Machine, routine: &mut Routine);
}

/// The length of the fewest equal blocks that cover `total`, as a multiple of `unit`. It is at
/// most `most`, when `unit` divides that.
fn even_block(total: usize, most: usize, unit: usize) -> usize {
    let total = total.max(1);
    total.div_ceil(total.div_ceil(most)).next_multiple_of(unit)
}

/// The starts and lengths of the blocks that cover `total`.
#[inline(always)]
fn blocks(total: usize, block: usize) -> impl Iterator<Item = (usize, usize)> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let next = (start < total).then(|| (start, block.min(total - start)));
        start += block;
        next
    })
}

/// Bytes for so many floats and a vector to spare, in whole cache lines.
fn float_bytes(floats: usize) -> usize {
    ((floats + tremula_kernel::MAX_LANES) * size_of::<f32>()).next_multiple_of(64)
}
