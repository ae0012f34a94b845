//! UPDATE, DELETE and MERGE, which rewrite only the files that hold the rows they change.
//!
//! First an ordinary query finds those rows, so keys prune its scan as they would any other. For
//! each it keeps the file, the row's place there, and its new values. Then each such file is read
//! again without those rows, and what is left is written with the new rows as any INSERT is. So a
//! row may move to another bucket or partition, and no expression is evaluated twice.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{AsArray, BooleanBufferBuilder};
use arrow::datatypes::Int64Type;
use datafusion::common::{Column as Named, DFSchema, ScalarValue, TableReference};
use datafusion::logical_expr::{Case, Expr, LogicalPlan, LogicalPlanBuilder, lit};
use tamis_catalog::TableEntry;
use tamis_model::{Column, Table};
use tamis_sql::{Assignments, Matching, Merge, MergeAction};

use super::answer::Plans;
use super::partition_clause::fitted;
use super::target::{Target, left_out};
use super::written;
use crate::error::{Failure, Outcome};
use crate::exec::KeptRows;
use crate::plan::{self, Analysis, Context, FILE_ID, Mode, ROW_NUMBER, Shared, Source, Survivors};

/// The number of the clause that applies to a row.
const CLAUSE: &str = "#clause";
/// Whether the clause leaves a row in the table.
const WRITES: &str = "#writes";

fn unqualified(name: &str) -> Expr {
    Expr::Column(Named::new_unqualified(name))
}

fn qualified(table: &str, name: &str) -> Expr {
    Expr::Column(Named::new(Some(TableReference::bare(table)), name))
}

/// The first value whose test holds, or else NULL.
fn first_of(branches: impl Iterator<Item = (Expr, Expr)>) -> Expr {
    Expr::Case(Case::new(
        None,
        branches.map(|(test, value)| (test.into(), value.into())).collect(),
        None,
    ))
}

pub(super) async fn run(context: &Arc<Context>, merge: Merge, mode: Mode) -> Outcome<Plans> {
    let entry = context.table(&merge.table)?;
    let mut target = Target::new(entry.table.clone(), Vec::new(), Vec::new())?;
    let mut analysis = Analysis::of(context, &merge.rows)?;
    analysis.sources.insert(tamis_sql::TARGET.into(), Arc::new(Source::with_places(entry.clone())));
    let changes = Shared::new(context, changes(&analysis, &entry.table, &merge)?)?;
    let found = plan::hold(context, &changes, &[], &analysis.hints(), mode).await?;
    let plans = vec![(format!("Change: {}", entry.table.name), found.plan)];
    let Some(changed) = changes.rows().filter(|rows| rows.rows() > 0) else {
        return Ok(plans);
    };

    let (survivors, mut replaced) = survivors(context, &entry, changed, &mut target)?;
    let source = Arc::new(Source::surviving(entry.clone(), survivors));
    let mut rows = LogicalPlanBuilder::scan("survivors", source, None)?;
    if merge.clauses.iter().any(|clause| !matches!(clause.action, MergeAction::Delete)) {
        let values = entry.table.all_columns().map(|column| unqualified(&column.name));
        rows = rows.union(
            LogicalPlanBuilder::from(changes.reader()?)
                .filter(unqualified(WRITES))?
                .project(values)?
                .build()?,
        )?;
    }
    let planned = plan::plan(context, target.fill(rows.build()?)?, &[], mode).await?;
    let mut files = target.write_files(context, planned.plan).await?;
    files.replaced.append(&mut replaced);
    written::commit(context, vec![files], &found.reads).await?;
    context.recorder.log().rows = changed.rows() as u64;
    Ok(plans)
}

/// A row for each that a clause applies to: its file and place, [`WRITES`], and its new values.
fn changes(analysis: &Analysis, table: &Table, merge: &Merge) -> Outcome<LogicalPlan> {
    let rows = analysis.plan(&merge.rows)?;
    let schema = Arc::clone(rows.schema());
    let (file, row) = (qualified(&merge.alias, FILE_ID), qualified(&merge.alias, ROW_NUMBER));
    let has_source = schema
        .has_column_with_unqualified_name(tamis_sql::IS_SOURCE)
        .then(|| unqualified(tamis_sql::IS_SOURCE).is_not_null());
    let (mut tests, mut new_rows) = (Vec::new(), Vec::new());
    for (number, clause) in (0i64..).zip(&merge.clauses) {
        let has_source = has_source.clone().unwrap_or(lit(true));
        let kind = match clause.when {
            Matching::Both => file.clone().is_not_null().and(has_source),
            Matching::OnlySource => file.clone().is_null(),
            Matching::OnlyTarget => !has_source,
        };
        let condition =
            clause.condition.clone().map(|own| analysis.expression(own, &schema)).transpose()?;
        tests.push((kind.and(condition.unwrap_or(lit(true))), lit(number)));
        let values = match &clause.action {
            MergeAction::Delete => continue,
            MergeAction::Insert(given) => {
                values(analysis, table, given, &schema, &|own| left_out(own))?
            }
            MergeAction::Update(given) => {
                values(analysis, table, given, &schema, &|own| qualified(&merge.alias, &own.name))?
            }
        };
        new_rows.push((unqualified(CLAUSE).eq(lit(number)), values));
    }

    let writes = new_rows.iter().map(|(test, _)| test.clone()).fold(lit(false), Expr::or);
    let mut outputs = vec![file, row, writes.alias(WRITES)];
    for (at, column) in table.all_columns().enumerate().filter(|_| !new_rows.is_empty()) {
        outputs.push(
            first_of(new_rows.iter().map(|(test, values)| (test.clone(), values[at].clone())))
                .alias(&column.name),
        );
    }
    let all = schema
        .columns()
        .into_iter()
        .map(Expr::Column)
        .chain([first_of(tests.into_iter()).alias(CLAUSE)]);
    Ok(LogicalPlanBuilder::from(rows)
        .project(all)?
        .filter(unqualified(CLAUSE).is_not_null())?
        .project(outputs)?
        .build()?)
}

