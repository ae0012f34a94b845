//! The way in: a session runs statements.

mod dry_run;
mod rows;
mod run;
mod script;
mod users;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatchReader, StringViewArray};
use arrow::datatypes::{DataType, SchemaRef};
use tamis_sql::{Parameter, StatementText};
use tokio::runtime::Runtime;

use self::rows::{Job, StartedStatement};
use self::run::{Purpose, StatementRun};
use crate::cluster::{Cluster, ClusterAccess};
use crate::context::SessionState;
use crate::definitions::UserFunction;
use crate::engine::Engine;
use crate::error::EngineError;
use crate::error::public::Result;
use crate::exec::MemoryBudget;
use crate::file_cache::FileCache;
use crate::frame;
use crate::host_function::{self, FunctionError};
use crate::metrics::JobLog;
use crate::names::SessionTables;
use crate::resources::Resources;
use crate::roots::Roots;
use crate::settings::Settings;
use crate::transaction::OpenTransaction;
use crate::watcher::{Client, Clients, Watcher};

pub use self::rows::Rows;
pub use self::script::{Statement, is_complete, split};
pub use self::users::User;

/// What a session may use and do. Start from the default, and set fields.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// By default, one for each core.
    pub threads: Option<NonZeroUsize>,
    /// In bytes, for all the statements of the session and its forks. By default, half of what the machine or container has.
    pub memory_limit: Option<u64>,
    /// The `HOST:PORT` of each [`Worker`](crate::Worker) that is to share the work.
    pub workers: Vec<String>,
    /// What it takes to call them.
    pub access: ClusterAccess,
    /// Whether to refuse every statement that writes.
    pub read_only: bool,
    /// If set, SQL reaches no file outside the warehouse and these directories or `s3://` prefixes.
    pub roots: Option<Vec<PathBuf>>,
    /// Whether to keep files' footers and indexes' offsets between statements, in a sixteenth of the memory limit.
    pub cache_footers: bool,
    /// Whether to fill in [`JobLog::plan`].
    pub log_plans: bool,
    /// Whether to bind and plan statements, and not run them. What they define is seen by later ones, and is never
    /// committed. No statement gives rows, or reads or writes any.
    pub dry_run: bool,
}

/// A connection to a warehouse, with its own settings.
///
/// Its methods block, so async code must call them, and drop it and its [`Rows`], on a thread that
/// may. Any number of sessions, in any processes, may share a warehouse.
#[derive(Debug)]
pub struct Session {
    /// A statement works on a copy, which takes its place if the statement succeeds.
    state: SessionState,
    is_read_only: bool,
    watcher: Watcher,
    /// Its entry in SHOW PROCESSLIST.
    client: Option<Arc<Client>>,
    logs_plans: bool,
    runtime: Arc<Runtime>,
}

impl Session {
    /// `warehouse` is a directory, in which nothing is created until the first table is. Or it is the `postgresql://` URL of
    /// one that [`init`](crate::init) has made.
    pub fn open(warehouse: impl AsRef<Path>, options: Options) -> Result<Self> {
        Self::try_open(warehouse.as_ref(), &options).map_err(EngineError::public)
    }

    fn try_open(warehouse: &Path, options: &Options) -> Result<Self, EngineError> {
        let resources = Resources::new(options.threads, options.memory_limit)?;
        let workers = Some(&options.workers).filter(|all| !all.is_empty());
        let cluster = workers.map(|all| Cluster::new(all, &options.access)).transpose()?;
        let catalog = tamis_catalog::open(warehouse, crate::stores::any())?;
        let roots = options
            .roots
            .as_ref()
            .map(|all| Roots::new(all, Some(catalog.warehouse())))
            .transpose()?;
        let runtime = Arc::new(resources.runtime(cluster.is_some())?);
        let engine = Engine {
            catalog,
            resources,
            memory: MemoryBudget::new(resources),
            cluster: cluster.map(Arc::new),
            roots: Arc::new(roots.unwrap_or_default()),
            cache: FileCache::new(resources, options.cache_footers),
            clients: Clients::default(),
        };
        let mut session = Self {
            runtime,
            state: SessionState {
                engine: Arc::new(engine),
                settings: Settings::default(),
                tables: SessionTables::default(),
                user: whoami::username().unwrap_or_else(|_| "unknown".into()),
                user_id: None,
                transaction: None,
                is_dry_run: options.dry_run,
            },
            is_read_only: options.read_only,
            watcher: Watcher::default(),
            client: None,
            logs_plans: options.log_plans,
        };
        if options.dry_run {
            dry_run::begin(&mut session.state)?;
        }
        Ok(session)
    }

