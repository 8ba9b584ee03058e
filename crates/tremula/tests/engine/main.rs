//! Engines on the CPU: transfers, what the optimiser leaves, threads and limits.
mod attention;
mod engine;
mod optimiser;
mod threads;
