//! Reads a transaction's draft over its snapshot. The past is read from the snapshot alone.

use std::collections::{BTreeMap, HashMap, HashSet};

use std::sync::Arc;

use tamis_model::{Bounds, ColumnId, DEFAULT_DATABASE, Result, TableName};

use super::Transaction;
use crate::choice::{CoverageChoice, FileChoice, PartitionChoice, TableChoice};
use crate::draft::{FIRST_PROVISIONAL_ID, TableDraft};
use crate::entries::TableId;
use crate::entries::{
    AttachedCatalog, ColumnStatistics, Database, ExportedFile, FileEntry, FileId, FunctionEntry,
    IndexedFile, Observation, Partition, PartitionDetails, PartitionId, RunEntry, Summaries,
    TableEntry, Version, WarehouseEntry,
};
use crate::moves::{self, FileMove};
use crate::principal::Principal;

/// The position of each id in its list.
fn positions(ids: &[i64]) -> HashMap<i64, usize> {
    ids.iter().copied().zip(0..).collect()
}

impl Transaction {
    fn edits(&self, table: &TableEntry) -> Option<&TableDraft> {
        self.draft.tables.get(&table.id).filter(|_| table.as_of.is_none())
    }

    fn edited_partition(
        &self,
        table: &TableEntry,
        id: PartitionId,
    ) -> Option<&(Partition, PartitionDetails)> {
        self.edits(table)?.partitions.get(&id)?.as_ref()
    }

    pub fn warehouse_entry(&self) -> Result<WarehouseEntry> {
        let stored = self.stored(|snapshot| snapshot.warehouse_entry())?;
        Ok(WarehouseEntry {
            retention_days: self.draft.retention_days.or(stored.retention_days),
            ..stored
        })
    }

    /// In order of name.
    pub fn databases(&self, as_of: Option<Version>) -> Result<Vec<Database>> {
        let default =
            Database { name: DEFAULT_DATABASE.into(), created_at: Some(0), ..Database::default() };
        let stored = self.stored(|snapshot| snapshot.databases(as_of))?;
        let mut all: BTreeMap<_, _> = [default]
            .into_iter()
            .chain(stored)
            .map(|database| (database.name.clone(), Some(database)))
            .collect();
        if as_of.is_none() {
            all.extend(
                self.draft.databases.iter().map(|(name, edit)| (name.clone(), edit.clone())),
            );
        }
        Ok(all.into_values().flatten().collect())
    }

    /// Those of every database, in order of name.
    pub fn functions(&self, as_of: Option<Version>) -> Result<Vec<FunctionEntry>> {
        let stored = self.stored(|snapshot| snapshot.functions(as_of))?.into_iter();
        let mut all: BTreeMap<_, _> =
            stored.map(|function| (function.name.clone(), Some(function))).collect();
        if as_of.is_none() {
            all.extend(
                self.draft.functions.iter().map(|(name, edit)| (name.clone(), edit.clone())),
            );
        }
        Ok(all.into_values().flatten().collect())
    }

    /// The users and roles, in order of name.
    pub fn principals(&self) -> Result<Vec<Arc<Principal>>> {
        let mut all = self.stored(|snapshot| snapshot.principals())?;
        all.retain(|principal| !self.draft.principals.contains_key(&principal.name));
        all.extend(self.draft.principals.values().flatten().cloned().map(Arc::new));
        all.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(all)
    }

    /// In order of name.
    pub fn catalogs(&self) -> Result<Vec<AttachedCatalog>> {
        let mut all = self.stored(|snapshot| snapshot.catalogs())?;
        all.retain(|catalog| !self.draft.catalogs.contains_key(&catalog.name));
        all.extend(self.draft.catalogs.values().flatten().cloned());
        all.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(all)
    }

    /// Those of these directories, to any question.
    pub fn observations(&self, directories: &[String]) -> Result<Vec<Observation>> {
        self.stored(|snapshot| snapshot.observations(directories))
    }

    /// The files that commits have taken from an external table's directories, and that are still kept.
    pub fn hidden_files(&self, table: TableId) -> Result<Vec<FileMove>> {
        self.stored(|snapshot| snapshot.hidden_files(table))
    }

