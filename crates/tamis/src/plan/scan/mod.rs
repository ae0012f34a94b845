//! One reference to a table, and the files that it still has to read.
//!
//! A scan starts with the partitions that constant predicates leave. Each filter bound to it then
//! drops partitions, buckets and files by the catalog alone. A constant `=` or `IN` is just a
//! filter that is known early.

mod buckets;
mod constants;
mod prune;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use datafusion::logical_expr::expr_rewriter::unnormalize_cols;
use datafusion::logical_expr::{Expr, TableScan};
use tamis_catalog::{FileEntry, TableEntry};
use tamis_model::partition::PartitionValues;
use tamis_model::{ErrorKind, Format, Table};
use tamis_storage::{FileReader, Location, Shape, WrittenBy};

pub(super) use self::prune::stored_column;
use super::context::Context;
use super::source::{Place, Source};
use crate::error::{Failure, Outcome};
use crate::exec::{Consumer, Deal, KeyTest, Reading, ScanExec, ScanFile};
use crate::job_log::{ScanCounts, ScanLog};

#[derive(Debug)]
pub(super) struct Scan {
    pub source: Arc<Source>,
    projection: Vec<usize>,
    predicates: Vec<Expr>,
    /// The values of the partitions that constant predicates left, a row for each.
    partitions: RecordBatch,
    partition_ids: Vec<i64>,
    /// Files read in place have no entry in the catalog.
    files: Vec<(ScanFile, Option<FileEntry>)>,
    tests: Vec<Arc<KeyTest>>,
    pub consumers: Vec<Consumer>,
    counts: Arc<ScanCounts>,
    /// A guess at the rows that pass its predicates and filters.
    pub estimated_rows: f64,
}

/// The constant predicates on a table's partition columns.
#[derive(Clone, Debug)]
pub(crate) struct PartitionTest {
    source: Arc<Source>,
    predicates: Vec<Expr>,
}

impl PartitionTest {
    /// Whether it is a test on `table` that passes any of these partitions.
    pub fn keeps_any(
        &self,
        context: &Context,
        table: &Table,
        partitions: &[PartitionValues],
    ) -> Outcome<bool> {
        if !matches!(&self.source.place, Place::Table(entry) if entry.table.name == table.name) {
            return Ok(false);
        }
        Ok(self.keep(context, &self.source.partition_batch(partitions.iter())?)?.count_set_bits()
            > 0)
    }

    fn keep(&self, context: &Context, partitions: &RecordBatch) -> Outcome<BooleanBuffer> {
        let mut kept = BooleanBuffer::new_set(partitions.num_rows());
        // One expression, so that a predicate is not run on values that an earlier one excludes.
        let all: Vec<_> = self.predicates.iter().cloned().reduce(Expr::and).into_iter().collect();
        for verdicts in context.compile_plain(&all, partitions.schema_ref())?.of(partitions)? {
            kept = match verdicts.as_boolean_opt() {
                Some(verdicts) => verdicts.iter().map(|verdict| verdict == Some(true)).collect(),
                None => BooleanBuffer::new_unset(kept.len()),
            };
        }
        Ok(kept)
    }
}

impl Scan {
    pub fn new(context: &Context, source: Arc<Source>, node: &TableScan) -> Outcome<Self> {
        let predicates = unnormalize_cols(node.filters.iter().cloned());
        let mut scan = Self {
            projection: node
                .projection
                .clone()
                .unwrap_or_else(|| (0..source.schema.fields().len()).collect()),
            predicates,
            partitions: source.partition_batch([&Default::default()].into_iter())?,
            partition_ids: Vec::new(),
            files: Vec::new(),
            tests: Vec::new(),
            consumers: Vec::new(),
            counts: Arc::default(),
            estimated_rows: 0.0,
            source: Arc::clone(&source),
        };
        let mut totals = ScanLog { table: source.name.clone(), ..ScanLog::default() };
        let read = match &source.place {
            Place::Table(entry) => {
                scan.list_files(context, entry, &mut totals)?;
                Arc::default()
            }
            Place::Files(files, read) => {
                scan.files = files.iter().map(|file| (file.clone(), None)).collect();
                totals.partitions.total = 1;
                Arc::new(read.take())
            }
        };
        totals.files.total = scan.files.len() as u64;
        totals.rows.total = scan.rows();
        totals.bytes.total = scan.files.iter().map(|(file, _)| file.bytes()).sum();
        scan.files.retain(|(file, entry)| file.rows > 0 || entry.is_none());
        scan.keep_sampled_buckets();
        scan.estimated_rows = scan.rows() as f64;
        scan.counts = context.recorder.add_scan(totals, read);
        scan.bind_constants(context)?;
        Ok(scan)
    }

    pub fn partition_test(&self) -> PartitionTest {
        // The optimizer may reduce a predicate that it left to us to a constant, such as NULL.
        let is_ours = |predicate: &&Expr| {
            !predicate.any_column_refs() || self.source.reads_only_partitions(predicate)
        };
        let own = self.predicates.iter().filter(is_ours);
        PartitionTest { source: Arc::clone(&self.source), predicates: own.cloned().collect() }
    }

