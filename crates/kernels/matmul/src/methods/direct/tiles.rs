//! Register tiles that read their factors where they lie.

use tremula_kernel::{Tile, prelude::*, unroll};

use super::{Run, RunFn, TINY};

/// A tile's rows and vectors, and its kernel.
pub type Choice = ([usize; 2], RunFn);

/// The tiles that can compute a product of this size.
pub fn tiles<S: Isa>([rows, depth, columns]: [usize; 3], a_step: isize) -> Vec<Choice> {
    macro_rules! tiles {
        ($short:literal, $depth:literal: $($rows:literal x $vectors:literal)*) => {
            vec![$(([$rows, $vectors], multiply::<S, $rows, $vectors, $short, $depth> as _)),*]
        };
    }
    macro_rules! whole {
        ($($depth:literal)*) => {
            match depth {
                $($depth => tiles!(true, $depth: 2 x 1  3 x 1  4 x 1  5 x 1  6 x 1  7 x 1  8 x 1),)*
                _ => unreachable!("the depth is tiny"),
            }
        };
    }
    let tiny = |size: usize| (2..=TINY).contains(&size);
    if const { S::LANES == TINY } && tiny(rows) && tiny(depth) && columns <= TINY && a_step == 1 {
        let tiles: Vec<Choice> = whole!(2 3 4 5 6 7 8);
        return vec![tiles[rows - 2]];
    }
    let mut tiles: Vec<Choice> = match columns < S::LANES {
        true => tiles!(true, 0: 1 x 1  2 x 1  3 x 1  4 x 1  5 x 1  6 x 1  7 x 1  8 x 1),
        false => tiles!(false, 0:
            1 x 1  2 x 1  3 x 1  4 x 1  5 x 1  6 x 1  8 x 1  1 x 2  2 x 2  3 x 2  4 x 2  5 x 2  6 x 2
            1 x 3  2 x 3  3 x 3  1 x 4  2 x 4),
    };
    if const { S::LEVEL.registers() >= 32 } && columns > S::LANES {
        let larger: Vec<Choice> = tiles!(false, 0:
            7 x 2  8 x 2  4 x 3  5 x 3  6 x 3  7 x 3  8 x 3  3 x 4  4 x 4  5 x 4  6 x 4  4 x 5  5 x 5);
        tiles.extend(larger);
    }
    let vectors = columns.div_ceil(S::LANES);
    tiles.retain(|&([height, width], _)| height <= rows && width <= vectors);
    tiles
}

/// A tile or a vector that would cross an edge is moved back to end there, and repeats some sums.
/// Only `SHORT` rows, of less than a vector, need partial loads and stores. A `DEPTH` other than
/// zero is the run's own, and says that a product is one tile, which leaves no loop within it.
unsafe fn multiply<
    S: Isa,
    const ROWS: usize,
    const VECTORS: usize,
    const SHORT: bool,
    const DEPTH: usize,
>(
    run: &Run,
) {
    let Run {
        count,
        rows,
        depth,
        columns,
        a,
        b,
        sums,
        dense,
    } = *run;
    let (rows, depth) = if DEPTH > 0 {
        (ROWS, DEPTH)
    } else {
        (rows, depth)
    };
    let a_step = if DEPTH > 0 { 1 } else { a.step };
    // A whole vector may be stored at any address up to this one.
    let limit = match dense {
        true => sums
            .at
            .wrapping_add(count * rows * columns)
            .wrapping_sub(S::LANES),
        false => std::ptr::null_mut(),
    };
    let width = if SHORT {
        columns
    } else {
        columns.min(VECTORS * S::LANES)
    };
    let last = if SHORT { 0 } else { width - S::LANES };
    let lane = move |vector: usize| {
        if vector + 1 < VECTORS {
            vector * S::LANES
        } else {
            last
        }
    };
    // SAFETY: every tile lies within a product of the run, for which the caller vouches.
    unsafe {
        S::enter(
            #[inline(always)]
            move |simd| {
                let (mut a_at, mut b_at, mut sums_at) = (a.at, b.at, sums.at);
                let (mut left, mut row, mut column) = (count, 0, 0);
                while left > 0 {
                    let mut tile = Tile::<S, ROWS, VECTORS>::zero(simd);
                    let (mut from_a, mut from_b) =
                        (a_at.offset(row as isize * a.stride), b_at.add(column));
                    for _ in 0..depth {
                        tile.add_outer(
                            #[inline(always)]
                            |row| *from_a.offset(row as isize * a.stride),
                            #[inline(always)]
                            |vector| match SHORT {
                                true => simd.load_first(from_b, columns),
                                false => simd.load(from_b.add(lane(vector))),
                            },
                        );
                        (from_a, from_b) = (
                            from_a.wrapping_offset(a_step),
                            from_b.wrapping_offset(b.stride),
                        );
                    }
                    let to = sums_at.offset(row as isize * sums.stride).add(column);
                    let row_at = |row: usize| to.offset(row as isize * sums.stride);
                    if SHORT && row_at(ROWS - 1) > limit {
                        tile.store(to, sums.stride, columns);
                    } else {
                        unroll!(row < ROWS => unroll!(vector < VECTORS => {
                            simd.store(row_at(row).add(lane(vector)), tile.sums[row][vector]);
                        }));
                    }
                    if !SHORT && column + width < columns {
                        column = (column + width).min(columns - width);
                    } else if DEPTH == 0 && row + ROWS < rows {
                        (row, column) = ((row + ROWS).min(rows - ROWS), 0);
                    } else {
                        (left, row, column) = (left - 1, 0, 0);
                        a_at = a_at.wrapping_offset(a.apart);
                        b_at = b_at.wrapping_offset(b.apart);
                        sums_at = sums_at.wrapping_offset(sums.apart);
                    }
                }
            },
        )
    }
}
