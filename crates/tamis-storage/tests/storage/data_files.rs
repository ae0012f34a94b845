//! A table's files give back what was written, in every format that Tamis writes.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringViewArray};
use arrow::datatypes::Int64Type;
use tamis_model::key_filter::Candidates;
use tamis_model::{
    Bounds, Column, DEFAULT_DATABASE, Delimited, ErrorKind, Format, ScalarType, Scheme, SortKey,
    Table, TableName, Uri,
};
use tamis_storage::store::Access;
use tamis_storage::{
    FileMeta, FileReader, FileSchema, FileWriter, ReadMetrics, ReadRequest, Split, WriteOptions,
    WrittenBy,
};

use crate::Outcome;

const ROWS: i64 = 20_000;

/// An id, and a note.
type Row = (i64, Option<String>);

fn row(id: i64) -> Row {
    (id, (id % 7 != 0).then(|| format!("账单 {:x}", id.wrapping_mul(0x1234_5678_9abc_def1))))
}

fn formats() -> [Format; 3] {
    [Format::Parquet, Format::Text(Delimited::default()), Format::Sequence(Delimited::default())]
}

/// A file of [`ROWS`] rows, sorted by id.
struct Written {
    table: Table,
    meta: FileMeta,
}

impl Written {
    fn new(directory: &Path, format: Format) -> Outcome<Self> {
        let name = TableName { database: DEFAULT_DATABASE.into(), table: "bills".into() };
        let columns = [("id", ScalarType::BigInt), ("note", ScalarType::String)];
        let columns = columns.map(|(name, scalar)| Column::new(name.into(), scalar.into()));
        let mut table = Table { format, ..Table::new(name, columns.into()) };
        table.layout.sorted_by = vec![SortKey { column: 0, descending: false }];

        let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(0..ROWS));
        let notes: StringViewArray = (0..ROWS).map(|id| row(id).1).collect();
        let batch = RecordBatch::try_new(table.schema(), vec![ids, Arc::new(notes)])?;
        let uri = Uri::new(Scheme::File, directory.join("data"));
        let options = WriteOptions { page_rows: Some(100), ..WriteOptions::default() };
        let mut writer =
            FileWriter::create(uri.clone(), Access::Writable, &table, options, &batch)?;
        writer.write(&batch)?;
        let file = writer.finish()?;
        assert_eq!(file.rows, ROWS as u64);
        assert_eq!(file.bounds[0], Some(Bounds { min: "0".into(), max: "19999".into() }));
        let meta = FileMeta { checksums: Some(file.checksums), ..FileMeta::plain(uri, file.bytes) };
        Ok(Self { table, meta })
    }

    fn whole(&self) -> ReadRequest {
        ReadRequest::all(self.table.schema(), vec![0, 1])
    }

    fn read(
        &self,
        split: Split,
        request: ReadRequest,
        metrics: &Arc<ReadMetrics>,
    ) -> tamis_model::Result<Vec<Row>> {
        let Table { columns, format, .. } = self.table.clone();
        let schema = Arc::new(FileSchema::new(columns, format, WrittenBy::Tamis));
        let mut rows = Vec::new();
        for batch in
            FileReader::of_table(self.meta.clone(), &schema).read(split, request, metrics)?
        {
            let batch = batch?;
            let ids = batch.column(0).as_primitive::<Int64Type>().values().iter().copied();
            rows.extend(
                ids.zip(batch.column(1).as_string_view().iter().map(|note| note.map(Into::into))),
            );
        }
        Ok(rows)
    }
}

#[test]
fn the_splits_of_a_file_have_each_row_once() -> Outcome {
    for format in formats() {
        let directory = tempfile::tempdir()?;
        let file = Written::new(directory.path(), format)?;
        for of in [1, 3] {
            let mut rows = Vec::new();
            for index in 0..of {
                rows.extend(file.read(Split { index, of }, file.whole(), &Arc::default())?);
            }
            rows.sort();
            assert!(rows.into_iter().eq((0..ROWS).map(row)), "{:?} in {of}", file.table.format);
        }
    }
    Ok(())
}

#[test]
fn a_keyed_read_fetches_little_more_than_its_keys_pages() -> Outcome {
    let directory = tempfile::tempdir()?;
    let file = Written::new(directory.path(), Format::Parquet)?;
    let keys: ArrayRef = Arc::new(Int64Array::from(vec![5, 17_000, ROWS + 1]));
    let request =
        ReadRequest { candidates: vec![(0, Arc::new(Candidates::listed(&keys)?))], ..file.whole() };
    let metrics = Arc::<ReadMetrics>::default();
    let rows = file.read(Split::WHOLE, request, &metrics)?;
    assert!(rows.contains(&row(5)) && rows.contains(&row(17_000)));
    assert!(rows.len() <= 200, "{} rows", rows.len());
    assert!(
        metrics.bytes.load(Relaxed) < file.meta.bytes / 4,
        "{metrics:?} of {}",
        file.meta.bytes
    );
    Ok(())
}

#[test]
fn a_flipped_bit_or_a_lost_end_is_reported_as_damage() -> Outcome {
    for format in formats() {
        let directory = tempfile::tempdir()?;
        let file = Written::new(directory.path(), format)?;
        let sound = std::fs::read(file.meta.uri.path())?;
        let mut flipped = sound.clone();
        flipped[sound.len() / 2] ^= 1;
        for damaged in [&flipped[..], &sound[..sound.len() - 1]] {
            std::fs::write(file.meta.uri.path(), damaged)?;
            let outcome = file.read(Split::WHOLE, file.whole(), &Arc::default());
            assert_eq!(
                outcome.err().map(|error| error.kind),
                Some(ErrorKind::Corrupt),
                "{:?}",
                file.table.format
            );
        }
    }
    Ok(())
}
