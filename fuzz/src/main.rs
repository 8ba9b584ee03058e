//! Hands libFuzzer's inputs to the target that `TREMULA_FUZZ_TARGET` names. `fuzz/run` builds and starts it.
#![no_main]

use std::sync::LazyLock;

use tremula_fuzz::{TARGETS, Target};

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let wanted = std::env::var("TREMULA_FUZZ_TARGET").unwrap_or_default();
    let found = TARGETS.iter().find(|(name, _)| *name == wanted);
    found.expect("the targets are text, options and conv").1
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    TARGET(bytes);
});
