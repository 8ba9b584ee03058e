//! Typed options of the library calls.
//!
//! Each set is a plain struct with a builder method per field. Poplar's string keys and JSON parse
//! into the same structs, through the [`Options`] trait.
//!
//! ```
//! use tremula_graph::options::{ConvOptions, Options, Pass};
//!
//! let typed = ConvOptions::default().pass(Pass::InferenceFwd).available_memory_proportion(0.3);
//! let parsed = ConvOptions::from_json(r#"{"availableMemoryProportion": 0.3}"#)?;
//! assert_eq!(parsed.with("pass", "INFERENCE_FWD")?, typed);
//! # Ok::<(), tremula_graph::options::OptionError>(())
//! ```

mod constraints;
mod conv;
mod elementwise;
mod error;
pub mod json;
mod matmul;
#[cfg(test)]
mod tests;
mod value;

pub use constraints::{
    ChannelSplitConstraints, LevelConstraints, MethodConstraints, MethodType, PartitionConstraints,
    PlanConstraints, TransformConstraints,
};
pub use conv::{ConvOptions, CpuMethod, MultiConvOptions, PartialsType, Pass, PlanType};
pub use elementwise::{MapOptions, ReduceOptions, ScaledAddOptions};
pub use error::OptionError;
use json::Node;
pub use matmul::{FullyConnectedPass, MatMulOptions};
pub use value::OptionValue;

/// A set of options that can also be given as string keys and values.
pub trait Options: Default {
    /// The keys that this set accepts.
    const KEYS: &'static [&'static str];

    /// Sets one option from its text.
    fn set(&mut self, key: &str, value: &str) -> Result<(), OptionError>;

    /// Every key with its present value, as [`set`](Self::set) takes them.
    fn entries(&self) -> Vec<(&'static str, String)>;

    /// Refuses a field that was given an illegal value in Rust.
    fn validate(&self) -> Result<(), OptionError>;

    /// [`set`](Self::set), for chaining.
    fn with(mut self, key: &str, value: &str) -> Result<Self, OptionError> {
        self.set(key, value)?;
        Ok(self)
    }

    /// Sets the options that a JSON object names. `planConstraints` may be an object or a string.
    fn merge_json(&mut self, text: &str) -> Result<(), OptionError> {
        for (key, node) in text.parse::<Node>()?.members()? {
            match node {
                Node::Scalar(value) => self.set(key, value)?,
                Node::Null => return Err(OptionError::expected("a value", node).within(key)),
                _ => self.set(key, &node.to_string())?,
            }
        }
        Ok(())
    }

    /// The defaults, overridden by a JSON object.
    fn from_json(text: &str) -> Result<Self, OptionError> {
        let mut options = Self::default();
        options.merge_json(text)?;
        Ok(options)
    }
}

/// Declares a set of options. Each line reads `"key" => field: Type = default`.
#[doc(hidden)]
#[macro_export]
macro_rules! options {
    (
        $(#[$meta:meta])*
        pub struct $name:ident {
            $($(#[$field_meta:meta])* $key:literal => $field:ident: $ty:ty = $default:expr,)*
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        pub struct $name {
            $($(#[$field_meta])* #[doc = concat!("\n\nIts key is `", $key, "`.")] pub $field: $ty,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }

        impl $name {$(
            #[doc = concat!("Sets [`", stringify!($field), "`](field@Self::", stringify!($field), ").")]
            #[must_use]
            pub fn $field(mut self, value: impl Into<$ty>) -> Self {
                self.$field = value.into();
                self
            }
        )*}

        impl $crate::options::Options for $name {
            const KEYS: &'static [&'static str] = &[$($key),*];

            fn set(
                &mut self,
                key: &str,
                value: &str,
            ) -> ::std::result::Result<(), $crate::options::OptionError> {
                use $crate::options::{OptionError, OptionValue};
                match key {
                    $($key => self.$field = OptionValue::parse(value).map_err(|e| e.within(key))?,)*
                    _ => return Err(OptionError::unknown_key(key, Self::KEYS)),
                }
                Ok(())
            }

            fn entries(&self) -> Vec<(&'static str, String)> {
                vec![$(($key, $crate::options::OptionValue::print(&self.$field))),*]
            }

            fn validate(&self) -> ::std::result::Result<(), $crate::options::OptionError> {
                $($crate::options::OptionValue::check(&self.$field).map_err(|e| e.within($key))?;)*
                Ok(())
            }
        }

        // Validation refuses NaN, so options can be the key of a cache.
        impl Eq for $name {}

        impl ::std::hash::Hash for $name {
            fn hash<H: ::std::hash::Hasher>(&self, state: &mut H) {
                $crate::options::Options::entries(self).hash(state);
            }
        }

        /// One `key = value` a line.
        impl ::std::fmt::Display for $name {
            fn fmt(&self, f: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result {
                let entries = $crate::options::Options::entries(self);
                entries.iter().try_for_each(|(key, value)| writeln!(f, "{key} = {value}"))
            }
        }
    };
}
