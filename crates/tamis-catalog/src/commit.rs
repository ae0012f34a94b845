//! The one transaction in which a statement's changes become visible.
//!
//! Writers work from a snapshot and take the write lock only here, so each checks that what it
//! relied on still holds. Appends rely on the table's definition alone, and so never conflict
//! with each other. A write that read its own target also relies on the partitions it could see.

use std::collections::HashSet;
use std::path::Path;

use rusqlite::{Connection, Transaction, TransactionBehavior, params};
use tamis_model::partition::PartitionValues;
use tamis_model::{Bounds, Error, ErrorKind, Result, Table, TableName, Uri};

use crate::database::{self, CatalogError, step};
use crate::{
    Change, ColumnStatistics, ExportedFile, NewFile, NewPartition, Partition, Replaces, Write,
    hive_layout, indexes, partitions, stored,
};

/// `base` is the commit that the statement's snapshot read.
pub(crate) fn apply(
    warehouse: &Path,
    connection: &Connection,
    base: i64,
    time: i64,
    changes: &[Change],
) -> Result<(), CatalogError> {
    let transaction = Transaction::new_unchecked(connection, TransactionBehavior::Immediate)?;
    let number = database::latest_commit(connection)? + 1;
    let commit = Commit { connection, base, number, time };
    for change in changes {
        step("apply a change", warehouse)?;
        match change {
            Change::CreateDatabase { database, if_not_exists } => {
                let sql = "INSERT OR IGNORE INTO databases VALUES (?1, ?2)";
                if connection.execute(sql, (&database.name, &database.comment))? == 0
                    && !if_not_exists
                {
                    return Err(conflict_over(
                        format_args!("database {}", database.name),
                        "was created",
                    ));
                }
            }
            Change::DropDatabase(name) => commit.drop_database(name)?,
            Change::Create { table, if_not_exists } => match commit.find(table, &table.name)? {
                None => commit.create(warehouse, table)?,
                Some(_) if *if_not_exists => return Ok(()),
                Some(_) => return Err(conflict(&table.name, "was created")),
            },
            Change::Alter(table) => commit.alter(table)?,
            Change::Rename(table, to) => commit.rename(warehouse, table, to)?,
            Change::Drop(table) => commit.drop_table(table)?,
            Change::DropUnwritten(table) => {
                let sql = "SELECT id FROM partitions WHERE table_id = ?1";
                if !commit.rows::<i64>(sql, [commit.unchanged(table)?])?.is_empty() {
                    return Err(conflict(&table.name, "was written"));
                }
                commit.drop_table(table)?;
            }
            Change::Show(table, partition) => commit.mark_stale(table, partition.id)?,
            Change::DropPartition(table, partition) => commit.drop_partition(table, partition)?,
            Change::RenamePartition(table, from, to) => commit.rename_partition(table, from, to)?,
            Change::Write(write) => commit.write(write)?,
            Change::Index(table, run) => {
                indexes::add_run(connection, commit.unchanged(table)?, run)?
            }
            Change::Touch(table, partition) => commit.execute(
                "UPDATE partitions SET changed_at = ?2, changed_time = ?3 WHERE id = ?1",
                (commit.unchanged_partition(table, partition)?, number, time),
            )?,
            Change::Exempt(table, partition, is_exempt) => commit.execute(
                "UPDATE partitions SET changed_at = ?2, is_exempt = ?3 WHERE id = ?1",
                (commit.unchanged_partition(table, partition)?, number, is_exempt),
            )?,
            Change::Statistics(table, partition, columns) => {
                commit.statistics(table, partition, columns)?
            }
            Change::Export { directory, new, gone } => commit.export(directory, new, gone)?,
        }
    }
    indexes::retire_runs(connection, number)?;
    connection.execute("UPDATE clock SET commit_number = ?1", [number])?;
    step("commit", warehouse)?;
    Ok(transaction.commit()?)
}

fn lead(table: &Table, values: &PartitionValues) -> rusqlite::types::Value {
    partitions::lead(table, values.0.first().and_then(Option::as_deref))
}

fn conflict(table: &TableName, what: &str) -> CatalogError {
    conflict_over(format_args!("table {table}"), what)
}

fn conflict_over(thing: std::fmt::Arguments, what: &str) -> CatalogError {
    CatalogError::Known(Error::new(
        ErrorKind::Conflict,
        format!(
            "conflict: {thing} {what} by another statement meanwhile; nothing was \
             written, so run this one again"
        ),
    ))
}

