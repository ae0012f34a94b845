//! The way in: a session runs statements.

mod rows;
mod script;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{Array, RecordBatchReader, StringViewArray};
use arrow::datatypes::SchemaRef;
use tamis_sql::{Parameter, Statement as Parsed, StatementText};
use tokio::runtime::Runtime;
use tokio_util::sync::CancellationToken;

use self::rows::{Job, StartedStatement};
use crate::cluster::{Cluster, ClusterAccess};
use crate::context::QueryContext;
use crate::engine::{Engine, FooterCache};
use crate::error::public::Result;
use crate::error::{EngineError, ErrorKind};
use crate::frame;
use crate::metrics::{JobLog, JobRecorder};
use crate::names::SessionTables;
use crate::resources::Resources;
use crate::roots::Roots;
use crate::settings::Settings;
use crate::statement::{self};

pub use self::rows::{Rows, Watcher};
pub use self::script::{Statement, is_complete, split};

/// What a session may use and do. Start from the default, and set fields.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// By default, one for each core.
    pub threads: Option<NonZeroUsize>,
    /// In bytes, for each statement. By default, half of what the machine or container has.
    pub memory_limit: Option<u64>,
    /// The `HOST:PORT` of each [`Worker`](crate::Worker) that is to share the work.
    pub workers: Vec<String>,
    /// What it takes to call them.
    pub access: ClusterAccess,
    /// Whether to refuse every statement that writes.
    pub read_only: bool,
    /// If set, SQL reaches no file outside the warehouse and these directories or `s3://` prefixes.
    pub roots: Option<Vec<PathBuf>>,
    /// Whether to keep files' footers between statements, in a sixteenth of the memory limit.
    pub cache_footers: bool,
    /// Whether to fill in [`JobLog::plan`].
    pub log_plans: bool,
}

/// A connection to a warehouse, with its own settings.
///
/// Its methods block, so async code must call them, and drop it and its [`Rows`], on a thread that
/// may. Any number of sessions, in any processes, may share a warehouse.
#[derive(Debug)]
pub struct Session {
    state: SessionState,
    watcher: Watcher,
    logs_plans: bool,
    runtime: Arc<Runtime>,
}

/// A statement works on a copy, which takes the session's place if it succeeds.
#[derive(Clone, Debug)]
struct SessionState {
    engine: Arc<Engine>,
    settings: Settings,
    tables: SessionTables,
    is_read_only: bool,
}

impl Session {
    /// Nothing is created in `warehouse` until the first table is.
    pub fn open(warehouse: impl AsRef<Path>, options: Options) -> Result<Self> {
        Self::try_open(warehouse.as_ref(), &options).map_err(EngineError::public)
    }

    fn try_open(warehouse: &Path, options: &Options) -> Result<Self, EngineError> {
        let resources = Resources::new(options.threads, options.memory_limit)?;
        let workers = Some(&options.workers).filter(|all| !all.is_empty());
        let cluster = workers.map(|all| Cluster::new(all, &options.access)).transpose()?;
        let roots =
            options.roots.as_ref().map(|all| Roots::new(all, Some(warehouse))).transpose()?;
        let runtime = Arc::new(resources.runtime(cluster.is_some())?);
        let engine = Engine {
            catalog: tamis_catalog::open(warehouse),
            resources,
            cluster: cluster.map(Arc::new),
            roots: Arc::new(roots.unwrap_or_default()),
            footers: options.cache_footers.then(|| FooterCache::new(resources)),
        };
        Ok(Self {
            runtime,
            state: SessionState {
                engine: Arc::new(engine),
                settings: Settings::default(),
                tables: SessionTables::default(),
                is_read_only: options.read_only,
            },
            watcher: Watcher::default(),
            logs_plans: options.log_plans,
        })
    }

    /// Another session, which starts with this one's settings and shares its threads and footers.
    /// Temporary tables are not shared.
    pub fn fork(&self) -> Self {
        let mut state = self.state.clone();
        state.tables.lease = None;
        Self {
            state,
            watcher: Watcher::default(),
            logs_plans: self.logs_plans,
            runtime: Arc::clone(&self.runtime),
        }
    }

    /// As `SET key=value`. Returns a notice for the user if the setting has no effect.
    pub fn set(&mut self, key: &str, value: &str) -> Result<Option<String>> {
        self.state.settings.set(key, value).map_err(EngineError::public)
    }

    /// Gives `${name}` a value, which goes into later statements as text.
    pub fn define(&mut self, name: &str, value: &str) {
        self.state.settings.define(name, value);
    }

    /// Lets this session's queries read these rows as the table `name`, in place of any other.
    pub fn register(&mut self, name: &str, mut rows: impl RecordBatchReader) -> Result<()> {
        let table =
            self.state.settings.clock().and_then(|clock| frame::to_table(&mut rows, clock.zone));
        let table = Arc::new(table.map_err(EngineError::public)?);
        Arc::make_mut(&mut self.state.tables.frames).insert(name.to_lowercase(), table);
        Ok(())
    }

    /// Undoes [`Self::register`]. Says whether there was anything to undo.
    pub fn unregister(&mut self, name: &str) -> bool {
        Arc::make_mut(&mut self.state.tables.frames).remove(&name.to_lowercase()).is_some()
    }

    /// Runs a statement. A write has committed when this returns. A query runs on as its rows
    /// are taken, so it may still fail.
    pub fn execute(&mut self, statement: &Statement) -> Result<Rows> {
        let (state, rows) = self.start(statement, Purpose::Execute)?;
        self.state = state;
        Ok(rows)
    }

