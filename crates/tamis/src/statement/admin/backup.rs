//! BACKUP TO 'directory', and CLAIM LOCATION, which lets a copy take its original's place.

use tamis_catalog::{BackupRequest, STORE};
use tamis_model::{Privilege, Uri};

use crate::context::QueryContext;
use crate::error::{EngineError, Result};
use crate::statement::io::output_file::check_outside;
use crate::{cancel, ownership};

pub(crate) fn run(context: &QueryContext, written: &str, with_remote_files: bool) -> Result<()> {
    let (catalog, to) = (&context.engine.catalog, Uri::parse(written)?);
    match to.as_local() {
        Some(path) => check_outside(context, path)?,
        None if to.starts_with(&catalog.warehouse().join(STORE)) => {
            return Err(EngineError::invalid(format!(
                "{to} is the warehouse's own; write somewhere else"
            )));
        }
        None => context.names.paths(Privilege::Insert).admit(&to)?,
    }
    let admit = |file: &Uri| context.engine.roots.admit(file);
    let request = BackupRequest {
        to: &to,
        admit_remote_file: with_remote_files.then_some(&admit),
        check_cancelled: &|| cancel::check(&context.cancel),
    };
    catalog.back_up(&request)?.into_iter().for_each(|warning| context.recorder.warn(warning));
    Ok(())
}

/// `written` is a table's location, or the directory of a warehouse that is shared.
pub(crate) fn claim_location(context: &QueryContext, written: &str) -> Result<()> {
    let (catalog, location) = (&*context.engine.catalog, Uri::parse(written)?);
    if context.transaction.shared_time().is_some() && location == *catalog.warehouse() {
        return Ok(catalog.adopt()?);
    } else if location.as_local().is_some() {
        return Err(EngineError::invalid(format!(
            "'{written}' is not in a remote store, and only a location there has an owner"
        )));
    }
    context.engine.roots.admit(&location)?;
    Ok(ownership::claim(catalog, &context.transaction, &location)?)
}
