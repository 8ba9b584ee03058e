//! The CPU device of tremula: a compiler from graphs to lists of kernel launches, and what runs them.
//!
//! | Stage | Module | Gives |
//! |---|---|---|
//! | Lower | `lower` | one flat list of steps over strided views (`ir`) |
//! | Optimise | `passes` | fewer steps, and the layout of each temporary |
//! | Plan | `plan` | the kernels of each step |
//! | Place | `arena`, `schedule` | addresses and instructions |
//! | Load | `constants`, `instance` | packed weights, and one engine's memory |
//! | Run | `instance`, `crew`, `team` | results |
//!
//! Users reach it through the `tremula` crate.

mod arena;
mod cache;
mod compiled;
mod constants;
mod crew;
mod host;
mod instance;
mod ir;
mod lower;
mod memory;
mod passes;
mod plan;
mod profile;
mod schedule;
mod team;

pub use cache::WeightCache;
pub use compiled::{Compiled, Options};
pub use crew::Interrupt;
pub use host::{Printer, Sink, Source};
pub use instance::{Input, Instance, Output};
pub use memory::check_memory;
pub use profile::peak;
