//! The vector vocabulary: `fearless_simd`, plus the few things that it lacks. Each has a portable
//! definition here, which an instruction set overrides where it can do better.

#[cfg(target_arch = "x86_64")]
mod x86;

use fearless_simd::prelude::*;
use tremula_types::{Minifloat, f16};

use crate::{Level, codec};

/// The most floats in any level's vector.
pub const MAX_LANES: usize = 16;

/// A full-width vector of floats.
pub type Vector<S> = <S as Simd>::f32s;

/// An instruction set. Holding a value proves that the processor has it.
pub trait Isa: Simd {
    /// The level that it stands for.
    const LEVEL: Level;
    /// Floats in a vector.
    const LANES: usize = Self::f32s::LEN;

    /// The proof, unchecked.
    ///
    /// # Safety
    /// The processor has this instruction set.
    unsafe fn assume() -> Self;

    /// Runs `body`, an `#[inline(always)]` closure, compiled for this instruction set.
    ///
    /// # Safety
    /// The processor has this instruction set.
    #[inline(always)]
    unsafe fn enter<R>(body: impl FnOnce(Self) -> R) -> R {
        // SAFETY: the caller vouches for the processor.
        let simd = unsafe { Self::assume() };
        simd.vectorize(
            #[inline(always)]
            move || body(simd),
        )
    }

    /// A value in every lane.
    #[inline(always)]
    fn splat(self, value: f32) -> Vector<Self> {
        Self::f32s::splat(self, value)
    }

    /// Loads a vector, at any alignment.
    ///
    /// # Safety
    /// `LANES` floats can be read.
    #[inline(always)]
    unsafe fn load(self, from: *const f32) -> Vector<Self> {
        // SAFETY: the caller vouches for the range, and a vector is laid out as its lanes.
        unsafe { from.cast::<Vector<Self>>().read_unaligned() }
    }

    /// Stores a vector, at any alignment.
    ///
    /// # Safety
    /// `LANES` floats can be written.
    #[inline(always)]
    unsafe fn store(self, to: *mut f32, value: Vector<Self>) {
        // SAFETY: as for `load`.
        unsafe { to.cast::<Vector<Self>>().write_unaligned(value) }
    }

    /// Loads a quarter of a vector, and repeats it four times.
    ///
    /// # Safety
    /// `LANES / 4` floats can be read.
    #[inline(always)]
    unsafe fn load_repeated(self, from: *const f32) -> Vector<Self> {
        // SAFETY: the caller vouches for the range.
        Self::f32s::from_fn(self, |lane| unsafe { *from.add(lane % (Self::LANES / 4)) })
    }

    /// Loads the first `count` lanes, at most `LANES`, and zeroes the rest.
    ///
    /// # Safety
    /// `count` floats can be read.
    #[inline(always)]
    unsafe fn load_first(self, from: *const f32, count: usize) -> Vector<Self> {
        // SAFETY: the caller vouches for `from`, and the copy holds any vector.
        unsafe { self.load(self.first_elements(from, count).as_ptr()) }
    }

    /// Copies the first `count` elements, at most `LANES`, and zeroes the rest.
    ///
    /// # Safety
    /// They can be read, and are numbers of at most four bytes.
    #[inline(always)]
    unsafe fn first_elements<T: Copy + Default>(
        self,
        from: *const T,
        count: usize,
    ) -> [T; MAX_LANES] {
        let mut lanes = [T::default(); MAX_LANES];
        // SAFETY: the caller vouches for `from`, and `lanes` holds any vector.
        unsafe { copy_short(from, lanes.as_mut_ptr(), count) };
        lanes
    }

    /// Loads the lanes that `mask` holds, and zeroes the rest.
    ///
    /// # Safety
    /// Those lanes can be read.
    #[inline(always)]
    unsafe fn load_where(self, from: *const f32, mask: Self::mask32s) -> Vector<Self> {
        let wanted = mask.select(self.splat(1.0), self.splat(0.0));
        Self::f32s::from_fn(self, |lane| {
            if wanted[lane] > 0.0 {
                // SAFETY: the caller vouches for the lanes that are read.
                unsafe { *from.wrapping_add(lane) }
            } else {
                0.0
            }
        })
    }

    /// Stores the first `count` lanes, at most `LANES`.
    ///
    /// # Safety
    /// `count` floats can be written.
    #[inline(always)]
    unsafe fn store_first(self, to: *mut f32, count: usize, value: Vector<Self>) {
        // SAFETY: the caller vouches for `to`, and the vector has at least `count` lanes.
        unsafe { copy_short(value.as_slice().as_ptr(), to, count) }
    }

    /// Stores past the caches where the processor can. End a task that does with [`stream_fence`].
    ///
    /// # Safety
    /// `LANES` floats can be written, and `to` is aligned to a whole vector.
    #[inline(always)]
    unsafe fn stream(self, to: *mut f32, value: Vector<Self>) {
        // SAFETY: the caller vouches for the range.
        unsafe { self.store(to, value) }
    }

    /// Loads `LANES` bytes, zero-extended.
    ///
    /// # Safety
    /// They can be read.
    #[inline(always)]
    unsafe fn load_u8(self, from: *const u8) -> Self::u32s {
        // SAFETY: the caller vouches for the range.
        Self::u32s::from_fn(self, |lane| unsafe { from.add(lane).read() }.into())
    }

    /// Loads `LANES` 16-bit words, zero-extended.
    ///
    /// # Safety
    /// They can be read.
    #[inline(always)]
    unsafe fn load_u16(self, from: *const u16) -> Self::u32s {
        // SAFETY: the caller vouches for the range.
        Self::u32s::from_fn(self, |lane| unsafe { from.add(lane).read() }.into())
    }

