//! Fixed shuffles of any vector, each of which the optimiser makes one instruction.
//!
//! They are only `#[inline]`, so that each is simplified once and then inlined. Forcing them into
//! every loop as they are written takes minutes to compile.

use tremula_kernel::{MAX_LANES, prelude::*};

/// The even runs of `RUN` lanes, or with a `PARITY` of 1 the odd ones. In each `SPAN` lanes of the
/// result, those of the first vector come before those of the second.
#[inline]
pub fn unzip<S: Isa, V: SimdBase<S>, const RUN: usize, const SPAN: usize, const PARITY: usize>(
    simd: S,
    pair: [V; 2],
) -> V {
    let places = const {
        let half = if SPAN < V::LEN { SPAN } else { V::LEN } / 2;
        let (mut places, mut lane) = ([(0, 0); MAX_LANES], 0);
        while lane < V::LEN {
            let (start, within) = (lane - lane % (2 * half), lane % half);
            places[lane] = (
                lane / half % 2,
                start + (2 * (within / RUN) + PARITY) * RUN + within % RUN,
            );
            lane += 1;
        }
        places
    };
    V::from_fn(
        simd,
        #[inline(always)]
        |lane| pair[places[lane].0][places[lane].1],
    )
}

/// The first lanes of each vector, side by side.
#[inline]
pub fn starts<S: Isa, V: SimdBase<S>, const N: usize>(simd: S, vectors: [V; N]) -> V {
    if const { N == 1 } {
        return vectors[0];
    }
    let span = V::LEN / N;
    V::from_fn(
        simd,
        #[inline(always)]
        |lane| vectors[lane / span][lane % span],
    )
}
