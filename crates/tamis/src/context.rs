//! What one statement plans and runs with.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use chrono::{DateTime, Utc};
use datafusion::common::ScalarValue;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::Expr;
use datafusion::prelude::SessionConfig;
use tamis_catalog::{Change, Database, Lease, TableEntry, Transaction};
use tamis_functions::Environment;
use tamis_model::TableName;
use tamis_sql::Name;
use tamis_storage::{BATCH_ROWS, SpillBuffer};
use tokio::sync::OnceCell;

use super::engine::Engine;
use super::logical::exprs;
use super::names;
use crate::cluster::WorkerSet;
use crate::error::{EngineError, Result};
use crate::exec::{OperatorPool, configure, spill_under};
use crate::metrics::JobRecorder;
use crate::resources::Resources;
use crate::settings::Settings;

pub(crate) struct QueryContext {
    pub transaction: Arc<dyn Transaction>,
    /// The owner of the session's temporary tables, once it has made one.
    pub session_lease: Option<Arc<dyn Lease>>,
    pub settings: Settings,
    pub resources: Resources,
    pub engine: Engine,
    /// Gathered for the first phase that needs it.
    workers: OnceCell<Option<Arc<WorkerSet>>>,
    pub recorder: Arc<JobRecorder>,
    pub spill_buffer: Arc<SpillBuffer>,
    pub state: SessionState,
    pub task: Arc<TaskContext>,
    /// When the statement began.
    pub now: DateTime<Utc>,
    pub zone: Tz,
}

impl QueryContext {
    pub fn new(
        session_lease: Option<Arc<dyn Lease>>,
        settings: Settings,
        engine: Engine,
        recorder: Arc<JobRecorder>,
    ) -> Result<Self> {
        let transaction = engine.catalog.begin(session_lease.as_ref())?;
        let spill_directory =
            transaction.lease().map_or_else(std::env::temp_dir, |lease| lease.scratch_directory());
        let resources = engine.resources;
        let mut state = datafusion_state(resources, transaction.lease())?;
        let (now, zone) = settings.now()?;
        if let Some(rows) = settings.batch_rows {
            *state.config_mut() = state.config().clone().with_batch_size(rows);
        }
        Ok(Self {
            transaction,
            settings,
            resources,
            engine,
            workers: OnceCell::new(),
            recorder,
            spill_buffer: SpillBuffer::new(resources.buffer_memory(), spill_directory),
            task: state.task_ctx(),
            state,
            now,
            zone,
            session_lease,
        })
    }

    /// For the same statement, on the warehouse as it is now.
    pub fn renewed(&self) -> Result<Self> {
        Self::new(
            self.session_lease.clone(),
            self.settings.clone(),
            self.engine.clone(),
            Arc::clone(&self.recorder),
        )
    }

    /// The workers for a phase whose scans have files of this size, if it is to have any.
    pub async fn workers(&self, bytes: u64) -> Result<Option<Arc<WorkerSet>>> {
        let Some(cluster) = self
            .engine
            .cluster
            .as_ref()
            .filter(|_| bytes >= self.settings.cluster_min_bytes.max(1))
        else {
            return Ok(None);
        };
        let gather =
            || WorkerSet::gather(cluster, self.resources, &self.recorder, &self.spill_buffer);
        self.workers.get_or_try_init(gather).await.cloned()
    }

    /// As `task`, for a phase whose inputs give about this many rows.
    ///
    /// A lookup's rows would fill just a few large batches, each in memory that the process has yet
    /// to touch. Small ones use the same memory again, and are printed while the next is read.
    pub fn task_for(&self, input_rows: f64) -> Arc<TaskContext> {
        if input_rows > (8 * BATCH_ROWS) as f64 || self.settings.batch_rows.is_some() {
            return Arc::clone(&self.task);
        }
        let small = self.task.session_config().clone().with_batch_size(BATCH_ROWS / 16);
        Arc::new(TaskContext::from(&self.state).with_session_config(small))
    }

    pub fn qualify(&self, written: &Name) -> TableName {
        let database = written.database.as_ref().unwrap_or(&self.settings.database);
        TableName { database: database.clone(), table: written.table.clone() }
    }

    /// As [`Self::qualify`], in a database that must exist.
    pub fn new_name(&self, written: &Name) -> Result<TableName> {
        let name = self.qualify(written);
        self.database(&name.database).map(|_| name)
    }

    pub fn database(&self, name: &str) -> Result<Database> {
        Ok(names::database(&*self.transaction, name)?)
    }

    /// A table or a view.
    pub fn relation(&self, name: &TableName) -> Result<TableEntry> {
        self.admitted(names::relation(&*self.transaction, name)?)
    }

    pub fn table(&self, written: &Name) -> Result<TableEntry> {
        self.admitted(names::table(&*self.transaction, &self.qualify(written))?)
    }

    fn admitted(&self, entry: TableEntry) -> Result<TableEntry> {
        entry
            .table
            .kind
            .location()
            .map_or(Ok(()), |uri| self.engine.roots.admit(uri))
            .map(|()| entry)
    }

    /// The lease under which its new files are written.
    pub fn lease(&self) -> Result<Arc<dyn Lease>> {
        self.transaction.lease().ok_or_else(|| EngineError::internal("the warehouse was not made"))
    }

    pub fn commit(&self, changes: &[Change]) -> Result<()> {
        self.recorder.cancel.check()?;
        let warnings = self.transaction.commit(changes, self.now.timestamp())?;
        warnings.into_iter().for_each(|warning| self.recorder.warn(warning));
        Ok(())
    }

    /// For the functions of a query whose names are looked for in `database`.
    pub(crate) fn environment(&self, database: &str) -> Environment {
        let transaction = Arc::clone(&self.transaction);
        let current_database = database.to_string();
        let latest_partition = Arc::new(move |table: &str| {
            names::latest_partition(&*transaction, &current_database, table)
        });
        Environment {
            now: self.now,
            zone: self.zone,
            database: self.settings.database.clone(),
            latest_partition,
        }
    }

    /// The value of an expression that reads no column.
    pub fn constant(&self, expr: &Expr) -> Result<ScalarValue> {
        if exprs::has_subquery(expr) {
            return Err(EngineError::invalid(
                "a subquery cannot stand for a constant here; write its value",
            ));
        }
        Ok(tamis_functions::evaluate(expr)?)
    }
}

/// What DataFusion's operators run with. It plans nothing, so it has no rules and no functions.
fn datafusion_state(resources: Resources, lease: Option<Arc<dyn Lease>>) -> Result<SessionState> {
    let mut config = SessionConfig::new().with_create_default_catalog_and_schema(false);
    configure(&mut config, resources);
    // DataFusion's own dynamic filters skip nothing past 20 keys, and have lost rows.
    let options = &mut config.options_mut().optimizer;
    options.enable_dynamic_filter_pushdown = false;
    options.enable_join_dynamic_filter_pushdown = false;
    options.enable_topk_dynamic_filter_pushdown = false;
    options.enable_aggregate_dynamic_filter_pushdown = false;

    let spilling = RuntimeEnvBuilder::new().with_disk_manager_builder(spill_under(lease));
    Ok(SessionStateBuilder::new()
        .with_config(config)
        .with_runtime_env(OperatorPool::runtime(resources.operator_memory(), spilling)?)
        .with_analyzer_rules(Vec::new())
        .with_optimizer_rules(Vec::new())
        .with_physical_optimizer_rules(Vec::new())
        .build())
}
