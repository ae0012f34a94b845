//! A client's session as PostgreSQL has it: with run-time parameters, transaction blocks and `pg_catalog`.

use std::collections::HashSet;

use tamis::arrow::datatypes::SchemaRef;
use tamis::{Parameter, Session, Statement, StatementKind};

use super::catalog::{CatalogContext, Oids};
use super::command::Runnable;
use super::transaction::{Block, ChangedParameter, ChangedParameters, Modes};
use super::types::{self, Oid};
use super::variables::{self, DEFAULT_ISOLATION, DEFAULT_READ_ONLY, Variables};
use crate::client::{Client, Running, one_statement};
use crate::error::{ClientError, Result, code};

/// All of a connection's state but its prepared statements and portals.
pub(super) struct PgSession<'a> {
    pub client: Client,
    pub variables: Variables,
    pub block: Option<Block>,
    /// Its driver sends dates with no type.
    pub is_jdbc: bool,
    /// The parameters that it began with, which RESET goes back to.
    initial: Vec<(String, String)>,
    first_session: &'a Session,
    oids: &'a Oids,
}

impl<'a> PgSession<'a> {
    /// `settings` are what the client asked for as it connected.
    pub fn new(
        mut client: Client,
        settings: Vec<(String, String)>,
        first_session: &'a Session,
        oids: &'a Oids,
    ) -> Result<Self> {
        // Tools rename the driver, but it always sends these.
        let is_jdbc = ["DateStyle", "TimeZone"]
            .iter()
            .all(|key| settings.iter().any(|(name, _)| name == key))
            && settings.contains(&("client_encoding".into(), "UTF8".into()));
        let mut variables = Variables::default();
        let defaults = variables.all(&client);
        settings.iter().try_for_each(|(name, value)| variables.set(&mut client, name, value))?;
        // That one follows tamis.quoting.
        let defaults =
            defaults.into_iter().filter(|(name, _)| *name != "standard_conforming_strings");
        let initial = defaults.map(|(name, value)| (name.into(), value)).chain(settings).collect();
        Ok(Self { client, variables, block: None, is_jdbc, initial, first_session, oids })
    }

    /// `ReadyForQuery`'s letter.
    pub fn status(&self) -> u8 {
        match &self.block {
            Some(block) if block.has_failed => b'E',
            Some(_) => b'T',
            None => b'I',
        }
    }

    pub fn is_in_explicit_block(&self) -> bool {
        self.block.as_ref().is_some_and(|block| block.is_explicit)
    }

    pub fn check_not_failed(&self) -> Result<()> {
        if self.status() == b'E' {
            let message = "a statement of this transaction has failed; write ROLLBACK, or ROLLBACK TO a savepoint";
            return Err(ClientError::new(code::IN_FAILED_SQL_TRANSACTION, message));
        }
        Ok(())
    }

    pub fn check_in_explicit_block(&self, what: &str) -> Result<()> {
        let refusal = || {
            ClientError::new(
                code::NO_ACTIVE_SQL_TRANSACTION,
                format!("{what} needs a transaction; write BEGIN first"),
            )
        };
        self.is_in_explicit_block().then_some(()).ok_or_else(refusal)
    }

    fn default_modes(&self) -> (bool, bool) {
        let is = |name, wanted: &str| {
            self.variables.get(&self.client, name).is_some_and(|value| value == wanted)
        };
        (is(DEFAULT_READ_ONLY, "on"), is(DEFAULT_ISOLATION, "repeatable read"))
    }

    /// Opens an implicit block, unless there is a block already.
    pub fn open_block(&mut self) {
        let (is_read_only, is_repeatable) = self.default_modes();
        self.block.get_or_insert(Block {
            is_explicit: false,
            is_read_only,
            is_repeatable,
            has_failed: false,
            changed_parameters: vec![ChangedParameters::new()],
        });
    }

    pub fn begin(&mut self, modes: Modes) -> Result<()> {
        if self.is_in_explicit_block() {
            self.client.reports.notify("a transaction is open already".into());
        }
        self.open_block();
        self.set_modes(modes)?;
        self.block.iter_mut().for_each(|block| block.is_explicit = true);
        Ok(())
    }

    pub fn set_modes(&mut self, modes: Modes) -> Result<()> {
        let Some(block) = &mut self.block else {
            return self.check_in_explicit_block("SET TRANSACTION");
        };
        block.set_modes(&self.client, modes)
    }

