//! BACKUP TO 'directory'.

use tamis_model::Uri;

use crate::cancel;
use crate::context::QueryContext;
use crate::error::Result;
use crate::statement::io::output_file::check_outside;

pub(crate) fn run(context: &QueryContext, written: &str) -> Result<()> {
    let to = Uri::parse_local(written)?;
    check_outside(context, to)?;
    let warnings = context.transaction.back_up(to, &|| cancel::check(&context.cancel))?;
    warnings.into_iter().for_each(|warning| context.recorder.warn(warning));
    Ok(())
}
