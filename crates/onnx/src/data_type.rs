//! ONNX's element types, and how they map to tremula's.

use std::fmt;

use tremula_graph::{Error, Result};
use tremula_types::{ElementType, Minifloat, QuarterFormat, QuarterMetadata};

use ElementType::*;
use QuarterFormat::{F143, F152};

/// The element type of an ONNX tensor. It prints as ONNX spells it, such as `int64`.
///
/// This says more than an [`ElementType`] only for the two FNUZ formats, which are both quarter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DataType {
    element_type: ElementType,
    format: QuarterFormat,
}

/// Each type's name, at the index that is its code in a file.
const CODES: [(&str, Option<DataType>); 29] = [
    ("undefined", None),
    ("float", plain(Float)),
    ("uint8", plain(U8)),
    ("int8", plain(I8)),
    ("uint16", plain(U16)),
    ("int16", plain(I16)),
    ("int32", plain(I32)),
    ("int64", plain(I64)),
    ("string", None),
    ("bool", plain(Bool)),
    ("float16", plain(Half)),
    ("double", plain(Double)),
    ("uint32", plain(U32)),
    ("uint64", plain(U64)),
    ("complex64", None),
    ("complex128", None),
    ("bfloat16", plain(BFloat16)),
    ("float8e4m3fn", plain(E4m3fn)),
    ("float8e4m3fnuz", Some(DataType::quarter(F143))),
    ("float8e5m2", plain(E5m2)),
    ("float8e5m2fnuz", Some(DataType::quarter(F152))),
    ("uint4", None),
    ("int4", None),
    ("float4e2m1", None),
    ("float8e8m0", None),
    ("uint2", None),
    ("int2", None),
    ("float6e2m3", None),
    ("float6e3m2", None),
];

const fn plain(element_type: ElementType) -> Option<DataType> {
    Some(DataType {
        element_type,
        format: F143,
    })
}

impl DataType {
    /// A quarter at scale 0: `float8e4m3fnuz` or `float8e5m2fnuz`.
    pub const fn quarter(format: QuarterFormat) -> Self {
        Self {
            element_type: Quarter,
            format,
        }
    }

    /// The type that tremula holds the elements in.
    pub fn element_type(self) -> ElementType {
        self.element_type
    }

    /// The format and scale, for the two types that are held as quarter.
    pub fn metadata(self) -> Option<QuarterMetadata> {
        QuarterMetadata::new(self.format, 0).filter(|_| self.element_type == Quarter)
    }

    /// The encoding of a floating-point type narrower than float.
    pub fn minifloat(self) -> Option<Minifloat> {
        self.metadata()
            .map(QuarterMetadata::minifloat)
            .or(self.element_type.minifloat())
    }

    pub(crate) fn from_code(code: i64) -> Result<Self> {
        match usize::try_from(code).ok().and_then(|code| CODES.get(code)) {
            Some(&(_, Some(data_type))) => Ok(data_type),
            Some((name, None)) => Err(Error::unsupported(format_args!("element type {name}"))),
            None => Err(Error::unsupported(format_args!(
                "element type number {code}"
            ))),
        }
    }
}

/// Quarter stands for `float8e4m3fnuz`.
impl From<ElementType> for DataType {
    fn from(element_type: ElementType) -> Self {
        Self {
            element_type,
            format: F143,
        }
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let named = CODES
            .iter()
            .find(|(_, data_type)| *data_type == Some(*self));
        f.pad(named.map_or(self.element_type.name(), |(name, _)| name))
    }
}