    fn list_files(
        &mut self,
        context: &Context,
        entry: &TableEntry,
        totals: &mut ScanLog,
    ) -> Outcome<()> {
        let (table, test) = (&entry.table, self.partition_test());
        if let Some(first) = table.partition_columns.first()
            && test.predicates.is_empty()
            && !context.settings.allow_full_scan
            && self.source.only_partitions.is_none()
        {
            return Err(Failure::invalid(format!(
                "table {} would be read in full; add a predicate on {}, \
                 or SET odps.sql.allow.fullscan=true",
                table.name, first.name
            )));
        }
        let mut all = context.snapshot.partitions(entry)?;
        totals.partitions.total = all.len() as u64;
        all.retain(|own| {
            self.source.only_partitions.as_ref().is_none_or(|only| only.contains(&own.id))
        });
        let values = self.source.partition_batch(all.iter().map(|partition| &partition.values))?;
        let chosen: Vec<_> =
            test.keep(context, &values)?.set_indices().map(|at| &all[at]).collect();
        self.partitions =
            self.source.partition_batch(chosen.iter().map(|partition| &partition.values))?;

        let warehouse = context.snapshot.warehouse();
        let writer = if table.is_external() { WrittenBy::Others } else { WrittenBy::Tamis };
        // By the count of columns that a file holds.
        let mut shapes = HashMap::new();
        self.partition_ids = chosen.iter().map(|partition| partition.id).collect();
        for (number, partition) in chosen.into_iter().enumerate() {
            // A partition's buckets are numbered on from the last, once for each layout in it.
            let mut first_buckets = HashMap::new();
            for entry in context.snapshot.files(partition)? {
                let only_rows = match self.source.only_rows.as_ref().map(|all| all.get(&entry.id)) {
                    Some(Some(rows)) if rows.count_set_bits() > 0 => Some(rows.clone()),
                    Some(_) => continue,
                    None => None,
                };
                let held = if table.is_external() { usize::MAX } else { entry.file.columns };
                let shape = shapes.entry(held).or_insert_with(|| {
                    let columns = table.columns.iter().take(held).cloned().collect();
                    Arc::new(Shape { columns, format: table.format.clone(), writer })
                });
                let spec = entry.file.layout.buckets.clone();
                let bucket = spec.zip(entry.file.bucket).map(|(spec, bucket)| {
                    let count = u64::from(spec.count);
                    let first = first_buckets.entry(spec).or_insert_with(|| {
                        totals.buckets.total += count;
                        totals.buckets.total - count
                    });
                    *first as usize + bucket as usize
                });
                let path = warehouse.join(&entry.file.path);
                let shown = match table.is_external() {
                    true => path.clone(),
                    false => warehouse
                        .join(table.name.directory())
                        .join(&partition.name)
                        .join(&entry.name),
                };
                let location = Location {
                    path,
                    shown,
                    bytes: entry.file.bytes,
                    modified: entry.file.modified,
                };
                // Even a file that will be skipped is checked: it would be skipped for what it held.
                if table.is_external() && !location.is_unchanged() {
                    return Err(Failure::new(
                        ErrorKind::Conflict,
                        format!(
                            "{} has been changed or removed since it was registered; run MSCK REPAIR TABLE {}",
                            location.shown.display(),
                            table.name
                        ),
                    ));
                }
                let file = ScanFile {
                    reader: Arc::new(FileReader::of_table(location, shape)),
                    number: self.files.len(),
                    partition: number,
                    bucket,
                    rows: entry.file.rows,
                    candidates: Vec::new(),
                    id: entry.id,
                    only_rows,
                };
                self.files.push((file, Some(entry)));
            }
        }
        if table.format == Format::Parquet && !table.is_external() {
            totals.pages.get_or_insert_default().total =
                self.entries().map(|entry| entry.file.pages).sum();
        }
        Ok(())
    }

    fn entries(&self) -> impl Iterator<Item = &FileEntry> {
        self.files.iter().filter_map(|(_, entry)| entry.as_ref())
    }

    /// The rows of the files that are left.
    pub fn rows(&self) -> u64 {
        self.files.iter().map(|(file, _)| file.rows).sum()
    }

    pub fn among_threads(&self, threads: usize) -> Deal {
        Deal::AmongThreads(self.files.iter().map(|(file, _)| file.clone()).collect(), threads)
    }

    pub fn to_exec(&self, deal: Deal) -> Outcome<ScanExec> {
        let schema = &self.source.schema;
        let reading = Reading {
            stored: Arc::new(schema.project(&(0..self.source.stored).collect::<Vec<_>>())?),
            partitions: self.partitions.clone(),
            projection: self.projection.clone(),
            output: Arc::new(schema.project(&self.projection)?),
            tests: self.tests.clone(),
            counts: Arc::clone(&self.counts),
        };
        let names: Vec<_> =
            reading.output.fields().iter().map(|field| field.name().as_str()).collect();
        let mut description = format!("{}, columns=[{}]", self.source.name, names.join(", "));
        if let Some(all) = self.predicates.iter().cloned().reduce(Expr::and) {
            description += &format!(", where {}", all.human_display());
        }
        let totals = self.counts.log();
        let partitions: std::collections::HashSet<_> =
            self.files.iter().map(|(file, _)| file.partition).collect();
        description += &format!(
            ", to read: {} of {} partitions, {} of {} files",
            partitions.len(),
            totals.partitions.total,
            self.files.len(),
            totals.files.total
        );
        Ok(ScanExec::new(reading, deal, description, self.consumers.clone()))
    }
}
