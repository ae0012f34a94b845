//! The table and partitions that a statement writes rows to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};
use sqlparser::ast::{self, SetExpr};
use tamis_catalog::{Change, NewFile, NewPartition, Replaces, Write};
use tamis_model::partition::PartitionValues;
use tamis_model::{Column, ErrorKind, Table, suggestion};
use tamis_sql::Query;

use super::partition_clause::{self, Fixed, fitted};
use crate::error::{Failure, Outcome};
use crate::exec::Writer;
use crate::job_log::WriteLog;
use crate::plan::{Analysis, Context, Planned};

/// With fewer rows than this, or than this for each bucket, uneven buckets are chance, and harmless.
const ROWS_TO_JUDGE: u64 = 1000;
const ROWS_TO_JUDGE_A_BUCKET: u64 = 20;

/// Where a query's rows go.
pub(super) struct Target {
    table: Table,
    fixed: Fixed,
    /// The table's column for each of the query's.
    pub filled: Vec<Column>,
    pub overwrite: bool,
    /// Set if the same commit creates the table: whether it said IF NOT EXISTS.
    pub create: Option<bool>,
}

impl Target {
    /// `listed` is the statement's column list, if it has one.
    pub fn new(table: Table, fixed: Fixed, listed: Vec<String>) -> Outcome<Self> {
        if table.is_external() {
            return Err(Failure::new(
                ErrorKind::Unsupported,
                format!(
                    "table {0} is external, and Tamis never changes its files; write to a table made \
                 with CREATE TABLE ... LIKE {0}",
                    table.name
                ),
            ));
        }
        let is_open = |column: &&Column| fixed.iter().all(|(name, _)| *name != column.name);
        let mut filled: Vec<Column> = Vec::new();
        for name in &listed {
            let column =
                table.all_columns().find(|column| column.name == *name).ok_or_else(|| {
                    let near = suggestion(name, table.all_columns().map(|column| &column.name));
                    Failure::invalid(format!("table {} has no column {name}{near}", table.name))
                })?;
            if filled.contains(column) || !is_open(&column) {
                return Err(Failure::invalid(format!("column {name} is given twice")));
            }
            filled.push(column.clone());
        }
        let unlisted = table.columns.iter().filter(|_| listed.is_empty());
        let levels = table.partition_columns.iter().filter(|level| !listed.contains(&level.name));
        filled.extend(unlisted.chain(levels.filter(is_open)).cloned());
        Ok(Self { table, fixed, filled, overwrite: false, create: None })
    }

    fn is_static(&self) -> bool {
        self.fixed.len() == self.table.partition_columns.len()
    }

    fn check_width(&self, found: usize, what: &str) -> Outcome<()> {
        if found == self.filled.len() {
            return Ok(());
        }
        let names: Vec<_> = self.filled.iter().map(|column| column.name.as_str()).collect();
        Err(Failure::invalid(format!(
            "table {} takes {} columns here ({}), but {what} has {found}",
            self.table.name,
            names.len(),
            names.join(", ")
        )))
    }

    /// The query's rows in the table's columns and types, as [`Writer`] wants them.
    pub fn plan(&self, analysis: &mut Analysis, query: &Query) -> Outcome<LogicalPlan> {
        let tree = &query.tree;
        let is_bare = tree.with.is_none()
            && tree.order_by.is_none()
            && tree.limit_clause.is_none()
            && tree.fetch.is_none();
        let rows = match &*tree.body {
            SetExpr::Values(values) if is_bare => self.values(analysis, values)?,
            _ => analysis.plan_into(
                query,
                &self.filled.iter().map(|column| column.column_type.clone()).collect::<Vec<_>>(),
            )?,
        };
        self.fill(rows)
    }

    /// As [`Self::plan`], for rows that are planned already.
    pub fn fill(&self, rows: LogicalPlan) -> Outcome<LogicalPlan> {
        self.check_width(rows.schema().fields().len(), "the query")?;

        let given = rows.schema().columns();
        let output = |(position, column): (usize, &Column)| {
            let value = match self.filled.iter().position(|own| own == column) {
                Some(at) => Expr::Column(given[at].clone()),
                None => {
                    let fixed = self.fixed.iter().find(|(name, _)| *name == column.name);
                    lit(fixed.map_or(ScalarValue::Null, |(_, value)| value.clone()))
                }
            };
            Ok(fitted(value, column)?.alias(format!("#{position}")))
        };
        let width = if self.is_static() { self.table.columns.len() } else { usize::MAX };
        let outputs = self
            .table
            .all_columns()
            .take(width)
            .enumerate()
            .map(output)
            .collect::<Outcome<Vec<_>>>()?;
        Ok(LogicalPlanBuilder::from(rows).project(outputs)?.build()?)
    }