    /// Another session, which starts with this one's settings and shares its threads and footers.
    /// Temporary tables and an open transaction are not shared.
    pub fn fork(&self) -> Self {
        let mut state = self.state.clone();
        if state.is_dry_run {
            state.transaction = state
                .open_transaction()
                .and_then(|open| open.read().ok())
                .map(|(transaction, _)| Arc::new(OpenTransaction::new(transaction, false)));
        } else {
            state.tables.lease = None;
            state.transaction = None;
        }
        Self {
            state,
            is_read_only: self.is_read_only,
            watcher: Watcher::default(),
            client: None,
            logs_plans: self.logs_plans,
            runtime: Arc::clone(&self.runtime),
        }
    }

    /// As `SET key=value`, but RESET keeps it. Returns a notice for the user if the setting has no effect.
    pub fn set(&mut self, key: &str, value: &str) -> Result<Option<String>> {
        self.state.settings.set_initial(key, value).map_err(EngineError::public)
    }

    /// The value of a setting, as `SET key` shows it.
    pub fn setting(&self, key: &str) -> Option<String> {
        self.state.settings.show(key)
    }

    /// The database that USE has left it in.
    pub fn database(&self) -> &str {
        &self.state.settings.database
    }

    /// Takes it back to the settings of `first`, and drops its temporary tables, functions and variables, and any open
    /// transaction. Its user stays.
    pub fn reset_to(&mut self, first: &Self) {
        self.state.settings = first.state.settings.clone();
        self.state.tables = SessionTables::default();
        self.state.transaction = None;
    }

    /// Says who its statements are by, in the job log and in history. By default it is the process's user.
    pub fn set_user(&mut self, name: &str) {
        self.state.user = name.into();
    }

    /// Whether it has run a BEGIN that has not ended. Dropping the session rolls that back.
    pub fn in_transaction(&self) -> bool {
        if self.state.is_dry_run {
            dry_run::has_begun(&self.state)
        } else {
            self.state.open_transaction().is_some()
        }
    }

    /// Gives `${name}` a value, which goes into later statements as text.
    pub fn define(&mut self, name: &str, value: &str) {
        self.state.settings.define(name, value);
    }

    /// Lets this session's queries read these rows as the table `name`, in place of any other.
    pub fn register(&mut self, name: &str, mut rows: impl RecordBatchReader) -> Result<()> {
        let table = self
            .state
            .settings
            .clock(None)
            .and_then(|clock| frame::to_table(&mut rows, clock.zone));
        let table = Arc::new(table.map_err(EngineError::public)?);
        Arc::make_mut(&mut self.state.tables.frames).insert(name.to_lowercase(), table);
        Ok(())
    }

    /// Undoes [`Self::register`]. Says whether there was anything to undo.
    pub fn unregister(&mut self, name: &str) -> bool {
        Arc::make_mut(&mut self.state.tables.frames).remove(&name.to_lowercase()).is_some()
    }

    /// Lets this session's statements call `body` as `name`, in place of any other function. The types are written as in
    /// SQL.
    ///
    /// `body` is given a column for each parameter and the count of rows, on any of the session's threads, and gives a
    /// column that INSERT could convert to `returns`. Text is read as JSON for an array, a map or a struct. Unless it has no
    /// parameters, it must give equal results for equal arguments.
    pub fn create_function(
        &mut self,
        name: &str,
        parameters: &[&str],
        returns: &str,
        body: impl Fn(&[ArrayRef], usize) -> Result<ArrayRef, FunctionError> + Send + Sync + 'static,
    ) -> Result<()> {
        let name = name.to_lowercase();
        let zone = self.state.settings.clock(None).map_err(EngineError::public)?.zone;
        let function = host_function::new(&name, parameters, returns, zone, body)
            .map_err(|error| EngineError::from(error).public())?;
        Arc::make_mut(&mut self.state.tables.functions).insert(name, UserFunction::Host(function));
        Ok(())
    }

