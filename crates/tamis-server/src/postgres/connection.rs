//! Answers a client's messages, in the simple protocol and the extended one. Rows are sent as they come, and never all held.

use std::collections::HashMap;
use std::rc::Rc;

use bytes::BufMut;
use tamis::arrow::datatypes::SchemaRef;
use tamis::{Parameter, StatementKind};

use super::command::{Command, Runnable};
use super::portal::{Portal, PortalState, Prepared};
use super::results::{Formats, RowEncoder, send_description};
use super::session::PgSession;
use super::transaction::Savepoint;
use super::wire::{Body, Wire, put_text};
use super::{copy, parameters, variables};
use crate::client::Running;
use crate::error::{ClientError, Result, code};
use crate::stream::MAX_MESSAGE_BYTES;
use crate::verbs::{may_write, verb};

/// The most that one connection may keep.
const MAX_PORTALS: usize = 100;
const MAX_PREPARED: usize = 10_000;
/// For its prepared statements, and as much again for its portals.
const MAX_KEPT_BYTES: usize = 2 * MAX_MESSAGE_BYTES;

/// A client that has signed in.
pub(super) struct Connection<'a> {
    wire: &'a mut Wire,
    /// Cursors too. They come first, since they are to be dropped first.
    portals: HashMap<String, Portal>,
    prepared: HashMap<String, Rc<Prepared>>,
    session: PgSession<'a>,
    /// Those of the open transaction, oldest first.
    savepoints: Vec<Savepoint>,
    savepoints_made: u64,
}

fn no_portal(name: &str) -> ClientError {
    ClientError::new(
        code::INVALID_CURSOR_NAME,
        format!("there is no cursor or portal '{name}'; one lasts only as long as its transaction"),
    )
}

fn no_statement(name: &str) -> ClientError {
    ClientError::new(
        code::INVALID_SQL_STATEMENT_NAME,
        format!("prepared statement \"{name}\" does not exist"),
    )
}

/// A name in SQL is in lower case, and one in a message is as it was given.
fn key_of<T>(named: &HashMap<String, T>, name: &str) -> String {
    let similar = || named.keys().find(|known| known.to_lowercase() == name.to_lowercase());
    if named.contains_key(name) {
        name.into()
    } else {
        similar().map_or(name.into(), String::clone)
    }
}

impl<'a> Connection<'a> {
    pub fn new(wire: &'a mut Wire, session: PgSession<'a>) -> Self {
        Self {
            wire,
            portals: HashMap::new(),
            prepared: HashMap::new(),
            session,
            savepoints: Vec::new(),
            savepoints_made: 0,
        }
    }

    /// Until the client leaves, or an error ends the connection.
    pub fn run(mut self) -> Result<()> {
        let outcome = self.answer_all();
        if self.session.client.session.watcher().is_closed() {
            return Err(ClientError::new(
                code::ADMIN_SHUTDOWN,
                "the connection was ended, by KILL or because the server is stopping",
            ));
        }
        outcome
    }

    fn answer_all(&mut self) -> Result<()> {
        self.ready()?;
        // After an error in the extended protocol, all is passed over until Sync.
        let mut is_skipping = false;
        while self.wire.peek()?.is_some() {
            let (message_type, body) = self.wire.receive(MAX_MESSAGE_BYTES)?;
            let body = Body(&body);
            let outcome = match message_type {
                b'X' => break,
                b'S' => Ok(()),
                // The rest of a COPY that has failed.
                b'd' | b'c' | b'f' => continue,
                _ if is_skipping => continue,
                b'Q' => self.simple_query(body),
                b'P' => self.parse(body),
                b'B' => self.bind(body),
                b'D' => self.describe(body),
                b'E' => self.execute(body),
                b'C' => self.close(body),
                b'H' => self.wire.flush(),
                _ => Err(ClientError::protocol(format!(
                    "no message of type {message_type:#04x} is taken here"
                ))
                .fatal()),
            };
            if let Err(error) = outcome {
                self.fail(error)?;
                is_skipping = true;
            }
            if matches!(message_type, b'Q' | b'S') {
                is_skipping = false;
                self.ready()?;
            }
        }
        Ok(())
    }

    fn fail(&mut self, error: ClientError) -> Result<()> {
        if error.is_fatal || self.session.client.session.watcher().is_closed() {
            return Err(error);
        }
        self.session.block.iter_mut().for_each(|block| block.has_failed = true);
        self.send_notices()?;
        self.wire.send_error(&error)
    }

