//! The table and partitions that a statement writes rows to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::physical_plan::ExecutionPlan;
use sqlparser::ast::{self, SetExpr};
use tamis_catalog::Change;
use tamis_functions::TypedExpr;
use tamis_model::partition::PartitionValues;
use tamis_model::{Column, Format, Table};
use tamis_sql::Query;

use super::commit::{self, PendingWrite};

use super::partition_clause::{self, StaticPartition, fitted};
use crate::adaptive::PlannedQuery;
use crate::bind::Binder;
use crate::cluster::{self, RemoteExec};
use crate::context::QueryContext;
use crate::error::{EngineError, Result};
use crate::exec::{FilePlace, TableWriter, WriteDestination};
use crate::logical::{Attribute, NewColumns, Plan};
use crate::ownership;
use crate::settings::Settings;

/// Where a query's rows go.
pub(crate) struct WriteTarget {
    pub table: Arc<Table>,
    static_partition: StaticPartition,
    /// The table's column for each of the query's.
    pub filled: Vec<Column>,
    pub overwrite: bool,
    /// What the same commit does first, to create the table or to give it this definition.
    pub definition: Vec<Change>,
    /// The buckets whose files are being replaced.
    pub emptied: Vec<(PartitionValues, Option<u32>)>,
    /// Whether its rows are those of files that it replaces.
    is_rewrite: bool,
}

impl WriteTarget {
    /// `listed` is the statement's column list, if it has one.
    pub fn new(
        table: Arc<Table>,
        static_partition: StaticPartition,
        listed: Vec<String>,
    ) -> Result<Self> {
        if matches!(table.format, Format::Avro(_)) {
            return Err(EngineError::unsupported(format!(
                "table {} is Avro, which Tamis reads but does not write; write to a table that is STORED AS PARQUET or ORC",
                table.name
            )));
        }
        let is_open =
            |column: &&Column| static_partition.iter().all(|(name, _)| *name != column.name);
        let mut filled: Vec<Column> = Vec::new();
        for name in &listed {
            let (_, column) = table.column(name)?;
            if filled.contains(column) || !is_open(&column) {
                return Err(EngineError::invalid(format!("column {name} is given twice")));
            }
            filled.push(column.clone());
        }
        let unlisted = table.columns.iter().filter(|_| listed.is_empty());
        let partition_columns = table
            .partition_columns
            .iter()
            .filter(|partition_column| !listed.contains(&partition_column.name));
        filled.extend(unlisted.chain(partition_columns.filter(is_open)).cloned());
        Ok(Self {
            table,
            static_partition,
            filled,
            overwrite: false,
            definition: Vec::new(),
            emptied: Vec::new(),
            is_rewrite: false,
        })
    }

    /// For a statement that rewrites some of a table's files. `action` is its keyword.
    pub fn rewriting(table: Arc<Table>, action: &str) -> Result<Self> {
        if !table.kind.owns_files() {
            return Err(EngineError::unsupported(format!(
                "table {} is external, and {action} takes a managed table, as in Hive; write its partitions again with INSERT OVERWRITE",
                table.name
            )));
        }
        Ok(Self { is_rewrite: true, ..Self::new(table, Vec::new(), Vec::new())? })
    }

    /// If all of a partition's files are being replaced, gives it those that a first write would.
    pub fn pad(&mut self, partition: &PartitionValues, is_whole: bool) {
        let count = self
            .table
            .layout
            .buckets
            .as_ref()
            .filter(|_| is_whole && self.table.format.delimited().is_some())
            .map_or(0, |spec| spec.count);
        self.emptied.extend((0..count).map(|bucket| (partition.clone(), Some(bucket))));
    }

    /// Refuses a write whose rows choose their partitions, if the session's settings forbid that.
    pub fn check_dynamic_partitions(&self, settings: &Settings) -> Result<()> {
        let remedy = if self.is_static() {
            return Ok(());
        } else if !settings.allows_dynamic_partitions {
            "hive.exec.dynamic.partition=true"
        } else if settings.needs_static_partition && self.static_partition.is_empty() {
            "hive.exec.dynamic.partition.mode=nonstrict"
        } else {
            return Ok(());
        };
        Err(EngineError::invalid(format!(
            "the rows would choose their partitions of table {}; give those in PARTITION (...), or SET {remedy}",
            self.table.name
        )))
    }

    /// The partition that the statement names in full, if it does.
    pub fn partition(&self) -> Result<Option<PartitionValues>> {
        partition_clause::values(&self.table, &self.static_partition)
    }

    fn is_static(&self) -> bool {
        self.static_partition.len() == self.table.partition_columns.len()
    }

    fn check_width(&self, found: usize, what: &str) -> Result<()> {
        if found == self.filled.len() {
            return Ok(());
        }
        let names: Vec<_> = self.filled.iter().map(|column| column.name.as_str()).collect();
        Err(EngineError::invalid(format!(
            "table {} takes {} columns here ({}), but {what} has {found}",
            self.table.name,
            names.len(),
            names.join(", ")
        )))
    }

    /// The query's rows in the table's columns and types, as [`TableWriter`] wants them.
    pub fn plan(&self, context: &QueryContext, binder: &mut Binder, query: &Query) -> Result<Plan> {
        let tree = &query.tree;
        let is_bare = tree.with.is_none()
            && tree.order_by.is_none()
            && tree.limit_clause.is_none()
            && tree.fetch.is_none();
        let rows = match &*tree.body {
            SetExpr::Values(values) if is_bare => self.values(context, binder, values)?,
            _ => binder.plan_into(
                query,
                &self.filled.iter().map(|column| column.column_type.clone()).collect::<Vec<_>>(),
            )?,
        };
        self.fill(context, rows)
    }

