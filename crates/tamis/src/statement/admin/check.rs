//! CHECK TABLE: reads all of a table, and tests everything that queries take on trust.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use tamis_catalog::{FileEntry, HiveLayoutFault, Partition, TableEntry};
use tamis_model::{Error, ErrorKind, Table};
use tamis_sql::{Name, PartitionCondition};
use tamis_storage::index::hashes;
use tamis_storage::{FileReader, ReadMetrics, ReadRequest, Split, observe_layout};

use crate::bind::information_schema::{batch_of, cell};
use crate::cancel;
use crate::context::QueryContext;
use crate::error::{EngineError, Result};
use crate::exec::{damaged_index, each_in_parallel, run_of};
use crate::metrics::ScanLog;
use crate::source::TableFiles;
use crate::statement::result_set::ResultSet;
use crate::statement::write::partition_clause::choose_some;

const FAULTS_SHOWN: usize = 20;

/// For each index, a sum over a file's entries that does not depend on their order.
type Digests = Vec<u64>;

fn add(digest: &mut u64, hash: u64, row: u32) {
    let mut hasher = DefaultHasher::new();
    (hash, row).hash(&mut hasher);
    *digest = digest.wrapping_add(hasher.finish());
}

/// Records damage in `faults`. Any other error, such as S3 being out of reach, ends the check.
fn found<T>(outcome: Result<T>, faults: &mut Vec<String>) -> Result<Option<T>> {
    match outcome {
        Err(failure)
            if matches!(
                failure.kind(),
                ErrorKind::Corrupt | ErrorKind::NotFound | ErrorKind::Conflict
            ) =>
        {
            faults.push(failure.public().to_string());
            Ok(None)
        }
        other => other.map(Some),
    }
}

pub(crate) async fn run(
    context: &Arc<QueryContext>,
    name: &Name,
    conditions: &[PartitionCondition],
) -> Result<Option<ResultSet>> {
    let entry = context.names.table(name)?;
    let transaction = &context.transaction;
    let table = Arc::clone(&entry.table);
    let partitions = choose_some(context, &entry, conditions)?;
    let mut faults = context.engine.catalog.integrity_faults()?;
    let mut files = Vec::new();
    let mut readers = TableFiles::new(&table, transaction.warehouse());
    let mut totals = ScanLog::default();
    for partition in &partitions {
        totals.files.total += partition.sizes.files;
        totals.rows.total += partition.sizes.rows;
        totals.bytes.total += partition.sizes.bytes;
    }
    let names: HashMap<_, _> =
        partitions.iter().map(|partition| (partition.id, &partition.name)).collect();
    for file in transaction.files(&Partition::ids(&partitions))? {
        let reader = readers.reader(&file.file, names[&file.partition], Some(&file.name));
        files.extend(found(reader, &mut faults)?.map(|reader| (file, reader)));
    }
    let sizes = [totals.files, totals.rows, totals.bytes].map(|share| cell(share.total));
    totals.table = table.name.to_string();
    let metrics = context.recorder.add_scan(totals, Arc::default());
    let shared = Arc::clone(&table);
    let cancel = context.cancel.clone();
    let work = move |(file, reader): (FileEntry, Arc<FileReader>)| {
        let metrics = Arc::clone(&metrics);
        let table = Arc::clone(&shared);
        let cancel = cancel.clone();
        async move {
            cancel::check(&cancel)?;
            metrics.opened(None, None, file.id as usize);
            Ok((file.id, check_file(&table, &file, &reader, &metrics.read)))
        }
    };
    let mut checked = each_in_parallel(files, context.engine.resources.threads, work).await?;
    checked.sort_by_key(|(id, _)| *id);
    let mut digests = HashMap::new();
    for (id, outcome) in checked {
        digests.extend(found(outcome, &mut faults)?.map(|digest| (id, digest)));
    }
    for position in 0..table.indexes.len() {
        found(check_index(context, &entry, position, &digests), &mut faults)?;
    }
    if table.kind.has_hive_layout() {
        let names: Vec<_> = partitions.iter().map(|partition| partition.name.as_str()).collect();
        let in_layout = context.engine.catalog.hive_layout_faults(&table.name, &names)?.into_iter();
        faults.extend(in_layout.map(|(path, what)| {
            let path = path.display();
            let name = &table.name;
            match what {
                HiveLayoutFault::Outdated => {
                    format!("{path} is not as the table has it; run MSCK REPAIR TABLE {name}")
                }
                HiveLayoutFault::Foreign => {
                    format!("{path} is no part of the table, but other engines read it; move it")
                }
            }
        }));
    }

    if faults.is_empty() {
        let row = [&[cell(&table.name), cell("ok")], &sizes[..]].concat();
        let columns = "table, status, files bigint, rows bigint, bytes bigint";
        return Ok(Some(ResultSet::of_batch(batch_of(columns, &[row])?)));
    }
    let count = faults.len();
    let plural = if faults.len() == 1 { "" } else { "s" };
    faults.truncate(FAULTS_SHOWN);
    faults.extend((count > FAULTS_SHOWN).then(|| "...".into()));
    let message =
        format!("table {} has {count} fault{plural}:\n  {}", table.name, faults.join("\n  "));
    Err(EngineError::new(ErrorKind::Corrupt, message))
}

