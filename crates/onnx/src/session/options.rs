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
    /// The most sets of input shapes that stay compiled; 32 at first. The one used longest ago goes
    /// first, unless it packed many weights.
    pub max_shapes: usize,
    /// The most working memory that the engines of other shapes keep when a new one is loaded;
    /// 16 MiB at first. Loading an engine again for a compiled shape costs only that memory.
    pub max_idle_bytes: usize,
    /// The most memory for weights that different shapes need packed differently; 512 MiB at first.
    /// Two packings are kept whatever their size.
    pub max_packed_bytes: usize,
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
            max_shapes: 32,
            max_idle_bytes: 16 << 20,
            max_packed_bytes: 512 << 20,
        }
    }
}
