//! Cancels a running statement.
//!
//! Each statement has a [`CancellationToken`]. Once it is cancelled, the statement's task is
//! dropped at its next `await`. Work that runs long without one calls [`check`], and so does the
//! commit: a statement that has committed is never reported as cancelled.

use tamis_model::{Error, ErrorKind, Result};
use tokio_util::sync::CancellationToken;

pub(crate) fn cancelled() -> Error {
    Error::new(ErrorKind::Cancelled, "the statement was cancelled")
}

/// Fails if the statement has been cancelled.
pub(crate) fn check(token: &CancellationToken) -> Result<()> {
    if token.is_cancelled() { Err(cancelled()) } else { Ok(()) }
}
