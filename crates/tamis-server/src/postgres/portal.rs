//! Prepared statements, and the portals that values make of them.

use std::cell::OnceCell;
use std::rc::Rc;

use tamis::Parameter;
use tamis::arrow::datatypes::{Schema, SchemaRef};

use super::command::Command;
use super::parameters;
use super::results::Formats;
use super::session::PgSession;
use super::types::{self, Oid, UNSPECIFIED};
use super::wire::STALE_PLAN;
use crate::client::Running;
use crate::error::{ClientError, Result, utf8};

/// A statement that waits for its values.
pub(super) struct Prepared {
    /// `None` if it is empty.
    pub command: Option<Command>,
    pub text_bytes: usize,
    /// One for each value.
    declared_types: Vec<Oid>,
    /// What the client has been told, and may not ask again: the types of the values, and of the columns if it has any.
    parameter_types: OnceCell<Vec<Oid>>,
    told_columns: OnceCell<Option<Vec<(String, Oid)>>>,
}

impl Prepared {
    pub fn new(
        command: Option<Command>,
        text_bytes: usize,
        mut declared_types: Vec<Oid>,
    ) -> Result<Self> {
        let count = command
            .as_ref()
            .and_then(Command::runnable)
            .map_or(0, |runnable| runnable.statement().parameter_count());
        if count > u16::MAX.into() {
            return Err(ClientError::over_limit("a statement takes at most 65,535 values"));
        }
        declared_types.resize(count.max(declared_types.len()), UNSPECIFIED[0]);
        Ok(Self {
            command,
            text_bytes,
            declared_types,
            parameter_types: OnceCell::new(),
            told_columns: OnceCell::new(),
        })
    }

    /// Those that were not declared are inferred, or else are text.
    fn inferred_types(&self, session: &mut PgSession) -> Result<Vec<Oid>> {
        let has_unspecified = self.declared_types.iter().any(|oid| UNSPECIFIED.contains(oid));
        let runnable =
            self.command.as_ref().and_then(Command::runnable).filter(|_| has_unspecified);
        let inferred = runnable
            .map(|runnable| session.parameter_types(runnable))
            .transpose()?
            .unwrap_or_default();
        let choose = |(position, declared): (usize, &Oid)| match UNSPECIFIED.contains(declared) {
            true => inferred.get(position).copied().flatten().unwrap_or(types::TEXT),
            false => *declared,
        };
        Ok(self.declared_types.iter().enumerate().map(choose).collect())
    }

    /// They stay so from now on.
    pub fn describe_parameters(&self, session: &mut PgSession) -> Result<&[Oid]> {
        if self.parameter_types.get().is_none() {
            let _ = self.parameter_types.set(self.inferred_types(session)?);
        }
        Ok(self.parameter_types.get().map_or(&[], Vec::as_slice))
    }

    /// Types are inferred only if some value could make use of one.
    pub fn read_values(
        &self,
        session: &mut PgSession,
        values: &[Option<&[u8]>],
        formats: &Formats,
    ) -> Result<Vec<Parameter>> {
        let (wanted, given) = (self.declared_types.len(), values.len());
        if wanted != given {
            return Err(ClientError::protocol(format!(
                "the statement takes {wanted} values, not {given}"
            )));
        }
        let are_binary = formats.of(given)?;
        let is_unspecified = |position: usize| UNSPECIFIED.contains(&self.declared_types[position]);
        let needs_type = |position: usize| {
            is_unspecified(position)
                && values[position].is_some_and(|bytes| {
                    are_binary[position]
                        || bytes.starts_with(b"{")
                        || str::from_utf8(bytes).is_ok_and(parameters::is_number)
                })
        };
        let known = match self.parameter_types.get() {
            Some(described) => described.clone(),
            None if (0..given).any(needs_type) => self.inferred_types(session)?,
            None => self.declared_types.clone(),
        };
        let read = |position: usize| {
            let (value, pg_type, is_binary) =
                (values[position], known[position], are_binary[position]);
            match value.filter(|_| {
                is_unspecified(position) && !is_binary && types::item_of(pg_type).is_none()
            }) {
                Some(text) if session.is_jdbc => {
                    Ok(parameters::as_jdbc_means(parameters::untyped(utf8(text)?, pg_type)))
                }
                Some(text) => Ok(parameters::untyped(utf8(text)?, pg_type)),
                None => parameters::read(value, pg_type, is_binary),
            }
        };
        (0..given).map(read).collect()
    }

    /// Notes the columns that the client is told of.
    pub fn describe_columns(&self, schema: Option<&Schema>) {
        self.told_columns.get_or_init(|| schema.map(names_and_types));
    }

    /// Whether the client was told that it gives no rows.
    pub fn has_no_data(&self) -> bool {
        self.told_columns.get().is_some_and(Option::is_none)
    }

    /// Refuses columns other than those that the client was told of.
    pub fn check_columns(&self, schema: &Schema) -> Result<()> {
        match self.told_columns.get() {
            Some(Some(told)) if *told != names_and_types(schema) => {
                Err(ClientError::unsupported(STALE_PLAN))
            }
            _ => Ok(()),
        }
    }
}

fn names_and_types(schema: &Schema) -> Vec<(String, Oid)> {
    schema
        .fields()
        .iter()
        .map(|field| (field.name().clone(), types::of_column(field.data_type())))
        .collect()
}

/// A statement with its values, or a cursor.
pub(super) struct Portal {
    pub prepared: Rc<Prepared>,
    /// `None` in a simple query.
    pub values: Option<Vec<Parameter>>,
    pub formats: Formats,
    pub state: PortalState,
    /// Whether it outlasts its transaction.
    pub is_held: bool,
    /// What its Bind message took.
    pub bytes: usize,
    /// How many savepoints had been made on its connection before it.
    pub savepoints_before: u64,
    /// Whether that transaction has yet to end.
    pub is_of_open_block: bool,
    /// Whether the client has been told of its own columns, whatever it was told of its statement's.
    pub is_described: bool,
}

/// How far a [`Portal`] has run.
pub(super) enum PortalState {
    Ready,
    Open(Box<Running>),
    Done,
}

impl Portal {
    pub fn new(prepared: Rc<Prepared>, values: Option<Vec<Parameter>>, formats: Formats) -> Self {
        Self {
            prepared,
            values,
            formats,
            state: PortalState::Ready,
            is_held: false,
            bytes: 0,
            savepoints_before: 0,
            is_of_open_block: false,
            is_described: false,
        }
    }

    /// Once it is open.
    pub fn schema(&self) -> Option<SchemaRef> {
        if let PortalState::Open(running) = &self.state { running.schema.clone() } else { None }
    }
}
