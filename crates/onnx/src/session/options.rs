//! How a session compiles.

use tremula::EngineOptions;
use tremula_graph::options::{
    ConvOptions, FullyConnectedPass, MapOptions, MatMulOptions, Pass, ReduceOptions,
};

/// The options of a model's operations and engines, and the bounds on how many engines are kept.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SessionOptions {
    /// For each engine.
    pub engine: EngineOptions,
    /// For each convolution. The pass starts as `INFERENCE_FWD`.
    pub conv: ConvOptions,
    /// For each matmul. The pass starts as `INFERENCE_FWD`.
    pub matmul: MatMulOptions,
    /// For each map.
    pub map: MapOptions,
    /// For the `Reduce…` operators.
    pub reduce: ReduceOptions,
    /// The most idle engines that are kept; 64 at first. The one used longest ago goes first.
    pub max_engines: usize,
    /// The most memory that idle engines may hold besides their weights; 512 MiB at first. The
    /// last one used is always kept.
    pub max_engine_bytes: usize,
}

impl Default for SessionOptions {
    fn default() -> Self {
        let (mut conv, mut matmul) = (ConvOptions::default(), MatMulOptions::default());
        (conv.pass, matmul.fully_connected_pass) =
            (Pass::InferenceFwd, FullyConnectedPass::InferenceFwd);
        Self {
            engine: EngineOptions::default(),
            conv,
            matmul,
            map: MapOptions::default(),
            reduce: ReduceOptions::default(),
            max_engines: 64,
            max_engine_bytes: 512 << 20,
        }
    }
}
