//! Over a network, fetches with each answer what a plan is likely to ask next.
//!
//! A lookup asks the catalog about twenty questions. They take five round trips:
//!
//! 1. The version, and the tables whose names are words of the statement, with their indexes' runs.
//! 2. The partitions of the keys' table, with their summaries and, if there are few, their files.
//! 3. The same for the large table, with the partitions' bounds on its key columns.
//! 4. The files that the index has found.
//! 5. The files that are left, with their layouts and bounds.
//!
//! All is of the snapshot's own version. A question that was not foreseen goes to the database.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use tamis_model::{Bounds, ColumnId, Table};

use super::connection::Connection;
use super::error::CatalogError;
use super::files::{self, FileBounds, FileQueries, Layouts};
use super::indexes;
use super::partitions::{self, PartitionQueries};
use super::query::Query;
use super::rows::{CURRENT, INDEX_RUNS, INDEXED_FILES};
use super::tables::{self, TableQueries};
use super::value::values;
use crate::choice::{FileChoice, PartitionChoice, TableChoice};
use crate::entries::{
    AttachedCatalog, Database, FileEntry, FileId, FunctionEntry, IndexedFile, Partition,
    PartitionDetails, PartitionId, RunEntry, SAMPLED_PARTITIONS, Summaries, TableEntry, TableId,
};
use crate::principal::Principal;

/// Bounds on what is fetched in case it is wanted.
const MOST_STATEMENT_BYTES: usize = 64 << 10;
const MOST_WORDS: usize = 256;
const MOST_UNCOVERED_FILES: usize = 256;
const MOST_FILES: u64 = 256;
const MOST_RANGES: usize = 8;

/// What has been fetched ahead.
#[derive(Debug, Default)]
pub struct ReadAhead {
    pub databases: Option<Vec<Database>>,
    pub functions: Option<Vec<FunctionEntry>>,
    pub principals: Option<Vec<Arc<Principal>>>,
    pub catalogs: Option<Vec<AttachedCatalog>>,
    /// `tables` has every table that has one of these names, in any database.
    names: HashSet<String>,
    tables: Vec<TableEntry>,
    runs: Vec<(TableId, String, RunEntry)>,
    /// `None` if there are too many.
    uncovered: Option<Vec<(TableId, String, IndexedFile)>>,
    /// Without their bounds.
    details: HashMap<PartitionId, PartitionDetails>,
    partition_bounds: HashMap<(PartitionId, ColumnId), Option<Bounds>>,
    files: HashMap<PartitionId, Vec<FileEntry>>,
    file_bounds: HashMap<(FileId, ColumnId), Option<Bounds>>,
    /// The columns by whose bounds a table's partitions have been tested. Its files' will be next.
    tested_columns: HashMap<TableId, BTreeSet<ColumnId>>,
}

/// The queries that go with a snapshot's first.
pub struct FirstQueries {
    names: Vec<String>,
    databases: Query<'static, Database>,
    functions: Query<'static, FunctionEntry>,
    principals: Query<'static, Arc<Principal>>,
    catalogs: Query<'static, AttachedCatalog>,
    tables: TableQueries,
    runs: Query<'static, (TableId, String, RunEntry)>,
    uncovered: Query<'static, (TableId, String, IndexedFile)>,
}

/// Those that could be tables' names.
fn words_of(statement: &str) -> Vec<String> {
    let words = statement[..statement.floor_char_boundary(MOST_STATEMENT_BYTES)]
        .split(|c: char| !c.is_alphanumeric() && c != '_');
    let mut seen = HashSet::new();
    let names =
        words.filter(|word| !word.bytes().all(|byte| byte.is_ascii_digit())).map(str::to_lowercase);
    names.filter(|name| seen.insert(name.clone())).take(MOST_WORDS).collect()
}

impl FirstQueries {
    pub fn send(connection: &dyn Connection, statement: &str) -> Self {
        let names = words_of(statement);
        let of_tables = format!(
            "WHERE table_id IN (SELECT id FROM tables WHERE name IN ?1 AND ended = {CURRENT}) AND ended = {CURRENT}"
        );
        let is_uncovered =
            format!("{of_tables} AND run_id IS NULL LIMIT {}", MOST_UNCOVERED_FILES + 1);
        Self {
            databases: tables::databases(None).sent(connection),
            functions: tables::functions(None).sent(connection),
            principals: tables::principals().sent(connection),
            catalogs: tables::catalogs().sent(connection),
            tables: TableQueries::send(connection, ("name IN ?1", values![names]), None),
            runs: INDEX_RUNS
                .select(&of_tables, values![names], |row| {
                    Ok((row.get(1)?, row.get(2)?, indexes::run_of(row)?))
                })
                .sent(connection),
            uncovered: INDEXED_FILES
                .select(&is_uncovered, values![names], |row| {
                    Ok((row.get(1)?, row.get(2)?, indexes::indexed_file_of(row)?))
                })
                .sent(connection),
            names,
        }
    }

