//! NumPy's dtypes and tremula's element types.

use numpy::{PyArrayDescr, PyArrayDescrMethods};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use tremula::ElementType::*;
use tremula::{ElementType, Error, QuarterFormat};
use tremula_onnx::DataType;

use crate::error::Result;

/// NumPy's own types, each with its kind character.
const NUMPY_TYPES: [(u8, ElementType); 12] = [
    (b'f', Float),
    (b'f', Double),
    (b'f', Half),
    (b'i', I64),
    (b'i', I32),
    (b'i', I16),
    (b'i', I8),
    (b'u', U64),
    (b'u', U32),
    (b'u', U16),
    (b'u', U8),
    (b'b', Bool),
];
/// NumPy numbers the types that other packages register from here on.
const FIRST_REGISTERED_TYPE: i32 = 256;

/// The types that the `ml_dtypes` package provides, with their names there.
fn ml_types() -> [(DataType, &'static str); 5] {
    [
        (BFloat16.into(), "bfloat16"),
        (E4m3fn.into(), "float8_e4m3fn"),
        (E5m2.into(), "float8_e5m2"),
        (DataType::quarter(QuarterFormat::F143), "float8_e4m3fnuz"),
        (DataType::quarter(QuarterFormat::F152), "float8_e5m2fnuz"),
    ]
}

/// The type of a dtype's elements, whatever their byte order.
pub fn from_numpy(dtype: &Bound<'_, PyArrayDescr>) -> Result<DataType> {
    let found = if dtype.num() < FIRST_REGISTERED_TYPE {
        let (kind, size) = (dtype.kind(), dtype.itemsize());
        NUMPY_TYPES
            .iter()
            .find(|&&(its_kind, ty)| (its_kind, ty.size()) == (kind, size))
            .map(|&(_, ty)| ty.into())
    } else {
        let is_same =
            |&ty: &DataType| to_numpy(dtype.py(), ty).is_ok_and(|other| other.num() == dtype.num());
        ml_types().into_iter().map(|(ty, _)| ty).find(is_same)
    };
    Ok(found.ok_or_else(|| {
        Error::unsupported(format_args!(
            "tremula has no element type for dtype {dtype}"
        ))
    })?)
}

/// The dtype in native byte order. `ml_dtypes` is imported only for a type that needs it.
pub fn to_numpy(py: Python<'_>, data_type: DataType) -> Result<&Bound<'_, PyArrayDescr>> {
    static NUMPY: [PyOnceLock<Py<PyArrayDescr>>; 12] = [const { PyOnceLock::new() }; 12];
    static ML: [PyOnceLock<Py<PyArrayDescr>>; 5] = [const { PyOnceLock::new() }; 5];
    let element_type = data_type.element_type();
    let dtype = match NUMPY_TYPES
        .iter()
        .zip(&NUMPY)
        .find(|((_, ty), _)| *ty == element_type)
    {
        Some((&(kind, _), cached)) => cached.get_or_try_init(py, || {
            PyArrayDescr::new(py, format!("{}{}", char::from(kind), element_type.size()))
                .map(Bound::unbind)
        }),
        None => {
            let found = ml_types()
                .into_iter()
                .zip(&ML)
                .find(|((ty, _), _)| *ty == data_type);
            let ((_, name), cached) = found
                .ok_or_else(|| Error::unsupported(format_args!("NumPy has no {data_type}")))?;
            cached.get_or_try_init(py, || {
                PyArrayDescr::new(py, py.import("ml_dtypes")?.getattr(name)?).map(Bound::unbind)
            })
        }
    };
    Ok(dtype?.bind(py))
}

/// A `numpy.dtype` argument.
#[derive(Clone, Copy)]
pub struct Dtype(pub DataType);

impl FromPyObject<'_, '_> for Dtype {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        Ok(Self(from_numpy(&*object.cast()?)?))
    }
}
