//! Ctrl-C and its like end the command at once, except that files being written are finished first.

use std::sync::{Mutex, MutexGuard, PoisonError};

use nix::sys::signal::{SigSet, Signal, raise};

static HELD_OFF: Mutex<()> = Mutex::new(());

/// Takes over the signals that end a process. Call it before any thread starts: threads inherit the mask.
pub fn watch() -> anyhow::Result<()> {
    let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP]);
    // With SIGXFSZ blocked, a file past the size limit is an ordinary error.
    (signals | Signal::SIGXFSZ).thread_block()?;
    std::thread::Builder::new().spawn(move || -> nix::Result<()> {
        loop {
            let signal = signals.wait()?;
            let _no_more_writing = hold_off();
            signals.thread_unblock()?;
            // This returns only if the signal is ignored, as under `nohup`.
            raise(signal)?;
            signals.thread_block()?;
        }
    })?;
    Ok(())
}

/// Makes a signal wait until the guard is dropped.
pub fn hold_off() -> MutexGuard<'static, ()> {
    HELD_OFF.lock().unwrap_or_else(PoisonError::into_inner)
}
