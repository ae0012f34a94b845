//! Finds out whether what a transaction relied on has changed since its snapshot.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use tamis_model::partition::PartitionValues;
use tamis_model::{Error, ErrorKind, Result, Table, TableName};

use super::Applier;
use crate::catalog::Snapshot;
use crate::choice::{PartitionChoice, TableChoice};
use crate::draft::PENDING;
use crate::entries::{Partition, TableEntry, TableId, Version};
use crate::transaction::TableRead;

pub(super) fn conflict(table: &TableName, what: &str) -> Error {
    conflict_over(format_args!("table {table}"), what)
}

pub(super) fn conflict_over(thing: fmt::Arguments, what: &str) -> Error {
    Error::new(
        ErrorKind::Conflict,
        format!("conflict: {thing} {what} by another statement meanwhile"),
    )
    .with_remedy("nothing was written, so run this one again")
}

impl Applier {
    /// The table called `name` that has the same owner as `table`, if there is one.
    pub(super) fn find(&self, table: &Table, name: &TableName) -> Result<Option<TableEntry>> {
        let namesakes = self.transaction.tables_of_any_owner(TableChoice::Named(name))?;
        Ok(namesakes.into_iter().find(|entry| entry.table.kind.owner() == table.kind.owner()))
    }

    /// A table that is still defined as it was at the base, or as this transaction defined it.
    pub(super) fn unchanged(&self, table: &Table) -> Result<TableEntry> {
        let is_unchanged =
            |entry: &TableEntry| entry.defined_at <= self.base || entry.defined_at == PENDING;
        self.find(table, &table.name)?
            .filter(is_unchanged)
            .ok_or_else(|| conflict(&table.name, "was dropped or altered"))
    }

    /// A partition that no other commit has changed since the base.
    pub(super) fn unchanged_partition(&self, table: &TableEntry, name: &str) -> Result<Partition> {
        let named = PartitionChoice::Named(name);
        let stored = self.transaction.stored(|snapshot| snapshot.partitions(table, named))?;
        let is_unchanged = stored.iter().all(|partition| partition.changed_at <= self.base);
        let found = self.transaction.some_partitions(table, named)?.pop().filter(|_| is_unchanged);
        found.ok_or_else(|| {
            conflict(&table.table.name, &format!("had the partition {name} changed"))
        })
    }

    /// For a table that this transaction has dropped, or that has been dropped ever since the base.
    pub(super) fn check_is_still_dropped(&self, id: TableId, name: &TableName) -> Result<()> {
        let is_dropped = match self.transaction.draft.tables.get(&id) {
            Some(edits) => edits.is_dropped,
            None => (self.transaction.table_versions(id)?.pop())
                .is_none_or(|last| last.ended.is_some_and(|ended| ended <= self.base)),
        };
        is_dropped.then_some(()).ok_or_else(|| conflict(name, "was dropped or restored"))
    }

    pub(super) fn check_is_kept(
        &self,
        id: TableId,
        name: &TableName,
        version: Version,
    ) -> Result<()> {
        match self
            .transaction
            .stored(|snapshot| snapshot.tables(TableChoice::Id(id), Some(version)))?[..]
        {
            [] => Err(conflict(name, "had its history purged")),
            _ => Ok(()),
        }
    }

    /// Checks what was read of each table that the draft changes. `base` is the snapshot that was read.
    pub fn check_reads(&self, base: &dyn Snapshot, reads: &[TableRead]) -> Result<()> {
        if self.transaction.version() == self.base {
            return Ok(());
        }
        let mut by_table = BTreeMap::<_, Vec<_>>::new();
        for (table, read) in reads {
            by_table.entry(table).or_default().push(read);
        }
        for (id, reads) in by_table {
            if let Some(edits) = self.transaction.draft.tables.get(id) {
                let changed = self.changed_partitions(base, *id)?;
                if !changed.is_empty() && reads.iter().any(|read| read.overlaps(&changed)) {
                    return Err(conflict(
                        &edits.entry.table.name,
                        "had rows that were read here changed",
                    ));
                }
            }
        }
        Ok(())
    }

    /// The partitions that other commits have made, changed or dropped since the base. Two snapshots are
    /// compared, since the history between them may have been purged.
    fn changed_partitions(&self, base: &dyn Snapshot, id: TableId) -> Result<Vec<PartitionValues>> {
        let latest = self.transaction.existing()?;
        let Some(table) = latest
            .tables(TableChoice::Id(id), None)?
            .pop()
            .filter(|table| table.changed_at > self.base)
        else {
            return Ok(Vec::new());
        };
        let before = base.partitions(&table, PartitionChoice::All)?;
        let mut gone: HashMap<_, _> =
            before.into_iter().map(|partition| (partition.name, partition.values)).collect();
        let mut changed = Vec::new();
        for partition in latest.partitions(&table, PartitionChoice::All)? {
            gone.remove(&partition.name);
            changed.extend((partition.changed_at > self.base).then_some(partition.values));
        }
        changed.extend(gone.into_values());
        Ok(changed)
    }
}
