//! Turns a lane program into AVX2 or AVX-512 machine code, and keeps it for the whole process.

mod assembler;
mod ending;
mod frame;
mod function;
mod instruction;
mod opcodes;
mod peephole;
mod registers;
mod transfer;

use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use memmap2::{Mmap, MmapMut};
use rustc_hash::FxHashMap;
use tremula_kernel::Level;

use crate::{
    Rows,
    block::Workload,
    lane::{Group, Program},
};

/// Longer programs are interpreted, which keeps the time to plan them small.
const MOST_STEPS: usize = 4096;
/// Instructions in an unrolled loop: well within the cache of decoded ones.
const UNROLLED_STEPS: usize = 640;
/// In rows this long, what the main loop leaves over takes little of the time.
const LONG_ROW: usize = 768;
const PREFETCH_BYTES: usize = 1024;
/// Functions that the cache keeps although no kernel uses them.
const MOST_IDLE: usize = 1024;

/// The choices that a function is generated with.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Style {
    level: Level,
    /// How many passes the main loop interleaves, so that they hide each other's latency.
    passes: usize,
    /// With masks, the passes that a usual row has left after that loop. They are interleaved too.
    ending: usize,
    /// Whether results, which must then be aligned, are stored past the cache.
    streams: bool,
    prefetch: Option<Ahead>,
}

/// How far ahead operands are asked for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Ahead {
    Bytes(usize),
    Rows(usize),
}

impl Style {
    fn new(program: &Program, level: Level, workload: Workload) -> Self {
        let Workload {
            columns, streams, ..
        } = workload;
        let (room, lanes) = (UNROLLED_STEPS / program.steps.len().max(1), level.lanes());
        let (passes, ending) = if level == Level::Avx512 {
            let most = room.clamp(1, 8);
            let all = columns.div_ceil(lanes).max(1);
            let even = all.div_ceil(all.div_ceil(most));
            match columns {
                LONG_ROW.. => (most, 0),
                _ => (even, (columns % (even * lanes)).div_ceil(lanes)),
            }
        } else {
            // With 16 registers, more than six passes lose more to spills than they gain.
            match room.min(columns / lanes) {
                6.. if columns >= LONG_ROW => (6, 0),
                most => (1 << most.clamp(1, 4).ilog2(), 0),
            }
        };
        let prefetch =
            workload
                .prefetches
                .then(|| match PREFETCH_BYTES / (columns * size_of::<f32>()) {
                    rows if workload.has_rows && columns < 2 * LONG_ROW => {
                        Ahead::Rows((rows + 1).min(16))
                    }
                    _ => Ahead::Bytes(PREFETCH_BYTES),
                });
        Self {
            level,
            passes,
            ending,
            streams,
            prefetch,
        }
    }

    /// The passes that each loop over whole vectors interleaves.
    fn loops(self) -> Vec<usize> {
        match (self.level, self.passes) {
            (Level::Avx512, passes) | (_, passes @ 1) => vec![passes],
            (_, 4) => vec![4, 2, 1],
            (_, passes) => vec![passes, 1],
        }
    }
}

type Entry = unsafe extern "C" fn(*const Rows, usize, usize, *const Group);

/// A generated function.
pub(crate) struct Code {
    memory: Mmap,
    program: Arc<Program>,
    style: Style,
}

#[derive(Default)]
struct Cache {
    functions: FxHashMap<(Arc<Program>, Style), Arc<Code>>,
    used_at_last_sweep: usize,
}

impl Code {
    /// The function for a program, unless that is too large, the level is too low, or the system
    /// refuses executable memory.
    pub fn of(program: &Program, level: Level, workload: Workload) -> Option<Arc<Self>> {
        static CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(Mutex::default);
        if program.steps.len() > MOST_STEPS || level < Level::Avx2 {
            return None;
        }
        let style = Style::new(program, level, workload);
        let cache = || CACHE.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (Arc::new(program.clone()), style);
        if let Some(code) = cache().functions.get(&key) {
            return Some(code.clone());
        }
        let bytes = function::generate(program, style)?.encode();
        let mut memory = MmapMut::map_anon(bytes.len()).ok()?;
        memory.copy_from_slice(&bytes);
        let code = Arc::new(Self {
            memory: memory.make_exec().ok()?,
            program: key.0.clone(),
            style,
        });

        let mut cache = cache();
        if cache.functions.len() > 2 * cache.used_at_last_sweep + MOST_IDLE {
            cache
                .functions
                .retain(|_, code| Arc::strong_count(code) > 1);
            cache.used_at_last_sweep = cache.functions.len();
        }
        cache.functions.insert(key, code.clone());
        Some(code)
    }

    pub fn program(&self) -> &Program {
        &self.program
    }

    /// The elements in a pass.
    pub fn lanes(&self) -> usize {
        self.style.level.lanes()
    }

    pub fn listing(&self, constants: &[Group]) -> String {
        let function = function::generate(&self.program, self.style);
        function
            .expect("it was generated before")
            .listing(constants)
    }

    /// # Safety
    /// As for [`BlockKernel::run`](crate::BlockKernel::run), with the program's constants.
    #[inline]
    pub unsafe fn run(&self, operands: &[Rows], rows: usize, columns: usize, constants: &[Group]) {
        // SAFETY: the memory holds a function of this signature, which reads and writes only the
        // block that the caller vouches for.
        unsafe {
            let entry = std::mem::transmute::<*const u8, Entry>(self.memory.as_ptr());
            entry(operands.as_ptr(), rows, columns, constants.as_ptr());
        }
    }
}
