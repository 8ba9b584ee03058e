//! The operators: a file for each family, each with its part of the one table.

mod activation;
mod arithmetic;
mod attention;
mod cast;
mod control;
mod convolution;

mod generate;
mod indexing;
mod linear_attention;
mod loss;
mod matmul;
mod norm;
mod pooling;
mod quantise;
mod recurrent;
mod reduce;
mod resize;
mod sample;
mod select;
mod sequence;
mod signal;
mod views;
mod window;

use std::sync::LazyLock;

use rustc_hash::FxHashMap;
use tremula_graph::{Error, Result, Tensor};

use crate::import::{Op, Value};
use crate::model::Node;

/// The oldest opset of ONNX's own domain that is read in full.
pub const OLDEST_OPSET: i64 = 7;
/// The newest opset of ONNX's own domain whose meaning is known.
pub const NEWEST_OPSET: i64 = 29;

const FAMILIES: &[(&str, &[&[Operator]])] = &[
    ("Arithmetic and logic", &[arithmetic::OPERATORS]),
    ("Activations", &[activation::OPERATORS]),
    (
        "Types and quantisation",
        &[cast::OPERATORS, quantise::OPERATORS],
    ),
    ("Products", &[matmul::OPERATORS]),
    (
        "Convolution and pooling",
        &[convolution::OPERATORS, pooling::OPERATORS],
    ),
    (
        "Normalisation and losses",
        &[norm::OPERATORS, loss::OPERATORS],
    ),
    (
        "Attention and recurrence",
        &[
            attention::OPERATORS,
            linear_attention::OPERATORS,
            recurrent::OPERATORS,
        ],
    ),
    ("Reductions", &[reduce::OPERATORS]),
    ("Views", &[views::OPERATORS]),
    ("Indexing", &[indexing::OPERATORS]),
    ("Selection by value", &[select::OPERATORS]),
    ("Resampling", &[resize::OPERATORS, sample::OPERATORS]),
    ("Signals", &[signal::OPERATORS]),
    ("Constants and random numbers", &[generate::OPERATORS]),
    (
        "Control flow and sequences",
        &[control::OPERATORS, sequence::OPERATORS],
    ),
];

/// The operators that can be imported: each family's name, with its operators' names in order.
pub fn operators() -> impl Iterator<Item = (&'static str, Vec<&'static str>)> {
    FAMILIES.iter().map(|(family, tables)| {
        let mut names: Vec<_> = tables
            .iter()
            .copied()
            .flatten()
            .map(|operator| operator.name)
            .collect();
        names.sort_unstable();
        (*family, names)
    })
}

#[derive(Debug)]
pub(crate) struct Operator {
    /// Outside ONNX's own domain, the domain and a dot come first.
    pub name: &'static str,
    lower: Lower,
}

#[derive(Debug)]
enum Lower {
    One(fn(&mut Op) -> Result<Tensor>),
    Many(fn(&mut Op) -> Result<Vec<Tensor>>),
    Values(fn(&mut Op) -> Result<Vec<Value>>),
}

const fn one(name: &'static str, lower: fn(&mut Op) -> Result<Tensor>) -> Operator {
    Operator {
        name,
        lower: Lower::One(lower),
    }
}

const fn many(name: &'static str, lower: fn(&mut Op) -> Result<Vec<Tensor>>) -> Operator {
    Operator {
        name,
        lower: Lower::Many(lower),
    }
}

const fn values(name: &'static str, lower: fn(&mut Op) -> Result<Vec<Value>>) -> Operator {
    Operator {
        name,
        lower: Lower::Values(lower),
    }
}

static BY_NAME: LazyLock<FxHashMap<&str, &Operator>> = LazyLock::new(|| {
    let all = FAMILIES
        .iter()
        .flat_map(|(_, tables)| tables.iter().copied().flatten());
    all.map(|operator| (operator.name, operator)).collect()
});

/// Operators that have not changed since before the oldest opset, so that a model of them alone may name an older one.
const UNCHANGED: [&str; 1] = ["Not"];

/// `opset` is the version of `domain` that the model imports.
pub(crate) fn find(domain: &str, op_type: &str, opset: Option<i64>) -> Result<&'static Operator> {
    let name = if domain.is_empty() {
        op_type.to_owned()
    } else {
        format!("{domain}.{op_type}")
    };
    let operator = BY_NAME
        .get(&*name)
        .ok_or_else(|| Error::unsupported(format_args!("operator {}", name.escape_debug())))?;
    let opset = opset.ok_or_else(|| {
        Error::invalid(format_args!(
            "the model is cut or corrupt: it gives no opset for {name}"
        ))
    })?;
    let opsets = match domain {
        "" if UNCHANGED.contains(&op_type) => 1..=NEWEST_OPSET,
        "" => OLDEST_OPSET..=NEWEST_OPSET,
        _ => 1..=1,
    };
    if !opsets.contains(&opset) {
        return Err(Error::unsupported(format_args!(
            "opset {opset} (it reads {} to {})",
            opsets.start(),
            opsets.end()
        )));
    }
    Ok(operator)
}

impl Operator {
    pub fn identity() -> &'static Self {
        BY_NAME["Identity"]
    }

    pub fn lower(&self, op: &mut Op) -> Result<Vec<Value>> {
        match self.lower {
            Lower::One(lower) => Ok(vec![Value::Tensor(lower(op)?)]),
            Lower::Many(lower) => Ok(lower(op)?.into_iter().map(Value::Tensor).collect()),
            Lower::Values(lower) => lower(op),
        }
    }
}

/// The types that a node's attributes name and tremula lacks.
pub(crate) fn lacking_types(node: &Node) -> impl Iterator<Item = Error> {
    ["to", "dtype", "output_dtype", "output_datatype"]
        .into_iter()
        .filter_map(|name| node.data_type(name).err())
}