    /// Ends an implicit block, and sends `ReadyForQuery`.
    fn ready(&mut self) -> Result<()> {
        if !self.session.is_in_explicit_block() {
            let ended =
                if self.session.block.is_some() { self.end_block(true).map(drop) } else { Ok(()) };
            self.portals.retain(|_, portal| portal.is_held);
            ended.or_else(|error| self.fail(error))?;
        }
        self.send_notices()?;
        for (name, value) in self.session.variables.take_changes(&self.session.client) {
            self.wire.send(b'S', |body| {
                [name, &value].into_iter().for_each(|text| put_text(body, text))
            })?;
        }
        let status = self.session.status();
        self.wire.send(b'Z', |body| body.push(status))
    }

    fn end_block(&mut self, wants_commit: bool) -> Result<bool> {
        self.portals.retain(|_, portal| portal.is_held);
        self.savepoints.clear();
        let outcome = self.session.end_block(wants_commit);
        // A held cursor may have read what was rolled back.
        let has_committed = matches!(outcome, Ok(true));
        self.portals.retain(|_, portal| has_committed || !portal.is_of_open_block);
        self.portals.values_mut().for_each(|portal| portal.is_of_open_block = false);
        outcome
    }

    /// A rollback to a savepoint closes the cursors that were opened since, which may have read what it undid.
    fn follow_savepoint(&mut self, kind: StatementKind, name: &str) {
        match (kind, self.savepoints.iter().rposition(|savepoint| savepoint.name == name)) {
            (StatementKind::Rollback, Some(position)) => {
                let savepoint = &self.savepoints[position];
                self.portals.retain(|_, portal| portal.savepoints_before <= savepoint.number);
                self.session.roll_parameters_back_to(savepoint.parameters_mark);
                self.savepoints.truncate(position + 1);
            }
            (StatementKind::Release, Some(position)) => self.savepoints.truncate(position),
            _ => {
                self.savepoints.push(Savepoint {
                    name: name.into(),
                    number: self.savepoints_made,
                    parameters_mark: self.session.mark_parameters(),
                });
                self.savepoints_made += 1;
            }
        }
    }

    fn send_notices(&mut self) -> Result<()> {
        let PgSession { client, variables, .. } = &self.session;
        let is_wanted = |_: &&String| {
            variables.get(client, "client_min_messages").is_none_or(|level| level != "error")
        };
        client
            .reports
            .take_notices()
            .iter()
            .filter(is_wanted)
            .try_for_each(|notice| self.wire.send_warning(notice))
    }

    /// Takes the first statement of a script.
    fn next_command(&self, script: &mut &str) -> Result<Option<Command>> {
        let quoting = variables::quoting(&self.session.client);
        tamis_sql::next_statement(script, quoting)?
            .map(|text| Command::parse(&text, quoting))
            .transpose()
    }

    fn has_more(&self, mut script: &str) -> bool {
        !matches!(
            tamis_sql::next_statement(&mut script, variables::quoting(&self.session.client)),
            Ok(None)
        )
    }

    fn simple_query(&mut self, mut body: Body) -> Result<()> {
        let mut script = body.text()?;
        body.end()?;
        let mut is_empty = true;
        while let Some(command) = self.next_command(&mut script)? {
            if self.has_more(script) {
                self.session.open_block();
            }
            let prepared = Prepared::new(Some(command), 0, Vec::new())?;
            self.run_portal(
                &mut Portal::new(Rc::new(prepared), None, Formats::default()),
                usize::MAX,
            )?;
            is_empty = false;
        }
        if is_empty { self.wire.send_empty(b'I') } else { Ok(()) }
    }

    fn parse(&mut self, mut body: Body) -> Result<()> {
        let text_bytes = body.0.len();
        let (name, mut script) = (body.text()?, body.text()?);
        let declared_types = body.list(|body| body.array().map(u32::from_be_bytes))?;
        body.end()?;
        self.prepared.remove("");

        let kept_bytes = || self.prepared.values().map(|kept| kept.text_bytes).sum::<usize>();
        if self.prepared.contains_key(name) {
            return Err(ClientError::new(
                code::DUPLICATE_PREPARED_STATEMENT,
                format!("prepared statement \"{name}\" already exists"),
            ));
        } else if !name.is_empty()
            && (self.prepared.len() >= MAX_PREPARED || kept_bytes() + text_bytes > MAX_KEPT_BYTES)
        {
            return Err(ClientError::over_limit(
                "a connection may keep 10,000 prepared statements, of 128 MiB in all; close some",
            ));
        }
        let command = self.next_command(&mut script)?;
        if self.has_more(script) {
            return Err(ClientError::new(
                code::SYNTAX_ERROR,
                "only one statement can be prepared at a time",
            ));
        }
        self.prepared
            .insert(name.into(), Rc::new(Prepared::new(command, text_bytes, declared_types)?));
        self.wire.send_empty(b'1')
    }

