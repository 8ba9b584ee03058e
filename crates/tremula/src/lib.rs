//! Plan and compile tensor graphs ahead of time, for CPUs and tiled-chip models.
//!
//! Build a [`Graph`] and its programs, compile them into an [`Engine`] for a [`Device`], and run
//! them as often as you like.
//!
//! ```
//! use tremula::prelude::*;
//!
//! let device = Device::cpu();
//! let graph = Graph::new(device.target());
//! let mut program = Sequence::new();
//! let x = graph.variable(ElementType::Float, &[2, 3], "x")?;
//! let y = graph.map(&mut program, (2.0 * &x - 3.0).relu())?;
//! let sums = graph.reduce(&mut program, &y, &[1], ReduceOp::Add)?;
//! let input = graph.host_write::<f32>(&x, "x")?;
//! let output = graph.host_read::<f32>(&sums, "sums")?;
//!
//! let mut engine = Engine::new(&device, &graph, [&program])?;
//! engine.write(&input, &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0])?;
//! engine.run(0)?;
//! assert_eq!(engine.read(&output)?, [4.0, 21.0]);
//! # Ok::<(), tremula::Error>(())
//! ```
#![forbid(unsafe_code)]

mod device;
mod engine;
mod engine_options;
mod executable;
mod modelled;
mod streams;

pub use device::{Device, DeviceOptions};
pub use engine::Engine;
pub use engine_options::EngineOptions;
pub use executable::Executable;
pub use streams::Collected;
pub use tremula_cpu::{Input, Interrupt, Output, WeightCache, check_memory};
pub use tremula_graph::*;
pub use tremula_ipu::Chip;
pub use tremula_kernel::Peak;
#[doc(inline)]
pub use tremula_layers as layers;
#[doc(inline)]
pub use tremula_report as report;
pub use tremula_report::Profile;

/// The names that most programs need.
pub mod prelude {
    pub use crate::conv::ConvParams;
    pub use crate::options::{ConvOptions, MatMulOptions, Options};
    pub use crate::{
        ComputeSet, Device, ElementType, Engine, EngineOptions, Executable, Expr, Graph, Input,
        Output, ReduceOp, Sequence, Tensor, Vertex, bf16, f16,
    };
}

/// The manual's examples run as doc tests. Nothing else reads these files, which are not packaged.
#[cfg(doctest)]
mod manual {
    macro_rules! pages {
        ($($name:ident: $path:literal,)*) => {$(
            #[doc = include_str!(concat!("../../../", $path))]
            mod $name {}
        )*};
    }

    pages! {
        readme: "README.md",
        options: "docs/options.md",
        profiling: "docs/profiling.md",
        programming_model: "docs/programming-model.md",
        random: "docs/random.md",
        reductions: "docs/reductions.md",
        rust: "docs/rust.md",
    }
}
