//! Unsigned keys whose ascending order is the wanted order of the elements, of whatever type.

use std::ops::{BitAnd, BitXor, Not};

use tremula_kernel::Isa;
use tremula_types::{ElementType, Scalar, SortOrder};

use crate::{nest::for_each_step, number::Word};

/// An unsigned integer at least as wide as an element, and wide enough to count a line.
pub trait Key:
    Word + Ord + BitAnd<Output = Self> + BitXor<Output = Self> + Not<Output = Self> + Send + Sync
{
    /// A key above a position. Entries are all different, so any sort of them is stable.
    type Entry: Copy + Ord;

    fn truncate(bits: u64) -> Self;
    fn negate(self) -> Self;
    fn entry(self, position: usize) -> Self::Entry;
    fn split(entry: Self::Entry) -> (Self, usize);
}

macro_rules! keys {
    ($($key:ty => $entry:ty),*) => {$(
        impl Key for $key {
            type Entry = $entry;

            #[inline(always)]
            fn truncate(bits: u64) -> Self {
                bits as Self
            }

            #[inline(always)]
            fn negate(self) -> Self {
                self.wrapping_neg()
            }

            #[inline(always)]
            fn entry(self, position: usize) -> $entry {
                <$entry>::from(self) << Self::BITS | position as $entry
            }

            #[inline(always)]
            fn split(entry: $entry) -> (Self, usize) {
                ((entry >> Self::BITS) as Self, entry as Self as usize)
            }
        }
    )*};
}

keys!(u32 => u64, u64 => u128);

/// How the bits of an element, moved to the top of a key, become that key.
#[derive(Clone, Copy)]
pub struct Ranking<K> {
    /// For a floating-point type, the greatest magnitude that is not NaN.
    greatest: Option<K>,
    /// The bits to invert: the sign of a signed type, and then all of them to descend.
    invert: K,
    nan: K,
}

impl<K: Key> Ranking<K> {
    pub fn new(ty: ElementType, order: SortOrder, nan_first: bool) -> Self {
        assert_ne!(
            ty,
            ElementType::Quarter,
            "quarter has no order without its metadata"
        );
        let (zero, descends) = (K::default(), order == SortOrder::Descending);
        let greatest = (ty.is_float() || ty.is_fp8()).then(|| {
            let bits = match (ty, ty.minifloat()) {
                (ElementType::E4m3fn, Some(format)) => format.largest_code().into(),
                _ => Scalar::from(f64::INFINITY).to_bits(ty),
            };
            K::truncate(bits << (8 * (size_of::<K>() - ty.size())))
        });
        let sign = if greatest.is_some() || ty.is_signed_integer() {
            Self::sign()
        } else {
            zero
        };
        Self {
            greatest,
            invert: if descends { !sign } else { sign },
            nan: if descends || nan_first { zero } else { !zero },
        }
    }

    #[inline(always)]
    fn sign() -> K {
        K::truncate(1 << (8 * size_of::<K>() - 1))
    }

    /// Fills `keys` from elements `step` bytes apart. Both zeros get one key, and so do all NaNs.
    ///
    /// # Safety
    /// The processor has the instruction set, and the elements can be read.
    pub unsafe fn read<S: Isa, T: Word>(self, from: *const u8, step: isize, keys: &mut [K]) {
        let unused = 8 * size_of::<K>().saturating_sub(size_of::<T>());
        // SAFETY: the caller vouches for both.
        unsafe {
            S::enter(
                #[inline(always)]
                move |_| {
                    for_each_step::<T, 1>(
                        [step],
                        keys.len(),
                        #[inline(always)]
                        |at, [offset]| {
                            *keys.get_unchecked_mut(at) = K::truncate(
                                from.offset(offset).cast::<T>().read().into() << unused,
                            );
                        },
                    );
                    self.rank(keys);
                },
            )
        }
    }

    #[inline(always)]
    fn rank(self, keys: &mut [K]) {
        let Some(greatest) = self.greatest else {
            return keys.iter_mut().for_each(|key| *key = *key ^ self.invert);
        };
        for key in keys {
            let magnitude = *key & !Self::sign();
            let signed = if *key == magnitude {
                magnitude
            } else {
                magnitude.negate()
            };
            *key = if magnitude > greatest {
                self.nan
            } else {
                signed ^ self.invert
            };
        }
    }
}
