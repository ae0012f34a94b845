//! A warehouse in a temporary folder.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use tamis::{JobLog, Options, Result, ScanLog, Session, Worker, WorkerOptions};
use tempfile::TempDir;

pub struct House {
    pub folder: Arc<TempDir>,
    pub session: Session,
    /// The directory, or the URL of the catalog.
    pub name: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    Sqlite,
    Postgres,
}

/// Has replaced files go at once.
pub const NO_HISTORY: &str = "SETPROJECT odps.timemachine.retention.days=0";

pub fn threads(count: usize) -> Options {
    let mut options = Options::default();
    options.threads = NonZeroUsize::new(count);
    options
}

/// These seeds, or those that `TAMIS_SEEDS=100..2000` asks for.
pub fn seeds(usual: std::ops::Range<u64>) -> std::ops::Range<u64> {
    let Ok(text) = std::env::var("TAMIS_SEEDS") else {
        return usual;
    };
    let (start, end) = text.split_once("..").unwrap();
    start.parse().unwrap()..end.parse().unwrap()
}

/// A path among this crate's test data.
pub fn data(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(path)
}

/// Every file below `directory`, relative to it and in order.
pub fn files_in(directory: &Path) -> Vec<String> {
    let mut found = Vec::new();
    let mut pending = vec![directory.to_path_buf()];
    while let Some(next) = pending.pop() {
        match next.read_dir() {
            Ok(entries) => pending.extend(entries.map(|entry| entry.unwrap().path())),
            Err(_) if next.exists() => {
                found.push(next.strip_prefix(directory).unwrap().display().to_string())
            }
            Err(_) => {}
        }
    }
    found.sort();
    found
}

/// Copies a directory, so that a test may change it.
pub fn copy(from: &Path, to: &Path) {
    for name in files_in(from) {
        std::fs::create_dir_all(to.join(&name).parent().unwrap()).unwrap();
        std::fs::write(to.join(&name), std::fs::read(from.join(&name)).unwrap()).unwrap();
    }
}

/// A batch's rows, as `hive -e` prints their cells.
pub fn cells(batch: &tamis::arrow::array::RecordBatch) -> Vec<Vec<String>> {
    let mut rows = vec![Vec::new(); batch.num_rows()];
    for column in batch.columns() {
        for (row, cell) in rows.iter_mut().zip(&tamis::to_text(column).unwrap()) {
            row.push(cell.unwrap_or("NULL").to_string());
        }
    }
    rows
}

impl House {
    pub fn new() -> Self {
        Self::with(threads(2))
    }

    pub fn with(options: Options) -> Self {
        Self::on(Backend::Sqlite, options)
    }

    /// Its files are at [`Self::path`] on either.
    pub fn on(backend: Backend, options: Options) -> Self {
        let folder = Arc::new(tempfile::tempdir().unwrap());
        let mut name = folder.path().join("warehouse");
        if backend == Backend::Postgres {
            let data = std::mem::replace(&mut name, tamis_testing::new_catalog_url().into());
            tamis::init(&name, data.to_str()).unwrap();
        }
        Self::within(folder, name, options)
    }

    /// With two workers, which get even the smallest scan.
    pub fn on_workers(options: Options) -> Self {
        Self::on_workers_and(Backend::Sqlite, options)
    }

    pub fn on_workers_and(backend: Backend, mut options: Options) -> Self {
        const TOKEN: &str = "made up";
        static WORKERS: LazyLock<[Worker; 2]> = LazyLock::new(|| {
            let mut options = WorkerOptions::default();
            options.threads = NonZeroUsize::new(2);
            options.access.token = TOKEN.into();
            [(); 2].map(|()| Worker::start("127.0.0.1:0", options.clone()).unwrap())
        });
        options.workers = WORKERS.iter().map(|worker| worker.address().to_string()).collect();
        options.access.token = TOKEN.into();
        let mut house = Self::on(backend, options);
        house.run("SET tamis.cluster.min_bytes=0");
        house
    }

    /// Another session on the same warehouse.
    pub fn again(&self, options: Options) -> Self {
        Self::within(Arc::clone(&self.folder), self.name.clone(), options)
    }

    fn within(folder: Arc<TempDir>, name: PathBuf, options: Options) -> Self {
        let session = Session::open(&name, options).unwrap();
        Self { folder, session, name }
    }

    pub fn path(&self) -> PathBuf {
        self.folder.path().join("warehouse")
    }

    /// Writes a file beside the warehouse, and gives its path in quotes.
    pub fn save(&self, name: &str, bytes: impl AsRef<[u8]>) -> String {
        let path = self.folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, bytes).unwrap();
        self.quoted(name)
    }

    /// A path beside the warehouse, in quotes.
    pub fn quoted(&self, name: &str) -> String {
        format!("'{}'", self.folder.path().join(name).display())
    }

    /// The rows of all the script's statements.
    pub fn attempt(&mut self, script: &str) -> Result<Vec<Vec<String>>> {
        let mut rows = Vec::new();
        for statement in tamis::split(script) {
            for batch in self.session.execute(&statement)? {
                rows.extend(cells(&batch?));
            }
        }
        Ok(rows)
    }

    /// As lines, with tabs between the cells.
    pub fn run(&mut self, script: &str) -> Vec<String> {
        let rows = self.attempt(script).unwrap_or_else(|error| panic!("{error}\n{script}"));
        rows.iter().map(|row| row.join("\t")).collect()
    }

    pub fn refusal(&mut self, script: &str) -> String {
        self.attempt(script).unwrap_err().to_string()
    }

    pub fn job(&self) -> Arc<JobLog> {
        self.session.last_job().unwrap()
    }

    pub fn warnings(&self) -> String {
        self.job().warnings.join("\n")
    }

    pub fn scan(&self, table: &str) -> ScanLog {
        self.job().scans.iter().find(|scan| scan.table.ends_with(table)).unwrap().clone()
    }
}
