//! Reads one part of a SequenceFile into blocks of rows.

use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::sync::Arc;

use tamis_model::{Codec, Result, vint};

use super::{MAGIC, Marker, VALUE_CLASS};
use crate::Split;
use crate::codec::{self, MAX_PIECE_BYTES, checked_length, read_bytes, read_int};
use crate::delimited::{BLOCK_BYTES, BlockPosition, RowBlock, Span};
use crate::file::{OpenFile, Stream};

const BUFFER_BYTES: usize = 64 << 10;

pub(crate) fn blocks(
    file: &Arc<OpenFile>,
    split: Split,
) -> Result<impl Iterator<Item = Result<RowBlock>> + Send + use<>> {
    let source = Arc::clone(file);
    let damaged = move |position: u64, cause: io::Error| match cause.kind() {
        io::ErrorKind::UnexpectedEof => {
            source.error(format!("it is cut short after byte {position}"))
        }
        _ => source.error(format!("after byte {position}: {cause}")),
    };
    let mut records = RecordReader::open(file, split).map_err(|cause| damaged(0, cause))?;
    Ok(std::iter::from_fn(move || {
        let block = records.as_mut()?.next_block();
        block.map_err(|e| damaged(records.take().map_or(0, |reader| reader.good), e)).transpose()
    }))
}

/// Reads a SequenceFile's records from one sync marker to a later one.
struct RecordReader {
    source: BufReader<Stream>,
    codec: Option<Codec>,
    is_blocked: bool,
    marker: Marker,
    /// A sync marker at or after this offset belongs to the next split. `None` once one has been
    /// met.
    end: Option<u64>,
    /// The end of the last record that was read whole.
    good: u64,
}

fn read_text(from: &mut impl Read) -> io::Result<Vec<u8>> {
    let length = vint::read(from)?;
    read_bytes(from, length)
}

impl RecordReader {
    /// `None` if no record belongs to the part.
    fn open(file: &Arc<OpenFile>, split: Split) -> io::Result<Option<Self>> {
        let size = file.meta.bytes;
        if size == 0 {
            return Ok(None);
        }
        let mut head = BufReader::with_capacity(256, file.stream(0..size));
        if !head.fill_buf()?.starts_with(MAGIC) {
            return Err(io::Error::other("it does not begin as a SequenceFile does"));
        }
        head.consume(MAGIC.len());
        let _key_class = read_text(&mut head)?;
        let value_class = read_text(&mut head)?;
        if value_class != VALUE_CLASS.as_bytes() {
            let found = value_class.escape_ascii();
            return Err(io::Error::other(format!("its values are {found}, not {VALUE_CLASS}")));
        }
        let flags = read_bytes(&mut head, 2)?;
        let class = (flags[0] != 0).then(|| read_text(&mut head)).transpose()?;
        let codec = class.map(|class| Codec::named(&String::from_utf8_lossy(&class)));
        for _ in 0..2 * checked_length(read_int(&mut head)?)? {
            read_text(&mut head)?;
        }
        let mut marker = [0xff; 20];
        head.read_exact(&mut marker[4..])?;

        // Splits divide only what follows the header, since the header's end may look like a
        // marker.
        let body = position(&head);
        let share = split.bytes(size - body);
        let share = body + share.start..body + share.end;
        let start = if split.index == 0 { Some(body) } else { find(file, &marker, share.clone())? };
        let codec = codec.transpose().map_err(io::Error::other)?;
        Ok(start.map(|start| Self {
            source: BufReader::with_capacity(BUFFER_BYTES, file.stream(start..size)),
            codec,
            is_blocked: flags[1] != 0,
            marker,
            end: Some(share.end),
            good: start,
        }))
    }

    fn next_block(&mut self) -> io::Result<Option<RowBlock>> {
        let mut bytes = Vec::new();
        let mut rows = Vec::new();
        let start = BlockPosition::RecordsAfter(self.good);
        while let Some(end) = self.end
            && bytes.len() < BLOCK_BYTES
            && !self.source.fill_buf()?.is_empty()
        {
            match read_int(&mut self.source)? {
                -1 if self.good >= end => self.end = None,
                -1 if read_bytes(&mut self.source, 16)? != self.marker[4..] => {
                    return Err(io::Error::other("a sync marker is wrong"));
                }
                -1 if self.is_blocked => self.add_block(&mut bytes, &mut rows)?,
                -1 => {}
                _ if self.is_blocked => return Err(io::Error::other("a block has no sync marker")),
                length => self.add_record(length, &mut bytes, &mut rows)?,
            }
            self.good = position(&self.source);
        }
        Ok((!rows.is_empty()).then(|| RowBlock { bytes: bytes.into(), rows, start }))
    }

    fn add_record(
        &mut self,
        length: i32,
        bytes: &mut Vec<u8>,
        rows: &mut Vec<Span>,
    ) -> io::Result<()> {
        let key = checked_length(read_int(&mut self.source)?)?;
        let value = checked_length(i64::from(length) - key as i64)?;
        let start = bytes.len();
        bytes.resize(start + key + value, 0);
        self.source.read_exact(&mut bytes[start..])?;
        if self.codec.is_some() {
            let packed = bytes.split_off(start + key);
            self.unpack(&packed, bytes)?;
        }
        rows.push(row(bytes, start + key..bytes.len())?);
        Ok(())
    }

    fn add_block(&mut self, bytes: &mut Vec<u8>, rows: &mut Vec<Span>) -> io::Result<()> {
        let count = vint::read(&mut self.source)?;
        let [key_lengths, keys, packed_lengths, values] =
            [(); 4].map(|()| read_text(&mut self.source));
        let mut lengths = Vec::new();
        let mut start = bytes.len();
        key_lengths.and(keys)?;
        self.unpack(&packed_lengths?, &mut lengths)?;
        self.unpack(&values?, bytes)?;
        let mut lengths = lengths.as_slice();
        for _ in 0..count {
            let end = start + checked_length(vint::read(&mut lengths)?)?;
            rows.push(row(bytes, start..end)?);
            start = end;
        }
        if start == bytes.len() {
            Ok(())
        } else {
            Err(io::Error::other("a block's count of records is wrong"))
        }
    }

    fn unpack(&self, packed: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        let codec = self.codec.ok_or_else(|| io::Error::other("its blocks have no codec"))?;
        let mut limited = codec::decompress(codec, packed)?.take(MAX_PIECE_BYTES as u64 + 1);
        checked_length(limited.read_to_end(out)? as i64).map(drop)
    }
}

fn position(source: &BufReader<Stream>) -> u64 {
    source.get_ref().position() - source.buffer().len() as u64
}

/// The text in a value, which begins with its own length.
fn row(bytes: &[u8], value: Range<usize>) -> io::Result<Span> {
    let wrong = || io::Error::other("a record's length is wrong");
    let mut text = bytes.get(value.clone()).ok_or_else(wrong)?;
    match vint::read(&mut text) {
        Ok(length) if length == text.len() as i64 => {
            Ok(Span::new(value.end - text.len(), value.end))
        }
        _ => Err(wrong()),
    }
}

/// The first marker that starts within `share`.
fn find(file: &OpenFile, marker: &Marker, share: Range<u64>) -> io::Result<Option<u64>> {
    for start in share.clone().step_by(BUFFER_BYTES) {
        let end = (start + BUFFER_BYTES as u64).min(share.end) + marker.len() as u64 - 1;
        let bytes = file.read(start..end.min(file.meta.bytes))?;
        if let Some(position) = memchr::memmem::find(&bytes, marker) {
            return Ok(Some(start + position as u64));
        }
    }
    Ok(None)
}
