//! Unsigned keys whose ascending order is the wanted order of the elements, of whatever type.

use std::ops::{BitAnd, BitXor, Not};

use tremula_kernel::prelude::*;
use tremula_types::{ElementType, Scalar, SortOrder};

use crate::{nest::for_each_step, number::Word};

/// An unsigned integer at least as wide as an element, and wide enough to count a line.
pub trait Key:
    Word + Ord + BitAnd<Output = Self> + BitXor<Output = Self> + Not<Output = Self> + Send + Sync
{
    /// A key above a position. Entries are all different, so any sort of them is stable.
    type Entry: Copy + Ord;
    type Vector<S: Isa>: SimdBase<S, Element = Self>;

    fn negate(self) -> Self;
    fn entry(self, position: usize) -> Self::Entry;
    fn split(entry: Self::Entry) -> (Self, usize);
}

macro_rules! keys {
    ($($key:ty => $entry:ty, $vector:ident);*) => {$(
        impl Key for $key {
            type Entry = $entry;
            type Vector<S: Isa> = S::$vector;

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

keys!(u32 => u64, u32s; u64 => u128, u64s);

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

    /// The bits of a key below those of an element.
    const fn unused_bits<T>() -> usize {
        8 * size_of::<K>().saturating_sub(size_of::<T>())
    }

    /// Fills `keys` from elements `step` bytes apart. Both zeros get one key, and so do all NaNs.
    ///
    /// # Safety
    /// The processor has the instruction set, and the elements can be read.
    pub unsafe fn read<S: Isa, T: Word>(self, from: *const u8, step: isize, keys: &mut [K]) {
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
                                from.offset(offset).cast::<T>().read().into()
                                    << Self::unused_bits::<T>(),
                            );
                        },
                    );
                    self.rank(keys);
                },
            )
        }
    }

    /// The keys that stand for several elements: that of the zeros, and that of the NaNs.
    pub fn shared_keys(self) -> impl Iterator<Item = K> {
        self.greatest
            .into_iter()
            .flat_map(move |_| [self.invert, self.nan])
    }

    /// Undoes [`Self::read`], but for the [shared keys](Self::shared_keys).
    ///
    /// # Safety
    /// The processor has the instruction set, and the elements can be written.
    pub unsafe fn write<S: Isa, T: Word>(self, keys: &[K], to: *mut u8, step: isize) {
        let sign = self.greatest.map_or(K::default(), |_| Self::sign());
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
                            let signed = *keys.get_unchecked(at) ^ self.invert;
                            let bits = if signed & sign == K::default() {
                                signed
                            } else {
                                signed.negate() ^ sign
                            };
                            to.offset(offset)
                                .cast::<T>()
                                .write(T::truncate(bits.into() >> Self::unused_bits::<T>()));
                        },
                    );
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
