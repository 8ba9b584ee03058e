//! Plans for convolutions and matmuls.

use tremula_graph::{Error, Result};
use tremula_kernel::Machine;

use super::{Change, Plan};
use crate::ir::{Convolution, Problem};

pub fn plan(_: &Convolution, _: &Problem, _: &[Change], _: &Machine) -> Result<Plan> {
    Err(Error::unsupported(
        "the convolution and matmul kernels are not connected yet",
    ))
}
