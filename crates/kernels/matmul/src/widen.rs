//! Copies a matrix of any floating-point type and strides into rows or panels of floats.

use tremula_kernel::{Level, MAX_LANES, for_level, prelude::*, unroll, with_codec};

use crate::Matrix;

/// Where widened floats go: rows that are cut into panels of columns.
#[derive(Clone, Copy, Debug)]
pub struct Panels {
    /// The first float.
    pub at: *mut f32,
    /// Floats between rows. It wraps, so a negative one may be cast.
    pub stride: usize,
    /// Columns in a panel, a power of two and at least a vector.
    pub width: usize,
    /// Floats between panels.
    pub apart: usize,
}

impl Panels {
    /// Plain rows.
    #[inline]
    pub fn rows(at: *mut f32, stride: usize) -> Self {
        Self {
            at,
            stride,
            width: 1 << (usize::BITS - 2),
            apart: 0,
        }
    }

    /// The place of an element.
    #[inline(always)]
    fn place(&self, row: usize, column: usize) -> *mut f32 {
        let (panel, within) = (
            column >> self.width.trailing_zeros(),
            column & (self.width - 1),
        );
        (self.at.wrapping_add(row.wrapping_mul(self.stride)))
            .wrapping_add(panel * self.apart + within)
    }
}

/// The copies of one instruction set.
#[derive(Clone, Copy)]
pub struct Copier {
    widen: unsafe fn(Matrix, Panels, [usize; 2]),
}

impl Copier {
    /// The copies of a level.
    pub fn of(level: Level) -> Self {
        for_level!(level, S => Self { widen: widen::<S> })
    }

    /// Converts a matrix to floats. Each row ends in zeros up to a whole vector; where rows lie
    /// closer than that, the next row overwrites them.
    ///
    /// # Safety
    /// The processor has the level, `from` can be read, and the whole vectors can be written.
    #[inline]
    pub unsafe fn widen(&self, from: Matrix, to: Panels, size: [usize; 2]) {
        // SAFETY: the contracts are the same.
        unsafe { (self.widen)(from, to, size) }
    }
}

/// Loads `count` lanes, by the quick way when that is all of them.
///
/// # Safety
/// `count` elements can be read.
#[inline(always)]
pub(crate) unsafe fn load_some<S: Isa, C: Codec>(
    simd: S,
    codec: C,
    from: *const C::Element,
    count: usize,
) -> Vector<S> {
    // SAFETY: neither reads more than `count` elements.
    unsafe {
        if count == S::LANES {
            codec.load(simd, from)
        } else {
            codec.load_first(simd, from, count)
        }
    }
}

unsafe fn widen<S: Isa>(from: Matrix, to: Panels, size: [usize; 2]) {
    // SAFETY: `Copier::widen` passes on its contract.
    with_codec!(from.format(), codec => unsafe {
        S::enter(
            #[inline(always)]
            move |simd| match from.strides {
                [_, 1] => widen_rows(simd, codec, from, to, size),
                // Rows that lie close spill into the next, so they have to be written in order.
                [1, _] if size[1] <= S::LANES || to.stride >= size[1].next_multiple_of(S::LANES).min(to.width) => {
                    widen_columns(simd, codec, from, to, size);
                }
                [_, 2] => widen_alternate(simd, codec, from, to, size),
                _ => widen_scattered(simd, codec, from, to, size),
            },
        )
    })
}

/// Vectors in a row of one of the microkernel's panels.
const fn vectors<S: Isa>() -> usize {
    S::LEVEL.registers() / 8
}

#[inline(always)]
unsafe fn widen_rows<S: Isa, C: Codec>(
    simd: S,
    codec: C,
    from: Matrix,
    to: Panels,
    [mut rows, mut columns]: [usize; 2],
) {
    let dense = from.strides[0] == columns as isize;
    if dense && to.stride == columns && to.apart == 0 {
        (rows, columns) = (1, rows * columns);
    }
    // Plain rows and the microkernel's panels are a fixed step from one piece to the next.
    let width = vectors::<S>() * S::LANES;
    let step = if to.width == width { to.apart } else { width };
    let regular = if to.width == width {
        columns
    } else {
        columns.min(to.width)
    };
    let whole = regular - regular % width;
    for row in 0..rows {
        // SAFETY: the caller vouches for the row, and for whole vectors at the destination.
        unsafe {
            let line = from
                .at
                .cast::<C::Element>()
                .offset(row as isize * from.strides[0]);
            let mut column = 0;
            let mut at = to.place(row, 0);
            while column < whole {
                unroll!(vector < vectors::<S>() => {
                    let lane = vector * S::LANES;
                    simd.store(at.add(lane), codec.load(simd, line.add(column + lane)));
                });
                (at, column) = (at.wrapping_add(step), column + width);
            }
            while column < columns {
                let count = S::LANES.min(columns - column);
                // A whole vector that runs on into the next row is much quicker than a partial one.
                let value =
                    if count < S::LANES && dense && (rows - row) * columns - column >= S::LANES {
                        let lanes = S::f32s::from_fn(simd, |lane| lane as f32);
                        let whole = codec.load(simd, line.add(column));
                        lanes.simd_lt(count as f32).select(whole, simd.splat(0.0))
                    } else {
                        load_some(simd, codec, line.add(column), count)
                    };
                simd.store(to.place(row, column), value);
                column += S::LANES;
            }
        }
    }
}

