//! A client's transaction block.
//!
//! Tamis's own transaction reads one snapshot. Under READ COMMITTED it therefore begins only at the block's first write, so
//! that a client that never commits still sees what others do, and keeps no old files alive.

use crate::client::Client;
use crate::error::{ClientError, Result, code};
use crate::verbs::{may_write, stands_alone};

/// What BEGIN and SET TRANSACTION may choose.
#[derive(Clone, Copy, Default)]
pub(super) struct Modes {
    pub is_read_only: Option<bool>,
    /// REPEATABLE READ, or else READ COMMITTED.
    pub is_repeatable: Option<bool>,
}

/// From a BEGIN to its end or, without one, the statements that a client sends together.
pub(super) struct Block {
    pub is_explicit: bool,
    pub is_read_only: bool,
    pub is_repeatable: bool,
    /// It then takes only a rollback.
    pub has_failed: bool,
    /// What SET has changed since it began, and then since each of its savepoints.
    pub changed_parameters: Vec<ChangedParameters>,
}

/// A savepoint of a block.
pub(super) struct Savepoint {
    pub name: String,
    /// How many its connection had made before it.
    pub number: u64,
    /// Where the changes that follow it start, in [`Block::changed_parameters`].
    pub parameters_mark: usize,
}

/// In the order in which each was first changed. Two names may be one setting's.
pub(super) type ChangedParameters = Vec<ChangedParameter>;

/// The values that a parameter may go back to.
pub(super) struct ChangedParameter {
    /// In lower case.
    pub name: String,
    pub before: String,
    /// The last that was not given by SET LOCAL.
    pub lasting: Option<String>,
    /// What SET LOCAL has given it since.
    pub local: Option<String>,
}

impl Block {
    pub fn set_modes(&mut self, client: &Client, modes: Modes) -> Result<()> {
        let chosen = (
            modes.is_read_only.unwrap_or(self.is_read_only),
            modes.is_repeatable.unwrap_or(self.is_repeatable),
        );
        if client.session.in_transaction() && chosen != (self.is_read_only, self.is_repeatable) {
            return Err(ClientError::new(
                code::ACTIVE_SQL_TRANSACTION,
                "a transaction's modes must be set before its first statement",
            ));
        }
        (self.is_read_only, self.is_repeatable) = chosen;
        Ok(())
    }

    /// Begins Tamis's transaction, if this statement needs it.
    pub fn before(&self, client: &mut Client, statement: &str) -> Result<()> {
        let is_exempt = !self.is_explicit && !self.is_read_only && stands_alone(statement);
        if client.session.in_transaction()
            || is_exempt
            || !(self.is_repeatable || may_write(statement))
        {
            return Ok(());
        }
        client.run_text(if self.is_read_only { "BEGIN READ ONLY" } else { "BEGIN" })
    }
}
