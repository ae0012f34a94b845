//! What each kind of statement does.

mod access;
mod admin;
mod binding;
mod check_only;
mod ddl;
mod dml;
mod history;
mod io;
mod result_set;
mod variables;
mod write;

use std::sync::Arc;

use tamis_sql::{CreateDatabase, Name, Statement};

use crate::adaptive::Mode;
use crate::context::QueryContext;
use crate::error::{EngineError, ErrorKind, Result};
use crate::explain::explain;
use admin::{analyze, backup, check, repair, show, vacuum};
use ddl::{
    alter, catalogs, create_table, databases, external, functions, iceberg, indexes, objects,
    partitions,
};
use dml::{insert, merge, query};
use history::{clone, restore, retention};
use io::{export, import, load};

pub(crate) use self::result_set::ResultSet;
pub(crate) use access::rules::check as check_rights;
pub(crate) use admin::show::settings as show_settings;
pub(crate) use ddl::functions::{
    create_temporary as create_temporary_function, drop_temporary as drop_temporary_function,
};
pub(crate) use dml::query::no_rows;

pub(crate) use variables::variable;

const PLAN: &str = "plan";

/// Whether the statement makes the warehouse if there is none.
pub(crate) fn creates_warehouse(statement: &Statement) -> bool {
    matches!(
        statement,
        Statement::CreateTable(_)
            | Statement::CreateView(_)
            | Statement::CreateDatabase(_)
            | Statement::AlterDatabase(..)
            | Statement::CreateFunction(_)
            | Statement::CreateCatalog(_)
            | Statement::SetProject(..)
            | Statement::ClaimLocation(_)
            | Statement::Access(_)
    )
}

/// The columns of EXPLAIN.
pub(crate) fn no_plan() -> Result<Option<ResultSet>> {
    ResultSet::of_text([PLAN], Vec::new())
}

/// Refuses what cannot be part of a transaction, and what would write to the past.
pub(crate) fn check_allowed(
    context: &QueryContext,
    statement: &Statement,
    is_in_transaction: bool,
) -> Result<()> {
    let stands_alone = matches!(
        statement,
        Statement::Backup { .. }
            | Statement::Vacuum { dry_run: false, .. }
            | Statement::Purge(_)
            | Statement::RepairFromBackup { .. }
            | Statement::ClaimLocation(_)
    );
    if stands_alone && is_in_transaction {
        let keywords = statement.kind().keywords();
        return Err(EngineError::invalid(format!(
            "{keywords} cannot be rolled back, so it cannot be in a transaction; run it after COMMIT"
        )).coded(tamis_model::sql_state::ACTIVE_SQL_TRANSACTION));
    }
    if let Statement::CreateDatabase(CreateDatabase { name, .. })
    | Statement::AlterDatabase(name, _)
    | Statement::DropDatabase { name, .. }
    | Statement::UndropDatabase(name) = statement
    {
        context.names.check_is_own(&context.names.database_named(Some(name)))?;
    }
    match context.names.as_of {
        Some(version) if statement.writes() && !writes_no_lasting_table(context, statement)? => {
            Err(EngineError::new(
                ErrorKind::Forbidden,
                format!(
                    "this session reads the warehouse as of version {version}, so it can write only temporary tables and exports; SET tamis.as_of=latest first"
                ),
            ))
        }
        _ => Ok(()),
    }
}