/// A value for each of the table's columns. `otherwise` gives those that the statement does not.
fn values(
    analysis: &Analysis,
    table: &Table,
    given: &Assignments,
    schema: &DFSchema,
    otherwise: &dyn Fn(&Column) -> Expr,
) -> Outcome<Vec<Expr>> {
    let mut all: Vec<Option<Expr>> = vec![None; table.all_columns().count()];
    match given {
        Assignments::SameNames(source) => {
            all = table.all_columns().map(|own| Some(qualified(source, &own.name))).collect()
        }
        Assignments::Listed { columns, values } => {
            let positions = columns
                .iter()
                .map(|name| Ok(table.column(name)?.0))
                .collect::<Outcome<Vec<_>>>()?;
            let positions = if columns.is_empty() { (0..all.len()).collect() } else { positions };
            if positions.len() != values.len() {
                let (name, wanted, found) = (&table.name, positions.len(), values.len());
                return Err(Failure::invalid(format!(
                    "table {name} takes {wanted} columns here, its partition columns last, but VALUES has {found}"
                )));
            }
            for (listed, (at, value)) in positions.into_iter().zip(values).enumerate() {
                if all[at].replace(analysis.expression(value.clone(), schema)?).is_some() {
                    return Err(Failure::invalid(format!(
                        "column {} is given twice",
                        columns[listed]
                    )));
                }
            }
        }
    }
    let value = |(column, value): (&Column, Option<Expr>)| {
        let value = value.unwrap_or_else(|| otherwise(column));
        // A bare NULL takes the column's type, and is checked against NOT NULL only if it is written.
        let value = if value == lit(ScalarValue::Null) {
            lit(ScalarValue::try_from(column.column_type.arrow())?)
        } else {
            value
        };
        fitted(value, column)
    };
    table.all_columns().zip(all).map(value).collect()
}

type Replaced = BTreeMap<tamis_model::partition::PartitionValues, Vec<i64>>;

/// What is left of the files that hold changed rows, and those files by partition.
fn survivors(
    context: &Context,
    entry: &TableEntry,
    changed: &KeptRows,
    target: &mut Target,
) -> Outcome<(Survivors, Replaced)> {
    let mut masks: HashMap<i64, (i64, BooleanBufferBuilder)> = HashMap::new();
    for batch in changed.batches() {
        let batch = batch?;
        let [files, rows] = [0, 1].map(|at| batch.column(at).as_primitive::<Int64Type>());
        for (at, (file, row)) in files.iter().zip(rows).enumerate() {
            let Some((file, row)) = file.zip(row) else {
                continue;
            };
            let (_, mask) = match masks.entry(file) {
                std::collections::hash_map::Entry::Occupied(known) => known.into_mut(),
                std::collections::hash_map::Entry::Vacant(slot) => {
                    let (partition, rows) = context.snapshot.partition_and_rows(file)?;
                    let mut mask = BooleanBufferBuilder::new(rows as usize);
                    mask.append_n(rows as usize, true);
                    slot.insert((partition, mask))
                }
            };
            if row as usize >= mask.len() {
                return Err(Failure::new(
                    tamis_model::ErrorKind::Corrupt,
                    format!(
                        "a file of table {} has more rows than were written to it",
                        entry.table.name
                    ),
                ));
            } else if !mask.get_bit(row as usize) {
                return Err(matched_twice(&entry.table, &batch.slice(at, 1))?);
            }
            mask.set_bit(row as usize, false);
        }
    }

    let (partitions, mut replaced): (HashSet<_>, _) =
        (masks.values().map(|(partition, _)| *partition).collect(), Replaced::new());
    for partition in partitions.iter().filter_map(|&id| context.snapshot.partition(id).transpose())
    {
        let partition = partition?;
        for file in context
            .snapshot
            .files(&partition)?
            .into_iter()
            .filter(|own| masks.contains_key(&own.id))
        {
            replaced.entry(partition.values.clone()).or_default().push(file.id);
            if file.file.layout.buckets == entry.table.layout.buckets {
                target.emptied.push((partition.values.clone(), file.file.bucket));
            }
        }
    }
    let rows = masks.into_iter().map(|(file, (_, mut mask))| (file, Some(mask.finish()))).collect();
    Ok((Survivors { partitions, rows }, replaced))
}

fn matched_twice(table: &Table, change: &arrow::array::RecordBatch) -> Outcome<Failure> {
    let mut shown = Vec::new();
    for (column, values) in table.all_columns().zip(&change.columns()[3..]).take(3) {
        shown.extend(
            tamis_model::text::to_text(values)?
                .iter()
                .flatten()
                .map(|text| format!("{} = {text}", column.name)),
        );
    }
    let example = if shown.is_empty() {
        String::new()
    } else {
        format!(", such as the one that would get {}", shown.join(", "))
    };
    Ok(Failure::invalid(format!(
        "a row of table {} matches more than one row of the source{example}; keep one source row for each key, with GROUP BY or row_number()",
        table.name
    )))
}
