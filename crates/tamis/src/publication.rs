//! Keeps Iceberg's metadata for the tables that have `tamis.publish`, in `_store/published/ID`.
//!
//! It is written just after a commit, and before any file is removed, so every snapshot that is listed has its files. It
//! follows the latest version, whoever made that. So if a process dies in between, the next commit catches up.

use std::collections::BTreeMap;

use tamis_catalog::{
    Catalog, Change, Lock, PublishedTable, STORE, TableChoice, TableEntry, TableId, Transaction,
};
use tamis_lake::iceberg::publish::{NameMapping, Publication, PublishedFile, PublishedPartition};
use tamis_model::{Error, ErrorKind, Result, Table, TableName, Uri};
use tamis_storage::FileMeta;

use crate::metrics::Warnings;

/// The warehouse's directory, as other engines are to reach it.
fn absolute(warehouse: &Uri) -> Result<Uri> {
    warehouse.as_local().map_or(Ok(warehouse.clone()), |path| {
        Ok(path.canonicalize().map_err(Error::io("find", path))?.into())
    })
}

/// The name that a published table has after a change, if the change defines one or writes to one.
pub(crate) fn table_of(change: &Change) -> Option<TableName> {
    let (table, name) = match change {
        Change::CreateTable(table)
        | Change::AlterTable(table)
        | Change::ReviveTable { table, .. } => (table, &table.name),
        Change::Write(write) => (&write.table, &write.table.name),
        Change::RenameTable(table, to) => (table, to),
        _ => return None,
    };
    (table.is_published() && table.kind.owns_files()).then(|| name.clone())
}

/// Refuses a definition under which Iceberg's readers would misread a file that the table has.
pub(crate) fn check(transaction: &Transaction, entry: &TableEntry, table: &Table) -> Result<()> {
    let mut mapping = NameMapping::default();
    for partition in transaction.partitions(entry)? {
        files_of(transaction, entry, partition.id)?
            .iter()
            .try_for_each(|file| mapping.admit(table, file))?;
    }
    Ok(())
}

fn files_of(
    transaction: &Transaction,
    entry: &TableEntry,
    partition: i64,
) -> Result<Vec<PublishedFile>> {
    let warehouse = absolute(transaction.warehouse())?;
    let files = transaction.files(entry, &[partition])?;
    let bounds =
        transaction.all_file_bounds(entry, &Vec::from_iter(files.iter().map(|entry| entry.id)))?;
    let published = files.into_iter().zip(bounds).map(|(entry, bounds)| PublishedFile {
        id: entry.id,
        meta: FileMeta {
            checksums: entry.file.checksums,
            ..FileMeta::plain(entry.file.uri.resolve(&warehouse), entry.file.bytes)
        },
        rows: entry.file.rows,
        columns: entry.file.columns,
        bounds,
    });
    Ok(published.collect())
}

/// After a commit, brings up to date every table that has been published, and those of these names. The commit stands
/// whatever happens, so failures are warnings. Gives false if another process was too long at it, and no file may be removed yet.
pub(crate) fn refresh(catalog: &dyn Catalog, changed: &[TableName], warnings: &Warnings) -> bool {
    let refresh_all = |latest: &Transaction, mut listed: Listed, lock: &dyn Lock| {
        let mut ids = Vec::from_iter(listed.keys().copied());
        for name in changed {
            ids.extend(
                latest
                    .table(name, None)?
                    .map(|entry| entry.id)
                    .filter(|id| !listed.contains_key(id)),
            );
        }
        for id in ids {
            let known = listed.remove(&id);
            if !known.map_or(Ok(false), |known| is_current(latest, known))? {
                refresh_listed(catalog, (latest, lock), (id, known), warnings)?;
            }
        }
        Ok(())
    };
    let refreshed = catalog.published_tables().and_then(|all| {
        if all.is_empty() && changed.is_empty() { Ok(()) } else { locked(catalog, refresh_all) }
    });
    if let Err(error) = &refreshed {
        warnings.add(format!(
            "committed, but could not publish as Iceberg, which the next write retries: {error}"
        ));
    }
    !refreshed.is_err_and(|error| error.kind == ErrorKind::Conflict)
}

/// The URL of a table's current metadata file. `None` if it is not published.
pub(crate) fn metadata_location(
    catalog: &dyn Catalog,
    id: TableId,
    warnings: &Warnings,
) -> Result<Option<String>> {
    locked(catalog, |latest, mut listed, lock| {
        refresh_listed(catalog, (latest, lock), (id, listed.remove(&id)), warnings)
    })
}

/// The catalog's list of the tables that may have metadata.
type Listed = BTreeMap<TableId, PublishedTable>;

/// Gives `work` the latest version and the list, while no other process publishes.
fn locked<T>(
    catalog: &dyn Catalog,
    work: impl FnOnce(&Transaction, Listed, &dyn Lock) -> Result<T>,
) -> Result<T> {
    let lock = tokio::task::block_in_place(|| catalog.lock("published.lock"))?;
    work(
        &Transaction::begin(catalog)?,
        catalog.published_tables()?.into_iter().map(|table| (table.id, table)).collect(),
        &*lock,
    )
}

