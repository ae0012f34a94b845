//! Waits for the engine without the interpreter's lock, and without missing Ctrl-C.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use tamis::Watcher;

const BETWEEN_CHECKS: Duration = Duration::from_millis(50);

/// Python runs signal handlers only when its main thread asks, so `work` gets a thread of its own.
/// If a handler raises, the statement is cancelled, and is waited for.
pub fn interruptible<T: Send>(
    py: Python,
    watcher: &Watcher,
    work: impl FnOnce() -> T + Send,
) -> PyResult<T> {
    py.detach(|| {
        std::thread::scope(|scope| {
            let (sender, done) = mpsc::channel();
            let mut raised = None;
            std::thread::Builder::new().spawn_scoped(scope, move || _ = sender.send(work()))?;
            loop {
                match done.recv_timeout(BETWEEN_CHECKS) {
                    Ok(outcome) => return raised.map_or(Ok(outcome), Err),
                    Err(RecvTimeoutError::Timeout) => {
                        raised = raised.or_else(|| Python::attach(|py| py.check_signals()).err());
                        raised.iter().for_each(|_| watcher.cancel());
                    }
                    Err(_) => return Err(PyRuntimeError::new_err("the engine's thread has died")),
                }
            }
        })
    })
}
