//! Keeps the list of [`FileMove`]s, works through it, and removes the hidden files that nothing needs.

use std::collections::HashSet;

use tamis_model::{Error, ErrorKind, ExternalFile, Uri};

use super::backend::Backend;
use super::connection::Connection;
use super::error::CatalogError;
use super::query::Query;
use super::tables;
use super::value::{Value, values};
use crate::entries::{TableId, Version};
use crate::moves::{self, FileMove, FileMover, MoveKind, keeper};
use crate::warehouse_files::step;

const KINDS: [(&str, MoveKind); 3] =
    [("show", MoveKind::Show), ("hide", MoveKind::Hide), ("drop", MoveKind::Drop)];

/// A row of `moved_files`.
#[derive(Clone)]
pub struct RecordedMove {
    id: i64,
    table: TableId,
    pub planned: FileMove,
    instance: String,
}

pub fn record(
    connection: &dyn Connection,
    table: TableId,
    planned: &FileMove,
    instance: &str,
) -> Result<(), CatalogError> {
    let FileMove { file, root, kind, keep_until } = planned;
    let kind = KINDS.iter().find(|(_, known)| known == kind).map(|(name, _)| *name);
    connection.insert(
        "moved_files (table_id, path, byte_count, modified, root, kind, keep_until, instance)",
        values![
            table,
            file.uri.to_string(),
            file.bytes.cast_signed(),
            file.modified,
            root.to_string(),
            kind,
            keep_until,
            instance
        ],
    )
}

fn select(clauses: &str, parameters: Vec<Value>) -> Query<'static, RecordedMove> {
    Query::new(format!("SELECT * FROM moved_files {clauses}"), parameters, |row| {
        let kind: String = row.get(6)?;
        let planned = FileMove {
            file: ExternalFile { uri: row.get(2)?, bytes: row.get(3)?, modified: row.get(4)? },
            root: row.get(5)?,
            kind: KINDS
                .iter()
                .find(|(name, _)| *name == kind)
                .map_or(MoveKind::Hide, |(_, kind)| *kind),
            keep_until: row.get(7)?,
        };
        Ok(RecordedMove { id: row.get(0)?, table: row.get(1)?, planned, instance: row.get(9)? })
    })
}

/// Oldest first.
pub fn pending() -> Query<'static, RecordedMove> {
    select("INDEXED BY moved_files_pending WHERE kind <> 'kept' ORDER BY id", values![])
}

pub fn hidden(table: TableId) -> Query<'static, RecordedMove> {
    select("WHERE table_id = ?1 AND kind <> 'show'", values![table])
}

/// The kept files that no version has, and that no lease can see. `now` is in microseconds since 1970.
fn expired(now: i64, oldest_read: Version) -> Query<'static, RecordedMove> {
    select(
        "WHERE (retired_at <= ?1 OR keep_until <= ?2) AND kind = 'kept'",
        values![oldest_read, now / 1_000_000],
    )
}

/// Notes that no version of a table from `version` on has some of the files that it has hidden.
pub fn retire_unnamed(
    connection: &dyn Connection,
    table: TableId,
    version: Version,
) -> Result<(), CatalogError> {
    connection.execute(
        "UPDATE moved_files AS m SET retired_at = ?2
         WHERE table_id = ?1 AND kind <> 'show' AND retired_at IS NULL AND keep_until IS NULL AND NOT EXISTS (
             SELECT 1 FROM files AS f INDEXED BY files_by_path
             WHERE f.path = m.path AND f.table_id = ?1 AND f.byte_count = m.byte_count AND f.modified IS NOT DISTINCT FROM m.modified)", values![table, version])
}

/// For PURGE: the files that a table has hidden without ever having them go too.
pub fn end_retention(connection: &dyn Connection, table: TableId) -> Result<(), CatalogError> {
    connection.execute(
        "UPDATE moved_files SET keep_until = 0 WHERE table_id = ?1 AND keep_until IS NOT NULL",
        values![table],
    )
}

pub fn note_staged(backend: &dyn Backend, lease: &str, files: &[Uri]) -> Result<(), CatalogError> {
    let (connection, instance) = (&*backend.connect()?, backend.instance()?);
    let paths = Vec::from_iter(files.iter().map(Uri::to_string));
    step("note staged files", backend.warehouse().data.path())?;
    connection.write(|| {
        let taken = Query::<String>::column("SELECT path FROM staged_files WHERE path IN ?1 AND lease <> ?2", values![paths, lease]);
        if let Some(file) = taken.optional(connection)? {
            return Err(Error::new(ErrorKind::Conflict, format!("another writer is staging {file}; run the statement again")).into());
        }
        let note = "INSERT INTO staged_files VALUES (?1, ?2, ?3) ON CONFLICT (path) DO UPDATE SET instance = excluded.instance";
        paths.iter().try_for_each(|path| connection.execute(note, values![path, lease, instance]))
    })
}

/// Each file's path, lease and instance.
fn staged() -> Query<'static, [String; 3]> {
    Query::new("SELECT * FROM staged_files", values![], |row| {
        Ok([row.get(0)?, row.get(1)?, row.get(2)?])
    })
}