    pub fn receive(self, connection: &dyn Connection) -> Result<ReadAhead, CatalogError> {
        Ok(ReadAhead {
            databases: Some(self.databases.all(connection)?),
            functions: Some(self.functions.all(connection)?),
            principals: Some(self.principals.all(connection)?),
            catalogs: Some(self.catalogs.all(connection)?),
            tables: self.tables.receive(connection)?,
            runs: self.runs.all(connection)?,
            uncovered: Some(self.uncovered.all(connection)?)
                .filter(|files| files.len() <= MOST_UNCOVERED_FILES),
            names: HashSet::from_iter(self.names),
            ..ReadAhead::default()
        })
    }
}

/// Those by which a lookup is likely to come.
fn key_columns(table: &Table) -> Vec<ColumnId> {
    let layout = &table.layout;
    let bucketed = layout.buckets.iter().flat_map(|spec| &spec.columns);
    let indexed = table.indexes.iter().flat_map(|index| &index.columns);
    let positions = bucketed.chain(layout.sorted_by.first().map(|key| &key.column)).chain(indexed);
    Vec::from_iter(BTreeSet::from_iter(
        positions.filter_map(|position| Some(table.columns.get(*position)?.id)),
    ))
}

/// The partitions that [`Partition::sample`] takes from a selection.
fn sample_of(selection: &partitions::Selection) -> partitions::Selection {
    let numbered = format!(
        "SELECT id, row_number() OVER (ORDER BY name) - 1 AS place, count(*) OVER () - 1 AS last FROM partitions {} AND row_count > 0",
        selection.clauses
    );
    let places = Vec::from_iter(
        (0..SAMPLED_PARTITIONS)
            .map(|number| format!("{number} * last / {}", SAMPLED_PARTITIONS - 1)),
    )
    .join(", ");
    let clauses = format!(
        "WHERE ended = {CURRENT} AND id IN (SELECT id FROM ({numbered}) AS numbered WHERE place IN ({places}))"
    );
    partitions::Selection { clauses, parameters: selection.parameters.clone() }
}

/// The files of a selection's partitions, or none if they are many.
fn few_files_of(
    partitions::Selection { clauses, parameters }: &partitions::Selection,
) -> files::Selection {
    let counted = format!("SELECT id, sum(file_count) OVER () AS total FROM partitions {clauses}");
    let clauses = format!(
        "WHERE partition_id IN (SELECT id FROM ({counted}) AS counted WHERE total <= {MOST_FILES}) AND ended = {CURRENT}"
    );
    files::Selection { clauses, parameters: parameters.clone() }
}

/// What each id has, if all are known.
fn all_known<T>(ids: &[i64], known: impl Fn(i64) -> Option<T>) -> Option<Vec<(i64, T)>> {
    ids.iter().map(|id| Some((*id, known(*id)?))).collect()
}

impl ReadAhead {
    pub fn tables(&self, choice: TableChoice) -> Option<Vec<TableEntry>> {
        match choice {
            TableChoice::Named(name) if self.names.contains(&name.table) => Some(
                self.tables.iter().filter(|entry| entry.table.name == *name).cloned().collect(),
            ),
            TableChoice::Id(id) => {
                self.tables.iter().find(|entry| entry.id == id).map(|entry| vec![entry.clone()])
            }
            _ => None,
        }
    }

    fn of_index<T: Clone>(
        &self,
        rows: &[(TableId, String, T)],
        table: TableId,
        index: &str,
    ) -> Option<Vec<T>> {
        let chosen = rows.iter().filter(|(id, name, _)| *id == table && name == index);
        self.tables
            .iter()
            .any(|entry| entry.id == table)
            .then(|| chosen.map(|(.., row)| row.clone()).collect())
    }

    pub fn runs(&self, table: TableId, index: &str) -> Option<Vec<RunEntry>> {
        self.of_index(&self.runs, table, index)
    }

    pub fn uncovered(&self, table: TableId, index: &str) -> Option<Vec<IndexedFile>> {
        self.of_index(self.uncovered.as_ref()?, table, index)
    }

    pub fn details<T>(
        &self,
        ids: &[PartitionId],
        part: impl Fn(&PartitionDetails) -> T,
    ) -> Option<Vec<(PartitionId, T)>> {
        all_known(ids, |id| self.details.get(&id).map(&part))
    }

