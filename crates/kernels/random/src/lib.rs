//! Random tensors from the counter-based generator Philox4x32-10.
//!
//! An element depends only on the stream and on its own position, so the result is the same at
//! any thread count. Each takes one random word, which a formula turns into the distribution.

mod philox;
mod transform;

use std::slice;

use philox::{BATCH_WORDS, Stream};
use tremula_kernel::{Buffers, Kernel, Level, Machine, Routine, for_level};
use tremula_map::{Along, BlockKernel, Rows};
use tremula_moves::nest;
use tremula_types::{Distribution, ElementType};

/// The `u32`s in a generator's state: a key, and a count of draws. All zeros is a valid state.
pub const STATE_WORDS: usize = 4;

/// The random words that are made at a time, and turned into elements while still in cache.
const STRIP_BYTES: usize = 8 << 10;

/// The last word of a stream's name keeps the three uses of a key apart.
const FOR_SEEDED_DRAWS: u32 = 0;
const FOR_SETTING_STATE: u32 = 1;
const FOR_DRAWS_FROM_STATE: u32 = 1 << 31;

/// Where a draw's randomness comes from. It is the routine's operand 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Entropy {
    /// Two contiguous `u32`s, which are read. With the modifier they fix the result.
    Seed {
        /// Picks one of the seed's streams.
        modifier: u32,
    },
    /// A state of [`STATE_WORDS`], which the routine reads and then advances.
    State,
}

/// A draw of random elements into operand 1, which is contiguous.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Draw {
    /// What is drawn.
    pub distribution: Distribution,
    /// The type of the elements.
    pub ty: ElementType,
    /// How many there are. A longer draw starts with the elements of a shorter one.
    pub count: usize,
    /// What fixes them.
    pub entropy: Entropy,
}

impl Draw {
    /// Plans the draw.
    ///
    /// # Panics
    /// If [`Distribution::check`] fails for the type.
    pub fn plan(&self, machine: &Machine) -> Routine {
        let (formula, word) = transform::transform(self.distribution, self.ty);
        let strips = (self.count * word.size()).div_ceil(STRIP_BYTES);
        let generate = Generate {
            draw: *self,
            fill: filler(machine.level),
            transform: BlockKernel::new(&formula, &[Along::Columns], machine),
            word_bytes: word.size(),
            strips,
            tasks: nest::task_count(strips, 8 * strips * STRIP_BYTES, machine),
        };
        let description = format!("philox for {} of {:?}", self.count, self.distribution);
        let mut routine = Routine::single(generate, description);
        if self.entropy == Entropy::State {
            routine.phases.push(Box::new(Advance));
        }
        routine
    }
}

/// Plans setting a state, operand 1, from a seed of two contiguous `u32`s, operand 0.
pub fn plan_set_seed(modifier: u32, machine: &Machine) -> Routine {
    let fill = filler(machine.level);
    Routine::single(SetSeed { modifier, fill }, "philox seeding")
}

type Fill = unsafe fn(Stream, u64, &mut [[u64; BATCH_WORDS]]);

fn filler(level: Level) -> Fill {
    for_level!(level, S => Stream::fill::<S>)
}

struct Generate {
    draw: Draw,
    fill: Fill,
    transform: BlockKernel,
    word_bytes: usize,
    strips: usize,
    tasks: usize,
}

impl Kernel for Generate {
    fn tasks(&self) -> usize {
        self.tasks
    }

    fn scratch_bytes(&self) -> usize {
        STRIP_BYTES
    }

    unsafe fn run(&self, task: usize, buffers: &Buffers, scratch: *mut u8) {
        const BATCH_BYTES: usize = size_of::<[u64; BATCH_WORDS]>();
        let (source, per_strip) = (
            buffers.operands[0].cast::<[u32; 2]>(),
            STRIP_BYTES / self.word_bytes,
        );
        // SAFETY: the operands are as planned, scratch holds a strip, and strips do not overlap.
        unsafe {
            let name = match self.draw.entropy {
                Entropy::Seed { modifier } => [modifier, FOR_SEEDED_DRAWS],
                Entropy::State => [
                    (*source.add(1))[0],
                    (*source.add(1))[1] | FOR_DRAWS_FROM_STATE,
                ],
            };
            let stream = Stream { key: *source, name };
            for strip in nest::portion(self.strips, self.tasks, task) {
                let count = per_strip.min(self.draw.count - strip * per_strip);
                let batches = (count * self.word_bytes).div_ceil(BATCH_BYTES);
                let first = strip * (STRIP_BYTES / BATCH_BYTES);
                (self.fill)(
                    stream,
                    first as u64,
                    slice::from_raw_parts_mut(scratch.cast(), batches),
                );
                let output = buffers.operands[1].add(strip * per_strip * self.draw.ty.size());
                self.transform
                    .run(&[Rows::new(scratch, 0), Rows::new(output, 0)], 1, count);
            }
        }
    }
}

struct Advance;

impl Kernel for Advance {
    fn tasks(&self) -> usize {
        1
    }

    unsafe fn run(&self, _: usize, buffers: &Buffers, _: *mut u8) {
        // SAFETY: operand 0 is a state.
        let [_, _, low, high] = unsafe { &mut *buffers.operands[0].cast::<[u32; STATE_WORDS]>() };
        *low = low.wrapping_add(1);
        *high = high.wrapping_add(u32::from(*low == 0));
    }
}

struct SetSeed {
    modifier: u32,
    fill: Fill,
}

impl Kernel for SetSeed {
    fn tasks(&self) -> usize {
        1
    }

    unsafe fn run(&self, _: usize, buffers: &Buffers, _: *mut u8) {
        let (name, mut batch) = ([self.modifier, FOR_SETTING_STATE], [[0; BATCH_WORDS]]);
        // SAFETY: the operands are a seed and a state, and the level is the planned one.
        unsafe {
            let key = *buffers.operands[0].cast();
            (self.fill)(Stream { key, name }, 0, &mut batch);
            *buffers.operands[1].cast() = [batch[0][0] as u32, (batch[0][0] >> 32) as u32, 0, 0];
        }
    }
}
