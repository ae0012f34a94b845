//! What each kind of statement does.

mod answer;
mod create_table;
mod describe;
mod external;
mod insert;
mod load;
mod partition_clause;
mod partitions;
mod query;
mod show;
mod target;

use std::sync::Arc;

use tamis_catalog::Change;
use tamis_sql::Statement;

pub(crate) use self::answer::Answer;
pub(crate) use self::show::settings as show_settings;
use crate::error::{Failure, Outcome};
use crate::exec::explain;
use crate::plan::{Context, Mode};

/// Whether the statement makes the warehouse if there is none.
pub(crate) fn creates_warehouse(statement: &Statement) -> bool {
    matches!(statement, Statement::CreateTable(_))
}

/// Runs any statement but SET, which is the session's.
pub(crate) async fn run(context: &Arc<Context>, statement: Statement) -> Outcome<Option<Answer>> {
    match statement {
        Statement::Query(query) => return query::run(context, query).await.map(Some),
        Statement::Describe { table, partition, in_full } => {
            return describe::table(context, &table, &partition, in_full);
        }
        Statement::ShowBuckets { table, partition } => {
            return describe::buckets(context, &table, &partition);
        }
        Statement::ShowCreateTable { table } => return show::create_table(context, &table),
        Statement::Repair { table, only_report, add, drop } => {
            return external::repair(context, &table, only_report, add, drop).await;
        }
        Statement::ShowTables { pattern } => return show::tables(context, pattern.as_deref()),
        Statement::ShowPartitions { table, partition } => {
            return show::partitions(context, &table, &partition);
        }
        Statement::Explain { analyze, statement } => {
            let mode = if analyze { Mode::Run } else { Mode::Explain };
            let lines = match *statement {
                Statement::Insert(insert) => {
                    let head = format!("Insert: {}", insert.table);
                    let lines =
                        explain(insert::run(context, insert, mode).await?.as_ref(), analyze);
                    [head]
                        .into_iter()
                        .chain(lines.into_iter().map(|line| format!("  {line}")))
                        .collect()
                }
                Statement::Query(query) => {
                    explain(query::discard(context, query, mode).await?.as_ref(), analyze)
                }
                _ => return Err(Failure::invalid("EXPLAIN takes a query or an INSERT")),
            };
            return Answer::of_text(["plan"], lines.into_iter().map(|line| [line]).collect());
        }
        Statement::Insert(insert) => drop(insert::run(context, insert, Mode::Run).await?),
        Statement::Load(load) => load::run(context, load).await?,
        Statement::Partitions { table, change } => partitions::run(context, &table, change).await?,
        Statement::CreateTable(create) => create_table::run(context, *create).await?,
        Statement::Recluster { table, clustering } => {
            let mut table = context.table(&table)?.table;
            table.layout = create_table::layout(&table, clustering)?;
            table.validate()?;
            context.commit(&[Change::Alter(&table)])?;
        }
        Statement::DropTable { table, if_exists: true }
            if context.snapshot.table(&table)?.is_none() => {}
        Statement::DropTable { table, .. } => {
            context.commit(&[Change::Drop(&context.table(&table)?.table)])?;
        }
        Statement::Set { .. } | Statement::ShowSettings { .. } => {
            return Err(Failure::internal("SET has no context"));
        }
    }
    Ok(None)
}
