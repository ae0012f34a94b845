//! What each [`Change`] does to a draft, and what it relies on.
//!
//! Writers work from a snapshot and shut each other out only to commit. Appends rely on their table's
//! definition alone, and so never conflict with each other.

mod catalogs;
mod conflicts;
mod indexes;
mod partitions;
mod principals;
mod write;

use std::sync::Arc;

use tamis_model::{Error, HIDDEN_DIRECTORY, Result, Table, TableName};

use self::conflicts::{conflict, conflict_over};
use super::Transaction;
use crate::change::Change;
use crate::choice::TableChoice;
use crate::draft::{PENDING, TableDraft, next_id};
use crate::entries::{
    Database, FunctionEntry, Partition, TableEntry, TableId, TableSizes, Version,
};
use crate::warehouse_files::{names_in, step};

/// Applies changes to a transaction's draft, one by one.
pub(super) struct Applier {
    pub transaction: Transaction,
    /// The version from which the changes were planned. The transaction's snapshot may be later.
    base: Version,
    is_committing: bool,
    /// That of the statement in hand, in seconds since 1970.
    time: i64,
}

impl Applier {
    pub fn staging(transaction: Transaction) -> Self {
        Self { base: transaction.version(), transaction, is_committing: false, time: 0 }
    }

    pub fn committing(latest: Transaction, base: Version) -> Self {
        Self { transaction: latest, base, is_committing: true, time: 0 }
    }

    pub fn apply(&mut self, changes: &[Change], time: i64) -> Result<()> {
        self.time = time;
        for change in changes {
            step("apply a change", self.transaction.warehouse.path())?;
            match change {
                Change::CreateDatabase(database) => self.create_database(database)?,
                Change::DropDatabase(name) => self.drop_database(name)?,
                Change::AlterDatabase(database) => {
                    self.check_has_database(&database.name)?;
                    self.transaction
                        .draft
                        .databases
                        .insert_mut(database.name.clone(), Some(database.clone()));
                }
                Change::SetFunction { name, old, new } => {
                    self.set_function(name, old.as_ref(), new.clone())?
                }
                Change::SetPrincipal { name, old, new } => {
                    self.set_principal(name, old.as_ref(), new.clone())?
                }
                Change::AttachCatalog(catalog) => self.attach(catalog)?,
                Change::DetachCatalog(name) => self.detach(name)?,
                Change::MoveFiles(table, moves) => {
                    let id = self.unchanged(table)?.id;
                    moves.iter().for_each(|planned| {
                        self.transaction.draft.moves.push_back_mut((id, planned.clone()))
                    });
                }
                Change::CreateTable(table) => {
                    self.check_name_is_free(table, &table.name)?;
                    self.check_directory_is_free(table, &table.name)?;
                    let id = next_id(&mut self.transaction.draft.new_ids.tables);
                    self.add_table(id, time, table);
                }
                Change::ReviveTable { id, created_time, table } => {
                    self.check_name_is_free(table, &table.name)?;
                    self.check_is_still_dropped(*id, &table.name)?;
                    self.add_table(*id, *created_time, table);
                }
                Change::AlterTable(table) => self.alter(table)?,
                Change::RenameTable(table, to) => self.rename(table, to)?,
                Change::DropTable(table) => self.drop_table(table)?,
                Change::Purge(id, name) => self.purge(*id, name)?,
                Change::RequireVersion { id, name, version } => {
                    self.check_is_kept(*id, name, *version)?
                }
                Change::SetRetention(days) => self.transaction.draft.retention_days = Some(*days),
                Change::Write(write) => self.write(write)?,
                Change::AddIndexRun(table, run) => self.add_run(&self.unchanged(table)?, run)?,
                Change::UpdatePartition { table, partition, update } => {
                    self.update_partition(table, partition, update)?
                }
                Change::RefreshDirectory(table, partition) => {
                    self.refresh_directory(table, partition)?
                }
                Change::Export(export) => {
                    self.transaction.draft.exports.push_back_mut(export.clone())
                }
            }
        }
        Ok(())
    }

    /// The edits to a table, which start empty.
    fn edits(&mut self, table: &TableEntry) -> Result<&mut TableDraft> {
        let tables = &mut self.transaction.draft.tables;
        if !tables.contains_key(&table.id) {
            tables.insert_mut(table.id, TableDraft::new(table.clone()));
        }
        tables.get_mut(&table.id).ok_or_else(|| Error::internal("a table's edits are missing"))
    }

    /// Only an attached catalog knows its own databases.
    fn has_database(&self, name: &str) -> Result<bool> {
        if let Some((catalog, _)) = tamis_model::split_catalog(name) {
            return self.has_catalog(catalog);
        }
        Ok(self.transaction.databases(None)?.iter().any(|database| database.name == name))
    }

    fn create_database(&mut self, database: &Database) -> Result<()> {
        if self.has_database(&database.name)? {
            return Err(conflict_over(format_args!("database {}", database.name), "was created"));
        }
        self.transaction.draft.databases.insert_mut(database.name.clone(), Some(database.clone()));
        Ok(())
    }

    fn check_has_database(&self, name: &str) -> Result<()> {
        self.has_database(name)?
            .then_some(())
            .ok_or_else(|| conflict_over(format_args!("database {name}"), "was dropped"))
    }

