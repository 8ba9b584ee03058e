//! Runs kernels on the threads, and notices when the caller wants to stop.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tremula_graph::{Error, ErrorKind, Result};
use tremula_kernel::{Buffers, Kernel};

use crate::memory::Memory;
use crate::team::{Body, Lease};

/// Tells whether a run should stop. It is called on the thread that started the run.
pub type Interrupt = Arc<dyn Fn() -> bool + Send + Sync>;

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The clock is read after this many operations and bytes, so that small runs never read it.
const EFFORT_BETWEEN_LOOKS: u64 = 1 << 22;
/// What a step or a turn of a loop counts for, however little it does.
pub const LEAST_EFFORT: u64 = 1 << 10;

/// Private memory for each thread. Workers read this, so it keeps off lines that a run writes.
#[repr(align(64))]
pub struct Scratch {
    memory: Memory,
    stride: usize,
    threads: usize,
}

impl Scratch {
    pub fn new(bytes: usize, threads: usize) -> Result<Self> {
        let stride = bytes.next_multiple_of(4096);
        Ok(Self {
            memory: Memory::new(stride.saturating_mul(threads))?,
            stride,
            threads,
        })
    }
}

struct Watch<'a> {
    interrupt: Option<&'a Interrupt>,
    next_poll: Option<Instant>,
}

impl Watch<'_> {
    fn may_go_on(&mut self) -> bool {
        let Some(interrupt) = self.interrupt else {
            return true;
        };
        let now = Instant::now();
        let is_due = *self.next_poll.get_or_insert(now + POLL_INTERVAL) <= now;
        if is_due {
            self.next_poll = Some(now + POLL_INTERVAL);
        }
        !(is_due && interrupt())
    }
}

fn interrupted() -> Error {
    Error::new(ErrorKind::Interrupted, "the run was interrupted")
}

/// The threads and scratch of one run.
pub struct Crew<'a> {
    lease: Lease,
    scratch: &'a Scratch,
    watch: Watch<'a>,
    effort: u64,
}

impl<'a> Crew<'a> {
    pub fn new(scratch: &'a mut Scratch, interrupt: Option<&'a Interrupt>) -> Self {
        let watch = Watch {
            interrupt,
            next_poll: None,
        };
        Self {
            lease: Lease::new(scratch.threads),
            scratch,
            watch,
            effort: 0,
        }
    }

    /// Accounts for work that is about to be done, and fails if the caller wants to stop.
    #[inline]
    pub fn spend(&mut self, effort: u64) -> Result<()> {
        self.effort = self.effort.saturating_add(effort);
        if self.effort >= EFFORT_BETWEEN_LOOKS {
            self.effort = 0;
            if !self.watch.may_go_on() {
                return Err(interrupted());
            }
        }
        Ok(())
    }

    /// Calls `body(task, thread)` for each task, with a look at the clock between those of a long
    /// region.
    pub fn share(&mut self, tasks: usize, effort: u64, body: impl Body) -> Result<()> {
        let is_long = effort >= 64 * EFFORT_BETWEEN_LOOKS;
        let may_go_on = &mut || !is_long || self.watch.may_go_on();
        let finished = self.lease.run(tasks, body, may_go_on);
        if finished { Ok(()) } else { Err(interrupted()) }
    }

    /// Runs kernels one after another.
    ///
    /// # Safety
    /// As for [`Kernel::run`], with a scratch that is large enough for each kernel.
    #[inline]
    pub unsafe fn run(
        &mut self,
        kernels: &[Box<dyn Kernel>],
        buffers: Buffers,
        effort: u64,
    ) -> Result<()> {
        self.spend(effort)?;
        let scratch = self.scratch;
        for kernel in kernels {
            // SAFETY: the caller vouches for the buffers, and each thread has its own scratch.
            let run = move |task, thread| unsafe {
                kernel.run(task, &buffers, scratch.memory.at(thread * scratch.stride))
            };
            match kernel.tasks() {
                1 => run(0, 0),
                tasks => self.share(tasks, effort, run)?,
            }
        }
        Ok(())
    }
}