fn writes_no_lasting_table(context: &QueryContext, statement: &Statement) -> Result<bool> {
    let targets: Vec<&Name> = match statement {
        Statement::Export(_) => Vec::new(),
        Statement::CreateTable(create) => return Ok(create.is_temporary),
        Statement::CreateView(create) => return Ok(create.is_temporary),
        Statement::Explain { statement, .. } => return writes_no_lasting_table(context, statement),
        Statement::Insert(insert) => vec![&insert.table],
        Statement::MultiInsert(several) => {
            several.branches.iter().map(|insert| &insert.table).collect()
        }
        Statement::Merge(merge) => vec![&merge.table],
        Statement::Load(load) => vec![&load.table],
        Statement::Import(import) => vec![&import.table],
        Statement::Truncate { table, .. }
        | Statement::Alter { table, .. }
        | Statement::Partitions { table, .. }
        | Statement::Index { table, .. }
        | Statement::Repair { table, .. }
        | Statement::Analyze { table, .. }
        | Statement::Drop { table, .. } => vec![table],
        _ => return Ok(false),
    };
    for target in targets {
        let name = context.names.qualify(target);
        let then_and_now = [context.names.find(&name)?, context.transaction.table(&name, None)?];
        if then_and_now.iter().flatten().any(|entry| entry.table.kind.owner().is_none()) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Runs any statement but those that change only the session.
pub(crate) async fn run(
    context: &Arc<QueryContext>,
    statement: Statement,
) -> Result<Option<ResultSet>> {
    check_allowed(context, &statement, context.open_transaction().is_some())?;
    match statement {
        Statement::Query(query) => return query::run(context, query).await.map(Some),
        Statement::Show(what) => return show::run(context, what),
        Statement::Repair { table, only_report, add, drop } => {
            return external::repair(context, &table, only_report, add, drop).await;
        }
        Statement::Check { table, partition } => {
            return check::run(context, &table, &partition).await;
        }
        Statement::Backup { directory, with_remote_files } => {
            backup::run(context, &directory, with_remote_files)?
        }
        Statement::RepairFromBackup { table, backup } => repair::run(context, &table, &backup)?,
        Statement::ClaimLocation(location) => backup::claim_location(context, &location)?,
        Statement::Restore(statement) => restore::run(context, *statement)?,
        Statement::UndropDatabase(name) => restore::database(context, &name)?,
        Statement::Purge(table) => retention::purge(context, &table)?,
        Statement::Access(command) => access::principals::run(context, command)?,
        Statement::Kill { client, keeps_connection } => {
            access::processes::kill(context, client, keeps_connection)?
        }
        Statement::SetProject(key, value) => retention::set(context, &key, &value)?,
        Statement::Vacuum { table, files_only, dry_run } => {
            return vacuum::run(context, table.as_ref(), files_only, dry_run);
        }
        Statement::Explain { analyze, details, statement } => {
            if !details.is_empty() {
                context
                    .recorder
                    .warn(format!("EXPLAIN {} gives what EXPLAIN does", details.join(" ")));
            }
            let keywords = statement.kind().keywords();
            let plans = if analyze || has_rows(&statement) {
                on_rows(context, *statement, if analyze { Mode::Run } else { Mode::Explain })
                    .await?
            } else {
                dry_run(&Arc::new(context.for_dry_run()?), *statement).await?
            };
            let mut lines = Vec::from_iter(plans.is_empty().then(|| [keywords.to_string()]));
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
        Statement::Preparation { table, notice } => {
            table.map(|table| context.names.resolve(&context.names.qualify(&table))).transpose()?;
            context.recorder.warn(notice);
        }
        Statement::Refresh(table) => {
            let resolved = context.names.resolve(&context.names.qualify(&table))?;
            if let Some(lake) = &resolved.lake {
                iceberg::refresh(context, lake)?;
            } else if resolved.has_directories() {
                return external::repair(context, &table, false, false, false).await;
            }
        }
        Statement::CreateCatalog(create) => catalogs::create(context, create)?,
        Statement::DropCatalog { name, if_exists } => catalogs::drop(context, &name, if_exists)?,
        Statement::CreateFunction(create) => functions::create(context, create)?,
        Statement::DropFunction { name, if_exists, .. } => {
            functions::drop(context, &name, if_exists)?
        }
        Statement::Insert(_) | Statement::MultiInsert(_) | Statement::Merge(_) => {
            drop(on_rows(context, statement, Mode::Run).await?)
        }
        Statement::Load(load) => load::run(context, load).await?,
        Statement::Import(import) => import::run(context, import).await?,
        Statement::Export(export) => drop(export::run(context, export, Mode::Run).await?),
        Statement::Truncate { table, partition } => {
            partitions::truncate(context, &table, &partition)?
        }
        Statement::Partitions { table, change } => partitions::run(context, &table, change).await?,
        Statement::CreateTable(create) => match &create.clone {
            Some(source) => clone::run(context, &create, source)?,
            None => drop(create_table::run(context, *create).await?),
        },
        Statement::Index { table, name, change } => {
            indexes::run(context, &table, name, change).await?
        }
        Statement::CreateView(create) => objects::create_view(context, create)?,
        Statement::Alter { table, change } => alter::run(context, &table, change).await?,
        Statement::Drop { table, is_view, if_exists, purge } => {
            match objects::to_drop(context, &table, is_view, if_exists)? {
                Some(entry) if purge => retention::drop_and_purge(context, entry)?,
                Some(entry) => context.commit(write::external::drop_table(context, &entry)?)?,
                None => {}
            }
        }
        Statement::CreateDatabase(create) => databases::create(context, create)?,
        Statement::AlterDatabase(name, change) => databases::alter(context, &name, change)?,
        Statement::DropDatabase { name, if_exists, cascade } => {
            databases::drop(context, &name, if_exists, cascade)?
        }
        Statement::Analyze { table, partition, columns } => {
            analyze::run(context, &table, &partition, columns).await?
        }
        Statement::Set { .. }
        | Statement::ShowSettings { .. }
        | Statement::Assign(_)
        | Statement::Reset(_)
        | Statement::Use(_)
        | Statement::Transaction(_) => {
            return Err(EngineError::internal("the statement is the session's"));
        }
    }
    Ok(None)
}

/// Binds and plans a statement in a [dry run](QueryContext::is_dry_run), and stages what it defines. Gives the plans of
/// any queries that it has.
pub(crate) async fn dry_run(
    context: &Arc<QueryContext>,
    statement: Statement,
) -> Result<result_set::Plans> {
    match statement {
        statement if has_rows(&statement) => {
            return on_rows(context, statement, Mode::Explain).await;
        }
        Statement::Explain { statement, .. } => {
            return Box::pin(dry_run(&Arc::new(context.for_dry_run()?), *statement)).await;
        }
        Statement::Export(export) => return export::run(context, export, Mode::Explain).await,
        Statement::CreateTable(create) if create.clone.is_none() => {
            return create_table::run(context, *create).await;
        }
        Statement::Drop { table, is_view, if_exists, .. } => drop(
            Box::pin(run(context, Statement::Drop { table, is_view, if_exists, purge: false }))
                .await?,
        ),
        // These change only the catalog.
        Statement::CreateTable(_)
        | Statement::CreateView(_)
        | Statement::Alter { .. }
        | Statement::CreateDatabase(_)
        | Statement::AlterDatabase(..)
        | Statement::DropDatabase { .. }
        | Statement::CreateFunction(_)
        | Statement::CreateCatalog(_)
        | Statement::DropCatalog { .. }
        | Statement::DropFunction { .. }
        | Statement::SetProject(..)
        | Statement::Access(_)
        | Statement::Preparation { .. } => drop(Box::pin(run(context, statement)).await?),
        other => check_only::check(context, other)?,
    }
    Ok(Vec::new())
}

/// Binds a statement, so that its context learns its placeholders' types. It runs and changes nothing.
pub(crate) async fn infer_types(context: &Arc<QueryContext>, statement: Statement) -> Result<()> {
    match statement {
        Statement::Query(query) => no_rows(context, &query).map(drop),
        Statement::Explain { statement, .. } => Box::pin(infer_types(context, *statement)).await,
        Statement::CreateTable(create) => {
            create.query.iter().try_for_each(|query| no_rows(context, query).map(drop))
        }
        statement if has_rows(&statement) => {
            on_rows(context, statement, Mode::Explain).await.map(drop)
        }
        _ => Ok(()),
    }
}

/// Whether [`on_rows`] takes it.
fn has_rows(statement: &Statement) -> bool {
    matches!(
        statement,
        Statement::Query(_)
            | Statement::Insert(_)
            | Statement::MultiInsert(_)
            | Statement::Merge(_)
    )
}

/// Runs, or only plans, a statement that EXPLAIN ANALYZE takes. A query's rows are thrown away.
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
            "EXPLAIN ANALYZE takes a query, or an INSERT, UPDATE, DELETE or MERGE of a table",
        )),
    }
}
