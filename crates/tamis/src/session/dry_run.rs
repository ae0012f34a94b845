//! A session whose statements are only bound. It is one transaction that never commits.

use std::path::PathBuf;
use std::sync::Arc;

use tamis_catalog::{FileName, Lease};
use tamis_model::{Error, Uri};
use tamis_sql::TransactionCommand;

use crate::context::SessionState;
use crate::error::{EngineError, Result};
use crate::transaction::{self, OpenTransaction};

/// The savepoint that stands for a script's own BEGIN.
const BEGIN: &str = "#begin";

pub(super) fn begin(session: &mut SessionState) -> Result<()> {
    let snapshot = transaction::begin(&*session.engine.catalog)?;
    session.transaction = Some(Arc::new(OpenTransaction::new(snapshot, false)));
    session.tables.lease = Some(Arc::new(NoFiles));
    Ok(())
}

/// Whether the script has a transaction of its own open.
pub(super) fn has_begun(session: &SessionState) -> bool {
    session.open_transaction().is_some_and(|open| open.has_savepoint(BEGIN))
}

/// A script's own transaction is a savepoint.
pub(super) fn control(session: &SessionState, command: TransactionCommand) -> Result<()> {
    let open = session
        .open_transaction()
        .ok_or_else(|| EngineError::internal("a dry run has no transaction"))?;
    match command {
        TransactionCommand::Begin { .. } => open.savepoint(BEGIN.into()),
        // With no BEGIN, these two do nothing.
        TransactionCommand::Commit => open.release(BEGIN).or(Ok(())),
        TransactionCommand::Rollback => {
            open.roll_back_to(BEGIN).and_then(|()| open.release(BEGIN)).or(Ok(()))
        }
        TransactionCommand::Savepoint(name) => open.savepoint(name),
        TransactionCommand::RollbackTo(name) => open.roll_back_to(&name),
        TransactionCommand::Release(name) => open.release(&name),
    }
}

/// Owns the session's temporary tables, which never have a file.
#[derive(Debug)]
struct NoFiles;

fn no_files<T>() -> tamis_model::Result<T> {
    Err(Error::internal("a dry run asked for a file"))
}

impl Lease for NoFiles {
    fn name(&self) -> &str {
        "dry-run"
    }

    fn unused_name(&self, extension: &str) -> String {
        extension.into()
    }

    fn files_directory(&self) -> tamis_model::Result<FileName> {
        no_files()
    }

    fn note_file(&self, _: &Uri) {}

    fn forget_file(&self, _: &Uri) {}

    fn spill_directory(&self) -> tamis_model::Result<PathBuf> {
        no_files()
    }

    fn check_held(&self) -> tamis_model::Result<()> {
        Ok(())
    }

    fn scratch_directory(&self) -> PathBuf {
        std::env::temp_dir()
    }

    fn note_uploads(&self, _: &Uri) -> tamis_model::Result<()> {
        no_files()
    }

    fn note_staged(&self, _: &[Uri]) -> tamis_model::Result<()> {
        no_files()
    }
}
