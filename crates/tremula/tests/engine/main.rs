//! Engines on the CPU: transfers, what the optimiser leaves, threads and limits.
mod attention;
mod bands;
mod engine;
mod limits;
mod optimiser;
mod threads;
mod zeros;