    /// Runs a statement. Outside a transaction, a write has committed when this returns. A query runs on
    /// as its rows are taken, so it may still fail.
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

    /// For each of a statement's placeholders, the type that its place calls for, where that tells. It runs nothing.
    pub fn parameter_types(&self, statement: &Statement) -> Result<Vec<Option<DataType>>> {
        let count = statement.parameter_count();
        let job = self.begin_job(statement, Purpose::Describe);
        let (run, state) = (
            self.statement_run(
                statement.source(),
                vec![Parameter::Null; count].into(),
                &job,
                Purpose::Describe,
            ),
            self.state.clone(),
        );
        let inferred = self.on_runtime(&job, async move { run.infer_types(&state).await });
        job.end(None);
        let mut types = inferred.map_err(EngineError::public)?;
        Ok((1..=count).map(|number| types.remove(&number)).collect())
    }

    /// The log of the last statement that ended, whether or not it succeeded.
    pub fn last_job(&self) -> Option<Arc<JobLog>> {
        self.watcher.last_job()
    }

    /// A handle on the progress of whichever statement is running.
    pub fn watcher(&self) -> Watcher {
        self.watcher.clone()
    }

    fn begin_job(&self, statement: &Statement, purpose: Purpose) -> Job {
        let SessionState { settings, user, user_id, .. } = &self.state;
        // A user may shorten the time limit that the server was started with, and not lengthen it.
        let ceiling = user_id.and_then(|_| settings.initial_timeout());
        let limit = settings.statement_timeout.into_iter().chain(ceiling).min();
        let is_executed = purpose == Purpose::Execute;
        let job =
            Job::begin(statement.text(), user, self.watcher(), self.logs_plans && is_executed)
                .limited_to(limit, &self.runtime);
        if is_executed {
            job.within(self.state.open_transaction().filter(|_| !self.state.is_dry_run))
        } else {
            job.described()
        }
    }

    fn start(&self, statement: &Statement, purpose: Purpose) -> Result<(SessionState, Rows)> {
        let job = self.begin_job(statement, purpose);
        let mut source = statement.source().clone();
        match self.run(statement, &mut source, &job, purpose) {
            Ok((state, outcome)) => Ok((state, Rows::new(Arc::clone(&self.runtime), job, outcome))),
            Err(failure) => {
                let error = job.explain(failure).located(&source);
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
        if settings.substitutes_variables {
            source.text = tamis_sql::substitute(
                source,
                |name| settings.lookup(name),
                &settings.variable_names(),
            )?;
        }
        let values: Arc<[Parameter]> = statement.values_for(&source.text)?.into();
        job.recorder.log().sql = tamis_sql::text_with_values(&source.text, &values);
        tamis_sql::misplaced_hints(&source.text)
            .into_iter()
            .for_each(|warning| job.recorder.warn(warning));

        let mut state = self.state.clone();
        let run = self.statement_run(source, values, job, purpose);
        self.on_runtime(job, async move {
            let outcome = run.start(&mut state).await?;
            Ok((state, outcome))
        })
    }

    fn statement_run(
        &self,
        source: &StatementText,
        values: Arc<[Parameter]>,
        job: &Job,
        purpose: Purpose,
    ) -> StatementRun {
        StatementRun {
            source: source.clone(),
            values,
            recorder: Arc::clone(&job.recorder),
            cancel: job.cancel.clone(),
            purpose,
            is_read_only: self.is_read_only,
        }
    }

    /// All the work is done on the runtime's threads, which have the stack for it, and whose panics come back as errors.
    fn on_runtime<T: Send + 'static>(
        &self,
        job: &Job,
        work: impl Future<Output = Result<T, EngineError>> + Send + 'static,
    ) -> Result<T, EngineError> {
        let mut work = self.runtime.spawn(work);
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

/// Each value of a result's column as Hive prints it. NULL stays NULL.
pub fn to_text(column: &dyn Array) -> Result<StringViewArray> {
    tamis_model::text::to_text(column).map_err(|error| EngineError::from(error).public())
}

/// Each value of a result's column as JSON. Numbers keep all their digits, and NaN and the
/// infinities are strings.
pub fn to_json(column: &dyn Array) -> Result<Vec<String>> {
    tamis_model::json::write(column).map_err(|error| EngineError::from(error).public())
}
