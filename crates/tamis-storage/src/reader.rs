//! A file to read, whatever its format.

use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{ArrayRef, Int64Array};
use arrow::datatypes::Fields;
use serde::{Deserialize, Serialize};
use tamis_model::zone::{NamedZone, Tz};
use tamis_model::{Error, Format, Result};

use crate::checksums::Checksums;
use crate::file::OpenFile;
use crate::footer_cache::FooterCache;
use crate::records::{self, RecordFile};
use crate::self_describing::SelfDescribing;
use crate::{
    BatchIterator, FileMeta, FileSchema, ReadMetrics, ReadRequest, Split, avro, delimited,
    matching, orc, parquet, sequence, text,
};

/// One file, and what has been learned of it by earlier reads.
#[derive(Debug)]
pub struct FileReader {
    meta: FileMeta,
    /// Absent for a file that is no table's.
    file_schema: Option<Arc<FileSchema>>,
    kind: FormatReader,
    /// The session's, in which an instant is shown unless the file names its writer's.
    zone: NamedZone,
    /// Whether it holds on to its footer and checksums even when it is read whole.
    caches_footer: bool,
    checksums: Mutex<Option<Arc<Checksums>>>,
}

/// The part of a [`FileReader`] that depends on the format.
#[derive(Debug)]
enum FormatReader {
    Parquet(FooterCache<parquet::Footer>),
    Orc(FooterCache<orc::Tail>),
    Avro,
    Delimited(Arc<FileSchema>),
    Records(Arc<RecordFile>),
}

/// A reader on its way to a worker, without its [`FileSchema`].
#[derive(Serialize, Deserialize)]
pub struct ReaderMessage {
    meta: FileMeta,
    /// Needed for a file that is no table's.
    format: Option<SelfDescribing>,
    /// Or else, for CSV and JSON, what the first pass found.
    records: Option<Arc<RecordFile>>,
    zone: NamedZone,
}

impl From<SelfDescribing> for FormatReader {
    fn from(format: SelfDescribing) -> Self {
        match format {
            SelfDescribing::Parquet => Self::Parquet(FooterCache::default()),
            SelfDescribing::Orc => Self::Orc(FooterCache::default()),
            SelfDescribing::Avro => Self::Avro,
        }
    }
}

impl FileReader {
    fn new(meta: FileMeta, file_schema: Option<Arc<FileSchema>>, kind: FormatReader) -> Self {
        let zone = NamedZone::default();
        Self { meta, file_schema, kind, zone, caches_footer: false, checksums: Mutex::default() }
    }

    pub fn of_table(meta: FileMeta, file_schema: &Arc<FileSchema>) -> Self {
        let kind = SelfDescribing::of(&file_schema.format)
            .map_or_else(|| FormatReader::Delimited(Arc::clone(file_schema)), Into::into);
        Self::new(meta, Some(Arc::clone(file_schema)), kind)
    }

    /// A file that is no table's. Also gives its columns, as it has them, and its count of rows.
    pub fn describe(
        meta: FileMeta,
        format: SelfDescribing,
        metrics: &Arc<ReadMetrics>,
    ) -> Result<(Self, Fields, u64)> {
        let file = Arc::new(OpenFile::open(&meta, metrics)?);
        let reader = Self::new(meta, None, format.into());
        let (fields, rows) = match &reader.kind {
            FormatReader::Parquet(cache) => {
                let footer = cache.get(true, || file.decode(|| parquet::Footer::read(&file)))?;
                (footer.fields.clone(), footer.rows())
            }
            FormatReader::Orc(cache) => {
                let tail = cache.get(true, || file.decode(|| orc::Tail::read(&file)))?;
                (tail.fields.clone(), tail.rows())
            }
            _ => file.decode(|| avro::describe(&file))?,
        };
        Ok((reader, fields, rows))
    }

