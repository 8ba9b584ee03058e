//! What a compiled graph costs, as plain data, and the ways to show it.
//!
//! Every device fills the same [`Profile`]. It prints as a text summary.

#![forbid(unsafe_code)]

mod profile;

pub use profile::{
    Cycles, Hardware, Host, LiveVariable, Memory, PlanReport, Profile, ProgramProfile, Step,
    TileBytes, Tiles,
};