    /// Each value goes straight to its column's type. A type common to all the rows could round
    /// a long id, or pad a number on its way to a string.
    fn values(&self, analysis: &Analysis, values: &ast::Values) -> Outcome<LogicalPlan> {
        let row = |(at, row): (usize, &ast::Parens<Vec<ast::Expr>>)| {
            self.check_width(row.content.len(), &format!("row {} of VALUES", at + 1))?;
            let cells = row.content.iter().zip(&self.filled);
            cells.map(|(cell, column)| fitted(analysis.constant(cell.clone())?, column)).collect()
        };
        let rows = values.rows.iter().enumerate().map(row).collect::<Outcome<_>>()?;
        Ok(LogicalPlanBuilder::values(rows)?.build()?)
    }

    /// See [`Writer::pad_except`]. Only the formats that are there for Hive's sake are padded.
    fn pad_except(&self, context: &Context) -> Outcome<Option<BTreeSet<PartitionValues>>> {
        if self.table.format.delimited().is_none() {
            return Ok(None);
        }
        let mut filled = BTreeSet::new();
        if let Some(entry) = context.snapshot.table(&self.table.name)?.filter(|_| !self.overwrite) {
            for partition in context.snapshot.partitions(&entry)? {
                if !context.snapshot.files(&partition)?.is_empty() {
                    filled.insert(partition.values);
                }
            }
        }
        Ok(Some(filled))
    }

    /// Runs the last phase into new files, and commits them.
    pub async fn write(self, context: &Context, planned: Planned) -> Outcome<()> {
        let partition = partition_clause::values(&self.table, &self.fixed)?;
        partition
            .iter()
            .try_for_each(|values| values.name(&self.table.partition_columns).map(drop))?;
        let writer = Arc::new(Writer {
            table: self.table.clone(),
            partition,
            layout: Arc::new(self.table.layout.clone()),
            options: context.settings.write_options(&self.table)?,
            pad_except: self.pad_except(context)?,
            snapshot: Arc::clone(&context.snapshot),
            stash: Arc::clone(&context.stash),
            task: Arc::clone(&context.task),
            resources: context.resources,
            recorder: Arc::clone(&context.recorder),
            files_begun: Default::default(),
        });
        let partitions = writer.write(planned.plan).await?;
        let files = || partitions.values().flatten().map(|new| &new.file);
        let rows = files().map(|file| file.rows).sum();
        let written = WriteLog {
            table: self.table.name.clone(),
            partitions: partitions.len() as u64,
            files: files().count() as u64,
            bytes: files().map(|file| file.bytes).sum(),
            spilled_bytes: context.stash.spilled_bytes(),
        };

        let table = &self.table;
        let skew = skew(table, &partitions);
        let new = |(values, files): (PartitionValues, _)| {
            let name = values.name(&table.partition_columns)?;
            let replaces = if self.overwrite { Replaces::All } else { Replaces::Files(Vec::new()) };
            Ok(NewPartition { name, values, location: None, replaces, files })
        };
        let partitions = partitions.into_iter().map(new).collect::<Outcome<_>>()?;
        let would_read = |changed: &[PartitionValues]| {
            // If it cannot be told, a conflict is the safe answer.
            planned.reads.iter().any(|test| test.keeps_any(context, table, changed).unwrap_or(true))
        };
        let create = self.create.map(|if_not_exists| Change::Create { table, if_not_exists });
        let write = Change::Write(Write { table, partitions, would_read: &would_read });
        context.commit(&create.into_iter().chain([write]).collect::<Vec<_>>())?;
        skew.into_iter().for_each(|warning| context.recorder.warn(warning));
        let mut log = context.recorder.log();
        (log.rows, log.write) = (rows, Some(written));
        Ok(())
    }
}

/// A warning, if one bucket took several times its share of a write.
fn skew(table: &Table, written: &BTreeMap<PartitionValues, Vec<NewFile>>) -> Option<String> {
    let spec = table.layout.buckets.as_ref().filter(|spec| spec.count > 1)?;
    let mut rows = vec![0; spec.count as usize];
    for NewFile { file, .. } in written.values().flatten() {
        rows[file.bucket? as usize] += file.rows;
    }
    let (count, total) = (u64::from(spec.count), rows.iter().sum::<u64>());
    let (bucket, most) = rows.into_iter().enumerate().max_by_key(|(_, rows)| *rows)?;
    // Among few buckets none can have four shares, so three quarters of the rows is as bad.
    let is_uneven = most * count >= 4 * total || 4 * most >= 3 * total;
    (is_uneven && total >= ROWS_TO_JUDGE.max(ROWS_TO_JUDGE_A_BUCKET * count)).then(|| {
        let key: Vec<_> = spec.columns.iter().map(|&at| table.columns[at].name.as_str()).collect();
        format!(
            "table {0}: the buckets are uneven (skewed): bucket {bucket} of {count} took {1}% of \
             the {total} rows; see SHOW BUCKETS {0}, and cluster by a key with more values than ({2})",
            table.name, 100 * most / total, key.join(", ")
        )
    })
}
