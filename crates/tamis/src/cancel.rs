//! The wish that a statement end early.
//!
//! Its task is dropped at its next wait. What runs long without one asks here, and so does the
//! commit: a statement that has committed is never reported as cancelled.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use tamis_model::{Error, ErrorKind, Result};
use tokio::sync::Notify;

#[derive(Debug, Default)]
pub(crate) struct Cancel {
    is_asked: AtomicBool,
    waiters: Notify,
}

pub(crate) fn cancelled() -> Error {
    Error::new(ErrorKind::Cancelled, "the statement was cancelled")
}

impl Cancel {
    pub fn ask(&self) {
        self.is_asked.store(true, SeqCst);
        self.waiters.notify_waiters();
    }

    pub fn check(&self) -> Result<()> {
        if self.is_asked.load(SeqCst) { Err(cancelled()) } else { Ok(()) }
    }

    pub async fn asked(&self) {
        let woken = self.waiters.notified();
        if self.check().is_ok() {
            woken.await;
        }
    }
}
