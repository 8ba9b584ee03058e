//! A model of tiled chips: what plan a graph gets, whether it fits, and how many cycles it takes.

#![forbid(unsafe_code)]

mod chip;

pub use chip::{Chip, ChipError};
