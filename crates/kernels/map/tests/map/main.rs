//! The element-wise kernels against the reference, and their methods against each other.

mod accuracy;
mod formulas;
mod functions;
mod layouts;
mod operations;
mod support;