    /// As [`Self::plan`], for rows that are planned already.
    pub fn fill(&self, context: &QueryContext, rows: Plan) -> Result<Plan> {
        self.check_width(rows.columns.len(), "the query")?;
        let width = if self.is_static() { self.table.columns.len() } else { usize::MAX };
        let mut outputs = NewColumns::default();
        for column in self.table.all_columns().take(width) {
            let value = match self.filled.iter().position(|filled| filled == column) {
                Some(position) => rows.columns[position].typed(),
                None => {
                    let static_partition =
                        self.static_partition.iter().find(|(name, _)| *name == column.name);
                    static_partition.map_or_else(
                        || left_out(column),
                        |(_, value)| TypedExpr::literal(value.clone()),
                    )
                }
            };
            let mut value = fitted(context, value, column)?;
            if column.is_required {
                value.expr = tamis_functions::required(value.expr, &column.name);
            }
            outputs.add(&column.name, value);
        }
        Ok(outputs.only(rows))
    }

    /// Each value goes straight to its column's type. A type common to all the rows could round
    /// a long id, or pad a number on its way to a string.
    fn values(
        &self,
        context: &QueryContext,
        binder: &Binder,
        values: &ast::Values,
    ) -> Result<Plan> {
        let row = |(position, row): (usize, &ast::Parens<Vec<ast::Expr>>)| {
            self.check_width(row.content.len(), &format!("row {} of VALUES", position + 1))?;
            let cells = row.content.iter().zip(&self.filled);
            cells
                .map(|(cell, column)| {
                    context.for_binder().expect_type(cell, &column.column_type.arrow());
                    Ok(fitted(context, binder.constant(cell)?, column)?.expr)
                })
                .collect()
        };
        let rows = values.rows.iter().enumerate().map(row).collect::<Result<_>>()?;
        let columns = self
            .filled
            .iter()
            .map(|column| Attribute::new(&column.name, column.column_type.arrow()));
        Ok(Plan::values(rows, columns.collect()))
    }

    /// See [`TableWriter::pad_except`]. Only the formats that are there for Hive's sake are padded.
    fn pad_except(&self, context: &QueryContext) -> Result<Option<BTreeSet<PartitionValues>>> {
        if self.table.format.delimited().is_none() {
            return Ok(None);
        }
        let mut filled = BTreeSet::new();
        if let Some(table) =
            context.names.written_table(&self.table.name)?.filter(|_| !self.overwrite)
        {
            for partition in table.partitions(&context.transaction)? {
                if partition.sizes.files > 0 || table.lake.is_some() {
                    filled.insert(partition.values);
                }
            }
        }
        Ok(Some(filled))
    }

    /// Runs the last phase into new files, and commits them.
    pub async fn write(self, context: &Arc<QueryContext>, planned: PlannedQuery) -> Result<()> {
        let files = self.write_files(context, planned.plan).await?;
        commit::commit(context, vec![files]).await
    }

    pub async fn write_files(
        self,
        context: &QueryContext,
        rows: Arc<dyn ExecutionPlan>,
    ) -> Result<PendingWrite> {
        let partition = self.partition()?;
        partition
            .iter()
            .try_for_each(|values| values.name(&self.table.partition_columns).map(drop))?;
        ownership::check_writable(&*context.engine.catalog, &context.transaction, &self.table)?;
        let (lease, table) = (context.lease()?, Arc::clone(&self.table));
        let new_file = move |group: &_, extension: &str| {
            let Some(root) = table.kind.remote_location() else {
                return Ok(lease.name_file(extension)?);
            };
            let name = FilePlace::Location { root: root.clone(), lease: lease.name().into() }
                .name(&table, group, &lease.unused_name(extension))?;
            name.full.parent().iter().try_for_each(|directory| lease.note_uploads(directory))?;
            lease.note_file(&name.stored);
            Ok(name)
        };
        let writer = Arc::new(TableWriter {
            to: WriteDestination {
                table: self.table.clone(),
                partition,
                options: context.settings.write_options(&self.table)?,
                emptied: self.emptied.clone(),
            },
            layout: Arc::new(self.table.layout.clone()),
            pad_except: self.pad_except(context)?,
            new_file: Box::new(new_file),
            uploads: Default::default(),
            spill_buffer: Arc::clone(&context.exec.spill_buffer),
            task: Arc::clone(&context.exec.task),
            resources: context.engine.resources,
            recorder: Arc::clone(&context.recorder),
            cancel: context.cancel.clone(),
        });
        // An external table is written by way of the warehouse's directory. If that is on a disk, workers need not see it.
        let is_within_reach = self.table.kind.external_location().is_none()
            || context.transaction.warehouse().as_local().is_none();
        let files = match rows.downcast_ref::<RemoteExec>().filter(|_| is_within_reach) {
            Some(remote) => {
                cluster::write(remote, &writer, &*context.lease()?, self.is_rewrite).await?
            }
            None => {
                context.exec.grant.admit_write().await;
                writer.write_rows(rows).await?
            }
        };
        let partitions = writer.complete(files).await?;
        let Self { table, overwrite, definition, .. } = self;
        Ok(PendingWrite {
            table,
            partitions,
            overwrite,
            replaced: BTreeMap::new(),
            is_compaction: false,
            definition,
            loaded_files: Vec::new(),
        })
    }
}

/// The value of a column that a write does not give.
pub(crate) fn left_out(column: &Column) -> TypedExpr {
    TypedExpr::literal(column.default.as_deref().map_or(ScalarValue::Null, ScalarValue::from))
}