/// For adjacent rows: reads down the columns, and transposes squares in registers.
#[inline(always)]
unsafe fn widen_columns<S: Isa, C: Codec>(
    simd: S,
    codec: C,
    from: Matrix,
    to: Panels,
    [rows, columns]: [usize; 2],
) {
    let (first, stride) = (from.at.cast::<C::Element>(), from.strides[1]);
    let (whole, left_over) = (rows - rows % S::LANES, rows % S::LANES);
    for column in (0..columns).step_by(S::LANES) {
        let width = S::LANES.min(columns - column);
        let line_at = |line: usize| first.wrapping_offset((column + line) as isize * stride);
        let mut row = 0;
        // SAFETY: each square is cut to the matrix, and the caller vouches for whole vectors at
        // the destination.
        unsafe {
            while row < whole {
                let mut square = [simd.splat(0.0); MAX_LANES];
                unroll!(line < S::LANES => if line < width {
                    square[line] = codec.load(simd, line_at(line).add(row));
                });
                simd.transpose(&mut square);
                unroll!(line < S::LANES => simd.store(to.place(row + line, column), square[line]));
                row += S::LANES;
            }
            if left_over > 0 {
                let mut square = [simd.splat(0.0); MAX_LANES];
                unroll!(line < S::LANES => if line < width {
                    square[line] = codec.load_first(simd, line_at(line).add(row), left_over);
                });
                simd.transpose(&mut square);
                unroll!(line < S::LANES => if line < left_over {
                    simd.store(to.place(row + line, column), square[line]);
                });
            }
        }
    }
}

/// For every second column: loads two vectors and keeps the even lanes.
#[inline(always)]
unsafe fn widen_alternate<S: Isa, C: Codec>(
    simd: S,
    codec: C,
    from: Matrix,
    to: Panels,
    [rows, columns]: [usize; 2],
) {
    for row in 0..rows {
        let (line, mut column) = (from.moved(row, 0).at.cast::<C::Element>(), 0);
        // SAFETY: no load passes the row's last element, and the caller vouches for `to`.
        unsafe {
            while column + S::LANES < columns {
                let at = line.add(2 * column);
                let even = codec
                    .load(simd, at)
                    .unzip_low(codec.load(simd, at.add(S::LANES)));
                simd.store(to.place(row, column), even);
                column += S::LANES;
            }
            if column < columns {
                let (at, span) = (line.add(2 * column), 2 * (columns - column) - 1);
                let low = load_some(simd, codec, at, span.min(S::LANES));
                let high = match span > S::LANES {
                    true => codec.load_first(simd, at.add(S::LANES), span - S::LANES),
                    false => simd.splat(0.0),
                };
                simd.store(to.place(row, column), low.unzip_low(high));
            }
        }
    }
}

#[inline(always)]
unsafe fn widen_scattered<S: Isa, C: Codec>(
    simd: S,
    codec: C,
    from: Matrix,
    to: Panels,
    [rows, columns]: [usize; 2],
) {
    /// Elements gathered before any is read back, so that the loads need not wait on the stores.
    const RUN: usize = 16 * MAX_LANES;
    let mut gathered = [C::Element::default(); RUN + MAX_LANES];
    for row in 0..rows {
        for start in (0..columns).step_by(RUN) {
            let (line, count) = (from.moved(row, start).at, RUN.min(columns - start));
            for (index, slot) in gathered[..count].iter_mut().enumerate() {
                // SAFETY: the caller vouches for the row.
                *slot = unsafe {
                    *line
                        .cast::<C::Element>()
                        .offset(index as isize * from.strides[1])
                };
            }
            gathered[count..][..S::LANES].fill(C::Element::default());
            for column in (0..count).step_by(S::LANES) {
                // SAFETY: `gathered` has a vector to spare, and the caller vouches for `to`.
                unsafe {
                    let value = codec.load(simd, gathered.as_ptr().add(column));
                    simd.store(to.place(row, start + column), value);
                }
            }
        }
    }
}
