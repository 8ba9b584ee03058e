//! For products so narrow that a row of C would leave most of a vector empty. A vector holds several
//! rows instead, or several whole products, and shuffles bring each lane its own factors.

use tremula_kernel::{Level, for_level, instances, prelude::*, unroll};

use super::{Run, RunFn, Stack, TINY};

/// The kernel for dense products of this size, with its cycles for each. Only AVX-512 shuffles
/// across a whole vector quickly.
pub fn kernel(size: [usize; 3], level: Level) -> Option<(RunFn, f64)> {
    let [rows, depth, columns] = size;
    if level != Level::Avx512 || depth > TINY || columns > TINY {
        return None;
    }
    let kernels = for_level!(level, S => {
        instances!(DEPTH in [1, 2, 3, 4, 5, 6, 7, 8] => multiply::<S, DEPTH> as RunFn)
    });
    let (height, together) = fill(size, level.lanes());
    let steps = rows.div_ceil(height) as f64 * (0.8 * depth as f64 + 2.0) + 0.6 * depth as f64;
    Some((kernels[depth - 1], (steps + 1.0) / together as f64))
}

/// The floats of B that a step loads. Half a vector lies across cache lines less often, and only
/// the shallowest products can use more.
const fn reach_in_b(depth: usize) -> usize {
    if depth <= 2 { 2 * TINY } else { TINY }
}

/// The rows of a product in one vector of C, and how many products one holds if they follow each
/// other. Their factors have to lie within two vectors of A, and one of B for each step.
#[inline(always)]
fn fill([rows, depth, columns]: [usize; 3], lanes: usize) -> (usize, usize) {
    let most = (lanes / columns).min(2 * lanes / depth);
    let together = (most / rows).clamp(1, (reach_in_b(depth) - columns) / (depth * columns) + 1);
    (rows.div_ceil(rows.div_ceil(most)), together)
}

unsafe fn multiply<S: Isa, const DEPTH: usize>(run: &Run) {
    if const { !matches!(S::LEVEL, Level::Avx512) } {
        unreachable!("the level cannot shuffle whole vectors");
    }
    let Run {
        count,
        rows,
        columns,
        a,
        b,
        sums,
        ..
    } = *run;
    let (height, together) = fill([rows, DEPTH, columns], S::LANES);
    let follow = [a.apart, b.apart, sums.apart]
        == [rows * DEPTH, DEPTH * columns, rows * columns].map(|it| it as isize);
    // Whole vectors reach past a product, so they serve only where enough others follow it.
    let last = (2 * S::LANES).div_ceil((rows * DEPTH).min(DEPTH * columns).min(rows * columns));
    let roomy = if follow {
        count.saturating_sub(last) / together * together
    } else {
        0
    };
    let skip = |stack: Stack| Stack {
        at: stack.at.wrapping_offset(roomy as isize * stack.apart),
        ..stack
    };
    let rest = Run {
        count: count - roomy,
        a: skip(a),
        b: skip(b),
        sums: skip(sums),
        ..*run
    };
    // SAFETY: the two parts cover the run, for which the caller vouches.
    unsafe {
        groups::<S, DEPTH, true>(
            &Run {
                count: roomy,
                ..*run
            },
            height,
            together,
        );
        groups::<S, DEPTH, false>(&rest, height, 1);
    }
}

/// Computes a run of a multiple of `together` products. If it is `ROOMY`, it reads up to two vectors
/// past each factor, and stores up to one past the sums, for later products to overwrite.
#[inline(always)]
unsafe fn groups<S: Isa, const DEPTH: usize, const ROOMY: bool>(
    run: &Run,
    height: usize,
    together: usize,
) {
    let Run {
        count,
        rows,
        columns,
        a,
        b,
        sums,
        ..
    } = *run;
    // SAFETY: loads and stores are cut to the rows of a product, unless there is room.
    unsafe {
        S::enter(
            #[inline(always)]
            move |simd| {
                let middles = S::f32s::from_fn(simd, |lane| lane as f32 + 0.5);
                let [row_of, product_of] = [
                    (middles / columns as f32).to_int::<S::u32s>(),
                    (middles / (rows * columns) as f32).to_int::<S::u32s>(),
                ];
                let column_of =
                    S::u32s::from_fn(simd, |lane| lane as u32) - row_of * columns as u32;
                let in_b = product_of * (DEPTH * columns) as u32 + column_of;
                let mut in_a = [row_of * DEPTH as u32; DEPTH];
                unroll!(step < DEPTH => in_a[step] += step as u32);

                let (of_a, of_c) = match ROOMY {
                    true => (2 * S::LANES, S::LANES),
                    false => (height * DEPTH, height * columns),
                };
                let [low, high] = [of_a.min(S::LANES), of_a.saturating_sub(S::LANES)];
                let steps = [a.apart, b.apart, sums.apart].map(|apart| apart * together as isize);
                let (mut a, mut b, mut sums) = (a.at, b.at, sums.at);
                for _ in 0..count / together {
                    let mut right = [simd.splat(0.0); DEPTH];
                    unroll!(step < DEPTH => {
                        let (from, mut row) = (b.add(step * columns), simd.splat(0.0));
                        match ROOMY {
                            true => from.copy_to_nonoverlapping(row.as_mut_slice().as_mut_ptr(), reach_in_b(DEPTH)),
                            false => row = simd.load_first(from, columns),
                        }
                        right[step] = simd.shuffle(row, in_b);
                    });
                    let mut row = 0;
                    loop {
                        let from = a.add(row * DEPTH);
                        let left = [
                            simd.load_first(from, low),
                            simd.load_first(from.wrapping_add(S::LANES), high),
                        ];
                        let mut sum = simd.splat(0.0);
                        unroll!(step < DEPTH => sum = simd.shuffle_pair(left, in_a[step]).mul_add(right[step], sum));
                        simd.store_first(sums.add(row * columns), of_c, sum);
                        if row + height >= rows {
                            break;
                        }
                        // The last rows overlap those before.
                        row = (row + height).min(rows - height);
                    }
                    (a, b) = (a.wrapping_offset(steps[0]), b.wrapping_offset(steps[1]));
                    sums = sums.wrapping_offset(steps[2]);
                }
            },
        );
    }
}
