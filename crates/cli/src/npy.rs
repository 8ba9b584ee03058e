//! NumPy's `.npy` files.
//!
//! The data is read straight into an array, and no size in a header is trusted with an allocation.

use std::fs::File;
use std::io::{BufReader, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use tremula::ElementType;

use crate::array::{Array, Encoding};
use crate::console::note;
use crate::files;

const MAGIC: &[u8] = b"\x93NUMPY";
const MAX_HEADER_BYTES: u64 = 1 << 20;

/// The element types that the format has, by their codes.
const TYPES: [(&str, ElementType); 12] = [
    ("b1", ElementType::Bool),
    ("i1", ElementType::I8),
    ("u1", ElementType::U8),
    ("i2", ElementType::I16),
    ("u2", ElementType::U16),
    ("i4", ElementType::I32),
    ("u4", ElementType::U32),
    ("i8", ElementType::I64),
    ("u8", ElementType::U64),
    ("f2", ElementType::Half),
    ("f4", ElementType::Float),
    ("f8", ElementType::Double),
];

/// Reads a file of any real type into `encoding`, if `check_shape` admits it.
pub fn read(
    path: &Path,
    encoding: Encoding,
    check_shape: impl FnOnce(&[usize]) -> Result<()>,
) -> Result<Array> {
    let converted = || convert(read_as_stored(path, check_shape)?, encoding, path);
    converted().with_context(|| path.display().to_string())
}

/// Writes every array to its path, or none.
pub fn write_all(paths: &[PathBuf], arrays: &[Array]) -> Result<()> {
    let files: Vec<_> = paths.iter().map(PathBuf::as_path).zip(arrays).collect();
    files::write_all(&files, |array, file| write(array, file))
}

/// The text at the start of a file.
#[derive(Deserialize)]
struct Header {
    descr: serde_json::Value,
    fortran_order: bool,
    shape: Vec<usize>,
}

impl Header {
    fn read(reader: &mut impl Read) -> Result<Self> {
        let mut take = |count: u64| {
            let mut bytes = Vec::new();
            reader
                .by_ref()
                .take(count)
                .read_to_end(&mut bytes)
                .map(|_| bytes)
        };
        let length = match take(MAGIC.len() as u64 + 2)?.strip_prefix(MAGIC) {
            Some([1, _]) => take(2)?,
            Some([2 | 3, _]) => take(4)?,
            Some([major, minor]) => {
                bail!("version {major}.{minor} of the .npy format is not known")
            }
            _ => bail!("this is not a .npy file, as numpy.save writes"),
        };
        let length = length
            .iter()
            .rev()
            .fold(0, |length, &byte| length << 8 | u64::from(byte));
        ensure!(
            length <= MAX_HEADER_BYTES,
            "the header is longer than the limit of {MAX_HEADER_BYTES} bytes"
        );
        // The header is a Python literal, which these changes of spelling make JSON.
        let spellings = [
            ("'", "\""),
            ("True", "true"),
            ("False", "false"),
            ("(", "["),
            (")", "]"),
            (",]", "]"),
            (",}", "}"),
        ];
        let text: String = String::from_utf8_lossy(&take(length)?)
            .split_whitespace()
            .collect();
        let json = spellings
            .iter()
            .fold(text, |text, (python, json)| text.replace(python, json));
        serde_json::from_str(&json)
            .ok()
            .context("the header is cut short or damaged")
    }

    /// The type, and whether it is big-endian.
    fn element_type(&self) -> Result<(ElementType, bool)> {
        let descr = self.descr.as_str().unwrap_or_default();
        match TYPES
            .iter()
            .find(|(code, _)| descr.trim_start_matches(['<', '>', '|', '=']) == *code)
        {
            Some(&(_, ty)) => Ok((ty, descr.starts_with('>'))),
            None => bail!(
                "its dtype {} is not bool, an integer or a float of 16 to 64 bits; save FP8 and bfloat16 data as float32",
                self.descr
            ),
        }
    }
}

fn read_as_stored(path: &Path, check_shape: impl FnOnce(&[usize]) -> Result<()>) -> Result<Array> {
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    let mut reader = BufReader::new(file);
    let header = Header::read(&mut reader)?;
    let ((ty, big_endian), shape) = (header.element_type()?, &header.shape);

    check_shape(shape)?;

    let cut_short = || format!("the file is cut short: it holds less than {ty}{shape:?}");
    let bytes = tremula::limits::element_count(shape)? * ty.size();
    ensure!(
        !metadata.is_file() || metadata.len() >= bytes as u64,
        cut_short()
    );
    let mut stored_shape = shape.clone();
    if header.fortran_order {
        stored_shape.reverse();
    }
    let mut array = Array::zeros(ty, &stored_shape)?;
    reader
        .read_exact(array.bytes_mut())
        .with_context(cut_short)?;

    if big_endian {
        match ty.size() {
            2 => swap_bytes::<2>(&mut array),
            4 => swap_bytes::<4>(&mut array),
            8 => swap_bytes::<8>(&mut array),
            _ => {}
        }
    }
    if ty == ElementType::Bool {
        array
            .bytes_mut()
            .iter_mut()
            .for_each(|byte| *byte = (*byte != 0).into());
    }
    if header.fortran_order {
        array.transposed()
    } else {
        Ok(array)
    }
}

fn swap_bytes<const SIZE: usize>(array: &mut Array) {
    let (elements, _) = array.bytes_mut().as_chunks_mut::<SIZE>();
    elements.iter_mut().for_each(|element| element.reverse());
}

/// Floats round and overflow as in any cast. Integers and bools must be exact.
fn convert(stored: Array, encoding: Encoding, path: &Path) -> Result<Array> {
    if stored.encoding == encoding {
        return Ok(stored);
    }
    let ty = encoding.ty;
    if encoding.is_real() {
        let largest = stored.largest_finite()?.max(0.0);
        if !encoding.round(largest).is_finite() {
            note(format_args!(
                "warning: {}: it has values as large as {largest:e}, which overflow {ty}",
                path.display()
            ));
        }
    } else if let Some((position, value)) = (0u64..)
        .zip(stored.scalars())
        .find(|(_, value)| !value.is_exact_in(ty))
    {
        bail!("element {position} is {value}, which {ty} cannot hold");
    }
    stored.converted(encoding)
}

/// Writes an array in its own type, or as float where the format lacks that.
fn write(array: &Array, file: &mut dyn Write) -> Result<()> {
    let Some((code, _)) = TYPES.iter().find(|(_, ty)| *ty == array.encoding.ty) else {
        return write(&array.converted(ElementType::Float)?, file);
    };
    let order = if array.encoding.ty.size() == 1 {
        '|'
    } else {
        '<'
    };
    let sizes = match &array.shape[..] {
        [size] => format!("{size},"),
        sizes => Vec::from_iter(sizes.iter().map(usize::to_string)).join(", "),
    };
    let text =
        format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({sizes}), }}");
    // The data starts at a multiple of 64 bytes, after the version, the length and the header's line end.
    let before = MAGIC.len() + 4;
    let length = (before + text.len() + 1).next_multiple_of(64) - before;
    file.write_all(&[MAGIC, &[1, 0], &(length as u16).to_le_bytes()].concat())?;
    writeln!(file, "{text:<0$}", length - 1)?;
    Ok(file.write_all(array.bytes())?)
}
