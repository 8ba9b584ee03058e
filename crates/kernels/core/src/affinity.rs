//! Spreads threads over cores without pinning them.

/// Moves the calling thread to the core `index` places after core `first` among those that it may
/// use, and leaves it free to move again. Linux can keep two busy threads on one core for a second
/// while another core idles.
#[cfg(target_os = "linux")]
pub fn move_to_core(first: usize, index: usize) {
    let size = size_of::<libc::cpu_set_t>();
    // SAFETY: a `cpu_set_t` is plain bits, and each call is given its true size.
    unsafe {
        let (mut allowed, mut one) = (std::mem::zeroed(), std::mem::zeroed());
        if libc::sched_getaffinity(0, size, &mut allowed) != 0 {
            return;
        }
        let cores = (0..8 * size).map(|core| (first + core) % (8 * size));
        if let Some(core) = cores
            .filter(|&core| libc::CPU_ISSET(core, &allowed))
            .cycle()
            .nth(index)
        {
            libc::CPU_SET(core, &mut one);
            libc::sched_setaffinity(0, size, &one);
            libc::sched_setaffinity(0, size, &allowed);
        }
    }
}

/// Other systems spread threads well enough by themselves.
#[cfg(not(target_os = "linux"))]
pub fn move_to_core(_first: usize, _index: usize) {}
