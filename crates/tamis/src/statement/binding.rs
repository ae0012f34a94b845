//! Gives the binder the part of a statement's context that it may use.

use crate::bind::BindContext;
use crate::context::QueryContext;

impl QueryContext {
    pub(super) fn for_binder(&self) -> BindContext<'_> {
        BindContext {
            names: &self.names,
            clock: self.clock,
            parameters: &self.parameters,
            warnings: &self.recorder.warnings,
            cancel: &self.cancel,
        }
    }
}
