//! What one statement plans and runs with.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use arrow::array::timezone::Tz;
use arrow::datatypes::{Schema, SchemaRef};
use chrono::{DateTime, Utc};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::Expr;
use datafusion::prelude::SessionConfig;
use tamis_catalog::{Change, Database, Snapshot, TableEntry};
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
use crate::exec::{KeyExprs, OperatorPool, configure, spill_under};
use crate::metrics::JobRecorder;
use crate::resources::Resources;
use crate::settings::Settings;

pub(crate) struct QueryContext {
    pub snapshot: Arc<Snapshot>,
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
    /// Numbers the statement's new files.
    pub files_begun: Arc<AtomicUsize>,
}

impl QueryContext {
    pub fn new(
        snapshot: Snapshot,
        settings: Settings,
        engine: Engine,
        recorder: Arc<JobRecorder>,
    ) -> Result<Self> {
        let spill_directory = snapshot.spill_directory().unwrap_or_else(std::env::temp_dir);
        let snapshot = Arc::new(snapshot);
        let resources = engine.resources;
        let mut state = datafusion_state(resources, &snapshot)?;
        let (now, zone) = settings.now()?;
        if let Some(rows) = settings.batch_rows {
            *state.config_mut() = state.config().clone().with_batch_size(rows);
        }
        Ok(Self {
            snapshot,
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
            files_begun: Arc::default(),
        })
    }

    /// For the same statement, on the warehouse as it is now.
    pub fn renewed(&self) -> Result<Self> {
        let mut snapshot = Snapshot::for_reading(self.snapshot.warehouse())?;
        snapshot.show_temporary_tables(self.snapshot.owner());
        Self::new(snapshot, self.settings.clone(), self.engine.clone(), Arc::clone(&self.recorder))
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
        Ok(names::database(&self.snapshot, name)?)
    }

    /// A table or a view.
    pub fn relation(&self, name: &TableName) -> Result<TableEntry> {
        self.admitted(names::relation(&self.snapshot, name)?)
    }

    pub fn table(&self, written: &Name) -> Result<TableEntry> {
        self.admitted(names::table(&self.snapshot, &self.qualify(written))?)
    }

    fn admitted(&self, entry: TableEntry) -> Result<TableEntry> {
        let mut places = entry.table.location.iter().chain(&entry.table.s3_location);
        places.try_for_each(|place| self.engine.roots.admit(place)).map(|()| entry)
    }

    pub fn commit(&self, changes: &[Change]) -> Result<()> {
        self.recorder.cancel.check()?;
        let warnings = self.snapshot.commit(changes, self.now.timestamp())?;
        warnings.into_iter().for_each(|warning| self.recorder.warn(warning));
        Ok(())
    }

    /// For the functions of a query whose names are looked for in `database`.
    pub(crate) fn environment(&self, database: &str) -> Environment {
        let snapshot = Arc::clone(&self.snapshot);
        let current_database = database.to_string();
        let latest_partition = Arc::new(move |table: &str| {
            names::latest_partition(&snapshot, &current_database, table)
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

    /// Makes expressions ready to evaluate on batches of `schema`.
    pub fn compile(&self, exprs: &[Expr], schema: &DFSchema) -> Result<KeyExprs> {
        let compile = |expr| tamis_functions::compile(expr, schema);
        Ok(KeyExprs {
            schema: Arc::clone(schema.inner()),
            exprs: exprs.iter().map(compile).collect::<Result<_, _>>()?,
        })
    }

    /// As [`Self::compile`], for expressions over columns with no qualifier.
    pub fn compile_plain(&self, exprs: &[Expr], schema: &SchemaRef) -> Result<KeyExprs> {
        self.compile(exprs, &DFSchema::try_from(Schema::clone(schema))?)
    }
}

/// What DataFusion's operators run with. It plans nothing, so it has no rules and no functions.
fn datafusion_state(resources: Resources, snapshot: &Arc<Snapshot>) -> Result<SessionState> {
    let mut config = SessionConfig::new().with_create_default_catalog_and_schema(false);
    configure(&mut config, resources);
    // DataFusion's own dynamic filters skip nothing past 20 keys, and have lost rows.
    let options = &mut config.options_mut().optimizer;
    options.enable_dynamic_filter_pushdown = false;
    options.enable_join_dynamic_filter_pushdown = false;
    options.enable_topk_dynamic_filter_pushdown = false;
    options.enable_aggregate_dynamic_filter_pushdown = false;

    let spilling = RuntimeEnvBuilder::new().with_disk_manager_builder(spill_under(snapshot));
    Ok(SessionStateBuilder::new()
        .with_config(config)
        .with_runtime_env(OperatorPool::runtime(resources.operator_memory(), spilling)?)
        .with_analyzer_rules(Vec::new())
        .with_optimizer_rules(Vec::new())
        .with_physical_optimizer_rules(Vec::new())
        .build())
}