struct Commit<'a> {
    connection: &'a Connection,
    base: i64,
    number: i64,
    time: i64,
}

impl Commit<'_> {
    fn execute(&self, sql: &str, parameters: impl rusqlite::Params) -> Result<(), CatalogError> {
        self.connection.prepare_cached(sql)?.execute(parameters)?;
        Ok(())
    }

    fn rows<T: rusqlite::types::FromSql>(
        &self,
        sql: &str,
        parameters: impl rusqlite::Params,
    ) -> Result<Vec<T>, CatalogError> {
        let mut query = self.connection.prepare_cached(sql)?;
        Ok(query.query_map(parameters, |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    fn id(&self, sql: &str, parameters: impl rusqlite::Params) -> Result<i64, CatalogError> {
        Ok(self.connection.prepare_cached(sql)?.query_row(parameters, |row| row.get(0))?)
    }

    /// What has `name` among the tables of `table`'s owner.
    fn find(&self, table: &Table, name: &TableName) -> Result<Option<i64>, CatalogError> {
        let sql = "SELECT id FROM tables WHERE database = ?1 AND name = ?2 AND owner = ?3";
        let owner = table.owner.as_deref().unwrap_or_default();
        Ok(self.rows(sql, (&name.database, &name.table, owner))?.pop())
    }

    /// The id of a table that is still as the snapshot saw it, or that this commit defined.
    fn unchanged(&self, table: &Table) -> Result<i64, CatalogError> {
        let sql = "SELECT id FROM tables WHERE id = ?1 AND (defined_at <= ?2 OR defined_at = ?3)";
        let id = self.rows(sql, (self.find(table, &table.name)?, self.base, self.number))?.pop();
        id.ok_or_else(|| conflict(&table.name, "was dropped or altered"))
    }

    fn unchanged_partition(
        &self,
        table: &Table,
        partition: &Partition,
    ) -> Result<i64, CatalogError> {
        let sql =
            "SELECT id FROM partitions WHERE table_id = ?1 AND name = ?2 AND changed_at <= ?3";
        let id = self.rows(sql, (self.unchanged(table)?, &partition.name, self.base))?.pop();
        id.ok_or_else(|| {
            conflict(&table.name, &format!("had the partition {} changed", partition.name))
        })
    }

    fn drop_database(&self, name: &str) -> Result<(), CatalogError> {
        if let Some(table) = self.rows("SELECT name FROM tables WHERE database = ?1", [name])?.pop()
        {
            return Err(conflict(&TableName { database: name.into(), table }, "was created"));
        }
        self.execute("DELETE FROM databases WHERE name = ?1", [name])
    }

    fn check_room(
        &self,
        warehouse: &Path,
        table: &Table,
        name: &TableName,
    ) -> Result<(), CatalogError> {
        if self.rows::<i64>("SELECT 1 FROM databases WHERE name = ?1", [&name.database])?.is_empty()
        {
            return Err(conflict_over(format_args!("database {}", name.database), "was dropped"));
        }
        if table.is_shown() {
            hive_layout::check_vacant(warehouse, self.connection, name)
        } else {
            Ok(())
        }
    }

    fn create(&self, warehouse: &Path, table: &Table) -> Result<(), CatalogError> {
        self.check_room(warehouse, table, &table.name)?;
        let name = &table.name;
        let owner = table.owner.as_deref().unwrap_or_default();
        self.execute(
            "INSERT INTO tables (database, name, owner, definition, defined_at, created_time)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6)",
            (
                &name.database,
                &name.table,
                owner,
                stored::write_table(table)?,
                self.number,
                self.time,
            ),
        )
    }

    fn rename(&self, warehouse: &Path, table: &Table, to: &TableName) -> Result<(), CatalogError> {
        let id = self.unchanged(table)?;
        if self.find(table, to)?.is_some() {
            return Err(conflict(to, "was created"));
        }
        self.check_room(warehouse, table, to)?;
        let renamed = Table { name: to.clone(), ..table.clone() };
        for partition in self.rows("SELECT id FROM partitions WHERE table_id = ?1", [id])? {
            self.mark_stale(table, partition)?;
            self.mark_stale(&renamed, partition)?;
        }
        self.execute(
            "UPDATE tables SET database = ?2, name = ?3, defined_at = ?4 WHERE id = ?1",
            (id, &to.database, &to.table, self.number),
        )
    }

    fn statistics(
        &self,
        table: &Table,
        partition: &Partition,
        columns: &[ColumnStatistics],
    ) -> Result<(), CatalogError> {
        let id = self.unchanged_partition(table, partition)?;
        columns.iter().try_for_each(|column| {
            let counts =
                [column.position as u64, column.nulls, column.distinct].map(u64::cast_signed);
            self.execute(
                "INSERT OR REPLACE INTO statistics VALUES (?1, ?2, ?3, ?4, ?5, ?6)",
                (id, counts[0], counts[1], counts[2], &column.min, &column.max),
            )
        })
    }

    fn export(
        &self,
        directory: &str,
        new: &ExportedFile,
        gone: &[ExportedFile],
    ) -> Result<(), CatalogError> {
        let forget =
            "DELETE FROM exports WHERE (directory, name, byte_count, modified) = (?1, ?2, ?3, ?4)";
        let note = "INSERT OR IGNORE INTO exports VALUES (?1, ?2, ?3, ?4)";
        gone.iter().map(|file| (forget, file)).chain([(note, new)]).try_for_each(|(sql, file)| {
            self.execute(sql, (directory, &file.name, file.bytes.cast_signed(), file.modified))
        })
    }

    fn alter(&self, table: &Table) -> Result<(), CatalogError> {
        let id = self.unchanged(table)?;
        let sql = "UPDATE tables SET definition = ?2, defined_at = ?3 WHERE id = ?1";
        self.execute(sql, (id, stored::write_table(table)?, self.number))?;
        indexes::enrol(self.connection, id, table, None)
    }

    fn drop_table(&self, table: &Table) -> Result<(), CatalogError> {
        let id = self.unchanged(table)?;
        for partition in self.rows("SELECT id FROM partitions WHERE table_id = ?1", [id])? {
            self.remove_files(table, partition, &Replaces::All)?;
            self.mark_stale(table, partition)?;
        }
        self.execute("DELETE FROM tables WHERE id = ?1", [id])
    }

    /// Records that a partition is leaving its name, and gives its id.
    fn vacate(&self, table: &Table, partition: &Partition) -> Result<i64, CatalogError> {
        let id = self.unchanged_partition(table, partition)?;
        self.execute(
            "INSERT OR REPLACE INTO dropped_partitions
             SELECT table_id, part_values, ?2 FROM partitions WHERE id = ?1",
            (id, self.number),
        )?;
        self.mark_stale(table, id).map(|()| id)
    }

    fn drop_partition(&self, table: &Table, partition: &Partition) -> Result<(), CatalogError> {
        let id = self.vacate(table, partition)?;
        self.remove_files(table, id, &Replaces::All)?;
        self.execute("DELETE FROM partitions WHERE id = ?1", [id])
    }

    fn rename_partition(
        &self,
        table: &Table,
        from: &Partition,
        to: &PartitionValues,
    ) -> Result<(), CatalogError> {
        let id = self.vacate(table, from)?;
        let name = to.name(&table.partition_columns)?;
        let renamed: Vec<i64> = self.rows(
            "UPDATE OR IGNORE partitions SET name = ?2, part_values = ?3, changed_at = ?4, lead = ?5
             WHERE id = ?1 RETURNING id",
            (id, &name, serde_json::to_string(&to.0)?, self.number, lead(table, to)),
        )?;
        if renamed.is_empty() {
            Err(conflict(&table.name, &format!("had the partition {name} made")))
        } else {
            self.mark_stale(table, id)
        }
    }

    fn write(&self, write: &Write) -> Result<(), CatalogError> {
        let name = &write.table.name;
        let table = self.unchanged(write.table)?;
        if self.number > self.base + 1 {
            // An earlier write of this commit has checked the partitions that it changed.
            let sql = "SELECT part_values FROM partitions
                       WHERE table_id = ?1 AND changed_at > ?2 AND changed_at < ?3
                       UNION SELECT part_values FROM dropped_partitions
                       WHERE table_id = ?1 AND changed_at > ?2";
            let changed = self.rows::<String>(sql, (table, self.base, self.number))?;
            let changed =
                changed.iter().map(|json| serde_json::from_str(json).map(PartitionValues));
            let changed: Vec<_> = changed.collect::<Result<_, _>>()?;
            if !changed.is_empty() && (write.would_read)(&changed) {
                return Err(conflict(name, "had rows that this statement reads changed"));
            }
        }
        for NewPartition { name, values, location, replaces, files } in &write.partitions {
            let partition = self.id(
                "INSERT INTO partitions
                     (table_id, name, part_values, location, changed_at, changed_time, lead)
                 VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
                 ON CONFLICT DO UPDATE SET changed_at = ?5, changed_time = iif(?8, changed_time, ?6)
                 RETURNING id",
                params![
                    table,
                    name,
                    serde_json::to_string(&values.0)?,
                    location.as_ref().map(Uri::to_string),
                    self.number,
                    self.time,
                    lead(write.table, values),
                    write.is_compaction
                ],
            )?;
            if !write.is_compaction {
                self.execute("DELETE FROM statistics WHERE partition_id = ?1", [partition])?;
            }
            self.remove_files(write.table, partition, replaces)?;
            self.add_files(write.table, partition, location.as_ref(), files)?;
            partitions::summarise(self.connection, write.table, partition)?;
            indexes::enrol(self.connection, table, write.table, Some(partition))?;
            self.mark_stale(write.table, partition)?;
        }
        Ok(())
    }

    fn add_files(
        &self,
        table: &Table,
        partition: i64,
        location: Option<&Uri>,
        files: &[NewFile],
    ) -> Result<(), CatalogError> {
        let taken = self.rows("SELECT name FROM files WHERE partition_id = ?1", [partition])?;
        let mut taken: HashSet<String> = taken.into_iter().collect();
        for (ordinal, NewFile { file, bounds }) in (0..).zip(files) {
            let name = match location {
                Some(directory) => file
                    .uri
                    .path()
                    .strip_prefix(directory.path())
                    .ok()
                    .map(|name| name.display().to_string()),
                None if file.uri.as_local().is_none() => Some(file.uri.file_name().into()),
                None => hive_layout::names(file, ordinal).find(|name| taken.insert(name.clone())),
            };
            let layout = self.id(
                "INSERT INTO layouts (definition) VALUES (?1)
                 ON CONFLICT DO UPDATE SET definition = ?1 RETURNING id",
                [stored::write_layout(&file.layout)?],
            )?;
            let [rows, bytes, pages] = [file.rows, file.bytes, file.pages].map(u64::cast_signed);
            let id = self.id(
                "INSERT INTO files (partition_id, name, path, format, layout_id, bucket, row_count,
                                    byte_count, page_count, modified, column_count, checksums)
                 VALUES (?1, ?2, ?3, lower(?4), ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12) RETURNING id",
                params![
                    partition,
                    name,
                    file.uri.to_string(),
                    table.format.name(),
                    layout,
                    file.bucket,
                    rows,
                    bytes,
                    pages,
                    file.modified,
                    file.columns as i64,
                    file.checksums.as_deref()
                ],
            )?;
            for (position, bounds) in (0i64..).zip(bounds) {
                if let Some(Bounds { min, max }) = bounds {
                    let sql = "INSERT INTO bounds VALUES (?1, ?2, ?3, ?4)";
                    self.execute(sql, (id, position, min, max))?;
                }
            }
        }
        Ok(())
    }

    /// An external table's files are only forgotten.
    fn remove_files(
        &self,
        table: &Table,
        partition: i64,
        which: &Replaces,
    ) -> Result<(), CatalogError> {
        let ids = match which {
            Replaces::All => {
                &self.rows("SELECT id FROM files WHERE partition_id = ?1", [partition])?
            }
            Replaces::Files(ids) => ids,
        };
        for id in ids {
            if !table.is_external() {
                let sql =
                    "INSERT OR IGNORE INTO retired_files SELECT path, ?2 FROM files WHERE id = ?1";
                self.execute(sql, (id, self.number))?;
            }
            let sql = "DELETE FROM files WHERE id = ?1 AND partition_id = ?2 RETURNING id";
            if self.rows::<i64>(sql, (id, partition))?.is_empty() {
                return Err(conflict(
                    &table.name,
                    "had a file that this statement rewrites replaced",
                ));
            }
        }
        Ok(())
    }

    fn mark_stale(&self, table: &Table, partition: i64) -> Result<(), CatalogError> {
        if !table.is_shown() {
            return Ok(());
        }
        self.execute(
            "INSERT INTO stale_directories (database, table_name, partition_name)
             SELECT ?1, ?2, name FROM partitions WHERE id = ?3",
            (&table.name.database, &table.name.table, partition),
        )
    }
}
