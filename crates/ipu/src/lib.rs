//! A model of tiled chips: what plan a graph gets, whether it fits, and how many cycles it takes.
//!
//! [`Model::compile`] plans every convolution (`plan`), places the variables and turns each
//! operation into rounds of sync, exchange and compute (`tiles`). That needs no tensor data. For
//! real values, [`Model::lower`] rewrites the programs into the plans' pieces (`values`), which any
//! device that computes can run.
//!
//! ```
//! use tremula_graph::options::MatMulOptions;
//! use tremula_graph::{ElementType, Graph, Sequence};
//! use tremula_ipu::{Chip, Model};
//!
//! let chip = Chip::ipu2();
//! let (graph, mut program) = (Graph::new(chip.target()?), Sequence::new());
//! let a = graph.variable(ElementType::Half, &[1024, 1024], "a")?;
//! let b = graph.variable(ElementType::Half, &[1024, 256], "b")?;
//! graph.matmul(&mut program, &a, &b, &MatMulOptions::default())?;
//!
//! let model = Model::compile(&chip, graph.definition(), &[program])?;
//! model.check_fits()?;
//! println!("{} cycles", model.profile().programs[0].pass_cycles());
//! # Ok::<(), tremula_graph::Error>(())
//! ```

#![forbid(unsafe_code)]

mod chip;
mod model;
mod plan;
mod tiles;
mod timing;
mod values;

pub use chip::Chip;
pub use model::Model;
pub use values::Lowered;
