//! What x86-64's instruction sets do better than the portable definitions.

use std::arch::x86_64::*;

use fearless_simd::{
    prelude::*,
    x86::{Avx2, Avx512, Sse2},
};

use super::{Isa, MAX_LANES, Vector};
use crate::{Level, unroll};

#[inline(always)]
pub fn prefetch(address: *const i8) {
    // SAFETY: every x86-64 has SSE, and a prefetch never faults.
    unsafe { _mm_prefetch::<_MM_HINT_T1>(address) }
}

#[inline(always)]
pub fn prefetch_near(address: *const i8) {
    // SAFETY: as for `prefetch`.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address) }
}

#[inline(always)]
pub fn stream_fence() {
    // SAFETY: every x86-64 has SSE.
    unsafe { _mm_sfence() }
}

/// Defines methods of [`Isa`] whose bodies are intrinsics.
macro_rules! intrinsics {
    ($(fn $name:ident($($this:ident)? $(, $arg:ident: $ty:ty)*) $(-> $result:ty)? $body:block)*) => {$(
        #[inline(always)]
        unsafe fn $name($($this)? $(, $arg: $ty)*) $(-> $result)? {
            // SAFETY: the token proves the instruction set, and each body touches only the memory
            // that the trait's method asks its caller to vouch for.
            unsafe { $body }
        }
    )*};
}

impl Isa for Sse2 {
    const LEVEL: Level = Level::Portable;

    intrinsics! {
        fn assume() -> Self { Self::assume_supported() }
    }
}

impl Isa for Avx2 {
    const LEVEL: Level = Level::Avx2;

    // Masked stores are left out: they are microcoded on AMD processors before Zen 4.
    intrinsics! {
        fn assume() -> Self { Self::assume_supported() }
        fn load_first(self, from: *const f32, count: usize) -> Vector<Self> {
            let lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
            let mask = _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), lanes);
            _mm256_maskload_ps(from, mask).simd_into(self)
        }
        fn load_repeated(self, from: *const f32) -> Vector<Self> {
            _mm256_castpd_ps(_mm256_set1_pd(from.cast::<f64>().read_unaligned())).simd_into(self)
        }
        fn load_where(self, from: *const f32, mask: Self::mask32s) -> Vector<Self> {
            _mm256_maskload_ps(from, mask.into()).simd_into(self)
        }
        fn stream(self, to: *mut f32, value: Vector<Self>) { _mm256_stream_ps(to, value.into()) }
        fn load_u8(self, from: *const u8) -> Self::u32s {
            _mm256_cvtepu8_epi32(_mm_loadl_epi64(from.cast())).simd_into(self)
        }
        fn load_u16(self, from: *const u16) -> Self::u32s {
            _mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast())).simd_into(self)
        }
        fn load_halves(self, from: *const u16) -> Vector<Self> {
            _mm256_cvtph_ps(_mm_loadu_si128(from.cast())).simd_into(self)
        }
        fn store_halves(self, to: *mut u16, value: Vector<Self>) {
            _mm_storeu_si128(to.cast(), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(value.into()))
        }
    }

    #[inline(always)]
    fn shuffle(self, value: Vector<Self>, sources: Self::u32s) -> Vector<Self> {
        // SAFETY: the token proves the instruction set, and no memory is touched.
        unsafe { _mm256_permutevar_ps(value.into(), sources.into()) }.simd_into(self)
    }

    #[inline(always)]
    fn clamp(self, value: Vector<Self>, low: Vector<Self>, high: Vector<Self>) -> Vector<Self> {
        // SAFETY: the token proves the instruction set. Of a NaN or a tie, each keeps its second.
        unsafe { _mm256_min_ps(high.into(), _mm256_max_ps(low.into(), value.into())) }
            .simd_into(self)
    }

    /// Shares each shuffle among the vectors.
    #[inline(always)]
    fn sum_each(self, [a, b, c, d]: [Vector<Self>; 4]) -> [f32; 4] {
        // SAFETY: the token proves the instruction set, and no memory is touched.
        unsafe {
            let (ab, cd) = (
                _mm256_hadd_ps(a.into(), b.into()),
                _mm256_hadd_ps(c.into(), d.into()),
            );
            let all = _mm256_hadd_ps(ab, cd);
            std::mem::transmute(_mm_add_ps(
                _mm256_castps256_ps128(all),
                _mm256_extractf128_ps::<1>(all),
            ))
        }
    }

    #[inline(always)]
    fn settle(self, value: Vector<Self>) -> Vector<Self> {
        #[inline]
        #[target_feature(enable = "avx")]
        fn settle(mut value: __m256) -> __m256 {
            // SAFETY: there is no instruction.
            unsafe {
                std::arch::asm!("/* {0} */", inout(ymm_reg) value, options(nostack, preserves_flags))
            };
            value
        }
        // SAFETY: the token proves the instruction set.
        unsafe { settle(value.into()) }.simd_into(self)
    }

    /// Crosses the 128-bit halves once, where the portable definition does in every round.
    #[inline(always)]
    fn transpose(self, rows: &mut [Vector<Self>; MAX_LANES]) {
        // SAFETY: the token proves the instruction set, and no memory is touched.
        unsafe {
            let mut halves = [_mm256_setzero_ps(); 8];
            for row in 0..4 {
                let (upper, lower) = (rows[row].into(), rows[row + 4].into());
                halves[row] = _mm256_permute2f128_ps::<0x20>(upper, lower);
                halves[row + 4] = _mm256_permute2f128_ps::<0x31>(upper, lower);
            }
            for at in [0, 4] {
                let low = _mm256_unpacklo_ps(halves[at], halves[at + 2]);
                let high = _mm256_unpackhi_ps(halves[at], halves[at + 2]);
                let odd_low = _mm256_unpacklo_ps(halves[at + 1], halves[at + 3]);
                let odd_high = _mm256_unpackhi_ps(halves[at + 1], halves[at + 3]);
                rows[at] = _mm256_unpacklo_ps(low, odd_low).simd_into(self);
                rows[at + 1] = _mm256_unpackhi_ps(low, odd_low).simd_into(self);
                rows[at + 2] = _mm256_unpacklo_ps(high, odd_high).simd_into(self);
                rows[at + 3] = _mm256_unpackhi_ps(high, odd_high).simd_into(self);
            }
        }
    }
}

