//! Bounds what a statement's CTEs and views expand to. Thirty that each read the last one twice
//! would be a billion.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::error::{EngineError, Result};

const MAX_RELATIONS: usize = 4096;
const MAX_REPEATED_EXPRESSIONS: usize = 250_000;

/// What has been bound so far.
#[derive(Default)]
pub(super) struct Budget {
    relations: AtomicUsize,
    repeated_expressions: AtomicUsize,
    /// How many of the CTEs and views that are being bound have been bound before.
    open_repeats: AtomicUsize,
}

/// A guard that is held while a CTE or a view is being bound.
pub(super) struct Expansion<'a>(Option<&'a AtomicUsize>);

impl Budget {
    pub fn reset(&self) {
        self.relations.store(0, Relaxed);
        self.repeated_expressions.store(0, Relaxed);
    }

    pub fn enter(&self, is_repeat: bool) -> Expansion<'_> {
        self.open_repeats.fetch_add(usize::from(is_repeat), Relaxed);
        Expansion(is_repeat.then_some(&self.open_repeats))
    }

    pub fn add_relation(&self) -> Result<()> {
        charge(&self.relations, 1, MAX_RELATIONS, "tables and subqueries")
    }

    /// Counts expressions against the limit. Those that are bound for the first time are limited by
    /// the statement's length instead.
    pub fn add_expressions(&self, count: usize) -> Result<()> {
        self.add_copies(if self.open_repeats.load(Relaxed) > 0 { count } else { 0 })
    }

    /// Counts the nodes of an expression that is copied, as when an alias is used again.
    pub fn add_copies(&self, nodes: usize) -> Result<()> {
        charge(&self.repeated_expressions, nodes, MAX_REPEATED_EXPRESSIONS, "repeated terms")
    }
}

fn charge(spent: &AtomicUsize, amount: usize, limit: usize, what: &str) -> Result<()> {
    if spent.fetch_add(amount, Relaxed) + amount <= limit {
        return Ok(());
    }
    Err(EngineError::invalid(format!(
        "the statement has over {limit} {what}, counting each CTE and view wherever it is used; \
         put one that is used often in a temporary table"
    )))
}

impl Drop for Expansion<'_> {
    fn drop(&mut self) {
        if let Some(open_repeats) = self.0 {
            open_repeats.fetch_sub(1, Relaxed);
        }
    }
}
