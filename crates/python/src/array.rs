//! NumPy arrays as plain bytes that an engine reads and writes with the GIL released.

use std::ptr::{NonNull, null_mut};

use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE, NpyTypes, PY_ARRAY_API};
use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyInt, PyList, PyTuple};
use smallvec::SmallVec;
use tremula::ElementType;
use tremula_onnx::{ArrayView, DataType};

use crate::error::Result;
use crate::{dlpack, dtype, pool};

pub type Array<'py> = Bound<'py, PyUntypedArray>;
pub type Shape = SmallVec<[usize; 6]>;

/// An array, a DLPack tensor, or anything else that NumPy understands, as an array of any layout.
#[pyfunction]
pub fn as_array<'py>(object: &Bound<'py, PyAny>) -> Result<Array<'py>> {
    let py = object.py();
    if let Ok(array) = object.cast::<PyUntypedArray>() {
        return Ok(array.clone());
    }
    if object.hasattr(intern!(py, "__dlpack__"))? {
        return dlpack::import(object);
    }
    let array = py
        .import(intern!(py, "numpy"))?
        .call_method1(intern!(py, "asarray"), (object,))?;
    Ok(array.cast_into().map_err(PyErr::from)?)
}

/// Whether `object` is an array and not of a subclass, which may give operators another meaning.
pub fn is_exact_array(object: &Bound<'_, PyAny>) -> bool {
    // SAFETY: the GIL is held, and the type is only compared.
    object.get_type_ptr() == unsafe { npyffi::get_type_object(object.py(), NpyTypes::PyArray_Type) }
}

/// An array that is row-major, aligned, in native byte order, and with bools of 0 or 1.
pub struct Input<'py> {
    array: Array<'py>,
    pub data_type: DataType,
    /// A copy, since another thread may reshape the array while the GIL is released.
    pub shape: Shape,
}

impl<'py> Input<'py> {
    /// Borrows the elements of `object` if their layout allows, and copies them if not.
    pub fn new(object: &Bound<'py, PyAny>) -> Result<Self> {
        let (py, mut array) = (object.py(), as_array(object)?);
        let stored = array.dtype();
        let data_type = dtype::from_numpy(&stored)?;
        let convert = |array: &Array<'py>, dtype| -> PyResult<Array<'py>> {
            let plain = py
                .import(intern!(py, "numpy"))?
                .call_method1(intern!(py, "asarray"), (array,))?;
            Ok(plain
                .call_method1(intern!(py, "astype"), (dtype, intern!(py, "C")))?
                .cast_into()?)
        };
        if !array.is_c_contiguous()
            || !array.is_aligned()
            || stored.is_native_byteorder() == Some(false)
        {
            array = convert(&array, dtype::to_numpy(py, data_type)?)?;
        }
        let mut input = Self {
            shape: array.shape().into(),
            array,
            data_type,
        };
        if data_type.element_type() == ElementType::Bool
            && input.bytes().iter().fold(0, |all, byte| all | byte) > 1
        {
            let bytes = input
                .array
                .call_method1("view", ("u1",))?
                .cast_into()
                .map_err(PyErr::from)?;
            input.array = convert(&bytes, dtype::to_numpy(py, data_type)?)?;
        }
        Ok(input)
    }

    /// As [`new`](Self::new), but Python's own lists and numbers are converted to `data_type`.
    pub fn expecting(object: &Bound<'py, PyAny>, data_type: DataType) -> Result<Self> {
        let is_untyped = object.is_instance_of::<PyList>()
            || object.is_instance_of::<PyTuple>()
            || object.is_instance_of::<PyInt>()
            || object.is_exact_instance_of::<PyFloat>();
        if !is_untyped {
            return Self::new(object);
        }
        let py = object.py();
        Self::new(
            &py.import("tremula._arguments")?
                .call_method1("typed_array", (object, dtype::to_numpy(py, data_type)?))?,
        )
    }

    pub fn bytes(&self) -> &[u8] {
        let size = self.shape.iter().product::<usize>() * self.data_type.element_type().size();
        // SAFETY: the array is contiguous and has this many bytes, which our reference keeps alive.
        unsafe { NonNull::slice_from_raw_parts(data(&self.array), size).as_ref() }
    }

    pub fn view(&self) -> ArrayView<'_> {
        ArrayView {
            data_type: self.data_type,
            shape: &self.shape,
            bytes: self.bytes(),
        }
    }
}

/// A new row-major array that Python has not seen yet.
pub struct Output<'py> {
    array: Array<'py>,
    size: usize,
}

impl<'py> Output<'py> {
    pub fn new(py: Python<'py>, data_type: DataType, shape: &[usize]) -> Result<Self> {
        let size = shape.iter().product::<usize>() * data_type.element_type().size();
        let memory = match size < pool::SMALLEST_BLOCK {
            true => None,
            false => {
                let (block, address) = pool::Block::take(py, size)?;
                Some(Memory {
                    address,
                    strides: None,
                    owner: Bound::new(py, block)?.into_any(),
                })
            }
        };
        // SAFETY: a block has at least `size` bytes, for as long as it lives.
        let array = unsafe { new_array(py, data_type, shape, memory) }?;
        Ok(Self { array, size })
    }

    pub fn bytes(&mut self) -> &mut [std::mem::MaybeUninit<u8>] {
        // SAFETY: the array has this many bytes, and nothing else refers to it yet.
        unsafe { NonNull::slice_from_raw_parts(data(&self.array).cast(), self.size).as_mut() }
    }

    pub fn finish(self) -> Array<'py> {
        self.array
    }
}

fn data(array: &Array<'_>) -> NonNull<u8> {
    // SAFETY: the pointer is that of a live array object.
    let address = unsafe { (*array.as_array_ptr()).fields.data };
    NonNull::new(address.cast()).unwrap_or(NonNull::<u64>::dangling().cast())
}

/// Elements that some Python object owns.
pub struct Memory<'py, 'a> {
    pub address: *mut u8,
    /// In bytes. `None` means row-major.
    pub strides: Option<&'a [isize]>,
    pub owner: Bound<'py, PyAny>,
}

/// An array over `memory`, or over uninitialised memory of NumPy's own.
///
/// # Safety
/// The memory must hold every element for as long as its owner lives, and have a stride for each dimension.
pub unsafe fn new_array<'py>(
    py: Python<'py>,
    data_type: DataType,
    shape: &[usize],
    memory: Option<Memory<'py, '_>>,
) -> Result<Array<'py>> {
    let dtype = dtype::to_numpy(py, data_type)?.clone();
    let (address, strides, flags) = memory.as_ref().map_or((null_mut(), None, 0), |memory| {
        (memory.address, memory.strides, NPY_ARRAY_WRITEABLE)
    });
    // SAFETY: NumPy only reads the sizes and strides, takes over our references to the dtype and the owner, and
    // returns an array or null.
    unsafe {
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            npyffi::get_type_object(py, NpyTypes::PyArray_Type),
            dtype.into_dtype_ptr(),
            shape.len() as i32,
            shape.as_ptr().cast_mut().cast(),
            strides.map_or(null_mut(), |strides| strides.as_ptr().cast_mut()),
            address.cast(),
            flags,
            null_mut(),
        );
        let array: Array<'py> = Bound::from_owned_ptr_or_err(py, array)?.cast_into_unchecked();
        if memory.is_some_and(|memory| {
            PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_array_ptr(), memory.owner.into_ptr())
                < 0
        }) {
            return Err(PyErr::fetch(py).into());
        }
        Ok(array)
    }
}