    /// Whether it is Parquet whose writer numbered old days by the hybrid calendar.
    pub fn has_hybrid_dates(&self) -> Result<bool> {
        let FormatReader::Parquet(cache) = &self.kind else { return Ok(false) };
        let footer = cache.get(true, || {
            OpenFile::open(&self.meta, &Arc::default())
                .and_then(|file| file.decode(|| parquet::Footer::read(&file)))
        })?;
        Ok(footer.time_rules(self.zone.0).has_hybrid_dates)
    }

    pub fn records(file: RecordFile) -> Self {
        Self::new(file.meta.clone(), None, FormatReader::Records(Arc::new(file)))
    }

    /// For another writer's file, whose instants are to be shown in `zone`.
    pub fn in_zone(self, zone: Tz) -> Self {
        Self { zone: NamedZone(zone), ..self }
    }

    /// Whether a worker can read it.
    pub fn can_be_sent(&self) -> bool {
        !matches!(&self.kind, FormatReader::Records(records) if !records.can_be_sent())
            && [&self.meta.uri, &self.meta.shown].iter().all(|uri| uri.path().to_str().is_some())
    }

    pub fn to_message(&self) -> Result<(ReaderMessage, Option<&Arc<FileSchema>>)> {
        let records = if let FormatReader::Records(records) = &self.kind {
            Some(Arc::clone(records))
        } else {
            None
        };
        let meta =
            records.as_ref().and_then(|records| records.original.as_ref()).unwrap_or(&self.meta);
        let meta = FileMeta { uri: meta.uri.absolute()?, ..meta.clone() };
        let format = match self.kind {
            FormatReader::Parquet(_) => Some(SelfDescribing::Parquet),
            FormatReader::Orc(_) => Some(SelfDescribing::Orc),
            FormatReader::Avro => Some(SelfDescribing::Avro),
            FormatReader::Delimited(_) | FormatReader::Records(_) => None,
        };
        Ok((ReaderMessage { meta, format, records, zone: self.zone }, self.file_schema.as_ref()))
    }

    pub fn from_message(
        message: ReaderMessage,
        file_schema: Option<&Arc<FileSchema>>,
    ) -> Result<Self> {
        let reader = match (file_schema, message.format, message.records.and_then(Arc::into_inner))
        {
            (Some(file_schema), ..) => Self::of_table(message.meta, file_schema),
            (None, Some(format), _) => Self::new(message.meta, None, format.into()),
            (None, None, Some(records)) => Self::records(records.at(message.meta)),
            (None, None, None) => {
                return Err(Error::internal("a file was sent without its format"));
            }
        };
        Ok(reader.in_zone(message.zone.0))
    }

    /// A new reader of a table's file, for many statements to share. `None` if it is no table's.
    pub fn with_cached_footer(&self) -> Option<Self> {
        Some(Self {
            caches_footer: true,
            ..Self::of_table(self.meta.clone(), self.file_schema.as_ref()?)
        })
    }

    /// Whether it would read and name a file as `other` does.
    pub fn is_like(&self, other: &Self) -> bool {
        let ours = &self.meta;
        let theirs = &other.meta;
        (&ours.shown, &ours.checksums, &self.file_schema)
            == (&theirs.shown, &theirs.checksums, &other.file_schema)
    }

    pub fn is_records(&self) -> bool {
        matches!(self.kind, FormatReader::Records(_))
    }

    pub fn meta(&self) -> &FileMeta {
        &self.meta
    }

    /// Tests all its checksums, if it has any.
    pub fn check_whole(&self, metrics: &Arc<ReadMetrics>) -> Result<()> {
        crate::store::of(&self.meta.uri).forget_cached(&self.meta);
        Arc::new(OpenFile::open(&self.meta, metrics)?).check_whole()
    }

    /// Whether it can be read in more than one [`Split`].
    pub fn can_split(&self) -> bool {
        match self.file_schema.as_ref().map(|file_schema| &file_schema.format) {
            Some(Format::Text(text_options)) => text::can_split(&self.meta.uri, text_options),
            _ => !matches!(self.kind, FormatReader::Avro),
        }
    }

