//! Writes a draft as the next version.

use std::collections::HashMap;

use tamis_model::{Bounds, DataFile, Uri};

use super::connection::Connection;
use super::error::CatalogError;
use super::query::Query;
use super::rows::{
    BOUNDS, CATALOGS, COMMITS, CURRENT, DATABASES, FILES, FUNCTIONS, INDEX_RUNS, INDEXED_FILES,
    LAYOUTS, PARTITION_BOUNDS, PARTITION_DETAILS, PARTITIONS, PRINCIPALS, TABLE_VERSIONS, TABLES,
    WAREHOUSE,
};
use super::tables::WarehouseRow;
use super::value::values;
use super::{expiry, moves, partitions};
use crate::catalog::CommitRequest;
use crate::change::Export;
use crate::draft::{Draft, DraftFile, FIRST_PROVISIONAL_ID, IdCounts, PENDING, TableDraft};
use crate::entries::{StaleLink, TableEntry, Version};
use crate::history::DEFAULT_RETENTION_DAYS;
use crate::stored::{self, FileLayout};

/// `connection` is in the write transaction in which the draft was made. That found `latest`, at the time `now`.
pub fn write(
    connection: &dyn Connection,
    (latest, now): (WarehouseRow, i64),
    draft: &Draft,
    request: &CommitRequest,
    instance: &str,
) -> Result<Version, CatalogError> {
    let WarehouseRow { entry, version: previous, last_ids } = latest;
    let version = previous + 1;

    let retention_days = draft.retention_days.or(entry.retention_days);
    let new = draft.new_ids;
    WAREHOUSE.delete(connection, "true", values![])?;
    WAREHOUSE.insert(
        connection,
        values![
            entry.id,
            version,
            retention_days,
            last_ids.tables + new.tables,
            last_ids.partitions + new.partitions,
            last_ids.files + new.files,
            last_ids.runs + new.runs
        ],
    )?;
    COMMITS.insert(connection, values![version, now, request.user, request.statement])?;

    let mut writer = DraftWriter { connection, version, last_ids, layouts: HashMap::new() };
    for (name, edit) in &draft.databases {
        DATABASES.end(connection, version, "name = ?1", values![name])?;
        if let Some(database) = edit {
            let properties = serde_json::to_string(&database.properties)?;
            let created_at = database.created_at.unwrap_or(version);
            DATABASES.insert(
                connection,
                values![
                    name,
                    database.comment,
                    database.location,
                    properties,
                    created_at,
                    version,
                    CURRENT
                ],
            )?;
        }
    }
    for (name, edit) in &draft.functions {
        FUNCTIONS.end(
            connection,
            version,
            "database = ?1 AND name = ?2",
            values![name.database, name.table],
        )?;
        if let Some(function) = edit {
            FUNCTIONS.insert(
                connection,
                values![
                    name.database,
                    name.table,
                    function.statement,
                    function.database,
                    version,
                    CURRENT
                ],
            )?;
        }
    }
    for (name, edit) in &draft.principals {
        PRINCIPALS.end(connection, version, "name = ?1", values![name])?;
        if let Some(principal) = edit {
            let definition =
                stored::write_principal(principal, |table| real(table, last_ids.tables))?;
            PRINCIPALS.insert(connection, values![name, definition, version, CURRENT])?;
        }
    }
    for (name, edit) in &draft.catalogs {
        CATALOGS.end(connection, version, "name = ?1", values![name])?;
        if let Some(catalog) = edit {
            CATALOGS.insert(
                connection,
                values![
                    name,
                    catalog.kind,
                    serde_json::to_string(&catalog.options)?,
                    version,
                    CURRENT
                ],
            )?;
        }
    }
    for (table, planned) in &draft.moves {
        moves::record(connection, real(*table, last_ids.tables), planned, instance)?;
    }
    // A name may pass from one table to another, so every old row ends before a new one begins.
    draft.tables.values().try_for_each(|edits| writer.end_rows(edits))?;
    for edits in draft.tables.values().filter(|edits| !edits.is_dropped) {
        writer.add_rows(edits)?;
    }
    let retention = |edits: &TableDraft| {
        Ok((real(edits.entry.id, last_ids.tables), edits.entry.table.retention_days()?))
    };
    expiry::schedule(
        connection,
        &draft.tables.values().map(retention).collect::<Result<Vec<_>, CatalogError>>()?,
    )?;
    draft.stale_links.iter().try_for_each(|link| writer.add_stale_link(link))?;
    draft.exports.iter().try_for_each(|export| writer.note_export(export))?;

    for table in &draft.purged {
        expiry::purge(connection, real(*table, last_ids.tables), version)?;
    }
    let default_days = retention_days.unwrap_or(DEFAULT_RETENTION_DAYS);
    expiry::expire(connection, default_days, now, version)?;
    if let Some(simulated) = &request.simulated_time {
        expiry::expire_simulated(connection, default_days, simulated, version)?;
    }
    expiry::forget_commits(connection, &[previous])?;
    Ok(version)
}

