//! What tremula's CPU kernels share: the vector vocabulary, the register tile and the contract
//! between a kernel and whoever runs it.
//!
//! A kernel is written once, generic over [`Isa`], inside [`Isa::enter`]. Everything that it calls
//! there, closures too, must be `#[inline(always)]`, or it is compiled without the instruction
//! set. Plans pick a copy with [`for_level!`] and keep it as a function pointer.

mod affinity;
mod codec;
mod fetch;
mod isa;
mod level;
mod machine;
mod peak;
mod product;
mod routine;
mod tile;

pub use affinity::move_to_core;
pub use codec::{BFloat16s, Codec, Floats, Format, Fp8s, Halves};
pub use fearless_simd;
pub use fetch::Fetch;
pub use isa::{Isa, MAX_LANES, Vector, opaque, prefetch, prefetch_near, stream_fence};
pub use level::{Level, tokens};
pub use machine::Machine;
pub use peak::Peak;
pub use product::{Finish, Microkernel, Product, Rows, Segment, TILE_ROWS};
pub use routine::{AlignedBytes, Buffers, Epilogue, Kernel, Operand, Routine, share};
pub use tile::Tile;

/// The traits that vector code needs in scope.
pub mod prelude {
    pub use fearless_simd::prelude::*;

    pub use crate::{Codec, Isa, Vector};
}
