//! Turns a lane program into AVX2 machine code, and keeps it for the whole process.

mod assembler;
mod frame;
mod function;
mod instruction;
mod registers;

use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use memmap2::{Mmap, MmapMut};
use rustc_hash::FxHashMap;

use crate::{
    Rows,
    lane::{Group, LANES, Program},
};

/// Longer programs are interpreted, which keeps the time to plan them small.
const MOST_STEPS: usize = 4096;
/// Instructions in an unrolled loop: well within the cache of decoded ones.
const UNROLLED_STEPS: usize = 640;
/// In rows this long, what the main loop leaves over takes little of the time.
const LONG_ROW: usize = 768;
/// Functions that the cache keeps although no kernel uses them.
const MOST_IDLE: usize = 1024;

/// The choices that a function is generated with.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Style {
    /// How many passes each loop interleaves, so that they hide each other's latency. More than
    /// six lose more to spills than they gain.
    loops: &'static [usize],
    /// Whether results, which must then be aligned, are stored past the cache.
    streams: bool,
}

impl Style {
    pub fn new(program: &Program, columns: usize, streams: bool) -> Self {
        let most = (UNROLLED_STEPS / program.steps.len().max(1)).min(columns / LANES);
        let loops: &[usize] = match most {
            6.. if columns >= LONG_ROW => &[6, 1],
            4.. => &[4, 2, 1],
            2.. => &[2, 1],
            _ => &[1],
        };
        Self { loops, streams }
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
    /// The function for a program, unless that is too large or the system refuses executable memory.
    pub fn of(program: &Program, style: Style) -> Option<Arc<Self>> {
        static CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(Mutex::default);
        if program.steps.len() > MOST_STEPS {
            return None;
        }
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