    fn statement(&self, name: &str) -> Result<Rc<Prepared>> {
        self.prepared.get(name).cloned().ok_or_else(|| no_statement(name))
    }

    fn check_new_portal(&self, name: &str, bytes: usize) -> Result<()> {
        let kept_bytes = || self.portals.values().map(|kept| kept.bytes).sum::<usize>();
        if !name.is_empty() && self.portals.contains_key(name) {
            return Err(ClientError::new(
                code::DUPLICATE_CURSOR,
                format!("a cursor or portal '{name}' exists already"),
            ));
        } else if !name.is_empty()
            && (self.portals.len() >= MAX_PORTALS || kept_bytes() + bytes > MAX_KEPT_BYTES)
        {
            return Err(ClientError::over_limit(format!(
                "a connection may have {MAX_PORTALS} cursors open, with 128 MiB of values in all; close some"
            )));
        }
        Ok(())
    }

    fn bind(&mut self, mut body: Body) -> Result<()> {
        let message_bytes = body.0.len();
        let (name, prepared) = (body.text()?, self.statement(body.text()?)?);
        let (value_formats, values) = (Formats(body.list(Body::u16)?), body.list(Body::value)?);
        let formats = Formats(body.list(Body::u16)?);
        body.end()?;
        let bytes = message_bytes + prepared.text_bytes;
        self.check_new_portal(name, bytes)?;
        let values = prepared.read_values(&mut self.session, &values, &value_formats)?;
        self.portals.insert(
            name.into(),
            Portal {
                bytes,
                savepoints_before: self.savepoints_made,
                ..Portal::new(prepared, Some(values), formats)
            },
        );
        self.wire.send_empty(b'2')
    }

    /// Lends a portal out, so that its command may change the others.
    fn with_portal<T>(
        &mut self,
        name: &str,
        work: impl FnOnce(&mut Self, &mut Portal) -> Result<T>,
    ) -> Result<T> {
        let (name, mut portal) = self
            .portals
            .remove_entry(&key_of(&self.portals, name))
            .ok_or_else(|| no_portal(name))?;
        let outcome = work(self, &mut portal);
        self.portals.insert(name, portal);
        outcome
    }

    /// What a command would give.
    fn columns(
        &mut self,
        command: Option<&Command>,
        values: &[Parameter],
    ) -> Result<Option<SchemaRef>> {
        match command {
            Some(Command::Run(runnable)) => self
                .session
                .check_not_failed()
                .and_then(|()| self.session.describe(runnable, values)),
            Some(Command::Show(name)) => {
                self.session.show(name).and_then(|query| self.session.describe(&query, &[]))
            }
            Some(Command::Fetch { name, is_move: false, .. }) => {
                self.with_portal(name, |_, cursor| Ok(cursor.schema()))
            }
            _ => Ok(None),
        }
    }

    fn describe(&mut self, mut body: Body) -> Result<()> {
        let ([kind], name) = (body.array()?, body.text()?);
        if kind == b'P' {
            return self.with_portal(name, |connection, portal| connection.describe_portal(portal));
        }
        let prepared = self.statement(name)?;
        let types = prepared.describe_parameters(&mut self.session)?;
        let samples: Vec<_> = types.iter().copied().map(parameters::sample).collect();
        let schema = self.columns(prepared.command.as_ref(), &samples)?;
        schema.iter().try_for_each(|schema| prepared.check_columns(schema))?;
        prepared.describe_columns(schema.as_deref());
        self.wire.send(b't', |body| {
            body.put_u16(types.len() as u16);
            types.iter().for_each(|oid| body.put_u32(*oid));
        })?;
        send_description(self.wire, schema.as_deref(), &Formats::default())
    }

    fn describe_portal(&mut self, portal: &mut Portal) -> Result<()> {
        let prepared = Rc::clone(&portal.prepared);
        let schema = match (&portal.state, &prepared.command) {
            (PortalState::Open(_), _) => portal.schema(),
            // Drivers describe a query just before they run it, so it starts now, and is planned only once.
            (PortalState::Ready, Some(Command::Run(query)))
                if self.wire.peek()? == Some(b'E') && is_query(query.statement().text()) =>
            {
                self.session.check_not_failed()?;
                portal.state =
                    PortalState::Open(Box::new(self.session.run(query, portal.values.as_deref())?));
                portal.schema()
            }
            (_, command) => {
                self.columns(command.as_ref(), portal.values.as_deref().unwrap_or_default())?
            }
        };
        // JDBC asks only this, and only at a prepared statement's first run.
        prepared.describe_columns(schema.as_deref());
        portal.is_described = true;
        send_description(self.wire, schema.as_deref(), &portal.formats)
    }

