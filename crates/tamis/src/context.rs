//! One run of one statement.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use tamis_sql::Parameter;

use tamis_catalog::{Change, Lease, Transaction};
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use crate::cancel;
use crate::cluster::WorkerSet;
use crate::engine::Engine;
use crate::error::{EngineError, Result};
use crate::exec::ExecEnvironment;
use crate::metrics::JobRecorder;
use crate::names::{Namespace, SessionTables};
use crate::settings::{Clock, Settings};

/// What a statement runs with, from its snapshot to its commit.
pub(crate) struct QueryContext {
    pub engine: Arc<Engine>,
    pub settings: Settings,
    pub clock: Clock,
    /// The values of the statement's placeholders, in order.
    pub parameters: Arc<[Parameter]>,
    pub transaction: Arc<dyn Transaction>,
    pub names: Namespace,
    pub exec: ExecEnvironment,
    pub recorder: Arc<JobRecorder>,
    pub cancel: CancellationToken,
    /// Gathered for the first phase that needs them.
    workers: OnceCell<Option<Arc<WorkerSet>>>,
    has_committed: AtomicBool,
}

impl QueryContext {
    /// Takes a snapshot of the warehouse.
    pub fn new(
        engine: Arc<Engine>,
        settings: Settings,
        session: SessionTables,
        parameters: Arc<[Parameter]>,
        recorder: Arc<JobRecorder>,
        cancel: CancellationToken,
    ) -> Result<Self> {
        let transaction = engine.catalog.begin(session.lease.as_ref())?;
        let names = Namespace {
            transaction: Arc::clone(&transaction),
            current_database: settings.database.clone(),
            session,
            roots: Arc::clone(&engine.roots),
            latest_partitions: Arc::default(),
        };
        Ok(Self {
            exec: ExecEnvironment::new(engine.resources, transaction.lease(), settings.batch_rows)?,
            clock: settings.clock()?,
            engine,
            settings,
            transaction,
            parameters,
            names,
            recorder,
            cancel,
            workers: OnceCell::new(),
            has_committed: AtomicBool::new(false),
        })
    }

    /// For the same statement, on the warehouse as it is now.
    pub fn renewed(&self) -> Result<Self> {
        Self::new(
            Arc::clone(&self.engine),
            self.settings.clone(),
            self.names.session.clone(),
            Arc::clone(&self.parameters),
            Arc::clone(&self.recorder),
            self.cancel.clone(),
        )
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

    /// The lease under which its new files are written.
    pub fn lease(&self) -> Result<Arc<dyn Lease>> {
        self.transaction.lease().ok_or_else(|| EngineError::internal("the warehouse was not made"))
    }

    pub fn commit(&self, changes: &[Change]) -> Result<()> {
        cancel::check(&self.cancel)?;
        let warnings = self.transaction.commit(changes, self.clock.now.timestamp())?;
        self.has_committed.store(true, Ordering::Relaxed);
        warnings.into_iter().for_each(|warning| self.recorder.warn(warning));
        Ok(())
    }

    /// Once it has, it can no longer be cancelled.
    pub fn has_committed(&self) -> bool {
        self.has_committed.load(Ordering::Relaxed)
    }
}
