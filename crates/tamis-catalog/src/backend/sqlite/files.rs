//! Reads data files and their bounds.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use rusqlite::{Connection, Row};
use tamis_model::{Bounds, ColumnId, DataFile, Uri};

use super::error::CatalogError;
use super::rows::{BOUNDS, FILES, LAYOUTS, count, json_list, visible};
use crate::choice::FileChoice;
use crate::entries::{FileEntry, FileId, TableEntry};
use crate::stored::{self, FileLayout};

/// The layouts that have been read, by id. Many files share each.
pub(super) type Layouts = HashMap<i64, FileLayout>;

pub(super) fn files(
    connection: &Connection,
    layouts: &mut Layouts,
    table: &TableEntry,
    choice: FileChoice,
) -> Result<Vec<FileEntry>, CatalogError> {
    let visible = visible(table.as_of);
    let read = |row: &Row| file_of(connection, layouts, row);
    match choice {
        FileChoice::Ids(ids) => FILES.select(
            connection,
            &format!("NOT INDEXED WHERE id IN (SELECT value FROM json_each(?1)) AND {visible}"),
            [json_list(ids)?],
            read,
        ),
        FileChoice::Named(partition, name) => {
            let clauses = format!(
                "INDEXED BY files_by_partition WHERE partition_id = ?1 AND name = ?2 AND {visible}"
            );
            FILES.select(connection, &clauses, (partition, name), read)
        }
        FileChoice::InPartitions(partitions) => {
            let ids = json_list(partitions)?;
            let clauses = format!(
                "INDEXED BY files_by_partition WHERE partition_id IN (SELECT value FROM json_each(?1)) AND {visible}"
            );
            let files = FILES.select(connection, &clauses, [&ids], read)?;
            // Damage that hides a row is found by no checksum.
            let mut query = connection.prepare_cached(&format!(
                "SELECT coalesce(sum(file_count), 0) FROM partitions INDEXED BY partitions_by_id
                 WHERE id IN (SELECT value FROM json_each(?1)) AND {visible}"
            ))?;
            let expected = query.query_row([&ids], |row| count(row, 0))?;
            if files.len() as u64 != expected {
                return Err(CatalogError::Damaged(format!(
                    "it lists {} of {expected} files of table {}",
                    files.len(),
                    table.table.name
                )));
            }
            Ok(files)
        }
    }
}

fn file_of(
    connection: &Connection,
    layouts: &mut Layouts,
    row: &Row,
) -> Result<FileEntry, CatalogError> {
    let (columns, written_layout) = match layouts.entry(row.get(6)?) {
        Entry::Occupied(known) => known.get().clone(),
        Entry::Vacant(slot) => {
            let read = |row: &Row| Ok(stored::read_file_layout(&row.get::<_, String>(1)?)?);
            let found = LAYOUTS.select(connection, "WHERE id = ?1", [slot.key()], read)?.pop();
            slot.insert(
                found.ok_or_else(|| CatalogError::Damaged("a file's layout is missing".into()))?,
            )
            .clone()
        }
    };
    let file = DataFile {
        uri: Uri::from_stored(&row.get::<_, String>(4)?),
        columns,
        written_layout,
        bucket: row.get(7)?,
        rows: count(row, 8)?,
        bytes: count(row, 9)?,
        pages: count(row, 10)?,
        modified: row.get(11)?,
        checksums: row.get::<_, Option<Vec<u8>>>(12)?.map(Arc::from),
    };
    Ok(FileEntry { id: row.get(0)?, partition: row.get(2)?, name: row.get(3)?, file })
}

pub(super) fn bounds(
    connection: &Connection,
    files: &[FileId],
    column: Option<ColumnId>,
) -> Result<Vec<(FileId, ColumnId, Bounds)>, CatalogError> {
    let of_column = if column.is_some() { "column_id = ?2" } else { "?2 IS NULL" };
    let clauses = format!("WHERE file_id IN (SELECT value FROM json_each(?1)) AND {of_column}");
    BOUNDS.select(connection, &clauses, (json_list(files)?, column), |row| {
        Ok((row.get(0)?, row.get(1)?, Bounds { min: row.get(2)?, max: row.get(3)? }))
    })
}