/// Whether the catalog alone shows that a table's metadata has its latest version, and none that has been forgotten.
fn is_current(
    latest: &Transaction,
    PublishedTable { id, versions }: PublishedTable,
) -> Result<bool> {
    let Some((oldest, newest)) = versions else {
        return Ok(false);
    };
    let at = |version| Ok::<_, Error>(latest.tables(TableChoice::Id(id), version)?.pop());
    Ok(at(None)?.is_some_and(|entry| entry.changed_at == newest) && at(Some(oldest))?.is_some())
}

/// As [`metadata_location`]. The table is in the list before it has any metadata. Its versions are noted there only in a remote
/// store, where each look at the metadata takes several requests.
fn refresh_listed(
    catalog: &dyn Catalog,
    (latest, lock): (&Transaction, &dyn Lock),
    (id, known): (TableId, Option<PublishedTable>),
    warnings: &Warnings,
) -> Result<Option<String>> {
    let unknown = PublishedTable { id, versions: None };
    if known != Some(unknown) {
        catalog.note_published(unknown)?;
    }
    let directory =
        absolute(catalog.warehouse())?.join(STORE).join("published").join(&id.to_string());
    Ok(match refresh_table(&directory, (latest, lock), id, warnings)? {
        Outcome::Current(publication) => {
            let versions = publication.versions();
            if directory.as_local().is_none() {
                catalog.note_published(PublishedTable {
                    id,
                    versions: versions.first().copied().zip(versions.last().copied()),
                })?;
            }
            Some(publication.metadata_location())
        }
        Outcome::Behind => None,
        Outcome::Withdrawn => catalog.forget_published(id).map(|()| None)?,
    })
}

/// What a table's metadata has come to.
enum Outcome {
    Current(Box<Publication>),
    Behind,
    Withdrawn,
}

/// If it fails, the table stays as it was last published, so long as that version's files are kept.
fn refresh_table(
    directory: &Uri,
    (latest, lock): (&Transaction, &dyn Lock),
    id: TableId,
    warnings: &Warnings,
) -> Result<Outcome> {
    lock.check()?;
    let Some(entry) =
        latest.tables(TableChoice::Id(id), None)?.pop().filter(|entry| entry.table.is_published())
    else {
        return Publication::withdraw(directory).map(|()| Outcome::Withdrawn);
    };
    let mut publication = Publication::open(directory)?;
    let versions = publication.versions();
    let mut oldest_kept = None;
    for version in &versions {
        if !latest.tables(TableChoice::Id(id), Some(*version))?.is_empty() {
            oldest_kept = Some(*version);
            break;
        }
    }
    let is_current = versions.last() == Some(&entry.changed_at);
    // A warehouse that has been put back from a backup has earlier versions than were published.
    if versions.last() > Some(&entry.changed_at) {
        Publication::withdraw(directory)?;
        return refresh_table(directory, (latest, lock), id, warnings);
    }
    let added = if is_current { Ok(()) } else { add(&mut publication, latest, &entry) };
    let name = &entry.table.name;
    let trim = |oldest| {
        Publication::open(directory).and_then(|mut earlier| earlier.commit(oldest)).is_ok()
    };
    lock.check()?;
    let committed =
        added.and_then(|()| publication.commit(oldest_kept.unwrap_or(entry.changed_at)));
    // What has failed may be a later holder's doing.
    lock.check()?;
    match committed {
        Ok(()) => Ok(Outcome::Current(publication.into())),
        // Its oldest snapshots must not stay listed once their files may go.
        Err(error) if error.kind != ErrorKind::Unsupported && oldest_kept.is_some_and(trim) => {
            warnings.add(format!("table {name} could not be published, so other engines see an earlier version until the next write: {error}"));
            Ok(Outcome::Behind)
        }
        Err(error) => {
            Publication::withdraw(directory)?;
            warnings.add(format!("table {name} is not published: {error}"));
            Ok(Outcome::Withdrawn)
        }
    }
}

fn add(publication: &mut Publication, latest: &Transaction, entry: &TableEntry) -> Result<()> {
    let version = entry.changed_at;
    let time = latest
        .commits(&[version])?
        .get(&version)
        .map_or(chrono::Utc::now().timestamp_millis(), |commit| commit.time / 1000);
    let partitions = latest.partitions(entry)?;
    let published = partitions.iter().map(|partition| PublishedPartition {
        id: partition.id,
        changed_at: partition.changed_at,
        values: &partition.values,
        files: partition.sizes.files,
        rows: partition.sizes.rows,
        bytes: partition.sizes.bytes,
    });
    publication.add(&entry.table, (version, time), &Vec::from_iter(published), &|partition| {
        files_of(latest, entry, partition)
    })
}
