//! CREATE, DROP, SHOW and rebuild a key index, and keep it up with every write.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tamis_catalog::{Change, CoveredFile, FileIds, NewRun, RunEntry, TableEntry};
use tamis_model::{DataFile, ErrorKind, Index, Table, check_name, suggestion};
use tamis_sql::{IndexChange, Name};
use tamis_storage::index::{Entries, Entry};

use crate::bind::information_schema::{batch_of, cell};
use crate::context::QueryContext;
use crate::error::{EngineError, Result};
use crate::exec::{IndexBuilder, damaged_index, run_of};
use crate::source::TableFiles;
use crate::statement::result_set::ResultSet;

/// When this many runs are of about one size, they become one. So a row is rewritten once each
/// time that the table grows this many times over, and a lookup probes a few runs of each size.
const RUNS_TO_MERGE: u64 = 4;
/// Smaller runs count as this size.
const LEAST_ROWS: u64 = 4096;

pub(crate) async fn run(
    context: &Arc<QueryContext>,
    table: &Name,
    name: String,
    change: IndexChange,
) -> Result<()> {
    let entry = context.table(table)?;
    let mut table = entry.table.clone();
    let known = table.indexes.iter().position(|index| index.name == name);
    let index = match (change, known) {
        (IndexChange::Create { if_not_exists: true, .. }, Some(_))
        | (IndexChange::Drop { if_exists: true }, None) => return Ok(()),
        (IndexChange::Create { .. }, Some(_)) => {
            return Err(EngineError::invalid(format!(
                "table {} already has an index {name}; DROP it first, or say IF NOT EXISTS",
                table.name
            )));
        }
        (IndexChange::Create { columns, .. }, None) => {
            table.indexes.push(define(&table, name, &columns)?);
            table.indexes[table.indexes.len() - 1].clone()
        }
        (_, None) => {
            let near = suggestion(&name, table.indexes.iter().map(|index| &index.name));
            return Err(EngineError::new(
                ErrorKind::NotFound,
                format!("table {} has no index {name}{near}", table.name),
            ));
        }
        (IndexChange::Drop { .. }, Some(position)) => {
            table.indexes.remove(position);
            return context.commit(&[Change::Alter(&table)]);
        }
        (IndexChange::Rebuild, Some(position)) => table.indexes[position].clone(),
    };
    let mut files = Vec::new();
    for partition in context.snapshot.partitions(&entry)? {
        files.extend(
            context
                .snapshot
                .files(&partition)?
                .into_iter()
                .map(|listed| FileIds { file: listed.id, partition: partition.id }),
        );
    }
    let run = write_run(context, &table, &index, &[], files, &[]).await?;
    let alter = known.is_none().then_some(Change::Alter(&table));
    context.commit(&Vec::from_iter(
        alter.into_iter().chain(run.iter().map(|run| Change::Index(&table, run))),
    ))
}

fn define(table: &Table, name: String, listed: &[String]) -> Result<Index> {
    check_name("index", &name)?;
    let mut columns = Vec::new();
    for column in listed {
        let (position, definition) = table.column(column)?;
        let why = if position >= table.columns.len() {
            "it is a partition column, which needs no index"
        } else if definition.column_type.scalar().is_none() {
            "it is an array, a map or a struct"
        } else if columns.contains(&position) {
            "it is listed twice"
        } else {
            columns.push(position);
            continue;
        };
        return Err(tamis_model::Error::invalid(format!(
            "column {column} cannot be indexed: {why}"
        ))
        .about(column)
        .into());
    }
    match table.indexes.iter().find(|index| index.columns == columns) {
        Some(same) => Err(EngineError::invalid(format!(
            "index {} of table {} has those columns already",
            same.name, table.name
        ))),
        None => Ok(Index { name, columns }),
    }
}

/// A run for each of a table's indexes, to commit with its new files.
pub(crate) async fn cover(
    context: &QueryContext,
    table: &Table,
    new: &[&DataFile],
) -> Result<Vec<NewRun>> {
    let mut runs = Vec::new();
    for index in table.indexes.iter().filter(|_| new.iter().any(|file| file.rows > 0)) {
        let mut missed = Vec::new();
        let mut older = Vec::new();
        if let Some(entry) =
            context.snapshot.table(&table.name)?.filter(|found| found.table.owner == table.owner)
        {
            // An external file may have changed since, and is then among the new ones.
            missed = if table.is_external() {
                missed
            } else {
                context.snapshot.uncovered(&entry, &index.name)?
            };
            older = to_merge(
                context.snapshot.runs(&entry, &index.name)?,
                new.iter().map(|file| file.rows).sum(),
            );
        }
        runs.extend(write_run(context, table, index, new, missed, &older).await?);
    }
    Ok(runs)
}