    fn execute(&mut self, mut body: Body) -> Result<()> {
        let (name, most_rows) = (body.text()?, body.i32()?);
        // What comes before the next Sync commits together.
        if self.wire.peek()? != Some(b'S') {
            self.session.open_block();
        }
        let most_rows =
            usize::try_from(most_rows).ok().filter(|rows| *rows > 0).unwrap_or(usize::MAX);
        self.with_portal(name, |connection, portal| connection.run_portal(portal, most_rows))
    }

    fn close(&mut self, mut body: Body) -> Result<()> {
        match (body.array()?, body.text()?) {
            ([b'P'], name) => drop(self.portals.remove(name)),
            (_, name) => drop(self.prepared.remove(name)),
        }
        self.wire.send_empty(b'3')
    }

    fn run_portal(&mut self, portal: &mut Portal, most_rows: usize) -> Result<()> {
        let prepared = Rc::clone(&portal.prepared);
        let Some(command) = &prepared.command else {
            return self.wire.send_empty(b'I');
        };
        let is_rollback_to = matches!(command, Command::Savepoint(statement, _) if verb(statement.text()) == "rollback");
        if !matches!(command, Command::Commit | Command::Rollback) && !is_rollback_to {
            self.session.check_not_failed()?;
        }
        let mut tag = String::new();
        match portal.state {
            PortalState::Ready => {
                portal.state = PortalState::Done;
                tag = self.start(command, portal)?;
            }
            PortalState::Open(_) => {}
            PortalState::Done => {
                return Err(ClientError::protocol(
                    "the portal has been run already; bind its statement again",
                ));
            }
        }
        if let Some(schema) = portal.schema()
            && let PortalState::Open(running) = &mut portal.state
        {
            if portal.values.is_none() {
                // An error should come in place of the columns, as it does in PostgreSQL.
                running.wait_for_rows()?;
                send_description(self.wire, Some(&schema), &portal.formats)?;
            } else if !portal.is_described {
                prepared.check_columns(&schema)?;
            }
            if prepared.has_no_data() {
                self.send_rows_as_warnings(running)?;
            } else {
                let count = self.send_rows(running, Some(&portal.formats), most_rows)?;
                if count == most_rows {
                    return self.wire.send_empty(b's');
                }
                tag = format!("SELECT {count}");
            }
        }
        self.send_notices()?;
        self.wire.send_tag(&tag)
    }

    /// With no `formats`, it only counts them.
    fn send_rows(
        &mut self,
        running: &mut Running,
        formats: Option<&Formats>,
        most_rows: usize,
    ) -> Result<usize> {
        let mut count = 0;
        while count < most_rows
            && let Some(batch) = running.next_rows(most_rows - count)?
        {
            if let Some(formats) = formats {
                let sent = RowEncoder::new(&batch, formats).and_then(|encoder| {
                    (0..batch.num_rows()).try_for_each(|row| {
                        self.wire.send(b'D', |body| encoder.write_row(row, body))
                    })
                });
                sent.inspect_err(|error| running.fail(error.clone()))?;
            }
            count += batch.num_rows();
        }
        Ok(count)
    }

    /// The columns of CHECK TABLE, MSCK and VACUUM are not known until they have run.
    fn send_rows_as_warnings(&mut self, running: &mut Running) -> Result<()> {
        while let Some(row) = running.next_rows(1)? {
            let texts = row
                .columns()
                .iter()
                .map(|column| tamis::to_text(column))
                .collect::<Result<Vec<_>, _>>()?;
            let cells: Vec<_> = texts.iter().flatten().map(|cell| cell.unwrap_or("NULL")).collect();
            self.wire.send_warning(&cells.join("\t"))?;
        }
        Ok(())
    }

