//! What each operation of the lane language means.

use std::array;

use bytemuck::Pod;
use tremula_kernel::{
    fearless_simd::{f32x16, f64x8, i32x16, i64x8, u32x16, u64x8},
    prelude::*,
};

use crate::lane::{Group, LANES, Op, Relation, Rounding, Width};

/// An argument's groups: consecutive, or with a step of 0, one group over and over.
#[derive(Clone, Copy)]
pub(super) struct Source {
    pub first: *const Group,
    pub step: usize,
}

/// The memory of one operation on a strip. Its sources can be read and its result written, for
/// `groups` groups; whoever makes one vouches for that.
#[derive(Clone, Copy)]
pub(super) struct Strip {
    pub sources: [Source; 3],
    pub result: *mut Group,
    pub groups: usize,
}

impl Strip {
    /// Applies `f` to the groups, seen as any vector or array of their size.
    #[inline(always)]
    fn each<A: Copy, R: Copy>(self, f: impl Fn(A, A, A) -> R) {
        const { assert!(size_of::<A>() == size_of::<Group>() && size_of::<R>() == size_of::<Group>()) };
        let [a, b, c] = self.sources;
        for index in 0..self.groups {
            // SAFETY: the strip is valid, and the types are plain numbers of a group's size.
            unsafe {
                let read =
                    |source: Source| source.first.add(index * source.step).cast::<A>().read();
                self.result
                    .add(index)
                    .cast::<R>()
                    .write(f(read(a), read(b), read(c)));
            }
        }
    }

    /// Converts the first `N` elements, and fills the rest of the result with zeros.
    #[inline(always)]
    fn convert<A: Pod, R: Pod, const N: usize>(self, f: impl Fn(A) -> R) {
        self.each(
            #[inline(always)]
            |a: Group, _, _| {
                let elements: [A; N] =
                    bytemuck::pod_read_unaligned(&bytemuck::bytes_of(&a)[..size_of::<[A; N]>()]);
                let converted: [R; N] = array::from_fn(|lane| f(elements[lane]));
                let mut result = Group::default();
                bytemuck::bytes_of_mut(&mut result)[..size_of::<[R; N]>()]
                    .copy_from_slice(bytemuck::bytes_of(&converted));
                result
            },
        );
    }
}

/// Runs one operation.
///
/// # Safety
/// The processor has the instruction set.
pub(super) unsafe fn apply<S: Isa>(op: Op, strip: &Strip) {
    // SAFETY: the caller vouches for the processor.
    unsafe {
        S::enter(
            #[inline(always)]
            |simd| apply_with(simd, op, *strip),
        )
    }
}

