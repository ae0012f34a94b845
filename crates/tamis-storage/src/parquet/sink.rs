//! Takes what the parquet crate writes, and adds checksums before the footer.
//!
//! The crate says where its pages are only at the end, when their bytes have gone. So their headers are read as they pass.

use std::io::{self, Write};

use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{FooterTail, ParquetMetaData};

use super::encodings::Header;
use crate::checksums::{ChecksummedFile, Finished, Piece};

const MAGIC_BYTES: u64 = 4;
/// Ours have no statistics.
const LONGEST_HEADER: usize = 64;

/// A Parquet file on its way to a store.
pub(super) struct ParquetSink {
    file: ChecksummedFile,
    /// Where the page in hand ends.
    page_end: u64,
    /// The start of a header whose end has yet to come.
    header: Vec<u8>,
    /// The page indexes and the footer, once the last page has been written.
    tail: Option<Vec<u8>>,
}

impl ParquetSink {
    pub fn new(file: ChecksummedFile) -> Self {
        Self { file, page_end: MAGIC_BYTES, header: Vec::new(), tail: None }
    }

    /// Says that no more pages come.
    pub fn end_pages(&mut self) {
        self.tail = Some(Vec::new());
    }

    /// `other_footer` replaces the crate's.
    pub fn finish(
        &mut self,
        metadata: &ParquetMetaData,
        other_footer: Option<Vec<u8>>,
    ) -> io::Result<Finished> {
        let tail = self.tail.take().unwrap_or_default();
        let last = tail.last_chunk().ok_or(io::ErrorKind::UnexpectedEof)?;
        let (indexes, footer) =
            tail.split_at(tail.len() - FooterTail::try_new(last)?.metadata_length() - FOOTER_SIZE);
        let pieces = pieces(metadata, self.file.size() + indexes.len() as u64);
        self.file.write(indexes, pieces.iter().map(|piece| piece.end))?;
        self.file.finish_pieces(&pieces, other_footer.as_deref().unwrap_or(footer))
    }
}

impl Write for ParquetSink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Some(tail) = &mut self.tail {
            return tail.write(bytes);
        }
        let position = self.file.size();
        if position >= self.page_end {
            self.header.extend(bytes.iter().take(LONGEST_HEADER - self.header.len()));
            let mut rest = &self.header[..];
            match Header::read(&mut rest) {
                Some(header) => {
                    self.page_end += (self.header.len() - rest.len() + header.stored_bytes) as u64
                }
                None if self.header.len() < LONGEST_HEADER => {
                    return self.file.write(bytes, []).map(|()| bytes.len());
                }
                None => {
                    return Err(io::Error::other(format!(
                        "the page at byte {} has no header",
                        self.page_end
                    )));
                }
            }
            self.header.clear();
        }
        let count = bytes.len().min((self.page_end - position) as usize);
        self.file.write(&bytes[..count], [self.page_end]).map(|()| count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The column chunks and page indexes of a file whose footer starts at `body_end`.
fn pieces(metadata: &ParquetMetaData, body_end: u64) -> Vec<Piece> {
    let chunks = metadata.row_groups().iter().flat_map(|group| group.columns());
    let starts = chunks.flat_map(|chunk| {
        let indexes = [chunk.column_index_offset(), chunk.offset_index_offset()];
        indexes.into_iter().flatten().map(i64::unsigned_abs).chain([chunk.byte_range().0])
    });
    let mut ends: Vec<_> = starts.chain([body_end]).collect();
    ends.sort_unstable();
    ends.dedup();
    // A chunk of one page is always read whole, with its dictionary.
    let groups = metadata.offset_index().into_iter().flatten().zip(metadata.row_groups());
    let paged = groups.flat_map(|(chunks, group)| {
        chunks.iter().map(|chunk| (chunk.page_locations(), group.num_rows()))
    });
    let mut paged = paged.filter(|(pages, _)| pages.len() > 1).peekable();

    let mut pieces = Vec::<Piece>::new();
    for end in ends {
        let start = pieces.last().map_or(0, |piece| piece.end);
        let mut cuts = Vec::new();
        if let Some((pages, rows)) =
            paged.next_if(|(pages, _)| pages[0].offset.unsigned_abs() < end)
        {
            cuts.extend(
                pages.iter().map(|page| (page.offset.unsigned_abs(), page.first_row_index)),
            );
            cuts.retain(|(position, _)| *position > start);
            cuts.push((end, rows));
        }
        pieces.push(Piece { end, pages: cuts });
    }
    pieces
}
