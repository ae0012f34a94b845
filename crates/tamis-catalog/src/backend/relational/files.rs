//! Reads data files and their bounds.

use std::collections::HashMap;
use std::sync::Arc;

use tamis_model::{Bounds, ColumnId, DataFile};

use super::connection::Connection;
use super::error::CatalogError;
use super::query::Query;
use super::rows::{BOUNDS, FILES, LAYOUTS, visible};
use super::value::{Row, Value, values};
use crate::choice::FileChoice;
use crate::entries::{FileEntry, FileId, TableEntry};
use crate::stored::{self, FileLayout};

/// The layouts that have been read, by id. Many files share each.
pub type Layouts = HashMap<i64, FileLayout>;

/// A file's bounds on one column.
pub type FileBounds = (FileId, ColumnId, Bounds);

/// Some rows of `files`: what follows that name in FROM, and its parameters.
pub struct Selection {
    pub clauses: String,
    pub parameters: Vec<Value>,
}

impl Selection {
    pub fn new(table: &TableEntry, choice: FileChoice) -> Result<Self, CatalogError> {
        let visible = visible(table.as_of);
        let (chosen, parameters) = match choice {
            FileChoice::InBuckets(ids, buckets) => {
                let present = stored::write_file_layout(&(
                    table.table.column_ids(),
                    table.table.layout.clone().into(),
                ))?;
                let layout = "(SELECT coalesce(min(id), 0) FROM layouts WHERE definition = ?3)";
                // Each is a range of one index.
                let ranges = [
                    format!("= {layout} AND bucket IN ?2"),
                    format!("< {layout}"),
                    format!("> {layout}"),
                ];
                let found = ranges.map(|range| format!("SELECT id FROM files WHERE partition_id = wanted AND {visible} AND layout_id {range}"));
                // Given a list of partitions or of ids to join, PostgreSQL would rather scan a whole table.
                let found = format!(
                    "SELECT id FROM unnest(?1) wanted, LATERAL ({}) found",
                    found.join(" UNION ALL ")
                );
                let buckets = Vec::from_iter(buckets.iter().copied().map(i64::from));
                return Ok(Self {
                    clauses: format!("WHERE id = ANY(ARRAY({found}))"),
                    parameters: values![ids, buckets, present],
                });
            }
            FileChoice::Ids(ids) => ("NOT INDEXED WHERE id IN ?1", values![ids]),
            FileChoice::Named(partition, name) => (
                "INDEXED BY files_by_partition WHERE partition_id = ?1 AND name = ?2",
                values![partition, name],
            ),
            FileChoice::InPartitions(ids) => {
                ("INDEXED BY files_by_partition WHERE partition_id IN ?1", values![ids])
            }
        };
        Ok(Self { clauses: format!("{chosen} AND {visible}"), parameters })
    }

    /// Their bounds on these columns.
    pub fn bounds(&self, columns: &[ColumnId]) -> Query<'static, FileBounds> {
        let mut parameters = self.parameters.clone();
        parameters.push(Value::Integers(columns.iter().copied().map(i64::from).collect()));
        let clauses = format!(
            "WHERE file_id IN (SELECT id FROM files {}) AND column_id IN ?{}",
            self.clauses,
            parameters.len()
        );
        BOUNDS.select(&clauses, parameters, bounds_of)
    }
}

/// A row of `files`, whose layout has yet to be looked up.
struct FileRow {
    entry: FileEntry,
    layout: i64,
}

/// The queries for a [`Selection`].
pub struct FileQueries {
    files: Query<'static, FileRow>,
    /// Over a network they are asked for with the files, which saves a round trip.
    layouts: Option<Query<'static, (i64, FileLayout)>>,
}

fn layout_of(row: &Row) -> Result<(i64, FileLayout), CatalogError> {
    Ok((row.get(0)?, stored::read_file_layout(&row.get::<String>(1)?)?))
}

impl FileQueries {
    pub fn send(
        connection: &dyn Connection,
        Selection { clauses, parameters }: &Selection,
    ) -> Self {
        let (no_columns, no_layout) = FileLayout::default();
        let files = FILES.select(clauses, parameters.clone(), move |row| {
            let file = DataFile {
                uri: row.get(4)?,
                columns: Arc::clone(&no_columns),
                written_layout: Arc::clone(&no_layout),
                bucket: row.get(7)?,
                rows: row.get(8)?,
                bytes: row.get(9)?,
                pages: row.get(10)?,
                modified: row.get(11)?,
                checksums: row.get::<Option<Vec<u8>>>(12)?.map(Arc::from),
            };
            Ok(FileRow {
                entry: FileEntry {
                    id: row.get(0)?,
                    partition: row.get(2)?,
                    name: row.get(3)?,
                    file,
                },
                layout: row.get(6)?,
            })
        });
        let layouts = || {
            LAYOUTS
                .select(
                    &format!("WHERE id IN (SELECT layout_id FROM files {clauses})"),
                    parameters.clone(),
                    layout_of,
                )
                .sent(connection)
        };
        Self { files: files.sent(connection), layouts: connection.is_remote().then(layouts) }
    }

    pub fn receive(
        self,
        connection: &dyn Connection,
        layouts: &mut Layouts,
    ) -> Result<Vec<FileEntry>, CatalogError> {
        let rows = self.files.all(connection)?;
        if let Some(query) = self.layouts {
            layouts.extend(query.all(connection)?);
        }
        let with_layout = |FileRow { mut entry, layout }| {
            if !layouts.contains_key(&layout) {
                layouts.extend(
                    LAYOUTS.select("WHERE id = ?1", values![layout], layout_of).all(connection)?,
                );
            }
            let found = layouts
                .get(&layout)
                .ok_or_else(|| CatalogError::Damaged("a file's layout is missing".into()))?;
            (entry.file.columns, entry.file.written_layout) = found.clone();
            Ok(entry)
        };
        rows.into_iter().map(with_layout).collect()
    }
}

/// How many files a choice must give, if that is known. Damage that hides a row is found by no checksum.
pub fn expected_count(table: &TableEntry, choice: FileChoice) -> Option<Query<'static, u64>> {
    let FileChoice::InPartitions(ids) = choice else {
        return None;
    };
    let sql = format!(
        "SELECT CAST(coalesce(sum(file_count), 0) AS BIGINT) FROM partitions INDEXED BY partitions_by_id WHERE id IN ?1 AND {}",
        visible(table.as_of)
    );
    Some(Query::column(sql, values![ids]))
}

pub fn check_count(
    table: &TableEntry,
    files: &[FileEntry],
    expected: u64,
) -> Result<(), CatalogError> {
    if files.len() as u64 == expected {
        return Ok(());
    }
    Err(CatalogError::Damaged(format!(
        "it lists {} of {expected} files of table {}",
        files.len(),
        table.table.name
    )))
}

fn bounds_of(row: &Row) -> Result<FileBounds, CatalogError> {
    Ok((row.get(0)?, row.get(1)?, Bounds { min: row.get(2)?, max: row.get(3)? }))
}

pub fn bounds(files: &[FileId], column: Option<ColumnId>) -> Query<'static, FileBounds> {
    match column {
        Some(column) => BOUNDS.select(
            "WHERE file_id IN ?1 AND column_id = ?2",
            values![files, column],
            bounds_of,
        ),
        None => BOUNDS.select("WHERE file_id IN ?1", values![files], bounds_of),
    }
}