    pub fn set_default_modes(&mut self, modes: Modes) -> Result<()> {
        let read_only =
            modes.is_read_only.map(|is| (DEFAULT_READ_ONLY, if is { "on" } else { "off" }));
        let isolation = modes.is_repeatable.map(|is| (DEFAULT_ISOLATION, isolation_name(is)));
        read_only
            .into_iter()
            .chain(isolation)
            .try_for_each(|(name, value)| self.set(name, Some(value), false))
    }

    /// Says whether it committed. One that has failed is rolled back.
    pub fn end_block(&mut self, wants_commit: bool) -> Result<bool> {
        let Some(block) = self.block.take() else {
            self.client.reports.notify(
                "no transaction is open: without BEGIN, each statement has committed by itself"
                    .into(),
            );
            return Ok(wants_commit);
        };
        let commits = wants_commit && !block.has_failed;
        let mut ended = Ok(());
        if self.client.session.in_transaction() {
            ended = self.client.run_text(if commits { "COMMIT" } else { "ROLLBACK" });
        }
        if self.client.session.in_transaction() {
            // It was cancelled or refused before it began. No later statement may join what is left.
            ended = ended.map_err(ClientError::fatal);
        }
        self.set_back(block.changed_parameters, commits && ended.is_ok());
        ended.map(|()| commits)
    }

    /// Gives the mark for [`Self::roll_parameters_back_to`].
    pub fn mark_parameters(&mut self) -> usize {
        let Some(block) = &mut self.block else { return 0 };
        if block.changed_parameters.last().is_none_or(|latest| !latest.is_empty()) {
            block.changed_parameters.push(ChangedParameters::new());
        }
        block.changed_parameters.len() - 1
    }

    pub fn roll_parameters_back_to(&mut self, mark: usize) {
        let Some(block) = &mut self.block else { return };
        let later = block.changed_parameters.drain(mark..).collect();
        block.changed_parameters.push(ChangedParameters::new());
        self.set_back(later, false);
    }

    /// `changes` are oldest first.
    fn set_back(&mut self, changes: Vec<ChangedParameters>, has_committed: bool) {
        let mut settled = HashSet::new();
        for ChangedParameter { name, before, lasting, local } in changes.into_iter().flatten().rev()
        {
            let now = self.variables.get(&self.client, &name);
            // USE, or Hive's SET, may have followed a SET LOCAL.
            let is_still_local = local == now && !settled.contains(&name);
            settled.extend(lasting.is_some().then(|| name.clone()));
            let value = lasting.filter(|_| has_committed).unwrap_or(before);
            if (is_still_local || !has_committed)
                && now.as_ref() != Some(&value)
                && let Err(error) = self.variables.set(&mut self.client, &name, &value)
            {
                self.client.reports.notify(format!("{name} was not set back: {}", error.message));
            }
        }
    }

    /// With no value, it takes the one that the connection began with.
    pub fn set(&mut self, name: &str, value: Option<&str>, is_local: bool) -> Result<()> {
        let initial = self
            .initial
            .iter()
            .rfind(|(known, _)| known.eq_ignore_ascii_case(name))
            .map(|(_, value)| value.clone());
        let value = value
            .map(Into::into)
            .or(initial)
            .or_else(|| self.first_session.setting(name))
            .ok_or_else(|| variables::unknown(name))?;
        if is_local && self.block.is_none() {
            return self.check_in_explicit_block("SET LOCAL");
        }
        self.changed_parameter(name);
        self.variables.set(&mut self.client, name, &value)?;
        let now = self.variables.get(&self.client, name);
        match self.changed_parameter(name) {
            Some(changed) if is_local => changed.local = now,
            Some(changed) => (changed.lasting, changed.local) = (now, None),
            None => {}
        }
        Ok(())
    }

    /// The open block's note of a parameter. The first call for it must come before it changes.
    fn changed_parameter(&mut self, name: &str) -> Option<&mut ChangedParameter> {
        let changes = self.block.as_mut()?.changed_parameters.last_mut()?;
        let name = name.to_lowercase();
        if changes.iter().all(|changed| changed.name != name) {
            let before = self.variables.get(&self.client, &name)?;
            changes.push(ChangedParameter {
                name: name.clone(),
                before,
                lasting: None,
                local: None,
            });
        }
        changes.iter_mut().find(|changed| changed.name == name)
    }

