//! The description of a processor that plans are made for.

use std::{fs, num::NonZero, sync::LazyLock, thread};

use crate::Level;

/// What cost models know of the processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Machine {
    /// The instruction set to use.
    pub level: Level,
    /// Threads that share a kernel's tasks. It may change how work is cut, but never a result.
    pub threads: usize,
    /// Bytes in a core's first-level data cache.
    pub l1: usize,
    /// Bytes in a core's second-level cache.
    pub l2: usize,
    /// Bytes in the shared last-level cache.
    pub l3: usize,
    /// Whether a core adds two vectors in each cycle on top of its two multiply-adds.
    pub spare_adders: bool,
    /// Bytes of constants in the whole program. They share the caches, so this tells how far away
    /// an operation's weights are when it starts.
    pub constant_bytes: usize,
}

impl Machine {
    /// A fixed machine with common cache sizes, for plans that must not depend on the host.
    pub const fn typical(level: Level, threads: usize) -> Self {
        Self {
            level,
            threads,
            l1: 32 << 10,
            l2: 512 << 10,
            l3: 32 << 20,
            spare_adders: false,
            constant_bytes: 0,
        }
    }

    /// This processor, with as many threads as the process's affinity and quota allow. Fails
    /// when `TREMULA_SIMD` names no level.
    pub fn host() -> Result<Self, String> {
        static HOST: LazyLock<Result<Machine, String>> = LazyLock::new(|| {
            let threads = thread::available_parallelism().map_or(1, NonZero::get);
            let typical = Machine::typical(Level::detect()?, threads);
            Ok(Machine {
                l1: cache_bytes(0).unwrap_or(typical.l1),
                l2: cache_bytes(2).unwrap_or(typical.l2),
                l3: cache_bytes(3).unwrap_or(typical.l3),
                spare_adders: typical.level == Level::Avx512 && is_zen_5_or_later(),
                ..typical
            })
        });
        HOST.clone()
    }
}

#[cfg(target_arch = "x86_64")]
fn is_zen_5_or_later() -> bool {
    use std::arch::x86_64::__cpuid;

    // SAFETY: every x86-64 has these two leaves.
    #[allow(unused_unsafe, reason = "older compilers ask for it")]
    let (vendor, signature) = unsafe { (__cpuid(0), __cpuid(1).eax) };
    let name = [vendor.ebx, vendor.edx, vendor.ecx].map(u32::to_le_bytes);
    let family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
    name.as_flattened() == b"AuthenticAMD" && family >= 0x1a
}

#[cfg(not(target_arch = "x86_64"))]
fn is_zen_5_or_later() -> bool {
    false
}

/// Linux numbers the caches: data, instruction, second level, third level.
fn cache_bytes(index: usize) -> Option<usize> {
    let size = fs::read_to_string(format!(
        "/sys/devices/system/cpu/cpu0/cache/index{index}/size"
    ));
    let kibibytes: NonZero<usize> = size.ok()?.trim().strip_suffix('K')?.parse().ok()?;
    Some(kibibytes.get() << 10)
}