    /// Whether it can number its rows while it skips some. If not, it must be read whole to do so.
    pub fn knows_row_numbers(&self) -> bool {
        matches!(self.kind, FormatReader::Parquet(_) | FormatReader::Orc(_))
    }

    pub fn read(
        &self,
        split: Split,
        whole: ReadRequest,
        metrics: &Arc<ReadMetrics>,
    ) -> Result<BatchIterator> {
        let mut request = whole.only(|position| {
            self.file_schema
                .as_ref()
                .is_none_or(|file_schema| file_schema.place_of(*position).is_some())
        });
        let served = (request.columns.clone(), matching::Constants::new());
        if !request.numbers_rows || self.knows_row_numbers() {
            return Ok(matching::complete(
                self.read_stored_columns(split, request, metrics)?,
                served,
                whole,
            ));
        }
        let numbered = request.clone();
        let mut next = 0;
        request.candidates = Vec::new();
        request.row_filters = Vec::new();
        request.numbers_rows = false;
        let batches = self.read_stored_columns(split, request, metrics)?.map(move |batch| {
            let batch = batch?;
            let first = next;
            next += batch.num_rows() as i64;
            let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(first..next));
            numbered.batch([batch.columns(), &[numbers]].concat(), batch.num_rows())
        });
        Ok(matching::complete(Box::new(batches), served, whole))
    }

    fn read_stored_columns(
        &self,
        split: Split,
        request: ReadRequest,
        metrics: &Arc<ReadMetrics>,
    ) -> Result<BatchIterator> {
        // What a keyed read of Parquet needs first is at the file's end, in under a sixty-fourth of it.
        let tail_bytes = match self.kind {
            FormatReader::Parquet(_) if request.is_keyed() && split.of == 1 => self.meta.bytes / 64,
            FormatReader::Orc(_) => self.meta.bytes / 1024 + 1,
            _ => 0,
        };
        let file = Arc::new(match split.of {
            1 if !self.caches_footer => {
                OpenFile::open_with_checksums(&self.meta, metrics, &mut None, tail_bytes)?
            }
            _ => {
                let mut known = self.checksums.lock().unwrap_or_else(PoisonError::into_inner);
                OpenFile::open_with_checksums(&self.meta, metrics, &mut known, tail_bytes)?
            }
        });
        let keeps_footer = split.of > 1 || self.caches_footer;
        let read_as = (self.file_schema.as_deref(), self.zone.0);
        match &self.kind {
            // Hive may leave an empty file for an empty bucket.
            FormatReader::Parquet(_) | FormatReader::Orc(_) | FormatReader::Avro
                if self.meta.bytes == 0 =>
            {
                Ok(Box::new(std::iter::empty()))
            }
            FormatReader::Parquet(cache) => {
                let footer =
                    cache.get(keeps_footer, || file.decode(|| parquet::Footer::read(&file)))?;
                parquet::read(footer, file, split, read_as, request)
            }
            FormatReader::Orc(cache) => {
                let tail = cache.get(keeps_footer, || file.decode(|| orc::Tail::read(&file)))?;
                orc::read(tail, file, split, read_as, request)
            }
            FormatReader::Avro => avro::read(file, read_as, request),
            FormatReader::Records(records) => {
                Ok(records::read(Arc::clone(records), file, split, request))
            }
            FormatReader::Delimited(file_schema) => Ok(match &file_schema.format {
                Format::Text(text_options) => {
                    let blocks = text::blocks(&file, split, file_schema, text_options)?;
                    delimited::decode(blocks, file, (Arc::clone(file_schema), self.zone.0), request)
                }
                _ => delimited::decode(
                    sequence::blocks(&file, split)?,
                    file,
                    (Arc::clone(file_schema), self.zone.0),
                    request,
                ),
            }),
        }
    }
}
