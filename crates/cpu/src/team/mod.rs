//! The threads that run a parallel region.
//!
//! A network is hundreds of regions of a few microseconds each, and a cache line takes up to
//! 100 ns to pass between two cores. So a balanced region moves one line to the workers, which
//! holds the whole job, and one line back from each. The caller works too, and never waits for a
//! worker that has not started: it takes over that worker's share instead.

mod board;
mod notice;
mod pool;
mod share;
mod waiting;

use std::panic::resume_unwind;
use std::sync::Arc;
use std::thread;

use board::Board;
use notice::Region;
pub use pool::Lease;

/// The body of a region, called with a task and the number of the thread that runs it. It is
/// copied to the workers, and may capture at most six words.
pub trait Body: Fn(usize, usize) + Copy + Sync {}

impl<F: Fn(usize, usize) + Copy + Sync> Body for F {}

/// Worker threads that serve one caller at a time. They last as long as the process.
struct Team {
    board: Arc<Board>,
    regions: u64,
    /// All the units of work that the workers have been left so far.
    delegated: u64,
}

impl Team {
    /// Starts as many of `threads - 1` workers as the system allows.
    fn spawn(threads: usize) -> Self {
        let board = Arc::new(Board::new(threads));
        for number in 1..threads {
            let builder = thread::Builder::new().name(format!("tremula-{number}"));
            let shared = Arc::clone(&board);
            match builder.spawn(move || shared.serve(number)) {
                Ok(worker) => board.seat(number, worker.thread().clone()),
                Err(_) => break,
            }
        }
        Self {
            board,
            regions: 0,
            delegated: 0,
        }
    }

    fn run(&mut self, tasks: usize, body: impl Body, may_go_on: &mut dyn FnMut() -> bool) -> bool {
        if self.regions == Region::LAST {
            // It takes years of regions to get here.
            *self = Self::spawn(self.board.threads());
        }
        self.regions += 1;
        let board = &*self.board;
        // SAFETY: the last region is finished. So is this one by the end of the call, since nothing
        // below unwinds.
        let region = unsafe { board.post(self.regions, tasks, body) };
        self.delegated += region.units() as u64 - board.work(region, 0, 0, may_go_on);
        if !waiting::briefly(|| board.done_by_workers() == self.delegated) {
            for owner in 1..board.threads() {
                self.delegated -= board.work(region, 0, owner, may_go_on);
            }
            waiting::until(|| board.done_by_workers() == self.delegated);
        }
        board.outcome().unwrap_or_else(|panic| resume_unwind(panic))
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};
    use std::sync::atomic::{AtomicU8, Ordering};

    use super::*;

    #[test]
    fn every_task_runs_once() {
        for threads in [1, 2, 3, 7] {
            let mut team = Team::spawn(threads);
            for tasks in [2, 3, 17, 2047, 20_001].repeat(60) {
                let counts: Vec<_> = (0..tasks).map(|_| AtomicU8::new(0)).collect();
                let body = |task: usize, thread: usize| {
                    assert!(thread < threads);
                    counts[task].fetch_add(1, Ordering::Relaxed);
                };
                assert!(team.run(tasks, body, &mut || true));
                assert!(counts.into_iter().all(|count| count.into_inner() == 1));
            }
        }
    }

    #[test]
    fn a_panic_comes_back_and_the_team_goes_on() {
        let mut team = Team::spawn(3);
        let body = |task, _| assert!(task != 40, "task 40");
        let run = AssertUnwindSafe(|| team.run(64, body, &mut || true));
        assert_eq!(
            catch_unwind(run).unwrap_err().downcast_ref(),
            Some(&"task 40")
        );
        assert!(team.run(64, |_, _| {}, &mut || true));
    }
}
