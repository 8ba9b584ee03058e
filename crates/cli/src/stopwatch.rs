//! Wall, user and system time.

use std::fmt;
use std::time::Instant;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

/// Seconds. User and system time are summed over the threads.
#[derive(Clone, Copy, Debug)]
pub struct Elapsed {
    pub wall: f64,
    user: f64,
    system: f64,
}

impl fmt::Display for Elapsed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:.6}s wall, {:.6}s user, {:.6}s system",
            self.wall, self.user, self.system
        )
    }
}

pub struct Stopwatch {
    processor: [f64; 2],
    wall: Instant,
}

impl Stopwatch {
    pub fn start() -> Self {
        Self {
            processor: processor_seconds(),
            wall: Instant::now(),
        }
    }

    pub fn elapsed(&self) -> Elapsed {
        let (wall, [user, system]) = (self.wall.elapsed().as_secs_f64(), processor_seconds());
        Elapsed {
            wall,
            user: user - self.processor[0],
            system: system - self.processor[1],
        }
    }
}

fn processor_seconds() -> [f64; 2] {
    let times =
        getrusage(UsageWho::RUSAGE_SELF).map(|usage| [usage.user_time(), usage.system_time()]);
    times.map_or([0.0; 2], |times| {
        times.map(|time| time.num_microseconds() as f64 / 1e6)
    })
}
