//! Copies a catalog's rows, with its history, to another database of either kind.

use tamis_model::Uri;

use super::connection::Connection;
use super::error::CatalogError;
use super::expiry;
use super::partitions::LEAD;
use super::query::Query;
use super::rows::{CURRENT, FILES, PARTITIONS, RELATIONS, TABLES};
use super::value::{Value, values};
use crate::stored;
use crate::warehouse_files::path_in_backup;

/// What a copy of a catalog is for.
#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    /// If it `holds_remote_files`, managed tables with locations of their own become tables in its directory.
    Backup { holds_remote_files: bool },
    /// It takes the original's place, and so its unfinished work. Each has its instance.
    Successor { original: &'a str, copy: &'a str },
}

/// The files that a copy needs, with their sizes.
pub fn files() -> Query<'static, (Uri, u64)> {
    let is_lasting = "table_id NOT IN (SELECT id FROM tables WHERE session > '')";
    let sql = format!(
        "SELECT path, byte_count FROM files WHERE is_owned = 1 AND {is_lasting} UNION SELECT path, byte_count FROM index_runs WHERE {is_lasting}"
    );
    Query::new(sql, values![], |row| Ok((row.get(0)?, row.get(1)?)))
}

/// `from` is in a read transaction, and `to` in a write transaction on tables that have no rows. If `has_layout`, the
/// copy's directory is on a disk, and every link of its Hive layout is yet to be made.
pub fn rows(
    from: &dyn Connection,
    to: &dyn Connection,
    purpose: Purpose,
    has_layout: bool,
) -> Result<(), CatalogError> {
    let holds_remote_files = matches!(purpose, Purpose::Backup { holds_remote_files: true });
    for relation in RELATIONS {
        relation.delete(to, "true", values![])?;
        relation.select("", values![], |row| row.to_values()).for_each(from, |mut row| {
            match &mut row[..] {
                row if relation.name == PARTITIONS.name => {
                    row[LEAD] = to.encode_lead(from.decode_lead(row[LEAD].clone()))
                }
                [_, _, _, _, Value::Text(path), Value::Integer(1), ..]
                    if relation.name == FILES.name && holds_remote_files =>
                {
                    *path = path_in_backup(&Uri::from_stored(path)).to_string()
                }
                [_, _, _, _, Value::Text(definition), ..]
                    if relation.name == TABLES.name && holds_remote_files =>
                {
                    *definition = stored::without_remote_location(definition)?
                }
                _ => {}
            }
            relation.insert(to, row)
        })?;
    }
    let copy = |select: &str, parameters, into| {
        Query::new(select, parameters, |row| row.to_values())
            .for_each(from, |row| to.insert(into, row))
    };
    copy("SELECT * FROM exports", values![], "exports")?;
    copy("SELECT table_id FROM publications", values![], "publications (table_id)")?;

    let temporary =
        Vec::from_iter(expiry::temporary_tables().all(to)?.into_iter().map(|(table, _)| table));
    expiry::forget_temporary_tables(to, &temporary, 0)?;
    to.execute("DELETE FROM retired_files", values![])?;
    if let Purpose::Successor { original, copy: instance } = purpose {
        let own = "CASE instance WHEN ?1 THEN ?2 ELSE instance END";
        copy("SELECT * FROM retired_files WHERE path LIKE '%://%'", values![], "retired_files")?;
        copy(
            &format!("SELECT path, lease, {own} FROM staged_files"),
            values![original, instance],
            "staged_files",
        )?;
        copy(
            &format!(
                "SELECT table_id, path, byte_count, modified, root, kind, keep_until, retired_at, {own} FROM moved_files ORDER BY id"
            ),
            values![original, instance],
            "moved_files (table_id, path, byte_count, modified, root, kind, keep_until, retired_at, instance)",
        )?;
    }
    if has_layout {
        let links = format!(
            "INSERT INTO stale_links (database, table_name, partition_name, name, path) SELECT t.database, t.name, p.name, f.name, f.path
             FROM tables t JOIN partitions p ON p.table_id = t.id JOIN files f ON f.partition_id = p.id
             WHERE t.ended = {CURRENT} AND p.ended = {CURRENT} AND f.ended = {CURRENT} AND is_owned = 1"
        );
        to.execute(&links, values![])?;
    }
    Ok(())
}