    /// Runs a command, and gives its tag. If it has rows to send, it leaves the portal open.
    fn start(&mut self, command: &Command, portal: &mut Portal) -> Result<String> {
        let session = &mut self.session;
        let values = portal.values.as_deref();
        let mut open = |running: Running| {
            let tag = command_tag(&running);
            if running.schema.is_some() {
                portal.state = PortalState::Open(Box::new(running));
            }
            Ok(tag)
        };
        let tag = match command {
            Command::Run(runnable) => return open(session.run(runnable, values)?),
            Command::Show(name) => {
                return open(session.show(name).and_then(|query| session.run(&query, None))?);
            }
            Command::Begin(modes) => session.begin(*modes).map(|()| "BEGIN")?,
            Command::Commit => {
                if self.end_block(true)? {
                    "COMMIT"
                } else {
                    "ROLLBACK"
                }
            }
            Command::Rollback => self.end_block(false).map(|_| "ROLLBACK")?,
            Command::Savepoint(statement, name) => {
                session.check_in_explicit_block("a savepoint")?;
                let kind = session.run(&Runnable::Plain(statement.clone()), None)?.kind;
                session.block.iter_mut().for_each(|block| block.has_failed = false);
                self.follow_savepoint(kind, name);
                kind.keywords()
            }
            Command::SetTransaction(modes) => session.set_modes(*modes).map(|()| "SET")?,
            Command::SetDefaultModes(modes) => session.set_default_modes(*modes).map(|()| "SET")?,
            Command::Set { name, value, is_local } => {
                session.set(name, value.as_deref(), *is_local).map(|()| "SET")?
            }
            Command::ResetAll => session.reset(false).map(|()| "RESET")?,
            Command::DiscardAll => {
                session.reset(true)?;
                self.portals.clear();
                self.prepared.clear();
                "DISCARD ALL"
            }
            Command::Deallocate(Some(name)) => self
                .prepared
                .remove(&key_of(&self.prepared, name))
                .map(|_| "DEALLOCATE")
                .ok_or_else(|| no_statement(name))?,
            Command::Deallocate(None) => {
                self.prepared.clear();
                "DEALLOCATE ALL"
            }
            Command::Close(Some(name)) => self
                .portals
                .remove(&key_of(&self.portals, name))
                .map(|_| "CLOSE CURSOR")
                .ok_or_else(|| no_portal(name))?,
            Command::Close(None) => {
                self.portals.clear();
                "CLOSE CURSOR ALL"
            }
            Command::Unlisten => "UNLISTEN",
            Command::Declare { name, is_held, query } => {
                if !is_held && session.block.is_none() {
                    session.check_in_explicit_block("a cursor without WITH HOLD")?;
                }
                let bytes = portal.bytes + query.statement().text().len();
                self.check_new_portal(name, bytes)?;
                let cursor = Portal {
                    bytes,
                    savepoints_before: self.savepoints_made,
                    state: PortalState::Open(Box::new(self.session.run(query, values)?)),
                    is_held: *is_held,
                    is_of_open_block: self.session.block.is_some(),
                    ..Portal::new(
                        Rc::new(Prepared::new(None, 0, Vec::new())?),
                        None,
                        Formats::default(),
                    )
                };
                self.portals.insert(name.clone(), cursor);
                "DECLARE CURSOR"
            }
            Command::Fetch { name, rows, is_move } => {
                let formats = Some(&portal.formats).filter(|_| !is_move);
                let count = self.with_portal(name, |connection, cursor| {
                    let PortalState::Open(running) = &mut cursor.state else {
                        return Err(no_portal(name));
                    };
                    if let Some(formats) = formats.filter(|_| values.is_none()) {
                        send_description(connection.wire, running.schema.as_deref(), formats)?;
                    } else if !portal.is_described {
                        running
                            .schema
                            .iter()
                            .try_for_each(|schema| portal.prepared.check_columns(schema))?;
                    }
                    connection.send_rows(running, formats, *rows)
                })?;
                return Ok(format!("{} {count}", if *is_move { "MOVE" } else { "FETCH" }));
            }
            Command::CopyOut(query, format) => {
                return Ok(format!(
                    "COPY {}",
                    copy::to_client(self.wire, session.run(query, values)?, format)?
                ));
            }
            Command::CopyIn { table, columns, format } => {
                return Ok(format!(
                    "COPY {}",
                    copy::from_client(self.wire, session, table, columns.as_deref(), format)?
                ));
            }
        };
        Ok(tag.into())
    }
}

/// Whether it surely gives rows and changes nothing.
fn is_query(text: &str) -> bool {
    ["select", "with", "values", ""].contains(&verb(text).as_str()) && !may_write(text)
}

/// What a client is told of a statement that has no result.
fn command_tag(running: &Running) -> String {
    use StatementKind::{Copy, Delete, Insert, Merge, Update};
    let (keywords, rows) = (running.kind.keywords(), running.row_count);
    match running.kind {
        Insert => format!("{keywords} 0 {rows}"),
        Update | Delete | Merge | Copy => format!("{keywords} {rows}"),
        _ => keywords.into(),
    }
}
