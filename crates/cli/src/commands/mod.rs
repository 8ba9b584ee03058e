//! One module for each command.

pub mod map_check;
pub mod matmul;
pub mod multi_conv;
pub mod network;
pub mod reduce_check;
pub mod run;
