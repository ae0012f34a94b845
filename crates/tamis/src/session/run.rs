//! Starts one statement: those that are the session's own, the checks before any other, and its tries.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::DataType;
use tamis_sql::{Parameter, Statement, StatementText, TransactionCommand};
use tamis_storage::store::CANCELLED_BY;
use tokio_util::sync::CancellationToken;

use super::dry_run;
use super::rows::StartedStatement;
use crate::context::{QueryContext, SessionState};
use crate::definitions::InferredTypes;
use crate::error::{EngineError, ErrorKind, Result};
use crate::metrics::JobRecorder;
use crate::statement::{self, ResultSet};
use crate::transaction::{self, OpenTransaction};

/// How often a statement that commits by itself is run again, having lost a conflict.
const CONFLICT_RETRIES: u32 = 5;
/// The longest wait before the second try. It doubles for each that follows.
const FIRST_WAIT: Duration = Duration::from_millis(20);

/// Why a statement is started.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Execute,
    /// Only its columns are wanted.
    Describe,
}

/// A statement that is about to be parsed and run.
pub(super) struct StatementRun {
    pub source: StatementText,
    pub values: Arc<[Parameter]>,
    pub recorder: Arc<JobRecorder>,
    pub cancel: CancellationToken,
    pub purpose: Purpose,
    pub is_read_only: bool,
}

impl StatementRun {
    /// As far as the statement could be bound. Its `values` only stand in for those to come.
    pub async fn infer_types(&self, session: &SessionState) -> Result<BTreeMap<usize, DataType>> {
        let types = Arc::new(InferredTypes::default());
        let context = self.new_context(session)?;
        let mut context = context.for_dry_run()?;
        context.inferred_types = Some(Arc::clone(&types));
        // With no values, equal ones do not make two placeholders one. What is wrong with it is found when it is run.
        if let Ok(parsed) = tamis_sql::parse(&self.source, &[]) {
            statement::check_rights(&context.names, &context.user, &parsed)?;
            let _ = statement::infer_types(&Arc::new(context), parsed).await;
        }
        Ok(std::mem::take(&mut types.lock()))
    }

    pub async fn start(&self, session: &mut SessionState) -> Result<StartedStatement> {
        crate::cancel::check(&self.cancel)?;
        let parsed = tamis_sql::parse(&self.source, &self.values)?;
        let kind = parsed.kind();
        let writes = parsed.writes();
        let is_described = self.purpose == Purpose::Describe;
        let is_rollback = matches!(
            parsed,
            Statement::Transaction(
                TransactionCommand::Rollback | TransactionCommand::RollbackTo(_)
            )
        );
        if let Some(open) = session.open_transaction().filter(|_| !is_rollback) {
            open.check_not_failed()?;
        }
        if let Some(remedy) = session.settings.limit_check()
            && matches!(
                parsed,
                Statement::Query(_)
                    | Statement::Insert(_)
                    | Statement::CreateTable(_)
                    | Statement::Export(_)
            )
            && tamis_sql::sorts_without_limit(&self.source.text)
        {
            return Err(EngineError::invalid(format!(
                "ORDER BY has no LIMIT; give it one, or SET {remedy}"
            )));
        }
        // Any other is checked against the snapshot that it runs on.
        let is_of_session = matches!(
            parsed,
            Statement::Set { .. } | Statement::CreateFunction(_) | Statement::DropFunction { .. }
        );
        if is_of_session && session.user_id.is_some() {
            self.checked_context(session, &parsed)?;
        }
        let (context, result) = match parsed {
            Statement::ShowSettings { key } => {
                (None, statement::show_settings(&session.settings, key.as_deref())?)
            }
            Statement::Query(query) if is_described => {
                let context = self.context(session)?;
                let result = statement::no_rows(&context, &query)?;
                (Some(context), Some(result))
            }
            Statement::Explain { .. } if is_described => (None, statement::no_plan()?),
            other if is_described && !matches!(other, Statement::Show(_)) => (None, None),
            Statement::Set { key, value } => {
                session
                    .settings
                    .set(&key, &value)?
                    .into_iter()
                    .for_each(|notice| self.recorder.warn(notice));
                (None, None)
            }
            Statement::Use(name) => {
                session.settings.database = self.context(session)?.names.usable_database(&name)?;
                (None, None)
            }
            Statement::Reset(keys) => session.settings.reset(&keys).map(|()| (None, None))?,
            Statement::Assign(assignment) => {
                let context = self.context(session)?;
                let name = assignment.name;
                let variable = statement::variable(&context, assignment.value).await?;
                Arc::make_mut(&mut session.tables.variables).insert(name, variable);
                (Some(context), None)
            }
            Statement::CreateFunction(create) if create.is_temporary => {
                statement::create_temporary_function(
                    &*self.context(session)?,
                    create,
                    Arc::make_mut(&mut session.tables.functions),
                )?;
                (None, None)
            }
            Statement::DropFunction { name, is_temporary: true, if_exists } => {
                statement::drop_temporary_function(
                    &*self.context(session)?,
                    &name,
                    if_exists,
                    Arc::make_mut(&mut session.tables.functions),
                )?;
                (None, None)
            }
            Statement::Transaction(command) if session.is_dry_run => {
                dry_run::control(session, command).map(|()| (None, None))?
            }
            Statement::Transaction(command) => {
                self.control(session, command).map(|()| (None, None))?
            }
            other if session.is_dry_run => {
                let context = self.checked_context(session, &other)?;
                statement::check_allowed(&context, &other, dry_run::has_begun(session))?;
                statement::dry_run(&context, other).await?;
                (Some(context), None)
            }
            other => {
                self.prepare(session, &other)?;
                let cancel = if writes { CancellationToken::new() } else { self.cancel.clone() };
                let (context, result) =
                    CANCELLED_BY.scope(cancel, self.with_retries(session, other)).await?;
                (Some(context), result)
            }
        };
        Ok(StartedStatement { kind, writes, context, result })
    }

