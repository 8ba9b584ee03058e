//! The instruction sets, and the choice among them at run time.

use std::{env, fmt};

/// An instruction set that kernels are compiled for.
///
/// Only [`Level::available`] and [`Level::detect`] give one that is safe to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Level {
    /// What every processor of the architecture has: SSE2 on x86-64, and plain Rust elsewhere.
    Portable,
    /// AArch64's 128-bit vectors.
    Neon,
    /// 256-bit vectors, with FMA and F16C.
    Avx2,
    /// 512-bit vectors, from Ice Lake and Zen 4 on.
    Avx512,
}

impl Level {
    const ALL: [Self; 4] = [Self::Portable, Self::Neon, Self::Avx2, Self::Avx512];

    /// The levels that this processor runs, lowest first.
    pub fn available() -> Vec<Self> {
        Self::ALL
            .into_iter()
            .filter(|level| level.is_available())
            .collect()
    }

    /// The highest available level that is not above the one `TREMULA_SIMD` names.
    pub fn detect() -> Result<Self, String> {
        let mut levels = Self::available();
        if let Some(name) = env::var_os("TREMULA_SIMD").filter(|name| !name.is_empty()) {
            let named = Self::ALL
                .into_iter()
                .find(|level| name.eq_ignore_ascii_case(level.name()));
            let cap = named.ok_or_else(|| {
                let choices = Self::ALL.map(Self::name).join(", ");
                format!("TREMULA_SIMD is {name:?}; the levels are {choices}")
            })?;
            levels.retain(|&level| level <= cap);
        }
        levels
            .pop()
            .ok_or_else(|| "this build has no kernels for this processor".into())
    }

    /// The name that `TREMULA_SIMD` takes.
    pub const fn name(self) -> &'static str {
        ["portable", "neon", "avx2", "avx512"][self as usize]
    }

    /// Floats in a vector.
    pub const fn lanes(self) -> usize {
        [4, 4, 8, 16][self as usize]
    }

    /// The aligned runs of lanes that [`Isa::shuffle`](crate::Isa::shuffle) works within.
    pub const fn shuffle_span(self) -> usize {
        [4, 4, 4, 16][self as usize]
    }

    /// Vector registers.
    pub const fn registers(self) -> usize {
        [16, 32, 16, 32][self as usize]
    }

    fn is_available(self) -> bool {
        let found = fearless_simd::Level::new();
        match self {
            Self::Portable => true,
            #[cfg(target_arch = "aarch64")]
            Self::Neon => found.as_neon().is_some(),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => found.as_avx2().is_some(),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => found.as_avx512().is_some(),
            _ => false,
        }
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// The [`Isa`](crate::Isa) of each level. A level that is not built stands for one that is, so
/// that it adds no copy of a kernel.
pub mod tokens {
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    pub use fearless_simd::Fallback as Neon;
    #[cfg(target_arch = "aarch64")]
    pub use fearless_simd::aarch64::Neon;
    #[cfg(target_arch = "x86_64")]
    pub use fearless_simd::x86::{Avx2, Avx512, Sse2 as Portable, Sse2 as Neon};
    #[cfg(not(target_arch = "x86_64"))]
    pub use fearless_simd::{Fallback as Portable, Fallback as Avx2, Fallback as Avx512};
}

/// Evaluates an expression with a type name standing for a level's [`Isa`](crate::Isa):
/// `for_level!(machine.level, S => add_rows::<S> as unsafe fn(&Rows))`.
#[macro_export]
macro_rules! for_level {
    ($level:expr, $isa:ident => $body:expr) => {
        $crate::for_level!($level, $isa, $body, Portable Neon Avx2 Avx512)
    };
    ($level:expr, $isa:ident, $body:expr, $($name:ident)*) => {
        match $level {
            $($crate::Level::$name => {
                type $isa = $crate::tokens::$name;
                $body
            })*
        }
    };
}