    /// The columns that a query, SHOW, DESCRIBE or EXPLAIN would give. It reads no rows, and
    /// changes nothing. `None` for any other statement.
    pub fn describe(&self, statement: &Statement) -> Result<Option<SchemaRef>> {
        Ok(self.start(statement, Purpose::Describe)?.1.schema())
    }

    /// The log of the last statement that ended, whether or not it succeeded.
    pub fn last_job(&self) -> Option<Arc<JobLog>> {
        self.watcher.last_job()
    }

    /// A handle on the progress of whichever statement is running.
    pub fn watcher(&self) -> Watcher {
        self.watcher.clone()
    }

    fn start(&self, statement: &Statement, purpose: Purpose) -> Result<(SessionState, Rows)> {
        let job = match purpose {
            Purpose::Execute => Job::begin(statement.text(), self.watcher(), self.logs_plans),
            Purpose::Describe => Job::begin(statement.text(), Watcher::default(), false),
        };
        let mut source = statement.source().clone();
        match self.run(statement, &mut source, &job, purpose) {
            Ok((state, outcome)) => Ok((state, Rows::new(Arc::clone(&self.runtime), job, outcome))),
            Err(failure) => {
                let error = failure.located(&source);
                job.end(Some(&error));
                Err(error)
            }
        }
    }

    /// Leaves `source` with its variables filled in.
    fn run(
        &self,
        statement: &Statement,
        source: &mut StatementText,
        job: &Job,
        purpose: Purpose,
    ) -> Result<(SessionState, StartedStatement), EngineError> {
        let settings = &self.state.settings;
        source.text = tamis_sql::substitute(
            source,
            |name| settings.lookup(name),
            &settings.variable_names(),
        )?;
        let values: Arc<[Parameter]> = statement.values_for(&source.text)?.into();
        job.recorder.log().sql = tamis_sql::text_with_values(&source.text, &values);
        tamis_sql::misplaced_hints(&source.text)
            .into_iter()
            .for_each(|warning| job.recorder.warn(warning));

        // All the work is done on the runtime's threads, which have the stack for it, and whose
        // panics come back as errors.
        let mut state = self.state.clone();
        let source = source.clone();
        let recorder = Arc::clone(&job.recorder);
        let cancel = job.cancel.clone();
        let mut work = self.runtime.spawn(async move {
            let parsed = tamis_sql::parse(&source, &values)?;
            let outcome = state.run(parsed, values, recorder, cancel, purpose).await?;
            Ok::<_, EngineError>((state, outcome))
        });
        let ended = self.runtime.block_on(async {
            tokio::select! {
                ended = &mut work => return ended,
                () = job.cancel.cancelled() => work.abort(),
            }
            work.await
        });
        ended?
    }
}

/// Why a statement is started.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Execute,
    /// Only its columns are wanted.
    Describe,
}

impl SessionState {
    async fn run(
        &mut self,
        parsed: Parsed,
        values: Arc<[Parameter]>,
        recorder: Arc<JobRecorder>,
        cancel: CancellationToken,
        purpose: Purpose,
    ) -> Result<StartedStatement, EngineError> {
        let kind = parsed.kind();
        let writes = parsed.writes();
        let outcome = |context, result| Ok(StartedStatement { kind, writes, context, result });
        let is_described = purpose == Purpose::Describe;
        match &parsed {
            Parsed::ShowSettings { key } => {
                return outcome(None, statement::show_settings(&self.settings, key.as_deref())?);
            }
            Parsed::Query(_) | Parsed::Show(_) => {}
            Parsed::Explain { .. } if is_described => return outcome(None, statement::no_plan()?),
            _ if is_described => return outcome(None, None),
            Parsed::Set { key, value } => {
                self.settings.set(key, value)?.into_iter().for_each(|notice| recorder.warn(notice));
                return outcome(None, None);
            }
            _ => {}
        }
        if self.is_read_only && writes {
            return Err(EngineError::new(ErrorKind::Forbidden, "this session is read-only"));
        }
        if statement::creates_warehouse(&parsed) {
            self.engine.catalog.create()?;
        }
        if self.tables.lease.is_none()
            && matches!(&parsed, Parsed::CreateTable(create) if create.is_temporary)
        {
            self.tables.lease = Some(self.engine.catalog.open_session()?);
        }
        let context = Arc::new(QueryContext::new(
            Arc::clone(&self.engine),
            self.settings.clone(),
            self.tables.clone(),
            values,
            recorder,
            cancel,
        )?);
        let result = match parsed {
            Parsed::Use(name) => {
                let is_built_in = name == tamis_model::INFORMATION_SCHEMA;
                self.settings.database =
                    if is_built_in { name } else { context.names.database(&name)?.name };
                None
            }
            Parsed::Query(query) if is_described => Some(statement::no_rows(&context, &query)?),
            other => statement::run(&context, other).await?,
        };
        outcome(Some(context), result)
    }
}

/// Each value of a result's column as Hive prints it. NULL stays NULL.
pub fn to_text(column: &dyn Array) -> Result<StringViewArray> {
    tamis_model::text::to_text(column).map_err(|error| EngineError::from(error).public())
}

/// Each value of a result's column as JSON. Numbers keep all their digits, and NaN and the
/// infinities are strings.
pub fn to_json(column: &dyn Array) -> Result<Vec<String>> {
    tamis_model::json::write(column).map_err(|error| EngineError::from(error).public())
}
