//! A connection to PostgreSQL that waits only when it needs an answer.
//!
//! Statements go out at once, one after another, and their outcomes are collected in order before the next answer is read.
//! Rows that are inserted wait until another statement comes, and then go as one statement for each table.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fmt;
use std::pin::{Pin, pin};
use std::sync::Arc;

use futures::future::{BoxFuture, MaybeDone, maybe_done};
use futures::{FutureExt, TryStreamExt};
use tamis_model::ErrorKind;
use tokio_postgres::RowStream;
use tokio_postgres::error::{Severity, SqlState};

use super::pool::{Link, Pool, describe, wait};
use super::wire::{self, Received};
use crate::backend::relational::connection::{Connection, RowReader};
use crate::backend::relational::error::CatalogError;
use crate::backend::relational::read_cache::ReadCache;
use crate::backend::relational::value::{Row, Value};

/// The protocol counts a statement's parameters in 16 bits.
const MOST_PARAMETERS: usize = 16_000;
const MOST_STATEMENTS_IN_FLIGHT: usize = 64;

/// The server's time, in microseconds since 1970.
pub const NOW: &str = "CAST(extract(epoch FROM clock_timestamp()) * 1000000 AS bigint)";

/// The first key of this catalog's named advisory locks. Other catalogs in the database have other schemas.
pub const LOCK_SPACE: &str =
    "CAST(CAST(CAST(quote_ident(current_schema()) AS regnamespace) AS oid) AS int)";

impl From<tokio_postgres::Error> for CatalogError {
    fn from(error: tokio_postgres::Error) -> Self {
        let kind = match error.as_db_error() {
            Some(refusal) if refusal.parsed_severity() != Some(Severity::Error) => None,
            Some(refusal) if refusal.code() == &SqlState::INSUFFICIENT_PRIVILEGE => {
                Some(ErrorKind::Forbidden)
            }
            Some(refusal)
                if [SqlState::DATA_CORRUPTED, SqlState::INDEX_CORRUPTED]
                    .contains(refusal.code()) =>
            {
                Some(ErrorKind::Corrupt)
            }
            Some(refusal) if refusal.code() == &SqlState::UNDEFINED_TABLE => {
                Some(ErrorKind::NotFound)
            }
            Some(refusal) if refusal.code() == &SqlState::LOCK_NOT_AVAILABLE => {
                Some(ErrorKind::Conflict)
            }
            Some(_) => Some(ErrorKind::Unavailable),
            None => None,
        };
        kind.map_or_else(
            || Self::Disconnected(describe(&error)),
            |kind| Self::Database(kind, describe(&error).into()),
        )
    }
}

/// A statement that has gone out.
struct Sent {
    rows: MaybeDone<BoxFuture<'static, Result<RowStream, tokio_postgres::Error>>>,
    /// Its text and parameters, while it is a query that was sent ahead and is still true.
    question: Option<(String, Vec<Value>)>,
}

impl Sent {
    async fn read(mut self, read: RowReader<'_>) -> Result<(), CatalogError> {
        (&mut self.rows).await;
        let started = pin!(self.rows)
            .take_output()
            .ok_or_else(|| CatalogError::Disconnected("an answer is missing".into()))?;
        let mut rows = pin!(started?);
        while let Some(row) = rows.try_next().await? {
            let received = (0..row.len())
                .map(|column| row.try_get(column))
                .collect::<Result<Vec<Received>, _>>()?;
            read(&Row(&Vec::from_iter(received.iter().map(Received::cell))))?;
        }
        Ok(())
    }
}

/// The rows that wait to be inserted in one table.
struct Inserts {
    table: &'static str,
    width: usize,
    values: Vec<Value>,
}

/// What is under way on a connection.
#[derive(Default)]
struct Pipeline {
    sent: VecDeque<Sent>,
    inserts: Vec<Inserts>,
    is_in_transaction: bool,
    /// A statement has failed, perhaps before it went out. No later one may go until that is reported, least of all a COMMIT.
    is_halted: bool,
    /// A connection on which anything has failed is not used again, since it may still hold a lock.
    has_failed: bool,
}