fn check_file(
    table: &Table,
    entry: &FileEntry,
    reader: &FileReader,
    metrics: &Arc<ReadMetrics>,
) -> Result<Digests> {
    let file = &entry.file;
    let schema = table.stored_schema();
    reader.check_whole(metrics)?;
    let observed = observe_layout(reader, &schema, &file.layout, metrics)?;
    let is_placed = file.layout.buckets.as_ref().is_none_or(|spec| {
        observed.rows == 0 || observed.buckets.contains(&(spec.hash, file.bucket))
    });
    let fault = [
        (observed.rows != file.rows, "has another count of rows than the catalog says"),
        (!is_placed, "holds rows of another bucket"),
        (!observed.is_sorted, "is not in the order of its SORTED BY"),
    ];
    if let Some((_, what)) = fault.into_iter().find(|(is_so, _)| *is_so) {
        let shown = &reader.meta().shown;
        return Err(EngineError::new(ErrorKind::Corrupt, format!("{shown} {what}")));
    }

    let mut digests = vec![0; table.indexes.len()];
    let mut first = 0u32;
    let request = ReadRequest::all(Arc::clone(&schema), (0..schema.fields().len()).collect());
    let batches =
        (file.rows > 0).then(|| reader.read(Split::WHOLE, request, metrics)).transpose()?;
    for batch in batches.into_iter().flatten() {
        let batch = batch?;
        for (index, digest) in table.indexes.iter().zip(&mut digests) {
            let key: Vec<_> =
                index.columns.iter().map(|&position| Arc::clone(batch.column(position))).collect();
            for (hash, row) in hashes(&key)?.into_iter().zip(0u32..) {
                hash.into_iter().for_each(|hash| add(digest, hash, first.wrapping_add(row)));
            }
        }
        first = first.wrapping_add(batch.num_rows() as u32);
    }
    Ok(digests)
}

/// `digests` are those of the files that were read, by id.
fn check_index(
    context: &QueryContext,
    entry: &TableEntry,
    position: usize,
    digests: &HashMap<i64, Digests>,
) -> Result<()> {
    let transaction = &context.transaction;
    let index = &entry.table.indexes[position];
    let damaged = |error| EngineError::from(damaged_index(&entry.table, index, error));
    for run in transaction.index_runs(entry, &index.name)? {
        cancel::check(&context.cancel)?;
        let mut covered = transaction.covered_files(&run, None)?;
        covered.retain(|(_, ids)| digests.contains_key(&ids.file));
        let mut sums = HashMap::<u32, u64>::new();
        for found in
            run_of(transaction.warehouse(), &run).entries().take_while(|_| !covered.is_empty())
        {
            let found = found.map_err(damaged)?;
            add(sums.entry(found.file).or_default(), found.hash, found.row);
        }
        if covered
            .iter()
            .any(|(number, ids)| sums.get(number).unwrap_or(&0) != &digests[&ids.file][position])
        {
            return Err(damaged(Error::new(
                ErrorKind::Corrupt,
                "it does not match the table's rows",
            )));
        }
    }
    Ok(())
}
