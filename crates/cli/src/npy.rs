//! NumPy's `.npy` files.

use std::fs::File;
use std::io::{BufReader, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use tremula::{ElementType, Scalar};

use crate::array::{Array, Encoding};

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

/// Reads a file of any real type into `encoding`. Floats round; integers and bools must be exact.
pub fn read(path: &Path, encoding: Encoding) -> Result<Array> {
    let converted = || convert(read_as_stored(path)?, encoding);
    converted().with_context(|| path.display().to_string())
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

fn read_as_stored(path: &Path) -> Result<Array> {
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    let mut reader = BufReader::new(file);
    let header = Header::read(&mut reader)?;
    let ((ty, big_endian), shape) = (header.element_type()?, &header.shape);

    let cut_short = || format!("the file is cut short: it holds less than {ty}{shape:?}");
    let bytes = tremula::limits::element_count(shape)? * ty.size();
    ensure!(
        !metadata.is_file() || metadata.len() >= bytes as u64,
        cut_short()
    );
    let mut array = Array::zeros(ty, shape)?;
    reader
        .read_exact(array.bytes_mut())
        .with_context(cut_short)?;

    if big_endian {
        array
            .bytes_mut()
            .chunks_exact_mut(ty.size())
            .for_each(<[u8]>::reverse);
    }
    if ty == ElementType::Bool {
        array
            .bytes_mut()
            .iter_mut()
            .for_each(|byte| *byte = (*byte != 0).into());
    }
    if header.fortran_order {
        row_major(&array)
    } else {
        Ok(array)
    }
}

fn row_major(column_major: &Array) -> Result<Array> {
    let mut array = Array::zeros(column_major.encoding, &column_major.shape)?;
    let (source, size) = (column_major.bytes(), column_major.encoding.ty.size());
    for (mut position, element) in array.bytes_mut().chunks_exact_mut(size).enumerate() {
        let mut offset = 0;
        for extent in column_major.shape.iter().rev() {
            offset = offset * extent + position % extent;
            position /= extent;
        }
        element.copy_from_slice(&source[offset * size..][..size]);
    }
    Ok(array)
}

fn convert(stored: Array, encoding: Encoding) -> Result<Array> {
    if stored.encoding == encoding {
        return Ok(stored);
    }
    let ty = encoding.ty;
    let converted = stored.converted(encoding)?;
    let survives = |before: Scalar, after: Scalar| match ty.is_float() || ty.is_fp8() {
        true => after.to_f64().is_finite() || !before.to_f64().is_finite(),
        false => before.is_exact_in(ty),
    };
    let lost = stored
        .scalars()
        .zip(converted.scalars())
        .enumerate()
        .find(|&(_, (a, b))| !survives(a, b));
    match lost {
        Some((position, (value, _))) => {
            bail!("element {position} is {value}, which {ty} cannot hold")
        }
        None => Ok(converted),
    }
}

/// Writes an array in its own type, or as float where the format lacks that.
pub fn write(array: &Array, file: &mut dyn Write) -> Result<()> {
    let Some((code, _)) = TYPES.iter().find(|(_, ty)| *ty == array.encoding.ty) else {
        return write(&array.converted(ElementType::Float)?, file);
    };
    let order = if array.encoding.ty.size() == 1 {
        '|'
    } else {
        '<'
    };
    let sizes: String = array.shape.iter().map(|size| format!("{size},")).collect();
    let text =
        format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({sizes}), }}");
    // The data starts at a multiple of 64 bytes, after the version, the length and the header's line end.
    let before = MAGIC.len() + 4;
    let length = (before + text.len() + 1).next_multiple_of(64) - before;
    file.write_all(&[MAGIC, &[1, 0], &(length as u16).to_le_bytes()].concat())?;
    writeln!(file, "{text:<0$}", length - 1)?;
    Ok(file.write_all(array.bytes())?)
}
