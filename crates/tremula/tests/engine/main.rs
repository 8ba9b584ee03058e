//! x
mod engine;
mod optimiser;
mod threads;
