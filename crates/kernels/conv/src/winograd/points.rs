//! The Toom-Cook construction behind every transform.
//!
//! `n` points give `m` outputs of an `r`-tap filter in `n = m + r - 1` products. The points come
//! in pairs `a, -a`, then infinity, then zero if `n` is even. A pair shares its even and odd
//! halves, which halves the arithmetic of a transform.

pub const MAX_POINTS: usize = 10;
pub const MAX_PAIRS: usize = (MAX_POINTS - 1) / 2;

/// With up to this many points every coefficient is 0, 1 or a half, so small integers stay exact.
pub const MOST_EXACT_POINTS: usize = 4;

/// The positive point of each pair: sixteenths near the least [`amplification`].
pub const fn pairs(n: usize) -> &'static [f64] {
    match n {
        0..=2 => &[],
        3 | 4 => &[1.0],
        5 => &[0.375, 1.25],
        6 => &[0.625, 1.5],
        7 => &[0.3125, 0.875, 1.75],
        8 => &[0.5, 1.0, 2.0],
        9 => &[0.25, 0.6875, 1.125, 2.1875],
        _ => &[0.4375, 0.8125, 1.25, 2.375],
    }
}

/// The coefficients, constant first, of the product of `y - a^2` over the pairs other than `skip`.
pub const fn vanishing(n: usize, skip: usize) -> [f64; MAX_PAIRS + 1] {
    let mut coefficients = [0.0; MAX_PAIRS + 1];
    coefficients[0] = 1.0;
    let mut pair = 0;
    while pair < pairs(n).len() {
        let mut degree = MAX_PAIRS + 1;
        while pair != skip && degree > 0 {
            degree -= 1;
            let lower = if degree > 0 {
                coefficients[degree - 1]
            } else {
                0.0
            };
            coefficients[degree] = lower - pairs(n)[pair] * pairs(n)[pair] * coefficients[degree];
        }
        pair += 1;
    }
    coefficients
}

/// The value of a point, or `None` for infinity.
fn value(n: usize, point: usize) -> Option<f64> {
    match pairs(n).get(point / 2) {
        Some(&a) => Some(if point.is_multiple_of(2) { a } else { -a }),
        None => (point % 2 == 1).then_some(0.0),
    }
}

/// A point's transformed weight: `scale` times the polynomial at `at` whose coefficients are the
/// `terms` taps from `first_tap` on.
#[derive(Clone, Copy)]
pub struct Evaluation {
    pub first_tap: usize,
    pub terms: usize,
    pub at: f64,
    pub scale: f64,
}

impl Evaluation {
    /// Takes one value as it is.
    pub const fn of_tap(first_tap: usize) -> Self {
        Self {
            first_tap,
            terms: 1,
            at: 0.0,
            scale: 1.0,
        }
    }

    pub fn new(n: usize, taps: usize, point: usize) -> Self {
        let Some(at) = value(n, point) else {
            return Self::of_tap(taps - 1);
        };
        let others = (0..n)
            .filter(|&other| other != point)
            .filter_map(|other| value(n, other));
        Self {
            first_tap: 0,
            terms: if at == 0.0 { 1 } else { taps },
            at,
            scale: 1.0 / others.map(|other| at - other).product::<f64>(),
        }
    }

    /// What it takes of each tap.
    pub fn row(self) -> [f64; MAX_POINTS] {
        let (mut row, mut term) = ([0.0; MAX_POINTS], self.scale);
        for slot in &mut row[self.first_tap..][..self.terms] {
            (*slot, term) = (term, term * self.at);
        }
        row
    }
}

/// How many times larger the rounding error is than a direct sum's, on uncorrelated data: the
/// size of the products that make an output, over the size of the output.
pub fn amplification(n: usize, taps: usize) -> f64 {
    let squares = |row: &[f64]| row.iter().map(|it| it * it).sum::<f64>();
    let outputs = n + 1 - taps;
    let share = |point: usize| {
        let x = value(n, point).unwrap_or(0.0);
        let input = squares(&vanishing(n, point / 2)) * (1.0 + x * x);
        let output: f64 = (0..outputs).map(|power| (x * x).powi(power as i32)).sum();
        input * squares(&Evaluation::new(n, taps, point).row()) * output
    };
    ((0..n).map(share).sum::<f64>() / (outputs * taps) as f64).sqrt()
}
