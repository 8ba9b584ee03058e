//! Turns a stored tensor into an array, wherever and however the file holds its data.

use tremula_graph::{Bytes, Error, Result, limits};
use tremula_types::ElementType;

use super::external::{self, Folder};
use super::proto;
use crate::{Array, DataType};

/// `folder` holds the model's file, if it came from one.
pub(super) fn read(tensor: &proto::Tensor, folder: Option<&Folder>) -> Result<Array> {
    let data_type = DataType::from_code(tensor.data_type.into())?;
    let ty = data_type.element_type();
    let shape: Result<Vec<usize>, _> = tensor.dims.iter().map(|&size| size.try_into()).collect();
    let shape = shape
        .map_err(|_| Error::invalid(format_args!("shape {:?} has a negative size", tensor.dims)))?;
    let len = limits::element_count(&shape)? * ty.size();
    let bytes = match &tensor.raw_data {
        _ if tensor.is_external => external::read(&tensor.external_data, folder, len)?,
        Some(raw) => Bytes::new(raw.clone()),
        None => read_typed(tensor, ty)?,
    };
    let bytes = match ty {
        ElementType::Bool => bytes
            .iter()
            .map(|&byte| byte != 0)
            .collect::<Vec<_>>()
            .into(),
        _ => bytes,
    };
    Array::new(data_type, &shape, bytes)
}

/// Types without a field of their own keep their bits in the low end of a wider one.
fn read_typed(tensor: &proto::Tensor, ty: ElementType) -> Result<Bytes> {
    let (words, width): (&[u8], _) = match ty {
        ElementType::Float => (bytemuck::cast_slice(&tensor.float_data), 4),
        ElementType::Double => (bytemuck::cast_slice(&tensor.double_data), 8),
        ElementType::I64 => (bytemuck::cast_slice(&tensor.int64_data), 8),
        ElementType::U32 | ElementType::U64 => (bytemuck::cast_slice(&tensor.uint64_data), 8),
        _ => (bytemuck::cast_slice(&tensor.int32_data), 4),
    };
    if width == ty.size() {
        return Bytes::copy_of(words);
    }
    Bytes::copy_of(
        &words
            .chunks(width)
            .flat_map(|word| &word[..ty.size()])
            .copied()
            .collect::<Vec<_>>(),
    )
}
