//! Nodes, their attributes, and the graphs that they make up.

use std::fmt;

use tremula_graph::{Error, Result};

use crate::ops::Operator;
use crate::{Array, DataType};

/// Numbers the values of a whole model, so that a subgraph reads outer ones like its own.
pub(crate) type ValueId = usize;

/// The main graph or a subgraph, with its nodes in an order that can run.
#[derive(Debug)]
pub(crate) struct Body {
    pub inputs: Vec<ValueId>,
    pub outputs: Vec<ValueId>,
    pub nodes: Vec<Node>,
}

#[derive(Debug)]
pub(crate) struct Node {
    pub operator: &'static Operator,
    pub opset: i64,
    /// The node's own name, or else that of its first output.
    pub name: String,
    pub inputs: Vec<Option<ValueId>>,
    pub outputs: Vec<Option<ValueId>>,
    pub attributes: Vec<(String, Attribute)>,
}

/// A single number or text is held as a list of one.
#[derive(Debug)]
pub(crate) enum Attribute {
    Ints(Vec<i64>),
    Floats(Vec<f32>),
    Texts(Vec<String>),
    Array(Array),
    Body(Body),
}

/// An attribute of the wrong kind reads as absent.
impl Node {
    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes
            .iter()
            .find(|(key, _)| key == name)
            .map(|(_, value)| value)
    }

    pub fn ints(&self, name: &str) -> Option<&[i64]> {
        let Attribute::Ints(values) = self.attribute(name)? else {
            return None;
        };
        Some(values)
    }

    pub fn floats(&self, name: &str) -> Option<&[f32]> {
        let Attribute::Floats(values) = self.attribute(name)? else {
            return None;
        };
        Some(values)
    }

    pub fn texts(&self, name: &str) -> Option<&[String]> {
        let Attribute::Texts(values) = self.attribute(name)? else {
            return None;
        };
        Some(values)
    }

    pub fn int(&self, name: &str) -> Option<i64> {
        self.ints(name)?.first().copied()
    }

    pub fn int_or(&self, name: &str, default: i64) -> i64 {
        self.int(name).unwrap_or(default)
    }

    pub fn flag(&self, name: &str) -> bool {
        self.int_or(name, 0) != 0
    }

    pub fn float(&self, name: &str) -> Option<f64> {
        self.floats(name)?.first().map(|&value| value.into())
    }

    /// Defaults are floats in ONNX's schemas too.
    pub fn float_or(&self, name: &str, default: f32) -> f64 {
        self.float(name).unwrap_or(default.into())
    }

    pub fn text_or<'a>(&'a self, name: &str, default: &'a str) -> &'a str {
        self.texts(name)
            .and_then(<[_]>::first)
            .map_or(default, String::as_str)
    }

    /// The value paired with the attribute's text. The first choice is the default.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let text = self.text_or(name, choices[0].0);
        let chosen = choices.iter().find(|(key, _)| *key == text);
        chosen
            .map(|&(_, value)| value)
            .ok_or_else(|| Error::unsupported(format_args!("{name} {text:?} is not supported")))
    }

    /// A count that the node must have, of at least 1.
    pub fn positive(&self, name: &str) -> Result<usize> {
        let count = self
            .int(name)
            .and_then(|count| usize::try_from(count).ok())
            .filter(|&count| count > 0);
        count.ok_or_else(|| {
            Error::invalid(format_args!(
                "attribute {name} must be given, and be positive"
            ))
        })
    }

    pub fn data_type(&self, name: &str) -> Result<Option<DataType>> {
        self.int(name)
            .filter(|&code| code != 0)
            .map(DataType::from_code)
            .transpose()
    }

    pub fn body(&self, name: &str) -> Result<&Body> {
        match self.attribute(name) {
            Some(Attribute::Body(body)) => Ok(body),
            _ => Err(Error::invalid(format_args!("attribute {name} is missing"))),
        }
    }

    /// Whether output `index` is asked for.
    pub fn has_output(&self, index: usize) -> bool {
        self.outputs.get(index).is_some_and(Option::is_some)
    }

    /// Every value that the node reads, in its subgraphs too.
    pub fn reads(&self) -> Vec<ValueId> {
        let mut values: Vec<_> = self.inputs.iter().flatten().copied().collect();
        for (_, attribute) in &self.attributes {
            if let Attribute::Body(body) = attribute {
                values.extend(body.reads());
            }
        }
        values
    }
}

impl Body {
    /// Every value that is read or returned, once for each use.
    pub fn reads(&self) -> impl Iterator<Item = ValueId> {
        self.nodes
            .iter()
            .flat_map(Node::reads)
            .chain(self.outputs.iter().copied())
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} node {:?}", self.operator.name, self.name)
    }
}
