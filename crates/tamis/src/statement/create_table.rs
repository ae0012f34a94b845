//! CREATE TABLE, with a list of columns, LIKE another table, or AS a query.

use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;
use tamis_model::{
    BucketHash, BucketSpec, Column, ErrorKind, Layout, PAGE_ROWS, SortKey, Table, suggestion,
};
use tamis_sql::{Clustering, CreateTable, PartitionColumn};

use super::insert::Target;
use crate::error::{Failure, Outcome};
use crate::plan::{self, Analysis, Context, Mode};

pub(super) async fn run(context: &Arc<Context>, mut create: CreateTable) -> Outcome<()> {
    let (name, if_not_exists) = (create.table.clone(), create.if_not_exists);
    if context.snapshot.table(&name)?.is_some() {
        let message = format!("table {name} already exists; DROP it first, or say IF NOT EXISTS");
        return if if_not_exists { Ok(()) } else { Err(Failure::invalid(message)) };
    }
    let Some(query) = create.query.take() else {
        let table = match &create.like {
            Some(other) => Table { name, ..context.table(other)?.table },
            None => define(context, create, true)?,
        };
        table.validate()?;
        return context.commit(&[tamis_catalog::Change::Create { table: &table, if_not_exists }]);
    };

    // With a list of columns, the query fills them by position. Without, it gives their names.
    let mut analysis = Analysis::new(context, &query)?;
    let mut names = None;
    if create.columns.is_empty() {
        create.columns = columns_of(&analysis.plan(&query)?)?;
        names = Some(create.columns.iter().map(|column| column.name.clone()).collect());
        for level in &create.partitioned_by {
            let own = create.columns.iter_mut().find(|column| column.name == level.name);
            let own = own.ok_or_else(|| {
                Failure::invalid(format!("the query has no column {} to partition by", level.name))
            })?;
            own.column_type = level.column_type.unwrap_or(own.column_type);
        }
    }
    let table = define(context, create, names.is_none())?;
    table.validate()?;
    let mut target = Target::new(table, Vec::new(), names.unwrap_or_default())?;
    target.create = Some(if_not_exists);
    let logical = target.plan(&mut analysis, &query)?;
    target.write(context, plan::plan(context, logical, &query.hints, Mode::Run).await?).await
}

fn columns_of(query: &LogicalPlan) -> Outcome<Vec<Column>> {
    let column = |(at, field): (usize, &Arc<arrow::datatypes::Field>)| {
        let (name, own) = (field.name().clone(), field.data_type());
        let column_type = plan::column_type(query, at).ok_or_else(|| {
            Failure::invalid(format!(
                "column {name} has the type {own}, which a table cannot hold; CAST it"
            ))
        })?;
        Ok(Column { name, column_type, comment: None })
    };
    query.schema().fields().iter().enumerate().map(column).collect()
}

/// `is_listed` says that the user wrote the columns out, and so may have written one twice.
fn define(context: &Context, create: CreateTable, is_listed: bool) -> Outcome<Table> {
    let mut table = Table {
        name: create.table,
        columns: create.columns,
        partition_columns: Vec::new(),
        layout: Layout::default(),
        comment: create.comment,
        properties: create.properties,
    };
    for PartitionColumn { name, column_type, comment } in create.partitioned_by {
        let listed = table.columns.iter().position(|column| column.name == name);
        let listed = listed.map(|at| table.columns.remove(at));
        let column_type = match (column_type, listed.as_ref().map(|column| column.column_type)) {
            (Some(own), Some(other)) if own != other => {
                return Err(Failure::invalid(format!(
                    "column {name} is {other} in the column list and {own} in PARTITIONED BY; \
                     take it out of the list"
                )));
            }
            (Some(own), Some(_)) if is_listed => {
                context
                    .recorder
                    .warn(format!("column {name} is listed twice, and is the partition column"));
                own
            }
            (Some(own), _) | (None, Some(own)) => own,
            (None, None) => {
                return Err(Failure::invalid(format!("partition column {name} needs a type")));
            }
        };
        let comment = comment.or(listed.and_then(|column| column.comment));
        table.partition_columns.push(Column { name, column_type, comment });
    }
    table.layout = layout(&table, create.clustering)?;

    for (key, value) in &table.properties {
        match (key.as_str(), value.as_str()) {
            (PAGE_ROWS, _) | ("bucketing_version", "2") => {}
            ("bucketing_version", _) => {
                return Err(Failure::new(
                    ErrorKind::Unsupported,
                    "only bucketing_version 2 is supported",
                ));
            }
            _ if key.starts_with("tamis.") => {
                return Err(Failure::invalid(format!(
                    "there is no table property {key}{}",
                    suggestion(key, [PAGE_ROWS])
                )));
            }
            _ => context
                .recorder
                .warn(format!("the table property {key} is stored, but has no effect")),
        }
    }
    Ok(table)
}

pub(super) fn layout(table: &Table, clustering: Option<Clustering>) -> Outcome<Layout> {
    let Some(Clustering { columns, sorted_by, buckets }) = clustering else {
        return Ok(Layout::default());
    };
    let position = |name: &String| {
        let names = || table.columns.iter().map(|column| &column.name);
        names().position(|own| own == name).ok_or_else(|| {
            Failure::invalid(
                match table.partition_columns.iter().any(|level| level.name == *name) {
                    true => format!("{name} is a partition column, so it cannot cluster or sort"),
                    false => format!(
                        "table {} has no column {name}{}",
                        table.name,
                        suggestion(name, names())
                    ),
                },
            )
        })
    };
    let sort_key = |(name, descending): &(String, bool)| {
        Ok(SortKey { column: position(name)?, descending: *descending })
    };
    Ok(Layout {
        buckets: Some(BucketSpec {
            columns: columns.iter().map(position).collect::<Outcome<_>>()?,
            hash: BucketHash::Hive2,
            count: buckets,
        }),
        sorted_by: sorted_by.iter().map(sort_key).collect::<Outcome<_>>()?,
    })
}
