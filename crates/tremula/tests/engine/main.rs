//! Engines on the CPU: transfers, what the optimiser leaves, threads and limits.
mod engine;
mod optimiser;
mod threads;
