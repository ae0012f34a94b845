//! BACKUP TO 'directory'.

use std::path::Path;

use tamis_storage::directory::local_path;

use super::outside::check_outside;
use crate::error::Outcome;
use crate::plan::Context;

pub(super) fn run(context: &Context, written: &str) -> Outcome<()> {
    let to = Path::new(local_path(written)?);
    check_outside(context, to)?;
    Ok(context.snapshot.back_up(to, &|| context.recorder.cancel.check())?)
}