    /// What may have yet to happen to external tables' directories before they are as this transaction sees them.
    pub fn pending_moves(&self) -> Result<Vec<FileMove>> {
        let mut all = self.stored(|snapshot| snapshot.pending_moves())?;
        all.extend(self.draft.moves.iter().map(|(_, planned)| planned.clone()));
        Ok(moves::net(all, |planned| planned))
    }

    /// With every session's temporary tables.
    pub(super) fn tables_of_any_owner(&self, choice: TableChoice) -> Result<Vec<TableEntry>> {
        let mut tables = self.stored(|snapshot| snapshot.tables(choice, None))?;
        tables.retain(|entry| !self.draft.tables.contains_key(&entry.id));
        let is_chosen = |entry: &&TableEntry| match choice {
            TableChoice::InDatabase(database) => entry.table.name.database == database,
            TableChoice::InCatalog(catalog) => entry.table.name.catalog() == Some(catalog),
            TableChoice::Named(name) => entry.table.name == *name,
            TableChoice::Id(id) => entry.id == id,
        };
        let ids = match choice {
            TableChoice::Id(id) => id..=id,
            _ => TableId::MIN..=TableId::MAX,
        };
        let edited =
            self.draft.tables.range(ids).map(|(_, edits)| edits).filter(|edits| !edits.is_dropped);
        tables.extend(edited.map(|edits| &edits.entry).filter(is_chosen).cloned());
        Ok(tables)
    }

    /// Tables and views, in order of name. A temporary table comes before the one that it hides. It has
    /// no past, so it is given as it is now whatever `as_of` says.
    pub fn tables(&self, choice: TableChoice, as_of: Option<Version>) -> Result<Vec<TableEntry>> {
        let session = self.session.as_ref().map(|lease| lease.name());
        let mut tables = self.tables_of_any_owner(choice)?;
        tables.retain(|entry| match entry.table.kind.owner() {
            None => as_of.is_none(),
            owner => owner == session,
        });
        if as_of.is_some() {
            let past = self.stored(|snapshot| snapshot.tables(choice, as_of))?.into_iter();
            tables.extend(past.filter(|entry| entry.table.kind.owner().is_none()));
        }
        tables.sort_by_cached_key(|TableEntry { table, .. }| {
            (table.name.table.clone(), table.kind.owner().is_none())
        });
        Ok(tables)
    }

    /// The table or view that a name means.
    pub fn table(&self, name: &TableName, as_of: Option<Version>) -> Result<Option<TableEntry>> {
        Ok(self.tables(TableChoice::Named(name), as_of)?.into_iter().next())
    }

    /// In order of name.
    pub fn partitions(&self, table: &TableEntry) -> Result<Vec<Partition>> {
        self.some_partitions(table, PartitionChoice::All)
    }

    /// In order of name.
    pub fn some_partitions(
        &self,
        table: &TableEntry,
        choice: PartitionChoice,
    ) -> Result<Vec<Partition>> {
        let edits = self.edits(table).filter(|edits| !edits.partitions.is_empty());
        // The snapshot's last partition may have been emptied.
        let may_be_another = matches!(choice, PartitionChoice::Last) && edits.is_some();
        let wider = if may_be_another { PartitionChoice::All } else { choice };
        let mut partitions = self.stored(|snapshot| snapshot.partitions(table, wider))?;
        if let Some(edits) = edits {
            partitions.retain(|partition| !edits.partitions.contains_key(&partition.id));
            let edited: Vec<_> = match choice {
                PartitionChoice::Ids(ids) => {
                    Vec::from_iter(HashSet::<&PartitionId>::from_iter(ids))
                }
                PartitionChoice::Named(name) => {
                    edits.partition_names.get(name).into_iter().collect()
                }
                _ => edits.partitions.keys().collect(),
            };
            partitions.extend(
                edited
                    .into_iter()
                    .filter_map(|id| Some(self.edited_partition(table, *id)?.0.clone())),
            );
        }
        if may_be_another {
            partitions.retain(|partition| partition.sizes.rows > 0);
        }
        partitions.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(partitions)
    }

    pub(super) fn partition_details(
        &self,
        table: &TableEntry,
        partition: PartitionId,
    ) -> Result<PartitionDetails> {
        match self.edited_partition(table, partition) {
            Some((_, details)) => Ok(details.clone()),
            None => self.stored(|snapshot| snapshot.partition_details(table, partition)),
        }
    }

