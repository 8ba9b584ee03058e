//! Feeds a file to the protobuf decoder so that each weight is read once, into its final place.
//!
//! Weights lie at any byte offset of an ONNX file, so they cannot be used where they are; and a
//! session that mapped the file would break when its model is exported again to the same path.

use std::io::{self, BufRead, BufReader, Read};

use memmap2::MmapOptions;
use prost::Message;
use prost::bytes::{Buf, Bytes};

/// A cache line, which suits every element type and every vector width.
const ALIGNMENT: usize = 64;

/// From this size a weight has pages of its own, which the system gets back as soon as it is freed.
const OWN_PAGES: usize = 256 << 10;

/// A new aligned buffer of `len` bytes, as `fill` leaves it.
pub(super) fn filled(
    len: usize,
    fill: impl FnOnce(&mut [u8]) -> io::Result<()>,
) -> io::Result<Bytes> {
    if len >= OWN_PAGES {
        // Page faults would be most of what reading a model costs.
        let mut pages = MmapOptions::new().len(len).populate().map_anon()?;
        fill(&mut pages)?;
        return Ok(Bytes::from_owner(pages));
    }
    let mut buffer: Vec<u8> = bytemuck::allocation::try_zeroed_vec(len.saturating_add(ALIGNMENT))
        .map_err(|()| io::ErrorKind::OutOfMemory)?;
    let start = buffer.as_ptr().addr().wrapping_neg() % ALIGNMENT;
    fill(&mut buffer[start..start + len])?;
    Ok(Bytes::from(buffer).slice(start..start + len))
}

/// Decodes the `len` bytes of `source`. A malformed message is an `InvalidData` error.
pub(super) fn decode<M: Message + Default>(source: impl Read, len: usize) -> io::Result<M> {
    let mut stream = Stream {
        reader: BufReader::new(source),
        remaining: len,
        error: None,
    };
    stream.advance(0);
    let message = M::decode(&mut stream);
    match stream.error {
        Some(error) => Err(error),
        None => message.map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error)),
    }
}

/// `Buf` cannot fail, so after an error this one yields zeros, which no message starts with.
struct Stream<R> {
    reader: BufReader<R>,
    remaining: usize,
    error: Option<io::Error>,
}

impl<R: Read> Stream<R> {
    fn skip(&mut self, mut count: usize) -> io::Result<()> {
        while count > 0 || self.remaining > 0 {
            let available = self.reader.fill_buf()?.len();
            if available == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            if count == 0 {
                break;
            }
            self.reader.consume(available.min(count));
            count -= available.min(count);
        }
        Ok(())
    }
}

impl<R: Read> Buf for Stream<R> {
    fn remaining(&self) -> usize {
        self.remaining
    }

    fn chunk(&self) -> &[u8] {
        let chunk = if self.error.is_some() {
            &[0; 16]
        } else {
            self.reader.buffer()
        };
        &chunk[..chunk.len().min(self.remaining)]
    }

    fn advance(&mut self, count: usize) {
        self.remaining -= count;
        if self.error.is_none() {
            self.error = self.skip(count).err();
        }
    }

    fn copy_to_bytes(&mut self, len: usize) -> Bytes {
        self.remaining -= len;
        let bytes = filled(len, |room| self.reader.read_exact(room)).unwrap_or_else(|error| {
            self.error.get_or_insert(error);
            Bytes::new()
        });
        self.advance(0);
        bytes
    }
}
