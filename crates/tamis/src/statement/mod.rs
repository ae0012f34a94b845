//! What each kind of statement does.

mod admin;
mod binding;
mod ddl;
mod dml;
mod io;
mod result_set;
mod write;

use std::sync::Arc;

use tamis_sql::Statement;

use crate::adaptive::Mode;
use crate::context::QueryContext;
use crate::error::{EngineError, Result};
use crate::explain::explain;
use admin::{analyze, backup, check, show, vacuum};
use ddl::{alter, create_table, external, indexes, objects, partitions};
use dml::{insert, merge, query};
use io::{export, import, load};

pub(crate) use self::result_set::ResultSet;
pub(crate) use admin::show::settings as show_settings;
pub(crate) use dml::query::no_rows;

const PLAN: &str = "plan";

/// Whether the statement makes the warehouse if there is none.
pub(crate) fn creates_warehouse(statement: &Statement) -> bool {
    matches!(
        statement,
        Statement::CreateTable(_) | Statement::CreateView(_) | Statement::CreateDatabase { .. }
    )
}

/// The columns of EXPLAIN.
pub(crate) fn no_plan() -> Result<Option<ResultSet>> {
    ResultSet::of_text([PLAN], Vec::new())
}

/// Runs any statement but SET and USE, which are the session's.
pub(crate) async fn run(
    context: &Arc<QueryContext>,
    statement: Statement,
) -> Result<Option<ResultSet>> {
    match statement {
        Statement::Query(query) => return query::run(context, query).await.map(Some),
        Statement::Show(what) => return show::run(context, what),
        Statement::Repair { table, only_report, add, drop } => {
            return external::repair(context, &table, only_report, add, drop).await;
        }
        Statement::Check { table, partition } => {
            return check::run(context, &table, &partition).await;
        }
        Statement::Backup(directory) => backup::run(context, &directory)?,
        Statement::Vacuum { table, dry_run } => {
            return vacuum::run(context, table.as_ref(), dry_run);
        }
        Statement::Explain { analyze, statement } => {
            let plans =
                on_rows(context, *statement, if analyze { Mode::Run } else { Mode::Explain })
                    .await?;
            let mut lines = Vec::new();
            for (head, plan) in plans {
                let indent = if head.is_empty() { "" } else { "  " };
                lines.extend((!head.is_empty()).then_some([head]));
                lines.extend(
                    explain(plan.as_ref(), analyze)
                        .into_iter()
                        .map(|line| [format!("{indent}{line}")]),
                );
            }
            return ResultSet::of_text([PLAN], lines);
        }
        Statement::Insert(_) | Statement::MultiInsert(_) | Statement::Merge(_) => {
            drop(on_rows(context, statement, Mode::Run).await?)
        }
        Statement::Load(load) => load::run(context, load).await?,
        Statement::Import(import) => import::run(context, import).await?,
        Statement::Export(export) => export::run(context, export).await?,
        Statement::Truncate { table, partition } => {
            partitions::truncate(context, &table, &partition)?
        }
        Statement::Partitions { table, change } => partitions::run(context, &table, change).await?,
        Statement::CreateTable(create) => create_table::run(context, *create).await?,
        Statement::Index { table, name, change } => {
            indexes::run(context, &table, name, change).await?
        }
        Statement::CreateView(create) => objects::create_view(context, create)?,
        Statement::Alter { table, change } => alter::run(context, &table, change)?,
        Statement::Drop { table, is_view, if_exists } => {
            objects::drop(context, &table, is_view, if_exists)?
        }
        Statement::CreateDatabase { name, comment, if_not_exists } => {
            objects::create_database(context, name, comment, if_not_exists)?
        }
        Statement::DropDatabase { name, if_exists, cascade } => {
            objects::drop_database(context, &name, if_exists, cascade)?
        }
        Statement::Analyze { table, partition, columns } => {
            analyze::run(context, &table, &partition, columns).await?
        }
        Statement::Set { .. } | Statement::ShowSettings { .. } | Statement::Use(_) => {
            return Err(EngineError::internal("SET and USE are the session's"));
        }
    }
    Ok(None)
}

/// Runs, or only plans, a statement that EXPLAIN takes. A query's rows are thrown away.
async fn on_rows(
    context: &Arc<QueryContext>,
    statement: Statement,
    mode: Mode,
) -> Result<result_set::Plans> {
    match statement {
        Statement::Query(query) => {
            Ok(vec![(String::new(), query::discard(context, query, mode).await?)])
        }
        Statement::Insert(single) => insert::run(context, single, mode).await,
        Statement::MultiInsert(several) => insert::run_several(context, several, mode).await,
        Statement::Merge(statement) => merge::run(context, *statement, mode).await,
        _ => Err(EngineError::invalid(
            "EXPLAIN takes a query, or an INSERT, UPDATE, DELETE or MERGE of a table",
        )),
    }
}
