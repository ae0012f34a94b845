//! Writes one data file, in its table's format.

use arrow::array::RecordBatch;

use tamis_model::fail_point::step;
use tamis_model::{Codec, Error, Format, Result, Table, Uri};

use crate::WriteOptions;
use crate::bounds::{KeyBounds, WrittenFile};
use crate::checksums::{ChecksummedFile, Finished};
use crate::delimited::Encoder;
use crate::orc::OrcWriter;
use crate::parquet::ParquetWriter;
use crate::sequence::SequenceEncoder;
use crate::store::{self, Access};
use crate::text::TextEncoder;

/// A data file that is being written.
pub struct FileWriter(FormatWriter);

/// The part of a [`FileWriter`] that depends on the format.
enum FormatWriter {
    Parquet(Box<ParquetWriter>),
    Orc(Box<OrcWriter>),
    Delimited(Box<DelimitedWriter>),
}

/// A text file or SequenceFile that is being written.
struct DelimitedWriter {
    uri: Uri,
    file: ChecksummedFile,
    container: Container,
    bounds: KeyBounds,
    rows: u64,
}

/// What wraps delimited rows in a file.
enum Container {
    Text(TextEncoder),
    Sequence(SequenceEncoder),
}

impl FileWriter {
    /// Creates the file. Encodings are chosen from `sample`, which is not written.
    pub fn create(
        uri: Uri,
        access: Access,
        table: &Table,
        options: WriteOptions,
        sample: &RecordBatch,
    ) -> Result<Self> {
        step("create a file").map_err(uri.io_error("create"))?;
        let file = ChecksummedFile::new(store::of(&uri).create(&uri, access)?);
        let text_options = match &table.format {
            Format::Parquet => {
                let writer = ParquetWriter::new(file, uri, table, &options, sample)?;
                return Ok(Self(FormatWriter::Parquet(writer.into())));
            }
            Format::Orc => {
                return Ok(Self(FormatWriter::Orc(
                    OrcWriter::new(file, uri, table, &options)?.into(),
                )));
            }
            Format::Avro(_) => {
                return Err(Error::unsupported("Tamis reads Avro, but does not write it"));
            }
            Format::Sequence(_) if options.codec == Some(Codec::Lzop) => {
                return Err(Error::unsupported(
                    "a SequenceFile cannot take LzopCodec; use LzoCodec",
                ));
            }
            Format::Text(text_options) | Format::Sequence(text_options) => text_options.clone(),
        };
        let is_lines = matches!(table.format, Format::Text(_));
        let rows = Encoder { columns: table.columns.clone(), text_options, is_lines };
        let (header, container) = if is_lines {
            let text = TextEncoder { rows, codec: options.codec };
            (text.header()?, Container::Text(text))
        } else {
            let sequence = SequenceEncoder::new(rows, options.codec, options.in_blocks);
            (sequence.header(), Container::Sequence(sequence))
        };
        let bounds = KeyBounds::new(&table.layout);
        let mut writer = DelimitedWriter { uri, file, container, bounds, rows: 0 };
        writer.put(&header)?;
        Ok(Self(FormatWriter::Delimited(Box::new(writer))))
    }

    /// Rows must come in the layout's order.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        match &mut self.0 {
            FormatWriter::Parquet(writer) => writer.write(batch),
            FormatWriter::Orc(writer) => writer.write(batch),
            FormatWriter::Delimited(writer) => writer.write(batch),
        }
    }

    pub fn bytes_written(&self) -> u64 {
        match &self.0 {
            FormatWriter::Parquet(writer) => writer.bytes_written(),
            FormatWriter::Orc(writer) => writer.bytes_written(),
            FormatWriter::Delimited(writer) => writer.file.size(),
        }
    }

    pub fn finish(self) -> Result<WrittenFile> {
        match self.0 {
            FormatWriter::Parquet(writer) => writer.finish(),
            FormatWriter::Orc(writer) => writer.finish(),
            FormatWriter::Delimited(writer) => writer.finish(),
        }
    }
}

impl DelimitedWriter {
    fn put(&mut self, bytes: &[u8]) -> Result<()> {
        step("write rows")
            .and_then(|()| self.file.write_in_blocks(bytes))
            .map_err(self.uri.io_error("write"))
    }

    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.rows += batch.num_rows() as u64;
        self.bounds.add(|position| batch.column(position))?;
        let bytes = match &mut self.container {
            Container::Text(text) => text.lines(text.rows.rows(batch)?.iter())?,
            Container::Sequence(sequence) => {
                let rows = sequence.rows.rows(batch)?;
                sequence.records(&rows).map_err(self.uri.io_error("write"))?
            }
        };
        self.put(&bytes)
    }

    fn finish(mut self) -> Result<WrittenFile> {
        let (footer, width) = match &self.container {
            Container::Text(text) => (text.footer(self.file.size() == 0)?, text.rows.columns.len()),
            Container::Sequence(sequence) => (Vec::new(), sequence.rows.columns.len()),
        };
        self.put(&footer)?;
        let Finished { root: checksums, bytes, upload } =
            self.file.finish_blocks().map_err(self.uri.io_error("write"))?;
        Ok(WrittenFile {
            rows: self.rows,
            bytes,
            upload,
            pages: 0,
            checksums,
            bounds: self.bounds.finish(width),
        })
    }
}
