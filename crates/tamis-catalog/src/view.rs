//! The Hive-style directories that other engines read.
//!
//! They hold hard links to the current files, and nothing else: DuckDB reads hidden names too.
//! A commit records which directories it made stale, in its own transaction, and [`refresh`]
//! works through that list. So the next write finishes whatever a crash left undone. The view
//! is not atomic for outside readers.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rusqlite::Connection;
use tamis_model::{BucketHash, Codec, DataFile, Error, Result, TableName};

use crate::database::{self, Fault};
use crate::lease::{names_in, remove_file};

/// The name of a bucket's `copy`-th file, counting from 0. Spark finds the bucket at the end of
/// the name, and Hive at its start.
fn stem(is_sparks: bool, number: u32, copy: u32) -> String {
    match copy {
        _ if is_sparks => format!("part-{copy:05}-tamis_{number:05}"),
        0 => format!("{number:06}_0"),
        _ => format!("{number:06}_0_copy_{copy}"),
    }
}

/// The names that a file may take, best first. `ordinal` numbers one that is in no bucket.
pub(crate) fn names(file: &DataFile, ordinal: u32) -> impl Iterator<Item = String> {
    let is_sparks = file.layout.buckets.as_ref().is_some_and(|own| own.hash == BucketHash::Spark);
    let extension = file.path.rfind('.').map_or("", |dot| &file.path[dot..]);
    (0..).map(move |copy| stem(is_sparks, file.bucket.unwrap_or(ordinal), copy) + extension)
}

/// Only files named as we name them are ever removed.
fn is_ours(name: &str) -> bool {
    let mut extensions = Codec::ALL.map(Codec::extension).into_iter().chain([".parquet"]);
    let own = extensions.find_map(|extension| name.strip_suffix(extension)).unwrap_or(name);
    let numbers: Vec<u32> = own.split(['_', '-']).filter_map(|part| part.parse().ok()).collect();
    own == match numbers[..] {
        [copy, number] if own.starts_with("part") => stem(true, number, copy),
        [number, _] => stem(false, number, 0),
        [number, _, copy] => stem(false, number, copy),
        _ => return false,
    }
}

/// Refuses to make a table where somebody else's files are.
pub(crate) fn check_vacant(
    warehouse: &Path,
    connection: &Connection,
    table: &TableName,
) -> Result<(), Fault> {
    let directory = warehouse.join(table.directory());
    let mut stale = connection
        .prepare("SELECT 1 FROM stale_directories WHERE database = ?1 AND table_name = ?2")?;
    if stale.exists([&table.database, &table.table])? || names_in(&directory)?.is_empty() {
        return Ok(());
    }
    Err(Fault::Known(Error::invalid(format!(
        "cannot create table {table}: {} holds files that are not this warehouse's; move them, \
         or choose another name",
        directory.display()
    ))))
}

pub(crate) fn refresh(warehouse: &Path, connection: &Connection) -> Result<(), Fault> {
    let _alone = database::lock(warehouse)?;
    let stale: Vec<(i64, String, String, String)> = connection
        .prepare(
            "SELECT id, database, table_name, partition_name FROM stale_directories ORDER BY id",
        )?
        .query_map([], |row| row.try_into())?
        .collect::<Result<_, _>>()?;
    let Some((last, ..)) = stale.last() else {
        return Ok(());
    };
    let mut current = connection.prepare(
        "SELECT f.name, f.path FROM tables t
         JOIN partitions p ON p.table_id = t.id JOIN files f ON f.partition_id = p.id
         WHERE t.database = ?1 AND t.name = ?2 AND t.owner = '' AND p.name = ?3
               AND p.location IS NULL",
    )?;
    let directories: BTreeSet<_> =
        stale.iter().map(|(_, database, table, part)| [database, table, part]).collect();
    for names @ [database, table, partition] in directories {
        let files = current.query_map(names, |row| row.try_into())?;
        let table = TableName { database: database.clone(), table: table.clone() };
        let directory = table.directory().join(partition);
        link(warehouse, &directory, files.collect::<Result<_, _>>()?)?;
    }
    connection.execute("DELETE FROM stale_directories WHERE id <= ?1", [last])?;
    Ok(())
}

/// Makes `relative` hold exactly `files`, a map from name to path in the store.
fn link(warehouse: &Path, relative: &Path, mut files: HashMap<String, String>) -> Result<()> {
    let directory = warehouse.join(relative);
    let is_empty = files.is_empty();
    let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    for name in names_in(&directory)?.into_iter().filter(|name| is_ours(name)) {
        let shown = directory.join(&name);
        let wanted = files.get(&name).and_then(|path| identity(&warehouse.join(path)));
        if wanted.is_some() && wanted == identity(&shown) {
            files.remove(&name);
        } else {
            remove_file(&shown)?;
        }
    }
    if is_empty {
        // Each of these fails, rightly, while it has something in it.
        for level in relative.ancestors().filter(|level| *level != Path::new("")) {
            let _ = fs::remove_dir(warehouse.join(level));
        }
        return Ok(());
    }
    fs::create_dir_all(&directory).map_err(Error::io("create", &directory))?;
    for (name, path) in files {
        let (stored, shown) = (warehouse.join(path), directory.join(name));
        // If a later commit has already replaced this file, its own refresh is waiting its turn.
        match fs::hard_link(&stored, &shown) {
            Err(_) if !stored.exists() => {}
            linked => linked.map_err(Error::io("link", &shown))?,
        }
    }
    Ok(())
}
