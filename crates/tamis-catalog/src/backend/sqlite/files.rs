//! Reads data files and bounds, each list in one query.
//!
//! A list of ids is a JSON array that `json_each` joins to the table. Its `key` is the id's position
//! in the list.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use rusqlite::Connection;
use tamis_model::{Bounds, DataFile, Layout, Result, Uri};

use super::connection::json_list;
use super::error::CatalogError;
use crate::entries::FileEntry;
use crate::stored;

/// The layouts that have been read, by id. Many files share each.
pub(super) type Layouts = HashMap<i64, Arc<Layout>>;

/// The files whose `id_column` is among `ids`, in the order of `ids` and then of their own.
pub(super) fn files(
    connection: &Connection,
    layouts: &mut Layouts,
    id_column: &str,
    ids: &[i64],
) -> Result<Vec<FileEntry>, CatalogError> {
    let mut query = connection.prepare_cached(&format!(
        "SELECT wanted.key, f.id, partition_id, name, f.path, layout_id, bucket, row_count, byte_count,
                page_count, modified, column_count, checksums
         FROM json_each(?1) wanted CROSS JOIN files f ON f.{id_column} = wanted.value"
    ))?;
    let files = query.query_and_then([json_list(ids)?], |row| {
        let layout = match layouts.entry(row.get(5)?) {
            Entry::Occupied(known) => Arc::clone(known.get()),
            Entry::Vacant(slot) => {
                let layout = layout(connection, *slot.key())?;
                Arc::clone(slot.insert(layout))
            }
        };
        let count = |column| row.get(column).map(i64::unsigned_abs);
        let file = DataFile {
            uri: Uri::from_stored(&row.get::<_, String>(4)?),
            layout,
            bucket: row.get(6)?,
            rows: count(7)?,
            bytes: count(8)?,
            pages: count(9)?,
            modified: row.get(10)?,
            columns: count(11)? as usize,
            checksums: row.get::<_, Option<Vec<u8>>>(12)?.map(Arc::from),
        };
        Ok((
            count(0)?,
            FileEntry { id: row.get(1)?, partition: row.get(2)?, name: row.get(3)?, file },
        ))
    })?;
    let mut files = files.collect::<Result<Vec<_>, CatalogError>>()?;
    files.sort_by_key(|(position, entry)| (*position, entry.id));
    Ok(files.into_iter().map(|(_, entry)| entry).collect())
}

fn layout(connection: &Connection, id: i64) -> Result<Arc<Layout>, CatalogError> {
    let mut query = connection.prepare_cached("SELECT definition FROM layouts WHERE id = ?1")?;
    Ok(Arc::new(stored::read_layout(&query.query_row([id], |row| row.get::<_, String>(0))?)?))
}

/// For each of `ids`, the bounds of the column at `position`, from `table`.
pub(super) fn bounds(
    connection: &Connection,
    (table, id_column): (&str, &str),
    ids: &[i64],
    position: usize,
) -> Result<Vec<Option<Bounds>>, CatalogError> {
    let mut query = connection.prepare_cached(&format!(
        "SELECT wanted.key, min, max
         FROM json_each(?1) wanted CROSS JOIN {table} ON {id_column} = wanted.value AND position = ?2"
    ))?;
    let mut bounds = vec![None; ids.len()];
    for row in
        query.query_map((json_list(ids)?, position as i64), |row| <(u32, _, _)>::try_from(row))?
    {
        let (position_in_list, min, max) = row?;
        bounds[position_in_list as usize] = Some(Bounds { min, max });
    }
    Ok(bounds)
}