/// The id that a draft's id has once it is committed. `last` is the last real one of its kind.
fn real(id: i64, last: i64) -> i64 {
    if id >= FIRST_PROVISIONAL_ID { last + (id - FIRST_PROVISIONAL_ID) } else { id }
}

/// Writes the rows of one commit.
struct DraftWriter<'a> {
    connection: &'a dyn Connection,
    version: Version,
    last_ids: IdCounts,
    /// The ids of those that this commit has looked up.
    layouts: HashMap<FileLayout, i64>,
}

impl DraftWriter<'_> {
    fn end_rows(&self, edits: &TableDraft) -> Result<(), CatalogError> {
        let Self { connection, version, .. } = *self;
        let table = edits.entry.id;
        let stored = |ids: &mut dyn Iterator<Item = &i64>| {
            Vec::from_iter(ids.copied().filter(|id| *id < FIRST_PROVISIONAL_ID))
        };
        if edits.is_dropped || edits.entry.defined_at == PENDING {
            TABLES.end(connection, version, "id = ?1", values![table])?;
        }
        TABLE_VERSIONS.end(connection, version, "table_id = ?1", values![table])?;
        PARTITIONS.end(
            connection,
            version,
            "id IN ?1",
            values![stored(&mut edits.partitions.keys())],
        )?;
        FILES.end(
            connection,
            version,
            "id IN ?1",
            values![stored(&mut edits.ended_files.iter())],
        )?;
        INDEX_RUNS.end(
            connection,
            version,
            "table_id = ?1 AND id IN ?2",
            values![table, stored(&mut edits.runs.keys().map(|(_, id)| id))],
        )?;
        for of_index in Vec::from_iter(edits.coverage.keys()).chunk_by(|a, b| a.0 == b.0) {
            let files = stored(&mut of_index.iter().map(|(_, file)| file));
            INDEXED_FILES.end(
                connection,
                version,
                "file_id IN ?1 AND index_name = ?2",
                values![files, of_index[0].0],
            )?;
        }
        Ok(())
    }

    fn add_rows(&mut self, edits: &TableDraft) -> Result<(), CatalogError> {
        let Self { connection, version, .. } = *self;
        let TableEntry { table, created_time, defined_at, sizes, .. } = &edits.entry;
        let id = real(edits.entry.id, self.last_ids.tables);
        if *defined_at == PENDING {
            let owner = table.kind.owner().unwrap_or_default();
            TABLES.insert(
                connection,
                values![
                    id,
                    table.name.database,
                    table.name.table,
                    owner,
                    stored::write_table(table, |read| real(read, self.last_ids.tables))?,
                    created_time,
                    version,
                    CURRENT
                ],
            )?;
        }
        let [partitions, files, rows, bytes] =
            [sizes.partitions, sizes.files, sizes.rows, sizes.bytes].map(u64::cast_signed);
        TABLE_VERSIONS
            .insert(connection, values![id, partitions, files, rows, bytes, version, CURRENT])?;
        self.add_partitions(id, edits)?;
        self.add_files(id, edits)?;
        self.add_index_rows(id, edits)
    }

    fn add_partitions(&self, table_id: i64, edits: &TableDraft) -> Result<(), CatalogError> {
        let Self { connection, version, .. } = *self;
        for (partition, details) in edits.partitions.values().flatten() {
            let id = real(partition.id, self.last_ids.partitions);
            let first_value = partition.values.0.first().and_then(Option::as_deref);
            let sizes = partition.sizes;
            let [files, rows, bytes, pages, buckets] =
                [sizes.files, sizes.rows, sizes.bytes, sizes.pages, sizes.buckets]
                    .map(u64::cast_signed);
            PARTITIONS.insert(
                connection,
                values![
                    id,
                    table_id,
                    partition.name,
                    serde_json::to_string(&partition.values.0)?,
                    partition.location.as_ref().map(Uri::to_string),
                    connection.encode_lead(partitions::sort_key(&edits.entry.table, first_value)),
                    partition.changed_at.min(version),
                    partition.changed_time,
                    partition.is_exempt,
                    files,
                    rows,
                    bytes,
                    pages,
                    buckets,
                    version,
                    CURRENT
                ],
            )?;
            for (column, Bounds { min, max }) in &details.bounds {
                PARTITION_BOUNDS.insert(connection, values![id, version, column, min, max])?;
            }
            let bucket_counts = serde_json::to_string(&details.bucket_counts)?;
            PARTITION_DETAILS.insert(
                connection,
                values![
                    id,
                    version,
                    bucket_counts,
                    stored::write_statistics(&details.statistics)?,
                    stored::write_summaries(&details.summaries)?
                ],
            )?;
        }
        Ok(())
    }

    fn add_files(&mut self, table_id: i64, edits: &TableDraft) -> Result<(), CatalogError> {
        let Self { connection, version, last_ids, .. } = *self;
        let is_owned = edits.entry.table.kind.owns_files();
        for (id, DraftFile { partition, name, new }) in &edits.new_files {
            let id = real(*id, last_ids.files);
            let file = &new.file;
            let [rows, bytes, pages] = [file.rows, file.bytes, file.pages].map(u64::cast_signed);
            FILES.insert(
                connection,
                values![
                    id,
                    table_id,
                    real(*partition, last_ids.partitions),
                    name,
                    file.uri.to_string(),
                    is_owned,
                    self.layout_id(file)?,
                    file.bucket,
                    rows,
                    bytes,
                    pages,
                    file.modified,
                    file.checksums.as_deref().map(<[u8]>::to_vec),
                    version,
                    CURRENT
                ],
            )?;
            for (column, Bounds { min, max }) in &new.bounds {
                BOUNDS.insert(connection, values![id, column, min, max])?;
            }
        }
        Ok(())
    }

    fn layout_id(&mut self, file: &DataFile) -> Result<i64, CatalogError> {
        let layout = (file.columns.clone(), file.written_layout.clone());
        if let Some(id) = self.layouts.get(&layout) {
            return Ok(*id);
        }
        let connection = self.connection;
        let definition = stored::write_file_layout(&layout)?;
        let id = match Query::column(
            "SELECT id FROM layouts WHERE definition = ?1",
            values![definition],
        )
        .optional(connection)?
        {
            Some(id) => id,
            None => {
                let id: i64 =
                    Query::column("SELECT coalesce(max(id), 0) + 1 FROM layouts", values![])
                        .one(connection)?;
                LAYOUTS.insert(connection, values![id, definition]).map(|()| id)?
            }
        };
        self.layouts.insert(layout, id);
        Ok(id)
    }

    fn add_index_rows(&self, table_id: i64, edits: &TableDraft) -> Result<(), CatalogError> {
        let Self { connection, version, last_ids, .. } = *self;
        for (index, run) in
            edits.runs.iter().filter_map(|((index, _), run)| Some((index, run.as_ref()?)))
        {
            let [bytes, rows, live_rows] =
                [run.bytes, run.rows, run.live_rows].map(u64::cast_signed);
            INDEX_RUNS.insert(
                connection,
                values![
                    real(run.id, last_ids.runs),
                    table_id,
                    index,
                    run.uri.to_string(),
                    bytes,
                    run.bits,
                    rows,
                    live_rows,
                    version,
                    CURRENT
                ],
            )?;
        }
        for (index, indexed) in
            edits.coverage.iter().filter_map(|((index, _), indexed)| Some((index, (*indexed)?)))
        {
            let (run, number) =
                indexed.run.map(|(run, number)| (real(run, last_ids.runs), number)).unzip();
            INDEXED_FILES.insert(
                connection,
                values![
                    real(indexed.file, last_ids.files),
                    table_id,
                    index,
                    real(indexed.partition, last_ids.partitions),
                    indexed.rows.cast_signed(),
                    run,
                    number,
                    version,
                    CURRENT
                ],
            )?;
        }
        Ok(())
    }

    fn add_stale_link(
        &self,
        StaleLink { table, partition, file }: &StaleLink,
    ) -> Result<(), CatalogError> {
        let (name, path) = file.as_ref().map(|(name, uri)| (name, uri.to_string())).unzip();
        self.connection.insert(
            "stale_links (database, table_name, partition_name, name, path)",
            values![table.database, table.table, partition, name.cloned(), path],
        )
    }

    fn note_export(&self, Export { directory, new, gone }: &Export) -> Result<(), CatalogError> {
        let forget =
            "DELETE FROM exports WHERE (directory, name, byte_count, modified) = (?1, ?2, ?3, ?4)";
        let note = "INSERT INTO exports VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING";
        for (sql, file) in gone.iter().map(|file| (forget, file)).chain([(note, new)]) {
            self.connection.execute(
                sql,
                values![directory, file.name, file.bytes.cast_signed(), file.modified],
            )?;
        }
        Ok(())
    }
}
