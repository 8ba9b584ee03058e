//! The process's teams, lent to whichever engine is running.

use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::{Body, Team};

struct Pool {
    /// The last one returned is the likeliest to be still awake.
    idle: Vec<Team>,
    threads_lent: usize,
    cores: usize,
}

static POOL: AtomicPtr<Mutex<Pool>> = AtomicPtr::new(ptr::null_mut());

/// A forked child has none of the workers, and may inherit the lock held: it starts afresh.
#[cfg(unix)]
fn forget_pool_on_fork() {
    extern "C" fn forget() {
        POOL.store(ptr::null_mut(), Ordering::Release);
    }
    // SAFETY: the handler is one atomic store, which is safe in a forked child.
    unsafe { libc::pthread_atfork(None, None, Some(forget)) };
}

fn pool() -> &'static Mutex<Pool> {
    loop {
        // SAFETY: the pointer is null or a leaked box.
        if let Some(pool) = unsafe { POOL.load(Ordering::Acquire).as_ref() } {
            return pool;
        }
        #[cfg(unix)]
        forget_pool_on_fork();
        let fresh = Box::leak(Box::new(Mutex::new(Pool {
            idle: Vec::new(),
            threads_lent: 0,
            cores: std::thread::available_parallelism().map_or(1, usize::from),
        })));
        // Losing the race leaks a few bytes, once.
        let _ = POOL.compare_exchange(ptr::null_mut(), fresh, Ordering::AcqRel, Ordering::Acquire);
    }
}

fn lock(pool: &Mutex<Pool>) -> MutexGuard<'_, Pool> {
    pool.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The right to run regions on up to a number of threads.
///
/// It borrows a team at its first parallel region and returns it when dropped. While other callers
/// have all the cores, it runs its regions on the calling thread.
pub struct Lease {
    threads: usize,
    borrowed: Option<(Team, &'static Mutex<Pool>)>,
}

impl Lease {
    /// Costs nothing until a region has more than one task.
    pub fn new(threads: usize) -> Self {
        Self {
            threads,
            borrowed: None,
        }
    }

    /// Calls `body(task, thread)` once for each task. The caller is thread 0.
    /// It asks `may_go_on` after each task of its own, and returns false if that stopped the region.
    /// A panic of any thread is passed on.
    pub fn run(
        &mut self,
        tasks: usize,
        body: impl Body,
        may_go_on: &mut dyn FnMut() -> bool,
    ) -> bool {
        if tasks > 1
            && let Some(team) = self.team()
        {
            return team.run(tasks, body, may_go_on);
        }
        (0..tasks).all(|task| {
            body(task, 0);
            may_go_on()
        })
    }

    fn team(&mut self) -> Option<&mut Team> {
        if self.borrowed.is_none() && self.threads > 1 {
            let lender = pool();
            let mut pool = lock(lender);
            if pool.threads_lent > 0 && pool.threads_lent + self.threads > pool.cores {
                return None;
            }
            pool.threads_lent += self.threads;
            let found = pool
                .idle
                .iter()
                .rposition(|team| team.board.threads() == self.threads);
            let team = found.map_or_else(|| Team::spawn(self.threads), |at| pool.idle.remove(at));
            self.borrowed = Some((team, lender));
        }
        self.borrowed.as_mut().map(|(team, _)| team)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some((team, lender)) = self.borrowed.take()
            && ptr::eq(lender, pool())
        {
            let mut pool = lock(lender);
            pool.threads_lent -= self.threads;
            pool.idle.push(team);
        }
    }
}
