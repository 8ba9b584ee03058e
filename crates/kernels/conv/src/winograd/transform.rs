//! One-dimensional transforms of lines of vectors. Tiles of any rank are made of these passes.

use tremula_kernel::{Level, for_level, prelude::*, unroll};

use super::points::{MAX_PAIRS, MAX_POINTS, pairs, vanishing};

/// So many steps, each this many floats on in the source and in the destination.
#[derive(Clone, Copy)]
pub struct Loop {
    pub count: usize,
    pub from: usize,
    pub to: usize,
}

impl Loop {
    pub const ONCE: Self = Self {
        count: 1,
        from: 0,
        to: 0,
    };
}

/// Many lines to transform. The destination may be the source.
pub struct Pass {
    pub from: *const f32,
    pub to: *mut f32,
    /// The line itself; its count is the number of values that it gives.
    pub line: Loop,
    /// Where the lines are, outermost first.
    pub loops: [Loop; 3],
    /// Adjacent floats that are transformed alike. Whole vectors are read and written.
    pub width: usize,
}

/// Runs a pass. It needs the processor to have the level, and the lines to be accessible.
pub type PassFn = unsafe fn(&Pass);

/// The passes for one number of points.
#[derive(Clone, Copy)]
pub struct Transforms {
    /// From inputs to points.
    pub input: PassFn,
    /// From points to outputs.
    pub output: PassFn,
}

impl Transforms {
    pub fn new(level: Level, points: usize) -> Self {
        macro_rules! by_points {
            ($($n:literal)*) => {
                match points {
                    $($n => for_level!(level, S => Self { input: input::<S, $n>, output: output::<S, $n> }),)*
                    _ => unreachable!("no transform has {points} points"),
                }
            };
        }
        by_points!(1 3 4 5 6 7 8 9 10)
    }
}

#[inline(always)]
unsafe fn each_line<S: Isa>(pass: &Pass, line: impl Fn(S, *const f32, *mut f32)) {
    let Pass {
        from,
        to,
        loops: [outer, middle, inner],
        width,
        ..
    } = *pass;
    // SAFETY: the caller vouches for the processor and for the lines.
    unsafe {
        S::enter(
            #[inline(always)]
            move |simd| {
                for first in 0..outer.count {
                    for second in 0..middle.count {
                        let mut from = from.add(first * outer.from + second * middle.from);
                        let mut to = to.add(first * outer.to + second * middle.to);
                        for _ in 0..inner.count {
                            let mut lane = 0;
                            while lane < width {
                                line(simd, from.add(lane), to.add(lane));
                                lane += S::LANES;
                            }
                            (from, to) = (from.wrapping_add(inner.from), to.wrapping_add(inner.to));
                        }
                    }
                }
            },
        );
    }
}

/// A monic polynomial in every second value, starting from `first`.
#[inline(always)]
fn combine<S: Isa>(
    values: &[Vector<S>],
    first: usize,
    coefficients: &[f64],
    degree: usize,
) -> Vector<S> {
    let mut sum = values[first + 2 * degree];
    for power in 0..degree {
        sum = values[first + 2 * power].mul_add(coefficients[power] as f32, sum);
    }
    sum
}

/// Each point's value is the inputs weighted by the polynomial that vanishes at all other points.
unsafe fn input<S: Isa, const N: usize>(pass: &Pass) {
    let Loop {
        from: from_step,
        to: to_step,
        ..
    } = pass.line;
    // SAFETY: the caller vouches for `N` values at either end of each line.
    unsafe {
        each_line::<S>(
            pass,
            #[inline(always)]
            move |simd, from, to| {
                let polynomials = const {
                    let mut polynomials = [[0.0; MAX_PAIRS + 1]; MAX_PAIRS + 1];
                    let mut skip = 0;
                    while skip <= MAX_PAIRS {
                        polynomials[skip] = vanishing(N, skip);
                        skip += 1;
                    }
                    polynomials
                };
                let (count, zero) = const { (pairs(N).len(), 1 - N % 2) };
                let mut values = [simd.splat(0.0); MAX_POINTS];
                unroll!(at < N => values[at] = simd.load(from.add(at * from_step)));
                unroll!(pair < pairs(N).len() => {
                    let low = combine::<S>(&values, zero, &polynomials[pair], count - 1);
                    let high = combine::<S>(&values, zero + 1, &polynomials[pair], count - 1);
                    let point = const { pairs(N) }[pair] as f32;
                    simd.store(to.add(2 * pair * to_step), low.mul_add(point, high));
                    simd.store(to.add((2 * pair + 1) * to_step), low.mul_add(-point, high));
                });
                unroll!(last < 2 - N % 2 => {
                    let value = combine::<S>(&values, zero - last, &polynomials[count], count);
                    simd.store(to.add((2 * count + last) * to_step), value);
                });
            },
        );
    }
}

/// Output `i` is the sum of each point's value times the point to the power `i`.
unsafe fn output<S: Isa, const N: usize>(pass: &Pass) {
    let Loop {
        count: outputs,
        from: from_step,
        to: to_step,
    } = pass.line;
    // SAFETY: the caller vouches for `N` values and `outputs` results in each line.
    unsafe {
        each_line::<S>(
            pass,
            #[inline(always)]
            move |simd, from, to| {
                let powers = const {
                    let mut powers = [[1.0; MAX_PAIRS]; MAX_POINTS];
                    let mut at = MAX_PAIRS;
                    while at < MAX_POINTS * MAX_PAIRS {
                        let (power, pair) = (at / MAX_PAIRS, at % MAX_PAIRS);
                        if pair < pairs(N).len() {
                            powers[power][pair] = powers[power - 1][pair] * pairs(N)[pair];
                        }
                        at += 1;
                    }
                    powers
                };
                let count = const { pairs(N).len() };
                let infinity = simd.load(from.add(2 * count * from_step));
                if N == 1 {
                    return simd.store(to, infinity);
                }
                let mut halves = [[infinity; MAX_PAIRS]; 2];
                unroll!(pair < pairs(N).len() => {
                    let plus = simd.load(from.add(2 * pair * from_step));
                    let minus = simd.load(from.add((2 * pair + 1) * from_step));
                    (halves[0][pair], halves[1][pair]) = (plus + minus, plus - minus);
                });
                unroll!(power < N - 1 => {
                    let half = &halves[power % 2];
                    let mut sum = half[0] * powers[power][0] as f32;
                    for pair in 1..count {
                        sum = half[pair].mul_add(powers[power][pair] as f32, sum);
                    }
                    if power == 0 && N.is_multiple_of(2) {
                        sum += simd.load(from.add((N - 1) * from_step));
                    }
                    if power > 0 && power + 1 == outputs {
                        return simd.store(to.add(power * to_step), sum + infinity);
                    }
                    simd.store(to.add(power * to_step), sum);
                });
            },
        );
    }
}
