//! BACKUP TO 'directory'.

use std::path::Path;

use tamis_storage::directory::local_path;

use crate::context::QueryContext;
use crate::error::Result;
use crate::statement::io::output_file::check_outside;

pub(crate) fn run(context: &QueryContext, written: &str) -> Result<()> {
    let to = Path::new(local_path(written)?);
    check_outside(context, to)?;
    Ok(context.snapshot.back_up(to, &|| context.recorder.cancel.check())?)
}
