//! Random graphs against the reference interpreter.
//!
//! `TREMULA_FUZZ_SEEDS=1000..50000 cargo test -p tremula --test devices fuzz` tries other seeds.

mod findings;
mod networks;
mod programs;
mod trees;
mod views;

use std::ops::Range;
use std::thread;

use fastrand::Rng;

/// Runs `test` on each seed, in a thread of that name, and lists those on which it fails.
fn for_seeds(usual: Range<u64>, test: impl Fn(Rng) + Sync) {
    let seeds = std::env::var("TREMULA_FUZZ_SEEDS").map_or(usual, |seeds| {
        let (first, end) = seeds.split_once("..").expect("seeds are FIRST..END");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let fails = |&seed: &u64| {
        let named = thread::Builder::new().name(format!("seed {seed}"));
        let run = || test(Rng::with_seed(seed));
        thread::scope(|scope| named.spawn_scoped(scope, run).unwrap().join().is_err())
    };
    let failed: Vec<_> = seeds.filter(fails).take(10).collect();
    assert!(failed.is_empty(), "seeds {failed:?} fail");
}
