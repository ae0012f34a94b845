//! Makes the bytes of a SequenceFile.

use std::io;

use tamis_model::{Codec, vint};

use super::{MAGIC, Marker, VALUE_CLASS};
use crate::codec::compress;
use crate::delimited::{Encoded, Encoder};

const KEY_CLASS: &str = "org.apache.hadoop.io.BytesWritable";
/// An empty `BytesWritable`.
const KEY: [u8; 4] = [0; 4];
/// Hadoop's spacing of markers, and its size of a block.
const BYTES_BETWEEN_MARKERS: usize = 102_400;
const BYTES_IN_BLOCK: usize = 1_000_000;

/// Encodes rows as a SequenceFile's records or blocks.
pub(crate) struct SequenceEncoder {
    pub rows: Encoder,
    codec: Option<Codec>,
    is_blocked: bool,
    marker: Marker,
    since_marker: usize,
}

fn write_text(text: &[u8], out: &mut Vec<u8>) {
    vint::write(text.len() as i64, out);
    out.extend_from_slice(text);
}

impl SequenceEncoder {
    pub fn new(rows: Encoder, codec: Option<Codec>, is_blocked: bool) -> Self {
        let mut marker = [0xff; 20];
        marker[4..].copy_from_slice(uuid::Uuid::new_v4().as_bytes());
        Self { rows, codec, is_blocked: is_blocked && codec.is_some(), marker, since_marker: 0 }
    }

    pub fn header(&self) -> Vec<u8> {
        let mut out = MAGIC.to_vec();
        write_text(KEY_CLASS.as_bytes(), &mut out);
        write_text(VALUE_CLASS.as_bytes(), &mut out);
        out.extend([self.codec.is_some(), self.is_blocked].map(u8::from));
        self.codec.iter().for_each(|codec| write_text(codec.class().as_bytes(), &mut out));
        out.extend(0i32.to_be_bytes());
        out.extend(&self.marker[4..]);
        out
    }

    pub fn records(&mut self, rows: &Encoded) -> io::Result<Vec<u8>> {
        if let Some(codec) = self.codec.filter(|_| self.is_blocked) {
            return self.blocks(codec, rows);
        }
        let mut out = Vec::new();
        let mut value = Vec::new();
        let mut packed = Vec::new();
        for row in rows.iter() {
            if self.since_marker >= BYTES_BETWEEN_MARKERS {
                out.extend(self.marker);
                self.since_marker = 0;
            }
            value.clear();
            write_text(row, &mut value);
            if let Some(codec) = self.codec {
                packed.clear();
                compress(codec, &value, &mut packed)?;
                std::mem::swap(&mut value, &mut packed);
            }
            for length in [KEY.len() + value.len(), KEY.len()] {
                out.extend((length as u32).to_be_bytes());
            }
            out.extend(KEY);
            out.extend_from_slice(&value);
            self.since_marker += 12 + value.len();
        }
        Ok(out)
    }

    fn blocks(&self, codec: Codec, rows: &Encoded) -> io::Result<Vec<u8>> {
        let mut out = Vec::new();
        let mut rows = rows.iter().peekable();
        while rows.peek().is_some() {
            let mut count = 0;
            let mut lengths = Vec::new();
            let mut values = Vec::new();
            while let Some(row) = rows.next_if(|_| values.len() < BYTES_IN_BLOCK) {
                let start = values.len();
                write_text(row, &mut values);
                vint::write((values.len() - start) as i64, &mut lengths);
                count += 1;
            }
            out.extend(self.marker);
            vint::write(count as i64, &mut out);
            for buffer in [vec![KEY.len() as u8; count], KEY.repeat(count), lengths, values] {
                let mut packed = Vec::new();
                compress(codec, &buffer, &mut packed)?;
                write_text(&packed, &mut out);
            }
        }
        Ok(out)
    }
}
