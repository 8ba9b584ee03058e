//! Buffers that lie against an inaccessible page, so that a stray access ends the test.

use memmap2::MmapMut;
use tremula_kernel::{Buffers, Routine};

/// At least as large as any system's page.
const GUARD: usize = 1 << 16;

/// Bytes between two inaccessible pages, touching one of them.
pub struct Guarded {
    map: MmapMut,
    start: usize,
    len: usize,
}

impl Guarded {
    /// A copy of `bytes` that ends at the upper guard, or else starts at the lower one.
    pub fn new(bytes: &[u8], at_end: bool) -> Self {
        let (len, room) = (bytes.len(), bytes.len().next_multiple_of(GUARD));
        let mut map = MmapMut::map_anon(room + 2 * GUARD).expect("memory for a test");
        let start = GUARD + if at_end { room - len } else { 0 };
        map[start..][..len].copy_from_slice(bytes);
        for guard in [0, GUARD + room] {
            // SAFETY: the guard is whole pages of this mapping, and nothing refers to them again.
            let status = unsafe {
                libc::mprotect(map.as_mut_ptr().add(guard).cast(), GUARD, libc::PROT_NONE)
            };
            assert_eq!(status, 0, "mprotect failed");
        }
        Self { map, start, len }
    }

    /// The first byte.
    pub fn as_mut_ptr(&mut self) -> *mut u8 {
        self.map.as_mut_ptr().wrapping_add(self.start)
    }

    /// The contents.
    pub fn bytes(&self) -> &[u8] {
        &self.map[self.start..][..self.len]
    }
}

/// Prepares and runs a routine with its own memory guarded and filled with NaNs, and its tasks in
/// reverse order.
///
/// # Safety
/// As for [`Routine::run_serial`].
pub unsafe fn run_guarded(routine: &Routine, operands: &[*mut u8]) {
    let mut memory = [
        routine.packed_bytes,
        routine.workspace_bytes,
        routine.scratch_bytes(),
    ]
    .map(|bytes| Guarded::new(&vec![0xff; bytes.next_multiple_of(64)], true));
    let [packed, workspace, scratch] = memory.each_mut().map(Guarded::as_mut_ptr);
    for kernel in routine.prepare.iter().chain(&routine.phases) {
        for task in (0..kernel.tasks()).rev() {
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