    /// Each partition's bounds on the column at `position`, where they are known.
    pub fn partition_bounds(
        &self,
        table: &TableEntry,
        partitions: &[PartitionId],
        position: usize,
    ) -> Result<Vec<Option<Bounds>>> {
        let Some(column) = table.table.columns.get(position).filter(|_| !partitions.is_empty())
        else {
            return Ok(vec![None; partitions.len()]);
        };
        let stored: HashMap<_, _> = HashMap::from_iter(
            self.stored(|snapshot| snapshot.partition_bounds(table, partitions, column.id))?,
        );
        let bounds = |id: &PartitionId| match self.edited_partition(table, *id) {
            Some((_, details)) => details.bounds.get(&column.id).cloned(),
            None => stored.get(id).cloned(),
        };
        Ok(partitions.iter().map(bounds).collect())
    }

    /// What ANALYZE TABLE found in each partition.
    pub fn statistics(
        &self,
        table: &TableEntry,
        partitions: &[PartitionId],
    ) -> Result<Vec<Vec<ColumnStatistics>>> {
        let mut stored: HashMap<_, _> =
            HashMap::from_iter(self.stored(|snapshot| snapshot.statistics(table, partitions))?);
        let statistics = |id: &PartitionId| match self.edited_partition(table, *id) {
            Some((_, details)) => details.statistics.clone(),
            None => stored.remove(id).unwrap_or_default(),
        };
        Ok(partitions.iter().map(statistics).collect())
    }

    /// What was counted of each partition's columns as they were written.
    pub fn summaries(
        &self,
        table: &TableEntry,
        partitions: &[PartitionId],
    ) -> Result<Vec<Arc<Summaries>>> {
        let mut stored: HashMap<_, _> =
            HashMap::from_iter(self.stored(|snapshot| snapshot.summaries(table, partitions))?);
        let summaries = |id: &PartitionId| match self.edited_partition(table, *id) {
            Some((_, details)) => Arc::new(details.summaries.clone()),
            None => stored.remove(id).unwrap_or_default(),
        };
        Ok(partitions.iter().map(summaries).collect())
    }

    /// The files of each partition in turn, in the order in which they were written.
    pub fn files(&self, table: &TableEntry, partitions: &[PartitionId]) -> Result<Vec<FileEntry>> {
        self.files_in_buckets(table, partitions, None)
    }

    /// The same. With `buckets`, it may leave out the files that are in the table's other present buckets.
    pub fn files_in_buckets(
        &self,
        table: &TableEntry,
        partitions: &[PartitionId],
        buckets: Option<&[u32]>,
    ) -> Result<Vec<FileEntry>> {
        let choice = buckets.map_or(FileChoice::InPartitions(partitions), |buckets| {
            FileChoice::InBuckets(partitions, buckets)
        });
        let mut files = self.some_files(table, choice)?;
        let positions = positions(partitions);
        files.sort_by_cached_key(|entry| (positions.get(&entry.partition), entry.id));
        Ok(files)
    }

    /// Those that exist, in the order given.
    pub fn files_by_id(&self, table: &TableEntry, ids: &[FileId]) -> Result<Vec<FileEntry>> {
        let mut files = self.some_files(table, FileChoice::Ids(ids))?;
        let positions = positions(ids);
        files.sort_by_cached_key(|entry| positions.get(&entry.id));
        Ok(files)
    }

    pub(super) fn some_files(
        &self,
        table: &TableEntry,
        choice: FileChoice,
    ) -> Result<Vec<FileEntry>> {
        let mut files = match choice {
            FileChoice::InPartitions([]) | FileChoice::Ids([]) => Vec::new(),
            FileChoice::Named(partition, _) if partition >= FIRST_PROVISIONAL_ID => Vec::new(),
            _ => self.stored(|snapshot| snapshot.files(table, choice))?,
        };
        let Some(edits) = self.edits(table) else {
            return Ok(files);
        };
        files.retain(|entry| !edits.ended_files.contains(&entry.id));
        let in_partition = |&partition: &PartitionId| {
            edits
                .file_names
                .range((partition, String::new())..(partition + 1, String::new()))
                .map(|(_, id)| id)
        };
        let new: Vec<_> = match choice {
            FileChoice::InPartitions(partitions) | FileChoice::InBuckets(partitions, _) => {
                partitions.iter().flat_map(in_partition).collect()
            }
            FileChoice::Ids(ids) => ids.iter().collect(),
            FileChoice::Named(partition, name) => {
                edits.file_names.get(&(partition, name.into())).into_iter().collect()
            }
        };
        files.extend(new.into_iter().filter_map(|id| Some(edits.new_files.get(id)?.entry(*id))));
        Ok(files)
    }