    fn set_function(
        &mut self,
        name: &TableName,
        old: Option<&FunctionEntry>,
        new: Option<FunctionEntry>,
    ) -> Result<()> {
        self.check_has_database(&name.database)?;
        if self.transaction.functions(None)?.iter().find(|function| function.name == *name) != old {
            return Err(conflict_over(format_args!("function {name}"), "was changed"));
        }
        self.transaction.draft.functions.insert_mut(name.clone(), new);
        Ok(())
    }

    fn drop_database(&mut self, name: &str) -> Result<()> {
        self.check_has_database(name)?;
        if let Some(function) =
            self.transaction.functions(None)?.iter().find(|function| function.name.database == name)
        {
            return Err(conflict_over(format_args!("function {}", function.name), "was created"));
        }
        match self.transaction.tables_of_any_owner(TableChoice::InDatabase(name))?.first() {
            Some(TableEntry { table, .. }) if table.kind.owner().is_some() => {
                Err(Error::invalid(format!(
                    "database {name} holds another session's temporary table {}; drop the database once that session has ended",
                    table.name.table
                )))
            }
            Some(entry) => Err(conflict(&entry.table.name, "was created")),
            None => {
                self.transaction.draft.databases.insert_mut(name.into(), None);
                self.revoke_on_databases(|database| database == name)
            }
        }
    }

    /// For `table`, which is to be called `name`.
    fn check_name_is_free(&self, table: &Table, name: &TableName) -> Result<()> {
        if self.find(table, name)?.is_some() {
            Err(conflict(name, "was created"))
        } else {
            self.check_has_database(&name.database)
        }
    }

    /// Refuses to put a table where somebody else's files are. The Hive layout follows the latest
    /// version, so this can be told only at the commit.
    fn check_directory_is_free(&self, table: &Table, name: &TableName) -> Result<()> {
        let transaction = &self.transaction;
        let Some(directory) =
            transaction.warehouse.as_local().map(|path| path.join(name.directory()))
        else {
            return Ok(());
        };
        if !self.is_committing
            || !table.kind.has_hive_layout()
            || names_in(&directory)?.iter().all(|name| name == HIDDEN_DIRECTORY)
            || transaction.draft.stale_links.iter().any(|link| link.table == *name)
            || transaction.stored(|snapshot| snapshot.has_stale_links(name))?
        {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "cannot create table {name}: {} holds files that are not this warehouse's; move them, or choose another name",
            directory.display()
        )))
    }

    fn add_table(&mut self, id: TableId, created_time: i64, table: &Arc<Table>) {
        let entry = TableEntry {
            id,
            as_of: None,
            defined_at: PENDING,
            changed_at: PENDING,
            created_time,
            sizes: TableSizes::default(),
            table: Arc::clone(table),
        };
        let tables = &mut self.transaction.draft.tables;
        // The draft may have dropped a table of this id, and must still end that one's rows.
        let edits = match tables.get(&id) {
            Some(dropped) => TableDraft { entry, is_dropped: false, ..dropped.clone() },
            None => TableDraft::new(entry),
        };
        tables.insert_mut(id, edits);
    }

    fn define(&mut self, entry: &TableEntry, table: Arc<Table>) -> Result<TableEntry> {
        let edited = &mut self.edits(entry)?.entry;
        edited.table = table;
        edited.defined_at = PENDING;
        Ok(edited.clone())
    }

    fn alter(&mut self, table: &Arc<Table>) -> Result<()> {
        let old = self.unchanged(table)?;
        for index in
            old.table.indexes.iter().filter(|index| table.index_like(&old.table, index).is_none())
        {
            self.drop_index(&old, &index.name)?;
        }
        let new = self.define(&old, Arc::clone(table))?;
        for index in
            table.indexes.iter().filter(|index| old.table.index_like(table, index).is_none())
        {
            let partitions = self.transaction.partitions(&new)?;
            let files = self.transaction.files(&new, &Partition::ids(&partitions))?;
            self.add_to_index(&new, &index.name, &files)?;
        }
        Ok(())
    }

    fn rename(&mut self, table: &Table, to: &TableName) -> Result<()> {
        let old = self.unchanged(table)?;
        self.check_name_is_free(table, to)?;
        self.check_directory_is_free(table, to)?;
        let new =
            self.define(&old, Arc::new(Table { name: to.clone(), ..Table::clone(&old.table) }))?;
        for partition in self.transaction.partitions(&new)? {
            self.mark_directory_stale(&old, &partition)?;
            self.mark_directory_stale(&new, &partition)?;
        }
        Ok(())
    }

    fn drop_table(&mut self, table: &Table) -> Result<()> {
        let entry = self.unchanged(table)?;
        for partition in self.transaction.partitions(&entry)? {
            self.drop_partition(&entry, &partition)?;
        }
        self.edits(&entry)?.is_dropped = true;
        Ok(())
    }

    /// A table that still exists gets a version for it, so that its history shows why it starts there.
    fn purge(&mut self, id: TableId, name: &TableName) -> Result<()> {
        match self.transaction.tables_of_any_owner(TableChoice::Id(id))?.pop() {
            Some(entry) => drop(self.edits(&self.unchanged(&entry.table)?)?),
            None => self.check_is_still_dropped(id, name)?,
        }
        self.transaction.draft.purged.insert_mut(id);
        Ok(())
    }
}
