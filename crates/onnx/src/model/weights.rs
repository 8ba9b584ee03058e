//! Turns a stored tensor into an array, wherever and however the file holds its data.

use std::io::{Seek, SeekFrom};

use tremula_graph::{Bytes, Error, Result, ensure, limits};
use tremula_types::ElementType;

use super::folder::Folder;
use super::{proto, stream};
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
        _ if tensor.is_external => read_external(&tensor.external_data, folder, len)?,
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

fn read_external(entries: &[proto::Entry], folder: Option<&Folder>, len: usize) -> Result<Bytes> {
    let entry = |key| {
        entries
            .iter()
            .find(|entry| entry.key == key)
            .map(|entry| entry.value.as_str())
    };
    let number = |key| {
        let parse = |text: &str| {
            text.trim().parse::<u64>().map_err(|_| {
                Error::invalid(format_args!("the {key} {text:?} is not a number of bytes"))
            })
        };
        entry(key).map(parse).transpose()
    };
    let location = entry("location").unwrap_or_default();
    let read = || {
        let folder = folder
            .ok_or_else(|| Error::invalid("a model given as bytes has no folder; give its path"))?;
        let mut file = folder.open(location.as_ref())?;
        let (offset, size) = (number("offset")?.unwrap_or(0), file.metadata()?.len());
        let length = number("length")?
            .filter(|&length| length > 0)
            .unwrap_or(len as u64);
        ensure!(
            length == len as u64,
            "the length is {length} bytes, but the shape takes {len}"
        );
        ensure!(
            offset.saturating_add(length) <= size,
            "{length} bytes at offset {offset} lie past its end, at {size}"
        );
        file.seek(SeekFrom::Start(offset))?;
        Ok(Bytes::new(stream::read_aligned(&mut file, len)?))
    };
    read().map_err(|error: Error| error.context(format_args!("external data {location:?}")))
}
