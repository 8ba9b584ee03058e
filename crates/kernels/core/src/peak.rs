//! Measures the limits that speeds are compared with.

use std::{
    hint::black_box,
    num::NonZero,
    thread,
    time::{Duration, Instant},
};

use fearless_simd::prelude::*;

use crate::{Isa, Machine, Tile, for_level, move_to_core};

/// What all of a machine's threads reach together.
#[derive(Clone, Copy, Debug)]
pub struct Peak {
    /// Floating-point operations per second in multiply-adds that touch no memory.
    pub flops: f64,
    /// Bytes per second read from the last-level cache.
    pub bytes: f64,
}

impl Peak {
    /// Measures the host, in about 30 ms.
    ///
    /// # Panics
    /// If the processor lacks the machine's level.
    pub fn measure(machine: &Machine) -> Self {
        assert!(crate::Level::available().contains(&machine.level));
        let threads = machine
            .threads
            .min(thread::available_parallelism().map_or(1, NonZero::get));
        let each = (machine.l3 / 4 / threads).max(2 * machine.l2).min(8 << 20);
        let data = vec![1.0; each / size_of::<f32>()];
        // SAFETY: the level was checked above.
        unsafe {
            for_level!(machine.level, S => Self {
                flops: total_rate(threads, || multiply_add::<S>()),
                bytes: total_rate(threads, || read::<S>(&data)),
            })
        }
    }
}

/// The sum over threads of each one's median rate. `work` returns how much it did.
fn total_rate(threads: usize, work: impl Fn() -> usize + Sync) -> f64 {
    let measure = |index| {
        move_to_core(0, index);
        let (start, mut rates) = (Instant::now(), Vec::new());
        while rates.is_empty() || start.elapsed() < Duration::from_millis(12) {
            let round = Instant::now();
            rates.push(work() as f64 / round.elapsed().as_secs_f64());
        }
        rates.sort_by(f64::total_cmp);
        rates[rates.len() / 2]
    };
    thread::scope(|scope| {
        // A thread that the system refuses would not have computed either.
        let spawn = |index| {
            thread::Builder::new()
                .spawn_scoped(scope, move || measure(index))
                .ok()
        };
        let workers: Vec<_> = (0..threads).filter_map(spawn).collect();
        workers
            .into_iter()
            .filter_map(|worker| worker.join().ok())
            .sum()
    })
}

unsafe fn multiply_add<S: Isa>() -> usize {
    const STEPS: usize = 1 << 17;
    // SAFETY: the caller vouches for the processor.
    unsafe {
        S::enter(
            #[inline(always)]
            |simd| {
                let half = simd.splat(black_box(0.5));
                let mut tile = black_box(Tile::<S, 6, 2>::zero(simd));
                for _ in 0..STEPS {
                    tile.update(
                        #[inline(always)]
                        |_, _, sum| sum.mul_add(half, half),
                    );
                }
                black_box(tile);
            },
        );
    }
    STEPS * 12 * 2 * S::LANES
}

unsafe fn read<S: Isa>(data: &[f32]) -> usize {
    // SAFETY: the caller vouches for the processor, and each chunk holds the tile's vectors.
    unsafe {
        S::enter(
            #[inline(always)]
            |simd| {
                let mut tile = Tile::<S, 1, 8>::zero(simd);
                for chunk in black_box(data).chunks_exact(8 * S::LANES) {
                    tile.add_matrix(chunk.as_ptr(), 0, S::LANES);
                }
                black_box(tile);
            },
        );
    }
    size_of_val(data)
}
