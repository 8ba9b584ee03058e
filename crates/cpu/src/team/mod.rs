//! The threads that run a parallel region.
//!
//! A network is hundreds of regions of a few microseconds each, so workers spin for a moment
//! between regions before they park. The caller works too, and never waits for a worker that has
//! not started: it takes over that worker's share instead.

mod pool;
mod share;
mod worker;

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, Thread};

pub use pool::Lease;
use worker::Seat;

/// The body of a region, called with a task and the number of the thread that runs it.
/// It returns whether the region should go on.
pub type Body<'a> = &'a (dyn Fn(usize, usize) -> bool + Sync);

/// A region in progress. It lives on the caller's stack.
struct Region<'a> {
    body: Body<'a>,
    seats: &'a [Seat],
    stopped: AtomicBool,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Region<'_> {
    /// Runs this thread's share from the front, then what is left of the others' from the back.
    fn work(&self, thread: usize) {
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            for owner in (thread..self.seats.len()).chain(0..thread) {
                let share = &self.seats[owner].share;
                while let Some(tasks) = share.take(owner == thread) {
                    for task in tasks {
                        if self.stopped.load(Ordering::Relaxed) || !(self.body)(task, thread) {
                            return false;
                        }
                    }
                }
            }
            true
        }));
        if !matches!(outcome, Ok(true)) {
            self.stopped.store(true, Ordering::Relaxed);
        }
        if let Err(payload) = outcome {
            self.panic
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .get_or_insert(payload);
        }
    }
}

/// Worker threads that serve one caller at a time. They last as long as the process.
struct Team {
    /// Seat 0 is the caller's.
    seats: Arc<[Seat]>,
    workers: Vec<Thread>,
}

impl Team {
    /// Starts as many of `threads - 1` workers as the system allows.
    fn spawn(threads: usize) -> Self {
        let seats: Arc<[Seat]> = (0..threads).map(|_| Seat::default()).collect();
        let spawn = |number: usize| {
            let seats = Arc::clone(&seats);
            let builder = thread::Builder::new().name(format!("tremula-{number}"));
            let handle = builder.spawn(move || seats[number].serve(number)).ok()?;
            Some(handle.thread().clone())
        };
        let workers = (1..threads).map_while(spawn).collect();
        Self { seats, workers }
    }

    /// Deals the tasks out in contiguous shares, so that from one region to the next a thread
    /// meets the part of a tensor that its own cache holds.
    fn run(&mut self, tasks: u32, body: Body<'_>) -> bool {
        let seats = &self.seats[..(self.workers.len() + 1).min(tasks as usize)];
        let region = Region {
            body,
            seats,
            stopped: AtomicBool::new(false),
            panic: Mutex::new(None),
        };
        let boundary = |seat: usize| (u64::from(tasks) * seat as u64).div_ceil(seats.len() as u64);
        for (number, seat) in seats.iter().enumerate() {
            seat.share
                .deal(boundary(number) as u32..boundary(number + 1) as u32);
        }
        for (seat, worker) in seats[1..].iter().zip(&self.workers) {
            // SAFETY: every seat is recalled below, before `region` goes; `work` cannot unwind.
            unsafe { seat.post(&region, worker) };
        }
        region.work(0);
        seats[1..].iter().for_each(Seat::recall);
        match region
            .panic
            .into_inner()
            .unwrap_or_else(PoisonError::into_inner)
        {
            Some(payload) => resume_unwind(payload),
            None => !region.stopped.into_inner(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU8;

    use super::*;

    #[test]
    fn every_task_runs_once() {
        for threads in 1..=4 {
            let mut lease = Lease::new(threads);
            for tasks in [0, 1, 2, 3, 17, 1000] {
                let counts: Vec<_> = (0..tasks).map(|_| AtomicU8::new(0)).collect();
                let body = |task: usize, thread: usize| {
                    counts[task].fetch_add(1, Ordering::Relaxed);
                    thread < threads
                };
                assert!(lease.run(tasks, &body));
                assert!(
                    counts
                        .iter()
                        .all(|count| count.load(Ordering::Relaxed) == 1)
                );
            }
        }
    }

    #[test]
    fn a_panic_comes_back_and_the_team_goes_on() {
        let mut team = Team::spawn(3);
        let run = AssertUnwindSafe(|| team.run(64, &|task, _| task != 40 || panic!("task 40")));
        assert_eq!(
            catch_unwind(run).unwrap_err().downcast_ref(),
            Some(&"task 40")
        );
        assert!(!team.run(64, &|task, _| task != 9));
        assert!(team.run(64, &|_, _| true));
    }
}