impl Isa for Avx512 {
    const LEVEL: Level = Level::Avx512;

    #[inline(always)]
    fn shuffle_pair(self, [low, high]: [Vector<Self>; 2], sources: Self::u32s) -> Vector<Self> {
        // SAFETY: the token proves the instruction set, and no memory is touched.
        unsafe { _mm512_permutex2var_ps(low.into(), sources.into(), high.into()) }.simd_into(self)
    }

    #[inline(always)]
    fn shuffle(self, value: Vector<Self>, sources: Self::u32s) -> Vector<Self> {
        // SAFETY: the token proves the instruction set, and no memory is touched.
        unsafe { _mm512_permutexvar_ps(sources.into(), value.into()) }.simd_into(self)
    }

    intrinsics! {
        fn assume() -> Self { Self::assume_supported() }
        fn load_first(self, from: *const f32, count: usize) -> Vector<Self> {
            _mm512_maskz_loadu_ps(((1u32 << count) - 1) as u16, from).simd_into(self)
        }
        fn store_first(self, to: *mut f32, count: usize, value: Vector<Self>) {
            _mm512_mask_storeu_ps(to, ((1u32 << count) - 1) as u16, value.into())
        }
        fn load_repeated(self, from: *const f32) -> Vector<Self> {
            _mm512_broadcast_f32x4(_mm_loadu_ps(from)).simd_into(self)
        }
        fn load_where(self, from: *const f32, mask: Self::mask32s) -> Vector<Self> {
            _mm512_maskz_loadu_ps(mask.into(), from).simd_into(self)
        }
        fn stream(self, to: *mut f32, value: Vector<Self>) { _mm512_stream_ps(to, value.into()) }
        fn load_u8(self, from: *const u8) -> Self::u32s {
            _mm512_cvtepu8_epi32(_mm_loadu_si128(from.cast())).simd_into(self)
        }
        fn load_u16(self, from: *const u16) -> Self::u32s {
            _mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast())).simd_into(self)
        }
        fn load_halves(self, from: *const u16) -> Vector<Self> {
            _mm512_cvtph_ps(_mm256_loadu_si256(from.cast())).simd_into(self)
        }
        fn store_halves(self, to: *mut u16, value: Vector<Self>) {
            let halves = _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(value.into());
            _mm256_storeu_si256(to.cast(), halves)
        }
    }

    #[inline(always)]
    fn accumulate(self, sum: Vector<Self>, a: Vector<Self>, b: Vector<Self>) -> Vector<Self> {
        #[inline]
        #[target_feature(enable = "avx512f")]
        fn accumulate(mut sum: __m512, a: __m512, b: __m512) -> __m512 {
            // SAFETY: it touches only its three registers.
            unsafe {
                std::arch::asm!(
                    "vfmadd231ps {0}, {1}, {2}",
                    inout(zmm_reg) sum, in(zmm_reg) a, in(zmm_reg) b,
                    options(nostack, preserves_flags),
                )
            };
            sum
        }
        // SAFETY: the token proves the instruction set.
        unsafe { accumulate(sum.into(), a.into(), b.into()) }.simd_into(self)
    }

    #[inline(always)]
    fn settle(self, value: Vector<Self>) -> Vector<Self> {
        #[inline]
        #[target_feature(enable = "avx512f")]
        fn settle(mut value: __m512) -> __m512 {
            // SAFETY: there is no instruction.
            unsafe {
                std::arch::asm!("/* {0} */", inout(zmm_reg) value, options(nostack, preserves_flags))
            };
            value
        }
        // SAFETY: the token proves the instruction set.
        unsafe { settle(value.into()) }.simd_into(self)
    }

    #[inline(always)]
    unsafe fn first_elements<T: Copy + Default>(
        self,
        from: *const T,
        count: usize,
    ) -> [T; MAX_LANES] {
        let mask = ((1u32 << count) - 1) as u16;
        // SAFETY: the token proves the instruction set, the caller vouches for the unmasked elements,
        // and each register is as large as the array.
        unsafe {
            match size_of::<T>() {
                1 => std::mem::transmute_copy(&_mm_maskz_loadu_epi8(mask, from.cast())),
                2 => std::mem::transmute_copy(&_mm256_maskz_loadu_epi16(mask, from.cast())),
                _ => std::mem::transmute_copy(&_mm512_maskz_loadu_epi32(mask, from.cast())),
            }
        }
    }

    /// Its shuffles need no registers for indices, and half of them stay within 128 bits.
    #[inline(always)]
    fn transpose(self, rows: &mut [Vector<Self>; MAX_LANES]) {
        // SAFETY: the token proves the instruction set, and no memory is touched.
        unsafe {
            // Each 4x4 square is transposed where it lies, and then the squares change places.
            let mut squares = [_mm512_setzero_ps(); 16];
            unroll!(quarter < 4 => {
                let at = 4 * quarter;
                let (a, b) = (rows[at].into(), rows[at + 1].into());
                let (c, d) = (rows[at + 2].into(), rows[at + 3].into());
                let (low, high) = (_mm512_unpacklo_ps(a, c), _mm512_unpackhi_ps(a, c));
                let (odd_low, odd_high) = (_mm512_unpacklo_ps(b, d), _mm512_unpackhi_ps(b, d));
                squares[at] = _mm512_unpacklo_ps(low, odd_low);
                squares[at + 1] = _mm512_unpackhi_ps(low, odd_low);
                squares[at + 2] = _mm512_unpacklo_ps(high, odd_high);
                squares[at + 3] = _mm512_unpackhi_ps(high, odd_high);
            });
            unroll!(at < 4 => {
                let (a, b, c, d) = (squares[at], squares[at + 4], squares[at + 8], squares[at + 12]);
                let even = [_mm512_shuffle_f32x4::<0x88>(a, b), _mm512_shuffle_f32x4::<0x88>(c, d)];
                let odd = [_mm512_shuffle_f32x4::<0xdd>(a, b), _mm512_shuffle_f32x4::<0xdd>(c, d)];
                rows[at] = _mm512_shuffle_f32x4::<0x88>(even[0], even[1]).simd_into(self);
                rows[at + 4] = _mm512_shuffle_f32x4::<0x88>(odd[0], odd[1]).simd_into(self);
                rows[at + 8] = _mm512_shuffle_f32x4::<0xdd>(even[0], even[1]).simd_into(self);
                rows[at + 12] = _mm512_shuffle_f32x4::<0xdd>(odd[0], odd[1]).simd_into(self);
            });
        }
    }

    #[inline(always)]
    fn clamp(self, value: Vector<Self>, low: Vector<Self>, high: Vector<Self>) -> Vector<Self> {
        // SAFETY: the token proves the instruction set. Of a NaN or a tie, each keeps its second.
        unsafe { _mm512_min_ps(high.into(), _mm512_max_ps(low.into(), value.into())) }
            .simd_into(self)
    }

    /// Shares each shuffle among the vectors.
    #[inline(always)]
    fn sum_each(self, [a, b, c, d]: [Vector<Self>; 4]) -> [f32; 4] {
        // SAFETY: the token proves the instruction set, and no memory is touched.
        unsafe {
            let (a, b, c, d) = (a.into(), b.into(), c.into(), d.into());
            let ac = _mm512_add_ps(_mm512_unpacklo_ps(a, c), _mm512_unpackhi_ps(a, c));
            let bd = _mm512_add_ps(_mm512_unpacklo_ps(b, d), _mm512_unpackhi_ps(b, d));
            let all = _mm512_add_ps(_mm512_unpacklo_ps(ac, bd), _mm512_unpackhi_ps(ac, bd));
            let half = _mm256_add_ps(
                _mm512_castps512_ps256(all),
                _mm512_extractf32x8_ps::<1>(all),
            );
            std::mem::transmute(_mm_add_ps(
                _mm256_castps256_ps128(half),
                _mm256_extractf128_ps::<1>(half),
            ))
        }
    }
}
