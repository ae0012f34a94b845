//! Reads the history that the snapshot keeps. A transaction's own changes are no part of it yet.

use std::collections::HashMap;

use tamis_model::{Result, TableName};

use super::Transaction;
use crate::entries::{Database, Partition, TableId, TableSizes, Version};
use crate::history::{CommitEntry, RetainedTable, Versioned};

impl Transaction {
    /// Those that are still kept, by version.
    pub fn commits(&self, versions: &[Version]) -> Result<HashMap<Version, CommitEntry>> {
        let commits = self.stored(|snapshot| snapshot.commits(versions))?;
        Ok(commits.into_iter().map(|commit| (commit.version, commit)).collect())
    }

    /// A version at which every table that can still be read at `time` was as it was then. `None` if
    /// that is before all that is kept. `time` is in microseconds since 1970.
    pub fn version_at(&self, time: i64) -> Result<Option<Version>> {
        self.stored(|snapshot| snapshot.version_at(time))
    }

    /// Each time that there has been a database of this name, oldest first.
    pub fn database_versions(&self, name: &str) -> Result<Vec<Versioned<Database>>> {
        self.stored(|snapshot| snapshot.database_versions(name))
    }

    /// Before this version, a table whose history has gone may have had the name.
    pub fn forgotten_until(&self, name: &TableName) -> Result<Version> {
        self.stored(|snapshot| snapshot.forgotten_until(name))
    }

    /// Those of one database, or of all, with the last changed first.
    pub fn retained_tables(&self, database: Option<&str>) -> Result<Vec<RetainedTable>> {
        let mut tables = self.stored(|snapshot| snapshot.retained_tables(database))?;
        tables.sort_by_key(|table| (-table.changed_at, table.is_dropped, table.id));
        Ok(tables)
    }

    /// The dropped tables whose last name this was, with the last dropped first.
    pub fn dropped_tables(&self, name: &TableName) -> Result<Vec<RetainedTable>> {
        let mut tables = self.retained_tables(Some(&name.database))?;
        tables.retain(|retained| retained.is_dropped && retained.table.name == *name);
        Ok(tables)
    }

    /// Whether this transaction has dropped a table of this name.
    pub fn has_dropped(&self, name: &TableName) -> bool {
        self.draft.tables.values().any(|edits| edits.is_dropped && edits.entry.table.name == *name)
    }

    /// Oldest first.
    pub fn table_versions(&self, table: TableId) -> Result<Vec<Versioned<TableSizes>>> {
        self.stored(|snapshot| snapshot.table_versions(table))
    }

    pub fn partition_versions(&self, table: TableId) -> Result<Vec<Versioned<Partition>>> {
        self.stored(|snapshot| snapshot.partition_versions(table))
    }

    /// The size of the files and runs that a table's history has, and that no table has now.
    pub fn history_bytes(&self, table: TableId) -> Result<u64> {
        self.stored(|snapshot| snapshot.history_bytes(table))
    }
}
