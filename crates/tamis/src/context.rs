//! One run of one statement.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tamis_catalog::{Change, DEFAULT_RETENTION_DAYS, Lease, Transaction};
use tamis_model::{PrincipalId, Table};
use tamis_sql::Parameter;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use crate::cancel;
use crate::cluster::WorkerSet;
use crate::definitions::InferredTypes;
use crate::engine::Engine;
use crate::error::ErrorKind;
use crate::error::{EngineError, Result};
use crate::exec::{ExecEnvironment, Grant};
use crate::external_listing::{PartitionLister, Subdirectories};
use crate::lake::Lake;
use crate::metrics::JobRecorder;
use crate::names::{Namespace, SessionTables};
use crate::rights::Rights;
use crate::settings::{Clock, Settings};
use crate::transaction::{self, OpenTransaction, Work, Writes};

/// What a statement takes from its session.
#[derive(Clone, Debug)]
pub(crate) struct SessionState {
    pub engine: Arc<Engine>,
    pub settings: Settings,
    pub tables: SessionTables,
    pub user: String,
    /// The user whose rights it has. `None` for the administrator.
    pub user_id: Option<PrincipalId>,
    /// What BEGIN last started, which may have ended.
    pub transaction: Option<Arc<OpenTransaction>>,
    /// Whether statements are only bound. Their definitions then go into a transaction that never commits.
    pub is_dry_run: bool,
}

impl SessionState {
    pub fn open_transaction(&self) -> Option<&Arc<OpenTransaction>> {
        self.transaction.as_ref().filter(|open| !open.has_ended())
    }
}

/// How a statement's commits have gone.
#[derive(Default)]
struct CommitOutcome {
    has_committed: AtomicBool,
    has_lost_conflict: AtomicBool,
}

/// What a statement runs with, from its snapshot to its commit.
pub(crate) struct QueryContext {
    pub engine: Arc<Engine>,
    pub settings: Settings,
    pub clock: Clock,
    /// The values of the statement's placeholders, in order.
    pub parameters: Arc<[Parameter]>,
    /// Set if the statement is bound only to learn its placeholders' types.
    pub inferred_types: Option<Arc<InferredTypes>>,
    /// The warehouse as the statement found it.
    pub transaction: Arc<Transaction>,
    /// The transaction that it is part of, with its token as a reader. `None` if it commits by itself.
    enclosing: Option<(Arc<OpenTransaction>, Arc<()>)>,
    pub user: String,
    pub names: Namespace,
    pub exec: ExecEnvironment,
    pub recorder: Arc<JobRecorder>,
    pub cancel: CancellationToken,
    /// Gathered for the first phase that needs them.
    workers: OnceCell<Option<Arc<WorkerSet>>>,
    outcome: Arc<CommitOutcome>,
}

impl QueryContext {
    /// Takes a snapshot of the warehouse, unless the session is in a transaction.
    pub fn new(
        session: SessionState,
        parameters: Arc<[Parameter]>,
        recorder: Arc<JobRecorder>,
        cancel: CancellationToken,
    ) -> Result<Self> {
        let grant = session.engine.memory.grant();
        Self::with_grant(session, parameters, recorder, cancel, grant)
    }

