//! What can be checked of a graph without running it.

mod conv;
mod mapping;
mod mistakes;
mod views;
