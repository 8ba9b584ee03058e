//! The kinds of value that an option can have.

use std::path::PathBuf;

use super::OptionError;

/// A value that is read from, and printed as, an option's text.
pub trait OptionValue: Sized {
    /// Reads the text.
    fn parse(text: &str) -> Result<Self, OptionError>;

    /// Text that [`parse`](Self::parse) reads back as this value.
    fn print(&self) -> String;

    /// Refuses a value that was set in Rust and that `parse` would not give.
    fn check(&self) -> Result<(), OptionError> {
        Ok(())
    }
}

macro_rules! parsed_by_std {
    ($($ty:ty => $expected:literal),* $(,)?) => {$(
        impl OptionValue for $ty {
            fn parse(text: &str) -> Result<Self, OptionError> {
                text.trim().parse().map_err(|_| OptionError::expected($expected, format!("`{text}`")))
            }

            fn print(&self) -> String {
                self.to_string()
            }
        }
    )*};
}

parsed_by_std! {
    bool => "true or false",
    i32 => "a whole number",
    u32 => "a whole number from 0 to 4294967295",
    usize => "a whole number, 0 or more",
    String => "text",
}

/// Every real-valued option is a proportion or a tolerance, so none may be negative.
impl OptionValue for f64 {
    fn parse(text: &str) -> Result<Self, OptionError> {
        (text.trim().parse().ok())
            .filter(|value: &f64| value.is_finite() && *value >= 0.0)
            .ok_or_else(|| OptionError::expected("a number, 0 or more", format!("`{text}`")))
    }

    fn print(&self) -> String {
        self.to_string()
    }

    fn check(&self) -> Result<(), OptionError> {
        Self::parse(&self.print()).map(drop)
    }
}

impl OptionValue for PathBuf {
    fn parse(text: &str) -> Result<Self, OptionError> {
        Ok(text.into())
    }

    fn print(&self) -> String {
        self.display().to_string()
    }
}

/// The empty string stands for `None`.
impl<T: OptionValue> OptionValue for Option<T> {
    fn parse(text: &str) -> Result<Self, OptionError> {
        (!text.is_empty()).then(|| T::parse(text)).transpose()
    }

    fn print(&self) -> String {
        self.as_ref().map(T::print).unwrap_or_default()
    }

    fn check(&self) -> Result<(), OptionError> {
        self.as_ref().map_or(Ok(()), T::check)
    }
}

/// Declares an enumeration whose variants have case-sensitive names as option values.
#[doc(hidden)]
#[macro_export]
macro_rules! choices {
    (
        $(#[$meta:meta])*
        pub enum $name:ident { $($(#[$variant_meta:meta])* $variant:ident = $text:literal,)* }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum $name { $($(#[$variant_meta])* $variant,)* }

        impl $name {
            /// Every variant.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Its name as an option's value.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $text,)* }
            }
        }

        impl ::std::fmt::Display for $name {
            fn fmt(&self, f: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result {
                f.pad(self.name())
            }
        }

        impl ::std::str::FromStr for $name {
            type Err = $crate::options::OptionError;

            fn from_str(text: &str) -> ::std::result::Result<Self, Self::Err> {
                Self::ALL.iter().copied().find(|choice| choice.name() == text).ok_or_else(|| {
                    let expected = format!("one of {}", [$($text),*].join(", "));
                    $crate::options::OptionError::expected(&expected, format!("`{text}`"))
                })
            }
        }

        impl $crate::options::OptionValue for $name {
            fn parse(text: &str) -> ::std::result::Result<Self, $crate::options::OptionError> {
                text.parse()
            }

            fn print(&self) -> String {
                self.name().into()
            }
        }
    };
}