#[inline(always)]
fn apply_with<S: Isa>(simd: S, op: Op, strip: Strip) {
    macro_rules! each {
        ($vector:ty, |$a:pat_param, $b:pat_param, $c:pat_param| $body:expr) => {
            strip.each(
                #[inline(always)]
                |$a: $vector, $b: $vector, $c: $vector| $body,
            )
        };
    }
    macro_rules! by_width {
        ($width:expr, $word:ident | $long:ident, $($closure:tt)*) => {
            match $width {
                Width::Word => each!($word<S>, $($closure)*),
                Width::Long => each!($long<S>, $($closure)*),
            }
        };
    }
    macro_rules! floats {
        ($width:expr, $($closure:tt)*) => { by_width!($width, f32x16 | f64x8, $($closure)*) };
    }
    macro_rules! signed {
        ($width:expr, $($closure:tt)*) => { by_width!($width, i32x16 | i64x8, $($closure)*) };
    }
    macro_rules! shift {
        ($width:expr, $shift:tt) => {
            match $width {
                Width::Word => each!(u32x16<S>, |a, b, _| b.simd_lt(32).select(a $shift (b & 31), b ^ b)),
                Width::Long => each!(u64x8<S>, |a, b, _| b.simd_lt(64).select(a $shift (b & 63), b ^ b)),
            }
        };
    }
    match op {
        Op::Add(width) => floats!(width, |a, b, _| a + b),
        Op::Sub(width) => floats!(width, |a, b, _| a - b),
        Op::Mul(width) => floats!(width, |a, b, _| a * b),
        Op::Div(width) => floats!(width, |a, b, _| a / b),
        Op::MulAdd(width) => floats!(width, |a, b, c| a.mul_add_precise(b, c)),
        Op::Min(width) => floats!(width, |a, b, _| a.simd_lt(b).select(a, b)),
        Op::Max(width) => floats!(width, |a, b, _| a.simd_gt(b).select(a, b)),
        Op::Sqrt(width) => floats!(width, |a, _, _| a.sqrt()),
        Op::Round(width, rounding) => match rounding {
            Rounding::Nearest => floats!(width, |a, _, _| a.round_ties_even()),
            Rounding::Down => floats!(width, |a, _, _| a.floor()),
            Rounding::Up => floats!(width, |a, _, _| a.ceil()),
            Rounding::TowardZero => floats!(width, |a, _, _| a.trunc()),
        },
        Op::Compare(width, relation) => match relation {
            Relation::Equal => floats!(width, |a, b, _| a.simd_eq(b).to_vector()),
            Relation::NotEqual => floats!(width, |a, b, _| !a.simd_eq(b).to_vector()),
            Relation::Less => floats!(width, |a, b, _| a.simd_lt(b).to_vector()),
            Relation::LessOrEqual => floats!(width, |a, b, _| a.simd_le(b).to_vector()),
        },
        Op::IntAdd(width) => signed!(width, |a, b, _| a + b),
        Op::IntSub(width) => signed!(width, |a, b, _| a - b),
        Op::IntMul => each!(u32x16<S>, |a, b, _| a * b),
        Op::LongMul => each!(u64x8<S>, |a, b, _| (a & 0xffff_ffff) * (b & 0xffff_ffff)),
        Op::IntMin { signed: true } => each!(i32x16<S>, |a, b, _| a.min(b)),
        Op::IntMin { signed: false } => each!(u32x16<S>, |a, b, _| a.min(b)),
        Op::IntMax { signed: true } => each!(i32x16<S>, |a, b, _| a.max(b)),
        Op::IntMax { signed: false } => each!(u32x16<S>, |a, b, _| a.max(b)),
        Op::IntEqual(width) => signed!(width, |a, b, _| a.simd_eq(b).to_vector()),
        Op::IntGreater(width) => signed!(width, |a, b, _| a.simd_gt(b).to_vector()),
        Op::ShiftLeft(width) => shift!(width, <<),
        Op::ShiftRight(width) => shift!(width, >>),
        Op::ShiftRightSigned => each!(u32x16<S>, |a, b, _| a.cast_signed()
            >> b.min(31).cast_signed()),
        Op::And => each!(u32x16<S>, |a, b, _| a & b),
        Op::AndNot => each!(u32x16<S>, |a, b, _| !a & b),
        Op::Or => each!(u32x16<S>, |a, b, _| a | b),
        Op::Xor => each!(u32x16<S>, |a, b, _| a ^ b),
        Op::Select => each!(u32x16<S>, |a, b, mask| a & mask | b & !mask),
        Op::Copy => each!(u32x16<S>, |a, _, _| a),
        Op::IntToFloat => each!(i32x16<S>, |a, _, _| a.to_float::<f32x16<S>>()),
        Op::FloatToInt => each!(f32x16<S>, |a, _, _| a.to_int::<i32x16<S>>()),
        Op::Extend {
            size: 1,
            signed: true,
        } => strip.convert::<i8, i32, LANES>(Into::into),
        Op::Extend {
            size: 1,
            signed: false,
        } => strip.convert::<u8, u32, LANES>(Into::into),
        Op::Extend {
            size: 2,
            signed: true,
        } => strip.convert::<i16, i32, LANES>(Into::into),
        Op::Extend {
            size: 2,
            signed: false,
        } => strip.convert::<u16, u32, LANES>(Into::into),
        Op::Extend { signed: true, .. } => strip.convert::<i32, i64, { LANES / 2 }>(Into::into),
        Op::Extend { signed: false, .. } => strip.convert::<u32, u64, { LANES / 2 }>(Into::into),
        Op::HalfToFloat => each!([u16; 2 * LANES], |halves, _, _| {
            let mut floats = [0.0; LANES];
            for lane in (0..LANES).step_by(S::LANES) {
                // SAFETY: a whole number of vectors fills each array's first `LANES` elements.
                unsafe {
                    simd.store(
                        floats.as_mut_ptr().add(lane),
                        simd.load_halves(halves.as_ptr().add(lane)),
                    )
                };
            }
            floats
        }),
        Op::FloatToHalf => each!([f32; LANES], |floats, _, _| {
            let mut halves = [0; 2 * LANES];
            for lane in (0..LANES).step_by(S::LANES) {
                // SAFETY: as for the other direction.
                unsafe {
                    simd.store_halves(
                        halves.as_mut_ptr().add(lane),
                        simd.load(floats.as_ptr().add(lane)),
                    )
                };
            }
            halves
        }),
        Op::FloatToDouble => strip.convert::<f32, f64, { LANES / 2 }>(Into::into),
        Op::DoubleToFloat => strip.convert::<f64, f32, { LANES / 2 }>(|x| x as f32),
        Op::IntToDouble => strip.convert::<i32, f64, { LANES / 2 }>(Into::into),
        Op::DoubleToInt => strip.convert::<f64, i32, { LANES / 2 }>(|x| x as i32),
        Op::Pack { size: 1 } => strip.convert::<u32, u8, LANES>(|x| x as u8),
        Op::Pack { .. } => strip.convert::<u32, u16, LANES>(|x| x as u16),
        Op::PackLongs => each!(u32x16<S>, |a, b, _| a.unzip_low(b)),
        Op::UpperHalf => each!([[u128; 2]; 2], |a, _, _| [a[1], [0; 2]]),
        Op::Join => each!([[u128; 2]; 2], |a, b, _| [a[0], b[0]]),
        Op::Call(helper) => each!(Group, |mut a, b, _| {
            helper.apply(&mut a.0, &b.0);
            a
        }),
        Op::CallWhere(helper) => each!(Group, |mut a, b, mask| {
            if mask.0.iter().fold(0, |any, word| any | word) != 0 {
                helper.apply(&mut a.0, &b.0);
            }
            a
        }),
        Op::Scale(_) | Op::Exponent(_) | Op::Significand(_) => {
            unreachable!("{op:?} is for generated code")
        }
    }
}
