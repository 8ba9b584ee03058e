//! One-dimensional transforms of lines of vectors. Tiles of any rank are made of these passes.

use tremula_kernel::{Finish, Level, for_level, prefetch, prelude::*, unroll};

use super::points::{MAX_PAIRS, MAX_POINTS, pairs, vanishing};

const PIXELS_AHEAD: usize = 12;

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

    /// Over the vectors that hold so many floats.
    pub fn vectors(floats: usize, lanes: usize, [from, to]: [usize; 2]) -> Self {
        Self {
            count: floats.div_ceil(lanes),
            from,
            to,
        }
    }
}

/// Many lines to transform. The destination may be the source.
pub struct Pass {
    pub from: *const f32,
    pub to: *mut f32,
    /// The line itself; its count is the number of values that it gives.
    pub line: Loop,
    /// Where the lines are, outermost first. Each value of a line is a whole vector.
    pub loops: [Loop; 4],
}

/// The last pass of a run, which finishes pixels of adjacent float channels in the output itself.
pub struct Delivery {
    /// Its innermost loop is over a pixel's channels.
    pub pass: Pass,
    /// How many of a line's values exist in the output.
    pub real: usize,
    pub channels: usize,
    /// It has no row bias. Its residual has the output's strides, or else is a second bias.
    pub finish: Finish,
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
    /// The same, into the output.
    pub deliver: unsafe fn(&Delivery),
}

impl Transforms {
    pub fn new(level: Level, points: usize) -> Self {
        macro_rules! by_points {
            ($($n:literal)*) => {
                match points {
                    $($n => for_level!(level, S => Self { input: input::<S, $n>, output: output::<S, $n>, deliver: deliver::<S, $n> }),)*
                    _ => unreachable!("no transform has {points} points"),
                }
            };
        }
        by_points!(1 3 4 5 6 7 8 9 10)
    }
}

/// Calls `line` with the ends of each line, and its place in the innermost loop.
#[inline(always)]
unsafe fn each_line<S: Isa>(pass: &Pass, line: impl Fn(S, *const f32, *mut f32, usize)) {
    let Pass {
        from,
        to,
        loops: [outer, middle, inner, vectors],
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
                        let mut to = to.wrapping_add(first * outer.to + second * middle.to);
                        for _ in 0..inner.count {
                            for at in 0..vectors.count {
                                line(
                                    simd,
                                    from.add(at * vectors.from),
                                    to.add(at * vectors.to),
                                    at,
                                );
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
            move |simd, from, to, _| {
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

unsafe fn output<S: Isa, const N: usize>(pass: &Pass) {
    let line = pass.line;
    // SAFETY: the caller vouches for `N` values and `line.count` results in each line.
    unsafe {
        each_line::<S>(
            pass,
            #[inline(always)]
            move |simd, from, to, _| {
                outputs::<S, N>(
                    simd,
                    from,
                    (line, line.count),
                    #[inline(always)]
                    |at, value| simd.store(to.add(at * line.to), value),
                );
            },
        );
    }
}

unsafe fn deliver<S: Isa, const N: usize>(delivery: &Delivery) {
    let Delivery {
        ref pass,
        real,
        channels,
        finish,
    } = *delivery;
    let (line, corner) = (pass.line, pass.to);
    // The processor does not follow stores to so many rows at once.
    let lead = PIXELS_AHEAD * pass.loops[2].to;
    let [low, high] = finish.clamp.unwrap_or([f32::NEG_INFINITY, f32::INFINITY]);
    // SAFETY: the caller vouches for `N` values and `real` results in each line, whose lanes are
    // cut to the channels, and for the same places in the operands of `finish`.
    unsafe {
        each_line::<S>(
            pass,
            #[inline(always)]
            move |simd, from, to, vector| {
                let lanes = S::LANES.min(channels - vector * S::LANES);
                let bias = match finish.column_bias {
                    Some(bias) => simd.load_first(bias.add(vector * S::LANES), lanes),
                    None => simd.splat(-0.0),
                };
                let bounds = [simd.splat(low), simd.splat(high)];
                outputs::<S, N>(
                    simd,
                    from,
                    (line, real),
                    #[inline(always)]
                    |at, value| {
                        let (to, mut value) = (to.add(at * line.to), value + bias);
                        if let Some((residual, stride)) = finish.residual {
                            let place = if stride == 0 {
                                (vector * S::LANES) as isize
                            } else {
                                to.offset_from(corner)
                            };
                            value += simd.load_first(residual.offset(place), lanes);
                        }
                        prefetch(to.wrapping_add(lead));
                        match lanes == S::LANES {
                            true => simd.store(to, simd.clamp(value, bounds[0], bounds[1])),
                            false => {
                                simd.store_first(to, lanes, simd.clamp(value, bounds[0], bounds[1]))
                            }
                        }
                    },
                );
            },
        );
    }
}

/// Gives the first `wanted` outputs of a line, at least one. Output `i` is the sum of each point's
/// value times the point to the power `i`.
#[inline(always)]
unsafe fn outputs<S: Isa, const N: usize>(
    simd: S,
    from: *const f32,
    (line, wanted): (Loop, usize),
    give: impl Fn(usize, Vector<S>),
) {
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
    // SAFETY: the caller vouches for `N` values.
    unsafe {
        let infinity = simd.load(from.add(2 * count * line.from));
        if N == 1 {
            return give(0, infinity);
        }
        let mut halves = [[infinity; MAX_PAIRS]; 2];
        unroll!(pair < pairs(N).len() => {
            let plus = simd.load(from.add(2 * pair * line.from));
            let minus = simd.load(from.add((2 * pair + 1) * line.from));
            (halves[0][pair], halves[1][pair]) = (plus + minus, plus - minus);
        });
        unroll!(power < N - 1 => {
            let half = &halves[power % 2];
            let mut sum = half[0] * powers[power][0] as f32;
            for pair in 1..count {
                sum = half[pair].mul_add(powers[power][pair] as f32, sum);
            }
            if power == 0 && N.is_multiple_of(2) {
                sum += simd.load(from.add((N - 1) * line.from));
            }
            if power + 1 == wanted {
                return give(power, if wanted == line.count { sum + infinity } else { sum });
            }
            give(power, sum);
        });
    }
}
