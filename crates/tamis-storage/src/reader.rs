//! A file to read, whatever its format.

use std::sync::Arc;

use arrow::datatypes::Schema;
use tamis_model::{Format, Result};

use crate::csv::{self, CsvFile};
use crate::file::CountedFile;
use crate::parquet::{self, ParquetFile};
use crate::{
    Batches, Location, Part, ReadCounts, ReadRequest, Shape, delimited, orc, sequence, text,
};

#[derive(Debug)]
pub struct FileReader {
    location: Location,
    /// Absent for a file that is no table's.
    shape: Option<Arc<Shape>>,
    kind: Kind,
}

#[derive(Debug)]
enum Kind {
    Parquet(ParquetFile),
    Orc,
    Delimited(Arc<Shape>),
    Csv(Arc<CsvFile>),
}

impl FileReader {
    pub fn of_table(location: Location, shape: &Arc<Shape>) -> Self {
        let kind = match shape.format {
            Format::Parquet => Kind::Parquet(ParquetFile::default()),
            Format::Orc => Kind::Orc,
            Format::Text(_) | Format::Sequence(_) => Kind::Delimited(Arc::clone(shape)),
        };
        Self { location, shape: Some(Arc::clone(shape)), kind }
    }

    /// Also gives the file's columns, in lower case and in our types, and its count of rows.
    pub fn parquet(location: Location, counts: &Arc<ReadCounts>) -> Result<(Self, Schema, u64)> {
        let own = ParquetFile::default();
        let (schema, rows) = own.describe(&CountedFile::open(&location, counts)?)?;
        Ok((Self { location, shape: None, kind: Kind::Parquet(own) }, schema, rows))
    }

    /// As [`Self::parquet`].
    pub fn orc(location: Location, counts: &Arc<ReadCounts>) -> Result<(Self, Schema, u64)> {
        let (schema, rows) = orc::describe(&Arc::new(CountedFile::open(&location, counts)?))?;
        Ok((Self { location, shape: None, kind: Kind::Orc }, schema, rows))
    }

    pub fn csv(file: CsvFile) -> Self {
        Self { location: file.location.clone(), shape: None, kind: Kind::Csv(Arc::new(file)) }
    }

    pub fn is_csv(&self) -> bool {
        matches!(self.kind, Kind::Csv(_))
    }

    pub fn location(&self) -> &Location {
        &self.location
    }

    /// Whether it can be read in more than one [`Part`].
    pub fn can_split(&self) -> bool {
        match self.shape.as_ref().map(|shape| &shape.format) {
            Some(Format::Text(spelling)) => text::can_split(&self.location.path, spelling),
            _ => true,
        }
    }

    pub fn read(
        &self,
        part: Part,
        request: ReadRequest,
        counts: &Arc<ReadCounts>,
    ) -> Result<Batches> {
        let file = Arc::new(CountedFile::open(&self.location, counts)?);
        match &self.kind {
            Kind::Parquet(own) => parquet::read(own, file, part, self.shape.as_deref(), request),
            Kind::Orc => orc::read(file, part, self.shape.as_deref(), request),
            Kind::Csv(own) => Ok(csv::read(Arc::clone(own), file, part, request)),
            Kind::Delimited(shape) => Ok(match &shape.format {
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
