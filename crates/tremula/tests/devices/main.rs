//! The library's behaviour, tested from one body on every device, with the optimiser on and off.

mod case;
mod control;
mod expressions;
mod fuzz;
mod indexing;
mod products;
mod random;
mod reductions;
mod vertices;
