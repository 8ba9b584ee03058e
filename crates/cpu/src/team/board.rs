//! What the threads of a team share, and what each does with it.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{self, Thread};

use tremula_kernel::move_to_core;

use super::notice::{Notice, Region};
use super::share::{Claims, MAX_UNITS};
use super::{Body, waiting};

/// Each thread wakes this many others, so that a large team is up in a few rounds.
const WAKES: usize = 4;

type Panic = Box<dyn Any + Send>;

/// A value on cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Apart<T>(T);

#[derive(Default)]
struct Seat {
    claims: Apart<Claims>,
    /// All the units that the worker has ever finished.
    done: Apart<AtomicU64>,
    asleep: AtomicBool,
    worker: OnceLock<Thread>,
}

/// All but the notice and the seats is written seldom, and so stays in every thread's cache.
pub(super) struct Board {
    notice: Notice,
    /// Seat 0 is the caller's.
    seats: Box<[Seat]>,
    /// The tasks of a region that has as many units as there can be.
    many_tasks: AtomicUsize,
    callers_core: AtomicUsize,
    stopped: AtomicBool,
    panic: Mutex<Option<Panic>>,
}

impl Board {
    pub(super) fn new(threads: usize) -> Self {
        Self {
            notice: Notice::new(),
            seats: (0..threads).map(|_| Seat::default()).collect(),
            many_tasks: AtomicUsize::new(0),
            callers_core: AtomicUsize::new(usize::MAX),
            stopped: AtomicBool::new(false),
            panic: Mutex::new(None),
        }
    }

    pub(super) fn threads(&self) -> usize {
        self.seats.len()
    }

    pub(super) fn seat(&self, number: usize, worker: Thread) {
        self.seats[number].worker.get_or_init(|| worker);
    }

    fn most_units(&self) -> usize {
        MAX_UNITS * self.threads().min(MAX_UNITS)
    }

    fn panic(&self) -> MutexGuard<'_, Option<Panic>> {
        self.panic.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Opens a region of at least one task.
    ///
    /// # Safety
    /// Only the team's caller posts, with a greater number each time. It waits until every unit is
    /// done before it posts again, or lets go of what `body` borrows.
    pub(super) unsafe fn post(&self, number: u64, tasks: usize, body: impl Body) -> Region {
        if tasks >= self.most_units() {
            self.many_tasks.store(tasks, Relaxed);
        }
        if let Some(core) = current_core().filter(|&core| core != self.callers_core.load(Relaxed)) {
            self.callers_core.store(core, Relaxed);
        }
        let region = Region::new(number, tasks.min(self.most_units()));
        // SAFETY: the caller vouches that the earlier regions are over.
        unsafe { self.notice.post(region, body) };
        self.wake_after(0);
        region
    }

    fn wake_after(&self, number: usize) {
        let mut woke = false;
        for seat in self.seats.iter().skip(WAKES * number + 1).take(WAKES) {
            if seat.asleep.load(SeqCst) && seat.asleep.swap(false, SeqCst) {
                seat.worker.get().inspect(|worker| worker.unpark());
                woke = true;
            }
        }
        if woke {
            // A worker that woke on this core needs a moment here to move off it.
            thread::yield_now();
        }
    }

    /// Has `thread` run what is left of the share of `owner`, and returns how many units that was.
    /// Once the region is stopped, units are still claimed and counted, but not run.
    pub(super) fn work(
        &self,
        region: Region,
        thread: usize,
        owner: usize,
        may_go_on: &mut dyn FnMut() -> bool,
    ) -> u64 {
        let (share, mut done) = (region.share(owner, self.threads()), 0);
        while let Some(units) = self.seats[owner]
            .claims
            .0
            .take(region, &share, owner == thread)
        {
            done += units.len() as u64;
            let first_task = |unit: usize| match region.units() == self.most_units() {
                true => {
                    (unit as u128 * self.many_tasks.load(Relaxed) as u128 / region.units() as u128)
                        as usize
                }
                false => unit,
            };
            let run = |task| {
                !self.stopped.load(Relaxed) && {
                    // SAFETY: the caller waits for this claim.
                    unsafe { self.notice.run(task, thread) };
                    may_go_on()
                }
            };
            let mut tasks = first_task(units.start)..first_task(units.end);
            let outcome = catch_unwind(AssertUnwindSafe(|| tasks.all(run)));
            if !matches!(outcome, Ok(true)) {
                self.stopped.store(true, Relaxed);
            }
            if let Err(panic) = outcome {
                self.panic().get_or_insert(panic);
            }
        }
        done
    }

    pub(super) fn done_by_workers(&self) -> u64 {
        self.seats[1..]
            .iter()
            .map(|seat| seat.done.0.load(Acquire))
            .sum()
    }

    /// Whether every task of the finished region ran, or else the first panic in it.
    pub(super) fn outcome(&self) -> Result<bool, Panic> {
        if !self.stopped.load(Relaxed) {
            return Ok(true);
        }
        self.stopped.store(false, Relaxed);
        self.panic().take().map_or(Ok(false), Err)
    }

    /// The life of worker `number`.
    pub(super) fn serve(&self, number: usize) -> ! {
        let (seat, mut region, mut done) = (&self.seats[number], Region::default(), 0);
        loop {
            let is_posted = || self.notice.region() != region;
            while !waiting::awake(is_posted) {
                seat.asleep.store(true, SeqCst);
                if !is_posted() {
                    thread::park();
                }
                seat.asleep.store(false, Relaxed);
            }
            region = self.notice.region();
            // Linux tends to wake a thread on its waker's core, and is slow to move either away.
            let callers_core = self.callers_core.load(Relaxed);
            if current_core() == Some(callers_core) {
                move_to_core(callers_core, number);
            }
            self.wake_after(number);

            let mut work = |owner: usize| {
                if let units @ 1.. = self.work(region, number, owner, &mut || true) {
                    done += units;
                    seat.done.0.store(done, Release);
                }
            };
            work(number);
            // Even a look at another's claims costs it a miss, so stealing waits for real delay.
            if !waiting::briefly(|| self.notice.region() != region) {
                (number + 1..self.threads()).chain(0..number).for_each(work);
            }
        }
    }
}

#[cfg(target_os = "linux")]
fn current_core() -> Option<usize> {
    // SAFETY: the call has no preconditions.
    usize::try_from(unsafe { libc::sched_getcpu() }).ok()
}

#[cfg(not(target_os = "linux"))]
fn current_core() -> Option<usize> {
    None
}
