//! Waits for the engine without the interpreter's lock, and without missing Ctrl-C.

use std::cell::Cell;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use tamis::Watcher;

use crate::inherited::ProcessBound;

const BETWEEN_CHECKS: Duration = Duration::from_millis(50);

/// Gives work to a thread, which ends when this is dropped.
type Helper = ProcessBound<Sender<Box<dyn FnOnce() + Send>>>;

thread_local! {
    /// It is taken out while it works, since a signal's handler may run a statement too.
    static HELPER: Cell<Option<Helper>> = const { Cell::new(None) };
}

fn start_helper() -> PyResult<Helper> {
    let (sender, jobs) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
    std::thread::Builder::new().spawn(move || jobs.into_iter().for_each(|job| job()))?;
    Ok(ProcessBound::new(sender))
}

/// Python runs signal handlers only when its main thread asks, so `work` is done on another. If a handler
/// raises, the statement is cancelled, and is waited for.
pub fn interruptible<T: Send + 'static>(
    py: Python,
    watcher: &Watcher,
    work: impl FnOnce() -> T + Send + 'static,
) -> PyResult<T> {
    let helper =
        HELPER.take().filter(|helper| !helper.is_inherited()).map_or_else(start_helper, Ok)?;
    let (sender, done) = mpsc::channel();
    // If the helper has died, the job is dropped, and the wait says so.
    let _ = helper.owned()?.send(Box::new(move || _ = sender.send(work())));
    py.detach(move || {
        let mut raised = None;
        loop {
            match done.recv_timeout(BETWEEN_CHECKS) {
                Ok(outcome) => {
                    HELPER.set(Some(helper));
                    return raised.map_or(Ok(outcome), Err);
                }
                Err(RecvTimeoutError::Timeout) => {
                    raised = raised.or_else(|| Python::attach(|py| py.check_signals()).err());
                    raised.iter().for_each(|_| watcher.cancel());
                }
                Err(_) => return Err(PyRuntimeError::new_err("the engine's thread has died")),
            }
        }
    })
}