    fn with_grant(
        session: SessionState,
        parameters: Arc<[Parameter]>,
        recorder: Arc<JobRecorder>,
        cancel: CancellationToken,
        grant: Arc<Grant>,
    ) -> Result<Self> {
        let (transaction, enclosing) = match session.open_transaction() {
            Some(open) => open
                .read()
                .map(|(transaction, token)| (transaction, Some((Arc::clone(open), token))))?,
            None => {
                let sql = recorder.log().sql.clone();
                (transaction::begin_for(&*session.engine.catalog, &sql)?, None)
            }
        };
        session
            .engine
            .catalog
            .take_warning()
            .into_iter()
            .for_each(|warning| recorder.warn(warning));
        // If the session's lease is still held now, then the snapshot has its temporary tables.
        session.tables.lease.iter().try_for_each(|lease| lease.check_held())?;
        let SessionState { engine, settings, tables, user, user_id, is_dry_run, .. } = session;
        let (mut rights, mut principals) = (Rights::default(), None);
        if let Some(id) = user_id {
            // A REVOKE takes effect at once, even in an open transaction.
            let latest = if enclosing.is_some() {
                transaction::begin(&*engine.catalog)?.principals()?
            } else {
                transaction.principals()?
            };
            rights = Rights::of_user(id, &latest).ok_or_else(|| {
                EngineError::new(ErrorKind::Forbidden, format!("user {user} has been dropped"))
            })?;
            principals = Some(latest.into());
        }
        let transaction = Arc::new(transaction.in_session(tables.lease.clone()));
        let clock = settings.clock(transaction.shared_time())?;

        let mut names = Namespace {
            lake: Arc::new(Lake::new(rights.is_administrator().then(|| Arc::clone(&engine.roots)))),
            transaction: Arc::clone(&transaction),
            as_of: None,
            begun_at: enclosing.as_ref().map(|(open, _)| open.begun_at),
            current_database: settings.database.clone(),
            session: tables,
            roots: Arc::clone(&engine.roots),
            stored_functions: None,
            rights,
            principals,
            looks_through_views: false,
            is_dry_run,
        };
        if let Some((point, _)) = settings.as_of {
            names.as_of = Some(
                names.version_of(point, clock.zone).map_err(|error| error.within("tamis.as_of"))?,
            );
        }
        recorder.log().read_version = Some(names.as_of.unwrap_or(transaction.version()));
        Ok(Self {
            exec: ExecEnvironment::new(
                engine.resources,
                (&engine.memory, grant),
                transaction.lease(),
                Arc::clone(&recorder.spilled_bytes),
                settings.batch_rows,
            )?,
            clock,
            engine,
            settings,
            transaction,
            enclosing,
            user,
            parameters,
            names,
            recorder,
            cancel,
            workers: OnceCell::new(),
            inferred_types: None,
            outcome: Arc::default(),
        })
    }

    /// For the same statement, on the warehouse as it is now.
    pub fn renewed(&self) -> Result<Self> {
        self.within(self.open_transaction().cloned(), self.is_dry_run())
    }

    /// For a dry run of the same statement, whose changes nobody sees.
    pub fn for_dry_run(&self) -> Result<Self> {
        self.within(
            Some(Arc::new(OpenTransaction::new(Transaction::clone(&self.transaction), false))),
            true,
        )
    }

    fn within(&self, transaction: Option<Arc<OpenTransaction>>, is_dry_run: bool) -> Result<Self> {
        let session = SessionState {
            engine: Arc::clone(&self.engine),
            settings: self.settings.clone(),
            tables: self.names.session.clone(),
            user: self.user.clone(),
            user_id: self.names.rights.user,
            transaction,
            is_dry_run,
        };
        let mut renewed = Self::with_grant(
            session,
            Arc::clone(&self.parameters),
            Arc::clone(&self.recorder),
            self.cancel.clone(),
            Arc::clone(&self.exec.grant),
        )?;
        renewed.names.looks_through_views = self.names.looks_through_views;
        Ok(Self {
            outcome: Arc::clone(&self.outcome),
            inferred_types: self.inferred_types.clone(),
            ..renewed
        })
    }

    /// See [`SessionState::is_dry_run`].
    pub fn is_dry_run(&self) -> bool {
        self.names.is_dry_run
    }

    /// `None` if it commits by itself.
    pub fn open_transaction(&self) -> Option<&Arc<OpenTransaction>> {
        self.enclosing.as_ref().map(|(open, _)| open)
    }