/// The runs that a new one of `rows` takes in: those that are mostly dead, and those of its size.
fn to_merge(runs: Vec<RunEntry>, rows: u64) -> Vec<RunEntry> {
    let size = |rows: u64| rows.max(LEAST_ROWS).ilog(RUNS_TO_MERGE);
    let (mut chosen, mut others): (Vec<_>, Vec<_>) =
        runs.into_iter().partition(|run| 2 * run.live_rows < run.rows);
    loop {
        let merged_size = size(rows + chosen.iter().map(|run| run.live_rows).sum::<u64>());
        if (others.iter().filter(|run| size(run.live_rows) == merged_size).count() as u64)
            < RUNS_TO_MERGE - 1
        {
            return chosen;
        }
        chosen.extend(others.extract_if(.., |run| size(run.live_rows) == merged_size));
    }
}

/// Covers files that are `new`, files that are `committed`, and those of `older` runs.
async fn write_run(
    context: &QueryContext,
    table: &Table,
    index: &Index,
    new: &[&DataFile],
    committed: Vec<FileIds>,
    older: &[RunEntry],
) -> Result<Option<NewRun>> {
    let snapshot = &context.snapshot;
    let warehouse = context.snapshot.warehouse();
    let mut opener = TableFiles::new(table, warehouse);
    let mut readers = Vec::new();
    let mut files = Vec::new();
    let mut rows = 0;
    for file in new.iter().filter(|file| file.rows > 0) {
        readers.push(opener.reader(file, "", None)?);
        files.push(CoveredFile::New(file.path.clone()));
        rows += file.rows;
    }
    for ids in committed {
        let both = snapshot.file(ids.file)?.zip(snapshot.partition(ids.partition)?);
        if let Some((entry, partition)) = both.filter(|(entry, _)| entry.file.rows > 0) {
            readers.push(opener.reader(&entry.file, &partition.name, Some(&entry.name))?);
            files.push(CoveredFile::Id(entry.id));
            rows += entry.file.rows;
        }
    }
    let mut sources: Vec<Entries> = Vec::new();
    for run in older {
        // For each of the run's numbers, the file's new one, if it is still there.
        let mut numbers: Vec<Option<u32>> = Vec::new();
        for (number, ids) in snapshot.covered(run, None)? {
            numbers.resize(numbers.len().max(number as usize + 1), None);
            // Two partitions of an external table may be one directory. The second is left to be read.
            if numbers[number as usize].is_none() {
                numbers[number as usize] = Some(files.len() as u32);
                files.push(CoveredFile::Id(ids.file));
            }
        }
        let table = table.clone();
        let index = index.clone();
        sources.push(Box::new(run_of(warehouse, run).entries().filter_map(
            move |entry| match entry {
                Ok(entry) => {
                    Some(Ok(Entry { file: (*numbers.get(entry.file as usize)?)?, ..entry }))
                }
                Err(error) => Some(Err(damaged_index(&table, &index, error))),
            },
        )));
        rows += run.live_rows;
    }
    if files.is_empty() {
        return Ok(None);
    }
    let path = format!(
        "{}/{}.index",
        snapshot.new_files_directory()?,
        context.files_begun.fetch_add(1, Relaxed)
    );
    let indexer = IndexBuilder {
        schema: table.stored_schema(),
        columns: index.columns.clone(),
        resources: context.resources,
        path: warehouse.join(&path),
        _snapshot: Arc::clone(snapshot),
        cancel: Arc::clone(&context.recorder.cancel),
    };
    let run = indexer.write(readers, sources, rows).await?;
    Ok(Some(NewRun {
        index: index.name.clone(),
        path,
        bytes: run.meta.bytes,
        bits: run.bits,
        files,
    }))
}

pub(crate) fn show(context: &QueryContext, entry: &TableEntry) -> Result<Option<ResultSet>> {
    let row = |index: &Index| {
        let runs = context.snapshot.runs(entry, &index.name)?;
        let names = entry.table.names_at(&index.columns);
        let sum = |figure: fn(&RunEntry) -> u64| cell(runs.iter().map(figure).sum::<u64>());
        let uncovered = context.snapshot.uncovered(entry, &index.name)?.len();
        Ok(vec![
            cell(&index.name),
            cell(names),
            sum(|run| run.live_rows),
            sum(|run| run.bytes),
            cell(runs.len()),
            cell(uncovered),
        ])
    };
    let rows = entry.table.indexes.iter().map(row).collect::<Result<Vec<_>>>()?;
    Ok(Some(ResultSet::of_batch(batch_of(
        "index, columns, rows bigint, bytes bigint, runs bigint, uncovered_files bigint",
        &rows,
    )?)))
}
