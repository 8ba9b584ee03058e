//! The handshake between the caller and one worker.

use std::hint::spin_loop;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicUsize};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use tremula_kernel::move_to_core;

use super::Region;
use super::share::Share;

const IDLE: u8 = 0;
const POSTED: u8 = 1;
const WORKING: u8 = 2;

/// Waking a parked thread takes tens of microseconds, so a worker bridges shorter gaps awake.
const STAY_AWAKE: Duration = Duration::from_millis(1);
/// After this long a waiting thread offers its core, in case the one it waits for needs it.
const SPIN_ALONE: Duration = Duration::from_micros(50);

/// One thread's mailbox, on cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Seat {
    pub(super) share: Share,
    state: AtomicU8,
    awake: AtomicBool,
    region: AtomicPtr<()>,
    callers_core: AtomicUsize,
}

impl Seat {
    /// Invites the worker into a region.
    ///
    /// # Safety
    /// The region must live until [`Seat::recall`] has returned.
    pub(super) unsafe fn post(&self, region: &Region<'_>, worker: &Thread) {
        self.region
            .store(std::ptr::from_ref(region).cast_mut().cast(), Relaxed);
        self.callers_core
            .store(current_core().unwrap_or(usize::MAX), Relaxed);
        self.state.store(POSTED, SeqCst);
        if !self.awake.load(SeqCst) && !self.awake.swap(true, SeqCst) {
            worker.unpark();
            // If the worker woke on this core, it needs a moment here to move off it.
            thread::yield_now();
        }
    }

    /// Withdraws the invitation or, if the worker took it, waits until it has left the region.
    pub(super) fn recall(&self) {
        let idle = || self.state.load(Acquire) == IDLE;
        let state = self.state.load(Acquire);
        if state == POSTED
            && self
                .state
                .compare_exchange(POSTED, IDLE, Relaxed, Relaxed)
                .is_ok()
        {
            return;
        }
        while !spin_until(idle) {
            thread::sleep(SPIN_ALONE);
        }
    }

    /// The life of worker `number`.
    pub(super) fn serve(&self, number: usize) -> ! {
        let posted = || self.state.load(SeqCst) == POSTED;
        loop {
            if !spin_until(posted) {
                self.awake.store(false, SeqCst);
                if !posted() {
                    thread::park();
                }
                self.awake.store(true, Relaxed);
            }
            // Linux tends to wake a thread on its waker's core, and is slow to move either away.
            let callers_core = self.callers_core.load(Relaxed);
            if current_core() == Some(callers_core) {
                move_to_core(callers_core, number);
            }
            if self
                .state
                .compare_exchange(POSTED, WORKING, Acquire, Relaxed)
                .is_ok()
            {
                // SAFETY: `recall` keeps the posted region alive while the state is `WORKING`.
                unsafe { &*self.region.load(Relaxed).cast::<Region<'_>>() }.work(number);
                self.state.store(IDLE, Release);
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

/// Waits up to [`STAY_AWAKE`] for a condition, and returns whether it came true.
fn spin_until(condition: impl Fn() -> bool) -> bool {
    let mut start = None;
    loop {
        for _ in 0..64 {
            if condition() {
                return true;
            }
            spin_loop();
        }
        match start.get_or_insert_with(Instant::now).elapsed() {
            waited if waited > STAY_AWAKE => return false,
            waited if waited > SPIN_ALONE => thread::yield_now(),
            _ => {}
        }
    }
}
