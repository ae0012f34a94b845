//! INSERT INTO and INSERT OVERWRITE.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch, RecordBatchOptions};
use arrow::datatypes::Schema;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::physical_plan::ExecutionPlan;
use sqlparser::ast::{self, SetExpr};
use tamis_catalog::{Change, Write};
use tamis_functions::fit;
use tamis_model::partition::PartitionValues;
use tamis_model::text::to_text;
use tamis_model::{Column, Table, suggestion};
use tamis_sql::{Insert, Query};
use tamis_storage::parquet::WriteOptions;

use crate::error::{Failure, Outcome};
use crate::exec::Writer;
use crate::job_log::WriteLog;
use crate::plan::{self, Analysis, Context, Mode, Planned};

/// Gives the plan of the rows, for EXPLAIN.
pub(super) async fn run(
    context: &Arc<Context>,
    insert: Insert,
    mode: Mode,
) -> Outcome<Arc<dyn ExecutionPlan>> {
    let table = context.table(&insert.table)?.table;
    let mut analysis = Analysis::new(context, &insert.query)?;
    let fixed = fixed_levels(context, &analysis, &table, insert.partition)?;
    let mut target = Target::new(table, fixed, insert.columns)?;
    target.overwrite = insert.overwrite;
    let logical = target.plan(&mut analysis, &insert.query)?;
    let planned = plan::plan(context, logical, &insert.query.hints, mode).await?;
    let plan = Arc::clone(&planned.plan);
    if mode == Mode::Run {
        target.write(context, planned).await?;
    }
    Ok(plan)
}

/// The partition columns that the PARTITION clause gives a value, each with it.
fn fixed_levels(
    context: &Context,
    analysis: &Analysis,
    table: &Table,
    clause: Vec<(String, Option<ast::Expr>)>,
) -> Outcome<Vec<(String, ScalarValue)>> {
    let levels: Vec<_> = table.partition_columns.iter().map(|level| level.name.as_str()).collect();
    let mut named: Vec<_> = clause.iter().map(|(name, _)| name.as_str()).collect();
    // Dynamic values are taken by position, so their order must be the table's.
    let dynamic = clause.iter().filter(|(_, value)| value.is_none());
    let in_order =
        dynamic.map(|(name, _)| levels.iter().position(|level| level == name)).is_sorted();
    named.sort_by_key(|name| levels.iter().position(|level| level == name));
    if !clause.is_empty() && (named != levels || !in_order) {
        return Err(Failure::invalid(match levels.is_empty() {
            true => format!("table {} is not partitioned; leave out PARTITION", table.name),
            false => format!(
                "PARTITION ({}) does not match table {}, which is partitioned by ({})",
                clause.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", "),
                table.name,
                levels.join(", ")
            ),
        }));
    }

    let options = RecordBatchOptions::new().with_row_count(Some(1));
    let one_row =
        RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &options)?;
    let mut fixed = Vec::new();
    for level in &table.partition_columns {
        if let Some((name, Some(value))) = clause.iter().find(|(name, _)| *name == level.name) {
            let value = fitted(analysis.constant(value.clone())?, level)?;
            let value = context
                .state
                .create_physical_expr(value, &DFSchema::empty())?
                .evaluate(&one_row)?;
            let value = ScalarValue::try_from_array(&value.into_array(1)?, 0)?;
            // Most often a scheduler's variable that was left blank.
            if value.try_as_str() == Some(Some("")) {
                return Err(Failure::invalid(format!(
                    "partition column {name} is given an empty value"
                )));
            }
            fixed.push((name.clone(), value));
        }
    }
    Ok(fixed)
}

fn fitted(value: Expr, column: &Column) -> Outcome<Expr> {
    Ok(fit(value, column.column_type, format!("column {}", column.name))?)
}

/// Where a query's rows go.
pub(super) struct Target {
    table: Table,
    fixed: Vec<(String, ScalarValue)>,
    /// The table's column for each of the query's.
    filled: Vec<Column>,
    pub overwrite: bool,
    /// Set if the same commit creates the table: whether it said IF NOT EXISTS.
    pub create: Option<bool>,
}

impl Target {
    /// `listed` is the statement's column list, if it has one.
    pub fn new(
        table: Table,
        fixed: Vec<(String, ScalarValue)>,
        listed: Vec<String>,
    ) -> Outcome<Self> {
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
                &self.filled.iter().map(|column| column.column_type).collect::<Vec<_>>(),
            )?,
        };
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

    fn static_partition(&self) -> Outcome<Option<PartitionValues>> {
        let text = |(_, value): &(String, ScalarValue)| {
            Ok(to_text(&tamis_model::convert::canonical(&value.to_array()?))?)
        };
        let texts = self.fixed.iter().map(text).collect::<Outcome<Vec<_>>>()?;
        let values =
            PartitionValues::new(texts.iter().map(|text| text.is_valid(0).then(|| text.value(0))));
        Ok(self.is_static().then_some(values))
    }

    /// Runs the last phase into new files, and commits them.
    pub async fn write(self, context: &Context, planned: Planned) -> Outcome<()> {
        let partition = self.static_partition()?;
        partition
            .iter()
            .try_for_each(|values| values.name(&self.table.partition_columns).map(drop))?;
        let writer = Arc::new(Writer {
            table: self.table.clone(),
            partition,
            options: WriteOptions {
                layout: Arc::new(self.table.layout.clone()),
                page_rows: self.table.page_rows()?.or(context.settings.page_rows),
            },
            snapshot: Arc::clone(&context.snapshot),
            stash: Arc::clone(&context.stash),
            task: Arc::clone(&context.task),
            resources: context.resources,
            recorder: Arc::clone(&context.recorder),
            files_begun: Default::default(),
        });
        let partitions = writer.write(planned.plan).await?;
        let files =
            || partitions.iter().flat_map(|partition| &partition.files).map(|new| &new.file);
        let rows = files().map(|file| file.rows).sum();
        let written = WriteLog {
            table: self.table.name.clone(),
            partitions: partitions.len() as u64,
            files: files().count() as u64,
            bytes: files().map(|file| file.bytes).sum(),
            spilled_bytes: context.stash.spilled_bytes(),
        };

        let table = &self.table;
        let would_read = |changed: &[PartitionValues]| {
            // If it cannot be told, a conflict is the safe answer.
            planned.reads.iter().any(|test| test.keeps_any(context, table, changed).unwrap_or(true))
        };
        let create = self.create.map(|if_not_exists| Change::Create { table, if_not_exists });
        let write = Change::Write(Write {
            table,
            overwrite: self.overwrite,
            partitions,
            would_read: &would_read,
        });
        context.commit(&create.into_iter().chain([write]).collect::<Vec<_>>())?;
        let mut log = context.recorder.log();
        (log.rows, log.write) = (rows, Some(written));
        Ok(())
    }
}
