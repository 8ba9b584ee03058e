//! Feeds a file to the protobuf decoder so that each weight is read once, into its final place.
//!
//! Weights lie at any byte offset of an ONNX file, so they cannot be used where they are; and a
//! session that mapped the file would break when its model is exported again to the same path.

use std::io::{self, BufRead, BufReader, Read};

use prost::Message;
use prost::bytes::{Buf, Bytes};

/// A cache line, which suits every element type and every vector width.
const ALIGNMENT: usize = 64;

/// Reads `len` bytes into a new aligned buffer.
pub(super) fn read_aligned(source: &mut impl Read, len: usize) -> io::Result<Bytes> {
    let mut buffer: Vec<u8> = bytemuck::allocation::try_zeroed_vec(len.saturating_add(ALIGNMENT))
        .map_err(|()| io::ErrorKind::OutOfMemory)?;
    let start = buffer.as_ptr().addr().wrapping_neg() % ALIGNMENT;
    source.read_exact(&mut buffer[start..start + len])?;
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
        let bytes = read_aligned(&mut self.reader, len).unwrap_or_else(|error| {
            self.error.get_or_insert(error);
            Bytes::new()
        });
        self.advance(0);
        bytes
    }
}