    fn new_context(&self, session: &SessionState) -> Result<QueryContext> {
        QueryContext::new(
            session.clone(),
            Arc::clone(&self.values),
            Arc::clone(&self.recorder),
            self.cancel.clone(),
        )
    }

    fn context(&self, session: &SessionState) -> Result<Arc<QueryContext>> {
        self.new_context(session).map(Arc::new)
    }

    /// Refuses a statement that the session's user may not run.
    fn checked_context(
        &self,
        session: &SessionState,
        statement: &Statement,
    ) -> Result<Arc<QueryContext>> {
        let mut context = self.new_context(session)?;
        // A plan's figures would tell of the rows that a view hides.
        context.names.looks_through_views = matches!(statement, Statement::Explain { .. })
            && !context.names.rights.is_administrator();
        statement::check_rights(&context.names, &context.user, statement)?;
        Ok(Arc::new(context))
    }

    /// Refuses what the session may not write, and makes what the statement needs to exist.
    fn prepare(&self, session: &mut SessionState, statement: &Statement) -> Result<()> {
        let open = session.open_transaction().cloned();
        if statement.writes() && self.is_read_only {
            return Err(EngineError::new(ErrorKind::Forbidden, "this session is read-only")
                .coded(tamis_model::sql_state::READ_ONLY_SQL_TRANSACTION));
        } else if statement.writes() && open.as_ref().is_some_and(|open| open.is_read_only) {
            return Err(EngineError::new(ErrorKind::Forbidden, "this transaction is read-only")
                .coded(tamis_model::sql_state::READ_ONLY_SQL_TRANSACTION));
        }
        let catalog = &*session.engine.catalog;
        if statement::creates_warehouse(statement) {
            catalog.create()?;
            open.map_or(Ok(()), |open| open.attach(catalog))?;
        }
        let is_temporary = match statement {
            Statement::CreateTable(create) => create.is_temporary,
            Statement::CreateView(create) => create.is_temporary,
            _ => false,
        };
        if is_temporary && session.tables.lease.is_none() {
            session.tables.lease = Some(catalog.open_session()?);
        }
        Ok(())
    }

    /// Each try reads the warehouse anew, as if the statement had been sent a little later.
    async fn with_retries(
        &self,
        session: &SessionState,
        mut parsed: Statement,
    ) -> Result<(Arc<QueryContext>, Option<ResultSet>)> {
        let mut retries = 0;
        loop {
            let context = self.checked_context(session, &parsed)?;
            match statement::run(&context, parsed).await {
                Err(_) if context.has_lost_conflict() && retries < CONFLICT_RETRIES => {
                    drop(context)
                }
                outcome => return outcome.map(|result| (context, result)),
            }
            self.recorder.start_again();
            // By chance, so that the losers of one race do not meet again.
            tokio::time::sleep((FIRST_WAIT * (1 << retries)).mul_f64(rand::random())).await;
            retries += 1;
            parsed = tamis_sql::parse(&self.source, &self.values)?;
        }
    }

    fn control(&self, session: &mut SessionState, command: TransactionCommand) -> Result<()> {
        let catalog = &*session.engine.catalog;
        match (command, session.open_transaction()) {
            (TransactionCommand::Begin { read_only }, None) => {
                let transaction = transaction::begin(catalog)?;
                self.recorder.log().read_version = Some(transaction.version());
                session.transaction = Some(Arc::new(OpenTransaction::new(transaction, read_only)));
            }
            (TransactionCommand::Begin { .. }, Some(_)) => {
                return Err(EngineError::invalid(
                    "a transaction is open already; for one inside it, write SAVEPOINT",
                )
                .coded(tamis_model::sql_state::ACTIVE_SQL_TRANSACTION));
            }
            (TransactionCommand::Commit | TransactionCommand::Rollback, None) => {
                self.recorder.warn(
                    "no transaction is open: without BEGIN, each statement has committed by itself"
                        .into(),
                );
            }
            (_, None) => {
                return Err(EngineError::invalid(
                    "a savepoint needs a transaction; write BEGIN first",
                )
                .coded(tamis_model::sql_state::NO_ACTIVE_SQL_TRANSACTION));
            }
            (TransactionCommand::Commit, Some(open)) => {
                open.commit(catalog, &session.user, &self.recorder)?
            }
            (TransactionCommand::Rollback, Some(open)) => open.roll_back(),
            (TransactionCommand::Savepoint(name), Some(open)) => open.savepoint(name)?,
            (TransactionCommand::RollbackTo(name), Some(open)) => open.roll_back_to(&name)?,
            (TransactionCommand::Release(name), Some(open)) => open.release(&name)?,
        }
        Ok(())
    }
}