    /// With `discards`, temporary tables, functions and variables go too.
    pub fn reset(&mut self, discards: bool) -> Result<()> {
        let mut names: Vec<_> = self.initial.iter().map(|(name, _)| name.clone()).collect();
        names.dedup();
        if !discards {
            for name in &names {
                self.changed_parameter(name);
            }
            self.client.query("RESET")?;
        } else if self.is_in_explicit_block() || self.client.session.in_transaction() {
            return Err(ClientError::new(
                code::ACTIVE_SQL_TRANSACTION,
                "DISCARD ALL cannot be in a transaction; run it after COMMIT",
            ));
        } else {
            self.client.session.reset_to(self.first_session);
        }
        names.iter().try_for_each(|name| self.set(name, None, false))
    }

    /// Each parameter, with those that tell of the transaction.
    fn settings(&self) -> Vec<(&'static str, String)> {
        let modes = self.block.as_ref().map(|block| (block.is_read_only, block.is_repeatable));
        let (is_read_only, is_repeatable) = modes.unwrap_or_else(|| self.default_modes());
        let mut all = self.variables.all(&self.client);
        all.push(("transaction_isolation", isolation_name(is_repeatable).into()));
        all.push(("transaction_read_only", if is_read_only { "on" } else { "off" }.into()));
        all
    }

    /// A query that answers SHOW.
    pub fn show(&self, name: &str) -> Result<Runnable> {
        let found = self
            .settings()
            .into_iter()
            .find(|(known, _)| known.eq_ignore_ascii_case(name))
            .map(|(_, value)| value);
        let value = found
            .or_else(|| self.client.session.setting(name))
            .ok_or_else(|| variables::unknown(name))?;
        one_statement(&format!(
            "SELECT {} AS {}",
            tamis_sql::quote_string(&value),
            tamis_sql::quote_name(name)?
        ))
        .map(Runnable::Plain)
    }

    /// Gives `work` the statement that the engine is to see, while the tables of `pg_catalog` that it names exist.
    fn with_statement<T>(
        &mut self,
        runnable: &Runnable,
        work: impl FnOnce(&mut Client, &Statement) -> Result<T>,
    ) -> Result<T> {
        match runnable {
            Runnable::Plain(statement) => work(&mut self.client, statement),
            Runnable::Catalog(query) => {
                let context = CatalogContext { settings: self.settings(), oids: self.oids };
                query.with_tables(&mut self.client, context, work)
            }
        }
    }

    /// With no `values`, as in a simple query, a placeholder is an error.
    pub fn run(&mut self, runnable: &Runnable, values: Option<&[Parameter]>) -> Result<Running> {
        if self.default_modes().0 {
            self.open_block();
        }
        self.block
            .iter()
            .try_for_each(|block| block.before(&mut self.client, runnable.statement().text()))?;
        if let Runnable::Catalog(query) = runnable {
            for assignment in query.assignments(values.unwrap_or_default())? {
                self.set(&assignment.name, Some(&assignment.value), assignment.is_local)?;
            }
        }
        let running = self.with_statement(runnable, |client, statement| match values {
            Some(values) => client.run(&bound(statement, values)),
            None => client.run(statement),
        })?;
        // Its verb was in a variable.
        if running.kind == StatementKind::Begin {
            self.begin(Modes::default())?;
        }
        Ok(running)
    }

    pub fn describe(
        &mut self,
        runnable: &Runnable,
        values: &[Parameter],
    ) -> Result<Option<SchemaRef>> {
        self.with_statement(runnable, |client, statement| {
            client.describe(&bound(statement, values))
        })
    }

    /// For each placeholder, the type that its place calls for, if that tells.
    pub fn parameter_types(&mut self, runnable: &Runnable) -> Result<Vec<Option<Oid>>> {
        let inferred =
            self.with_statement(runnable, |client, statement| client.parameter_types(statement))?;
        let type_at = |position: usize| {
            let cast = if let Runnable::Catalog(query) = runnable {
                query.cast_types.get(&position).copied()
            } else {
                None
            };
            cast.or_else(|| inferred.get(position)?.as_ref().map(types::of_parameter))
        };
        Ok((0..runnable.statement().parameter_count()).map(type_at).collect())
    }
}

/// A client may declare more values than a statement takes.
fn bound(statement: &Statement, values: &[Parameter]) -> Statement {
    statement.bind(values.iter().take(statement.parameter_count()).cloned().collect())
}

fn isolation_name(is_repeatable: bool) -> &'static str {
    if is_repeatable { "repeatable read" } else { "read committed" }
}
