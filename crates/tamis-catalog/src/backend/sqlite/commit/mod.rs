//! The one transaction in which a statement's changes become visible.
//!
//! Writers work from a snapshot and take the write lock only here, so each checks that what it
//! relied on still holds. Appends rely on the table's definition alone, and so never conflict
//! with each other. A write that read its own target also relies on the partitions it could see.

mod write;

use std::path::Path;

use rusqlite::{Connection, TransactionBehavior};
use tamis_model::partition::PartitionValues;
use tamis_model::{Error, ErrorKind, Result, Table, TableName};

use super::connection::latest_commit;
use super::error::CatalogError;
use super::{indexes, partitions, stale_directories};
use crate::change::{Change, PartitionUpdate, Replaces};
use crate::entries::{ColumnStatistics, Database, ExportedFile, Partition};
use crate::stored;
use crate::warehouse_files::step;

/// `base` is the commit that the statement's snapshot read.
pub(super) fn apply(
    warehouse: &Path,
    connection: &Connection,
    base: i64,
    time: i64,
    changes: &[Change],
) -> Result<(), CatalogError> {
    let transaction =
        rusqlite::Transaction::new_unchecked(connection, TransactionBehavior::Immediate)?;
    let number = latest_commit(connection)? + 1;
    let commit = Commit { connection, base, number, time };
    for change in changes {
        step("apply a change", warehouse)?;
        match change {
            Change::CreateDatabase { database, if_not_exists } => {
                commit.create_database(database, *if_not_exists)?
            }
            Change::DropDatabase(name) => commit.drop_database(name)?,
            Change::CreateTable { table, if_not_exists } => {
                match commit.find(table, &table.name)? {
                    None => commit.create(warehouse, table)?,
                    Some(_) if *if_not_exists => return Ok(()),
                    Some(_) => return Err(conflict(&table.name, "was created")),
                }
            }
            Change::AlterTable(table) => commit.alter(table)?,
            Change::RenameTable(table, to) => commit.rename(warehouse, table, to)?,
            Change::DropTable(table) => commit.drop_table(table)?,
            Change::DropEmptyTable(table) => commit.drop_empty_table(table)?,
            Change::Write(write) => commit.write(write)?,
            Change::AddIndexRun(table, run) => {
                indexes::add_run(connection, commit.unchanged(table)?, run)?
            }
            Change::UpdatePartition { table, partition, update } => {
                commit.update_partition(table, partition, update)?
            }
            Change::Export { directory, new, gone } => commit.export(directory, new, gone)?,
        }
    }
    indexes::retire_runs(connection, number)?;
    connection.execute("UPDATE clock SET commit_number = ?1", [number])?;
    step("commit", warehouse)?;
    Ok(transaction.commit()?)
}

fn sort_key(table: &Table, values: &PartitionValues) -> rusqlite::types::Value {
    partitions::sort_key(table, values.0.first().and_then(Option::as_deref))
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

/// A write transaction, in which changes are applied one by one.
struct Commit<'a> {
    connection: &'a Connection,
    /// The commit that the statement read, and the one being made.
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

    /// The id of the table called `name` that has the same owner as `table`, if there is one.
    fn find(&self, table: &Table, name: &TableName) -> Result<Option<i64>, CatalogError> {
        let sql = "SELECT id FROM tables WHERE database = ?1 AND name = ?2 AND owner = ?3";
        let owner = table.kind.owner().unwrap_or_default();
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

    fn create_database(
        &self,
        database: &Database,
        if_not_exists: bool,
    ) -> Result<(), CatalogError> {
        let sql = "INSERT OR IGNORE INTO databases VALUES (?1, ?2)";
        if self.connection.execute(sql, (&database.name, &database.comment))? == 0 && !if_not_exists
        {
            return Err(conflict_over(format_args!("database {}", database.name), "was created"));
        }
        Ok(())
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
        if table.kind.has_hive_layout() {
            stale_directories::check_vacant(warehouse, self.connection, name)
        } else {
            Ok(())
        }
    }

    fn create(&self, warehouse: &Path, table: &Table) -> Result<(), CatalogError> {
        self.check_room(warehouse, table, &table.name)?;
        let name = &table.name;
        let owner = table.kind.owner().unwrap_or_default();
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
        indexes::register_files(self.connection, id, table, None)
    }

    fn drop_table(&self, table: &Table) -> Result<(), CatalogError> {
        let id = self.unchanged(table)?;
        for partition in self.rows("SELECT id FROM partitions WHERE table_id = ?1", [id])? {
            self.remove_files(table, partition, &Replaces::All)?;
            self.mark_stale(table, partition)?;
        }
        self.execute("DELETE FROM tables WHERE id = ?1", [id])
    }

    fn drop_empty_table(&self, table: &Table) -> Result<(), CatalogError> {
        let sql = "SELECT id FROM partitions WHERE table_id = ?1";
        if !self.rows::<i64>(sql, [self.unchanged(table)?])?.is_empty() {
            return Err(conflict(&table.name, "was written"));
        }
        self.drop_table(table)
    }

    fn update_partition(
        &self,
        table: &Table,
        partition: &Partition,
        update: &PartitionUpdate,
    ) -> Result<(), CatalogError> {
        match update {
            PartitionUpdate::Drop => self.drop_partition(table, partition),
            PartitionUpdate::Rename(to) => self.rename_partition(table, partition, to),
            PartitionUpdate::Touch => self.execute(
                "UPDATE partitions SET changed_at = ?2, changed_time = ?3 WHERE id = ?1",
                (self.unchanged_partition(table, partition)?, self.number, self.time),
            ),
            PartitionUpdate::SetExempt(is_exempt) => self.execute(
                "UPDATE partitions SET changed_at = ?2, is_exempt = ?3 WHERE id = ?1",
                (self.unchanged_partition(table, partition)?, self.number, is_exempt),
            ),
            PartitionUpdate::SetStatistics(columns) => self.statistics(table, partition, columns),
            PartitionUpdate::RefreshDirectory => self.mark_stale(table, partition.id),
        }
    }

    /// Records that a partition is being dropped or renamed, and returns its id.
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
            (id, &name, serde_json::to_string(&to.0)?, self.number, sort_key(table, to)),
        )?;
        if renamed.is_empty() {
            Err(conflict(&table.name, &format!("had the partition {name} made")))
        } else {
            self.mark_stale(table, id)
        }
    }

    fn mark_stale(&self, table: &Table, partition: i64) -> Result<(), CatalogError> {
        if !table.kind.has_hive_layout() {
            return Ok(());
        }
        self.execute(
            "INSERT INTO stale_directories (database, table_name, partition_name)
             SELECT ?1, ?2, name FROM partitions WHERE id = ?3",
            (&table.name.database, &table.name.table, partition),
        )
    }
}
