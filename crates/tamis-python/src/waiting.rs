//! Waits for the engine without the interpreter's lock, and without missing Ctrl-C.

use std::cell::RefCell;
use std::time::Duration;

use parking_lot::Mutex;
use pyo3::prelude::*;

const BETWEEN_CHECKS: Duration = Duration::from_millis(50);

thread_local! {
    /// Set while this thread is in [`interruptible`], to what a signal's handler has raised meanwhile.
    static WAITING: RefCell<Option<PyResult<()>>> = const { RefCell::new(None) };
}

/// Runs Python's signal handlers, which run only when its main thread asks. Says whether one has raised.
pub fn is_interrupted() -> bool {
    // A handler may itself wait for a statement.
    let checked =
        WAITING.take().map(|so_far| so_far.and_then(|()| Python::attach(|py| py.check_signals())));
    let has_raised = matches!(checked, Some(Err(_)));
    WAITING.set(checked);
    has_raised
}

/// Does `work` on a value that another thread may hold for long. If a handler raises, the statement is
/// cancelled, and is waited for.
pub fn interruptible<S: Send, T: Send>(
    py: Python,
    shared: &Mutex<S>,
    work: impl FnOnce(&mut S) -> T + Send,
) -> PyResult<T> {
    py.detach(|| {
        let mut locked = loop {
            match shared.try_lock_for(BETWEEN_CHECKS) {
                Some(locked) => break locked,
                None => Python::attach(|py| py.check_signals())?,
            }
        };
        WAITING.set(Some(Ok(())));
        let outcome = work(&mut locked);
        WAITING.take().unwrap_or(Ok(())).map(|()| outcome)
    })
}
