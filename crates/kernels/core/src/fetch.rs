//! Prefetches a block of memory a few lines at a time, between pieces of arithmetic.

use std::ptr;

use crate::prefetch;

const LINE: usize = 64;

/// What is left to fetch of equally spaced runs of bytes.
#[derive(Clone, Copy, Debug)]
pub struct Fetch {
    start: *const u8,
    stride: isize,
    /// Runs not yet finished.
    runs: usize,
    /// Bytes from the start of a run's first line to its end, and how many of them are done.
    run: usize,
    done: usize,
    /// Lines to fetch in a turn.
    pace: usize,
}

impl Fetch {
    /// Fetches nothing.
    pub const NOTHING: Self = Self {
        start: ptr::null(),
        stride: 0,
        runs: 0,
        run: 0,
        done: 0,
        pace: 0,
    };

    /// `runs` runs of `run` bytes, `stride` bytes apart, spread over `turns` turns.
    #[inline]
    pub fn new(
        start: *const u8,
        mut run: usize,
        stride: isize,
        mut runs: usize,
        turns: usize,
    ) -> Self {
        if stride == run as isize {
            (run, runs) = (run * runs, runs.min(1));
        }
        let lead = start.addr() % LINE;
        // Runs that start at varying places in a line may each reach into one more.
        run += if stride % LINE as isize == 0 {
            lead
        } else {
            LINE - 1
        };
        Self {
            start,
            stride,
            runs,
            run,
            done: 0,
            pace: (runs * run.div_ceil(LINE)).div_ceil(turns),
        }
    }

    /// Fetches one turn's lines.
    #[inline(always)]
    pub fn turn(&mut self) {
        let mut bytes = self.pace * LINE;
        while bytes > 0 && self.runs > 0 {
            let end = self.run.min(self.done + bytes);
            while self.done < end {
                prefetch(self.start.wrapping_add(self.done));
                (self.done, bytes) = (self.done + LINE, bytes - LINE);
            }
            if self.done >= self.run {
                self.start = self.start.wrapping_offset(self.stride);
                (self.runs, self.done) = (self.runs - 1, 0);
            }
        }
    }
}