    /// Stores the low 16 bits of each lane.
    ///
    /// # Safety
    /// `LANES` words can be written.
    #[inline(always)]
    unsafe fn store_u16(self, to: *mut u16, value: Self::u32s) {
        let words = value.narrow(value);
        // SAFETY: the caller vouches for the range; the first half of `words` is the lanes.
        unsafe { to.copy_from_nonoverlapping(words.as_slice().as_ptr(), Self::LANES) }
    }

    /// Loads `LANES` halves as floats.
    ///
    /// # Safety
    /// They can be read.
    #[inline(always)]
    unsafe fn load_halves(self, from: *const u16) -> Vector<Self> {
        // SAFETY: the caller vouches for the range.
        codec::decode(self, Minifloat::HALF, unsafe { self.load_u16(from) })
    }

    /// Stores each lane as the nearest half.
    ///
    /// # Safety
    /// `LANES` halves can be written.
    #[inline(always)]
    unsafe fn store_halves(self, to: *mut u16, value: Vector<Self>) {
        for lane in 0..Self::LANES {
            // SAFETY: the caller vouches for the range.
            unsafe { to.add(lane).write(f16::from_f32(value[lane]).to_bits()) };
        }
    }

    /// Gives each lane the one that `sources` names, which is within its own
    /// [`Level::shuffle_span`].
    #[inline(always)]
    fn shuffle(self, value: Vector<Self>, sources: Self::u32s) -> Vector<Self> {
        let bytes = (sources & 3) * 0x0404_0404 + 0x0302_0100;
        Self::f32s::from_bits(value.to_bits().swizzle_dyn_within_blocks(bytes.to_bytes()))
    }

    /// Gives each lane the one that `sources` names among those of both vectors.
    #[inline(always)]
    fn shuffle_pair(self, values: [Vector<Self>; 2], sources: Self::u32s) -> Vector<Self> {
        Self::f32s::from_fn(self, |lane| {
            let source = sources[lane] as usize;
            values[source / Self::LANES % 2][source % Self::LANES]
        })
    }

    /// Raises each lane to `low`, then lowers it to `high`. A NaN passes.
    #[inline(always)]
    fn clamp(self, value: Vector<Self>, low: Vector<Self>, high: Vector<Self>) -> Vector<Self> {
        let raised = low.simd_gt(value).select(low, value);
        high.simd_lt(raised).select(high, raised)
    }

    /// The sum of the lanes of each of four vectors.
    #[inline(always)]
    fn sum_each(self, [a, b, c, d]: [Vector<Self>; 4]) -> [f32; 4] {
        [
            a.reduce_sum(),
            b.reduce_sum(),
            c.reduce_sum(),
            d.reduce_sum(),
        ]
    }

    /// Has a value computed before the loads that follow. In a long unrolled loop the optimiser
    /// would start all the loads first, and run out of registers.
    #[inline(always)]
    fn settle(self, value: Vector<Self>) -> Vector<Self> {
        value
    }

    /// `sum + a * b`, left in the sum's own register. Where the factors are not needed again, the
    /// optimiser would overwrite one of them, and copy every sum back in each turn of a loop.
    #[inline(always)]
    fn accumulate(self, sum: Vector<Self>, a: Vector<Self>, b: Vector<Self>) -> Vector<Self> {
        a.mul_add(b, sum)
    }

    /// Transposes the square that the first `LANES` vectors make.
    #[inline(always)]
    fn transpose(self, rows: &mut [Vector<Self>; MAX_LANES]) {
        // Each round of perfect shuffles rotates an element's (row, lane) index by one bit.
        for _ in 0..Self::LANES.ilog2() {
            let before = *rows;
            for row in 0..Self::LANES / 2 {
                (rows[2 * row], rows[2 * row + 1]) =
                    before[row].interleave(before[row + Self::LANES / 2]);
            }
        }
    }
}

impl Isa for fearless_simd::Fallback {
    const LEVEL: Level = Level::Portable;

    unsafe fn assume() -> Self {
        Self::new()
    }
}

#[cfg(target_arch = "aarch64")]
impl Isa for fearless_simd::aarch64::Neon {
    const LEVEL: Level = Level::Neon;

    unsafe fn assume() -> Self {
        // SAFETY: the caller vouches for the processor.
        unsafe { Self::assume_supported() }
    }
}

/// Copies at most [`MAX_LANES`] elements in pieces of fixed size, which costs less than a call.
///
/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`].
#[inline(always)]
pub(crate) unsafe fn copy_short<T>(from: *const T, to: *mut T, count: usize) {
    macro_rules! pieces {
        ($($piece:literal)*) => {$(
            if count & $piece != 0 {
                let at = count & !(2 * $piece - 1);
                // SAFETY: the pieces are the binary digits of `count`, so they lie within it.
                unsafe { to.add(at).copy_from_nonoverlapping(from.add(at), $piece) };
            }
        )*};
    }
    pieces!(16 8 4 2 1);
}

/// Asks for a cache line, which need not be valid memory, to be brought to the second level.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    x86::prefetch(address.cast());
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// As [`prefetch`], to the first level.
#[inline(always)]
pub fn prefetch_near<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    x86::prefetch_near(address.cast());
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Hides how an index changes. The optimiser then keeps it as one register that several pointers
/// share, where it would give each pointer a copy and run out of registers.
#[inline(always)]
#[allow(unused_mut)]
pub fn opaque(mut index: isize) -> isize {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: there is no instruction.
    unsafe {
        std::arch::asm!("/* {0} */", inout(reg) index, options(pure, nomem, nostack, preserves_flags));
    }
    index
}

/// Orders earlier [`Isa::stream`] stores before whatever follows.
#[inline(always)]
pub fn stream_fence() {
    #[cfg(target_arch = "x86_64")]
    x86::stream_fence();
}
