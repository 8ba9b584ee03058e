//! The Rust interface. The operators are tested from Python, where ONNX's own cases are.

mod manual;
mod session;
mod wire;
