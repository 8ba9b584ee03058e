//! Threads: equal bits at any count, several callers, interruption, forks and idleness.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use tremula::ElementType::{Bool, Float};
use tremula::prelude::*;
use tremula::{ErrorKind, HostRead, HostWrite, Result, layers};

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: it passes everything on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

const SIDE: usize = 200;

/// A matmul, a softmax and a reduction, each large enough to be shared between threads.
#[derive(Clone)]
struct Job {
    executable: Executable,
    x: HostWrite<f32>,
    y: HostRead<f32>,
}

impl Job {
    fn new(threads: usize) -> Result<Self> {
        let (graph, mut program) = (Graph::default(), Sequence::new());
        let x = graph.variable(Float, &[SIDE, SIDE], "x")?;
        let y = graph.matmul(&mut program, &x, &x.transpose()?, &MatMulOptions::default())?;
        let y = layers::softmax(&graph, &mut program, &y, 1)?;
        let y = graph.reduce(&mut program, &y, &[0], ReduceOp::Add)?;
        let (x, y) = (graph.host_write(&x, "x")?, graph.host_read(&y, "y")?);
        let device = Device::cpu().with_threads(threads)?;
        Ok(Self {
            executable: Executable::compile(
                &device,
                &graph,
                [&program],
                &EngineOptions::default(),
            )?,
            x,
            y,
        })
    }

    fn run(&self, engine: &mut Engine, seed: usize) -> [u32; SIDE] {
        let x: Vec<_> = (0..SIDE * SIDE)
            .map(|index| 1.0 / (1 + (index + seed) % 97) as f32)
            .collect();
        let (mut y, before) = ([0f32; SIDE], ALLOCATIONS.get());
        engine
            .run_with(
                0,
                &[Input::new(&self.x, &x)],
                &mut [Output::new(&self.y, &mut y)],
            )
            .unwrap();
        ALLOCATIONS.set(ALLOCATIONS.get() - before);
        y.map(f32::to_bits)
    }

    fn run_alone(&self, seed: usize) -> [u32; SIDE] {
        self.run(&mut Engine::load(&self.executable).unwrap(), seed)
    }
}

#[test]
fn callers_at_once_get_the_bits_of_one_thread_alone() -> Result<()> {
    let alone = Job::new(1)?;
    for threads in [1, 2, 3] {
        let job = &Job::new(threads)?;
        std::thread::scope(|scope| {
            for (seed, expected) in [0, 1, 2].map(|seed| (seed, alone.run_alone(seed))) {
                scope.spawn(move || {
                    let mut engine = Engine::load(&job.executable).unwrap();
                    (0..5).for_each(|_| assert_eq!(job.run(&mut engine, seed), expected));
                });
            }
        });
        assert_eq!(job.run_alone(0), alone.run_alone(0));
    }
    Ok(())
}

#[test]
fn an_endless_loop_can_be_interrupted() -> Result<()> {
    let (graph, mut program, nothing) = (Graph::default(), Sequence::new(), &Sequence::new());
    graph.repeat_while_false(
        &mut program,
        nothing,
        &graph.variable(Bool, &[], "done")?,
        nothing,
    )?;
    let options = EngineOptions::default().interrupt(|| true);
    let mut engine = Engine::with_options(&Device::cpu(), &graph, [&program], &options)?;
    assert_eq!(engine.run(0).unwrap_err().kind(), ErrorKind::Interrupted);
    Ok(())
}

#[test]
fn one_long_step_can_be_interrupted() -> Result<()> {
    let (graph, mut program) = (Graph::default(), Sequence::new());
    let x = graph.variable(Float, &[], "x")?;
    graph.host_write::<f32>(&x, "x")?;
    let x = x.broadcast_to(&[8192, 4096])?;
    let y = graph.matmul(&mut program, &x, &x.transpose()?, &MatMulOptions::default())?;
    graph.host_read::<f32>(&y, "y")?;
    let device = Device::cpu().with_threads(1)?;
    let options = EngineOptions::default().interrupt(|| true);
    let mut engine = Engine::with_options(&device, &graph, [&program], &options)?;
    assert_eq!(engine.run(0).unwrap_err().kind(), ErrorKind::Interrupted);
    Ok(())
}

#[cfg(target_os = "linux")]
#[test]
fn an_affinity_of_one_core_means_one_thread() {
    let confined = || {
        // SAFETY: the set is plain bits, and the call is given its true size.
        unsafe {
            let mut one: libc::cpu_set_t = std::mem::zeroed();
            libc::CPU_SET(libc::sched_getcpu() as usize, &mut one);
            assert_eq!(libc::sched_setaffinity(0, size_of_val(&one), &one), 0);
        }
        Device::cpu().threads()
    };
    assert_eq!(std::thread::spawn(confined).join().unwrap(), 1);
}

/// The child of a fork has no threads but its own, so it can also see what they all do.
#[cfg(target_os = "linux")]
#[test]
fn a_forked_child_runs_on_new_workers_without_allocating_and_lets_them_sleep() -> Result<()> {
    use std::time::Duration;

    let job = Job::new(2)?;
    let mut engine = Engine::load(&job.executable)?;
    let expected = job.run(&mut engine, 0);
    let sleepers = || {
        let tasks = std::fs::read_dir("/proc/self/task").unwrap();
        let states =
            tasks.map(|task| std::fs::read_to_string(task.unwrap().path().join("stat")).unwrap());
        states
            .filter(|state| state.contains("(tremula-1) S"))
            .count()
    };
    let mut child = || {
        let same = [(); 2].map(|()| job.run(&mut engine, 0)) == [expected; 2];
        let allocations = ALLOCATIONS.get();
        let fell_asleep = (0..500).any(|_| {
            std::thread::sleep(Duration::from_millis(10));
            sleepers() == 1
        });
        i32::from(!same) + 2 * i32::from(allocations > 0) + 4 * i32::from(!fell_asleep)
    };
    let mut status = 0;
    // SAFETY: the child takes no lock but the allocator's, and leaves without unwinding.
    unsafe {
        match libc::fork() {
            0 => libc::_exit(
                std::panic::catch_unwind(std::panic::AssertUnwindSafe(&mut child)).unwrap_or(8),
            ),
            id => assert_eq!(libc::waitpid(id, &raw mut status, 0), id),
        }
    }
    assert_eq!(
        status,
        0,
        "the child's faults are the bits of {}",
        status >> 8
    );
    Ok(())
}