    /// Each file's bounds on the column at `position`, where they are known.
    pub fn file_bounds(
        &self,
        table: &TableEntry,
        files: &[FileId],
        position: usize,
    ) -> Result<Vec<Option<Bounds>>> {
        let Some(column) = table.table.columns.get(position).filter(|_| !files.is_empty()) else {
            return Ok(vec![None; files.len()]);
        };
        let stored = self.stored(|snapshot| snapshot.file_bounds(files, Some(column.id)))?;
        let stored: HashMap<_, _> =
            stored.into_iter().map(|(file, _, bounds)| (file, bounds)).collect();
        let new = |id| self.edits(table)?.new_files.get(id)?.new.bounds.get(&column.id);
        Ok(files.iter().map(|id| stored.get(id).or_else(|| new(id)).cloned()).collect())
    }

    /// Each file's bounds on every column that has them.
    pub fn all_file_bounds(
        &self,
        table: &TableEntry,
        files: &[FileId],
    ) -> Result<Vec<BTreeMap<ColumnId, Bounds>>> {
        let mut stored = HashMap::<_, BTreeMap<_, _>>::new();
        for (file, column, bounds) in self.stored(|snapshot| snapshot.file_bounds(files, None))? {
            stored.entry(file).or_default().insert(column, bounds);
        }
        let new = |id| Some(self.edits(table)?.new_files.get(id)?.new.bounds.clone());
        Ok(files
            .iter()
            .map(|id| stored.remove(id).or_else(|| new(id)).unwrap_or_default())
            .collect())
    }

    /// The runs of an index, oldest first.
    pub fn index_runs(&self, table: &TableEntry, index: &str) -> Result<Vec<RunEntry>> {
        let stored = self.stored(|snapshot| snapshot.index_runs(table, index))?;
        let mut runs: BTreeMap<_, _> = stored.into_iter().map(|run| (run.id, Some(run))).collect();
        let edited = self.edits(table).into_iter().flat_map(|edits| &edits.runs);
        runs.extend(
            edited.filter(|((name, _), _)| name == index).map(|((_, id), run)| (*id, run.clone())),
        );
        Ok(runs.into_values().flatten().collect())
    }

    /// In order of id.
    pub fn indexed_files(
        &self,
        table: &TableEntry,
        index: &str,
        choice: CoverageChoice,
    ) -> Result<Vec<IndexedFile>> {
        let mut files = self.stored(|snapshot| snapshot.coverage(table, index, choice))?;
        if let Some(edits) = self.edits(table) {
            let key = |file: FileId| (index.to_string(), file);
            files.retain(|indexed| !edits.coverage.contains_key(&key(indexed.file)));
            let edited =
                edits.coverage.range(key(0)..key(FileId::MAX)).filter_map(|(_, edit)| *edit);
            match choice {
                CoverageChoice::Uncovered => {
                    files.extend(edited.filter(|indexed| indexed.run.is_none()))
                }
                CoverageChoice::Run(wanted) => files.extend(
                    edited.filter(|indexed| indexed.run.is_some_and(|(run, _)| run == wanted)),
                ),
                CoverageChoice::Numbered(runs) => {
                    let wanted: HashSet<_> = runs
                        .iter()
                        .flat_map(|(run, numbers)| numbers.iter().map(|number| (*run, *number)))
                        .collect();
                    files.extend(edited.filter(|indexed| {
                        indexed.run.is_some_and(|place| wanted.contains(&place))
                    }));
                }
                CoverageChoice::Files(ids) => {
                    files.extend(ids.iter().filter_map(|id| *edits.coverage.get(&key(*id))?))
                }
            }
        }
        files.sort_by_key(|indexed| indexed.file);
        Ok(files)
    }

    /// What exports had put in a directory when the snapshot was taken.
    pub fn exported_files(&self, directory: &str) -> Result<Vec<ExportedFile>> {
        self.stored(|snapshot| snapshot.exported_files(directory))
    }
}
