//! The one cache line through which the caller announces a region.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::Body;

/// A region's number, and the units that it is cut into. A unit is a task, unless there are more
/// tasks than a share can count.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Region(u64);

impl Region {
    pub(super) const UNIT_BITS: u32 = 20;
    pub(super) const LAST: u64 = u64::MAX >> Self::UNIT_BITS;

    pub(super) fn new(number: u64, units: usize) -> Self {
        Self(number << Self::UNIT_BITS | units as u64)
    }

    pub(super) fn number(self) -> u64 {
        self.0 >> Self::UNIT_BITS
    }

    pub(super) fn units(self) -> usize {
        (self.0 % (1 << Self::UNIT_BITS)) as usize
    }

    /// Shares are contiguous, so that from one region to the next a thread meets the part of a
    /// tensor that its own cache holds.
    pub(super) fn share(self, owner: usize, threads: usize) -> Range<usize> {
        let owners = threads.min(self.units());
        let boundary = |owner: usize| (self.units() * owner.min(owners)).div_ceil(owners);
        boundary(owner)..boundary(owner + 1)
    }
}

type Captures = [MaybeUninit<usize>; 6];

/// A body of any type, by value.
struct Job {
    call: unsafe fn(&Captures, usize, usize),
    captures: Captures,
}

#[repr(C, align(128))]
pub(super) struct Notice {
    region: AtomicU64,
    job: UnsafeCell<Job>,
}

// SAFETY: bodies are `Sync`, and the methods' contracts keep reads of the job apart from writes.
unsafe impl Sync for Notice {}

impl Notice {
    pub(super) fn new() -> Self {
        let job = Job {
            call: |_, _, _| {},
            captures: [MaybeUninit::uninit(); 6],
        };
        Self {
            region: AtomicU64::new(0),
            job: UnsafeCell::new(job),
        }
    }

    pub(super) fn region(&self) -> Region {
        Region(self.region.load(SeqCst))
    }

    /// # Safety
    /// All tasks of earlier regions have finished, and no other thread posts meanwhile.
    pub(super) unsafe fn post<B: Body>(&self, region: Region, body: B) {
        const { assert!(size_of::<B>() <= size_of::<Captures>()) };
        const { assert!(align_of::<B>() <= align_of::<Captures>()) };
        let mut job = Job {
            // SAFETY: it is called only with these captures, which hold a `B`.
            call: |captures, task, thread| unsafe {
                (*captures.as_ptr().cast::<B>())(task, thread)
            },
            captures: [MaybeUninit::uninit(); 6],
        };
        // SAFETY: a `B` fits, and with no task under way nothing reads the job.
        unsafe {
            job.captures.as_mut_ptr().cast::<B>().write(body);
            self.job.get().write(job);
        }
        self.region.store(region.0, SeqCst);
    }

    /// # Safety
    /// The task belongs to the posted region, whose caller waits for it.
    pub(super) unsafe fn run(&self, task: usize, thread: usize) {
        // SAFETY: while the caller waits the job stays as it is, and what it borrows stays alive.
        unsafe {
            let job = &*self.job.get();
            (job.call)(&job.captures, task, thread);
        }
    }
}
