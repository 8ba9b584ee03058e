//! The CPU device of tremula.
