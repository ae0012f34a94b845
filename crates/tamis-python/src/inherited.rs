//! What a forked child inherits is its parent's, and the child must leave it alone.

use std::sync::Arc;

use pyo3::PyResult;

use crate::errors::exception;

/// A value that only the process that made it drops. A child has none of its threads to wait for.
pub(crate) struct ProcessBound<T> {
    value: Arc<T>,
    process: u32,
}

impl<T> ProcessBound<T> {
    pub fn new(value: T) -> Self {
        Self { value: value.into(), process: std::process::id() }
    }

    /// Refuses a child, in which any wait on the value would never end.
    pub fn owned(&self) -> PyResult<&Arc<T>> {
        let refusal = "this process was forked, and the connection is its parent's; connect again";
        (!self.is_inherited())
            .then_some(&self.value)
            .ok_or_else(|| exception("InterfaceError", refusal.into()))
    }

    pub fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }
}

impl<T> Clone for ProcessBound<T> {
    fn clone(&self) -> Self {
        Self { value: self.value.clone(), process: self.process }
    }
}

impl<T> Drop for ProcessBound<T> {
    fn drop(&mut self) {
        if self.is_inherited() {
            std::mem::forget(self.value.clone());
        }
    }
}
