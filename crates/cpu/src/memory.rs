//! Large zeroed allocations that fail with an error, never with an abort or the kernel's killer.

use std::fs;
use std::ops::Range;

use memmap2::{MmapMut, MmapRaw};
use tremula_graph::{Error, Result};

/// Every buffer starts on a cache line.
pub const ALIGNMENT: usize = 64;
const HUGE_PAGE: usize = 2 << 20;
/// No system's ordinary pages are larger.
const LARGEST_PAGE: usize = 64 << 10;
/// Less than this is not worth asking the system about.
const ALWAYS_AVAILABLE: usize = 64 << 20;

/// Zeroed bytes that take up memory only once they are touched.
pub struct Memory {
    map: MmapRaw,
    start: usize,
}

impl Memory {
    pub fn new(bytes: usize) -> Result<Self> {
        // Huge pages spare the kernels most of their address translations, and loading its faults.
        let page = if bytes >= HUGE_PAGE / 2 {
            HUGE_PAGE
        } else {
            ALIGNMENT
        };
        let padded = bytes
            .checked_next_multiple_of(page)
            .and_then(|bytes| bytes.checked_add(page));
        let map = MmapMut::map_anon(padded.unwrap_or(usize::MAX)).map_err(|error| {
            Error::out_of_memory(format_args!(
                "cannot allocate {bytes} bytes of memory: {error}"
            ))
        })?;
        #[cfg(target_os = "linux")]
        if page == HUGE_PAGE {
            // Where they are switched off, small pages do.
            map.advise(memmap2::Advice::HugePage).ok();
        }
        Ok(Self {
            start: map.as_ptr().align_offset(page),
            map: map.into(),
        })
    }

    /// The address of a byte.
    pub fn at(&self, offset: usize) -> *mut u8 {
        self.map.as_mut_ptr().wrapping_add(self.start + offset)
    }

    /// Gives the system back the pages that lie wholly within some bytes.
    ///
    /// # Safety
    /// Those bytes are within the memory, and are never read again.
    pub unsafe fn release(&self, bytes: Range<usize>) {
        let start = (self.start + bytes.start).next_multiple_of(LARGEST_PAGE);
        let length = (self.start + bytes.end).saturating_sub(start) / LARGEST_PAGE * LARGEST_PAGE;
        #[cfg(unix)]
        if length > 0 {
            // SAFETY: the caller vouches for the bytes. If this fails, they only stay.
            unsafe {
                self.map
                    .unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, start, length)
            }
            .ok();
        }
    }
}

/// The room to give a buffer. Those whose starts are whole pages apart compete for the same cache
/// sets, so a large one gets a few lines more than it needs.
pub fn staggered(bytes: usize) -> usize {
    bytes.max(1).next_multiple_of(ALIGNMENT) + if bytes >= 4096 { 5 * ALIGNMENT } else { 0 }
}

/// Hands out aligned offsets, one after another.
#[derive(Clone, Copy, Debug, Default)]
pub struct Extent(pub usize);

impl Extent {
    pub fn add(&mut self, bytes: usize) -> usize {
        let offset = self.0;
        self.0 = offset.saturating_add(
            bytes
                .checked_next_multiple_of(ALIGNMENT)
                .unwrap_or(usize::MAX),
        );
        offset
    }
}

/// Refuses to go on if the machine, or the container, has fewer than `bytes` to spare.
///
/// The system grants far more than it has, and kills the process that then uses it.
pub fn check_memory(bytes: usize) -> Result<()> {
    match (bytes > ALWAYS_AVAILABLE).then(available).flatten() {
        Some(available) if available < bytes => Err(Error::out_of_memory(format_args!(
            "not enough memory: {} MiB are needed, and {} MiB are available",
            bytes >> 20,
            available >> 20
        ))),
        _ => Ok(()),
    }
}

fn available() -> Option<usize> {
    let field = |path: &str, name: &str| -> Option<usize> {
        let text = fs::read_to_string(path).ok()?;
        text.lines()
            .find_map(|line| line.strip_prefix(name))?
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    };
    let machine = field("/proc/meminfo", "MemAvailable:").map(|kibibytes| kibibytes << 10);
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let group = groups
        .lines()
        .find_map(|line| line.strip_prefix("0::"))
        .unwrap_or("");
    let second_version = std::path::Path::new(group).ancestors().map(|group| {
        (
            format!("/sys/fs/cgroup{}", group.display()),
            "memory.max",
            "anon ",
        )
    });
    let first_version = (
        "/sys/fs/cgroup/memory".to_owned(),
        "memory.limit_in_bytes",
        "total_rss ",
    );
    let containers = second_version
        .chain([first_version])
        .filter_map(|(folder, limit, used)| {
            let limit = field(&format!("{folder}/{limit}"), "")?;
            Some(limit.saturating_sub(field(&format!("{folder}/memory.stat"), used)?))
        });
    let address_space = field("/proc/self/limits", "Max address space")
        .and_then(|cap| Some(cap.saturating_sub(field("/proc/self/status", "VmSize:")? << 10)));
    containers.chain(machine).chain(address_space).min()
}
