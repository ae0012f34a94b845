//! A file to read, whatever its format.

use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{ArrayRef, Int64Array};
use arrow::datatypes::Schema;
use serde::{Deserialize, Serialize};
use tamis_model::{Error, Format, Result, is_on_s3};

use crate::checksums::Checksums;
use crate::file::OpenFile;
use crate::parquet::{self, ParquetFile};
use crate::records::{self, RecordFile};
use crate::{
    BatchIterator, FileMeta, FileSchema, ReadMetrics, ReadRequest, Split, delimited, matching, orc,
    sequence, text,
};

#[derive(Debug)]
pub struct FileReader {
    location: FileMeta,
    /// Absent for a file that is no table's.
    shape: Option<Arc<FileSchema>>,
    kind: FormatReader,
    /// Whether it holds on to its footer and checksums even when it is read whole.
    keeps_footer: bool,
    checksums: Mutex<Option<Arc<Checksums>>>,
}

#[derive(Debug)]
enum FormatReader {
    Parquet(ParquetFile),
    Orc,
    Delimited(Arc<FileSchema>),
    Records(Arc<RecordFile>),
}

/// A reader on its way to a worker, but for its shape.
#[derive(Serialize, Deserialize)]
pub struct ReaderMessage {
    location: FileMeta,
    is_orc: bool,
}

impl FileReader {
    fn new(location: FileMeta, shape: Option<Arc<FileSchema>>, kind: FormatReader) -> Self {
        Self { location, shape, kind, keeps_footer: false, checksums: Mutex::default() }
    }

    pub fn of_table(location: FileMeta, shape: &Arc<FileSchema>) -> Self {
        let kind = match shape.format {
            Format::Parquet => FormatReader::Parquet(ParquetFile::default()),
            Format::Orc => FormatReader::Orc,
            Format::Text(_) | Format::Sequence(_) => FormatReader::Delimited(Arc::clone(shape)),
        };
        Self::new(location, Some(Arc::clone(shape)), kind)
    }

    /// Also gives the file's columns, in lower case and in our types, and its count of rows.
    pub fn parquet(location: FileMeta, counts: &Arc<ReadMetrics>) -> Result<(Self, Schema, u64)> {
        let uncached = ParquetFile::default();
        let (schema, rows) = uncached.describe(&OpenFile::open(&location, counts)?)?;
        Ok((Self::new(location, None, FormatReader::Parquet(uncached)), schema, rows))
    }

    /// As [`Self::parquet`].
    pub fn orc(location: FileMeta, counts: &Arc<ReadMetrics>) -> Result<(Self, Schema, u64)> {
        let (schema, rows) = orc::describe(&Arc::new(OpenFile::open(&location, counts)?))?;
        Ok((Self::new(location, None, FormatReader::Orc), schema, rows))
    }

    pub fn records(file: RecordFile) -> Self {
        Self::new(file.location.clone(), None, FormatReader::Records(Arc::new(file)))
    }

    /// CSV and JSON cannot be, since they are read as the survey of the whole file found them.
    pub fn can_be_sent(&self) -> bool {
        !self.is_records()
            && [&self.location.path, &self.location.shown]
                .iter()
                .all(|path| path.to_str().is_some())
    }

    pub fn sent(&self) -> Result<(ReaderMessage, Option<&Arc<FileSchema>>)> {
        let mut location = self.location.clone();
        if !is_on_s3(&location.path) {
            location.path =
                std::path::absolute(&location.path).map_err(Error::io("find", &location.shown))?;
        }
        Ok((
            ReaderMessage { location, is_orc: matches!(self.kind, FormatReader::Orc) },
            self.shape.as_ref(),
        ))
    }

    pub fn received(sent: ReaderMessage, shape: Option<&Arc<FileSchema>>) -> Self {
        match shape {
            Some(shape) => Self::of_table(sent.location, shape),
            None if sent.is_orc => Self::new(sent.location, None, FormatReader::Orc),
            None => Self::new(sent.location, None, FormatReader::Parquet(ParquetFile::default())),
        }
    }