/// The files that leases which have ended were staging, each with its instance.
fn abandoned(
    backend: &dyn Backend,
    connection: &dyn Connection,
) -> Result<Vec<(String, String)>, CatalogError> {
    let staged = staged().all(connection)?;
    let live = if staged.is_empty() { HashSet::new() } else { backend.leases(connection)? };
    Ok(staged
        .into_iter()
        .filter(|[_, lease, _]| !live.contains(lease))
        .map(|[path, _, instance]| (path, instance))
        .collect())
}

/// A move that fails stays pending, and holds up no other. Gives the first failure.
pub fn run(
    backend: &dyn Backend,
    connection: &dyn Connection,
    mover: &dyn FileMover,
    now: i64,
) -> Result<(), CatalogError> {
    let [to_make, to_remove] =
        [pending(), expired(now, Version::MAX)].map(|query| query.sent(connection));
    staged().sent(connection);
    if to_make.all(connection)?.is_empty()
        && to_remove.all(connection)?.is_empty()
        && abandoned(backend, connection)?.is_empty()
    {
        return Ok(());
    }
    let lock = backend.lock("moves.lock")?;
    let warehouse_id = tables::warehouse().one(connection)?.entry.id;
    let own_instance = backend.instance()?;
    // In this order: a lease that has ended has made its commit already, if it made one.
    let mut abandoned = abandoned(backend, connection)?;
    let recorded = pending().all(connection)?;

    let mut first_failure = Ok(());
    let mut stuck = HashSet::new();
    let mut performed = Vec::new();
    for RecordedMove { table, planned, .. } in
        moves::net(recorded.iter().collect(), |recorded| &recorded.planned)
    {
        lock.check()?;
        match mover.perform(planned, &keeper(&warehouse_id, *table)) {
            Ok(()) => performed.push(planned),
            Err(failure) => {
                first_failure = first_failure.and(Err(failure));
                stuck.insert(planned.file.staged(&planned.root).to_string());
            }
        }
    }
    mover.sync(&performed)?;
    let staged_path = |planned: &FileMove| planned.file.staged(&planned.root).to_string();
    let done = recorded.iter().filter(|recorded| !stuck.contains(&staged_path(&recorded.planned)));
    let done = Vec::from_iter(done.map(|recorded| recorded.id));
    lock.check()?;
    step("mark the moves as made", backend.warehouse().data.path())?;
    connection.write(|| {
        connection
            .execute("DELETE FROM moved_files WHERE id IN ?1 AND kind = 'show'", values![done])?;
        connection.execute("UPDATE moved_files SET kind = 'kept' WHERE id IN ?1", values![done])?;
        forget_staged(connection, performed.iter().map(|planned| staged_path(planned)))
    })?;

    // Retired files are listed before leases are, as in `gc`.
    let retired = expired(now, Version::MAX).all(connection)?;
    let listed: HashSet<_> = retired.iter().map(|recorded| recorded.id).collect();
    let mut unseen = expired(now, backend.oldest_read(connection)?).all(connection)?;
    unseen.retain(|recorded| listed.contains(&recorded.id));
    abandoned.retain(|(path, _)| !stuck.contains(path));
    let kept = unseen.iter().filter(|recorded| recorded.instance == own_instance);
    let kept = kept.map(|RecordedMove { table, planned, .. }| {
        planned.file.kept(&planned.root, &keeper(&warehouse_id, *table))
    });
    let staged = abandoned
        .iter()
        .filter(|(_, instance)| *instance == own_instance)
        .map(|(path, _)| Uri::from_stored(path));
    lock.check()?;
    mover.remove(&Vec::from_iter(kept.chain(staged)))?;
    connection.write(|| {
        let ids = Vec::from_iter(unseen.iter().map(|recorded| recorded.id));
        connection.execute("DELETE FROM moved_files WHERE id IN ?1", values![ids])?;
        forget_staged(connection, abandoned.into_iter().map(|(path, _)| path))
    })?;
    Ok(first_failure?)
}

fn forget_staged(
    connection: &dyn Connection,
    paths: impl Iterator<Item = String>,
) -> Result<(), CatalogError> {
    connection.execute("DELETE FROM staged_files WHERE path IN ?1", values![Vec::from_iter(paths)])
}
