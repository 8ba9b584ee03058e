//! What a compiled graph costs, as plain data, and the ways to show it.
//!
//! Every device fills the same [`Profile`]. It prints as a text summary, and gives a
//! [Chrome trace](Profile::chrome_trace) and a self-contained [page](Profile::html).

#![forbid(unsafe_code)]

mod files;
mod page;
mod profile;
mod summary;
mod timeline;
mod trace;
mod units;

pub use files::write_file;
pub use profile::{
    Cycles, Hardware, Host, LiveVariable, Memory, PlanReport, Profile, ProgramProfile, Step,
    TileBytes, Tiles,
};
pub use summary::SummaryOptions;