    /// The workers for a phase whose scans have files of this size, if it is to have any.
    pub async fn workers(&self, bytes: u64) -> Result<Option<Arc<WorkerSet>>> {
        let is_large = bytes >= self.settings.cluster_min_bytes.max(1);
        let Some(cluster) = self.engine.cluster.as_ref().filter(|_| is_large) else {
            return Ok(None);
        };
        let gather = || {
            WorkerSet::gather(
                cluster,
                self.engine.resources,
                &self.recorder,
                &self.exec.spill_buffer,
            )
        };
        self.workers.get_or_try_init(gather).await.cloned()
    }

    /// Lists the directories of an external table, or of a metastore's.
    pub fn lister(&self, table: &Table) -> Result<PartitionLister<'_>> {
        let subdirectories = match (self.settings.reads_subdirectories, table.name.catalog()) {
            (true, _) => Subdirectories::Read,
            (false, Some(_)) => Subdirectories::Refuse,
            (false, None) => Subdirectories::Skip(Some(&self.recorder.warnings)),
        };
        Ok(PartitionLister::new(&self.transaction, subdirectories)?)
    }

    /// For how many days the history of a table that does not say is kept.
    pub fn default_retention_days(&self) -> Result<u32> {
        Ok(self.transaction.warehouse_entry()?.retention_days.unwrap_or(DEFAULT_RETENTION_DAYS))
    }

    /// For how many days a table's history is kept.
    pub fn retention_days(&self, table: &Table) -> Result<u32> {
        table.retention_days()?.map_or_else(|| self.default_retention_days(), Ok)
    }

    /// For a DROP of what is not there, which is only a warning unless the session says otherwise.
    pub fn pass_over_missing(&self, missing: EngineError) -> Result<()> {
        if !self.settings.drops_what_is_missing {
            return Err(missing);
        }
        self.recorder.warn(format!("nothing was dropped: {}", missing.public()));
        Ok(())
    }

    /// The lease under which its new files are written.
    pub fn lease(&self) -> Result<Arc<dyn Lease>> {
        self.transaction.lease().ok_or_else(|| EngineError::internal("the warehouse was not made"))
    }

    /// Commits, or in a transaction stages the changes for its COMMIT. The statement can read no more of the
    /// catalog afterwards.
    pub fn commit(&self, changes: Vec<Change>) -> Result<()> {
        self.commit_all(Writes { changes, ..Writes::default() })
    }

    /// As [`Self::commit`].
    pub fn commit_all(&self, mut writes: Writes) -> Result<()> {
        cancel::check(&self.cancel)?;
        let sql = self.recorder.log().sql.clone();
        let time = self.clock.now.timestamp();
        if let Some(open) = self.open_transaction() {
            return open.stage(&sql, writes, time);
        }
        let mut work = Work::new(Transaction::clone(&self.transaction));
        work.note(&sql, &mut writes);
        let committed =
            work.commit(&*self.engine.catalog, (&writes, time), &self.user, &self.recorder, false);
        match &committed {
            Ok(()) => self.outcome.has_committed.store(true, Ordering::Relaxed),
            Err(error) => self
                .outcome
                .has_lost_conflict
                .store(error.kind() == ErrorKind::Conflict, Ordering::Relaxed),
        }
        committed
    }

    /// Commits a note that is no part of any table, at once, even in a transaction.
    pub fn commit_apart(&self, note: Change) -> Result<()> {
        let catalog = &*self.engine.catalog;
        catalog.create()?;
        let writes = Writes { changes: vec![note], ..Writes::default() };
        let unlogged = JobRecorder::default();
        Work::new(transaction::begin(catalog)?).commit(
            catalog,
            (&writes, 0),
            &self.user,
            &unlogged,
            false,
        )?;
        unlogged.finish().warnings.into_iter().for_each(|warning| self.recorder.warn(warning));
        Ok(())
    }

    /// If so, it may be run again.
    pub fn has_lost_conflict(&self) -> bool {
        self.outcome.has_lost_conflict.load(Ordering::Relaxed)
    }

    /// Once it has, it can no longer be cancelled.
    pub fn has_committed(&self) -> bool {
        self.outcome.has_committed.load(Ordering::Relaxed)
    }
}
