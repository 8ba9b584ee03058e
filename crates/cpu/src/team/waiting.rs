//! Waiting for another thread, by ever cheaper means the longer it takes.

use std::hint::spin_loop;
use std::thread;
use std::time::{Duration, Instant};

/// Waking a parked thread takes tens of microseconds, so a worker bridges shorter gaps awake.
const STAY_AWAKE: Duration = Duration::from_millis(1);
/// After this long a waiting thread offers its core, in case the one it waits for needs it.
const SPIN_ALONE: Duration = Duration::from_micros(50);

/// Waits about a microsecond for a condition, and returns whether it came true.
pub(super) fn briefly(condition: impl Fn() -> bool) -> bool {
    for _ in 0..64 {
        if condition() {
            return true;
        }
        spin_loop();
    }
    false
}

/// As [`briefly`], for up to [`STAY_AWAKE`].
pub(super) fn awake(condition: impl Fn() -> bool) -> bool {
    let mut start = None;
    while !briefly(&condition) {
        match start.get_or_insert_with(Instant::now).elapsed() {
            waited if waited > STAY_AWAKE => return false,
            waited if waited > SPIN_ALONE => thread::yield_now(),
            _ => {}
        }
    }
    true
}

/// Waits for as long as it takes.
pub(super) fn until(condition: impl Fn() -> bool) {
    while !awake(&condition) {
        thread::sleep(SPIN_ALONE);
    }
}
