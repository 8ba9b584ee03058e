//! Reading JSON as people and Poplar's tools write it.
//!
//! Any number or boolean may be quoted, the text may open with a byte-order mark, and every error
//! carries the dotted path of the value at fault.

use std::fmt;
use std::str::FromStr;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};

use super::{OptionError, OptionValue};

/// The longest JSON text that is read, in bytes.
pub const MAX_JSON_BYTES: usize = 1 << 20;

type Result<T> = std::result::Result<T, OptionError>;

/// A JSON value. Scalars are kept as text, since quoting them makes no difference.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Node {
    /// `null`.
    Null,
    /// A string, a number or a boolean.
    Scalar(String),
    /// An array.
    Array(Vec<Node>),
    /// An object's members in the order written. No key occurs twice.
    Object(Vec<(String, Node)>),
}

impl FromStr for Node {
    type Err = OptionError;

    fn from_str(text: &str) -> Result<Self> {
        if text.len() > MAX_JSON_BYTES {
            let problem = format!("the JSON is longer than the limit of {MAX_JSON_BYTES} bytes");
            return Err(OptionError::new("", problem));
        }
        serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| OptionError::new("", format!("invalid JSON: {error}")))
    }
}

impl Node {
    /// Reads a scalar as an option's value is read.
    pub fn value<T: OptionValue>(&self) -> Result<T> {
        match self {
            Self::Scalar(text) => T::parse(text),
            _ => Err(OptionError::expected("a single value", self)),
        }
    }

    /// Reads `true`, `false`, `1` or `0`.
    pub fn boolean(&self) -> Result<bool> {
        match self {
            Self::Scalar(text) if text == "1" || text == "0" => Ok(text == "1"),
            _ => self.value(),
        }
    }

    /// Reads an array with `read`. Poplar writes an empty one as `""`.
    pub fn array<T>(&self, read: impl Fn(&Self) -> Result<T>) -> Result<Vec<T>> {
        match self {
            Self::Array(items) => (items.iter().enumerate())
                .map(|(index, item)| read(item).map_err(|error| error.within(&index.to_string())))
                .collect(),
            Self::Scalar(text) if text.is_empty() => Ok(Vec::new()),
            _ => Err(OptionError::expected("an array", self)),
        }
    }

    /// An object's members, whatever their keys.
    pub fn members(&self) -> Result<&[(String, Self)]> {
        match self {
            Self::Object(members) => Ok(members),
            _ => Err(OptionError::expected("an object", self)),
        }
    }

    /// Checks that this is an object with no key outside `known`.
    pub fn object(&self, known: &[&str]) -> Result<&Self> {
        match self
            .members()?
            .iter()
            .find(|(key, _)| !known.contains(&key.as_str()))
        {
            Some((key, _)) => Err(OptionError::unknown_key(key, known)),
            None => Ok(self),
        }
    }

    /// Reads the member `key` with `read`, if it is there.
    pub fn optional<T>(
        &self,
        key: &str,
        read: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<Option<T>> {
        let member = self.members()?.iter().find(|(name, _)| name == key);
        member
            .map(|(_, node)| read(node).map_err(|error| error.within(key)))
            .transpose()
    }

    /// Reads the member `key` with `read`. It must be there.
    pub fn required<T>(&self, key: &str, read: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        self.optional(key, read)?
            .ok_or_else(|| OptionError::new(key, "this key is missing"))
    }
}

/// Compact JSON, with numbers and booleans bare.
impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        serde_json::Value::from(self).fmt(f)
    }
}

impl From<&Node> for serde_json::Value {
    fn from(node: &Node) -> Self {
        match node {
            Node::Null => Self::Null,
            Node::Scalar(text) => (text.parse().map(Self::Number))
                .or_else(|_| text.parse().map(Self::Bool))
                .unwrap_or_else(|_| text.as_str().into()),
            Node::Array(items) => items.iter().map(Self::from).collect(),
            Node::Object(members) => members
                .iter()
                .map(|(key, node)| (key.clone(), Self::from(node)))
                .collect(),
        }
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

macro_rules! visit_scalars {
    ($($method:ident: $ty:ty),*) => {$(
        fn $method<E>(self, value: $ty) -> std::result::Result<Node, E> {
            Ok(Node::Scalar(value.to_string()))
        }
    )*};
}

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    visit_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> std::result::Result<Node, E> {
        Ok(Node::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> std::result::Result<Node, A::Error> {
        std::iter::from_fn(|| seq.next_element().transpose())
            .collect::<std::result::Result<_, _>>()
            .map(Node::Array)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> std::result::Result<Node, A::Error> {
        let mut members = Vec::new();
        let mut seen = std::collections::HashSet::new();
        while let Some((key, node)) = map.next_entry::<String, Node>()? {
            if !seen.insert(key.clone()) {
                return Err(de::Error::custom(format!("the key `{key}` occurs twice")));
            }
            members.push((key, node));
        }
        Ok(Node::Object(members))
    }
}
