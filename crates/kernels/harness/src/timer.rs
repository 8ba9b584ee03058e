//! Times a routine on spinning threads, without an engine.

use std::{
    hint,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    thread,
    time::{Duration, Instant},
};

use memmap2::MmapMut;
use tremula_kernel::{Buffers, Kernel, Routine, move_to_core, share};

/// Zeroed memory on huge pages where the system gives them, as an engine's is.
pub fn huge_pages(bytes: usize) -> MmapMut {
    let map = MmapMut::map_anon(bytes.max(1).next_multiple_of(2 << 20)).expect("memory for a test");
    #[cfg(target_os = "linux")]
    map.advise(memmap2::Advice::HugePage).ok();
    map
}

#[derive(Default)]
#[repr(align(128))]
struct Counter(AtomicUsize);

/// The median time of a run, over about `budget`. Each thread takes an equal run of the tasks,
/// then helps the others.
///
/// # Safety
/// As for [`Routine::run_serial`].
pub unsafe fn time(
    routine: &Routine,
    operands: &[*mut u8],
    threads: usize,
    budget: Duration,
) -> Duration {
    let mut memory = [routine.packed_bytes, routine.workspace_bytes].map(huge_pages);
    let [packed, workspace] = memory.each_mut().map(|map| map.as_mut_ptr());
    let buffers = Buffers {
        operands,
        packed,
        workspace,
    };
    let (arrivals, done) = (AtomicUsize::new(0), AtomicBool::new(false));
    // While one set of counters deals out a kernel's tasks, the other is reset for the next.
    let counters = [(); 2].map(|()| (0..threads).map(|_| Counter::default()).collect::<Vec<_>>());
    let barrier = || {
        let everyone = (arrivals.fetch_add(1, SeqCst) + 1).next_multiple_of(threads);
        while arrivals.load(SeqCst) < everyone {
            hint::spin_loop();
        }
    };
    let member = |index: usize| {
        move_to_core(0, index);
        let mut scratch = huge_pages(routine.scratch_bytes());
        let mut turn = 0;
        let mut run = |kernels: &[Box<dyn Kernel>]| {
            for kernel in kernels {
                let taken = &counters[turn % 2];
                for owner in (index..threads).chain(0..index) {
                    let tasks = share(kernel.tasks(), threads, owner);
                    while let Some(task) = tasks.clone().nth(taken[owner].0.fetch_add(1, SeqCst)) {
                        // SAFETY: the caller vouches for the operands, and the rest was sized above.
                        unsafe { kernel.run(task, &buffers, scratch.as_mut_ptr()) };
                    }
                }
                turn += 1;
                counters[turn % 2][index].0.store(0, SeqCst);
                barrier();
            }
        };
        run(&routine.prepare);
        let (start, mut times) = (Instant::now(), Vec::new());
        while !done.load(SeqCst) {
            barrier();
            let round = Instant::now();
            run(&routine.phases);
            times.push(round.elapsed());
            if index == 0 && times.len() >= 3 && start.elapsed() > budget {
                done.store(true, SeqCst);
            }
            barrier();
        }
        times.sort();
        times[times.len() / 2]
    };
    thread::scope(|scope| {
        for index in 1..threads {
            scope.spawn(move || member(index));
        }
        member(0)
    })
}