/// One session with the server. It goes back to its pool when it is dropped.
pub struct PostgresConnection {
    pool: Arc<Pool>,
    link: Link,
    pipeline: RefCell<Pipeline>,
    cache: RefCell<ReadCache>,
}

impl fmt::Debug for PostgresConnection {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.pool.fmt(f)
    }
}

impl PostgresConnection {
    pub fn take(pool: &Arc<Pool>) -> Result<Self, CatalogError> {
        let idle = pool.take_idle();
        let is_new = idle.is_none();
        let link = idle.map_or_else(|| pool.connect(), Ok)?;
        let connection = Self {
            pool: Arc::clone(pool),
            link,
            pipeline: RefCell::default(),
            cache: RefCell::default(),
        };
        if is_new {
            connection.execute(&pool.settings(), Vec::new())?;
        }
        Ok(connection)
    }

    /// Runs statements that have no parameters.
    pub fn execute_batch(&self, sql: &str) -> Result<(), CatalogError> {
        self.settle(0)?;
        self.noting_failure(wait(self.link.client.batch_execute(sql)).map_err(Into::into))
    }

    fn is_inherited(&self) -> bool {
        self.link.process != std::process::id()
    }

    fn send(&self, sql: &str, parameters: Vec<Value>, question: Option<(String, Vec<Value>)>) {
        let (client, sql) = (Arc::clone(&self.link.client), wire::translate(sql));
        let request = async move {
            client
                .query_typed_raw(&sql, parameters.iter().map(|value| (value, wire::type_of(value))))
                .await
        };
        let mut rows = maybe_done(request.boxed());
        // A request goes out when it is first polled.
        let mut pipeline = self.pipeline.borrow_mut();
        if !self.is_inherited() && !pipeline.is_halted {
            (&mut rows).now_or_never();
            pipeline.is_halted =
                Pin::new(&mut rows).output_mut().is_some_and(|outcome| outcome.is_err());
        }
        let sent = &mut pipeline.sent;
        if question.is_none() {
            sent.iter_mut().for_each(|earlier| earlier.question = None);
        }
        sent.push_back(Sent { rows, question });
    }

    fn send_inserts(&self) {
        let waiting = std::mem::take(&mut self.pipeline.borrow_mut().inserts);
        for Inserts { table, width, values } in waiting {
            let row = |first: usize| {
                format!(
                    "({})",
                    Vec::from_iter((first..first + width).map(|number| format!("?{number}")))
                        .join(",")
                )
            };
            let rows = Vec::from_iter((1..=values.len()).step_by(width).map(row)).join(",");
            self.send(&format!("INSERT INTO {table} VALUES {rows}"), values, None);
        }
    }

    fn noting_failure(&self, outcome: Result<(), CatalogError>) -> Result<(), CatalogError> {
        if let Err(error) = &outcome {
            // What follows a failure in a transaction fails too.
            let mut pipeline = self.pipeline.borrow_mut();
            pipeline.sent.clear();
            pipeline.has_failed = true;
            pipeline.is_halted = false;
            if let CatalogError::Disconnected(_) = error {
                self.pool.close_idle();
            }
        }
        outcome
    }

    fn read_next(&self, read: RowReader) -> Result<(), CatalogError> {
        if self.is_inherited() {
            return Err(CatalogError::Disconnected(
                "it belongs to the process from which this one was forked".into(),
            ));
        }
        let next = self.pipeline.borrow_mut().sent.pop_front();
        self.noting_failure(next.map_or(Ok(()), |sent| wait(sent.read(read))))
    }

    /// Waits for statements until only so many are left.
    fn settle(&self, left: usize) -> Result<(), CatalogError> {
        while self.pipeline.borrow().sent.len() > left {
            self.read_next(&mut |_| Ok(()))?;
        }
        Ok(())
    }

