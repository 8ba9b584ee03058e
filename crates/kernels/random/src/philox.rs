//! Philox4x32-10, from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3"
//! (2011): a keyed bijection of 128-bit counters.

use tremula_kernel::{
    fearless_simd::{u64x4, u64x8},
    prelude::*,
};

const MULTIPLIERS: [u64; 2] = [0xd251_1f53, 0xcd9e_8d57];
const KEY_STEPS: [u32; 2] = [0x9e37_79b9, 0xbb67_ae85];
const ROUNDS: usize = 10;

/// The counters that are encrypted side by side.
const COUNTERS: usize = 16;
/// The 64-bit words that they give: the first of each counter, then the second of each.
pub const BATCH_WORDS: usize = 2 * COUNTERS;

/// A sequence of random words: the encryptions of the counters that end in `name`.
#[derive(Clone, Copy)]
pub struct Stream {
    pub key: [u32; 2],
    pub name: [u32; 2],
}

impl Stream {
    /// Writes whole batches, from batch number `first` on.
    ///
    /// # Safety
    /// The processor has the instruction set.
    pub unsafe fn fill<S: Isa>(self, first: u64, batches: &mut [[u64; BATCH_WORDS]]) {
        // SAFETY: the caller vouches for the processor.
        unsafe {
            S::enter(
                #[inline(always)]
                move |simd| {
                    let mut keys = [[u64x4::splat(simd, 0); 2]; ROUNDS];
                    for (round, pair) in (0..).zip(&mut keys) {
                        for (at, key) in pair.iter_mut().enumerate() {
                            let word = self.key[at].wrapping_add(KEY_STEPS[at].wrapping_mul(round));
                            *key = u64x4::splat(simd, word.into());
                        }
                    }
                    for (batch, words) in (first..).zip(batches) {
                        self.encrypt(simd, &keys, batch * COUNTERS as u64, words);
                    }
                },
            )
        }
    }

    /// Each 32-bit word lies in the low half of a 64-bit lane, where one instruction multiplies
    /// it. Whatever collects in the high half is ignored.
    #[inline(always)]
    fn encrypt<S: Isa>(
        self,
        simd: S,
        keys: &[[u64x4<S>; 2]; ROUNDS],
        first: u64,
        words: &mut [u64; BATCH_WORDS],
    ) {
        const LOW: u64 = u32::MAX as u64;
        let (firsts, seconds) = words.split_at_mut(COUNTERS);
        for part in 0..COUNTERS / 8 {
            let counters =
                u64x8::load_array(simd, [0, 1, 2, 3, 4, 5, 6, 7]) + (first + 8 * part as u64);
            let [mut a, mut b] = [counters, counters >> 32];
            let mut c = u64x8::splat(simd, self.name[0].into());
            let mut d = u64x8::splat(simd, self.name[1].into());
            for [first_key, second_key] in keys {
                let (left, right) = ((a & LOW) * MULTIPLIERS[0], (c & LOW) * MULTIPLIERS[1]);
                a = (right >> 32) ^ (b ^ first_key.combine(*first_key));
                c = (left >> 32) ^ (d ^ second_key.combine(*second_key));
                (b, d) = (right, left);
            }
            (a & LOW | b << 32).store_slice(&mut firsts[8 * part..][..8]);
            (c & LOW | d << 32).store_slice(&mut seconds[8 * part..][..8]);
        }
    }
}

#[cfg(test)]
mod tests {
    use tremula_kernel::{Level, for_level};

    use super::*;

    /// The paper's definition, a word at a time.
    fn philox(mut x: [u32; 4], mut key: [u32; 2]) -> [u32; 4] {
        for _ in 0..10 {
            let [p, q] = [u64::from(x[0]) * 0xd2511f53, u64::from(x[2]) * 0xcd9e8d57];
            x = [
                (q >> 32) as u32 ^ x[1] ^ key[0],
                q as u32,
                (p >> 32) as u32 ^ x[3] ^ key[1],
                p as u32,
            ];
            key = [
                key[0].wrapping_add(0x9e3779b9),
                key[1].wrapping_add(0xbb67ae85),
            ];
        }
        x
    }

    #[test]
    fn the_definition_gives_the_published_answers() {
        assert_eq!(
            philox([0; 4], [0; 2]),
            [0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8]
        );
        assert_eq!(
            philox([!0; 4], [!0; 2]),
            [0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd]
        );
    }

    #[test]
    fn every_level_follows_the_definition_past_32_bit_counters() {
        let stream = Stream {
            key: [0xffff_fff0, 7],
            name: [3, 0x8000_0001],
        };
        let first = (1 << 32) / COUNTERS as u64 - 1;
        for level in Level::available() {
            let mut batches = [[0; BATCH_WORDS]; 2];
            // SAFETY: the level is available.
            for_level!(level, S => unsafe { stream.fill::<S>(first, &mut batches) });
            for at in 0..2 * COUNTERS {
                let counter = first * COUNTERS as u64 + at as u64;
                let counter = [
                    counter as u32,
                    (counter >> 32) as u32,
                    stream.name[0],
                    stream.name[1],
                ];
                let [a, b, c, d] = philox(counter, stream.key).map(u64::from);
                let words = &batches[at / COUNTERS][at % COUNTERS..];
                assert_eq!(
                    [words[0], words[COUNTERS]],
                    [a | b << 32, c | d << 32],
                    "{level}"
                );
            }
        }
    }
}
