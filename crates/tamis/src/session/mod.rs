//! The way in: a session runs statements, one at a time.

mod rows;
mod script;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{Array, StringViewArray};
use parking_lot::Mutex;
use tamis_catalog::{Owner, Snapshot};
use tamis_sql::{Source, Statement as Parsed};
use tokio::runtime::Runtime;

use self::rows::Job;
pub use self::rows::Rows;
pub use self::script::{Statement, is_complete, split};
use crate::cluster::{Cluster, ClusterAccess};
use crate::error::{Failure, Outcome, Result};
use crate::job_log::{JobLog, Progress, Recorder};
use crate::plan::Context;
use crate::resources::Resources;
use crate::settings::Settings;
use crate::statement::{self, Answer};

/// How much of the machine a session may use, and which others.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// By default, one for each core.
    pub threads: Option<NonZeroUsize>,
    /// In bytes. By default, half of what the machine or container has.
    pub memory_limit: Option<u64>,
    /// The `HOST:PORT` of each [`Worker`](crate::Worker) that is to share the work.
    pub workers: Vec<String>,
    /// What it takes to call them.
    pub access: ClusterAccess,
}

/// A connection to a warehouse, with its own settings and threads.
///
/// Its methods block. Any number of sessions, in any processes, may share a warehouse.
#[derive(Debug)]
pub struct Session {
    warehouse: PathBuf,
    settings: Settings,
    resources: Resources,
    runtime: Runtime,
    cluster: Option<Arc<Cluster>>,
    /// Set once it has made a temporary table.
    owner: Option<Arc<Owner>>,
    watcher: Watcher,
    last_job: Option<JobLog>,
}

/// Follows or cancels a session's running statement from another thread.
#[derive(Clone, Debug, Default)]
pub struct Watcher(Arc<Mutex<Option<Arc<Recorder>>>>);

impl Watcher {
    /// `None` between statements.
    pub fn progress(&self) -> Option<Progress> {
        self.0.lock().as_ref().map(|recorder| recorder.progress())
    }

    /// Ends the running statement soon, with [`Cancelled`](crate::ErrorKind::Cancelled), unless it has committed.
    /// Between statements it does nothing.
    pub fn cancel(&self) {
        self.0.lock().iter().for_each(|recorder| recorder.cancel.ask());
    }
}

impl Session {
    /// Nothing is created in `warehouse` until the first table is.
    pub fn open(warehouse: impl AsRef<Path>, options: Options) -> Result<Self> {
        Self::try_open(warehouse.as_ref(), &options).map_err(Failure::public)
    }

    fn try_open(warehouse: &Path, options: &Options) -> Outcome<Self> {
        let resources = Resources::new(options.threads, options.memory_limit)?;
        let cluster =
            (!options.workers.is_empty()).then(|| Cluster::new(&options.workers, &options.access));
        Ok(Self {
            warehouse: warehouse.into(),
            settings: Settings::default(),
            resources,
            runtime: resources.runtime(cluster.is_some())?,
            cluster: cluster.transpose()?.map(Arc::new),
            owner: None,
            watcher: Watcher::default(),
            last_job: None,
        })
    }

    /// As `SET key=value`. Returns a notice for the user if the setting has no effect.
    pub fn set(&mut self, key: &str, value: &str) -> Result<Option<String>> {
        self.settings.set(key, value).map_err(Failure::public)
    }

    /// Gives `${name}` a value, which goes into later statements as text.
    pub fn define(&mut self, name: &str, value: &str) {
        self.settings.define(name, value);
    }

