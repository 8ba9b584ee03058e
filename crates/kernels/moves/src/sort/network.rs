//! Batcher's bitonic sorting network, on vectors of keys. It compares more than a quicksort does,
//! but a vector at a time and with no branch to mispredict.

use tremula_kernel::{prelude::*, unroll};

/// The vectors that are kept in registers together.
pub const LEAF: usize = 8;

/// Sorts all the lanes of the leaves as one sequence.
#[inline(always)]
pub fn sort<S: Isa, V: SimdBase<S>>(simd: S, leaves: &mut [[V; LEAF]]) {
    for leaf in &mut *leaves {
        *leaf = sort_leaf(simd, *leaf);
    }
    let mut half = 1;
    while half < leaves.len() {
        for run in leaves.chunks_mut(2 * half).filter(|run| run.len() > half) {
            merge(simd, run, half);
        }
        half *= 2;
    }
}

/// Merges two sorted runs, of which the first has `half` leaves. The second may be short, as if
/// it went on with the greatest key.
#[inline(always)]
fn merge<S: Isa, V: SimdBase<S>>(simd: S, run: &mut [[V; LEAF]], half: usize) {
    let (low, high) = run.as_flattened_mut().split_at_mut(half * LEAF);
    for (low, high) in low.iter_mut().rev().zip(high) {
        (*low, *high) = ordered(*low, high.reverse());
    }
    // Going depth first, each piece is finished while it is in the cache.
    for start in 0..run.len() {
        let mut distance = (1 << (start | half).trailing_zeros()) / 2;
        while distance > 0 {
            if let Some((low, high)) = run[start..].split_at_mut_checked(distance) {
                for (low, high) in low
                    .as_flattened_mut()
                    .iter_mut()
                    .zip(high.as_flattened_mut())
                {
                    (*low, *high) = ordered(*low, *high);
                }
            }
            distance /= 2;
        }
        run[start] = finish::<S, V, LEAF>(simd, run[start]);
    }
}

#[inline(always)]
fn ordered<S: Isa, V: SimdBase<S>>(a: V, b: V) -> (V, V) {
    (a.min(b), a.max(b))
}

#[inline(always)]
fn sort_leaf<S: Isa, V: SimdBase<S>>(simd: S, mut leaf: [V; LEAF]) -> [V; LEAF] {
    for vector in &mut leaf {
        *vector = exchange::<S, V, 1>(simd, *vector);
        if const { V::LEN >= 4 } {
            *vector = finish_lanes::<S, V, 2>(simd, exchange::<S, V, 3>(simd, *vector));
        }
        if const { V::LEN >= 8 } {
            *vector = finish_lanes::<S, V, 4>(simd, exchange::<S, V, 7>(simd, *vector));
        }
        if const { V::LEN >= 16 } {
            *vector = finish_lanes::<S, V, 8>(simd, exchange::<S, V, 15>(simd, *vector));
        }
    }
    merge_in_leaf::<S, V, 4>(
        simd,
        merge_in_leaf::<S, V, 2>(simd, merge_in_leaf::<S, V, 1>(simd, leaf)),
    )
}

/// Merges each pair of sorted runs of `HALF` vectors.
#[inline(always)]
fn merge_in_leaf<S: Isa, V: SimdBase<S>, const HALF: usize>(
    simd: S,
    mut leaf: [V; LEAF],
) -> [V; LEAF] {
    unroll!(at < LEAF => if at & HALF == 0 {
        let mirror = at ^ (2 * HALF - 1);
        (leaf[at], leaf[mirror]) = ordered(leaf[at], leaf[mirror].reverse());
    });
    finish::<S, V, HALF>(simd, leaf)
}

/// Sorts each bitonic run of `RUN` vectors.
#[inline(always)]
fn finish<S: Isa, V: SimdBase<S>, const RUN: usize>(simd: S, mut leaf: [V; LEAF]) -> [V; LEAF] {
    unroll!(round < 3 => unroll!(at < LEAF => {
        let distance = LEAF >> (round + 1);
        if distance < RUN && at & distance == 0 {
            (leaf[at], leaf[at | distance]) = ordered(leaf[at], leaf[at | distance]);
        }
    }));
    unroll!(at < LEAF => leaf[at] = finish_lanes::<S, V, 16>(simd, leaf[at]));
    leaf
}

/// Sorts each bitonic run of `RUN` lanes, or the whole of a shorter vector.
#[inline(always)]
fn finish_lanes<S: Isa, V: SimdBase<S>, const RUN: usize>(simd: S, mut vector: V) -> V {
    if const { RUN > 8 && V::LEN > 8 } {
        vector = exchange::<S, V, 8>(simd, vector);
    }
    if const { RUN > 4 && V::LEN > 4 } {
        vector = exchange::<S, V, 4>(simd, vector);
    }
    if const { RUN > 2 && V::LEN > 2 } {
        vector = exchange::<S, V, 2>(simd, vector);
    }
    exchange::<S, V, 1>(simd, vector)
}

/// Orders each pair of lanes whose numbers differ in the bits of `FLIP`.
#[inline(always)]
fn exchange<S: Isa, V: SimdBase<S>, const FLIP: usize>(simd: S, vector: V) -> V {
    let (least, greatest) = ordered(vector, partners::<S, V, FLIP>(simd, vector));
    blend::<S, V, FLIP>(simd, [least, greatest])
}

// These two become one instruction each. Without `always` they are simplified before they are
// inlined, which compiles much faster.

#[inline]
fn partners<S: Isa, V: SimdBase<S>, const FLIP: usize>(simd: S, vector: V) -> V {
    V::from_fn(
        simd,
        #[inline(always)]
        |lane| vector[lane ^ FLIP],
    )
}

#[inline]
fn blend<S: Isa, V: SimdBase<S>, const FLIP: usize>(simd: S, pair: [V; 2]) -> V {
    V::from_fn(
        simd,
        #[inline(always)]
        |lane| pair[usize::from(lane ^ FLIP < lane)][lane],
    )
}
