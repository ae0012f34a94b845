//! Hadoop's codecs. In each, compressed pieces laid end to end read as one stream.

use std::io::{self, BufRead, Read, Write};

use flate2::Compression;
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use flate2::write::{GzEncoder, ZlibEncoder};
use tamis_model::Codec;

/// Hadoop unpacks a Snappy chunk into a buffer of 256 KiB.
const SNAPPY_CHUNK: usize = 128 << 10;
/// Lengths come from the file, and a damaged one must not size an allocation.
pub(crate) const MAX_PIECE_BYTES: usize = 256 << 20;

/// Appends `bytes` to `out` as one piece.
pub(crate) fn compress(codec: Codec, bytes: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    match codec {
        Codec::Deflate => {
            let mut encoder = ZlibEncoder::new(out, Compression::default());
            encoder.write_all(bytes).and_then(|()| encoder.try_finish())
        }
        Codec::Gzip => {
            let mut encoder = GzEncoder::new(out, Compression::default());
            encoder.write_all(bytes).and_then(|()| encoder.try_finish())
        }
        Codec::Zstd => zstd::stream::copy_encode(bytes, out, 0),
        Codec::Snappy => bytes.chunks(SNAPPY_CHUNK).try_for_each(|chunk| {
            let packed = snap::raw::Encoder::new().compress_vec(chunk)?;
            out.extend(
                [chunk.len(), packed.len()].map(|size| (size as u32).to_be_bytes()).concat(),
            );
            out.write_all(&packed)
        }),
    }
}

pub(crate) fn decompress<'a>(
    codec: Codec,
    packed: impl BufRead + Send + 'a,
) -> io::Result<Box<dyn Read + Send + 'a>> {
    Ok(match codec {
        Codec::Deflate => Box::new(ZlibStreams(Some(ZlibDecoder::new(packed)))),
        Codec::Gzip => Box::new(MultiGzDecoder::new(packed)),
        Codec::Zstd => Box::new(zstd::Decoder::with_buffer(packed)?),
        Codec::Snappy => Box::new(SnappyGroups { packed, owed: 0, ready: Default::default() }),
    })
}

pub(crate) fn read_int(from: &mut impl Read) -> io::Result<i32> {
    let mut bytes = [0; 4];
    from.read_exact(&mut bytes).map(|()| i32::from_be_bytes(bytes))
}

pub(crate) fn checked_length(length: impl Into<i64>) -> io::Result<usize> {
    let length = length.into();
    let known = usize::try_from(length).ok().filter(|&length| length <= MAX_PIECE_BYTES);
    known.ok_or_else(|| io::Error::other(format!("it gives {length} as a length")))
}

pub(crate) fn read_bytes(from: &mut impl Read, length: impl Into<i64>) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; checked_length(length)?];
    from.read_exact(&mut bytes).map(|()| bytes)
}

/// Reads zlib streams that are laid end to end as one.
struct ZlibStreams<R>(Option<ZlibDecoder<R>>);

impl<R: BufRead> Read for ZlibStreams<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(stream) = &mut self.0 {
            let count = stream.read(buffer)?;
            if count > 0 || buffer.is_empty() || stream.get_mut().fill_buf()?.is_empty() {
                return Ok(count);
            }
            self.0 = self.0.take().map(|ended| ZlibDecoder::new(ended.into_inner()));
        }
        Ok(0)
    }
}

/// Each group is its unpacked size, and then chunks that are each a size and a raw Snappy block.
struct SnappyGroups<R> {
    packed: R,
    /// Bytes of the group that are still packed.
    owed: usize,
    ready: io::Cursor<Vec<u8>>,
}

impl<R: BufRead> Read for SnappyGroups<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.ready.fill_buf()?.is_empty() {
            if self.owed > 0 {
                let size = read_int(&mut self.packed)?;
                let chunk = read_bytes(&mut self.packed, size)?;
                let left = self.owed.checked_sub(snap::raw::decompress_len(&chunk)?);
                self.owed = left.ok_or_else(|| io::Error::other("a Snappy chunk is too long"))?;
                self.ready = io::Cursor::new(snap::raw::Decoder::new().decompress_vec(&chunk)?);
            } else if self.packed.fill_buf()?.is_empty() {
                break;
            } else {
                self.owed = checked_length(read_int(&mut self.packed)?)?;
            }
        }
        self.ready.read(buffer)
    }
}