    /// Runs a statement. A write has committed when this returns. A query runs on as its rows
    /// are taken, so it may still fail.
    pub fn execute(&mut self, statement: &Statement) -> Result<Rows<'_>> {
        let mut job = Job::begin(statement.text());
        *self.watcher.0.lock() = Some(Arc::clone(&job.recorder));
        let mut source = statement.source().clone();
        match self.start(&mut source, &mut job) {
            Ok(answer) => Ok(Rows::new(self, job, answer)),
            Err(failure) => {
                let error = failure.located(&source);
                self.end(job, Some(&error));
                Err(error)
            }
        }
    }

    /// The log of the last statement that ended, whether or not it succeeded.
    pub fn last_job(&self) -> Option<&JobLog> {
        self.last_job.as_ref()
    }

    /// A handle on the progress of whichever statement is running.
    pub fn watcher(&self) -> Watcher {
        self.watcher.clone()
    }

    /// Leaves `source` with its variables filled in.
    fn start(&mut self, source: &mut Source, job: &mut Job) -> Outcome<Option<Answer>> {
        source.text = tamis_sql::substitute(
            source,
            |name| self.settings.lookup(name),
            &self.settings.variable_names(),
        )?;
        job.recorder.log().sql.clone_from(&source.text);
        tamis_sql::misplaced_hints(&source.text)
            .into_iter()
            .for_each(|notice| job.recorder.warn(notice));

        // All the work is done on the runtime's threads, which have the stack for it, and whose
        // panics come back as errors.
        let (warehouse, resources, cluster) =
            (self.warehouse.clone(), self.resources, self.cluster.clone());
        let (mut settings, recorder) = (self.settings.clone(), Arc::clone(&job.recorder));
        let (source, mut owner) = (source.clone(), self.owner.clone());
        let mut work = self.runtime.spawn(async move {
            let (context, answer) = match tamis_sql::parse(&source)? {
                Parsed::Set { key, value } => {
                    settings
                        .set(&key, &value)?
                        .into_iter()
                        .for_each(|notice| recorder.warn(notice));
                    (None, None)
                }
                Parsed::ShowSettings { key } => {
                    (None, statement::show_settings(&settings, key.as_deref())?)
                }
                parsed => {
                    let mut snapshot = match statement::creates_warehouse(&parsed) {
                        true => Snapshot::for_writing(&warehouse)?,
                        false => Snapshot::for_reading(&warehouse)?,
                    };
                    if owner.is_none()
                        && matches!(&parsed, Parsed::CreateTable(own) if own.is_temporary)
                    {
                        owner = Some(Arc::new(Owner::new(&warehouse)?));
                    }
                    owner.iter().for_each(|own| snapshot.show_temporary_tables(own.name()));
                    let context = Arc::new(Context::new(
                        snapshot,
                        settings.clone(),
                        resources,
                        cluster,
                        recorder,
                    )?);
                    match parsed {
                        Parsed::Use(name) if name == tamis_model::INFORMATION_SCHEMA => {
                            settings.database = name
                        }
                        Parsed::Use(name) => settings.database = context.database(&name)?.name,
                        other => {
                            let answer = statement::run(&context, other).await?;
                            return Ok((settings, owner, Some(context), answer));
                        }
                    }
                    (None, None)
                }
            };
            Outcome::Ok((settings, owner, context, answer))
        });
        let ended = self.runtime.block_on(async {
            tokio::select! {
                ended = &mut work => return ended,
                () = job.recorder.cancel.asked() => work.abort(),
            }
            work.await
        });
        let answer;
        (self.settings, self.owner, job.context, answer) = ended??;
        Ok(answer)
    }

    fn end(&mut self, job: Job, error: Option<&crate::Error>) {
        *self.watcher.0.lock() = None;
        self.last_job = Some(job.end(error));
    }
}

/// Each value of a result's column as Hive prints it. NULL stays NULL.
pub fn to_text(column: &dyn Array) -> Result<StringViewArray> {
    tamis_model::text::to_text(column).map_err(|error| Failure::from(error).public())
}

/// Each value of a result's column as JSON. Numbers keep all their digits, and NaN and the
/// infinities are strings.
pub fn to_json(column: &dyn Array) -> Result<Vec<String>> {
    tamis_model::json::write(column).map_err(|error| Failure::from(error).public())
}
