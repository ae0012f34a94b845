//! The native half of the Python module. `python/tamis` makes it into PEP 249.
//!
//! Nothing that can take long is done with the interpreter's lock held.

mod errors;
mod functions;
mod inherited;
mod streams;
mod values;
mod waiting;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::ThreadId;

use parking_lot::Mutex;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use tamis::arrow::array::{RecordBatch, RecordBatchReader};
use tamis::arrow::datatypes::SchemaRef;
use tamis::arrow::error::ArrowError;

use tamis::{JobLog, Options, Watcher};

use self::errors::{exception, raised};
use self::inherited::ProcessBound;
use self::waiting::interruptible;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn as_json(job: &JobLog) -> PyResult<String> {
    serde_json::to_string(job).map_err(|cause| PyRuntimeError::new_err(cause.to_string()))
}

/// One statement of a script, for Python.
#[pyclass(frozen)]
struct Statement(tamis::Statement);

#[pyfunction]
fn split(script: &str) -> Vec<Statement> {
    tamis::split(script).into_iter().map(Statement).collect()
}

/// A session that Python's threads may share.
#[pyclass(frozen)]
struct Session {
    session: ProcessBound<Mutex<tamis::Session>>,
    watcher: Watcher,
}

impl Session {
    /// Another thread's statement may hold it for long.
    fn with<T: Send>(
        &self,
        py: Python,
        work: impl FnOnce(&mut tamis::Session) -> T + Send,
    ) -> PyResult<T> {
        functions::refuse_reentry()?;
        let session = self.session.owned()?;
        Ok(py.detach(|| work(&mut session.lock())))
    }
}

#[pymethods]
impl Session {
    #[new]
    fn new(
        warehouse: PathBuf,
        threads: Option<NonZeroUsize>,
        memory_limit: Option<u64>,
        read_only: bool,
        workers: Vec<String>,
        token: String,
        tls_ca: Option<PathBuf>,
    ) -> PyResult<Self> {
        let mut options = Options::default();
        options.threads = threads;
        options.memory_limit = memory_limit;
        options.read_only = read_only;
        options.log_plans = true;
        options.cache_footers = true;

        options.workers = workers;
        options.access.token = token;
        options.access.tls_ca = tls_ca;
        let session = Python::attach(|py| py.detach(|| tamis::Session::open(warehouse, options)))
            .map_err(raised)?;
        Ok(Self { watcher: session.watcher(), session: ProcessBound::new(session.into()) })
    }

    fn execute(
        &self,
        py: Python,
        statement: &Statement,
        values: Option<Vec<Bound<PyAny>>>,
    ) -> PyResult<Rows> {
        let statement = match values {
            Some(all) => {
                statement.0.bind(all.iter().map(values::parameter).collect::<PyResult<_>>()?)
            }
            None => statement.0.clone(),
        };
        functions::refuse_reentry()?;
        let session = Arc::clone(self.session.owned()?);
        let rows = interruptible(py, &self.watcher, move || session.lock().execute(&statement))?;
        let rows = rows.map_err(raised)?;
        let schema = rows.schema();

        Ok(Rows { schema, rows: ProcessBound::new(rows.into()), watcher: self.watcher.clone() })
    }

    fn define(&self, py: Python, name: &str, value: &str) -> PyResult<()> {
        self.with(py, |session| session.define(name, value))
    }

    fn register(&self, py: Python, name: &str, stream: &Bound<PyCapsule>) -> PyResult<()> {
        let rows = streams::import(stream)?;
        self.with(py, |session| session.register(name, rows))?.map_err(raised)
    }

    fn create_function(
        &self,
        py: Python,
        name: &str,
        function: Py<PyAny>,
        parameters: Vec<String>,
        returns: &str,
        by_batch: bool,
    ) -> PyResult<()> {
        let parameters: Vec<_> = parameters.iter().map(String::as_str).collect();
        self.with(py, |session| {
            session.create_function(name, &parameters, returns, move |arguments, count| {
                functions::call(&function, by_batch, arguments, count)
            })
        })?
        .map_err(raised)
    }