    fn begin(&self, sql: &str) -> Result<(), CatalogError> {
        self.cache.take();
        self.pipeline.borrow_mut().is_in_transaction = true;
        self.execute(sql, Vec::new())
    }
}

impl Connection for PostgresConnection {
    fn query(&self, sql: &str, parameters: &[Value], read: RowReader) -> Result<(), CatalogError> {
        self.send_inserts();
        let is_same = |sent: &Sent| {
            sent.question.as_ref().is_some_and(|asked| asked.0 == sql && asked.1 == parameters)
        };
        let found = self.pipeline.borrow().sent.iter().position(is_same);
        let later = found.map_or(0, |position| self.pipeline.borrow().sent.len() - 1 - position);
        if found.is_none() {
            self.send(sql, parameters.into(), None);
        }
        self.settle(later + 1)?;
        self.read_next(read)
    }

    fn send_ahead(&self, sql: &str, parameters: &[Value]) {
        self.send_inserts();
        self.send(sql, parameters.into(), Some((sql.into(), parameters.into())));
    }

    fn execute(&self, sql: &str, parameters: Vec<Value>) -> Result<(), CatalogError> {
        self.send_inserts();
        self.send(sql, parameters, None);
        self.settle(MOST_STATEMENTS_IN_FLIGHT)
    }

    fn insert(&self, table: &'static str, mut values: Vec<Value>) -> Result<(), CatalogError> {
        let mut pipeline = self.pipeline.borrow_mut();
        let Some(inserts) = pipeline.inserts.iter_mut().find(|inserts| inserts.table == table)
        else {
            pipeline.inserts.push(Inserts { table, width: values.len(), values });
            return Ok(());
        };
        inserts.values.append(&mut values);
        if inserts.values.len() >= MOST_PARAMETERS {
            drop(pipeline);
            self.send_inserts();
            self.settle(MOST_STATEMENTS_IN_FLIGHT)?;
        }
        Ok(())
    }

    fn begin_reading(&self) -> Result<(), CatalogError> {
        self.begin("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
    }

    /// Each later statement sees what the last holder of the lock committed. A client that stalls while it holds the
    /// lock is cut off.
    fn begin_writing(&self) -> Result<(), CatalogError> {
        self.begin("BEGIN")?;
        self.execute(&format!("SELECT set_config('idle_in_transaction_session_timeout', '120s', true), pg_advisory_xact_lock({LOCK_SPACE}, 0)"), Vec::new())
    }

    /// PostgreSQL takes the COMMIT of a transaction that has failed for a ROLLBACK, so the failure itself is what is reported.
    fn commit(&self) -> Result<(), CatalogError> {
        self.query("COMMIT", &[], &mut |_| Ok(()))?;
        self.pipeline.borrow_mut().is_in_transaction = false;
        Ok(())
    }

    fn roll_back(&self) -> Result<(), CatalogError> {
        let mut pipeline = self.pipeline.borrow_mut();
        pipeline.inserts.clear();
        let was_in_transaction = std::mem::take(&mut pipeline.is_in_transaction);
        drop(pipeline);
        if was_in_transaction { self.execute("ROLLBACK", Vec::new()) } else { Ok(()) }
    }

    fn clock(&self) -> (String, Vec<Value>) {
        (format!("SELECT {NOW}"), Vec::new())
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn encode_lead(&self, lead: Value) -> Value {
        wire::encode_lead(lead)
    }

    fn decode_lead(&self, stored: Value) -> Value {
        wire::decode_lead(stored)
    }

    fn cache(&self) -> &RefCell<ReadCache> {
        &self.cache
    }
}

impl Drop for PostgresConnection {
    fn drop(&mut self) {
        let link = Link { client: Arc::clone(&self.link.client), process: self.link.process };
        if self.is_inherited() {
            std::mem::forget((link, self.pipeline.take()));
        } else if self.roll_back().and_then(|()| self.settle(0)).is_ok()
            && !self.pipeline.borrow().has_failed
        {
            self.pool.keep(link);
        }
    }
}
