//! A transaction of several statements, and the commit that ends it or a lone statement.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use parking_lot::Mutex;
use tamis_catalog::SimulatedTime;
use tamis_catalog::{Catalog, Change, CommitRequest, Transaction};
use tamis_model::{Error, TableName};
use tamis_storage::directory::ChangeDetector;
use tamis_storage::{FileMeta, store};

use crate::error::{EngineError, ErrorKind, Result};
use crate::external_moves::ExternalMover;
use crate::external_paths::ExternalPaths;
use crate::metrics::{JobRecorder, Warnings, without_secrets};
use crate::{ownership, publication};

/// A commit keeps this many characters of its statements.
const STATEMENT_CHARS: usize = 2000;

pub(crate) fn begin(catalog: &dyn Catalog) -> Result<Transaction> {
    begin_for(catalog, "")
}

/// Takes a snapshot for a statement. Even that writes a little, so on a full disk it spends the catalog's reserve.
pub(crate) fn begin_for(catalog: &dyn Catalog, sql: &str) -> Result<Transaction> {
    Ok(match Transaction::begin_for(catalog, sql) {
        Err(error) if error.kind == ErrorKind::Unavailable && catalog.release_reserve() => {
            Transaction::begin_for(catalog, sql)?
        }
        begun => begun?,
    })
}

/// A transaction, and what else its commit needs.
#[derive(Clone, Debug)]
pub(crate) struct Work {
    pub transaction: Transaction,
    /// The start of the text of the statements that have written.
    statements: String,
    /// The files that LOAD DATA has read, and is to remove once their rows are safe.
    pub loaded_files: Vec<FileMeta>,
    /// Whether it purges history, and so must work on a full disk.
    frees_space: bool,
    /// The tables that it changes, and that are published as Iceberg.
    published: Vec<TableName>,
}

/// What one statement adds to its transaction.
#[derive(Default)]
pub(crate) struct Writes {
    pub changes: Vec<Change>,
    pub loaded_files: Vec<FileMeta>,
    /// VACUUM's clock, and the tables that it covers.
    pub simulated_time: Option<SimulatedTime>,
}

impl Work {
    pub fn new(transaction: Transaction) -> Self {
        Self {
            transaction,
            statements: String::new(),
            loaded_files: Vec::new(),
            frees_space: false,
            published: Vec::new(),
        }
    }

    /// Notes all of a statement but its changes.
    pub fn note(&mut self, sql: &str, writes: &mut Writes) {
        self.loaded_files.append(&mut writes.loaded_files);
        let frees_space =
            |change: &Change| matches!(change, Change::Purge(..) | Change::SetRetention(_));
        self.frees_space |=
            writes.simulated_time.is_some() || writes.changes.iter().any(frees_space);
        for name in writes.changes.iter().filter_map(publication::table_of) {
            if !self.published.contains(&name) {
                self.published.push(name);
            }
        }
        let room = STATEMENT_CHARS.saturating_sub(self.statements.chars().count());
        if room > 0 {
            let sql = without_secrets(sql);
            let mut words = sql
                .split_whitespace()
                .flat_map(|word| [' '].into_iter().chain(word.chars()))
                .skip(1);
            self.statements += if self.statements.is_empty() { "" } else { "; " };
            self.statements.extend(words.by_ref().take(room));
            self.statements.extend(words.next().map(|_| "..."));
        }
    }

    /// Commits what was staged and then `last`, whose time is `time`, and cleans up. `is_still_read` says
    /// that a query of the transaction has rows yet to be taken.
    pub fn commit(
        self,
        catalog: &dyn Catalog,
        (last, time): (&Writes, i64),
        user: &str,
        recorder: &JobRecorder,
        is_still_read: bool,
    ) -> Result<()> {
        if self.frees_space {
            catalog.release_reserve();
        }
        let request = CommitRequest {
            user: user.into(),
            statement: self.statements,
            simulated_time: last.simulated_time.clone(),
        };
        let version = self.transaction.commit(&last.changes, time, &request)?;
        recorder.log().committed_version = Some(version);

        if !self.loaded_files.is_empty()
            && let Err(error) = remove_loaded(catalog, &self.loaded_files, recorder)
        {
            recorder.warn(format!("the files were loaded, but not removed: {}", error.public()));
        }
        let removes_files = publication::refresh(catalog, &self.published, &recorder.warnings);
        // A lease that is not released only keeps files for longer.
        if !is_still_read {
            let _ = self.transaction.release();
        }
        let mut warnings = self.transaction.clean_up(removes_files);
        warnings.extend(self.transaction.move_files(&ExternalMover));
        // A statement that is run to free space does this by itself, and reports it.
        if !self.frees_space
            && let Err(error) =
                ownership::remove_unreferenced(catalog, None, false, &Warnings::default())
        {
            warnings.push(format!("committed, but could not remove old files from a table's location, which the next write retries: {error}"));
        }
        warnings.into_iter().for_each(|warning| recorder.warn(warning));
        Ok(())
    }
}

/// An external table may have come to have one of them since it was read.
fn remove_loaded(catalog: &dyn Catalog, files: &[FileMeta], recorder: &JobRecorder) -> Result<()> {
    let external = ExternalPaths::near(&begin(catalog)?, files)?;
    let remove = |file: &FileMeta| {
        if !ChangeDetector::default().is_unchanged(file)? {
            return Err(Error::invalid("it has changed since it was read"));
        } else if let Some(table) = external.reader_of(file)? {
            return Err(Error::invalid(format!("the external table {table} reads it")));
        }
        store::remove(std::slice::from_ref(&file.uri))
    };
    for file in files {
        if let Err(cause) = remove(file) {
            recorder.warn(format!("{} was loaded, but not removed: {cause}", file.shown));
        }
    }
    Ok(())
}