    fn unregister(&self, py: Python, name: &str) -> PyResult<bool> {
        self.with(py, |session| session.unregister(name))
    }

    fn last_job(&self, py: Python) -> PyResult<Option<String>> {
        self.with(py, |session| session.last_job())?.map(|job| as_json(&job)).transpose()
    }

    fn in_transaction(&self, py: Python) -> PyResult<bool> {
        if self.session.is_inherited() {
            return Ok(false);
        }
        self.with(py, |session| session.in_transaction())
    }

    fn cancel(&self) {
        self.watcher.cancel();
    }
}

/// A statement's result, for Python.
#[pyclass(frozen)]
struct Rows {
    schema: Option<SchemaRef>,
    rows: ProcessBound<Mutex<tamis::Rows>>,
    watcher: Watcher,
}

#[pymethods]
impl Rows {
    /// The name, the kind, and for a decimal the precision and scale, of each.
    fn columns(&self) -> Option<Vec<values::Column>> {
        Some(self.schema.as_ref()?.fields().iter().map(|field| values::describe(field)).collect())
    }

    /// The next batch, as a list for each column.
    fn fetch<'py>(&self, py: Python<'py>) -> PyResult<Option<Vec<Vec<Bound<'py, PyAny>>>>> {
        let rows = Arc::clone(self.rows.owned()?);
        let batch = interruptible(py, &self.watcher, move || rows.lock().next())?;
        let columns = |batch: RecordBatch| {
            batch.columns().iter().map(|column| values::column(py, column)).collect()
        };
        batch.transpose().map_err(raised)?.map(columns).transpose()
    }

    /// The batches that are left.
    fn stream<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let none = || exception("ProgrammingError", "the statement has no result".into());
        let schema = self.schema.clone().ok_or_else(none)?;
        let thread = std::thread::current().id();
        streams::export(
            py,
            Stream { rows: self.rows.clone(), watcher: self.watcher.clone(), schema, thread },
        )
    }

    fn writes(&self, py: Python) -> PyResult<bool> {
        let rows = self.rows.owned()?;
        Ok(py.detach(|| rows.lock().writes()))
    }

    fn job(&self, py: Python) -> PyResult<Option<String>> {
        let rows = self.rows.owned()?;
        py.detach(|| rows.lock().job()).map(|job| as_json(&job)).transpose()
    }
}

/// A result as an Arrow stream, which another library may read on any thread.
struct Stream {
    rows: ProcessBound<Mutex<tamis::Rows>>,
    watcher: Watcher,
    schema: SchemaRef,
    /// The Python thread that asked for it. Any other may be one that Python is waiting for.
    thread: ThreadId,
}

impl Iterator for Stream {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        let failed = |text: String| ArrowError::ComputeError(text.replace('\0', "\\0"));
        let Ok(rows) = self.rows.owned() else {
            return Some(Err(failed("the result is another process's".into())));
        };

        let rows = Arc::clone(rows);
        let next = move || rows.lock().next();
        let batch = if std::thread::current().id() == self.thread {
            Python::attach(|py| {
                // The consumer will raise an error of its own, so Ctrl-C is handed back to Python.
                interruptible(py, &self.watcher, next).map_err(|_| {
                    _ = py
                        .import("_thread")
                        .and_then(|module| module.call_method0("interrupt_main"))
                })
            })
        } else {
            Ok(next())
        };
        match batch {
            Ok(batch) => Some(batch?.map_err(|error| failed(error.to_string()))),
            Err(()) => Some(Err(failed("the statement was cancelled".into()))),
        }
    }
}

impl RecordBatchReader for Stream {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.session.release();
    }
}

impl Drop for Rows {
    fn drop(&mut self) {
        self.rows.release();
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if std::thread::current().id() == self.thread {
            self.rows.release();
        }
    }
}

/// Runs the `tamis` command, and gives its exit status.
#[pyfunction]
fn run_command(py: Python<'_>, arguments: Vec<std::ffi::OsString>) -> u8 {
    py.detach(|| tamis_cli::main(arguments))
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{Rows, Session, Statement, run_command, split};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
