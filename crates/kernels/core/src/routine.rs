//! The contract between a planned operation and whoever runs it.

use std::{fmt, ops::Range};

use tremula_types::{ElementType, Formula};

/// How an operand lies in memory. Its shape belongs to the problem.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Operand {
    /// The type of its elements.
    pub ty: ElementType,
    /// Elements between neighbours along each dimension: any sign, and 0 to broadcast.
    pub strides: Vec<isize>,
}

impl Operand {
    /// A row-major operand with no gaps.
    pub fn dense(ty: ElementType, shape: &[usize]) -> Self {
        let mut strides = vec![1isize; shape.len()];
        for dim in (1..shape.len()).rev() {
            strides[dim - 1] = strides[dim].wrapping_mul(shape[dim] as isize);
        }
        Self { ty, strides }
    }
}

/// Element-wise work on the result of a convolution or matmul, done before it leaves the cache.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Epilogue {
    /// Input 0 is the product, rounded to that input's type. The one result is what is stored.
    pub formula: Formula,
    /// Inputs 1 and up, strided over the output's shape.
    pub operands: Vec<Operand>,
}

/// The memory that one run of a routine works on.
#[derive(Clone, Copy, Debug)]
pub struct Buffers<'a> {
    /// Each operand's element at index zero, in the order that its `plan` function documents.
    /// Each is aligned for its type.
    pub operands: &'a [*mut u8],
    /// [`Routine::packed_bytes`], aligned to 64, kept from `prepare` to the runs that follow.
    pub packed: *mut u8,
    /// [`Routine::workspace_bytes`], aligned to 64, shared by the phases of one run. It starts
    /// with arbitrary contents.
    pub workspace: *mut u8,
}

// SAFETY: these are only addresses; `Kernel::run` states what using them requires.
unsafe impl Send for Buffers<'_> {}
// SAFETY: as for `Send`.
unsafe impl Sync for Buffers<'_> {}

/// Work cut into independent tasks, which may run in any order and at the same time.
/// Neighbouring tasks touch neighbouring data, so a thread should take a run of them.
pub trait Kernel: Send + Sync {
    /// How many tasks there are. Work too small to share has one.
    fn tasks(&self) -> usize;

    /// Bytes that a task needs for itself while it runs.
    fn scratch_bytes(&self) -> usize {
        0
    }

    /// The machine code that was generated for it, if any. It is made on demand, for reports.
    fn listing(&self) -> Option<String> {
        None
    }

    /// Runs one task, allocating nothing.
    ///
    /// # Safety
    /// The processor has the level that was planned for. `buffers` holds the planned operands,
    /// with no output overlapping another operand, and nothing but this kernel's tasks uses them
    /// meanwhile. `scratch` is aligned to 64, and is this task's alone; its contents are arbitrary.
    unsafe fn run(&self, task: usize, buffers: &Buffers, scratch: *mut u8);
}

/// A planned operation.
#[derive(Default)]
pub struct Routine {
    /// Kernels that fill the packed buffer from the operands marked constant, and read no other.
    /// They run in order before the first run, and again after such an operand is written.
    pub prepare: Vec<Box<dyn Kernel>>,
    /// Size of the packed buffer.
    pub packed_bytes: usize,
    /// Names the packed layout: routines that agree on this and on their constant operands can
    /// share one packed buffer.
    pub packing: String,
    /// Whether a run may still read the operands that were packed.
    pub rereads_packed: bool,
    /// The kernels of a run. Each finishes before the next starts.
    pub phases: Vec<Box<dyn Kernel>>,
    /// Size of the workspace.
    pub workspace_bytes: usize,
    /// The plan, for people. Its first word is the method's name.
    pub description: String,
}

impl Routine {
    /// A routine of one phase.
    pub fn single(kernel: impl Kernel + 'static, description: impl Into<String>) -> Self {
        Self {
            phases: vec![Box::new(kernel)],
            description: description.into(),
            ..Self::default()
        }
    }

    /// The most scratch that any of its kernels needs.
    pub fn scratch_bytes(&self) -> usize {
        let kernels = self.prepare.iter().chain(&self.phases);
        kernels
            .map(|kernel| kernel.scratch_bytes())
            .max()
            .unwrap_or(0)
    }

    /// Prepares and runs on the calling thread, allocating what that needs.
    ///
    /// # Safety
    /// As for the operands of [`Kernel::run`].
    pub unsafe fn run_serial(&self, operands: &[*mut u8]) {
        let mut memory = [
            self.packed_bytes,
            self.workspace_bytes,
            self.scratch_bytes(),
        ]
        .map(AlignedBytes::new);
        let [packed, workspace, scratch] = memory.each_mut().map(AlignedBytes::as_mut_ptr);
        for kernel in self.prepare.iter().chain(&self.phases) {
            for task in 0..kernel.tasks() {
                // SAFETY: the caller vouches for the operands, and the rest was sized above.
                unsafe {
                    kernel.run(
                        task,
                        &Buffers {
                            operands,
                            packed,
                            workspace,
                        },
                        scratch,
                    )
                };
            }
        }
    }
}

impl fmt::Debug for Routine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.description)
    }
}

/// Zeroed bytes that start on a cache line.
pub struct AlignedBytes(Vec<CacheLine>);

#[derive(Clone)]
#[repr(C, align(64))]
struct CacheLine([u8; 64]);

impl AlignedBytes {
    /// Allocates at least `bytes`.
    pub fn new(bytes: usize) -> Self {
        Self(vec![CacheLine([0; 64]); bytes.div_ceil(64)])
    }

    /// The first byte.
    pub fn as_mut_ptr(&mut self) -> *mut u8 {
        self.0.as_mut_ptr().cast()
    }
}

/// Part `index` of `0..total` cut into `parts` whose lengths differ by at most one. The longer ones
/// are spread out, so that equal runs of parts are equal too.
#[inline]
pub fn share(total: usize, parts: usize, index: usize) -> Range<usize> {
    let (each, longer) = (total / parts, total % parts);
    let start = |index: usize| index * each + (index * longer).div_ceil(parts);
    start(index)..start(index + 1)
}