/// What BEGIN starts. The session and its statements share it.
#[derive(Debug)]
pub(crate) struct OpenTransaction {
    pub is_read_only: bool,
    pub begun_at: DateTime<Utc>,
    /// `None` once it has ended.
    state: Mutex<Option<OpenState>>,
    /// Each running statement holds a clone.
    readers: Arc<()>,
}

/// Where a transaction stands.
#[derive(Debug)]
struct OpenState {
    work: Work,
    /// Oldest first. A name may be there twice, and means the later.
    savepoints: Vec<(String, Work)>,
    has_failed: bool,
}

impl OpenState {
    fn savepoint(&self, name: &str) -> Result<usize> {
        let position = self.savepoints.iter().rposition(|(known, _)| known == name);
        position.ok_or_else(|| {
            EngineError::new(
                ErrorKind::NotFound,
                format!("the transaction has no savepoint {name}"),
            )
            .coded(tamis_model::sql_state::INVALID_SAVEPOINT_SPECIFICATION)
        })
    }
}

impl OpenTransaction {
    pub fn new(transaction: Transaction, is_read_only: bool) -> Self {
        let begun_at = transaction
            .shared_time()
            .and_then(DateTime::from_timestamp_micros)
            .unwrap_or_else(Utc::now);
        let state =
            OpenState { work: Work::new(transaction), savepoints: Vec::new(), has_failed: false };
        Self { is_read_only, begun_at, state: Mutex::new(Some(state)), readers: Arc::default() }
    }

    fn with<T>(&self, work: impl FnOnce(&mut OpenState) -> Result<T>) -> Result<T> {
        work(
            self.state
                .lock()
                .as_mut()
                .ok_or_else(|| EngineError::internal("the transaction has ended"))?,
        )
    }

    pub fn has_ended(&self) -> bool {
        self.state.lock().is_none()
    }

    /// From now on it takes only a rollback.
    pub fn fail(&self) {
        self.state.lock().iter_mut().for_each(|state| state.has_failed = true);
    }

    pub fn check_not_failed(&self) -> Result<()> {
        self.with(|state| match state.has_failed {
            true => Err(EngineError::invalid("a statement of this transaction has failed; write ROLLBACK, or ROLLBACK TO a savepoint").coded(tamis_model::sql_state::IN_FAILED_SQL_TRANSACTION)),
            false => Ok(()),
        })
    }

    /// What a statement is to read, and a token to hold while it does.
    pub fn read(&self) -> Result<(Transaction, Arc<()>)> {
        self.with(|state| Ok((state.work.transaction.clone(), Arc::clone(&self.readers))))
    }

    pub fn loaded_files(&self) -> Result<Vec<FileMeta>> {
        self.with(|state| Ok(state.work.loaded_files.clone()))
    }

    /// If it began before there was a warehouse, takes a snapshot of the one that there is now.
    pub fn attach(&self, catalog: &dyn Catalog) -> Result<()> {
        self.with(|state| {
            if state.work.transaction.lease().is_none() {
                state.work.transaction = begin(catalog)?;
                state.savepoints.iter_mut().for_each(|(_, work)| work.clone_from(&state.work));
            }
            Ok(())
        })
    }

    /// Adds a statement's writes, which later statements see. `time` is in seconds since 1970.
    pub fn stage(&self, sql: &str, mut writes: Writes, time: i64) -> Result<()> {
        self.with(|state| {
            state.work.note(sql, &mut writes);
            state.work.transaction = state.work.transaction.stage(writes.changes, time)?;
            Ok(())
        })
    }

    pub fn savepoint(&self, name: String) -> Result<()> {
        self.with(|state| {
            state.savepoints.push((name, state.work.clone()));
            Ok(())
        })
    }

    pub fn has_savepoint(&self, name: &str) -> bool {
        self.with(|state| state.savepoint(name)).is_ok()
    }

    /// The savepoint stays, and those after it go.
    pub fn roll_back_to(&self, name: &str) -> Result<()> {
        self.with(|state| {
            let position = state.savepoint(name)?;
            state.savepoints.truncate(position + 1);
            state.work = state.savepoints[position].1.clone();
            state.has_failed = false;
            Ok(())
        })
    }

    /// Forgets a savepoint, and those after it.
    pub fn release(&self, name: &str) -> Result<()> {
        self.with(|state| state.savepoint(name).map(|position| state.savepoints.truncate(position)))
    }

    pub fn roll_back(&self) {
        self.state.lock().take();
    }

    /// It has ended afterwards, whether or not this succeeds.
    pub fn commit(&self, catalog: &dyn Catalog, user: &str, recorder: &JobRecorder) -> Result<()> {
        let Some(OpenState { work, .. }) = self.state.lock().take() else {
            return Ok(());
        };
        recorder.log().read_version = Some(work.transaction.version());
        if !work.transaction.has_changes() {
            return Ok(());
        }
        let is_still_read = Arc::strong_count(&self.readers) > 1;
        let committed =
            work.commit(catalog, (&Writes::default(), 0), user, recorder, is_still_read);
        committed.map_err(|error| {
            if error.sql_state() == tamis_model::sql_state::TRANSACTION_RESOLUTION_UNKNOWN {
                return error;
            }
            error
                .within("the transaction was rolled back")
                .with_remedy(ErrorKind::Conflict, "run it again from its BEGIN")
        })
    }
}