    /// A new reader of a table's file, for many statements to share.
    pub fn keeping_footer(&self) -> Self {
        let sent = ReaderMessage { location: self.location.clone(), is_orc: false };
        Self { keeps_footer: true, ..Self::received(sent, self.shape.as_ref()) }
    }

    /// Whether it would read and name a file as `other` does.
    pub fn is_like(&self, other: &Self) -> bool {
        let ours = &self.location;
        let theirs = &other.location;
        (&ours.shown, &ours.checksums, &self.shape)
            == (&theirs.shown, &theirs.checksums, &other.shape)
    }

    pub fn is_records(&self) -> bool {
        matches!(self.kind, FormatReader::Records(_))
    }

    pub fn location(&self) -> &FileMeta {
        &self.location
    }

    /// Tests all its checksums, if it has any.
    pub fn check_whole(&self, counts: &Arc<ReadMetrics>) -> Result<()> {
        Arc::new(OpenFile::open(&self.location, counts)?).check_whole()
    }

    /// Whether it can be read in more than one [`Split`].
    pub fn can_split(&self) -> bool {
        match self.shape.as_ref().map(|shape| &shape.format) {
            Some(Format::Text(spelling)) => text::can_split(&self.location.path, spelling),
            _ => true,
        }
    }

    /// Whether it can number its rows while it skips some. If not, it must be read whole to do so.
    pub fn knows_row_numbers(&self) -> bool {
        matches!(self.kind, FormatReader::Parquet(_))
    }

    pub fn read(
        &self,
        part: Split,
        whole: ReadRequest,
        counts: &Arc<ReadMetrics>,
    ) -> Result<BatchIterator> {
        let held = self.shape.as_ref().map_or(usize::MAX, |shape| shape.columns.len());
        let mut request = whole.only(|position| *position < held);
        let served = request.columns.clone();
        if !request.numbers_rows || self.knows_row_numbers() {
            return Ok(matching::complete(self.read_held(part, request, counts)?, served, whole));
        }
        let numbered = request.clone();
        let mut next = 0;
        request.candidates = Vec::new();
        request.tests = Vec::new();
        request.numbers_rows = false;
        let batches = self.read_held(part, request, counts)?.map(move |batch| {
            let batch = batch?;
            let first = next;
            next += batch.num_rows() as i64;
            let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(first..next));
            numbered.batch([batch.columns(), &[numbers]].concat(), batch.num_rows())
        });
        Ok(matching::complete(Box::new(batches), served, whole))
    }

    fn read_held(
        &self,
        part: Split,
        request: ReadRequest,
        counts: &Arc<ReadMetrics>,
    ) -> Result<BatchIterator> {
        let file = Arc::new(match part.of {
            1 if !self.keeps_footer => OpenFile::open(&self.location, counts)?,
            _ => {
                let mut known = self.checksums.lock().unwrap_or_else(PoisonError::into_inner);
                OpenFile::open_again(&self.location, counts, &mut known)?
            }
        });
        match &self.kind {
            // Hive may leave an empty file for an empty bucket.
            FormatReader::Parquet(_) | FormatReader::Orc if self.location.bytes == 0 => {
                Ok(Box::new(std::iter::empty()))
            }
            FormatReader::Parquet(parquet_file) => {
                let batches =
                    parquet::read(parquet_file, file, part, self.shape.as_deref(), request);
                if part.of == 1 && !self.keeps_footer {
                    parquet_file.forget_footer();
                }
                batches
            }
            FormatReader::Orc => orc::read(file, part, self.shape.as_deref(), request),
            FormatReader::Records(records) => {
                Ok(records::read(Arc::clone(records), file, part, request))
            }
            FormatReader::Delimited(shape) => Ok(match &shape.format {
                Format::Text(spelling) => {
                    let blocks = text::blocks(&file, part, shape, spelling)?;
                    delimited::decode(blocks, file, Arc::clone(shape), request)
                }
                _ => delimited::decode(
                    sequence::blocks(&file, part)?,
                    file,
                    Arc::clone(shape),
                    request,
                ),
            }),
        }
    }
}
