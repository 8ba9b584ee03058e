//! DLPack tensors as NumPy arrays. NumPy's own import lacks bfloat16 and FP8.

use std::ffi::c_void;

use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use tremula::ElementType::*;
use tremula::{Error, QuarterFormat, limits};
use tremula_onnx::DataType;

use crate::array::{Array, Memory, Shape, new_array};
use crate::error::Result;

/// `DLTensor`, which is how a capsule's `DLManagedTensor` begins.
#[repr(C)]
struct Header {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    rank: i32,
    type_code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// The device types that are ordinary memory: the CPU's, and that which CUDA or ROCm has pinned.
const HOST_DEVICES: [i32; 3] = [1, 3, 11];

impl Header {
    fn data_type(&self) -> Option<DataType> {
        let element_type = match (self.type_code, self.bits) {
            (0, 8) => I8,
            (0, 16) => I16,
            (0, 32) => I32,
            (0, 64) => I64,
            (1, 8) => U8,
            (1, 16) => U16,
            (1, 32) => U32,
            (1, 64) => U64,
            (2, 16) => Half,
            (2, 32) => Float,
            (2, 64) => Double,
            (4, 16) => BFloat16,
            (6, 8) => Bool,
            (10, 8) => E4m3fn,
            (11, 8) => return Some(DataType::quarter(QuarterFormat::F143)),
            (12, 8) => E5m2,
            (13, 8) => return Some(DataType::quarter(QuarterFormat::F152)),
            _ => return None,
        };
        Some(element_type.into())
    }
}

/// An array that shares the memory of `object`.
pub fn import<'py>(object: &Bound<'py, PyAny>) -> Result<Array<'py>> {
    let capsule = object
        .call_method0("__dlpack__")?
        .cast_into::<PyCapsule>()
        .map_err(PyErr::from)?;
    // SAFETY: a capsule of this name holds a tensor. We never mark it as used, so it frees the tensor when it dies.
    let header = unsafe {
        capsule
            .pointer_checked(Some(c"dltensor"))?
            .cast::<Header>()
            .as_ref()
    };
    if !HOST_DEVICES.contains(&header.device_type) {
        return Err(Error::unsupported("the DLPack tensor is not in the host's memory").into());
    }
    let unknown = || {
        Error::unsupported(format_args!(
            "tremula has no element type for DLPack code {} of {} bits",
            header.type_code, header.bits
        ))
    };
    let data_type = header
        .data_type()
        .filter(|_| header.lanes == 1)
        .ok_or_else(unknown)?;
    limits::check("dimensions", header.rank as usize, limits::MAX_RANK)?;
    // SAFETY: the sizes, and the strides unless they are null, have an entry for each dimension.
    let entries =
        |list: *const i64| (0..header.rank as usize).map(move |dim| unsafe { *list.add(dim) });
    let shape: Shape = entries(header.shape).map(|size| size as usize).collect();
    let in_bytes = |stride: i64| stride as isize * data_type.element_type().size() as isize;
    let strides: Option<Vec<_>> =
        (!header.strides.is_null()).then(|| entries(header.strides).map(in_bytes).collect());
    let address = header
        .data
        .cast::<u8>()
        .wrapping_add(header.byte_offset as usize);
    let memory = Memory {
        address,
        strides: strides.as_deref(),
        owner: capsule.clone().into_any(),
    };
    // SAFETY: the producer keeps the elements that the header describes until the capsule dies.
    unsafe { new_array(object.py(), data_type, &shape, Some(memory)) }
}