    pub fn summaries(&self, ids: &[PartitionId]) -> Option<Vec<(PartitionId, Arc<Summaries>)>> {
        self.details(ids, |details| Arc::new(details.summaries.clone()))
    }

    pub fn partition_bounds(
        &mut self,
        table: TableId,
        ids: &[PartitionId],
        column: ColumnId,
    ) -> Option<Vec<(PartitionId, Bounds)>> {
        self.tested_columns.entry(table).or_default().insert(column);
        let known = all_known(ids, |id| self.partition_bounds.get(&(id, column)))?;
        Some(known.into_iter().filter_map(|(id, bounds)| Some((id, bounds.clone()?))).collect())
    }

    pub fn file_bounds(&self, ids: &[FileId], column: ColumnId) -> Option<Vec<FileBounds>> {
        let known = all_known(ids, |id| self.file_bounds.get(&(id, column)))?;
        Some(
            known
                .into_iter()
                .filter_map(|(id, bounds)| Some((id, column, bounds.clone()?)))
                .collect(),
        )
    }

    pub fn files(&self, choice: FileChoice) -> Option<Vec<FileEntry>> {
        let of = |files: &Vec<FileEntry>| files.clone();
        match choice {
            FileChoice::InPartitions(ids) | FileChoice::InBuckets(ids, _) => Some(
                all_known(ids, |id| self.files.get(&id).map(of))?
                    .into_iter()
                    .flat_map(|(_, files)| files)
                    .collect(),
            ),
            FileChoice::Ids(ids) if !self.files.is_empty() => {
                let by_id: HashMap<_, _> =
                    self.files.values().flatten().map(|entry| (entry.id, entry)).collect();
                BTreeSet::from_iter(ids)
                    .into_iter()
                    .map(|id| by_id.get(id).copied().cloned())
                    .collect()
            }
            _ => None,
        }
    }

    /// The columns whose bounds are to be read with a table's files.
    pub fn tested_columns(&self, table: TableId) -> Vec<ColumnId> {
        self.tested_columns.get(&table).into_iter().flatten().copied().collect()
    }

    /// `found` are all the bounds that these files have on these columns.
    pub fn keep_file_bounds(
        &mut self,
        files: &[FileEntry],
        columns: &[ColumnId],
        found: Vec<FileBounds>,
    ) {
        self.file_bounds.extend(
            files.iter().flat_map(|entry| columns.iter().map(|column| ((entry.id, *column), None))),
        );
        self.file_bounds
            .extend(found.into_iter().map(|(file, column, bounds)| ((file, column), Some(bounds))));
    }

    /// Reads partitions, and what a scan of them will ask.
    pub fn read_partitions(
        &mut self,
        connection: &dyn Connection,
        layouts: &mut Layouts,
        table: &TableEntry,
        choice: PartitionChoice,
    ) -> Result<Vec<Partition>, CatalogError> {
        let queries = PartitionQueries::send(connection, table, choice);
        if !matches!(choice, PartitionChoice::All | PartitionChoice::FirstValueIn(_))
            || queries.selections.len() > MOST_RANGES
        {
            return queries.receive(connection, table);
        }
        let keys = key_columns(&table.table);
        let send = |selection| {
            let few_files = few_files_of(selection);
            (
                partitions::details(&sample_of(selection)).sent(connection),
                partitions::bounds(selection, Some(&keys)).sent(connection),
                FileQueries::send(connection, &few_files),
                few_files.bounds(&keys).sent(connection),
            )
        };
        let ahead = Vec::from_iter(queries.selections.iter().map(send));
        let found = queries.receive(connection, table)?;
        self.partition_bounds.extend(
            found
                .iter()
                .flat_map(|partition| keys.iter().map(|column| ((partition.id, *column), None))),
        );
        let mut listed = HashMap::new();
        for (details, bounds, files, file_bounds) in ahead {
            self.details.extend(details.all(connection)?);
            self.partition_bounds.extend(
                bounds
                    .all(connection)?
                    .into_iter()
                    .map(|(id, column, bounds)| ((id, column), Some(bounds))),
            );
            let files = files.receive(connection, layouts)?;
            self.keep_file_bounds(&files, &keys, file_bounds.all(connection)?);
            let mut by_partition = HashMap::<_, Vec<_>>::new();
            files
                .into_iter()
                .for_each(|entry| by_partition.entry(entry.partition).or_default().push(entry));
            listed.extend(by_partition);
        }
        for partition in &found {
            let files = listed.remove(&partition.id).unwrap_or_default();
            if files.len() as u64 == partition.sizes.files {
                self.files.insert(partition.id, files);
            }
        }
        Ok(found)
    }
}
