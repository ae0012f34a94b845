//! BACKUP TO 'directory'.

use std::fs::File;
use std::path::Path;

use tamis_catalog::BackupRequest;
use tamis_model::{Error, Uri};
use tamis_storage::{FileMeta, store};

use crate::cancel;
use crate::context::QueryContext;
use crate::error::Result;
use crate::statement::io::output_file::check_outside;

pub(crate) fn run(context: &QueryContext, written: &str, with_remote_files: bool) -> Result<()> {
    let to = Uri::parse_local(written)?;
    check_outside(context, to)?;
    let download = |file: &Uri, bytes: u64, copy: &Path| {
        context.engine.roots.admit(file)?;
        let mut created = File::create_new(copy).map_err(Error::io("create", copy))?;
        store::copy_out(
            &FileMeta::plain(file.clone(), bytes),
            &mut created,
            Error::io("write", copy),
        )
    };
    let request = BackupRequest {
        to,
        download: with_remote_files.then_some(&download),
        check_cancelled: &|| cancel::check(&context.cancel),
    };
    let warnings = context.transaction.back_up(&request)?;
    warnings.into_iter().for_each(|warning| context.recorder.warn(warning));
    Ok(())
}
